// Cleans the texts of an ordinary turn without asking, as the proxy would. It knows only what is plainly
// harmless, and leaves any other text to the proxy.

import { hash } from "node:crypto";

import { keyPattern, notPeople, runtimeContext, tagStartPattern, ticketStartPattern } from "./generated.js";

const TICKET_START = new RegExp(ticketStartPattern, "g");
const TAG_START = new RegExp(tagStartPattern, "u");
const SESSION_KEY = new RegExp(keyPattern, "gu");
/** A longer text costs less to look up than to read again on every turn. */
const MAX_CHARACTERS = 256 * 1024;
/** It looks like a tag that a directive interrupts, but nothing follows that could complete one. */
const PROMPTS_END = /<!-- \/OPENCLAW-RELOCATABLE-BOUNDARY -->$/;
const PSEUDONYM = /^anon-[\da-f]{10}$/;
/** The gateway puts this after the label of a header or a history. */
const LABEL_END = "⟦openclaw:ctx⟧";
const HEADER = /^(\n```json\n)([^\n]+)/;
const HISTORY_LINE = /^#\S+ \d{4}-\S+ \S+ \S+ (?:\[reply target\] )?(?:->#\S+ )?([\w-]+): /;
/** The members of a header that name nobody. */
const IMPERSONAL = [
  ...["message_id", "reply_to_id", "topic_id", "timestamp", "body", "group_subject"],
  ...["inbound_event_kind", "mention_source", "source_modality", "history_count"],
];

/**
 * @param {string} text
 * @param {string | undefined} secret For pseudonyms. Absent where senders are shown.
 * @returns {string | undefined} Nothing if the text is not ordinary.
 */
export function cleanOrdinary(text, secret) {
  try {
    expect(text.length <= MAX_CHARACTERS);
    const plain = text.replace(TICKET_START, "");
    expect(!TAG_START.test(plain.replace(PROMPTS_END, "")));
    if (secret === undefined) return plain;
    if (!plain.startsWith(runtimeContext)) return hidingSenders(plain, secret);
    const quotation = (/** @type {string} */ line) => JSON.stringify(hidingSenders(JSON.parse(line), secret));
    return plain.replace(/(?<=\n)"[^\n]*/g, quotation);
  } catch {
    return undefined;
  }
}

/**
 * @param {string} text
 * @param {string} secret
 */
function hidingSenders(text, secret) {
  expect(!text.includes("Allowlisted senders: "));
  const [start, ...labelled] = text.split(LABEL_END);
  const parts = labelled.map((part) =>
    HEADER.test(part) ? part.replace(HEADER, (_, fence, json) => fence + header(json, secret)) : history(part),
  );
  return [start, ...parts].join(LABEL_END).replace(SESSION_KEY, (_, kind, id) => kind + pseudonym(id, secret));
}

/**
 * @param {string} json
 * @param {string} secret
 */
function header(json, secret) {
  const members = JSON.parse(json);
  if (members.chat_id) members.chat_id = pseudonym(members.chat_id.replace(/^[^:]*:/, ""), secret);
  for (const [name, value] of Object.entries(members.sender ?? {})) {
    if (typeof value !== "boolean") members.sender[name] = pseudonym(value, secret);
  }
  for (const [name, value] of Object.entries(members)) {
    const isImpersonal = typeof value === "boolean" || (typeof value !== "object" && IMPERSONAL.includes(name));
    expect(name === "sender" || isImpersonal || PSEUDONYM.test(value));
  }
  return JSON.stringify(members);
}

/**
 * Its speakers' names were replaced before the gateway wrote it.
 * @param {string} text
 */
function history(text) {
  const [lines] = text.split("\n\n", 1);
  for (const line of lines.split("\n").slice(1)) {
    const speaker = HISTORY_LINE.exec(line)?.[1] ?? "";
    expect(PSEUDONYM.test(speaker) || notPeople.includes(speaker));
  }
  return text;
}

/**
 * @param {string} value
 * @param {string} secret
 */
function pseudonym(value, secret) {
  return PSEUDONYM.test(value) ? value : `anon-${hash("sha256", `${secret}\n${value.toLowerCase()}`).slice(0, 10)}`;
}

/** @param {boolean} isOrdinary */
function expect(isOrdinary) {
  if (!isOrdinary) throw new Error("not an ordinary text");
}
