// Asks the proxy about each tool call in a user's run, and applies its verdict.

import { appendFile, mkdir, realpath } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, join, relative, resolve } from "node:path";

import { listConversations, searchConversations } from "./conversations.js";
import { readMemory, searchMemory } from "./memory.js";
import { reasonOf } from "./proxy.js";
import { runKey, state } from "./state.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Ledger } from "./ledger.js" */
/** @import { ProxyClient } from "./proxy.js" */
/** @typedef {{ parameters?: Record<string, unknown>, answer_from?: string[] }} Verdict */

const MAX_CONVERSATIONS = 1000;
const UNKNOWN_RUN = "context-proxy: it is not known whose run this is";

/**
 * @param {OpenClawPluginApi} api
 * @param {ProxyClient} proxy
 * @param {Ledger} ledger
 */
export function registerAccess(api, proxy, ledger) {
  api.on("before_tool_call", async ({ toolName, toolKind, params }, ctx) => {
    const { sessionKey = "", runId, toolCallId = "" } = ctx;
    const run = state.runs.get(runKey(ctx)) ?? state.latestRuns.get(runId);
    // The operator calls tools outside any run.
    if (run === undefined) return runId && ledger.get(sessionKey).record ? blocked(UNKNOWN_RUN) : undefined;
    if (run.refusal) return blocked(run.refusal);
    if (!run.limits) return undefined;
    try {
      const others = toolName.startsWith("session") ? ledger.keys(run.limits.holder, sessionKey) : [];
      const call = {
        owner: run.owner,
        session: sessionKey,
        name: toolName,
        is_code: toolKind === "code_mode_exec",
        parameters: params,
        path: await pathFacts(api, run.workspace, params.path),
        conversations: [...new Set([sessionKey, ...others.slice(0, MAX_CONVERSATIONS)])],
      };
      const verdict = /** @type {Verdict} */ (await proxy.callWithRetries("/v1/verdicts", call));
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

  // A line `MEDIA:PATH` in a reply makes the gateway attach any document that it can read.
  api.on("reply_payload_sending", ({ payload, runId, sessionKey }) => {
    const limits = (state.runs.get(runKey({ sessionKey, runId })) ?? state.latestRuns.get(runId))?.limits;
    const media = payload.mediaUrls ?? [payload.mediaUrl ?? []].flat();
    const mediaUrls = media.filter((url) => /^https?:/i.test(url));
    if (!limits || limits.attaches_files || mediaUrls.length === media.length) return undefined;
    const text = payload.text || "(A file was left out.)";
    return { payload: { ...payload, text, mediaUrls, mediaUrl: mediaUrls[0], attachments: undefined } };
  });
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

/**
 * Where a path leads, from the workspace.
 * @param {OpenClawPluginApi} api
 * @param {string} workspace
 * @param {unknown} path
 */
async function pathFacts(api, workspace, path) {
  const uploads = join(api.runtime.state.resolveStateDir(), "media/");
  const expanded = String(path ?? ".")
    .replace(/^~(?=\/)/, homedir)
    .replace(/^media:\/\//, () => uploads);
  const named = resolve(workspace, expanded);
  return { named: relative(workspace, named), real: relative(await real(workspace), await real(named)) };
}

/**
 * Follows the links in as much of a path as exists.
 * @param {string} path
 * @returns {Promise<string>}
 */
function real(path) {
  return realpath(path).catch(async () => join(await real(dirname(path)), basename(path)));
}

/** @param {string} blockReason */
function blocked(blockReason) {
  return { block: true, blockReason };
}
