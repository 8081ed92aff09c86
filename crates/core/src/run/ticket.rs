//! A ticket: what the proxy puts after a user's text, in place of the block, when the plugin is in use.
//!
//! The plugin hands it back as the run starts. It says whose run that is and is signed, so the proxy
//! needs to keep nothing in between. It is written as a reserved tag, which no client can send.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::{DateTime, Utc};
use hmac::{Hmac, Mac};
use sha2::Sha256;

use super::caller::Caller;
use super::token::{SIGNATURE, keyed};
use super::{AgentId, Claims, Origin, Run, SessionKey};
use crate::block::{AccountId, Medium};
use crate::markup::{TICKET_CLOSING, TICKET_OPENING};

/// Whose a run is, on one line. It holds no fact about the account, since those are derived each time.
pub fn summary(run: &Run) -> String {
    let caller = match (&run.profile, run.account()) {
        (_, Some(id)) => id.as_str(),
        (Some(_), None) => "?",
        (None, None) => "",
    };
    let medium = run.origin.medium.name();
    let channel = run.origin.channel.as_deref().unwrap_or_default();
    let reply_to = run.origin.reply_to.as_deref().unwrap_or_default();
    format!("{caller},{medium},{channel},{reply_to}")
}

/// Reads a [`summary`], for a run of `agent`.
pub fn claims(summary: &str, agent: AgentId) -> Option<Claims> {
    let fields: Vec<&str> = summary.split(',').collect();
    let [caller, medium, channel, reply_to] = fields[..] else {
        return None;
    };
    let caller = match caller {
        "?" => Caller::Anonymous,
        "" => Caller::Skipped,
        id => Caller::Known(AccountId::new(id)?),
    };
    let optional = |id: &str| (!id.is_empty()).then(|| id.to_owned());
    let origin = Origin {
        channel: optional(channel),
        reply_to: optional(reply_to),
        ..Origin::new(Medium::of_channel(medium)?, agent)
    };
    Some(Claims { caller, origin })
}

/// A ticket that has been verified.
#[derive(Debug, PartialEq)]
pub struct Ticket {
    pub summary: String,
    /// Whether it is good for one conversation only, because the request said which.
    pub is_bound: bool,
}

#[derive(Debug, PartialEq)]
pub enum TicketError {
    /// Also a true ticket of another conversation.
    Forged,
    Expired,
}

/// The conversation is signed but not written, since a session key may be long or personal.
pub fn sign(run: &Run, expires: DateTime<Utc>, secret: &str) -> String {
    let line = format!("{},{}", expires.timestamp(), summary(run));
    let key = run.origin.conversation.as_ref();
    let name = key.filter(|key| !key.is_main()).map(SessionKey::name);
    let agent = key.and_then(SessionKey::agent);
    let signature = mac(secret, &line, agent, name.as_deref()).finalize();
    let bytes = [line.as_bytes(), &signature.into_bytes()[..SIGNATURE]].concat();
    let encoded = URL_SAFE_NO_PAD.encode(bytes);
    format!("{TICKET_OPENING}{encoded}{TICKET_CLOSING}")
}

/// `key` is that of the run which presents the ticket.
pub fn verify(
    text: &str,
    secret: &str,
    key: Option<&SessionKey>,
    now: DateTime<Utc>,
) -> Result<Ticket, TicketError> {
    let (line, signature) = decode(text).ok_or(TicketError::Forged)?;
    let (agent, name) = (key.and_then(SessionKey::agent), key.map(SessionKey::name));
    let name = name.as_deref();
    // A request may have left the agent, the conversation or both to the gateway.
    let bindings = [(agent, name), (None, name), (agent, None), (None, None)];
    let signed_for = bindings.into_iter().find(|(agent, name)| {
        let expected = mac(secret, &line, *agent, *name);
        expected.verify_truncated_left(&signature).is_ok()
    });
    let (_, name) = signed_for.ok_or(TicketError::Forged)?;
    let (expires, summary) = line.split_once(',').ok_or(TicketError::Forged)?;
    if now.timestamp() >= expires.parse().map_err(|_| TicketError::Forged)? {
        return Err(TicketError::Expired);
    }
    Ok(Ticket {
        summary: summary.to_owned(),
        is_bound: name.is_some(),
    })
}

/// The account in a ticket that a conversation has stored, which no client can have written.
pub fn stored_account(text: &str) -> Option<AccountId> {
    let (line, _) = decode(text)?;
    AccountId::new(line.split(',').nth(1)?)
}

fn decode(text: &str) -> Option<(String, [u8; SIGNATURE])> {
    let encoded = text
        .strip_prefix(TICKET_OPENING)?
        .strip_suffix(TICKET_CLOSING)?;
    let bytes = URL_SAFE_NO_PAD.decode(encoded).ok()?;
    let (line, signature) = bytes.split_last_chunk()?;
    Some((str::from_utf8(line).ok()?.to_owned(), *signature))
}

/// The line's length comes first, so that no text can move between it and the conversation.
fn mac(secret: &str, line: &str, agent: Option<&AgentId>, name: Option<&str>) -> Hmac<Sha256> {
    let purpose = agent.map_or("ticket".into(), |id| format!("ticket {}", id.as_str()));
    let message = format!("{} {line}{}", line.len(), name.unwrap_or_default());
    keyed(secret, &purpose, message.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::block::{BlockRules, Profile};

    const NOW: DateTime<Utc> = DateTime::UNIX_EPOCH;
    const EXPIRES: DateTime<Utc> = DateTime::from_timestamp(3600, 0).unwrap();

    fn run(profile: Option<Profile>, key: &str) -> Run {
        let origin = Origin {
            conversation: SessionKey::parse(key),
            channel: Some("12".into()),
            ..Origin::new(Medium::Discord, AgentId::default())
        };
        Run::new(profile, origin)
    }

    fn verify_in(key: &str, text: &str) -> Result<Ticket, TicketError> {
        verify(text, "key", SessionKey::parse(key).as_ref(), NOW)
    }

    #[test]
    fn a_ticket_comes_back_as_it_was_signed() {
        let anonymous = BlockRules::default().anonymous();
        let id = AccountId::new("auth0|a:B").unwrap();
        let member = Profile {
            account: Some(id.clone()),
            ..anonymous.clone()
        };
        for (profile, caller) in [
            (Some(member), Caller::Known(id)),
            (Some(anonymous), Caller::Anonymous),
            (None, Caller::Skipped),
        ] {
            for key in ["", "Chat", "agent:a:chat"] {
                let text = sign(&run(profile.clone(), key), EXPIRES, "key");
                let ticket = verify_in("agent:a:chat", &text).unwrap();
                assert_eq!(ticket.is_bound, !key.is_empty());
                let read = claims(&ticket.summary, AgentId::default()).unwrap();
                assert_eq!((&read.caller, read.origin), (&caller, run(None, "").origin));
            }
        }
    }

    #[test]
    fn a_ticket_is_good_only_unchanged_in_its_conversation_and_in_time() {
        let text = sign(&run(None, "agent:a:t"), EXPIRES, "key");
        let (key, forged) = (SessionKey::parse("agent:a:t"), Err(TicketError::Forged));
        assert_eq!(verify(&text, "other", key.as_ref(), NOW), forged);
        for other in ["agent:a:other", "agent:b:t", "agent:b:agent:a:t", ""] {
            assert_eq!(verify_in(other, &text), forged);
        }
        let late = verify(&text, "key", key.as_ref(), EXPIRES);
        assert_eq!(late, Err(TicketError::Expired));
        for at in 0..text.len() {
            let mut changed = text.clone();
            let other = if text[at..].starts_with('A') {
                "B"
            } else {
                "A"
            };
            changed.replace_range(at..=at, other);
            assert_eq!(verify_in("agent:a:t", &changed), forged);
        }
    }
}
