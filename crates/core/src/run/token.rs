//! A broker token: what it grants, and its signed form.
//!
//! A model has to read the token and write it out again, so it is packed binary and not a JWT, which
//! would cost three times the model tokens. It is `ctxp_`, then unpadded URL-safe base64 of these
//! bytes, big-endian:
//!
//! | Bytes | Field |
//! |---|---|
//! | 1, 2, 4 | Format (1), serial number, expiry in Unix seconds |
//! | 1, 1, 2 | Scope bits, medium, keyed fingerprint of the agent's name |
//! | 1 + n | The account's length and text; or 255 and the 16 bytes of a UUID |
//! | 8 each | Channels |
//! | 16 | HMAC-SHA-256 of `token`, a zero byte and all the above, cut to 128 bits |

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::{DateTime, Utc};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use uuid::Uuid;

use super::AgentId;
use crate::block::{AccountId, Medium};
use crate::markup::TOKEN_PREFIX;

const VERSION: u8 = 1;
/// HMAC-SHA-256, cut to 128 bits as RFC 2104 allows.
pub(super) const SIGNATURE: usize = 16;
/// In the place of an account's length: the 16 bytes of a lower-case UUID follow.
const PACKED_UUID: u8 = 255;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Me,
    Segments,
    DiscordRead,
    DiscordSend,
    DiscordTitle,
    DiscordReact,
}

impl Scope {
    /// A scope's bit in a token is its position here, so the list may only grow at its end.
    pub const ALL: [(&'static str, Self); 6] = [
        ("me", Self::Me),
        ("segments", Self::Segments),
        ("discord:read", Self::DiscordRead),
        ("discord:send", Self::DiscordSend),
        ("discord:title", Self::DiscordTitle),
        ("discord:react", Self::DiscordReact),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    fn bit(self) -> u8 {
        1 << self as u8
    }

    pub fn is_discord(self) -> bool {
        !matches!(self, Self::Me | Self::Segments)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    /// Tells apart tokens that are otherwise alike, in rate limits and the audit log.
    pub serial: u16,
    pub expires: DateTime<Utc>,
    pub scopes: Vec<Scope>,
    pub medium: Medium,
    /// The run's agent as a [`fingerprint`]; `None` is no agent in particular.
    pub agent: Option<u16>,
    pub account: Option<AccountId>,
    /// The whole allow-list.
    pub channels: Vec<u64>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Invalid {
    #[error("the token is not valid")]
    Forged,
    #[error("the token has expired; use the one in the latest message")]
    Expired,
}

impl Grant {
    pub fn sign(&self, secret: &str) -> String {
        let expires = u32::try_from(self.expires.timestamp()).unwrap_or(u32::MAX);
        let add_scope = |bits, scope: &Scope| bits | scope.bit();
        let mut bytes = vec![VERSION];
        bytes.extend(self.serial.to_be_bytes());
        bytes.extend(expires.to_be_bytes());
        bytes.push(self.scopes.iter().fold(0, add_scope));
        bytes.push(self.medium.position());
        bytes.extend(self.agent.unwrap_or(0).to_be_bytes());
        let account = self.account.as_ref().map_or("", AccountId::as_str);
        let uuid = Uuid::try_parse(account).ok();
        match uuid.filter(|uuid| uuid.to_string() == account) {
            Some(uuid) => bytes.extend([PACKED_UUID].iter().chain(uuid.as_bytes())),
            None => bytes.extend([account.len() as u8].into_iter().chain(account.bytes())),
        }
        bytes.extend(self.channels.iter().copied().flat_map(u64::to_be_bytes));
        let signature = digest(secret, "token", &bytes);
        bytes.extend(&signature[..SIGNATURE]);
        format!("{TOKEN_PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes))
    }

    pub fn verify<'a>(
        token: &str,
        mut secrets: impl Iterator<Item = &'a str>,
        now: DateTime<Utc>,
    ) -> Result<Self, Invalid> {
        let text = token.strip_prefix(TOKEN_PREFIX).ok_or(Invalid::Forged)?;
        let bytes = URL_SAFE_NO_PAD.decode(text).or(Err(Invalid::Forged))?;
        let (signed, signature) = bytes
            .split_last_chunk::<SIGNATURE>()
            .ok_or(Invalid::Forged)?;
        let has_signed = |secret| {
            let expected = keyed(secret, "token", signed);
            expected.verify_truncated_left(signature).is_ok()
        };
        if !secrets.any(has_signed) {
            return Err(Invalid::Forged);
        }
        let grant = Self::unpack(signed).ok_or(Invalid::Forged)?;
        if now < grant.expires {
            Ok(grant)
        } else {
            Err(Invalid::Expired)
        }
    }

    pub fn unpack(bytes: &[u8]) -> Option<Self> {
        let rest = bytes.strip_prefix(&[VERSION])?;
        let (&serial, rest) = rest.split_first_chunk()?;
        let (&expires, rest) = rest.split_first_chunk()?;
        let (&[scopes, medium], rest) = rest.split_first_chunk()?;
        let (&agent, rest) = rest.split_first_chunk()?;
        let (&length, rest) = rest.split_first()?;
        let (account, rest) = if length == PACKED_UUID {
            rest.split_first_chunk()
                .map(|(uuid, rest)| (Uuid::from_bytes(*uuid).to_string(), rest))?
        } else {
            let (text, rest) = rest.split_at_checked(length.into())?;
            (str::from_utf8(text).ok()?.to_owned(), rest)
        };
        let (channels, []) = rest.as_chunks() else {
            return None;
        };
        let all_scopes = Scope::ALL.into_iter().map(|(_, scope)| scope);
        let granted = all_scopes.filter(|scope| scopes & scope.bit() != 0);
        Some(Self {
            serial: u16::from_be_bytes(serial),
            expires: DateTime::from_timestamp(u32::from_be_bytes(expires).into(), 0)?,
            scopes: granted.collect(),
            medium: Medium::ALL.get(usize::from(medium))?.1,
            agent: Some(u16::from_be_bytes(agent)).filter(|agent| *agent != 0),
            account: AccountId::new(&account),
            channels: channels.iter().copied().map(u64::from_be_bytes).collect(),
        })
    }
}

/// Two bytes that stand for an agent's name. They are keyed, so that no client can choose a name
/// that passes for another's.
pub fn fingerprint(secret: &str, agent: &AgentId) -> u16 {
    let digest = digest(secret, "agent", agent.as_str().as_bytes());
    u16::from_be_bytes([digest[0], digest[1]]).max(1)
}

/// A stable stand-in for a person's id, from which the id cannot be found without the secret.
pub fn pseudonym(secret: &str, id: &str) -> String {
    let digest = digest(secret, "pseudonym", id.as_bytes());
    let letters = digest[..8].iter().map(|byte| char::from(b'a' + byte % 26));
    format!("user-{}", String::from_iter(letters))
}

/// A Discord id.
pub fn snowflake(text: &str) -> Option<u64> {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| is_digits)
}

pub(super) fn digest(secret: &str, purpose: &str, message: &[u8]) -> [u8; 32] {
    let mac = keyed(secret, purpose, message);
    mac.finalize().into_bytes().into()
}

/// `purpose` keeps one use of the secret from standing in for another.
pub(super) fn keyed(secret: &str, purpose: &str, message: &[u8]) -> Hmac<Sha256> {
    let mac =
        Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length");
    mac.chain_update(purpose)
        .chain_update([0])
        .chain_update(message)
}
