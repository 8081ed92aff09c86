//! What is left of a user after `forget`, what `export` gives them, and a ledger that fails.

use base64::prelude::{BASE64_STANDARD, Engine};
use sqlx::{Connection, SqliteConnection};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::files::PIXEL;
use super::telegram::{customer, direct, group, mention, newcomer, upload};
use super::*;
use crate::live::clients::node;
use crate::live::conversations::as_user;

async fn run(running: &Running, arguments: &[&str]) -> (bool, String) {
    let arguments = [arguments, &["--gateway-token", TOKEN]].concat();
    running.proxy.folder.run(&arguments).await
}

/// The files, and the tables of databases, that hold `words` plainly or compressed.
pub async fn places_with(words: &str) -> Value {
    node("find-words", &[STATE, words]).await
}

async fn send_file(user: &mut Socket, key: &str, words: &str) {
    let (name, content) = (format!("{words}.txt"), BASE64_STANDARD.encode(words));
    let file =
        json!({"type": "file", "mimeType": "text/plain", "fileName": name, "content": content});
    // A picture's bytes may go on past its end.
    let picture = [BASE64_STANDARD.decode(PIXEL).unwrap(), words.into()].concat();
    let picture = json!({"type": "image", "mimeType": "image/png", "content": BASE64_STANDARD.encode(picture)});
    let turn = json!({"sessionKey": key, "message": words, "attachments": [file, picture]});
    converse(user, "chat.send", turn).await;
}

#[tokio::test]
async fn forget_leaves_no_word_of_a_user_and_export_has_them_all() {
    let running = begin("").await;
    let (words, kept) = (unique(), unique());
    let mut other = as_user(&GATEWAY, &running.proxy, ACTIVE).await;
    send_file(&mut other, &kept, &kept).await;

    let mut user = as_user(&GATEWAY, &running.proxy, NEW).await;
    let (chat, hidden, busy) = (unique(), unique(), unique());
    send_file(&mut user, &chat, &words).await;
    let note = json!({"path": "memory/a.md", "content": words});
    let task = json!({"task": format!("{words}-task")});
    let attaching = format!("SAY {}", json!("here\nMEDIA:memory/a.md"));
    let writing = format!("CALL write {note}");
    say(&mut user, "chat.send", &unique(), &writing).await;
    for message in [&attaching, "/new", &format!("{words}-later")] {
        say(&mut user, "chat.send", &chat, message).await;
    }
    call_tool(&mut user, NEW, "sessions_spawn", task).await;
    asked_with(&words, "A background task completed").await;
    say(&mut user, "agent", &hidden, &words).await;
    let hiding = json!({"key": hidden, "deleteTranscript": false});
    assert_eq!(user.call("sessions.delete", hiding).await["ok"], true);
    let (sender, group) = (newcomer(), group());
    TELEGRAM.ask(upload(&sender, &words, &words)).await;
    TELEGRAM.ask(direct(&sender, &attaching)).await;
    TELEGRAM.ask(mention(&group, &sender, "hello")).await;

    let (succeeded, printed) = run(&running, &["export", NEW]).await;
    assert!(succeeded, "{printed}");
    let exported: Value = serde_json::from_str(&printed).unwrap();
    let mut conversations = exported["conversations"].as_array().unwrap().iter();
    let own = conversations.find(|it| it["key"] == format!("agent:main:{chat}"));
    assert_has(own.unwrap(), &format!(r#""{words}-later""#));
    assert_has(&exported["memory"], &words);
    assert_has(&exported, &format!("direct:{}", sender["id"]));
    for absent in [&*kept, "ctxt_", "user-context"] {
        assert_lacks(&exported, absent);
    }

    let mut user = as_user(&GATEWAY, &running.proxy, NEW).await;
    // One run is under way, and another waits to write to the memory.
    for message in [format!("{words}-held HOLD"), writing] {
        let turn = json!({"sessionKey": busy, "message": message, "idempotencyKey": unique(), "queueMode": "followup"});
        user.call("chat.send", turn).await;
        MODEL.asked(&format!("{words}-held")).await;
    }
    assert_has(places_with(&words).await, "task_runs");
    let (succeeded, printed) = run(&running, &["forget", NEW, "--yes"]).await;
    assert!(succeeded, "{printed}");
    assert_has(
        printed,
        &format!("left agent:main:telegram:group:{}", group["id"]),
    );

    let next = on_telegram(|marker| direct(&sender, marker)).await;
    assert_lacks(next, &words);
    assert_eq!(places_with(&words).await, json!([]));
    assert_has(places_with(&kept).await, "media/inbound");

    // The gateway drops a client that has left its pings unanswered for so long.
    let mut other = as_user(&GATEWAY, &running.proxy, ACTIVE).await;
    let fork = unique();
    let forking = json!({"key": fork, "parentSessionKey": kept, "fork": true});
    assert_eq!(other.call("sessions.create", forking).await["ok"], true);
    for key in [&kept, &fork] {
        assert_has(places_with(&kept).await, "media/inbound");
        let deletion = other.call("sessions.delete", json!({"key": key})).await;
        assert_eq!(deletion["ok"], true);
    }
    eventually(async || {
        let places = places_with(&kept).await.to_string();
        !places.contains("media/inbound")
            && !places.contains("archives")
            && !places.contains(".zst")
    })
    .await;
}

/// Runs a command, and returns all that the gateway told it.
async fn overhear(arguments: &[&str]) -> String {
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let folder = Folder::new(relay.local_addr().unwrap().port(), &settings(*PORT, "")).await;
    let relaying = async {
        let (mut from_command, mut to_command) = relay.accept().await.unwrap().0.into_split();
        let gateway = TcpStream::connect(("127.0.0.1", GATEWAY.port)).await;
        let (mut from_gateway, mut to_gateway) = gateway.unwrap().into_split();
        tokio::spawn(async move { tokio::io::copy(&mut from_command, &mut to_gateway).await });
        let mut heard = Vec::new();
        while let Ok(size @ 1..) = from_gateway.read_buf(&mut heard).await {
            to_command
                .write_all(&heard[heard.len() - size..])
                .await
                .ok();
        }
        String::from_utf8_lossy(&heard).into_owned()
    };
    let arguments = [arguments, &["--gateway-token", TOKEN]].concat();
    let ((succeeded, printed), heard) = tokio::join!(folder.run(&arguments), relaying);
    assert!(succeeded, "{printed}");
    heard
}

#[tokio::test]
async fn the_account_commands_read_no_history_among_many_chats() {
    let _running = begin("").await;
    let (mut operator, words) = (GATEWAY.connect(GATEWAY.port).await, unique());
    TELEGRAM.ask(direct(&customer(), &words)).await;
    let chats =
        (0..200).map(|number| json!({"key": format!("agent:main:telegram:direct:8{number:03}")}));
    for chat in chats {
        assert_eq!(operator.call("sessions.patch", chat).await["ok"], true);
    }
    let histories =
        regex::regex!(r#""payload":\{"sessionKey":"agent:main:telegram[^{]*"messages""#);
    for arguments in [&["accounts"][..], &["forget", ACTIVE]] {
        let heard = overhear(arguments).await;
        assert_has(&heard, "telegram:direct:8199");
        assert_eq!(histories.find_iter(&heard).count(), 0);
    }
    // An export has to read them.
    let heard = overhear(&["export", ESTABLISHED]).await;
    assert!(histories.is_match(&heard));
}

#[tokio::test]
async fn a_long_memory_keeps_its_newest_lines_and_hides_no_other_file() {
    let running = begin("").await;
    // The folder's name is that of format 1.
    let (folder, time) = (
        ".accounts/b454f82c5857ebabf342b7258e5cf7de",
        "2026-01-05T06:07:08Z",
    );
    let long = format!("{}the newest okapi", "a fact\n".repeat(6_000_000));
    write_to_workspace(&format!("{folder}/MEMORY.md"), &long, time);
    write_to_workspace(&format!("{folder}/memory/2026-01-05.md"), "the tapir", time);
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    let query = json!({"query": "tapir"});
    let request = call_tool(&mut client, ACTIVE, "memory_search", query).await;
    std::fs::remove_file(format!("{STATE}/workspace/{folder}/MEMORY.md")).unwrap();
    assert_has(system_prompt(&request), "characters are left out here");
    assert_has(system_prompt(&request), "the newest okapi");
    assert_has(latest(&request), "the tapir");
    assert_has(latest(&request), "only_the_end_was_searched");
}

#[tokio::test]
async fn a_locked_ledger_is_named_logged_and_counted_and_recovers() {
    let mut running = begin("").await;
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    assert_has(
        say(&mut client, "agent", &session(NEW), "hi").await,
        "mock reply",
    );
    let url = format!("sqlite:{STATE}/context-proxy/conversations.sqlite");
    let mut ledger = SqliteConnection::connect(&url).await.unwrap();
    sqlx::raw_sql("BEGIN IMMEDIATE")
        .execute(&mut ledger)
        .await
        .unwrap();

    let refused = say(&mut client, "agent", &session(ACTIVE), "hi").await;
    assert_has(refused, "ledger cannot be used (database is locked)");
    let ticketed = running
        .proxy
        .logs(&format!(r#""account":"{ACTIVE}""#))
        .await;
    let line = running.proxy.logs("ledger_failed").await;
    assert_eq!(
        (&line["run"], &line["outcome"]),
        (&ticketed["run"], &json!("refused"))
    );
    let last_word = running.proxy.logs(r#""status":"refused""#).await;
    assert_eq!(last_word["run"], line["run"]);
    assert_eq!(last_word["reason"], "ledger_failed");
    assert_has(
        running.proxy.metrics().await,
        r#"refusals_total{cause="ledger_failed"} 1"#,
    );
    assert_has(
        run(&running, &["check"]).await.1,
        "FAIL  plugin: users are told",
    );

    sqlx::raw_sql("ROLLBACK")
        .execute(&mut ledger)
        .await
        .unwrap();
    assert_has(
        say(&mut client, "agent", &session(ACTIVE), "hi").await,
        "mock reply",
    );
}
