// Asks the proxy about each tool call in a user's run, and applies its verdict.

import { appendFile, mkdir } from "node:fs/promises";
import { dirname, resolve } from "node:path";

import { listConversations, searchConversations } from "./conversations.js";
import { readMemory, searchMemory } from "./memory.js";
import { pathFacts } from "./paths.js";
import { reasonOf } from "./proxy.js";
import { runKey, state } from "./state.js";
import { isOperatorsCall } from "./tools.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Ledger } from "./ledger.js" */
/** @import { ProxyClient } from "./proxy.js" */
/** @import { Run } from "./state.js" */
/** @typedef {{ parameters?: Record<string, unknown>, answer_from?: string[] }} Verdict */
/** @typedef {(run: Run, name: string, parameters: Record<string, unknown>, isCode?: boolean) => Promise<Verdict>} Judge */

const MAX_CONVERSATIONS = 1000;
/** A line of a patch that names a file. */
const PATCHED_FILE = /^(\s*\*\*\* [\w ]+: )(.*?)\s*$/s;
const UNKNOWN_RUN = "context-proxy: it is not known whose run this is";

/**
 * @param {OpenClawPluginApi} api
 * @param {ProxyClient} proxy
 * @param {Ledger} ledger
 * @returns {Judge} It throws if the call is refused.
 */
export function createJudge(api, proxy, ledger) {
  return async (run, name, parameters, isCode = false) => {
    const others = name.startsWith("session") ? ledger.keys(run.limits?.holder, run.session) : [];
    const call = {
      owner: run.owner,
      session: run.session,
      name,
      is_code: isCode,
      parameters,
      path: pathFacts(api, ledger, run, String(parameters.path ?? ".")),
      conversations: [...new Set([run.session, ...others.slice(0, MAX_CONVERSATIONS)])],
    };
    return /** @type {Verdict} */ (await proxy.callWithRetries("/v1/verdicts", call));
  };
}

/**
 * @param {OpenClawPluginApi} api
 * @param {Judge} judge
 * @param {Ledger} ledger
 */
export function registerAccess(api, judge, ledger) {
  api.on("before_tool_call", async ({ toolName, toolKind, params }, ctx) => {
    const { runId, toolCallId = "" } = ctx;
    if (isOperatorsCall(ctx)) return undefined;
    const run = runId ? (state.runs.get(runKey(ctx)) ?? state.latestRuns.get(runId)) : holdersRun(ledger, ctx.sessionKey);
    if (run === undefined) return blocked(UNKNOWN_RUN);
    if (run.refusal) return blocked(run.refusal);
    if (!run.limits) return undefined;
    try {
      if (toolName === "apply_patch") return { params: { input: await confinePatch(judge, run, params.input) } };
      const verdict = await judge(run, toolName, params, toolKind === "code_mode_exec");
      const { parameters, answer_from: sources } = verdict;
      if (run.isFlush && toolName === "write") return await takeNote(run.workspace, parameters?.path, params.content);
      if (sources) run.answers.set(toolCallId, () => answer(api, toolName, run.workspace, sources, params));
      return parameters ? { params: { ...params, ...parameters } } : undefined;
    } catch (error) {
      return blocked(reasonOf(error));
    }
  });

  api.registerAgentToolResultMiddleware(
    async ({ toolCallId }, ctx) => {
      const answers = state.runs.get(runKey(ctx))?.answers ?? new Map();
      // A call that goes through `tool_call` has an id of its own, around the outer one.
      const id = [...answers.keys()].find((id) => id === toolCallId || id.includes(`:${toolCallId}:`));
      if (id === undefined) return undefined;
      const details = await answers.get(id)();
      answers.delete(id);
      return { result: { content: [{ type: "text", text: JSON.stringify(details) }], details } };
    },
    { runtimes: ["openclaw"] },
  );
}

/**
 * A skill's command calls its tool outside any run. It has the rights of the conversation's latest run,
 * unless that may have been somebody else's.
 * @param {Ledger} ledger
 * @param {string | undefined} sessionKey
 */
function holdersRun(ledger, sessionKey) {
  const run = state.sessionRuns.get(sessionKey);
  const holder = ledger.get(sessionKey).record?.holder;
  return holder && run?.payer?.account === holder ? run : undefined;
}

/**
 * Has each file of a patch judged by itself.
 * @param {Judge} judge
 * @param {Run} run
 * @param {unknown} patch
 */
async function confinePatch(judge, run, patch) {
  const lines = [];
  for (const line of String(patch).split("\n")) {
    const [, action, path] = PATCHED_FILE.exec(line) ?? [];
    lines.push(action ? action + (await judge(run, "apply_patch", { path })).parameters?.path : line);
  }
  return lines.join("\n");
}

/**
 * @param {OpenClawPluginApi} api
 * @param {string} tool
 * @param {string} workspace
 * @param {string[]} sources
 * @param {Record<string, unknown>} params As the model wrote them.
 * @returns {Promise<object>}
 */
async function answer(api, tool, workspace, sources, params) {
  if (tool === "memory_get") return readMemory(resolve(workspace, sources[0]), params);
  if (tool === "memory_search") return searchMemory(workspace, sources, params);
  if (tool === "sessions_list") return listConversations(api, sources, params);
  return searchConversations(api, sources, params);
}

/**
 * A flush may write only the shared daily note, so the plugin writes the account's in its place.
 * @param {string} workspace
 * @param {unknown} path
 * @param {unknown} content
 */
async function takeNote(workspace, path, content) {
  const file = resolve(workspace, String(path));
  await mkdir(dirname(file), { recursive: true });
  await appendFile(file, `${content}\n`);
  return blocked("The note has been saved in this user's own memory. Do not write it again.");
}

/** @param {string} blockReason */
function blocked(blockReason) {
  return { block: true, blockReason };
}
