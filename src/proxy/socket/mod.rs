//! Relays one WebSocket.
//!
//! One task polls both halves, each of which stops only for its own reasons: [`requests`] for a look-up
//! or a slow gateway, [`replies`] for a slow client. So a look-up never stalls a stream. All that they
//! share is the [`session`].

mod calls;
mod detached;
mod ending;
mod outbox;
mod relay;
mod replies;
mod requests;
mod session;
mod side;
mod trials;
mod upgrade;

pub use upgrade::{is_upgrade, upgrade};
