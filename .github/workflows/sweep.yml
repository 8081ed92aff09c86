# Runs the sweep against the gateway's latest release, which may share more between users than the pinned one.
name: sweep

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  latest-gateway:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: {node-version: 24, check-latest: true}
      - name: Install the manifest's Rust
        run: rustup default "$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)"
      - name: Pin the latest gateway
        working-directory: tests/peers/gateway-new
        run: npm install --package-lock-only --legacy-peer-deps --save-exact openclaw@latest
      - name: Install the peers
        run: scripts/peers ip node gateway-new clients
      - name: Sweep
        # Only root may make the network in which the gateway reaches nothing but loopback.
        run: sudo --preserve-env env "PATH=$PATH" cargo test --locked --features live --test suite -- live::sweep --nocapture
