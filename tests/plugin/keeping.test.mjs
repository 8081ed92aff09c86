import assert from "node:assert/strict";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { test } from "node:test";

import { api, load, stateFolder, workspace, write } from "./host.mjs";

const { searchMemory, workspaceContext } = await load("memory.js");

test("a long memory keeps its newest lines in the prompt, and says what is left out", async () => {
  write("own/MEMORY.md", `oldest\n${"a fact\n".repeat(30_000)}newest`);
  const context = await workspaceContext(undefined, { sessionKey: "a", workspaceDir: workspace }, "own", false);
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
