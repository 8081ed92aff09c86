//! Who pays for a call to a model: its headers, what it used, and a provider's refusal.

use std::collections::BTreeMap;

use hyper::header::HeaderValue;
use proxy_core::block::AccountId;
use proxy_core::run::caller::Caller;
use proxy_core::run::{Origin, ticket};
use regex::regex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::record::Record;
use crate::config::PluginSettings;
use crate::enrich::Fallbacks;
use crate::state::State;
use crate::telemetry::{RunReport, Telemetry, UsageCounts, hints};

const REFUSED: &str = "the model's provider refused the call";

/// Its headers may be personal, so it has no `Debug`.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Payer {
    /// Each character of a value is one byte, which is how Node sends them.
    headers: BTreeMap<String, String>,
    run: Option<String>,
    account: Option<String>,
    tier: Option<String>,
}

impl Payer {
    pub fn new(
        settings: &PluginSettings,
        account: Option<&AccountId>,
        tier: Option<&str>,
        origin: &Origin,
    ) -> Self {
        let account = account.map(AccountId::as_str);
        let mut headers = BTreeMap::new();
        for name in &settings.forward {
            let value = origin.forwarded.get(name);
            headers.insert(name.as_str(), value.map(|value| value.expose().to_owned()));
        }
        // One that lacks its account still keeps a client's value out.
        let own = settings.billing.iter();
        headers.extend(own.flat_map(|billing| billing.headers(account)));
        let sendable = headers.into_iter().filter_map(|(name, value)| {
            let value = HeaderValue::from_bytes(value?.as_bytes()).ok()?;
            let bytes = value.as_bytes().iter().copied();
            Some((name.to_owned(), bytes.map(char::from).collect()))
        });
        Self {
            headers: sendable.collect(),
            run: origin.run_id.clone(),
            account: account.map(str::to_owned),
            tier: tier.map(str::to_owned),
        }
    }
}

/// A call outside any run. A compaction has its conversation's record, and a title its turn's ticket.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SideCall {
    record: Record,
    ticket: Option<String>,
}

impl SideCall {
    /// `None` unless it is certain.
    pub async fn payer(self, state: &State, settings: &PluginSettings) -> Option<Payer> {
        let secret = settings.secret.expose();
        let claims = match self.ticket {
            Some(text) => ticket::sealed_claims(&text, secret)?,
            None => {
                let mut claims = self.record.owner?.claims("", secret);
                claims.caller = Caller::Known(AccountId::new(&self.record.holder?)?);
                // They described the conversation's latest turn, and not this call.
                claims.origin.forwarded.clear();
                claims.origin.run_id = None;
                claims
            }
        };
        let (origin, caller) = (claims.origin.clone(), claims.caller.clone());
        let mut unsent = RunReport::new("plugin", Instant::now());
        let found = state.enricher.run(claims, Fallbacks::REJECT, &mut unsent);
        let profile = found.await.ok().and_then(|run| run.profile);
        let tier = profile.as_ref().map(|profile| profile.tier.as_str());
        Some(Payer::new(settings, caller.account(), tier, &origin))
    }
}

#[derive(Deserialize)]
pub struct UsageReport {
    payer: Option<Payer>,
    model: String,
    usage: UsageCounts,
}

impl UsageReport {
    pub fn write(self, telemetry: &Telemetry) {
        let payer = self.payer.unwrap_or_default();
        let [run, account, tier] = [&payer.run, &payer.account, &payer.tier].map(Option::as_deref);
        telemetry.report_usage(run, account, tier, &self.model, self.usage);
    }
}

/// A provider's refusal of a user's call.
#[derive(Deserialize)]
pub struct ModelFailure {
    payer: Payer,
    /// The status, the code and the message, each on a line.
    error: String,
}

/// What takes a refusal's place.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Substitute {
    /// For the user to read.
    Reply(String),
    /// For the gateway, which may try again or try another model.
    Error(String),
}

impl ModelFailure {
    /// The gateway takes many words in a refusal for a bad key, and then serves nobody. So it reads
    /// only those that it can do something about.
    pub fn substitute(self, settings: &PluginSettings) -> Option<Substitute> {
        let billing = settings.billing.as_ref()?;
        let Payer { run, account, .. } = self.payer;
        // A 402, or LiteLLM's words for a budget, which come with a 400 or a 429.
        let over_budget = regex!(
            r"(?im)^(?:HTTP )?402\b|budget[ _](?:has been )?exceeded|exceeded ?budget|over budget"
        );
        if over_budget.is_match(&self.error) {
            tracing::info!(run, account, "over budget");
            return Some(Substitute::Reply(billing.over_budget.clone()));
        }
        let found = regex!(r"^(?:HTTP )?(4\d\d)\b").captures(&self.error)?;
        let (status, is_denied) = (&found[1], ["401", "403"].contains(&&found[1]));
        let of_the_request = regex!("(?i)context|too (?:long|large)|thinking|reasoning|image");
        if !is_denied && of_the_request.is_match(&self.error) {
            return None;
        }
        tracing::warn!(run, account, status, "{}", hints::PROVIDER_REFUSED);
        Some(match is_denied {
            true => Substitute::Reply(format!("context-proxy: {REFUSED}; tell the operator")),
            false => Substitute::Error(format!("{status} {REFUSED}")),
        })
    }
}
