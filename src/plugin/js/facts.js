// Gathers what the proxy needs to decide whose a run is.

import { setTimeout as sleep } from "node:timers/promises";

import { blockPattern } from "./generated.js";
import { TICKET } from "./texts.js";

/** @import { Ledger } from "./ledger.js" */

/**
 * What the gateway says of a run.
 * @typedef {object} RunContext
 * @property {string} [runId]
 * @property {string} [agentId]
 * @property {string} [sessionKey]
 * @property {string} [trigger]
 * @property {string} [channel]
 * @property {string} [senderId]
 * @property {string} [chatId]
 * @property {string} [modelProviderId]
 * @property {string} [modelId]
 * @property {{ kind: string, sourceSessionKey?: string, sourceTool?: string }} [inputProvenance]
 */

export const SPAWN_WAIT_MS = 5_000;
const MARK = new RegExp(`${blockPattern}\\S+|${TICKET.source}`);

/**
 * @param {Ledger} ledger
 * @param {string} prompt
 * @param {RunContext} ctx
 */
export async function factsOf(ledger, prompt, ctx) {
  // A sub-agent is launched just before the call that spawned it returns.
  const deadline = performance.now() + SPAWN_WAIT_MS;
  while (ctx.sessionKey?.includes(":subagent:") && !ledger.get(ctx.sessionKey).spawn && performance.now() < deadline) {
    await sleep(20);
  }
  const own = ledger.get(ctx.sessionKey);
  const source = ledger.get(ctx.inputProvenance?.sourceSessionKey);
  return {
    agent: ctx.agentId,
    session: ctx.sessionKey,
    trigger: ctx.trigger,
    channel: ctx.channel,
    sender: ctx.senderId,
    chat: ctx.chatId,
    origin: ctx.inputProvenance?.kind,
    source_tool: ctx.inputProvenance?.sourceTool,
    source_session: ctx.inputProvenance?.sourceSessionKey,
    ticket: prompt.match(TICKET)?.at(-1),
    spawn: own.spawn,
    source_spawn: source.spawn,
    record: own.record,
    source_record: source.record,
  };
}

/**
 * The first ticket, or the start of the first block.
 * @param {string} text
 */
export function markIn(text) {
  return text.match(MARK)?.[0];
}
