// The OpenClaw plugin of context-proxy. It tells the proxy whose run is starting, and puts the answer
// in the system prompt. The proxy decides everything else.

import { createHash } from "node:crypto";

import { version } from "./generated.js";
import { replacements } from "./patterns.js";
import { registerProvenance } from "./provenance.js";
import { ProxyClient } from "./proxy.js";
import { registerRuns } from "./runs.js";
import { registerTools } from "./tools.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */

export default {
  id: "context-proxy",

  /** @param {OpenClawPluginApi} api */
  register(api) {
    const proxy = new ProxyClient(api.pluginConfig, api.logger);
    registerRuns(api, proxy);
    registerTools(api, proxy);
    registerProvenance(api);
    registerStatus(api, proxy);

    // The gateway applies these to all that the model reads, except what a hook adds to the system prompt.
    api.registerTextTransforms({ input: replacements });
  },
};

/**
 * Answers `context-proxy check` with the settings that decide whether the plugin guards anything.
 * @param {OpenClawPluginApi} api
 * @param {ProxyClient} proxy
 */
function registerStatus(api, proxy) {
  api.registerGatewayMethod(
    "context-proxy.status",
    ({ params, respond }) => {
      const config = api.runtime.config.current();
      respond(true, {
        version,
        url: proxy.url,
        hasSecret: params.secretSha256 === createHash("sha256").update(proxy.secret).digest("hex"),
        hooks: config.plugins?.entries?.[api.id]?.hooks ?? {},
        queue: config.messages?.queue ?? {},
      });
    },
    { scope: "operator.read" },
  );
}
