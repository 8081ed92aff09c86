//! A run: one answer of the agent to one user. The proxy, the plugin, the broker and `preview` each
//! gather [`Claims`], which the enricher turns into a [`Run`].

mod agent_id;
pub mod caller;
pub mod owner;
pub mod ownership;
pub mod session_key;
pub mod ticket;
pub mod token;

pub use agent_id::AgentId;
use caller::{Caller, Values};
pub use session_key::SessionKey;

use crate::block::{AccountId, Medium, Profile};

/// Where a run takes place.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub medium: Medium,
    pub agent: AgentId,
    pub conversation: Option<SessionKey>,
    /// The ids of the run's own channel and of the message that it replies to.
    pub channel: Option<String>,
    pub reply_to: Option<String>,
    /// Whether others read the answer too.
    pub is_group: bool,
    /// Those of `caller.values` that the request has.
    pub values: Values,
    /// The request's headers that `billing.forward` lists.
    pub forwarded: Values,
    /// The names of the tools that an OpenAI request brings, which its client runs itself.
    pub client_tools: Vec<String>,
    /// What the run's lines in the log share, where a ticket takes it to the plugin.
    pub run_id: Option<String>,
    /// The [tag](owner::Owner::tag) of a caller for whom no account was found.
    pub visitor: Option<String>,
    /// Its client had only a JWT, which makes nobody an operator.
    pub is_from_browser: bool,
}

impl Origin {
    /// Outside any conversation.
    pub fn new(medium: Medium, agent: AgentId) -> Self {
        Self {
            medium,
            agent,
            conversation: None,
            channel: None,
            reply_to: None,
            is_group: false,
            values: Values::default(),
            forwarded: Values::default(),
            client_tools: Vec::new(),
            run_id: None,
            visitor: None,
            is_from_browser: false,
        }
    }
}

/// What is said of a run before anything has been looked up.
#[derive(Clone, Debug, PartialEq)]
pub struct Claims {
    pub caller: Caller,
    pub origin: Origin,
}

/// A run whose caller has been looked up.
#[derive(Clone, Debug)]
pub struct Run {
    /// `None` where the operator lets the run go on with no block.
    pub profile: Option<Profile>,
    pub origin: Origin,
}

impl Run {
    /// The ids in `origin` come from a client and will stand in trusted text, so only plain ones are
    /// kept.
    pub fn new(profile: Option<Profile>, mut origin: Origin) -> Self {
        let is_plain = |id: &String| id.len() <= 64 && AccountId::new(id).is_some();
        origin.channel = origin.channel.filter(is_plain);
        origin.reply_to = origin.reply_to.filter(is_plain);
        Self { profile, origin }
    }

    pub fn account(&self) -> Option<&AccountId> {
        self.profile.as_ref()?.account.as_ref()
    }
}
