//! Remembers which HTTP credentials the gateway has admitted.
//!
//! This decides only which share of the proxy a request gets. The gateway still judges every request.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hyper::header::{AUTHORIZATION, HeaderName};
use hyper::{HeaderMap, StatusCode};
use lru::LruCache;
use tokio::time::Instant;

use super::headers;
use crate::workers::Admission;

const MOST_REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).expect("it is not zero");
const REMEMBERED_FOR: Duration = Duration::from_secs(600);

/// A keyed digest of all by which the gateway could admit a request.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Credential(u64);

pub struct Credentials {
    keys: RandomState,
    admitted_at: Mutex<LruCache<Credential, Instant>>,
}

impl Default for Credentials {
    fn default() -> Self {
        Self {
            keys: RandomState::new(),
            admitted_at: Mutex::new(LruCache::sparse(MOST_REMEMBERED)),
        }
    }
}

impl Credentials {
    pub fn of(&self, request: &HeaderMap, peer: IpAddr) -> Credential {
        let counts = |name: &HeaderName| {
            name == AUTHORIZATION || name == "x-openclaw-token" || headers::is_forwarding(name)
        };
        let counted: Vec<_> = request.iter().filter(|(name, _)| counts(name)).collect();
        Credential(self.keys.hash_one((peer, counted)))
    }

    pub fn admission(&self, credential: Credential) -> Admission {
        match self.admitted_at().get(&credential) {
            Some(time) if time.elapsed() < REMEMBERED_FOR => Admission::Admitted,
            _ => Admission::Stranger,
        }
    }

    /// Learns from the status with which the gateway answered a turn's route, and returns the verdict.
    pub fn note(&self, credential: Credential, status: StatusCode) -> Admission {
        // It complains of a body only once it has accepted the credential.
        if status.is_success() || matches!(status.as_u16(), 400 | 422) {
            self.admitted_at().put(credential, Instant::now());
            return Admission::Admitted;
        }
        if matches!(status.as_u16(), 401 | 403) {
            self.admitted_at().pop(&credential);
        }
        Admission::Stranger
    }

    fn admitted_at(&self) -> MutexGuard<'_, LruCache<Credential, Instant>> {
        self.admitted_at
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
