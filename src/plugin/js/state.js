// What the plugin remembers between hooks.

/**
 * Whose run it is, in the proxy's own form. The plugin only hands it back.
 * @typedef {object} Owner
 */

/**
 * @typedef {object} Run
 * @property {Owner} [owner] Absent from a run that no user started.
 * @property {string} [workspace]
 * @property {string} [context] What the system prompt must hold. Dropped once the gate has seen it.
 * @property {string} [refusal] Why the run must not start.
 */

const MOST_ENTRIES = 10_000;

/**
 * A map that forgets its oldest entry when it is full.
 * @template Value
 * @extends {Map<string | undefined, Value>}
 */
class BoundedMap extends Map {
  /**
   * @param {string | undefined} key
   * @param {Value} value
   * @override
   */
  set(key, value) {
    this.delete(key);
    if (this.size >= MOST_ENTRIES) this.delete(this.keys().next().value);
    return super.set(key, value);
  }
}

class State {
  /** @type {BoundedMap<Run>} By `runKey`. */
  runs = new BoundedMap();
  /** @type {BoundedMap<{ parent_session?: string, owner?: Owner }>} By the sub-agent's session key. */
  subagents = new BoundedMap();
  /** @type {BoundedMap<Owner | undefined>} For each tool call that is about to execute. */
  toolCalls = new BoundedMap();
  /** @type {BoundedMap<string>} The provenance of the bootstrap files, by session key. */
  provenance = new BoundedMap();
  /** @type {string[]} The tools that the proxy last offered. */
  tools = [];
  /** @type {string | undefined} */
  proxyVersion;
}

// The gateway loads this module twice, and splits the hooks of one run between the copies.
const shared = /** @type {{ contextProxy?: State }} */ (globalThis);
export const state = (shared.contextProxy ??= new State());

/**
 * Clients choose run ids, so one is unique only within its session.
 * @param {{ sessionKey?: string, runId?: string }} ctx
 */
export function runKey(ctx) {
  return JSON.stringify([ctx.sessionKey, ctx.runId]);
}
