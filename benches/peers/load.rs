//! The loads, each bounded in count, and what is measured under them.

use std::process::Command;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio_rustls::TlsConnector;

use crate::common::client::{self, Client, agent, request};
use crate::common::daemon::output;
use crate::common::postgres::Postgres;
use crate::common::{account, percentile, usage};
use crate::contender::Contender;

pub const ACCOUNTS: usize = 64;
/// The account with a million receipts.
pub const HEAVY: usize = ACCOUNTS;

async fn sockets(contender: &Contender, count: usize, tls: Option<&TlsConnector>) -> Vec<Client> {
    stream::iter(0..count)
        .map(async |_| Client::connect(contender.port, tls).await.unwrap())
        .buffer_unordered(16)
        .collect()
        .await
}

async fn micros(work: impl Future<Output = ()>) -> f64 {
    let started = Instant::now();
    work.await;
    started.elapsed().as_secs_f64() * 1e6
}

/// Whether the gateway gets a true block, so that no contender is measured doing less than its job.
pub async fn adds_the_block(contender: &Contender) -> bool {
    let run = request("agent", &account(0), json!({"message": "hi", "frames": 0}));
    let answer = Client::connect(contender.port, None)
        .await
        .unwrap()
        .call(&run)
        .await
        .unwrap();
    answer.contains("trust_tier: established") && answer.contains("communication_style: direct")
}

/// KiB for each idle socket, at 2,000 and at 8,000, in a process that has served little else.
pub async fn idle_memory(contender: &Contender) -> [f64; 2] {
    let mut open = sockets(contender, 16, None).await;
    let before = contender.resident_kib();
    let mut each = [0.0; 2];
    for (at, total) in [2000, 8000].into_iter().enumerate() {
        open.extend(sockets(contender, total + 16 - open.len(), None).await);
        each[at] = (contender.resident_kib() - before) / total as f64;
    }
    each
}

/// CPU for each frame, while 200 sockets get 50 frames a second each.
pub async fn streaming(contender: &Contender, tls: Option<&TlsConnector>) -> f64 {
    let mut clients = sockets(contender, 200, tls).await;
    let run = request("agent", &account(0), json!({"message": "hi", "frames": 50}));
    let each = cpu_for_a_frame(contender, &mut clients, &vec![run; 200]).await;
    assert!(clients.iter().all(|client| client.events == 50));
    each
}

/// The same for the sockets of 200 users, each of which is sent everyone's frames.
pub async fn broadcasting(contender: &Contender, users: &[&str], is_confined: bool) -> f64 {
    let connect = async |user: &&str| Client::of(contender.port, Some(user)).await.unwrap();
    let mut clients: Vec<_> = stream::iter(users)
        .map(connect)
        .buffered(16)
        .collect()
        .await;
    let run = |user: &&str| {
        request(
            "agent",
            user,
            json!({"message": "hi", "extraSystemPrompt": "50/200"}),
        )
    };
    let each = cpu_for_a_frame(
        contender,
        &mut clients,
        &Vec::from_iter(users.iter().map(run)),
    )
    .await;
    let foreign = if is_confined { 0 } else { 49 };
    assert!(
        clients
            .iter()
            .all(|client| (client.events, client.foreign_events) == (foreign + 1, foreign))
    );
    each
}

async fn cpu_for_a_frame(contender: &Contender, clients: &mut [Client], runs: &[String]) -> f64 {
    let streams = join_all(clients.iter_mut().enumerate().map(async |(at, client)| {
        tokio::time::sleep(Duration::from_micros(100 * at as u64)).await;
        client.run(&runs[at]).await;
    }));
    // Most of one second, so that starting the runs is not counted.
    let sampling = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let (cpu, started) = (contender.cpu_micros(), Instant::now());
        tokio::time::sleep(Duration::from_millis(700)).await;
        (contender.cpu_micros() - cpu) / (started.elapsed().as_secs_f64() * 200.0 * 50.0)
    };
    tokio::join!(streams, sampling).1
}

/// The median round trip on a warm socket for each account, taking them in turn.
pub async fn round_trips(contender: &Contender, accounts: &[usize], count: usize) -> Vec<f64> {
    let mut client = Client::connect(contender.port, None).await.unwrap();
    let runs: Vec<_> = accounts
        .iter()
        .map(|number| agent(&account(*number)))
        .collect();
    let mut times = vec![Vec::new(); runs.len()];
    for _ in 0..count {
        for (run, times) in runs.iter().zip(&mut times) {
            times.push(micros(client.run(run)).await);
        }
    }
    times
        .iter()
        .map(|times| percentile(&times[count / 5..], 50))
        .collect()
}

/// The median of the proxy's own query, prepared, from pgbench.
pub fn pgbench(database: &Postgres) -> f64 {
    let query = "SELECT a.id, a.created_at, o.*,
        coalesce((SELECT nullif(count(*), 0)
                  FROM (SELECT FROM charge_receipts r WHERE r.billing_account_id BETWEEN a.id AND a.id
                        ORDER BY r.billing_account_id LIMIT 100) AS counted),
                 CASE WHEN CAST(query_to_xml('SELECT FROM charge_receipts LIMIT 1', false, true, '') AS text) <> '' THEN 0 END)
        FROM billing_accounts a
             LEFT JOIN LATERAL (SELECT u.id, u.wallet_address, u.communication_style, u.name
                                FROM users u WHERE u.id = a.owner_user_id LIMIT 1) AS o ON true
        WHERE a.id = :account;";
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("query.sql"), query).unwrap();
    let mut command = Command::new("pgbench");
    command.args([
        "-n",
        "-l",
        "-M",
        "prepared",
        "-t",
        "500",
        "-f",
        "query.sql",
        "-D",
        &format!("account={}", account(0)),
    ]);
    output(
        command
            .arg(database.url("context_proxy"))
            .current_dir(&folder),
    );
    let log = std::fs::read_dir(&folder)
        .unwrap()
        .flatten()
        .find(|file| file.file_name() != "query.sql")
        .unwrap();
    let log = std::fs::read_to_string(log.path()).unwrap();
    percentile(
        &log.lines()
            .skip(100)
            .map(|line| line.split(' ').nth(2).unwrap().parse().unwrap())
            .collect::<Vec<_>>(),
        50,
    )
}

/// With 64 accounts sending at once: the contender's and the database's CPU for each run, and the
/// 99th percentile.
pub async fn all_at_once(contender: &Contender, database: &Postgres) -> [f64; 3] {
    const RUNS: usize = 50;
    let cpu = || {
        [
            contender.cpu_micros(),
            usage::cpu_micros(database.server.as_ref().unwrap().pid()),
        ]
    };
    let mut clients = sockets(contender, ACCOUNTS, None).await;
    let mut send = async |count: usize| {
        let each = clients
            .iter_mut()
            .enumerate()
            .map(async |(number, client)| {
                let (run, mut times) = (agent(&account(number)), Vec::new());
                for _ in 0..count {
                    times.push(micros(client.run(&run)).await);
                }
                times
            });
        join_all(each).await.concat()
    };
    send(15).await;
    let before = cpu();
    let times = send(RUNS).await;
    let after = cpu();
    let for_a_run = |at: usize| (after[at] - before[at]) / (ACCOUNTS * RUNS) as f64;
    [for_a_run(0), for_a_run(1), percentile(&times, 99)]
}

pub async fn whole_turn(contender: &Contender) -> f64 {
    let (account, mut times) = (account(0), Vec::new());
    for _ in 0..60 {
        times.push(
            micros(async {
                drop(
                    client::turn(contender.port, &account, &agent(&account), false)
                        .await
                        .unwrap(),
                )
            })
            .await,
        );
    }
    percentile(&times, 50)
}

fn large(sample: &str, megabytes: usize) -> String {
    let message = sample.repeat(megabytes * 1_000_000 / sample.len());
    request("agent", &account(0), json!({"message": message}))
}

/// Milliseconds of CPU for the whole of a message's way through the contender.
pub async fn large_message(contender: &Contender, sample: &str, megabytes: usize) -> f64 {
    let mut client = Client::connect(contender.port, None).await.unwrap();
    let run = large(sample, megabytes);
    client.run(&run).await;
    let (count, before) = (20 / megabytes, contender.cpu_micros());
    for _ in 0..count {
        client.run(&run).await;
    }
    (contender.cpu_micros() - before) / 1000.0 / count as f64
}

/// Resident MiB before and after 16 sockets each send 10 MB at once, and stay open.
pub async fn burst(contender: &Contender) -> [f64; 2] {
    let (mut clients, run) = (
        sockets(contender, 16, None).await,
        large("A plain sentence. ", 10),
    );
    let before = contender.resident_kib();
    join_all(clients.iter_mut().map(|client| client.run(&run))).await;
    tokio::time::sleep(Duration::from_secs(12)).await;
    [before, contender.resident_kib()].map(|kib| kib / 1024.0)
}

/// Messages of about 20 MB, each of a shape that is costly to scrub.
pub fn costly_messages() -> [(&'static str, String); 6] {
    const SIZE: usize = 20_000_000;
    let run = |params| request("agent", &account(0), params);
    let part = json!({"type": "text", "text": format!("<user{}", " word".repeat(60))});
    let headers: String = (0..SIZE / 14)
        .map(|number| format!(r#""h{number}":"v","#))
        .collect();
    let deep = (0..4).fold(
        "<user-context/>".to_owned() + &"x".repeat(SIZE),
        |inner, _| json!([inner]).to_string(),
    );
    [
        ("plain text", large("A plain sentence. ", 20)),
        ("`<`", large("<", 20)),
        ("forged tags", large("<user-context/>a", 20)),
        (
            "60,000 parts",
            run(json!({"message": "hi", "content": vec![part; 60_000]})),
        ),
        (
            "`outboundHeaders`",
            agent(&account(0)).replace(r#"ders":{"#, &format!(r#"ders":{{{headers}"#)),
        ),
        ("JSON in a string", run(json!({"message": deep}))),
    ]
}

/// The growth of a fresh process's peak memory over one message, in multiples of its size.
pub async fn peak_memory(contender: &Contender, message: &str) -> f64 {
    let mut client = Client::connect(contender.port, None).await.unwrap();
    client.run(&agent(&account(0))).await;
    let before = contender.resident_kib();
    client.call(message).await.unwrap();
    (contender.peak_resident_kib() - before) * 1024.0 / message.len() as f64
}
