//! The pipeline's step between identifying a caller and rendering their block: it keeps a user's
//! client to its own conversations, and a backend's turn out of another account's.

pub mod agents;
mod ask;
mod keys;
pub mod lists;
mod own_rows;
pub mod request;
pub mod route;
mod summaries;
