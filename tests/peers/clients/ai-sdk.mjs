// Streams turns through Vercel's AI SDK, as prisma-authjs.toml says to: URL TOKEN ACCOUNT (PROMPT CHAT)...
import { createOpenAI } from "@ai-sdk/openai";
import { streamText } from "ai";

const [baseURL, apiKey, account, ...turns] = process.argv.slice(2);
const openai = createOpenAI({ baseURL, apiKey, headers: { "x-user-id": account } });
const replies = [];
while (turns.length > 0) {
  const [prompt, chatId] = turns.splice(0, 2);
  const result = streamText({ model: openai.chat("openclaw"), prompt, providerOptions: { openai: { user: chatId } } });
  replies.push(await result.text);
}
console.log(JSON.stringify(replies));
