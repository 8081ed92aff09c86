//! Answers the requests whose answers cover everyone, with the user's own part.

use std::sync::Arc;

use proxy_core::json::{self, Node};
use proxy_core::protocol::confine::table::Listing;
use proxy_core::protocol::confine::{lists, replies, stored};
use proxy_core::protocol::hello::Socket;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::protocol::reply::GatewayError;
use proxy_core::run::{AgentId, SessionKey};
use serde_json::{Value, json};

use super::ask::Failure;
use super::keys::Keys;
use super::scope::audience;
use super::summaries::spliced;
use crate::workers::REQUESTS;

/// The most that the gateway gives, or takes, at once.
const SESSIONS_IN_A_PAGE: usize = 1000;
const TASKS_IN_A_PAGE: usize = 500;
const KEYS_IN_A_SEARCH: usize = 200;
const MAX_PAGES: usize = 200;

/// The user's rows, and the gateway's last page.
#[derive(Default)]
struct Gathered {
    rows: Vec<String>,
    page: String,
}

pub struct Lists<'a> {
    pub keys: &'a Keys<'a>,
    pub socket: &'a Arc<Socket>,
}

impl Lists<'_> {
    /// The keys in `params` have been confined.
    /// Returns what stands in the answer after its id.
    pub async fn answer(&self, listing: Listing, params: Value) -> Result<String, Refusal> {
        let answered = match listing {
            Listing::Health => self.health().await,
            Listing::Sessions => self.sessions(&params).await,
            Listing::Subscription => self.subscribe(&params).await,
            Listing::Tasks => self.tasks(&params).await,
            Listing::Previews => self.previews(params).await,
            Listing::Search => self.search(params).await,
            Listing::Resolution => self.resolve(params).await,
            Listing::ShortLink => self.open_short_link(params).await,
        };
        match answered {
            Ok(payload) => Ok(format!(r#""ok":true,"payload":{payload}"#)),
            Err(Failure::Gateway(error)) => Ok(format!(r#""ok":false,"error":{}"#, error.json)),
            Err(Failure::Refused(refusal)) => Err(refusal),
        }
    }

    pub(super) async fn call(&self, method: &str, params: Value) -> Result<String, Failure> {
        let (payload, _room) = self.keys.asker.call(method, params).await?;
        Ok(payload)
    }

    async fn health(&self) -> Result<String, Failure> {
        let health = self.call("health", json!({})).await?;
        let edits = replies::without_recent(json::skim(&health)).collect();
        spliced(&health, edits)
    }

    async fn sessions(&self, params: &Value) -> Result<String, Failure> {
        let own = self.own_sessions(params.clone()).await?;
        self.with_session_titles(lists::sessions(&own.rows, params, json::skim(&own.page)))
            .await
    }

    async fn subscribe(&self, params: &Value) -> Result<String, Failure> {
        let subscribed = self.call("sessions.subscribe", json!({})).await?;
        if *params == json!({}) {
            return Ok(subscribed);
        }
        Ok(format!(
            r#"{{"subscribed":true,"list":{}}}"#,
            self.sessions(params).await?
        ))
    }

    async fn tasks(&self, params: &Value) -> Result<String, Failure> {
        let mut asked = without(params.clone(), &["cursor"]);
        asked["limit"] = TASKS_IN_A_PAGE.into();
        // Here the gateway finds the agent of a bare `main`, and of no other bare key.
        if let Some(key) = params["sessionKey"].as_str().and_then(SessionKey::parse) {
            let agent = params["agentId"].as_str().and_then(AgentId::parse);
            let agent = agent.or(self.socket.hello.default_agent.clone());
            asked["sessionKey"] = key.or_agent(agent).to_string().into();
        }
        let own = self.gather("tasks", asked, "cursor").await?;
        self.with_task_titles(lists::tasks(&own.rows, params)).await
    }

    /// The gateway's own `search` spares it most of the rows, unless some of the user's lack the needle.
    async fn own_sessions(&self, params: Value) -> Result<Gathered, Failure> {
        let mut params = without(params, &["limit", "offset", "ownerFirst", "includePeople"]);
        if self.socket.hello.is_newer() {
            params["limit"] = SESSIONS_IN_A_PAGE.into();
        }
        let gather = |params| self.gather("sessions", params, "offset");
        let (view, ownership) = (
            &self.keys.view,
            &self.keys.asker.state.config.conversations.ownership,
        );
        let is_filtered = !params["search"].is_null() || !params["spawnedBy"].is_null();
        if !is_filtered && !view.has_unmarked() && !ownership.shares_any() {
            let mut narrowed = params.clone();
            narrowed["search"] = view.needle.as_str().into();
            let own = gather(narrowed).await?;
            let children = |row: &String| {
                json::skim(row)
                    .get("childSessions")?
                    .items()
                    .next()
                    .map(drop)
            };
            if own.rows.iter().all(|row| children(row).is_none()) {
                return Ok(own);
            }
        }
        gather(params).await
    }

    /// Reads every page of the list `name`. The parameter `start` says where one begins.
    async fn gather(
        &self,
        name: &'static str,
        mut params: Value,
        start: &str,
    ) -> Result<Gathered, Failure> {
        let mut own = Gathered::default();
        for _ in 0..MAX_PAGES {
            own.page = self.call(&format!("{name}.list"), params.clone()).await?;
            let (views, socket) = ([self.keys.view.clone()], self.socket.clone());
            let config = self.keys.asker.state.config.clone();
            let sifting = REQUESTS.run(own.page.len(), move || {
                let audience = audience(&views, &socket, &config);
                let page = json::skim(&own.page);
                let is_own = |row: &Node<'_>| match name {
                    "tasks" => audience.sees_task(*row),
                    _ => audience.sees(*row),
                };
                let rows = page
                    .get(name)
                    .into_iter()
                    .flat_map(Node::items)
                    .filter(is_own);
                own.rows.extend(rows.map(|row| row.raw().to_owned()));
                let next = stored::next_page(page);
                (own, next)
            });
            (own, params[start]) = sifting.await;
            if params[start].is_null() {
                break;
            }
        }
        Ok(own)
    }

    /// With no keys it covers the user's latest conversations with one agent.
    async fn search(&self, mut params: Value) -> Result<String, Failure> {
        if params["sessionKeys"].is_null() {
            let mut filters = Some(params["scope"].take())
                .filter(Value::is_object)
                .unwrap_or(json!({}));
            let default_agent = self.socket.hello.default_agent.clone().unwrap_or_default();
            let agent = params["agentId"].as_str().or(filters["agentId"].as_str());
            filters["agentId"] = agent.unwrap_or(default_agent.as_str()).into();
            params["agentId"] = filters["agentId"].clone();
            let own = self.own_sessions(filters).await?;
            let keys = own
                .rows
                .iter()
                .filter_map(|row| json::skim(row).get("key")?.text());
            params["sessionKeys"] = keys.take(KEYS_IN_A_SEARCH).collect();
            if own.rows.is_empty() {
                return Ok(r#"{"results":[]}"#.into());
            }
        }
        self.search_own_words(without(params, &["scope"])).await
    }

    /// The gateway's own errors are not passed on, since they list the keys that matched.
    async fn resolve(&self, params: Value) -> Result<String, Failure> {
        let may_be_missing = params["allowMissing"] == true;
        let (found, _room) = self.keys.asker.find("sessions.resolve", params).await?;
        let mut own = Vec::new();
        let found = json::skim(&found);
        for row in found
            .get("candidates")
            .into_iter()
            .flat_map(Node::items)
            .chain([found])
        {
            if self.keys.owns(self.keys.key_in(row, "key")).await? {
                own.push(row);
            }
        }
        let missing = may_be_missing.then(|| r#"{"ok":false}"#.to_owned());
        let error = || {
            let answer = r#"{"error":{"code":"INVALID_REQUEST","message":"No session found"}}"#;
            GatewayError::of(json::skim(answer)).into()
        };
        lists::resolution(&own).or(missing).ok_or_else(error)
    }

    /// It is resolved first, so that another's conversation with the same link does not hide the user's.
    async fn open_short_link(&self, params: Value) -> Result<String, Failure> {
        let mut link = without(params.clone(), &["limit", "maxBytes"]);
        link["allowMissing"] = true.into();
        let resolution = self.resolve(link).await?;
        let mut members = format!(r#""resolution":{resolution}"#);
        if let Some(key) = self.keys.key_in(json::skim(&resolution), "key") {
            let mut params = without(params, &["shortId", "slugHint"]);
            params["sessionKey"] = key.to_string().into();
            for (name, value) in json::skim(&self.call("chat.startup", params).await?).members() {
                members += &format!(",{}:{}", name.raw(), value.raw());
            }
        }
        Ok(format!("{{{members}}}"))
    }
}

pub fn without(mut params: Value, names: &[&str]) -> Value {
    if let Some(members) = params.as_object_mut() {
        members.retain(|name, _| !names.contains(&name.as_str()));
    }
    params
}
