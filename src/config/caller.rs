//! Reads `[caller]`: where a request names its caller, and how that name becomes an account.

use std::time::Duration;

use hyper::HeaderMap;
use proxy_core::protocol::caller::CallerRules;
use proxy_core::run::caller::ClaimSource;
use proxy_core::run::session_key::SessionKeyPattern;
use url::Url;

use super::reader::{Table, filled};
use super::values::{self, Secret};

const DEFAULT_HEADER: &str = "x-litellm-end-user-id";

#[derive(Clone, Debug)]
pub struct JwtSettings {
    pub header: String,
    pub keys: JwtKeys,
    pub issuer: Option<String>,
    /// With none, a token that names an audience is refused.
    pub audience: Option<String>,
    pub claim: String,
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
    Query(String),
    Url(ResolveApi),
}

#[derive(Clone, Debug)]
pub struct ResolveApi {
    /// Holds `{key}`, and may hold `{source}`.
    pub template: Secret<String>,
    pub headers: Secret<HeaderMap>,
    pub timeout: Duration,
    pub connections: usize,
    pub queue: usize,
}

impl ResolveSettings {
    pub fn covers(&self, source: &ClaimSource) -> bool {
        let is_listed = |listed: &Vec<String>| listed.iter().any(|name| name == source.name());
        self.sources.as_ref().is_none_or(is_listed)
    }
}

pub fn rules(table: &mut Table<'_>, jwt: Option<&JwtSettings>) -> CallerRules {
    let token_header = jwt.map(|jwt| jwt.header.clone());
    let headers = match table.one_or_list("header", values::header_name) {
        Some(headers) => headers,
        // Beside a JWT, only a header that the operator has named is held against it.
        None if jwt.is_some() => Vec::new(),
        None => vec![DEFAULT_HEADER.to_owned()],
    };
    if headers
        .iter()
        .any(|name| Some(name) == token_header.as_ref())
    {
        table.fault("header", "must not list the header that carries the JWT");
    }
    CallerRules {
        headers,
        openai_user: table.flag("openai_user").unwrap_or(false),
        session_key: table.text("session_key", SessionKeyPattern::new),
        token_header,
        forwarded: Vec::new(),
    }
}

pub fn jwt(mut table: Table<'_>) -> Option<JwtSettings> {
    if !table.is_written() {
        return None;
    }
    let header = table.text("header", values::header_name);
    let issuer = table.text("issuer", filled);
    let audience = table.text("audience", filled);
    let claim = table.text("claim", filled);
    Some(JwtSettings {
        keys: jwt_keys(&mut table)?,
        header: header.unwrap_or("x-user-token".into()),
        issuer,
        audience,
        claim: claim.unwrap_or("sub".into()),
    })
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
    let refresh = table.duration("refresh");
    let refresh = refresh.unwrap_or(Duration::from_secs(300));
    let jwks = url.map(|url| JwtKeys::Jwks { url, refresh });
    jwks.or(secret.map(JwtKeys::Secret))
}

pub fn resolve(mut table: Table<'_>, has_database: bool) -> Option<ResolveSettings> {
    if !table.is_written() {
        return None;
    }
    if table.has("query") == table.has("url") {
        table.fault("query", "exactly one of `query` and `url` is required");
    }
    if table.has("query") && !has_database {
        table.fault("query", "needs [database]");
    }
    for key in ["headers", "timeout", "connections", "queue"] {
        if table.has(key) && !table.has("url") {
            table.fault(key, "applies only to `url`");
        }
    }
    let sources = table.list("sources", |name| filled(&name.to_lowercase()));
    let query = table.text("query", resolving_query);
    let api = resolving_api(&mut table);
    let by = query.or(api.map(ResolveBy::Url))?;
    Some(ResolveSettings { by, sources })
}

fn resolving_api(table: &mut Table<'_>) -> Option<ResolveApi> {
    Some(ResolveApi {
        headers: Secret::new(table.headers("headers")),
        timeout: table.duration("timeout").unwrap_or(Duration::from_secs(2)),
        connections: table.number("connections", 1, 1000).unwrap_or(32),
        queue: table.number("queue", 0, 1_000_000).unwrap_or(1024),
        template: table.text("url", resolving_url)?,
    })
}

fn resolving_query(sql: &str) -> Result<ResolveBy, String> {
    if !sql.contains("$1") {
        return Err("must use $1, which stands for the key".into());
    }
    Ok(ResolveBy::Query(sql.to_owned()))
}

fn resolving_url(template: &str) -> Result<Secret<String>, String> {
    let url = values::web_url(template)?;
    let has_fixed_host = url.host_str().is_some_and(|host| !host.contains('{'));
    let sent = template.split('#').next().unwrap_or_default();
    if !has_fixed_host || !sent.contains("{key}") {
        return Err(
            "must have `{key}` in its path or query, and no placeholder in its host".into(),
        );
    }
    Ok(Secret::new(template.to_owned()))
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
            ("jwt.issuer = 'a'", "exactly one of `jwks` and `secret`"),
            (
                "jwt.secret = 'hunter2'",
                "caller.jwt.secret: must be 32 bytes",
            ),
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
