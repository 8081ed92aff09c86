// Removes all that the gateway keeps of a user's deleted conversation.

import { existsSync, readdirSync, rmSync } from "node:fs";
import { basename, dirname, join } from "node:path";

import { located } from "./paths.js";
import { Store } from "./store.js";
import { uploadsOf } from "./uploads.js";

/** @import { OpenClawConfig, OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Ledger } from "./ledger.js" */

const STAGED = "openclaw-staged-";

/**
 * The ledger changes last, so that `forget` still finds whatever a failure leaves.
 * @param {OpenClawPluginApi} api
 * @param {Ledger} ledger
 * @param {string} key
 */
export function erase(api, ledger, key) {
  Store.each(api, agentOf(key), (store) => {
    const uploads = store.archivedMessages(key).flatMap((message) => uploadsOf(api, message));
    const paths = [...new Set([...uploads, ...ledger.files(key)])];
    // A fork that has had no run yet is not in the ledger.
    for (const fork of store.forks(key)) paths.forEach((path) => ledger.addFile(fork, path));
    removeMedia(api, key, paths.filter((path) => !ledger.hasFileElsewhere(key, path)));
    eraseArchives(store, key);
  });
  ledger.delete(key);
}

/**
 * @param {Store} store
 * @param {string} key
 */
export function eraseArchives(store, key) {
  for (const path of store.files(key)) rmSync(path, { force: true });
  store.deleteRows(key);
}

/**
 * A tool may also have named a file of the operator's, so only the gateway's own copies go.
 * @param {OpenClawPluginApi} api
 * @param {string} key
 * @param {string[]} paths
 */
function removeMedia(api, key, paths) {
  const media = located(api, "media://");
  const config = /** @type {OpenClawConfig} */ (api.runtime.config.current());
  const staging = located(api, "media/inbound", api.runtime.agent.resolveAgentWorkspaceDir(config, agentOf(key)));
  const copies = paths.filter((path) => [media, staging].includes(dirname(dirname(path))));
  // An upload may be both in the gateway's folder and in a folder of its own in the workspace.
  const names = new Set(copies.map(uploadsName));
  const folders = names.size > 0 && existsSync(staging) ? readdirSync(staging).filter((it) => it.startsWith(STAGED)) : [];
  for (const folder of folders.map((name) => join(staging, name))) {
    if (readdirSync(folder).some((file) => names.has(uploadsName(file)))) rmSync(folder, { recursive: true });
  }
  for (const name of names) rmSync(join(media, "inbound", name), { force: true });
  for (const path of copies.filter((path) => dirname(dirname(path)) === media)) rmSync(path, { force: true });
}

/** @param {string} path */
function uploadsName(path) {
  return basename(path).replace(/^input-/, "");
}

/** @param {string} key */
export function agentOf(key) {
  return key.split(":")[1] ?? "";
}
