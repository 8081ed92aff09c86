// What the plugin remembers between hooks.

import { scheduledKeys } from "./generated.js";

/** @import { DatabaseSync } from "node:sqlite" */
/** @import { Worker } from "node:worker_threads" */
/** @import { Admission } from "./allowance.js" */

/**
 * Whose run it is, in the proxy's own form. The plugin only hands it back.
 * @typedef {object} Owner
 */

/** @typedef {{ headers: Record<string, string>, account?: string }} Payer */
/** @typedef {{ tools?: string[], holder?: string, memory?: string }} Limits */
/** @typedef {{ name: string, path: string, content?: string, missing?: boolean }} BootstrapFile */

/**
 * @typedef {object} Run
 * @property {Owner} [owner] Absent from the operator's own work, as are the next two.
 * @property {Payer} [payer]
 * @property {Limits} [limits] Absent from an operator's run too.
 * @property {Set<unknown>} actions The arguments of each that may have reached the app, in any attempt.
 * @property {string} session
 * @property {string} workspace
 * @property {string[]} attachments The files that the model or its tools have named for a reply.
 * @property {boolean} isFlush Whether the gateway started it to take notes before a compaction.
 * @property {Map<string, () => Promise<object>>} answers What the plugin says in a tool's place, by call.
 * @property {{ context: string, memory: string }} [added] To the system prompt. Dropped once the gate has seen it.
 * @property {string} [refusal] Why the run must not start.
 * @property {boolean} [hasFixedModel]
 * @property {boolean} [isRefusalLogged]
 */

const MAX_ENTRIES = 10_000;
const MAX_CHARACTERS = 16 * 1024 * 1024;

/**
 * A map that forgets what was set longest ago when it is full.
 * @template Value
 * @extends {Map<string | undefined, Value>}
 */
class BoundedMap extends Map {
  #characters = 0;

  /**
   * @param {string | undefined} key
   * @param {Value} value
   * @override
   */
  set(key, value) {
    this.delete(key);
    for (const oldest of this.keys()) {
      if (this.size < MAX_ENTRIES && this.#characters < MAX_CHARACTERS) break;
      this.delete(oldest);
    }
    this.#characters += lengthOf(key) + lengthOf(value);
    return super.set(key, value);
  }

  /**
   * @param {string | undefined} key
   * @override
   */
  delete(key) {
    if (this.has(key)) this.#characters -= lengthOf(key) + lengthOf(this.get(key));
    return super.delete(key);
  }
}

/** @param {unknown} value */
function lengthOf(value) {
  return typeof value === "string" ? value.length : 0;
}

class State {
  /** @type {BoundedMap<Run>} By `runKey`. */
  runs = new BoundedMap();
  /** @type {BoundedMap<Run>} By the run's id alone, for hooks that are told no more. */
  latestRuns = new BoundedMap();
  /** @type {BoundedMap<Run>} The latest of each session, likewise. */
  sessionRuns = new BoundedMap();
  /** @type {BoundedMap<number>} Until when each file that an operator's run has named may be sent once. */
  operatorsFiles = new BoundedMap();
  /** @type {BoundedMap<string[]>} The names of those who have written in each session. */
  names = new BoundedMap();
  /** @type {BoundedMap<Run | undefined>} The run that wrote a reply, by `replyKey`. */
  authors = new BoundedMap();
  /** @type {BoundedMap<{ sender?: string, dueUntil: number }>} Whose turn it is, by session. */
  speakers = new BoundedMap();
  /** @type {BoundedMap<Run | undefined>} For each call of our tools that is about to execute. */
  toolCalls = new BoundedMap();
  /** @type {BoundedMap<{ sessionKey?: string, runId?: string }>} For each call to a model. */
  modelCalls = new BoundedMap();
  /** @type {BoundedMap<Admission>} By `runKey`. */
  admissions = new BoundedMap();
  /** @type {BoundedMap<number>} How many messages were counted as they came, and have not yet started a run. */
  paidMessages = new BoundedMap();
  /** @type {BoundedMap<BootstrapFile[]>} By session, until its prompt is built. */
  bootstrapFiles = new BoundedMap();
  /** @type {BoundedMap<string>} What the proxy made of each text, by its digest. */
  cleaned = new BoundedMap();
  /** @type {BoundedMap<true>} The digests of the texts that reach the model as they are. */
  verbatim = new BoundedMap();
  /** What the proxy last said. Until it has, every guard is on. */
  settings = {
    tools: /** @type {string[]} */ ([]),
    overrides: /** @type {Record<string, object>} */ ({}),
    bills: true,
    has_allowance: true,
    hides_senders: true,
    cleaning: "",
    scheduled: scheduledKeys,
  };
  settingsFreshUntil = 0;
  /** @type {string | undefined} */
  proxyVersion;
  /** @type {DatabaseSync | undefined} */
  ledger;
  /** @type {Worker | undefined} */
  worker;
  /** From a call that blocked the gateway in vain until the proxy next answers. No call blocks meanwhile. */
  isProxyHung = false;
}

// The gateway loads this module twice, and splits the hooks of one run between the copies.
const shared = /** @type {{ contextProxyState?: State }} */ (globalThis);
export const state = (shared.contextProxyState ??= new State());

/**
 * Clients choose run ids, so one is unique only within its session.
 * @param {{ sessionKey?: string, runId?: string }} ctx
 */
export function runKey(ctx) {
  return JSON.stringify([ctx.sessionKey, ctx.runId]);
}

/**
 * Whether it is a user's run, or one that was refused before that was known.
 * @param {Run} run
 */
export function isConfined(run) {
  return Boolean(run.limits || run.refusal);
}
