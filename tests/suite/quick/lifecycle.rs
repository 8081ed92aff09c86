//! Reloading, draining, and living through faults.

use rustix::process::Signal;
use tokio::net::TcpStream;

use crate::support::daemon::free_port;
use crate::support::*;

#[tokio::test]
async fn a_reload_reaches_open_sockets_and_a_bad_file_changes_nothing() {
    let (mut proxy, mut gateway) = start("").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    proxy
        .reload("trust.active = { interactions = 1, days = 0 }\nlisten = '127.0.0.1:1'")
        .await;
    assert_has(
        proxy.log(),
        r#"needs a restart to take effect","setting":"listen""#,
    );
    assert_has(pair.turn(NEW).await.unwrap(), "trust_tier: active");
    for (settings, why) in [
        ("trust.activ = 1", "trust.activ: unknown key"),
        (
            "database.query = 'SELECT $1 AS x'",
            "no column `account_id`",
        ),
        ("database.query = 'SELEC $1'", "syntax error"),
        (
            "database.query = 'SELECT creatd_at FROM users WHERE id = $1'",
            "no such column",
        ),
        ("database.url = 'sqlite:gone.db'", "cannot be reached"),
        (
            "segments = [{ name = 'a', file = 'gone.md', required = true }]",
            "gone.md",
        ),
    ] {
        assert_has(proxy.reload(settings).await, why);
        assert_has(pair.turn(NEW).await.unwrap(), "trust_tier: active");
    }
}

#[tokio::test]
async fn a_drain_closes_idle_sockets_and_waits_for_runs_and_streams() {
    let (mut proxy, mut gateway) = start("").await;
    let mut running = Pair::connect(&proxy, &mut gateway).await;
    let run = running.forward("agent", agent(NEW, "hi")).await.unwrap();
    running
        .answer(&run, json!({"runId": "a", "status": "accepted"}))
        .await;
    let mut chatting = Pair::connect(&proxy, &mut gateway).await;
    let chat = chatting
        .forward("chat.send", agent(NEW, "hi"))
        .await
        .unwrap();
    chatting
        .answer(&chat, json!({"runId": "c", "status": "started"}))
        .await;
    let url = proxy.url("listen", "/events");
    let (response, events) = tokio::join!(request("GET", &url, &[], ""), async {
        gateway.request().await.stream(200, &[])
    });
    let mut starting = Pair::open(&proxy, &mut gateway, "/").await;

    proxy.signal(Signal::TERM);
    proxy.logs("draining").await;
    assert_eq!(get(&proxy.url("admin", "/readyz"), &[]).await.status, 503);
    assert_eq!(get(&proxy.url("admin", "/livez"), &[]).await.status, 200);
    eventually(async || TcpStream::connect(proxy.address("listen")).await.is_err()).await;
    starting = starting.greet(json!({})).await;
    assert!(starting.turn(NEW).await.is_ok());
    // The others have been silent for longer than this one, so only their runs keep them open.
    assert_eq!(starting.client.close_code().await, 1001);

    assert_eq!(
        running
            .answer(&run, json!({"runId": "a", "status": "ok"}))
            .await["status"],
        "ok"
    );
    assert_eq!(running.client.close_code().await, 1001);
    chatting
        .gateway
        .send(r#"{"type":"event","event":"chat","payload":{"runId":"c","state":"final"}}"#)
        .await;
    assert_has(chatting.client.text().await, "final");
    assert_eq!(chatting.client.close_code().await, 1001);
    events.send("the end".into()).unwrap();
    drop((events, running, chatting, starting));
    assert_eq!(Answer::of(response).await.body, "the end");
    assert!(proxy.exit().await.success());
}

#[tokio::test]
async fn a_drain_ends_at_its_deadline() {
    let (mut proxy, mut gateway) = start("limits.drain = '100ms'").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    pair.forward("agent", agent(NEW, "never answered"))
        .await
        .unwrap();
    proxy.signal(Signal::TERM);
    assert_eq!(pair.client.close_code().await, 1001);
    assert!(proxy.exit().await.success());
}

#[tokio::test]
async fn a_new_process_takes_over_the_ports_while_the_old_one_drains() {
    let (mut old, mut gateway) = start("").await;
    let mut pair = Pair::connect(&old, &mut gateway).await;
    let run = pair.forward("agent", agent(NEW, "hi")).await.unwrap();
    old.folder.configure(&format!(
        "listen = '{}'\nadmin.listen = '{}'\nenrich = false",
        old.address("listen"),
        old.address("admin")
    ));
    let (has_started, error) = old.folder.run(&["serve"]).await;
    assert!(!has_started);
    assert_has(error, "--replace");
    let new = old.folder.serve_with(&[], &["serve", "--replace"]).await;
    old.signal(Signal::TERM);
    old.logs("draining").await;
    eventually(async || {
        Pair::connect(&new, &mut gateway)
            .await
            .run(in_thread(NEW, "hi"))
            .await
            .unwrap()
            == "hi"
    })
    .await;
    assert_eq!(
        pair.answer(&run, json!({"status": "ok"})).await["status"],
        "ok"
    );
}

#[tokio::test]
async fn it_starts_before_its_gateway_and_says_when_the_gateway_is_gone() {
    let port = free_port();
    let mut proxy = Folder::new(port, "").await.serve().await;
    assert_eq!(get(&proxy.url("admin", "/readyz"), &[]).await.status, 200);
    let answer = get(&proxy.url("listen", "/"), &[]).await;
    assert_eq!(
        (answer.status, &answer.json()["error"]["message"]),
        (502, &json!("context-proxy: the gateway cannot be reached"))
    );
    proxy.logs("gateway.url").await;

    let Pair {
        mut client,
        gateway,
    } = Pair::connect(&proxy, &mut StandIn::start_on(port, None).await).await;
    drop(gateway);
    assert_eq!(client.close_code().await, 1011);
}

#[tokio::test]
async fn running_out_of_descriptors_is_survived() {
    let mut gateway = StandIn::start().await;
    let mut proxy = Folder::new(gateway.port, "")
        .await
        .serve_under(&["sh", "-c", "ulimit -n 48 && exec \"$@\"", "sh"])
        .await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let mut crowd = Vec::new();
    for _ in 0..64 {
        crowd.push(TcpStream::connect(proxy.address("listen")).await.unwrap());
    }
    proxy.logs("cannot accept connections").await;
    assert!(pair.turn(NEW).await.is_ok());
    drop(crowd);
    eventually(async || Socket::open(proxy.port(), "/", &[]).await.is_ok()).await;
}

#[tokio::test]
async fn a_safes_owners_are_founders_and_a_failed_read_keeps_them() {
    let mut chain = StandIn::start().await;
    let safe = format!("0x{:040x}", 5);
    let (proxy, mut gateway) = start(&format!(
        "trust.safe = {{ rpc = 'http://127.0.0.1:{}/key', address = '{safe}', interval = '10ms' }}",
        chain.port
    ))
    .await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let mut read = chain.request().await;
    assert_eq!(
        read.json().await["params"][0],
        json!({"to": safe, "data": "0xa0e67e2b"})
    );
    assert_has(pair.turn(FOUNDER).await.unwrap(), "new_user");
    let readiness = async || get(&proxy.url("admin", "/readyz"), &[]).await.status;
    assert_eq!(readiness().await, 503);

    let owners = |count: u8, owner: u8| format!("0x{:064x}{count:064x}{owner:064x}", 32);
    for (result, tier) in [
        (owners(1, 0xaa), "founding"),
        ("0x".into(), "founding"),
        (owners(2, 0xbb), "founding"),
        (owners(1, 0xbb), "new_user"),
    ] {
        read.reply_json(200, json!({"result": result}));
        read = chain.request().await;
        assert_eq!(readiness().await, 200);
        assert_has(pair.turn(FOUNDER).await.unwrap(), tier);
    }
    assert_has(proxy.metrics().await, "safe_read_failures_total 2");
}
