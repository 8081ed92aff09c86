//! What is remembered between requests: which segments a conversation has, and a run's segments for
//! its retry. Both are bounded and expire. Forgetting is always safe, since it means sending again.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use chrono::{DateTime, TimeDelta, Utc};
use lru::LruCache;

use super::Question;
use super::order::{Order, Position};
use crate::config::{Deliver, Segment};
use crate::context::block::AccountId;
use crate::context::segment::Text;
use crate::protocol::Conversation;
use crate::sources::segments::Content;

const CONVERSATIONS: NonZeroUsize = NonZeroUsize::new(50_000).expect("it is not zero");
const COPIES_IN_A_CONVERSATION: usize = 256;
const RETRY_BYTES: usize = 32 << 20;
/// A run lasts up to ten minutes, and the gateway knows its key for five more.
const RETRY_WINDOW: TimeDelta = TimeDelta::minutes(15);

/// Keyed afresh by each process, so that no client can aim for a collision. It also keeps the size
/// of an entry fixed, however long a client's keys are.
fn digest(value: impl Hash) -> u64 {
    static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEYS.hash_one(value)
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RunKey(u64);

impl RunKey {
    pub fn new(question: &Question, account: Option<&AccountId>) -> Option<Self> {
        let key = question.idempotency_key.as_ref()?;
        Some(Self(digest((
            key,
            account,
            &question.conversation,
            &question.agent,
        ))))
    }
}

/// The segments as their sources have them now.
pub struct Offers<'a> {
    pub list: Vec<(&'a Segment, Content)>,
    /// In characters. Only what the run carries counts against it.
    pub budget: usize,
}

#[derive(Clone)]
pub struct Added {
    pub segments: Vec<String>,
    pub injected_at: DateTime<Utc>,
    pub delivery: Option<Delivery>,
    /// The slots of the conversation that these segments fill.
    slots: Vec<u64>,
    token: Option<RunToken>,
}

/// The segment with a run's broker token.
#[derive(Clone)]
pub struct RunToken {
    pub segment: String,
    /// From then on it has too little time left to give to a run.
    pub renew_at: DateTime<Utc>,
}

impl Added {
    fn bytes(&self) -> usize {
        // Room for a token too, which is added later.
        const OVERHEAD: usize = 640;
        OVERHEAD + self.segments.iter().map(String::len).sum::<usize>()
    }
}

/// The segments that one run carried to one conversation.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    conversation: u64,
    run: u64,
}

/// The latest copy of a segment that was sent to a conversation.
struct Sent {
    text: u64,
    sent_at: DateTime<Utc>,
    run: u64,
    confirmed: bool,
}

impl Sent {
    /// No run is numbered 0, so no late answer can confirm it again.
    fn invalidate(&mut self) {
        (self.run, self.confirmed) = (0, false);
    }
}

struct State {
    conversations: LruCache<u64, HashMap<u64, Sent>>,
    retries: LruCache<RunKey, Added>,
    retry_bytes: usize,
    runs: u64,
}

pub struct Memory {
    state: Mutex<State>,
    order: Arc<Order>,
}

impl Default for Memory {
    fn default() -> Self {
        let state = State {
            conversations: LruCache::sparse(CONVERSATIONS),
            retries: LruCache::unbounded(),
            retry_bytes: 0,
            runs: 0,
        };
        Self {
            state: Mutex::new(state),
            order: Arc::default(),
        }
    }
}

impl Memory {
    pub fn line_up(&self, conversation: &Conversation) -> Position {
        self.order.join(digest(conversation))
    }

    /// The token of an earlier attempt at the same run while it is still good, and else `fresh`.
    pub fn token(&self, key: Option<RunKey>, fresh: RunToken, now: DateTime<Utc>) -> String {
        let mut state = self.state();
        let Some(attempt) = key.and_then(|key| state.retries.peek_mut(&key)) else {
            return fresh.segment;
        };
        attempt.token.take_if(|token| now >= token.renew_at);
        attempt.token.get_or_insert(fresh).segment.clone()
    }

    /// What an earlier attempt at the same run was given.
    pub fn repeat(&self, key: RunKey, now: DateTime<Utc>) -> Option<Added> {
        self.state().repeat(key, now)
    }

    /// Picks the offers that the conversation needs, in order.
    pub fn choose(
        &self,
        question: &Question,
        key: Option<RunKey>,
        Offers {
            list: offers,
            mut budget,
        }: Offers<'_>,
        now: DateTime<Utc>,
        count: impl Fn(&str, &'static str),
    ) -> Added {
        let mut state = self.state();
        // A twin of this run may have come by while the sources were being read.
        if let Some(added) = key.and_then(|key| state.repeat(key, now)) {
            return added;
        }
        state.runs += 1;
        let conversation = question
            .conversation
            .as_ref()
            .filter(|_| !offers.is_empty());
        let delivery = conversation.map(|conversation| Delivery {
            conversation: digest(conversation),
            run: state.runs,
        });
        let run = state.runs;
        let mut unremembered = HashMap::new();
        let copies = match delivery {
            Some(delivery) => state
                .conversations
                .get_or_insert_mut(delivery.conversation, HashMap::new),
            None => &mut unremembered,
        };
        if copies.len() > COPIES_IN_A_CONVERSATION {
            copies.clear();
        }

        let (mut segments, mut slots) = (Vec::new(), Vec::new());
        for (segment, mut content) in offers {
            let (slot, whole) = (
                digest((&question.agent, &segment.name)),
                digest(&content.text),
            );
            content.text = content.text.within(budget);
            let (held, text) = (copies.get(&slot), digest(&content.text));
            let is_current =
                held.filter(|copy| copy.confirmed && [whole, text].contains(&copy.text));
            let outcome = if content.text.is_empty() {
                if held.is_none() || is_current.is_some() {
                    continue;
                }
                content.text = Text::withdrawn();
                "withdrawn"
            } else if segment.deliver == Deliver::OnChange
                && is_current.is_some_and(|copy| {
                    (now - copy.sent_at)
                        .to_std()
                        .is_ok_and(|age| age < segment.max_age)
                })
            {
                count(&segment.name, "unchanged");
                continue;
            } else {
                budget = budget.saturating_sub(content.text.length());
                "sent"
            };
            count(&segment.name, outcome);
            copies.insert(
                slot,
                Sent {
                    text,
                    sent_at: now,
                    run,
                    confirmed: false,
                },
            );
            slots.push(slot);
            segments.push(content.wrapped(segment, now));
        }
        let added = Added {
            segments,
            injected_at: now,
            delivery,
            slots,
            token: None,
        };
        if let Some(key) = key {
            state.keep_for_retry(key, added.clone());
        }
        added
    }

    /// Records whether the gateway took the run. Copies that a later run replaced are not affected.
    pub fn settle(&self, delivery: Delivery, was_taken: bool) {
        let mut state = self.state();
        let copies = state
            .conversations
            .peek_mut(&delivery.conversation)
            .into_iter()
            .flat_map(HashMap::values_mut);
        copies
            .filter(|copy| copy.run == delivery.run)
            .for_each(|copy| copy.confirmed = was_taken);
    }

    /// The conversation may have lost its copies, or may still have some that need withdrawing.
    pub fn invalidate(&self, conversation: &Conversation) {
        let mut state = self.state();
        state
            .conversations
            .peek_mut(&digest(conversation))
            .into_iter()
            .flat_map(HashMap::values_mut)
            .for_each(Sent::invalidate);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn repeat(&mut self, key: RunKey, now: DateTime<Utc>) -> Option<Added> {
        self.drop_oldest_while(|oldest, _| now - oldest.injected_at >= RETRY_WINDOW);
        let added = self.retries.peek(&key)?.clone();
        // The retry may put its older text after a newer one.
        if let Some(Delivery { conversation, run }) = added.delivery {
            let copies = self
                .conversations
                .peek_mut(&conversation)
                .into_iter()
                .flatten();
            copies
                .filter(|(slot, copy)| added.slots.contains(slot) && copy.run != run)
                .for_each(|(_, copy)| copy.invalidate());
        }
        Some(added)
    }

    fn keep_for_retry(&mut self, key: RunKey, added: Added) {
        self.retry_bytes += added.bytes();
        self.retries.put(key, added);
        self.drop_oldest_while(|_, bytes| bytes > RETRY_BYTES);
    }

    fn drop_oldest_while(&mut self, must_go: impl Fn(&Added, usize) -> bool) {
        while let Some((_, oldest)) = self
            .retries
            .peek_lru()
            .filter(|(_, oldest)| must_go(oldest, self.retry_bytes))
        {
            self.retry_bytes -= oldest.bytes();
            self.retries.pop_lru();
        }
    }
}
