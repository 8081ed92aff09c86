//! A ticket: what the proxy puts after a user's text, in place of the block, when the plugin is in use.
//!
//! The plugin hands it back as the run starts. It says whose run that is and is signed, so the proxy
//! needs to keep nothing in between. It is written as a reserved tag, which no client can send.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::{DateTime, Utc};
use hmac::{Hmac, Mac};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::caller::{Caller, CallerKey, Values};
use super::token::{SIGNATURE, digest, keyed};
use super::{AgentId, Claims, Origin, Run, SessionKey};
use crate::block::{AccountId, Medium};
use crate::markup::{TICKET_CLOSING, TICKET_OPENING};

/// The rest of a run's origin. A model that writes a title reads the ticket, so this is encrypted.
#[derive(Default, Deserialize, Serialize)]
struct Sealed {
    id: Option<String>,
    group: bool,
    values: Texts,
    forwarded: Texts,
    tools: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    visitor: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    browser: bool,
}

type Texts = BTreeMap<String, String>;

/// Whose a run is, on one line. It holds no fact about the account, since those are derived each time.
pub fn summary(run: &Run, secret: &str) -> String {
    let caller = match (&run.profile, run.account()) {
        (_, Some(id)) => id.as_str(),
        (Some(_), None) => "?",
        (None, None) => "",
    };
    let origin = &run.origin;
    let channel = origin.channel.as_deref().unwrap_or_default();
    let reply_to = origin.reply_to.as_deref().unwrap_or_default();
    let texts = |values: &Values| {
        let text = |(name, value): (&String, &CallerKey)| (name.clone(), value.expose().into());
        values.iter().map(text).collect()
    };
    let rest = Sealed {
        id: origin.run_id.clone(),
        group: origin.is_group,
        values: texts(&origin.values),
        forwarded: texts(&origin.forwarded),
        tools: origin.client_tools.clone(),
        visitor: origin.visitor.clone(),
        browser: origin.is_from_browser,
    };
    let sealed = seal(&rest, caller, secret).unwrap_or_default();
    let medium = origin.medium.name();
    format!("{caller},{medium},{channel},{reply_to},{sealed}")
}

/// Reads a [`summary`], for a run of `agent`.
pub fn claims(summary: &str, agent: AgentId, secret: &str) -> Option<Claims> {
    let fields: Vec<&str> = summary.split(',').collect();
    let ([caller, medium, channel, reply_to], sealed) = fields.split_first_chunk()?;
    let rest = match sealed {
        // A stored ticket may have none.
        [] => Sealed::default(),
        [sealed, ..] => open(sealed, caller, secret)?,
    };
    let caller = match *caller {
        "?" => Caller::Anonymous,
        "" => Caller::Skipped,
        id => Caller::Known(AccountId::new(id)?),
    };
    let optional = |id: &str| (!id.is_empty()).then(|| id.to_owned());
    let secrets = |texts: Texts| {
        let value = |(name, text): (String, String)| (name, CallerKey::new(&text));
        texts.into_iter().map(value).collect()
    };
    let origin = Origin {
        channel: optional(channel),
        reply_to: optional(reply_to),
        is_group: rest.group,
        values: secrets(rest.values),
        forwarded: secrets(rest.forwarded),
        client_tools: rest.tools,
        run_id: rest.id,
        visitor: rest.visitor,
        is_from_browser: rest.browser,
        ..Origin::new(Medium::of_channel(medium)?, agent)
    };
    Some(Claims { caller, origin })
}

/// Whose a ticket is, where its conversation is not known. Its sealed part vouches for the caller.
pub fn sealed_claims(text: &str, secret: &str) -> Option<Claims> {
    let (line, _) = decode(text)?;
    let (_, summary) = line.split_once(',')?;
    claims(summary, AgentId::default(), secret).filter(|claims| claims.origin.run_id.is_some())
}

/// The nonce is a keyed digest of the content, so that a retry gets the same bytes.
fn seal(rest: &Sealed, caller: &str, secret: &str) -> Option<String> {
    let mut bytes = serde_json::to_vec(rest).ok()?;
    let nonce = *digest(secret, &format!("nonce {caller}"), &bytes).first_chunk()?;
    let unique = Nonce::assume_unique_for_key(nonce);
    cipher(secret)?
        .seal_in_place_append_tag(unique, Aad::from(caller), &mut bytes)
        .ok()?;
    Some(URL_SAFE_NO_PAD.encode([&nonce, &bytes[..]].concat()))
}

fn open(sealed: &str, caller: &str, secret: &str) -> Option<Sealed> {
    let mut bytes = URL_SAFE_NO_PAD.decode(sealed).ok()?;
    let (nonce, content) = bytes.split_first_chunk_mut()?;
    let nonce = Nonce::assume_unique_for_key(*nonce);
    let opened = cipher(secret)?.open_in_place(nonce, Aad::from(caller), content);
    serde_json::from_slice(opened.ok()?).ok()
}

fn cipher(secret: &str) -> Option<LessSafeKey> {
    let key = digest(secret, "sealing", &[]);
    let key = UnboundKey::new(&CHACHA20_POLY1305, &key).ok()?;
    Some(LessSafeKey::new(key))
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
    let line = format!("{},{}", expires.timestamp(), summary(run, secret));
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
    let encoded = text.strip_prefix(TICKET_OPENING)?;
    let encoded = encoded.strip_suffix(TICKET_CLOSING)?;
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
            is_group: true,
            values: [("org".into(), CallerKey::new("private, 7"))].into(),
            forwarded: [("x-meta".into(), CallerKey::new("{\"private\": 1}"))].into(),
            client_tools: vec!["weather".into()],
            run_id: Some("1f".into()),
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
                let read = claims(&ticket.summary, AgentId::default(), "key").unwrap();
                assert_eq!((&read.caller, read.origin), (&caller, run(None, "").origin));
            }
        }
    }

    #[test]
    fn only_the_secret_opens_a_tickets_values_and_only_for_its_caller() {
        let text = sign(&run(None, "chat"), EXPIRES, "key");
        let summary = verify_in("chat", &text).unwrap().summary;
        let sealed = URL_SAFE_NO_PAD.decode(summary.rsplit(',').next().unwrap());
        assert!(!String::from_utf8_lossy(&sealed.unwrap()).contains("private"));
        assert!(sealed_claims(&text, "key").is_some());
        assert_eq!(sealed_claims(&text, "other"), None);
        let as_another = format!("42{summary}");
        assert_eq!(claims(&as_another, AgentId::default(), "key"), None);
    }

    #[test]
    fn a_stored_ticket_with_no_sealed_part_is_read() {
        let line = "3600,42,webapp,,";
        let signature = mac("key", line, None, None).finalize().into_bytes();
        let encoded = URL_SAFE_NO_PAD.encode([line.as_bytes(), &signature[..SIGNATURE]].concat());
        let text = format!("{TICKET_OPENING}{encoded}{TICKET_CLOSING}");
        let summary = verify_in("chat", &text).unwrap().summary;
        let caller = claims(&summary, AgentId::default(), "key").unwrap().caller;
        assert_eq!(caller, Caller::Known(stored_account(&text).unwrap()));
        assert_eq!(sealed_claims(&text, "key"), None);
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
