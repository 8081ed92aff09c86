// Prints the names of the parameter schemas in an installed gateway that have a `message`: DIST_FOLDER
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

const dist = process.argv[2];
const modules = readdirSync(dist).filter((name) => /^(src|client)-.*\.m?js$/.test(name));
const file = modules.find((name) => readFileSync(join(dist, name), "utf8").includes("validateChatSendParams ="));
const exported = await import(join(dist, file));
// The bundler shortens exported names, and its `export` statement maps them back.
const aliases = readFileSync(join(dist, file), "utf8").matchAll(/\bvalidate(\w+)Params as ([\w$]+)/g);
const validators = [...aliases].map(([, name, alias]) => [name, exported[alias]]);
const takesMessage = ([, { schema }]) => JSON.stringify(schema).includes('"message":');
console.log(JSON.stringify({ read: validators.length, names: validators.filter(takesMessage).map(([name]) => name) }));
process.exit(0);
