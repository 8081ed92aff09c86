//! Verifies a caller's JWT, and reads from it the key that names the caller.

mod jwks;
mod signatures;

use std::slice;
use std::sync::Arc;

use anyhow::bail;
use jsonwebtoken::errors::{Error, ErrorKind};
use jsonwebtoken::{Algorithm, Validation};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use self::jwks::{Jwks, Snapshot, VerifyingKey};
use crate::config::{Config, JwtKeys, JwtSettings};
use crate::workers;

/// Seconds by which the issuer's clock may differ from ours.
const LEEWAY: u64 = 5;

/// No variant holds anything from the token.
#[derive(Debug, PartialEq)]
pub enum JwtError {
    /// None of the keys signed it. A key that is newer than ours may have.
    Unsigned,
    Invalid(&'static str),
    /// The token cannot be judged, because the JWKS cannot be read.
    NoKeys,
}

enum Keys {
    Secret(VerifyingKey),
    Published {
        jwks: Arc<Jwks>,
        _refreshing: AbortOnDropHandle<()>,
    },
}

pub struct JwtVerifier {
    settings: Arc<JwtSettings>,
    keys: Keys,
}

impl JwtVerifier {
    /// Keeps the keys that `previous` read from the same JWKS, which may be down by now.
    pub fn configured(config: &Config, previous: Option<&Self>) -> anyhow::Result<Option<Self>> {
        let Some(settings) = &config.jwt else {
            return Ok(None);
        };
        signatures::install();
        let keys = match &settings.keys {
            JwtKeys::Secret(secret) => Keys::Secret(VerifyingKey::secret(secret.expose())?),
            JwtKeys::Jwks { url, refresh } => {
                let jwks = match previous.map(|previous| &previous.keys) {
                    Some(Keys::Published { jwks, .. }) if jwks.url == *url => jwks.clone(),
                    _ => Jwks::new(url.clone()),
                };
                let task = tokio::spawn(jwks.clone().refresh_every(*refresh));
                let _refreshing = AbortOnDropHandle::new(task);
                Keys::Published { jwks, _refreshing }
            }
        };
        let settings = Arc::new(settings.clone());
        Ok(Some(Self { settings, keys }))
    }

    /// Reads the JWKS, if there is one, and fails if no token could be verified afterwards.
    pub async fn inspect(&self) -> anyhow::Result<()> {
        let Keys::Published { jwks, .. } = &self.keys else {
            return Ok(());
        };
        let read = jwks.refresh().await;
        if !self.has_keys() {
            read?;
            bail!("it lists no public key for signatures");
        }
        Ok(())
    }

    pub fn has_keys(&self) -> bool {
        match &self.keys {
            Keys::Secret(_) => true,
            Keys::Published { jwks, .. } => !jwks.latest().keys.is_empty(),
        }
    }

    /// The value of the configured claim.
    pub async fn verify(&self, token: &str) -> Result<String, JwtError> {
        let jwks = match &self.keys {
            Keys::Secret(key) => return verify_with(token, slice::from_ref(key), &self.settings),
            Keys::Published { jwks, .. } => jwks,
        };
        // A public key takes up to milliseconds, for which no other socket should wait.
        let verify_on_worker = |snapshot: &Snapshot| {
            let (token, keys, settings) = (
                token.to_owned(),
                snapshot.keys.clone(),
                self.settings.clone(),
            );
            workers::REQUESTS.hand_over(token.len(), move || verify_with(&token, &keys, &settings))
        };
        let known = jwks.latest();
        let verified = verify_on_worker(&known).await;
        if verified != Err(JwtError::Unsigned) {
            return verified;
        }
        let newer = jwks.newer_than(&known).await.ok_or(JwtError::NoKeys)?;
        if Arc::ptr_eq(&known, &newer) {
            return verified;
        }
        verify_on_worker(&newer).await
    }
}

fn verify_with(
    token: &str,
    keys: &[VerifyingKey],
    settings: &JwtSettings,
) -> Result<String, JwtError> {
    let header = jsonwebtoken::decode_header(token)
        .map_err(|_| JwtError::Invalid("it is not a signed JWT"))?;
    // The token's own algorithm is safe to take, since only keys that allow it are tried.
    let validation = validation(header.alg, settings);
    for key in keys.iter().filter(|key| key.may_have_signed(&header)) {
        match jsonwebtoken::decode::<Value>(token, &key.material, &validation) {
            Ok(verified) => return caller_key(&verified.claims[&settings.claim]),
            Err(error) => match explain(&error) {
                JwtError::Unsigned => {}
                other => return Err(other),
            },
        }
    }
    Err(JwtError::Unsigned)
}

fn validation(algorithm: Algorithm, settings: &JwtSettings) -> Validation {
    let mut validation = Validation::new(algorithm);
    validation.leeway = LEEWAY;
    validation.validate_nbf = true;
    if let Some(issuer) = &settings.issuer {
        validation.set_issuer(&[issuer]);
        validation.required_spec_claims.insert("iss".into());
    }
    if let Some(audience) = &settings.audience {
        validation.set_audience(&[audience]);
        validation.required_spec_claims.insert("aud".into());
    }
    validation
}

fn caller_key(claim: &Value) -> Result<String, JwtError> {
    match claim {
        Value::String(key) if !key.is_empty() => Ok(key.clone()),
        Value::Number(key) if !key.is_f64() => Ok(key.to_string()),
        _ => Err(JwtError::Invalid(
            "it lacks the claim that names the caller (caller.jwt.claim)",
        )),
    }
}

/// The library's own messages may quote the token.
fn explain(error: &Error) -> JwtError {
    JwtError::Invalid(match error.kind() {
        ErrorKind::ExpiredSignature => "it has expired",
        ErrorKind::ImmatureSignature => "it is not valid yet",
        ErrorKind::InvalidIssuer => "its issuer is not caller.jwt.issuer",
        ErrorKind::InvalidAudience => "its audience is not caller.jwt.audience",
        ErrorKind::MissingRequiredClaim(claim) => match claim.as_str() {
            "iss" => "it names no issuer",
            "aud" => "it names no audience",
            _ => "it has no expiry",
        },
        ErrorKind::InvalidToken
        | ErrorKind::InvalidClaimFormat(_)
        | ErrorKind::Base64(_)
        | ErrorKind::Json(_) => "it is malformed",
        _ => return JwtError::Unsigned,
    })
}
