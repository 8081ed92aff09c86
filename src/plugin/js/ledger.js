// Whose each conversation is. It is on disk, since the gateway resumes runs after a restart.

import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";

import { state } from "./state.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Owner } from "./state.js" */
/** @typedef {{ holder?: string, owner?: Owner }} ConversationRecord In the proxy's own form. */
/** @typedef {{ parent_session?: string, owner?: Owner }} Spawn */

const SCHEMA = `
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = NORMAL;
  PRAGMA secure_delete = ON;
  CREATE TABLE IF NOT EXISTS conversations (key TEXT PRIMARY KEY, record TEXT, spawn TEXT, used INTEGER);
  CREATE INDEX IF NOT EXISTS by_holder ON conversations (record ->> 'holder');
  CREATE INDEX IF NOT EXISTS by_parent ON conversations (spawn ->> 'parent_session');`;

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
