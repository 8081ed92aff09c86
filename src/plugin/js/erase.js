// Removes all that the gateway keeps of a user's deleted conversation.

import { rmSync } from "node:fs";
import { basename, dirname, join } from "node:path";

import { located } from "./paths.js";
import { Store } from "./store.js";
import { uploadsOf } from "./uploads.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Ledger } from "./ledger.js" */

/** The folder of the workspace into which the gateway copies a channel's upload. */
const STAGED = /[\\/]media[\\/]inbound[\\/]openclaw-staged-[\w-]+$/;

/**
 * The ledger changes last, so that `forget` still finds whatever a failure leaves.
 * @param {OpenClawPluginApi} api
 * @param {Ledger} ledger
 * @param {string} key
 */
export function erase(api, ledger, key) {
  Store.each(api, agentOf(key), (store) => {
    const uploads = store.archivedMessages(key).flatMap((message) => uploadsOf(api, message));
    for (const path of new Set([...uploads, ...ledger.files(key)])) {
      if (!ledger.hasFileElsewhere(key, path)) removeMedia(api, path);
    }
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
 * @param {string} path
 */
function removeMedia(api, path) {
  const media = located(api, "media://");
  if (dirname(dirname(path)) === media) rmSync(path, { force: true });
  if (!STAGED.test(dirname(path))) return;
  rmSync(dirname(path), { recursive: true, force: true });
  rmSync(join(media, "inbound", basename(path).replace(/^input-/, "")), { force: true });
}

/** @param {string} key */
export function agentOf(key) {
  return key.split(":")[1] ?? "";
}
