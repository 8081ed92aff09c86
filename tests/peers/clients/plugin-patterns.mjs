// Prints what the plugin in FOLDER leaves of each text in a JSON list:  node plugin-patterns.mjs FOLDER FILE
import { readFileSync } from "node:fs";
import { join } from "node:path";

const [folder, file] = process.argv.slice(2);
const { replacements } = await import(join(folder, "patterns.js"));
const scrub = (text) => replacements.reduce((left, { from, to }) => left.replace(from, to), text);
console.log(JSON.stringify(JSON.parse(readFileSync(file, "utf8")).map(scrub)));
