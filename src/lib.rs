//! A reverse proxy that tells an OpenClaw agent who it is talking to, without telling it who they are.
//!
//! The product is the `context-proxy` command, and [`main`] is all that this library offers.
//! `docs/architecture.md` is the map of the rest. A module imports only from those below it there.

// Starting, reloading and draining.
mod cli;
mod server;

// The doors, each of which turns its wire format into a question for the enricher.
mod admin;
mod broker;
mod plugin;
mod proxy;

// The enricher, and what it draws on.
mod config;
mod enrich;
mod sources;
mod telemetry;
mod tls;
mod web;
mod workers;

// Pure: no I/O, and the time is an argument.
mod context;
mod json;
mod markup;
mod pattern;
mod protocol;
mod scrub;
mod websocket;
mod work;

#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod properties;

pub use cli::main;
