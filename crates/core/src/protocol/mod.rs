//! Understands a client's message as the gateway will: whether it starts a user's turn, whose, and
//! where the context goes. [`socket`] and [`openai`] are the two wire formats; both give a
//! [`request::Request`].

pub mod browser;
pub mod caller;
pub mod commands;
pub mod confine;
mod disarm;
pub mod headers;
pub mod hello;
mod members;
pub mod methods;
pub mod openai;
pub mod other_sockets;
pub mod outcome;
pub mod reference;
pub mod refusal;
pub mod reply;
pub mod request;
mod slot;
pub mod socket;
mod text;
mod turn;

#[cfg(test)]
mod tests;
