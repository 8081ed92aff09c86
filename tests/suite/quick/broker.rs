//! The broker's tokens, its own routes and MCP.

use crate::support::*;

const NOTES: &str = r#"segments = [
    { name = 'note', deliver = 'on-demand', parameters = ['id'], query = "SELECT $1 || ' asked for ' || $2" },
    { name = 'for-other', deliver = 'on-demand', agents = ['other'], query = "SELECT $1" },
]"#;

async fn pull(proxy: &Proxy, token: &str, path: &str) -> Answer {
    get(
        &proxy.url("broker", path),
        &[("authorization", &format!("Bearer {token}"))],
    )
    .await
}

async fn mint(proxy: &Proxy, arguments: &[&str]) -> String {
    proxy
        .folder
        .run(&[&["token"], arguments].concat())
        .await
        .1
        .trim_end()
        .to_owned()
}

#[tokio::test]
async fn a_runs_token_opens_its_own_account_and_nothing_else() {
    let (mut proxy, mut gateway) = start(&format!("{BROKER}{NOTES}")).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let sent = pair.turn(ACTIVE).await.unwrap();
    let token = token_in(&sent);
    assert_has(&sent, &proxy.url("broker", " /v1/me /v1/segments"));
    assert_lacks(&sent, "asked for");

    assert!(sent.starts_with(&pull(&proxy, token, "/v1/me").await.body));
    proxy.folder.sql("DELETE FROM charge_receipts").await;
    assert_has(pull(&proxy, token, "/v1/me").await.body, "new_user");
    let listed = json!({"segments": [{"name": "note", "description": null, "volatile": true, "parameters": ["id"]}]});
    assert_eq!(pull(&proxy, token, "/v1/segments").await.json(), listed);
    let note = pull(&proxy, token, "/v1/segments/note?id=PRIVATE'%20OR%201")
        .await
        .body;
    assert_has(&note, "<!-- ctx:provenance source=\"note\"");
    assert_has(&note, &format!("\n{ACTIVE} asked for PRIVATE' OR 1\n"));
    for path in [
        "/v1/segments/note?account=x",
        "/v1/segments/note?id=1&id=2",
        "/v1/segments/for-other",
        "/v1/me?account=x",
        "/v2",
    ] {
        assert_eq!(pull(&proxy, token, path).await.status, 403, "{path}");
    }

    let echoed = pair
        .answer(
            &json!({"id": "1"}),
            json!({"role": "assistant", "args": {"token": token}}),
        )
        .await;
    assert_eq!(echoed["args"]["token"], "ctxp_masked");
    let audit = proxy.logs(r#""operation":"unknown""#).await;
    assert_eq!(
        (&audit["account"], &audit["status"]),
        (&json!(ACTIVE), &json!(403))
    );
    assert_lacks(proxy.log(), token);
    assert_lacks(proxy.log(), "PRIVATE");
}

#[tokio::test]
async fn a_token_is_checked_for_signature_scope_expiry_and_rate() {
    let (mut proxy, _gateway) = start(&format!("{BROKER}broker.calls_per_minute = 2")).await;
    assert_eq!(get(&proxy.url("broker", "/v1/me"), &[]).await.status, 401);
    let token = mint(&proxy, &["--scope", "segments", "--account", NEW]).await;
    assert_eq!(
        pull(&proxy, &token[..token.len() - 4], "/v1/segments")
            .await
            .status,
        401
    );
    assert_has(
        pull(&proxy, &token, "/v1/me").await.body,
        "lacks the scope `me`",
    );
    assert_eq!(pull(&proxy, &token, "/v1/segments").await.status, 200);
    let limited = pull(&proxy, &token, "/v1/segments").await;
    assert!(limited.status == 429 && limited.headers.contains_key("retry-after"));

    assert_has(
        pull(&proxy, &mint(&proxy, &[]).await, "/v1/me").await.body,
        "bound to no account",
    );
    let shouted = mint(
        &proxy,
        &[
            "--account",
            "ABCDEF00-0000-4000-8000-000000000000",
            "--scope",
            "me",
        ],
    )
    .await;
    pull(&proxy, &shouted, "/v1/me").await;
    proxy.logs("abcdef00-0000").await;
    let brief = mint(&proxy, &["--ttl", "1s"]).await;
    eventually(async || {
        pull(&proxy, &brief, "/v1/segments")
            .await
            .body
            .contains("expired")
    })
    .await;
}

#[tokio::test]
async fn the_secret_rotates_under_a_run_and_any_replica_verifies() {
    let (proxy, mut gateway) = start(BROKER).await;
    let sent = Pair::connect(&proxy, &mut gateway)
        .await
        .turn(ACTIVE)
        .await
        .unwrap();
    let rotated = format!(
        "broker.listen = '127.0.0.1:0'\nbroker.secret = '{}'\n",
        "n".repeat(32)
    );
    let (mut replica, _gateway) = start(&format!(
        "{rotated}broker.other_secrets = ['0123456789abcdef0123456789abcdef']"
    ))
    .await;
    assert_eq!(pull(&replica, token_in(&sent), "/v1/me").await.status, 200);
    replica.reload(&rotated).await;
    assert_eq!(pull(&replica, token_in(&sent), "/v1/me").await.status, 401);
}

#[tokio::test]
async fn mcp_tools_are_the_same_calls() {
    let (mut proxy, _gateway) = start(&format!("{BROKER}{NOTES}")).await;
    let token = mint(&proxy, &["--account", NEW, "--agent", "other"]).await;
    let call = async |method: &str, params: Value| {
        let headers = [
            ("content-type", "application/json"),
            ("accept", "application/json, text/event-stream"),
        ];
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        post(&proxy.url("broker", "/mcp"), &headers, body)
            .await
            .json()["result"]
            .clone()
    };
    let tools = call("tools/list", json!({})).await;
    let names: Vec<_> = tools["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| &tool["name"])
        .collect();
    assert_eq!(names, ["me", "list_segments", "get_segment"]);
    let cases = [
        ("me", json!({"token": token}), "trust_tier: new_user", false),
        (
            "get_segment",
            json!({"token": token, "name": "note", "parameters": {"id": 7}}),
            "asked for 7",
            false,
        ),
        (
            "get_segment",
            json!({"token": token, "name": "note", "parameters": {"id": null}}),
            "-->\\n\\n</",
            false,
        ),
        (
            "get_segment",
            json!({"token": token, "name": "for-other"}),
            NEW,
            false,
        ),
        (
            "get_segment",
            json!({"token": token}),
            "`name` is required",
            true,
        ),
        ("me", json!({"token": "ctxp_x"}), "401", true),
    ];
    for (name, arguments, text, is_error) in cases {
        let result = call("tools/call", json!({"name": name, "arguments": arguments})).await;
        assert_has(&result["content"][0]["text"], text);
        assert_eq!(result["isError"], is_error);
    }
    call("tools/call", json!({"name": "me", "arguments": "x"})).await;
    assert_eq!(
        proxy.logs(r#""operation":"unknown","status":401"#).await["via"],
        "mcp"
    );
}

#[tokio::test]
async fn mcp_refuses_a_foreign_origin_and_an_empty_token_leaves_the_headers() {
    let (proxy, _gateway) = start(BROKER).await;
    let bearer = format!("Bearer {}", mint(&proxy, &["--account", NEW]).await);
    let call = async |origin: &str, token: Value| {
        let headers = [
            ("content-type", "application/json"),
            ("accept", "application/json, text/event-stream"),
            ("authorization", &bearer),
            ("origin", origin),
        ];
        let params = json!({"name": "me", "arguments": {"token": token}});
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        post(&proxy.url("broker", "/mcp"), &headers, body).await
    };
    let own = proxy.url("broker", "");
    for token in [json!(""), json!(" "), json!(null)] {
        assert_has(call(&own, token).await.body, NEW);
    }
    assert_has(call(&own, json!("ctxp_x")).await.body, "401");
    for origin in [
        "https://example.com",
        "http://localhost.example.com",
        "null",
    ] {
        assert_eq!(call(origin, json!("")).await.status, 403, "{origin}");
    }
}

#[tokio::test]
async fn whatever_the_router_does_not_know_is_authenticated_refused_and_audited() {
    let (mut proxy, _gateway) = start(BROKER).await;
    let bearer = format!("Bearer {}", mint(&proxy, &["--account", NEW]).await);
    let cases = [
        ("POST", "/v1/me", 0, 403),
        ("HEAD", "/v1/me", 0, 403),
        ("GET", "/v1/me/", 0, 403),
        ("GET", "/v1/segments/%FF", 0, 403),
        ("GET", "/v1/me", 1, 403),
        ("GET", "/v1/me", 64 * 1024 + 1, 413),
        ("POST", "/mcp", 64 * 1024 + 1, 413),
    ];
    for (method, path, size, status) in cases {
        for (credential, status) in [("", 401), (&*bearer, status)] {
            let headers = [("authorization", credential)];
            let answer = request(
                method,
                &proxy.url("broker", path),
                &headers,
                "x".repeat(size),
            )
            .await;
            assert_eq!(answer.status(), status, "{method} {path}");
            assert_eq!(answer.headers()["cache-control"], "no-store");
            assert_eq!(proxy.logs("broker audit").await["status"], status);
        }
    }
}

/// The method behind the token figures in the docs: run it with `--nocapture`.
#[tokio::test]
async fn context_costs_no_more_model_tokens_than_its_budget() {
    let tokenizer = tiktoken_rs::o200k_base().unwrap();
    let tokens = |text: &str| tokenizer.encode_ordinary(text).len();
    let segment_of = |sent: &str| {
        sent[sent.find("<context-segment>").unwrap_or(sent.len() - 2)..sent.len() - 2].to_owned()
    };
    let discord = "broker.scopes = ['me', 'segments', 'discord:read']\nbroker.discord = { token = 'x', url = 'http://127.0.0.1:1' }";
    let (mut proxy, mut gateway) = start(BROKER).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let mut params = agent(ESTABLISHED, "hi");
    for (what, header) in [
        ("default", "x-other"),
        ("with a Discord channel", "x-context-channel-id"),
        ("and a reply", "x-context-reply-to"),
    ] {
        params["outboundHeaders"][header] = "1290387465012938475".into();
        let mut costs = Vec::new();
        for _ in 0..200 {
            costs.push(tokens(&segment_of(
                &pair.run(params.clone()).await.unwrap(),
            )));
        }
        costs.sort_unstable();
        println!(
            "broker segment, {what}: median {}, most {}",
            costs[100], costs[199]
        );
        // A reply's ids have a budget of their own.
        let budget = if header == "x-context-reply-to" {
            150 + 20
        } else {
            150
        };
        assert!(costs[199] <= budget, "{what}: {}", costs[199]);
        proxy.reload(&format!("{BROKER}{discord}")).await;
    }

    let mut totals = Vec::new();
    for deliver in ["always", "on-change"] {
        proxy
            .reload(&format!(
                "segments = [{{ name = 'house-rules', file = 'rules.md', deliver = '{deliver}' }}]"
            ))
            .await;
        params["sessionKey"] = deliver.into();
        let mut total = 0;
        for turn in 0..50 {
            let text = format!("Version {}.", turn / 17)
                + &" Answer in plain words, and say so when you are not sure.".repeat(38);
            proxy.folder.write("rules.md", &text);
            let sent = pair.run(params.clone()).await.unwrap();
            total += tokens(&segment_of(&sent));
            if turn == 0 {
                let (block, wrapper) = (
                    sent.split_once("<context-").unwrap().0,
                    segment_of(&sent).replace(&text, ""),
                );
                println!(
                    "block {}, text {}, wrapper {} ({} characters)",
                    tokens(block),
                    tokens(&text),
                    tokens(&wrapper),
                    wrapper.len()
                );
            }
        }
        println!("50 turns with two edits, {deliver}: {total}");
        totals.push(total);
    }
    assert_eq!(totals[0] * 3, totals[1] * 50);
}

#[tokio::test]
async fn no_token_opens_an_action() {
    let settings = format!(
        "{BROKER}plugin = {{ listen = '127.0.0.1:0', secret = '{}' }}
         actions = [{{ name = 'a', description = 'b', method = 'POST', url = 'http://127.0.0.1:1' }}]",
        "s".repeat(32)
    );
    let (proxy, _gateway) = start(&settings).await;
    let bearer = format!("Bearer {}", mint(&proxy, &["--account", ACTIVE]).await);
    let url = proxy.url("broker", "/v1/actions/a");
    let answer = post(&url, &[("authorization", &bearer)], "{}").await;
    assert_has(answer.body, "no token opens actions");
}
