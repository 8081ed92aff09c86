// Each account's own memory: a folder that stands in for the workspace's USER.md, MEMORY.md and memory/.

import { readFile, readdir, stat } from "node:fs/promises";
import { join, resolve } from "node:path";

import { lastModified, provenanceOf } from "./provenance.js";
import { search } from "./search.js";
import { state } from "./state.js";
import { clean } from "./texts.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { ProxyClient } from "./proxy.js" */
/** @import { BootstrapFile } from "./state.js" */

const PROMPT_FILES = ["USER.md", "MEMORY.md"];
/** The gateway's own default for a bootstrap file. */
const MAX_CHARACTERS = 20_000;
const MAX_SEARCHED_BYTES = 4 * 1024 * 1024;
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
  const sections = memory.map(({ name, content }) => `## ${name}\n${fitted(content ?? "")}`);
  const provenance = await provenanceOf([...files.filter((file) => !shared.includes(file)), ...memory]);
  const cleaned = await clean(proxy, sections.join("\n\n"));
  return [cleaned, provenance].filter(Boolean).join("\n\n");
}

/**
 * A file that is too long loses its middle, since its newest lines are its last.
 * @param {string} text
 */
function fitted(text) {
  if (text.length <= MAX_CHARACTERS) return text;
  const [start, end] = [text.slice(0, MAX_CHARACTERS / 4), text.slice((-3 * MAX_CHARACTERS) / 4)];
  const sign = `(${text.length - MAX_CHARACTERS} characters are left out here. memory_search and memory_get find them.)`;
  return [start, sign, end].join("\n").toWellFormed();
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
  const files = (await Promise.all(folders.map((folder) => notesIn(resolve(workspace, folder))))).flat();
  const passages = [];
  const partlySearched = [];
  let room = MAX_SEARCHED_BYTES;
  // The smallest come first, and each leaves what it does not need of its share to the rest.
  for (const [index, { path, file, size, time }] of files.sort((one, other) => one.size - other.size).entries()) {
    const share = Math.min(size, Math.floor(room / (files.length - index)));
    room -= share;
    if (share < size) partlySearched.push(path);
    const bytes = await readFile(file).catch(() => Buffer.alloc(0));
    const lines = String(bytes.subarray(size - share)).split("\n");
    const skipped = String(bytes.subarray(0, size - share)).split("\n").length;
    for (let first = 0; first < lines.length; first += PASSAGE_LINES) {
      const snippet = lines.slice(first, first + PASSAGE_LINES).join("\n");
      passages.push({ path, startLine: skipped + first, snippet, last_modified: time });
    }
  }
  const results = search(passages, query, maxResults);
  return partlySearched.length > 0 ? { results, only_the_end_was_searched: partlySearched } : { results };
}

/** @param {string} folder */
async function notesIn(folder) {
  const notes = await readdir(join(folder, "memory"), { recursive: true }).catch(() => []);
  const found = [];
  for (const path of [...PROMPT_FILES, ...notes.sort().reverse().map((note) => join("memory", note))]) {
    const file = join(folder, path);
    const facts = await stat(file).catch(() => undefined);
    if (facts?.isFile()) found.push({ path, file, size: facts.size, time: await lastModified(file) });
  }
  return found;
}
