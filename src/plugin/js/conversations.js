// An account's conversations, for its session tools and its lists.

import { search } from "./search.js";
import { TICKET } from "./texts.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Ledger } from "./ledger.js" */

/** @typedef {{ role: string, timestamp?: number, content?: string | { text?: string }[] }} Message */

/** A search reads the latest messages of the latest conversations. */
const MAX_SEARCHED_CONVERSATIONS = 50;
const MAX_SEARCHED_MESSAGES = 500;

/**
 * For a user's list, which the proxy makes with that client's own scopes.
 * @param {OpenClawPluginApi} api
 * @param {Ledger} ledger
 */
export function registerConversations(api, ledger) {
  api.registerGatewayMethod(
    "context-proxy.recorded",
    ({ params, respond }) => respond(true, { keys: ledger.keys(String(params.account)) }),
    { scope: "operator.read" },
  );
}

/**
 * Answers `sessions_list`.
 * @param {OpenClawPluginApi} api
 * @param {string[]} keys
 * @param {Record<string, unknown>} params
 */
export function listConversations(api, keys, { offset, limit }) {
  const first = Number(offset) || 0;
  const end = first + Math.min(Number(limit) || 50, 200);
  const sessions = keys.slice(first, end).flatMap((key) => {
    const entry = entryOf(api, key);
    return entry ? [{ key, label: entry.label, status: entry.status, updatedAt: entry.updatedAt }] : [];
  });
  return { count: sessions.length, sessions, hasMore: end < keys.length };
}

/**
 * Answers `sessions_search`.
 * @param {OpenClawPluginApi} api
 * @param {string[]} keys
 * @param {Record<string, unknown>} params
 */
export async function searchConversations(api, keys, { query, limit }) {
  const passages = [];
  for (const sessionKey of keys.slice(0, MAX_SEARCHED_CONVERSATIONS)) {
    const { messages } = await api.runtime.subagent.getSessionMessages({ sessionKey, limit: MAX_SEARCHED_MESSAGES });
    for (const message of /** @type {Message[]} */ (messages)) {
      const { role, timestamp } = message;
      if (role !== "user" && role !== "assistant") continue;
      passages.push({ sessionKey, role, timestamp, snippet: textOf(message).replace(TICKET, "") });
    }
  }
  return { results: search(passages, query, limit) };
}

/**
 * @param {OpenClawPluginApi} api
 * @param {string} sessionKey
 */
function entryOf(api, sessionKey) {
  return api.runtime.agent.session.getSessionEntry({ sessionKey });
}

/** @param {unknown} message */
export function textOf(message) {
  const { content = [] } = /** @type {Message} */ (message ?? {});
  return typeof content === "string" ? content : content.map((part) => part.text ?? "").join("\n");
}
