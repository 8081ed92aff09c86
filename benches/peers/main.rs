//! The proxy beside nginx, HAProxy and a Node baseline, on loopback. Run it with `scripts/bench`.

#[path = "../common/mod.rs"]
mod common;
mod contender;
mod load;
mod report;

use std::sync::Arc;

use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use common::authority::{Authority, provider};
use common::postgres::Postgres;
use contender::{Contender, KINDS, Kind, Stage};
use report::Samples;

const FRAME: &str = "CPU for a streamed frame, µs";
const IDLE: [&str; 2] = ["Memory for an idle socket at 2,000, KiB", "Memory for an idle socket at 8,000, KiB"];
const TRIP: &str = "Round trip of a run, µs";
const QUERY: &str = "The look-up alone, in pgbench, µs";
const HEAVY_TRIP: &str = "Round trip with 1,000,000 receipts, µs";
const LIGHT_TRIP: &str = "Round trip with 150, taken in turn with it, µs";
const RUN: &str = "CPU with Postgres for a run, 64 at once, µs";

const TEXTS: [(&str, &str); 3] = [
    ("prose", "It was a bright day, and the user's context was never in doubt.\n"),
    ("code", "if (i < users.length && ctx.get<User>(\"id\") > 0) { return <Card user={u} />; }\n"),
    ("CJK", "これは《利用者》についての短い文章です。上下文由代理添加。\n"),
];

fn main() {
    let rounds = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(5);
    let database = Postgres::new();
    (0..load::ACCOUNTS).for_each(|number| database.add_account(&common::account(number), 150, 300));
    database.add_account(&common::account(load::HEAVY), 1_000_000, 300);
    database.sql("UPDATE users SET communication_style = 'direct, technical'");
    database.sql("VACUUM ANALYZE");
    database.sql("CHECKPOINT");

    let (folder, authority) = (tempfile::tempdir().unwrap(), Authority::new());
    let (certificate, key) = authority.issue(2099).pem();
    std::fs::write(folder.path().join("tls.pem"), certificate + &key).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(authority.der()).unwrap();
    let tls = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
    let tls = TlsConnector::from(Arc::new(tls.with_root_certificates(roots).with_no_client_auth()));
    let stage =
        Stage { folder: folder.path(), gateway: common::gateway::start(), database: &database.url("context_proxy") };

    let (runtime, mut samples) = (common::runtime(), Samples::default());
    for round in 0..rounds {
        eprintln!("round {} of {rounds}", round + 1);
        // Each goes first in turn, so that drift in the machine favours none.
        for kind in KINDS.into_iter().cycle().skip(round).take(KINDS.len()) {
            runtime.block_on(measure(kind, &stage, &database, &tls, &mut samples));
        }
    }
    println!("{}\n{}", samples.table(), verdicts(&samples));
    let chart = concat!(env!("CARGO_TARGET_TMPDIR"), "/performance.svg");
    std::fs::write(chart, samples.chart(&[FRAME, IDLE[1], TRIP])).unwrap();
    eprintln!("the chart is in {chart}");
}

async fn measure(kind: Kind, stage: &Stage<'_>, database: &Postgres, tls: &TlsConnector, samples: &mut Samples) {
    let mut record = |measure: &str, value: f64| samples.record(measure, kind, value);
    let contender = Contender::start(kind, stage, false);
    record(FRAME, load::streaming(&contender, None).await);
    record(TRIP, load::round_trips(&contender, &[0], 4000).await[0]);
    if kind == Kind::Proxy {
        record(QUERY, load::pgbench(database));
    }
    if kind.enriches() {
        let trips = load::round_trips(&contender, &[0, load::HEAVY], if kind == Kind::Node { 10 } else { 2000 }).await;
        record(HEAVY_TRIP, trips[1]);
        record(LIGHT_TRIP, trips[0]);
    }
    let [cpu, slowest] = load::all_at_once(&contender, database).await;
    if kind.enriches() {
        record(RUN, cpu);
    }
    record("99th percentile, 64 at once, ms", slowest / 1000.0);
    record("A whole turn on two fresh sockets, µs", load::whole_turn(&contender).await);
    if kind == Kind::Proxy {
        let [before, after] = load::burst(&contender).await;
        record("Memory before 16 messages of 10 MB at once, MiB", before);
        record("Memory 2 s after them, MiB", after);
        for ((name, sample), megabytes) in TEXTS.into_iter().flat_map(|text| [(text, 1), (text, 10)]) {
            record(
                &format!("Scrubbing {megabytes} MB of {name}, MB/s"),
                load::scrubbing(&contender, sample, megabytes).await,
            );
        }
    }
    drop(contender);
    if kind != Kind::Node {
        record(
            "CPU for a streamed frame over TLS, µs",
            load::streaming(&Contender::start(kind, stage, true), Some(tls)).await,
        );
    }
    let each = load::idle_memory(&Contender::start(kind, stage, false)).await;
    IDLE.into_iter().zip(each).for_each(|(measure, kib)| record(measure, kib));
}

fn verdicts(samples: &Samples) -> String {
    let ours = |measure| samples.median(measure, Kind::Proxy);
    let better = |measure| samples.median(measure, Kind::Nginx).min(samples.median(measure, Kind::Haproxy));
    let targets = [
        (FRAME, "the better relay", better(FRAME), 1.0),
        (IDLE[0], "the better relay", better(IDLE[0]), 1.0),
        (IDLE[1], "the better relay", better(IDLE[1]), 1.0),
        (TRIP, "the better relay plus pgbench", better(TRIP) + ours(QUERY), 1.15),
        (RUN, "Node", samples.median(RUN, Kind::Node), 0.4),
        (HEAVY_TRIP, "150 receipts", ours(LIGHT_TRIP), 1.2),
    ];
    let rows = targets.map(|(measure, against, reference, most)| {
        let (ratio, name) = (ours(measure) / reference, measure.rsplit_once(", ").unwrap().0);
        format!(
            "| {name} | {against} | {ratio:.2} | {most:.2} | {} |\n",
            if ratio <= most { "holds" } else { "missed" }
        )
    });
    format!("| Measure | Against | Ratio | Target | |\n|---|---|---|---|---|\n{}", rows.concat())
}
