// The chat widget. It talks to the proxy with the customer's JWT, and holds no other secret.

// Every customer uses this key, and the proxy gives each a conversation of their own.
const CONVERSATION = "agent:main:support";

/** @typedef {{ role: string, content: string | { type: string, text?: string }[] }} StoredMessage */

/**
 * @param {Element} root It holds a log and a form.
 * @param {() => Promise<{ proxy: string, token: string }>} getAccess
 * @param {() => void} onReply
 */
export async function startChat(root, getAccess, onReply) {
  const log = /** @type {Element} */ (root.querySelector("[role=log]"));
  const form = /** @type {HTMLFormElement} */ (root.querySelector("form"));
  const button = /** @type {HTMLButtonElement} */ (form.querySelector("button"));

  /** @param {string} path @param {object} [body] */
  async function call(path, body) {
    const { proxy, token } = await getAccess();
    const headers = {
      authorization: `Bearer ${token}`,
      "content-type": "application/json",
      "x-openclaw-session-key": CONVERSATION,
    };
    return fetch(proxy + path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
  }

  /** @param {string} role @param {string} text */
  function show(role, text) {
    // Never `innerHTML`: a model can be talked into writing anything.
    const bubble = Object.assign(document.createElement("p"), { className: role, textContent: text });
    log.append(bubble);
    log.scrollTop = log.scrollHeight;
    return bubble;
  }

  /** @param {() => Promise<void>} work */
  async function whileBusy(work) {
    button.disabled = true;
    await work().catch((error) => show("error", error.message));
    button.disabled = false;
  }

  async function showHistory() {
    const response = await call(`/sessions/${CONVERSATION}/history`);
    if (response.status === 404) return;
    /** @type {{ messages: StoredMessage[] }} */
    const { messages } = await (await checked(response)).json();
    for (const { role, content } of messages) {
      const text = typeof content === "string" ? content : content.map((part) => part.text ?? "").join("");
      if (text && ["user", "assistant"].includes(role)) show(role, text);
    }
  }

  async function send() {
    const content = String(new FormData(form).get("message"));
    form.reset();
    show("user", content);
    const turn = { model: "openclaw", stream: true, messages: [{ role: "user", content }] };
    const response = await checked(await call("/v1/chat/completions", turn));
    const reply = show("assistant", "");
    for await (const { error, choices } of eventsOf(response)) {
      if (error) throw new Error(error.message);
      reply.append(choices[0]?.delta.content ?? "");
      log.scrollTop = log.scrollHeight;
    }
    onReply();
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    whileBusy(send);
  });
  await whileBusy(showHistory);
}

/** @param {Response} response */
async function checked(response) {
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

/**
 * The JSON of each server-sent event. OpenAI's SDK does this too, with the JWT as its `apiKey`.
 * @param {Response} response
 */
async function* eventsOf(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader?.read(); read?.value; read = await reader?.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines.filter((it) => it.startsWith("data: {"))) yield JSON.parse(line.slice("data: ".length));
  }
}
