//! The pure core of `context-proxy`. Nothing here does I/O or reads a clock: the time is an argument.
//!
//! This is not a public interface. `docs/architecture.md` is the map.

pub mod block;
mod cost;
pub mod hide;
pub mod json;
pub mod markup;
#[cfg(any(test, feature = "properties"))]
pub mod properties;
pub mod protocol;
pub mod run;
pub mod scrub;
pub mod sql;
pub mod summary;
pub mod websocket;

/// A regular expression that is written in the source. Never for one that holds text from outside.
pub fn fixed<T>(compiled: Result<T, regex::Error>) -> T {
    compiled.expect("the pattern is fixed")
}
