//! `forget`: deletes an account's conversations and memory, and names what is left.

use anyhow::ensure;
use proxy_core::block::AccountId;
use proxy_core::json;
use serde_json::{Value, json};

use super::AccountOptions;
use super::store::{AccountsConversations, Store};
use crate::cli::say;

/// A message that was on its way can bring a conversation back.
const MAX_ROUNDS: usize = 3;
const LEFT_WITH_PLUGIN: &str = "left the gateway's log, which may quote the agent's replies, the names of any \
    categories that the user made, and sub-agents' tasks in the gateway's memory until it restarts";
const LEFT_WITHOUT_PLUGIN: &str = "left the gateway's log, uploaded files, sub-agents' tasks, and the archives of \
    deleted conversations, which are also in its database. The plugin would remove all but the log";

pub async fn run(options: AccountOptions, is_confirmed: bool) -> anyhow::Result<()> {
    let mut store = Store::open(&options.gateway).await?;
    let account = store.config.stored_form(&options.account);
    let mut found = store.find(&account).await?;
    let question = json!({"account": account.as_str()});
    let folders: Vec<String> = store.ask_plugin("folders", question).await?;
    if !is_confirmed {
        let keys = found.own.iter().map(|it| &it.key);
        for name in keys.chain(&folders) {
            say(&format!("would delete {name}"))?;
        }
        say_what_is_left(&store, &found)?;
        return say("Nothing was deleted. Add --yes to delete.");
    }

    let mut keys = Vec::new();
    for _ in 0..MAX_ROUNDS {
        keys.extend(found.own.iter().map(|it| it.key.clone()));
        delete_all(&mut store, &found).await?;
        found = store.find(&account).await?;
        if found.listed().next().is_none() {
            break;
        }
    }
    keys.extend(found.own.iter().map(|it| it.key.clone()));
    let erased = erase(&mut store, &account, &keys).await;
    for folder in folders.iter().filter(|_| erased.is_ok()) {
        say(&format!("deleted {folder}"))?;
    }

    found = store.find(&account).await?;
    found
        .faults
        .extend(erased.err().map(|error| format!("{error:#}")));
    let remains = found
        .own
        .iter()
        .map(|it| format!("{} is still there", it.key));
    found.faults.extend(remains);
    say_what_is_left(&store, &found)?;
    ensure!(found.faults.is_empty(), "not all of it could be deleted");
    Ok(())
}

/// All runs stop first, since one of them could write to a conversation that has gone.
async fn delete_all(store: &mut Store, found: &AccountsConversations) -> anyhow::Result<()> {
    let mut keys = Vec::from_iter(found.listed());
    for key in &keys {
        let (method, params) = match store.client.hello.is_newer() {
            true => ("sessions.abort", json!({"key": key, "clearQueued": true})),
            false => ("chat.abort", json!({"sessionKey": key})),
        };
        // The deletion stops them too, and reports one that will not stop.
        store.client.call(method, params).await.ok();
    }
    for hidden in found.own.iter().filter(|it| it.id.is_some()) {
        let params = json!({"key": hidden.key, "id": hidden.id});
        store.ask_plugin::<Value>("restore", params).await?;
        keys.push(&hidden.key);
    }
    for key in keys.into_iter().rev() {
        let params = json!({"key": key, "deleteTranscript": true});
        match store.client.call("sessions.delete", params).await {
            Ok(answer) => say_deleted(store, key, &answer)?,
            Err(error) => say(&format!("could not delete {key}: {error:#}"))?,
        }
    }
    Ok(())
}

/// Has the plugin remove the account's memory, and what the gateway keeps of these conversations.
async fn erase(store: &mut Store, account: &AccountId, keys: &[String]) -> anyhow::Result<Value> {
    let params = json!({"account": account.as_str(), "keys": keys});
    store.ask_plugin("forget", params).await
}

fn say_deleted(store: &Store, key: &str, answer: &str) -> anyhow::Result<()> {
    say(&format!("deleted {key}"))?;
    let archives = json::skim(answer).items_of("archived");
    for archive in archives.filter(|_| store.config.plugin.is_none()) {
        let path = archive.text().unwrap_or_default();
        say(&format!(
            "left {path}: the gateway's archive. Delete this file on the gateway's host"
        ))?;
    }
    Ok(())
}

fn say_what_is_left(store: &Store, found: &AccountsConversations) -> anyhow::Result<()> {
    for key in &found.mixed {
        say(&format!(
            "left {key}: it holds this account's turns, but is not its own. `sessions.delete` on the gateway removes it for everyone"
        ))?;
    }
    say(match store.config.plugin {
        Some(_) => LEFT_WITH_PLUGIN,
        None => LEFT_WITHOUT_PLUGIN,
    })?;
    let mut faults = found.faults.iter();
    faults.try_for_each(|fault| say(&format!("failed: {fault}")))
}
