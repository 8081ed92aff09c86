//! What the proxy and the plugin add to a turn on the real gateway, whose model answers at once.
//! Run it with `scripts/bench`.

#[path = "../common/mod.rs"]
mod common;
#[allow(
    dead_code,
    unused_imports,
    unused_macros,
    reason = "the tests use the rest"
)]
#[path = "../../tests/suite/live"]
mod live {
    pub mod gateway;
    pub mod model;
}
#[path = "../common/serve.rs"]
mod serve;
#[allow(
    dead_code,
    unused_imports,
    clippy::duplicate_mod,
    reason = "the tests use the rest"
)]
#[path = "../../tests/suite/support/mod.rs"]
mod support;

use std::path::Path;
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
/// Conversations with the plugin before any is measured, which would fill its caches.
const WARM_UP: usize = 500;
const ROUNDS: usize = 600;
const QUESTIONS: [&str; 3] = ["Where is it?", "Где мой «заказ»?", "我的《订单》呢？"];

struct Way {
    name: &'static str,
    port: u16,
    has_plugin: bool,
    times: Vec<f64>,
    cpu: Vec<f64>,
}

fn main() {
    let (folder, database) = (tempfile::tempdir().unwrap(), Postgres::new());
    database.add_account(&common::account(0), 150, 300);
    let plugin_port = free_port();
    let gateway = gateway_with_switch(&folder.path().join("plugin"), plugin_port);

    let settings = format!("database.url = '{}'\n", database.url("context_proxy"));
    let proxy = serve(folder.path(), gateway.port, &settings);
    let plugin =
        format!("{settings}plugin = {{ listen = '127.0.0.1:{plugin_port}', secret = '{SECRET}' }}");
    let plugins_proxy = serve(folder.path(), gateway.port, &plugin);
    let mut ways = [
        ("Directly", gateway.port, false),
        ("Through the proxy", proxy.0, false),
        ("Through the proxy, with the plugin", plugins_proxy.0, true),
    ]
    .map(|(name, port, has_plugin)| Way {
        name,
        port,
        has_plugin,
        times: Vec::new(),
        cpu: Vec::new(),
    });

    common::runtime().block_on(async {
        for round in 0..WARM_UP {
            take_turn(&gateway, &ways[2], round).await;
        }
        for round in 0..ROUNDS {
            // Each goes first in turn, so that drift in the machine favours none.
            for index in (0..3).map(|index| (index + round) % 3) {
                let (time, cpu) = take_turn(&gateway, &ways[index], round / 3).await;
                ways[index].times.push(time);
                ways[index].cpu.push(cpu);
            }
        }
    });
    report(&ways);
}

fn gateway_with_switch(folder: &Path, plugin_port: u16) -> Gateway {
    let printed = output(Command::new(&*PROXY).arg("plugin").arg(folder));
    std::fs::rename(folder.join("index.js"), folder.join("plugin.js")).unwrap();
    std::fs::write(folder.join("index.js"), include_str!("switch.js")).unwrap();
    let mut settings: Value = serde_json::from_str(&printed).unwrap();
    let config = json!({"url": format!("http://127.0.0.1:{plugin_port}"), "secret": SECRET});
    let plugins = json!({"allow": ["context-proxy", "memory-core"], "entries": {"context-proxy": {"config": config}}});
    merge(
        &mut settings,
        json!({"plugins": plugins, "memory": {"search": {"provider": "none"}}}),
    );
    // As `check --fix` has it. Otherwise the gateway would archive conversations during the turns.
    settings["session"] = json!({"maintenance": {"maxEntries": 100_000_000}});
    Gateway::start("bench-turns", 4, settings)
}

/// In a new conversation. Returns its time and the gateway's CPU, in milliseconds.
async fn take_turn(gateway: &Gateway, way: &Way, number: usize) -> (f64, f64) {
    let mut socket = gateway.connect(way.port).await;
    let switch = json!({"isOn": way.has_plugin});
    let switched = socket.call("bench.switch", switch).await;
    assert_eq!(switched["payload"]["hasBlocked"], false, "{switched}");

    let (account, marker) = (common::account(0), live::gateway::unique());
    let question = QUESTIONS[number % QUESTIONS.len()];
    let mut params = support::agent(&account, &format!("{marker} {question}"));
    params["sessionKey"] = session(&account).into();
    if way.port == gateway.port {
        params.as_object_mut().unwrap().remove("outboundHeaders");
    }
    let (cpu, started) = (usage::cpu_micros(gateway.pid()), Instant::now());
    support::assert_has(converse(&mut socket, "agent", params).await, "mock reply");
    let time = started.elapsed().as_secs_f64() * 1000.0;
    let cpu = (usage::cpu_micros(gateway.pid()) - cpu) / 1000.0;

    let request = MODEL.last();
    support::assert_has(&request, &marker);
    let has_block = |text: &Value| text.to_string().contains("trust_tier: established");
    assert_eq!(has_block(&request), way.port != gateway.port);
    assert_eq!(has_block(&request["messages"][0]), way.has_plugin);
    (time, cpu)
}

fn report(ways: &[Way; 3]) {
    println!(
        "| Median (quartiles) of {ROUNDS} turns | Time, ms | The gateway's CPU, ms |\n|---|---|---|"
    );
    let cell = |values: &[f64]| {
        let [median, low, high] = [50, 25, 75].map(|percent| percentile(values, percent));
        format!("{median:.0} ({low:.0}–{high:.0})")
    };
    for way in ways {
        println!(
            "| {} | {} | {} |",
            way.name,
            cell(&way.times),
            cell(&way.cpu)
        );
    }

    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let (without, with) = (&ways[1].cpu, &ways[2].cpu);
    let pairs = with.iter().zip(without);
    let added = Vec::from_iter(pairs.map(|(with, without)| with - without));
    let squares = Vec::from_iter(added.iter().map(|it| (it - mean(&added)).powi(2)));
    let margin = 1.96 * (mean(&squares) / (ROUNDS - 1) as f64).sqrt();
    let [middle, low, high] =
        [0.0, -margin, margin].map(|shift| 100.0 * (mean(&added) + shift) / mean(without));
    println!("The plugin adds {middle:.1}% to the mean CPU (95% interval: {low:.1} to {high:.1}).");

    // A few slow turns move a mean, and not this.
    let spread = (98.0 / (ROUNDS as f64).sqrt()).ceil() as usize;
    let [middle, low, high] = [50, 50 - spread, 50 + spread]
        .map(|percent| 100.0 * percentile(&added, percent) / percentile(without, 50));
    println!("It adds {middle:.1}% in the median pair (95% interval: {low:.1} to {high:.1}).");
}
