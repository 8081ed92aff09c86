//! The one pipeline, which both transports call once they know a client's admission: read and scrub,
//! identify, confine, render, place. The transport then forwards the message, and settles it.

use proxy_core::protocol::headers;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::protocol::request::{Request, Turn};
use proxy_core::protocol::socket::Call;
use proxy_core::run::{AgentId, Run};
use tokio::time::Instant;

use super::admission::Admission;
use super::budget::Lane;
use super::confine::{Client, Confined, Confiner, Plan};
use super::outbound::Recipient;
use super::reading::{Format, Received, read};
use super::settlement::Settlement;
use super::shared::Proxy;
use super::upstream;
use crate::config::{OutboundHeaders, PluginSettings};
use crate::enrich::{Placement, Position};
use crate::state::State;
use crate::telemetry::RunReport;

pub struct Pipeline<'a> {
    pub state: &'a State,
    pub proxy: &'a Proxy,
    pub connection: u64,
    pub admission: Admission,
    /// The most that the gateway will take, context included.
    pub max_bytes: usize,
    pub client: Client<'a>,
}

pub struct Processed {
    /// How a request on a socket will be answered.
    pub call: Call,
    pub result: Result<Forward, Refusal>,
}

/// A message that is ready for the gateway.
#[derive(Default)]
pub struct Forward {
    pub payload: Vec<u8>,
    pub settlement: Settlement,
    /// With an answer, the payload is that answer and goes to the client.
    pub confined: Confined,
    /// To be kept until the message is on its way.
    pub position: Option<Position>,
    /// Who may still reject its `outboundHeaders`.
    pub on_trial: Option<Recipient>,
}

impl Pipeline<'_> {
    pub async fn process(&self, payload: Vec<u8>, format: Format) -> Processed {
        let arrived = Instant::now();
        let bytes = payload.len();
        let (config, admission) = (self.state.config.clone(), self.admission);
        let reading = move || read(payload, &format, admission, &config);
        let (call, content) = self.on_worker(bytes, reading).await;
        let result = match content {
            Ok(Received::Request(request, plan)) => {
                match self.rewrite(request, plan, arrived).await {
                    Ok(forward) if forward.confined.answer.is_some() => {
                        Ok(self.answered(forward, &call).await)
                    }
                    Ok(forward) => self.fit_outbound_headers(forward, &call).await,
                    refused => refused,
                }
            }
            Ok(Received::File(payload)) => Ok(Forward {
                payload,
                ..Forward::default()
            }),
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

    async fn rewrite(
        &self,
        request: Box<Request>,
        plan: Plan,
        arrived: Instant,
    ) -> Result<Forward, Refusal> {
        let metrics = &self.proxy.telemetry.metrics;
        metrics.forgeries.inc_by(request.forgeries as u64);
        let Some(turn) = &request.turn else {
            return self.unenriched(request, plan).await;
        };
        let mut report = RunReport {
            connection: Some(self.connection),
            run_id: turn.headers.run_id(),
            traceparent: turn.traceparent.clone(),
            forgeries: request.forgeries,
            ..RunReport::new(turn.method, arrived)
        };
        let mut result = match self.state.config.enrich {
            true => self.enriched(request, plan, &mut report).await,
            false => self.unenriched(request, plan).await,
        };
        if let Ok(forward) = &mut result {
            forward.settlement.ending = Some(Box::new(report.ending(&self.proxy.telemetry)));
        }
        report.send(&self.proxy.telemetry, result.as_ref().err());
        result
    }

    async fn fit_outbound_headers(
        &self,
        mut forward: Forward,
        call: &Call,
    ) -> Result<Forward, Refusal> {
        let socket = match self.client {
            Client::Socket { socket, .. } => Some(socket),
            Client::Http(_) => None,
        };
        let recipient = call.outbound_method.as_ref().zip(socket);
        let recipient = recipient
            .map(|(method, socket)| Recipient::new(method, &socket.hello, self.connection));
        let accepts = match (self.state.config.gateway.outbound_headers, recipient) {
            (OutboundHeaders::Remove, _) => Some(false),
            (OutboundHeaders::Auto, Some(recipient)) => self.proxy.outbound.accepts(recipient),
            (OutboundHeaders::Auto | OutboundHeaders::Keep, _) => Some(true),
        };
        forward.on_trial = recipient.filter(|_| accepts.is_none());
        if accepts == Some(false) {
            let (payload, is_frame) = (forward.payload, socket.is_some());
            let removing = self.on_worker(payload.len(), move || {
                headers::without_outbound(payload, is_frame)
            });
            forward.payload = removing.await?;
        }
        Ok(forward)
    }

    /// The frame for an answer that the proxy gives itself, as the client may see it.
    async fn answered(&self, mut forward: Forward, call: &Call) -> Forward {
        let answer = forward.confined.answer.as_deref().unwrap_or_default();
        let frame = format!(r#"{{"type":"res","id":{},{answer}}}"#, call.raw_id).into_bytes();
        if let Client::Socket { socket, scope } = self.client {
            let (socket, scope, config) =
                (socket.clone(), scope.clone(), self.state.config.clone());
            let judging = self.on_worker(frame.len(), move || {
                let verdict = scope.for_client(&frame, &socket, &config);
                verdict.apply(frame.into()).unwrap_or_default().into_owned()
            });
            forward.payload = judging.await;
        }
        forward
    }

    async fn confine(
        &self,
        request: &mut Request,
        plan: Plan,
        run: Option<&mut Run>,
    ) -> Result<Confined, Refusal> {
        let confiner = Confiner {
            proxy: self.proxy,
            state: self.state,
            client: self.client,
            admission: self.admission,
        };
        let confined = confiner.confine(plan, request, run).await?;
        if let Some(conversation) = &request.restarts {
            self.state
                .enricher
                .memory
                .deliveries
                .invalidate(conversation);
        }
        Ok(confined)
    }

    async fn unenriched(&self, mut request: Box<Request>, plan: Plan) -> Result<Forward, Refusal> {
        let confined = self.confine(&mut request, plan, None).await?;
        let (size, restarts) = (request.text.len(), request.restarts.take());
        let payload = self.on_worker(size, || request.finish("")).await?;
        Ok(Forward {
            payload: payload.into_bytes(),
            settlement: Settlement {
                restarts,
                ..Settlement::default()
            },
            confined,
            ..Forward::default()
        })
    }

    async fn enriched(
        &self,
        mut request: Box<Request>,
        plan: Plan,
        report: &mut RunReport,
    ) -> Result<Forward, Refusal> {
        let Some(turn) = &request.turn else {
            return self.unenriched(request, plan).await;
        };
        let enricher = &self.state.enricher;
        let plugin = self.plugin_for(turn);
        let agent = self.default_agent(turn).await?;
        let claims = turn.claims(agent, &self.state.config.requests.caller);
        let idempotency_key = turn.idempotency_key.clone();
        let is_newer =
            matches!(self.client, Client::Socket { socket, .. } if socket.hello.is_newer());
        let repeats_block = is_newer && turn.is_chat_message();
        // Where a key depends on its caller, two callers' turns have nothing to wait for in each other.
        let caller = Some(&claims.caller).filter(|_| !matches!(plan, Plan::Untouched));
        let mut queues = match plugin {
            Some(_) => Default::default(),
            None => enricher.line_up(&claims.origin, caller),
        };

        let mut run = enricher
            .identify(claims, enricher.fallbacks(), report)
            .await?;
        let confined = self.confine(&mut request, plan, Some(&mut run)).await;
        report.note_run(&run);
        let confined = confined?;
        let ownership = &self.state.config.conversations.ownership;
        let is_shared = run
            .origin
            .conversation
            .as_ref()
            .is_some_and(|key| ownership.is_shared(key));
        run.origin.is_group = is_shared && plugin.is_some();

        let idempotency_key = idempotency_key.as_deref();
        let placement = match plugin {
            Some(plugin) => {
                Box::pin(upstream::ensure_plugin_is_ready(self.state)).await?;
                report.note_ticket(&mut run, idempotency_key);
                let secret = plugin.secret.expose();
                Placement::Ticket {
                    idempotency_key,
                    secret,
                }
            }
            None => Placement::Message {
                idempotency_key,
                repeats_block,
                queues: &mut queues,
            },
        };
        let rendered = enricher.render(&run, placement).await?;
        report.segments = rendered.segments;

        let (size, text, is_ticket) = (request.text.len(), rendered.text, plugin.is_some());
        let placing = self.on_worker(size, move || match is_ticket {
            true => request.finish_with_suffix(&format!(" {text}")),
            false => request.finish(&text),
        });
        let payload = placing.await?.into_bytes();
        if payload.len() > self.max_bytes {
            return Err(Refusal::TooLarge {
                limit: self.max_bytes,
            });
        }
        Ok(Forward {
            payload,
            settlement: Settlement {
                delivery: rendered.delivery,
                first_attempt: rendered.first_attempt,
                ..Settlement::default()
            },
            position: queues.forwarding,
            on_trial: None,
            confined,
        })
    }

    /// The plugin, if it will ask for this turn's block. Then the message carries only a ticket.
    fn plugin_for(&self, turn: &Turn) -> Option<&PluginSettings> {
        let plugin = self.state.config.plugin.as_ref();
        plugin.filter(|_| !turn.is_side_question)
    }

    /// A socket was told when it connected. Over HTTP the gateway is asked, but only where a segment
    /// in this very message depends on the answer.
    async fn default_agent(&self, turn: &Turn) -> Result<AgentId, Refusal> {
        let config = &self.state.config;
        let mut agent = config.gateway.default_agent.clone();
        if let Client::Http(head) = self.client
            && agent.is_none()
            && turn.agent.is_none()
            && self.plugin_for(turn).is_none()
            && config
                .segments
                .iter()
                .any(|segment| !segment.agents.is_empty())
        {
            agent = Box::pin(upstream::default_agent(self.state, head)).await?;
        }
        Ok(agent.unwrap_or_default())
    }

    async fn on_worker<T: Send + 'static>(
        &self,
        size: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        Lane::Requests(self.admission)
            .workers()
            .run(size, work)
            .await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use futures_util::FutureExt;
    use serde_json::json;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;
    use crate::config::tests::config;
    use crate::enrich::Enricher;
    use crate::proxy::confine::Scope;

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
                state: &state,
                proxy: &Proxy::new(live, Arc::default(), Default::default()),
                connection: 1,
                admission: Admission::Granted,
                max_bytes: usize::MAX,
                client: Client::Socket {
                    socket: &Arc::default(),
                    scope: &Arc::new(Scope::new(false)),
                },
            };
            let headers = json!({"x-litellm-end-user-id": "1"});
            let params = json!({"message": "x".repeat(20_000), "outboundHeaders": headers});
            let frame = json!({"id": "1", "method": "agent", "params": params}).to_string();

            // While the only worker is held, an hour passes.
            let (release, released) = std::sync::mpsc::channel::<()>();
            tokio::task::spawn_blocking(move || released.recv());
            let mut processing = Box::pin(pipeline.process(
                frame.into(),
                Format::Frame {
                    socket: Arc::default(),
                    is_user: false,
                },
            ));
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
