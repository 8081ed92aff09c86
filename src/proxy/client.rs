//! The client that a request came from: its role, and whose conversations it may use.

use std::sync::Arc;

use hyper::http::request::Parts;
use proxy_core::protocol::confine::view::View;
use proxy_core::protocol::hello::{Hello, Socket};
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::SessionKey;
use proxy_core::run::caller::{Caller, Values};
use proxy_core::run::owner::Owner;
use proxy_core::run::ownership::Ownership;

use super::admission::Admission;
use super::browser;
use super::role::Role;
use super::scope::SocketScope;
use super::shared::Proxy;
use crate::config::Fallback;
use crate::state::State;

#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub proxy: &'a Proxy,
    pub state: &'a State,
    pub via: Via<'a>,
    pub admission: Admission,
}

#[derive(Clone, Copy)]
pub enum Via<'a> {
    Socket(&'a Arc<Socket>, &'a Arc<SocketScope>),
    Http(&'a Parts),
}

impl<'a> Client<'a> {
    pub fn ownership(&self) -> &'a Ownership {
        &self.state.config.conversations.ownership
    }

    /// `caller` is whom the request names, and `owner` who that has been found to be.
    pub fn role(&self, caller: &Caller, owner: Option<&Owner>) -> Role {
        let is_named = match self.via {
            Via::Socket(_, scope) => scope.is_named,
            Via::Http(_) => *caller != Caller::Unnamed,
        };
        // A JWT alone makes nobody an operator.
        let owner = owner.filter(|_| !self.is_browser());
        Role::of(&self.state.config, is_named, owner)
    }

    pub fn is_browser(&self) -> bool {
        matches!(self.via, Via::Http(head) if browser::is_admitted(head))
    }

    /// Over HTTP the gateway says nothing of itself.
    pub fn hello(&self) -> Option<&Hello> {
        match self.via {
            Via::Socket(socket, _) => Some(&socket.hello),
            Via::Http(_) => None,
        }
    }

    pub fn is_main(&self, key: &SessionKey) -> bool {
        self.hello()
            .map_or(key.is_main(), |hello| hello.is_main(key))
    }

    /// Looks the caller up, unless this socket already has.
    pub async fn view(&self, caller: &Caller, values: Values) -> Result<Arc<View>, Refusal> {
        if self.admission == Admission::Pending {
            return Err(Refusal::NotConnected);
        }
        let may_be_unnamed =
            self.state.config.on_unknown != Fallback::Reject && *caller == Caller::Unnamed;
        let owner = match self.via {
            Via::Socket(_, scope) if may_be_unnamed => scope.stranger(),
            Via::Http(_) if may_be_unnamed => Owner::Unknown(rand::random()),
            Via::Socket(_, scope) if let Some(view) = scope.known_view(caller) => return Ok(view),
            _ => self.state.enricher.owner(caller, values).await?,
        };
        Ok(self.show(caller, owner))
    }

    /// The view of a caller who has been looked up. From now on a socket hears what it sees.
    pub fn show(&self, caller: &Caller, owner: Owner) -> Arc<View> {
        let view = self.proxy.known.view(owner);
        match self.via {
            Via::Socket(_, scope) => scope.show(caller, view),
            Via::Http(_) => view,
        }
    }
}
