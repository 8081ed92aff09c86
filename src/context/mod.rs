//! What the agent is told. Pure: no I/O, and the time is an argument.

pub mod block;
pub mod instructions;
pub mod pii;
pub mod segment;
pub mod style;
pub mod tier;
pub mod token;

#[cfg(test)]
mod tests;
