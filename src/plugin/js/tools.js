// Offers the broker's operations as tools that already know whose run it is.

import { actName, tools } from "./generated.js";
import { Refusal } from "./proxy.js";
import { runKey, state } from "./state.js";

/** @import { AnyAgentTool, OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { ProxyClient } from "./proxy.js" */

const NAMES = tools.map((tool) => tool.name);
const UNANSWERED = "context-proxy: the proxy did not answer, so the outcome is unknown. Do not repeat a call that changes anything";

/**
 * @param {OpenClawPluginApi} api
 * @param {ProxyClient} proxy
 */
export function registerTools(api, proxy) {
  // A tool is told its session and its call's id, but not its run.
  api.on("before_tool_call", ({ toolName }, ctx) => {
    if (!NAMES.includes(toolName)) return;
    state.toolCalls.set(callKey(ctx.sessionKey, ctx.toolCallId), state.runs.get(runKey(ctx)));
  });

  // A client may use a run's id again. Another attempt at the same run skips this hook, and keeps its calls.
  api.on("before_agent_reply", (_, ctx) => state.runs.get(runKey(ctx))?.actions.clear());

  api.registerTool(
    ({ sessionKey, agentId }) =>
      tools
        .filter(({ name }) => state.settings.tools.includes(name))
        .map((tool) => callable(tool, proxy, sessionKey, agentId)),
    { names: NAMES },
  );
}

/**
 * @param {(typeof tools)[number]} tool
 * @param {ProxyClient} proxy
 * @param {string | undefined} sessionKey
 * @param {string | undefined} agent
 * @returns {AnyAgentTool}
 */
function callable(tool, proxy, sessionKey, agent) {
  return {
    ...tool,
    ...state.settings.overrides[tool.name],
    label: tool.name,
    async execute(toolCallId, parameters) {
      const key = callKey(sessionKey, toolCallId);
      const { owner, actions } = state.toolCalls.get(key) ?? {};
      state.toolCalls.delete(key);
      if (!owner || !actions) throw new Error("context-proxy: this tool works only in a run that a user started");

      const call = { owner, agent, parameters, earlier_actions: [...actions] };
      // Before the call, and here, since the proxy may be replaced at any moment.
      if (tool.name === actName) actions.add(parameters);
      const answer = await proxy.callOnce(`/v1/tools/${tool.name}`, call).catch((error) => {
        throw error instanceof Refusal ? error : new Error(UNANSWERED);
      });
      const result = /** @type {{ text: string, is_error: boolean, was_sent: boolean }} */ (answer);
      if (!result.was_sent) actions.delete(parameters);
      // The gateway would log a call that throws, with its parameters.
      return { content: [{ type: "text", text: result.text }], details: {}, isError: result.is_error };
    },
  };
}

/**
 * @param {string | undefined} sessionKey
 * @param {string | undefined} toolCallId
 */
function callKey(sessionKey, toolCallId) {
  return JSON.stringify([sessionKey, toolCallId]);
}

/**
 * Whether a call came from `tools.invoke`, which only the operator reaches.
 * @param {{ runId?: string, toolCallId?: string }} ctx
 */
export function isOperatorsCall({ runId, toolCallId = "" }) {
  return !runId && /^(?:rpc|http)-/.test(toolCallId);
}

/**
 * The details of a result of the tool `name`, whether the model called it directly or through `tool_call`.
 * @param {string} name
 * @param {{ toolName: string, result?: unknown }} event
 * @returns {Record<string, unknown> | undefined}
 */
export function resultOf(name, { toolName, result }) {
  /** @typedef {{ details?: { tool?: { name?: string }, result?: Result } & Record<string, unknown> }} Result */
  const details = /** @type {Result | undefined} */ (result)?.details;
  if (toolName === name) return details;
  return toolName === "tool_call" && details?.tool?.name === name ? details.result?.details : undefined;
}
