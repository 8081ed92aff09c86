//! Decides what each key and id in one owner's request becomes on the way to the gateway.

use std::sync::Arc;
use std::time::{Duration, Instant};

use proxy_core::json::{self, Node};
use proxy_core::protocol::confine::view::{Fact, View};
use proxy_core::protocol::reference::{ChosenBy, Reference, Referent};
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::ownership::{Stored, Whose};
use proxy_core::run::{AgentId, SessionKey, session_key};
use serde_json::json;

use crate::gateway::pages;
use crate::proxy::client::Client;
use crate::proxy::role::Role;
use crate::proxy::upstream;

/// A backend may since have put another account's turn in it.
const STORED_BLOCKS_HOLD_FOR: Duration = Duration::from_secs(60);
/// The gateway lets sub-agents nest no deeper.
const MAX_SPAWN_DEPTH: usize = 5;

pub struct Keys<'a> {
    pub client: Client<'a>,
    pub view: Arc<View>,
    pub role: Role,
    /// Whether the request is a turn with the account's block or ticket.
    pub stores_block: bool,
}

impl<'a> Keys<'a> {
    /// For a request that starts no run.
    pub fn for_reading(client: Client<'a>, view: Arc<View>, role: Role) -> Self {
        Self {
            client,
            view,
            role,
            stores_block: false,
        }
    }

    /// `None` leaves it as it is.
    pub async fn confine(&self, reference: &Reference) -> Result<Option<String>, Refusal> {
        let text = &reference.text;
        let is_untouched = match reference.names {
            Referent::Subject | Referent::Conversation => {
                return self.conversation(reference).await;
            }
            _ if self.role != Role::User => true,
            Referent::Label => return Ok(Some(self.view.label_mark() + json::trim(text))),
            Referent::NewRun => false,
            Referent::Run => self.view.knows_run(text),
            Referent::Task => self.owns_task(text).await?,
        };
        Ok((!is_untouched).then(|| format!("{}{text}", self.view.tag)))
    }

    async fn conversation(&self, reference: &Reference) -> Result<Option<String>, Refusal> {
        let tagged = session_key::tagged(&reference.text, &self.view.owner);
        let Some(key) = reference.key() else {
            return Ok((self.role == Role::User).then_some(tagged));
        };
        let whose = self.whose(&key, None);
        let is_new = reference.chosen_by == ChosenBy::Proxy;
        // A tag that a client wrote is tagged again, so that it comes back as it was written.
        let is_own = whose == Whose::Own && key.tagged_owner().is_none();
        let is_backends = !self.role.has_own_keys() && !self.client.is_main(&key);
        if is_own || is_backends || whose == Whose::Shared {
            return Ok(None);
        }
        let tagged_is_in_use = async || match reference.key_as(&tagged) {
            Some(key) if !is_new => self.client.has_messages(&key).await,
            _ => Ok(false),
        };
        if self.role.is_rolled_back() {
            return Ok(tagged_is_in_use().await?.then_some(tagged));
        }
        if whose != Whose::Undecided || is_new {
            return Ok(Some(tagged));
        }
        let was_opened = self.view.fact(&key).is_some_and(Fact::is_own);
        let stores_block = self.stores_block && reference.names == Referent::Subject;
        let whose = self.opens(&key, stores_block).await?;
        // A room's sub-agent is read by everyone, and its run would be given what is one account's.
        if whose == Whose::Shared && stores_block {
            return Err(Refusal::SteersSharedRun);
        }
        let opens = whose.is_readable();
        if opens && (was_opened || !tagged_is_in_use().await?) {
            // With the agent whose conversation was checked, wherever the gateway might choose another.
            return Ok((key.agent() != self.default_agent()).then(|| key.to_string()));
        }
        if opens || stores_block {
            self.view.learn(&key, Fact::Tagged);
        }
        Ok(Some(tagged))
    }

    /// The rule, on a gateway that may have another name for `main`.
    pub fn whose(&self, key: &SessionKey, stored: Option<&Stored>) -> Whose {
        match self.client.ownership().whose(key, &self.view.owner, stored) {
            Whose::Undecided if self.client.is_main(key) => Whose::Operator,
            whose => whose,
        }
    }

    /// Whether the owner may read the conversation that the gateway has under `key`.
    pub async fn may_read(&self, key: Option<SessionKey>) -> Result<bool, Refusal> {
        let Some(key) = key else { return Ok(false) };
        Ok(self.find_out(&key).await?.is_readable())
    }

    async fn find_out(&self, key: &SessionKey) -> Result<Whose, Refusal> {
        match self.whose(key, None) {
            Whose::Undecided => self.opens(key, false).await,
            whose => Ok(whose),
        }
    }

    /// Finds out about a key that does not say. With `may_claim`, an unclaimed one becomes the owner's.
    pub async fn opens(&self, key: &SessionKey, may_claim: bool) -> Result<Whose, Refusal> {
        match self.view.fact(key) {
            Some(Fact::Tagged) => return Ok(Whose::Foreign),
            Some(Fact::Spawned(whose)) => return Ok(whose),
            Some(Fact::Stored(at)) if at.elapsed() < STORED_BLOCKS_HOLD_FOR => {
                return Ok(Whose::Own);
            }
            _ if !self.client.may_ask() => return Ok(Whose::Undecided),
            _ if key.is_sub_agent() => return self.whose_child(key).await,
            _ if self.view.owner.account().is_none() => return Ok(Whose::Foreign),
            _ => {}
        }
        let (mut client, owner) = (self.client, &self.view.owner);
        let mut stored = pages::stored(&mut client, &key.to_string()).await?;
        // A reset leaves no ticket, but the ledger still knows.
        if let Some(plugin) = &client.state.config.plugin
            && stored.accounts.is_empty()
        {
            let holder =
                upstream::ask_plugin(client.state, Some(key), plugin.secret.expose()).await;
            stored.is_recorded = holder.is_ok_and(|holder| holder.as_ref() == owner.account());
        }
        // The key may still start with another account's id, or have had another's turn just now.
        let accounts = &client.state.enricher.sources.accounts;
        let is_free = async || !accounts.leads(key).await && client.proxy.known.enter(key, owner);
        let whose = match self.whose(key, Some(&stored)) {
            Whose::Unclaimed if !may_claim => Whose::Unclaimed,
            Whose::Own | Whose::Unclaimed if is_free().await => Whose::Own,
            Whose::Own | Whose::Unclaimed => Whose::Foreign,
            whose => whose,
        };
        match whose {
            Whose::Own => self.view.learn(key, Fact::Stored(Instant::now())),
            _ if self.view.fact(key).is_some_and(Fact::is_own) => self.view.forget(key),
            _ => {}
        }
        Ok(whose)
    }

    /// A sub-agent's row names the conversation that started it.
    async fn whose_child(&self, key: &SessionKey) -> Result<Whose, Refusal> {
        let mut ancestor = key.clone();
        for _ in 0..MAX_SPAWN_DEPTH {
            let filters = json!({"search": ancestor.name()});
            let list = self.client.call("sessions.list", filters).await?;
            let is_its = |row: &Node<'_>| {
                self.key_in(*row, "key")
                    .is_some_and(|key| key.is_same(&ancestor))
            };
            let row = json::skim(&list).items_of("sessions").find(is_its);
            let Some(parent) = row.and_then(|row| self.key_in(row, "spawnedBy")) else {
                break;
            };
            if !parent.is_sub_agent() {
                let whose = Box::pin(self.find_out(&parent)).await?;
                if whose.is_readable() {
                    self.view.learn(key, Fact::Spawned(whose));
                }
                return Ok(whose);
            }
            ancestor = parent;
        }
        Ok(Whose::Foreign)
    }

    async fn owns_task(&self, id: &str) -> Result<bool, Refusal> {
        let found = self.client.find("tasks.get", json!({"taskId": id})).await?;
        let Some(task) = json::skim(&found).get("task") else {
            return Ok(false);
        };
        let owner = self
            .key_in(task, "ownerKey")
            .or(self.key_in(task, "sessionKey"));
        let child = self.key_in(task, "childSessionKey");
        Ok(self.may_read(owner).await? && (child.is_none() || self.may_read(child).await?))
    }

    pub fn key_in(&self, holder: Node<'_>, name: &str) -> Option<SessionKey> {
        let key = SessionKey::parse(&holder.text_of(name)?)?;
        Some(key.or_agent(self.default_agent().cloned()))
    }

    pub fn default_agent(&self) -> Option<&AgentId> {
        self.client.hello()?.default_agent.as_ref()
    }
}
