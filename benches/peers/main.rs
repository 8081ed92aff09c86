//! The proxy beside nginx, HAProxy and a Node baseline, on loopback. Run it with `scripts/bench`.

#[path = "../common/mod.rs"]
mod common;
mod contender;
mod load;
mod report;

use std::sync::Arc;

use common::authority::{Authority, provider};
use common::postgres::Postgres;
use contender::{Contender, KINDS, Kind, Stage};
use report::Samples;
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

const FRAME: &str = "CPU for a streamed frame, µs";
const BROADCAST: &str = "CPU for a frame when 200 users are each sent everyone's, µs";
const IDLE: [&str; 2] = [
    "Memory for an idle socket at 2,000, KiB",
    "Memory for an idle socket at 8,000, KiB",
];
const TRIP: &str = "Round trip of a run, µs";
const QUERY: &str = "The look-up alone, in pgbench, µs";
const HEAVY_TRIP: &str = "Round trip with 1,000,000 receipts, µs";
const LIGHT_TRIP: &str = "Round trip with 150 receipts, on the same socket, µs";
const RUN: &str = "CPU with Postgres for a run, 64 at once, among 10,000 accounts, µs";
const RUN_AMONG_FEW: &str = "CPU with Postgres for a run, 64 at once, among 65 accounts, µs";

const TEXTS: [(&str, &str); 3] = [
    (
        "prose",
        "It was a bright day, and the user's context was never in doubt.\n",
    ),
    (
        "code",
        "if (i < users.length && ctx.get<User>(\"id\") > 0) { return <Card user={u} />; }\n",
    ),
    (
        "CJK",
        "これは《利用者》についての短い文章です。上下文由代理添加。\n",
    ),
];

fn large_message(text: &str, megabytes: usize) -> String {
    format!("CPU for a message of {megabytes} MB of {text}, ms")
}

/// The 65 accounts that the loads use, and `idle` more. Postgres plans by the size of the tables.
fn database_with(idle: usize) -> Postgres {
    let database = Postgres::new();
    (0..load::ACCOUNTS).for_each(|number| database.add_account(&common::account(number), 150, 300));
    database.add_account(&common::account(load::HEAVY), 1_000_000, 300);
    database.sql(&format!(
        "INSERT INTO users (id) SELECT generate_series(1, {idle})"
    ));
    database.sql(&format!(
        "INSERT INTO billing_accounts SELECT gen_random_uuid(), generate_series(1, {idle})"
    ));
    database.sql("UPDATE users SET communication_style = 'direct, technical'");
    database.sql("VACUUM ANALYZE");
    database.sql("CHECKPOINT");
    database
}

fn main() {
    let rounds = std::env::args()
        .find_map(|argument| argument.parse().ok())
        .unwrap_or(5);
    let database = database_with(10_000);
    let small_database = database_with(0);

    let (folder, authority) = (tempfile::tempdir().unwrap(), Authority::new());
    let (certificate, key) = authority.issue(2099).pem();
    std::fs::write(folder.path().join("tls.pem"), certificate + &key).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(authority.der()).unwrap();
    let tls = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap();
    let tls = TlsConnector::from(Arc::new(
        tls.with_root_certificates(roots).with_no_client_auth(),
    ));
    let stage = Stage {
        folder: folder.path(),
        gateway: common::gateway::start(),
        database: &database.url("context_proxy"),
    };

    let (runtime, mut samples) = (common::runtime(), Samples::default());
    // Opening 8,000 sockets leaves the kernel busy for a while, so the timed loads all come first.
    for phase in [Phase::Timed, Phase::Bulk] {
        for round in 0..rounds {
            eprintln!("{phase:?} loads, round {} of {rounds}", round + 1);
            // Each goes first in turn, so that drift in the machine favours none.
            let mut kinds = KINDS;
            kinds.rotate_left(round % KINDS.len());
            match phase {
                Phase::Timed => {
                    runtime.block_on(timed(kinds, &stage, &database, &tls, &mut samples));
                    runtime.block_on(against_node(kinds, &stage, &small_database, &mut samples));
                }
                Phase::Bulk => runtime.block_on(bulk(kinds, &stage, &mut samples)),
            }
        }
    }
    println!("{}\n{}", samples.table(), verdicts(&samples));
    let chart = concat!(env!("CARGO_TARGET_TMPDIR"), "/performance.svg");
    std::fs::write(chart, samples.chart(&[FRAME, IDLE[1], TRIP])).unwrap();
    eprintln!("the chart is in {chart}");
}

#[derive(Debug)]
enum Phase {
    Timed,
    Bulk,
}

/// A shared machine's speed drifts within seconds, so the contenders take turns in short slices, and
/// a round's figure is the median of its slices.
async fn timed(
    kinds: [Kind; 4],
    stage: &Stage<'_>,
    database: &Postgres,
    tls: &TlsConnector,
    samples: &mut Samples,
) {
    let plain = kinds.map(|kind| (kind, Contender::start(kind, stage, false)));
    let relays = kinds.into_iter().filter(|kind| *kind != Kind::Node);
    let secure: Vec<_> = relays
        .map(|kind| (kind, Contender::start(kind, stage, true)))
        .collect();
    for (kind, contender) in &plain {
        assert_eq!(
            load::adds_the_block(contender).await,
            kind.enriches(),
            "{}",
            kind.name()
        );
    }
    let mut slices = Samples::default();
    for _ in 0..5 {
        for (kind, contender) in &plain {
            slices.record(FRAME, *kind, load::streaming(contender, None).await);
        }
    }
    let users =
        database.sql("SELECT id FROM billing_accounts WHERE id NOT LIKE '00000000-%' LIMIT 200");
    let users: Vec<&str> = users.lines().collect();
    for _ in 0..5 {
        for (kind, contender) in plain.iter().filter(|(kind, _)| *kind != Kind::Node) {
            let each = load::broadcasting(contender, &users, *kind == Kind::Proxy).await;
            slices.record(BROADCAST, *kind, each);
        }
    }
    for (kind, contender) in &secure {
        slices.record(
            "CPU for a streamed frame over TLS, µs",
            *kind,
            load::streaming(contender, Some(tls)).await,
        );
    }
    for _ in 0..9 {
        for (kind, contender) in &plain {
            slices.record(
                TRIP,
                *kind,
                load::round_trips(contender, &[0], 500).await[0],
            );
        }
        slices.record(QUERY, Kind::Proxy, load::pgbench(database));
    }
    for (kind, contender) in plain.iter().filter(|(kind, _)| kind.enriches()) {
        let trips = load::round_trips(
            contender,
            &[0, load::HEAVY],
            if *kind == Kind::Node { 10 } else { 1000 },
        )
        .await;
        slices.record(HEAVY_TRIP, *kind, trips[1]);
        slices.record(LIGHT_TRIP, *kind, trips[0]);
    }
    for _ in 0..5 {
        for (kind, contender) in &plain {
            let [own, postgres, slowest] = load::all_at_once(contender, database).await;
            if kind.enriches() {
                slices.record(RUN, *kind, own + postgres);
                slices.record("Its own share of that, µs", *kind, own);
                slices.record("Postgres's share of that, µs", *kind, postgres);
            }
            slices.record("99th percentile, 64 at once, ms", *kind, slowest / 1000.0);
            slices.record(
                "A whole turn on two fresh sockets, µs",
                *kind,
                load::whole_turn(contender).await,
            );
        }
    }
    samples.add_medians_of(&slices);
}

/// Large messages, and runs on small tables, for the two contenders that enrich.
async fn against_node(
    kinds: [Kind; 4],
    stage: &Stage<'_>,
    database: &Postgres,
    samples: &mut Samples,
) {
    let stage = Stage {
        database: &database.url("context_proxy"),
        ..*stage
    };
    let enriching = kinds.into_iter().filter(|kind| kind.enriches());
    let both: Vec<_> = enriching
        .map(|kind| (kind, Contender::start(kind, &stage, false)))
        .collect();
    let mut slices = Samples::default();
    for _ in 0..5 {
        for (kind, contender) in &both {
            let [own, postgres, _] = load::all_at_once(contender, database).await;
            slices.record(RUN_AMONG_FEW, *kind, own + postgres);
        }
    }
    for (name, sample) in TEXTS.repeat(3) {
        for (kind, contender) in &both {
            slices.record(
                &large_message(name, 1),
                *kind,
                load::large_message(contender, sample, 1).await,
            );
        }
    }
    samples.add_medians_of(&slices);
}

async fn bulk(kinds: [Kind; 4], stage: &Stage<'_>, samples: &mut Samples) {
    for kind in kinds {
        let each = load::idle_memory(&Contender::start(kind, stage, false)).await;
        IDLE.into_iter()
            .zip(each)
            .for_each(|(measure, kib)| samples.record(measure, kind, kib));
    }
    let proxy = Contender::start(Kind::Proxy, stage, false);
    let mut record = |measure: &str, value: f64| samples.record(measure, Kind::Proxy, value);
    let [before, after] = load::burst(&proxy).await;
    record("Memory before 16 messages of 10 MB at once, MiB", before);
    record("Memory 12 s after them, MiB", after);
    for (shape, message) in load::costly_messages() {
        let fresh = Contender::start(Kind::Proxy, stage, false);
        record(
            &format!("Peak memory for 20 MB of {shape}, times its size"),
            load::peak_memory(&fresh, &message).await,
        );
    }
    let (name, sample) = TEXTS[2];
    let after_a_redirect = format!(
        "ls < /tmp x {}",
        sample.repeat(10_000_000 / sample.len() - 1)
    );
    record(
        &large_message(&format!("{name} after `ls < /tmp x`"), 10),
        load::large_message(&proxy, &after_a_redirect, 10).await,
    );
    for (name, sample) in TEXTS {
        record(
            &large_message(name, 10),
            load::large_message(&proxy, sample, 10).await,
        );
    }
}

fn verdicts(samples: &Samples) -> String {
    let large = TEXTS.map(|(name, _)| large_message(name, 1));
    let node = |measure: &str| samples.median(measure, Kind::Node);
    let ours = |measure: &str| samples.median(measure, Kind::Proxy);
    let better = |measure| {
        samples
            .median(measure, Kind::Nginx)
            .min(samples.median(measure, Kind::Haproxy))
    };
    let targets = [
        (&*large[0], "Node", node(&large[0]), 0.4),
        (&*large[1], "Node", node(&large[1]), 0.4),
        (&*large[2], "Node", node(&large[2]), 0.4),
        (RUN_AMONG_FEW, "Node", node(RUN_AMONG_FEW), 0.75),
        (RUN, "Node", node(RUN), 0.75),
        (FRAME, "the better relay", better(FRAME), 1.25),
        (BROADCAST, "the better relay", better(BROADCAST), 0.8),
        (IDLE[0], "the better relay", better(IDLE[0]), 0.3),
        (IDLE[1], "the better relay", better(IDLE[1]), 0.3),
        (
            TRIP,
            "the better relay plus pgbench",
            better(TRIP) + ours(QUERY),
            1.6,
        ),
        (HEAVY_TRIP, "150 receipts", ours(LIGHT_TRIP), 1.2),
    ];
    let rows = targets.map(|(measure, against, reference, most)| {
        let (ratio, name) = (
            ours(measure) / reference,
            measure.rsplit_once(", ").unwrap().0,
        );
        format!(
            "| {name} | {against} | {ratio:.2} | {most:.2} | {} |\n",
            if ratio <= most { "holds" } else { "missed" }
        )
    });
    format!(
        "| Measure | Against | Ratio | Target | |\n|---|---|---|---|---|\n{}",
        rows.concat()
    )
}
