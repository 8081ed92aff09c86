//! Requests that the proxy makes for itself: to a segment's URL, a chain's RPC, Discord, a collector.
//! No redirect is followed, and no error holds the URL, which may hold a key.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use encoding_rs::Encoding;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use hyper::http::request;
use hyper::{Method, Request, Response};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use crate::{config, tls};

const LARGEST_BODY: usize = 4 << 20;

static CLIENT: LazyLock<Client<HttpsConnector<HttpConnector>, Full<Bytes>>> = LazyLock::new(|| {
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(tls::public_client())
        .https_or_http()
        .enable_http1();
    // Shorter than the five seconds after which Node closes an idle connection.
    let idle = Duration::from_secs(4);
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(idle)
        .build(connector.build())
});

/// Credentials in the URL become Basic authentication.
pub fn request(method: Method, url: &Url) -> request::Builder {
    let target = format!(
        "{}://{}",
        url.scheme(),
        &url[Position::BeforeHost..Position::AfterQuery]
    );
    let request = Request::builder().method(method).uri(target);
    match &url[Position::BeforeUsername..Position::AfterPassword] {
        "" => request,
        credentials => {
            let credentials: Vec<u8> = percent_decode_str(credentials).collect();
            request.header(
                AUTHORIZATION,
                format!("Basic {}", STANDARD.encode(credentials)),
            )
        }
    }
}

pub fn with_json(
    request: request::Builder,
    body: &serde_json::Value,
) -> hyper::http::Result<Request<Bytes>> {
    request
        .header(CONTENT_TYPE, "application/json")
        .body(body.to_string().into())
}

pub async fn send(request: Request<Bytes>, timeout: Duration) -> anyhow::Result<Response<Bytes>> {
    let exchange = async {
        let (head, body) = CLIENT.request(request.map(Full::new)).await?.into_parts();
        let body = Limited::new(body, LARGEST_BODY)
            .collect()
            .await
            .map_err(|error| anyhow!(error))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    };
    tokio::time::timeout(timeout, exchange)
        .await
        .context("no answer in time")?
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
