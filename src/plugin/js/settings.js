// Fetches the proxy's settings as a run starts. While the proxy is away, its last answer holds.

import { state } from "./state.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { ProxyClient } from "./proxy.js" */

const FRESH_MS = 1_000;

/**
 * The gateway picks a run's tools, and has its system prompt cleaned, before the prompt hook. So a run
 * waits for the proxy here too.
 * @param {OpenClawPluginApi} api
 * @param {ProxyClient} proxy
 */
export function registerSettings(api, proxy) {
  const refresh = async () => {
    const asking = proxy.callWithRetries("/v1/settings", {});
    const settings = /** @type {typeof state.settings} */ (await asking.catch(() => state.settings));
    if (settings.cleaning !== state.settings.cleaning) state.cleaned.forEach((_, key) => state.cleaned.delete(key));
    Object.assign(state.settings, settings);
    state.settingsFreshUntil = performance.now() + FRESH_MS;
  };
  api.on("before_agent_reply", refresh);
  // A second attempt, a resumed run and the gateway's own notes skip that hook.
  api.on("before_model_resolve", () => (performance.now() < state.settingsFreshUntil ? undefined : refresh()));
}
