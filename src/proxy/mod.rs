//! The proxy's edges: a client's connection, the gateway's, and the HTTP and WebSocket relays between.

mod body;
mod gateway;
mod headers;
mod http;
mod relay;
mod upgrade;

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

use crate::app::App;
use crate::protocol::refusal::Refusal;
pub use body::{Body, full, response};
pub use gateway::Gateway;

/// Boxed, so that a plain socket does not pay for the size of a TLS session.
pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// A connection that has been quiet for less than this may be about to start a turn.
const IDLE_AFTER: Duration = Duration::from_secs(5);

pub fn accept(app: &Arc<App>, tcp: TcpStream, peer: IpAddr) {
    if app.connections.len() < app.setup.load().config.limits.connections {
        app.connections.spawn(serve(app.clone(), tcp, peer, true));
    } else {
        // Long enough to say why, and no longer.
        tokio::spawn(timeout(
            Duration::from_secs(1),
            serve(app.clone(), tcp, peer, false),
        ));
    }
}

/// Errors here are clients that left or never spoke HTTP, such as a bare TCP probe, and are not logged.
async fn serve(app: Arc<App>, tcp: TcpStream, peer: IpAddr, has_room: bool) {
    let accepted = Instant::now();
    let (tls, handshake) = {
        let setup = app.setup.load();
        // The kernel ends a connection whose peer takes nothing, so no write needs a timer.
        #[cfg(target_os = "linux")]
        rustix::net::sockopt::set_tcp_user_timeout(
            &tcp,
            setup.config.limits.stall.as_millis().min(i32::MAX as u128) as u32,
        )
        .ok();
        (setup.tls.clone(), setup.config.limits.handshake)
    };
    tcp.set_nodelay(true).ok();
    let stream = match tls {
        None => Stream::Left(tcp),
        Some(acceptor) => match Box::pin(timeout(handshake, acceptor.accept(tcp))).await {
            Ok(Ok(stream)) => Stream::Right(Box::new(stream.into())),
            Ok(Err(error)) => return tracing::debug!(%error, "a client's TLS handshake failed"),
            Err(_) => return,
        },
    };
    let service = service_fn(|request| {
        let app = app.clone();
        Box::pin(async move {
            let handled = if has_room {
                http::handle(&app, peer, request).await
            } else {
                Err(Refusal::Busy)
            };
            Ok::<_, Infallible>(handled.unwrap_or_else(|refusal| http::refuse(&app, &refusal)))
        })
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(handshake)
        .preserve_header_case(true)
        .auto_date_header(false);
    let mut connection = pin!(
        builder
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
    );
    let drained = async {
        app.draining.cancelled().await;
        sleep_until(accepted + IDLE_AFTER).await;
    };
    tokio::select! {
        _ = &mut connection => return,
        () = drained => connection.as_mut().graceful_shutdown(),
    }
    app.out_of_time.run_until_cancelled(connection).await;
}
