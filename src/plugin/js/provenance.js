// Tells the model how old the gateway's own context is: its bootstrap files and its memory results.

import { stat } from "node:fs/promises";
import { resolve } from "node:path";

import { provenanceName } from "./generated.js";
import { runKey, state } from "./state.js";
import { resultOf } from "./tools.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { BootstrapFile } from "./state.js" */

const RULE = "Workspace files, as last edited. Verify an old volatile one, or an old memory, before you rely on it.";
/** These hold standing rules, which age does not make stale. The agent rewrites the others as it works. */
const STABLE_FILES = ["AGENTS.md", "SOUL.md", "IDENTITY.md"];

/** @param {OpenClawPluginApi} api */
export function registerProvenance(api) {
  api.registerAgentToolResultMiddleware(
    async (event, ctx) => {
      const run = state.runs.get(runKey(ctx));
      // An account's own memory comes with its times.
      const workspace = run?.limits ? undefined : (run?.workspace ?? event.cwd);
      const times = workspace === undefined ? [] : await memoryTimes(event, workspace);
      if (times.length === 0) return undefined;
      const text = times.map((time) => JSON.stringify(time)).join("\n");
      return { result: { ...event.result, content: [...event.result.content, { type: "text", text }] } };
    },
    { runtimes: ["openclaw"], matcher: ["memory_search", "memory_get", "tool_call"] },
  );
}

/**
 * A comment inside a file would be removed as a forgery, so these stand apart.
 * @param {BootstrapFile[]} files
 */
export async function provenanceOf(files) {
  const comments = await Promise.all(files.filter((file) => !file.missing).map(comment));
  const lines = comments.filter(Boolean);
  return lines.length === 0 ? "" : [RULE, ...lines].join("\n");
}

/** @param {BootstrapFile} file */
async function comment({ name, path }) {
  const time = await lastModified(path);
  const source = name.replace(/[^\w.-]|--/g, "_");
  const isVolatile = !STABLE_FILES.includes(name);
  return time && `<!-- ${provenanceName} source="${source}" volatile="${isVolatile}" last_modified="${time}" -->`;
}

/**
 * The time of each file that a memory result quotes.
 * @param {{ toolName: string, result: unknown }} event
 * @param {string} workspace
 */
async function memoryTimes(event, workspace) {
  const found = resultOf("memory_search", event)?.results;
  const excerpts = Array.isArray(found) ? found : [resultOf("memory_get", event)];
  const paths = new Set(excerpts.filter((excerpt) => excerpt?.snippet || excerpt?.text).map(({ path }) => String(path)));
  const times = [...paths].map(async (path) => ({ path, last_modified: await lastModified(resolve(workspace, path)) }));
  return (await Promise.all(times)).filter((time) => time.last_modified);
}

/** @param {string} path */
export async function lastModified(path) {
  const file = await stat(path).catch(() => undefined);
  return file?.mtime.toISOString().replace(/\.\d+Z$/, "Z");
}
