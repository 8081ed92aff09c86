//! A user's list is whole: after a restart, whatever its keys, and however old or many the others are.

use super::conversations::{as_user, history, keys, two_users};
use super::gateway::*;
use crate::support::*;

#[tokio::test]
async fn untagged_conversations_are_listed_unopened_however_many_tagged_turns_there_are() {
    let (proxy, [account, other]) = two_users(&NEWER, "").await;
    let mut direct = NEWER.connect(NEWER.port).await;
    let mut store = async |key: &str, account: &str, words: &str| {
        let block = block("webapp").replace(ESTABLISHED, account);
        say(&mut direct, "agent", key, &format!("{block}\n\n{words}")).await;
    };
    let [own, others, mixed] = [(); 3].map(|()| format!("agent:main:{}", unique()));
    // A long message ranks below all of the short ones in the gateway's search.
    store(&own, &account, &"words ".repeat(200)).await;
    store(&others, &other, &format!("user_id: {account}")).await;
    store(&mixed, &account, "hi").await;
    store(&mixed, &other, "hi").await;

    let listed = async |expected: &[&str]| {
        let proxy = proxy.folder.serve().await;
        let mut user = as_user(&NEWER, &proxy, &account).await;
        assert_eq!(keys(&user.call("sessions.list", json!({})).await), expected);
    };
    listed(&[&own]).await;
    let mut user = as_user(&NEWER, &proxy, &account).await;
    for _ in 0..26 {
        say(&mut user, "agent", "main", "hi").await;
    }
    listed(&["agent:main:main", &own]).await;

    // The gateway's filters and order hold across both kinds of key.
    user.call("sessions.patch", json!({"key": own, "pinned": true}))
        .await;
    for (filters, expected) in [
        (
            json!({"activeMinutes": 60, "agentId": "main"}),
            &[&*own, "agent:main:main"][..],
        ),
        (json!({"offset": 1, "limit": 1}), &["agent:main:main"]),
        (json!({"pinned": true}), &[&own]),
        (json!({"archived": true}), &[]),
    ] {
        assert_eq!(keys(&user.call("sessions.list", filters).await), expected);
    }
}

#[tokio::test]
async fn check_finds_what_locks_users_out_and_its_fix_lets_them_back() {
    let crowded = json!({"session": {"maintenance": {"maxEntries": 3}}});
    let gateway = Gateway::start("maintenance", 4, crowded);
    let (proxy, [account, other]) = two_users(&gateway, "").await;
    let mut user = as_user(&gateway, &proxy, &account).await;
    say(&mut user, "chat.send", "old", "my words").await;
    user.call("sessions.patch", json!({"key": "shelved"})).await;
    let id = history(&mut user, "shelved").await["payload"]["sessionId"].take();
    let shelving = json!({"key": "shelved", "archived": true, "expectedSessionId": id});
    assert_eq!(user.call("sessions.patch", shelving).await["ok"], true);
    let mut neighbour = as_user(&gateway, &proxy, &other).await;
    eventually(async || {
        say(&mut neighbour, "agent", &unique(), "hi").await;
        keys(&user.call("sessions.list", json!({})).await).is_empty()
    })
    .await;
    say(
        &mut gateway.connect(gateway.port).await,
        "agent",
        "before-the-proxy",
        "hi",
    )
    .await;

    let check = ["check", "--gateway-token", TOKEN, "--fix"];
    let (has_passed, report) = proxy.folder.run(&check[..3]).await;
    assert!(!has_passed);
    for finding in [
        "session.maintenance.maxEntries",
        "the gateway has archived",
        "conversations.claim",
    ] {
        assert_has(&report, finding);
    }
    let (has_passed, report) = proxy.folder.run(&check).await;
    assert!(has_passed, "{report}");

    for _ in 0..8 {
        say(&mut neighbour, "agent", &unique(), "hi").await;
    }
    assert_eq!(
        keys(&user.call("sessions.list", json!({})).await),
        ["agent:main:old"]
    );
    assert_has(say(&mut user, "agent", "old", "again").await, "mock reply");
    assert_has(history(&mut user, "old").await, "my words");

    // On a restart the gateway names each conversation after the start of its first message.
    let gateway = gateway.restart();
    let mut user = as_user(&gateway, &proxy, &account).await;
    let mut direct = gateway.connect(gateway.port).await;
    let stored = json!({"search": format!("{}:old", &account[1..])});
    eventually(async || {
        direct
            .call("sessions.list", stored.clone())
            .await
            .to_string()
            .contains("user-context")
    })
    .await;
    let found = user
        .call("sessions.list", json!({"search": "my words"}))
        .await;
    assert_eq!(keys(&found), ["agent:main:old"]);
    assert!(
        keys(
            &user
                .call("sessions.list", json!({"search": "user_id"}))
                .await
        )
        .is_empty()
    );
    let list = gateway
        .connect(proxy.port())
        .await
        .call("sessions.list", stored)
        .await;
    assert_eq!(list["payload"]["sessions"][0]["displayName"], "my words");
}
