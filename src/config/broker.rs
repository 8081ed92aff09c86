//! Reads `[broker]`.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::time::Duration;

use proxy_core::run::token::{Scope, snowflake};
use url::Url;

use super::reader::{Table, filled, one_of};
use super::sections::listen;
use super::values::{self, Secret};

#[derive(Debug)]
pub struct BrokerSettings {
    pub listen: SocketAddr,
    /// Where the agent finds the broker, if not at `listen`.
    pub url: Option<Url>,
    secret: Secret<String>,
    /// These verify but do not sign, so that the secret can be rotated under runs in flight.
    other_secrets: Vec<Secret<String>>,
    pub token_ttl: Duration,
    pub scopes: Vec<Scope>,
    pub calls_per_minute: NonZeroU32,
    pub discord: Option<DiscordSettings>,
}

impl BrokerSettings {
    pub fn signing_secret(&self) -> &str {
        self.secret.expose()
    }

    pub fn all_secrets(&self) -> impl Iterator<Item = &str> {
        let secrets = [&self.secret].into_iter().chain(&self.other_secrets);
        secrets.map(|secret| secret.expose().as_str())
    }
}

#[derive(Debug)]
pub struct DiscordSettings {
    pub token: Secret<String>,
    pub url: Url,
    pub mentionable_bots: Vec<u64>,
}

const DEFAULT_CALLS: NonZeroU32 = NonZeroU32::new(60).expect("60 is not zero");

pub fn read(mut table: Table<'_>) -> Option<BrokerSettings> {
    let signing = table.required("secret", values::signing_secret);
    let others = table.list("other_secrets", values::signing_secret);
    let scopes = table.list("scopes", one_of(&Scope::ALL));
    let scopes = scopes.unwrap_or(vec![Scope::Me, Scope::Segments]);
    if scopes.iter().any(|scope| scope.is_discord()) && !table.has("discord") {
        table.fault("scopes", "a Discord scope needs a [broker.discord] section");
    }
    Some(BrokerSettings {
        listen: listen(&mut table, 18702),
        url: table.text("url", values::web_url),
        token_ttl: table.duration("token_ttl", Duration::from_secs(600)),
        calls_per_minute: table
            .number("calls_per_minute", 1, 1_000_000)
            .and_then(NonZeroU32::new)
            .unwrap_or(DEFAULT_CALLS),
        discord: table.section("discord").and_then(discord),
        scopes,
        secret: signing?,
        other_secrets: others.unwrap_or_default(),
    })
}

fn discord(mut table: Table<'_>) -> Option<DiscordSettings> {
    let token = table.required("token", |token| filled(token.trim_start_matches("Bot ")));
    let bots = table.list("mentionable_bots", |id| {
        snowflake(id).ok_or("must be a Discord user id".into())
    });
    let url = table.text("url", values::web_url);
    Some(DiscordSettings {
        token: Secret::new(token?),
        url: url.or(Url::parse("https://discord.com/api/v10").ok())?,
        mentionable_bots: bots.unwrap_or_default(),
    })
}
