//! Tables in the style of each framework, from `init` to a block, and keys on each server.

use super::statements;
use crate::quick::sources::init::*;
use crate::quick::sources::organisations;
use crate::support::mariadb::Mariadb;
use crate::support::postgres::Postgres;
use crate::support::*;

#[tokio::test]
async fn rails_and_prisma_on_postgres() {
    let (database, folder) = (Postgres::bare(), Folder::new(1, "").await);
    let url = database.url("postgres");
    database.sql(
        "DROP TABLE users CASCADE;
         CREATE TABLE users (id bigserial PRIMARY KEY, email varchar NOT NULL UNIQUE, encrypted_password varchar,
             remember_created_at timestamp(6), city varchar, time_zone varchar, locale varchar, admin boolean DEFAULT false,
             settings jsonb, discarded_at timestamp(6), created_at timestamp(6) NOT NULL, updated_at timestamp(6) NOT NULL);
         INSERT INTO users VALUES
             (1, 'pat@example.com', 'x', '2025-05-01', 'Paris', 'Eastern Time (US & Canada)', 'de_CH_informal', true, '{}', NULL, '2025-03-14', now()),
             (2, 'sam@example.com', 'x', NULL, 'Rome', NULL, NULL, false, '{}', now(), '2025-03-14', now())",
    );
    database.sql(&statements(&init(&folder, &url, &["users"]).await.unwrap()));
    let settings = std::fs::read_to_string(folder.path("proxy.toml")).unwrap();
    folder.write(
        "proxy.toml",
        settings.replace(&url, &database.url("context_proxy")),
    );
    assert_found(
        &folder,
        "1",
        ", time_zone: America/New_York, locale: de-CH, admin: true",
    )
    .await;
    assert_has(preview(&folder, &["2"]).await, "unknown account");

    database.sql(
        r#"CREATE TYPE "Role" AS ENUM ('USER', 'ADMIN');
           CREATE TABLE "User" (id text PRIMARY KEY, name text, role "Role" NOT NULL, locale text, "timeZone" text NOT NULL,
               "createdDate" timestamp(3) NOT NULL, "deletedAt" timestamp(3));
           INSERT INTO "User" VALUES ('cm8a1b2c30000xyz0abcd1234', 'Pat', 'USER', 'deu', 'Pacific Standard Time', '2025-03-14', NULL)"#,
    );
    init(&folder, &url, &["User"]).await.unwrap();
    assert_found(
        &folder,
        "cm8a1b2c30000xyz0abcd1234",
        ", role: USER, locale: de, time_zone: America/Los_Angeles",
    )
    .await;

    let digits = UUID.replace('-', "");
    for (kind, id) in [
        ("bytea", format!("uuid_send('{UUID}')")),
        ("char(32)", format!("upper('{digits}')")),
    ] {
        database.sql(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (id {kind} PRIMARY KEY, created bigint); INSERT INTO t VALUES ({id}, 1741942800000)"
        ));
        init(&folder, &url, &["t"]).await.unwrap();
        assert_found(&folder, UUID, "").await;
        assert_has(preview(&folder, &["another"]).await, "unknown account");
    }

    database.sql(&format!(
        "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
         CREATE TABLE people (id integer PRIMARY KEY, email text COLLATE loose UNIQUE); {PEOPLE}"
    ));
    only_letter_case_may_differ(&folder, &url).await;

    database.sql(&format!("DROP TABLE users; {}", organisations::tables()));
    organisations::the_example_gives_each_organisations_facts(&folder, &url).await;
}

async fn laravel_and_keys(database: &Mariadb) -> Folder {
    let (folder, url) = (Folder::new(1, "").await, database.url("root"));
    database.sql(
        "CREATE TABLE users (id bigint unsigned AUTO_INCREMENT PRIMARY KEY, name varchar(255), email varchar(255) UNIQUE,
             email_verified_at timestamp NULL, remember_token varchar(100), plan enum('free', 'pro'), locale varchar(9), timezone varchar(64),
             created_at timestamp NULL, updated_at timestamp NULL, deleted_at timestamp NULL) COLLATE utf8mb4_unicode_ci;
         INSERT INTO users VALUES (7, 'Pat', 'pat@example.com', '2025-03-01', 'x', 'pro', 'pt_BR', 'Europe/Lisbon', '2025-03-14', now(), NULL),
             (8, 'Sam', 'sam@example.com', NULL, NULL, 'free', NULL, NULL, NULL, NULL, NULL),
             (9, 'Kim', 'kim@example.com', NULL, NULL, 'free', NULL, NULL, now(), now(), now())",
    );
    let role = statements(&init(&folder, &url, &["users"]).await.unwrap());
    database.sql(&role);
    let own_url = database.url(&format!(
        "context_proxy:{}",
        role.split('\'').nth(1).unwrap()
    ));
    let settings = std::fs::read_to_string(folder.path("proxy.toml")).unwrap();
    folder.write("proxy.toml", settings.replace(&url, &own_url));
    assert_found(
        &folder,
        "7",
        ", plan: pro, locale: pt-BR, timezone: Europe/Lisbon",
    )
    .await;
    assert_has(
        preview(&folder, &["8"]).await,
        "trust_tier: new_user, medium",
    );
    assert_has(preview(&folder, &["9"]).await, "unknown account");

    database.sql(&format!(
        "CREATE TABLE t (id binary(16) PRIMARY KEY, created datetime); INSERT INTO t VALUES (unhex('{}'), '2025-03-14')",
        UUID.replace('-', "")
    ));
    init(&folder, &url, &["t"]).await.unwrap();
    assert_found(&folder, UUID, "").await;
    assert_has(preview(&folder, &["another"]).await, "unknown account");

    database.sql(&format!(
        "CREATE TABLE people (id integer PRIMARY KEY, email varchar(99) UNIQUE); {PEOPLE}"
    ));
    assert_eq!(
        database.sql("SELECT id FROM people WHERE email = 'josé@example.com' AND id = '12.0'"),
        "12"
    );
    only_letter_case_may_differ(&folder, &url).await;
    for (condition, said) in [
        ("email = $1", "a real key finds its account\n"),
        ("lower(email) = lower($1)", "would read all of people"),
        ("$1 IN (email, id)", "write each comparison with `=`"),
    ] {
        folder.configure(&format!(
            "database.url = '{url}'\ntiers = [{{ name = 'all' }}]
             database.query = 'SELECT id AS account_id FROM people WHERE id = $1'
             caller.resolve.query = 'SELECT id FROM people WHERE {condition}'"
        ));
        let report = check(&folder).await;
        assert_has(&report, said);
        assert_eq!(
            report.contains("would read all"),
            said.contains("would read all"),
            "{report}"
        );
    }

    database.sql(&format!(
        "DROP TABLE users; {}; CREATE INDEX by_org ON projects (org_id)",
        organisations::tables()
    ));
    organisations::the_example_gives_each_organisations_facts(&folder, &url).await;
    folder
}

#[tokio::test]
async fn laravel_on_mariadb() {
    laravel_and_keys(&Mariadb::start(&[])).await;
}

#[tokio::test]
async fn laravel_on_mysql() {
    let database = Mariadb::mysql();
    let folder = laravel_and_keys(&database).await;
    folder.configure(&format!(
        "gateway.url = 'ws://127.0.0.1:1'\ndatabase.url = '{}'\ntiers = [{{ name = 'established', days = 30 }}, {{ name = 'new' }}]
         database.query = 'SELECT BIN_TO_UUID(id) AS account_id, created AS created_at FROM t WHERE id = UUID_TO_BIN($1)'",
        database.url("root")
    ));
    assert_found(&folder, UUID, "").await;
    assert_has(preview(&folder, &["1"]).await, "unknown account");
    database.sql("ALTER TABLE t DROP PRIMARY KEY");
    assert_has(
        check(&folder).await,
        "FAIL  index: every look-up would read all of t",
    );
}
