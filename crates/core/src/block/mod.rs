//! What the agent is told. Pure: no I/O, and the time is an argument.

pub mod account;
mod account_id;
pub mod column;
mod facts;
pub mod field;
pub mod instructions;
pub mod label;
pub(crate) mod letters;
mod locale;
pub mod medium;
pub mod opacity;
pub mod pii;
mod profile;
mod rules;
pub mod segment;
pub mod style;
pub mod tier;
mod time;

pub use account_id::AccountId;
pub use facts::{Facts, Value};
pub use letters::snake_case;
pub use medium::Medium;
pub use profile::{Block, Profile};
pub use rules::{BlockRules, Derived};

#[cfg(test)]
mod tests;
