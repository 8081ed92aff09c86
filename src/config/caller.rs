//! Reads `[caller]`: where a request names its caller, and how that name becomes an account.

use std::time::Duration;

use proxy_core::protocol::caller::CallerRules;
use proxy_core::run::caller::ClaimSource;
use proxy_core::run::session_key::SessionKeyPattern;
use proxy_core::sql::Query;
use regex::regex;
use serde_json::Value;
use url::Url;

use super::reader::{Table, filled};
use super::sources::{AppUrl, Declared};
use super::values::{self, Secret};

const DEFAULT_HEADER: &str = "x-litellm-end-user-id";
/// With the plugin, every message carries them.
const MAX_VALUES: usize = 8;

#[derive(Clone, Debug)]
pub struct JwtSettings {
    pub header: String,
    pub keys: JwtKeys,
    pub issuers: Vec<String>,
    /// With none, a token that names an audience is refused.
    pub audiences: Vec<String>,
    pub claim: ClaimName,
    /// Further claims, each with the values of which it must hold one.
    pub required: Vec<(ClaimName, Vec<String>)>,
    /// Those of `caller.values` that come from a claim.
    pub values: Vec<(String, ClaimName)>,
    /// The pages that may call.
    pub origins: Vec<String>,
}

/// The name of a token's claim, or a JSON pointer such as `/hasura/user_id`.
#[derive(Clone, Debug)]
pub struct ClaimName(String);

impl ClaimName {
    fn new(text: &str) -> Result<Self, String> {
        filled(text).map(Self)
    }

    pub fn find<'a>(&self, claims: &'a Value) -> Option<&'a Value> {
        match self.0.starts_with('/') {
            true => claims.pointer(&self.0),
            false => claims.get(&self.0),
        }
    }
}

/// `caller.values`, by where each comes from.
#[derive(Default)]
pub struct ValueSources {
    pub names: Vec<String>,
    pub headers: Vec<(String, String)>,
    pub claims: Vec<(String, ClaimName)>,
}

#[derive(Clone, Debug)]
pub enum JwtKeys {
    Secret(Secret<String>),
    Jwks { url: Secret<Url>, refresh: Duration },
}

#[derive(Clone, Debug)]
pub struct ResolveSettings {
    pub by: ResolveBy,
    /// In lower case. `None` is all of them.
    sources: Option<Vec<String>>,
}

#[derive(Clone, Debug)]
pub enum ResolveBy {
    Query(Query),
    /// It holds `{key}`, and may hold `{source}`.
    Url(AppUrl),
}

impl ResolveSettings {
    pub fn covers(&self, source: &ClaimSource) -> bool {
        let is_listed = |listed: &Vec<String>| listed.iter().any(|name| name == source.name());
        self.sources.as_ref().is_none_or(is_listed)
    }
}

pub fn values(caller: &mut Table<'_>) -> ValueSources {
    let has_jwt = caller.has("jwt");
    let mut table = caller.table("values");
    let mut sources = ValueSources::default();
    if table.keys().len() > MAX_VALUES {
        caller.fault("values", format!("there can be at most {MAX_VALUES}"));
    }
    for name in table.keys() {
        if !is_value_name(name) {
            table.fault(name, "must be lower-case letters, digits and underscores, starting with a letter, and not `account`, `key` or `source`");
        }
        let mut source = table.table(name);
        if source.has("header") == source.has("claim") {
            table.fault(
                name,
                "needs exactly one of `header` and `claim`, as in { header = \"x-org-id\" }",
            );
        }
        if source.has("claim") && !has_jwt {
            source.fault("claim", "needs [caller.jwt]");
        }
        sources.names.push(name.to_owned());
        if let Some(header) = source.text("header", values::header_name) {
            sources.headers.push((name.to_owned(), header));
        }
        if let Some(claim) = source.text("claim", ClaimName::new) {
            sources.claims.push((name.to_owned(), claim));
        }
    }
    sources
}

fn is_value_name(name: &str) -> bool {
    regex!("^[a-z][a-z0-9_]*$").is_match(name) && !["account", "key", "source"].contains(&name)
}

pub fn rules(
    table: &mut Table<'_>,
    jwt: Option<&JwtSettings>,
    values: Vec<(String, String)>,
) -> CallerRules {
    let headers = match table.one_or_list("header", values::header_name) {
        Some(headers) => headers,
        // Beside a JWT, only a header that the operator has named is held against it.
        None if jwt.is_some() => Vec::new(),
        None => vec![DEFAULT_HEADER.to_owned()],
    };
    if jwt.is_some_and(|jwt| headers.contains(&jwt.header)) {
        table.fault("header", "must not list the header that carries the JWT");
    }
    CallerRules {
        headers,
        openai_user: table.flag("openai_user").unwrap_or(false),
        session_key: table.text("session_key", SessionKeyPattern::new),
        token_header: jwt.map(|jwt| jwt.header.clone()),
        values,
        forwarded: Vec::new(),
    }
}

pub fn jwt(mut table: Table<'_>, values: Vec<(String, ClaimName)>) -> Option<JwtSettings> {
    let header = table.text("header", values::header_name);
    let issuers = choices(&mut table, "issuer");
    let audiences = choices(&mut table, "audience");
    let claim = table.text("claim", ClaimName::new);
    let origins = table.one_or_list("origins", values::origin);
    let mut require = table.table("require");
    let required = require.keys().into_iter();
    let required = required.map(|name| (ClaimName(name.to_owned()), choices(&mut require, name)));
    Some(JwtSettings {
        required: required.collect(),
        keys: jwt_keys(&mut table)?,
        header: header.unwrap_or("x-user-token".into()),
        issuers,
        audiences,
        claim: claim.unwrap_or(ClaimName("sub".into())),
        values,
        origins: origins.unwrap_or_default(),
    })
}

/// The values that a claim may have.
fn choices<'a>(table: &mut Table<'a>, key: &'a str) -> Vec<String> {
    let choices = table.one_or_list(key, filled);
    if choices.as_ref().is_some_and(Vec::is_empty) {
        table.fault(key, "must list at least one value");
    }
    choices.unwrap_or_default()
}

fn jwt_keys(table: &mut Table<'_>) -> Option<JwtKeys> {
    if table.has("jwks") == table.has("secret") {
        table.fault("jwks", "exactly one of `jwks` and `secret` is required");
    }
    if table.has("jwks") {
        // A provider may sign for all of its customers with the same keys.
        table.require("issuer");
    } else if table.has("refresh") {
        table.fault("refresh", "applies only to `jwks`");
    }
    let secret = table.text("secret", values::signing_secret);
    let url = table.text("jwks", values::secret_url);
    let refresh = table.duration("refresh", Duration::from_secs(300));
    let jwks = url.map(|url| JwtKeys::Jwks { url, refresh });
    jwks.or(secret.map(JwtKeys::Secret))
}

pub fn resolve(mut table: Table<'_>, declared: &Declared<'_>) -> Option<ResolveSettings> {
    if table.has("query") == table.has("url") {
        table.fault("query", "exactly one of `query` and `url` is required");
    }
    if table.has("timeout") && !table.has("url") {
        table.fault("timeout", "applies only to `url`");
    }
    let sources = table.list("sources", |name| filled(&name.to_lowercase()));
    let query = table.text("query", |sql| declared.keyed_query(sql, "the key"));
    let url = declared.url(&mut table);
    let sends_key = |url: &AppUrl| {
        let sent = url.template.expose().split('#').next();
        sent.is_some_and(|sent| sent.contains("{key}"))
    };
    if url.as_ref().is_some_and(|url| !sends_key(url)) {
        table.fault("url", "must have `{key}` in its path or query");
    }
    let by = query.map(ResolveBy::Query).or(url.map(ResolveBy::Url))?;
    Some(ResolveSettings { by, sources })
}

pub fn link(mut table: Table<'_>, declared: &Declared<'_>) -> Option<AppUrl> {
    let url = declared.url_within(table.require("url"), Duration::from_secs(5))?;
    if url.template.expose().contains('{') {
        table.fault(
            "url",
            "takes no placeholder; the code and its sender are posted as JSON",
        );
    }
    Some(url)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::config::Config;

    fn parse(caller: &str) -> anyhow::Result<Config> {
        let text = format!("gateway.url = 'ws://a'\ndatabase.url = 'sqlite:a'\n[caller]\n{caller}");
        Config::parse(&text, Path::new("proxy.toml"), &|_| {
            Some("hunter2".repeat(5))
        })
    }

    #[test]
    fn a_wrong_setting_is_refused_by_its_name() {
        let cases = [
            (
                "header = ['x-a', 'not a name']",
                "caller.header: must be an HTTP header's name",
            ),
            (
                "header = 'x-user-token'\njwt.secret = '${A}'",
                "caller.header: must not list",
            ),
            (
                "values.org = { claim = 'a' }",
                "caller.values.org.claim: needs [caller.jwt]",
            ),
            ("values.org = {}", "exactly one of `header` and `claim`"),
            (
                "values.key = { header = 'a' }",
                "caller.values.key: must be lower-case",
            ),
            (
                "resolve.query = 'SELECT $1, $org'",
                "uses $org, which caller.values does not name",
            ),
            (
                "jwt = { jwks = 'https://a', issuer = [] }",
                "caller.jwt.issuer: must list at least one",
            ),
            ("jwt.issuer = 'a'", "exactly one of `jwks` and `secret`"),
            (
                "jwt.secret = 'hunter2'",
                "caller.jwt.secret: must be 32 bytes",
            ),
            ("jwt.origins = ['*']", "caller.jwt.origins: must be"),
            ("jwt.origins = 'https://*.a.b'", "must be a page's origin"),
            ("jwt.origins = ['a.b:3000']", "must be a page's origin"),
            ("jwt.origins = ['https://a/b']", "must be a page's origin"),
            ("jwt.jwks = 'https://a'", "caller.jwt.issuer: is required"),
            (
                "jwt = { secret = '${A}', refresh = '1m' }",
                "caller.jwt.refresh: applies only",
            ),
            (
                "resolve.sources = ['jwt']",
                "exactly one of `query` and `url`",
            ),
            (
                "resolve.query = 'SELECT 1'",
                "caller.resolve.query: must use $1",
            ),
            (
                "resolve = { query = '$1', headers = {} }",
                "caller.resolve.headers: applies only",
            ),
            ("resolve.url = 'https://a/who#{key}'", "must have `{key}`"),
            (
                "resolve.url = 'https://{key}.a/{key}'",
                "no placeholder in its host",
            ),
        ];
        for (caller, expected) in cases {
            let fault = parse(caller).unwrap_err().to_string();
            assert!(
                fault.contains(expected) && !fault.contains("hunter2"),
                "{fault}"
            );
        }
    }

    #[test]
    fn secrets_are_not_printed() {
        let caller =
            "jwt.secret = '${A}'\nresolve = { url = 'https://a/${A}/{key}', headers.b = '${A}' }";
        assert!(!format!("{:?}", parse(caller).unwrap()).contains("hunter2"));
    }
}
