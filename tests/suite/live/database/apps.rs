//! Three apps, each from nothing to a turn that the real gateway gives its model.

use super::statements;
use crate::live::gateway::{NEWER, TOKEN, converse, one_line, unique};
use crate::live::model::{MODEL, latest};
use crate::support::mariadb::Mariadb;
use crate::support::postgres::Postgres;
use crate::support::*;

const LISTENERS: &str = "listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'";

/// Runs `init`, and returns its folder and the SQL that it printed.
async fn init(url: &str, table: &str) -> (Folder, String) {
    let folder = Folder::new(NEWER.port, "").await;
    std::fs::remove_file(folder.path("proxy.toml")).unwrap();
    let gateway = format!("ws://127.0.0.1:{}", NEWER.port);
    let arguments = [
        "init",
        "--database",
        url,
        "--table",
        table,
        "--gateway",
        &gateway,
        "--gateway-token",
        TOKEN,
    ];
    let (succeeded, printed) = folder.run(&arguments).await;
    assert!(
        succeeded && !printed.contains("could not be asked"),
        "{printed}"
    );
    (folder, statements(&printed))
}

/// What an operator does next: uncomment the fields, and point the file at the new role.
fn adopt(folder: &Folder, url: &str) {
    let written = std::fs::read_to_string(folder.path("proxy.toml")).unwrap();
    for secret in ["hunter2", "email", "Name", "phone"] {
        assert_lacks(&written, secret);
    }
    let mut settings = written
        .replace("${DATABASE_URL}", url)
        .replace("listen = \"127.0.0.1:18700\"", LISTENERS);
    for line in ["[[fields]]", "name =", "one_of =", "kind ="] {
        settings = settings.replace(&format!("\n# {line}"), &format!("\n{line}"));
    }
    folder.write(
        "proxy.toml",
        settings.replace("[database]", "[database]\ntimeout = '60s'"),
    );
}

async fn assert_check_is_clean(folder: &Folder) {
    let (_, report) = folder.run(&["check", "--gateway-token", TOKEN]).await;
    // The gateway that the tests share keeps its default settings.
    let faults = report.replace("FAIL  gateway settings", "");
    let faults = faults.replace("warn  agent main: it offers users", "");
    assert_has(&report, "ok    backend");
    assert!(
        !faults.contains("FAIL") && !faults.contains("warn "),
        "{report}"
    );
}

/// What the model is given for one turn of `account`, on one line.
async fn prompt_for(account: &str, folder: &Folder) -> String {
    let (proxy, marker) = (folder.serve().await, unique());
    let params = json!({"sessionKey": format!("agent:main:{marker}"), "message": marker, "outboundHeaders": {CALLER: account}});
    converse(&mut NEWER.connect(proxy.port()).await, "agent", params).await;
    one_line(&latest(&MODEL.asked(&marker).await))
}

#[tokio::test]
async fn a_prisma_app_goes_from_init_to_an_enriched_turn() {
    let database = Postgres::bare();
    database.sql(
        r#"CREATE SCHEMA saas; SET search_path = saas; CREATE TYPE "Plan" AS ENUM ('FREE', 'PRO');
           CREATE TABLE "User" (id text PRIMARY KEY, "firstName" text, email text UNIQUE, "emailVerified" boolean, phone text,
               plan "Plan" NOT NULL, "isStaff" boolean NOT NULL, "createdAt" timestamp(3) NOT NULL DEFAULT CURRENT_TIMESTAMP);
           ALTER TABLE "User" ENABLE ROW LEVEL SECURITY;
           INSERT INTO "User" VALUES ('clx9k2', 'Pat', 'pat@example.com', true, NULL, 'PRO', false, '2025-03-14')"#,
    );
    let url = |role| format!("{}?schema=saas", database.url(role));
    let (folder, role) = init(&url("postgres:hunter2"), "user").await;
    assert_has(
        &role,
        r#"GRANT SELECT (id, "createdAt", plan, "isStaff") ON saas."User""#,
    );
    database.sql(&role);
    adopt(&folder, &url("context_proxy"));
    assert_check_is_clean(&folder).await;
    assert_has(
        prompt_for("clx9k2", &folder).await,
        "<user-context> user_id: clx9k2 trust_tier: established member_since: 2025-03 medium: webapp plan: PRO is_staff: false </user-context>",
    );
}

#[tokio::test]
async fn a_mariadb_app_goes_from_init_to_an_enriched_turn() {
    let database = Mariadb::start(&[]);
    database.sql(
        "CREATE TABLE users (id int AUTO_INCREMENT PRIMARY KEY, email text, `group` enum('trial', 'paid'), isAdmin boolean,
                             created_at timestamp DEFAULT CURRENT_TIMESTAMP);
         INSERT INTO users VALUES (7, 'pat@example.com', 'paid', true, '2025-03-14')",
    );
    let (folder, role) = init(&database.url("root"), "users").await;
    database.sql(&role);
    let password = role.split('\'').nth(1).unwrap();
    adopt(&folder, &database.url(&format!("context_proxy:{password}")));
    assert_check_is_clean(&folder).await;
    assert_has(
        prompt_for("7", &folder).await,
        "<user-context> user_id: 7 trust_tier: established member_since: 2025-03 medium: webapp group: paid is_admin: true </user-context>",
    );
}

#[tokio::test]
async fn an_app_with_only_an_api_gets_an_enriched_turn() {
    let (mut app, folder) = (StandIn::start().await, Folder::new(NEWER.port, "").await);
    let settings = format!(
        "{LISTENERS}
         gateway = {{ url = 'ws://127.0.0.1:{}' }}
         accounts = {{ url = 'http://127.0.0.1:{}/context/{{account}}', timeout = '60s' }}
         tiers = [{{ name = 'member' }}]
         fields = [{{ name = 'plan', one_of = ['free', 'pro'] }}]",
        NEWER.port, app.port
    );
    folder.write("proxy.toml", settings);
    let facts = json!({"account_id": "u1", "plan": "pro", "email": "pat@example.com"});
    assert_has(
        app.during(prompt_for("u1", &folder), 200, facts).await.0,
        "<user-context> user_id: u1 trust_tier: member medium: webapp plan: pro </user-context>",
    );
}
