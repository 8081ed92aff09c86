// `context-proxy plugin FOLDER` writes generated.js from the proxy's own tables. See ../package.rs.

export const version: string;
export const defaultUrl: string;
export const names: { block: string; segment: string; provenance: string };
export const fields: string[];
/** What stands before and after a ticket's own characters. Neither is special in a pattern. */
export const ticket: { opening: string; closing: string };
/** For an ASCII character, all that read as it, in the form that stands between `[` and `]`. */
export const lookAlikes: Record<string, string>;
export const invisible: string;
export const tools: { name: string; description: string; parameters: object }[];
export const systemTriggers: string[];
