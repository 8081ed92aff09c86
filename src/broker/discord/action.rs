//! The five things that may be done in a Discord channel, each checked as it is made.

use proxy_core::markup::TOKEN_PREFIX;
use proxy_core::run::token::snowflake;
use regex::regex;
use serde_json::{Value, json};

use crate::broker::answer::Denied;

/// The types of `message_reference`.
const REPLY: u8 = 0;
pub const FORWARD: u8 = 1;

pub enum Action {
    Message(u64),
    History(Vec<(&'static str, u64)>),
    Send {
        content: String,
        reference: Option<Value>,
    },
    Retitle(String),
    React {
        message: u64,
        emoji: String,
    },
}

impl Action {
    pub fn message(message: &str) -> Result<Self, Denied> {
        id(message).map(Self::Message)
    }

    pub fn history(query: &[(String, String)]) -> Result<Self, Denied> {
        const NAMES: [&str; 4] = ["limit", "before", "after", "around"];
        const USAGE: &str =
            "history takes `limit` from 1 to 100, and one of `before`, `after` and `around`";
        let mut checked = Vec::new();
        for (name, value) in query {
            let known = NAMES.into_iter().find(|known| known == name);
            let name = known.ok_or_else(|| Denied::forbidden(USAGE))?;
            let mut earlier = checked.iter();
            let is_repeat = earlier.any(|(earlier, _)| (*earlier == "limit") == (name == "limit"));
            if is_repeat || (name == "limit" && !(1..=100).contains(&id(value)?)) {
                return Err(Denied::forbidden(USAGE));
            }
            checked.push((name, id(value)?));
        }
        Ok(Self::History(checked))
    }

    pub fn send(channel: u64, body: &Value) -> Result<Self, Denied> {
        let reference = reference(&body["message_reference"], channel)?;
        let is_forward = body["message_reference"]["type"] == FORWARD;
        let content = if is_forward && body["content"].is_null() {
            String::new()
        } else {
            text(body, "content", 2000)?
        };
        // Scripts often send `allowed_mentions`. It is taken and then replaced.
        only(body, &["content", "message_reference", "allowed_mentions"])?;
        Ok(Self::Send { content, reference })
    }

    pub fn retitle(body: &Value) -> Result<Self, Denied> {
        let name = text(body, "name", 100)?;
        only(body, &["name"])?;
        Ok(Self::Retitle(name))
    }

    pub fn react(message: &str, name: &str) -> Result<Self, Denied> {
        Ok(Self::React {
            message: id(message)?,
            emoji: emoji(name)?,
        })
    }
}

fn id(text: &str) -> Result<u64, Denied> {
    snowflake(text).ok_or(Denied::forbidden("an id or limit must be a number"))
}

fn id_in(value: &Value) -> Result<u64, Denied> {
    let in_text = || id(value.as_str().unwrap_or_default());
    value.as_u64().map_or_else(in_text, Ok)
}

fn only(body: &Value, allowed: &[&str]) -> Result<(), Denied> {
    let is_allowed = body.as_object().map_or(body.is_null(), |fields| {
        fields.keys().all(|field| allowed.contains(&&**field))
    });
    let allowed = allowed.join(", ");
    let reason = format!("only these fields are allowed here: [{allowed}]");
    is_allowed.then_some(()).ok_or(Denied::forbidden(reason))
}

fn text(body: &Value, field: &str, longest: usize) -> Result<String, Denied> {
    let text = body[field].as_str().unwrap_or_default();
    if !(1..=longest).contains(&text.chars().count()) {
        let reason = format!("`{field}` must be text of 1 to {longest} characters");
        return Err(Denied::forbidden(reason));
    }
    if text.contains(TOKEN_PREFIX) {
        return Err(Denied::forbidden("a broker token must not be posted"));
    }
    Ok(text.to_owned())
}

fn reference(given: &Value, channel: u64) -> Result<Option<Value>, Denied> {
    if given.is_null() {
        return Ok(None);
    }
    only(
        given,
        &[
            "type",
            "message_id",
            "channel_id",
            "guild_id",
            "fail_if_not_exists",
        ],
    )?;
    if !given["channel_id"].is_null() && id_in(&given["channel_id"])? != channel {
        return Err(Denied::forbidden(
            "a message from another channel cannot be forwarded or replied to",
        ));
    }
    Ok(Some(json!({
        "type": if given["type"] == FORWARD { FORWARD } else { REPLY },
        "message_id": id_in(&given["message_id"])?.to_string(),
        "channel_id": channel.to_string(),
        "fail_if_not_exists": given["fail_if_not_exists"] != false,
    })))
}

/// A Unicode emoji, or a custom one as `name:id`.
fn emoji(text: &str) -> Result<String, Denied> {
    let is_valid = match text.split_once(':') {
        Some((name, id)) => regex!("^[A-Za-z0-9_]*$").is_match(name) && snowflake(id).is_some(),
        None => !text.is_ascii() && regex!("^[[:^ascii:]#*0-9]*$").is_match(text),
    };
    match is_valid && text.len() <= 64 {
        true => Ok(text.to_owned()),
        false => Err(Denied::forbidden("that is not an emoji or `name:id`")),
    }
}
