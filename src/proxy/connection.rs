//! Serves one client's connection: TLS, and then HTTP until it closes or is upgraded.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use proxy_core::protocol::refusal::Refusal;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};

use super::shared::{IDLE_AFTER, Proxy};
use super::{cors, http, response};
use crate::body::Body;
use crate::stream::{HTTP_BUFFER, MAX_HEADERS, Stream, set_stall_timeout};

#[derive(Clone, Copy)]
struct ClientConnection {
    /// The number by which the log knows it.
    connection: u64,
    address: IpAddr,
    /// It is past `limits.connections`, and will only be told so.
    is_one_too_many: bool,
}

pub fn accept(proxy: &Arc<Proxy>, tcp: TcpStream, address: IpAddr) {
    let connections = &proxy.shutdown.connections;
    let client = ClientConnection {
        connection: proxy.accepted.fetch_add(1, Ordering::Relaxed) + 1,
        address,
        is_one_too_many: connections.len() >= proxy.state.load().config.limits.connections,
    };
    let serving = serve(proxy.clone(), tcp, client);
    if client.is_one_too_many {
        // Long enough to say why, and no longer.
        tokio::spawn(timeout(Duration::from_secs(1), serving));
    } else {
        connections.spawn(serving);
    }
}

/// Errors here are clients that left or never spoke HTTP, such as a bare TCP probe.
async fn serve(proxy: Arc<Proxy>, tcp: TcpStream, client: ClientConnection) {
    let accepted = Instant::now();
    let state = proxy.state.load_full();
    let handshake = state.config.limits.handshake;
    set_stall_timeout(&tcp, state.config.limits.stall);
    tcp.set_nodelay(true).ok();
    let stream = match &state.tls {
        None => Stream::Left(tcp),
        Some(acceptor) => match Box::pin(timeout(handshake, acceptor.accept(tcp))).await {
            Ok(Ok(stream)) => Stream::Right(Box::new(stream.into())),
            Ok(Err(error)) => {
                tracing::debug!(connection = client.connection, %error, "a client's TLS handshake failed");
                return;
            }
            Err(_) => return,
        },
    };
    // A long-lived connection must not keep the database connections of old settings open.
    drop(state);

    let service = service_fn(|request| Box::pin(answer(proxy.clone(), client, request)));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(handshake)
        .max_buf_size(HTTP_BUFFER)
        .max_headers(MAX_HEADERS)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection.with_upgrades());
    let drained = async {
        proxy.shutdown.draining.cancelled().await;
        sleep_until(accepted + IDLE_AFTER).await;
    };
    tokio::select! {
        _ = &mut connection => return,
        () = drained => connection.as_mut().graceful_shutdown(),
    }
    let out_of_time = &proxy.shutdown.out_of_time;
    out_of_time.run_until_cancelled(connection).await;
}

async fn answer(
    proxy: Arc<Proxy>,
    client: ClientConnection,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let connection = client.connection;
    // The path is left out, since it may hold a token or a person's name.
    tracing::debug!(connection, "an HTTP request came");
    let origin = cors::origin(request.headers(), &proxy.state.load().config);
    let handled = if let Some(allowed) = origin.as_ref().and_then(|_| cors::preflight(&request)) {
        Ok(allowed)
    } else if client.is_one_too_many {
        Err(Refusal::Busy)
    } else {
        http::handle(&proxy, connection, client.address, request).await
    };
    let cause = handled.as_ref().err().map(Refusal::cause);
    let mut response = handled.unwrap_or_else(|refusal| response::refuse(&proxy, &refusal));
    if let Some(origin) = origin {
        cors::allow(response.headers_mut(), origin);
    }
    let status = response.status().as_u16();
    tracing::debug!(connection, status, cause, "it was answered");
    Ok(response)
}
