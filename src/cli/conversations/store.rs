//! Finds an account's conversations on one gateway.
//!
//! Unlike the proxy, it reads the history of each one of which neither its key nor the plugin's
//! ledger says whose it is.

use std::collections::{BTreeSet, HashMap};

use anyhow::Context;
use proxy_core::block::AccountId;
use proxy_core::json;
use proxy_core::protocol::confine::stored;
use proxy_core::run::SessionKey;
use proxy_core::run::owner::Owner;
use proxy_core::run::ownership::{Stored, Whose};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::GatewayOptions;
use crate::config::Config;
use crate::gateway::client::GatewayClient;
use crate::gateway::{Gateway, pages};
use crate::plugin;
use crate::telemetry::hints;

pub struct Store {
    pub config: Config,
    pub client: GatewayClient,
    /// `forget` looks more than once, and reads each history once.
    histories: HashMap<String, Stored>,
}

#[derive(Clone, Deserialize)]
pub struct Conversation {
    pub key: String,
    /// The one that started it, if it is a sub-agent's.
    parent: Option<String>,
    #[serde(skip)]
    pub is_listed: bool,
    /// That of a transcript which has outlived its conversation.
    pub id: Option<String>,
}

#[derive(Default)]
pub struct AccountsConversations {
    /// A sub-agent's comes after the one that started it.
    pub own: Vec<Conversation>,
    /// They hold the account's turns, but are not its alone.
    pub mixed: Vec<String>,
    /// Why there may be more.
    pub faults: Vec<String>,
}

/// What only the plugin knows.
#[derive(Default, Deserialize)]
struct Ledger {
    records: HashMap<String, LedgerRow>,
    /// The gateway no longer lists these, and still has their archives or transcripts.
    deleted: Vec<Conversation>,
    faults: Vec<String>,
}

#[derive(Default, Deserialize)]
struct LedgerRow {
    holder: Option<String>,
    guests: Vec<String>,
}

impl AccountsConversations {
    pub fn listed(&self) -> impl Iterator<Item = &str> {
        let listed = self.own.iter().filter(|it| it.is_listed);
        listed.map(|it| it.key.as_str())
    }
}

impl Store {
    pub async fn open(options: &GatewayOptions) -> anyhow::Result<Self> {
        let config = Config::load(&options.file.config)?;
        let token = options.token.get();
        let token = token.context("give the gateway's token with --gateway-token")?;
        let opened = Gateway::new(&config)?.client().await;
        let mut client = opened.context(hints::GATEWAY_DOWN)?;
        client.connect(token).await?;
        Ok(Self {
            config,
            client,
            histories: HashMap::new(),
        })
    }

    pub async fn find(&mut self, account: &AccountId) -> anyhow::Result<AccountsConversations> {
        let ledger: Ledger = self.ask_plugin("ledger", json!({})).await?;
        let all = [self.listed(json!({})).await?, ledger.deleted].concat();
        let (owner, no_row) = (Owner::Account(account.clone()), LedgerRow::default());
        let mut found = AccountsConversations {
            faults: ledger.faults,
            ..Default::default()
        };
        for conversation in &all {
            let Some(key) = SessionKey::parse(&conversation.key) else {
                continue;
            };
            let row = ledger.records.get(&conversation.key).unwrap_or(&no_row);
            let mut stored = Stored {
                is_recorded: row.holder.as_deref() == Some(account.as_str()),
                ..Stored::default()
            };
            let whose = |store: &Self, stored: &Stored| {
                let ownership = &store.config.conversations.ownership;
                ownership.whose(&key, &owner, Some(stored))
            };
            let is_decided = matches!(whose(self, &stored), Whose::Own | Whose::Foreign);
            if !is_decided && self.needs_history(&key, row) {
                stored = self.history(conversation).await?;
            }
            let is_guest = row.guests.iter().any(|guest| guest == account.as_str());
            if whose(self, &stored) == Whose::Own {
                found.own.push(conversation.clone());
            } else if is_guest || stored.accounts.contains(account) {
                found.mixed.push(conversation.key.clone());
            }
        }
        self.add_children(&mut found.own, &all).await?;
        let is_own = |key: &String| found.own.iter().any(|own| own.key == *key);
        found.mixed.retain(|key| !is_own(key));
        Ok(found)
    }

    /// Each account that has a conversation.
    pub async fn accounts(&mut self) -> anyhow::Result<BTreeSet<String>> {
        let mut ledger: Ledger = self.ask_plugin("ledger", json!({})).await?;
        let mut accounts = BTreeSet::new();
        for conversation in self.listed(json!({})).await? {
            let Some(key) = SessionKey::parse(&conversation.key) else {
                continue;
            };
            let row = ledger.records.remove(&conversation.key).unwrap_or_default();
            let tagged = key.tagged_owner();
            // A block has the id with its capitals, which a key without a tag has lost.
            let is_read = tagged.is_none() && !key.is_reserved() && self.needs_history(&key, &row);
            let mut stored = match is_read {
                true => self.history(&conversation).await?,
                false => Stored::default(),
            };
            stored.is_recorded = !is_read && row.holder.is_some();
            let ownership = &self.config.conversations.ownership;
            let named = row
                .holder
                .into_iter()
                .chain(ownership.account_by_pattern(&key));
            let named = named.filter_map(|id| AccountId::new(&id));
            let named = stored.accounts.iter().cloned().chain(named);
            let mut owners = tagged.into_iter().chain(named.map(Owner::Account));
            let owner = owners.find(|it| ownership.whose(&key, it, Some(&stored)) == Whose::Own);
            accounts.extend(owner.and_then(|owner| Some(owner.account()?.as_str().to_owned())));
        }
        Ok(accounts)
    }

    /// The answer of one of the plugin's methods, which is empty where there is no plugin.
    pub async fn ask_plugin<T: Default + DeserializeOwned>(
        &mut self,
        method: &str,
        params: Value,
    ) -> anyhow::Result<T> {
        if self.config.plugin.is_none() {
            return Ok(T::default());
        }
        let method = format!("{}.{method}", plugin::ID);
        let answer = self.client.call(&method, params).await;
        let answer = answer.context("the gateway's plugin did not do it; run `check`")?;
        Ok(serde_json::from_str(&answer)?)
    }

    /// A channel's messages name no account, and an operator may be the guest of one who came before.
    fn needs_history(&self, key: &SessionKey, row: &LedgerRow) -> bool {
        let holder = row.holder.as_deref().and_then(AccountId::new);
        let ownership = &self.config.conversations.ownership;
        let is_on_a_channel = key.is_reserved() && key.may_be_channel_chat();
        !is_on_a_channel && holder.is_none_or(|holder| ownership.is_operator(&holder))
    }

    async fn history(&mut self, conversation: &Conversation) -> anyhow::Result<Stored> {
        let key = &conversation.key;
        if let Some(stored) = self.histories.get(key) {
            return Ok(stored.clone());
        }
        let mut stored = Stored::default();
        if conversation.is_listed {
            let reading = pages::stored(&mut self.client, key);
            stored = reading
                .await
                .with_context(|| format!("cannot read {key}"))?;
        } else {
            let method = format!("{}.archive", plugin::ID);
            let page = self.client.call(&method, json!({"key": key})).await?;
            stored::add_page(&mut stored, json::skim(&page));
        }
        self.histories.insert(key.clone(), stored.clone());
        Ok(stored)
    }

    async fn listed(&mut self, filters: Value) -> anyhow::Result<Vec<Conversation>> {
        let rows = self.client.sessions(filters).await?.into_iter();
        let conversations = rows.map(|row| Conversation {
            key: row.key,
            parent: row.parent,
            is_listed: true,
            id: None,
        });
        Ok(conversations.collect())
    }

    /// The older gateway's rows name no parent, and the newer one's filter forgets a child in time.
    async fn add_children(
        &mut self,
        own: &mut Vec<Conversation>,
        all: &[Conversation],
    ) -> anyhow::Result<()> {
        let mut next = 0;
        while let Some(parent) = own.get(next).map(|it| it.key.clone()) {
            let is_child = |it: &&Conversation| it.parent.as_ref() == Some(&parent);
            let children = match self.client.hello.is_newer() {
                true => all.iter().filter(is_child).cloned().collect(),
                false => self.listed(json!({"spawnedBy": parent})).await?,
            };
            for child in children {
                if !own.iter().any(|it| it.key == child.key) {
                    own.push(child);
                }
            }
            next += 1;
        }
        Ok(())
    }
}
