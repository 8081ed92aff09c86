//! The instructions, segments and the broker, on real gateways.

use super::gateway::*;
use super::model::{MODEL, latest};
use crate::support::daemon::free_port;
use crate::support::postgres::Postgres;
use crate::support::*;

on_both!(
    an_edited_file_reaches_the_model_once_and_again_after_a_restart,
    with_a_history_the_block_stands_where_the_instructions_say,
);

async fn with_a_history_the_block_stands_where_the_instructions_say(gateway: &Gateway) {
    const CURRENT: &str = "[Current message - respond to this]";
    let (proxy, _database) = gateway.proxy(STOCK).await;
    assert_has(proxy.folder.run(&["instructions"]).await.1, CURRENT);
    let bearer = format!("Bearer {TOKEN}");
    let headers = [("authorization", &*bearer), (CALLER, ESTABLISHED)];
    for (path, list) in [("chat/completions", "messages"), ("responses", "input")] {
        let marker = unique();
        let turns = [("user", "before"), ("assistant", "yes"), ("user", &marker)];
        let turns =
            turns.map(|(role, text)| json!({"type": "message", "role": role, "content": text}));
        let body = json!({"model": "openclaw", list: turns});
        post(&proxy.url("listen", &format!("/v1/{path}")), &headers, body).await;
        let prompt = latest(&MODEL.asked(&marker).await);
        let (history, current) = prompt.split_once(CURRENT).unwrap();
        assert_has(history, "before");
        assert_lacks(history, "user-context");
        assert_has(current, &format!("{}\n\n{marker}", block("api")));
    }
}

async fn an_edited_file_reaches_the_model_once_and_again_after_a_restart(gateway: &Gateway) {
    let (proxy, _database) = gateway
        .proxy(&format!(
            "{STOCK}segments = [{{ name = 'soul', file = 'SOUL.md', deliver = 'on-change' }}]"
        ))
        .await;
    let edit = |text: &str, time: &str| {
        proxy.folder.write("SOUL.md", text);
        let file = std::fs::File::open(proxy.folder.path("SOUL.md")).unwrap();
        file.set_modified(humantime::parse_rfc3339(time).unwrap())
            .unwrap();
    };
    let (client, session) = (
        &mut gateway.connect(proxy.port()).await,
        session(ESTABLISHED),
    );
    let turn = async |client: &mut Socket| {
        let marker = unique();
        say(client, "chat.send", &session, &marker).await;
        let prompt = one_line(&latest(&MODEL.asked(&marker).await));
        prompt[prompt.rfind("<user-context>").unwrap()..].to_owned()
    };
    edit("Be formal.", "2026-02-01T00:00:00Z");
    assert_has(turn(client).await, "Be formal.");
    edit("Be playful.", "2026-02-27T16:02:11Z");
    let edited = r#"last_modified="2026-02-27T16:02:11Z" --> Be playful."#;
    assert_has(turn(client).await, edited);
    for method in ["sessions.compact", "sessions.reset"] {
        assert_lacks(turn(client).await, "context-segment");
        let answer = client.call(method, json!({"key": session})).await;
        assert_eq!(answer["ok"], true, "{answer}");
        assert_has(turn(client).await, edited);
    }
}

#[tokio::test]
async fn the_model_pulls_a_quoted_message_from_postgres_over_mcp() {
    let database = Postgres::new();
    database.add_account(ESTABLISHED, 1, 1);
    database.sql(&format!(
        "CREATE TABLE messages (id text, billing_account_id text, thread_id text, body text, created_at timestamptz);
         INSERT INTO messages VALUES ('m1', '{ESTABLISHED}', 't', 'the first', '2026-01-01'),
             ('m2', '{ESTABLISHED}', 't', 'the quoted one', '2026-01-02'), ('m3', 'another account', 't', 'not theirs', '2026-01-01');
         GRANT SELECT ON messages TO context_proxy"
    ));
    let broker = format!("127.0.0.1:{}", free_port());
    let server = json!({"url": format!("http://{broker}/mcp"), "transport": "streamable-http"});
    let gateway = Gateway::start(
        "with-mcp",
        4,
        json!({"mcp": {"servers": {"context": server}}, "tools": {"toolSearch": false}}),
    );
    let example = include_str!("../../../deploy/examples/pull-messages.toml");
    let segments = &example[example.find("[[segments]]").unwrap()..];
    let settings = format!(
        "database.url = '{}'\n{STOCK}{}{segments}",
        database.url("context_proxy"),
        BROKER.replace("127.0.0.1:0", &broker)
    );
    let mut proxy = Folder::new(gateway.port, &settings).await.serve().await;

    let (client, marker) = (&mut gateway.connect(proxy.port()).await, unique());
    let session = session(ESTABLISHED);
    let params = json!({"sessionKey": session, "message": format!("PULL {marker}"), "outboundHeaders": {"x-context-reply-to": "m2"}});
    let last = converse(client, "agent", params).await;
    assert_has(&last["payload"]["result"]["payloads"], "the quoted one");
    let audit = proxy.logs("broker audit").await;
    assert_eq!(
        (&audit["via"], &audit["operation"], &audit["status"]),
        (&json!("mcp"), &json!("get_segment"), &json!(200))
    );

    let prompt = latest(&MODEL.asked(&marker).await);
    assert_lacks(&prompt, "the quoted one");
    client
        .call("chat.history", json!({"sessionKey": session}))
        .await;
    assert_lacks(json!(client.received), token_in(&prompt));
    let authorization = format!("Bearer {}", token_in(&prompt));
    let pull = async |path: &str| {
        get(
            &proxy.url("broker", &format!("/v1/segments/{path}")),
            &[("authorization", &authorization)],
        )
        .await
        .body
    };
    assert_has(
        pull("earlier-messages?thread_id=t").await,
        "-->\nm2: the quoted one\nm1: the first\n</",
    );
    assert_has(
        pull("earlier-messages?thread_id=t&before=m2").await,
        "-->\nm1: the first\n</",
    );
    assert_lacks(pull("replied-to?message_id=m3").await, "not theirs");
}
