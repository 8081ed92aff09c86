//! What the proxy has found out about conversations. All of it is bounded, and can be lost.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;
use proxy_core::protocol::confine::view::View;
use proxy_core::run::SessionKey;
use proxy_core::run::owner::Owner;

use crate::digest::digest;

const MAX_VIEWS: NonZeroUsize = NonZeroUsize::new(4096).expect("it is not zero");
const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(16_384).expect("it is not zero");
const CONVERSATION_HELD_FOR: Duration = Duration::from_secs(24 * 3600);
/// A run lasts up to ten minutes, and the gateway knows its key for five more.
const RUN_HELD_FOR: Duration = Duration::from_secs(15 * 60);

/// Who last used each name, by its digest, and until when it is theirs.
type Occupants = LruCache<u64, (Owner, Instant)>;

pub struct Known {
    views: Mutex<LruCache<Owner, Arc<View>>>,
    /// Only those whose keys have no tag.
    conversations: Mutex<Occupants>,
    runs: Mutex<Occupants>,
    /// The user's words for a title, by the id of its run or its transcript.
    titles: Mutex<LruCache<u64, String>>,
    /// Each of the gateway's keys that does not say whose it is, and when they were listed.
    pub untagged: Mutex<Option<(Instant, Arc<[SessionKey]>)>>,
}

impl Default for Known {
    fn default() -> Self {
        Self {
            views: Mutex::new(LruCache::sparse(MAX_VIEWS)),
            conversations: Mutex::new(LruCache::sparse(MAX_REMEMBERED)),
            runs: Mutex::new(LruCache::sparse(MAX_REMEMBERED)),
            titles: Mutex::new(LruCache::sparse(MAX_REMEMBERED)),
            untagged: Mutex::default(),
        }
    }
}

impl Known {
    pub fn view(&self, owner: Owner) -> Arc<View> {
        // Anyone can make up callers with no account.
        if owner.account().is_none() {
            return Arc::new(View::new(owner));
        }
        let mut views = self.views.lock();
        views
            .get_or_insert(owner.clone(), || Arc::new(View::new(owner)))
            .clone()
    }

    /// Notes that `owner` is in a conversation. Returns `false` if somebody else is. A visitor gives
    /// way to an account, since they may have signed in.
    pub fn enter(&self, key: &SessionKey, owner: &Owner) -> bool {
        let (mut occupants, name) = (self.conversations.lock(), digest(key.canonical()));
        let gives_way = |other: &Owner| other.account().is_none() && owner.account().is_some();
        if other_occupant(&mut occupants, name, owner).is_some_and(|other| !gives_way(other)) {
            return false;
        }
        let until = Instant::now() + CONVERSATION_HELD_FOR;
        let former = occupants.put(name, (owner.clone(), until));
        if let Some((former, _)) = former.filter(|(former, _)| former != owner)
            && let Some(view) = self.views.lock().peek(&former)
        {
            view.forget(key);
        }
        true
    }

    /// Lets anyone enter the conversation next.
    pub fn vacate(&self, key: &SessionKey) {
        if let Some((_, until)) = self.conversations.lock().get_mut(&digest(key.canonical())) {
            *until = Instant::now();
        }
    }

    /// The same as [`enter`](Self::enter), for an idempotency key.
    pub fn start_run(&self, id: &str, owner: &Owner) -> bool {
        let (mut occupants, name) = (self.runs.lock(), digest(id));
        let is_free = other_occupant(&mut occupants, name, owner).is_none();
        if is_free {
            occupants.put(name, (owner.clone(), Instant::now() + RUN_HELD_FOR));
        }
        is_free
    }

    pub fn title(&self, id: &str) -> Option<String> {
        self.titles.lock().get(&digest(id)).cloned()
    }

    pub fn learn_title(&self, id: &str, title: String) {
        self.titles.lock().put(digest(id), title);
    }
}

fn other_occupant<'a>(occupants: &'a mut Occupants, name: u64, owner: &Owner) -> Option<&'a Owner> {
    let (other, until) = occupants.get(&name)?;
    (other != owner && Instant::now() < *until).then_some(other)
}
