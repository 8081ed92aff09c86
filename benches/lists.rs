//! What a user's list of four conversations costs on the real gateway, among few others and among many.
//! Run it with `scripts/bench`.

mod common;
#[allow(
    dead_code,
    unused_imports,
    unused_macros,
    reason = "the tests use the rest"
)]
#[path = "../tests/suite/live"]
mod live {
    pub mod gateway;
    pub mod model;
}
#[path = "common/serve.rs"]
mod serve;
#[allow(
    dead_code,
    unused_imports,
    clippy::duplicate_mod,
    reason = "the tests use the rest"
)]
#[path = "../tests/suite/support/mod.rs"]
mod support;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use common::percentile;
use live::gateway::{Gateway, say};
use serde_json::json;
use serve::serve;
use support::postgres::Postgres;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const ACCOUNT: &str = "7";
const LISTS: usize = 21;

/// A relay that counts the gateway's bytes. Returns its port.
async fn count_bytes(gateway: u16, count: Arc<AtomicUsize>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((proxy, _)) = listener.accept().await {
            let gateway = TcpStream::connect(("127.0.0.1", gateway)).await.unwrap();
            for tcp in [&proxy, &gateway] {
                tcp.set_nodelay(true).unwrap();
            }
            let (mut from_proxy, mut to_proxy) = proxy.into_split();
            let (mut from_gateway, mut to_gateway) = gateway.into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from_proxy, &mut to_gateway).await });
            let (count, mut buffer) = (count.clone(), vec![0; 65_536]);
            tokio::spawn(async move {
                while let Ok(size @ 1..) = from_gateway.read(&mut buffer).await {
                    count.fetch_add(size, Ordering::Relaxed);
                    to_proxy.write_all(&buffer[..size]).await.ok();
                }
            });
        }
    });
    port
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (folder, database) = (tempfile::tempdir().unwrap(), Postgres::new());
    database.add_account(ACCOUNT, 150, 300);
    let settings = format!("database.url = '{}'\n", database.url("context_proxy"));
    let roomy = json!({"session": {"maintenance": {"maxEntries": 100_000}}});
    let (gateway, bytes) = (Gateway::start("bench-lists", 4, roomy), Arc::default());
    let counted = count_bytes(gateway.port, Arc::clone(&bytes)).await;
    let (port, _proxy) = serve(folder.path(), counted, &settings);

    let mut user = gateway.connect_as(port, ACCOUNT).await;
    say(&mut user, "agent", "one", "hi").await;
    say(&mut user, "agent", "two", "hi").await;
    say(
        &mut user,
        "agent",
        "three",
        r#"CALL sessions_spawn {"task": "help"}"#,
    )
    .await;
    drop(user);

    println!("| Conversations | Read from the gateway, KB | Time, ms |\n|---|---|---|");
    let mut stored = 4;
    for total in [500, 5000] {
        let mut direct = gateway.connect(gateway.port).await;
        for number in stored..total {
            direct.received.clear();
            let key = format!("agent:main:u~{number}0:chat");
            assert_eq!(
                direct.call("sessions.patch", json!({"key": key})).await["ok"],
                true
            );
        }
        stored = total;
        let (mut user, mut sizes, mut times) = (
            gateway.connect_as(port, ACCOUNT).await,
            Vec::new(),
            Vec::new(),
        );
        for _ in 0..LISTS {
            let (before, started) = (bytes.load(Ordering::Relaxed), Instant::now());
            let list = user.call("sessions.list", json!({})).await;
            times.push(started.elapsed().as_secs_f64() * 1000.0);
            sizes.push((bytes.load(Ordering::Relaxed) - before) as f64 / 1000.0);
            assert_eq!(list["payload"]["count"], 4, "{list}");
        }
        let [size, time] = [sizes, times].map(|values| percentile(&values, 50));
        println!("| {total} | {size:.0} | {time:.0} |");
    }
}
