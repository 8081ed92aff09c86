//! The first half of a proxied run when the plugin is in use: finds whose it is, and signs that.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::sync::{Mutex, PoisonError};

use chrono::{DateTime, DurationRound, TimeDelta, Utc};
use lru::LruCache;

use super::identify::Identity;
use super::token::plain_id;
use super::{Context, Enricher, Question};
use crate::config::PluginSettings;
use crate::context::ticket::{Owner, Subject, Ticket};
use crate::protocol::Conversation;
use crate::protocol::refusal::Refusal;
use crate::telemetry::{Outcome, RunReport};

/// A message may wait in the gateway's queue behind several long runs.
const SHORTEST_LIFE: TimeDelta = TimeDelta::hours(1);
const REMEMBERED_RUNS: NonZeroUsize = NonZeroUsize::new(50_000).expect("it is not zero");
/// The gateway may put any session in the place of this name.
const SESSION_ALIAS: &str = "main";

impl Enricher {
    /// The look-up is made now as well as later, so that a refusal reaches the client in the usual form.
    pub async fn ticket(
        &self,
        settings: &PluginSettings,
        question: &Question,
        report: &mut RunReport,
    ) -> Result<Context, Refusal> {
        let subject = match self.identify(question, report).await? {
            Identity::Member(profile) => {
                report.account = profile.account.clone();
                profile.account.map_or(Subject::Anonymous, Subject::Account)
            }
            Identity::Anonymous => Subject::Anonymous,
            Identity::Skipped => Subject::Nobody,
        };
        report.outcome = Outcome::Ticketed;
        // As with a broker token, only a caller with an account may name a channel.
        let has_account = matches!(subject, Subject::Account(_));
        let id = |id| plain_id(id).filter(|_| has_account).map(str::to_owned);
        let conversation = question.conversation.as_ref().map(Conversation::as_str);
        let ticket = Ticket {
            owner: Owner {
                subject,
                medium: question.medium,
                channel: id(&question.channel),
                reply_to: id(&question.reply_to),
            },
            expires: self
                .ticket_expiries
                .for_run(question.idempotency_key.as_deref(), Utc::now()),
            conversation: conversation
                .filter(|name| *name != SESSION_ALIAS)
                .map(str::to_owned),
        };
        Ok(Context {
            ticket: Some(ticket.sign(settings.secret.expose())),
            ..Context::default()
        })
    }
}

/// The gateway refuses a retry whose text differs, so a retry must get the same expiry. Tickets expire
/// on the hour, which lets even another process agree, and this covers a retry across that line.
pub struct TicketExpiries {
    by_run: Mutex<LruCache<u64, DateTime<Utc>>>,
    hasher: RandomState,
}

impl Default for TicketExpiries {
    fn default() -> Self {
        Self {
            by_run: Mutex::new(LruCache::sparse(REMEMBERED_RUNS)),
            hasher: RandomState::new(),
        }
    }
}

impl TicketExpiries {
    fn for_run(&self, idempotency_key: Option<&str>, now: DateTime<Utc>) -> DateTime<Utc> {
        let earliest = now + SHORTEST_LIFE;
        let fresh = earliest
            .duration_round_up(TimeDelta::hours(1))
            .unwrap_or(earliest);
        let Some(key) = idempotency_key else {
            return fresh;
        };
        let mut by_run = self.by_run.lock().unwrap_or_else(PoisonError::into_inner);
        let expires = by_run.get_or_insert_mut(self.hasher.hash_one(key), || fresh);
        // By then the gateway has long forgotten the key.
        if *expires - now < SHORTEST_LIFE / 2 {
            *expires = fresh;
        }
        *expires
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retry_gets_the_same_expiry_even_across_the_hour() {
        let at = |minutes| DateTime::UNIX_EPOCH + TimeDelta::minutes(minutes);
        let expiries = TicketExpiries::default();
        assert_eq!(expiries.for_run(Some("a"), at(59)), at(120));
        assert_eq!(expiries.for_run(Some("a"), at(74)), at(120));
        assert_eq!(expiries.for_run(Some("b"), at(74)), at(180));
        assert_eq!(expiries.for_run(Some("a"), at(119)), at(180));
        assert_eq!(expiries.for_run(None, at(1)), at(120));
    }
}
