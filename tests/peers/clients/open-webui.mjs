// Two users sign in to Open WebUI and chat, each in a browser context of their own: CHROMIUM URL MARKER SCREENSHOT
// Prints each one's id and what their page shows.
import { chromium } from "playwright-core";

const [executablePath, baseURL, marker, path] = process.argv.slice(2);
const password = "a password for this test";
const people = ["pat", "sam"].map((name) => ({ name, email: `${name}@example.com`, password, role: "user" }));

async function create(route, person, token) {
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const response = await fetch(`${baseURL}/api/v1/auths/${route}`, { method: "POST", headers, body: JSON.stringify(person) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function chat(page, { name, email }) {
  page.setDefaultTimeout(120_000);
  // The page may ask for fonts or updates. Only Open WebUI is to be reached.
  await page.route((to) => to.origin !== baseURL, (route) => route.abort());
  const news = page.getByRole("button", { name: "Okay, Let's Go!" });
  await page.addLocatorHandler(news, () => news.click());
  await page.goto(`${baseURL}/auth`);
  await page.locator("input[type=email]").fill(email);
  await page.locator("input[type=password]").fill(password);
  await page.locator("button[type=submit]").click();
  for (const [index, turn] of ["first", "second"].entries()) {
    await page.locator("#chat-input").fill(`${marker}-${name}-${turn}`);
    await page.locator("#send-message-button").click();
    await page.locator(".chat-assistant").nth(index).getByText("mock reply").waitFor();
    await page.getByRole("button", { name: "Good Response" }).nth(index).waitFor({ state: "attached" });
  }
  await page.reload();
  await page.getByText(`${marker}-${name}-second`).first().waitFor();
  return page.locator("body").innerText();
}

// The first to sign up is the admin.
const admin = await create("signup", people[0]);
const ids = [admin.id, (await create("add", people[1], admin.token)).id];
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
const seen = {};
try {
  for (const [index, person] of people.entries()) {
    const page = await browser.newPage({ viewport: { width: 1200, height: 700 } });
    const shown = await chat(page, person).finally(() => page.screenshot({ path }));
    seen[person.name] = { id: ids[index], shown };
  }
} finally {
  await browser.close();
}
console.log(JSON.stringify(seen));
