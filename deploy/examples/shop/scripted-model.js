// Stands in for a model, so that the shop runs with no key. It knows two requests, and says what it is.

import { createServer } from "node:http";
import { json } from "node:stream/consumers";

/** @typedef {{ role: string, content: string | { text?: string }[] | null }} Message */

const NOTICE = "\n\n(This is a scripted model.)";

createServer(async (request, response) => {
  const { messages = [] } = /** @type {{ messages?: Message[] }} */ (await json(request).catch(() => ({})));
  const delta = answer(messages);
  const choice = { index: 0, delta, finish_reason: "tool_calls" in delta ? "tool_calls" : "stop" };
  response.writeHead(200, { "content-type": "text/event-stream" });
  response.end(`data: ${JSON.stringify({ choices: [choice] })}\n\ndata: [DONE]\n\n`);
}).listen(Number(process.env.MODEL_PORT), "127.0.0.1");

/** @param {Message[]} messages */
function answer(messages) {
  const latest = messages.slice(messages.findLastIndex(({ role }) => role === "assistant") + 1);
  const result = latest.find(({ role }) => role === "tool");
  if (result) return say(retell(textOf(result)));

  // The gateway puts the time and notes of its own around the customer's words.
  const [message] = textOf(latest.find(({ role }) => role === "user")).split("\n\nRuntime: ");
  const words = message.slice(message.lastIndexOf("\n") + 1).replace(/^\[.*?\] /, "");
  const order = words.match(/cancel\D*(\d+)/i)?.[1];
  if (order) return act("cancel_order", { order });
  if (/orders?\b/i.test(words)) return act("list_orders", {});
  return say(`You wrote: ${words}\nAsk where your orders are, or have me cancel one by its number.`);
}

/**
 * The result is the shop's own JSON. A refusal has a status first, and the shop's JSON in `answer`.
 * @param {string} result
 * @returns {string}
 */
function retell(result) {
  const start = result.indexOf("{");
  if (start < 0) return result;
  /** @type {{ answer?: string, message?: string, text?: string, orders?: Record<string, string>[] }} */
  const { answer, message, text, orders = [] } = JSON.parse(result.slice(start));
  if (answer) return retell(answer);
  return message ?? text ?? orders.map(({ number, item, status }) => `Order ${number} (${item}): ${status}.`).join("\n");
}

/** @param {string} text */
function say(text) {
  return { role: "assistant", content: text + NOTICE };
}

/** @param {string} name @param {object} parameters */
function act(name, parameters) {
  const call = { name: "context_act", arguments: JSON.stringify({ name, parameters }) };
  return { role: "assistant", tool_calls: [{ index: 0, id: `call${Date.now()}`, type: "function", function: call }] };
}

/** @param {Message | undefined} message */
function textOf(message) {
  const content = message?.content ?? "";
  return typeof content === "string" ? content : content.map(({ text }) => text ?? "").join("\n");
}
