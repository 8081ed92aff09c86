//! What all connections share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use arc_swap::ArcSwap;
use proxy_core::protocol::hello::Hello;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::admission::Credentials;
use super::budget::Budget;
use super::known::Known;
use super::outbound::OutboundSupport;
use super::places::Places;
use crate::state::LiveState;
use crate::telemetry::Telemetry;

/// A connection that has been quiet for less than this may be about to start a turn.
pub const IDLE_AFTER: Duration = Duration::from_secs(5);

pub struct Proxy {
    pub budget: Arc<Budget>,
    pub(super) state: LiveState,
    pub(super) credentials: Credentials,
    pub(super) outbound: OutboundSupport,
    pub(super) known: Known,
    pub(super) places: Places,
    pub(super) accepted: AtomicU64,
    pub(super) telemetry: Arc<Telemetry>,
    pub(super) shutdown: Shutdown,
    last_hello: ArcSwap<Hello>,
}

#[derive(Clone, Default)]
pub struct Shutdown {
    /// Clients' connections, which a drain waits for.
    pub connections: TaskTracker,
    pub draining: CancellationToken,
    /// Cancelled when the drain's deadline has passed.
    pub out_of_time: CancellationToken,
}

impl Proxy {
    pub fn new(state: LiveState, telemetry: Arc<Telemetry>, shutdown: Shutdown) -> Self {
        let limit = state.load().config.limits.buffered_bytes;
        Self {
            budget: Arc::new(Budget::new(limit, telemetry.metrics.buffered_bytes.clone())),
            state,
            credentials: Credentials::default(),
            outbound: OutboundSupport::default(),
            known: Known::default(),
            places: Places::default(),
            accepted: AtomicU64::new(0),
            telemetry,
            shutdown,
            last_hello: ArcSwap::default(),
        }
    }

    /// A gateway greets every socket alike until it restarts, so they keep one copy between them.
    pub(super) fn share(&self, hello: Hello) -> Arc<Hello> {
        let last = self.last_hello.load_full();
        if *last == hello {
            return last;
        }
        let hello = Arc::new(hello);
        self.last_hello.store(hello.clone());
        hello
    }
}
