//! What one owner may see. Nearly always a key says so itself; the few that do not are remembered.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use lru::LruCache;
use parking_lot::Mutex;

use crate::markup::WORD_JOINER;
use crate::run::SessionKey;
use crate::run::owner::{Owner, sha256_hex};
use crate::run::ownership::{Ownership, Whose};

/// For each owner, so that nobody pushes out another's.
const MAX_FACTS: NonZeroUsize = NonZeroUsize::new(4096).expect("it is not zero");
const MAX_RUNS: NonZeroUsize = NonZeroUsize::new(1024).expect("it is not zero");

/// What has been found out about a key that does not say whose it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fact {
    /// To this owner it means the conversation with their tag.
    Tagged,
    /// Its stored blocks were all this owner's at that time.
    Stored(Instant),
    /// One of this owner's conversations started it, or a shared one did.
    Spawned(Whose),
    /// It holds a turn of this owner's, and its history has not been read since.
    Candidate,
    /// It was a candidate, and turned out not to be theirs.
    Rejected,
}

impl Fact {
    pub fn is_own(self) -> bool {
        matches!(self, Self::Stored(_) | Self::Spawned(_))
    }
}

pub struct View {
    pub owner: Owner,
    /// What is put into the owner's keys and ids: their tag and a colon.
    pub tag: String,
    /// In lower case. Every key that says that it is this owner's holds it.
    pub needle: String,
    /// When all of the gateway's untagged conversations were last searched for the owner's.
    pub searched_at: Mutex<Option<Instant>>,
    /// By their keys' digests. The key itself is kept only where a list may need it.
    facts: Mutex<LruCache<u64, (Fact, Option<SessionKey>)>>,
    runs: Mutex<LruCache<u64, ()>>,
    hasher: RandomState,
    has_unmarked: AtomicBool,
}

impl View {
    pub fn new(owner: Owner) -> Self {
        let tag = owner.tag();
        let id = owner.account().map_or(&*tag, |id| id.as_str());
        let unescaped = id.split(|letter: char| letter.is_uppercase() || "_:|.".contains(letter));
        let longest = unescaped.max_by_key(|part| part.len());
        let needle = longest.unwrap_or_default().to_owned();
        Self {
            owner,
            tag: tag + ":",
            needle,
            searched_at: Mutex::default(),
            facts: Mutex::new(LruCache::sparse(MAX_FACTS)),
            runs: Mutex::new(LruCache::sparse(MAX_RUNS)),
            hasher: RandomState::new(),
            has_unmarked: AtomicBool::new(false),
        }
    }

    /// What is put before the owner's labels, since the gateway has one set of them for everyone. It
    /// is shorter than a tag, so that it takes little of a label's length.
    pub fn label_mark(&self) -> String {
        format!("{WORD_JOINER}~{}:", &sha256_hex(&self.tag)[..8])
    }

    /// For a key as the gateway has it. A conversation that `parent` started is whoever's that is.
    pub fn whose(
        &self,
        key: &SessionKey,
        parent: Option<&SessionKey>,
        ownership: &Ownership,
    ) -> Whose {
        let whose = ownership.whose(key, &self.owner, None);
        if whose != Whose::Undecided {
            return whose;
        }
        match self.has_unmarked().then(|| self.fact(key)).flatten() {
            Some(Fact::Stored(_)) => return Whose::Own,
            Some(Fact::Spawned(whose)) => return whose,
            _ => {}
        }
        let whose = parent.map_or(whose, |parent| self.whose(parent, None, ownership));
        if whose.is_readable() {
            self.learn(key, Fact::Spawned(whose));
        }
        whose
    }

    /// Whether any of the owner's conversations is known to lack the [`needle`](Self::needle).
    pub fn has_unmarked(&self) -> bool {
        self.has_unmarked.load(Ordering::Relaxed)
    }

    pub fn fact(&self, key: &SessionKey) -> Option<Fact> {
        let mut facts = self.facts.lock();
        facts.get(&self.digest(key)).map(|(fact, _)| *fact)
    }

    pub fn keys_with(&self, is_wanted: fn(Fact) -> bool) -> Vec<SessionKey> {
        let facts = self.facts.lock();
        let wanted = facts.iter().filter(|(_, (fact, _))| is_wanted(*fact));
        wanted.filter_map(|(_, (_, key))| key.clone()).collect()
    }

    pub fn learn(&self, key: &SessionKey, fact: Fact) {
        self.has_unmarked.fetch_or(fact.is_own(), Ordering::Relaxed);
        let kept = (fact.is_own() || fact == Fact::Candidate).then(|| key.clone());
        self.facts.lock().put(self.digest(key), (fact, kept));
    }

    /// Has the next list look at a conversation that holds a turn of the owner's.
    pub fn suggest(&self, key: &SessionKey) {
        if self.fact(key).is_none() {
            self.learn(key, Fact::Candidate);
        }
    }

    pub fn forget(&self, key: &SessionKey) {
        self.facts.lock().pop(&self.digest(key));
    }

    /// A run of the owner's whose id the gateway or the backend chose.
    pub(super) fn learn_run(&self, id: &str) {
        self.runs.lock().put(self.hasher.hash_one(id), ());
    }

    pub fn knows_run(&self, id: &str) -> bool {
        self.runs.lock().get(&self.hasher.hash_one(id)).is_some()
    }

    fn digest(&self, key: &SessionKey) -> u64 {
        self.hasher.hash_one((key.agent(), key.name()))
    }
}
