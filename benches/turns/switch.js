// Stands in for the plugin's entry, so that one gateway can take turns with the plugin and without.

import plugin from "./plugin.js";

/** The gateway loads this module twice. */
const bench = (globalThis.bench ??= { isOn: true });

const whenOn =
  (hook, otherwise = () => undefined) =>
  (...values) =>
    (bench.isOn ? hook : otherwise)(...values);

export default {
  id: plugin.id,
  register(api) {
    api.registerGatewayMethod("bench.switch", ({ params, respond }) => {
      bench.isOn = params.isOn;
      respond(true, { hasBlocked: globalThis.contextProxyState.worker !== undefined });
    });
    plugin.register({
      ...api,
      on: (name, hook, options) => api.on(name, whenOn(hook), options),
      registerHook: (name, hook, options) => api.registerHook(name, whenOn(hook), options),
      registerTextTransforms: ({ input: [{ from, to }] }) =>
        api.registerTextTransforms({ input: [{ from, to: whenOn(to, (text) => text) }] }),
    });
  },
};
