// Gives each user's run its context, and refuses a run that should have had some and got none.

import { setTimeout as sleep } from "node:timers/promises";

import { systemTriggers, ticket as ticketForm } from "./generated.js";
import { Refusal, TIMEOUT_MS } from "./proxy.js";
import { runKey, state } from "./state.js";
import { resultOf } from "./tools.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { ProxyClient } from "./proxy.js" */
/** @import { Owner, Run } from "./state.js" */
/** @typedef {{ context: string, note?: string, owner?: Owner }} Answer */

/**
 * What the gateway says of a run.
 * @typedef {object} RunContext
 * @property {string} [runId]
 * @property {string} [agentId]
 * @property {string} [sessionKey]
 * @property {string} [trigger]
 * @property {string} [channel]
 * @property {string} [senderId]
 * @property {string} [chatId]
 * @property {{ kind: string, sourceSessionKey?: string, sourceTool?: string }} [inputProvenance]
 */

const TICKET = new RegExp(`${ticketForm.opening}[\\w-]+${ticketForm.closing}`, "g");
const SPAWN_WAIT_MS = 5_000;
const UNREACHABLE = "context-proxy: the proxy cannot be reached; try again in a minute, or tell the operator";
const NO_CONTEXT = "context-proxy: this run could not be given its context; try again, or tell the operator";

/**
 * @param {OpenClawPluginApi} api
 * @param {ProxyClient} proxy
 */
export function registerRuns(api, proxy) {
  api.on(
    "before_prompt_build",
    async ({ prompt }, ctx) => {
      const earlierAttempt = state.runs.get(runKey(ctx));
      /** @type {Run} */
      const run = { workspace: ctx.workspaceDir, refusal: NO_CONTEXT };
      state.runs.set(runKey(ctx), run);
      try {
        const answer = await ask(proxy, prompt, ctx, earlierAttempt);
        Object.assign(run, { owner: answer?.owner, context: answer?.context, refusal: undefined });
        // The block goes last, so that a change of caller leaves the longest prefix in the cache.
        const parts = [state.provenance.get(ctx.sessionKey), answer?.context];
        return { appendSystemContext: parts.filter(Boolean).join("\n\n"), appendContext: answer?.note };
      } catch (error) {
        api.logger.warn(`context-proxy: a run got no context from ${proxy.url}: ${error}`);
        run.refusal = error instanceof Refusal ? error.message : UNREACHABLE;
        return undefined;
      }
    },
    { timeoutMs: SPAWN_WAIT_MS + TIMEOUT_MS },
  );

  // The gateway carries on when a prompt hook fails, so the refusal has to come from here.
  api.on("before_agent_run", ({ prompt, systemPrompt = "" }, ctx) => {
    const message = refusal(prompt, systemPrompt, ctx);
    return message ? { outcome: "block", reason: "no context", message } : { outcome: "pass" };
  });

  // Unlike `subagent_spawned`, this names the parent's run, which matters where a session is shared.
  api.on("after_tool_call", (event, ctx) => {
    const child = resultOf("sessions_spawn", event)?.childSessionKey;
    if (typeof child !== "string") return;
    state.subagents.set(child, { parent_session: ctx.sessionKey, owner: state.runs.get(runKey(ctx))?.owner });
  });
}

/**
 * @param {ProxyClient} proxy
 * @param {string} prompt
 * @param {RunContext} ctx
 * @param {Run | undefined} earlierAttempt
 * @returns {Promise<Answer | undefined>} Nothing for a run that no user started.
 */
async function ask(proxy, prompt, ctx, earlierAttempt) {
  if (isSystemRun(ctx)) return undefined;
  const facts = {
    agent: ctx.agentId,
    session: ctx.sessionKey,
    trigger: ctx.trigger,
    channel: ctx.channel,
    sender: ctx.senderId,
    chat: ctx.chatId,
    origin: ctx.inputProvenance?.kind,
    source_tool: ctx.inputProvenance?.sourceTool,
    source_session: ctx.inputProvenance?.sourceSessionKey,
    ticket: prompt.match(TICKET)?.at(-1),
    spawn: await spawnOf(ctx.sessionKey),
    source_spawn: state.subagents.get(ctx.inputProvenance?.sourceSessionKey),
    earlier_attempt: earlierAttempt?.owner,
  };
  const started = performance.now();
  const answer = /** @type {Answer} */ (await proxy.callWithRetries("/v1/runs", facts));
  proxy.logger.debug?.(`context-proxy: the proxy answered in ${(performance.now() - started).toFixed(2)} ms`);
  return answer;
}

/**
 * How a session came to be, if it is a sub-agent's.
 * @param {string | undefined} sessionKey
 */
async function spawnOf(sessionKey) {
  // A sub-agent is launched just before the call that spawned it returns.
  const deadline = performance.now() + SPAWN_WAIT_MS;
  while (sessionKey?.includes(":subagent:") && !state.subagents.has(sessionKey) && performance.now() < deadline) {
    await sleep(20);
  }
  return state.subagents.get(sessionKey);
}

/**
 * @param {string} prompt
 * @param {string} systemPrompt
 * @param {RunContext} ctx
 * @returns {string | undefined}
 */
function refusal(prompt, systemPrompt, ctx) {
  if (isSystemRun(ctx)) return undefined;
  const run = state.runs.get(runKey(ctx));
  if (run === undefined) {
    // The gateway's own bare calls to a model have no system prompt, and skip the prompt hook.
    const isBareCall = systemPrompt.trim() === "" && !ctx.senderId && !prompt.match(TICKET);
    return isBareCall ? undefined : NO_CONTEXT;
  }
  const { context = "" } = run;
  run.context = undefined;
  return run.refusal ?? (systemPrompt.includes(context) ? undefined : NO_CONTEXT);
}

/** @param {RunContext} ctx */
function isSystemRun(ctx) {
  return systemTriggers.includes(ctx.trigger ?? "user");
}
