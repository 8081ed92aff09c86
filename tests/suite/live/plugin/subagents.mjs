// Lets a run in PARENT spawn CHILD, and prints whether each of RUNS then inherits its owner:
//   node subagents.mjs FOLDER PARENT CHILD RUNS
import { join } from "node:path";

const [folder, parent, child, runs] = process.argv.slice(2);
const { registerRuns } = await import(join(folder, "runs.js"));

const hooks = {};
let asked;
registerRuns(
  { on: (name, hook) => (hooks[name] = hook) },
  {
    logger: {},
    callWithRetries(_path, facts) {
      asked = facts;
      return { context: "", owner: facts.sender };
    },
  },
);

const spawning = { sessionKey: parent, runId: "spawning", senderId: "starter" };
await hooks.before_prompt_build({ prompt: "hi" }, spawning);
hooks.after_tool_call({ toolName: "sessions_spawn", result: { details: { childSessionKey: child } } }, spawning);

const inherits = [];
for (const [runId, [sessionKey, sourceSessionKey, prompt]] of JSON.parse(runs).entries()) {
  const inputProvenance = sourceSessionKey ? { kind: "inter_session", sourceSessionKey } : undefined;
  asked = undefined;
  await hooks.before_prompt_build({ prompt }, { sessionKey, runId, inputProvenance });
  inherits.push(asked?.inherited === "starter");
}
console.log(JSON.stringify(inherits));
