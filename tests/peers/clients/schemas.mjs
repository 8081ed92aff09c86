// The parameter schemas of an installed gateway's methods.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

/**
 * Pairs of a name, such as `ChatSend`, and its JSON schema.
 * @param {string} dist
 */
export async function readSchemas(dist) {
  /** @param {string} name */
  const source = (name) => readFileSync(join(dist, name), "utf8");
  const candidates = readdirSync(dist).filter((name) => /^(src|client)-.*\.m?js$/.test(name));
  const file = candidates.find((name) => source(name).includes("validateChatSendParams =")) ?? "";
  const exported = await import(join(dist, file));
  // The bundler shortens exported names, and its `export` statement maps them back.
  const aliases = [...source(file).matchAll(/\bvalidate(\w+)Params as ([\w$]+)/g)];
  return aliases.map(([, name, alias]) => [name, exported[alias].schema]);
}
