// An account's conversations, for its session tools and for `context-proxy forget`.

import { setImmediate as yieldToOthers } from "node:timers/promises";

import { search } from "./search.js";
import { TICKET } from "./texts.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Ledger } from "./ledger.js" */
/** @import { ProxyClient } from "./proxy.js" */

/** A search reads the latest messages of the latest conversations. */
const MAX_SEARCHED_CONVERSATIONS = 50;
const MAX_SEARCHED_MESSAGES = 500;
const DAY_MS = 24 * 60 * 60 * 1000;

/**
 * @param {OpenClawPluginApi} api
 * @param {ProxyClient} proxy
 * @param {Ledger} ledger
 */
export function registerConversations(api, proxy, ledger) {
  api.registerGatewayMethod(
    "context-proxy.conversations",
    async ({ params, respond }) => {
      await recordOlderChats(api, proxy, ledger).catch((error) => {
        api.logger.warn(`context-proxy: chats that are older than the plugin were not looked up: ${error}`);
      });
      const keys = ledger.keys(String(params.account));
      respond(true, { keys: keys.filter((key) => entryOf(api, key)) });
    },
    { scope: "operator.admin" },
  );

  // For a user's list, which the proxy makes with that client's own scopes.
  api.registerGatewayMethod(
    "context-proxy.recorded",
    ({ params, respond }) => respond(true, { keys: ledger.keys(String(params.account)) }),
    { scope: "operator.read" },
  );

  api.on("session_end", ({ reason, sessionKey }) => {
    if (reason === "deleted" && sessionKey) ledger.delete(sessionKey);
  });

  // The gateway prunes old conversations without a word.
  api.on("gateway_start", async () => {
    for (const key of ledger.keysUnusedSince(Date.now() - DAY_MS)) {
      if (!entryOf(api, key)) ledger.delete(key);
      await yieldToOthers();
    }
  });
}

/**
 * Finds whose the direct chats are that have had no turn since the ledger began.
 * @param {OpenClawPluginApi} api
 * @param {ProxyClient} proxy
 * @param {Ledger} ledger
 */
async function recordOlderChats(api, proxy, ledger) {
  for (const agentId of agentIds(api)) {
    for (const { sessionKey } of api.runtime.agent.session.listSessionEntries({ agentId })) {
      if (!sessionKey.includes(":direct:")) continue;
      const { record } = ledger.get(sessionKey);
      if (record?.holder || record?.sender || record?.is_mixed) continue;
      const holder = await proxy.call("/v1/holders", { session: sessionKey });
      if (typeof holder === "string") ledger.set(sessionKey, "record", { ...record, holder });
    }
  }
}

/** @param {OpenClawPluginApi} api */
export function agentIds(api) {
  return new Set(["main", ...Object.keys(api.runtime.config.current().agents?.entries ?? {})]);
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
  /** @typedef {{ role: string, timestamp?: number, content?: string | { text?: string }[] }} Message */
  const passages = [];
  for (const sessionKey of keys.slice(0, MAX_SEARCHED_CONVERSATIONS)) {
    const { messages } = await api.runtime.subagent.getSessionMessages({ sessionKey, limit: MAX_SEARCHED_MESSAGES });
    for (const { role, timestamp, content = [] } of /** @type {Message[]} */ (messages)) {
      if (role !== "user" && role !== "assistant") continue;
      const text = typeof content === "string" ? content : content.map((part) => part.text ?? "").join("\n");
      passages.push({ sessionKey, role, timestamp, snippet: text.replace(TICKET, "") });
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
