//! The requests on one socket whose outcome matters: `connect`, resets, and runs in flight.

use proxy_core::json;
use proxy_core::protocol::hello::Hello;
use proxy_core::protocol::methods::Expects;
use proxy_core::protocol::outcome::Outcome;
use proxy_core::protocol::reply::{Answer, Reply};
use proxy_core::protocol::socket::Call;

use crate::enrich::Memory;
use crate::proxy::settlement::Settlement;
use crate::telemetry::hints;

/// Past this the oldest is forgotten, which at worst sends a segment again or shortens a drain.
const MAX_CALLS: usize = 1024;

pub enum Greeting {
    Accepted(Hello),
    Refused,
}

struct Waiting {
    id: String,
    expects: Expects,
    /// Set once the gateway has said that the run started.
    run: Option<String>,
    settlement: Settlement,
}

#[derive(Default)]
pub struct Calls(Vec<Waiting>);

pub fn id_of(node: json::Node<'_>) -> String {
    node.text().unwrap_or(node.raw().into()).into_owned()
}

impl Calls {
    pub fn add(&mut self, call: Call, mut settlement: Settlement) {
        if call.expects == Expects::Nothing {
            return;
        }
        if let Some(place) = &mut settlement.place {
            place.outlives_client = true;
        }
        if self.0.len() == MAX_CALLS {
            self.0.remove(0);
        }
        self.0.push(Waiting {
            id: id_of(json::skim(&call.raw_id)),
            expects: call.expects,
            run: None,
            settlement,
        });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn notice(&mut self, reply: &Reply<'_>, memory: &Memory) -> Option<Greeting> {
        match reply {
            Reply::Answer(answer) => return self.answered(answer, memory),
            Reply::RunEnded { run, outcome } => {
                let is_its = |call: &Waiting| {
                    call.expects == Expects::AnswerAndEvent && call.run.as_deref() == Some(run)
                };
                self.finish(is_its, !outcome.has_failed(), outcome, memory);
            }
            Reply::Compacted(conversation) => memory.deliveries.invalidate(conversation),
        }
        None
    }

    fn answered(&mut self, answer: &Answer<'_>, memory: &Memory) -> Option<Greeting> {
        let id = id_of(answer.id);
        let call = self.0.iter_mut().find(|call| call.id == id)?;
        let (expects, run, status) = (call.expects, answer.run(), answer.status());
        let has_started = match (expects, status.as_deref()) {
            (Expects::TwoAnswers, status) => status == Some("accepted"),
            (Expects::AnswerAndEvent, None | Some("started" | "in_flight" | "accepted")) => {
                run.is_some()
            }
            _ => false,
        };
        if answer.ok && has_started {
            call.run = run.map(Into::into);
            call.settlement.start(memory);
            return None;
        }
        // Repeats of a run on this socket are answered once, with the first.
        let is_its = |call: &Waiting| {
            call.id == id
                || (expects == Expects::TwoAnswers
                    && run.is_some()
                    && call.run.as_deref() == run.as_deref())
        };
        let outcome = answer.outcome();
        self.finish(is_its, answer.ok && !outcome.has_failed(), &outcome, memory);

        let Expects::Hello { asked_for_scopes } = expects else {
            return None;
        };
        if !answer.ok {
            return Some(Greeting::Refused);
        }
        if asked_for_scopes && answer.grants_no_scopes() {
            hints::log(hints::LOST_SCOPES, None);
        }
        Some(Greeting::Accepted(answer.hello()))
    }

    fn finish(
        &mut self,
        is_over: impl Fn(&Waiting) -> bool,
        has_succeeded: bool,
        outcome: &Outcome,
        memory: &Memory,
    ) {
        for (repeat, mut call) in self.0.extract_if(.., |call| is_over(call)).enumerate() {
            let mut outcome = outcome.clone();
            // A retry is told what its first attempt used.
            outcome.usage.take_if(|_| repeat > 0 || call.run.is_none());
            call.settlement.end(memory, has_succeeded, outcome);
        }
        if self.0.is_empty() {
            self.0 = Vec::new();
        }
    }
}
