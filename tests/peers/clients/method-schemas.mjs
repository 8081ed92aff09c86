// Prints each schema of an installed gateway's methods, by its name in lower case: DIST_FOLDER
import { readSchemas } from "./schemas.mjs";

const schemas = await readSchemas(process.argv[2]);
const byName = schemas.map(([name, schema]) => [name.toLowerCase(), schema]);
process.stdout.write(JSON.stringify(Object.fromEntries(byName)), () => process.exit(0));
