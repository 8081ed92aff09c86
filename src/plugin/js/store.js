// The gateway's own databases, for what it keeps of a deleted conversation and has no method to remove.

import { existsSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { zstdDecompressSync } from "node:zlib";

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */

/** The `user_version` of the shared database and of an agent's in 2026.9.6. */
const KNOWN_VERSIONS = { main: 18, agent: 23 };
const BUSY_MS = 5_000;
const UNKNOWN_TABLES = "this gateway's tables are not known, so nothing in them was touched; look for a newer context-proxy";

export class Store {
  /**
   * Opens the shared database and each of an agent's for `work`. It throws unless it knows their tables.
   * @template Result
   * @param {OpenClawPluginApi} api
   * @param {string} agentId
   * @param {(store: Store) => Result} work
   * @returns {Result[]}
   */
  static each(api, agentId, work) {
    const folder = api.runtime.state.resolveStateDir();
    const database = new DatabaseSync(join(folder, "state/openclaw.sqlite"), { timeout: BUSY_MS });
    try {
      ensureKnown(database, "main");
      const rows = database.prepare("SELECT path FROM agent_databases WHERE agent_id = ?").all(agentId);
      const files = rows.map(({ path }) => resolve(folder, String(path))).filter(existsSync);
      return files.map((file) => {
        database.prepare("ATTACH ? AS agent").run(file);
        ensureKnown(database, "agent");
        const index = api.runtime.agent.session.resolveStorePath(api.runtime.config.current().session?.store, { agentId });
        const result = work(new Store(database, dirname(index)));
        database.exec("DETACH agent");
        return result;
      });
    } finally {
      database.close();
    }
  }

  /**
   * @param {DatabaseSync} database
   * @param {string} archiveFolder
   */
  constructor(database, archiveFolder) {
    this.database = database;
    this.archiveFolder = archiveFolder;
  }

  /**
   * Every conversation that has a transcript or an archive. One with an `id` still has its transcript.
   * @returns {{ key: string, id?: string, parent?: string }[]}
   */
  conversations() {
    const select = `SELECT key, current_session_id AS id,
        (SELECT requester_session_key FROM subagent_runs WHERE child_session_key = key) AS parent
      FROM (SELECT session_key AS key FROM session_transcript_archives UNION SELECT session_key FROM session_nodes)
      LEFT JOIN session_nodes ON session_key = key`;
    return /** @type {{ key: string }[]} */ (this.database.prepare(select).all());
  }

  /**
   * @param {string} key
   * @returns {unknown[]}
   */
  archivedMessages(key) {
    const select = `SELECT encoding, archive_blob FROM session_transcript_archives
      WHERE session_key = ? ORDER BY created_at`;
    return this.database.prepare(select).all(key).flatMap(({ encoding, archive_blob: blob }) => {
      const bytes = Buffer.from(/** @type {Uint8Array} */ (blob));
      const lines = String(encoding === "zstd" ? zstdDecompressSync(bytes) : bytes).split("\n");
      return lines.filter(Boolean).flatMap((line) => JSON.parse(line).message ?? []);
    });
  }

  /** @param {string} key */
  forks(key) {
    const rows = this.database.prepare("SELECT session_key FROM session_nodes WHERE fork_source_session_key = ?").all(key);
    return rows.map((row) => String(row.session_key));
  }

  /**
   * The copies on disk of its archives, and of its replies' attachments.
   * @param {string} key
   */
  files(key) {
    const select = `SELECT ?2 || '/' || archive_name AS path FROM session_transcript_archives WHERE session_key = ?1
      UNION SELECT original_media_root || '/' || original_media_subdir || '/' || original_media_id
      FROM managed_outgoing_image_records WHERE session_key = ?1`;
    return this.database.prepare(select).all(key, this.archiveFolder).map(({ path }) => String(path));
  }

  /** @param {string} key */
  deleteRows(key) {
    for (const rows of [
      "session_transcript_archives WHERE session_key = ?",
      "managed_outgoing_image_records WHERE session_key = ?",
      "task_runs WHERE owner_key = ?",
      "flow_runs WHERE owner_key = ?",
      "subagent_runs WHERE requester_session_key = ?",
    ]) {
      this.database.prepare(`DELETE FROM ${rows}`).run(key);
    }
    const chat = /^agent:[^:]+:(?:telegram:(?:[^:]+:)?)?direct:(\d+)/.exec(key)?.[1];
    const forget = `DELETE FROM plugin_state_entries
      WHERE (namespace GLOB '*telegram.message-cache' AND entry_key GLOB '*:*:' || ?1 || ':*')
        OR (namespace = 'telegram.sticker-cache' AND value_json ->> 'receivedFrom' = 'telegram:' || ?1)`;
    if (chat) this.database.prepare(forget).run(chat);
  }

  /**
   * @param {string} chat
   * @param {string} message
   */
  deleteTelegramMessage(chat, message) {
    const forget = `DELETE FROM plugin_state_entries WHERE namespace GLOB '*telegram.message-cache'
      AND (entry_key GLOB ? OR entry_key GLOB ?)`;
    this.database.exec("PRAGMA secure_delete = ON");
    // A group's keys are padded, so that they sort.
    this.database.prepare(forget).run(`*:${chat}:${message}`, `*:${chat}:${message.padStart(10, "0")}`);
  }

  /**
   * Deleted words stay in the search index, in free pages and in the log until these are written anew.
   * @param {boolean} withShared
   */
  compact(withShared) {
    this.database.exec("INSERT INTO session_transcript_fts (session_transcript_fts) VALUES ('optimize')");
    vacuum(this.database, "agent");
    if (withShared) vacuum(this.database, "main");
  }
}

/**
 * @param {DatabaseSync} database
 * @param {keyof typeof KNOWN_VERSIONS} name
 */
function ensureKnown(database, name) {
  const { user_version: version } = database.prepare(`PRAGMA ${name}.user_version`).get() ?? {};
  if (version !== KNOWN_VERSIONS[name]) throw new Error(UNKNOWN_TABLES);
}

/**
 * @param {DatabaseSync} database
 * @param {string} name
 */
export function vacuum(database, name) {
  database.exec(`VACUUM ${name}`);
  const { busy } = database.prepare(`PRAGMA ${name}.wal_checkpoint(TRUNCATE)`).get() ?? {};
  if (busy) throw new Error("a database was being read, so its log still has deleted words; run this again");
}
