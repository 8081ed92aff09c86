# Adds the gateway plugin. See docs/plugin.md.
#   docker compose -f compose.yaml -f compose.plugin.yaml up -d --build
services:
  # Writes the plugin from the proxy's own image, so that the two have one version.
  plugin:
    image: context-proxy:0.1.0
    # The proxy's service builds it. Two that build one tag can fail each other.
    pull_policy: never
    command: [plugin, /plugins/context-proxy]
    # A new volume belongs to root, and the gateway loads only a plugin that is root's or its own.
    user: "0:0"
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    network_mode: none
    volumes:
      - plugins:/plugins

  gateway:
    depends_on:
      plugin: {condition: service_completed_successfully}
    environment:
      PLUGIN_SECRET: ${PLUGIN_SECRET:?set it in .env}
    volumes:
      - ./plugin/openclaw.json:/etc/openclaw/openclaw.json:ro
      - plugins:/plugins:ro

  proxy:
    environment:
      PLUGIN_SECRET: ${PLUGIN_SECRET:?set it in .env}
    volumes:
      - ./plugin/proxy:/etc/context-proxy:ro

volumes:
  plugins:
