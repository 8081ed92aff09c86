import assert from "node:assert/strict";
import { test } from "node:test";

import { fire, load, startRun } from "./host.mjs";

const { runKey, state } = await load("state.js");

test("another attempt keeps a run's actions, and a new run with its id does not", async () => {
  const { ctx } = await startRun("agent:main:a");
  const actions = () => state.runs.get(runKey(ctx)).actions;
  actions().add({ name: "cancel_order" });
  await startRun("agent:main:a", ctx);
  assert.equal(actions().size, 1);
  await fire("before_agent_reply", { cleanedBody: "hi" }, ctx);
  await startRun("agent:main:a", ctx);
  assert.equal(actions().size, 0);
});
