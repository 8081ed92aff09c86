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
type Occupants = Mutex<LruCache<u64, (Owner, Instant)>>;

pub struct Known {
    views: Mutex<LruCache<Owner, Arc<View>>>,
    /// Only those whose keys have no tag.
    conversations: Occupants,
    runs: Occupants,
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

    /// Notes that `owner` is in a conversation. Returns `false` if somebody else is.
    pub fn enter(&self, key: &SessionKey, owner: &Owner) -> bool {
        let entered = occupy(
            &self.conversations,
            &key.canonical(),
            owner,
            CONVERSATION_HELD_FOR,
        );
        if let Ok(Some(former)) = &entered
            && let Some(view) = self.views.lock().peek(former)
        {
            view.forget(key);
        }
        entered.is_ok()
    }

    /// Lets anyone enter the conversation next.
    pub fn vacate(&self, key: &SessionKey) {
        if let Some((_, until)) = self.conversations.lock().get_mut(&digest(key.canonical())) {
            *until = Instant::now();
        }
    }

    /// The same as [`enter`](Self::enter), for an idempotency key.
    pub fn start_run(&self, id: &str, owner: &Owner) -> bool {
        occupy(&self.runs, id, owner, RUN_HELD_FOR).is_ok()
    }

    pub fn title(&self, id: &str) -> Option<String> {
        self.titles.lock().get(&digest(id)).cloned()
    }

    pub fn learn_title(&self, id: &str, title: String) {
        self.titles.lock().put(digest(id), title);
    }
}

struct Occupied;

/// Returns the other owner whose time there was over, if there was one.
fn occupy(
    occupants: &Occupants,
    name: &str,
    owner: &Owner,
    time: Duration,
) -> Result<Option<Owner>, Occupied> {
    let (mut occupants, name, now) = (occupants.lock(), digest(name), Instant::now());
    if occupants
        .get(&name)
        .is_some_and(|(other, until)| other != owner && now < *until)
    {
        return Err(Occupied);
    }
    let former = occupants.put(name, (owner.clone(), now + time));
    Ok(former
        .map(|(former, _)| former)
        .filter(|former| former != owner))
}
