// Calls the proxy's plugin listener.

import { once } from "node:events";
import { request } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

import { defaultUrl, version } from "./generated.js";
import { state } from "./state.js";

/** @import { PluginLogger } from "openclaw/plugin-sdk/plugin-entry" */

/** The longest that a call takes, with its retries. */
export const TIMEOUT_MS = 30_000;
/** Time for a stopped proxy to be replaced. */
const RETRY_FOR_MS = 10_000;
const RETRY_EVERY_MS = 100;
const REPORT_TIMEOUT_MS = 2_000;
const VERSION_HEADER = "x-context-proxy-version";
export const UNREACHABLE = "context-proxy: the proxy cannot be reached; try again in a minute, or tell the operator";

/** Its message is fit for a user to read. */
export class Refusal extends Error {}
/** The proxy answered, and said no. It has logged that itself. */
export class ProxysRefusal extends Refusal {}

/**
 * What a user may read of a call that failed.
 * @param {unknown} error
 */
export function reasonOf(error) {
  return error instanceof Refusal ? error.message : UNREACHABLE;
}

export class ProxyClient {
  /**
   * @param {Record<string, unknown> | undefined} settings
   * @param {PluginLogger} [logger]
   */
  constructor(settings, logger) {
    this.url = String(settings?.url ?? defaultUrl);
    this.secret = String(settings?.secret ?? "").trim();
    this.logger = logger;
  }

  /**
   * For a call that can safely be made twice.
   * @param {string} path
   * @param {object} body
   */
  callWithRetries(path, body) {
    return this.#retrying(path, body, (error) => !(error instanceof Refusal));
  }

  /**
   * For a call that cannot. It waits for a proxy that is away, and so has not heard it.
   * @param {string} path
   * @param {object} body
   */
  callOnce(path, body) {
    return this.#retrying(path, body, (error) => /** @type {{ code?: string }} */ (error).code === "ECONNREFUSED");
  }

  /**
   * @param {string} path
   * @param {object} body
   * @param {(error: unknown) => boolean} isWorthRetrying
   */
  async #retrying(path, body, isWorthRetrying) {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const lastRetry = performance.now() + RETRY_FOR_MS;
    for (;;) {
      try {
        return await this.call(path, body, signal);
      } catch (error) {
        if (!isWorthRetrying(error) || performance.now() >= lastRetry) throw error;
        await sleep(RETRY_EVERY_MS);
      }
    }
  }

  /**
   * @param {string} path
   * @param {object} body
   * @returns {Promise<unknown>}
   */
  async call(path, body, signal = AbortSignal.timeout(TIMEOUT_MS)) {
    const headers = {
      authorization: `Bearer ${this.secret}`,
      "content-type": "application/json",
      [VERSION_HEADER]: version,
    };
    // A connection of its own is never stale, and never takes the secret through the gateway's HTTP proxy.
    const outgoing = request(new URL(path, this.url), { method: "POST", headers, signal, agent: false });
    const [response] = await once(outgoing.end(JSON.stringify(body, withoutLoneSurrogates)), "response");
    const answer = await json(response);
    state.isProxyHung = false;
    this.compareVersions(response.headers[VERSION_HEADER]);
    if (response.statusCode !== 200) {
      const { message } = /** @type {{ message?: string }} */ (answer);
      throw new ProxysRefusal(message ?? "context-proxy: the plugin's `url` is not the proxy's plugin.listen");
    }
    return answer;
  }

  /**
   * Has the proxy log and count a refusal of the plugin's own.
   * @param {string} message
   * @param {{ owner?: object, ticket?: string, is_used_up?: boolean }} [whose]
   */
  async reportRefusal(message, whose) {
    const reporting = this.call("/v1/refusals", { message, ...whose }, AbortSignal.timeout(REPORT_TIMEOUT_MS));
    await reporting.catch(() => undefined);
  }

  /** @param {string | undefined} proxyVersion */
  compareVersions(proxyVersion) {
    if (proxyVersion === undefined || proxyVersion === state.proxyVersion) return;
    state.proxyVersion = proxyVersion;
    if (proxyVersion !== version) {
      this.logger?.warn(
        `context-proxy: the plugin is version ${version} and the proxy is ${proxyVersion}; ` +
          "run `context-proxy plugin FOLDER` again, and restart the gateway",
      );
    }
  }
}

/**
 * The proxy cannot read them, and the gateway too removes them before a model does.
 * @param {string} _key
 * @param {unknown} value
 */
function withoutLoneSurrogates(_key, value) {
  return typeof value === "string" && !value.isWellFormed() ? value.replace(/\p{Surrogate}/gu, "") : value;
}
