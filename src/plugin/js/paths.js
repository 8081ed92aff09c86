// Finds out where a path leads, and whose the file there is.

import { realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join, relative, resolve } from "node:path";
import { unescape } from "node:querystring";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Ledger } from "./ledger.js" */
/** @import { Run } from "./state.js" */

/**
 * @param {OpenClawPluginApi} api
 * @param {Ledger} ledger
 * @param {Run} run
 * @param {string} path As the model wrote it.
 */
export function pathFacts(api, ledger, { session, workspace, limits }, path) {
  const named = resolve(workspace, expanded(api, path));
  const file = real(named);
  const skills = skillFolders(api, session).map((folder) => relative(folder, file));
  return {
    named: relative(workspace, named),
    real: relative(real(workspace), file),
    in_skill: skills.find((path) => !path.startsWith("..")),
    is_own: ledger.hasFile(session, file, limits?.holder),
  };
}

/**
 * The file that the gateway means by a path.
 * @param {OpenClawPluginApi} api
 * @param {string} path
 */
export function located(api, path, workspace = "/") {
  return real(resolve(workspace, expanded(api, path)));
}

/**
 * Those that the gateway offers this conversation. A client can add to the system prompt, but not here.
 * @param {OpenClawPluginApi} api
 * @param {string} sessionKey
 */
function skillFolders(api, sessionKey) {
  const offer = api.runtime.agent.session.getSessionEntry({ sessionKey })?.skillsSnapshot?.prompt ?? "";
  return [...offer.matchAll(/<location>(.+)<\/location>/g)].map(([, path]) => located(api, dirname(path)));
}

/**
 * @param {OpenClawPluginApi} api
 * @param {string} path
 */
function expanded(api, path) {
  const media = join(api.runtime.state.resolveStateDir(), "media/");
  if (/^file:/i.test(path)) return unescape(URL.parse(path)?.pathname ?? path);
  return path.replace(/^~(?=\/)/, homedir).replace(/^media:\/\//, () => media);
}

/**
 * Follows the links in as much of a path as exists.
 * @param {string} path
 * @returns {string}
 */
function real(path) {
  try {
    return realpathSync.native(path);
  } catch {
    return join(real(dirname(path)), basename(path));
  }
}
