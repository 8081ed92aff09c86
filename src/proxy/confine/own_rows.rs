//! Finds a user's rows in the gateway's lists, at a cost that follows their number and not everyone's.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use proxy_core::block::AccountId;
use proxy_core::json::{self, Node};
use proxy_core::markup::USER_ID;
use proxy_core::protocol::confine::lists;
use proxy_core::protocol::confine::replies::Audience;
use proxy_core::protocol::confine::view::Fact;
use proxy_core::protocol::hello::Socket;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::SessionKey;
use proxy_core::run::ownership::Whose;
use serde_json::{Value, json};

use super::ask::AskError;
use super::keys::Keys;
use super::summaries::{MAX_RESULTS, Mender, spliced};
use crate::gateway::pages::{Ask, Keep, Listed};
use crate::proxy::scope::audience;

/// The most that one of the gateway's searches takes.
pub const MAX_SEARCHED_KEYS: usize = 200;
/// Conversations that are stored through this proxy in the meantime are noticed as they pass.
const FULL_SEARCH_HOLDS_FOR: Duration = Duration::from_secs(3600);

pub struct OwnRows<'a> {
    pub keys: Keys<'a>,
    pub socket: &'a Arc<Socket>,
}

impl OwnRows<'_> {
    pub async fn tasks(&self, filters: Value) -> Result<Listed<String>, AskError> {
        let (mut rows, mut client) = (Listed::default(), self.keys.client);
        let keep = self.keep(|audience, row| audience.sees_task(row));
        rows.add_tasks(&mut client, filters, &keep).await?;
        Ok(rows)
    }

    /// Those whose keys name the owner are found by the list's `search`, and the others one by one.
    pub async fn sessions(&self, params: &Value) -> Result<Listed<String>, AskError> {
        self.find_untagged().await?;
        let view = &self.keys.view;
        // The proxy applies the first of these itself, and the others would tell of other people.
        let applied = ["limit", "offset", "search", "label", "sortBy"];
        let filters = lists::without(params.clone(), &applied);
        let filters = lists::without(filters, &["ownerFirst", "includePeople"]);
        let mut rows = Listed::default();
        for needle in self.keys.client.ownership().needles(&view.owner) {
            self.add_matches(&mut rows, &filters, needle).await?;
        }
        // Each row may tell of more sub-agents.
        let mut added = HashSet::new();
        loop {
            let mut keys = view.keys_with(Fact::is_own);
            keys.retain(|key| added.insert(key.to_string()));
            if keys.is_empty() {
                break;
            }
            for key in keys {
                self.add_one(&mut rows, &filters, &key).await?;
            }
        }
        // A search must match the user's words in a title, and not the block.
        if params["search"].is_string() {
            for row in &mut rows.kept {
                let edits = Mender(self.keys.client).row_edits(json::skim(row)).await?;
                *row = spliced(row, edits)?;
            }
        }
        lists::select(&mut rows.kept, params, view);
        Ok(rows)
    }

    async fn add_matches(
        &self,
        rows: &mut Listed<String>,
        filters: &Value,
        needle: String,
    ) -> Result<(), AskError> {
        let (mut filters, mut client) = (filters.clone(), self.keys.client);
        filters["search"] = needle.into();
        let keep = self.keep(|audience, row| audience.sees_with_children(row));
        rows.add_sessions(&mut client, filters, &keep).await
    }

    /// A list goes through everyone's keys to find one, so the row is fetched by its key if that will do.
    async fn add_one(
        &self,
        rows: &mut Listed<String>,
        filters: &Value,
        key: &SessionKey,
    ) -> Result<(), AskError> {
        let mut question = json!({"key": key.to_string()});
        for name in ["includeDerivedTitles", "includeLastMessage"] {
            question[name] = (filters[name] == true).into();
        }
        let answer = self.keys.client.find("sessions.describe", question).await?;
        let row = json::skim(&answer).get("session");
        match row.map(|row| (row, lists::admits(filters, row, rows.number("ts")))) {
            Some((row, _)) if !row.is_object() => self.keys.view.forget(key),
            Some((row, Some(is_in))) => {
                let kept = self.keep(|audience, row| audience.sees_with_children(row))(row);
                if let Some((key, kept)) = row.get("key").zip(kept).filter(|_| is_in) {
                    rows.insert(key.raw(), kept);
                }
            }
            _ => self.add_matches(rows, filters, key.to_string()).await?,
        }
        Ok(())
    }

    fn keep(&self, is_seen: fn(&Audience<'_>, Node<'_>) -> bool) -> Keep<String> {
        let (views, socket) = ([self.keys.view.clone()], self.socket.clone());
        let config = self.keys.client.state.config.clone();
        Arc::new(move |row| {
            is_seen(&audience(&views, &socket, &config), row).then(|| row.raw().to_owned())
        })
    }

    /// Learns of the owner's conversations whose keys do not say so.
    async fn find_untagged(&self) -> Result<(), AskError> {
        let (view, client) = (&self.keys.view, self.keys.client);
        if let Some(account) = view.owner.account().filter(|_| client.is_newer()) {
            if client.state.config.plugin.is_some() {
                let question = json!({"account": account.as_str()});
                let recorded = client.find("context-proxy.recorded", question).await?;
                self.suggest(json::skim(&recorded).items_of("keys"));
            }
            let everywhere = json!({"scope": {"archived": "all"}});
            let (_, is_whole) = self.search(account, everywhere).await?;
            let searched_at = *view.searched_at.lock();
            if !is_whole && searched_at.is_none_or(|at| at.elapsed() > FULL_SEARCH_HOLDS_FOR) {
                self.search_untagged(account).await?;
            }
        }
        for key in view.keys_with(|fact| fact == Fact::Candidate) {
            // An unused one may be about to store its first turn.
            let whose = self.keys.opens(&key, false).await?;
            if !whose.is_readable() && whose != Whose::Unused {
                view.learn(&key, Fact::Rejected);
            }
        }
        Ok(())
    }

    /// Searches for the account's block. Returns the conversations found, and whether they are all.
    async fn search(
        &self,
        account: &AccountId,
        mut place: Value,
    ) -> Result<(Vec<SessionKey>, bool), Refusal> {
        place["query"] = format!("{USER_ID}:{}", account.as_str()).into();
        place["limit"] = MAX_RESULTS.into();
        let page = self.keys.client.find("sessions.search", place).await?;
        let page = json::skim(&page);
        let results = page.items_of("results");
        let found = self.suggest(results.filter_map(|result| result.get("sessionKey")));
        let is_cut = page.get("truncated").is_some_and(Node::is_true);
        Ok((found, page.is_object() && !is_cut))
    }

    /// A search gives few messages, and the owner's tagged conversations may have supplied them all.
    /// So the untagged ones are searched by name, each time without those that have been found.
    async fn search_untagged(&self, account: &AccountId) -> Result<(), AskError> {
        let untagged = self.untagged().await?;
        let by_agent = untagged.chunk_by(|one, next| one.agent() == next.agent());
        for batch in by_agent.flat_map(|keys| keys.chunks(MAX_SEARCHED_KEYS)) {
            let mut left = batch.to_vec();
            while let Some(agent) = left.first().and_then(SessionKey::agent) {
                let keys = Vec::from_iter(left.iter().map(SessionKey::to_string));
                let place = json!({"agentId": agent.as_str(), "sessionKeys": keys});
                let (found, is_whole) = self.search(account, place).await?;
                left.retain(|key| !found.contains(key));
                if is_whole {
                    break;
                }
                // The gateway failed, so the next list tries again.
                if left.len() == keys.len() {
                    return Ok(());
                }
            }
        }
        *self.keys.view.searched_at.lock() = Some(Instant::now());
        Ok(())
    }

    /// One reading of the whole list serves every user.
    async fn untagged(&self) -> Result<Arc<[SessionKey]>, AskError> {
        let mut client = self.keys.client;
        let listed = client.proxy.known.untagged.lock().clone();
        if let Some((_, keys)) = listed.filter(|(at, _)| at.elapsed() < FULL_SEARCH_HOLDS_FOR) {
            return Ok(keys);
        }
        let config = client.state.config.clone();
        let keep: Keep<_> = Arc::new(move |row| {
            let key = SessionKey::parse(&row.text_of("key")?)?;
            let ownership = &config.conversations.ownership;
            ownership.is_undecided(&key).then_some(key)
        });
        let mut rows = Listed::default();
        rows.add_sessions(&mut client, json!({"archived": "all"}), &keep)
            .await?;
        rows.kept.sort_by_cached_key(SessionKey::canonical);
        let keys = Arc::<[_]>::from(rows.kept);
        *client.proxy.known.untagged.lock() = Some((Instant::now(), keys.clone()));
        Ok(keys)
    }

    /// Makes candidates of those of `keys` that do not say whose they are, and returns them.
    fn suggest<'a>(&self, keys: impl Iterator<Item = Node<'a>>) -> Vec<SessionKey> {
        let keys = keys.filter_map(|key| SessionKey::parse(&key.text()?));
        let undecided = keys.filter(|key| self.keys.whose(key, None) == Whose::Undecided);
        undecided
            .inspect(|key| self.keys.view.suggest(key))
            .collect()
    }
}
