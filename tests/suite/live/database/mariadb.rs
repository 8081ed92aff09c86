//! The look-up, on a real MariaDB.

use sqlx::{Connection, Executor, MySqlConnection};

use super::{serve, statements};
use crate::support::authority::Authority;
use crate::support::mariadb::Mariadb;
use crate::support::nat::Nat;
use crate::support::*;

const MEMBERS: &str = "
    CREATE TABLE members (id bigint unsigned PRIMARY KEY, joined datetime, plan enum('free', 'pro'), is_staff boolean,
                          spent decimal(12, 2), locale varchar(9) COLLATE utf8mb4_bin, is_verified bit(1));
    INSERT INTO members VALUES (12, '2025-03-31 23:59:59', 'pro', true, 100.50, 'pt_BR', 1), (0, '2025-01-01', 'free', false, 0, NULL, 0);
    CREATE TABLE chats (member bigint unsigned, KEY (member)); INSERT INTO chats SELECT 12 FROM seq_1_to_150";
const SETTINGS: &str = "
    database.query = '''SELECT id AS account_id, joined AS created_at, plan, is_staff, spent, locale, is_verified,
                               (SELECT count(*) FROM (SELECT 1 FROM chats WHERE member = $1 LIMIT $2) c) AS interactions
                        FROM members WHERE id = $1'''
    fields = [{ name = 'plan', one_of = ['free', 'pro'] }, { name = 'is_staff', kind = 'flag' },
              { name = 'spent', buckets = { little = 0, much = 100 } }, { name = 'locale', kind = 'language' },
              { name = 'is_verified', kind = 'flag' }]\n";

#[tokio::test]
async fn its_types_reach_the_block_and_an_id_matches_only_itself() {
    let database = Mariadb::start(&["--default-time-zone=+09:00".into(), "--autocommit=0".into()]);
    database.sql(&format!("{MEMBERS}; COMMIT"));
    let (proxy, _gateway, mut pair) = serve(&database.url("root"), SETTINGS).await;
    assert_has(
        pair.turn("12").await.unwrap(),
        "user_id: 12\n  trust_tier: established\n  member_since: 2025-03\n  medium: webapp\n  \
         plan: pro\n  is_staff: true\n  spent: much\n  locale: pt-BR\n  is_verified: true\n",
    );
    for made_up in ["12abc", "abc", "13"] {
        assert_eq!(
            pair.turn(made_up).await.unwrap_err()["code"],
            "INVALID_REQUEST"
        );
    }
    database.sql("UPDATE members SET plan = 'free'; COMMIT");
    assert_has(pair.turn("12").await.unwrap(), "plan: free");

    assert_has(proxy.folder.run(&["check"]).await.1, "ok    index");
    database.sql("ALTER TABLE members DROP PRIMARY KEY");
    assert_has(
        proxy.folder.run(&["check"]).await.1,
        "would read all of members",
    );
}

#[tokio::test]
async fn it_is_read_only_and_a_locked_table_costs_no_connection() {
    let database = Mariadb::start(&[]);
    database.sql(MEMBERS);
    let nat = Nat::before(database.port).await;
    let writing = "segments = [{ name = 'a', timeout = '60s', query = 'DELETE FROM chats WHERE member = $1 RETURNING member' }]";
    let (mut proxy, _gateway, mut pair) = serve(
        &format!("mariadb://root@127.0.0.1:{}/app", nat.port),
        &format!("database.timeout = '6s'\ndatabase.connections = 1\n{SETTINGS}{writing}"),
    )
    .await;
    pair.turn("12").await.unwrap();
    proxy.logs("READ ONLY").await;
    assert_eq!(database.sql("SELECT count(*) FROM chats"), "150");

    let mut locker = MySqlConnection::connect(&database.url("root"))
        .await
        .unwrap();
    locker.execute("LOCK TABLES members WRITE").await.unwrap();
    let refusal = pair.turn("12").await.unwrap_err();
    assert_eq!(refusal["retryable"], true);
    assert_has(refusal, "in time");
    let waiting =
        "SELECT count(*) FROM information_schema.processlist WHERE state LIKE '%metadata lock'";
    eventually(async || database.sql(waiting) == "0").await;
    locker.close().await.unwrap();
    pair.turn("12").await.unwrap();
    assert_eq!(nat.opened(), 1);
}

#[tokio::test]
async fn the_built_in_query_runs_once_checks_grants_are_made() {
    let database = Mariadb::start(&[]);
    database.sql(&format!(
        "CREATE TABLE users (id int PRIMARY KEY, wallet_address text); INSERT INTO users VALUES (1, NULL);
         CREATE TABLE billing_accounts (id uuid PRIMARY KEY, owner_user_id int, created_at timestamp);
         INSERT INTO billing_accounts VALUES ('{ACTIVE}', 1, '2025-03-14');
         CREATE TABLE charge_receipts (billing_account_id uuid); INSERT INTO charge_receipts SELECT '{ACTIVE}' FROM seq_1_to_10;
         CREATE USER reader; GRANT SELECT (id) ON users TO reader; GRANT SELECT ON billing_accounts TO reader"
    ));
    let folder = Folder::new(1, &format!("database.url = '{}'", database.url("reader"))).await;
    for missing in ["`charge_receipts`", "(`wallet_address`)"] {
        let grant = statements(&folder.run(&["check"]).await.1);
        assert_has(&grant, missing);
        database.sql(&grant);
    }
    assert_has(
        folder.run(&["preview", ACTIVE]).await.1,
        "trust_tier: active\n  member_since: 2025-03",
    );
}

#[tokio::test]
async fn a_named_ca_and_the_hosts_name_are_both_checked() {
    let (folder, authority) = (Folder::new(1, "").await, Authority::new());
    let (certificate, key) = authority.issue(2099).pem();
    let for_server = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&for_server, certificate + &key).unwrap();
    std::fs::set_permissions(
        &for_server,
        std::os::unix::fs::PermissionsExt::from_mode(0o644),
    )
    .unwrap();
    let database = Mariadb::start(
        &["cert", "key"].map(|part| format!("--ssl-{part}={}", for_server.path().display())),
    );
    database.sql(MEMBERS);
    folder.write("ca.pem", authority.pem());
    folder.write("other.pem", Authority::new().pem());
    for (host, parameters, said) in [
        ("localhost", "ssl-ca=ca.pem", "plan: pro"),
        ("localhost", "ssl-ca=other.pem", "invalid peer certificate"),
        (
            "127.0.0.1",
            "ssl-mode=verify_ca&ssl-ca=ca.pem",
            "not valid for name",
        ),
        ("localhost", "sslaccept=strict", "invalid peer certificate"),
        ("localhost", "useSSL=true", "`useSSL` is not understood"),
    ] {
        let url = database.url("root").replace("127.0.0.1", host);
        folder.configure(&format!("database.url = '{url}?{parameters}'\n{SETTINGS}"));
        assert_has(folder.run(&["preview", "12"]).await.1, said);
    }
}
