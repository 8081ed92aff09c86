// Drives the example shop as two customers, and prints what they saw: CHROMIUM URL PICTURE
import { readFile } from "node:fs/promises";

import { chromium } from "playwright-core";

const [executablePath, url, picture] = process.argv.slice(2);
const MARKUP = '<img src=x onerror="document.title=1"> <b>bold</b>';
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
const bearers = new Set();

async function signIn(email) {
  const page = await browser.newPage({ viewport: { width: 960, height: 560 } });
  page.setDefaultTimeout(180_000);
  page.on("request", (request) => bearers.add(request.headers().authorization));
  page.on("dialog", (dialog) => dialog.accept());
  await page.goto(url);
  await page.getByLabel("Email").fill(email);
  await page.getByLabel("Password").fill("a long password");
  await page.getByRole("button", { name: "Sign in" }).click();
  await idle(page);
  return page;
}

const idle = (page) => page.locator("#chat button:enabled").waitFor();
const chat = (page) => page.locator("[role=log] p").allTextContents();
const orders = async (page) => (await page.locator("#orders").innerText()).replaceAll("\t", ": ");
const unshipped = async (page) => (await orders(page)).match(/(\d+): Cast-iron/)[1];

async function ask(page, message) {
  await page.getByLabel("Message").fill(message);
  await page.getByRole("button", { name: "Send" }).click();
  await idle(page);
  return (await chat(page)).at(-1);
}

async function reloaded(page) {
  await page.reload();
  await idle(page);
  return chat(page);
}

try {
  const seen = {};
  const first = await signIn("first@example.com");
  const second = await signIn("second@example.com");
  [seen.list, seen.echo] = await Promise.all([ask(first, "Where are my orders?"), ask(second, `quokka ${MARKUP}`)]);
  seen.ownCancelled = await ask(first, `Please cancel order ${await unshipped(first)}.`);
  await first.locator("#orders").getByText("cancelled").waitFor();
  await first.screenshot({ path: picture });
  seen.othersCancelled = await ask(first, `Cancel order ${await unshipped(second)}.`);

  seen.chats = [await chat(first), await chat(second)];
  seen.reloadedChats = [await reloaded(first), await reloaded(second)];
  seen.orders = [await orders(first), await orders(second)];
  seen.elements = await second.locator("[role=log] p *").count();

  seen.freeTurns = [await ask(first, "fourth"), await ask(first, "fifth"), await ask(first, "sixth")];
  await first.getByRole("button", { name: "Get the paid plan" }).click();
  await first.getByText("on the paid plan").waitFor();
  seen.paidTurn = await ask(first, "seventh");
  await first.getByRole("button", { name: "Link Telegram" }).click();
  seen.linkCommand = (await first.getByText("/link").innerText()).match(/\/link \w+/)[0];

  const [download] = await Promise.all([second.waitForEvent("download"), second.getByText("Download my data").click()]);
  seen.exported = JSON.parse(await readFile(await download.path(), "utf8"));
  await second.getByRole("button", { name: "Delete my account" }).click();
  await second.getByRole("button", { name: "Sign in" }).waitFor();
  seen.chatOfNewAccount = await chat(await signIn("second@example.com"));
  seen.lastChat = await reloaded(first);
  seen.bearers = [...bearers].filter(Boolean);
  console.log(JSON.stringify(seen));
} finally {
  await browser.close();
}
