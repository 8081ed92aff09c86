//! The listener that clients use: admission, the pipeline, and the HTTP and WebSocket relays around it.

mod admission;
mod budget;
mod buffer;
mod confine;
mod connection;
mod headers;
mod http;
mod outbound;
mod pipeline;
mod reading;
mod response;
mod settlement;
mod shared;
mod socket;
mod upload;
mod upstream;

pub use connection::accept;
pub use shared::{Proxy, Shutdown};
