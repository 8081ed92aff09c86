// `context-proxy plugin FOLDER` writes generated.js from the proxy's own tables. See ../package.rs.

export const version: string;
export const defaultUrl: string;
export const provenanceName: string;
export const blockPattern: string;
export const ticketPattern: string;
export const ticketStartPattern: string;
export const tagStartPattern: string;
export const keyPattern: string;
export const notPeople: string[];
export const runtimeContext: string;
export const systemTriggers: string[];
export const scheduledKeys: string[];
export const actName: string;
export const attachName: string;
export const relaySource: string;
export const unknownOrigin: string;
export const ledgerFailed: string;
export const noChannel: string;
export const accountsFolder: string;
export const tools: { name: string; description: string; parameters: object }[];
