// Whose each conversation is, which files came with it, and how many turns each user has had today.
// It is on disk, since the gateway resumes runs after a restart.

import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";

import { ledgerFailed } from "./generated.js";
import { Refusal, reasonOf } from "./proxy.js";
import { state } from "./state.js";
import { vacuum } from "./store.js";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */
/** @import { Turn } from "./allowance.js" */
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
  CREATE INDEX IF NOT EXISTS by_conversation ON files (key);
  CREATE TABLE IF NOT EXISTS guests (key TEXT, account TEXT, PRIMARY KEY (key, account));
  CREATE TABLE IF NOT EXISTS turns (day TEXT, user TEXT, taken INTEGER, PRIMARY KEY (day, user));`;
const TABLES = ["files", "guests", "conversations"];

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
    const [row] = this.#query("SELECT record, spawn FROM conversations WHERE key = ?", key ?? "");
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
    this.#query(upsert, key, JSON.stringify(value), Date.now());
  }

  /** @param {string} key */
  delete(key) {
    for (const table of TABLES) this.#query(`DELETE FROM ${table} WHERE key = ?`, key);
  }

  /** Leaves no trace of deleted rows, among which are files' names. */
  compact() {
    vacuum(this.#open(), "main");
  }

  /** By key: whose each conversation is, and who else has had a run there. */
  all() {
    const select = `SELECT key, record ->> 'holder' AS holder,
      (SELECT json_group_array(account) FROM guests WHERE key = own.key) AS guests FROM conversations AS own`;
    const rows = this.#query(select);
    return Object.fromEntries(rows.map(({ key, holder, guests }) => [key, { holder, guests: JSON.parse(String(guests)) }]));
  }

  /**
   * Notes that an account has had a run in a conversation that is not its own.
   * @param {string} key
   * @param {string} account
   */
  addGuest(key, account) {
    this.#query("INSERT OR IGNORE INTO guests VALUES (?, ?)", key, account);
  }

  /**
   * Gives a conversation's record, files and sub-agents to another key.
   * @param {string} key
   * @param {string} newKey
   */
  move(key, newKey) {
    const adopt = `UPDATE conversations SET spawn = json_set(spawn, '$.parent_session', ?)
      WHERE spawn ->> 'parent_session' = ?`;
    this.#query(adopt, newKey, key);
    for (const table of TABLES) this.#query(`UPDATE ${table} SET key = ? WHERE key = ?`, newKey, key);
  }

  /**
   * @param {string} key
   * @param {string} path
   */
  addFile(key, path) {
    this.#query("INSERT OR IGNORE INTO files VALUES (?, ?)", path, key);
  }

  /** @param {string} key */
  files(key) {
    const rows = this.#query("SELECT path FROM files WHERE key = ?", key);
    return rows.map((row) => String(row.path));
  }

  /**
   * Whether another conversation has the file too, as a fork does.
   * @param {string} key
   * @param {string} path
   */
  hasFileElsewhere(key, path) {
    return this.#query("SELECT 1 FROM files WHERE path = ? AND key <> ?", path, key).length > 0;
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
    return this.#query(select, path, key, parent, key, holder ?? null).length > 0;
  }

  /**
   * Those of an account, and those of one conversation's sub-agents. The latest comes first.
   * @param {string | undefined} holder
   * @param {string} [parent]
   */
  keys(holder, parent) {
    const select = `SELECT key FROM conversations
      WHERE record ->> 'holder' = ? OR spawn ->> 'parent_session' = ? ORDER BY used DESC`;
    const rows = this.#query(select, holder ?? null, parent ?? null);
    return rows.map((row) => String(row.key));
  }

  /** @param {number} time */
  keysUnusedSince(time) {
    const rows = this.#query("SELECT key FROM conversations WHERE used < ?", time);
    return rows.map((row) => String(row.key));
  }

  /**
   * Whether there was one left.
   * @param {Turn} turn
   */
  takeTurn({ day, user, limit }) {
    this.#query("DELETE FROM turns WHERE day < ?", day);
    this.#query("INSERT OR IGNORE INTO turns VALUES (?, ?, 0)", day, user);
    const take = "UPDATE turns SET taken = taken + 1 WHERE day = ? AND user = ? AND taken < ? RETURNING taken";
    return this.#query(take, day, user, limit ?? Infinity).length > 0;
  }

  /** @param {Turn} turn */
  returnTurn({ day, user }) {
    this.#query("UPDATE turns SET taken = taken - 1 WHERE day = ? AND user = ? AND taken > 0", day, user);
  }

  /** Why it cannot be written, if it cannot. */
  fault() {
    try {
      this.set("", "record", {});
      return void this.delete("");
    } catch (error) {
      return reasonOf(error);
    }
  }

  /**
   * @param {string} sql
   * @param {(string | number | null)[]} values
   */
  #query(sql, ...values) {
    try {
      return this.#open().prepare(sql).all(...values);
    } catch (error) {
      // A file that was opened read-only would stay so.
      state.ledger?.close();
      state.ledger = undefined;
      const { errstr, code } = /** @type {{ errstr?: string, code?: string }} */ (error);
      throw new Refusal(`${ledgerFailed} (${errstr ?? code}); try again in a minute, or tell the operator`);
    }
  }

  #open() {
    if (state.ledger === undefined) {
      const folder = join(this.api.runtime.state.resolveStateDir(), this.api.id);
      mkdirSync(folder, { recursive: true, mode: 0o700 });
      state.ledger = new DatabaseSync(join(folder, "conversations.sqlite"), { timeout: 1000 });
      state.ledger.exec(SCHEMA);
    }
    return state.ledger;
  }
}
