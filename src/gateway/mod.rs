//! Connects to the gateway.
//!
//! Every request has a connection of its own. Beside a model's turn that costs nothing, and no
//! request can meet a pooled connection just as the gateway closes it.

pub mod client;
pub mod pages;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{HOST, UPGRADE};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::body::Body;
use crate::config::Config;
use crate::stream::{HTTP_BUFFER, MAX_HEADERS, Stream, set_stall_timeout};
use crate::tls;

pub struct Gateway {
    /// `host:port`.
    pub authority: String,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    stall: Duration,
    /// For the connection only: a run may take minutes to answer.
    timeout: Duration,
}

impl Gateway {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let settings = &config.gateway;
        let tls = settings.is_tls.then(|| {
            let client = tls::client(settings.ca.as_deref()).context("gateway.ca")?;
            let name = ServerName::try_from(settings.host.trim_matches(['[', ']']).to_owned())
                .context("gateway.url")?;
            anyhow::Ok((Arc::new(client).into(), name))
        });
        Ok(Self {
            authority: format!("{}:{}", settings.host, settings.port),
            tls: tls.transpose()?,
            stall: config.limits.stall,
            timeout: config.limits.handshake,
        })
    }

    pub async fn connect(&self) -> anyhow::Result<Stream> {
        let connecting = async {
            let tcp = TcpStream::connect(&self.authority).await?;
            tcp.set_nodelay(true)?;
            set_stall_timeout(&tcp, self.stall);
            Ok(match &self.tls {
                Some((connector, name)) => Stream::Right(Box::new(
                    Box::pin(connector.connect(name.clone(), tcp)).await?.into(),
                )),
                None => Stream::Left(tcp),
            })
        };
        tokio::time::timeout(self.timeout, connecting)
            .await
            .context("no connection in time")?
    }

    pub async fn send(&self, mut request: Request<Body>) -> anyhow::Result<Response<Incoming>> {
        if !request.headers().contains_key(HOST) {
            request.headers_mut().insert(HOST, self.authority.parse()?);
        }
        let stream = self.connect().await?;
        let is_upgrade = request.headers().contains_key(UPGRADE);
        if !is_upgrade {
            // Ending with a reset keeps the port out of TIME_WAIT, where a busy proxy would run out.
            match &stream {
                Stream::Left(tcp) => tcp.set_zero_linger()?,
                Stream::Right(tls) => tls.get_ref().0.set_zero_linger()?,
            }
        }
        let (mut sender, connection) = http1::Builder::new()
            .max_buf_size(2 * HTTP_BUFFER)
            .max_headers(MAX_HEADERS)
            .preserve_header_case(true)
            .handshake(TokioIo::new(stream))
            .await?;
        if is_upgrade {
            tokio::spawn(connection.with_upgrades());
        } else {
            tokio::spawn(connection.without_shutdown().map(drop));
        }
        Ok(sender.send_request(request).await?)
    }
}
