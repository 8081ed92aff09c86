//! What the proxy and the plugin add to a turn on the real gateway, whose model answers at once.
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

use std::process::Command;
use std::time::Instant;

use common::{PROXY, percentile, usage};
use live::gateway::{Gateway, converse, merge, session};
use live::model::MODEL;
use serde_json::{Value, json};
use serve::serve;
use support::daemon::{free_port, output};
use support::postgres::Postgres;

const SECRET: &str = "the-secret-that-the-plugin-and-the-proxy-share";
const WARM_UP: usize = 10;
const TURNS: usize = 100;

fn main() {
    let (folder, database, account) = (
        tempfile::tempdir().unwrap(),
        Postgres::new(),
        common::account(0),
    );
    database.add_account(&account, 150, 300);
    let settings = format!("database.url = '{}'\n", database.url("context_proxy"));

    // Both gateways have the settings that the plugin asks for, so that only the plugin differs.
    let plugin_port = free_port();
    let printed = output(
        Command::new(&*PROXY)
            .arg("plugin")
            .arg(folder.path().join("plugin")),
    );
    let mut with_plugin: Value = serde_json::from_str(&printed).unwrap();
    let config = json!({"url": format!("http://127.0.0.1:{plugin_port}"), "secret": SECRET});
    let plugins = json!({"allow": ["context-proxy", "memory-core"], "entries": {"context-proxy": {"config": config}}});
    merge(
        &mut with_plugin,
        json!({"plugins": plugins, "memory": {"search": {"provider": "none"}}}),
    );
    let mut without = with_plugin.clone();
    merge(
        &mut without,
        json!({"plugins": {"entries": {"context-proxy": {"enabled": false}}}}),
    );
    let (plain, guarded) = (
        Gateway::start("bench-plain", 4, without),
        Gateway::start("bench-plugin", 4, with_plugin),
    );

    let proxy = serve(folder.path(), plain.port, &settings);
    let plugin =
        format!("{settings}plugin = {{ listen = '127.0.0.1:{plugin_port}', secret = '{SECRET}' }}");
    let plugins_proxy = serve(folder.path(), guarded.port, &plugin);
    let ways = [
        ("Directly", &plain, plain.port),
        ("Through the proxy", &plain, proxy.0),
        (
            "Through the proxy, with the plugin",
            &guarded,
            plugins_proxy.0,
        ),
    ];

    let mut samples = [(); 3].map(|()| (Vec::new(), Vec::new()));
    common::runtime().block_on(async {
        for turn in 0..WARM_UP + TURNS {
            // Each goes first in turn, so that drift in the machine favours none.
            for way in (0..3).map(|way| (way + turn) % 3) {
                let (_, gateway, port) = ways[way];
                let mut socket = gateway.connect(port).await;
                let marker = format!("Question {turn} of {way}.");
                let mut params = support::agent(&account, &marker);
                params["sessionKey"] = session(&account).into();
                if port == gateway.port {
                    params.as_object_mut().unwrap().remove("outboundHeaders");
                }
                let (cpu, started) = (usage::cpu_micros(gateway.pid()), Instant::now());
                support::assert_has(converse(&mut socket, "agent", params).await, "mock reply");
                if turn >= WARM_UP {
                    samples[way]
                        .0
                        .push(started.elapsed().as_secs_f64() * 1000.0);
                    samples[way]
                        .1
                        .push((usage::cpu_micros(gateway.pid()) - cpu) / 1000.0);
                }
                let has_block = MODEL.all_with(&marker)[0]
                    .to_string()
                    .contains("trust_tier: established");
                assert_eq!(has_block, port != gateway.port);
            }
        }
    });

    println!(
        "| Median (quartiles) of {TURNS} turns | Time, ms | The gateway's CPU, ms |\n|---|---|---|"
    );
    for ((name, ..), (times, cpu)) in ways.iter().zip(&samples) {
        let cell = |values: &[f64]| {
            let [median, low, high] = [50, 25, 75].map(|percent| percentile(values, percent));
            format!("{median:.0} ({low:.0}–{high:.0})")
        };
        println!("| {name} | {} | {} |", cell(times), cell(cpu));
    }
}
