// Plays the gateway and the proxy for the plugin that `context-proxy plugin` wrote to the folder in $PLUGIN.

import { once } from "node:events";
import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { json } from "node:stream/consumers";
import { after } from "node:test";

export const load = (name) => import(join(process.env.PLUGIN, name));

export const stateFolder = realpathSync(mkdtempSync(join(tmpdir(), "plugin-")));
export const workspace = join(stateFolder, "workspace");

export function write(path, text = "") {
  const file = join(workspace, path);
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, text);
  return file;
}

/** What the proxy answers, by path. An answer that throws is a refusal. */
export const answers = { "/v1/settings": () => ({ cleaning: "" }), "/v1/terms": () => null };
const server = createServer(async (request, response) => {
  try {
    response.end(JSON.stringify(answers[request.url](await json(request))));
  } catch (error) {
    response.writeHead(403).end(JSON.stringify({ message: error.message }));
  }
});
await once(server.listen(0, "127.0.0.1"), "listening");
after(() => {
  server.close();
  rmSync(stateFolder, { recursive: true });
});

export const sessions = {};
/** What the gateway applies to each text that the model is about to read. */
export let transform;
const hooks = {};
const ignore = () => {};
export const api = {
  id: "context-proxy",
  config: {},
  pluginConfig: { url: `http://127.0.0.1:${server.address().port}` },
  logger: { warn: ignore },
  runtime: {
    state: { resolveStateDir: () => stateFolder },
    agent: { session: { getSessionEntry: ({ sessionKey }) => sessions[sessionKey] } },
    channel: { media: { saveMediaBuffer: (bytes) => ({ path: `copy of ${bytes}` }) } },
  },
  registerTextTransforms: ({ input }) => (transform = input[0].to),
  on: (name, hook) => (hooks[name] ??= []).push(hook),
};
for (const part of ["Hook", "Tool", "HttpRoute", "GatewayMethod", "AgentToolResultMiddleware"]) {
  api[`register${part}`] = ignore;
}
(await load("index.js")).default.register(api);

/** The first result that says something. */
export async function fire(name, event, ctx = {}) {
  const results = [];
  for (const hook of hooks[name]) results.push(await hook(event, ctx));
  return results.find((result) => result && result.outcome !== "pass");
}

/** Starts a run, which the proxy takes for a user's if it is asked. */
export async function startRun(sessionKey, more = {}) {
  answers["/v1/runs"] = () => ({ context: "the block", owner: {}, limits: {}, hides_shared_memory: true });
  const ctx = { sessionKey, runId: crypto.randomUUID(), workspaceDir: workspace, ...more };
  const added = await fire("before_prompt_build", { prompt: "", messages: [] }, ctx);
  return { ctx, added: added.appendSystemContext };
}
