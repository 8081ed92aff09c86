//! A sign-in provider: it signs JWTs, and publishes its keys as a JWKS.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::hmac;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use tokio::sync::watch;

use super::{StandIn, Value, json, soon};

pub enum SigningKey {
    Es256 { id: String, pair: Box<EcdsaKeyPair> },
    Hs256(String),
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

impl SigningKey {
    /// A new ES256 key.
    pub fn new(id: &str) -> Self {
        let (scheme, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        let private = EcdsaKeyPair::generate_pkcs8(scheme, &random).unwrap();
        let pair = EcdsaKeyPair::from_pkcs8(scheme, private.as_ref(), &random).unwrap();
        Self::Es256 {
            id: id.to_owned(),
            pair: pair.into(),
        }
    }

    pub fn secret(secret: &str) -> Self {
        Self::Hs256(secret.to_owned())
    }

    pub fn jwk(&self) -> Value {
        match self {
            Self::Es256 { id, pair } => {
                let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
                json!({"kty": "EC", "crv": "P-256", "alg": "ES256", "kid": id, "x": encode(x), "y": encode(y)})
            }
            Self::Hs256(secret) => json!({"kty": "oct", "alg": "HS256", "k": encode(secret)}),
        }
    }

    pub fn sign(&self, claims: &Value) -> String {
        let header = match self {
            Self::Es256 { id, .. } => json!({"alg": "ES256", "kid": id}),
            Self::Hs256(_) => json!({"alg": "HS256"}),
        };
        let message = encode(header.to_string()) + "." + &encode(claims.to_string());
        let signature = match self {
            Self::Es256 { pair, .. } => {
                encode(pair.sign(&SystemRandom::new(), message.as_bytes()).unwrap())
            }
            Self::Hs256(secret) => {
                let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
                encode(hmac::sign(&key, message.as_bytes()))
            }
        };
        format!("{message}.{signature}")
    }
}

/// Claims that [`Issuer::settings`] accepts.
pub fn claims(subject: &str) -> Value {
    let expiry = jsonwebtoken::get_current_timestamp() + 3600;
    json!({"sub": subject, "iss": "the-app", "aud": "the-agent", "exp": expiry})
}

/// Settings for clients that have only a [`bearer`], and for one [`PAGE`], as people would paste it.
pub const BROWSERS: &str = "gateway.token = 'the-gateways-token'\ncaller.jwt.secret = 'the secret with which the app signs'\n\
    caller.jwt.audience = 'the-agent'\ncaller.jwt.origins = ['https://Shop.example:443/']\n";
pub const PAGE: &str = "https://shop.example";

pub fn sign(claims: &Value) -> String {
    SigningKey::secret("the secret with which the app signs").sign(claims)
}

pub fn bearer(account: &str) -> String {
    format!("Bearer {}", sign(&claims(account)))
}

pub struct Issuer {
    pub url: String,
    /// `None` while the JWKS is down.
    keys: watch::Sender<Option<Vec<Value>>>,
    reads: Arc<watch::Sender<usize>>,
}

impl Issuer {
    pub async fn start(keys: Vec<Value>) -> Self {
        let mut server = StandIn::start().await;
        let issuer = Self {
            url: format!("http://127.0.0.1:{}/jwks.json", server.port),
            keys: watch::Sender::new(Some(keys)),
            reads: Arc::default(),
        };
        let (keys, reads) = (issuer.keys.subscribe(), issuer.reads.clone());
        tokio::spawn(async move {
            while let Some(exchange) = server.requests.recv().await {
                reads.send_modify(|count| *count += 1);
                match &*keys.borrow() {
                    Some(keys) => exchange.reply_json(200, json!({"keys": keys})),
                    None => exchange.reply(503, &[], ""),
                }
            }
        });
        issuer
    }

    pub fn settings(&self) -> String {
        format!(
            "caller.jwt.jwks = '{}'\ncaller.jwt.issuer = 'the-app'\ncaller.jwt.audience = 'the-agent'\n",
            self.url
        )
    }

    pub fn publish(&self, keys: Vec<Value>) {
        self.keys.send_replace(Some(keys));
    }

    pub fn go_down(&self) {
        self.keys.send_replace(None);
    }

    pub fn reads(&self) -> usize {
        *self.reads.borrow()
    }

    /// Returns once the proxy has what is published now, which is when it starts the read after next.
    pub async fn until_read(&self) {
        let enough = self.reads() + 2;
        let mut reads = self.reads.subscribe();
        soon(reads.wait_for(|count| *count >= enough))
            .await
            .unwrap();
    }
}
