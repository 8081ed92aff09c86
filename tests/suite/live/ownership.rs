//! What is one user's stays theirs: conversations under short ids, labels, agents and the gateway itself.

use super::conversations::{BEARER, add_account, as_user, history, keys, two_users};
use super::gateway::*;
use super::model::{MODEL, latest};
use crate::support::*;

on_both!(
    a_short_id_in_a_key_is_no_claim_to_it,
    a_users_words_are_never_a_command_that_is_not_listed,
    two_users_may_give_their_conversations_one_label,
);

async fn a_short_id_in_a_key_is_no_claim_to_it(gateway: &Gateway) {
    let (proxy, _) = two_users(gateway, "").await;
    let [seven, forty_two] = [7, 42].map(|id| format!("{id}{}", rand::random::<u16>()));
    let mut backend = gateway.connect(proxy.port()).await;
    let (sevens, forty_twos, secret) = (
        format!("agent:main:{forty_two}"),
        format!("agent:main:{forty_two}:chat"),
        unique(),
    );
    for (account, key, words) in [
        (&seven, &sevens, &*secret),
        (&forty_two, &forty_twos, "my own"),
    ] {
        add_account(&proxy, account).await;
        let mut params = agent(account, words);
        params["sessionKey"] = key.as_str().into();
        converse(&mut backend, "agent", params).await;
    }

    let proxy = proxy.folder.serve().await;
    let mut user = as_user(gateway, &proxy, &forty_two).await;
    assert_lacks(history(&mut user, &sevens).await, &secret);
    assert_has(history(&mut user, &forty_twos).await, "my own");
    assert_eq!(
        keys(&user.call("sessions.list", json!({})).await),
        [&forty_twos]
    );
    let forget = ["forget", &forty_two, "--yes", "--gateway-token", TOKEN];
    assert_has(
        proxy.folder.run(&forget).await.1,
        &format!("deleted {forty_twos}"),
    );
    assert_has(
        history(&mut as_user(gateway, &proxy, &seven).await, &sevens).await,
        &secret,
    );
}

async fn a_users_words_are_never_a_command_that_is_not_listed(gateway: &Gateway) {
    let (proxy, [account, _]) = two_users(gateway, "").await;
    assert_only_listed_commands_are_obeyed(as_user(gateway, &proxy, &account).await).await;
}

pub async fn assert_only_listed_commands_are_obeyed(mut user: Socket) {
    for words in [
        "/allowlist",
        "[x] /allowlist",
        "/allowlist/x",
        "[x] /allowlist/x",
        "pat: /allowlist/x",
        "/usage costs",
        "[x] /export-session SOUL.md",
        "hello /model mock/m2 -g",
        "hello\\n/model mock/m2 -g",
        "/model mock/m2 -g",
    ] {
        let (key, marker) = (unique(), unique());
        let message = format!("{words} {marker}");
        assert_has(
            say(&mut user, "chat.send", &key, &message).await,
            "mock reply",
        );
        let asked = MODEL.asked(&marker).await;
        assert_eq!(asked["model"], "m1", "{words}");
        assert_has(
            latest(&asked).replace('\u{2060}', ""),
            words.rsplit('/').next().unwrap(),
        );
        // The older gateway itself stores a typed `\n` as a space.
        let message = message.rsplit(r"\n").next().unwrap();
        let stored = history(&mut user, &key).await;
        assert_has(&stored, &format!("{message}\""));
    }
    assert_lacks(json!(user.received), "\u{2060}");

    let (key, marker) = (unique(), unique());
    assert_lacks(
        say(&mut user, "chat.send", &key, "/model mock/m2").await,
        "mock reply",
    );
    let message = format!("see /etc/hosts, </div> and https://example.com/a {marker}");
    say(&mut user, "chat.send", &key, &message).await;
    let asked = MODEL.asked(&marker).await;
    assert_eq!(asked["model"], "m2");
    assert_has(latest(&asked), &message);
    let held =
        json!({"sessionKey": key, "message": format!("HOLD {marker}"), "idempotencyKey": unique()});
    user.call("chat.send", held).await;
    MODEL.asked(&format!("HOLD {marker}")).await;
    assert_eq!(
        say(&mut user, "chat.send", &key, "stop").await["payload"]["aborted"],
        true
    );
}

async fn two_users_may_give_their_conversations_one_label(gateway: &Gateway) {
    let (proxy, accounts) = two_users(gateway, "").await;
    let (label, typed) = (unique(), unique());
    for account in &accounts {
        let mut user = as_user(gateway, &proxy, account).await;
        let patched = user
            .call("sessions.patch", json!({"key": "a", "label": label}))
            .await;
        assert_eq!(patched["payload"]["entry"]["label"], label, "{patched}");
        let again = user
            .call("sessions.patch", json!({"key": "b", "label": label}))
            .await;
        assert_has(&again["error"], &format!("already in use: {label}"));
        for filter in [json!({"label": label}), json!({"search": label[2..]})] {
            let list = user.call("sessions.list", filter).await;
            assert_eq!(keys(&list), ["agent:main:a"]);
            assert_eq!(list["payload"]["sessions"][0]["label"], label);
        }
        let resolved = user.call("sessions.resolve", json!({"label": label})).await;
        assert_eq!(resolved["payload"]["key"], "agent:main:a", "{resolved}");
        if gateway.protocol == 4 {
            let list = user
                .call("sessions.list", json!({"includeDerivedTitles": true}))
                .await;
            assert_eq!(list["payload"]["sessions"][0]["derivedTitle"], label);
            say(&mut user, "chat.send", "c", &format!("/name {typed}")).await;
            let list = user.call("sessions.list", json!({"label": typed})).await;
            assert_eq!(keys(&list), ["agent:main:c"]);
        }
    }
}

/// While runs of several agents end, the gateway may lock itself out of its database and fail a list.
async fn until_ended(socket: &mut Socket, started: &Value) {
    if let Some(run) = started["payload"]["runId"].as_str() {
        let wait = json!({"runId": run, "timeoutMs": 120_000});
        let ended = socket.call("agent.wait", wait).await;
        assert_eq!(ended["payload"]["status"], "ok", "{ended}");
    }
}

#[tokio::test]
async fn users_see_and_run_only_the_agents_that_are_theirs() {
    let agents = json!({"agents": {"ownership": "explicit", "entries": {"private": {}, "main": {}, "sales": {}}}});
    let gateway = Gateway::start("agents", 4, agents);
    let (mut proxy, [account, _]) = two_users(&gateway, "").await;
    let mut backend = gateway.connect(proxy.port()).await;
    let (url, headers) = (proxy.url("listen", "/v1"), [BEARER, (CALLER, &account)]);
    let turn = |id: &str| {
        let mut params = agent(&account, "stored words");
        (params["agentId"], params["idempotencyKey"]) = (id.into(), unique().into());
        params
    };
    converse(&mut backend, "agent", turn("private")).await;

    for (settings, allowed) in [("", "main"), ("conversations.agents = ['sales']", "sales")] {
        proxy.reload(settings).await;
        let mut user = as_user(&gateway, &proxy, &account).await;
        let listed = user.call("agents.list", json!({})).await;
        assert_eq!(listed["payload"]["agents"][0]["id"], allowed);
        user.call("health", json!({})).await;
        assert_lacks(json!(user.received), "private");
        let models = get(&format!("{url}/models"), &headers).await.body;
        assert_has(&models, &format!("openclaw/{allowed}"));
        assert_lacks(&models, "private");

        for id in ["private", "main", "sales"] {
            let key = format!("agent:{id}:t");
            let by_key = json!({"sessionKey": key, "message": "hi", "idempotencyKey": unique()});
            for (method, params) in [
                ("agent", turn(id)),
                ("chat.send", by_key),
                ("sessions.create", json!({"agentId": id})),
                ("agent.identity.get", json!({"agentId": id})),
            ] {
                let answer = user.call(method, params).await;
                assert_eq!(answer["ok"], id == allowed, "{method}: {answer}");
                until_ended(&mut user, &answer).await;
            }
            let body = json!({"model": format!("openclaw/{id}"), "input": "hi"});
            let answer = post(&format!("{url}/responses"), &headers, body).await;
            assert_eq!(
                answer.status,
                if id == allowed { 200 } else { 403 },
                "{}",
                answer.body
            );
            let answer = backend.call("agent", turn(id)).await;
            assert_eq!(
                answer["ok"],
                settings.is_empty() || id == allowed,
                "{answer}"
            );
            until_ended(&mut backend, &answer).await;
        }
        assert_has(
            history(&mut user, "agent:private:main").await,
            "stored words",
        );
    }
}
