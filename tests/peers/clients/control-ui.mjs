// Sends a message in the gateway's own UI, reloads, and prints the page: CHROMIUM URL MESSAGE SCREENSHOT [ACCOUNT]
import { chromium } from "playwright-core";

const [executablePath, url, message, path, account] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
const extraHTTPHeaders = account ? { "x-litellm-end-user-id": account } : {};
const page = await browser.newPage({ viewport: { width: 1200, height: 700 }, extraHTTPHeaders });
page.setDefaultTimeout(120_000);
// The page may ask for fonts or updates. Only the proxy is to be reached.
await page.route((to) => to.hostname !== "127.0.0.1", (route) => route.abort());
let frames = "";
page.on("websocket", (socket) => socket.on("framereceived", ({ payload }) => (frames += payload)));
const shows = (text) => page.locator(".chat-thread").getByText(text).first().waitFor();
try {
  await page.goto(url);
  const isNew = new URL(url).pathname === "/new";
  if (!isNew) await page.getByText("Type a message below").waitFor();
  await page.locator("textarea:enabled").last().fill(message);
  await page.getByRole("button", { name: isNew ? "Start session" : "Send message" }).last().click();
  await shows("mock reply");
  await page.reload();
  await shows("mock reply");
  await shows(message);
  console.log(JSON.stringify({ page: await page.locator("body").innerText(), frames }));
} finally {
  await page.screenshot({ path });
  await browser.close();
}
