//! The app's API, its URLs and its SQLite file as sources, and `init` on SQLite.

pub mod init;
pub mod organisations;

use crate::support::*;

/// A folder whose settings have no `[database]`.
async fn api_only(gateway: u16, app: &StandIn, more: &str) -> Folder {
    let folder = Folder::new(gateway, "").await;
    let settings = format!(
        "listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'\ngateway.url = 'ws://127.0.0.1:{gateway}'
         accounts.url = 'http://127.0.0.1:{}/context/{{account}}?key=hunter2'
         accounts.headers = {{ authorization = 'Bearer hunter2' }}\n{more}",
        app.port
    );
    folder.write("proxy.toml", settings);
    folder
}

#[tokio::test]
async fn the_apps_api_is_asked_on_every_run_and_each_failure_is_named() {
    let (mut gateway, mut app) = (StandIn::start().await, StandIn::start().await);
    let settings = "accounts.timeout = '60s'\nfields = [{ name = 'is_staff', kind = 'flag' }]";
    let proxy = api_only(gateway.port, &app, settings).await.serve().await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    for (interactions, tier) in [(0, "new_user"), (100, "established")] {
        let facts = json!({"account_id": 7, "created_at": "2025-03-14T09:00:00.000Z", "interactions": interactions, "is_staff": true});
        let (sent, head, _) = app.during(pair.turn("auth0|7"), 200, facts).await;
        assert_eq!(head.uri, "/context/auth0%7C7?key=hunter2");
        assert_eq!(head.headers["authorization"], "Bearer hunter2");
        assert_has(
            sent.unwrap(),
            &format!(
                "user_id: 7\n  trust_tier: {tier}\n  member_since: 2025-03\n  medium: webapp\n  is_staff: true\n"
            ),
        );
    }

    // Half an emoji, as an escape and as bytes, and an id that no real can hold.
    let odd = [&br#"{"bio": "\ud83d", "n": 1e999, "account_id": 123456789012345678901234567890, "interactions": 0, "x": ""#[..], b"\xf0\x9f\"}"];
    let answering = async {
        app.request()
            .await
            .stream(200, &[])
            .send(odd.concat().into())
    };
    assert_has(
        tokio::join!(pair.turn("7"), answering).0.unwrap(),
        "user_id: 123456789012345678901234567890\n",
    );

    let unknown = app.during(pair.turn("7"), 404, json!({})).await.0;
    assert_eq!(unknown.unwrap_err()["code"], "INVALID_REQUEST");
    // This one would name another path, so the app is not asked.
    assert_eq!(
        pair.turn("..").await.unwrap_err()["code"],
        "INVALID_REQUEST"
    );
    for (status, answer, cause) in [
        (500, json!("pat@example.com"), "answered 500"),
        (200, json!("pat@example.com"), "not a JSON object"),
        (
            200,
            json!({"account_id": "pat@example.com"}),
            "not an opaque id",
        ),
        (
            200,
            json!({"account_id": 7, "bio": "x".repeat(70_000)}),
            "more than 65536 bytes",
        ),
    ] {
        let refusal = app
            .during(pair.turn("7"), status, answer)
            .await
            .0
            .unwrap_err();
        assert_eq!(refusal["retryable"], true);
        assert_has(refusal, cause);
    }
    let redirecting = async {
        app.request()
            .await
            .reply(302, &[("location", "/elsewhere")], "")
    };
    assert_has(
        tokio::join!(pair.turn("7"), redirecting).0.unwrap_err(),
        "answered 302",
    );
    assert_lacks(proxy.log(), "hunter2");
    assert_lacks(proxy.log(), "pat@");
}

#[tokio::test]
async fn check_tries_the_apps_api_and_a_query_needs_a_database() {
    let mut app = StandIn::start().await;
    let folder = api_only(1, &app, "accounts.timeout = '60s'").await;
    for (status, said) in [(404, "ok    accounts"), (401, "check accounts.headers")] {
        assert_has(
            app.during(folder.run(&["check"]), status, json!({}))
                .await
                .0
                .1,
            said,
        );
    }
    for (settings, said) in [
        (
            "accounts.timeout = '50ms'",
            "did not answer in time (accounts.timeout)",
        ),
        (
            "segments = [{ name = 'a', query = 'SELECT 1' }]",
            "segments.query: needs [database]",
        ),
        ("caller.resolve.query = 'SELECT $1'", "needs [database]"),
        (
            "database = { url = 'sqlite:app.db', query = 'SELECT $1' }",
            "keep one of the two",
        ),
    ] {
        assert_has(
            api_only(1, &app, settings).await.run(&["check"]).await.1,
            said,
        );
    }
}

#[tokio::test]
async fn a_url_segment_sends_its_headers_stops_at_its_budget_and_is_forgotten() {
    let mut site = StandIn::start().await;
    let (proxy, mut gateway) = start(&format!(
        "segments = [{{ name = 'a', url = 'http://127.0.0.1:{}', headers = {{ x-key = 'k' }}, timeout = '60s', max_age = '50ms' }}]",
        site.port
    ))
    .await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let mut is_conditional = async || {
        let serving = async {
            let exchange = site.request().await;
            let headers = exchange.head.headers.clone();
            assert_eq!(headers["x-key"], "k");
            if headers.contains_key("if-none-match") {
                exchange.reply(304, &[], "");
                return None;
            }
            // The body never ends, since its sender is kept.
            let body = exchange.stream(200, &[("etag", "\"1\"")]);
            body.send("word ".repeat(10_000).into()).unwrap();
            Some(body)
        };
        let (sent, body) = tokio::join!(pair.turn(NEW), serving);
        assert_has(sent.unwrap(), "(cut: over the size budget)");
        body.is_none()
    };
    assert!(!is_conditional().await);
    eventually(async || !is_conditional().await).await;
}

#[tokio::test]
async fn a_replaced_sqlite_file_shows_on_the_next_run() {
    let (proxy, mut gateway) = start("").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    assert_has(pair.turn(ACTIVE).await.unwrap(), "trust_tier: active");
    let next = Folder::new(1, "").await;
    next.sql("DELETE FROM charge_receipts").await;
    std::fs::rename(next.path("app.db"), proxy.folder.path("app.db")).unwrap();
    assert_has(pair.turn(ACTIVE).await.unwrap(), "trust_tier: new_user");
}

#[tokio::test]
async fn init_fits_a_table_or_says_why_not_and_overwrites_nothing() {
    let folder = Folder::new(1, "").await;
    folder
        .sql(
            r#"CREATE TABLE "my ""people""" (uid integer PRIMARY KEY, full_name text, isBeta boolean, medium boolean);
               INSERT INTO "my ""people""" VALUES (7, 'Pat', 1, 1);
               CREATE TABLE subscribers (email text PRIMARY KEY)"#,
        )
        .await;
    let init = async |table| {
        let gateway = ["--gateway", "ws://127.0.0.1:1", "--gateway-token", ""];
        folder
            .run(
                &[
                    &["init", "--database", "sqlite:app.db", "--table", table],
                    &gateway[..],
                ]
                .concat(),
            )
            .await
    };
    let path = folder.path("proxy.toml");
    let before = std::fs::read(&path).unwrap();
    assert_has(init("users").await.1, "overwrites nothing");
    assert_eq!(std::fs::read(&path).unwrap(), before);
    std::fs::remove_file(&path).unwrap();
    for (table, said) in [
        ("user", "the tables are billing_accounts, "),
        ("subscribers", "would tell the agent who the user is"),
        ("charge_receipts", "neither a primary key"),
    ] {
        assert_has(init(table).await.1, said);
        assert!(!path.exists());
    }

    assert_has(
        init("my \"people\"").await.1,
        "context-proxy check --config ",
    );
    let written = std::fs::read_to_string(&path).unwrap();
    assert_lacks(&written, "outbound_headers");
    assert_has(&written, "# name = \"is_beta\"\n# kind = \"flag\"");
    assert_lacks(&written, "full_name");
    folder.write(
        "proxy.toml",
        written.replace("${DATABASE_URL}", "sqlite:app.db"),
    );
    assert_eq!(
        folder.run(&["preview", "7", "--medium", "webapp"]).await.1,
        "<user-context>\n  user_id: 7\n  trust_tier: member\n  medium: webapp\n</user-context>\n"
    );
}
