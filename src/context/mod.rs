//! What the agent is told. Pure: no I/O, and the time is an argument.

pub mod account;
pub mod block;
pub mod column;
mod facts;
pub mod field;
pub mod instructions;
pub mod label;
pub mod medium;
pub mod pii;
mod rules;
pub mod segment;
pub mod style;
pub mod ticket;
pub mod tier;
pub mod token;

pub use facts::{Facts, Value};
pub use rules::{BlockRules, Derived};

#[cfg(test)]
mod field_tests;
#[cfg(test)]
mod tests;
