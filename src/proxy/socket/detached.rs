//! Work for a socket's client that outlasts one poll, and so owns all that it needs.

use std::borrow::Cow;
use std::sync::Arc;

use proxy_core::protocol::hello::Socket;

use super::session::Session;
use crate::proxy::admission::Admission;
use crate::proxy::budget::Lane;
use crate::proxy::client::{Client, Via};
use crate::proxy::confine::lists::Question;
use crate::proxy::scope::SocketScope;
use crate::proxy::shared::Proxy;
use crate::state::State;

/// The gateway sends large frames, `hello-ok` among them, only to those whom it has admitted.
pub const REPLY_LANE: Lane = Lane::Replies(Admission::Granted);

pub struct Detached {
    proxy: Arc<Proxy>,
    state: Arc<State>,
    pub socket: Arc<Socket>,
    scope: Arc<SocketScope>,
    admission: Admission,
}

impl Detached {
    pub fn new(session: &Session, proxy: &Arc<Proxy>, state: &Arc<State>) -> Self {
        Self {
            proxy: proxy.clone(),
            state: state.clone(),
            socket: session.socket().clone(),
            scope: session.scope.clone(),
            admission: session.admission(),
        }
    }

    pub fn client(&self) -> Client<'_> {
        Client {
            proxy: &self.proxy,
            state: &self.state,
            via: Via::Socket(&self.socket, &self.scope),
            admission: self.admission,
        }
    }

    /// Looks up whom the upgrade named. If that fails, the socket hears nobody until one of its
    /// requests is identified.
    pub async fn identify(&self) {
        let (rules, headers) = (&self.state.config.requests.caller, &self.socket.headers);
        let (caller, values) = (rules.read(headers, None, None), rules.values(headers));
        self.client().view(&caller, values).await.ok();
    }

    /// The frame that answers the request whose id is written `raw_id`.
    pub async fn answer(self, question: Question, raw_id: String) -> Option<Vec<u8>> {
        let frame = match question.answer(self.client()).await {
            Ok(answer) => format!(r#"{{"type":"res","id":{raw_id},{answer}}}"#),
            Err(refusal) => {
                self.proxy.telemetry.metrics.count_refusal(&refusal);
                refusal.to_frame(&raw_id)
            }
        };
        self.for_client(frame.into_bytes()).await
    }

    /// What the client gets of a frame. A large one is read on another thread.
    pub async fn for_client(self, frame: Vec<u8>) -> Option<Vec<u8>> {
        let judging = REPLY_LANE.workers().run(frame.len(), move || {
            let (config, known) = (&self.state.config, &self.proxy.known);
            let passage = self.scope.for_client(&frame, &self.socket, config, known);
            passage.apply(frame.into()).map(Cow::into_owned)
        });
        judging.await
    }
}
