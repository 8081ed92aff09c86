//! A NAT between the proxy and a server on loopback: it counts what passes, and can forget its connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

pub struct Nat {
    pub port: u16,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    opened: AtomicUsize,
    closed: AtomicUsize,
    round_trips: AtomicUsize,
    /// The connections with a number below this pass nothing, and are told nothing.
    forgotten: AtomicUsize,
}

impl Nat {
    pub async fn before(server: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let counts = Arc::new(Counts::default());
        let nat = Self {
            port: listener.local_addr().unwrap().port(),
            counts: counts.clone(),
        };
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let counts = counts.clone();
                let number = counts.opened.fetch_add(1, Ordering::SeqCst);
                tokio::spawn(async move {
                    relay(client, server, number, &counts).await.ok();
                    counts.closed.fetch_add(1, Ordering::SeqCst);
                });
            }
        });
        nat
    }

    pub fn opened(&self) -> usize {
        self.counts.opened.load(Ordering::SeqCst)
    }

    pub fn closed(&self) -> usize {
        self.counts.closed.load(Ordering::SeqCst)
    }

    pub fn round_trips(&self) -> usize {
        self.counts.round_trips.load(Ordering::SeqCst)
    }

    pub fn forget(&self) {
        self.counts.forgotten.store(self.opened(), Ordering::SeqCst);
    }
}

async fn relay(
    mut client: TcpStream,
    server: u16,
    number: usize,
    counts: &Counts,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", server)).await?;
    let (mut up, mut down) = (vec![0; 65536], vec![0; 65536]);
    let mut is_answered = true;
    loop {
        let (bytes, receiver) = tokio::select! {
            length = client.read(&mut up) => {
                counts.round_trips.fetch_add(is_answered.into(), Ordering::SeqCst);
                is_answered = false;
                (&up[..length?], &mut server)
            }
            length = server.read(&mut down) => {
                is_answered = true;
                (&down[..length?], &mut client)
            }
        };
        if bytes.is_empty() {
            return Ok(());
        }
        if number >= counts.forgotten.load(Ordering::SeqCst) {
            receiver.write_all(bytes).await?;
        }
    }
}
