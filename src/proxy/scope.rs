//! What one socket's two halves share about its users: whom it has shown itself to be, and the
//! questions that the proxy has put to the gateway on it.

use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};
use proxy_core::json;
use proxy_core::protocol::confine::replies::{self, Audience};
use proxy_core::protocol::confine::summaries;
use proxy_core::protocol::confine::view::View;
use proxy_core::protocol::hello::Socket;
use proxy_core::protocol::reply::{self, Answer, Passage};
use proxy_core::run::caller::Caller;
use proxy_core::run::owner::Owner;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::budget::Reservation;
use super::known::Known;
use super::role::Role;
use crate::config::Config;

/// One backend may show every user's token. Past this, the longest unused hears nothing more.
const MAX_VIEWS: usize = 1024;

/// A gateway's answer, or its payload, with its share of the budget.
pub struct Held {
    pub text: String,
    pub room: Option<Reservation>,
}

impl Deref for Held {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

pub struct SocketScope {
    /// Whether its upgrade named a caller.
    pub is_named: bool,
    dropped: AtomicU64,
    /// Made when it is first needed, which on the backend's socket is usually never.
    state: OnceLock<Box<Mutex<ScopeState>>>,
}

#[derive(Default)]
struct ScopeState {
    /// No client can guess it. It starts the ids of questions, and stands in for a name where the
    /// operator lets a caller go without one.
    secret: u64,
    views: Arc<[Arc<View>]>,
    /// The last caller who was looked up and needed no token.
    known: Option<(Caller, Arc<View>)>,
    asked: u64,
    unsent: Vec<String>,
    unanswered: Vec<(String, oneshot::Sender<Held>)>,
}

impl ScopeState {
    fn id_prefix(&self) -> String {
        format!("context-proxy-{:x}-", self.secret)
    }
}

impl SocketScope {
    pub fn new(is_named: bool) -> Self {
        Self {
            is_named,
            dropped: AtomicU64::new(0),
            state: OnceLock::new(),
        }
    }

    /// The role in which it hears the gateway, and whom it has shown itself to be.
    pub fn hears_as(&self, config: &Config) -> (Role, Arc<[Arc<View>]>) {
        let views = self.state.get().map(|state| state.lock().views.clone());
        let views = views.unwrap_or_default();
        let owners = views.iter().map(|view| &view.owner);
        (Role::of(config, self.is_named, owners), views)
    }

    pub fn stranger(&self) -> Owner {
        Owner::unknown(&self.state().secret.to_string())
    }

    pub fn known_view(&self, caller: &Caller) -> Option<Arc<View>> {
        let state = self.state();
        let known = state.known.as_ref().filter(|(known, _)| known == caller);
        known.map(|(_, view)| view.clone())
    }

    /// From now on the socket hears what `view` sees. Returns the one that it uses for that owner.
    pub fn show(&self, caller: &Caller, view: Arc<View>) -> Arc<View> {
        let mut state = self.state();
        let shown = state.views.iter().find(|shown| shown.owner == view.owner);
        let view = shown.cloned().unwrap_or(view);
        let others = state.views.iter().filter(|shown| shown.owner != view.owner);
        let latest_first = [&view].into_iter().chain(others);
        state.views = latest_first.take(MAX_VIEWS).cloned().collect();
        if matches!(caller, Caller::Claimed(_)) && view.owner.account().is_some() {
            state.known = Some((caller.clone(), view.clone()));
        }
        view
    }

    /// Whether a frame is plainly someone else's, which is then counted as dropped.
    pub fn drops_unread(&self, frame: &[u8], socket: &Socket, config: &Config) -> bool {
        let (role, views) = self.hears_as(config);
        role == Role::User && audience(&views, socket, config).drops_unread(frame, &self.dropped)
    }

    /// What this socket's client gets of a gateway's frame.
    pub fn for_client(
        &self,
        frame: &[u8],
        socket: &Socket,
        config: &Config,
        known: &Known,
    ) -> Passage {
        // A title is found by its run's id as the gateway has it, so this comes first.
        let titled = summaries::with_task_title(frame, |run| known.title(run));
        Passage::from(titled)
            .then(frame, |frame| self.confined(frame, socket, config))
            .then(frame, |frame| reply::for_client(frame, config.hide).into())
    }

    fn confined(&self, frame: &[u8], socket: &Socket, config: &Config) -> Passage {
        let (role, views) = self.hears_as(config);
        match role {
            Role::User => audience(&views, socket, config).judge(frame, &self.dropped),
            _ if role.has_own_keys() => replies::untagged(frame, &views),
            _ => replies::with_main_as_written(frame, &views),
        }
    }

    /// The relay polls whatever waits for the answer, so it finds the question without being woken.
    pub fn ask(&self, method: &str, params: &Value) -> oneshot::Receiver<Held> {
        let (sender, receiver) = oneshot::channel();
        let mut state = self.state();
        state.asked += 1;
        let id = format!("{}{}", state.id_prefix(), state.asked);
        let question = json!({"type": "req", "id": id, "method": method, "params": params});
        state.unsent.push(question.to_string());
        state.unanswered.retain(|(_, waiting)| !waiting.is_closed());
        state.unanswered.push((id, sender));
        receiver
    }

    pub fn take_questions(&self) -> Vec<String> {
        match self.is_unused() {
            true => Vec::new(),
            false => std::mem::take(&mut self.state().unsent),
        }
    }

    /// Whether it answers a question, even one that nobody waits for any more. No client may see it.
    pub fn is_answered_by(&self, answer: &Answer<'_>) -> bool {
        let id = answer.id.text().filter(|_| !self.is_unused());
        id.is_some_and(|id| id.starts_with(&self.state().id_prefix()))
    }

    pub fn take_answer(&self, frame: &[u8], room: Option<Reservation>) {
        let text = String::from_utf8_lossy(frame).into_owned();
        let id = json::skim(&text).text_of("id").unwrap_or_default();
        let mut state = self.state();
        if let Some(at) = state.unanswered.iter().position(|(asked, _)| *asked == id) {
            let (_, waiting) = state.unanswered.swap_remove(at);
            waiting.send(Held { text, room }).ok();
        }
    }

    fn is_unused(&self) -> bool {
        self.state.get().is_none()
    }

    fn state(&self) -> MutexGuard<'_, ScopeState> {
        let new = || ScopeState {
            secret: rand::random(),
            ..ScopeState::default()
        };
        let state = self.state.get_or_init(|| Box::new(Mutex::new(new())));
        state.lock()
    }
}

pub fn audience<'a>(
    views: &'a [Arc<View>],
    socket: &'a Socket,
    config: &'a Config,
) -> Audience<'a> {
    let settings = &config.conversations;
    let default_agent = std::slice::from_ref(&socket.hello.agent_for_users);
    Audience {
        views,
        ownership: &settings.ownership,
        allowed: &config.requests.user_methods,
        agents: settings.agents.as_deref().unwrap_or(default_agent),
        agent: socket.hello.default_agent.as_ref(),
    }
}
