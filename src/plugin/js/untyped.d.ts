// The gateway ships this part of its SDK with no types.

declare module "openclaw/plugin-sdk/session-transcript-runtime" {
  type Transcript = { agentId: string; sessionKey: string; sessionId: string };
  export function readVisibleSessionTranscriptMessageEntries(of: Transcript): Promise<{ message: object }[]>;
  export function appendSessionTranscriptMessageByIdentity(to: Transcript & { message: object }): Promise<unknown>;
}
