//! The one pipeline, which both transports call once they know a client's admission: read and scrub,
//! identify, confine, render, place. The transport then forwards the message, and settles it.

use std::sync::Arc;

use proxy_core::protocol::confine::openai::HttpChanges;
use proxy_core::protocol::confine::table::Serve;
use proxy_core::protocol::confine::view::View;
use proxy_core::protocol::headers;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::protocol::request::{Request, Turn};
use proxy_core::protocol::socket::Call;
use proxy_core::run::caller::Caller;
use proxy_core::run::{Origin, Run};
use tokio::time::Instant;

use super::admission::Admission;
use super::budget::Lane;
use super::client::Client;
use super::confine::agents;
use super::confine::lists::Question;
use super::confine::request::{Confined, check_ledger, confine, depends_on_caller};
use super::outbound::Recipient;
use super::reading::{Format, Received, read};
use super::role::Role;
use super::settlement::Settlement;
use crate::config::{OutboundHeaders, PluginSettings, Segment};
use crate::enrich::{Placement, Position, Queues};
use crate::gateway::pages::Ask;
use crate::telemetry::RunReport;

pub struct Pipeline<'a> {
    pub client: Client<'a>,
    pub connection: u64,
    /// The most that the gateway will take, context included.
    pub max_bytes: usize,
}

pub struct Processed {
    /// How a request on a socket will be answered.
    pub call: Call,
    pub result: Result<Next, Refusal>,
}

/// What the transport is to do with a request.
pub enum Next {
    Forward(Box<Forward>),
    Answer(Question),
}

/// A message that is ready for the gateway.
#[derive(Default)]
pub struct Forward {
    pub payload: Vec<u8>,
    pub settlement: Settlement,
    pub http: HttpChanges,
    /// Whose tag to take out of an HTTP response.
    pub view: Option<Arc<View>>,
    /// To be kept until the message is on its way.
    pub position: Option<Position>,
    /// Who may still reject its `outboundHeaders`.
    pub on_trial: Option<Recipient>,
}

/// What a message is given.
enum Addition {
    None,
    Block(String),
    Ticket(String),
}

impl Pipeline<'_> {
    pub async fn process(&self, payload: Vec<u8>, format: Format) -> Processed {
        let (arrived, bytes) = (Instant::now(), payload.len());
        let (config, admission) = (self.client.state.config.clone(), self.client.admission);
        let reading = move || read(payload, &format, admission, &config);
        let (call, received) = self.on_worker(bytes, reading).await;
        let result = match received {
            Ok(Received::Request(request)) => self.handle(request, &call, arrived).await,
            Ok(Received::File(payload)) => Ok(Next::Forward(Box::new(Forward {
                payload,
                ..Forward::default()
            }))),
            Err(refusal) => Err(refusal),
        };
        tracing::debug!(
            connection = self.connection,
            bytes,
            cause = result.as_ref().err().map(Refusal::cause),
            "a message went through the pipeline"
        );
        Processed { call, result }
    }

    async fn handle(
        &self,
        mut request: Box<Request>,
        call: &Call,
        arrived: Instant,
    ) -> Result<Next, Refusal> {
        let telemetry = &self.client.proxy.telemetry;
        telemetry.metrics.forgeries.inc_by(request.forgeries as u64);
        let role = self.client.role(&request.caller, None);
        request.is_disarmed = role.speaks_for_user(request.caller_with_key != Caller::Unnamed);
        let forward = if let Some(turn) = request.turn() {
            let mut report = RunReport {
                connection: Some(self.connection),
                run_id: request.headers.run_id(),
                traceparent: turn.traceparent.clone(),
                forgeries: request.forgeries,
                ..RunReport::new(turn.method, arrived)
            };
            let mut result = self.turn(request, role, &mut report).await;
            if let Ok(forward) = &mut result {
                forward.settlement.ending = Some(Box::new(report.ending(telemetry)));
            }
            report.send(telemetry, result.as_ref().err());
            result?
        } else {
            let confined = confine(self.client, role, &mut request, None).await?;
            if self.answers(&request, confined.role) {
                return Question::new(*request, confined.view).map(Next::Answer);
            }
            self.place(request, confined, Addition::None).await?
        };
        let forward = self.fit_outbound_headers(forward, call).await?;
        Ok(Next::Forward(forward))
    }

    /// Whether the proxy gives the answer, in the gateway's place.
    fn answers(&self, request: &Request, role: Role) -> bool {
        let hides = self.client.state.config.hide && self.client.admission == Admission::Granted;
        match role {
            Role::User => request.service.serve != Serve::Forward,
            _ => request.service.has_summaries && hides,
        }
    }

    async fn turn(
        &self,
        mut request: Box<Request>,
        role: Role,
        report: &mut RunReport,
    ) -> Result<Box<Forward>, Refusal> {
        let (client, enricher) = (self.client, &self.client.state.enricher);
        let Some(turn) = request.turn().filter(|_| !role.is_rolled_back()) else {
            let confined = confine(client, role, &mut request, None).await?;
            return self.place(request, confined, Addition::None).await;
        };
        let mut origin = self.origin(&request, turn).await?;
        let caller = &request.caller_with_key;
        // Where a key depends on its caller, two callers' turns have nothing to wait for in each other.
        let is_own_queue = !origin.is_group && depends_on_caller(client, role, &request);
        let queues = match self.plugin_for(turn) {
            Some(_) => Queues::default(),
            None => enricher.line_up(&origin, is_own_queue.then_some(caller)),
        };
        let identity = enricher
            .identify(caller, &mut origin.values, enricher.fallbacks(), report)
            .await?;
        let confined = confine(client, role, &mut request, Some(&identity)).await?;
        // An operator's command has been armed again, and may be no turn after all.
        let Some(turn) = request.turn() else {
            return self.place(request, confined, Addition::None).await;
        };
        origin.conversation = confined.conversation.clone().filter(|_| !turn.is_aside);
        if self.plugin_for(turn).is_some() {
            let key = turn.idempotency_key.as_deref();
            origin.run_id = Some(report.ticket_id(origin.conversation.as_ref(), key));
            let has_account = identity.profile.iter().any(|it| it.account.is_some());
            origin.visitor = identity.owner.filter(|_| !has_account).map(|it| it.tag());
        }
        let run = Run::new(identity.profile, origin);
        report.note_run(&run);
        let place = match (confined.role, &confined.view) {
            (Role::User, Some(view)) => {
                let places = &client.proxy.places;
                places.take(client, &view.owner, request.run_id()).await?
            }
            _ => None,
        };
        let mut forward = self.enrich(request, confined, &run, queues, report).await?;
        forward.settlement.place = place.map(Box::new);
        Ok(forward)
    }

    async fn origin(&self, request: &Request, turn: &Turn) -> Result<Origin, Refusal> {
        let config = &self.client.state.config;
        // The gateway is asked for its default only where a segment in this very message depends on it.
        let for_some_agents = |segment: &Segment| !segment.agents.is_empty();
        let agent_matters =
            self.plugin_for(turn).is_none() && config.segments.iter().any(for_some_agents);
        let agent = match &request.agent {
            Some(agent) => agent.clone(),
            None if agent_matters => agents::default_agent(self.client).await?,
            None => config.gateway.default_agent.clone().unwrap_or_default(),
        };
        let key = request.written_key();
        let mut origin = request.origin(turn, agent, &config.requests.caller);
        origin.is_group = key.is_some_and(|key| self.client.ownership().is_shared(&key));
        origin.is_from_browser = self.client.is_browser();
        // One of `caller.values` may be in `billing.forward` too.
        origin.forwarded.retain(|_, _| !origin.is_from_browser);
        Ok(origin)
    }

    /// Renders the run's context, and places it in its turn.
    async fn enrich(
        &self,
        request: Box<Request>,
        confined: Confined,
        run: &Run,
        mut queues: Queues,
        report: &mut RunReport,
    ) -> Result<Box<Forward>, Refusal> {
        let (state, turn) = (self.client.state, request.turn());
        let plugin = turn.and_then(|turn| self.plugin_for(turn));
        let idempotency_key = turn.and_then(|turn| turn.idempotency_key.as_deref());
        let placement = if let Some(plugin) = plugin {
            let secret = plugin.secret.expose();
            Box::pin(check_ledger(self.client, &confined, secret)).await?;
            report.note_ticket();
            Placement::Ticket {
                idempotency_key,
                secret,
            }
        } else {
            let title = turn.and_then(|turn| turn.title.clone());
            if let Some((id, title)) = request.run_id().zip(title).filter(|_| state.config.hide) {
                self.client.proxy.known.learn_title(id, title);
            }
            Placement::Message {
                idempotency_key,
                repeats_block: self.client.is_newer() && turn.is_some_and(Turn::is_chat_message),
                queues: &mut queues,
            }
        };
        let rendered = state.enricher.render(run, placement).await?;
        report.segments = rendered.segments;

        let addition = match plugin {
            Some(_) => Addition::Ticket(rendered.text),
            None => Addition::Block(rendered.text),
        };
        let mut forward = self.place(request, confined, addition).await?;
        if forward.payload.len() > self.max_bytes {
            return Err(Refusal::TooLarge {
                limit: self.max_bytes,
            });
        }
        forward.settlement.delivery = rendered.delivery;
        forward.settlement.first_attempt = rendered.first_attempt;
        forward.position = queues.forwarding;
        Ok(forward)
    }

    /// Makes the message to forward.
    async fn place(
        &self,
        mut request: Box<Request>,
        confined: Confined,
        addition: Addition,
    ) -> Result<Box<Forward>, Refusal> {
        // A turn that restarts its conversation has given it new segments already.
        let is_settled_later = request.effect().restarts && request.turn().is_none();
        let restarts = confined.conversation.filter(|_| is_settled_later);
        let naming = request.naming.as_mut();
        let http = naming.map(|naming| std::mem::take(&mut naming.changes));
        let finishing = self.on_worker(request.text.len(), || match addition {
            Addition::None => request.finish(""),
            Addition::Block(text) => request.finish(&text),
            Addition::Ticket(text) => request.finish_with_suffix(&format!(" {text}")),
        });
        Ok(Box::new(Forward {
            payload: finishing.await?.into_bytes(),
            settlement: Settlement {
                restarts,
                ..Settlement::default()
            },
            http: http.unwrap_or_default(),
            view: confined.view,
            ..Forward::default()
        }))
    }

    async fn fit_outbound_headers(
        &self,
        mut forward: Box<Forward>,
        call: &Call,
    ) -> Result<Box<Forward>, Refusal> {
        let (client, hello) = (self.client, self.client.hello());
        let recipient = call.outbound_method.as_ref().zip(hello);
        let recipient =
            recipient.map(|(method, hello)| Recipient::new(method, hello, self.connection));
        let accepts = match (client.state.config.gateway.outbound_headers, recipient) {
            (OutboundHeaders::Remove, _) => Some(false),
            (OutboundHeaders::Auto, Some(recipient)) => client.proxy.outbound.accepts(recipient),
            (OutboundHeaders::Auto | OutboundHeaders::Keep, _) => Some(true),
        };
        forward.on_trial = recipient.filter(|_| accepts.is_none());
        if accepts == Some(false) {
            let (payload, is_frame) = (forward.payload, hello.is_some());
            let size = payload.len();
            let removing = move || headers::without_outbound(payload, is_frame);
            forward.payload = self.on_worker(size, removing).await?;
        }
        Ok(forward)
    }

    /// The plugin, if it will ask for this turn's block. Then the message carries only a ticket.
    fn plugin_for(&self, turn: &Turn) -> Option<&PluginSettings> {
        let plugin = self.client.state.config.plugin.as_ref();
        plugin.filter(|_| !turn.is_side_question)
    }

    async fn on_worker<T: Send + 'static>(
        &self,
        size: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let workers = Lane::Requests(self.client.admission).workers();
        workers.run(size, work).await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;
    use serde_json::json;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;
    use crate::config::tests::config;
    use crate::enrich::Enricher;
    use crate::proxy::Proxy;
    use crate::proxy::client::Via;
    use crate::proxy::scope::SocketScope;
    use crate::state::State;

    #[test]
    fn the_time_that_a_message_takes_to_scrub_is_not_taken_from_its_look_up() {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime
            .enable_all()
            .max_blocking_threads(1)
            .build()
            .unwrap();
        runtime.block_on(async {
            let app = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let api = format!(
                "accounts = {{ url = 'http://{}', timeout = '1m' }}",
                app.local_addr().unwrap()
            );
            let config = Arc::new(config(&api).unwrap());
            let enricher = Enricher::new(config.clone(), Arc::default()).unwrap();
            let state = Arc::new(State::new(config, enricher).unwrap());
            let live = Arc::new(arc_swap::ArcSwap::new(state.clone()));
            let pipeline = Pipeline {
                client: Client {
                    state: &state,
                    proxy: &Proxy::new(live, Arc::default(), Default::default()),
                    admission: Admission::Granted,
                    via: Via::Socket(&Arc::default(), &Arc::new(SocketScope::new(false))),
                },
                connection: 1,
                max_bytes: usize::MAX,
            };
            let headers = json!({"x-litellm-end-user-id": "1"});
            let params = json!({"message": "x".repeat(20_000), "outboundHeaders": headers});
            let frame = json!({"id": "1", "method": "agent", "params": params}).to_string();

            // While the only worker is held, an hour passes.
            let (release, released) = std::sync::mpsc::channel::<()>();
            tokio::task::spawn_blocking(move || released.recv());
            let mut processing =
                Box::pin(pipeline.process(frame.into(), Format::Frame(Arc::default())));
            assert!((&mut processing).now_or_never().is_none());
            tokio::time::pause();
            tokio::time::advance(Duration::from_secs(3600)).await;
            tokio::time::resume();
            drop(release);

            tokio::spawn(async move {
                let (mut tcp, _) = app.accept().await.unwrap();
                assert_ne!(tcp.read(&mut [0; 4096]).await.unwrap(), 0);
                tcp.write_all(b"HTTP/1.1 404 \r\ncontent-length: 0\r\n\r\n")
                    .await
                    .unwrap();
            });
            assert_eq!(processing.await.result.err(), Some(Refusal::UnknownAccount));
        });
    }
}
