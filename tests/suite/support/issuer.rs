//! A sign-in provider: it signs JWTs, and publishes its keys as a JWKS.

use std::sync::Arc;

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use tokio::sync::watch;

use super::{StandIn, Value, json, soon};

pub struct SigningKey {
    header: Header,
    key: EncodingKey,
}

impl SigningKey {
    /// A new ES256 key.
    pub fn new(id: &str) -> Self {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some(id.to_owned());
        let key = EncodingKey::from_ec_der(&pair.serialize_der());
        Self { header, key }
    }

    pub fn secret(secret: &str) -> Self {
        Self {
            header: Header::new(Algorithm::HS256),
            key: EncodingKey::from_secret(secret.as_bytes()).unwrap(),
        }
    }

    pub fn jwk(&self) -> Value {
        let mut jwk = Jwk::from_encoding_key(&self.key, self.header.alg).unwrap();
        jwk.common.key_id = self.header.kid.clone();
        serde_json::to_value(jwk).unwrap()
    }

    pub fn sign(&self, claims: &Value) -> String {
        jsonwebtoken::encode(&self.header, claims, &self.key).unwrap()
    }
}

/// Claims that [`Issuer::settings`] accepts.
pub fn claims(subject: &str) -> Value {
    let expiry = jsonwebtoken::get_current_timestamp() + 3600;
    json!({"sub": subject, "iss": "the-app", "aud": "the-agent", "exp": expiry})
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
