// Starts the shop, a gateway of its own and the proxy. It needs `openclaw` and `context-proxy` on the PATH.

import { spawn } from "node:child_process";
import { createHmac, randomBytes } from "node:crypto";
import { once } from "node:events";
import { cpSync, existsSync, mkdirSync, openSync, readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const { env } = process;
const here = import.meta.dirname;
const state = resolve(env.STATE ?? `${here}/.state`);
const port = Number(env.PORT ?? 4000);
const settingsFile = `${state}/openclaw/openclaw.json`;

mkdirSync(`${state}/openclaw`, { recursive: true, mode: 0o700 });
cpSync(`${here}/workspace`, `${state}/workspace`, { recursive: true });
if (!existsSync(`${state}/seed`)) writeFileSync(`${state}/seed`, randomBytes(32), { mode: 0o600 });
for (const name of ["OPENCLAW_GATEWAY_TOKEN", "PLUGIN_SECRET", "JWT_SECRET", "APP_TOKEN"]) {
  env[name] = createHmac("sha256", readFileSync(`${state}/seed`)).update(name).digest("hex");
}
["PORT", "PROXY_PORT", "ADMIN_PORT", "PLUGIN_PORT", "MODEL_PORT", "GATEWAY_PORT"].forEach((name, index) => {
  env[name] = String(port + index);
});
Object.assign(env, {
  STATE: state,
  SHOP_URL: `http://127.0.0.1:${port}`,
  PROXY_URL: `http://127.0.0.1:${env.PROXY_PORT}`,
  OPENCLAW_STATE_DIR: `${state}/openclaw`,
  OPENCLAW_CONFIG_PATH: settingsFile,
  OPENCLAW_NO_RESPAWN: "1",
});

const stopping = new AbortController();
process.on("exit", () => stopping.abort());
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => process.exit());

const saved = existsSync(settingsFile) ? JSON.parse(readFileSync(settingsFile, "utf8")) : {};
writeFileSync(settingsFile, JSON.stringify({ ...saved, ...gatewaySettings() }, null, 2));

console.log(`Starting. The logs are in ${state}.`);
if (!env.MODEL_URL) keep(start("model", process.execPath, `${here}/scripted-model.js`));
keep(start("shop", process.execPath, `${here}/server.js`));
keep(start("gateway", "openclaw", "gateway"));
await ready(`${env.SHOP_URL}/`);
await ready(`http://127.0.0.1:${env.GATEWAY_PORT}/readyz`);
// This loads the plugin, and changes the settings that would let one customer reach another.
const check = start("check", "context-proxy", "check", "--fix", "--config", `${here}/proxy.toml`);
if ((await check.ended) !== 0) fail(check.name);
keep(start("proxy", "context-proxy", "serve", "--config", `${here}/proxy.toml`));
await ready(`http://127.0.0.1:${env.ADMIN_PORT}/readyz`);
console.log(`The shop is at ${env.SHOP_URL}, on ${env.MODEL_URL ? env.MODEL : "a scripted model"}. Ctrl-C stops it.`);

/** A support agent's `openclaw.json`. `check --fix` adds the rest. */
function gatewaySettings() {
  if (env.MODEL_URL && !env.MODEL) throw new Error("With MODEL_URL, set MODEL to the model's name.");
  const model = env.MODEL_URL ? env.MODEL : "scripted";
  const provider = {
    api: "openai-completions",
    baseUrl: env.MODEL_URL || `http://127.0.0.1:${env.MODEL_PORT}/v1`,
    apiKey: env.MODEL_KEY ? "${MODEL_KEY}" : "none",
    models: [{ id: model, name: model }],
  };
  const telegram = {
    botToken: "${TELEGRAM_TOKEN}",
    apiRoot: env.TELEGRAM_API,
    dmPolicy: "open",
    allowFrom: ["*"],
    groupPolicy: "disabled",
  };
  return {
    gateway: { mode: "local", port: Number(env.GATEWAY_PORT), auth: { mode: "token", token: "${OPENCLAW_GATEWAY_TOKEN}" } },
    update: { checkOnStart: false },
    discovery: { mdns: { mode: "off" } },
    models: { mode: "replace", catalogRefresh: { enabled: false }, providers: { shop: provider } },
    channels: env.TELEGRAM_TOKEN ? { telegram } : {},
    tools: { toolSearch: false, allow: ["context_act", "read", "write", "edit"] },
    agents: {
      defaults: {
        model: { primary: `shop/${model}` },
        workspace: `${state}/workspace`,
        skipBootstrap: true,
        skills: [],
        heartbeat: { every: "0m" },
      },
    },
  };
}

/** @param {string} name @param {string} program @param {string[]} parameters */
function start(name, program, ...parameters) {
  const log = openSync(`${state}/${name}.log`, "w");
  const child = spawn(program, parameters, { cwd: state, stdio: ["ignore", log, log], signal: stopping.signal });
  const ended = once(child, "exit").then(
    ([status]) => status,
    (error) => writeFileSync(log, `${error.message}\n`),
  );
  return { name, ended };
}

/** @param {ReturnType<typeof start>} program */
function keep({ name, ended }) {
  ended.then(() => fail(name));
}

/** @param {string} name */
function fail(name) {
  console.error(`${readFileSync(`${state}/${name}.log`, "utf8").slice(-4_000)}\nThe ${name} has stopped.`);
  process.exit(1);
}

/** @param {string} url */
async function ready(url) {
  while (!(await fetch(url).catch(() => undefined))?.ok) await sleep(200);
}
