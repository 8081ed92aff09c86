//! Whether the gateway has accepted a client's credential. Until it has, nothing is looked up or
//! remembered for that client.
//!
//! A socket is admitted by its `connect`. Over HTTP the gateway is asked, and its yes is remembered for
//! a while. It still judges every request itself.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use hyper::header::{AUTHORIZATION, HeaderName};
use hyper::{HeaderMap, StatusCode};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::headers;
use crate::digest::digest;

const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).expect("it is not zero");
const REMEMBERED_FOR: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    Granted,
    /// A socket before its `connect`, or a request to a route that has a credential of its own.
    Pending,
}

/// A digest of all by which the gateway could admit a request.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Credential(u64);

impl Credential {
    pub fn of(request: &HeaderMap, peer: IpAddr) -> Self {
        let counts = |name: &HeaderName| {
            name == AUTHORIZATION || name == "x-openclaw-token" || headers::is_forwarding(name)
        };
        let counted: Vec<_> = request.iter().filter(|(name, _)| counts(name)).collect();
        Self(digest((peer, counted)))
    }
}

/// When each was last accepted.
pub struct Credentials(Mutex<LruCache<Credential, Instant>>);

impl Default for Credentials {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(MAX_REMEMBERED)))
    }
}

impl Credentials {
    pub fn admission(&self, credential: Credential) -> Admission {
        match self.0.lock().get(&credential) {
            Some(time) if time.elapsed() < REMEMBERED_FOR => Admission::Granted,
            _ => Admission::Pending,
        }
    }

    /// Learns from the status with which the gateway answered a route that takes its own credential.
    pub fn note(&self, credential: Credential, status: StatusCode) {
        // It complains of a body only once it has accepted the credential.
        if status.is_success() || matches!(status.as_u16(), 400 | 422) {
            self.0.lock().put(credential, Instant::now());
        } else if matches!(status.as_u16(), 401 | 403) {
            self.0.lock().pop(&credential);
        }
    }
}
