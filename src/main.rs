//! A reverse proxy that tells an OpenClaw agent who it is talking to, without telling it who they are.
//!
//! This crate holds all that waits; `crates/core` holds the rest. `docs/architecture.md` is the map.

// Commands.
mod cli;
mod server;

// Listeners.
mod admin;
mod broker;
mod plugin;
mod proxy;

// Context, and the state that a reload replaces.
mod enrich;
mod gateway;
mod sources;
mod state;

// Support.
mod body;
mod config;
mod digest;
mod rate;
mod stream;
mod telemetry;
mod text;
mod tls;
mod value;
mod web;
mod workers;

/// After a burst of large messages, glibc's allocator keeps their memory. This one gives it back.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
