//! Lends `jsonwebtoken` the signature checks of `ring`, which TLS already needs.

use jsonwebtoken::crypto::{CryptoProvider, JwtVerifier, KeyUtils};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::signature::{Error, Verifier};
use jsonwebtoken::{Algorithm, DecodingKey, DecodingKeyKind};
use ring::hmac;
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};

static RING: CryptoProvider = CryptoProvider {
    signer_factory: |_, _| Err(ErrorKind::InvalidAlgorithm.into()),
    verifier_factory: |algorithm, key| {
        let (algorithm, key) = (*algorithm, key.clone());
        Ok(Box::new(RingVerifier { algorithm, key }))
    },
    // These derive a JWK from a key, which the proxy never does.
    key_utils: KeyUtils::new_unimplemented(),
};

/// Must precede any verification. A second call does nothing.
pub fn install() {
    RING.install_default().ok();
}

struct RingVerifier {
    algorithm: Algorithm,
    key: DecodingKey,
}

impl JwtVerifier for RingVerifier {
    fn algorithm(&self) -> Algorithm {
        self.algorithm
    }
}

impl Verifier<Vec<u8>> for RingVerifier {
    fn verify(&self, message: &[u8], signed: &Vec<u8>) -> Result<(), Error> {
        let verified = match self.key.kind() {
            DecodingKeyKind::SecretOrDer(key) => {
                let secret = |hash| hmac::verify(&hmac::Key::new(hash, key), message, signed);
                let public = |curve| UnparsedPublicKey::new(curve, key).verify(message, signed);
                match self.algorithm {
                    Algorithm::HS256 => secret(hmac::HMAC_SHA256),
                    Algorithm::HS384 => secret(hmac::HMAC_SHA384),
                    Algorithm::HS512 => secret(hmac::HMAC_SHA512),
                    Algorithm::ES256 => public(&signature::ECDSA_P256_SHA256_FIXED),
                    Algorithm::ES384 => public(&signature::ECDSA_P384_SHA384_FIXED),
                    Algorithm::EdDSA => public(&signature::ED25519),
                    _ => return Err(Error::new()),
                }
            }
            DecodingKeyKind::RsaModulusExponent { n, e } => {
                let scheme = match self.algorithm {
                    Algorithm::RS256 => &signature::RSA_PKCS1_2048_8192_SHA256,
                    Algorithm::RS384 => &signature::RSA_PKCS1_2048_8192_SHA384,
                    Algorithm::RS512 => &signature::RSA_PKCS1_2048_8192_SHA512,
                    Algorithm::PS256 => &signature::RSA_PSS_2048_8192_SHA256,
                    Algorithm::PS384 => &signature::RSA_PSS_2048_8192_SHA384,
                    Algorithm::PS512 => &signature::RSA_PSS_2048_8192_SHA512,
                    _ => return Err(Error::new()),
                };
                let (n, e) = (significant(n), significant(e));
                RsaPublicKeyComponents { n, e }.verify(scheme, message, signed)
            }
        };
        verified.map_err(|_| Error::new())
    }
}

/// Whether this is an RSA key of under 2,048 bits.
pub fn is_too_short(key: &DecodingKey) -> bool {
    let DecodingKeyKind::RsaModulusExponent { n, .. } = key.kind() else {
        return false;
    };
    let modulus = significant(n);
    let unused_bits = modulus.first().map_or(0, |byte| byte.leading_zeros());
    8 * modulus.len() - (unused_bits as usize) < 2048
}

/// Some issuers write a zero byte before a number, which `ring` refuses.
fn significant(number: &[u8]) -> &[u8] {
    let zeros = number.iter().take_while(|byte| **byte == 0).count();
    &number[zeros..]
}
