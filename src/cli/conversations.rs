//! `conversations`, `forget` and `accounts`: whose the gateway's conversations are.
//!
//! Unlike the proxy, these read the history of every conversation whose key does not say.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use clap::Args;
use proxy_core::block::AccountId;
use proxy_core::json::{self, Node};
use proxy_core::protocol::confine::stored::{self, Holder};
use proxy_core::run::SessionKey;
use proxy_core::run::owner::{Owner, Standing};
use serde_json::{Value, json};

use super::{ConfigFile, GatewayToken, account, say};
use crate::config::Config;
use crate::gateway::Gateway;
use crate::gateway::client::GatewayClient;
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
    is_newer: bool,
}

#[derive(Default)]
struct Found {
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
    for key in store.keys(json!({})).await? {
        let Some(parsed) = SessionKey::parse(&key) else {
            continue;
        };
        let account = match parsed.tagged_owner() {
            Some(owner) => owner.account().cloned(),
            // A block has the id with its capitals, which the key has lost.
            None => match store.history(&key).await?.0 {
                Holder::Account(id) if !parsed.is_reserved() => Some(id),
                _ => store
                    .config
                    .conversations
                    .ownership
                    .account_by_pattern(&parsed),
            },
        };
        accounts.extend(account.map(|id| id.as_str().to_owned()));
    }
    accounts.iter().try_for_each(|id| say(id))
}

impl Store {
    async fn open(options: &GatewayOptions) -> anyhow::Result<Self> {
        let config = Config::load(&options.file.config)?;
        let token = options
            .token
            .get()
            .context("give the gateway's token with --gateway-token")?;
        let opened = Gateway::new(&config)?.client().await;
        let mut client = opened.context(hints::GATEWAY_DOWN)?;
        let is_newer = client.connect(token).await?.is_newer();
        Ok(Self {
            config,
            client,
            is_newer,
        })
    }

    async fn find(&mut self, account: &AccountId) -> anyhow::Result<Found> {
        let account = self.config.stored_form(account);
        let owner = Owner::Account(account.clone());
        let own = self
            .ask_plugin(
                "conversations",
                json!({"account": account.as_str()}),
                "keys",
            )
            .await?;
        let mut found = Found {
            own,
            mixed: Vec::new(),
        };
        for key in self.keys(json!({})).await? {
            let Some(parsed) = SessionKey::parse(&key).filter(|_| !found.own.contains(&key)) else {
                continue;
            };
            let standing = self
                .config
                .conversations
                .ownership
                .standing(&parsed, &owner);
            if standing == Standing::Own {
                found.own.push(key);
            } else if standing != Standing::Foreign {
                let (holder, accounts) = self.history(&key).await?;
                let may_be_own = standing == Standing::Unmarked && !parsed.is_reserved();
                if may_be_own && holder == Holder::Account(account.clone()) {
                    found.own.push(key);
                } else if accounts.contains(&account) {
                    found.mixed.push(key);
                }
            }
        }
        let mut next = 0;
        while let Some(parent) = found.own.get(next) {
            for child in self.keys(json!({"spawnedBy": parent})).await? {
                if !found.own.contains(&child) {
                    found.own.push(child);
                }
            }
            next += 1;
        }
        found.mixed.retain(|key| !found.own.contains(key));
        Ok(found)
    }

    async fn keys(&mut self, mut filters: Value) -> anyhow::Result<Vec<String>> {
        if self.is_newer {
            filters["archived"] = "all".into();
            filters["limit"] = 1000.into();
        }
        let mut keys = Vec::new();
        loop {
            let page = self.client.call("sessions.list", filters.clone()).await?;
            let page = json::skim(&page);
            let rows = page.get("sessions").into_iter().flat_map(Node::items);
            keys.extend(rows.filter_map(|row| Some(row.get("key")?.text()?.into_owned())));
            filters["offset"] = stored::next_page(page);
            if filters["offset"].is_null() {
                return Ok(keys);
            }
        }
    }

    /// Who holds it, and every account that has a turn in it.
    async fn history(&mut self, key: &str) -> anyhow::Result<(Holder, Vec<AccountId>)> {
        let (mut holder, mut accounts, mut start) = (Holder::Empty, Vec::new(), Value::Null);
        loop {
            let question = stored::question(key, self.is_newer, stored::MESSAGES_IN_A_PAGE, &start);
            let page = self.client.call("chat.history", question).await;
            let page = page.with_context(|| format!("cannot read {key}"))?;
            let page = json::skim(&page);
            holder = holder.with(page);
            accounts.extend(stored::accounts(page));
            start = stored::next_page(page);
            if start.is_null() {
                return Ok((holder, accounts));
            }
        }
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

fn strings(answer: &str, name: &str) -> Vec<String> {
    let items = json::skim(answer)
        .get(name)
        .into_iter()
        .flat_map(Node::items);
    items
        .filter_map(|item| Some(item.text()?.into_owned()))
        .collect()
}
