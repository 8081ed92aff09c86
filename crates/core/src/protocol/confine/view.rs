//! What one owner may see. Nearly always a key says so itself; the few that do not are remembered.

use std::hash::{BuildHasher, Hash, RandomState};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use lru::LruCache;
use parking_lot::{Mutex, MutexGuard};

use crate::run::SessionKey;
use crate::run::owner::{Owner, Ownership, Standing};

/// For each owner, so that nobody pushes out another's.
const MAX_FACTS: NonZeroUsize = NonZeroUsize::new(1024).expect("it is not zero");
const MAX_TITLES: NonZeroUsize = NonZeroUsize::new(32).expect("it is not zero");

/// What has been found out about a key that does not say whose it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fact {
    /// To this owner it means the conversation with their tag.
    Tagged,
    /// Its stored blocks were all this owner's at that time.
    Stored(Instant),
    /// One of this owner's conversations started it.
    Spawned,
}

pub struct View {
    pub owner: Owner,
    /// With its colon.
    pub tag: String,
    /// In lower case. Every key that says that it is this owner's holds it.
    pub needle: String,
    facts: Mutex<LruCache<u64, Fact>>,
    /// By their runs' ids.
    task_titles: Mutex<LruCache<u64, String>>,
    hasher: RandomState,
    has_unmarked: AtomicBool,
}

impl View {
    pub fn new(owner: Owner) -> Self {
        let tag = owner.tag();
        let id = owner.account().map_or(&*tag, |id| id.as_str());
        let unescaped = id.split(|letter: char| letter.is_uppercase() || "_:|.".contains(letter));
        let needle = unescaped
            .max_by_key(|part| part.len())
            .unwrap_or_default()
            .to_owned();
        Self {
            owner,
            tag: tag + ":",
            needle,
            facts: Mutex::new(LruCache::sparse(MAX_FACTS)),
            task_titles: Mutex::new(LruCache::sparse(MAX_TITLES)),
            hasher: RandomState::new(),
            has_unmarked: AtomicBool::new(false),
        }
    }

    /// For a key as the gateway has it. A conversation that `parent` started becomes the owner's too.
    pub fn sees(
        &self,
        key: &SessionKey,
        parent: Option<&SessionKey>,
        ownership: &Ownership,
    ) -> bool {
        match ownership.standing(key, &self.owner) {
            Standing::Own | Standing::Shared => true,
            Standing::Foreign => false,
            Standing::Unmarked
                if self.has_unmarked()
                    && self.fact(key).is_some_and(|fact| fact != Fact::Tagged) =>
            {
                true
            }
            Standing::Unmarked => {
                let is_child = !key.is_reserved()
                    && parent.is_some_and(|parent| self.sees(parent, None, ownership));
                if is_child {
                    self.learn(key, Fact::Spawned);
                }
                is_child
            }
        }
    }

    /// Whether any of the owner's conversations is known to lack the [`needle`](Self::needle).
    pub fn has_unmarked(&self) -> bool {
        self.has_unmarked.load(Ordering::Relaxed)
    }

    pub fn fact(&self, key: &SessionKey) -> Option<Fact> {
        self.facts
            .lock()
            .get(&self.digest((key.agent(), key.name())))
            .copied()
    }

    pub fn learn(&self, key: &SessionKey, fact: Fact) {
        self.has_unmarked
            .fetch_or(fact != Fact::Tagged, Ordering::Relaxed);
        self.facts
            .lock()
            .put(self.digest((key.agent(), key.name())), fact);
    }

    pub fn forget(&self, key: &SessionKey) {
        self.facts
            .lock()
            .pop(&self.digest((key.agent(), key.name())));
    }

    /// A run of the owner's whose id the gateway or the backend chose.
    pub(super) fn learn_run(&self, id: &str) {
        self.facts.lock().put(self.digest(id), Fact::Spawned);
    }

    pub fn knows_run(&self, id: &str) -> bool {
        self.facts.lock().get(&self.digest(id)).is_some()
    }

    pub fn learn_title(&self, run: &str, title: String) {
        self.titles().put(self.digest(run), title);
    }

    pub(super) fn title(&self, run: &str) -> Option<String> {
        self.titles().get(&self.digest(run)).cloned()
    }

    fn titles(&self) -> MutexGuard<'_, LruCache<u64, String>> {
        self.task_titles.lock()
    }

    fn digest(&self, value: impl Hash) -> u64 {
        self.hasher.hash_one(value)
    }
}
