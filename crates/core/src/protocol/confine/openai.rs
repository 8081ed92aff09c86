//! Which conversation an OpenAI request is for.
//!
//! A user's request always reaches the gateway with a tagged key or `user`, and with no response's id,
//! so that nothing in it can lead into another's conversation.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use regex::bytes::Regex;

use super::frame::Reference;
use super::{Place, Sender, limit_members};
use crate::fixed;
use crate::json::{self, Edit};
use crate::protocol::headers::{self, Headers};
use crate::protocol::openai::{self, Endpoint, SESSION_HEADER};
use crate::protocol::refusal::Refusal;
use crate::protocol::request::RequestRules;
use crate::protocol::text;
use crate::run::SessionKey;
use crate::run::owner::Owner;

const PREVIOUS: &str = "previous_response_id";

#[derive(Debug)]
pub struct Plan {
    pub sender: Sender,
    /// Its place is that of `user`.
    pub conversation: Reference,
    endpoint: &'static Endpoint,
    user: Option<String>,
    has_header: bool,
    without_previous: Vec<Edit>,
}

/// How a request is changed to name its conversation.
#[derive(Debug, Default)]
pub struct Naming {
    pub edits: Vec<Edit>,
    pub header: Option<String>,
    /// For [`with_conversation`].
    pub response_suffix: Option<String>,
}

/// `nonce` names a new conversation.
pub fn plan(
    body: &str,
    endpoint: &'static Endpoint,
    http: &Headers,
    rules: &RequestRules,
    nonce: u128,
) -> Result<Plan, Refusal> {
    let body = json::skim(body);
    limit_members(body)?;
    let [model, user, previous] = body.pick(["model", "user", PREVIOUS]);
    text::name(user)?;
    let user = user
        .and_then(headers::value_text)
        .map(|user| json::trim(&user).to_owned());
    let user = user.filter(|user| !user.is_empty());
    let agent = openai::agent(http, &text::name(model)?.unwrap_or_default());
    let header = http
        .get(SESSION_HEADER)
        .filter(|key| SessionKey::parse(key).is_some());
    let name = continued(text::name(previous)?.as_deref());
    // The scrubber could not read it inside the id.
    let name = name
        .filter(|name| name.starts_with(&endpoint.user_key("")) && !rules.scrubber.holds_tag(name));
    let name = name.or(user.as_ref().map(|user| endpoint.user_key(user)));
    let is_new = header.is_none() && name.is_none();
    let name = name.unwrap_or_else(|| endpoint.user_key(&Owner::Unknown(nonce).tag()));
    let text = match header {
        Some(key) => key.to_owned(),
        None => SessionKey::spell(agent.as_ref(), &name),
    };
    Ok(Plan {
        sender: Sender::read(http, body, user.as_deref(), rules)?,
        conversation: Reference {
            agent,
            is_new,
            place: Place::member(body, "user"),
            ..Reference::conversation(text)
        },
        endpoint,
        user,
        has_header: header.is_some(),
        without_previous: body.without(PREVIOUS),
    })
}

impl Plan {
    /// Puts the account's id in place of a `user` that may identify a person.
    pub fn replace_user(&mut self, id: &str) -> Option<Edit> {
        let user = self.user.replace(id.to_owned())?;
        let name = self.endpoint.user_key(&user);
        if let Some(agent) = self
            .conversation
            .text
            .strip_suffix(&name)
            .filter(|_| !self.has_header)
        {
            self.conversation.text = format!("{agent}{}", self.endpoint.user_key(id));
        }
        Some(self.conversation.place.set(id))
    }

    /// `key` is the conversation's, as the gateway is to have it.
    pub fn naming(self, key: &str, owner: &Owner) -> Naming {
        let (tag, mut edits) = (owner.tag() + ":", self.without_previous);
        let place = &self.conversation.place;
        if self.has_header {
            let digest = |user: String| tag + &Owner::unknown(&user.to_lowercase()).tag();
            edits.extend(self.user.map(|user| place.set(&digest(user))));
            return Naming {
                edits,
                header: Some(key.to_owned()),
                response_suffix: None,
            };
        }
        // Through `user`, the gateway still chooses the agent as it would have.
        let name = SessionKey::parse(key)
            .map(|key| key.name())
            .unwrap_or_default();
        edits.push(place.set(name.split_once(':').map_or("", |(_, user)| user)));
        Naming {
            edits,
            header: None,
            response_suffix: Some(URL_SAFE_NO_PAD.encode(name.replacen(&tag, "", 1))),
        }
    }
}

/// Gives a response's id the name of its conversation. The gateway's own record of that would serve
/// anybody who had the id, while a name leads each account to a conversation of its own.
pub fn with_conversation(response: &[u8], suffix: &str) -> Vec<u8> {
    static ID: LazyLock<Regex> =
        LazyLock::new(|| fixed(Regex::new(r#"(id": ?"resp_[0-9a-f-]{36})""#)));
    ID.replace_all(response, format!("${{1}}_{suffix}\"").as_bytes())
        .into_owned()
}

fn continued(response_id: Option<&str>) -> Option<String> {
    let (_, suffix) = response_id?.strip_prefix("resp_")?.split_once('_')?;
    String::from_utf8(URL_SAFE_NO_PAD.decode(suffix).ok()?).ok()
}
