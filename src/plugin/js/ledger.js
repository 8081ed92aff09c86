// Whose each conversation is, and which files came with it. It is on disk, since the gateway resumes runs after a restart.

import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";

import { state } from "./state.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Owner } from "./state.js" */
/** @typedef {{ holder?: string, sender?: string, is_mixed?: boolean, owner?: Owner }} ConversationRecord */
/** @typedef {{ parent_session?: string, owner?: Owner }} Spawn */

const SCHEMA = `
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = NORMAL;
  PRAGMA secure_delete = ON;
  CREATE TABLE IF NOT EXISTS conversations (key TEXT PRIMARY KEY, record TEXT, spawn TEXT, used INTEGER);
  CREATE INDEX IF NOT EXISTS by_holder ON conversations (record ->> 'holder');
  CREATE INDEX IF NOT EXISTS by_parent ON conversations (spawn ->> 'parent_session');
  CREATE TABLE IF NOT EXISTS files (path TEXT, key TEXT, PRIMARY KEY (path, key));
  CREATE INDEX IF NOT EXISTS by_conversation ON files (key);`;

export class Ledger {
  /** @param {OpenClawPluginApi} api */
  constructor(api) {
    this.api = api;
  }

  /**
   * @param {string | undefined} key
   * @returns {{ record?: ConversationRecord, spawn?: Spawn }}
   */
  get(key) {
    const row = this.#prepare("SELECT record, spawn FROM conversations WHERE key = ?").get(key ?? "");
    const parse = (/** @type {unknown} */ text) => (text ? JSON.parse(String(text)) : undefined);
    return { record: parse(row?.record), spawn: parse(row?.spawn) };
  }

  /**
   * @param {string} key
   * @param {"record" | "spawn"} column
   * @param {ConversationRecord | Spawn} value
   */
  set(key, column, value) {
    const upsert = `INSERT INTO conversations (key, ${column}, used) VALUES (?, ?, ?)
      ON CONFLICT DO UPDATE SET ${column} = excluded.${column}, used = excluded.used`;
    this.#prepare(upsert).run(key, JSON.stringify(value), Date.now());
  }

  /** @param {string} key */
  delete(key) {
    this.#prepare("DELETE FROM conversations WHERE key = ?").run(key);
    this.#prepare("DELETE FROM files WHERE key = ?").run(key);
  }

  /**
   * Gives a conversation's record, files and sub-agents to another key.
   * @param {string} key
   * @param {string} newKey
   */
  move(key, newKey) {
    const adopt = `UPDATE conversations SET spawn = json_set(spawn, '$.parent_session', ?)
      WHERE spawn ->> 'parent_session' = ?`;
    this.#prepare(adopt).run(newKey, key);
    this.#prepare("UPDATE files SET key = ? WHERE key = ?").run(newKey, key);
    this.#prepare("UPDATE conversations SET key = ? WHERE key = ?").run(newKey, key);
  }

  /**
   * @param {string} key
   * @param {string} path
   */
  addFile(key, path) {
    this.#prepare("INSERT OR IGNORE INTO files VALUES (?, ?)").run(path, key);
  }

  /**
   * Whether a file came with a conversation, with its parent or a sub-agent, or with one of `holder`'s.
   * @param {string} key
   * @param {string} path
   * @param {string | undefined} holder
   */
  hasFile(key, path, holder) {
    const select = `SELECT 1 FROM files LEFT JOIN conversations USING (key) WHERE path = ?
      AND (key IN (?, ?) OR spawn ->> 'parent_session' = ? OR record ->> 'holder' = ?)`;
    const parent = this.get(key).spawn?.parent_session ?? key;
    return this.#prepare(select).get(path, key, parent, key, holder ?? null) !== undefined;
  }

  /**
   * Those of an account, and those of one conversation's sub-agents. The latest comes first.
   * @param {string | undefined} holder
   * @param {string} [parent]
   */
  keys(holder, parent) {
    const select = `SELECT key FROM conversations
      WHERE record ->> 'holder' = ? OR spawn ->> 'parent_session' = ? ORDER BY used DESC`;
    const rows = this.#prepare(select).all(holder ?? null, parent ?? null);
    return rows.map((row) => String(row.key));
  }

  /** @param {number} time */
  keysUnusedSince(time) {
    const rows = this.#prepare("SELECT key FROM conversations WHERE used < ?").all(time);
    return rows.map((row) => String(row.key));
  }

  /** @param {string} sql */
  #prepare(sql) {
    if (state.ledger === undefined) {
      const folder = join(this.api.runtime.state.resolveStateDir(), this.api.id);
      mkdirSync(folder, { recursive: true, mode: 0o700 });
      const database = new DatabaseSync(join(folder, "conversations.sqlite"), { timeout: 1000 });
      database.exec(SCHEMA);
      state.ledger = database;
    }
    return state.ledger.prepare(sql);
  }
}
