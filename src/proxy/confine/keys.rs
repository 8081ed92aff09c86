//! Decides what each key and id in one owner's request becomes on the way to the gateway.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;
use proxy_core::json::{self, Node};
use proxy_core::protocol::confine::frame::Reference;
use proxy_core::protocol::confine::stored::Holder;
use proxy_core::protocol::confine::table::Names;
use proxy_core::protocol::confine::{Fact, View};
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::caller::{Caller, Values};
use proxy_core::run::owner::{Owner, Standing};
use proxy_core::run::{SessionKey, session_key};
use serde_json::json;

use super::ask::Asker;
use super::{Client, Role};
use crate::digest::digest;
use crate::state::State;

const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).expect("it is not zero");
/// A backend may since have put another account's turn in it.
const STORED_BLOCKS_HOLD_FOR: Duration = Duration::from_secs(60);
/// The gateway lets sub-agents nest no deeper.
const MAX_SPAWN_DEPTH: usize = 5;

/// What has been found out for each account. Losing it costs a question to the gateway.
pub struct Views {
    views: Mutex<LruCache<Owner, Arc<View>>>,
    /// Who is storing the first block of a conversation that had none.
    claims: Mutex<LruCache<u64, Owner>>,
}

impl Default for Views {
    fn default() -> Self {
        Self {
            views: Mutex::new(LruCache::sparse(MAX_REMEMBERED)),
            claims: Mutex::new(LruCache::sparse(MAX_REMEMBERED)),
        }
    }
}

impl Views {
    pub fn of(&self, owner: Owner) -> Arc<View> {
        // Anyone can make up callers with no account.
        if owner.account().is_none() {
            return Arc::new(View::new(owner));
        }
        let mut views = self.views.lock();
        views
            .get_or_insert(owner.clone(), || Arc::new(View::new(owner)))
            .clone()
    }

    fn claim(&self, key: &SessionKey, owner: &Owner) -> bool {
        let mut claims = self.claims.lock();
        claims.get_or_insert(digest(key.name()), || owner.clone()) == owner
    }
}

pub struct Keys<'a> {
    pub asker: Asker<'a>,
    pub views: &'a Views,
    pub view: Arc<View>,
    pub role: Role,
    /// Whether the request is a turn that stores the owner's block or ticket.
    pub stores_block: bool,
}

impl Keys<'_> {
    /// `None` leaves it as it is.
    pub async fn confine(&self, reference: &Reference) -> Result<Option<String>, Refusal> {
        let is_untouched = match reference.names {
            Names::Conversation => return self.conversation(reference).await,
            _ if self.role != Role::User => true,
            Names::NewRun => false,
            Names::Run => self.view.knows_run(&reference.text),
            Names::Task => self.owns_task(&reference.text).await?,
        };
        Ok((!is_untouched).then(|| format!("{}{}", self.view.tag, reference.text)))
    }

    async fn conversation(&self, reference: &Reference) -> Result<Option<String>, Refusal> {
        let (config, owner) = (&self.asker.state.config, &self.view.owner);
        let tagged = session_key::tagged(&reference.text, owner);
        let Some(key) = reference.key() else {
            return Ok((self.role == Role::User).then_some(tagged));
        };
        let standing = config.conversations.ownership.standing(&key, owner);
        // A tag that a client wrote is tagged again, so that it comes back as it was written.
        let is_own = standing == Standing::Own && key.tagged_owner().is_none();
        let is_main = self.asker.client.is_main(&key);
        let is_backends = self.role == Role::Backend && !is_main;
        if is_own || is_backends || standing == Standing::Shared {
            return Ok(None);
        }
        let tagged_key =
            SessionKey::parse(&tagged).map(|tagged| tagged.or_agent(key.agent().cloned()));
        let is_in_use = async || match &tagged_key {
            Some(key) if !reference.is_new => self.asker.has_messages(key).await,
            _ => Ok(false),
        };
        if !config.enrich {
            return Ok(is_in_use().await?.then_some(tagged));
        }
        if standing != Standing::Unmarked || is_main || reference.is_new {
            return Ok(Some(tagged));
        }
        let was_opened = self
            .view
            .fact(&key)
            .is_some_and(|fact| fact != Fact::Tagged);
        let stores_block = self.stores_block && reference.is_subject;
        if self.opens(&key, stores_block).await? {
            if was_opened || !is_in_use().await? {
                return Ok(Some(self.asker.client.spell(&key, &reference.text)));
            }
            self.view.learn(&key, Fact::Tagged);
        } else if stores_block {
            self.view.learn(&key, Fact::Tagged);
        }
        Ok(Some(tagged))
    }

    /// Whether a key, as the gateway has it, is the owner's.
    pub async fn owns(&self, key: Option<SessionKey>) -> Result<bool, Refusal> {
        let Some(key) = key else { return Ok(false) };
        match self
            .asker
            .state
            .config
            .conversations
            .ownership
            .standing(&key, &self.view.owner)
        {
            Standing::Unmarked => self.opens(&key, false).await,
            standing => Ok(standing != Standing::Foreign),
        }
    }

    /// The same for a key that does not say. With `may_claim`, one that is nobody's becomes the owner's.
    async fn opens(&self, key: &SessionKey, may_claim: bool) -> Result<bool, Refusal> {
        match self.view.fact(key) {
            Some(Fact::Tagged) => return Ok(false),
            Some(Fact::Spawned) => return Ok(true),
            Some(Fact::Stored(at)) if at.elapsed() < STORED_BLOCKS_HOLD_FOR => return Ok(true),
            Some(Fact::Stored(_)) | None => {}
        }
        if !self.asker.may_ask() {
            return Ok(false);
        }
        if key.is_sub_agent() {
            return self.was_spawned(key).await;
        }
        let Some(account) = self.view.owner.account().filter(|_| !key.is_reserved()) else {
            return Ok(false);
        };
        let is_own = match self.asker.holder(key).await? {
            Holder::Account(holder) => holder == *account,
            Holder::Unclaimed => may_claim && self.claim(key).await?,
            Holder::Empty | Holder::Unclear | Holder::Operator => false,
        };
        if is_own {
            self.view.learn(key, Fact::Stored(Instant::now()));
        } else {
            self.view.forget(key);
        }
        Ok(is_own)
    }

    /// A conversation with no block may still be a channel's, or start with another account's id.
    async fn claim(&self, key: &SessionKey) -> Result<bool, Refusal> {
        let State {
            config, enricher, ..
        } = self.asker.state;
        if let Some(id) = config.conversations.ownership.likely_account(key) {
            match enricher.owner(&Caller::Known(id), Values::new()).await {
                Ok(_) => return Ok(false),
                Err(refusal) if refusal.is_unknown_caller() => {}
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(!key.may_be_channel_chat() && self.views.claim(key, &self.view.owner))
    }

    /// A sub-agent's row names the conversation that started it.
    async fn was_spawned(&self, key: &SessionKey) -> Result<bool, Refusal> {
        let mut ancestor = key.clone();
        for _ in 0..MAX_SPAWN_DEPTH {
            let (list, _room) = self
                .asker
                .call("sessions.list", json!({"search": ancestor.name()}))
                .await?;
            let mut rows = json::skim(&list)
                .get("sessions")
                .into_iter()
                .flat_map(Node::items);
            let row = rows.find(|row| {
                self.key_in(*row, "key")
                    .is_some_and(|key| key.is_same(&ancestor))
            });
            let Some(parent) = row.and_then(|row| self.key_in(row, "spawnedBy")) else {
                break;
            };
            if !parent.is_sub_agent() {
                let is_own = Box::pin(self.owns(Some(parent))).await?;
                if is_own {
                    self.view.learn(key, Fact::Spawned);
                }
                return Ok(is_own);
            }
            ancestor = parent;
        }
        Ok(false)
    }

    async fn owns_task(&self, id: &str) -> Result<bool, Refusal> {
        let (found, _room) = self.asker.find("tasks.get", json!({"taskId": id})).await?;
        let Some(task) = json::skim(&found).get("task") else {
            return Ok(false);
        };
        let owner = self
            .key_in(task, "ownerKey")
            .or(self.key_in(task, "sessionKey"));
        let child = self.key_in(task, "childSessionKey");
        Ok(self.owns(owner).await? && (child.is_none() || self.owns(child).await?))
    }

    pub fn key_in(&self, holder: Node<'_>, name: &str) -> Option<SessionKey> {
        let key = SessionKey::parse(&holder.get(name)?.text()?)?;
        Some(key.or_agent(self.asker.client.default_agent()))
    }
}

impl Client<'_> {
    pub(super) fn is_main(&self, key: &SessionKey) -> bool {
        match self {
            Self::Socket { socket, .. } => socket.hello.is_main(key),
            Self::Http(_) => key.is_main(),
        }
    }

    /// With the agent whose conversation was checked, wherever the gateway might choose another.
    fn spell(&self, key: &SessionKey, written: &str) -> String {
        match key.agent().cloned() == self.default_agent() {
            true => written.to_owned(),
            false => key.to_string(),
        }
    }
}
