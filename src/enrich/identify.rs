//! Finds the account behind a caller, or what the operator chose for a caller with none.
//!
//! The steps are: verify the token, resolve each claim, see that they agree, and look the account up.

use chrono::{DateTime, Utc};
use proxy_core::block::account::Account;
use proxy_core::block::{AccountId, Derived, Profile};
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::caller::{Caller, CallerKey, Claim, ClaimSource, Values};
use proxy_core::run::owner::Owner;
use proxy_core::run::{Claims, Run};
use tokio::time::Instant;
use uuid::Uuid;

use super::Enricher;
use crate::config::Fallback;
use crate::sources::jwt::{JwtError, Verified};
use crate::telemetry::RunReport;

/// Far above any email address or subject.
const MAX_KEY_LENGTH: usize = 1024;
/// Far above any id. With the plugin, every message carries the values.
const MAX_VALUE_LENGTH: usize = 256;
/// What Node allows for all of a request's headers together.
const MAX_TOKEN_LENGTH: usize = 16 * 1024;

/// What a run gets when its caller has no account, and when that cannot be found out.
#[derive(Clone, Copy)]
pub struct Fallbacks {
    pub on_unknown: Fallback,
    pub on_lookup_failure: Fallback,
}

impl Fallbacks {
    pub const REJECT: Self = Self {
        on_unknown: Fallback::Reject,
        on_lookup_failure: Fallback::Reject,
    };
}

pub struct Identity {
    /// `None` where the operator lets the run go on with no block.
    pub profile: Option<Profile>,
    /// Whose conversations it may use. `None` where nobody is named, or the name cannot be resolved.
    pub owner: Option<Owner>,
}

struct Found {
    owner: Option<Owner>,
    account: Result<Account, Refusal>,
}

impl Enricher {
    /// Those of `[caller]`.
    pub fn fallbacks(&self) -> Fallbacks {
        Fallbacks {
            on_unknown: self.config.on_unknown,
            on_lookup_failure: self.config.on_lookup_failure,
        }
    }

    /// For a run whose conversation is settled already.
    pub async fn run(
        &self,
        Claims { caller, mut origin }: Claims,
        fallbacks: Fallbacks,
        report: &mut RunReport,
    ) -> Result<Run, Refusal> {
        let values = &mut origin.values;
        let identity = self.identify(&caller, values, fallbacks, report).await?;
        Ok(Run::new(identity.profile, origin))
    }

    /// Adds to `values` those of the caller's token. What happened on the way is noted in `report`.
    pub async fn identify(
        &self,
        caller: &Caller,
        values: &mut Values,
        fallbacks: Fallbacks,
        report: &mut RunReport,
    ) -> Result<Identity, Refusal> {
        let Found { owner, account } = self.look_up(caller, values, report).await;
        let profile = match account {
            Ok(account) => {
                let derived = self.derive(&account, Utc::now());
                report.account = Some(account.id);
                report.note_left_out(&derived);
                Some(derived.profile)
            }
            Err(refusal) => match self.fallback(caller, &refusal, fallbacks) {
                Fallback::Reject => return Err(refusal),
                fallback => {
                    report.cause = Some(refusal.cause());
                    (fallback == Fallback::Anonymous).then(|| self.config.block.anonymous())
                }
            },
        };
        Ok(Identity { profile, owner })
    }

    /// Whose conversations a caller may use, for a request that starts no run.
    pub async fn owner(&self, caller: &Caller, mut values: Values) -> Result<Owner, Refusal> {
        let mut unsent = RunReport::new("", Instant::now());
        let Found { owner, account } = self.look_up(caller, &mut values, &mut unsent).await;
        let may_go_on = self.config.on_lookup_failure != Fallback::Reject;
        match (owner, account) {
            (Some(owner), Ok(_)) => Ok(owner),
            (Some(owner), Err(refusal)) if may_go_on || refusal.is_unknown_caller() => Ok(owner),
            (_, account) => Err(account.err().unwrap_or(Refusal::UnknownAccount)),
        }
    }

    /// Reduces an account to what the agent may know of it, and counts what had to be left out.
    pub fn derive(&self, account: &Account, now: DateTime<Utc>) -> Derived {
        let safe_owners = self.memory.safe_owners.load();
        let derived = self.config.block.derive(account, &safe_owners, now);
        let metrics = &self.telemetry.metrics;
        if let Some(reason) = derived.style_left_out {
            metrics.count_style_left_out(reason);
        }
        for field in &derived.outside_kind {
            metrics.count_field_left_out(field);
        }
        derived
    }

    fn fallback(&self, caller: &Caller, refusal: &Refusal, fallbacks: Fallbacks) -> Fallback {
        match (caller, refusal) {
            (Caller::Anonymous, _) => Fallback::Anonymous,
            (Caller::Skipped, _) => Fallback::Skip,
            _ if refusal.is_unknown_caller() => fallbacks.on_unknown,
            (_, Refusal::LookupFailed(_)) => {
                self.telemetry.metrics.lookup_failures.inc();
                fallbacks.on_lookup_failure
            }
            _ => Fallback::Reject,
        }
    }

    /// Whether an OpenAI request's `user` is a key to resolve, and so may identify a person.
    pub fn resolves_openai_user(&self) -> bool {
        let resolver = self.sources.resolver_for(&ClaimSource::OpenaiUser);
        self.config.requests.caller.openai_user && resolver.is_some()
    }

    async fn look_up(&self, caller: &Caller, values: &mut Values, report: &mut RunReport) -> Found {
        let is_too_long = |value: &CallerKey| value.expose().len() > MAX_VALUE_LENGTH;
        let claims = match self.verified_claims(caller, values).await {
            Ok(_) if values.values().any(is_too_long) => Err(Refusal::ValueTooLong),
            claims => claims,
        };
        let id = match (caller, &claims) {
            (_, Err(refusal)) => Err(refusal.clone()),
            (Caller::Known(id), _) => Ok(id.clone()),
            (_, Ok(claims)) => self.agreed_id(claims, values, report).await,
        };
        let account = match &id {
            Ok(id) => self.find(id, caller, values, report).await,
            Err(refusal) => Err(refusal.clone()),
        };
        let owner = match &account {
            Ok(account) => Some(Owner::Account(account.id.clone())),
            Err(refusal) if refusal.is_unknown_caller() => {
                let first = claims.iter().flatten().next();
                first.map(|claim| Owner::unknown(claim.key.expose()))
            }
            Err(_) => id
                .ok()
                .map(|id| Owner::Account(self.config.stored_form(&id))),
        };
        Found { owner, account }
    }

    async fn verified_claims(
        &self,
        caller: &Caller,
        values: &mut Values,
    ) -> Result<Vec<Claim>, Refusal> {
        match caller {
            Caller::Unnamed => Err(self.config.requests.caller.no_account()),
            Caller::Anonymous | Caller::Skipped | Caller::Known(_) => Ok(Vec::new()),
            Caller::Claimed(claims) => Ok(claims.clone()),
            Caller::Signed { token, unsigned } => {
                let verified = Box::pin(self.verify(token)).await?;
                values.extend(verified.values);
                let mut claims = vec![Claim::new(ClaimSource::Jwt, &verified.key)];
                claims.extend_from_slice(unsigned);
                Ok(claims)
            }
        }
    }

    async fn find(
        &self,
        id: &AccountId,
        caller: &Caller,
        values: &Values,
        report: &mut RunReport,
    ) -> Result<Account, Refusal> {
        let started = Instant::now();
        let found = self.sources.accounts.find(id, values).await;
        let seconds = started.elapsed().as_secs_f64();
        self.telemetry.metrics.lookup_seconds.observe(seconds);
        match found {
            Ok(Some(account)) => Ok(account),
            Ok(None) if self.may_have_lost_its_case(caller) => Err(Refusal::UnknownInLowerCase),
            Ok(None) => Err(Refusal::UnknownAccount),
            Err(failure) => {
                report.account = Some(id.clone());
                report.detail = Some(failure.to_string());
                Err(Refusal::LookupFailed(failure.summary()))
            }
        }
    }

    pub async fn verify(&self, token: &CallerKey) -> Result<Verified, Refusal> {
        if token.expose().is_empty() {
            return Err(Refusal::BadToken("the request has none"));
        }
        if token.expose().len() > MAX_TOKEN_LENGTH {
            return Err(Refusal::BadToken("it is over 16 KiB"));
        }
        let verified = match &self.sources.jwt {
            Some(verifier) => verifier.verify(token.expose()).await,
            None => Err(JwtError::NoKeys),
        };
        verified.map_err(|error| match error {
            JwtError::Invalid(reason) => Refusal::BadToken(reason),
            JwtError::Unsigned => Refusal::BadToken(
                "no key of caller.jwt signed it with an algorithm that the key allows",
            ),
            JwtError::UnknownKey => Refusal::UnknownTokenKey,
            JwtError::NoKeys => Refusal::LookupFailed(
                "the keys that verify tokens cannot be read (caller.jwt.jwks)".into(),
            ),
        })
    }

    /// The id that every claim leads to. A claim that leads nowhere contradicts one that does.
    async fn agreed_id(
        &self,
        claims: &[Claim],
        values: &Values,
        report: &mut RunReport,
    ) -> Result<AccountId, Refusal> {
        let mut pairs = claims.array_windows();
        if pairs.any(|[one, next]| one.source == next.source) {
            return Err(Refusal::ConflictingAccounts);
        }
        let (first, others) = claims.split_first().ok_or(Refusal::UnknownAccount)?;
        let id = self.claimed_id(first, values, report).await?;
        for claim in others {
            let agrees = match (&id, self.claimed_id(claim, values, report).await?) {
                // The gateway lower-cases session keys, so case cannot tell two accounts apart.
                (Some(id), Some(other)) => id.eq_ignore_ascii_case(&other),
                (None, None) => true,
                _ => false,
            };
            if !agrees {
                return Err(Refusal::ConflictingAccounts);
            }
        }
        AccountId::new(&id.ok_or(Refusal::UnknownAccount)?).ok_or(Refusal::MalformedAccount)
    }

    /// A key that `caller.resolve` covers is never taken for an id itself, and nor is a sender's.
    async fn claimed_id(
        &self,
        claim: &Claim,
        values: &Values,
        report: &mut RunReport,
    ) -> Result<Option<String>, Refusal> {
        if !(1..=MAX_KEY_LENGTH).contains(&claim.key.expose().len()) {
            return Err(Refusal::MalformedAccount);
        }
        let Some(resolver) = self.sources.resolver_for(&claim.source) else {
            let is_sender = matches!(claim.source, ClaimSource::Channel(_));
            return Ok((!is_sender).then(|| claim.key.expose().to_owned()));
        };
        match Box::pin(resolver.account(claim, values)).await {
            Ok(id) => Ok(id.map(|id| id.as_str().to_owned())),
            Err(error) => {
                report.detail = Some(format!("caller.resolve: {error}"));
                Err(Refusal::LookupFailed("caller.resolve failed".into()))
            }
        }
    }

    /// Whether the id came from a session key alone, and may once have had capitals.
    fn may_have_lost_its_case(&self, caller: &Caller) -> bool {
        let Caller::Claimed(claims) = caller else {
            return false;
        };
        claims.iter().all(|claim| {
            let key = claim.key.expose();
            claim.source == ClaimSource::SessionKey
                && self.sources.resolver_for(&claim.source).is_none()
                && key.bytes().any(|byte| byte.is_ascii_lowercase())
                && !key.bytes().any(|byte| byte.is_ascii_uppercase())
                && Uuid::try_parse(key).is_err()
        })
    }
}
