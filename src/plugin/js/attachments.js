// Lets a user's reply attach only what its run could read, or its own tools made.
//
// A line `MEDIA:PATH` from the model has the gateway attach any file. It does so from a stored message,
// from a reply, and from texts that it relays, so each of the three has a guard here.

import { readFile, rm, stat } from "node:fs/promises";
import { basename, dirname, resolve } from "node:path";

import { createOutboundPayloadPlan } from "openclaw/plugin-sdk/channel-outbound";

import { attachName } from "./generated.js";
import { located } from "./paths.js";
import { isConfined, runKey, state } from "./state.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Judge } from "./access.js" */
/** @import { Ledger } from "./ledger.js" */
/** @import { Run } from "./state.js" */

const MAX_BYTES = 100 * 1024 * 1024;
/** Taking one directive out of a text can put another together. */
const MAX_READINGS = 8;
/** From the end of a job to the sending of its report. */
const DELIVERY_MS = 30_000;
/** The gateway would drop an empty message from the history. */
const ATTACHED = "📎";
const LEFT_OUT = "(A file was left out.)";
/** On a channel the gateway looks for a file before any hook does, and not in the account's own memory. */
const NOT_FOUND = /^⚠️ (.+): File not found\..*$/gm;

/**
 * @param {OpenClawPluginApi} api
 * @param {Judge} judge
 * @param {Ledger} ledger
 */
export function registerAttachments(api, judge, ledger) {
  api.on("before_message_write", ({ message }, { sessionKey = "" }) => {
    const run = state.sessionRuns.get(sessionKey);
    if (message.role !== "assistant" || run === undefined) return undefined;
    const content = message.content.map((part) => {
      if (part.type !== "text" || part.text === "") return part;
      return { ...part, text: takeAttachments(run, part.text) || ATTACHED };
    });
    if (isConfined(run)) return { message: { ...message, content } };
    for (const path of run.attachments) state.operatorsFiles.set(path, performance.now() + DELIVERY_MS);
    return undefined;
  });

  api.on("after_tool_call", ({ result }, ctx) => {
    const run = state.runs.get(runKey(ctx));
    const { media } = /** @type {{ details?: { media?: Media } } | undefined} */ (result)?.details ?? {};
    if (!media || !run) return;
    for (const path of sourcesOf(media).filter(isLocal)) {
      run.attachments.push(path);
      if (isConfined(run)) ledger.addFile(run.session, located(api, path, run.workspace));
    }
  });

  api.on("reply_payload_sending", async ({ payload, runId, sessionKey }) => {
    const run = state.runs.get(runKey({ sessionKey, runId })) ?? state.sessionRuns.get(sessionKey);
    if (!run || !isConfined(run)) return undefined;
    let text = takeAttachments(run, payload.text ?? "");
    const sources = sourcesOf(payload);
    const missed = [...text.matchAll(NOT_FOUND)];
    if (text === (payload.text ?? "") && !sources.some(isLocal) && missed.length === 0) return undefined;

    const copy = async (/** @type {string} */ path) => {
      const attachment = await copyIfAllowed(api, judge, run, path).catch(() => undefined);
      if (attachment) ledger.addFile(run.session, located(api, attachment.url));
      return attachment;
    };
    const attachments = await Promise.all(
      sources.map(async (source, index) => {
        if (!isLocal(source)) return { url: source };
        // On a channel the gateway has copied the file by now, and only its name says from where.
        const named = pathOf(run, payload.attachments?.[index]?.name) ?? source;
        const isSpare = located(api, named, run.workspace) !== located(api, source, run.workspace) && isCopy(api, source);
        // Nothing would say whose that copy is, and so nothing would ever erase it.
        if (isSpare) await rm(source, { force: true });
        return copy(named);
      }),
    );
    for (const [line, name] of missed) {
      const found = await copy(pathOf(run, name) ?? "");
      if (found) text = text.replace(line, "").trim();
      attachments.push(found);
    }
    const kept = attachments.filter((attachment) => attachment !== undefined);
    const mediaUrls = kept.map(({ url }) => url);
    const reply = text || (kept.length > 0 ? "" : LEFT_OUT);
    return { payload: { ...payload, text: reply, mediaUrls, mediaUrl: mediaUrls[0], attachments: kept } };
  });

  // A relayed text skips the hook above. So does a job's report, whose files its run has just named.
  api.on("message_sending", ({ metadata }, { sessionKey }) => {
    const run = state.sessionRuns.get(sessionKey);
    const isOperators = run ? !isConfined(run) : sessionKey && !ledger.get(sessionKey).record;
    const files = sourcesOf(metadata ?? {}).filter(isLocal);
    const isDue = (/** @type {string} */ file) => performance.now() < (state.operatorsFiles.get(file) ?? 0);
    const maySend = isOperators || files.every((file) => isCopy(api, file) || isDue(file));
    for (const file of files) state.operatorsFiles.delete(file);
    if (maySend) return undefined;
    api.logger.warn("context-proxy: a message was not sent, since it names a file that its chat may not have");
    return { cancel: true, cancelReason: "context-proxy: this chat may not have that file" };
  });
}

/**
 * Moves the files that a text names to the run's attachments, and returns the rest.
 * @param {Run} run
 * @param {string} text
 */
function takeAttachments(run, text) {
  let rest = text;
  let namesFiles = /media:/i.test(text);
  for (let reading = 0; reading < MAX_READINGS; reading++) {
    const payload = createOutboundPayloadPlan([{ text: rest }])[0]?.payload ?? {};
    const files = sourcesOf(payload).filter(isLocal);
    run.attachments.push(...files);
    namesFiles ||= files.length > 0;
    if ((payload.text ?? "") === rest) return namesFiles ? rest : text;
    rest = payload.text ?? "";
  }
  return LEFT_OUT;
}

/**
 * @param {Run} run
 * @param {string | undefined} name
 */
function pathOf(run, name) {
  return run.attachments.findLast((path) => basename(path) === name);
}

/**
 * @param {OpenClawPluginApi} api
 * @param {Judge} judge
 * @param {Run} run
 * @param {string} path
 */
async function copyIfAllowed(api, judge, run, path) {
  const { parameters } = await judge(run, attachName, { path });
  const file = resolve(run.workspace, String(parameters?.path));
  if ((await stat(file)).size > MAX_BYTES) return undefined;
  const name = basename(file);
  const copy = await api.runtime.channel.media.saveMediaBuffer(await readFile(file), undefined, "outbound", MAX_BYTES, name);
  return { url: copy.path, name, mimeType: copy.contentType };
}

/**
 * Whether the gateway keeps the file for sending, under a random name.
 * @param {OpenClawPluginApi} api
 * @param {string} path
 */
function isCopy(api, path) {
  const folder = dirname(located(api, path));
  return dirname(folder) === located(api, "media://") && /^(?:outbound$|tool-)/.test(basename(folder));
}

/** @typedef {{ mediaUrl?: string, mediaUrls?: string[] }} Media */

/** @param {Media} media */
function sourcesOf({ mediaUrl, mediaUrls = [] }) {
  return [...new Set([...mediaUrls, mediaUrl ?? []].flat())];
}

/** @param {string} source */
function isLocal(source) {
  return !/^https?:\/\//i.test(source);
}
