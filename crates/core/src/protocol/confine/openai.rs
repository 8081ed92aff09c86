//! Which conversation an OpenAI request is for.
//!
//! A user's request always reaches the gateway with a tagged key or `user`, and with no response's id,
//! so that nothing in it can lead into another's conversation.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use regex::bytes::regex;

use crate::json::{self, Edit};
use crate::protocol::headers::{self, Headers, SESSION_HEADER};
use crate::protocol::members::Members;
use crate::protocol::reference::{ChosenBy, Reference, Referent, ValueSlot};
use crate::protocol::refusal::Refusal;
use crate::run::owner::Owner;
use crate::run::{AgentId, SessionKey};
use crate::scrub::Scrubber;

const PREVIOUS: &str = "previous_response_id";

/// How a request names its conversation: by a header, else a response's id, else its `user`.
#[derive(Debug)]
pub struct Naming {
    header: Option<String>,
    continued: Option<String>,
    user: Option<String>,
    user_prefix: &'static str,
    user_slot: ValueSlot,
    without_previous: Vec<Edit>,
    /// What the gateway is to get for `user`.
    new_user: Option<String>,
    is_renamed: bool,
    pub changes: HttpChanges,
}

/// What is changed outside the request's body.
#[derive(Debug, Default)]
pub struct HttpChanges {
    /// One with no value is removed.
    pub headers: Vec<(&'static str, Option<String>)>,
    /// For [`with_conversation`].
    pub response_suffix: Option<String>,
}

impl Naming {
    pub(in crate::protocol) fn read(
        body: &Members<'_>,
        user_prefix: &'static str,
        http: &Headers,
        scrubber: &Scrubber,
    ) -> Result<Self, Refusal> {
        body.name("user")?;
        let user = body.get("user").and_then(headers::value_text);
        let user = user.map(|user| json::trim(&user).to_owned());
        let header = http
            .get(SESSION_HEADER)
            .filter(|key| SessionKey::parse(key).is_some());
        let continued = continued(body.name(PREVIOUS)?.as_deref());
        Ok(Self {
            header: header.map(str::to_owned),
            // The scrubber could not read it inside the id.
            continued: continued
                .filter(|name| name.starts_with(user_prefix) && !scrubber.holds_tag(name)),
            user: user.filter(|user| !user.is_empty()),
            user_prefix,
            user_slot: ValueSlot::member(body, "user"),
            without_previous: body.object.without(PREVIOUS),
            new_user: None,
            is_renamed: false,
            changes: HttpChanges::default(),
        })
    }

    pub fn has_header(&self) -> bool {
        self.header.is_some()
    }

    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// `nonce` names a new conversation.
    pub(in crate::protocol) fn subject(&self, agent: Option<AgentId>, nonce: u128) -> Reference {
        let of_user = |user: &str| format!("{}{user}", self.user_prefix);
        let name = self.continued.clone().or(self.user().map(of_user));
        let is_named = self.has_header() || name.is_some();
        let name = name.unwrap_or_else(|| of_user(&Owner::Unknown(nonce).tag()));
        let of_name = || SessionKey::spell(agent.as_ref(), &name);
        let text = self.header.clone().unwrap_or_else(of_name);
        Reference {
            agent,
            chosen_by: if is_named {
                ChosenBy::Client
            } else {
                ChosenBy::Proxy
            },
            ..Reference::new(Referent::Subject, text)
        }
    }

    /// Puts the account's id in place of a `user` that may identify a person, in the `subject` too.
    pub fn replace_user(&mut self, id: &str, subject: &mut Reference) {
        if self.user.is_some() {
            self.user = Some(id.to_owned());
            self.new_user = Some(id.to_owned());
            *subject = self.subject(subject.agent.clone(), 0);
        }
    }

    pub fn set_header(&mut self, name: &'static str, value: &str) {
        self.changes.headers.push((name, Some(value.to_owned())));
    }

    /// `key` is the conversation's, as the gateway is to have it.
    pub(in crate::protocol) fn rename(&mut self, key: &str, owner: &Owner) {
        let tag = owner.tag() + ":";
        self.is_renamed = true;
        if self.has_header() {
            let digest = |user: &str| tag + &Owner::unknown(&user.to_lowercase()).tag();
            self.new_user = self.user().map(digest);
            return self.set_header(SESSION_HEADER, key);
        }
        // Through `user`, the gateway still chooses the agent as it would have.
        let name = SessionKey::parse(key)
            .map(|key| key.name())
            .unwrap_or_default();
        self.new_user = Some(name.split_once(':').map_or("", |(_, user)| user).to_owned());
        self.changes.headers.push((SESSION_HEADER, None));
        self.changes.response_suffix = Some(URL_SAFE_NO_PAD.encode(name.replacen(&tag, "", 1)));
    }

    pub(in crate::protocol) fn into_edits(mut self) -> impl Iterator<Item = Edit> {
        self.without_previous.retain(|_| self.is_renamed);
        let user = self.new_user.map(|user| self.user_slot.set(&user));
        self.without_previous.into_iter().chain(user)
    }
}

/// Gives a response's id the name of its conversation. The gateway's own record of that would serve
/// anybody who had the id, while a name leads each account to a conversation of its own.
pub fn with_conversation(response: &[u8], suffix: &str) -> Vec<u8> {
    let id = regex!(r#"(id": ?"resp_[0-9a-f-]{36})""#);
    let with_suffix = format!("${{1}}_{suffix}\"");
    id.replace_all(response, with_suffix.as_bytes())
        .into_owned()
}

fn continued(response_id: Option<&str>) -> Option<String> {
    let (_, suffix) = response_id?.strip_prefix("resp_")?.split_once('_')?;
    String::from_utf8(URL_SAFE_NO_PAD.decode(suffix).ok()?).ok()
}
