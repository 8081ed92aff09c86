// Starts a direct chat afresh, and keeps its messages as a conversation of the account that had it.

import { randomUUID } from "node:crypto";

import { deleteSessionEntry } from "openclaw/plugin-sdk/session-store-runtime";
import {
  appendSessionTranscriptMessageByIdentity,
  readVisibleSessionTranscriptMessageEntries,
} from "openclaw/plugin-sdk/session-transcript-runtime";

import { eraseArchives } from "./erase.js";
import { Store } from "./store.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Ledger } from "./ledger.js" */

/**
 * The ledger changes last, so the chat's next message tries again if this fails.
 * @param {OpenClawPluginApi} api
 * @param {Ledger} ledger
 * @param {string} sessionKey
 * @param {string} newKey
 */
export async function moveChat(api, ledger, sessionKey, newKey) {
  const { getSessionEntry, upsertSessionEntry } = api.runtime.agent.session;
  const [, agentId] = newKey.split(":");
  const chat = getSessionEntry({ sessionKey });
  if (chat) {
    // The gateway cannot delete a conversation whose id has had another key, so the messages are copied.
    const copy = { agentId, sessionKey: newKey, sessionId: randomUUID() };
    const entries = await readVisibleSessionTranscriptMessageEntries({ agentId, sessionKey, sessionId: chat.sessionId });
    await upsertSessionEntry({ ...copy, entry: { sessionId: copy.sessionId, updatedAt: chat.updatedAt } });
    for (const { message } of entries) await appendSessionTranscriptMessageByIdentity({ ...copy, message });
    await deleteSessionEntry({ sessionKey, archiveTranscript: true });
  }
  // A channel quotes its own copy of a chat's messages, back to this time.
  const now = Date.now();
  await upsertSessionEntry({ sessionKey, entry: { sessionId: randomUUID(), updatedAt: now, sessionStartedAt: now } });
  ledger.move(sessionKey, newKey);
  // Under the chat's key, the old account's archive would pass for the new one's.
  try {
    Store.each(api, agentId, (store) => eraseArchives(store, sessionKey));
  } catch (error) {
    api.logger.warn(`context-proxy: a relinked chat's archive was left: ${error}`);
  }
}
