//! `conversations`, `export`, `forget` and `accounts`: whose the gateway's conversations are.

pub mod forget;
mod store;

use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::Args;
use proxy_core::block::AccountId;
use proxy_core::hide;
use proxy_core::json::{self, Node};
use proxy_core::protocol::confine::replies;
use proxy_core::protocol::confine::view::View;
use proxy_core::protocol::reply::Passage;
use proxy_core::run::owner::Owner;
use serde_json::{Value, json};

use self::store::Store;
use super::{ConfigFile, GatewayToken, account, say};
use crate::gateway::pages;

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

pub async fn list(options: AccountOptions) -> anyhow::Result<()> {
    let mut store = Store::open(&options.gateway).await?;
    let account = store.config.stored_form(&options.account);
    let found = store.find(&account).await?;
    for key in &found.mixed {
        eprintln!("context-proxy: {key} holds turns of this account, but is not its own");
    }
    for fault in &found.faults {
        eprintln!("context-proxy: {fault}");
    }
    found.listed().try_for_each(say)
}

pub async fn accounts(options: GatewayOptions) -> anyhow::Result<()> {
    let accounts = Store::open(&options).await?.accounts().await?;
    accounts.iter().try_for_each(|id| say(id))
}

pub async fn export(options: AccountOptions) -> anyhow::Result<()> {
    let mut store = Store::open(&options.gateway).await?;
    let account = store.config.stored_form(&options.account);
    let found = store.find(&account).await?;
    let view = [Arc::new(View::new(Owner::Account(account.clone())))];
    let mut conversations = Vec::new();
    for key in found.listed() {
        let pages = pages::history(&mut store.client, key, add_messages).await?;
        let messages = json::array(pages.into_iter().rev().flatten());
        let stored = format!(r#"{{"key":{},"messages":{messages}}}"#, json::string(key));
        let stored = stored.as_bytes();
        let shown = Passage::from(hide::for_client(stored, true))
            .then(stored, |hidden| replies::untagged(hidden, &view))
            .apply(stored.into())
            .with_context(|| format!("cannot show {key} as its client would see it"))?;
        conversations.push(String::from_utf8(shown.into_owned())?);
    }
    let question = json!({"account": account.as_str()});
    let memory: Vec<Value> = store.ask_plugin("memory", question).await?;
    let (id, conversations) = (json::string(account.as_str()), json::array(conversations));
    let memory = json!(memory);
    say(&format!(
        r#"{{"account":{id},"conversations":{conversations},"memory":{memory}}}"#
    ))?;
    ensure!(
        found.faults.is_empty(),
        "it may lack something: {}",
        found.faults.join("; ")
    );
    Ok(())
}

fn add_messages(pages: &mut Vec<Vec<String>>, page: Node<'_>) {
    let messages = page.items_of("messages");
    pages.push(messages.map(|message| message.raw().to_owned()).collect());
}
