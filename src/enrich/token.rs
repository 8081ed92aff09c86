//! The segment that gives a run its broker token. Every word of it is paid for on every turn.

use chrono::{DateTime, SubsecRound, Utc};
use proxy_core::block::segment::{Provenance, Text};
use proxy_core::run::Run;
use proxy_core::run::token::{self, Grant, Scope};

use super::Enricher;
use super::retries::RunToken;

impl Enricher {
    /// `None` with no broker, and for a caller with no account.
    pub(super) fn run_token(&self, run: &Run, now: DateTime<Utc>) -> Option<RunToken> {
        let (settings, account) = (self.config.broker.as_ref()?, run.account()?);
        let origin = &run.origin;
        let channel = origin.channel.as_deref();
        // Everyone's later runs in a room read this token too, so there it is no account's.
        let is_open = |scope: &Scope| !origin.is_group || *scope != Scope::Me;
        let grant = Grant {
            serial: rand::random(),
            expires: now + settings.token_ttl,
            scopes: settings.scopes.iter().copied().filter(is_open).collect(),
            medium: origin.medium,
            agent: Some(token::fingerprint(settings.signing_secret(), &origin.agent)),
            account: (!origin.is_group).then(|| account.clone()),
            channels: channel.and_then(token::snowflake).into_iter().collect(),
        };
        let base = match &settings.url {
            Some(url) => url.as_str().trim_end_matches('/').to_owned(),
            None => format!("http://{}", self.broker_address.unwrap_or(settings.listen)),
        };
        let token = grant.sign(settings.signing_secret());
        let mut text = format!("token: {token}\nBearer: {base}{}", open_routes(&grant));
        let reply_to = origin.reply_to.as_deref();
        for (label, id) in [("reply_to", reply_to), ("channel", channel)] {
            text.extend(id.map(|id| format!("\n{label}: {id}")));
        }
        let segment = Text::trusted(&text, &self.config.requests.scrubber).wrapped(&Provenance {
            source: "broker",
            injected_at: Some(now),
            volatile: true,
            last_modified: None,
        });
        // A token holds its expiry in whole seconds. A retry leaves the run a tenth of its life.
        let renew_at = grant.expires.trunc_subsecs(0) - settings.token_ttl / 10;
        Some(RunToken { segment, renew_at })
    }
}

fn open_routes(grant: &Grant) -> String {
    let has_discord =
        !grant.channels.is_empty() && grant.scopes.iter().any(|scope| scope.is_discord());
    let routes = [
        (grant.scopes.contains(&Scope::Me), " /v1/me"),
        (grant.scopes.contains(&Scope::Segments), " /v1/segments"),
        (has_discord, " /discord/api/v10"),
    ];
    let open = routes.into_iter().filter(|(is_open, _)| *is_open);
    open.map(|(_, route)| route).collect()
}
