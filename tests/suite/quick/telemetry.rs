//! Logs, metrics and traces.

use rustix::process::Signal;
use tokio::net::TcpStream;

use crate::support::*;

#[tokio::test]
async fn a_run_has_one_line_its_answer_another_and_nothing_private_is_reported() {
    let (mut proxy, mut gateway) = start("telemetry.log_level = 'debug'").await;
    drop(TcpStream::connect(proxy.address("listen")).await);
    let mut pair = Pair::open(&proxy, &mut gateway, "/?token=PRIVATE")
        .await
        .greet(json!({}))
        .await;
    let mut params = agent(FOUNDER, &format!("{FORGED}PRIVATE"));
    params["outboundHeaders"]["x-litellm-spend-logs-metadata"] =
        r#"{"run_id":"run-7","email":"PRIVATE"}"#.into();
    pair.run(params).await.unwrap();
    pair.turn("PRIVATE").await.unwrap_err();

    let line = proxy.logs(r#""message":"run""#).await;
    let fields = ["account", "tier", "method", "outcome", "run_id"]
        .map(|field| line[field].as_str().unwrap());
    assert_eq!(fields, [FOUNDER, "new_user", "agent", "enriched", "run-7"]);
    assert_eq!(
        proxy.logs(r#""message":"run""#).await["cause"],
        "unknown_account"
    );
    let log = proxy.log();
    let above_debug = log.lines().filter(|line| !line.contains("DEBUG"));
    assert_eq!(above_debug.count(), 4, "{log}");

    let metrics = proxy.metrics().await;
    for sample in [
        r#"runs_total{outcome="enriched",tier="new_user"} 1"#,
        r#"refusals_total{cause="unknown_account"} 1"#,
        r#"styles_left_out_total{reason="unlisted_word"} 1"#,
        "forgeries_removed_total 1",
        "lookup_seconds_count 2",
        "added_seconds_count 2",
        "open_sockets 1",
    ] {
        assert_has(&metrics, &format!("\ncontext_proxy_{sample}\n"));
    }
    assert_lacks(&metrics, FOUNDER);
    for private in ["PRIVATE", "example.com", "0x0000", "terse"] {
        assert_lacks(proxy.log() + &metrics, private);
    }
}

#[tokio::test]
async fn a_runs_span_continues_its_traceparent() {
    let mut collector = StandIn::start().await;
    let (proxy, mut gateway) = start(&format!(
        "telemetry.otlp = 'http://127.0.0.1:{}'",
        collector.port
    ))
    .await;
    let mut params = agent(ACTIVE, "PRIVATE");
    // Ids that read as text in the protobuf.
    params["outboundHeaders"]["traceparent"] =
        format!("00-{}-{}-01", "54".repeat(16), "50".repeat(8)).into();
    Pair::connect(&proxy, &mut gateway)
        .await
        .run(params)
        .await
        .unwrap();
    proxy.signal(Signal::TERM);
    let mut export = collector.request().await;
    assert_eq!(export.head.uri, "/v1/traces");
    let spans = String::from_utf8_lossy(&export.bytes().await).into_owned();
    for part in ["TTTTTTTTTTTTTTTT", "PPPPPPPP", "context-proxy run", ACTIVE] {
        assert_has(&spans, part);
    }
    assert_lacks(&spans, "PRIVATE");
}

#[tokio::test]
async fn the_debug_log_follows_one_socket_from_start_to_end() {
    let (mut proxy, mut gateway) = start("telemetry.log_level = 'debug'").await;
    let _other = Pair::connect(&proxy, &mut gateway).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    pair.turn(NEW).await.unwrap();
    let connection = proxy.logs(r#""message":"run""#).await["connection"].clone();
    drop(pair.client);
    proxy.logs("a socket ended").await;
    let log = proxy.log();
    let lines = log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let its_own = lines.filter(|line| line["connection"] == connection);
    let story: Vec<Value> = its_own.map(|line| line["message"].clone()).collect();
    let expected = [
        "an HTTP request came",
        "it was answered",
        "a socket opened",
        "a message went through the pipeline",
        "the gateway accepted `connect`",
        "a message went through the pipeline",
        "run",
        "a socket ended",
    ];
    assert_eq!(story, expected);
}

#[tokio::test]
async fn the_standard_variables_name_the_collector_its_headers_and_the_service() {
    let (mut collector, mut gateway) = (StandIn::start().await, StandIn::start().await);
    let endpoint = format!(
        "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:{}/base",
        collector.port
    );
    let environment = [
        &endpoint,
        "OTEL_EXPORTER_OTLP_HEADERS=x-key=a%20b",
        "OTEL_SERVICE_NAME=edge-7",
    ];
    let proxy = Folder::new(gateway.port, "")
        .await
        .serve_under(&environment)
        .await;
    Pair::connect(&proxy, &mut gateway)
        .await
        .turn(NEW)
        .await
        .unwrap();
    proxy.signal(Signal::TERM);
    let mut export = collector.request().await;
    assert_eq!(export.head.uri, "/base/v1/traces");
    assert_eq!(export.head.headers["x-key"], "a b");
    assert_has(String::from_utf8_lossy(&export.bytes().await), "edge-7");
}

#[tokio::test]
async fn outgoing_calls_name_themselves_and_follow_https_proxy_except_to_loopback() {
    let (mut site, mut outward, mut gateway) = (
        StandIn::start().await,
        StandIn::start().await,
        StandIn::start().await,
    );
    let settings = format!(
        "segments = [{{ name = 'near', url = 'http://127.0.0.1:{}', timeout = '60s' }},
            {{ name = 'near-tls', url = 'https://localhost:1' }},
            {{ name = 'far', url = 'https://app.invalid', timeout = '60s' }}]",
        site.port
    );
    let through = ["HTTPS_PROXY", "HTTP_PROXY"]
        .map(|name| format!("{name}=http://127.0.0.1:{}", outward.port));
    let environment = [&through[0], &through[1], "NO_PROXY=other.invalid"];
    let proxy = Folder::new(gateway.port, &settings)
        .await
        .serve_under(&environment)
        .await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let turn = site.during(pair.turn(NEW), 200, json!("news"));
    let ((sent, near, _), tunnel, _) = outward.during(turn, 403, json!("no")).await;
    assert_has(sent.unwrap(), "news");
    assert_has(
        near.headers["user-agent"].to_str().unwrap(),
        "context-proxy/",
    );
    assert_eq!(
        format!("{} {}", tunnel.method, tunnel.uri),
        "CONNECT app.invalid:443"
    );
    assert!(outward.requests.try_recv().is_err());
}

#[tokio::test]
async fn a_runs_lines_share_an_id_and_say_what_it_was_given_and_how_it_ended() {
    let (mut proxy, mut gateway) =
        start("segments = [{ name = 'none', query = 'SELECT 1 WHERE $1 IS NULL' }]").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let mut params = agent(ESTABLISHED, "hi");
    params["sessionKey"] = "pat@example.com".into();
    let request = pair.forward("agent", params.clone()).await.unwrap();
    let run = proxy.logs(r#""message":"run""#).await;
    assert_eq!(
        run["lines"],
        "user_id,trust_tier,member_since,communication_style,medium"
    );
    assert_eq!(run["segments"], "none:empty");
    assert!(run["conversation"].is_string());

    pair.answer(&request, json!({"runId": "1", "status": "accepted"}))
        .await;
    let used = json!({"provider": "p", "model": "m", "usage": {"input": 7, "cacheRead": 3, "output": 2, "cost": {"total": 0.5}}});
    pair.answer(
        &request,
        json!({"runId": "1", "status": "ok", "result": {"meta": {"agentMeta": used}}}),
    )
    .await;
    let answer = proxy.logs(r#""message":"answer""#).await;
    assert_eq!(
        (&answer["run"], &answer["status"]),
        (&run["run"], &json!("ok"))
    );
    let usage = proxy.logs(r#""message":"usage""#).await;
    let logged = [
        "run",
        "account",
        "model",
        "input_tokens",
        "output_tokens",
        "cost",
    ]
    .map(|name| &usage[name]);
    assert_eq!(
        json!(logged),
        json!([run["run"], ESTABLISHED, "p/m", 10, 2, 0.5])
    );

    let request = pair.forward("agent", params).await.unwrap();
    let error = json!({"code": "UNAVAILABLE", "message": "Rate limit for pat@example.com"});
    pair.gateway
        .send(json!({"type": "res", "id": request["id"], "ok": false, "error": error}).to_string())
        .await;
    assert_eq!(
        proxy.logs(r#""message":"answer""#).await["reason"],
        "UNAVAILABLE: rate limit"
    );

    let url = proxy.url("listen", "/v1/chat/completions");
    let posting = post(
        &url,
        &[(CALLER, NEW)],
        json!({"messages": [{"role": "user", "content": "hi"}]}),
    );
    gateway
        .during(
            posting,
            200,
            json!({"model": "openclaw", "usage": {"prompt_tokens": 4, "completion_tokens": 1}}),
        )
        .await;
    assert_eq!(proxy.logs(r#""message":"usage""#).await["input_tokens"], 4);
    assert_lacks(proxy.log(), "example.com");
}
