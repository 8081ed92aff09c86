# The gateway and its proxy in one network namespace. See docs/deployment.md.
name: openclaw

x-hardened: &hardened
  restart: always
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Holds the namespace and the name that the app dials: ws://openclaw:18700. If the gateway held it,
  # its restart would leave the proxy in a dead one.
  openclaw:
    <<: *hardened
    image: registry.k8s.io/pause:3.10
    networks: [agent]

  gateway:
    <<: *hardened
    image: ${OPENCLAW_IMAGE:-ghcr.io/openclaw/openclaw:2026.9.6}
    # Discord, Slack and most other channels are separate packages. With read-only settings the gateway
    # installs none, so each is installed once against settings that are then thrown away.
    command:
      - sh
      - -ec
      - |
        for spec in $${GATEWAY_PLUGINS:-}; do
          grep -sqxF "$$spec" "$$HOME/installed-plugins" && continue
          OPENCLAW_CONFIG_READONLY=0 OPENCLAW_CONFIG_PATH=/tmp/install.json \
            node openclaw.mjs plugins install "$$spec" --force --accept-capabilities
          echo "$$spec" >>"$$HOME/installed-plugins"
        done
        exec node openclaw.mjs gateway --bind loopback --port 18789
    network_mode: service:openclaw
    depends_on: [openclaw]
    environment:
      OPENCLAW_CONFIG_PATH: /etc/openclaw/openclaw.json
      OPENCLAW_CONFIG_READONLY: "1"
      # Without this it keeps media beside its configuration, which is read-only.
      OPENCLAW_STATE_DIR: /home/node/.openclaw
      OPENCLAW_GATEWAY_TOKEN: ${OPENCLAW_GATEWAY_TOKEN:?set it in .env}
      GATEWAY_PLUGINS:
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:
    volumes:
      - ./openclaw.json:/etc/openclaw/openclaw.json:ro
      - home:/home/node
    tmpfs: [/tmp]
    healthcheck:
      test:
        - CMD
        - node
        - -e
        - fetch('http://127.0.0.1:18789/startupz').then(r => r.json()).then(s => process.exit(Number(!s.ok)))
      interval: 10s
      timeout: 5s
      start_period: 5m
    # The gateway's own drain, for runs that did not cross the proxy.
    stop_grace_period: 330s

  proxy:
    <<: *hardened
    image: context-proxy:0.1.0
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    network_mode: service:openclaw
    # Compose stops in the reverse order, so the gateway outlives the proxy's drain.
    depends_on:
      openclaw: {condition: service_started}
      gateway: {condition: service_healthy}
    environment:
      DATABASE_URL: ${DATABASE_URL:?set it in .env}
    volumes:
      # A folder, because a file's mount goes stale when an editor replaces the file.
      - ./proxy:/etc/context-proxy:ro
    # Longer than limits.drain, 610 s.
    stop_grace_period: 620s

networks:
  # The backend joins this with `ipv4_address: 172.30.87.10`, the address in gateway.local_peers.
  agent:
    name: openclaw-agent
    ipam:
      config:
        - subnet: 172.30.87.0/24
          gateway: 172.30.87.1
          # Keeps Docker from giving the backend's address to another container.
          ip_range: 172.30.87.128/25

volumes:
  home:
