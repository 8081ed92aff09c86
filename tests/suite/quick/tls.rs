//! TLS on the listener and to the gateway.

use std::sync::Arc;

use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::support::authority::{Authority, provider};
use crate::support::*;

async fn open(
    proxy: &Proxy,
    trusted: &Authority,
    identity: Option<&Authority>,
) -> anyhow::Result<Socket> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.der())?;
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let config = match identity.map(|authority| authority.issue(2099).der()) {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
        None => builder.with_no_client_auth(),
    };
    let tcp = TcpStream::connect(proxy.address("listen")).await?;
    let tls = TlsConnector::from(Arc::new(config))
        .connect("localhost".try_into()?, tcp)
        .await?;
    Ok(Socket::over(tls, "wss://localhost/", &[]).await?)
}

fn install(folder: &Folder, authority: &Authority, until_year: i32) {
    let (certificate, key) = authority.issue(until_year).pem();
    folder.write("cert.pem", certificate);
    folder.write("key.pem", key);
    folder.write("ca.pem", authority.pem());
}

#[tokio::test]
async fn the_listener_verifies_clients_and_reloads_its_certificates() {
    let (first, second, mut gateway) = (Authority::new(), Authority::new(), StandIn::start().await);
    let settings = "tls = { cert = 'cert.pem', key = 'key.pem', client_ca = 'ca.pem' }";
    let folder = Folder::new(gateway.port, settings).await;
    install(&folder, &first, 2099);
    let mut proxy = folder.serve().await;
    assert!(
        open(&proxy, &first, None).await.is_err()
            && open(&proxy, &first, Some(&second)).await.is_err()
    );
    let client = open(&proxy, &first, Some(&first)).await.unwrap();
    let mut pair = Pair {
        client,
        gateway: gateway.socket().await.1,
    }
    .greet(json!({}))
    .await;

    install(&folder, &second, 2001);
    assert_has(proxy.reload(settings).await, "has expired");
    assert!(open(&proxy, &first, Some(&first)).await.is_ok());
    install(&folder, &second, 2099);
    proxy.reload(settings).await;
    assert!(
        open(&proxy, &first, Some(&first)).await.is_err()
            && open(&proxy, &second, Some(&second)).await.is_ok()
    );
    assert_has(
        pair.run(agent(ACTIVE, &"many records ".repeat(50_000)))
            .await
            .unwrap(),
        "trust_tier: active",
    );
}

#[tokio::test]
async fn the_gateway_is_verified_against_a_private_ca() {
    let authority = Authority::new();
    let (chain, key) = authority.issue(2099).der();
    let builder = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap();
    let mut gateway = StandIn::start_on(
        0,
        Some(
            builder
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .unwrap(),
        ),
    )
    .await;
    let url = format!("gateway.url = 'wss://localhost:{}/'\n", gateway.port);
    let mut proxy = Folder::new(0, &url).await.serve().await;
    assert_eq!(get(&proxy.url("listen", "/"), &[]).await.status, 502);
    proxy.logs("certificate").await;

    proxy.folder.write("ca.pem", authority.pem());
    proxy.reload(&(url + "gateway.ca = 'ca.pem'")).await;
    assert!(
        Pair::connect(&proxy, &mut gateway)
            .await
            .turn(NEW)
            .await
            .is_ok()
    );
}

#[tokio::test]
async fn check_finds_an_expired_or_mismatched_certificate() {
    let folder = Folder::new(1, "tls = { cert = 'cert.pem', key = 'key.pem' }").await;
    install(&folder, &Authority::new(), 2099);
    assert_has(folder.run(&["check"]).await.1, "ok    certificates");
    install(&folder, &Authority::new(), 2001);
    assert_has(folder.run(&["check"]).await.1, "has expired");
    folder.write("key.pem", Authority::new().issue(2099).pem().1);
    assert_has(folder.run(&["check"]).await.1, "is not the key of");
}
