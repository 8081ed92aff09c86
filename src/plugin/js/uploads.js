// Notes the files that users send, and keeps a message from bringing in any other by its path.

import { existsSync } from "node:fs";

import { located } from "./paths.js";
import { runKey, state } from "./state.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Judge } from "./access.js" */
/** @import { Ledger } from "./ledger.js" */
/** @typedef {{ __openclaw?: { media?: { path?: string, url?: string, workspaceDir?: string }[] } }} Message */

/** The gateway shows the model any picture whose path stands in a message, outside its own note of an upload. */
const PICTURE = /(?:file:\/\/[^\s<>"'`\]]+|(?<![^\s"'`(])[.~/][^\s"'`()[\]]*)\.(?:png|jpe?g|gif|webp|bmp|tiff?|hei[cf])/gi;
const UPLOAD_NOTE = /\[media attached(?: \d+\/\d+)?: [^\]\n]+\]/g;
const NOT_OWN = "context-proxy: this message has the path of a picture that is not yours; send it without the path";

/**
 * @param {OpenClawPluginApi} api
 * @param {Judge} judge
 * @param {Ledger} ledger
 */
export function registerUploads(api, judge, ledger) {
  /** @type {(sessionKey: string, message: unknown) => void} */
  const note = (sessionKey, message) => {
    for (const { url, path = url, workspaceDir } of /** @type {Message} */ (message).__openclaw?.media ?? []) {
      if (path) ledger.addFile(sessionKey, located(api, path, workspaceDir));
    }
  };

  api.on("before_message_write", ({ message }, { sessionKey = "" }) => {
    if (message.role === "user") note(sessionKey, message);
  });

  api.on("before_agent_run", async ({ prompt, messages }, ctx) => {
    const run = state.runs.get(runKey(ctx));
    if (!run?.limits) return { outcome: "pass" };
    // A conversation's earlier uploads may be older than the ledger.
    for (const message of messages) note(run.session, message);
    const paths = new Set(prompt.replace(UPLOAD_NOTE, " ").match(PICTURE));
    const pictures = [...paths].filter((path) => existsSync(located(api, path, run.workspace)));
    try {
      for (const path of pictures) await judge(run, "read", { path });
      return { outcome: "pass" };
    } catch {
      return { outcome: "block", reason: "another's picture", message: NOT_OWN };
    }
  });
}
