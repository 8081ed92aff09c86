//! Logs, metrics and traces.

use rustix::process::Signal;
use tokio::net::TcpStream;

use crate::support::*;

#[tokio::test]
async fn each_run_has_one_line_and_nothing_private_is_reported() {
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
    assert_eq!(proxy.log().lines().count(), 3, "{}", proxy.log());

    let metrics = proxy.metrics().await;
    for sample in [
        r#"runs_total{outcome="enriched",tier="new_user"} 1"#,
        r#"refusals_total{cause="unknown_account"} 1"#,
        r#"styles_left_out_total{reason="identifier"} 1"#,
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
