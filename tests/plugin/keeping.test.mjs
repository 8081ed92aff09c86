import assert from "node:assert/strict";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { test } from "node:test";

import { api, load, stateFolder, workspace, write } from "./host.mjs";

const { searchMemory, workspaceContext } = await load("memory.js");

test("a long memory keeps its newest lines in the prompt, and says what is left out", async () => {
  write("own/MEMORY.md", `oldest\n${"a fact\n".repeat(30_000)}newest`);
  const context = await workspaceContext({ secret: "" }, { sessionKey: "a", workspaceDir: workspace }, "own", false);
  assert.match(context, /oldest.*\(190013 characters are left out here.*newest/s);
  assert.ok(context.length < 21_000);
});

test("a large file hides no other from a search, and is named", async () => {
  write("large/MEMORY.md", `${"filler\n".repeat(6_000_000)}the okapi`);
  write("large/memory/2026-01-05.md", "a\nthe tapir");
  const find = (query) => searchMemory(workspace, ["large"], { query });
  assert.equal((await find("tapir")).results[0].path, "memory/2026-01-05.md");
  const { results, only_the_end_was_searched: named } = await find("okapi");
  assert.equal(results[0].startLine + results[0].snippet.split("\n").length - 1, 6_000_001);
  assert.deepEqual(named, ["MEMORY.md"]);
});

test("a ledger of format 1 opens whole", async () => {
  mkdirSync(join(stateFolder, "context-proxy"));
  const released = new DatabaseSync(join(stateFolder, "context-proxy/conversations.sqlite"));
  released.exec(`PRAGMA journal_mode = WAL;
    CREATE TABLE conversations (key TEXT PRIMARY KEY, record TEXT, spawn TEXT, used INTEGER);
    CREATE INDEX by_holder ON conversations (record ->> 'holder');
    CREATE INDEX by_parent ON conversations (spawn ->> 'parent_session');
    INSERT INTO conversations VALUES ('chat', '{"holder":"7"}', NULL, 2), ('child', NULL, '{"parent_session":"chat"}', 1)`);
  released.close();
  const ledger = new (await load("ledger.js")).Ledger(api);
  assert.deepEqual(ledger.keys("7", "chat"), ["chat", "child"]);
  assert.deepEqual(ledger.all().chat, { holder: "7", guests: [] });
});

test("a ledger that is full or read-only names the cause, and recovers by itself", async () => {
  const ledger = new (await load("ledger.js")).Ledger(api);
  const write = () => ledger.set("large", "record", { holder: crypto.randomUUID().repeat(10_000) });
  for (const [pragma, cause] of [
    ["max_page_count = 1", /ledger cannot be used \(database or disk is full\)/],
    ["query_only = ON", /ledger cannot be used \(attempt to write a readonly database\)/],
  ]) {
    (await load("state.js")).state.ledger.exec(`PRAGMA ${pragma}`);
    assert.throws(write, cause);
    write();
  }
});

test("nothing is erased on a gateway whose tables are not known", async () => {
  mkdirSync(join(stateFolder, "state"));
  const shared = new DatabaseSync(join(stateFolder, "state/openclaw.sqlite"));
  shared.exec("PRAGMA user_version = 19; CREATE TABLE task_runs (owner_key); INSERT INTO task_runs VALUES ('agent:main:a')");
  const ledger = new (await load("ledger.js")).Ledger(api);
  ledger.set("agent:main:a", "record", { holder: "1" });
  const { erase } = await load("erase.js");
  assert.throws(() => erase(api, ledger, "agent:main:a"), /tables are not known/);
  assert.equal(shared.prepare("SELECT * FROM task_runs").all().length, 1);
  assert.deepEqual(ledger.keys("1"), ["agent:main:a"]);
});
