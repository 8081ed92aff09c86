// Prints each file and table of a gateway's state folder that holds some words, plainly or compressed, but for its logs: FOLDER WORDS
import { readFileSync, readdirSync } from "node:fs";
import { join, relative } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { gunzipSync, zstdDecompressSync } from "node:zlib";

const [folder, words] = process.argv.slice(2);
const unpackers = { "28b52ffd": zstdDecompressSync, "1f8b0800": gunzipSync };

function holds(value) {
  const bytes = Buffer.from(value instanceof Uint8Array ? value : String(value));
  const unpack = unpackers[bytes.subarray(0, 4).toString("hex")];
  return (unpack ? unpack(bytes) : bytes).includes(words);
}

function tablesWithWords(file) {
  const database = new DatabaseSync(file, { readOnly: true, timeout: 5000 });
  const tables = database.prepare("SELECT name FROM sqlite_schema WHERE type = 'table' AND sql NOT LIKE 'CREATE VIRTUAL%'").all();
  const rows = (name) => database.prepare(`SELECT * FROM "${name}"`, { readBigInts: true }).all();
  return tables.map(({ name }) => name).filter((name) => rows(name).flatMap(Object.values).some(holds));
}

const places = [];
for (const entry of readdirSync(folder, { recursive: true, withFileTypes: true })) {
  if (!entry.isFile() || entry.name.endsWith(".log")) continue;
  const file = join(entry.parentPath, entry.name);
  const name = relative(folder, file);
  try {
    if (name.includes(words) || holds(readFileSync(file))) places.push(name);
  } catch (error) {
    // The gateway is running, and its temporary files come and go.
    if (error.code !== "ENOENT") throw error;
  }
  if (/(?:openclaw|agent|conversations)\.sqlite$/.test(name)) places.push(...tablesWithWords(file));
}
console.log(JSON.stringify(places));
