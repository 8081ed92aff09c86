use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use proxy_core::block::Medium;
use proxy_core::block::segment::{Text, WITHDRAWN};
use proxy_core::run::{Origin, Run, SessionKey};
use proxy_core::scrub::Scrubber;

use super::Enricher;
use super::retries::{Attempt, RunKey};
use crate::config::tests::config;
use crate::sources::segments::Content;

struct Conversations(Enricher);

fn at(minute: i64) -> DateTime<Utc> {
    DateTime::UNIX_EPOCH + TimeDelta::minutes(minute)
}

fn run_in(session: &str) -> Run {
    let conversation = SessionKey::parse(session);
    let agent = conversation.as_ref().and_then(SessionKey::agent).cloned();
    let origin = Origin {
        conversation,
        ..Origin::new(Medium::Api, agent.unwrap_or_default())
    };
    Run::new(None, origin)
}

impl Conversations {
    fn new() -> Self {
        let config = config("segments = [{ name = 'rules', file = 'x', deliver = 'on-change' }]");
        Self(Enricher::new(config.unwrap().into(), Arc::default()).unwrap())
    }

    fn offer(&self, session: &str, key: Option<&str>, text: &str, minute: i64) -> Attempt {
        let run = run_in(session);
        let content = Content {
            text: Text::trusted(text, &Scrubber::default()),
            last_modified: None,
        };
        let offers = vec![(&self.0.config.segments[0], content)];
        let key = key.map(|key| RunKey::new(&run, key));
        self.0.attempt(&run, key, None, offers, at(minute))
    }

    fn accept(&self, attempt: &Attempt) {
        if let Some(delivery) = &attempt.delivery {
            self.0.memory.deliveries.settle(delivery, true);
        }
    }

    fn reset(&self, session: &str) {
        let key = SessionKey::parse(session).unwrap();
        self.0.memory.deliveries.invalidate(&key);
    }

    /// The text that a run accepted by the gateway carried.
    fn run(&self, session: &str, text: &str, minute: i64) -> Option<String> {
        let added = self.offer(session, None, text, minute);
        self.accept(&added);
        added
            .segments
            .first()
            .map(|segment| segment.lines().nth(2).unwrap().to_owned())
    }
}

#[tokio::test]
async fn on_change_sends_first_then_on_a_change_or_with_age_and_withdraws_once() {
    let all = Conversations::new();
    let steps = [
        ("", 0, None),
        ("v1", 0, Some("v1")),
        ("v1", 29, None),
        ("v1", 30, Some("v1")),
        ("v2", 31, Some("v2")),
        ("", 32, Some(WITHDRAWN)),
        ("", 99, None),
        ("v2", 99, Some("v2")),
    ];
    for (text, minute, sent) in steps {
        assert_eq!(
            all.run("a", text, minute).as_deref(),
            sent,
            "{text:?} at {minute}"
        );
    }
}

#[tokio::test]
async fn a_conversation_is_known_by_any_spelling_of_its_key_and_by_its_agent() {
    let all = Conversations::new();
    assert!(all.run("agent:main:Thread", "v1", 0).is_some());
    assert!(all.run(" thread", "v1", 0).is_none());
    assert!(all.run("agent:other:thread", "v1", 0).is_some());
    all.reset("THREAD");
    assert!(all.run("agent:main:thread", "v1", 0).is_some());
    assert!(all.run("", "v1", 0).is_some() && all.run("", "v1", 0).is_some());
}

#[tokio::test]
async fn an_unconfirmed_delivery_is_sent_again() {
    let all = Conversations::new();
    all.run("unanswered", "v1", 0);
    all.offer("unanswered", None, "v2", 0);
    assert!(all.run("unanswered", "v1", 0).is_some());

    let overtaken = all.offer("reset", None, "v1", 0);
    all.reset("reset");
    all.accept(&overtaken);
    assert!(all.run("reset", "v1", 0).is_some());

    all.offer("retried", Some("key"), "v1", 0);
    all.run("retried", "v2", 0);
    all.accept(&all.offer("retried", Some("key"), "v2", 0));
    assert!(all.run("retried", "v2", 0).is_some());

    all.reset("retried");
    assert_eq!(all.run("retried", "", 0).unwrap(), WITHDRAWN);
}

#[tokio::test]
async fn a_retry_gets_the_same_bytes_until_its_window_closes() {
    let all = Conversations::new();
    let first = all.offer("a", Some("key"), "v1", 0);
    all.accept(&first);
    assert_eq!(
        all.offer("a", Some("key"), "v2", 14).segments,
        first.segments
    );
    assert!(all.offer("b", Some("key"), "v2", 14).segments[0].contains("v2"));
    assert!(all.offer("a", Some("key"), "v2", 15).segments[0].contains("v2"));
}

#[tokio::test]
async fn the_oldest_are_forgotten_when_there_are_too_many() {
    let all = Conversations::new();
    let first = all.offer("first", Some("key"), "v1", 0);
    all.accept(&first);
    let text = "x".repeat(400);
    for number in 0..50_000 {
        all.offer(&number.to_string(), Some("key"), &text, 0);
    }
    let again = all.offer("first", Some("key"), "v1", 1).segments;
    assert!(again.len() == 1 && again != first.segments);
}

#[tokio::test]
async fn a_retry_gets_the_same_ticket_expiry_even_across_the_hour() {
    let Conversations(enricher) = Conversations::new();
    let expiry = |key: Option<&str>, minute| {
        let key = key.map(|key| RunKey::new(&run_in("t"), key));
        enricher.ticket_expiry(key, at(minute))
    };
    assert_eq!(expiry(Some("a"), 59), at(120));
    assert_eq!(expiry(Some("a"), 73), at(120));
    assert_eq!(expiry(Some("b"), 73), at(180));
    assert_eq!(expiry(Some("a"), 119), at(180));
    assert_eq!(expiry(None, 1), at(120));
}
