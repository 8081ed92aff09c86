//! The settings in `deploy/examples` for other projects, on those projects' tables and headers.

mod open_webui;

use super::clients::node;
use super::gateway::{NEWER, TOKEN, unique};
use super::model::{MODEL, latest};
use crate::support::issuer::{Issuer, SigningKey, claims};
use crate::support::postgres::Postgres;
use crate::support::*;

/// The SQL that an example's opening comment tells the operator to run.
fn setup_sql(example: &str) -> String {
    let statements = example
        .lines()
        .filter_map(|line| line.strip_prefix("#     "));
    statements.collect()
}

/// Serves an example as it is shipped, but on free ports, and with `variables` in its environment.
async fn serve(folder: &Folder, gateway: u16, example: &str, variables: &[(&str, &str)]) -> Proxy {
    let example = example.replace("18789", &gateway.to_string());
    folder.write(
        "proxy.toml",
        format!("listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'\n{example}"),
    );
    let variables: Vec<_> = variables
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    folder
        .serve_under(&variables.iter().map(String::as_str).collect::<Vec<_>>())
        .await
}

/// The message that the gateway gets for a chat completion.
async fn turn(proxy: &Proxy, gateway: &mut StandIn, headers: &[(&str, &str)]) -> String {
    let body = json!({"model": "openclaw", "messages": [{"role": "user", "content": "hi"}]});
    let url = proxy.url("listen", "/v1/chat/completions");
    let (answer, _, sent) = gateway
        .during(post(&url, headers, body), 200, json!({}))
        .await;
    assert_eq!(answer.status, 200, "{}", answer.body);
    sent["messages"][0]["content"].as_str().unwrap().to_owned()
}

fn message(account: &str, tier: &str, fields: &str) -> String {
    format!(
        "<user-context>\n  user_id: {account}\n  trust_tier: {tier}\n  member_since: 2025-03\n  \
         medium: api\n{fields}</user-context>\n\nhi"
    )
}

#[tokio::test]
async fn prisma_with_authjs_and_the_ai_sdk() {
    const EXAMPLE: &str = include_str!("../../../deploy/examples/prisma-authjs.toml");
    const ID: &str = "cm8a1b2c30000xyz0abcd1234";
    let database = Postgres::bare();
    database.sql(&format!(
        r#"CREATE TABLE "User" (id text PRIMARY KEY, name text, email text NOT NULL UNIQUE, "emailVerified" timestamp(3),
                                image text, "createdAt" timestamp(3) NOT NULL, "updatedAt" timestamp(3) NOT NULL);
           CREATE TABLE "Account" ("userId" text NOT NULL REFERENCES "User", type text NOT NULL, provider text,
                                   "providerAccountId" text, access_token text, PRIMARY KEY (provider, "providerAccountId"));
           INSERT INTO "User" VALUES ('{ID}', 'Pat', 'pat@example.com', now(), NULL, '2025-03-14', now());
           INSERT INTO "Account" VALUES ('{ID}', 'oauth', 'discord', '80351110224678912')"#
    ));
    database.sql(&setup_sql(EXAMPLE));
    let folder = Folder::new(NEWER.port, "").await;
    let url = database.url("context_proxy");
    let proxy = serve(&folder, NEWER.port, EXAMPLE, &[("DATABASE_URL", &url)]).await;

    let [first, second, elsewhere] = [(); 3].map(|()| unique());
    let address = proxy.url("listen", "/v1");
    let turns = [&first, "chat-1", &second, "chat-1", &elsewhere, "chat-2"];
    let seen = node("ai-sdk", &[&[&address, TOKEN, ID], &turns[..]].concat()).await;
    assert_eq!(seen, json!(["mock reply", "mock reply", "mock reply"]));
    let block = message(ID, "regular", "");
    for (marker, follows_the_first) in [(second, true), (elsewhere, false)] {
        let request = MODEL.asked(&marker).await;
        assert_has(latest(&request), block.trim_end_matches("hi"));
        assert_eq!(request.to_string().contains(&first), follows_the_first);
    }

    folder.write("proxy.toml", EXAMPLE.replace("${DATABASE_URL}", &url));
    let shown = folder
        .run(&["preview", "--sender", "discord:80351110224678912"])
        .await
        .1;
    assert_has(&shown, &format!("user_id: {ID}\n"));
    assert_has(&shown, "medium: discord");
}

#[tokio::test]
async fn supabase() {
    const EXAMPLE: &str = include_str!("../../../deploy/examples/supabase.toml");
    let database = Postgres::bare();
    database.sql(&format!(
        "CREATE ROLE anon; CREATE ROLE authenticated; CREATE SCHEMA auth;
         CREATE TABLE auth.users AS SELECT '{ACTIVE}'::uuid AS id, '2025-03-14'::timestamptz AS created_at;
         CREATE TABLE profiles (id uuid PRIMARY KEY, updated_at timestamptz, username text, full_name text, avatar_url text, website text);
         ALTER TABLE profiles ENABLE ROW LEVEL SECURITY; GRANT ALL ON profiles TO anon, authenticated;
         INSERT INTO profiles VALUES ('{ACTIVE}')"
    ));
    database.sql(&setup_sql(EXAMPLE));
    database.sql("UPDATE profiles SET plan = 'PRO', locale = 'pt_BR'");
    let may_write = "SELECT string_agg(has_column_privilege('authenticated', 'profiles', name, 'INSERT, UPDATE')::text, ' ')
                     FROM unnest(ARRAY['plan', 'created_at', 'locale']) AS name";
    assert_eq!(database.sql(may_write), "false false true");
    let key = SigningKey::new("a");
    let issuer = Issuer::start(vec![key.jwk()]).await;
    let project = issuer.url.trim_end_matches("/jwks.json");
    let mut claims = claims(ACTIVE);
    claims["iss"] = format!("{project}/auth/v1").into();
    claims["aud"] = "authenticated".into();
    claims["email"] = "pat@example.com".into();

    let mut gateway = StandIn::start().await;
    let folder = Folder::new(gateway.port, "").await;
    let variables = [
        ("DATABASE_URL", &*database.url("context_proxy")),
        ("SUPABASE_URL", project),
    ];
    let proxy = serve(&folder, gateway.port, EXAMPLE, &variables).await;
    let sent = turn(
        &proxy,
        &mut gateway,
        &[("x-user-token", &key.sign(&claims))],
    )
    .await;
    assert_eq!(
        sent,
        message(ACTIVE, "regular", "  plan: pro\n  locale: pt-BR\n")
    );
    let only_the_gateways = [("authorization", "Bearer the-gateways-token")];
    for path in ["/v1/responses", "/tools/invoke"] {
        let url = proxy.url("listen", path);
        let answer = gateway
            .admitting(post(&url, &only_the_gateways, json!({"input": "hi"})))
            .await;
        assert_has(answer.body, "context-proxy: ");
    }
}

#[tokio::test]
async fn open_webuis_table_and_token() {
    const EXAMPLE: &str = include_str!("../../../deploy/examples/open-webui.toml");
    const SECRET: &str = "a secret of thirty-two bytes or more";
    let mut gateway = StandIn::start().await;
    let folder = Folder::new(gateway.port, "").await;
    let tables = format!(
        "CREATE TABLE user (id VARCHAR PRIMARY KEY, name VARCHAR, email VARCHAR, role VARCHAR, created_at BIGINT);
         INSERT INTO user VALUES ('{ACTIVE}', 'Pat', 'pat@example.com', 'admin', unixepoch('2025-03-14'));
         VACUUM INTO '{}'",
        folder.path("webui.db").display()
    );
    folder.sql(&tables).await;
    let data = folder.path("");
    let variables = [
        ("DATA_DIR", data.to_str().unwrap()),
        ("FORWARD_USER_INFO_HEADER_JWT_SECRET", SECRET),
    ];
    let proxy = serve(&folder, gateway.port, EXAMPLE, &variables).await;
    let token = SigningKey::secret(SECRET).sign(&json!({
        "sub": ACTIVE, "email": "pat@example.com", "name": "Pat", "role": "admin", "iss": "open-webui", "exp": claims("")["exp"],
    }));
    let sent = turn(&proxy, &mut gateway, &[("X-OpenWebUI-User-Jwt", &token)]).await;
    assert_eq!(sent, message(ACTIVE, "staff", ""));
}

#[tokio::test]
async fn librechat() {
    const EXAMPLE: &str = include_str!("../../../deploy/examples/librechat.toml");
    let (mut gateway, mut app) = (StandIn::start().await, StandIn::start().await);
    let folder = Folder::new(gateway.port, "").await;
    let url = format!("http://127.0.0.1:{}", app.port);
    tokio::spawn(async move {
        while let Some(exchange) = app.requests.recv().await {
            assert_eq!(exchange.head.headers["authorization"], "Bearer app");
            let account = json!({"account_id": "42", "created_at": "2025-03-14T09:30:00Z", "is_staff": false, "plan": "pro"});
            match exchange.head.uri.to_string().as_str() {
                "/accounts?librechat_id=65f2a1c4e4b0a1b2c3d4e5f6" => {
                    exchange.reply_json(200, json!({"account_id": "42"}))
                }
                "/accounts/42/context" => exchange.reply_json(200, account),
                _ => exchange.reply(404, &[], ""),
            }
        }
    });
    let proxy = serve(
        &folder,
        gateway.port,
        EXAMPLE,
        &[("APP_URL", &url), ("APP_TOKEN", "app")],
    )
    .await;
    let sent = turn(
        &proxy,
        &mut gateway,
        &[("X-LibreChat-User", "65f2a1c4e4b0a1b2c3d4e5f6")],
    )
    .await;
    assert_eq!(sent, message("42", "customer", "  plan: pro\n"));
}
