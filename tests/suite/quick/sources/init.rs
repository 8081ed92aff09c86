//! From `init` and `check` to a user who is found, on tables as apps have them.

use crate::support::*;

pub const UUID: &str = "7f3a2c1e-5b8d-4e0f-9a6c-2d4b8e1f3a57";

/// Runs `init` afresh, uncomments the fields and fills the URL in. Returns what was printed.
pub async fn init(folder: &Folder, url: &str, more: &[&str]) -> Result<String, String> {
    let path = folder.path("proxy.toml");
    std::fs::remove_file(&path).ok();
    let arguments = [
        "init",
        "--database",
        url,
        "--gateway",
        "ws://127.0.0.1:1",
        "--gateway-token",
        "",
        "--table",
    ];
    let (succeeded, printed) = folder.run(&[&arguments, more].concat()).await;
    assert_eq!(path.exists(), succeeded, "{printed}");
    if !succeeded {
        return Err(printed);
    }
    let mut settings = std::fs::read_to_string(&path)
        .unwrap()
        .replace("${DATABASE_URL}", url);
    for line in ["[[fields]]", "name =", "one_of =", "kind ="] {
        settings = settings.replace(&format!("\n# {line}"), &format!("\n{line}"));
    }
    folder.write("proxy.toml", settings);
    Ok(printed)
}

/// The lines of the block on one line, or the error.
pub async fn preview(folder: &Folder, arguments: &[&str]) -> String {
    let shown = folder
        .run(&[&["preview", "--medium", "api"], arguments].concat())
        .await
        .1;
    let lines = shown.lines().filter(|line| !line.starts_with('<'));
    lines.map(str::trim).collect::<Vec<_>>().join(", ")
}

/// What `check` says of the sources. No gateway is there.
pub async fn check(folder: &Folder) -> String {
    let report = folder.run(&["check"]).await.1;
    report.split("FAIL  gateway").next().unwrap().to_owned()
}

pub async fn assert_found(folder: &Folder, id: &str, lines: &str) {
    let report = check(folder).await;
    assert!(
        !report.contains("FAIL") && !report.contains("warn"),
        "{report}"
    );
    assert_has(report, "ok    account: a real one is found");
    assert_eq!(
        preview(folder, &[id]).await,
        format!(
            "user_id: {id}, trust_tier: established, member_since: 2025-03, medium: api{lines}"
        )
    );
}

#[tokio::test]
async fn a_django_app_goes_from_init_to_a_block() {
    let folder = Folder::new(1, "").await;
    folder
        .sql(&format!(
            r#"CREATE TABLE "accounts_user" ("password" varchar(128) NOT NULL, "last_login" datetime NULL, "is_superuser" bool NOT NULL,
                   "username" varchar(150) NOT NULL UNIQUE, "first_name" varchar(150) NOT NULL, "email" varchar(254) NOT NULL,
                   "date_joined" datetime NOT NULL, "id" char(32) NOT NULL PRIMARY KEY, "country" varchar(2), "language" varchar(7), "tz" varchar(63));
               INSERT INTO accounts_user VALUES ('x', '2025-06-01 10:00:00', 0, 'pat', 'Ann', 'pat@example.com',
                   '2025-03-14 09:00:00.123456', '{}', 'de', 'pt-br', 'America/Sao_Paulo')"#,
            UUID.replace('-', "")
        ))
        .await;
    let printed = init(&folder, "sqlite:app.db", &["accounts_user"])
        .await
        .unwrap();
    assert_has(printed, "finds a real user");
    assert_found(
        &folder,
        UUID,
        ", is_superuser: false, language: pt-BR, tz: America/Sao_Paulo",
    )
    .await;
}

#[tokio::test]
async fn the_creation_time_and_deleted_rows_are_found_whatever_they_are_called() {
    let folder = Folder::new(1, "").await;
    let bytes = format!("x'{}'", UUID.replace('-', ""));
    for (columns, alive, deleted) in [
        (
            "created_by integer, timeCreated integer, deleted integer",
            "5, 1741942800, 0",
            "5, 1741942800, 1",
        ),
        (
            "nacimiento date, cambio datetime, alta datetime, isDeleted boolean",
            "'1990-01-02', '2025-06-01 10:00', '2025-03-14 09:00', NULL",
            "'1991-01-02', '2025-06-01 10:00', '2025-03-14 09:00', true",
        ),
        (
            "inserted text, deleted_at text",
            "'2025-03-14T09:00Z', NULL",
            "'2025-03-14', '2025-04-01'",
        ),
    ] {
        folder
            .sql(&format!(
                "DROP TABLE IF EXISTS t; CREATE TABLE t (id blob PRIMARY KEY, {columns});
                 INSERT INTO t VALUES ({bytes}, {alive}), (unhex('{NEW}', '-'), {deleted})"
            ))
            .await;
        init(&folder, "sqlite:app.db", &["t"]).await.unwrap();
        assert_found(&folder, UUID, "").await;
        assert_has(preview(&folder, &[NEW]).await, "unknown account");
    }
}

#[tokio::test]
async fn a_key_that_may_name_the_person_or_is_only_a_part_is_not_made_the_id() {
    let folder = Folder::new(1, "").await;
    folder
        .sql(
            "CREATE TABLE cal_user (cal_login text PRIMARY KEY, api_token text UNIQUE, uid integer UNIQUE, joined date);
             INSERT INTO cal_user VALUES ('jsmith', 'a1b2c3d4e5', 7, '2025-03-14'), ('mgarcia84', 'f6a7b8c9d0', 8, '2025-03-14');
             CREATE TABLE tenants_users (tenant integer, id integer, PRIMARY KEY (tenant, id));
             INSERT INTO tenants_users VALUES (1, 1)",
        )
        .await;
    let refusal = init(&folder, "sqlite:app.db", &["cal_user"])
        .await
        .unwrap_err();
    assert_has(&refusal, "Of its other columns, `uid` may do");
    assert_has(&refusal, "[caller.resolve]");
    let printed = init(&folder, "sqlite:app.db", &["cal_user", "--key", "uid"])
        .await
        .unwrap();
    assert_found(&folder, "7", "").await;
    assert_has(check(&folder).await, "ok    caller.resolve: a real key");
    let by_login = preview(&folder, &["--sender", "x-litellm-end-user-id:jsmith"]).await;
    assert_has(by_login, "user_id: 7,");

    folder.configure("tiers = [{ name = 'all' }]\ndatabase.query = 'SELECT cal_login AS account_id FROM cal_user WHERE cal_login = $1'");
    let report = check(&folder).await;
    assert_has(
        &report,
        "FAIL  account: the values of `account_id` look like logins",
    );
    for login in ["jsmith", "mgarcia"] {
        assert_lacks(format!("{refusal}{printed}{report}"), login);
    }

    let partial = "`id` is only part of the primary key (`tenant`, `id`)";
    assert_has(
        init(&folder, "sqlite:app.db", &["tenants_users"])
            .await
            .unwrap(),
        partial,
    );
    folder.sql("INSERT INTO tenants_users VALUES (2, 1)").await;
    assert_has(
        init(&folder, "sqlite:app.db", &["tenants_users"])
            .await
            .unwrap_err(),
        partial,
    );
}

#[tokio::test]
async fn check_fails_a_query_that_can_find_nobody() {
    let folder = Folder::new(1, "").await;
    let bytes = format!(
        "CREATE TABLE raw (id blob PRIMARY KEY); INSERT INTO raw VALUES (unhex('{UUID}', '-'))"
    );
    folder
        .sql(&format!(
            "{bytes}; CREATE TABLE empty (id integer PRIMARY KEY)"
        ))
        .await;
    let owners = "SELECT a.id FROM billing_accounts a JOIN users u ON u.id = a.owner_user_id WHERE email = $1";
    for (setting, query, said) in [
        (
            "database",
            "SELECT id AS account_id FROM raw WHERE id = $1",
            "FAIL  account: `account_id` is not an opaque id",
        ),
        (
            "database",
            "SELECT hex(id) AS account_id FROM raw WHERE id = $1",
            "FAIL  account: the query does not find",
        ),
        (
            "database",
            "SELECT hex(id) AS account_id FROM raw WHERE id = unhex($1)",
            "warn  account: ids are kept as 32 digits",
        ),
        (
            "database",
            "SELECT a.id AS account_id FROM billing_accounts a JOIN users u ON u.id = a.id WHERE a.id = $1",
            "FAIL  account: billing_accounts has rows",
        ),
        (
            "database",
            "SELECT billing_account_id AS account_id FROM charge_receipts WHERE billing_account_id = $1",
            "choose one with caller.values",
        ),
        (
            "database",
            "SELECT id AS account_id FROM empty WHERE id = $1",
            "warn  account: no real one was tried, since empty is empty",
        ),
        (
            "caller.resolve",
            "SELECT id FROM users WHERE email = $1",
            "FAIL  caller.resolve: a real key gives an id that is no account's",
        ),
        (
            "caller.resolve",
            "SELECT id FROM users WHERE email = upper($1)",
            "FAIL  caller.resolve: a real key finds nobody",
        ),
        ("caller.resolve", owners, "ok    caller.resolve: a real key"),
    ] {
        folder.configure(&format!(
            "tiers = [{{ name = 'all' }}]\n{setting}.query = '{query}'"
        ));
        let report = check(&folder).await;
        assert_has(&report, said);
        assert_lacks(report, "@example.com");
    }
    let shown = folder
        .run(&["preview", "--sender", "telegram:two@example.com"])
        .await
        .1;
    assert_has(
        shown,
        &format!("user_id: {ACTIVE}\n  trust_tier: all\n  member_since"),
    );
}

/// On a table `people (id, email)` that holds 12 with `jose@example.com`, and 13 with `kåre@example.com`.
pub async fn only_letter_case_may_differ(folder: &Folder, url: &str) {
    for condition in ["email = $1", "$1 = p.email", "lower(email) = lower($1)"] {
        folder.configure(&format!(
            "database.url = '{url}'\ntiers = [{{ name = 'all' }}]
             database.query = 'SELECT id AS account_id FROM people WHERE id = $1'
             caller.resolve.query = 'SELECT id FROM people p WHERE {condition}'"
        ));
        for (key, said) in [
            ("jose@example.com", "user_id: 12,"),
            ("JOSE@example.com", "user_id: 12,"),
            ("kåre@example.com", "user_id: 13,"),
            ("josé@example.com", "finds no account"),
            ("jo\u{200b}se@example.com", "finds no account"),
            ("ｊose@example.com", "finds no account"),
            ("kare@example.com", "finds no account"),
        ] {
            assert_has(
                preview(folder, &["--sender", &format!("jwt:{key}")]).await,
                said,
            );
        }
    }
    for given in ["$1", "CAST($1 AS integer)"] {
        let given = match url.starts_with("mysql") {
            true => given.replace("integer", "unsigned"),
            false => given.to_owned(),
        };
        folder.configure(&format!(
            "database.url = '{url}'\ntiers = [{{ name = 'all' }}]
             database.query = 'SELECT id AS account_id FROM people WHERE id = {given}'"
        ));
        assert_has(preview(folder, &["12"]).await, "user_id: 12,");
        for id in ["12.0", "1.2e1", "12abc", "012"] {
            assert_has(preview(folder, &[id]).await, "unknown account");
        }
    }
}

pub const PEOPLE: &str =
    "INSERT INTO people VALUES (12, 'jose@example.com'), (13, 'kåre@example.com')";

#[tokio::test]
async fn on_sqlite_only_letter_case_may_differ() {
    let folder = Folder::new(1, "").await;
    let table = "CREATE TABLE people (id integer PRIMARY KEY, email text COLLATE NOCASE)";
    folder.sql(&format!("{table}; {PEOPLE}")).await;
    only_letter_case_may_differ(&folder, "sqlite:app.db").await;
}
