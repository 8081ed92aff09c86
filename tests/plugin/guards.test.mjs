import assert from "node:assert/strict";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { answers, api, fire, load, sessions, startRun, workspace, write } from "./host.mjs";

const ledger = new (await load("ledger.js")).Ledger(api);
const { pathFacts } = await load("paths.js");

/** Allows what is under `open/`, and gives each path as it really is. */
function judgeByFolder() {
  answers["/v1/verdicts"] = ({ path }) => {
    if (!path.real.startsWith("open/") && !path.is_own) throw new Error("refused");
    return { parameters: { path: `./${path.real}` } };
  };
}

test("only a scheduled run in an untouched conversation for jobs skips the proxy", async () => {
  ledger.set("agent:main:cron:taken", "record", { holder: "cron" });
  for (const [key, trigger, isAsked] of [
    ["agent:main:main", "heartbeat", false],
    ["agent:main:cron:1:run:2", "cron", false],
    ["agent:main:main", "user", true],
    ["agent:main:cron:taken", "heartbeat", true],
    ["agent:main:u~1:main", "heartbeat", true],
    ["agent:main:reports", "cron", true],
  ]) {
    assert.equal((await startRun(key, { trigger })).added.includes("the block"), isAsked, key);
  }
});

test("a user's run is refused if the gateway gave it the shared memory", async () => {
  for (const [heading, isRefused] of [["## /w/USER.md", true], ["## C:\\w\\MEMORY.md", true], ["## /w/SOUL.md", false]]) {
    const { ctx, added } = await startRun("agent:main:a");
    const event = { prompt: "", messages: [], systemPrompt: `${heading}\nwords\n${added}` };
    assert.equal((await fire("before_agent_run", event, ctx))?.outcome === "block", isRefused, heading);
  }
});

test("a call outside any run is refused, unless it came from tools.invoke", async () => {
  for (const [ctx, isRefused] of [
    [{ toolCallId: "http-1" }, undefined],
    [{ toolCallId: "cmd_1" }, true],
    [{ toolCallId: "rpc-1", runId: "unknown" }, true],
  ]) {
    assert.equal((await fire("before_tool_call", { toolName: "exec", params: {} }, ctx))?.block, isRefused);
  }
});

test("each file of a patch is judged", async () => {
  judgeByFolder();
  const { ctx } = await startRun("agent:main:a");
  const patch = (input) => fire("before_tool_call", { toolName: "apply_patch", params: { input } }, ctx);
  const moved = await patch("*** Update File: open/a\r\n  *** Move to: open/x/../b\n+*** Add File: text");
  assert.equal(moved.params.input, "*** Update File: ./open/a\n  *** Move to: ./open/b\n+*** Add File: text");
  assert.equal((await patch("*** Update File: open/a\n\u00a0*** Move to: closed/b")).block, true);
});

test("a path's facts follow links, and know the run's skills and its user's files", () => {
  write("skills/a/SKILL.md");
  symlinkSync(write("closed/secret"), join(workspace, "skills/a/link"));
  sessions.own = { skillsSnapshot: { prompt: `<location>${workspace}/skills/a/SKILL.md</location>` } };
  ledger.set("earlier", "record", { holder: "1" });
  ledger.set("child", "spawn", { parent_session: "earlier" });
  ledger.addFile("earlier", write("media/inbound/sent"));
  const facts = (path, session, holder) => pathFacts(api, ledger, { session, workspace, limits: { holder } }, path);

  assert.equal(facts("skills/a/new.md", "own").in_skill, "new.md");
  assert.equal(facts("skills/a/link", "own").in_skill, undefined);
  assert.equal(facts(`file://${workspace}/skills/a/l%69nk`, "own").real, "closed/secret");
  const isOwn = (session, holder) => facts("media/inbound/sent", session, holder).is_own;
  assert.deepEqual([isOwn("own", "1"), isOwn("child"), isOwn("own", "2"), isOwn("own")], [true, true, false, false]);
  ledger.move("earlier", "kept");
  assert.deepEqual([isOwn("earlier"), isOwn("child"), isOwn("own", "1")], [false, true, true]);
});

test("a reply gets copies of what its run may read or its tools made, and of nothing else", async () => {
  judgeByFolder();
  for (const path of ["open/a.md", "closed/a.md", "closed/made.pdf"]) write(path, path);
  const { ctx } = await startRun("agent:main:b");
  await fire("after_tool_call", { toolName: "invoice", result: { details: { media: { mediaUrl: "closed/made.pdf" } } } }, ctx);
  const mediaUrls = ["open/a.md", "closed/a.md", "closed/made.pdf", "https://example.com/a.png"];
  const { payload } = await fire("reply_payload_sending", { payload: { text: "so\nMEDIA:closed/a.md", mediaUrls }, ...ctx });
  assert.deepEqual(payload.mediaUrls, ["copy of open/a.md", "copy of closed/made.pdf", "https://example.com/a.png"]);
  assert.equal(payload.text, "so");

  const code = "```yaml\nmedia: print/a.css\n```";
  assert.equal(await fire("reply_payload_sending", { payload: { text: code }, ...ctx }), undefined);
});

test("a job may send a user the file that it named, once", async () => {
  const user = (await startRun("agent:main:telegram:direct:1")).ctx;
  const job = (await startRun("agent:main:cron:2", { trigger: "cron" })).ctx;
  const isSent = async () => !(await fire("message_sending", { metadata: { mediaUrls: ["closed/a.md"] } }, user));
  const message = { role: "assistant", content: [{ type: "text", text: "MEDIA:closed/a.md" }] };
  await fire("before_message_write", { message }, user);
  assert.equal(await isSent(), false);
  await fire("before_message_write", { message }, job);
  assert.deepEqual([await isSent(), await isSent()], [true, false]);
});

test("a channel's message has no commands and no names unless the proxy gives them", async () => {
  const { enqueueSystemEvent, peekSystemEvents } = await load("../node_modules/openclaw/dist/plugin-sdk/infra-runtime.js");
  const sessionKey = "agent:main:slack:direct:u1";
  const message = () => ({ Provider: "slack", SenderId: "U1", SenderName: "Ada", commandText: "/status" });
  answers["/v1/dispatches"] = () => assert.fail("no");
  const refused = message();
  await assert.rejects(fire("reply_dispatch", { ctx: refused, sessionKey }));
  assert.deepEqual([refused.CommandInterpretationSuppressed, refused.SenderName], [true, undefined]);

  enqueueSystemEvent("Slack DM from Ada", { sessionKey, contextKey: "slack:message:1" });
  enqueueSystemEvent("A command finished", { sessionKey, contextKey: "exec:1" });
  answers["/v1/dispatches"] = () => ({ obeys_commands: true, fields: { SenderName: "anon-1" } });
  const served = message();
  await fire("reply_dispatch", { ctx: served, sessionKey });
  assert.deepEqual([served.CommandInterpretationSuppressed, served.SenderName], [undefined, "anon-1"]);
  assert.deepEqual(peekSystemEvents(sessionKey), ["A command finished"]);
});
