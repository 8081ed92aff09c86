//! Each user has so many turns a day, and some have a fixed model.

use futures_util::future::join_all;

use super::telegram::{direct, stranger};
use super::*;

const USED_UP: &str = "That was all for today.";

/// The ledger outlives a test, so each has accounts of its own. One that starts with 3 has three turns,
/// and one with 9 has many and a fixed model. A sender whose id starts with 8 is a stranger.
async fn begin_with_allowance() -> Running {
    let mut running = begin("").await;
    let settings = format!(
        "database.url = '{}'
         database.query = \"SELECT $1::text AS account_id, \
            CASE left($1, 1) WHEN '3' THEN 3 WHEN '9' THEN 100 END AS turns_per_day, \
            CASE left($1, 1) WHEN '9' THEN 'mock/m2' WHEN '5' THEN 'nameless' END AS model \
            FROM (SELECT $1::text AS id) AS anyone WHERE id = $1 AND id NOT LIKE 'visitor%'\"
         tiers = [{{ name = 'all' }}]
         caller.on_unknown = 'anonymous'
         caller.resolve = {{ query = \"SELECT $1::text WHERE $1 NOT LIKE '8%'\", sources = ['telegram'] }}
         plugin = {{ listen = '127.0.0.1:{}', secret = '{SECRET}' }}
         allowance = {{ turns_per_day = 2, used_up = '{USED_UP}' }}",
        running.database.url("context_proxy"),
        *PORT
    );
    let reloaded = running.proxy.reload(&settings).await;
    assert_eq!(reloaded["message"], "reloaded", "{reloaded}");
    running
}

/// An account's id, and the sender who is linked to it.
fn user(first_digit: i64) -> (String, Value) {
    let sender = super::telegram::person(first_digit);
    (sender["id"].to_string(), sender)
}

/// The last words of a chat's turn. A plain reply follows an empty end.
async fn chat(client: &mut Socket, key: &str, message: &str) -> String {
    let turn = json!({"sessionKey": key, "message": message, "idempotencyKey": unique()});
    client.request("chat.send", turn.clone()).await;
    let is_end = |frame: &Value| {
        let event = &frame["payload"];
        event["runId"] == turn["idempotencyKey"]
            && event["state"] == "final"
            && event["message"].is_object()
    };
    client.until(is_end).await["payload"]["message"].to_string()
}

#[tokio::test]
async fn turns_are_counted_once_across_every_route() {
    let mut running = begin_with_allowance().await;
    let ((account, sender), (neighbour, _)) = (user(3), user(4));
    let mut client = GATEWAY.connect_as(running.proxy.port(), &account).await;
    let marker = unique();
    let spawning = format!(r#"CALL sessions_spawn {{"task": "{marker}"}}"#);
    let first = json!({"sessionKey": "a", "message": spawning, "idempotencyKey": unique()});
    converse(&mut client, "chat.send", first.clone()).await;
    asked_with(&marker, "A background task completed").await;
    assert_eq!(client.call("chat.send", first).await["ok"], true);
    assert_has(chat(&mut client, "b", "/status").await, "OpenClaw");
    assert_has(TELEGRAM.ask(direct(&sender, "/status")).await, "OpenClaw");
    assert_has(
        over_http(&running, &account, &[], "hi").await.body,
        "mock reply",
    );
    assert_has(
        TELEGRAM.ask(direct(&sender, "/new hello")).await,
        "mock reply",
    );

    let late = unique();
    let answer = over_http(&running, &account, &[], &late).await;
    assert_eq!(answer.json()["choices"][0]["message"]["content"], USED_UP);
    assert_eq!(TELEGRAM.ask(direct(&sender, &late)).await, USED_UP);
    assert_has(say(&mut client, "agent", "c", &late).await, USED_UP);
    for command in ["", "/btw", "/steer", "/new", "/compact"] {
        assert_has(
            chat(&mut client, "a", &format!("{command} {late}")).await,
            USED_UP,
        );
    }
    for creation in [
        json!({"message": late.repeat(200)}),
        json!({"titleSource": late}),
    ] {
        let key = client.call("sessions.create", creation).await["payload"]["key"].take();
        eventually(async || {
            let described = client.call("sessions.describe", json!({"key": key})).await;
            described["payload"]["session"]["displayName"]
                .to_string()
                .contains(&late)
        })
        .await;
    }
    assert_has(
        over_http(&running, &neighbour, &[], "hi").await.body,
        "mock reply",
    );
    assert!(MODEL.all_with(&late).is_empty());

    let line = running.proxy.logs(r#""cause":"used_up""#).await;
    assert_eq!(line["account"], account);
    let last_word = running.proxy.logs(r#""reason":"used_up""#).await;
    assert_eq!(last_word["run"], line["run"]);
    assert_lacks(system_prompt(&MODEL.all_with(&marker)[0]), "turns_per_day");
}

#[tokio::test]
async fn turns_at_once_do_not_overshoot_and_each_stranger_has_the_settings() {
    let running = begin_with_allowance().await;
    let visitors = [(); 2].map(|()| format!("visitor-{}", unique()));
    let callers = [&user(3).0, &user(4).0, &visitors[0], &visitors[1]];
    let served = callers.map(async |caller| {
        let answers = join_all((0..5).map(|_| over_http(&running, caller, &[], "hi"))).await;
        let count = |words| answers.iter().filter(|it| it.body.contains(words)).count();
        assert_eq!(count("mock reply") + count(USED_UP), 5);
        count("mock reply")
    });
    assert_eq!(join_all(served).await, [3, 2, 2, 2]);

    for sender in [stranger(), stranger()] {
        for reply in ["mock reply", "mock reply", USED_UP] {
            assert_eq!(TELEGRAM.ask(direct(&sender, "hi")).await, reply);
        }
    }
}

#[tokio::test]
async fn a_message_during_a_run_is_counted_and_its_refusal_leaves_that_run_whole() {
    let running = begin_with_allowance().await;
    for (mode, later) in [
        ("followup", ["more", "and more"]),
        ("followup", ["/steer more", "/steer and more"]),
        ("steer", ["more", "and more"]),
    ] {
        let (account, held) = (user(4).0, unique());
        let mut client = GATEWAY.connect_as(running.proxy.port(), &account).await;
        chat(&mut client, "a", &format!("/queue {mode}")).await;
        for message in [&format!("{held} HOLD"), later[0], later[1]] {
            let turn = json!({"sessionKey": "a", "message": message, "queueMode": "steer", "idempotencyKey": unique()});
            client.call("chat.send", turn).await;
            MODEL.asked(&held).await;
        }
        over_http(&running, &user(4).0, &[], &format!("RELEASE {held}")).await;
        client
            .until(|frame| frame.to_string().contains(USED_UP))
            .await;
        let history = client
            .call("chat.history", json!({"sessionKey": "a"}))
            .await;
        assert_has(&history, "at last");
        assert_lacks(&history, "run failed");
    }
}

#[tokio::test]
async fn an_accounts_model_is_fixed_whatever_it_asks_for() {
    let running = begin_with_allowance().await;
    let ((account, sender), marker) = (user(9), unique());
    let mut client = GATEWAY.connect_as(running.proxy.port(), &account).await;
    assert_has(chat(&mut client, "a", "/model mock/m1").await, "m1");
    assert_has(chat(&mut client, "a", &marker).await, "mock reply");
    assert_has(chat(&mut client, "a", "/btw what?").await, "so it is off");
    let task = json!({"task": format!("{marker}-task"), "model": "mock/m1"});
    say(
        &mut client,
        "agent",
        "b",
        &format!("CALL sessions_spawn {task}"),
    )
    .await;
    asked_with(&marker, "A background task completed").await;
    let (other, others_marker) = (user(4).0, unique());
    let asking = [("x-openclaw-model", "mock/m1")];
    tokio::join!(
        over_http(&running, &account, &asking, &marker),
        over_http(&running, &other, &[], &others_marker),
        TELEGRAM.ask(direct(&sender, &marker)),
    );
    let requests = MODEL.all_with(&marker);
    assert!(requests.len() >= 7);
    assert!(requests.iter().all(|request| request["model"] == "m2"));
    assert_eq!(MODEL.asked(&others_marker).await["model"], "m1");

    assert_lacks(TELEGRAM.sent_to(&sender), "Fallback");

    let refused = TELEGRAM.ask(direct(&user(5).1, "hi")).await;
    assert_has(refused, "is not written as PROVIDER/MODEL");
}
