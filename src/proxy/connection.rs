//! Serves one client's connection: TLS, and then HTTP until it closes or is upgraded.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Body, Client, IDLE_AFTER, Proxy, Stream, http};
use crate::protocol::refusal::Refusal;

/// What hyper may buffer for one connection, and so the largest head. The gateway takes half of this.
pub const HTTP_BUFFER: usize = 32 * 1024;

/// Has the kernel end the connection if its peer takes nothing for `stall`, so that no write needs a timer.
pub fn set_stall_timeout(tcp: &TcpStream, stall: Duration) {
    #[cfg(target_os = "linux")]
    rustix::net::sockopt::set_tcp_user_timeout(tcp, stall.as_millis().min(i32::MAX as u128) as u32)
        .ok();
}

/// Errors here are clients that left or never spoke HTTP, such as a bare TCP probe.
pub(super) async fn serve(proxy: Arc<Proxy>, tcp: TcpStream, client: Client) {
    let accepted = Instant::now();
    let setup = proxy.setup.load_full();
    let handshake = setup.config.limits.handshake;
    set_stall_timeout(&tcp, setup.config.limits.stall);
    tcp.set_nodelay(true).ok();
    let stream = match &setup.tls {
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
    drop(setup);

    let service = service_fn(|request| Box::pin(answer(proxy.clone(), client, request)));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(handshake)
        .max_buf_size(HTTP_BUFFER)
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
    proxy
        .shutdown
        .out_of_time
        .run_until_cancelled(connection)
        .await;
}

async fn answer(
    proxy: Arc<Proxy>,
    client: Client,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let connection = client.connection;
    // The path is left out, since it may hold a token or a person's name.
    tracing::debug!(connection, "an HTTP request came");
    let handled = if client.is_one_too_many {
        Err(Refusal::Busy)
    } else {
        http::handle(&proxy, client, request).await
    };
    let cause = handled.as_ref().err().map(Refusal::cause);
    let response = handled.unwrap_or_else(|refusal| http::refuse(&proxy, &refusal));
    tracing::debug!(
        connection,
        status = response.status().as_u16(),
        cause,
        "it was answered"
    );
    Ok(response)
}
