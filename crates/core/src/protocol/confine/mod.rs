//! Confines a user's client to its own conversations: what it may send, and what it may get.
//!
//! A key or an id that is not the user's own is never refused. It gets the user's tag, and so names
//! something of theirs or nothing. Another's conversation therefore looks like one that does not exist.

pub mod lists;
pub mod openai;
pub mod overviews;
pub mod replies;
pub mod routes;
pub mod stored;
pub mod summaries;
pub mod table;
pub mod view;

#[cfg(test)]
mod tests;
