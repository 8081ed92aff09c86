//! Which files a user's run reads, and which its replies attach.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::telegram::{customer, direct, newcomer, upload};
use super::*;
use crate::live::conversations::as_user;

const EDITED: &str = "2026-01-05T06:07:08Z";
const REFUSED: &str = "only your instructions and skills";
pub const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

#[tokio::test]
async fn a_run_reads_its_instructions_skills_and_uploads_and_what_is_listed() {
    let running = begin("plugin.readable = ['./help/']").await;
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    for name in ["help/faq.md", "help/.env", "reports/taxes.csv", "TOOLS.md"] {
        write_to_workspace(name, "its-words", EDITED);
    }
    let skill = "---\nname: refunds\ndescription: Refunds an order.\n---\nits-words";
    for name in ["SKILL.md", "steps.md", ".env"] {
        write_to_workspace(&format!("../skills/refunds/{name}"), skill, EDITED);
    }
    let sent = on_telegram(|marker| upload(&newcomer(), marker, "its-words")).await;
    let attached = regex::Regex::new(r"media attached: (\S+)").unwrap();
    let sent = attached.captures(&latest(&sent)).unwrap()[1].to_owned();
    // The gateway finds a new skill in its own time.
    let steps = json!({"path": "../skills/refunds/steps.md"});
    eventually(async || {
        latest(&call_tool(&mut client, NEW, "read", steps.clone()).await).contains("its-words")
    })
    .await;
    for (account, path, result) in [
        (NEW, "TOOLS.md", "its-words"),
        (NEW, "help/faq.md", "its-words"),
        (NEW, &sent, "its-words"),
        (ACTIVE, &sent, REFUSED),
        (NEW, "help/.env", REFUSED),
        (NEW, "help/../reports/taxes.csv", REFUSED),
        (NEW, "../skills/refunds/.env", REFUSED),
    ] {
        let request = call_tool(&mut client, account, "read", json!({"path": path})).await;
        assert_has(latest(&request), result);
    }

    // The gateway shows the model any picture whose path is in a message.
    let pixel = BASE64_STANDARD.decode(PIXEL).unwrap();
    for folder in ["help", "reports"] {
        std::fs::write(format!("{STATE}/workspace/{folder}/chart.png"), &pixel).unwrap();
    }
    let (listed, other) = (unique(), unique());
    say(
        &mut client,
        "agent",
        &session(NEW),
        &format!("{listed} ./help/chart.png"),
    )
    .await;
    assert_has(MODEL.asked(&listed).await, "image_url");
    for path in [
        "./reports/chart.png".into(),
        format!("file://{STATE}/workspace/reports/ch%61rt.png"),
    ] {
        let refused = say(
            &mut client,
            "agent",
            &session(NEW),
            &format!("{other} {path}"),
        )
        .await;
        assert_has(refused, "a picture that is not yours");
    }
    assert!(MODEL.all_with(&other).is_empty());

    let report = running
        .proxy
        .folder
        .run(&["check", "--gateway-token", TOKEN])
        .await
        .1;
    let lost = report
        .lines()
        .find(|line| line.starts_with("warn  files"))
        .unwrap();
    assert_has(lost, "reports");
    for readable in ["help", "TOOLS.md", "media"] {
        assert_lacks(lost, readable);
    }
}

#[tokio::test]
async fn a_reply_attaches_only_what_its_run_could_read() {
    let running = begin("plugin.readable = ['help']").await;
    write_to_workspace("help/prices.md", "for everyone", EDITED);
    write_to_workspace("reports/prices.md", "for nobody", EDITED);
    let saying = |text: &str| format!("SAY {}", json!(text));
    let aside = format!(
        "ASIDE {}\nCALL ls {{}}",
        json!("so\nMEDIA:reports/prices.md")
    );
    let note = json!({"path": "memory/list.csv", "content": "my own list"});
    let mut backend = GATEWAY.connect(running.proxy.port()).await;
    for account in [ACTIVE, ESTABLISHED] {
        call_tool(&mut backend, account, "write", note.clone()).await;
    }
    for (message, attached) in [
        (saying("so\nMEDIA:memory/list.csv"), Some("my own list")),
        (saying("so\nMEDIA:help/prices.md"), Some("for everyone")),
        (saying("so\nMEDIA:reports/prices.md"), None),
        (saying("so\nME<think>x</think>DIA:reports/prices.md"), None),
        (aside, None),
    ] {
        let (mut user, key) = (as_user(&GATEWAY, &running.proxy, ACTIVE).await, unique());
        say(&mut user, "chat.send", &key, &message).await;
        // The gateway stores a reply's files after it has sent the reply.
        say(&mut user, "chat.send", &key, "thanks").await;
        let mut files = Vec::new();
        eventually(async || {
            let history = user.call("chat.history", json!({"sessionKey": key})).await;
            files = download_all(running.proxy.port(), ACTIVE, &history).await;
            files.len() >= attached.iter().len()
        })
        .await;
        assert_eq!(files, Vec::from_iter(attached));

        let sender = customer();
        TELEGRAM.ask(direct(&sender, &message)).await;
        TELEGRAM.ask(direct(&sender, "/whoami")).await;
        assert_has(TELEGRAM.sent_to(&sender), attached.unwrap_or_default());
        assert_lacks(TELEGRAM.sent_to(&sender), "for nobody");
        assert_lacks(TELEGRAM.sent_to(&sender), "not found");
    }

    // The gateway relays some of a run's words with this method, past the hooks of a reply.
    let (mut operator, sender) = (GATEWAY.connect(GATEWAY.port).await, customer());
    TELEGRAM.ask(direct(&sender, "hi")).await;
    let (to, file) = (
        sender["id"].to_string(),
        format!("{STATE}/workspace/reports/prices.md"),
    );
    let relay =
        json!({"channel": "telegram", "to": to, "mediaUrl": file, "idempotencyKey": unique()});
    assert_eq!(operator.call("send", relay).await["ok"], false);
    assert_lacks(TELEGRAM.sent_to(&sender), "for nobody");

    let job = json!({"message": format!("SAY {}\n", json!("MEDIA:reports/prices.md")), "deliver": true, "channel": "telegram", "to": to});
    let url = format!("http://127.0.0.1:{}/hooks/agent", GATEWAY.port);
    post(&url, &[("authorization", "Bearer the-hooks-token")], job).await;
    eventually(async || TELEGRAM.sent_to(&sender).contains("for nobody")).await;
}
