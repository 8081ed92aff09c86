//! The same URLs and column types, directly and through PgBouncer.

use std::process::Command;

use futures_util::future::join_all;

use super::{serve, statements};
use crate::support::daemon::output;
use crate::support::postgres::Postgres;
use crate::support::*;

#[tokio::test]
async fn nothing_is_left_on_a_poolers_connection_whether_or_not_it_was_named() {
    const STATE: &str = "SELECT pg_backend_pid(), (SELECT count(*) FROM pg_prepared_statements), string_agg(name || '=' || setting, ' ') FROM pg_settings";
    let database = Postgres::new();
    database.sql("ALTER ROLE context_proxy SET TimeZone = 'Asia/Tokyo'");
    let accounts: Vec<_> = (0..4).map(|number| format!("account-{number}")).collect();
    for account in &accounts {
        database.add_account(account, 10, 7);
    }
    let segments = r#"segments = [{ name = 'a', required = true, timeout = '60s', query = "SELECT 'of ' || $1" },
                                  { name = 'failing', timeout = '60s', query = 'SELECT $1::text::int' }]"#;
    for (parameters, pooler_settings) in [
        ("&pgbouncer=true", ""),
        ("", ""),
        ("", "ignore_startup_parameters = options"),
    ] {
        // With one server, the app is sure to meet whatever the proxy left.
        let (_pooler, port) = database.pgbouncer_with(1, pooler_settings);
        let url = format!("postgres://context_proxy@127.0.0.1:{port}/postgres");
        let as_the_app_sees_it = || output(Command::new("psql").args([&url, "-XAtc", STATE]));
        let before = as_the_app_sees_it();
        let (proxy, mut gateway, _) =
            serve(&format!("{url}?schema=public{parameters}"), segments).await;
        let mut pairs = Vec::new();
        for _ in &accounts {
            pairs.push(Pair::connect(&proxy, &mut gateway).await);
        }
        let clients = pairs
            .iter_mut()
            .zip(&accounts)
            .map(async |(pair, account)| {
                for _ in 0..10 {
                    let sent = pair.turn(account).await.unwrap();
                    assert_has(&sent, &format!("user_id: {account}\n  trust_tier: active"));
                    assert_has(&sent, &format!("\nof {account}\n"));
                }
            });
        join_all(clients).await;
        assert_has(proxy.folder.run(&["check"]).await.1, "ok    index");
        assert_eq!(as_the_app_sees_it(), before);
    }
}

#[tokio::test]
async fn a_role_that_may_not_read_the_settings_is_served_as_behind_a_pooler() {
    let database = Postgres::new();
    database.add_account(ACTIVE, 10, 7);
    database.sql("REVOKE ALL ON pg_settings FROM PUBLIC");
    let (mut proxy, _gateway, mut pair) = serve(&database.url("context_proxy"), "").await;
    assert_has(pair.turn(ACTIVE).await.unwrap(), "trust_tier: active");
    proxy.logs("each query gets a transaction").await;
}

#[tokio::test]
async fn an_apps_own_types_and_schema_reach_the_block_by_every_route() {
    let database = Postgres::new();
    database.sql(
        r#"CREATE SCHEMA "Tenant 2"; SET search_path = "Tenant 2"; CREATE EXTENSION citext;
           CREATE TYPE plan AS ENUM ('FREE', 'PRO'); CREATE DOMAIN amount AS numeric(30, 6); CREATE DOMAIN tag AS citext;
           CREATE TABLE members (id tag, plan plan, is_staff boolean, spent amount, score real, locale tag);
           INSERT INTO members VALUES ('Ab', 'PRO', true, 10000.05, 2.5, 'pt_BR');
           CREATE TABLE public.members AS SELECT * FROM members; UPDATE public.members SET plan = 'FREE';
           GRANT USAGE ON SCHEMA "Tenant 2" TO context_proxy; GRANT SELECT ON members, public.members TO context_proxy"#,
    );
    let settings = r#"
        database.query = 'SELECT id AS account_id, plan, is_staff, spent, score, locale FROM members WHERE id = $1'
        tiers = [{ name = 'staff', flag = 'is_staff' }, { name = 'member' }]
        fields = [{ name = 'plan', one_of = ['free', 'pro'] }, { name = 'spent', buckets = { little = 0, much = 10000 } },
                  { name = 'score', buckets = { low = 0, high = 2 } }, { name = 'locale', kind = 'language' }]
        segments = [
            { name = 'numbers', required = true, timeout = '60s', query = "SELECT unnest('{0, -1.50, 0.000012, 10000, 12345.678}'::numeric[])" },
            { name = 'no-such-label', required = true, timeout = '60s', query = "SELECT id FROM members WHERE plan = $1" }]"#;
    let socket_folder = database.path("");
    let socket_folder = socket_folder.display();
    let (_pooler, port) = database.pgbouncer_with(2, &format!("unix_socket_dir = {socket_folder}"));
    for url in [
        format!("{}?", database.url("context_proxy")),
        format!("postgres://context_proxy@127.0.0.1:{port}/postgres?pgbouncer=true&"),
        format!("postgresql://context_proxy@/postgres?host={socket_folder}&port={port}&"),
    ] {
        let (_proxy, _gateway, mut pair) =
            serve(&format!("{url}schema=Tenant%202"), settings).await;
        let sent = pair.turn("aB").await.unwrap();
        assert_has(
            &sent,
            "user_id: Ab\n  trust_tier: staff\n  medium: webapp\n  plan: pro\n  spent: much\n  score: high\n  locale: pt-BR\n",
        );
        assert_has(&sent, "-->\n0\n-1.50\n0.000012\n10000\n12345.678\n");
    }
}

#[tokio::test]
async fn check_prints_the_grants_that_the_configured_queries_lack() {
    let database = Postgres::new();
    database.sql(
        r#"CREATE SCHEMA app; SET search_path = app;
           CREATE TABLE "User" (id text PRIMARY KEY, name text, "planId" int); CREATE TABLE plans (id int PRIMARY KEY, name text);
           CREATE TABLE notes (author text, body text, secret text);
           INSERT INTO "User" VALUES ('u1', 'Pat', 1); ALTER TABLE "User" ENABLE ROW LEVEL SECURITY"#,
    );
    let settings = format!(
        r#"database.url = '{}?schema=app&connection_limit=5'
           database.query = 'SELECT u.id AS account_id, p.name AS plan FROM "User" u LEFT JOIN plans p ON p.id = "planId" WHERE u.id = $1'
           trust.founders = ['0x{}']
           tiers = [{{ name = 'founder', founder = true }}, {{ name = 'member' }}]
           segments = [{{ name = 'notes', timeout = '60s', query = 'SELECT body, author FROM notes WHERE author = $1' }}]"#,
        database.url("context_proxy"),
        "ab".repeat(20)
    );
    let folder = Folder::new(1, &settings).await;
    let grants = statements(&folder.run(&["check"]).await.1);
    assert_has(
        &grants,
        r#"GRANT SELECT (id, "planId") ON app."User" TO context_proxy;"#,
    );
    assert_has(
        &grants,
        "GRANT SELECT (author, body) ON app.notes TO context_proxy;",
    );
    database.sql(&grants);
    let policy = statements(&folder.run(&["check"]).await.1);
    assert_has(&policy, "CREATE POLICY");
    database.sql(&policy);

    let report = folder.run(&["check"]).await.1;
    for line in [
        "ok    database",
        "ok    segment notes",
        "`connection_limit` has no effect",
        "nothing uses the query's column `plan`",
        "no `wallet` column",
        "warn  segment notes: nothing uses `author`",
    ] {
        assert_has(&report, line);
    }
}
