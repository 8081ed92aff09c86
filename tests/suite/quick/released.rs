//! What users have stored with a release opens in every later one.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use regex::Regex;

use crate::support::authority::Authority;
use crate::support::*;

#[rustfmt::skip]
const TOKEN: [&[u8]; 10] = [
    b"\x01",                // format
    b"\x00\x07",            // serial number
    b"\xf4\x86\x57\x00",    // expiry, in 2100
    b"\x03",                // scopes: me and segments
    b"\x01",                // medium: discord
    b"\x00\x00",            // no agent
    b"\xff",                // a UUID follows
    b"\x22\x22\x22\x22\x22\x22\x42\x22\x82\x22\x22\x22\x22\x22\x22\x22",
    b"\0\0\0\0\0\0\0\x64",  // a channel
    b"\x80\x21\xe0\x48\xdc\xc3\xe1\x6d\x0d\x66\x72\x1f\x7b\x9a\x36\xc9",
];

const STORED: &str = r#"<user-context>
  user_id: 7f3a2c1e-5b8d-4e0f-9a6c-2d4b8e1f3a57
  trust_tier: established
  member_since: 2025-03
  communication_style: direct, technical
  medium: webapp
</user-context>

<context-segment>
<!-- ctx:provenance source="house-rules" injected_at="2026-03-01T09:30:00Z" volatile="true" last_modified="2026-02-27T16:02:11Z" -->
Be kind.
</context-segment>

hello"#;

/// Of `ACTIVE` on Discord, for the conversation `thread`, until 2100.
const TICKET: &str = "<user-context ticket=ctxt_NDEwMjQ0NDgwMCwyMjIyMjIyMi0yMjIyLTQyMjItODIyMi0yMjIyMjIyMjIyMjIsZGlzY29yZCwxMiw8YJ4dh_7XnV6P-hxXgysr/>";

/// Format 2, of `ACTIVE` for its tagged conversation `thread`, until 2100.
const SEALED_TICKET: &str = "<user-context ticket=ctxt_NDEwMjQ0NDgwMCwyMjIyMjIyMi0yMjIyLTQyMjItODIyMi0yMjIyMjIyMjIyMjIsYXBpLCwsV3dCckh1b2lCN1h6emxEYWI3LWdhSFJ6X1hRTE9JRUFqS2NqUFNqVVJqSDM1dmkzdDRKN2dZV3pORG1tajF4dEx5QjlybHhjTHkyRWpaNzM3VW9HcmkydVlmbDRrUy1rbHFNTzV1azdpNGRidG9ULS1rblJ0YVFBdmVmTzNLZWM3YW1fZDlsaE9ka1V4WWhwTXdlWTZtQVZNZUswQ0Y0MXJKN2hqRmdLsbcSrLa5MyMXly-LmljqQQ/>";
/// The same run, as a ledger of format 1 holds it.
const RECORDED_RUN: &str = "22222222-2222-4222-8222-222222222222,api,,,WwBrHuoiB7XzzlDab7-gaHRz_XQLOIEAjKcjPSjURjH35vi3t4J7gYWzNDmmj1xtLyB9rlxcLy2EjZ737UoGri2uYfl4kS-klqMO5uk7i4dbtoT--knRtaQAvefO3Kec7am_d9lhOdkUxYhpMweY6mAVMeK0CF41rJ7hjFgK";

#[tokio::test]
async fn a_sealed_ticket_and_a_ledgers_record_still_lead_to_their_account_and_its_memory() {
    let secret = "s".repeat(32);
    let settings = format!("plugin = {{ listen = '127.0.0.1:0', secret = '{secret}' }}");
    let (proxy, _gateway) = start(&settings).await;
    let (url, bearer) = (proxy.url("plugin", "/v1/runs"), format!("Bearer {secret}"));
    let headers = [
        ("authorization", &*bearer),
        ("content-type", "application/json"),
    ];
    let session = format!("agent:main:u~{ACTIVE}:thread");
    let owner = json!({"summary": RECORDED_RUN, "serial": 7});
    let record = json!({"holder": ACTIVE, "is_mixed": false, "sender": null, "owner": owner});
    for run in [
        json!({"session": session, "ticket": SEALED_TICKET}),
        json!({"session": "agent:main:thread", "record": record, "origin": "internal_system"}),
    ] {
        let answer = post(&url, &headers, run).await.json();
        assert_has(&answer["context"], &format!("user_id: {ACTIVE}"));
        assert_has(&answer["context"], "medium: api");
        let memory = ".accounts/b454f82c5857ebabf342b7258e5cf7de";
        assert_eq!(answer["limits"]["memory"], memory);
    }
}

#[tokio::test]
async fn settings_tokens_and_stored_context_of_format_1_still_work() {
    let mut gateway = StandIn::start().await;
    let folder = Folder::new(gateway.port, "").await;
    let authority = Authority::new();
    let (certificate, key) = authority.issue(2099).pem();
    let settings = include_str!("../../data/format-1.toml");
    folder.write("proxy.toml", settings);
    folder.write("cert.pem", certificate);
    folder.write("key.pem", key);
    folder.write("ca.pem", authority.pem());
    folder.write("secret", "s".repeat(32));
    folder.write("rules.md", "Be kind.");
    let mut proxy = folder
        .serve_under(&[&format!("GATEWAY_PORT={}", gateway.port)])
        .await;

    let bearer = format!("Bearer ctxp_{}", URL_SAFE_NO_PAD.encode(TOKEN.concat()));
    let me = get(
        &proxy.url("broker", "/v1/me"),
        &[("authorization", &bearer)],
    )
    .await;
    assert_has(
        &me.body,
        &format!("user_id: {ACTIVE}\n  trust_tier: active\n"),
    );
    assert_has(&me.body, "medium: discord");

    // The rest is the same over TLS, and plainer without.
    let tls = Regex::new(r"\[tls\][^\[]*").unwrap();
    folder.write("proxy.toml", &*tls.replace(settings, ""));
    proxy.signal(rustix::process::Signal::HUP);
    assert_eq!(proxy.logs("reload").await["message"], "reloaded");
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    assert_has(pair.turn(ACTIVE).await.unwrap(), "-->\nBe kind.\n");
    let history = |text: &str| json!({"messages": [{"role": "user", "content": text}]});
    assert_eq!(
        pair.answer(&json!({"id": "1"}), history(STORED)).await,
        history("hello")
    );
}

#[tokio::test]
async fn settings_and_tickets_of_format_2_still_work() {
    let (mut gateway, mut app) = (StandIn::start().await, StandIn::start().await);
    let folder = Folder::new(gateway.port, "").await;
    let settings = include_str!("../../data/format-2.toml");
    folder.write("proxy.toml", settings);
    let variables = [
        format!("GATEWAY_PORT={}", gateway.port),
        format!("APP_URL=http://127.0.0.1:{}", app.port),
    ];
    let variables = variables.each_ref().map(String::as_str);
    let proxy = folder.serve_under(&variables).await;

    // A message may still be waiting in the gateway's queue when the proxy is upgraded.
    let (url, secret) = (
        proxy.url("plugin", "/v1/runs"),
        format!("Bearer {}", "s".repeat(32)),
    );
    let headers = [
        ("authorization", &*secret),
        ("content-type", "application/json"),
        ("x-context-proxy-version", env!("CARGO_PKG_VERSION")),
    ];
    let run = json!({"agent": "main", "session": "agent:main:thread", "ticket": TICKET});
    let facts = json!({"account_id": ACTIVE, "created_at": "2025-03-14", "interactions": 5, "is_staff": true,
        "plan": "pro", "seats": 3, "locale": "pt_BR", "zone": "Europe/Paris", "renews": "2026-01"});
    let (answer, ..) = app.during(post(&url, &headers, run), 200, facts).await;
    assert_has(
        answer.json()["context"].as_str().expect(&answer.body),
        &format!(
            "user_id: {ACTIVE}\n  trust_tier: staff\n  member_since: 2025-03\n  medium: discord\n  plan: pro\n  \
             seats: team\n  locale: pt-BR\n  zone: Europe/Paris\n  is_staff: true\n  renews: 2026-01\n"
        ),
    );

    // With no JWT, a client is the app's backend, and may read any conversation.
    let jwt = Regex::new(r"\[caller.jwt\][^\[]*").unwrap();
    folder.write("proxy.toml", &*jwt.replace(settings, ""));
    let proxy = folder.serve_under(&variables).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let history = |text: &str| json!({"messages": [{"role": "user", "content": text}]});
    let stored = history(&format!("hello {TICKET}"));
    assert_eq!(
        pair.answer(&json!({"id": "1"}), stored).await,
        history("hello")
    );
}
