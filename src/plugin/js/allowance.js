// Counts each user's turns in the ledger, and gives a run the model that its account must use.

import { setTimeout as sleep } from "node:timers/promises";

import { queueMode } from "./channels.js";
import { textOf } from "./conversations.js";
import { factsOf, markIn } from "./facts.js";
import { noChannel, unknownOrigin } from "./generated.js";
import { reasonOf } from "./proxy.js";
import { runKey, state } from "./state.js";
import { clean } from "./texts.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Reply, StreamFn } from "./billing.js" */
/** @import { RunContext } from "./facts.js" */
/** @import { Ledger } from "./ledger.js" */
/** @import { ProxyClient } from "./proxy.js" */
/** @import { Owner } from "./state.js" */
/** @typedef {{ user: string, day: string, limit: number | null, used_up: string }} Turn */
/** @typedef {{ turn?: Turn, model?: [string, string], owner?: Owner }} Terms */
/** @typedef {{ terms: Terms, isPaid: boolean }} Admission */

const MAX_COMMAND_LENGTH = 16 * 1024;
const MAX_WAIT_MS = 10 * 60 * 1000;
const COMMAND = /^\s*\//;
const MENTION = /^\s*<?@\S+\s+/;
const TITLE_PROMPT = "Generate a concise session title";
const OTHER_MODEL = "context-proxy: this run could not be given its account's model; tell the operator";

export class Allowance {
  /**
   * @param {ProxyClient} proxy
   * @param {Ledger} ledger
   */
  constructor(proxy, ledger) {
    this.proxy = proxy;
    this.ledger = ledger;
  }

  /** @param {OpenClawPluginApi} api */
  register(api) {
    // A message that joins a run under way, or has a command call a model, starts no run of its own.
    api.on("before_dispatch", async ({ content, channel = noChannel, sessionKey = "", senderId }) => {
      if (!state.settings.has_allowance) return undefined;
      const isOnTheWeb = channel === noChannel;
      const getsOwnRun = isOnTheWeb && !COMMAND.test(content) && queueMode(api, sessionKey, channel) === "followup";
      if (getsOwnRun) return undefined;
      const text = await this.#payAhead(content, { sessionKey, channel, senderId });
      if (text === undefined) return undefined;
      // On the web the gateway writes this answer into the conversation, which would break a run under way.
      if (isOnTheWeb) await untilIdle(api, sessionKey);
      return { handled: true, text };
    });

    // Only this hook's answer is a plain reply on every route. If it fails, the gate tries again.
    api.on("before_agent_reply", async ({ cleanedBody }, ctx) => {
      state.admissions.delete(runKey(ctx));
      if (!state.settings.has_allowance) return undefined;
      const text = await this.#admit(cleanedBody, early(ctx), true);
      return text === undefined ? undefined : { handled: true, reply: { text } };
    });

    api.on("before_model_resolve", async ({ prompt }, ctx) => {
      if (!state.settings.has_allowance || ctx.trigger === "memory") return undefined;
      if (!state.admissions.has(runKey(ctx))) await this.#admit(prompt, early(ctx), false);
      const [providerOverride, modelOverride] = state.admissions.get(runKey(ctx))?.terms.model ?? [];
      return { providerOverride, modelOverride };
    });

    // The gateway takes a fixed model for a fallback, and would tell the user that another has failed.
    api.on("reply_payload_sending", ({ payload, sessionKey }) => {
      const isNotice = payload.isFallbackNotice && state.sessionRuns.get(sessionKey)?.hasFixedModel;
      return isNotice ? { cancel: true } : undefined;
    });
  }

  /**
   * For the gate, which alone is told where a run's input came from.
   * @param {string} prompt
   * @param {RunContext} ctx
   * @returns {Promise<string | undefined>} Why the run must not start.
   */
  async refusal(prompt, ctx) {
    if (!state.settings.has_allowance || ctx.trigger === "memory") return undefined;
    const usedUp = state.admissions.get(runKey(ctx))?.isPaid ? undefined : await this.#admit(prompt, ctx, true);
    const model = state.admissions.get(runKey(ctx))?.terms.model;
    const run = state.runs.get(runKey(ctx));
    if (run) run.hasFixedModel = Boolean(model);
    const isOther = model && model.join("/").toLowerCase() !== `${ctx.modelProviderId}/${ctx.modelId}`.toLowerCase();
    return usedUp ?? (isOther ? OTHER_MODEL : undefined);
  }

  /**
   * Gives back the turn of a run that was refused before it called a model.
   * @param {RunContext} ctx
   */
  refund(ctx) {
    const { terms, isPaid } = state.admissions.get(runKey(ctx)) ?? {};
    state.admissions.delete(runKey(ctx));
    if (isPaid && terms?.turn) this.ledger.returnTurn(terms.turn);
  }

  /**
   * @param {string} content
   * @param {RunContext} ctx
   * @returns {Promise<string | undefined>} What the user reads if the message is turned away.
   */
  async #payAhead(content, ctx) {
    try {
      const facts = await factsOf(this.ledger, content, ctx);
      const message = content.slice(0, MAX_COMMAND_LENGTH).replace(MENTION, "");
      const terms = await this.#ask({ facts: { ...facts, first_mark: markIn(content) }, message });
      if (!terms.turn) return undefined;
      if (!(await this.#pay(terms))) return terms.turn.used_up;
      const key = paymentKey(facts);
      return void state.paidMessages.set(key, (state.paidMessages.get(key) ?? 0) + 1);
    } catch (error) {
      await this.proxy.reportRefusal(reasonOf(error));
      return reasonOf(error);
    }
  }

  /**
   * @param {string} prompt
   * @param {RunContext} ctx
   * @param {boolean} mayPay
   * @returns {Promise<string | undefined>} What the user reads if they have no turn left.
   */
  async #admit(prompt, ctx, mayPay) {
    const facts = await factsOf(this.ledger, prompt, ctx);
    const terms = await this.#ask({ facts });
    const admission = { terms, isPaid: false };
    state.admissions.set(runKey(ctx), admission);
    if (!mayPay || !terms.turn) return undefined;
    const paidAhead = state.paidMessages.get(paymentKey(facts)) ?? 0;
    if (paidAhead > 0) state.paidMessages.set(paymentKey(facts), paidAhead - 1);
    admission.isPaid = paidAhead > 0 || (await this.#pay(terms));
    return admission.isPaid ? undefined : terms.turn.used_up;
  }

  /** @param {object} question */
  async #ask(question) {
    return /** @type {Terms} */ ((await this.proxy.callWithRetries("/v1/terms", question)) ?? {});
  }

  /** @param {Terms} terms */
  async #pay({ turn, owner }) {
    if (!turn || this.ledger.takeTurn(turn)) return true;
    await this.proxy.reportRefusal(turn.used_up, { owner, is_used_up: true });
    return false;
  }
}

/**
 * The gateway does not say whose a title is, and has one written even for a message that is turned away.
 * So no model writes it, and it is the message's first words.
 * @param {ProxyClient} proxy
 * @param {StreamFn} streamFn
 * @returns {StreamFn}
 */
export function withPlainTitles(proxy, streamFn) {
  return async (model, context, options) => {
    if (!context.systemPrompt?.startsWith(TITLE_PROMPT)) return streamFn(model, context, options);
    const content = [{ type: "text", text: await clean(proxy, textOf(context.messages.at(-1))) }];
    const message = /** @type {Reply} */ ({ role: "assistant", content, stopReason: "stop" });
    return {
      result: async () => message,
      async *[Symbol.asyncIterator]() {
        yield { type: "done", reason: "stop", message };
      },
    };
  };
}

/**
 * @param {OpenClawPluginApi} api
 * @param {string} sessionKey
 */
async function untilIdle(api, sessionKey) {
  const deadline = performance.now() + MAX_WAIT_MS;
  const isRunning = () => api.runtime.agent.session.getSessionEntry({ sessionKey })?.status === "running";
  while (isRunning() && performance.now() < deadline) await sleep(250);
}

/**
 * A message and its run have these in common.
 * @param {{ session?: string, channel?: string, sender?: string, ticket?: string }} facts
 */
function paymentKey({ session, channel = noChannel, sender, ticket }) {
  return JSON.stringify([session, channel === noChannel ? ticket : sender]);
}

/**
 * The early hooks are not told where a run's input came from. Only a sub-agent's report has that in its id.
 * @param {RunContext} ctx
 * @returns {RunContext}
 */
function early(ctx) {
  const sourceSessionKey = /^announce:v1:(.+):[^:]+$/.exec(ctx.runId ?? "")?.[1];
  return { ...ctx, inputProvenance: { kind: unknownOrigin, sourceSessionKey } };
}
