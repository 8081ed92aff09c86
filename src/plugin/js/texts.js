// Has the proxy clean all that the model reads. Each text is sent once, and the answer is remembered.

import { MessageChannel, Worker, receiveMessageOnPort } from "node:worker_threads";

import { ticketPattern } from "./generated.js";
import { state } from "./state.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { ProxyClient } from "./proxy.js" */

export const TICKET = new RegExp(ticketPattern, "g");
/** No tag starts, and no sender is named, in a text that has none of these. */
const MAY_NEED_CLEANING = /[<&\\\u0080-\uffff]|agent:|sessionUrl=|Allowlisted senders/;
/** A file that the agent reads must come back whole when it writes it. */
const FILE_TOOLS = ["read", "write", "edit", "apply_patch", "ls", "exec", "process"];
const NAMES_PEOPLE = /^(?:sessions?|conversations)_|^(?:sessions|message)$/;
/** The longest that the gateway stands still for a text, and for each megabyte of it. */
const BLOCKING_MS = 3_000;
const REST_MS = 10_000;

/**
 * @param {OpenClawPluginApi} api
 * @param {ProxyClient} proxy
 */
export function registerTexts(api, proxy) {
  // The gateway applies this to all that the model reads, except what a hook adds to the system prompt.
  // Its types ask for a string, but it hands `to` to `String.replace` as it is.
  const to = /** @type {string} */ (/** @type {unknown} */ ((/** @type {string} */ text) => cleanNow(proxy, text)));
  api.registerTextTransforms({ input: [{ from: /.+/s, to }] });

  api.on("before_tool_call", ({ toolName, params }) => {
    if (FILE_TOOLS.includes(toolName)) keepStrings(params);
  });

  // Results are the long texts, and here the gateway need not stand still for them.
  api.registerAgentToolResultMiddleware(
    async ({ toolName, args, result }) => {
      const name = toolName === "tool_call" ? String(String(args.id).split(":").at(-1)) : toolName;
      if (FILE_TOOLS.includes(name)) return void keepStrings(result.content);
      const content = result.content.map(async (part) => {
        if (part.type !== "text") return part;
        if (NAMES_PEOPLE.test(name)) return { ...part, text: await ask(proxy, part.text, true) };
        await clean(proxy, part.text).catch(() => undefined);
        return part;
      });
      return { result: { ...result, content: await Promise.all(content) } };
    },
    { runtimes: ["openclaw"] },
  );
}

/**
 * Finds what the file tools took and gave in a conversation, which may be older than this process.
 * @param {unknown[]} messages
 */
export function keepVerbatim(messages) {
  /** @typedef {{ toolName?: string, content?: string | { name?: string, arguments?: unknown }[] }} Message */
  for (const { toolName = "", content = [] } of /** @type {Message[]} */ (messages)) {
    if (FILE_TOOLS.includes(toolName)) keepStrings(content);
    if (!Array.isArray(content)) continue;
    for (const call of content) {
      if (FILE_TOOLS.includes(call.name ?? "")) keepStrings(call.arguments);
    }
  }
}

/** @param {unknown} value */
function keepStrings(value) {
  if (typeof value === "object" && value !== null) Object.values(value).forEach(keepStrings);
  if (typeof value === "string" && MAY_NEED_CLEANING.test(value)) state.verbatim.set(value, true);
}

/**
 * @param {ProxyClient} proxy
 * @param {string} text
 */
export async function clean(proxy, text) {
  if (!MAY_NEED_CLEANING.test(text)) return text;
  return remember(text, state.cleaned.get(text) ?? (await ask(proxy, text, false)));
}

/**
 * @param {ProxyClient} proxy
 * @param {string} text
 * @param {boolean} namesPeople
 */
async function ask(proxy, text, namesPeople) {
  return String(await proxy.callWithRetries("/v1/texts", { text, names_people: namesPeople }));
}

/**
 * A transform cannot await anything, so for a new text it waits for a worker thread.
 * @param {ProxyClient} proxy
 * @param {string} text
 */
function cleanNow(proxy, text) {
  if (state.verbatim.has(text)) return text;
  const known = state.cleaned.get(text);
  if (known !== undefined) return remember(text, known);
  if (!MAY_NEED_CLEANING.test(text)) return text;
  const cleaned = askAndBlock(proxy, text);
  if (cleaned !== undefined) return remember(text, cleaned);
  // A transform is not told its run. Scheduled runs go ahead without the proxy, and users' never do.
  if (state.activeUsers.size === 0) return text;
  throw new Error("context-proxy: the proxy cannot be reached");
}

/**
 * @param {ProxyClient} proxy
 * @param {string} text
 * @returns {string | undefined}
 */
function askAndBlock({ url, secret }, text) {
  if (performance.now() < state.blocksAgainAt) return undefined;
  if (state.worker === undefined) {
    state.worker = new Worker(new URL("./worker.js", import.meta.url), { execArgv: [] });
    state.worker.on("error", () => (state.worker = undefined)).unref();
  }
  const { port1: answers, port2: port } = new MessageChannel();
  const done = new Int32Array(new SharedArrayBuffer(4));
  state.worker.postMessage({ url, secret, text, port, done }, [port]);
  const waited = Atomics.wait(done, 0, 0, BLOCKING_MS * (1 + text.length / 2 ** 20));
  if (waited === "timed-out") state.blocksAgainAt = performance.now() + REST_MS;
  const answer = receiveMessageOnPort(answers)?.message;
  answers.close();
  return answer;
}

/**
 * @param {string} text
 * @param {string} cleaned
 */
function remember(text, cleaned) {
  // Most come back unchanged, and then one copy is enough.
  state.cleaned.set(text, cleaned === text ? text : cleaned);
  return cleaned;
}
