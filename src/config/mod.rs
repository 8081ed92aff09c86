//! `proxy.toml`: its settings, their defaults and their checks. `docs/configuration.md` explains each.

mod actions;
mod block;
mod broker;
mod caller;
mod conversations;
mod fields;
mod file;
mod outline;
mod plugin;
mod reader;
mod sections;
mod segments;
mod sources;
mod tiers;
mod values;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

pub use actions::AppAction;
pub use broker::{BrokerSettings, DiscordSettings};
pub use caller::{ClaimName, JwtKeys, JwtSettings, ResolveBy, ResolveSettings};
pub use conversations::ConversationSettings;
pub use outline::Outline;
pub use plugin::PluginSettings;
use proxy_core::block::{AccountId, BlockRules};
use proxy_core::protocol::request::RequestRules;
use proxy_core::run::caller::ClaimSource;
use proxy_core::run::token::Scope;
use proxy_core::sql::Query;
use reader::Table;
use sections::FALLBACKS;
pub use sections::{
    Fallback, GatewaySettings, Limits, OutboundHeaders, SafeSettings, TelemetrySettings,
    TlsSettings,
};
pub use segments::{Deliver, Segment, Source, TextLimits};
use sources::Declared;
pub use sources::{AppUrl, DatabaseSettings, PoolSettings};
pub use values::{Secret, agent, duration};

#[derive(Debug)]
pub struct Config {
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    pub enrich: bool,
    pub hide: bool,
    pub tls: Option<TlsSettings>,
    pub gateway: GatewaySettings,
    /// At least one of these two is written. The API, if there is one, looks accounts up.
    pub database: Option<DatabaseSettings>,
    pub accounts: Option<AppUrl>,
    pub requests: RequestRules,
    /// The names of `caller.values`.
    pub values: Vec<String>,
    pub jwt: Option<JwtSettings>,
    pub resolve: Option<ResolveSettings>,
    pub link: Option<AppUrl>,
    pub conversations: ConversationSettings,
    pub on_unknown: Fallback,
    pub on_lookup_failure: Fallback,
    pub block: Arc<BlockRules>,
    pub safe: Option<SafeSettings>,
    pub block_provenance: bool,
    pub limits: Limits,
    pub telemetry: TelemetrySettings,
    pub segments: Vec<Segment>,
    pub actions: Vec<AppAction>,
    pub broker: Option<BrokerSettings>,
    pub plugin: Option<PluginSettings>,
}

impl Config {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        file::load(path, read)
    }

    /// Whether any text that may quote people reaches the agent.
    pub fn masks_text(&self) -> bool {
        let is_masked = |segment: &Segment| !matches!(segment.source, Source::File(_));
        let has_discord = |broker: &BrokerSettings| broker.discord.is_some();
        self.broker.as_ref().is_some_and(has_discord)
            || self.segments.iter().any(is_masked)
            || !self.actions.is_empty()
    }

    /// The id as a look-up would return it, where that is known without one.
    pub fn stored_form(&self, account: &AccountId) -> AccountId {
        match (&self.accounts, &self.database) {
            (None, Some(database)) => database.stored_form(account),
            _ => account.clone(),
        }
    }

    pub fn app_urls(&self) -> Vec<&AppUrl> {
        let mut urls = Vec::from_iter(&self.accounts);
        urls.extend(&self.link);
        urls.extend(self.actions.iter().map(|action| &action.url));
        if let Some(ResolveBy::Url(url)) = self.resolve.as_ref().map(|resolve| &resolve.by) {
            urls.push(url);
        }
        for segment in &self.segments {
            if let Source::Url(url) = &segment.source {
                urls.push(url);
            }
        }
        urls
    }

    /// Whether looking an account up takes any of `caller.values`.
    pub fn accounts_use_values(&self) -> bool {
        match (&self.accounts, &self.database) {
            (Some(url), _) => url.uses_values(),
            (None, Some(database)) => database.query.as_ref().is_some_and(Query::uses_values),
            (None, None) => false,
        }
    }

    /// What the agent is offered through a broker token, and could not be given with one.
    fn values_that_tokens_lack(&self) -> Vec<String> {
        let Some(broker) = self.broker.as_ref().filter(|_| self.plugin.is_none()) else {
            return Vec::new();
        };
        let mut needs = Vec::new();
        if broker.scopes.contains(&Scope::Me) && self.accounts_use_values() {
            needs.push(
                "the scope `me` needs them to find the account; take it out of broker.scopes"
                    .into(),
            );
        }
        for segment in &self.segments {
            if segment.deliver == Deliver::OnDemand && segment.uses_values() {
                needs.push(format!(
                    "the on-demand segment {} needs them; deliver it otherwise",
                    segment.name
                ));
            }
        }
        needs
    }

    /// What is allowed but risky.
    pub fn warnings(&self) -> impl Iterator<Item = &'static str> {
        let is_public = |address: SocketAddr| !address.ip().is_loopback();
        let broker = self.broker.as_ref().map(|broker| broker.listen);
        let plugin = self.plugin.as_ref().map(|plugin| plugin.listen);
        let tiers = &self.block.tiers;
        let warnings = [
            (
                is_public(self.listen) && self.tls.is_none(),
                "`listen` is not on loopback and has no TLS, so tokens and messages travel in the clear; add [tls]",
            ),
            (
                broker.is_some_and(is_public),
                "`broker.listen` is not on loopback, and the broker speaks plain HTTP",
            ),
            (
                (tiers.has_founders() || self.safe.is_some()) && !tiers.has_founder_tier(),
                "[trust] names founders, but no tier has `founder = true`",
            ),
            (
                plugin.is_some_and(is_public),
                "`plugin.listen` is not on loopback, so the plugin's secret and senders' ids travel in the clear",
            ),
            (
                !self.hide,
                "`hide` is false, so clients see the block and segments",
            ),
        ];
        warnings
            .into_iter()
            .filter_map(|(applies, warning)| applies.then_some(warning))
    }

    pub fn parse(
        text: &str,
        path: &Path,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> anyhow::Result<Self> {
        file::parse(text, path, environment, read)
    }
}

/// Every section is read before any `?`, so that one run reports every fault.
fn read(mut root: Table<'_>) -> Option<Config> {
    let listen = sections::listen(&mut root, 18700);
    let enrich = root.flag("enrich").unwrap_or(true);
    let hide = root.flag("hide").unwrap_or(true);

    let mut gateway_table = root.table("gateway");
    let mut caller = root.table("caller");
    let mut block = root.table("block");
    let mut limits_table = root.table("limits");
    let mut trust = root.table("trust");
    let mut admin = root.table("admin");
    let block_rules = block::read(&mut root, &mut trust, &mut block);
    let gateway = sections::gateway(&mut gateway_table);
    let values = caller::values(&mut caller);
    let database = sources::database(root.table("database"), root.has("accounts"), &values.names);
    let declared = Declared {
        has_database: root.has("database"),
        dialect: database.as_ref().map(|database| database.dialect),
        values: &values.names,
    };
    let (extra_commands, commands) = sections::commands(root.table("commands"));
    let jwt = caller.section("jwt");
    let jwt = jwt.and_then(|table| caller::jwt(table, values.claims));
    if gateway_table.has("token") && !caller.has("jwt") {
        gateway_table.fault(
            "token",
            "needs [caller.jwt], since it is lent only to a client with a valid JWT",
        );
    }
    let plugin = plugin::read(&mut root);
    let resolve = caller.section("resolve");
    let resolve = resolve.and_then(|table| caller::resolve(table, &declared));
    caller.needs_plugin("link", root.has("plugin"));
    let link = caller.section("link");
    let link = link.and_then(|table| caller::link(table, &declared));
    let mut caller_rules = caller::rules(&mut caller, jwt.as_ref(), values.headers);
    if let Some(plugin) = &plugin {
        caller_rules.forwarded = plugin.forward.clone();
    }
    let covers_keys = |resolve: &ResolveSettings| resolve.covers(&ClaimSource::SessionKey);
    let resolves_keys = resolve.as_ref().is_some_and(covers_keys);
    let id_pattern = caller_rules.session_key.clone().filter(|_| !resolves_keys);
    let mut conversations_table = root.table("conversations");
    let conversations = conversations::read(&mut conversations_table, id_pattern);
    let requests = sections::requests(
        &mut gateway_table,
        caller_rules,
        &mut block,
        &mut limits_table,
        commands,
        conversations::user_methods(&mut conversations_table, &extra_commands),
        block_rules.scrubber(),
    );
    let broker = root.section("broker").and_then(broker::read);
    let admin_listen = sections::listen(&mut admin, 18701);
    let on_unknown = caller.choice("on_unknown", &FALLBACKS, Fallback::Reject);
    let on_lookup_failure = caller.choice("on_lookup_failure", &FALLBACKS, Fallback::Reject);

    if clash(listen, admin_listen) {
        admin.fault("listen", "is the same as `listen`");
    }
    let mut taken = vec![listen, admin_listen];
    let optional = [
        ("broker", broker.as_ref().map(|broker| broker.listen)),
        ("plugin", plugin.as_ref().map(|plugin| plugin.listen)),
    ];
    for (section, address) in optional {
        if address.is_some_and(|address| taken.iter().any(|other| clash(address, *other))) {
            root.fault(section, "listens on the same address as another listener");
        }
        taken.extend(address);
    }
    if let Some(gateway) = &gateway
        && let Ok(upstream) = values::address(&format!("{}:{}", gateway.host, gateway.port))
        && (upstream == listen || (upstream.ip().is_loopback() && clash(upstream, listen)))
    {
        gateway_table.fault("url", "is the proxy's own address");
    }

    let config = Config {
        listen,
        admin_listen,
        enrich,
        hide,
        jwt,
        resolve,
        link,
        conversations,
        on_unknown,
        on_lookup_failure,
        tls: root.section("tls").and_then(sections::tls),
        block: Arc::new(block_rules),
        safe: trust.section("safe").and_then(sections::safe),
        block_provenance: block.flag("provenance").unwrap_or(false),
        limits: sections::limits(&mut limits_table),
        telemetry: sections::telemetry(root.table("telemetry")),
        segments: segments::read(&mut root, &declared),
        actions: actions::read(&mut root, &declared),
        broker,
        plugin,
        database,
        accounts: root
            .section("accounts")
            .and_then(|mut table| declared.url(table.require("url"))),
        values: values.names,
        gateway: gateway?,
        requests: RequestRules {
            counts_turns: root.has("allowance"),
            ..requests?
        },
    };
    for need in config.values_that_tokens_lack() {
        root.fault("broker", format!("a token carries no caller.values, but {need}, or use [plugin], whose tools have them"));
    }
    Some(config)
}

/// Listeners may share a port with a process they replace, so a clash would not fail by itself.
fn clash(one: SocketAddr, other: SocketAddr) -> bool {
    let overlap =
        one.ip() == other.ip() || one.ip().is_unspecified() || other.ip().is_unspecified();
    one.port() != 0 && one.port() == other.port() && overlap
}

#[cfg(test)]
mod field_tests;
#[cfg(test)]
pub mod tests;
