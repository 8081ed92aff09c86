//! On the real gateway, one user sends 30 turns at once, and another's turn is timed.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::common::postgres::Postgres;
use crate::common::{self, percentile};
use crate::live::gateway::{Gateway, say, unique};
use crate::serve::serve;
use crate::support::assert_has;

const ROUNDS: usize = 7;
const BURST: usize = 30;

pub fn run(database: &Postgres) {
    let folder = tempfile::tempdir().unwrap();
    let gateway = Gateway::start("soak-burst", 4, json!({}));
    let url = format!("database.url = '{}'\n", database.url("context_proxy"));
    let limited = serve(folder.path(), gateway.port, &url);
    let lifted = format!("{url}limits.runs_per_account = {BURST}");
    let lifted = serve(folder.path(), gateway.port, &lifted);
    let ways = [
        ("alone", limited.0, 0),
        ("beside a burst", limited.0, BURST),
        ("beside a burst, with the limit lifted", lifted.0, BURST),
    ];

    let mut seconds = ways.map(|_| Vec::new());
    common::runtime().block_on(async {
        for _ in 0..ROUNDS {
            for ((_, port, burst), seconds) in ways.iter().zip(&mut seconds) {
                seconds.push(neighbours_turn(&gateway, *port, *burst).await);
            }
        }
    });
    for ((name, ..), seconds) in ways.iter().zip(&seconds) {
        let [median, least, most] = [50, 0, 100].map(|percent| percentile(seconds, percent));
        println!("A user's turn {name}: {median:.1} s ({least:.1}–{most:.1})");
    }
    assert!(percentile(&seconds[1], 50) < percentile(&seconds[2], 50) / 2.0);
}

async fn neighbours_turn(gateway: &Gateway, port: u16, burst: usize) -> f64 {
    let mut busy = gateway.connect_as(port, &common::account(0)).await;
    let mut neighbour = gateway.connect_as(port, &common::account(1)).await;
    // The gateway goes on working for a while after a burst, and after its start.
    for _ in 0..10 {
        say(&mut neighbour, "agent", &unique(), "hi").await;
    }
    let mut ids = Vec::new();
    for _ in 0..burst {
        let turn = json!({"sessionKey": unique(), "message": "hi", "idempotencyKey": unique()});
        ids.push(busy.request("agent", turn).await);
    }
    // Time for the proxy to forward them all.
    tokio::time::sleep(Duration::from_millis(100)).await;

    let started = Instant::now();
    let reply = say(&mut neighbour, "agent", &unique(), "hi").await;
    let seconds = started.elapsed().as_secs_f64();
    assert_has(reply, "mock reply");
    for id in ids {
        busy.until(|frame| frame["id"] == id && frame["payload"]["status"] != "accepted")
            .await;
    }
    seconds
}
