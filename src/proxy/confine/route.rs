//! Confines an HTTP request that starts no turn.

use std::sync::Arc;

use hyper::Method;
use hyper::header::{ACCEPT, AUTHORIZATION};
use hyper::http::request::Parts;
use proxy_core::protocol::confine::routes::{self, Route};
use proxy_core::protocol::confine::view::View;
use proxy_core::protocol::reference::{Reference, Referent};
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::caller::{Caller, Values};
use proxy_core::run::{AgentId, SessionKey};

use super::agents;
use super::keys::Keys;
use crate::config::Config;
use crate::proxy::client::Client;
use crate::proxy::role::Role;
use crate::proxy::{headers, upstream};

/// A request whose answer depends on who its caller is.
pub struct GuardedRoute {
    route: Route,
    caller: Caller,
    values: Values,
}

#[derive(Default)]
pub struct ConfinedRoute {
    /// The path to ask for, if it is another.
    pub path: Option<String>,
    /// Whose tag to take out of the response.
    pub view: Option<Arc<View>>,
    /// The only agents that the response may list.
    pub agents: Option<Vec<AgentId>>,
}

/// What can be decided before anything is looked up. A page of the UI loses the gateway's credential.
pub fn guard(
    head: &mut Parts,
    path: &str,
    config: &Config,
) -> Result<Option<GuardedRoute>, Refusal> {
    let rules = &config.requests.caller;
    let headers = headers::for_turns(&head.headers, rules);
    let (caller, values) = (rules.read(&headers, None, None), rules.values(&headers));
    let is_named = caller != Caller::Unnamed;
    let role = Role::of(config, is_named, None);
    let is_read = [Method::GET, Method::HEAD, Method::OPTIONS].contains(&head.method);
    let is_page = path == "/"
        || routes::is_static_file(path)
        || headers::words(&head.headers, ACCEPT)
            .any(|kind| kind.starts_with("text/html") || kind.starts_with("image/"));
    let route = match Route::of(path, &config.requests.user_methods) {
        route @ Route::History(_) if is_named => route,
        _ if role != Role::User => return Ok(None),
        Route::Open => return Ok(None),
        Route::Other if !has_gateway_credential(head, config) && (is_read || !is_named) => {
            return Ok(None);
        }
        Route::Other if is_read && is_page => {
            head.headers.remove(AUTHORIZATION);
            return Ok(None);
        }
        route => route,
    };
    if matches!(route, Route::Closed | Route::Other)
        && config.conversations.ownership.operators.is_empty()
    {
        return Err(Refusal::RouteNotAllowed);
    }
    Ok(Some(GuardedRoute {
        route,
        caller,
        values,
    }))
}

/// A webhook's own bearer is a JWT, and the gateway's token is not.
fn has_gateway_credential(head: &Parts, config: &Config) -> bool {
    let is_callers = config.requests.caller.token_header.as_deref() == Some(AUTHORIZATION.as_str());
    let mut bearers = head.headers.get_all(AUTHORIZATION).iter();
    !is_callers && bearers.any(|value| !value.as_bytes().starts_with(b"Bearer eyJ"))
}

impl GuardedRoute {
    pub async fn confine(self, client: Client<'_>) -> Result<ConfinedRoute, Refusal> {
        let is_rolled_back = client.role(&self.caller, None).is_rolled_back();
        match self.apply(client).await {
            Err(_) if is_rolled_back => Ok(ConfinedRoute::default()),
            confined => confined,
        }
    }

    async fn apply(self, client: Client<'_>) -> Result<ConfinedRoute, Refusal> {
        let view = client.view(&self.caller, self.values).await;
        let role = client.role(&self.caller, view.as_ref().ok().map(|view| &view.owner));
        let keys = view.map(|view| Keys::for_reading(client, view, role));
        let config = &client.state.config;
        let mut confined = ConfinedRoute::default();
        match self.route {
            Route::History(key) => {
                let keys = keys?;
                let key = keys
                    .confine(&Reference::new(Referent::Subject, key))
                    .await?;
                confined.path = key.as_deref().map(upstream::history_path);
                confined.view = role.has_own_keys().then_some(keys.view);
            }
            _ if role == Role::Operator => {}
            // A client may list the models before anyone has signed in.
            Route::Models(asked) => {
                let agents = agents::allowed(client).await?;
                if asked.is_some_and(|asked| !agents.contains(&asked)) {
                    return Err(Refusal::AgentNotAllowed);
                }
                confined.agents = Some(agents);
            }
            // No setting keeps a reply from attaching another's upload.
            Route::Media(_) if config.plugin.is_none() && !config.conversations.shared_tools => {
                return Err(Refusal::UncheckedFile);
            }
            Route::Media(key) if keys?.may_read(SessionKey::parse(&key)).await? => {}
            _ => return Err(Refusal::RouteNotAllowed),
        }
        Ok(confined)
    }
}
