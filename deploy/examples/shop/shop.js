// The shop's endpoints. No chat message passes through here: the page talks to the proxy.

import { execFile } from "node:child_process";
import { createHmac, randomBytes, randomUUID, scryptSync, timingSafeEqual } from "node:crypto";
import { readFileSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import { promisify } from "node:util";

const { STATE, JWT_SECRET = "", PROXY_URL, TELEGRAM_BOT } = process.env;
const TOKEN_SECONDS = 300;
const LINK_CODE_MS = 600_000;

const db = new DatabaseSync(`${STATE}/shop.db`, { timeout: 2_000 });
db.exec(readFileSync(new URL("schema.sql", import.meta.url), "utf8"));

/** @typedef {Record<string, string>} Fields */
/** @typedef {(customer: string, fields: Fields) => unknown} Endpoint */

/** Whoever sent the request reads its message. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Returns a new session's id. An address that is new gets an account, with two orders to ask about.
 * @param {Fields} fields
 */
export function signIn({ email = "", password = "" }) {
  if (!email.includes("@") || password.length < 8) {
    throw new Refusal(400, "Give an email address, and a password of eight characters or more.");
  }
  const address = email.trim().toLowerCase();
  const known = db.prepare("SELECT id, password_hash FROM customers WHERE email = ?").get(address);
  const id = String(known?.id ?? randomUUID());
  const hash = scryptSync(password, id, 32);
  if (!known) {
    db.prepare("INSERT INTO customers (id, email, password_hash) VALUES (?, ?, ?)").run(id, address, hash);
    const order = db.prepare("INSERT INTO orders (customer, item, status) VALUES (?, ?, ?)");
    order.run(id, "Sencha, 100 g", "shipped");
    order.run(id, "Cast-iron teapot", "packing");
  } else if (!timingSafeEqual(hash, /** @type {Uint8Array} */ (known.password_hash))) {
    throw new Refusal(401, "That is not the password.");
  }
  const session = randomUUID();
  db.prepare("INSERT INTO sessions VALUES (?, ?)").run(session, id);
  return session;
}

/** @param {string} session */
export function customerOf(session) {
  const row = db.prepare("SELECT customer FROM sessions WHERE id = ?").get(session);
  if (!row) throw new Refusal(401, "Sign in first.");
  return String(row.customer);
}

/**
 * What the page calls, for the customer who has signed in.
 * @type {Record<string, Endpoint>}
 */
export const forPage = {
  "GET /api/account": (customer) => ({
    ...db.prepare("SELECT email, plan FROM customers WHERE id = ?").get(customer),
    orders: ordersOf(customer),
  }),

  // The one thing that the chat needs from the shop. A sign-in provider's JWT would do as well.
  "GET /api/chat": (customer) => ({ proxy: PROXY_URL, token: jwtFor(customer) }),

  // A real shop would take a payment here.
  "POST /api/upgrade": (customer) => void db.prepare("UPDATE customers SET plan = 'paid' WHERE id = ?").run(customer),

  "POST /api/link-code": (customer) => {
    const code = randomBytes(8).toString("hex");
    const saving = db.prepare("UPDATE customers SET link_code = ?, link_code_expires = ? WHERE id = ?");
    saving.run(code, Date.now() + LINK_CODE_MS, customer);
    return { code, bot: TELEGRAM_BOT };
  },

  "POST /api/sign-out": (customer) => void db.prepare("DELETE FROM sessions WHERE customer = ?").run(customer),

  "GET /api/export": async (customer) => ({
    orders: ordersOf(customer),
    agent: JSON.parse(await contextProxy("export", customer)),
  }),

  // The account is closed first, so that no new message can start a conversation.
  "POST /api/forget": async (customer) => {
    db.prepare("DELETE FROM customers WHERE id = ?").run(customer);
    await contextProxy("forget", customer, "--yes");
  },
};

/**
 * What the proxy calls. It names the customer, and the model chooses only the fields.
 * @type {Record<string, Endpoint>}
 */
export const forAgent = {
  "GET /agent/orders": (customer) => ({ orders: ordersOf(customer) }),

  // `customer = ?` is what keeps a customer from cancelling another's order.
  "POST /agent/cancel": (customer, { order = "" }) => {
    const found = db.prepare("SELECT status FROM orders WHERE number = ? AND customer = ?").get(order, customer);
    if (!found) throw new Refusal(404, "You have no order with that number.");
    if (found.status === "shipped") throw new Refusal(409, "That order has shipped, and cannot be cancelled.");
    db.prepare("UPDATE orders SET status = 'cancelled' WHERE number = ?").run(order);
    return { text: `Order ${order} is cancelled.` };
  },

  "POST /agent/link": (_, { code = "", channel = "", sender = "" }) => {
    const using = db.prepare("UPDATE customers SET link_code = NULL WHERE link_code = ? AND link_code_expires > ? RETURNING id");
    const found = using.get(code, Date.now());
    if (!found) throw new Refusal(404, "That code is wrong, or has expired.");
    db.prepare("INSERT OR REPLACE INTO messengers VALUES (?, ?, ?)").run(channel, sender, String(found.id));
    return { text: "This chat is now linked to your account." };
  },
};

/** @param {string} customer */
function ordersOf(customer) {
  return db.prepare("SELECT number, item, status FROM orders WHERE customer = ?").all(customer);
}

/** @param {string} customer */
function jwtFor(customer) {
  const claims = { sub: customer, exp: Math.floor(Date.now() / 1000) + TOKEN_SECONDS };
  const parts = [{ alg: "HS256" }, claims].map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"));
  const signature = createHmac("sha256", JWT_SECRET).update(parts.join(".")).digest("base64url");
  return [...parts, signature].join(".");
}

/** @param {string[]} command */
async function contextProxy(...command) {
  const options = { cwd: import.meta.dirname, maxBuffer: Infinity };
  return (await promisify(execFile)("context-proxy", command, options)).stdout;
}
