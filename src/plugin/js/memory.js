// Each account's own memory: a folder that stands in for the workspace's USER.md, MEMORY.md and memory/.

import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { readFile, readdir, rm } from "node:fs/promises";
import { join, resolve } from "node:path";

import { agentIds } from "./conversations.js";
import { accountsFolder } from "./generated.js";
import { lastModified, provenanceOf } from "./provenance.js";
import { search } from "./search.js";
import { state } from "./state.js";
import { clean } from "./texts.js";

/** @import { OpenClawConfig, OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { ProxyClient } from "./proxy.js" */
/** @import { BootstrapFile } from "./state.js" */

const PROMPT_FILES = ["USER.md", "MEMORY.md"];
/** The gateway's own default for a bootstrap file. */
const MAX_CHARACTERS = 20_000;
/** The newest notes are searched first, and this much of them. */
const MAX_SEARCHED_CHARACTERS = 4 * 1024 * 1024;
const PASSAGE_LINES = 8;

/** @param {OpenClawPluginApi} api */
export function registerMemory(api) {
  // This hook is not told whose run it is, so the prompt hook puts back whichever files are the run's.
  api.registerHook(
    "agent:bootstrap",
    ({ sessionKey, context }) => {
      const files = /** @type {BootstrapFile[]} */ (context.bootstrapFiles);
      state.bootstrapFiles.set(sessionKey, files);
      context.bootstrapFiles = files.filter(({ name }) => !PROMPT_FILES.includes(name));
    },
    { name: "context-proxy-memory" },
  );

  api.registerGatewayMethod(
    "context-proxy.forget",
    async ({ params, respond }) => {
      const config = /** @type {OpenClawConfig} */ (api.runtime.config.current());
      const agents = [...agentIds(api)];
      const workspaces = new Set(agents.map((agent) => api.runtime.agent.resolveAgentWorkspaceDir(config, agent)));
      const name = createHash("sha256").update(String(params.account)).digest("hex").slice(0, 32);
      const memory = [...workspaces].map((workspace) => join(workspace, accountsFolder, name)).filter(existsSync);
      if (params.confirm === true) await Promise.all(memory.map((folder) => rm(folder, { recursive: true })));
      respond(true, { memory });
    },
    { scope: "operator.admin" },
  );
}

/**
 * The run's USER.md and MEMORY.md, and how old each of its bootstrap files is.
 * @param {ProxyClient} proxy
 * @param {{ sessionKey?: string, workspaceDir?: string }} ctx
 * @param {string | undefined} folder The account's own memory.
 * @param {boolean} hasSharedMemory
 */
export async function workspaceContext(proxy, { sessionKey, workspaceDir = "" }, folder, hasSharedMemory) {
  const files = state.bootstrapFiles.get(sessionKey) ?? [];
  state.bootstrapFiles.delete(sessionKey);
  const shared = files.filter(({ name }) => PROMPT_FILES.includes(name));
  const own = (folder ? PROMPT_FILES : []).map(async (name) => {
    const path = resolve(workspaceDir, String(folder), name);
    return { name, path, content: await readFile(path, "utf8").catch(() => undefined) };
  });
  // As the gateway does, a sub-agent is given neither.
  const wanted = hasSharedMemory ? shared : await Promise.all(sessionKey?.includes(":subagent:") ? [] : own);
  const memory = wanted.filter(({ content }) => content?.trim());
  const sections = memory.map(({ name, content }) => `## ${name}\n${content?.slice(0, MAX_CHARACTERS)}`);
  const provenance = await provenanceOf([...files.filter((file) => !shared.includes(file)), ...memory]);
  const text = sections.join("\n\n");
  // The operator's own files are not worth a scheduled run.
  const cleaned = await clean(proxy, text).catch((error) => (hasSharedMemory ? text : Promise.reject(error)));
  return [cleaned, provenance].filter(Boolean).join("\n\n");
}

/**
 * Answers `memory_get`.
 * @param {string} file
 * @param {Record<string, unknown>} params
 */
export async function readMemory(file, { path, from, lines }) {
  const all = (await readFile(file, "utf8").catch(() => "")).split("\n");
  const first = Math.max(Number(from) || 1, 1) - 1;
  const text = all.slice(first, first + (Number(lines) || all.length)).join("\n");
  const truncated = text.length > MAX_CHARACTERS;
  return { path, text: text.slice(0, MAX_CHARACTERS), truncated, last_modified: await lastModified(file) };
}

/**
 * Answers `memory_search`.
 * @param {string} workspace
 * @param {string[]} folders
 * @param {Record<string, unknown>} params
 */
export async function searchMemory(workspace, folders, { query, maxResults }) {
  const passages = [];
  let room = MAX_SEARCHED_CHARACTERS;
  for (const folder of folders.map((folder) => resolve(workspace, folder))) {
    const notes = await readdir(join(folder, "memory"), { recursive: true }).catch(() => []);
    const newestFirst = notes.sort().reverse();
    for (const path of [...PROMPT_FILES, ...newestFirst.map((note) => join("memory", note))]) {
      if (room <= 0) break;
      const text = (await readFile(join(folder, path), "utf8").catch(() => "")).slice(0, room);
      const [lines, time] = [text.split("\n"), await lastModified(join(folder, path))];
      room -= text.length;
      for (let first = 0; first < lines.length; first += PASSAGE_LINES) {
        const snippet = lines.slice(first, first + PASSAGE_LINES).join("\n");
        passages.push({ path, startLine: first + 1, snippet, last_modified: time });
      }
    }
  }
  return { results: search(passages, query, maxResults) };
}
