use chrono::{DateTime, TimeDelta};

use super::Question;
use super::memory::{Added, Memory, Offers, RunKey};
use crate::config::Config;
use crate::context::block::Medium;
use crate::context::segment::{Text, WITHDRAWN};
use crate::properties;
use crate::protocol::Conversation;
use crate::protocol::refusal::Refusal;
use crate::scrub::Scrubber;
use crate::sources::segments::Content;

struct Conversations {
    config: Config,
    memory: Memory,
}

impl Conversations {
    fn new() -> Self {
        let config = properties::config(
            "segments = [{ name = 'rules', file = 'x', deliver = 'on-change' }]",
        )
        .unwrap();
        Self {
            config,
            memory: Memory::default(),
        }
    }

    fn offer(&self, session: &str, key: Option<&str>, text: &str, minute: i64) -> Added {
        let agent = if session.starts_with("agent:other:") {
            "other"
        } else {
            "main"
        };
        let turn = Question {
            conversation: Conversation::new(session),
            idempotency_key: key.map(str::to_owned),
            ..Question::new(Err(Refusal::UnknownAccount), Medium::Api, agent.into())
        };
        let content = Content {
            text: Text::trusted(text, &Scrubber::default()),
            last_modified: None,
        };
        let offers = Offers {
            list: vec![(&self.config.segments[0], content)],
            budget: 1000,
        };
        let now = DateTime::UNIX_EPOCH + TimeDelta::minutes(minute);
        self.memory
            .choose(&turn, RunKey::new(&turn, None), offers, now, |_, _| ())
    }

    /// The text that a run accepted by the gateway carried.
    fn run(&self, session: &str, text: &str, minute: i64) -> Option<String> {
        let added = self.offer(session, None, text, minute);
        added
            .delivery
            .inspect(|delivery| self.memory.settle(*delivery, true));
        added
            .segments
            .first()
            .map(|segment| segment.lines().nth(2).unwrap().to_owned())
    }
}

#[test]
fn on_change_sends_first_then_on_a_change_or_with_age_and_withdraws_once() {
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

#[test]
fn a_conversation_is_known_by_any_spelling_of_its_key_and_by_its_agent() {
    let all = Conversations::new();
    assert!(all.run("agent:main:Thread", "v1", 0).is_some());
    assert!(all.run(" thread", "v1", 0).is_none());
    assert!(all.run("agent:other:thread", "v1", 0).is_some());
    all.memory.invalidate(&Conversation::new("THREAD").unwrap());
    assert!(all.run("agent:main:thread", "v1", 0).is_some());
    assert!(all.run("", "v1", 0).is_some() && all.run("", "v1", 0).is_some());
}

#[test]
fn an_unconfirmed_delivery_is_sent_again() {
    let all = Conversations::new();
    all.run("unanswered", "v1", 0);
    all.offer("unanswered", None, "v2", 0);
    assert!(all.run("unanswered", "v1", 0).is_some());

    let overtaken = all.offer("reset", None, "v1", 0);
    all.memory.invalidate(&Conversation::new("reset").unwrap());
    all.memory.settle(overtaken.delivery.unwrap(), true);
    assert!(all.run("reset", "v1", 0).is_some());

    all.offer("retried", Some("key"), "v1", 0);
    all.run("retried", "v2", 0);
    all.memory.settle(
        all.offer("retried", Some("key"), "v2", 0).delivery.unwrap(),
        true,
    );
    assert!(all.run("retried", "v2", 0).is_some());

    all.memory
        .invalidate(&Conversation::new("retried").unwrap());
    assert_eq!(all.run("retried", "", 0).unwrap(), WITHDRAWN);
}

#[test]
fn a_retry_gets_the_same_bytes_until_its_window_closes() {
    let all = Conversations::new();
    let first = all.offer("a", Some("key"), "v1", 0);
    all.memory.settle(first.delivery.unwrap(), true);
    assert_eq!(
        all.offer("a", Some("key"), "v2", 14).segments,
        first.segments
    );
    assert!(all.offer("b", Some("key"), "v2", 14).segments[0].contains("v2"));
    assert!(all.offer("a", Some("key"), "v2", 15).segments[0].contains("v2"));
}

#[test]
fn the_oldest_are_forgotten_when_there_are_too_many() {
    let all = Conversations::new();
    let first = all.offer("first", Some("key"), "v1", 0);
    all.memory.settle(first.delivery.unwrap(), true);
    let text = "x".repeat(400);
    for number in 0..50_000 {
        all.offer(&number.to_string(), Some("key"), &text, 0);
    }
    let again = all.offer("first", Some("key"), "v1", 1).segments;
    assert!(again.len() == 1 && again != first.segments);
}
