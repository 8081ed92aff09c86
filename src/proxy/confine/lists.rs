//! Answers in the gateway's place: a user with their own part of what covers everyone, and any client
//! with titles that the block has not spoiled.

use std::sync::Arc;

use proxy_core::json;
use proxy_core::protocol::confine::lists::{self, without};
use proxy_core::protocol::confine::overviews;
use proxy_core::protocol::confine::table::{Listing, Serve};
use proxy_core::protocol::confine::view::View;
use proxy_core::protocol::headers::OUTBOUND_HEADERS;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::protocol::reply::GatewayError;
use proxy_core::protocol::request::Request;
use proxy_core::run::{AgentId, SessionKey};
use serde_json::{Value, json};

use super::agents;
use super::ask::AskError;
use super::keys::Keys;
use super::own_rows::{MAX_SEARCHED_KEYS, OwnRows};
use super::summaries::{Mender, spliced};
use crate::proxy::client::{Client, Via};
use crate::proxy::role::Role;

/// Far above what any list's filters take.
const MAX_QUESTION_BYTES: usize = 128 * 1024;

/// A request that the proxy answers. The keys in it have been confined.
pub struct Question {
    serve: Serve,
    params: Value,
    /// `None` for a client that may see everyone's rows.
    view: Option<Arc<View>>,
}

impl Question {
    pub fn new(request: Request, view: Option<Arc<View>>) -> Result<Self, Refusal> {
        if request.text.len() > MAX_QUESTION_BYTES {
            return Err(Refusal::TooLarge {
                limit: MAX_QUESTION_BYTES,
            });
        }
        let serve = request.service.serve;
        let frame = request.finish("")?;
        let params = json::skim(&frame)
            .get("params")
            .filter(|params| params.is_object());
        let params = serde_json::from_str(params.map_or("{}", |params| params.raw()));
        let params = without(params.map_err(|_| Refusal::NotJson)?, &[OUTBOUND_HEADERS]);
        Ok(Self {
            serve,
            params,
            view,
        })
    }

    /// Returns what stands in the answer after its id.
    pub async fn answer(self, client: Client<'_>) -> Result<String, Refusal> {
        let own = match (self.view, client.via) {
            (Some(view), Via::Socket(socket, _)) => Some(OwnRows {
                keys: Keys::for_reading(client, view, Role::User),
                socket,
            }),
            _ => None,
        };
        let answered = match self.serve {
            Serve::Narrow(listing) => Lists { client, own }.answer(listing, self.params).await,
            Serve::Empty(payload) => Ok(payload.into()),
            Serve::Forward => Ok("null".into()),
        };
        match answered {
            Ok(payload) => Ok(format!(r#""ok":true,"payload":{payload}"#)),
            Err(AskError::Gateway(error)) => Ok(format!(r#""ok":false,"error":{}"#, error.json)),
            Err(AskError::Refused(refusal)) => Err(refusal),
        }
    }
}

struct Lists<'a> {
    client: Client<'a>,
    own: Option<OwnRows<'a>>,
}

impl Lists<'_> {
    async fn answer(&self, listing: Listing, params: Value) -> Result<String, AskError> {
        match listing {
            Listing::Health => self.overview("health").await,
            Listing::Agents => self.overview("agents.list").await,
            Listing::Sessions => self.sessions(params).await,
            Listing::Subscription => self.subscribe(params).await,
            Listing::Tasks => self.tasks(params).await,
            Listing::Previews => Mender(self.client).previews(params).await,
            Listing::Search => self.search(params).await,
            Listing::Resolution => self.resolve(params).await,
            Listing::ShortLink => self.open_short_link(params).await,
        }
    }

    async fn overview(&self, method: &str) -> Result<String, AskError> {
        let agents = agents::allowed(self.client).await?;
        let overview = self.client.call(method, json!({})).await?;
        spliced(
            &overview,
            overviews::of_agents(json::skim(&overview), &agents),
        )
    }

    async fn sessions(&self, params: Value) -> Result<String, AskError> {
        let page = match &self.own {
            Some(own) => {
                let rows = own.sessions(&params).await?;
                lists::sessions(&rows.kept, &params, json::skim(&rows.envelope))
            }
            None => self.client.call("sessions.list", params).await?.text,
        };
        Mender(self.client).session_titles(page).await
    }

    async fn subscribe(&self, params: Value) -> Result<String, AskError> {
        let subscribed = self.client.call("sessions.subscribe", json!({})).await?;
        if params == json!({}) {
            return Ok(subscribed.text);
        }
        let list = self.sessions(params).await?;
        Ok(format!(r#"{{"subscribed":true,"list":{list}}}"#))
    }

    async fn tasks(&self, params: Value) -> Result<String, AskError> {
        let page = match &self.own {
            Some(own) => {
                let mut filters = without(params.clone(), &["cursor"]);
                // Here the gateway finds the agent of a bare `main`, and of no other bare key.
                if let Some(key) = params["sessionKey"].as_str().and_then(SessionKey::parse) {
                    let agent = params["agentId"].as_str().and_then(AgentId::parse);
                    let agent = agent.or(own.keys.default_agent().cloned());
                    filters["sessionKey"] = key.or_agent(agent).to_string().into();
                }
                lists::tasks(&own.tasks(filters).await?.kept, &params)
            }
            None => self.client.call("tasks.list", params).await?.text,
        };
        Mender(self.client).task_titles(page).await
    }

    /// A user's search with no keys covers their latest conversations with one agent.
    async fn search(&self, mut params: Value) -> Result<String, AskError> {
        if let Some(own) = &self.own {
            let scope = Some(params["scope"].take()).filter(Value::is_object);
            params = without(params, &["scope"]);
            if params["sessionKeys"].is_null() {
                let mut filters = scope.unwrap_or(json!({}));
                let default_agent = own.keys.default_agent().cloned().unwrap_or_default();
                let agent = params["agentId"].as_str().or(filters["agentId"].as_str());
                filters["agentId"] = agent.unwrap_or(default_agent.as_str()).into();
                params["agentId"] = filters["agentId"].clone();
                let rows = own.sessions(&filters).await?.kept;
                if rows.is_empty() {
                    return Ok(r#"{"results":[]}"#.into());
                }
                let keys = rows.iter().filter_map(|row| json::skim(row).text_of("key"));
                params["sessionKeys"] = keys.take(MAX_SEARCHED_KEYS).collect();
            }
        }
        Mender(self.client).search(params).await
    }

    /// The gateway's own errors are not passed on, since they list the keys that matched.
    async fn resolve(&self, mut params: Value) -> Result<String, AskError> {
        let not_found = || GatewayError::new("INVALID_REQUEST", "No session found");
        let keys = &self.own.as_ref().ok_or_else(not_found)?.keys;
        let mut found = self.client.find("sessions.resolve", params.clone()).await?;
        // A label that the backend gave has no mark.
        if let Some(label) = params["label"]
            .as_str()
            .filter(|_| json::skim(&found).get("key").is_none())
        {
            params["label"] = label.replace(&keys.view.label_mark(), "").into();
            found = self.client.find("sessions.resolve", params.clone()).await?;
        }
        let (found, mut own) = (json::skim(&found), Vec::new());
        for row in found.items_of("candidates").chain([found]) {
            if keys.may_read(keys.key_in(row, "key")).await? {
                own.push(row);
            }
        }
        let missing = (params["allowMissing"] == true).then(|| r#"{"ok":false}"#.to_owned());
        Ok(lists::resolution(&own).or(missing).ok_or_else(not_found)?)
    }

    /// It is resolved first, so that another's conversation with the same link does not hide the user's.
    async fn open_short_link(&self, params: Value) -> Result<String, AskError> {
        let mut link = without(params.clone(), &["limit", "maxBytes"]);
        link["allowMissing"] = true.into();
        let resolution = self.resolve(link).await?;
        let mut members = format!(r#""resolution":{resolution}"#);
        if let Some(key) = json::skim(&resolution).text_of("key") {
            let mut params = without(params, &["shortId", "slugHint"]);
            params["sessionKey"] = key.into();
            for (name, value) in
                json::skim(&self.client.call("chat.startup", params).await?).members()
            {
                members += &format!(",{}:{}", name.raw(), value.raw());
            }
        }
        Ok(format!("{{{members}}}"))
    }
}
