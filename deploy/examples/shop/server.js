// Serves the page and the shop's endpoints.

import { hash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

import { Refusal, customerOf, forAgent, forPage, signIn } from "./shop.js";

/** @import { IncomingMessage, ServerResponse } from "node:http" */

const { PORT, APP_TOKEN, PROXY_URL } = process.env;
const MAX_BODY_BYTES = 16_384;

/** @type {Record<string, [name: string, type: string]>} */
const FILES = {
  "GET /": ["index.html", "text/html"],
  "GET /style.css": ["style.css", "text/css"],
  "GET /page.js": ["page.js", "text/javascript"],
  "GET /chat.js": ["chat.js", "text/javascript"],
};

createServer(async (request, response) => {
  response.setHeader("content-security-policy", `default-src 'self'; connect-src 'self' ${PROXY_URL}`);
  response.setHeader("content-type", "application/json");
  try {
    const answer = await route(request, response);
    response.end(answer instanceof Buffer ? answer : JSON.stringify(answer ?? {}));
  } catch (error) {
    if (!(error instanceof Refusal)) console.error(error);
    const { status, message } = error instanceof Refusal ? error : new Refusal(500, "The shop has a fault.");
    response.writeHead(status).end(JSON.stringify({ text: message }));
  }
}).listen(Number(PORT), "127.0.0.1");

/** @param {IncomingMessage} request @param {ServerResponse} response */
async function route(request, response) {
  const url = new URL(request.url?.replace(/^\/+/, "/") ?? "", "http://shop");
  const name = `${request.method} ${url.pathname}`;
  if (FILES[name]) {
    const [file, type] = FILES[name];
    response.setHeader("content-type", `${type}; charset=utf-8`);
    return readFile(new URL(`public/${file}`, import.meta.url));
  }
  if (forAgent[name]) {
    const isProxy = hash("sha256", request.headers.authorization ?? "") === hash("sha256", `Bearer ${APP_TOKEN}`);
    if (!isProxy) throw new Refusal(401, "Only the proxy may call this.");
    return forAgent[name](url.searchParams.get("account") ?? "", await fieldsOf(request));
  }
  if (forPage[name]) {
    const session = request.headers.cookie?.match(/\bshop_session=([\w-]+)/)?.[1] ?? "";
    return forPage[name](customerOf(session), await fieldsOf(request));
  }
  if (name !== "POST /api/sign-in") throw new Refusal(404, "There is no such page.");
  const session = signIn(await fieldsOf(request));
  response.setHeader("set-cookie", `shop_session=${session}; Path=/; HttpOnly; SameSite=Strict`);
  return {};
}

/** @param {IncomingMessage} request */
async function fieldsOf(request) {
  if (request.method === "GET") return {};
  // Another site's form cannot send this type.
  const isJson = request.headers["content-type"]?.startsWith("application/json");
  const isSmall = Number(request.headers["content-length"]) <= MAX_BODY_BYTES;
  const body = isJson && isSmall && (await json(request).catch(() => undefined));
  if (!body) throw new Refusal(400, "Send a small JSON object.");
  return Object.fromEntries(Object.entries(body).filter(([, value]) => typeof value === "string"));
}
