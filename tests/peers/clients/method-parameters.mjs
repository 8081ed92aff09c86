// Prints the parameters of each schema of an installed gateway, by its name in lower case: DIST_FOLDER
import { readSchemas } from "./schemas.mjs";

const parameters = (schema) => [...Object.keys(schema.properties ?? {}), ...(schema.anyOf ?? []).flatMap(parameters)];
const schemas = await readSchemas(process.argv[2]);
const byName = schemas.map(([name, schema]) => [name.toLowerCase(), parameters(schema)]);
process.stdout.write(JSON.stringify(Object.fromEntries(byName)), () => process.exit(0));
