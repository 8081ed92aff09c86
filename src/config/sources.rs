//! Reads `[database]` and `[accounts]`, and the app's URLs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper::HeaderMap;
use proxy_core::block::AccountId;
use url::Url;
use uuid::Uuid;

use super::reader::{Table, one_of};
use super::values::{self, Secret};

#[derive(Clone, Debug, PartialEq)]
pub struct DatabaseSettings {
    pub url: Secret<String>,
    pub dialect: Dialect,
    /// Where relative paths in the URL start.
    pub folder: PathBuf,
    pub query: Option<String>,
    pub behind_pooler: bool,
    pub pool: PoolSettings,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Postgres,
    /// And MariaDB.
    Mysql,
    Sqlite,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PoolSettings {
    pub timeout: Duration,
    pub connections: usize,
    pub queue: usize,
    /// Bounds how long an old server is read after a switchover, at the price of a reconnection.
    pub lifetime: Duration,
    pub idle_timeout: Duration,
    /// Below the minute after which the quickest load balancers forget a silent connection.
    pub keepalive: Duration,
}

impl Default for PoolSettings {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(2),
            connections: 8,
            queue: 1024,
            lifetime: Duration::from_secs(10 * 60),
            idle_timeout: Duration::from_secs(5 * 60),
            keepalive: Duration::from_secs(30),
        }
    }
}

impl DatabaseSettings {
    /// The defaults, for this URL.
    pub fn for_url(url: &str, folder: &Path) -> Result<Self, String> {
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        let (dialect, url) =
            match &*scheme.to_ascii_lowercase() {
                "sqlite" => (Dialect::Sqlite, format!("sqlite:{rest}")),
                "postgres" | "postgresql" => (Dialect::Postgres, server_url(url)?),
                "mysql" | "mariadb" => (Dialect::Mysql, server_url(url)?),
                _ => return Err(
                    "must start with postgres://, postgresql://, mysql://, mariadb:// or sqlite:"
                        .into(),
                ),
            };
        Ok(Self {
            url: Secret::new(url),
            dialect,
            folder: folder.to_owned(),
            query: None,
            behind_pooler: false,
            pool: PoolSettings::default(),
        })
    }

    /// The built-in schema keeps UUIDs as lower-case text. Of another, nothing is known.
    pub fn stored_form(&self, account: &AccountId) -> AccountId {
        let uuid = Uuid::try_parse(account.as_str())
            .ok()
            .filter(|_| self.query.is_none() && account.as_str().len() == 36);
        uuid.and_then(|uuid| AccountId::new(&uuid.to_string()))
            .unwrap_or_else(|| account.clone())
    }
}

fn server_url(text: &str) -> Result<String, String> {
    const SEVERAL_HOSTS: &str = "names several hosts, and the driver takes one; write the primary's, or a name that follows it";
    let after_scheme = text.split_once("//").unwrap_or_default().1;
    let authority = after_scheme.split(['/', '?']).next().unwrap_or_default();
    let hosts = authority.rsplit('@').next().unwrap_or_default();
    if hosts.contains(',') {
        return Err(SEVERAL_HOSTS.into());
    }
    // `user@/db?host=/folder` names a Unix socket. A URL with a user must have a host, though.
    let text = match authority.ends_with('@') {
        true => text.replacen(authority, &format!("{authority}localhost"), 1),
        false => text.to_owned(),
    };
    let url = Url::parse(&text)
        .map_err(|_| "is not a valid URL; percent-encode any of `#/?@` in the password")?;
    if url
        .query_pairs()
        .any(|(name, value)| name == "host" && value.contains(','))
    {
        return Err(SEVERAL_HOSTS.into());
    }
    Ok(text)
}

/// One of the app's URLs, which is asked about an account.
#[derive(Clone, Debug)]
pub struct UrlSource {
    /// May hold `{account}`, and an API key.
    pub template: Secret<String>,
    pub headers: Secret<HeaderMap>,
}

/// `[accounts]`.
#[derive(Clone, Debug)]
pub struct AccountsApi {
    pub endpoint: UrlSource,
    pub timeout: Duration,
    pub connections: usize,
    pub queue: usize,
}

/// With `[accounts]` a database is optional, and serves only the other queries.
pub fn database(mut table: Table<'_>, has_api: bool) -> Option<DatabaseSettings> {
    if has_api && !table.is_written() {
        return None;
    }
    if has_api && table.has("query") {
        table.fault(
            "query",
            "is not used, since [accounts] looks accounts up; keep one of the two",
        );
    }
    let query = table.text("query", |sql| match sql.contains("$1") {
        true => Ok(sql.to_owned()),
        false => Err("must use $1, which stands for the account".into()),
    });
    let behind_pooler = table.text("pooler", one_of(&[("none", false), ("transaction", true)]));
    let default = PoolSettings::default();
    let pool = PoolSettings {
        timeout: table.duration("timeout").unwrap_or(default.timeout),
        connections: table
            .number("connections", 1, 1000)
            .unwrap_or(default.connections),
        queue: table.number("queue", 0, 1_000_000).unwrap_or(default.queue),
        lifetime: table.duration("lifetime").unwrap_or(default.lifetime),
        idle_timeout: table
            .duration("idle_timeout")
            .unwrap_or(default.idle_timeout),
        keepalive: table.duration("keepalive").unwrap_or(default.keepalive),
    };
    let folder = table.folder();
    let defaults = table
        .require("url")
        .text("url", |url| DatabaseSettings::for_url(url, folder))?;
    Some(DatabaseSettings {
        query,
        behind_pooler: behind_pooler.unwrap_or(false),
        pool,
        ..defaults
    })
}

pub fn accounts(mut table: Table<'_>) -> Option<AccountsApi> {
    if !table.is_written() {
        return None;
    }
    let endpoint = endpoint(table.require("url"));
    Some(AccountsApi {
        timeout: table.duration("timeout").unwrap_or(Duration::from_secs(2)),
        connections: table.number("connections", 1, 1000).unwrap_or(32),
        queue: table.number("queue", 0, 1_000_000).unwrap_or(1024),
        endpoint: endpoint?,
    })
}

/// Reads a table's `url` and `headers`.
pub fn endpoint(table: &mut Table<'_>) -> Option<UrlSource> {
    if table.has("headers") && !table.has("url") {
        table.fault("headers", "applies only to `url`");
    }
    let headers = Secret::new(table.headers("headers"));
    let template = table.text("url", |url| {
        let parsed = values::web_url(url)?;
        if parsed.host_str().is_some_and(|host| host.contains('{')) {
            return Err("must have `{account}` in its path or query, not its host".into());
        }
        Ok(Secret::new(url.to_owned()))
    })?;
    Some(UrlSource { template, headers })
}
