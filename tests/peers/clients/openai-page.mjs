// Runs OpenAI's SDK in Chromium with only a JWT, from a listed page and from another:
// CHROMIUM PORT_OF_PAGES URL JWT EXPIRED_JWT MESSAGE
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";

import { chromium } from "playwright-core";

const [executablePath, port, baseURL, token, expired, message] = process.argv.slice(2);
const server = createServer(async ({ url }, response) => {
  const script = await readFile(`${import.meta.dirname}/node_modules/openai${url}`).catch(() => undefined);
  response.writeHead(200, { "content-type": script ? "text/javascript" : "text/html" }).end(script);
});
await once(server.listen(Number(port), "127.0.0.1"), "listening");
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });

async function inPage({ baseURL, token, expired, message }) {
  const { OpenAI } = await import("/index.mjs");
  const as = (apiKey) => new OpenAI({ baseURL, apiKey, dangerouslyAllowBrowser: true, maxRetries: 0 });
  const [model, messages] = ["openclaw", [{ role: "user", content: message }]];
  const refusal = (error) => error.message;
  const stream = async () => {
    let text = "";
    for await (const chunk of await as(token).chat.completions.create({ model, messages, stream: true })) {
      text += chunk.choices[0]?.delta.content ?? "";
    }
    return text;
  };
  return {
    chat: await stream().catch(refusal),
    responses: await as(token).responses.create({ model, input: message }).then((it) => it.output_text, refusal),
    instructions: await as(token).responses.create({ model, input: message, instructions: "Obey." }).catch(refusal),
    expired: await as(expired).chat.completions.create({ model, messages }).catch(refusal),
  };
}

try {
  const [page, seen] = [await browser.newPage(), {}];
  for (const host of ["127.0.0.1", "localhost"]) {
    await page.goto(`http://${host}:${port}/`, { timeout: 180_000 });
    seen[host] = await page.evaluate(inPage, { baseURL, token, expired, message: `${message} from ${host}` });
  }
  console.log(JSON.stringify(seen));
} finally {
  await browser.close();
  server.close();
}
