//! Which segments each conversation has been sent. Forgetting is safe, since it means sending again.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use chrono::{DateTime, Utc};
use lru::LruCache;
use parking_lot::Mutex;
use proxy_core::block::segment::Text;
use proxy_core::run::{AgentId, SessionKey};

use crate::config::{Deliver, Segment};
use crate::digest::digest;
use crate::sources::segments::Content;

const MAX_CONVERSATIONS: NonZeroUsize = NonZeroUsize::new(50_000).expect("it is not zero");
const MAX_COPIES: usize = 256;

/// A segment, and its source's text at this moment.
pub type Offer<'a> = (&'a Segment, Content);

/// The segments that one run carried to one conversation.
#[derive(Clone, Debug)]
pub struct Delivery {
    conversation: u64,
    run: u64,
    slots: Vec<u64>,
}

/// What a run carries of its offers.
#[derive(Default)]
pub struct Choice<'a> {
    pub segments: Vec<Offer<'a>>,
    /// Each segment's name, and what became of it.
    pub outcomes: Vec<(String, &'static str)>,
    pub delivery: Option<Delivery>,
}

/// The latest copy of a segment that was sent to a conversation.
struct Sent {
    text: u64,
    sent_at: DateTime<Utc>,
    run: u64,
    is_confirmed: bool,
}

impl Sent {
    /// No run is numbered 0, so no late answer can confirm it again.
    fn invalidate(&mut self) {
        (self.run, self.is_confirmed) = (0, false);
    }

    fn is_fresh(&self, segment: &Segment, now: DateTime<Utc>) -> bool {
        let age = (now - self.sent_at).to_std();
        segment.deliver == Deliver::OnChange && age.is_ok_and(|age| age < segment.max_age)
    }
}

pub struct Deliveries(Mutex<Delivered>);

struct Delivered {
    conversations: LruCache<u64, HashMap<u64, Sent>>,
    runs: u64,
}

impl Default for Deliveries {
    fn default() -> Self {
        Self(Mutex::new(Delivered {
            conversations: LruCache::sparse(MAX_CONVERSATIONS),
            runs: 0,
        }))
    }
}

impl Deliveries {
    /// Picks the offers that the conversation needs, in order. Only those count against the `budget`
    /// of characters. Outside a conversation, all that have text are needed.
    pub fn choose<'a>(
        &self,
        conversation: Option<&SessionKey>,
        agent: &AgentId,
        offers: Vec<Offer<'a>>,
        mut budget: usize,
        now: DateTime<Utc>,
    ) -> Choice<'a> {
        let mut ledger = self.0.lock();
        ledger.runs += 1;
        let run = ledger.runs;
        let conversation = conversation.filter(|_| !offers.is_empty()).map(id);
        let mut unremembered = HashMap::new();
        let copies = match conversation {
            Some(id) => ledger.conversations.get_or_insert_mut(id, HashMap::new),
            None => &mut unremembered,
        };
        if copies.len() > MAX_COPIES {
            copies.clear();
        }

        let (mut choice, mut slots) = (Choice::default(), Vec::new());
        for (segment, mut content) in offers {
            let slot = digest((agent, &segment.name));
            let whole = digest(&content.text);
            content.text = content.text.within(budget);
            let text = digest(&content.text);
            let held = copies.get(&slot);
            let same = held.filter(|copy| copy.is_confirmed && [whole, text].contains(&copy.text));
            let mut note = |outcome| choice.outcomes.push((segment.name.clone(), outcome));
            if content.text.is_empty() {
                if held.is_none() || same.is_some() {
                    note("empty");
                    continue;
                }
                content.text = Text::withdrawn();
                note("withdrawn");
            } else if same.is_some_and(|copy| copy.is_fresh(segment, now)) {
                note("unchanged");
                continue;
            } else if content.text != Text::unavailable() {
                budget = budget.saturating_sub(content.text.length());
                note("sent");
            } else {
                note("failed");
            }
            let copy = Sent {
                text,
                sent_at: now,
                run,
                is_confirmed: false,
            };
            copies.insert(slot, copy);
            slots.push(slot);
            choice.segments.push((segment, content));
        }
        choice.delivery = conversation.map(|conversation| Delivery {
            conversation,
            run,
            slots,
        });
        choice
    }

    /// Records whether the gateway took the run. Copies that a later run replaced are not affected.
    pub fn settle(&self, delivery: &Delivery, was_taken: bool) {
        self.update(delivery.conversation, |_, copy| {
            if copy.run == delivery.run {
                copy.is_confirmed = was_taken;
            }
        });
    }

    /// A retry may put its older text after a newer one.
    pub fn repeat(&self, delivery: &Delivery) {
        self.update(delivery.conversation, |slot, copy| {
            if delivery.slots.contains(&slot) && copy.run != delivery.run {
                copy.invalidate();
            }
        });
    }

    /// The conversation may have lost its copies, or may still have some that need withdrawing.
    pub fn invalidate(&self, conversation: &SessionKey) {
        self.update(id(conversation), |_, copy| copy.invalidate());
    }

    fn update(&self, conversation: u64, change: impl Fn(u64, &mut Sent)) {
        let mut ledger = self.0.lock();
        let copies = ledger.conversations.peek_mut(&conversation);
        for (slot, copy) in copies.into_iter().flatten() {
            change(*slot, copy);
        }
    }
}

/// The agent is left out, since a request may leave it out too.
fn id(conversation: &SessionKey) -> u64 {
    digest(conversation.name())
}
