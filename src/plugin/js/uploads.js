// Notes the files that users send, and keeps a message from bringing in any other by its path.

import { existsSync } from "node:fs";

import { located } from "./paths.js";
import { ProxysRefusal, reasonOf } from "./proxy.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Judge } from "./access.js" */
/** @import { Ledger } from "./ledger.js" */
/** @import { Run } from "./state.js" */
/** @typedef {(run: Run, prompt: string, messages: unknown[]) => Promise<string | undefined>} FileCheck */
/** @typedef {{ __openclaw?: { media?: { path?: string, url?: string, workspaceDir?: string }[] } }} Message */

/** The gateway shows the model any picture whose path stands in a message, outside its own note of an upload. */
const PICTURE = /(?:file:\/\/[^\s<>"'`\]]+|(?<![^\s"'`(])[.~/][^\s"'`()[\]]*)\.(?:png|jpe?g|gif|webp|bmp|tiff?|hei[cf])/gi;
const UPLOAD_NOTE = /\[media attached(?: \d+\/\d+)?: [^\]\n]+\]/g;
const NOT_OWN = "context-proxy: this message has the path of a picture that is not yours; send it without the path";

/**
 * @param {OpenClawPluginApi} api
 * @param {Judge} judge
 * @param {Ledger} ledger
 * @returns {FileCheck} It says why a user's run must not start, if it must not.
 */
export function registerUploads(api, judge, ledger) {
  /** @type {(sessionKey: string, message: unknown) => void} */
  const note = (sessionKey, message) => {
    for (const path of uploadsOf(api, message)) ledger.addFile(sessionKey, path);
  };

  api.on("before_message_write", ({ message }, { sessionKey = "" }) => {
    if (message.role === "user") note(sessionKey, message);
  });

  return async (run, prompt, messages) => {
    const paths = new Set(prompt.replace(UPLOAD_NOTE, " ").match(PICTURE));
    const pictures = [...paths].filter((path) => existsSync(located(api, path, run.workspace)));
    try {
      // A conversation's earlier uploads may be older than the ledger.
      for (const message of messages) note(run.session, message);
      for (const path of pictures) await judge(run, "read", { path });
      return undefined;
    } catch (error) {
      return error instanceof ProxysRefusal ? NOT_OWN : reasonOf(error);
    }
  };
}

/**
 * The files that came with a stored message.
 * @param {OpenClawPluginApi} api
 * @param {unknown} message
 */
export function uploadsOf(api, message) {
  const media = /** @type {Message} */ (message).__openclaw?.media ?? [];
  return media.flatMap(({ url, path = url, workspaceDir }) => (path ? located(api, path, workspaceDir) : []));
}
