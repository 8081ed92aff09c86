//! The look-up, on real Postgres and PgBouncer.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use futures_util::future::join_all;
use sqlx::{Connection, Executor, PgConnection};

use crate::support::authority::Authority;
use crate::support::postgres::{Postgres, ROLE, STYLE};
use crate::support::*;

async fn serve(url: &str, settings: &str) -> (Proxy, StandIn, Pair) {
    let (proxy, mut gateway) = start(&format!("database.url = '{url}'\n{settings}")).await;
    let pair = Pair::connect(&proxy, &mut gateway).await;
    (proxy, gateway, pair)
}

#[tokio::test]
async fn a_receipt_added_between_two_runs_on_one_socket_changes_the_tier() {
    let (database, account) = (Postgres::new(), "7f3a2c1e-5b8d-4e0f-9a6c-2d4b8e1f3a57");
    database.add_account(account, 9, 7);
    database.sql("ALTER ROLE context_proxy SET TimeZone = 'Asia/Tokyo'");
    let (_proxy, _gateway, mut pair) = serve(&database.url("context_proxy"), "").await;
    assert_has(pair.turn(account).await.unwrap(), "trust_tier: new_user");
    database.sql(&format!(
        "INSERT INTO charge_receipts (billing_account_id, run_id) VALUES ('{account}', 'r')"
    ));
    assert_has(
        pair.turn(&account.to_uppercase()).await.unwrap(),
        &format!("user_id: {account}\n  trust_tier: active"),
    );
    database.sql("UPDATE billing_accounts SET created_at = '2025-03-31 23:59:59+00'");
    assert_has(pair.turn(account).await.unwrap(), "member_since: 2025-03\n");
    database.sql("UPDATE billing_accounts SET created_at = 'infinity'");
    assert_has(pair.turn(account).await.unwrap(), "new_user\n  medium");
}

#[tokio::test]
async fn counting_stops_at_the_highest_minimum_however_skewed_the_table() {
    let database = Postgres::new();
    database.add_account(ESTABLISHED, 50_000, 300);
    database.add_account(NEW, 1, 1);
    database.sql("ANALYZE");
    let read = || {
        let rows = "SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid)";
        database
            .sql(&format!(
                "{rows} FROM pg_stat_user_tables t WHERE relname = 'charge_receipts'"
            ))
            .parse::<u64>()
            .unwrap()
    };
    let (proxy, _gateway, mut pair) = serve(&database.url("context_proxy"), "").await;
    let before = read();
    for account in [ESTABLISHED, NEW].repeat(10) {
        pair.turn(account).await.unwrap();
    }
    // A backend reports its statistics when it ends.
    drop(proxy);
    eventually(async || read() >= before + 1010).await;
    assert!(read() - before < 1100, "{} rows were read", read() - before);
}

#[tokio::test]
async fn the_style_column_is_optional_and_the_shipped_role_reads_no_more_than_it_needs() {
    let database = Postgres::bare();
    database.sql(ROLE);
    database.add_account(NEW, 0, 0);
    let (mut proxy, _gateway, mut pair) = serve(&database.url("context_proxy"), "").await;
    for _ in 0..2 {
        assert_lacks(pair.turn(NEW).await.unwrap(), "style");
    }
    assert_eq!(proxy.log().matches("communication_style").count(), 1);
    let may = "SELECT has_column_privilege(oid, 'users', 'email', 'SELECT') OR has_table_privilege(oid, 'users', 'UPDATE') OR rolbypassrls";
    assert_eq!(
        database.sql(&format!(
            "{may} FROM pg_roles WHERE rolname = 'context_proxy'"
        )),
        "f"
    );

    database.sql(&format!(
        "{STYLE} {ROLE} UPDATE users SET communication_style = 'dry'"
    ));
    proxy
        .reload(&format!(
            "database.url = '{}'",
            database.url("context_proxy")
        ))
        .await;
    assert_has(pair.turn(NEW).await.unwrap(), "communication_style: dry");
    database.sql("UPDATE users SET communication_style = 'call me Pat'");
    assert_lacks(pair.turn(NEW).await.unwrap(), "style");
    database.sql("ALTER TABLE users DROP COLUMN communication_style");
    assert_lacks(pair.turn(NEW).await.unwrap(), "style");
}

#[tokio::test]
async fn row_level_security_that_hides_a_table_is_named() {
    let database = Postgres::new();
    database.add_account(ESTABLISHED, 150, 300);
    let (proxy, _gateway, mut pair) = serve(
        &database.url("context_proxy"),
        "caller.on_unknown = 'anonymous'",
    )
    .await;
    proxy.folder.configure(&format!(
        "database.url = '{}'\ngateway.url = 'ws://127.0.0.1:1'",
        database.url("context_proxy")
    ));
    for table in ["users", "billing_accounts", "charge_receipts"] {
        // The app's own policy shows the receipts of every account that a role can see.
        database.sql(&format!(
            "DROP POLICY IF EXISTS own_receipts ON charge_receipts; DROP POLICY context_proxy_reads ON {table}"
        ));
        let said = format!("row-level security hides every row of {table} ");
        let error = pair.turn(ESTABLISHED).await.unwrap_err();
        assert_eq!(error["code"], "UNAVAILABLE");
        assert_has(error, &said);
        assert_has(proxy.folder.run(&["check"]).await.1, &said);
        proxy.folder.serve().await.logs(&said).await;
        database.sql(ROLE);
        assert_has(pair.turn(ESTABLISHED).await.unwrap(), "established");
    }
    database
        .sql("ALTER POLICY context_proxy_reads ON billing_accounts USING (NOT is_system_tenant)");
    assert_has(pair.turn(UNKNOWN).await.unwrap(), "anonymous");
    assert_has(
        proxy.folder.run(&["check"]).await.1,
        "may hide some rows of billing_accounts",
    );
}

#[tokio::test]
async fn row_level_security_behind_a_view_is_named_too() {
    let database = Postgres::new();
    database.add_account(NEW, 1, 1);
    database.sql(
        "CREATE VIEW v AS SELECT id AS account_id, created_at, 0 AS interactions FROM billing_accounts;
         GRANT SELECT ON v TO context_proxy; CREATE ROLE app; GRANT SELECT ON billing_accounts TO app",
    );
    let query = "database.query = 'SELECT * FROM v WHERE account_id = $1'";
    let folder = Folder::new(
        1,
        &format!(
            "database.url = '{}'\n{query}",
            database.url("context_proxy")
        ),
    )
    .await;
    assert_has(folder.run(&["preview", UNKNOWN]).await.1, "unknown account");
    database.sql("ALTER VIEW v OWNER TO app");
    assert_has(
        folder.run(&["preview", NEW]).await.1,
        "hides every row of v ",
    );
}

#[tokio::test]
async fn the_built_in_query_fits_uuid_ids_and_users_without_a_name() {
    let database = Postgres::bare();
    database.sql(&format!(
        "DROP TABLE users, billing_accounts, charge_receipts;
         CREATE TABLE users AS SELECT 1 AS id, '' AS wallet_address;
         CREATE TABLE billing_accounts AS SELECT '{NEW}'::uuid AS id, 1 AS owner_user_id, now() AS created_at;
         CREATE TABLE charge_receipts (billing_account_id uuid);
         {ROLE} {STYLE} UPDATE users SET communication_style = 'dry'"
    ));
    let folder = Folder::new(
        1,
        &format!("database.url = '{}'", database.url("context_proxy")),
    )
    .await;
    for (change, has_style) in [
        ("", false),
        (ROLE, true),
        ("ALTER TABLE users ADD name text", true),
    ] {
        database.sql(change);
        let (succeeded, said) = folder.run(&["preview", NEW]).await;
        assert!(
            succeeded && said.contains("style: dry") == has_style,
            "{said}"
        );
    }
}

#[tokio::test]
async fn the_owners_name_is_masked_also_where_users_have_no_style() {
    let database = Postgres::bare();
    database.sql(ROLE);
    database.add_account(NEW, 1, 1);
    database.sql("UPDATE users SET name = 'Zorblat'");
    let settings = format!(
        "database.url = '{}'\n[[segments]]\nname = 'note'\nquery = \"SELECT 'Ask Zorblat' WHERE $1 <> ''\"",
        database.url("context_proxy")
    );
    let folder = Folder::new(1, &settings).await;
    assert_has(folder.run(&["preview", NEW]).await.1, "Ask (name)");
}

#[tokio::test]
async fn check_names_a_missing_index_or_privilege() {
    let database = Postgres::new();
    let folder = Folder::new(
        1,
        &format!("database.url = '{}'", database.url("context_proxy")),
    )
    .await;
    assert_has(folder.run(&["check"]).await.1, "ok    index");
    database.sql("DROP INDEX charge_receipts_billing_account_id_idx");
    assert_has(
        folder.run(&["check"]).await.1,
        "would read all of charge_receipts",
    );
    database.sql("CREATE INDEX ON charge_receipts (run_id, billing_account_id)");
    assert_has(
        folder.run(&["check"]).await.1,
        "would read all of charge_receipts",
    );
    database.sql("REVOKE ALL ON charge_receipts FROM context_proxy");
    assert_has(folder.run(&["check"]).await.1, "grant the role SELECT");
}

#[tokio::test]
async fn another_apps_tables_fit_with_ordinary_types() {
    let database = Postgres::new();
    let with_query = |query: &str| {
        format!(
            "database.url = '{}'\ndatabase.query = '''{query}'''",
            database.url("postgres")
        )
    };
    let folder = Folder::new(1, "").await;
    for (id, value, time, count) in [
        ("uuid", NEW, "timestamp", "smallint"),
        ("bigint", "42", "date", "integer"),
        ("integer", "42", "timestamptz", "bigint"),
        ("varchar(9)", "Ab", "date", "integer"),
    ] {
        database.sql(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id {id}, joined {time}, n {count}); INSERT INTO t VALUES ('{value}', '2025-03-15', 10)"));
        folder.configure(&with_query(
            "SELECT id AS account_id, joined AS created_at, n AS interactions FROM t WHERE id = $1; -- all",
        ));
        assert_has(
            folder.run(&["preview", value]).await.1,
            &format!("user_id: {value}\n  trust_tier: active\n  member_since: 2025-03"),
        );
        assert_has(
            folder.run(&["preview", "another"]).await.1,
            "unknown account",
        );
    }

    folder.configure(&with_query(
        "SELECT id AS account_id, n > 0 AS created_at FROM t WHERE id = $1",
    ));
    let (started, said) = folder.run(&["serve"]).await;
    assert!(!started);
    assert_has(
        said,
        "`created_at` must be a time; it has no column `interactions`",
    );
    folder.configure(&with_query(
        "DELETE FROM t WHERE id = $1 RETURNING id AS account_id, joined AS created_at, n AS interactions",
    ));
    assert_has(
        folder.run(&["preview", "Ab"]).await.1,
        "read-only transaction",
    );

    database.add_account(ACTIVE, 20, 10);
    let example: toml::Table = include_str!("../../../deploy/examples/count-runs.toml")
        .parse()
        .unwrap();
    folder.configure(&with_query(example["database"]["query"].as_str().unwrap()));
    assert_has(
        folder.run(&["preview", ACTIVE, "--explain"]).await.1,
        "11 interactions",
    );
}

#[tokio::test]
async fn a_locked_database_gives_retryable_refusals_while_streams_carry_on() {
    let database = Postgres::new();
    database.add_account(NEW, 1, 1);
    let limits = "database.timeout = '3s'\ndatabase.connections = 2\ndatabase.queue = 2";
    let (_proxy, _gateway, mut pair) = serve(&database.url("context_proxy"), limits).await;
    let mut locker = PgConnection::connect(&database.url("postgres"))
        .await
        .unwrap();
    locker.execute("BEGIN; LOCK charge_receipts").await.unwrap();
    for _ in 0..5 {
        pair.client.request("agent", agent(NEW, "hi")).await;
    }
    let waiting = || {
        database.sql("SELECT count(*) FROM pg_stat_activity WHERE usename = 'context_proxy' AND state = 'active'")
    };
    eventually(async || waiting() == "2").await;
    pair.gateway.send("\"streamed\"").await;
    assert_eq!(pair.client.text().await, "\"streamed\"");
    for cause in [
        "in time",
        "in time",
        "in time",
        "in time",
        "too many queries",
    ] {
        let refusal = pair.client.json().await;
        assert_eq!(refusal["error"]["retryable"], true);
        assert_has(refusal, cause);
    }
    eventually(async || waiting() == "0").await;
    locker.close().await.unwrap();
    eventually(async || pair.turn(NEW).await.is_ok()).await;
}

#[tokio::test]
async fn it_starts_without_its_database_and_recovers_by_itself() {
    let mut database = Postgres::new();
    database.add_account(NEW, 1, 1);
    database.stop();
    let (proxy, _gateway, mut pair) = serve(&database.url("context_proxy:hunter2"), "").await;
    assert_eq!(get(&proxy.url("admin", "/readyz"), &[]).await.status, 200);
    assert_eq!(pair.turn(NEW).await.unwrap_err()["retryable"], true);
    assert_has(proxy.metrics().await, "lookup_failures_total 1");
    for _ in 0..2 {
        database.start();
        assert_has(pair.turn(NEW).await.unwrap(), "new_user");
        database.stop();
    }
    assert_lacks(proxy.log(), "hunter2");
}

#[tokio::test]
async fn behind_pgbouncer_every_caller_gets_their_own_context() {
    let database = Postgres::new();
    let accounts: Vec<_> = (0..16).map(|number| format!("account-{number}")).collect();
    accounts
        .iter()
        .for_each(|account| database.add_account(account, 10, 7));
    let (_pooler, port) = database.pgbouncer();
    // A second statement, since the fault to fear is one client running another's.
    let settings = "database.pooler = 'transaction'\nsegments = [{ name = 'a', required = true, timeout = '60s', query = \"SELECT 'of ' || $1\" }]";
    let (proxy, mut gateway, _) = serve(
        &format!("postgres://context_proxy@127.0.0.1:{port}/postgres"),
        settings,
    )
    .await;
    let mut pairs = Vec::new();
    for _ in &accounts {
        pairs.push(Pair::connect(&proxy, &mut gateway).await);
    }
    join_all(
        pairs
            .iter_mut()
            .zip(&accounts)
            .map(async |(pair, account)| {
                for _ in 0..25 {
                    let sent = pair.turn(account).await.unwrap();
                    assert_has(&sent, &format!("user_id: {account}\n  trust_tier: active"));
                    assert_has(&sent, &format!("\nof {account}\n"));
                }
            }),
    )
    .await;
}

#[tokio::test]
async fn postgres_is_verified_against_a_private_ca() {
    let (mut database, authority) = (Postgres::new(), Authority::new());
    database.add_account(NEW, 1, 1);
    let (certificate, key) = authority.issue(2099).pem();
    for (name, pem) in [("data/server.crt", certificate), ("data/server.key", key)] {
        std::fs::write(database.path(name), pem).unwrap();
        std::fs::set_permissions(database.path(name), std::fs::Permissions::from_mode(0o600))
            .unwrap();
        chown(
            database.path(name),
            Some(database.path("data").metadata().unwrap().uid()),
            None,
        )
        .unwrap();
    }
    database.sql("ALTER SYSTEM SET ssl = on");
    database.stop();
    database.start();
    let url = database
        .url("context_proxy")
        .replace("127.0.0.1", "localhost");
    let folder = Folder::new(1, "").await;
    folder.write("ca.pem", authority.pem());
    folder.write("other.pem", Authority::new().pem());
    for (parameters, said) in [
        ("sslmode=verify-full&sslrootcert=ca.pem", "new_user"),
        ("sslmode=verify-full&sslrootcert=other.pem", "certificate"),
        (
            "sslmode=require&sslrootcert=ca.pem&schema=public",
            "new_user",
        ),
        ("sslmode=require&sslrootcert=other.pem", "certificate"),
        ("sslrootcert=gone.pem", "gone.pem"),
        ("sslrootcert=proxy.toml", "not a PEM file"),
        ("sslrootcert=system", "invalid peer certificate"),
        (
            "host=127.0.0.1&sslmode=verify-ca&sslrootcert=ca.pem",
            "not valid for name",
        ),
        (
            "hostaddr=127.0.0.1&sslrootcert=ca.pem&channel_binding=require",
            "new_user",
        ),
        ("sslMode=verify-full", "`sslMode` is not understood"),
        ("ssl=true", "`ssl` is not understood"),
    ] {
        folder.configure(&format!("database.url = '{url}?{parameters}'"));
        assert_has(folder.run(&["preview", NEW]).await.1, said);
    }

    folder.write("renewed.pem", Authority::new().pem());
    let settings = format!("database.url = '{url}?sslrootcert=renewed.pem'");
    let mut gateway = StandIn::start().await;
    folder.configure(&format!(
        "gateway.url = 'ws://127.0.0.1:{}'\n{settings}",
        gateway.port
    ));
    let mut proxy = folder.serve().await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    assert_has(pair.turn(NEW).await.unwrap_err(), "cannot be reached");
    folder.write("renewed.pem", authority.pem());
    assert_has(proxy.reload(&settings).await, "reloaded");
    assert_has(pair.turn(NEW).await.unwrap(), "new_user");
}
