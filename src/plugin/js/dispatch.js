// Edits a channel's message as the gateway is about to read it: its commands, and the names in it.

import { consumeSelectedSystemEventEntries, peekSystemEventEntries } from "openclaw/plugin-sdk/infra-runtime";

import { noChannel } from "./generated.js";
import { state } from "./state.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Ledger } from "./ledger.js" */
/** @import { ProxyClient } from "./proxy.js" */

/** The fields that may name people. The gateway authorises by a sender's id and number, so those stay. */
const NAMING = /^Sender(?:Name|Username|Tag)$|^ReplyToSender$|ForwardedFrom(?:Id|Username|Title|Signature)?$/;
const DESCRIBING = /^(?:Conversation|Thread)Label$|^Group(?:Members|Subject)$|^Thread(?:History|Starter)Body$/;
const QUOTING = /^(?:InboundHistory|ReplyChain|ChannelStructuredContext)$/;
const MAX_NAMES = 200;

/**
 * @param {OpenClawPluginApi} api
 * @param {ProxyClient} proxy
 * @param {Ledger} ledger
 */
export function registerDispatch(api, proxy, ledger) {
  // The gateway does not document that `message` is its own, live object.
  api.on("reply_dispatch", async ({ ctx: message, sessionKey = "" }) => {
    if (message.Provider === noChannel) return undefined;
    const channel = (message.OriginatingChannel ?? message.Provider ?? "").toLowerCase();
    // Before any wait, so that commands stay off if the proxy gives no answer.
    const wasSuppressed = message.CommandInterpretationSuppressed;
    message.CommandInterpretationSuppressed = true;

    // A channel quotes its own copy of a chat's messages, also after the conversation has been deleted.
    if (message.ChatType === "direct" && !ledger.get(sessionKey).record) {
      for (const name of ["InboundHistory", "ChannelStructuredContext"]) Reflect.deleteProperty(message, name);
    }

    const writers = [message.SenderName, message.SenderUsername, ...(message.InboundHistory ?? []).map((it) => it.sender)];
    const known = [...writers, ...(state.names.get(sessionKey) ?? [])];
    const names = [...new Set(known.filter((name) => typeof name === "string"))];
    state.names.set(sessionKey, names.slice(0, MAX_NAMES));
    const fields = Object.entries(message).filter(([name]) => [NAMING, DESCRIBING, QUOTING].some((it) => it.test(name)));
    // Likewise, no name is left for the model.
    for (const [name] of fields) Reflect.deleteProperty(message, name);

    const dispatch = { session: sessionKey, channel, sender: message.SenderId ?? "", command: message.commandText, names };
    const answer = await proxy.callWithRetries("/v1/dispatches", { ...dispatch, fields: Object.fromEntries(fields) });
    const verdict = /** @type {{ obeys_commands: boolean, fields?: object }} */ (answer);
    Object.assign(message, verdict.fields ?? Object.fromEntries(fields));
    if (verdict.obeys_commands) message.CommandInterpretationSuppressed = wasSuppressed;
    if (verdict.fields) dropEvents(sessionKey, channel);
    return undefined;
  });
}

/**
 * A channel's events, such as a reaction, name people in words of its own.
 * @param {string} sessionKey
 * @param {string} channel
 */
function dropEvents(sessionKey, channel) {
  const events = peekSystemEventEntries(sessionKey).filter(({ contextKey }) => contextKey?.startsWith(`${channel}:`));
  consumeSelectedSystemEventEntries(sessionKey, events);
}
