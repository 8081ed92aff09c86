//! `conversations`, `forget` and `accounts`: whose the gateway's conversations are.
//!
//! Unlike the proxy, these read the history of every conversation whose key does not say.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use clap::Args;
use proxy_core::block::AccountId;
use proxy_core::json;
use proxy_core::run::SessionKey;
use proxy_core::run::owner::Owner;
use proxy_core::run::ownership::{Stored, Whose};
use serde_json::{Value, json};

use super::{ConfigFile, GatewayToken, account, say};
use crate::config::Config;
use crate::gateway::client::{GatewayClient, SessionRow};
use crate::gateway::{Gateway, pages};
use crate::plugin;
use crate::telemetry::hints;

#[derive(Args)]
pub struct GatewayOptions {
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    token: GatewayToken,
}

#[derive(Args)]
pub struct AccountOptions {
    /// The account's id, which need not be in the app's database any more
    #[arg(value_parser = account)]
    account: AccountId,
    #[command(flatten)]
    gateway: GatewayOptions,
}

/// One gateway's conversations.
struct Store {
    config: Config,
    client: GatewayClient,
}

#[derive(Default)]
struct AccountsKeys {
    /// A sub-agent's comes after the one that started it.
    own: Vec<String>,
    /// They hold the account's turns, but are not its alone.
    mixed: Vec<String>,
}

pub async fn list(options: AccountOptions) -> anyhow::Result<()> {
    let mut store = Store::open(&options.gateway).await?;
    let found = store.find(&options.account).await?;
    for key in &found.mixed {
        eprintln!("context-proxy: {key} holds turns of this account, but is not its own");
    }
    found.own.iter().try_for_each(|key| say(key))
}

pub async fn forget(options: AccountOptions, is_confirmed: bool) -> anyhow::Result<()> {
    let mut store = Store::open(&options.gateway).await?;
    let found = store.find(&options.account).await?;
    let verb = if is_confirmed {
        "deleted"
    } else {
        "would delete"
    };
    let (mut failures, mut archives) = (0, Vec::new());
    for key in found.own.iter().rev() {
        match store.delete(key, is_confirmed).await {
            Ok(archived) => {
                archives.extend(archived);
                say(&format!("{verb} {key}"))?;
            }
            Err(error) => {
                failures += 1;
                say(&format!("could not delete {key}: {error:#}"))?;
            }
        }
    }
    let memory = json!({"account": store.config.stored_form(&options.account).as_str(), "confirm": is_confirmed});
    for path in store.ask_plugin("forget", memory, "memory").await? {
        say(&format!("{verb} {path}"))?;
    }
    for key in &found.mixed {
        say(&format!(
            "left {key}: it holds this account's turns, but is not its own. `sessions.reset` on the gateway clears it for everyone"
        ))?;
    }
    for path in &archives {
        say(&format!(
            "left {path}: the gateway's archive. Delete this file on the gateway's host"
        ))?;
    }
    say(match is_confirmed {
        true => {
            "The gateway also keeps archives of conversations that were reset or deleted earlier, uploaded files and its log, in its state folder. Remove those there."
        }
        false => "Nothing was deleted. Add --yes to delete.",
    })?;
    ensure!(
        failures == 0,
        "{failures} of the conversations could not be deleted"
    );
    Ok(())
}

pub async fn accounts(options: GatewayOptions) -> anyhow::Result<()> {
    let mut store = Store::open(&options).await?;
    let mut accounts = BTreeSet::new();
    for SessionRow { key, .. } in store.client.sessions(json!({})).await? {
        let Some(parsed) = SessionKey::parse(&key) else {
            continue;
        };
        let tagged = parsed.tagged_owner();
        // A block has the id with its capitals, which a key without a tag has lost.
        let stored = match tagged.is_some() || parsed.is_reserved() {
            true => Stored::default(),
            false => history(&mut store.client, &key).await?,
        };
        let ownership = &store.config.conversations.ownership;
        let in_key = ownership
            .account_by_pattern(&parsed)
            .and_then(|id| AccountId::new(&id));
        let named = stored.accounts.iter().cloned().chain(in_key);
        let is_owner = |owner: &Owner| ownership.whose(&parsed, owner, Some(&stored)) == Whose::Own;
        let owner = tagged
            .into_iter()
            .chain(named.map(Owner::Account))
            .find(is_owner);
        accounts.extend(owner.and_then(|owner| Some(owner.account()?.as_str().to_owned())));
    }
    accounts.iter().try_for_each(|id| say(id))
}

impl Store {
    async fn open(options: &GatewayOptions) -> anyhow::Result<Self> {
        let config = Config::load(&options.file.config)?;
        let token = options.token.get();
        let token = token.context("give the gateway's token with --gateway-token")?;
        let opened = Gateway::new(&config)?.client().await;
        let mut client = opened.context(hints::GATEWAY_DOWN)?;
        client.connect(token).await?;
        Ok(Self { config, client })
    }

    async fn find(&mut self, account: &AccountId) -> anyhow::Result<AccountsKeys> {
        let account = self.config.stored_form(account);
        let question = json!({"account": account.as_str()});
        let recorded = self.ask_plugin("conversations", question, "keys").await?;
        let rows = self.client.sessions(json!({})).await?;
        let (mut found, owner) = (AccountsKeys::default(), Owner::Account(account.clone()));
        for SessionRow { key, .. } in &rows {
            let Some(parsed) = SessionKey::parse(key) else {
                continue;
            };
            let mut stored = Stored {
                is_recorded: recorded.contains(key),
                ..Stored::default()
            };
            let ownership = &self.config.conversations.ownership;
            let whose = |stored: &Stored| ownership.whose(&parsed, &owner, Some(stored));
            if !matches!(whose(&stored), Whose::Own | Whose::Foreign) {
                stored = history(&mut self.client, key).await?;
            }
            if whose(&stored) == Whose::Own {
                found.own.push(key.clone());
            } else if stored.accounts.contains(&account) {
                found.mixed.push(key.clone());
            }
        }
        let mut next = 0;
        while let Some(parent) = found.own.get(next).cloned() {
            for child in self.children(&parent, &rows).await? {
                if !found.own.contains(&child.key) {
                    found.own.push(child.key);
                }
            }
            next += 1;
        }
        found.mixed.retain(|key| !found.own.contains(key));
        Ok(found)
    }

    /// The older gateway's rows name no parent, and the newer one's filter forgets a child in time.
    async fn children(
        &mut self,
        parent: &str,
        rows: &[SessionRow],
    ) -> anyhow::Result<Vec<SessionRow>> {
        if !self.client.hello.is_newer() {
            return self.client.sessions(json!({"spawnedBy": parent})).await;
        }
        let is_child = |row: &&SessionRow| row.parent.as_deref() == Some(parent);
        Ok(rows.iter().filter(is_child).cloned().collect())
    }

    /// Returns the files that the gateway moved it to.
    async fn delete(&mut self, key: &str, is_confirmed: bool) -> anyhow::Result<Vec<String>> {
        if !is_confirmed {
            return Ok(Vec::new());
        }
        let params = json!({"key": key, "deleteTranscript": true});
        let answer = self.client.call("sessions.delete", params).await?;
        Ok(strings(&answer, "archived"))
    }

    /// Only the plugin knows of an account's memory, and of its conversations on channels.
    async fn ask_plugin(
        &mut self,
        method: &str,
        params: Value,
        list: &str,
    ) -> anyhow::Result<Vec<String>> {
        if self.config.plugin.is_none() {
            return Ok(Vec::new());
        }
        let method = format!("{}.{method}", plugin::ID);
        let answer = self.client.call(&method, params).await;
        let answer = answer.context("the gateway's plugin did not answer; run `check`")?;
        Ok(strings(&answer, list))
    }
}

async fn history(client: &mut GatewayClient, key: &str) -> anyhow::Result<Stored> {
    let stored = pages::stored(client, key).await;
    stored.with_context(|| format!("cannot read {key}"))
}

fn strings(answer: &str, name: &str) -> Vec<String> {
    let items = json::skim(answer).items_of(name);
    items
        .filter_map(|item| Some(item.text()?.into_owned()))
        .collect()
}
