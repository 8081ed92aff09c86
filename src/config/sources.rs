//! Reads `[database]` and `[accounts]`, and the app's URLs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper::HeaderMap;
use proxy_core::block::AccountId;
use proxy_core::sql::{Dialect, Query};
use url::{Origin, Url};
use uuid::Uuid;

use super::reader::{Table, filled};
use super::values::{self, Secret};

#[derive(Clone, Debug, PartialEq)]
pub struct DatabaseSettings {
    pub url: Secret<String>,
    pub dialect: Dialect,
    /// Where relative paths in the URL start.
    pub folder: PathBuf,
    pub query: Option<Query>,
    pub behind_pooler: bool,
    pub pool: PoolSettings,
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
        const UNKNOWN_SCHEME: &str =
            "must start with postgres://, postgresql://, mysql://, mariadb:// or sqlite:";
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        let (dialect, url) = match &*scheme.to_ascii_lowercase() {
            "sqlite" => (Dialect::Sqlite, format!("sqlite:{rest}")),
            "postgres" | "postgresql" => (Dialect::Postgres, server_url(url)?),
            "mysql" | "mariadb" => (Dialect::Mysql, server_url(url)?),
            _ => return Err(UNKNOWN_SCHEME.into()),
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
    let mut parameters = url.query_pairs();
    if parameters.any(|(name, value)| name == "host" && value.contains(',')) {
        return Err(SEVERAL_HOSTS.into());
    }
    Ok(text)
}

/// One of the app's URLs.
#[derive(Clone, Debug)]
pub struct AppUrl {
    /// May hold placeholders such as `{account}`, and an API key.
    pub template: Secret<String>,
    pub server: Origin,
    /// Those of `caller.values` that the template holds.
    pub values: Vec<String>,
    pub headers: Secret<HeaderMap>,
    pub timeout: Duration,
    /// Limits for all requests to its server.
    pub connections: Option<usize>,
    pub queue: Option<usize>,
}

impl AppUrl {
    pub fn uses_values(&self) -> bool {
        !self.values.is_empty()
    }
}

/// What the rest of the file gives a query or a URL to work with.
pub struct Declared<'a> {
    pub has_database: bool,
    /// `None` also where `[database]` is at fault.
    pub dialect: Option<Dialect>,
    pub values: &'a [String],
}

impl Declared<'_> {
    pub fn query(&self, sql: &str, max_positional: usize) -> Result<Query, String> {
        if !self.has_database {
            return Err("needs [database]".into());
        }
        let dialect = self.dialect.unwrap_or(Dialect::Postgres);
        Query::new(&filled(sql)?, dialect, max_positional, self.values)
    }

    /// A query that finds one caller by `$1`, which stands for `subject`.
    pub fn keyed_query(&self, sql: &str, subject: &str) -> Result<Query, String> {
        if !sql.contains("$1") {
            return Err(format!("must use $1, which stands for {subject}"));
        }
        self.query(sql, 2)?.require_exact_key()
    }

    /// Reads a table's `url`, and the settings that go with one.
    pub fn url(&self, table: &mut Table<'_>) -> Option<AppUrl> {
        self.url_within(table, Duration::from_secs(2))
    }

    /// The same, with another default for `timeout`.
    pub fn url_within(&self, table: &mut Table<'_>, timeout: Duration) -> Option<AppUrl> {
        for key in ["headers", "connections", "queue"] {
            if table.has(key) && !table.has("url") {
                table.fault(key, "applies only to `url`");
            }
        }
        let headers = Secret::new(table.headers("headers"));
        let timeout = table.duration("timeout", timeout);
        let connections = table.number("connections", 1, 1000);
        let queue = table.number("queue", 0, 1_000_000);
        table.text("url", |template| {
            let url = values::web_url(template)?;
            if url.host_str().is_some_and(|host| host.contains('{')) {
                return Err("must have no placeholder in its host".into());
            }
            let is_held = |name: &&String| template.contains(&format!("{{{name}}}"));
            Ok(AppUrl {
                template: Secret::new(template.to_owned()),
                server: url.origin(),
                values: self.values.iter().filter(is_held).cloned().collect(),
                headers,
                timeout,
                connections,
                queue,
            })
        })
    }
}

/// With `[accounts]` a database is optional, and serves only the other queries.
pub fn database(
    mut table: Table<'_>,
    has_api: bool,
    values: &[String],
) -> Option<DatabaseSettings> {
    if has_api && !table.is_written() {
        return None;
    }
    if has_api && table.has("query") {
        table.fault(
            "query",
            "is not used, since [accounts] looks accounts up; keep one of the two",
        );
    }
    let behind_pooler = table.choice("pooler", &[("none", false), ("transaction", true)], false);
    let default = PoolSettings::default();
    let pool = PoolSettings {
        timeout: table.duration("timeout", default.timeout),
        connections: table.size("connections", 1..=1000, default.connections),
        queue: table.size("queue", 0..=1_000_000, default.queue),
        lifetime: table.duration("lifetime", default.lifetime),
        idle_timeout: table.duration("idle_timeout", default.idle_timeout),
        keepalive: table.duration("keepalive", default.keepalive),
    };
    let folder = table.folder();
    let defaults = table
        .require("url")
        .text("url", |url| DatabaseSettings::for_url(url, folder));
    let declared = Declared {
        has_database: true,
        dialect: defaults.as_ref().map(|defaults| defaults.dialect),
        values,
    };
    Some(DatabaseSettings {
        query: table.text("query", |sql| declared.keyed_query(sql, "the account")),
        behind_pooler,
        pool,
        ..defaults?
    })
}
