// What `context-proxy forget`, `export`, `conversations` and `accounts` ask of the gateway.

import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { readFile, readdir, rm } from "node:fs/promises";
import { join, relative } from "node:path";
import { setImmediate as yieldToOthers } from "node:timers/promises";

import { agentOf, erase } from "./erase.js";
import { accountsFolder } from "./generated.js";
import { Store } from "./store.js";

/** @import { OpenClawConfig, OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Ledger } from "./ledger.js" */
/** @import { ProxyClient } from "./proxy.js" */

const DAY_MS = 24 * 60 * 60 * 1000;

/**
 * @param {OpenClawPluginApi} api
 * @param {ProxyClient} proxy
 * @param {Ledger} ledger
 */
export function registerAccounts(api, proxy, ledger) {
  /** @type {(name: string, answer: (params: Record<string, unknown>) => object | Promise<object>) => void} */
  const serve = (name, answer) =>
    api.registerGatewayMethod(
      `context-proxy.${name}`,
      async ({ params, respond }) => {
        try {
          respond(true, await answer(params));
        } catch (error) {
          respond(false, undefined, { code: "UNAVAILABLE", message: /** @type {Error} */ (error).message });
        }
      },
      { scope: "operator.admin" },
    );

  serve("ledger", async () => {
    const listed = listedKeys(api);
    const faults = [];
    /** @type {{ key: string }[]} */
    let deleted = [];
    try {
      deleted = deletedConversations(api, listed);
    } catch (error) {
      faults.push(/** @type {Error} */ (error).message);
    }
    await recordOlderChats(proxy, ledger, [...listed, ...deleted.map(({ key }) => key)]).catch(() => {
      faults.push("the proxy did not answer, so direct chats that are older than the plugin were not looked up");
    });
    return { records: ledger.all(), deleted, faults };
  });
  serve("archive", ({ key }) => ({
    messages: Store.each(api, agentOf(String(key)), (store) => store.archivedMessages(String(key))).flat(),
  }));
  // The gateway deletes a transcript only through its entry, which `deleteTranscript: false` has taken away.
  serve("restore", async ({ key, id }) => {
    const entry = { sessionId: String(id), updatedAt: Date.now() };
    await api.runtime.agent.session.upsertSessionEntry({ sessionKey: String(key), entry });
    return {};
  });
  serve("folders", ({ account }) => memoryFolders(api, String(account)));
  serve("memory", async ({ account }) => (await Promise.all(memoryFolders(api, String(account)).map(filesIn))).flat());
  serve("forget", async ({ account, keys }) => {
    for (const folder of memoryFolders(api, String(account))) await rm(folder, { recursive: true });
    // The ledger also has those that the gateway has pruned, whose uploads it keeps.
    const listed = listedKeys(api);
    for (const key of new Set([.../** @type {string[]} */ (keys), ...ledger.keys(String(account))])) {
      if (listed.has(key)) continue;
      erase(api, ledger, key);
      await yieldToOthers();
    }
    ledger.compact();
    let compacted = 0;
    for (const agent of agentIds(api)) Store.each(api, agent, (store) => store.compact(compacted++ === 0));
    return {};
  });

  api.on("session_end", ({ reason, sessionKey = "", transcriptArchived }) => {
    // Without an archive, the client has asked for the transcript to stay.
    if (reason !== "deleted" || !transcriptArchived) return;
    const { record } = ledger.get(sessionKey);
    if (record?.holder || record?.sender || /:[ux]~/.test(sessionKey)) erase(api, ledger, sessionKey);
    else ledger.delete(sessionKey);
  });

  // The gateway prunes old conversations without a word.
  api.on("gateway_start", async () => {
    const listed = listedKeys(api);
    const unlisted = ledger.keysUnusedSince(Date.now() - DAY_MS).filter((key) => !listed.has(key));
    if (unlisted.length === 0) return;
    const kept = new Set(deletedConversations(api, listed).map(({ key }) => key));
    for (const key of unlisted) {
      if (!kept.has(key)) ledger.delete(key);
      await yieldToOthers();
    }
  });
}

/**
 * Finds whose the direct chats are that have had no turn since the ledger began.
 * @param {ProxyClient} proxy
 * @param {Ledger} ledger
 * @param {string[]} keys
 */
async function recordOlderChats(proxy, ledger, keys) {
  for (const key of keys.filter((key) => key.includes(":direct:"))) {
    const { record } = ledger.get(key);
    if (record?.holder || record?.sender || record?.is_mixed) continue;
    const holder = await proxy.call("/v1/holders", { session: key });
    if (typeof holder === "string") ledger.set(key, "record", { ...record, holder });
  }
}

/**
 * Those that the gateway no longer lists, and of which it still has something.
 * @param {OpenClawPluginApi} api
 * @param {Set<string>} listed
 */
function deletedConversations(api, listed) {
  const stored = agentIds(api).flatMap((agent) => Store.each(api, agent, (store) => store.conversations()).flat());
  return stored.filter(({ key }) => !listed.has(key));
}

/** @param {OpenClawPluginApi} api */
function listedKeys(api) {
  const entries = agentIds(api).flatMap((agentId) => api.runtime.agent.session.listSessionEntries({ agentId }));
  return new Set(entries.map(({ sessionKey }) => sessionKey));
}

/** @param {OpenClawPluginApi} api */
function agentIds(api) {
  return [...new Set(["main", ...Object.keys(api.runtime.config.current().agents?.entries ?? {})])];
}

/**
 * @param {OpenClawPluginApi} api
 * @param {string} account
 */
function memoryFolders(api, account) {
  const config = /** @type {OpenClawConfig} */ (api.runtime.config.current());
  const workspaces = new Set(agentIds(api).map((agent) => api.runtime.agent.resolveAgentWorkspaceDir(config, agent)));
  const name = createHash("sha256").update(account).digest("hex").slice(0, 32);
  return [...workspaces].map((workspace) => join(workspace, accountsFolder, name)).filter(existsSync);
}

/** @param {string} folder */
async function filesIn(folder) {
  const entries = await readdir(folder, { recursive: true, withFileTypes: true });
  const paths = entries.filter((entry) => entry.isFile()).map(({ parentPath, name }) => join(parentPath, name));
  const files = [];
  for (const path of paths.sort()) files.push({ path: relative(folder, path), text: await readFile(path, "utf8") });
  return files;
}
