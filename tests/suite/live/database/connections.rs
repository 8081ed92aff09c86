//! How connections to Postgres are shared, kept and renewed.

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

use super::serve;
use crate::support::nat::Nat;
use crate::support::postgres::Postgres;
use crate::support::*;

/// A database with the account [`ACTIVE`] and a table of notes, and its URL through a NAT.
async fn behind_nat() -> (Postgres, Nat, String) {
    let database = Postgres::new();
    database.add_account(ACTIVE, 10, 7);
    database.sql(
        "CREATE TABLE notes AS SELECT 'a note' AS body; GRANT SELECT ON notes TO context_proxy",
    );
    let nat = Nat::before(database.port).await;
    let url = format!("postgres://context_proxy@127.0.0.1:{}/postgres", nat.port);
    (database, nat, url)
}

/// The table stays locked until the connection is closed.
async fn lock(database: &Postgres, table: &str) -> PgConnection {
    let mut locker = PgConnection::connect(&database.url("postgres"))
        .await
        .unwrap();
    locker
        .execute(AssertSqlSafe(format!("BEGIN; LOCK {table}")))
        .await
        .unwrap();
    locker
}

/// Asked without blocking, since the NAT runs on the test's thread.
async fn waiting(database: &Postgres) -> i64 {
    let mut observer = PgConnection::connect(&database.url("postgres"))
        .await
        .unwrap();
    let count =
        sqlx::query_scalar("SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'");
    count.fetch_one(&mut observer).await.unwrap()
}

#[tokio::test]
async fn a_look_up_takes_one_round_trip_with_receipts_or_without() {
    let (database, nat, url) = behind_nat().await;
    database.add_account(NEW, 0, 0);
    let (_proxy, _gateway, mut pair) = serve(&url, "database.keepalive = '1h'").await;
    for (account, tier) in [(ACTIVE, "active"), (NEW, "new_user")] {
        let before = nat.round_trips();
        assert_has(pair.turn(account).await.unwrap(), tier);
        assert_eq!(nat.round_trips() - before, 1);
    }
}

#[tokio::test]
async fn after_a_nat_forgets_every_connection_only_one_run_fails() {
    let (database, nat, url) = behind_nat().await;
    let (proxy, mut gateway, mut pair) =
        serve(&url, "database.timeout = '8s'\ndatabase.keepalive = '1h'").await;
    let mut pairs = Vec::new();
    for _ in 0..8 {
        pairs.push(Pair::connect(&proxy, &mut gateway).await);
    }
    let locker = lock(&database, "users").await;
    let filling = futures_util::future::join_all(pairs.iter_mut().map(|pair| pair.turn(ACTIVE)));
    let (filled, ()) = tokio::join!(filling, async {
        eventually(async || waiting(&database).await == 8).await;
        locker.close().await.unwrap();
    });
    assert!(filled.iter().all(Result::is_ok));

    nat.forget();
    assert_has(pair.turn(ACTIVE).await.unwrap_err(), "in time");
    for _ in 0..8 {
        pair.turn(ACTIVE).await.unwrap();
    }
}

#[tokio::test]
async fn connections_that_the_server_has_ended_cost_no_run() {
    let (database, _nat, url) = behind_nat().await;
    let (_pooler, port) = database.pgbouncer();
    let pooled = format!("postgres://context_proxy@127.0.0.1:{port}/postgres");
    for url in [url, pooled] {
        let (_proxy, _gateway, mut pair) = serve(&url, "").await;
        pair.turn(ACTIVE).await.unwrap();
        database.sql("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = 'context_proxy'");
        pair.turn(ACTIVE).await.unwrap();
    }
}

#[tokio::test]
async fn keepalives_find_a_forgotten_connection_before_a_run_does() {
    let (_database, nat, url) = behind_nat().await;
    let (_proxy, _gateway, mut pair) =
        serve(&url, "database.timeout = '8s'\ndatabase.keepalive = '50ms'").await;
    let before = nat.round_trips();
    eventually(async || nat.round_trips() > before + 3).await;
    assert_eq!(nat.closed(), 0);
    nat.forget();
    eventually(async || nat.closed() == nat.opened()).await;
    pair.turn(ACTIVE).await.unwrap();
}

#[tokio::test]
async fn a_connection_is_renewed_by_age_by_disuse_and_by_a_reload() {
    let (_database, nat, url) = behind_nat().await;
    let (mut proxy, _gateway, mut pair) = serve(&url, "").await;
    proxy.reload(&format!("database.url = '{url}'")).await;
    eventually(async || nat.closed() == 1).await;
    pair.turn(ACTIVE).await.unwrap();
    assert_eq!(nat.opened(), 2);

    proxy
        .reload(&format!(
            "database.url = '{url}'\ndatabase.lifetime = '200ms'"
        ))
        .await;
    let before = nat.opened();
    eventually(async || pair.turn(ACTIVE).await.map(|_| nat.opened()).unwrap() > before).await;

    let idle = "database.idle_timeout = '200ms'\ndatabase.keepalive = '50ms'";
    proxy
        .reload(&format!("database.url = '{url}'\n{idle}"))
        .await;
    eventually(async || nat.closed() == nat.opened()).await;
}

#[tokio::test]
async fn a_query_that_fails_or_times_out_keeps_its_connection() {
    let (database, nat, url) = behind_nat().await;
    let settings = "database.connections = 1\ndatabase.timeout = '8s'\nsegments = [
        { name = 'wrong', query = 'SELECT gone FROM notes' },
        { name = 'quoting', query = 'SELECT $1::text::int', timeout = '60s' },
        { name = 'naming', query = 'SELECT $1::text::regclass::text', timeout = '60s' },
        { name = 'locked', query = 'SELECT body FROM notes', timeout = '200ms' }]";
    let (mut proxy, _gateway, mut pair) = serve(&url, settings).await;
    for _ in 0..3 {
        let locker = lock(&database, "notes").await;
        assert_lacks(pair.turn(ACTIVE).await.unwrap(), "a note");
        locker.close().await.unwrap();
    }
    for code in ["22P02", "42P01"] {
        assert_lacks(proxy.logs(code).await, ACTIVE);
    }
    eventually(async || pair.turn(ACTIVE).await.unwrap().contains("a note")).await;
    assert_eq!(nat.opened(), 1);
}

#[tokio::test]
async fn a_locked_segment_leaves_connections_for_look_ups() {
    let (database, _nat, url) = behind_nat().await;
    let settings = "database.timeout = '10m'\nsegments = [{ name = 'a', query = 'SELECT body FROM notes', timeout = '100ms' }]";
    let (_proxy, _gateway, mut pair) = serve(&url, settings).await;
    let locker = lock(&database, "notes").await;
    for _ in 0..12 {
        assert_has(pair.turn(ACTIVE).await.unwrap(), "trust_tier: active");
    }
    eventually(async || waiting(&database).await >= 4).await;
    assert_eq!(waiting(&database).await, 4);
    locker.close().await.unwrap();
    eventually(async || pair.turn(ACTIVE).await.unwrap().contains("a note")).await;
}

#[tokio::test]
async fn a_query_segment_is_read_no_further_than_its_budget() {
    let (database, _nat, url) = behind_nat().await;
    let (_pooler, port) = database.pgbouncer();
    // Whoever reads as far as the 500th row gets an error.
    let settings = r#"segments = [{ name = 'a', required = true, timeout = '60s', query = "SELECT repeat('word ', 20000) || 1 / (500 - n) FROM generate_series(1, 1000) n" }]"#;
    for url in [
        url,
        format!("postgres://context_proxy@127.0.0.1:{port}/postgres"),
    ] {
        let (_proxy, _gateway, mut pair) = serve(&url, settings).await;
        assert_has(
            pair.turn(ACTIVE).await.unwrap(),
            "\n(cut: over the size budget)\n",
        );
    }
}
