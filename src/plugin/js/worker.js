// Has one text after another cleaned, while the gateway's own thread waits.

import { parentPort } from "node:worker_threads";

import { ProxyClient } from "./proxy.js";

parentPort?.on("message", async ({ url, secret, text, port, done }) => {
  const asking = new ProxyClient({ url, secret }).call("/v1/texts", { text });
  port.postMessage(await asking.catch(() => undefined));
  Atomics.store(done, 0, 1);
  Atomics.notify(done, 0);
});
