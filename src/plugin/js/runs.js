// Gives each user's run its context, and refuses a run that should have had some and got none.

import { textOf } from "./conversations.js";
import { SPAWN_WAIT_MS, factsOf, markIn } from "./facts.js";
import { blockPattern, relaySource, systemTriggers } from "./generated.js";
import { workspaceContext } from "./memory.js";
import { ProxysRefusal, TIMEOUT_MS, reasonOf } from "./proxy.js";
import { runKey, state } from "./state.js";
import { TICKET, keepVerbatim } from "./texts.js";
import { isOperatorsCall, resultOf } from "./tools.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Allowance } from "./allowance.js" */
/** @import { RunContext } from "./facts.js" */
/** @import { ConversationRecord, Ledger } from "./ledger.js" */
/** @import { ProxyClient } from "./proxy.js" */
/** @import { Limits, Owner, Payer, Run } from "./state.js" */
/** @import { FileCheck } from "./uploads.js" */

/**
 * @typedef {object} Answer
 * @property {string} [context]
 * @property {string} [note]
 * @property {Owner} [owner]
 * @property {ConversationRecord} [record]
 * @property {Payer} [payer]
 * @property {boolean} [hides_shared_memory]
 * @property {Limits} [limits]
 */

const BLOCK = new RegExp(blockPattern);
/** The gateway puts each of the workspace's files under such a line. */
const SHARED_MEMORY = /^## .*[\\/](?:USER|MEMORY)\.md$/im;
const NO_CONTEXT = "context-proxy: this run could not be given its context; try again, or tell the operator";
const HAS_SHARED_MEMORY =
  "context-proxy: the gateway put the shared memory into this run; the operator must run " +
  "`context-proxy check --fix`, or set hooks.internal.enabled to true and restart the gateway";

/**
 * @param {OpenClawPluginApi} api
 * @param {ProxyClient} proxy
 * @param {Ledger} ledger
 * @param {FileCheck} checkFiles
 * @param {Allowance} allowance
 */
export function registerRuns(api, proxy, ledger, checkFiles, allowance) {
  api.on(
    "before_prompt_build",
    async (event, ctx) => {
      const { messages } = event;
      const isFlush = ctx.trigger === "memory";
      // A flush has a session of its own, so only the reply that it follows says whose it is.
      const earlier = isFlush ? state.authors.get(replyKey(messages.findLast(isReply))) : state.runs.get(runKey(ctx));
      const { sessionKey: session = "", workspaceDir: workspace = "" } = ctx;
      const actions = earlier?.actions ?? new Set();
      /** @type {Run} */
      const run = { actions, session, workspace, isFlush, attachments: [], answers: new Map(), refusal: NO_CONTEXT };
      state.runs.set(runKey(ctx), run);
      state.latestRuns.set(ctx.runId, run);
      state.sessionRuns.set(session, run);
      try {
        const isSystemFlush = isFlush && earlier !== undefined && !earlier.owner && !earlier.refusal;
        const answer = isSystemFlush || isSystemRun(ctx, ledger) ? {} : await ask(proxy, ledger, event, ctx, earlier);
        const { context = "", owner, record, payer, limits } = answer;
        run.owner = owner;
        if (record && ctx.sessionKey && !isFlush) ledger.set(ctx.sessionKey, "record", record);
        if (payer?.account && payer.account !== record?.holder) ledger.addGuest(session, payer.account);
        const memory = await workspaceContext(proxy, ctx, limits?.memory, !answer.hides_shared_memory);
        keepVerbatim(messages);
        Object.assign(run, { added: { context, memory }, payer, limits, refusal: undefined });
        return {
          // The block goes last, so that a change of caller leaves the longest prefix in the cache.
          appendSystemContext: [memory, context].filter(Boolean).join("\n\n"),
          appendContext: answer.note ?? undefined,
          toolsAllow: limits?.tools ?? undefined,
        };
      } catch (error) {
        api.logger.warn(`context-proxy: a run got no context from ${proxy.url}: ${error}`);
        run.refusal = reasonOf(error);
        run.isRefusalLogged = error instanceof ProxysRefusal;
        return undefined;
      }
    },
    { timeoutMs: SPAWN_WAIT_MS + TIMEOUT_MS },
  );

  // The gateway carries on when a prompt hook fails, so the refusal has to come from here.
  api.on("before_agent_run", async ({ prompt, systemPrompt = "", messages }, ctx) => {
    const run = state.runs.get(runKey(ctx));
    if (!run?.refusal && isSystemRun(ctx, ledger)) return { outcome: "pass" };
    const message =
      refusal(run, prompt, systemPrompt, ctx) ??
      (run?.limits && (await checkFiles(run, prompt, messages))) ??
      (await allowance.refusal(prompt, ctx).catch(reasonOf));
    if (!message) return { outcome: "pass" };
    allowance.refund(ctx);
    const whose = { owner: run?.owner, ticket: prompt.match(TICKET)?.at(-1) };
    if (!run?.isRefusalLogged) await proxy.reportRefusal(message, whose);
    return { outcome: "block", reason: "refused by context-proxy", message };
  });

  api.on("llm_output", ({ lastAssistant }, ctx) => {
    const [key, run] = [replyKey(lastAssistant), state.runs.get(runKey(ctx))];
    // Two replies that look alike say nothing of whose either is.
    if (lastAssistant) state.authors.set(key, state.authors.has(key) ? undefined : run);
  });

  // Unlike `subagent_spawned`, this names the parent's run, which matters where a session is shared.
  api.on("after_tool_call", (event, ctx) => {
    const child = resultOf("sessions_spawn", event)?.childSessionKey;
    if (typeof child !== "string") return;
    const run = state.runs.get(runKey(ctx));
    if (run || isOperatorsCall(ctx)) ledger.set(child, "spawn", { parent_session: ctx.sessionKey, owner: run?.owner });
  });
}

/**
 * @param {ProxyClient} proxy
 * @param {Ledger} ledger
 * @param {{ prompt: string, messages: unknown[] }} event
 * @param {RunContext} ctx
 * @param {Run | undefined} earlier
 */
async function ask(proxy, ledger, { prompt, messages }, ctx, earlier) {
  const facts = {
    ...(await factsOf(ledger, prompt, ctx)),
    has_block: BLOCK.test(prompt),
    first_mark: markIn(textOf(messages.find((it) => /** @type {Message} */ (it).role === "user"))),
    earlier_attempt: earlier?.owner,
  };
  return /** @type {Answer} */ (await proxy.callWithRetries("/v1/runs", facts));
}

/**
 * @param {Run | undefined} run
 * @param {string} prompt
 * @param {string} systemPrompt
 * @param {RunContext} ctx
 * @returns {string | undefined}
 */
function refusal(run, prompt, systemPrompt, ctx) {
  if (run === undefined) {
    // The gateway's own bare calls to a model have no system prompt, and skip the prompt hook.
    const isBareCall = systemPrompt.trim() === "" && !ctx.senderId && !prompt.match(TICKET);
    return isBareCall ? undefined : NO_CONTEXT;
  }
  const { context = "", memory = "" } = run.added ?? {};
  run.added = undefined;
  if (run.refusal) return run.refusal;
  if (run.limits && SHARED_MEMORY.test(systemPrompt.replace(memory, ""))) return HAS_SHARED_MEMORY;
  return systemPrompt.includes(context) ? undefined : NO_CONTEXT;
}

/**
 * Whether it is so plainly the operator's that it goes ahead while the proxy is away.
 * @param {RunContext} ctx
 * @param {Ledger} ledger
 */
function isSystemRun({ trigger = "user", sessionKey = "", inputProvenance }, ledger) {
  if (!systemTriggers.includes(trigger)) return false;
  if (!state.settings.scheduled.some((pattern) => new RegExp(pattern, "is").test(sessionKey))) return false;
  const { record } = ledger.get(sessionKey);
  const isUntouched = !record?.holder && !record?.sender && !record?.is_mixed && !/:[ux]~/.test(sessionKey);
  return isUntouched && !(record && inputProvenance?.sourceTool === relaySource);
}

/** @typedef {{ role?: string, timestamp?: number, responseId?: string }} Message */

/** @param {unknown} message */
function isReply(message) {
  return /** @type {Message} */ (message).role === "assistant";
}

/** @param {unknown} reply */
function replyKey(reply) {
  const { timestamp, responseId } = /** @type {Message} */ (reply ?? {});
  return `${timestamp} ${responseId}`;
}
