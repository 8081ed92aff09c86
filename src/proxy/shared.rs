//! What all connections share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::admission::Credentials;
use super::budget::Budget;
use super::confine::Views;
use super::outbound::OutboundSupport;
use crate::state::LiveState;
use crate::telemetry::Telemetry;

/// A connection that has been quiet for less than this may be about to start a turn.
pub const IDLE_AFTER: Duration = Duration::from_secs(5);

pub struct Proxy {
    pub budget: Arc<Budget>,
    pub(super) state: LiveState,
    pub(super) credentials: Credentials,
    pub(super) outbound: OutboundSupport,
    pub(super) views: Views,
    pub(super) accepted: AtomicU64,
    pub(super) telemetry: Arc<Telemetry>,
    pub(super) shutdown: Shutdown,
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
            views: Views::default(),
            accepted: AtomicU64::new(0),
            telemetry,
            shutdown,
        }
    }
}
