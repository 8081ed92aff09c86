//! Collects what a request says about who sent it. The enricher turns that into an account.

use regex::bytes::regex;

use super::headers::{self, Headers, OUTBOUND_HEADERS};
use super::refusal::Refusal;
use crate::json::{Edit, Node};
use crate::run::SessionKey;
use crate::run::caller::{Caller, CallerKey, Claim, ClaimSource, Values};
use crate::run::session_key::SessionKeyPattern;

/// Where a request may name its caller. Headers' names are in lower case.
#[derive(Debug, Default)]
pub struct CallerRules {
    pub headers: Vec<String>,
    pub openai_user: bool,
    pub session_key: Option<SessionKeyPattern>,
    /// The header that carries a JWT, if callers must have one.
    pub token_header: Option<String>,
    /// Those of `caller.values` that come from a header: each one's name, and its header.
    pub values: Vec<(String, String)>,
    /// The headers that go on to a run's model calls.
    pub forwarded: Vec<String>,
}

impl CallerRules {
    pub fn header_names(&self) -> impl Iterator<Item = &str> {
        let names = self.token_header.iter().chain(&self.headers);
        let of_values = self.values.iter().map(|(_, header)| header);
        names.chain(of_values).map(String::as_str)
    }

    /// A turn's headers: what matters of its `outboundHeaders`, and then the `http` ones.
    pub fn headers(&self, http: &Headers, outbound: Option<Node<'_>>) -> Result<Headers, Refusal> {
        let forwarded = self.forwarded.iter().map(String::as_str);
        let names: Vec<&str> = self.header_names().chain(forwarded).collect();
        http.with_outbound(outbound, &names)
    }

    /// Whether `name`, as `caller.resolve` knows it, is a part of a request and so not a channel.
    pub fn has_source(&self, name: &str) -> bool {
        let built_in = [
            ClaimSource::OpenaiUser,
            ClaimSource::Jwt,
            ClaimSource::SessionKey,
        ];
        built_in.iter().any(|source| source.name() == name)
            || self.headers.iter().any(|header| header == name)
    }

    pub fn values(&self, headers: &Headers) -> Values {
        let value = |(name, header): &(String, String)| {
            Some((name.clone(), CallerKey::new(headers.get(header)?)))
        };
        self.values.iter().filter_map(value).collect()
    }

    pub fn forwarded(&self, headers: &Headers) -> Values {
        let value = |name: &String| Some((name.clone(), CallerKey::new(headers.get(name)?)));
        self.forwarded.iter().filter_map(value).collect()
    }

    /// `user` is the member of that name in an OpenAI request.
    pub fn read(&self, headers: &Headers, key: Option<&SessionKey>, user: Option<&str>) -> Caller {
        let claims = self.claims(headers, key, user);
        let Some(token_header) = &self.token_header else {
            return match claims.is_empty() {
                true => Caller::Unnamed,
                false => Caller::Claimed(claims),
            };
        };
        // The first is the turn's own, which replaces one from the upgrade that may have expired.
        match headers.get(token_header) {
            None => Caller::Unnamed,
            Some(value) => Caller::Signed {
                token: CallerKey::new(without_bearer(value)),
                unsigned: claims,
            },
        }
    }

    /// One for each source, and a second only to show that a header contradicts itself.
    fn claims(
        &self,
        headers: &Headers,
        key: Option<&SessionKey>,
        user: Option<&str>,
    ) -> Vec<Claim> {
        let mut claims = Vec::new();
        for name in &self.headers {
            let mut keys = headers.all(name);
            let Some(first) = keys.next() else { continue };
            let other = keys.find(|other| !other.eq_ignore_ascii_case(first));
            for key in [first].into_iter().chain(other) {
                claims.push(Claim::new(ClaimSource::Header(name.clone()), key));
            }
        }
        if let Some(user) = user.filter(|_| self.openai_user) {
            claims.push(Claim::new(ClaimSource::OpenaiUser, user));
        }
        // Last, because the gateway may have lower-cased it.
        if let Some(pattern) = &self.session_key
            && let Some(account) = key.and_then(|key| pattern.account(key))
        {
            claims.push(Claim::new(ClaimSource::SessionKey, &account));
        }
        claims
    }

    /// The refusal of a caller who is not named, which says how to name one.
    pub fn no_account(&self) -> Refusal {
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

pub fn without_bearer(value: &str) -> &str {
    match value.split_once(' ') {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim_start(),
        _ => value,
    }
}

/// A `Cookie` header without the cookies that hold a JWT. Cloudflare Access and Clerk send the
/// caller's token there too, and not always the same one as in the header.
pub fn without_tokens(cookies: &[u8]) -> Vec<u8> {
    // A JWT starts with two JSON objects in base64, and so each of them with these letters.
    let token = regex!(r"(?-u)eyJ[\w=-]*\.eyJ");
    let each = cookies.split(|byte| *byte == b';');
    let kept: Vec<_> = each.filter(|cookie| !token.is_match(cookie)).collect();
    kept.join(&b';').trim_ascii_start().to_vec()
}
