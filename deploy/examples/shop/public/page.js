// The shop's own page: signing in, orders and the account.

import { startChat } from "./chat.js";

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @param {string} path @param {object} [body] */
async function api(path, body) {
  const request = body && { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, request);
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.text);
  return answer;
}

/** @param {string} selector @param {string} type @param {() => Promise<unknown>} handle */
function on(selector, type, handle) {
  find(selector).addEventListener(type, (event) => {
    event.preventDefault();
    handle().catch((error) => find("#notice").replaceChildren(error.message));
  });
}

async function showAccount() {
  const { email, plan, orders } = await api("account");
  find("#account").textContent = `${email}, on the ${plan} plan`;
  find("#upgrade").hidden = plan === "paid";
  const table = /** @type {HTMLTableElement} */ (find("#orders"));
  table.replaceChildren();
  for (const { number, item, status } of orders) {
    const row = table.insertRow();
    for (const text of [`Order ${number}`, item, status]) row.insertCell().textContent = text;
  }
}

on("#sign-in", "submit", async () => {
  await api("sign-in", Object.fromEntries(new FormData(/** @type {HTMLFormElement} */ (find("#sign-in")))));
  location.reload();
});

on("#upgrade", "click", () => api("upgrade", {}).then(showAccount));

on("#link", "click", async () => {
  const { code, bot } = await api("link-code", {});
  const link = bot && Object.assign(document.createElement("a"), { href: `https://t.me/${bot}?start=${code}`, text: "Open it." });
  find("#notice").replaceChildren(`Send /link ${code} to the shop's bot within ten minutes. `, link ?? "");
});

on("#forget", "click", async () => {
  if (!confirm("Delete your account, your orders and all of your chats?")) return;
  find("#notice").textContent = "Deleting…";
  await api("forget", {});
  location.reload();
});

on("#sign-out", "click", () => api("sign-out", {}).then(() => location.reload()));

try {
  await showAccount();
  find("main").hidden = false;
  startChat(find("#chat"), () => api("chat"), showAccount);
} catch {
  find("#sign-in").hidden = false;
}
