//! Requests that the proxy makes for itself: to the app's API, a chain's RPC, Discord, a collector.
//! No redirect is followed, and no error holds the URL, which may hold a key.

use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use hyper::header::CONTENT_TYPE;
use hyper::{HeaderMap, Method, Response};
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder};
use rustls::ClientConfig;
use url::{Host, Url};

use crate::body::{self, Prefix};
use crate::tls;

const USER_AGENT: &str = concat!("context-proxy/", env!("CARGO_PKG_VERSION"));
const MAX_BODY_BYTES: usize = 4 << 20;

static POOLED: Clients = Clients::keeping(usize::MAX);
static UNPOOLED: Clients = Clients::keeping(0);

struct Clients {
    max_idle: usize,
    direct: OnceLock<Client>,
    /// Follows `HTTPS_PROXY` and `NO_PROXY`.
    outward: OnceLock<Client>,
}

impl Clients {
    const fn keeping(max_idle: usize) -> Self {
        Self {
            max_idle,
            direct: OnceLock::new(),
            outward: OnceLock::new(),
        }
    }

    fn for_url(&self, url: &Url) -> &Client {
        static TLS: LazyLock<ClientConfig> = LazyLock::new(tls::public_client);
        let is_outward = url.scheme() == "https" && !is_loopback(url);
        let client = if is_outward {
            &self.outward
        } else {
            &self.direct
        };
        client.get_or_init(|| {
            let mut builder = Client::builder();
            if !is_outward {
                builder = builder.no_proxy();
            }
            builder
                .tls_backend_preconfigured(TLS.clone())
                .user_agent(USER_AGENT)
                .redirect(Policy::none())
                .pool_max_idle_per_host(self.max_idle)
                // Shorter than the five seconds after which Node closes an idle connection.
                .pool_idle_timeout(Duration::from_secs(4))
                .build()
                .expect("the settings are fixed")
        })
    }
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
    POOLED.for_url(url).request(method, url.clone())
}

/// The whole response. A body over 4 MiB is an error.
pub async fn send(request: RequestBuilder, timeout: Duration) -> anyhow::Result<Response<Bytes>> {
    let exchange = async { read(request.send().await?, MAX_BODY_BYTES).await };
    let answered = tokio::time::timeout(timeout, exchange).await;
    let response = answered
        .context("no answer in time")?
        .map_err(reqwest::Error::without_url)?;
    ensure!(
        !response.body().is_cut,
        "the answer is over the limit of {MAX_BODY_BYTES} bytes"
    );
    Ok(response.map(|body| body.bytes))
}

/// The response with the first `max_bytes` of its body.
///
/// A server may close an idle connection just as it is used again. The request is then sent once
/// more, on a new connection, since the other idle ones are as old.
pub async fn get(
    url: &Url,
    headers: HeaderMap,
    max_bytes: usize,
) -> reqwest::Result<Response<Prefix>> {
    let send = |clients: &Clients| {
        let request = clients.for_url(url).get(url.clone());
        request.headers(headers.clone()).send()
    };
    let exchange = async {
        let response = match send(&POOLED).await {
            Err(error) if error.is_request() && !error.is_connect() => send(&UNPOOLED).await,
            sent => sent,
        };
        read(response?, max_bytes).await
    };
    exchange.await.map_err(reqwest::Error::without_url)
}

/// For a request that may change something. It has a new connection, which no server is about to close.
pub async fn send_once(
    method: Method,
    url: &Url,
    headers: HeaderMap,
    body: &serde_json::Value,
    max_bytes: usize,
) -> reqwest::Result<Response<Prefix>> {
    let request = UNPOOLED.for_url(url).request(method, url.clone());
    let exchange =
        async { read(request.headers(headers).json(body).send().await?, max_bytes).await };
    exchange.await.map_err(reqwest::Error::without_url)
}

async fn read(response: reqwest::Response, max_bytes: usize) -> reqwest::Result<Response<Prefix>> {
    let (head, rest) = Response::<reqwest::Body>::from(response).into_parts();
    let prefix = body::read(rest, max_bytes).await?;
    Ok(Response::from_parts(head, prefix))
}

/// The charset that a response names, or else UTF-8.
pub fn encoding(headers: &HeaderMap) -> &'static Encoding {
    let kind = headers.get(CONTENT_TYPE);
    let kind = kind.and_then(|kind| kind.to_str().ok());
    let parameters = kind.unwrap_or_default().split(';');
    let mut labels = parameters.filter_map(|parameter| Some(parameter.split_once('=')?.1));
    let named =
        labels.find_map(|label| Encoding::for_label(label.trim().trim_matches('"').as_bytes()));
    named.unwrap_or(UTF_8)
}
