//! The keys that verify callers' JWTs, and the JWKS (the issuer's published list) that they come from.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use hyper::HeaderMap;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header};
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use url::Url;

use super::signatures;
use crate::config::Secret;
use crate::web;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_JWKS_BYTES: usize = 4 << 20;
/// Anyone can send a token with an unknown key, so the reads that those cause are rationed.
const UNKNOWN_KEY_READS: Quota = Quota::per_minute(NonZeroU32::new(12).expect("not zero"))
    .allow_burst(NonZeroU32::new(3).expect("not zero"));

pub struct VerifyingKey {
    id: Option<String>,
    /// The key decides these, so that no token can have a public key taken for a secret.
    algorithms: Vec<Algorithm>,
    pub material: DecodingKey,
}

impl VerifyingKey {
    pub fn secret(secret: &str) -> anyhow::Result<Self> {
        Ok(Self {
            id: None,
            algorithms: AlgorithmFamily::Hmac.algorithms().to_vec(),
            material: DecodingKey::from_secret(secret.as_bytes())?,
        })
    }

    /// `None` for anything but a public key for signatures.
    fn published(jwk: Jwk) -> Option<Self> {
        let material = DecodingKey::from_jwk(&jwk).ok()?;
        let family = material.family();
        let purpose = jwk.common.public_key_use;
        let is_for_signatures = matches!(purpose, None | Some(PublicKeyUse::Signature));
        if family == AlgorithmFamily::Hmac || !is_for_signatures {
            return None;
        }
        let mut algorithms = family.algorithms().to_vec();
        if let Some(named) = jwk.common.key_algorithm {
            let named = Algorithm::try_from(named).ok()?;
            algorithms.retain(|algorithm| *algorithm == named);
        }
        Some(Self {
            id: jwk.common.key_id,
            algorithms,
            material,
        })
    }

    pub fn is_too_short(&self) -> bool {
        signatures::is_too_short(&self.material)
    }

    pub fn is_named_in(&self, header: &Header) -> bool {
        self.id.is_some() && self.id == header.kid
    }

    pub fn may_have_signed(&self, header: &Header) -> bool {
        let is_another = matches!((&self.id, &header.kid), (Some(ours), Some(its)) if ours != its);
        !is_another && self.algorithms.contains(&header.alg)
    }
}

/// How things stand after a read.
#[derive(Default)]
pub struct Snapshot {
    /// From the last read that succeeded.
    pub keys: Arc<[VerifyingKey]>,
    is_current: bool,
}

pub struct Jwks {
    pub url: Secret<Url>,
    latest: ArcSwap<Snapshot>,
    /// Held for the length of a read.
    reading: Arc<Mutex<()>>,
    unknown_key_reads: DefaultDirectRateLimiter,
}

impl Jwks {
    /// Reads nothing yet.
    pub fn new(url: Secret<Url>) -> Arc<Self> {
        Arc::new(Self {
            url,
            latest: ArcSwap::default(),
            reading: Arc::default(),
            unknown_key_reads: RateLimiter::direct(UNKNOWN_KEY_READS),
        })
    }

    pub fn latest(&self) -> Arc<Snapshot> {
        self.latest.load_full()
    }

    /// For a token that no key in `known` signed. It reads again if the ration allows, and tokens that
    /// come together share one read. `None` means that the JWKS cannot be read.
    pub async fn newer_than(self: &Arc<Self>, known: &Arc<Snapshot>) -> Option<Arc<Snapshot>> {
        let reading = self.reading.clone().lock_owned();
        let reading = timeout(TIMEOUT, reading).await.ok()?;
        if Arc::ptr_eq(known, &self.latest()) && self.unknown_key_reads.check().is_ok() {
            // In a task of its own, so that a client cannot waste the read by hanging up.
            let jwks = self.clone();
            let read = tokio::spawn(async move {
                log_failure(jwks.read().await);
                drop(reading);
            });
            read.await.ok()?;
        }
        Some(self.latest()).filter(|latest| latest.is_current)
    }

    /// A failed read keeps the keys that there are.
    pub async fn refresh(&self) -> anyhow::Result<()> {
        let _reading = self.reading.lock().await;
        self.read().await
    }

    /// Without this, a key that its issuer has withdrawn would be trusted for ever.
    pub async fn refresh_every(self: Arc<Self>, interval: Duration) {
        loop {
            sleep(interval).await;
            log_failure(self.refresh().await);
        }
    }

    async fn read(&self) -> anyhow::Result<()> {
        let fetched = fetch(self.url.expose()).await;
        let keys = fetched.as_ref().unwrap_or(&self.latest().keys).clone();
        let is_current = fetched.is_ok();
        self.latest.store(Arc::new(Snapshot { keys, is_current }));
        fetched.map(drop)
    }
}

async fn fetch(url: &Url) -> anyhow::Result<Arc<[VerifyingKey]>> {
    /// Each key is read by itself, so that one of a new kind does not spoil the rest.
    #[derive(Deserialize)]
    struct Document {
        keys: Vec<serde_json::Value>,
    }

    let getting = timeout(TIMEOUT, web::get(url, HeaderMap::new(), MAX_JWKS_BYTES));
    let response = getting.await.context("no answer in time")??;
    let status = response.status();
    ensure!(status.is_success(), "the URL answered {status}");
    let document: Document = serde_json::from_slice(&response.body().bytes)
        .ok()
        .context("the answer is not a JWKS, which is a JSON object with a list of `keys`")?;
    let key = |key| VerifyingKey::published(serde_json::from_value(key).ok()?);
    Ok(document.keys.into_iter().filter_map(key).collect())
}

fn log_failure(read: anyhow::Result<()>) {
    if let Err(error) = read {
        tracing::warn!(
            error = format!("{error:#}"),
            "caller.jwt.jwks could not be read; the last good keys stay"
        );
    }
}
