// Puts each user's billing headers on their calls to a model, and reports what those calls used.

import { setImmediate as nextTick } from "node:timers/promises";

import { resolveOwningPluginIdsForProvider } from "openclaw/plugin-sdk/provider-catalog-runtime";

import { withPlainTitles } from "./allowance.js";
import { runKey, state } from "./state.js";
import { TICKET, clean } from "./texts.js";

/** @import { OpenClawPluginApi, ProviderWrapStreamFnContext } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Ledger } from "./ledger.js" */
/** @import { ProxyClient } from "./proxy.js" */
/** @import { Payer } from "./state.js" */
/** @typedef {NonNullable<ProviderWrapStreamFnContext["streamFn"]>} StreamFn */
/** @typedef {Awaited<ReturnType<StreamFn>>} Stream */
/** @typedef {Awaited<ReturnType<Stream["result"]>>} Reply */
/** @typedef {{ input?: number, output?: number, cacheRead?: number, cacheWrite?: number, cost?: { total?: number } }} Usage */

/** The gateway speaks these itself. Any other is a plugin's, which a provider of ours would displace. */
const APIS = ["openai-completions", "openai-responses", "anthropic-messages", "azure-openai-responses"];
/** It has none of the words for which the gateway rests a provider. */
const NOT_SERVED = "context-proxy: the call was not served for this user";

/**
 * @param {OpenClawPluginApi} api
 * @param {ProxyClient} proxy
 * @param {Ledger} ledger
 * @returns {string[]} The providers whose calls can carry headers.
 */
export function registerBilling(api, proxy, ledger) {
  api.on("llm_output", ({ provider, model, usage }, ctx) => {
    if (usage) report(proxy, state.runs.get(runKey(ctx))?.payer, `${provider}/${model}`, usage);
  });

  api.on("model_call_started", ({ callId, sessionKey, runId }) => {
    if (state.settings.bills) state.modelCalls.set(callId, { sessionKey, runId });
  });

  const configured = Object.entries(api.config.models?.providers ?? {});
  const providers = configured
    .filter(([, provider]) => APIS.includes(provider.api ?? APIS[0]))
    .map(([id]) => id.toLowerCase())
    .filter((provider) => {
      const owners = resolveOwningPluginIdsForProvider({ provider, config: api.config }) ?? [];
      return owners.every((owner) => owner === api.id);
    });
  for (const id of providers) {
    api.registerProvider({
      id,
      label: id,
      auth: [],
      wrapStreamFn: ({ streamFn }) => (state.settings.bills && streamFn ? billed(proxy, ledger, streamFn) : undefined),
      wrapSimpleCompletionStreamFn: ({ streamFn }) => {
        if (!streamFn) return undefined;
        const billing = state.settings.bills ? billedByTicket(proxy, streamFn) : undefined;
        return state.settings.has_allowance ? withPlainTitles(proxy, billing ?? streamFn) : billing;
      },
    });
  }
  return providers;
}

/**
 * For a run's calls, and for compactions.
 * @param {ProxyClient} proxy
 * @param {Ledger} ledger
 * @param {StreamFn} streamFn
 * @returns {StreamFn}
 */
function billed(proxy, ledger, streamFn) {
  return async (model, context, options) => {
    const callId = options?.requestId;
    // The gateway does not wait for `model_call_started`, and skips it for a run's last resort.
    await nextTick();
    const call = state.modelCalls.get(callId);
    state.modelCalls.delete(callId);
    const [runId, compaction] = (call?.runId ?? callId?.replace(/:model:\d+$/, "") ?? "").split(":compaction:");
    const run = call ? state.runs.get(runKey({ sessionKey: call.sessionKey, runId })) : state.latestRuns.get(runId);
    const record = run ? undefined : ledger.get(call?.sessionKey).record;
    const payer = record ? await payerOf(proxy, { record }) : run?.payer;
    const isTurn = run !== undefined && !run.isFlush && compaction === undefined;
    const stream = await send(proxy, payer, isTurn, streamFn, [model, context, options]);
    if (!run || compaction !== undefined) reportWhenDone(proxy, payer, stream);
    return stream;
  };
}

/**
 * For a title, of which the gateway says nothing. Its input is the user's message as it came.
 * @param {ProxyClient} proxy
 * @param {StreamFn} streamFn
 * @returns {StreamFn}
 */
function billedByTicket(proxy, streamFn) {
  return async (model, context, options) => {
    const input = JSON.stringify(context.messages);
    const tickets = new Set(input.match(TICKET));
    const payer = tickets.size === 1 ? await payerOf(proxy, { ticket: [...tickets][0] }) : undefined;
    const messages = tickets.size === 0 ? context.messages : JSON.parse(await clean(proxy, input));
    const stream = await send(proxy, payer, false, streamFn, [model, { ...context, messages }, options]);
    reportWhenDone(proxy, payer, stream);
    return stream;
  };
}

/**
 * @param {ProxyClient} proxy
 * @param {object} call
 */
async function payerOf(proxy, call) {
  return /** @type {Payer | undefined} */ (await proxy.callWithRetries("/v1/payers", call));
}

/**
 * The gateway takes one user's refusal for the provider's failure, and then serves nobody. So it never sees one.
 * @param {ProxyClient} proxy
 * @param {Payer | undefined} payer
 * @param {boolean} isTurn Whether the user reads the reply. A summary must not be replaced by a notice.
 * @param {StreamFn} streamFn
 * @param {Parameters<StreamFn>} call
 * @returns {Promise<Stream>}
 */
async function send(proxy, payer, isTurn, streamFn, [model, context, options]) {
  if (!payer) return streamFn(model, context, options);
  const others = Object.entries(options?.headers ?? {}).filter(([name]) => !(name.toLowerCase() in payer.headers));
  const headers = { ...Object.fromEntries(others), ...payer.headers };
  const stream = await streamFn(model, context, { ...options, headers });

  /** @type {Promise<Reply> | undefined} */
  let explained;
  /** @param {Reply} reply */
  const explain = async (reply) => {
    const { errorMessage, errorCode, errorType, errorBody, ...rest } = reply;
    const error = [errorMessage, errorCode, errorType, errorBody].join("\n");
    const answer = await proxy.callWithRetries("/v1/failures", { payer, error }).catch(() => ({}));
    if (!answer) return reply;
    const { reply: text, error: harmless = NOT_SERVED } = /** @type {{ reply?: string, error?: string }} */ (answer);
    const answered = { ...rest, stopReason: "stop", content: [{ type: "text", text }] };
    return /** @type {Reply} */ (isTurn && text ? answered : { ...rest, errorMessage: harmless });
  };
  const outcome = (/** @type {Reply} */ reply) => (reply.stopReason === "error" ? (explained ??= explain(reply)) : reply);

  return {
    result: async () => outcome(await stream.result()),
    async *[Symbol.asyncIterator]() {
      for await (const event of stream) {
        if (event.type !== "error") {
          yield event;
          continue;
        }
        const reply = await outcome(event.error);
        yield reply.stopReason === "stop" ? { type: "done", reason: "stop", message: reply } : { ...event, error: reply };
      }
    },
  };
}

/**
 * For the calls that `llm_output` misses.
 * @param {ProxyClient} proxy
 * @param {Payer | undefined} payer
 * @param {Stream} stream
 */
function reportWhenDone(proxy, payer, stream) {
  const reporting = stream.result().then(({ provider, model, usage }) => report(proxy, payer, `${provider}/${model}`, usage));
  reporting.catch(() => undefined);
}

/**
 * @param {ProxyClient} proxy
 * @param {Payer | undefined} payer
 * @param {string} model
 * @param {Usage} usage
 */
function report(proxy, payer, model, { input = 0, output = 0, cacheRead = 0, cacheWrite = 0, cost }) {
  const usage = { input_tokens: input + cacheRead + cacheWrite, output_tokens: output, cost: cost?.total };
  // A report that is sent twice would be counted twice.
  const reporting = proxy.callOnce("/v1/usage", { payer, model, usage });
  reporting.catch((error) => proxy.logger?.warn(`context-proxy: a run's usage was not recorded: ${error}`));
}
