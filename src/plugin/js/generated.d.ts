// `context-proxy plugin FOLDER` writes generated.js from the proxy's own tables. See ../package.rs.

export const version: string;
export const defaultUrl: string;
export const provenanceName: string;
export const blockPattern: string;
export const ticketPattern: string;
export const systemTriggers: string[];
export const scheduledKeys: string[];
export const attachName: string;
export const relaySource: string;
export const ledgerFailed: string;
export const noChannel: string;
export const accountsFolder: string;
export const tools: { name: string; description: string; parameters: object }[];
