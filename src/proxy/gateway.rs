//! Connects to the gateway.
//!
//! Every request has a connection of its own. Beside a model's turn that costs nothing, and no
//! request can meet a pooled connection just as the gateway closes it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::HOST;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::connection::{HTTP_BUFFER, set_stall_timeout};
use super::{Body, Stream};
use crate::{config, tls};

pub struct Gateway {
    /// `host:port`.
    pub authority: String,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    stall: Option<Duration>,
}

impl Gateway {
    pub fn new(settings: &config::GatewaySettings) -> anyhow::Result<Self> {
        let tls = settings.is_tls.then(|| {
            let client = tls::client(settings.ca.as_deref()).context("gateway.ca")?;
            let name = ServerName::try_from(settings.host.trim_matches(['[', ']']).to_owned())
                .context("gateway.url")?;
            anyhow::Ok((Arc::new(client).into(), name))
        });
        Ok(Self {
            authority: format!("{}:{}", settings.host, settings.port),
            tls: tls.transpose()?,
            stall: None,
        })
    }

    pub fn with_stall_timeout(self, stall: Duration) -> Self {
        Self {
            stall: Some(stall),
            ..self
        }
    }

    pub async fn connect(&self, timeout: Duration) -> anyhow::Result<Stream> {
        let connecting = async {
            let tcp = TcpStream::connect(&self.authority).await?;
            tcp.set_nodelay(true)?;
            if let Some(stall) = self.stall {
                set_stall_timeout(&tcp, stall);
            }
            Ok(match &self.tls {
                Some((connector, name)) => Stream::Right(Box::new(
                    Box::pin(connector.connect(name.clone(), tcp)).await?.into(),
                )),
                None => Stream::Left(tcp),
            })
        };
        tokio::time::timeout(timeout, connecting)
            .await
            .context("no connection in time")?
    }

    /// `timeout` covers the connection only: a run may take minutes to answer.
    pub async fn send(
        &self,
        mut request: Request<Body>,
        timeout: Duration,
    ) -> anyhow::Result<Response<Incoming>> {
        if !request.headers().contains_key(HOST) {
            request.headers_mut().insert(HOST, self.authority.parse()?);
        }
        let stream = TokioIo::new(self.connect(timeout).await?);
        let (mut sender, connection) = http1::Builder::new()
            .max_buf_size(2 * HTTP_BUFFER)
            .preserve_header_case(true)
            .handshake(stream)
            .await?;
        tokio::spawn(connection.with_upgrades());
        Ok(sender.send_request(request).await?)
    }
}
