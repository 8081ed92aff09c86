// Asks the proxy about a channel's message before the gateway stores it, or adds it to a run under way.

import { agentOf } from "./erase.js";
import { noChannel } from "./generated.js";
import { ProxysRefusal, reasonOf } from "./proxy.js";
import { moveChat } from "./relink.js";
import { state } from "./state.js";
import { Store } from "./store.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Ledger } from "./ledger.js" */
/** @import { ProxyClient } from "./proxy.js" */

/** How long a message that was let through may take to start its run. */
const START_MS = 30_000;
const MAY_HOLD_CODE = /\/(?:link|start)\b/i;

/**
 * @param {OpenClawPluginApi} api
 * @param {ProxyClient} proxy
 * @param {Ledger} ledger
 */
export function registerChannels(api, proxy, ledger) {
  api.on("before_dispatch", async ({ channel, sessionKey, senderId: sender, content, isGroup, messageId }, ctx) => {
    if (!channel || channel === noChannel || !sessionKey || !sender) return undefined;
    const earlier = state.speakers.get(sessionKey);
    const speaker = { sender, dueUntil: performance.now() + START_MS };
    const forgetCode = () => {
      if (channel === "telegram" && MAY_HOLD_CODE.test(content)) uncache(api, sessionKey, ctx.conversationId, messageId);
    };
    try {
      const session = api.runtime.agent.session.getSessionEntry({ sessionKey });
      const isBusy = session?.status === "running" || performance.now() < (earlier?.dueUntil ?? 0);
      const isContested = isBusy && earlier?.sender !== sender;
      // Before the wait, so that of two messages at once only one finds the conversation free.
      if (!isContested) state.speakers.set(sessionKey, speaker);
      const answer = await proxy.callWithRetries("/v1/messages", {
        session: sessionKey,
        record: ledger.get(sessionKey).record,
        channel,
        sender,
        text: content,
        is_group: isGroup,
        queue_mode: queueMode(api, sessionKey, channel),
        is_contested: isContested,
      });
      if (!answer) return undefined;
      const { key, reply } = /** @type {{ key?: string, reply: string }} */ (answer);
      forgetCode();
      speaker.dueUntil = 0;
      if (key && session?.status !== "running") await moveChat(api, ledger, sessionKey, key);
      // Its quotations were gathered before this hook, from the old chat.
      return { handled: true, text: reply };
    } catch (error) {
      speaker.dueUntil = 0;
      forgetCode();
      api.logger.warn(`context-proxy: a message was refused: ${error}`);
      if (!(error instanceof ProxysRefusal)) await proxy.reportRefusal(reasonOf(error));
      return { handled: true, text: reasonOf(error) };
    }
  });

  api.on("before_model_resolve", (_event, { sessionKey, senderId: sender }) => {
    state.speakers.set(sessionKey, { sender, dueUntil: performance.now() + START_MS });
  });

  // A command is answered with no run at all.
  const release = (/** @type {unknown} */ _event, /** @type {{ sessionKey?: string, senderId?: string }} */ ctx) => {
    const speaker = state.speakers.get(ctx.sessionKey);
    if (speaker && speaker.sender === ctx.senderId) speaker.dueUntil = 0;
  };
  api.on("agent_end", release);
  api.on("reply_payload_sending", release);
}

/**
 * @param {OpenClawPluginApi} api
 * @param {string} sessionKey
 * @param {string} channel
 */
export function queueMode(api, sessionKey, channel) {
  const queue = api.runtime.config.current().messages?.queue;
  const byChannel = /** @type {Record<string, string> | undefined} */ (queue?.byChannel);
  const session = api.runtime.agent.session.getSessionEntry({ sessionKey });
  return session?.queueMode ?? byChannel?.[channel] ?? queue?.mode ?? "steer";
}

/**
 * Telegram stores each message before any hook sees it, and may quote it to the model later.
 * @param {OpenClawPluginApi} api
 * @param {string} sessionKey
 * @param {string | undefined} conversationId
 * @param {string | undefined} messageId
 */
function uncache(api, sessionKey, conversationId, messageId) {
  const chat = conversationId?.match(/-?\d+/)?.[0];
  try {
    Store.each(api, agentOf(sessionKey), (store) => store.deleteTelegramMessage(String(chat), String(messageId)));
  } catch (error) {
    api.logger.warn(`context-proxy: a link's code stays in Telegram's cache: ${error}`);
  }
}
