//! A ticket: what the proxy puts after a user's text, in place of the block, when the plugin is in use.
//!
//! The plugin hands it back as the run starts. It says whose run that is and is signed, so the proxy
//! needs to keep nothing in between. It is written as a reserved tag, which no client can send.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::{DateTime, Utc};
use hmac::{Hmac, Mac};
use sha2::Sha256;

use super::block::{AccountId, Medium};
use super::token::{SIGNATURE, keyed};
use crate::markup::{TICKET_CLOSING, TICKET_OPENING};

/// Whom a run's block describes.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Account(AccountId),
    Anonymous,
    /// The run gets no block.
    Nobody,
}

/// Whose run it is. It holds no fact about the account, since those are derived for each run.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub subject: Subject,
    pub medium: Medium,
    /// The ids of the run's own channel and of the message that it replies to. Neither holds a comma.
    pub channel: Option<String>,
    pub reply_to: Option<String>,
}

impl Owner {
    /// Reads what [`fmt::Display`] wrote.
    pub fn parse(line: &str) -> Option<Self> {
        let fields: Vec<&str> = line.split(',').collect();
        let [subject, medium, channel, reply_to] = fields[..] else {
            return None;
        };
        let subject = match subject {
            "?" => Subject::Anonymous,
            "" => Subject::Nobody,
            id => Subject::Account(AccountId::new(id)?),
        };
        let optional = |id: &str| (!id.is_empty()).then(|| id.to_owned());
        Some(Self {
            subject,
            medium: Medium::of_channel(medium)?,
            channel: optional(channel),
            reply_to: optional(reply_to),
        })
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = match &self.subject {
            Subject::Account(id) => id.as_str(),
            Subject::Anonymous => "?",
            Subject::Nobody => "",
        };
        let medium = self.medium.name();
        let channel = self.channel.as_deref().unwrap_or_default();
        let reply_to = self.reply_to.as_deref().unwrap_or_default();
        write!(f, "{subject},{medium},{channel},{reply_to}")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ticket {
    pub owner: Owner,
    pub expires: DateTime<Utc>,
    /// The only conversation that it is good for, where the request said which it was.
    pub conversation: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum TicketError {
    /// Also a true ticket of another conversation.
    Forged,
    Expired,
}

impl Ticket {
    /// The conversation is signed but not written, since a session key may be long or personal.
    pub fn sign(&self, secret: &str) -> String {
        let line = format!("{},{}", self.expires.timestamp(), self.owner);
        let signature = mac(secret, &line, self.conversation.as_deref()).finalize();
        let bytes = [line.as_bytes(), &signature.into_bytes()[..SIGNATURE]].concat();
        let encoded = URL_SAFE_NO_PAD.encode(bytes);
        format!("{TICKET_OPENING}{encoded}{TICKET_CLOSING}")
    }

    /// `conversation` is that of the run which presents the ticket.
    pub fn verify(
        text: &str,
        secret: &str,
        conversation: Option<&str>,
        now: DateTime<Utc>,
    ) -> Result<Self, TicketError> {
        let ticket = Self::read(text, secret, conversation).ok_or(TicketError::Forged)?;
        if now < ticket.expires {
            Ok(ticket)
        } else {
            Err(TicketError::Expired)
        }
    }

    fn read(text: &str, secret: &str, conversation: Option<&str>) -> Option<Self> {
        let encoded = text
            .strip_prefix(TICKET_OPENING)?
            .strip_suffix(TICKET_CLOSING)?;
        let bytes = URL_SAFE_NO_PAD.decode(encoded).ok()?;
        let (line, signature) = bytes.split_last_chunk::<SIGNATURE>()?;
        let line = str::from_utf8(line).ok()?;
        let signed_for = [conversation, None].into_iter().find(|conversation| {
            let expected = mac(secret, line, *conversation);
            expected.verify_truncated_left(signature).is_ok()
        })?;
        let (expires, owner) = line.split_once(',')?;
        Some(Self {
            owner: Owner::parse(owner)?,
            expires: DateTime::from_timestamp(expires.parse().ok()?, 0)?,
            conversation: signed_for.map(str::to_owned),
        })
    }
}

/// The line's length comes first, so that no text can move between it and the conversation.
fn mac(secret: &str, line: &str, conversation: Option<&str>) -> Hmac<Sha256> {
    let message = format!("{} {line}{}", line.len(), conversation.unwrap_or_default());
    keyed(secret, "ticket", message.as_bytes())
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::*;

    const NOW: DateTime<Utc> = DateTime::UNIX_EPOCH;

    fn ticket(subject: Subject, conversation: Option<&str>) -> Ticket {
        Ticket {
            owner: Owner {
                subject,
                medium: Medium::Discord,
                channel: Some("12".into()),
                reply_to: None,
            },
            expires: NOW + TimeDelta::hours(1),
            conversation: conversation.map(str::to_owned),
        }
    }

    #[test]
    fn a_ticket_comes_back_as_it_was_signed() {
        let account = Subject::Account(AccountId::new("auth0|a:B").unwrap());
        for subject in [account, Subject::Anonymous, Subject::Nobody] {
            for conversation in [None, Some("chat")] {
                let ticket = ticket(subject.clone(), conversation);
                let verified = Ticket::verify(&ticket.sign("key"), "key", Some("chat"), NOW);
                assert_eq!(verified, Ok(ticket));
            }
        }
    }

    #[test]
    fn a_ticket_is_good_only_unchanged_in_its_conversation_and_in_time() {
        let ticket = ticket(Subject::Anonymous, Some("chat"));
        let text = ticket.sign("key");
        let forged = Err(TicketError::Forged);
        assert_eq!(Ticket::verify(&text, "other", Some("chat"), NOW), forged);
        assert_eq!(Ticket::verify(&text, "key", Some("other"), NOW), forged);
        assert_eq!(Ticket::verify(&text, "key", None, NOW), forged);
        let late = Ticket::verify(&text, "key", Some("chat"), ticket.expires);
        assert_eq!(late, Err(TicketError::Expired));
        for at in 0..text.len() {
            let mut changed = text.clone();
            let other = if text[at..].starts_with('A') {
                "B"
            } else {
                "A"
            };
            changed.replace_range(at..=at, other);
            assert_eq!(Ticket::verify(&changed, "key", Some("chat"), NOW), forged);
        }
    }
}
