//! Finds the account behind a caller, or what the operator chose for a caller with none.
//!
//! The steps are: verify the token, resolve each claim, see that they agree, and look the account up.

use chrono::Utc;
use tokio::time::Instant;
use uuid::Uuid;

use super::{Enricher, Question};
use crate::config::Fallback;
use crate::context::account::Account;
use crate::context::block::{AccountId, Profile};
use crate::protocol::caller::{Caller, CallerKey, Claim, ClaimSource};
use crate::protocol::refusal::Refusal;
use crate::sources::jwt::JwtError;
use crate::sources::resolve::Resolver;
use crate::telemetry::RunReport;
use crate::workers::Admission;

pub enum Identity {
    Member(Profile),
    Anonymous,
    /// The run goes on with no block.
    Skipped,
}

impl Enricher {
    pub(super) async fn identify(
        &self,
        question: &Question,
        report: &mut RunReport,
    ) -> Result<Identity, Refusal> {
        let refusal = match self.look_up(question, report).await {
            Ok(account) => {
                let derived = self.derive(&account, Utc::now());
                return Ok(Identity::Member(derived.profile));
            }
            Err(refusal) => refusal,
        };
        report.cause = Some(refusal.cause());
        let fallback = match refusal {
            Refusal::NoAccount { .. }
            | Refusal::MalformedAccount
            | Refusal::UnknownAccount
            | Refusal::UnknownInLowerCase => question.on_unknown.unwrap_or(self.config.on_unknown),
            Refusal::LookupFailed(_) => {
                self.telemetry.metrics.lookup_failures.inc();
                self.config.on_lookup_failure
            }
            _ => Fallback::Reject,
        };
        match fallback {
            Fallback::Reject => Err(refusal),
            Fallback::Anonymous => Ok(Identity::Anonymous),
            Fallback::Skip => Ok(Identity::Skipped),
        }
    }

    /// Whether an OpenAI request's `user` is a key to resolve, and so may identify a person.
    pub fn resolves_openai_user(&self) -> bool {
        self.config.enrich
            && self.config.requests.caller.openai_user
            && self.resolver_for(&ClaimSource::OpenaiUser).is_some()
    }

    async fn look_up(
        &self,
        question: &Question,
        report: &mut RunReport,
    ) -> Result<Account, Refusal> {
        let admission = question.admission;
        let caller = question.caller.as_ref().map_err(Refusal::clone)?;
        let id = match caller {
            Caller::Known(id) => id.clone(),
            Caller::Claimed(claims) => self.agreed_id(claims, admission, report).await?,
            Caller::Signed { token, unsigned } => {
                let mut claims = vec![Box::pin(self.verify(token, admission)).await?];
                claims.extend_from_slice(unsigned);
                self.agreed_id(&claims, admission, report).await?
            }
        };

        let started = Instant::now();
        let found = self.sources.accounts.find(&id, admission).await;
        let seconds = started.elapsed().as_secs_f64();
        self.telemetry.metrics.lookup_seconds.observe(seconds);
        match found {
            Ok(Some(account)) => Ok(account),
            Ok(None) if self.may_have_lost_its_case(caller) => Err(Refusal::UnknownInLowerCase),
            Ok(None) => Err(Refusal::UnknownAccount),
            Err(failure) => {
                report.detail = Some(failure.to_string());
                Err(Refusal::LookupFailed(failure.summary()))
            }
        }
    }

    async fn verify(&self, token: &CallerKey, admission: Admission) -> Result<Claim, Refusal> {
        let verified = match &self.jwt {
            Some(verifier) => verifier.verify(token.expose(), admission).await,
            None => Err(JwtError::NoKeys),
        };
        match verified {
            Ok(key) => Claim::new(ClaimSource::Jwt, &key),
            Err(JwtError::Invalid(reason)) => Err(Refusal::BadToken(reason)),
            Err(JwtError::Unsigned) => Err(Refusal::BadToken(
                "no key of caller.jwt signed it with an algorithm that the key allows",
            )),
            Err(JwtError::NoKeys) => Err(Refusal::LookupFailed(
                "the keys that verify tokens cannot be read (caller.jwt.jwks)".into(),
            )),
        }
    }

    /// The id that every claim leads to. A claim that leads nowhere contradicts one that does.
    async fn agreed_id(
        &self,
        claims: &[Claim],
        admission: Admission,
        report: &mut RunReport,
    ) -> Result<AccountId, Refusal> {
        let (first, others) = claims.split_first().ok_or(Refusal::UnknownAccount)?;
        let id = self.claimed_id(first, admission, report).await?;
        for claim in others {
            let agrees = match (&id, self.claimed_id(claim, admission, report).await?) {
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
        admission: Admission,
        report: &mut RunReport,
    ) -> Result<Option<String>, Refusal> {
        let Some(resolver) = self.resolver_for(&claim.source) else {
            let is_sender = matches!(claim.source, ClaimSource::Channel(_));
            return Ok((!is_sender).then(|| claim.key.expose().to_owned()));
        };
        match Box::pin(resolver.account(claim, admission)).await {
            Ok(id) => Ok(id.map(|id| id.as_str().to_owned())),
            Err(error) => {
                report.detail = Some(format!("caller.resolve: {error}"));
                Err(Refusal::LookupFailed("caller.resolve failed".into()))
            }
        }
    }

    fn resolver_for(&self, source: &ClaimSource) -> Option<&Resolver> {
        let resolver = self.sources.resolver.as_ref();
        resolver.filter(|resolver| resolver.covers(source))
    }

    /// Whether the id came from a session key alone, and may once have had capitals.
    fn may_have_lost_its_case(&self, caller: &Caller) -> bool {
        let Caller::Claimed(claims) = caller else {
            return false;
        };
        claims.iter().all(|claim| {
            let key = claim.key.expose();
            claim.source == ClaimSource::SessionKey
                && self.resolver_for(&claim.source).is_none()
                && key.bytes().any(|byte| byte.is_ascii_lowercase())
                && !key.bytes().any(|byte| byte.is_ascii_uppercase())
                && Uuid::try_parse(key).is_err()
        })
    }
}
