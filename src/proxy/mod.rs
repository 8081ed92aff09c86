//! The listener that clients use: admission, the pipeline, and the HTTP and WebSocket relays around it.

mod admission;
mod browser;
mod budget;
mod buffer;
mod client;
mod confine;
mod connection;
mod cors;
mod headers;
mod http;
mod known;
mod outbound;
mod pipeline;
mod places;
mod reading;
mod response;
mod role;
mod scope;
mod settlement;
mod shared;
mod socket;
mod upload;
mod upstream;

pub use connection::accept;
pub use shared::{Proxy, Shutdown};
