//! `deploy/examples/shop`, started by its own command and driven in Chromium.

use std::path::Path;

use super::clients::{chromium, node};
use super::gateway::PEERS;
use super::plugin::telegram::{Telegram, customer, direct};
use crate::support::daemon::{Daemon, free_port, tethered, wait_until};
use crate::support::*;

const START: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/examples/shop/start.js");

fn start(state: &Path, port: u16, telegram: &Telegram) -> Daemon {
    std::fs::remove_dir_all(state).ok();
    std::fs::create_dir_all(state).unwrap();
    let binaries = Path::new(env!("CARGO_BIN_EXE_context-proxy")).parent();
    let (binaries, path) = (binaries.unwrap().display(), std::env::var("PATH").unwrap());
    let mut command = tethered("node", "TERM");
    command.arg(START).env_clear();
    command.envs(["HOME", "TMPDIR", "STATE"].map(|name| (name, state)));
    command.envs([
        (
            "PATH",
            format!("{binaries}:{PEERS}/gateway-new/node_modules/.bin:{path}"),
        ),
        ("PORT", port.to_string()),
        ("TELEGRAM_TOKEN", "4242:x".into()),
        (
            "TELEGRAM_API",
            format!("http://127.0.0.1:{}", telegram.port),
        ),
    ]);
    let log = state.join("start.log");
    let shop = Daemon::start(&mut command, &log);
    let printed = || std::fs::read_to_string(&log).unwrap();
    wait_until(&log, || {
        printed().contains("is at") || printed().contains("has stopped")
    });
    assert_has(printed(), "on a scripted model");
    shop
}

#[tokio::test]
async fn two_customers_are_served_and_kept_apart() {
    let (state, port) = (
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("shop"),
        free_port(),
    );
    let telegram = Telegram::start();
    let _shop = start(&state, port, telegram);
    let (url, picture) = (format!("http://127.0.0.1:{port}"), state.join("shop.png"));
    let seen = node("shop", &[&chromium(), &url, picture.to_str().unwrap()]).await;

    assert_has(&seen["list"], "Order 2 (Cast-iron teapot): packing");
    assert_has(&seen["list"], "This is a scripted model");
    assert_eq!(seen["reloadedChats"], seen["chats"]);
    assert_lacks(&seen["chats"][0], "quokka");
    assert_lacks(&seen["chats"][1], "teapot");
    assert_has(&seen["echo"], "quokka <img src=x onerror=");
    assert_eq!(seen["elements"], 0);
    for bearer in seen["bearers"].as_array().unwrap() {
        assert_has(bearer, "Bearer eyJ");
    }

    assert_has(&seen["ownCancelled"], "Order 2 is cancelled");
    let refusal = "You have no order with that number.\n\n(This is a scripted model.)";
    assert_eq!(seen["othersCancelled"], refusal);
    assert_has(&seen["orders"][0], "teapot: cancelled");
    assert_has(&seen["orders"][1], "teapot: packing");

    assert_has(&seen["freeTurns"][1], "You wrote: fifth");
    assert_has(&seen["freeTurns"][2], "You have used today's messages");
    assert_has(&seen["paidTurn"], "You wrote: seventh");

    assert_has(&seen["exported"]["agent"]["conversations"], "quokka");
    assert_lacks(&seen["exported"], "seventh");
    assert_eq!(seen["chatOfNewAccount"], json!([]));
    assert_has(&seen["lastChat"], "seventh");
    let stored = state.join("openclaw");
    let find = async |words| node("find-words", &[stored.to_str().unwrap(), words]).await;
    assert_eq!(find("quokka").await, json!([]));
    assert_ne!(find("You wrote: seventh").await, json!([]));

    let sender = customer();
    let ask = async |text| telegram.ask(direct(&sender, text)).await;
    assert_has(ask("Where are my orders?").await, "Link this chat");
    assert_has(
        ask(seen["linkCommand"].as_str().unwrap()).await,
        "now linked",
    );
    assert_has(ask("Where are my orders?").await, "teapot): cancelled");
}
