//! A private certificate authority.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

pub struct Identity(Certificate, KeyPair);

#[expect(deprecated, reason = "it is the provider that the proxy is built with")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "test authority");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn der(&self) -> CertificateDer<'static> {
        self.0.der().clone()
    }

    /// A certificate for `localhost`.
    pub fn issue(&self, until_year: i32) -> Identity {
        let (mut params, key) = (
            CertificateParams::new(["localhost".into()]).unwrap(),
            KeyPair::generate().unwrap(),
        );
        params.not_after = rcgen::date_time_ymd(until_year, 1, 1);
        Identity(params.signed_by(&key, &self.0).unwrap(), key)
    }
}

impl Identity {
    pub fn pem(&self) -> (String, String) {
        (self.0.pem(), self.1.serialize_pem())
    }

    pub fn der(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        (
            vec![self.0.der().clone()],
            self.1.serialize_der().try_into().unwrap(),
        )
    }
}
