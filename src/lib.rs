//! A reverse proxy that tells an OpenClaw agent who it is talking to, without telling it who they are.
//!
//! The product is the `context-proxy` command, and [`main`] is all that this library offers.
//! `docs/architecture.md` is the map of the rest.

// Pure: no I/O, and the time is an argument.
mod context;
mod pattern;
mod protocol;
mod scrub;
mod websocket;

// The one pipeline, and what it draws on.
mod app;
mod config;
mod pipeline;
mod sources;
mod telemetry;

// The edges.
mod broker;
mod cli;
mod proxy;
mod server;
mod tls;

#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod laws;

pub use cli::main;
