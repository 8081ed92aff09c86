import assert from "node:assert/strict";
import { test } from "node:test";

import { answers, fire, startRun } from "./host.mjs";

const turn = { user: "a", day: "2026-01-05", limit: 1, used_up: "No more." };

/** What the user reads in place of the model's answer, if anything. */
async function run(terms, modelId) {
  answers["/v1/terms"] = () => terms;
  const { ctx, added } = await startRun("agent:main:a", { modelProviderId: "mock", modelId });
  const early = await fire("before_agent_reply", { cleanedBody: "hi" }, ctx);
  if (early) return early.reply.text;
  return (await fire("before_agent_run", { prompt: "hi", systemPrompt: added, messages: [] }, ctx))?.message;
}

test("a run that did not get its model is refused, and its turn is given back", async () => {
  const terms = { turn, model: ["mock", "cheap"] };
  assert.match(await run(terms, "dear"), /could not be given its account's model/);
  assert.equal(await run(terms, "cheap"), undefined);
  assert.equal(await run(terms, "cheap"), "No more.");
});

test("the next day has turns of its own", async () => {
  assert.equal(await run({ turn: { ...turn, day: "2026-01-06" } }, "any"), undefined);
});

test("the gate counts a turn that the early hook could not", async () => {
  answers["/v1/terms"] = () => ({ turn: { ...turn, user: "b", limit: 0 } });
  const { ctx, added } = await startRun("agent:main:b");
  const verdict = await fire("before_agent_run", { prompt: "hi", systemPrompt: added, messages: [] }, ctx);
  assert.equal(verdict.message, "No more.");
});
