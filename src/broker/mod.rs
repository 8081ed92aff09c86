//! The broker: lets the agent pull context. HTTP, MCP and the plugin offer the same table of
//! [`tools`], and every call passes through [`Broker::perform`], which checks, acts and audits.

mod act;
mod answer;
mod discord;
mod http;
mod mcp;
mod permitted;
mod pull;
mod service;
pub mod tools;

pub use http::router;
pub use service::{Broker, KnownRun};
