//! A TCP connection to a client or the gateway, with or without TLS.

use std::time::Duration;

use tokio::net::TcpStream;
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

/// Boxed, so that a plain socket does not pay for the size of a TLS session.
pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// What hyper may buffer for one connection, and so the largest head. The gateway takes half of this.
pub const HTTP_BUFFER: usize = 32 * 1024;

/// As many as Node takes.
pub const MAX_HEADERS: usize = 2000;

/// Has the kernel end the connection if its peer takes nothing for `stall`, so that no write needs a timer.
pub fn set_stall_timeout(tcp: &TcpStream, stall: Duration) {
    #[cfg(target_os = "linux")]
    rustix::net::sockopt::set_tcp_user_timeout(tcp, stall.as_millis().min(i32::MAX as u128) as u32)
        .ok();
}
