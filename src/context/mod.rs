//! What the agent is told. Pure: no I/O, and the time is an argument.

pub mod account;
pub mod block;
mod facts;
pub mod instructions;
pub mod medium;
pub mod pii;
pub mod segment;
pub mod style;
pub mod tier;
pub mod token;

pub use facts::{Facts, Value};

#[cfg(test)]
mod tests;
