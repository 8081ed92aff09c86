//! Requests that the proxy makes for itself: to the app's API, a chain's RPC, Discord, a collector.
//! No redirect is followed, and no error holds the URL, which may hold a key.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use encoding_rs::Encoding;
use hyper::header::CONTENT_TYPE;
use hyper::{Method, Response};
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, RequestBuilder};
use url::{Host, Url};

use crate::{config, tls};

const USER_AGENT: &str = concat!("context-proxy/", env!("CARGO_PKG_VERSION"));
const MAX_BODY_BYTES: usize = 4 << 20;

static DIRECT: LazyLock<Client> = LazyLock::new(|| build(Client::builder().no_proxy()));
/// Follows `HTTPS_PROXY` and `NO_PROXY`.
static OUTWARD: LazyLock<Client> = LazyLock::new(|| build(Client::builder()));

fn build(builder: ClientBuilder) -> Client {
    builder
        .tls_backend_preconfigured(tls::public_client())
        .user_agent(USER_AGENT)
        .redirect(Policy::none())
        // Shorter than the five seconds after which Node closes an idle connection.
        .pool_idle_timeout(Duration::from_secs(4))
        .build()
        .expect("the settings are fixed")
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

/// Credentials in the URL become Basic authentication.
pub fn request(method: Method, url: &Url) -> RequestBuilder {
    let is_outward = url.scheme() == "https" && !is_loopback(url);
    let client = if is_outward { &OUTWARD } else { &DIRECT };
    client.request(method, url.clone())
}

/// The whole response. A body over 4 MiB is an error.
pub async fn send(request: RequestBuilder, timeout: Duration) -> anyhow::Result<Response<Bytes>> {
    let response = send_for_start(request, timeout, MAX_BODY_BYTES + 1).await?;
    ensure!(
        response.body().len() <= MAX_BODY_BYTES,
        "the answer is over the limit of {MAX_BODY_BYTES} bytes"
    );
    Ok(response)
}

/// The response with the first `most_bytes` of its body. The rest is not read.
pub async fn send_for_start(
    request: RequestBuilder,
    timeout: Duration,
    most_bytes: usize,
) -> anyhow::Result<Response<Bytes>> {
    let exchange = async {
        let mut answer = request.send().await?;
        let mut body = Vec::new();
        while body.len() < most_bytes
            && let Some(chunk) = answer.chunk().await?
        {
            body.extend_from_slice(&chunk);
        }
        body.truncate(most_bytes);
        Ok(Response::from(answer).map(|_| Bytes::from(body)))
    };
    let answered = tokio::time::timeout(timeout, exchange)
        .await
        .context("no answer in time")?;
    Ok(answered.map_err(reqwest::Error::without_url)?)
}

/// The body, in the charset that the server named.
pub fn text(response: &Response<Bytes>) -> String {
    let kind = response
        .headers()
        .get(CONTENT_TYPE)
        .and_then(|kind| kind.to_str().ok())
        .unwrap_or_default();
    let labels = kind
        .split(';')
        .filter_map(|parameter| Some(parameter.split_once('=')?.1.trim().trim_matches('"')));
    match labels
        .filter_map(|label| Encoding::for_label(label.as_bytes()))
        .next()
    {
        Some(named) => named.decode(response.body()).0.into_owned(),
        None => config::decode_text(response.body()),
    }
}
