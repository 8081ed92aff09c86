//! What a request says about who sent it.

use std::collections::BTreeMap;

use crate::block::AccountId;

/// What names a caller: an account's id, an email address, a token. It cannot be printed.
#[derive(Clone, derive_more::Debug, PartialEq, Hash)]
#[debug("(redacted)")]
pub struct CallerKey(String);

impl CallerKey {
    pub fn new(key: &str) -> Self {
        Self(key.to_owned())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

/// Further values of a request, by name. They cannot be printed either.
pub type Values = BTreeMap<String, CallerKey>;

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum ClaimSource {
    /// With the header's name, in lower case.
    Header(String),
    OpenaiUser,
    Jwt,
    SessionKey,
    /// With the channel's name, in lower case. The key is a sender's id there, and never an account's.
    Channel(String),
}

impl ClaimSource {
    /// As `caller.resolve` knows it.
    pub fn name(&self) -> &str {
        match self {
            Self::Header(name) | Self::Channel(name) => name,
            Self::OpenaiUser => "openai_user",
            Self::Jwt => "jwt",
            Self::SessionKey => "session_key",
        }
    }
}

/// One statement of who the caller is.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Claim {
    pub source: ClaimSource,
    pub key: CallerKey,
}

impl Claim {
    pub fn new(source: ClaimSource, key: &str) -> Self {
        let key = CallerKey::new(key);
        Self { source, key }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub enum Caller {
    /// The request names nobody.
    #[default]
    Unnamed,
    /// All of them must lead to one account. The first decides how its id is spelled.
    Claimed(Vec<Claim>),
    /// A JWT that is still to be verified. The unsigned claims can only contradict it.
    Signed {
        token: CallerKey,
        unsigned: Vec<Claim>,
    },
    /// An account that the operator or the proxy itself named.
    Known(AccountId),
    /// The proxy has already found no account, and gave an anonymous block.
    Anonymous,
    /// The proxy has already found no account, and gave no block.
    Skipped,
}

impl Caller {
    /// That of a run which has been identified before.
    pub fn account(&self) -> Option<&AccountId> {
        match self {
            Self::Known(id) => Some(id),
            _ => None,
        }
    }

    /// Whoever sent a message on one of the gateway's own channels.
    pub fn sender(channel: &str, id: &str) -> Self {
        let source = ClaimSource::Channel(channel.trim().to_lowercase());
        Self::Claimed(vec![Claim::new(source, id.trim())])
    }
}
