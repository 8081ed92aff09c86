//! Requests whose `outboundHeaders` the gateway may still reject, each kept until it is answered.

use bytes::Bytes;
use proxy_core::json;
use proxy_core::protocol::headers;
use proxy_core::protocol::reply::Answer;

use super::calls::id_of;
use crate::config::Config;
use crate::proxy::budget::Reservation;
use crate::proxy::outbound::Recipient;
use crate::proxy::shared::Proxy;

/// A gateway that rejects them says so at once, so the oldest of more is taken as accepted.
const MAX_TRIALS: usize = 64;

#[derive(Default)]
pub struct Trials(Vec<Trial>);

struct Trial {
    id: String,
    recipient: Recipient,
    payload: Bytes,
    reservation: Option<Reservation>,
}

impl Trials {
    pub fn add(
        &mut self,
        raw_id: &str,
        recipient: Recipient,
        payload: Bytes,
        reservation: Option<Reservation>,
    ) {
        if self.0.len() == MAX_TRIALS {
            self.0.remove(0);
        }
        self.0.push(Trial {
            id: id_of(json::skim(raw_id)),
            recipient,
            payload,
            reservation,
        });
    }

    /// Where a rejection is likely, later requests wait, so that none overtakes the repeat.
    pub fn hold_others(&self, proxy: &Proxy) -> bool {
        !self.0.is_empty() && proxy.outbound.was_ever_rejected()
    }

    /// The request to send again, if `answer` rejected its `outboundHeaders`.
    pub fn judge(
        &mut self,
        answer: &Answer<'_>,
        proxy: &Proxy,
        config: &Config,
    ) -> Option<(Vec<u8>, Option<Reservation>)> {
        let is_answered = |trial: &Trial| trial.id == id_of(answer.id);
        let at = self.0.iter().position(is_answered)?;
        let trial = self.0.remove(at);
        self.0.shrink_to_fit();
        if answer.ok {
            proxy.outbound.note_accepted(trial.recipient);
        }
        if !answer.rejects_outbound_headers() {
            return None;
        }
        proxy.outbound.note_rejected(trial.recipient, config);
        let payload = headers::without_outbound(trial.payload.into(), true).ok()?;
        Some((payload, trial.reservation))
    }
}
