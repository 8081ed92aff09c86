//! Confines an HTTP request that starts no turn.

use std::sync::Arc;

use hyper::Method;
use hyper::header::{ACCEPT, AUTHORIZATION};
use hyper::http::request::Parts;
use proxy_core::protocol::confine::frame::Reference;
use proxy_core::protocol::confine::routes::{self, Route};
use proxy_core::protocol::confine::{Sender, View};
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::SessionKey;
use proxy_core::run::caller::Caller;

use super::{Confiner, Role};
use crate::config::Config;
use crate::proxy::{headers, upstream};

pub enum Access {
    Free,
    /// It depends on who the caller is.
    Checked(Route, Sender),
}

/// What can be decided before anything is looked up. A page of the UI loses the gateway's credential.
pub fn access(head: &mut Parts, path: &str, config: &Config) -> Result<Access, Refusal> {
    let rules = &config.requests.caller;
    let sender = Sender::of(&headers::for_turns(&head.headers, rules), None, rules);
    let is_named = sender.caller != Caller::Unnamed;
    if !is_named && rules.token_header.is_none() {
        return Ok(Access::Free);
    }
    let is_read = [Method::GET, Method::HEAD, Method::OPTIONS].contains(&head.method);
    let is_page = path == "/"
        || routes::is_static_file(path)
        || headers::words(&head.headers, ACCEPT)
            .any(|kind| kind.starts_with("text/html") || kind.starts_with("image/"));
    let route = match Route::of(path, &config.conversations.methods) {
        route @ Route::History(_) if is_named || config.enrich => route,
        _ if !config.enrich => return Ok(Access::Free),
        Route::Open => return Ok(Access::Free),
        Route::Other if !has_gateway_credential(head, config) && (is_read || !is_named) => {
            return Ok(Access::Free);
        }
        Route::Other if is_read && is_page => {
            head.headers.remove(AUTHORIZATION);
            return Ok(Access::Free);
        }
        route => route,
    };
    if matches!(route, Route::Closed | Route::Other) && config.conversations.operators.is_empty() {
        return Err(Refusal::RouteNotAllowed);
    }
    Ok(Access::Checked(route, sender))
}

/// A webhook's own bearer is a JWT, and the gateway's token is not.
fn has_gateway_credential(head: &Parts, config: &Config) -> bool {
    let is_callers = config.requests.caller.token_header.as_deref() == Some(AUTHORIZATION.as_str());
    let mut bearers = head.headers.get_all(AUTHORIZATION).iter();
    !is_callers && bearers.any(|value| !value.as_bytes().starts_with(b"Bearer eyJ"))
}

impl Confiner<'_> {
    /// Returns the path to ask for if it is another, and whose tag to take out of the response.
    pub async fn route(
        &self,
        route: Route,
        sender: Sender,
    ) -> Result<(Option<String>, Option<Arc<View>>), Refusal> {
        let confining = async {
            let keys = self.keys(&sender, None).await?;
            let path = match route {
                Route::History(key) => keys.confine(&Reference::conversation(key)).await?,
                _ if keys.role == Role::Backend => None,
                Route::Media(key) if keys.owns(SessionKey::parse(&key)).await? => None,
                _ => return Err(Refusal::RouteNotAllowed),
            };
            Ok((
                path.as_deref().map(upstream::history_path),
                (keys.role != Role::Backend).then_some(keys.view),
            ))
        };
        match confining.await {
            Err(_) if !self.state.config.enrich => Ok((None, None)),
            confined => confined,
        }
    }
}
