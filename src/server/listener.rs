//! A listening socket that a new process can share while this one drains.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use crate::telemetry::hints;

/// For the admin and broker listeners, so that they cannot use up the descriptors that clients need.
const MAX_SIDE_CONNECTIONS: usize = 512;

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

/// A relayed socket takes two descriptors, and the usual soft limit is 1024.
pub fn raise_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).ok();
}

impl Listener {
    /// Any listener lets a later one share its port. Only one that `replaces` asks to.
    pub fn bind(setting: &str, address: SocketAddr, replaces: bool) -> anyhow::Result<Self> {
        let listen = || {
            let socket = match address {
                SocketAddr::V4(_) => TcpSocket::new_v4()?,
                SocketAddr::V6(_) => TcpSocket::new_v6()?,
            };
            socket.set_reuseaddr(true)?;
            // While the port is still to be chosen, this could choose one that is in use.
            socket.set_reuseport(replaces && address.port() != 0)?;
            socket.bind(address)?;
            socket.set_reuseport(true)?;
            std::io::Result::Ok(Self {
                address: socket.local_addr()?,
                socket: socket.listen(4096)?,
            })
        };
        listen().map_err(|error| {
            let advice = match error.kind() {
                ErrorKind::AddrInUse if !replaces => {
                    "; to take over from a running proxy, use `serve --replace`"
                }
                _ => "",
            };
            anyhow!("{setting}: cannot listen on {address}: {error}{advice}")
        })
    }

    pub async fn accept_until(
        self,
        stop: impl Future<Output = ()>,
        accepted: impl Fn(TcpStream, SocketAddr),
    ) {
        let mut stop = pin!(stop);
        loop {
            tokio::select! {
                () = &mut stop => break,
                next = self.socket.accept() => match next {
                    Ok((tcp, peer)) => accepted(tcp, peer),
                    Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        hints::log(hints::CANNOT_ACCEPT, Some(error.to_string()));
                        tokio::time::sleep(Duration::from_millis(50)).await;
                    }
                },
            }
        }
        // Closing would reset the connections that the kernel has already taken for this socket.
        let Ok(socket) = self.socket.into_std() else {
            return;
        };
        while let Ok((tcp, peer)) = socket.accept() {
            if tcp.set_nonblocking(true).is_ok()
                && let Ok(tcp) = TcpStream::from_std(tcp)
            {
                accepted(tcp, peer);
            }
        }
    }

    /// Answers plain HTTP for as long as the process lives.
    pub async fn serve(self, router: Router, header_timeout: Duration) {
        let permits = Arc::new(Semaphore::new(MAX_SIDE_CONNECTIONS));
        let accepted = |tcp: TcpStream, _| {
            let Ok(permit) = permits.clone().try_acquire_owned() else {
                return;
            };
            tcp.set_nodelay(true).ok();
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(header_timeout)
                .serve_connection(TokioIo::new(tcp), TowerToHyperService::new(router.clone()));
            tokio::spawn(async move {
                connection.await.ok();
                drop(permit);
            });
        };
        self.accept_until(std::future::pending(), accepted).await;
    }
}
