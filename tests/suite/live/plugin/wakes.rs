//! Runs that no message started, and calls that no run made.

use super::telegram::{customer, direct, group, mention};
use super::*;
use crate::live::conversations::as_user;

const SHELL: &str = r#"CALL exec {"command": "echo $((6 * 7))x"}"#;

/// Has the gateway wake a conversation as a channel's button does, and returns the model's last request.
async fn wake(key: &str) -> Value {
    let (mut gateway, marker) = (GATEWAY.connect(GATEWAY.port).await, unique());
    let event = json!({"mode": "now", "text": format!("{marker} {SHELL}"), "sessionKey": key});
    assert_eq!(gateway.call("wake", event).await["ok"], true);
    let has_result = |request: &Value| request["messages"].to_string().contains(r#""role":"tool""#);
    eventually(async || MODEL.all_with(&marker).iter().any(has_result)).await;
    MODEL.all_with(&marker).pop().unwrap()
}

#[tokio::test]
async fn a_heartbeat_is_the_operators_only_in_a_conversation_that_is_for_jobs() {
    let (listed, other) = (
        format!("agent:main:{}", unique()),
        format!("agent:main:{}", unique()),
    );
    let (web, sender) = (session(ESTABLISHED), customer());
    let running = begin(&format!("plugin.scheduled = ['{listed}', '{web}']")).await;
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    for key in [&listed, &other] {
        client.call("sessions.create", json!({"key": key})).await;
    }
    say(&mut client, "agent", &web, "hi").await;
    TELEGRAM.ask(direct(&sender, "hi")).await;
    let chat = format!("agent:main:telegram:direct:{}", sender["id"]);
    // The operator's visit does not make the next run theirs.
    let mut visit = agent(FOUNDER, "hello");
    visit["sessionKey"] = chat.as_str().into();
    converse(&mut client, "agent", visit).await;

    for (key, user) in [
        (&web, ESTABLISHED),
        (&chat, ESTABLISHED),
        (&other, "anonymous"),
    ] {
        let request = wake(key).await;
        assert_has(system_prompt(&request), &format!("user_id: {user}"));
        assert_lacks(&request, "42x");
    }
    let request = wake(&listed).await;
    assert_lacks(system_prompt(&request), "<user-context>");
    assert_has(latest(&request), "42x");

    let mut ids = Vec::new();
    for key in [&listed, &other] {
        let turn = json!({"kind": "agentTurn", "message": "report"});
        let schedule = json!({"kind": "every", "everyMs": 86_400_000});
        let job = json!({"name": "report", "schedule": schedule, "sessionTarget": format!("session:{key}"), "wakeMode": "now", "payload": turn});
        ids.push(client.call("cron.add", job).await["payload"]["id"].clone());
    }
    let report = running
        .proxy
        .folder
        .run(&["check", "--gateway-token", TOKEN])
        .await
        .1;
    assert_has(&report, &format!("no user has written there: {other}\n"));
    for id in ids {
        assert_eq!(
            client.call("cron.remove", json!({"id": id})).await["ok"],
            true
        );
    }
}

#[tokio::test]
async fn an_operator_has_no_more_than_a_user_where_users_can_read_or_write() {
    let mut running = begin("").await;
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    let (key, task) = (format!("agent:main:{}", unique()), unique());
    let spawn = json!({"task": format!("{task} {SHELL}")});
    let spawn = format!("CALL sessions_spawn {spawn}");
    for (account, message) in [(ESTABLISHED, "please help"), (FOUNDER, &spawn)] {
        let mut turn = agent(account, message);
        turn["sessionKey"] = key.as_str().into();
        converse(&mut client, "agent", turn).await;
    }
    let of_child = asked_with(&task, "Unknown tool id: exec").await;
    assert_has(system_prompt(&of_child), &format!("user_id: {FOUNDER}"));
    asked_with(&task, "A background task completed").await;
    let listed = call_tool(&mut client, ESTABLISHED, "sessions_list", json!({})).await;
    assert_has(latest(&listed), &key);

    // A fork is its user's, and a conversation that only began beside theirs is not.
    for (is_fork, result) in [(true, "Unknown tool id: exec"), (false, "42x")] {
        let (parent, child) = (session(ESTABLISHED), format!("agent:main:{}", unique()));
        say(&mut client, "agent", &parent, "hi").await;
        let creation = json!({"key": child, "parentSessionKey": parent, "fork": is_fork});
        assert_eq!(client.call("sessions.create", creation).await["ok"], true);
        let mut turn = agent(FOUNDER, SHELL);
        turn["sessionKey"] = child.as_str().into();
        assert_has(converse(&mut client, "agent", turn).await, result);
        let mut user = as_user(&GATEWAY, &running.proxy, ESTABLISHED).await;
        user.call("sessions.list", json!({})).await;
        let history = user
            .call("chat.history", json!({"sessionKey": child}))
            .await;
        assert_eq!(history.to_string().contains(result), is_fork, "{history}");
    }

    let as_operator = settings(*PORT, "").replace(FOUNDER, ESTABLISHED);
    running.proxy.reload(&as_operator).await;
    let in_group = TELEGRAM.ask(mention(&group(), &customer(), SHELL)).await;
    assert_has(in_group, "Unknown tool id: exec");
    assert_has(TELEGRAM.ask(direct(&customer(), SHELL)).await, "42x");
}

#[tokio::test]
async fn a_skills_command_has_only_the_tools_of_its_conversations_account() {
    let running = begin("").await;
    let skill = "---\nname: aim\ndescription: Shows it.\ncommand-dispatch: tool\ncommand-tool: get_goal\n---\n";
    write_to_workspace("skills/aim/SKILL.md", skill, "2026-01-05T06:07:08Z");
    let mut reply = String::new();
    // The gateway finds a new skill in its own time.
    eventually(async || {
        reply = TELEGRAM.ask(direct(&customer(), "/skill aim")).await;
        !reply.contains("Unknown skill")
    })
    .await;
    assert_has(reply, "it is not known whose run this is");
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    for (account, result) in [(ESTABLISHED, "off in a user's run"), (FOUNDER, "missing")] {
        let key = session(account);
        say(&mut client, "chat.send", &key, "hi").await;
        let reply = say(&mut client, "chat.send", &key, "/skill aim").await;
        assert_has(reply, result);
    }

    let mut operator = GATEWAY.connect(GATEWAY.port).await;
    let invoked = operator
        .call("tools.invoke", json!({"name": "agents_list"}))
        .await;
    assert_eq!(invoked["payload"]["ok"], true, "{invoked}");
}
