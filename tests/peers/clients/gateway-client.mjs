// One turn and its history, through OpenClaw's reference client: URL TOKEN SESSION MESSAGE
import { GatewayClient } from "@openclaw/gateway-client";

const [url, token, sessionKey, message] = process.argv.slice(2);
const connected = Promise.withResolvers();
const replied = Promise.withResolvers();
const client = new GatewayClient({
  url,
  token,
  minProtocol: 3,
  maxProtocol: 4,
  scopes: ["operator.read", "operator.write"],
  onHelloOk: connected.resolve,
  onConnectError: connected.reject,
  onEvent: ({ event, payload }) => {
    if (event === "chat" && payload.sessionKey === sessionKey && payload.state === "final") replied.resolve(payload.message);
  },
});
client.start();
await connected.promise;
await client.request("chat.send", { sessionKey, message, idempotencyKey: crypto.randomUUID() });
const reply = await replied.promise;
const { messages } = await client.request("chat.history", { sessionKey });
console.log(JSON.stringify({ reply, messages }));
client.stop();
