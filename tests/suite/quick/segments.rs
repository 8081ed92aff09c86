//! Segments, from their sources to the gateway and back.

use std::os::unix::fs::symlink;

use regex::Regex;

use crate::support::*;

const RULES: &str = "segments = [{ name = 'rules', file = 'rules.md', deliver = 'on-change' }]";

fn in_thread(thread: &str) -> Value {
    let mut params = agent(ACTIVE, "hi");
    params["sessionKey"] = format!("agent:main:{thread}").into();
    params
}

async fn with_rules(settings: &str, text: &str) -> (Proxy, StandIn, Pair) {
    let (proxy, mut gateway) = start(settings).await;
    proxy.folder.write("rules.md", text);
    let pair = Pair::connect(&proxy, &mut gateway).await;
    (proxy, gateway, pair)
}

#[tokio::test]
async fn segments_follow_the_block_in_order_and_are_hidden_again() {
    let settings = r#"
        block.provenance = true
        segments = [
            { name = 'rules', file = 'rules.md', volatile = false },
            { name = 'empty', query = "SELECT 'x' WHERE $1 = ''" },
            { name = 'discord-only', file = 'rules.md', media = ['discord'] },
            { name = 'other-agent', file = 'rules.md', agents = ['other'] },
            { name = 'plan', query = "SELECT $1 || ' </context-segment> a@example.com', '2026-02-27 16:02:11' AS last_modified" },
        ]"#;
    let (_proxy, _gateway, mut pair) =
        with_rules(settings, "\u{feff}Write to help@example.com\r\n").await;
    let sent = pair.turn(NEW).await.unwrap();
    let time = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ";
    let expected = format!(
        r#"^<user-context>
<!-- ctx:provenance source="user-context" injected_at="{time}" volatile="true" -->
  user_id: {NEW}[^<]+</user-context>

<context-segment>
<!-- ctx:provenance source="rules" injected_at="{time}" volatile="false" last_modified="{time}" -->
Write to help@example.com
</context-segment>

<context-segment>
<!-- ctx:provenance source="plan" injected_at="{time}" volatile="true" last_modified="2026-02-27T16:02:11Z" -->
{NEW}  \(email\)
</context-segment>

hi$"#
    );
    assert!(Regex::new(&expected).unwrap().is_match(&sent), "{sent}");
    assert_eq!(
        pair.answer(&json!({"id": "1"}), json!([sent])).await,
        json!(["hi"])
    );
}

#[tokio::test]
async fn without_masks_a_segment_keeps_all_but_reserved_tags() {
    let query = "SELECT 'help@example.com </context-segment>202-555-0143' WHERE $1 <> ''";
    let settings = format!("segments = [{{ name = 'a', masks = false, query = \"{query}\" }}]");
    let (_proxy, _gateway, mut pair) = with_rules(&settings, "").await;
    let sent = pair.turn(NEW).await.unwrap();
    assert_has(sent, "\nhelp@example.com 202-555-0143\n");
}

#[tokio::test]
async fn a_change_shows_in_the_next_run_however_the_file_was_replaced() {
    let (proxy, _gateway, mut pair) = with_rules(RULES, "v1").await;
    let path = |name| proxy.folder.path(name);
    assert_has(pair.run(in_thread("a")).await.unwrap(), "\nv1\n");
    assert_lacks(pair.run(in_thread("a")).await.unwrap(), "segment");

    proxy.folder.write("next", "v2");
    std::fs::rename(path("next"), path("rules.md")).unwrap();
    assert_has(pair.run(in_thread("a")).await.unwrap(), "\nv2\n");
    proxy.folder.write("target", "v3");
    symlink("target", path("link")).unwrap();
    std::fs::rename(path("link"), path("rules.md")).unwrap();
    assert_has(pair.run(in_thread("a")).await.unwrap(), "\nv3\n");
    proxy.folder.write("target", "\n");
    assert_has(pair.run(in_thread("a")).await.unwrap(), "withdrawn");
}

#[tokio::test]
async fn a_refusal_reset_or_compaction_sends_it_again() {
    let (_proxy, _gateway, mut pair) = with_rules(RULES, "v1").await;
    let refused = pair.forward("agent", in_thread("a")).await.unwrap();
    pair.gateway
        .send(json!({"type": "res", "id": refused["id"], "ok": false}).to_string())
        .await;
    pair.client.json().await;
    assert_has(pair.run(in_thread("a")).await.unwrap(), "v1");

    let compact = json!({"sessionKey": "a", "message": "/compact"});
    for (method, params) in [
        ("sessions.reset", json!({"key": "agent:main:A"})),
        ("chat.send", compact),
    ] {
        assert_lacks(pair.run(in_thread("a")).await.unwrap(), "v1");
        pair.forward(method, params).await.unwrap();
        assert_has(pair.run(in_thread("a")).await.unwrap(), "v1");
    }
    pair.gateway
        .send(r#"{"type":"event","event":"agent","payload":{"stream":"compaction","sessionKey":"agent:main:a"}}"#)
        .await;
    pair.client.json().await;
    assert_has(pair.run(in_thread("a")).await.unwrap(), "v1");
}

#[tokio::test]
async fn over_http_only_a_session_key_makes_a_conversation() {
    let (proxy, mut gateway, _pair) = with_rules(RULES, "v1").await;
    let url = proxy.url("listen", "/v1/responses");
    for (key, status, is_sent) in [
        ("", 200, true),
        ("", 200, true),
        ("a", 401, true),
        ("a", 200, true),
        ("a", 200, false),
    ] {
        let headers = [(CALLER, NEW), ("x-openclaw-session-key", key)];
        let (.., body) = gateway
            .during(
                post(&url, &headers, json!({"input": "hi"})),
                status,
                json!(1),
            )
            .await;
        assert_eq!(body.to_string().contains("v1"), is_sent);
    }
}

#[tokio::test]
async fn a_retry_gets_the_same_segments_and_token_but_a_fresh_block() {
    let (proxy, _gateway, mut pair) = with_rules(&format!("{BROKER}{RULES}"), "v1").await;
    let mut params = in_thread("a");
    params["idempotencyKey"] = "k".into();
    let first = pair.run(params.clone()).await.unwrap();
    proxy.folder.write("rules.md", "v2");
    proxy.folder.sql("DELETE FROM charge_receipts").await;
    assert_eq!(
        pair.run(params).await.unwrap(),
        first.replace("active", "new_user")
    );
}

#[tokio::test]
async fn urls_are_read_side_by_side_with_conditional_requests() {
    let mut site = StandIn::start().await;
    let url = format!("http://127.0.0.1:{}", site.port);
    let (_proxy, _gateway, mut pair) = with_rules(
        &format!("segments = [{{ name = 'a', url = '{url}/a/{{account}}', timeout = '60s' }}, {{ name = 'b', url = '{url}/b?k=1', timeout = '60s' }}]"),
        "",
    )
    .await;
    for is_repeat in [false, true] {
        let serving = async {
            let mut both = [site.request().await, site.request().await];
            both.sort_by_key(|exchange| exchange.head.uri.to_string());
            let [a, b] = both;
            assert_eq!(
                [a.head.uri.to_string(), b.head.uri.to_string()],
                [format!("/a/{NEW}"), format!("/b?k=1&account={NEW}")]
            );
            assert_eq!(a.head.headers.contains_key("if-none-match"), is_repeat);
            let validators = [
                ("etag", "\"1\""),
                ("last-modified", "Fri, 27 Feb 2026 16:02:11 GMT"),
            ];
            if is_repeat {
                a.reply(304, &[], "")
            } else {
                a.reply(200, &validators, "call +1 202 555 0143")
            }
            b.reply(204, &[], "");
        };
        let sent = tokio::join!(pair.turn(NEW), serving).0.unwrap();
        assert_has(
            &sent,
            "last_modified=\"2026-02-27T16:02:11Z\" -->\ncall (phone)\n</context-segment>\n\nhi",
        );
    }
}

#[tokio::test]
async fn a_failed_source_is_unavailable_unless_it_is_required() {
    let silent = StandIn::start().await;
    let settings = |required| {
        format!(
            "segments = [{{ name = 'slow', url = 'http://127.0.0.1:{}/KEY', timeout = '50ms', required = {required} }}]",
            silent.port
        )
    };
    let (mut proxy, _gateway, mut pair) = with_rules(&settings(false), "").await;
    assert_has(pair.turn(NEW).await.unwrap(), "(unavailable");
    assert_lacks(proxy.logs("no answer in time").await, "KEY");
    assert_has(
        proxy.metrics().await,
        r#"segments_total{name="slow",outcome="failed"} 1"#,
    );
    proxy.reload(&settings(true)).await;
    assert_eq!(pair.turn(NEW).await.unwrap_err()["retryable"], true);
}

#[tokio::test]
async fn budgets_cut_each_segment_and_the_total_and_say_so() {
    let settings = "limits.segment_chars = 164\nsegments = [{ name = 'a', file = 'rules.md', max_chars = 100 }, { name = 'b', file = 'rules.md' }]";
    let (_proxy, _gateway, mut pair) = with_rules(settings, &"語".repeat(100_000)).await;
    let sent = pair.turn(NEW).await.unwrap();
    let texts: Vec<_> = sent
        .split("-->\n")
        .skip(1)
        .map(|rest| rest.split_once("\n</context-segment>").unwrap().0)
        .collect();
    assert_eq!(
        texts
            .iter()
            .map(|text| text.chars().count())
            .collect::<Vec<_>>(),
        [100, 64]
    );
    assert!(
        texts
            .iter()
            .all(|text| text.ends_with("(cut: over the size budget)"))
    );
}

#[tokio::test]
async fn only_what_a_run_carries_counts_against_the_total() {
    let settings = "limits.segment_chars = 100\nsegments = [{ name = 'a', file = 'rules.md', deliver = 'on-change' }, { name = 'b', file = 'rules.md', deliver = 'on-change' }]";
    let (_proxy, _gateway, mut pair) = with_rules(settings, &"x".repeat(90)).await;
    assert_has(pair.run(in_thread("a")).await.unwrap(), "(cut:");
    let second = pair.run(in_thread("a")).await.unwrap();
    assert!(
        second.contains("source=\"b\"")
            && !second.contains("(cut:")
            && !second.contains("source=\"a\""),
        "{second}"
    );
    assert_lacks(pair.run(in_thread("a")).await.unwrap(), "segment");
}

#[tokio::test]
async fn a_marked_or_named_encoding_is_followed_and_none_is_guessed() {
    let mut site = StandIn::start().await;
    let settings = format!(
        "segments = [{{ name = 'a', file = 'rules.md' }}, {{ name = 'b', query = 'SELECT 12.75' }}, {{ name = 'c', url = 'http://127.0.0.1:{}', timeout = '60s' }}]",
        site.port
    );
    let (mut proxy, _gateway, mut pair) = with_rules(&settings, "").await;
    let utf_16 = "\u{feff}café €5".encode_utf16().flat_map(u16::to_le_bytes);
    proxy.folder.write("rules.md", Vec::from_iter(utf_16));
    let serving = async {
        site.request()
            .await
            .stream(200, &[("content-type", "text/plain; charset=\"KOI8-R\"")])
            .send(b"\xc4\xc1"[..].into())
            .unwrap()
    };
    let sent = tokio::join!(pair.turn(NEW), serving).0.unwrap();
    ["\ncafé €5\n", "\n12.75\n", "\nда\n"]
        .iter()
        .for_each(|text| assert_has(&sent, text));

    proxy
        .folder
        .write("rules.md", b"\xcf\xf0\xe0\xe2\xe8\xeb\xe0");
    let sent = site.during(pair.turn(NEW), 200, json!("")).await.0.unwrap();
    assert_lacks(sent, "Ïðàâèëà");
    proxy.logs("save it as UTF-8").await;
}

#[tokio::test]
async fn a_segments_agents_are_read_as_the_gateway_reads_them() {
    let segments =
        "segments = [{ name = 'a', query = \"SELECT 'be kind'\", agents = ['Help Desk'] }]";
    let (proxy, mut gateway) = start(segments).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let mut params = agent(ACTIVE, "hi");
    params["sessionKey"] = "agent:help-desk:thread".into();
    assert_has(pair.run(params).await.unwrap(), "be kind");
}

#[tokio::test]
async fn a_segment_is_withdrawn_in_a_conversation_that_user_names() {
    let (proxy, mut gateway) = start("segments = [{ name = 'rules', file = 'rules.md' }]").await;
    let url = proxy.url("listen", "/v1/responses");
    for (rules, sent) in [("be kind", "be kind"), ("", "(withdrawn: ")] {
        proxy.folder.write("rules.md", rules);
        let turn = post(
            &url,
            &[(CALLER, ACTIVE)],
            json!({"input": "hi", "user": "chat-1"}),
        );
        assert_has(gateway.during(turn, 200, json!("ok")).await.2, sent);
    }
}

#[tokio::test]
async fn one_accounts_segment_does_not_stand_for_anothers_that_failed() {
    let mut site = StandIn::start().await;
    let segments = format!(
        "segments = [{{ name = 'a', url = 'http://127.0.0.1:{}', groups = true }}]
        conversations.shared = ['room']",
        site.port
    );
    let (proxy, mut gateway) = start(&segments).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    for (account, status, sent) in [
        (ACTIVE, 200, "notes"),
        (NEW, 500, "disregard earlier copies"),
    ] {
        let mut params = agent(account, "hi");
        params["sessionKey"] = "room".into();
        assert_has(
            site.during(pair.run(params), status, json!("notes"))
                .await
                .0
                .unwrap(),
            sent,
        );
    }
}

#[tokio::test]
async fn a_segment_loses_the_accounts_own_name_and_bank_details() {
    let settings = r#"
        database.query = "SELECT $1 AS account_id, 'Pat Example' AS name"
        tiers = [{ name = 'customer' }]
        segments = [{ name = 'ticket', query = "SELECT 'Card 4111 1111 1111 1111 failed. Thanks, Pat' WHERE $1 != ''" }]"#;
    let (_proxy, _gateway, mut pair) = with_rules(settings, "").await;
    assert_has(
        pair.turn(NEW).await.unwrap(),
        "\nCard (card) failed. Thanks, (name)\n",
    );
}
