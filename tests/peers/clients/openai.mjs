// Streams a turn from each endpoint through OpenAI's SDK: URL TOKEN ACCOUNT MESSAGE
import OpenAI from "openai";

const [baseURL, apiKey, account, message] = process.argv.slice(2);
const as = (id) => new OpenAI({ baseURL, apiKey, defaultHeaders: { "x-litellm-end-user-id": id } });
const model = "openclaw";
const result = { chat: "", responses: "" };

const messages = [{ role: "user", content: `${message}-chat` }];
for await (const chunk of await as(account).chat.completions.create({ model, messages, stream: true })) {
  result.chat += chunk.choices[0]?.delta.content ?? "";
}
for await (const event of await as(account).responses.create({ model, input: `${message}-responses`, stream: true })) {
  if (event.type === "response.output_text.delta") result.responses += event.delta;
}
result.refusal = await as("nobody")
  .chat.completions.create({ model, messages })
  .catch((error) => error.message);
console.log(JSON.stringify(result));
