// One turn on each endpoint through OpenAI's SDK, with no header of the proxy's: URL TOKEN MESSAGE USER [JWT]
import OpenAI from "openai";

const [baseURL, apiKey, message, user, jwt] = process.argv.slice(2);
const client = new OpenAI({ baseURL, apiKey, defaultHeaders: jwt ? { "x-user-token": jwt } : {} });
const model = "openclaw";

const chat = await client.chat.completions
  .create({ model, user, messages: [{ role: "user", content: `${message}-chat` }] })
  .then((completion) => completion.choices[0].message.content)
  .catch((error) => error.message);
const responses = await client.responses
  .create({ model, user, input: `${message}-responses` })
  .then((response) => response.output_text)
  .catch((error) => error.message);
console.log(JSON.stringify({ chat, responses }));
