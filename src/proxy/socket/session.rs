//! What both halves of a socket know: how far its handshake has come, which requests are out, and
//! whether it is closing.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use futures_util::FutureExt;
use proxy_core::protocol::headers::Headers;
use proxy_core::protocol::hello::Socket;
use proxy_core::protocol::methods::Expects;
use proxy_core::protocol::reply::{Interest, Reply};
use proxy_core::protocol::socket::Call;
use proxy_core::run::caller::Caller;
use tokio::time::{Sleep, sleep};

use super::calls::{Calls, Greeting};
use super::ending::{Ending, Peer, Reason};
use super::side::Side;
use super::trials::Trials;
use crate::config::Config;
use crate::proxy::admission::Admission;
use crate::proxy::scope::SocketScope;
use crate::proxy::settlement::Settlement;
use crate::proxy::shared::Proxy;
use crate::state::State;

/// How long a peer has to answer a close frame, and then to close its connection.
pub const CLOSING: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Gate {
    /// The gateway has not accepted a `connect`. Nothing is looked up.
    Shut,
    /// One request is out, and those after it wait to see whether it was a `connect` that succeeded.
    Deciding,
    Open,
    /// Nothing has shown yet whether the socket speaks the gateway's protocol or another.
    Undecided,
    /// It speaks another protocol, whose messages pass unread.
    Opaque,
}

/// What a socket's path says about its protocol. The headers are those that its turns are read with.
pub enum PathKind {
    Gateway(Headers),
    /// A built-in socket with another protocol, if this gateway has it.
    BuiltIn(Headers),
    /// One of `gateway.opaque_paths`.
    Opaque,
}

/// What a half works on while it is polled.
pub struct Link<S> {
    pub client: Side<S>,
    pub gateway: Side<S>,
    pub session: Session,
}

/// Whether a half did something that may let the other go on. An error ends the relay.
pub type Moved = Result<bool, Ending>;

pub struct Session {
    /// The number by which the log knows this socket.
    pub connection: u64,
    gate: Gate,
    socket: Arc<Socket>,
    pub scope: Arc<SocketScope>,
    calls: Calls,
    pub trials: Trials,
    /// Runs until `connect` is accepted, and again from the first close frame.
    deadline: Option<Pin<Box<Sleep>>>,
    /// Who sent the first close frame.
    closed_by: Option<Peer>,
}

impl Session {
    pub fn new(connection: u64, path: PathKind, config: &Config) -> Self {
        let (gate, headers) = match path {
            PathKind::Gateway(headers) => (Gate::Shut, headers),
            PathKind::BuiltIn(headers) => (Gate::Undecided, headers),
            PathKind::Opaque => (Gate::Opaque, Headers::default()),
        };
        let is_named = config.requests.caller.read(&headers, None, None) != Caller::Unnamed;
        Self {
            scope: Arc::new(SocketScope::new(is_named)),
            connection,
            gate,
            socket: Arc::new(Socket {
                headers,
                ..Socket::default()
            }),
            calls: Calls::default(),
            trials: Trials::default(),
            deadline: (gate == Gate::Shut).then(|| Box::pin(sleep(config.limits.handshake))),
            closed_by: None,
        }
    }

    pub fn gate(&self) -> Gate {
        self.gate
    }

    pub fn socket(&self) -> &Arc<Socket> {
        &self.socket
    }

    pub fn max_payload(&self) -> usize {
        self.socket.hello.max_payload.unwrap_or(usize::MAX)
    }

    pub fn closed_by(&self) -> Option<Peer> {
        self.closed_by
    }

    pub fn is_idle(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn admission(&self) -> Admission {
        match self.gate {
            Gate::Open => Admission::Granted,
            Gate::Shut | Gate::Deciding | Gate::Undecided | Gate::Opaque => Admission::Pending,
        }
    }

    /// An undecided socket has turned out to speak the gateway's protocol.
    pub fn expect_connect(&mut self, handshake: Duration) {
        self.gate = Gate::Shut;
        self.deadline
            .get_or_insert_with(|| Box::pin(sleep(handshake)));
    }

    /// An undecided socket has turned out to speak another.
    pub fn stop_reading(&mut self) {
        self.gate = Gate::Opaque;
    }

    /// A request has entered the pipeline.
    pub fn note_request(&mut self) {
        if self.gate == Gate::Shut {
            self.gate = Gate::Deciding;
        }
    }

    /// A request has left the pipeline: for the gateway, or with no `settlement` as a refusal.
    pub fn note_processed(&mut self, call: Call, settlement: Option<Settlement>) {
        let is_connect = settlement.is_some() && matches!(call.expects, Expects::Hello { .. });
        if self.gate == Gate::Deciding && !is_connect {
            self.gate = Gate::Shut;
        }
        if let Some(settlement) = settlement {
            self.calls.add(call, settlement);
        }
    }

    pub fn interest(&self, state: &State) -> Interest {
        Interest {
            run_endings: !self.calls.is_empty(),
            compactions: !state.config.segments.is_empty(),
        }
    }

    /// Learns from a gateway's message. Returns whether it answered the `connect` that others wait for.
    pub fn note_reply(&mut self, reply: &Reply<'_>, proxy: &Proxy, state: &State) -> bool {
        let greeting = self.calls.notice(reply, &state.enricher.memory);
        let Some(greeting) = greeting.filter(|_| self.gate == Gate::Deciding) else {
            return false;
        };
        self.greeted(greeting, proxy);
        true
    }

    fn greeted(&mut self, greeting: Greeting, proxy: &Proxy) {
        let connection = self.connection;
        let Greeting::Accepted(hello) = greeting else {
            tracing::debug!(connection, "the gateway refused `connect`");
            self.gate = Gate::Shut;
            return;
        };
        let protocol = hello.protocol;
        tracing::debug!(connection, protocol, "the gateway accepted `connect`");
        let headers = self.socket.headers.clone();
        let hello = proxy.share(hello);
        self.socket = Arc::new(Socket { headers, hello });
        self.gate = Gate::Open;
        self.deadline.take_if(|_| self.closed_by.is_none());
    }

    /// A close frame has been passed on. The other side has a short time to answer it.
    pub fn note_close(&mut self, peer: Peer) {
        self.closed_by.get_or_insert(peer);
        self.deadline = Some(Box::pin(sleep(CLOSING)));
    }

    pub fn check_deadline(&mut self, cx: &mut Context<'_>) -> Result<(), Ending> {
        let deadline = self.deadline.as_mut();
        if deadline.is_none_or(|deadline| deadline.poll_unpin(cx).is_pending()) {
            return Ok(());
        }
        Err(match (self.closed_by, self.gate) {
            (Some(peer), _) => peer.other().ended(Reason::CloseUnanswered),
            (None, Gate::Deciding) => Peer::Gateway.ended(Reason::SlowHandshake),
            (None, _) => Peer::Client.ended(Reason::SlowHandshake),
        })
    }
}
