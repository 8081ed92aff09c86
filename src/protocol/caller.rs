//! Collects what a request says about who sent it. The enricher turns that into an account.

use std::fmt;

use super::headers::{self, Headers, OUTBOUND_HEADERS};
use super::refusal::Refusal;
use super::session_key::SessionKeyPattern;
use crate::context::block::AccountId;
use crate::json::{Edit, Node};

/// Far above any email address or subject.
const LONGEST_KEY: usize = 1024;
/// What Node allows for all of a request's headers together.
const LONGEST_TOKEN: usize = 16 * 1024;

/// What names a caller: an account's id, an email address, a token. It cannot be printed.
#[derive(Clone, PartialEq)]
pub struct CallerKey(String);

impl CallerKey {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for CallerKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(redacted)")
    }
}

#[derive(Clone, Debug, PartialEq)]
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
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub source: ClaimSource,
    pub key: CallerKey,
}

impl Claim {
    pub fn new(source: ClaimSource, key: &str) -> Result<Self, Refusal> {
        if key.is_empty() || key.len() > LONGEST_KEY {
            return Err(Refusal::MalformedAccount);
        }
        let key = CallerKey(key.to_owned());
        Ok(Self { source, key })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Caller {
    /// All of them must lead to one account. The first decides how its id is spelled.
    Claimed(Vec<Claim>),
    /// A JWT that is still to be verified. The unsigned claims can only contradict it.
    Signed {
        token: CallerKey,
        unsigned: Vec<Claim>,
    },
    /// An account that the operator or the proxy itself named.
    Known(AccountId),
}

impl Caller {
    /// Whoever sent a message on one of the gateway's own channels.
    pub fn sender(channel: &str, id: &str) -> Result<Self, Refusal> {
        let source = ClaimSource::Channel(channel.trim().to_lowercase());
        Ok(Self::Claimed(vec![Claim::new(source, id.trim())?]))
    }
}

/// Where a request may name its caller. Headers' names are in lower case.
#[derive(Debug)]
pub struct CallerRules {
    pub headers: Vec<String>,
    pub openai_user: bool,
    pub session_key: Option<SessionKeyPattern>,
    /// The header that carries a JWT, if callers must have one.
    pub token_header: Option<String>,
}

impl CallerRules {
    pub fn header_names(&self) -> impl Iterator<Item = &str> {
        let names = self.token_header.iter().chain(&self.headers);
        names.map(String::as_str)
    }

    /// A turn's headers: what matters of its `outboundHeaders`, and then the `http` ones.
    pub fn headers(&self, http: &Headers, outbound: Option<Node<'_>>) -> Result<Headers, Refusal> {
        http.with_outbound(outbound, &self.header_names().collect::<Vec<_>>())
    }

    /// `user` is the member of that name in an OpenAI request.
    pub fn read(
        &self,
        headers: &Headers,
        session_key: Option<&str>,
        user: Option<Node<'_>>,
    ) -> Result<Caller, Refusal> {
        let Some(token_header) = &self.token_header else {
            let claims = self.claims(headers, session_key, user)?;
            if claims.is_empty() {
                return Err(self.no_account());
            }
            return Ok(Caller::Claimed(claims));
        };
        // The first is the turn's own, which replaces one from the upgrade that may have expired.
        let value = headers.get(token_header).ok_or_else(|| self.no_account())?;
        let token = without_bearer(value);
        if token.len() > LONGEST_TOKEN {
            return Err(Refusal::BadToken("it is over 16 KiB"));
        }
        Ok(Caller::Signed {
            token: CallerKey(token.to_owned()),
            unsigned: self.claims(headers, session_key, user)?,
        })
    }

    /// At most one for each source, so that no request can ask for many look-ups.
    fn claims(
        &self,
        headers: &Headers,
        session_key: Option<&str>,
        user: Option<Node<'_>>,
    ) -> Result<Vec<Claim>, Refusal> {
        let mut claims = Vec::new();
        for name in &self.headers {
            let mut keys = headers.all(name);
            let Some(key) = keys.next() else { continue };
            if keys.any(|other| !other.eq_ignore_ascii_case(key)) {
                return Err(Refusal::ConflictingAccounts);
            }
            claims.push(Claim::new(ClaimSource::Header(name.clone()), key)?);
        }
        if self.openai_user
            && let Some(user) = user.and_then(headers::value_text)
            && !user.trim().is_empty()
        {
            claims.push(Claim::new(ClaimSource::OpenaiUser, user.trim())?);
        }
        // Last, because the gateway may have lower-cased it.
        if let Some(pattern) = &self.session_key
            && let Some(key) = session_key.and_then(|key| pattern.account(key))
        {
            claims.push(Claim::new(ClaimSource::SessionKey, key)?);
        }
        Ok(claims)
    }

    fn no_account(&self) -> Refusal {
        if let Some(header) = &self.token_header {
            let expected = format!("a signed token in the {header} header");
            return Refusal::NoAccount { expected };
        }
        let mut ways = Vec::new();
        if !self.headers.is_empty() {
            ways.push(format!("the {} header", self.headers.join(" or ")));
        }
        if self.openai_user {
            ways.push("`user` in an OpenAI request".to_owned());
        }
        if ways.is_empty() {
            ways.push("a session key that holds it".to_owned());
        }
        let expected = ways.join(", or ");
        Refusal::NoAccount { expected }
    }

    /// Edits that take the JWT out of the `outboundHeaders` of `holder`, so that it goes no further.
    pub fn token_removals(&self, holder: Node<'_>) -> Vec<Edit> {
        let Some(name) = &self.token_header else {
            return Vec::new();
        };
        holder
            .members()
            .filter(|(key, _)| key.is(OUTBOUND_HEADERS))
            .flat_map(|(_, outbound)| outbound.without_any(|key| headers::is_header(key, name)))
            .collect()
    }
}

fn without_bearer(value: &str) -> &str {
    match value.split_once(' ') {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim_start(),
        _ => value,
    }
}
