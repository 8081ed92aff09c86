//! rustls configurations, built from PEM files.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rustls::Error::InvalidCertificate;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::{CertificateError, ClientConfig, RootCertStore, ServerConfig};

use crate::{config, text};

pub fn server(settings: &config::TlsSettings) -> anyhow::Result<ServerConfig> {
    let chain = certificates(&settings.cert).context("tls.cert")?;
    let key = PrivateKeyDer::from_pem_slice(pem(&settings.key).context("tls.key")?.as_bytes());
    let file = settings.key.display();
    let Ok(key) = key else {
        bail!("tls.key: {file} holds no unencrypted PEM private key");
    };
    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = match &settings.client_ca {
        Some(path) => {
            let roots = private_roots(path).context("tls.client_ca")?;
            builder.with_client_cert_verifier(
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?,
            )
        }
        None => builder.with_no_client_auth(),
    };
    let mut server = builder
        .with_single_cert(chain, key)
        .context("tls.key is not the key of the first certificate in tls.cert")?;
    server.alpn_protocols = vec![b"http/1.1".into()];
    Ok(server)
}

/// Trusts `ca` alone if there is one, and otherwise the system's roots.
pub fn client(ca: Option<&Path>) -> anyhow::Result<ClientConfig> {
    Ok(match ca {
        Some(path) => trusting(private_roots(path)?),
        None => public_client(),
    })
}

pub fn public_client() -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    trusting(roots)
}

fn trusting(roots: RootCertStore) -> ClientConfig {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    builder
        .expect("ring supports the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is the provider that sqlx is built with"
)]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

/// A verifier looks at the dates before anything else, so any other verdict means they are good.
pub fn ensure_in_date(path: &Path) -> anyhow::Result<()> {
    let verifier =
        WebPkiServerVerifier::builder_with_provider(private_roots(path)?.into(), provider())
            .build()?;
    let (name, file) = (ServerName::try_from("localhost")?, path.display());
    for certificate in certificates(path)? {
        let verified = verifier.verify_server_cert(&certificate, &[], &name, &[], UnixTime::now());
        match verified {
            Err(InvalidCertificate(CertificateError::ExpiredContext { .. })) => {
                bail!("a certificate in {file} has expired; renew it, then send SIGHUP")
            }
            Err(InvalidCertificate(CertificateError::NotValidYetContext { .. })) => {
                bail!("a certificate in {file} is not valid yet; check the clock")
            }
            _ => {}
        }
    }
    Ok(())
}

fn pem(path: &Path) -> anyhow::Result<String> {
    text::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> =
        CertificateDer::pem_slice_iter(pem(path)?.as_bytes()).collect::<Result<_, _>>()?;
    let file = path.display();
    ensure!(!found.is_empty(), "{file} holds no PEM certificate");
    Ok(found)
}

fn private_roots(path: &Path) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    certificates(path)?
        .into_iter()
        .try_for_each(|certificate| roots.add(certificate))?;
    Ok(roots)
}
