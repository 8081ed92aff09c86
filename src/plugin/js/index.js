// The OpenClaw plugin of context-proxy. It tells the proxy what the gateway is about to do, and applies
// the answers. The proxy decides.

import { createHash } from "node:crypto";

import { createJudge, registerAccess } from "./access.js";
import { registerAccounts } from "./accounts.js";
import { Allowance } from "./allowance.js";
import { registerAttachments } from "./attachments.js";
import { registerBilling } from "./billing.js";
import { registerChannels } from "./channels.js";
import { registerConversations } from "./conversations.js";
import { registerDispatch } from "./dispatch.js";
import { version } from "./generated.js";
import { Ledger } from "./ledger.js";
import { registerMemory } from "./memory.js";
import { registerProvenance } from "./provenance.js";
import { ProxyClient } from "./proxy.js";
import { registerRuns } from "./runs.js";
import { registerSettings } from "./settings.js";
import { registerTexts } from "./texts.js";
import { registerTools } from "./tools.js";
import { registerUploads } from "./uploads.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */

export default {
  id: "context-proxy",

  /** @param {OpenClawPluginApi} api */
  register(api) {
    const proxy = new ProxyClient(api.pluginConfig, api.logger);
    const ledger = new Ledger(api);
    const judge = createJudge(api, proxy, ledger);
    registerSettings(api, proxy);
    registerChannels(api, proxy, ledger);
    registerDispatch(api, proxy, ledger);
    const checkFiles = registerUploads(api, judge, ledger);
    const allowance = new Allowance(proxy, ledger);
    registerRuns(api, proxy, ledger, checkFiles, allowance);
    // Its hooks follow those that admit a message and fetch the settings.
    allowance.register(api);
    registerTools(api, proxy);
    registerMemory(api);
    registerConversations(api, ledger);
    registerAccounts(api, proxy, ledger);
    registerAttachments(api, judge, ledger);
    // A tool's result passes through these three in this order.
    registerAccess(api, judge, ledger);
    registerProvenance(api);
    registerTexts(api, proxy);
    const providers = registerBilling(api, proxy, ledger);
    registerStatus(api, proxy, ledger, providers);
  },
};

/**
 * Tells the proxy, and `context-proxy check`, whether the plugin guards anything.
 * @param {OpenClawPluginApi} api
 * @param {ProxyClient} proxy
 * @param {Ledger} ledger
 * @param {string[]} providers Those whose calls can carry billing headers.
 */
function registerStatus(api, proxy, ledger, providers) {
  // The gateway chose from these which hooks to keep, and loads the plugin anew when they change.
  const hooks = api.config.plugins?.entries?.[api.id]?.hooks ?? {};
  const isReady = hooks.allowConversationAccess === true && hooks.allowPromptInjection !== false;

  api.registerHttpRoute({
    path: "/context-proxy/ready",
    auth: "plugin",
    handler(request, response) {
      // Anyone can reach this route, so only who proves to have the secret is told whose a conversation is.
      const [key = "", proof] = String(request.headers["x-context-proxy-conversation"]).split(" ");
      const isProven = proof === sha256(`${key} ${proxy.secret}`).slice(0, 32);
      const holder = isProven && ledger.get(decodeURIComponent(key)).record?.holder;
      if (holder) response.setHeader("x-context-proxy-holder", holder);
      response.writeHead(isReady ? 204 : 503, isReady ? { "x-context-proxy-ready": "true" } : {}).end();
    },
  });

  api.registerGatewayMethod(
    "context-proxy.status",
    ({ params, respond }) => {
      const hasSecret = params.secretSha256 === sha256(proxy.secret);
      respond(true, { version, url: proxy.url, hasSecret, isReady, providers, ledgerFault: ledger.fault() });
    },
    { scope: "operator.read" },
  );
}

/** @param {string} text */
function sha256(text) {
  return createHash("sha256").update(text).digest("hex");
}
