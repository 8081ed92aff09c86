//! The pipeline's step between identifying a caller and rendering their block: it keeps a user's
//! client to its own conversations, and a backend's turn out of another account's.

mod ask;
mod keys;
mod lists;
mod route;
mod scope;
mod summaries;

use std::sync::Arc;

use ask::Asker;
use hyper::http::request::Parts;
use keys::Keys;
pub use keys::Views;
use lists::Lists;
use proxy_core::block::AccountId;
use proxy_core::json;
use proxy_core::protocol::confine::openai::Naming;
use proxy_core::protocol::confine::table::{Listing, Names, Serve};
use proxy_core::protocol::confine::{Sender, View, frame, openai};
use proxy_core::protocol::headers::{BILLING_HEADER, OUTBOUND_HEADERS};
use proxy_core::protocol::hello::Socket;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::protocol::request::Request;
use proxy_core::run::caller::{Caller, Claim, ClaimSource};
use proxy_core::run::owner::{Owner, Standing};
use proxy_core::run::{AgentId, Run, SessionKey};
pub use route::{Access, access};
pub use scope::Scope;
use serde_json::{Value, json};

use super::admission::Admission;
use super::shared::Proxy;
use crate::config::Fallback;
use crate::state::State;

/// Far above what any list's filters take.
const MAX_QUESTION_BYTES: usize = 128 * 1024;

/// Where a request came from.
#[derive(Clone, Copy)]
pub enum Client<'a> {
    Socket {
        socket: &'a Arc<Socket>,
        scope: &'a Arc<Scope>,
    },
    Http(&'a Parts),
}

impl Client<'_> {
    fn default_agent(&self) -> Option<AgentId> {
        match self {
            Self::Socket { socket, .. } => socket.hello.default_agent.clone(),
            Self::Http(_) => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Or an operator's client.
    Backend,
    User,
    /// A user's client with `enrich = false`. It only keeps the conversations that it has.
    RolledBack,
}

pub enum Plan {
    /// The backend's request, which passes as it is.
    Untouched,
    Frame(Box<frame::Plan>),
    Openai(Box<openai::Plan>),
}

/// What is left to do once a request's keys have been confined.
#[derive(Default)]
pub struct Confined {
    /// The proxy's own answer, less its id. The request then goes no further.
    pub answer: Option<String>,
    /// For an OpenAI request.
    pub naming: Naming,
    pub view: Option<Arc<View>>,
}

#[derive(Clone, Copy)]
pub struct Confiner<'a> {
    pub proxy: &'a Proxy,
    pub state: &'a State,
    pub client: Client<'a>,
    pub admission: Admission,
}

impl<'a> Confiner<'a> {
    /// `run` is the one that the request starts, if it is enriched. Its conversation is brought up to date.
    pub async fn confine(
        &self,
        plan: Plan,
        request: &mut Request,
        mut run: Option<&mut Run>,
    ) -> Result<Confined, Refusal> {
        let confined = match plan {
            Plan::Untouched => {
                let key = run
                    .as_ref()
                    .and_then(|run| run.origin.conversation.as_ref());
                self.check_entry(key, run.as_deref())
                    .map(|()| Confined::default())
            }
            Plan::Frame(plan) => Box::pin(self.frame(*plan, request, run.as_deref_mut())).await,
            Plan::Openai(plan) => Box::pin(self.openai(*plan, request, run)).await,
        };
        match confined {
            // Rolled back, the proxy stands in nobody's way.
            Err(_) if !self.state.config.enrich => Ok(Confined::default()),
            confined => confined,
        }
    }

    async fn frame(
        &self,
        plan: frame::Plan,
        request: &mut Request,
        mut run: Option<&mut Run>,
    ) -> Result<Confined, Refusal> {
        let caller = &plan.sender.caller;
        let subject = plan.subject();
        let role = self.role(caller, run.as_deref().and_then(|run| run.owner.as_ref()));
        if role == Role::Backend {
            self.check_entry(subject.as_ref(), run.as_deref())?;
        }
        // Unless it may be an operator's, this needs no look-up.
        if role == Role::User && self.state.config.conversations.operators.is_empty() {
            plan.serve.clone()?;
        }
        let is_for_main = subject.as_ref().is_some_and(|key| self.client.is_main(key));
        let needs_owner = match self.is_user(caller) {
            true => !plan.is_the_same_for_everyone(),
            false => *caller != Caller::Unnamed && is_for_main,
        };
        if !needs_owner {
            return Ok(Confined::default());
        }

        let keys = self.keys(&plan.sender, run.as_deref()).await?;
        let mut serve = Serve::Forward;
        if keys.role == Role::User {
            serve = plan.serve?;
            let ownership = &self.state.config.conversations.ownership;
            if plan.steers && subject.is_some_and(|key| ownership.is_shared(&key)) {
                return Err(Refusal::SteersSharedRun);
            }
            request.edit(plan.edits);
        }
        for reference in &plan.references {
            let Some(text) = keys.confine(reference).await? else {
                continue;
            };
            request.edit([reference.place.set(&text)]);
            if let Some(title) = plan
                .title
                .as_ref()
                .filter(|_| reference.names == Names::NewRun)
            {
                keys.view.learn_title(&text, title.clone());
            }
            if reference.is_subject {
                let key = SessionKey::parse(&text).map(|key| key.or_agent(reference.agent.clone()));
                request.restarts = request.restarts.take().and(key.clone());
                if let Some(run) = run.as_mut().filter(|_| !request.is_aside()) {
                    run.origin.conversation = key;
                }
            }
        }
        let answer = match serve {
            Serve::Forward => None,
            Serve::Empty(payload) => Some(format!(r#""ok":true,"payload":{payload}"#)),
            Serve::Narrow(listing) => self.narrow(listing, request, &keys).await?,
        };
        Ok(Confined {
            answer,
            ..Confined::default()
        })
    }

    async fn narrow(
        &self,
        listing: Listing,
        request: &mut Request,
        keys: &Keys<'_>,
    ) -> Result<Option<String>, Refusal> {
        let Client::Socket { socket, .. } = self.client else {
            return Ok(None);
        };
        if request.text.len() > MAX_QUESTION_BYTES {
            return Err(Refusal::TooLarge {
                limit: MAX_QUESTION_BYTES,
            });
        }
        let frame = std::mem::take(request).finish("")?;
        let params = json::skim(&frame)
            .get("params")
            .filter(|params| params.is_object());
        let params = params.map_or(Ok(json!({})), |params| {
            serde_json::from_str::<Value>(params.raw())
        });
        let params = lists::without(params.map_err(|_| Refusal::NotJson)?, &[OUTBOUND_HEADERS]);
        let lists = Lists { keys, socket };
        lists.answer(listing, params).await.map(Some)
    }

    async fn openai(
        &self,
        mut plan: openai::Plan,
        request: &mut Request,
        run: Option<&mut Run>,
    ) -> Result<Confined, Refusal> {
        if !self.is_user(&plan.sender.caller) {
            return self
                .check_entry(plan.conversation.key().as_ref(), run.as_deref())
                .map(|()| Confined::default());
        }
        let keys = self.keys(&plan.sender, run.as_deref()).await?;
        let owner = &keys.view.owner;
        // The gateway shows the model the conversation's name, and `user` is part of it.
        let mut replaced_user = None;
        if self.state.enricher.resolves_openai_user() {
            replaced_user =
                plan.replace_user(owner.account().map_or(&owner.tag(), AccountId::as_str));
        }
        let reference = &plan.conversation;
        if keys.role == Role::Backend {
            self.check_entry(reference.key().as_ref(), run.as_deref())?;
        }
        let confined = keys.confine(reference).await?;
        let is_confined = keys.role == Role::User;
        let key = confined.or(is_confined.then(|| reference.text.clone()));
        if let Some(run) = run {
            let key = SessionKey::parse(key.as_ref().unwrap_or(&reference.text));
            let is_known = is_confined || !reference.is_new;
            run.origin.conversation = key
                .filter(|_| is_known)
                .map(|key| key.or_agent(reference.agent.clone()));
        }
        let Some(key) = key else {
            request.edit(replaced_user);
            return Ok(Confined::default());
        };
        let mut naming = plan.naming(&key, owner);
        request.edit(naming.edits.drain(..));
        Ok(Confined {
            answer: None,
            naming,
            view: is_confined.then_some(keys.view),
        })
    }

    /// Until its `owner` is known, an operator's client counts as a user's.
    fn role(&self, caller: &Caller, owner: Option<&Owner>) -> Role {
        let config = &self.state.config;
        let account = owner.and_then(Owner::account);
        let is_operator = account.is_some_and(|id| config.conversations.is_operator(id));
        if is_operator || !self.is_user(caller) {
            Role::Backend
        } else if config.enrich {
            Role::User
        } else {
            Role::RolledBack
        }
    }

    fn is_user(&self, caller: &Caller) -> bool {
        let config = &self.state.config;
        match self.client {
            Client::Socket { scope, .. } => scope.is_user(config),
            Client::Http(_) => {
                *caller != Caller::Unnamed || config.requests.caller.token_header.is_some()
            }
        }
    }

    /// Not even the backend's turn for one account may enter another's conversation.
    fn check_entry(&self, key: Option<&SessionKey>, run: Option<&Run>) -> Result<(), Refusal> {
        let ownership = &self.state.config.conversations.ownership;
        match key.zip(run.and_then(|run| run.owner.as_ref())) {
            // A caller with no account may be named by the key itself.
            Some((key, owner)) if owner.account().is_none() && key.tagged_owner().is_none() => {
                Ok(())
            }
            Some((key, owner)) if ownership.standing(key, owner) == Standing::Foreign => {
                Err(Refusal::ForeignConversation)
            }
            _ => Ok(()),
        }
    }

    async fn keys(&self, sender: &Sender, run: Option<&Run>) -> Result<Keys<'a>, Refusal> {
        let view = match run.and_then(|run| run.owner.clone()) {
            Some(owner) => self.show(&sender.caller, owner),
            None => self.view(sender).await?,
        };
        let role = self.role(&sender.caller, Some(&view.owner));
        for billed in sender.billed.iter().filter(|_| role != Role::Backend) {
            self.check_billed(billed, sender, &view.owner).await?;
        }
        Ok(Keys {
            asker: Asker {
                state: self.state,
                client: self.client,
            },
            views: &self.proxy.views,
            view,
            role,
            stores_block: run
                .is_some_and(|run| run.account().is_some() && run.origin.conversation.is_some()),
        })
    }

    /// The header may hold the account's id, or the key that leads to it.
    async fn check_billed(
        &self,
        billed: &str,
        sender: &Sender,
        owner: &Owner,
    ) -> Result<(), Refusal> {
        let claim = Claim::new(ClaimSource::Header(BILLING_HEADER.into()), billed);
        let is_same = owner.is_spelled(billed)
            || self
                .state
                .enricher
                .owner(&Caller::Claimed(vec![claim]), sender.values.clone())
                .await?
                == *owner;
        is_same.then_some(()).ok_or(Refusal::ConflictingAccounts)
    }

    /// Looks the caller up, unless this socket already has.
    pub async fn view(&self, Sender { caller, values, .. }: &Sender) -> Result<Arc<View>, Refusal> {
        if self.admission == Admission::Pending {
            return Err(Refusal::NotConnected);
        }
        let may_be_unnamed =
            self.state.config.on_unknown != Fallback::Reject && *caller == Caller::Unnamed;
        let owner = match self.client {
            Client::Socket { scope, .. } if may_be_unnamed => scope.stranger(),
            Client::Http(_) if may_be_unnamed => Owner::Unknown(rand::random()),
            Client::Socket { scope, .. } if let Some(view) = scope.known_view(caller) => {
                return Ok(view);
            }
            _ => self.state.enricher.owner(caller, values.clone()).await?,
        };
        Ok(self.show(caller, owner))
    }

    fn show(&self, caller: &Caller, owner: Owner) -> Arc<View> {
        let view = self.proxy.views.of(owner);
        match self.client {
            Client::Socket { scope, .. } => scope.show(caller, view),
            Client::Http(_) => view,
        }
    }
}
