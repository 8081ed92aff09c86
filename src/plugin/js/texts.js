// Cleans all that the model reads. An unusual text is sent to the proxy once, and the answer is remembered.

import { hash } from "node:crypto";
import { MessageChannel, Worker, receiveMessageOnPort } from "node:worker_threads";

import { ticketPattern } from "./generated.js";
import { cleanOrdinary } from "./ordinary.js";
import { UNREACHABLE } from "./proxy.js";
import { state } from "./state.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { ProxyClient } from "./proxy.js" */

export const TICKET = new RegExp(ticketPattern, "g");
/** Only this sets one conversation's system prompt apart from another's, so it is cleaned by itself. */
const SESSION = / session=agent:[\w:~.@+-]+ \| sessionId=[\w-]+/;
const ANY_SESSION = " session=any";
/** A file that the agent reads must come back whole when it writes it. */
const FILE_TOOLS = ["read", "write", "edit", "apply_patch", "ls", "exec", "process"];
const NAMES_PEOPLE = /^(?:sessions?|conversations)_|^(?:sessions|message)$/;
/** The longest that the gateway stands still for a text, and for each megabyte of it. */
const BLOCKING_MS = 3_000;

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
  if (typeof value === "string" && cleanOrdinary(value, "") !== value) state.verbatim.set(keyOf(value), true);
}

/**
 * @param {ProxyClient} proxy
 * @param {string} text
 */
export async function clean(proxy, text) {
  return cleanHere(proxy, text) ?? remember(text, state.cleaned.get(keyOf(text)) ?? (await ask(proxy, text, false)));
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
 * A transform cannot await anything, so for an unusual text that is new it waits for a worker thread.
 * If that fails, the gateway tries the run again, and then a hook waits for the proxy.
 * @param {ProxyClient} proxy
 * @param {string} text
 */
function cleanNow(proxy, text) {
  const ordinary = cleanHere(proxy, text);
  if (ordinary === text || state.verbatim.has(keyOf(text))) return text;
  if (ordinary !== undefined) return ordinary;
  const [session = ANY_SESSION] = SESSION.exec(text) ?? [];
  const common = text.replace(SESSION, ANY_SESSION);
  const cleaned = remember(common, state.cleaned.get(keyOf(common)) ?? askAndBlock(proxy, common));
  return cleaned.replace(ANY_SESSION, () => cleanHere(proxy, session) ?? ANY_SESSION);
}

/**
 * @param {ProxyClient} proxy
 * @param {string} text
 */
function askAndBlock({ url, secret }, text) {
  if (state.isProxyHung) throw new Error(UNREACHABLE);
  if (state.worker === undefined) {
    state.worker = new Worker(new URL("./worker.js", import.meta.url), { execArgv: [] });
    state.worker.on("error", () => (state.worker = undefined)).unref();
  }
  const { port1: answers, port2: port } = new MessageChannel();
  const done = new Int32Array(new SharedArrayBuffer(4));
  state.worker.postMessage({ url, secret, text, port, done }, [port]);
  state.isProxyHung = Atomics.wait(done, 0, 0, BLOCKING_MS * (1 + text.length / 2 ** 20)) === "timed-out";
  const answer = receiveMessageOnPort(answers)?.message;
  answers.close();
  if (answer === undefined) throw new Error(UNREACHABLE);
  return String(answer);
}

/**
 * @param {ProxyClient} proxy
 * @param {string} text
 */
function cleanHere({ secret }, text) {
  return cleanOrdinary(text, state.settings.hides_senders ? secret : undefined);
}

/**
 * @param {string} text
 * @param {string} cleaned
 */
function remember(text, cleaned) {
  state.cleaned.set(keyOf(text), cleaned);
  return cleaned;
}

/**
 * V8 hashes a long string by its length alone, so texts themselves would collide.
 * @param {string} text
 */
function keyOf(text) {
  return hash("sha256", text, "base64");
}
