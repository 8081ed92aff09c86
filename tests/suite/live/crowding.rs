//! One user's many runs, beside another's.

use super::conversations::as_user;
use super::gateway::*;
use super::model::MODEL;
use crate::support::*;

async fn start_turn(client: &mut Socket, method: &str, key: &str, message: &str) -> Value {
    let turn = json!({"sessionKey": key, "message": message, "idempotencyKey": key});
    client.call(method, turn).await
}

async fn a_run_keeps_its_place_until_it_ends_whatever_its_socket_does(gateway: &Gateway) {
    let (proxy, database) = gateway.proxy("limits.runs_per_account = 2").await;
    database.add_account(NEW, 0, 0);
    let mut user = as_user(gateway, &proxy, ESTABLISHED).await;
    for method in ["agent", "chat.send", "agent", "chat.send"] {
        assert_has(say(&mut user, method, &unique(), "hi").await, "mock reply");
    }
    let held = [unique(), unique()];
    for key in &held {
        start_turn(&mut user, "chat.send", key, &format!("{key} HOLD")).await;
        MODEL.asked(key).await;
    }
    let repeat = format!("{} HOLD", held[0]);
    let repeated = start_turn(&mut user, "chat.send", &held[0], &repeat).await;
    assert_eq!(repeated["ok"], true, "{repeated}");

    drop(user);
    let mut user = as_user(gateway, &proxy, ESTABLISHED).await;
    let refused = start_turn(&mut user, "agent", &unique(), "hi").await;
    assert_has(&refused["error"]["message"], "limits.runs_per_account");
    assert_eq!(refused["error"]["retryable"], true);
    let token = format!("Bearer {TOKEN}");
    let (url, headers) = (
        proxy.url("listen", "/v1/chat/completions"),
        [("authorization", &*token), (CALLER, ESTABLISHED)],
    );
    let turn = json!({"model": "openclaw", "messages": [{"role": "user", "content": "hi"}]});
    assert_eq!(post(&url, &headers, &turn).await.status, 429);

    let mut neighbour = as_user(gateway, &proxy, NEW).await;
    assert_has(
        say(&mut neighbour, "agent", &unique(), "hi").await,
        "mock reply",
    );
    let mut backend = gateway.connect(proxy.port()).await;
    assert_has(
        converse(&mut backend, "agent", agent(ESTABLISHED, "hi")).await,
        "mock reply",
    );

    let release = format!("RELEASE {}", held[0]);
    say(&mut neighbour, "agent", &unique(), &release).await;
    eventually(async || post(&url, &headers, &turn).await.status == 200).await;
    assert_eq!(post(&url, &headers, &turn).await.status, 200);
    let release = format!("RELEASE {}", held[1]);
    say(&mut user, "agent", &unique(), &release).await;
}

on_both!(a_run_keeps_its_place_until_it_ends_whatever_its_socket_does);
