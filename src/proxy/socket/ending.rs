//! Why a relayed socket ended.

use std::io;

use proxy_core::websocket::Violation;

use crate::telemetry::Metrics;

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Peer {
    Client,
    Gateway,
}

#[derive(Debug)]
pub struct Ending {
    /// The side that the reason is about.
    pub peer: Peer,
    pub reason: Reason,
}

/// In a metric or a log line, each is named in snake case.
#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    #[error("it sent a close frame, which was answered")]
    Closed,
    #[error("shutting down")]
    Drained,
    #[error("it dropped the connection")]
    Dropped,
    #[error("{0}")]
    #[strum(serialize = "io_error")]
    Io(io::Error),
    #[error("it took no data for too long (limits.stall)")]
    Stalled,
    #[error(transparent)]
    Violation(Violation),
    #[error("the handshake took too long (limits.handshake)")]
    SlowHandshake,
    #[error("a message took too long to arrive (limits.upload)")]
    SlowMessage,
    #[error("it did not answer a close frame")]
    CloseUnanswered,
}

impl From<io::Error> for Reason {
    fn from(error: io::Error) -> Self {
        // This is how the kernel reports its user timeout, which `limits.stall` sets.
        match error.kind() {
            io::ErrorKind::TimedOut => Self::Stalled,
            _ => Self::Io(error),
        }
    }
}

impl Peer {
    pub fn ended(self, reason: Reason) -> Ending {
        Ending { peer: self, reason }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Client => Self::Gateway,
            Self::Gateway => Self::Client,
        }
    }
}

impl Ending {
    /// The close code and words for the client. None is made up for a client that is gone, so that
    /// the gateway sees what it would have seen without the proxy.
    pub fn close_frame(&self) -> Option<(u16, String)> {
        use Reason::*;
        let words = self.reason.to_string();
        match (self.peer, &self.reason) {
            (_, Closed) | (Peer::Client, Dropped | Io(_) | Stalled) => None,
            (_, Drained) => Some((1001, words)),
            (Peer::Client, Violation(violation)) => Some((violation.close_code(), words)),
            (Peer::Client, _) | (_, SlowHandshake) => Some((1008, words)),
            (Peer::Gateway, Dropped | Io(_)) => {
                Some((1011, "the gateway dropped the connection".into()))
            }
            (Peer::Gateway, _) => Some((1011, format!("from the gateway: {words}"))),
        }
    }

    pub fn report(&self, connection: u64, metrics: &Metrics) {
        let side: &str = self.peer.into();
        let reason: &str = (&self.reason).into();
        metrics.count_socket_ending(side, reason);
        let error = tracing::field::display(&self.reason);
        match (self.peer, &self.reason) {
            (_, Reason::Closed | Reason::Drained) => {
                tracing::debug!(connection, side, reason, "a socket ended")
            }
            (Peer::Client, _) => tracing::info!(connection, side, reason, error, "a socket ended"),
            (Peer::Gateway, _) => tracing::warn!(connection, side, reason, error, "a socket ended"),
        }
    }
}
