// The benchmark's baseline: the proxy's job, done the obvious way. PORT GATEWAY_PORT DATABASE_URL
import pg from "pg";
import { WebSocket, WebSocketServer } from "ws";

const [port, gatewayPort, connectionString] = process.argv.slice(2);
const pool = new pg.Pool({ connectionString, max: 8, idleTimeoutMillis: 0 });
const query = `
  SELECT a.id, a.created_at, u.wallet_address, u.communication_style,
         (SELECT COUNT(*) FROM charge_receipts WHERE billing_account_id = a.id) AS interactions
  FROM billing_accounts a JOIN users u ON u.id = a.owner_user_id WHERE a.id = $1`;

async function enrich(text) {
  const frame = JSON.parse(text);
  if (frame.method !== "agent") return text;
  const values = [frame.params.outboundHeaders["x-litellm-end-user-id"]];
  // A query with a name is prepared once on each connection.
  const [row] = (await pool.query({ name: "account", text: query, values })).rows;
  const meets = (count, days) => row.interactions >= count && Date.now() - row.created_at >= days * 86_400_000;
  const tier = meets(100, 30) ? "established" : meets(10, 7) ? "active" : "new_user";
  frame.params.message = `<user-context>
  user_id: ${row.id}
  trust_tier: ${tier}
  member_since: ${row.created_at.toISOString().slice(0, 7)}
  communication_style: ${row.communication_style}
  medium: webapp
</user-context>

${frame.params.message.replace(/<user-context>.*?<\/user-context>/gs, "")}`;
  return JSON.stringify(frame);
}

new WebSocketServer({ host: "127.0.0.1", port: Number(port) }).on("connection", (client) => {
  const gateway = new WebSocket(`ws://127.0.0.1:${gatewayPort}`, { perMessageDeflate: false });
  let inOrder = new Promise((resolve) => gateway.on("open", resolve));
  client.on("message", (data) => (inOrder = inOrder.then(async () => gateway.send(await enrich(data.toString())))));
  gateway.on("message", (data, binary) => client.send(data, { binary }));
  client.on("close", () => gateway.close()).on("error", () => {});
  gateway.on("close", () => client.close()).on("error", () => {});
});
