//! `caller.values`: a user who belongs to several organisations.

use crate::support::issuer::{SigningKey, claims};
use crate::support::*;

pub const EXAMPLE: &str = include_str!("../../../../deploy/examples/organisations.toml");

/// The example's tables, with a user who owns one organisation and is a member of another.
pub fn tables() -> String {
    let schema: String = EXAMPLE
        .lines()
        .filter_map(|line| line.strip_prefix("#     "))
        .collect();
    schema
        + "INSERT INTO users VALUES (1, 'pat@example.com', '2025-03-14', 70001);
           INSERT INTO memberships VALUES (1, 70001, 'owner'), (1, 70002, 'member');
           INSERT INTO subscriptions VALUES (70001, 'free', 'trial', 1), (70002, 'team', 'active', 30), (70003, 'enterprise', 'active', 900);
           INSERT INTO projects VALUES (70001, 'Shed'), (70002, 'Bridge'), (70003, 'Secret')"
}

/// Serves the example on the database at `url`, which has [`tables`].
pub async fn the_example_gives_each_organisations_facts(folder: &Folder, url: &str) {
    let mut gateway = StandIn::start().await;
    let example = EXAMPLE
        .replace("18789", &gateway.port.to_string())
        .replace("${DATABASE_URL}", url);
    let listeners =
        "listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'\ntelemetry.log_level = 'debug'";
    folder.write("proxy.toml", format!("{listeners}\n{example}"));
    let proxy = folder.serve().await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let outsider = "visitor\n  member_since: 2025-03\n  medium: webapp\n</user-context>";
    for (org, expected) in [
        (
            json!(null),
            "role: owner\n  plan: free\n  seats: few\n</user-context>",
        ),
        (json!("70001"), "-->\nShed\n"),
        (
            json!(70002),
            "customer\n  member_since: 2025-03\n  medium: webapp\n  role: member\n  plan: team\n  seats: dozens",
        ),
        (json!("70003"), outsider),
    ] {
        let params =
            json!({"message": "hi", "outboundHeaders": {"x-user-id": "1", "x-org-id": org}});
        let sent = pair.run(params).await.unwrap();
        assert_has(&sent, expected);
        assert_lacks(&sent, "7000");
        assert_lacks(sent, "Secret");
    }
    assert_lacks(proxy.log(), "\"7000");

    let shown = folder
        .run(&["preview", "1", "--value", "org=70002"])
        .await
        .1;
    assert_has(shown, "-->\nBridge\n");
    let ((passed, report), ..) = gateway.during(folder.run(&["check"]), 200, json!({})).await;
    assert!(passed, "{report}");
    assert_has(report, "ok    account: a real one");
}

#[tokio::test]
async fn the_example_runs_on_sqlite() {
    let folder = Folder::new(1, "").await;
    folder.sql(&format!("DROP TABLE users; {}", tables())).await;
    the_example_gives_each_organisations_facts(&folder, "sqlite:app.db").await;
}

#[tokio::test]
async fn values_of_a_header_and_a_claim_are_encoded_into_every_url() {
    const SECRET: &str = "a secret of thirty-two bytes or more";
    let mut app = StandIn::start().await;
    let (proxy, mut gateway) = start(&format!(
        "caller.jwt = {{ secret = '{SECRET}', audience = 'the-agent' }}
         caller.values = {{ org = {{ claim = '/o/id' }}, team = {{ header = 'team' }} }}
         caller.resolve = {{ url = '{0}/who/{{org}}/{{key}}', timeout = '60s' }}
         accounts = {{ url = '{0}/facts/{{org}}/{{account}}?team={{team}}', timeout = '60s' }}
         segments = [{{ name = 'a', url = '{0}/news/{{org}}', timeout = '60s' }}]
         tiers = [{{ name = 'all' }}]",
        format!("http://127.0.0.1:{}", app.port)
    ))
    .await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let mut turn = async |org: &str, team: Value| {
        let mut claims = claims("pat");
        claims["o"] = json!({"id": org});
        let headers =
            json!({"x-user-token": SigningKey::secret(SECRET).sign(&claims), "team": team});
        pair.run(json!({"message": "hi", "outboundHeaders": headers}))
            .await
    };
    for (org, team, paths) in [
        (
            "a/b",
            json!("{org}&c"),
            [
                "/who/a%2Fb/pat",
                "/facts/a%2Fb/7?team=%7Borg%7D%26c",
                "/news/a%2Fb?account=7",
            ],
        ),
        (
            "d",
            json!(null),
            ["/who/d/pat", "/facts/d/7?team=", "/news/d?account=7"],
        ),
    ] {
        let serving = async {
            for path in paths {
                let exchange = app.request().await;
                assert_eq!(exchange.head.uri, path);
                // One organisation's page must not be offered as a copy of another's.
                assert!(!exchange.head.headers.contains_key("if-none-match"));
                exchange.reply(200, &[("etag", "\"1\"")], json!({"account_id": 7}));
            }
        };
        tokio::join!(turn(org, team), serving).0.unwrap();
    }
    assert_has(
        turn("..", json!(null)).await.unwrap_err(),
        "unknown account",
    );
    assert_has(
        turn("d", json!("x".repeat(257))).await.unwrap_err(),
        "over 256 bytes",
    );
}

#[tokio::test]
async fn what_a_broker_token_could_not_open_is_refused() {
    let values = format!("{BROKER}caller.values.org.header = 'x-org'\n");
    let segment = "segments = [{ name = 'a', deliver = 'on-demand', query = 'SELECT $org' }]";
    let query =
        "database.query = 'SELECT $1 AS account_id, $org AS name'\ntiers = [{ name = 'all' }]";
    for (settings, said) in [
        (segment, "the on-demand segment a needs them"),
        (query, "the scope `me` needs them"),
    ] {
        let folder = Folder::new(1, &format!("{values}{settings}")).await;
        assert_has(folder.run(&["check"]).await.1, said);
    }

    let plugin = format!(
        "plugin = {{ listen = '127.0.0.1:0', secret = '{}' }}",
        "s".repeat(32)
    );
    let (proxy, _gateway) = start(&format!("{values}{segment}\n{query}\n{plugin}")).await;
    let token = proxy.folder.run(&["token", "--account", "7"]).await.1;
    let bearer = format!("Bearer {}", token.trim());
    for path in ["/v1/me", "/v1/segments/a"] {
        let answer = get(&proxy.url("broker", path), &[("authorization", &bearer)]).await;
        assert_eq!(answer.status, 403);
        assert_has(answer.body, "a token does not carry");
    }
}
