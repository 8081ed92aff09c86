//! Verifies a caller's JWT, and reads from it the key that names the caller.

mod jwks;
mod signatures;

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::errors::{Error, ErrorKind};
use jsonwebtoken::{Algorithm, AlgorithmFamily, Header, Validation, get_current_timestamp};
use proxy_core::run::caller::{CallerKey, Values};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use self::jwks::{Jwks, Snapshot, VerifyingKey};
use super::{Finding, Verdict};
use crate::config::{ClaimName, Config, JwtKeys, JwtSettings};
use crate::workers;

/// Seconds by which the issuer's clock may differ from ours.
const LEEWAY: u64 = 5;

/// No variant holds anything from the token.
#[derive(Debug, PartialEq)]
pub enum JwtError {
    /// None of the keys signed it.
    Unsigned,
    /// Its key may be newer than ours, and the JWKS was read too lately to be read again.
    UnknownKey,
    Invalid(&'static str),
    /// The token cannot be judged, because the JWKS cannot be read.
    NoKeys,
}

/// What a good token says.
pub struct Verified {
    /// It names the caller.
    pub key: String,
    pub values: Values,
    pub time_left: Duration,
}

enum SigningKeys {
    Secret(VerifyingKey),
    Published {
        jwks: Arc<Jwks>,
        _refreshing: AbortOnDropHandle<()>,
    },
}

pub struct JwtVerifier {
    settings: Arc<JwtSettings>,
    keys: SigningKeys,
}

impl JwtVerifier {
    /// Keeps the keys that `previous` read from the same JWKS, which may be down by now.
    pub fn configured(config: &Config, previous: Option<&Self>) -> anyhow::Result<Option<Self>> {
        let Some(settings) = &config.jwt else {
            return Ok(None);
        };
        signatures::install();
        let keys = match &settings.keys {
            JwtKeys::Secret(secret) => SigningKeys::Secret(VerifyingKey::secret(secret.expose())?),
            JwtKeys::Jwks { url, refresh } => {
                let jwks = match previous.map(|previous| &previous.keys) {
                    Some(SigningKeys::Published { jwks, .. }) if jwks.url == *url => jwks.clone(),
                    _ => Jwks::new(url.clone()),
                };
                let task = tokio::spawn(jwks.clone().refresh_every(*refresh));
                let _refreshing = AbortOnDropHandle::new(task);
                SigningKeys::Published { jwks, _refreshing }
            }
        };
        let settings = Arc::new(settings.clone());
        Ok(Some(Self { settings, keys }))
    }

    /// Reads the JWKS, if there is one, and fails if no token could be verified afterwards.
    pub async fn check(&self) -> Option<Finding> {
        let SigningKeys::Published { jwks, .. } = &self.keys else {
            return None;
        };
        let read = jwks.refresh().await;
        let keys = jwks.latest().keys.clone();
        let failed = |cause: &str| Verdict::Failed(format!("check caller.jwt.jwks: {cause}"));
        let too_short = keys.iter().filter(|key| key.is_too_short()).count();
        let verdict = match read {
            Err(error) if keys.is_empty() => failed(&format!("{error:#}")),
            _ if keys.is_empty() => {
                failed("it lists no RSA, P-256, P-384 or Ed25519 key for signatures")
            }
            _ if too_short == keys.len() => failed("its RSA keys have under 2,048 bits"),
            _ if too_short > 0 => Verdict::Warning(
                "an RSA key has under 2,048 bits, and its tokens are refused".into(),
            ),
            _ => Verdict::Passed("there are keys to verify with"),
        };
        Some(verdict.about("caller.jwt"))
    }

    pub async fn verify(&self, token: &str) -> Result<Verified, JwtError> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| unreadable(token))?;
        let jwks = match &self.keys {
            SigningKeys::Secret(key) => {
                return verify_with(token, &header, slice::from_ref(key), &self.settings);
            }
            SigningKeys::Published { jwks, .. } => jwks,
        };
        // A public key takes up to milliseconds, for which no other socket should wait.
        let verify_on_worker = |snapshot: &Snapshot| {
            let (token, header) = (token.to_owned(), header.clone());
            let (keys, settings) = (snapshot.keys.clone(), self.settings.clone());
            workers::REQUESTS.hand_over(token.len(), move || {
                verify_with(&token, &header, &keys, &settings)
            })
        };
        let known = jwks.latest();
        let verified = verify_on_worker(&known).await;
        let is_public = header.alg.family() != AlgorithmFamily::Hmac;
        if !is_public || !matches!(verified, Err(JwtError::Unsigned)) {
            return verified;
        }
        let newer = jwks.newer_than(&known).await.ok_or(JwtError::NoKeys)?;
        if !Arc::ptr_eq(&known, &newer) {
            return verify_on_worker(&newer).await;
        }
        match known.keys.iter().any(|key| key.is_named_in(&header)) {
            true => verified,
            false => Err(JwtError::UnknownKey),
        }
    }
}

fn verify_with(
    token: &str,
    header: &Header,
    keys: &[VerifyingKey],
    settings: &JwtSettings,
) -> Result<Verified, JwtError> {
    // The token's own algorithm is safe to take, since only keys that allow it are tried.
    let validation = validation(header.alg, settings);
    let mut refusal = JwtError::Unsigned;
    for key in keys.iter().filter(|key| key.may_have_signed(header)) {
        if key.is_too_short() {
            refusal = JwtError::Invalid("its RSA key has under 2,048 bits");
            continue;
        }
        match jsonwebtoken::decode::<Value>(token, &key.material, &validation) {
            Ok(verified) => return read_claims(&verified.claims, settings),
            Err(error) => match explain(&error) {
                JwtError::Unsigned => {}
                other => return Err(other),
            },
        }
    }
    Err(refusal)
}

fn validation(algorithm: Algorithm, settings: &JwtSettings) -> Validation {
    let mut validation = Validation::new(algorithm);
    validation.leeway = LEEWAY;
    validation.validate_nbf = true;
    if !settings.issuers.is_empty() {
        validation.set_issuer(&settings.issuers);
        validation.required_spec_claims.insert("iss".into());
    }
    if !settings.audiences.is_empty() {
        validation.set_audience(&settings.audiences);
        validation.required_spec_claims.insert("aud".into());
    }
    validation
}

fn read_claims(claims: &Value, settings: &JwtSettings) -> Result<Verified, JwtError> {
    let is_met = |(name, allowed): &(ClaimName, Vec<String>)| {
        let held = match name.find(claims) {
            Some(Value::Array(items)) => items.as_slice(),
            other => other.map(slice::from_ref).unwrap_or_default(),
        };
        let mut held = held.iter().filter_map(text);
        held.any(|held| allowed.contains(&held))
    };
    if !settings.required.iter().all(is_met) {
        return Err(JwtError::Invalid(
            "a claim is not what caller.jwt.require asks for",
        ));
    }
    let key = settings.claim.find(claims);
    let key = key.filter(|key| !key.is_boolean()).and_then(text);
    let value = |(name, claim): &(String, ClaimName)| {
        Some((name.clone(), CallerKey::new(&text(claim.find(claims)?)?)))
    };
    let expiry = claims["exp"].as_f64().unwrap_or_default() as u64;
    Ok(Verified {
        time_left: Duration::from_secs(expiry.saturating_sub(get_current_timestamp())),
        key: key.ok_or(JwtError::Invalid(
            "it lacks the claim that names the caller (caller.jwt.claim)",
        ))?,
        values: settings.values.iter().filter_map(value).collect(),
    })
}

/// A real has none, since it may have lost digits.
fn text(claim: &Value) -> Option<String> {
    match claim {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}

/// Why a token's header cannot be read. Only a registered algorithm is named, since no message
/// repeats what a client wrote.
fn unreadable(token: &str) -> JwtError {
    let encoded = token.split('.').next().unwrap_or_default();
    let header = URL_SAFE_NO_PAD.decode(encoded).unwrap_or_default();
    let header: Value = serde_json::from_slice(&header).unwrap_or_default();
    JwtError::Invalid(match header["alg"].as_str() {
        _ if header["enc"].is_string() => "it is encrypted, and only signed tokens are supported",
        Some("ES512") => "its algorithm, ES512, is not supported",
        Some("ES256K") => "its algorithm, ES256K, is not supported",
        Some("Ed448") => "its algorithm, Ed448, is not supported",
        Some("Ed25519") => "its algorithm, Ed25519, is supported only under the name EdDSA",
        _ => "it is not a signed JWT with a supported algorithm",
    })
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
