// Finds the methods of an installed gateway that could start a turn: DIST_FOLDER
//
// It looks in two ways. A method's schema may have a `message`, and its handler may lead, through the
// functions that it calls, to one of those that start a run.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { readSchemas } from "./schemas.mjs";

const STARTS_A_RUN = /^(agentCommand(From\w+)?|dispatchInboundMessage\w*|handleChatSend\w*)$/;
// In a table of handlers every key is a method. Elsewhere only a key with a dot is taken for one.
const ANY_HANDLER_KEY = /(?:^\t|(?<=Handlers = \{ ))"?([a-z][\w.-]*)"?: /m;
const DOTTED_HANDLER_KEY = /(?:^\t+|\{ )"(\w+\.[\w.-]+)": /m;

const dist = process.argv[2];
const modules = readdirSync(dist).filter((name) => /\.m?js$/.test(name));
/** @param {string} name */
const source = (name) => readFileSync(join(dist, name), "utf8");

/** How many parameter schemas there are, and the names of those with a `message`. */
async function schemasWithMessage() {
  const all = await readSchemas(dist);
  const withMessage = all.filter(([, schema]) => JSON.stringify(schema).includes('"message":'));
  return { schemasRead: all.length, withMessage: withMessage.map(([name]) => name) };
}

/**
 * The functions and handlers in the gateway's server code, each with the names that it mentions.
 * The bundler marks each source file, and starts each top-level statement in the first column.
 */
function readDefinitions() {
  const definitions = [];
  const regions = modules.flatMap((name) => source(name).match(/^\/\/#region src\/gateway\/[^]*?^\/\/#endregion/gm) ?? []);
  for (const statement of regions.flatMap((region) => region.split(/^(?=(?:async )?function |const )/m))) {
    const name = statement.match(/^(?:async )?(?:function|const) ([\w$]+)/)?.[1];
    const handlerKey = /^const \w+Handlers\b/.test(statement) ? ANY_HANDLER_KEY : DOTTED_HANDLER_KEY;
    const [code, ...entries] = statement.split(handlerKey);
    definitions.push({ name, isMethod: false, mentions: mentionsIn(code) });
    for (let at = 0; at < entries.length; at += 2) {
      definitions.push({ name: entries[at], isMethod: true, mentions: mentionsIn(entries[at + 1]) });
    }
  }
  return definitions;
}

/**
 * What the code calls or is made of, and the methods whose handlers it takes from a table.
 * @param {string} code
 */
function mentionsIn(code) {
  const found = code.matchAll(/(?<![.\w])([\w$]+)\(|^(?:module\.)?([\w$]+)(?:,?$| \})|Handlers(?:\["([\w.]+)"\]|\.(\w+))/gm);
  return [...found].map((match) => match.slice(1).find(Boolean) ?? "");
}

function methodsThatStartRuns() {
  const definitions = readDefinitions();
  const leading = new Set();
  /** @param {string} name */
  const leadsToARun = (name) => STARTS_A_RUN.test(name) || leading.has(name);
  for (let known = -1; known < leading.size; ) {
    known = leading.size;
    for (const { name, mentions } of definitions) {
      if (mentions.some(leadsToARun)) leading.add(name);
    }
  }
  const methods = definitions.filter(({ name, isMethod }) => isMethod && leading.has(name));
  return [...new Set(methods.map(({ name }) => name))];
}

console.log(JSON.stringify({ ...(await schemasWithMessage()), startRuns: methodsThatStartRuns() }));
process.exit(0);
