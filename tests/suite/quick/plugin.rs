//! The proxy's side of the plugin. The tests play the plugin's part.

mod guards;

use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

const SECRET: &str = "the-secret-that-the-plugin-and-the-proxy-share";
const SESSION: &str = "agent:main:thread";

fn settings(more: &str) -> String {
    let query = format!("SELECT '{ESTABLISHED}' WHERE $1 = '70707070' AND $2 <> ''");
    format!(
        "plugin.listen = '127.0.0.1:0'\nplugin.secret = '{SECRET}'\n\
         caller.resolve = {{ query = \"{query}\", sources = ['telegram', 'slack', 'discord'] }}\n{more}"
    )
}

async fn call(proxy: &Proxy, path: &str, body: Value) -> Answer {
    let secret = format!("Bearer {SECRET}");
    let headers = [
        ("authorization", &*secret),
        ("content-type", "application/json"),
        ("x-context-proxy-version", env!("CARGO_PKG_VERSION")),
    ];
    post(&proxy.url("plugin", path), &headers, body).await
}

async fn run(proxy: &Proxy, facts: Value) -> Value {
    call(proxy, "/v1/runs", facts).await.json()
}

fn from_sender(channel: &str, sender: &str) -> Value {
    json!({"agent": "main", "session": format!("agent:main:{channel}:direct:{sender}"), "channel": channel, "sender": sender, "chat": "12"})
}

/// Sends a turn through the proxy, and returns the ticket that it was given.
async fn ticket(pair: &mut Pair, session: Option<&str>) -> String {
    let mut params = agent(ESTABLISHED, "hi\n");
    match session {
        Some(key) => params["sessionKey"] = key.into(),
        None => params["sessionId"] = "one".into(),
    }
    params["idempotencyKey"] = "one".into();
    let message = pair.run(params).await.unwrap();
    let ticket = message
        .strip_prefix("hi ")
        .and_then(|rest| rest.strip_suffix('\n'));
    ticket.expect(&message).to_owned()
}

#[tokio::test]
async fn a_ticket_follows_the_users_words_and_any_process_redeems_it() {
    let (proxy, mut gateway) = start(&settings("")).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let first = ticket(&mut pair, Some("Thread")).await;
    assert_eq!(ticket(&mut pair, Some("Thread")).await, first);
    let refusal = pair.turn(UNKNOWN).await.unwrap_err();
    assert_has(refusal, "context-proxy: unknown account");

    let another = proxy.folder.serve().await;
    let answer = run(&another, json!({"session": SESSION, "ticket": first})).await;
    assert_has(&answer["context"], &format!("user_id: {ESTABLISHED}"));
    let elsewhere = run(
        &another,
        json!({"session": "agent:main:other", "ticket": first}),
    )
    .await;
    assert_has(&elsewhere["message"], "ticket is not valid");
}

#[tokio::test]
async fn a_client_neither_sees_a_ticket_nor_sends_one() {
    let (proxy, mut gateway) = start(&settings("hide = false")).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let ticket = ticket(&mut pair, None).await;
    let request = pair.forward("chat.history", json!({})).await.unwrap();
    let stored =
        json!({"content": format!("hi {ticket}"), "title": format!("hi {}…", &ticket[..40])});
    let shown = pair.answer(&request, stored).await;
    assert_eq!(shown, json!({"content": "hi", "title": "hi"}));

    let message = pair.run(agent(NEW, &format!("a{ticket}b"))).await.unwrap();
    assert!(message.starts_with("ab <user-context ticket="), "{message}");
    assert_lacks(message, &ticket);
}

#[tokio::test]
async fn whose_run_it_is_follows_from_the_gateways_facts() {
    let more = format!("plugin.scheduled = ['reports']\nconversations.operators = ['{FOUNDER}']");
    let (proxy, mut gateway) = start(&settings(&more)).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let unbound = ticket(&mut pair, None).await;
    let bound = ticket(&mut pair, Some(SESSION)).await;
    let stranger = run(&proxy, from_sender("telegram", "8")).await["owner"].clone();
    let spawn = json!({"parent_session": "parent", "owner": stranger});
    let record = run(&proxy, from_sender("slack", "70707070")).await["record"].clone();
    let visited = json!({"holder": ESTABLISHED, "owner": {"summary": format!("{FOUNDER},api,,"), "serial": 1}});
    let (main, job) = ("agent:main:main", "agent:main:cron:1:run:2");
    let tagged = format!("agent:main:u~{ESTABLISHED}:t");
    let mixed = json!({"owner": record["owner"], "is_mixed": true});
    let recovery = "main_session_restart_recovery";
    let known = Some(ESTABLISHED);
    let anonymous = Some("anonymous");
    #[rustfmt::skip]
    let cases = [
        (json!({"channel": "slack", "sender": "70707070"}), known, "slack"),
        (json!({"channel": "telegram", "sender": ESTABLISHED}), anonymous, "telegram"),
        (json!({"channel": "signal", "sender": ESTABLISHED}), anonymous, "signal"),
        (json!({"channel": "a b\nc", "sender": "8"}), anonymous, "webapp"),
        (json!({"channel": "telegram", "sender": "8", "ticket": unbound}), anonymous, "telegram"),
        (json!({"channel": "telegram", "sender": "8", "ticket": bound}), anonymous, "telegram"),
        (json!({"channel": "webchat", "sender": "cli", "ticket": unbound}), known, "webapp"),
        (json!({"channel": "webchat", "sender": "cli"}), anonymous, "webapp"),
        (json!({"spawn": spawn, "ticket": unbound}), anonymous, "telegram"),
        (json!({"spawn": spawn, "ticket": bound}), known, "webapp"),
        (json!({"origin": "internal_system", "ticket": bound}), known, "webapp"),
        (json!({"origin": "inter_session", "source_tool": "subagent_announce"}), anonymous, "webapp"),
        (json!({"origin": "internal_system"}), anonymous, "webapp"),
        (json!({"origin": "internal_system", "session": main}), None, ""),
        (json!({"origin": "something new", "session": main}), anonymous, "webapp"),
        (json!({"trigger": "something new", "session": main}), anonymous, "webapp"),
        (json!({"trigger": "cron", "ticket": unbound, "session": job}), None, ""),
        (json!({"trigger": "cron", "ticket": bound}), anonymous, "webapp"),
        (json!({"trigger": "cron", "session": "agent:sales:reports"}), None, ""),
        (json!({"trigger": "cron", "session": job, "record": record}), known, "slack"),
        (json!({"trigger": "heartbeat", "session": main, "record": {"holder": FOUNDER}}), None, ""),
        (json!({"trigger": "heartbeat", "session": main, "record": {"owner": stranger}}), None, ""),
        (json!({"trigger": "heartbeat", "session": tagged}), known, "webapp"),
        (json!({"trigger": "heartbeat", "record": visited}), known, "webapp"),
        (json!({"trigger": "heartbeat", "channel": "slack", "sender": "70707070"}), anonymous, "slack"),
        (json!({"origin": "inter_session", "source_session": job}), None, ""),
        (json!({"origin": "inter_session", "source_session": job, "record": record}), known, "webapp"),
        (json!({"source_spawn": {"parent_session": SESSION}, "origin": "inter_session", "record": record}), known, "webapp"),
        (json!({"earlier_attempt": stranger}), anonymous, "telegram"),
        (json!({"spawn": {"parent_session": "parent"}}), None, ""),
        (json!({"spawn": spawn, "source_session": "another", "origin": "inter_session"}), anonymous, "webapp"),
        (json!({"source_spawn": {"parent_session": SESSION, "owner": stranger}}), anonymous, "telegram"),
        (json!({"source_spawn": spawn, "origin": "inter_session"}), anonymous, "webapp"),
        (json!({"source_spawn": {"parent_session": SESSION, "owner": stranger}, "ticket": bound}), known, "webapp"),
        (json!({"spawn": spawn, "source_session": "parent"}), anonymous, "telegram"),
        (json!({"spawn": spawn, "source_session": "parent", "origin": "inter_session", "source_tool": "sessions_send", "source_record": record}), known, "slack"),
        (json!({"origin": "inter_session", "source_record": record}), known, "slack"),
        (json!({"origin": "internal_system", "record": record}), known, "slack"),
        (json!({"origin": "internal_system", "source_tool": recovery, "record": mixed}), known, "slack"),
        (json!({"origin": "internal_system", "source_tool": recovery}), anonymous, "webapp"),
        (json!({"trigger": "heartbeat", "source_tool": "exec", "record": record}), known, "slack"),
        (json!({"trigger": "heartbeat", "source_tool": "exec", "record": mixed}), anonymous, "webapp"),
        (json!({"trigger": "heartbeat", "source_tool": "heartbeat", "record": record}), known, "slack"),
        (json!({"record": record}), anonymous, "webapp"),
    ];
    for (mut facts, user, medium) in cases {
        let is_on_channel = facts["channel"].is_string() && facts["channel"] != "webchat";
        let session = if is_on_channel {
            "agent:main:direct:8"
        } else {
            SESSION
        };
        facts["session"] = facts["session"].as_str().unwrap_or(session).into();
        let answer = run(&proxy, facts.clone()).await;
        let context = answer["context"].as_str().unwrap();
        let Some(user) = user else {
            assert_eq!(context, "", "{facts}");
            continue;
        };
        for line in [
            format!("  user_id: {user}\n"),
            format!("  medium: {medium}\n"),
        ] {
            assert!(context.contains(&line), "{facts}: {context}");
        }
    }
    assert_lacks(proxy.log(), "70707070");
}

#[tokio::test]
async fn the_operator_chooses_for_an_unknown_sender_and_a_failed_look_up() {
    let (mut proxy, _gateway) = start(&settings("plugin.on_unknown = 'skip'")).await;
    assert_eq!(
        run(&proxy, from_sender("telegram", "8")).await["context"],
        ""
    );
    proxy
        .reload(&settings("plugin.on_unknown = 'reject'"))
        .await;
    let refused = run(&proxy, from_sender("telegram", "8")).await;
    assert_has(&refused["message"], "unknown account");

    proxy.folder.sql("DROP TABLE charge_receipts").await;
    let failed = call(&proxy, "/v1/runs", from_sender("telegram", "70707070")).await;
    assert_eq!(failed.status, 503);
    assert_has(failed.body, "try again");
    proxy
        .reload(&settings("caller.on_lookup_failure = 'anonymous'"))
        .await;
    let answer = run(&proxy, from_sender("telegram", "70707070")).await;
    assert_has(&answer["context"], "user_id: anonymous");
}

#[tokio::test]
async fn the_listener_takes_only_the_secret_and_reports_another_version() {
    let (mut proxy, _gateway) = start(&settings("")).await;
    let url = proxy.url("plugin", "/v1/settings");
    for secret in ["", "Bearer ", "Bearer wrong", SECRET] {
        let answer = post(&url, &[("authorization", secret)], "").await;
        assert_eq!(answer.status, 401);
    }
    let secret = format!("Bearer {SECRET}");
    let headers = [
        ("authorization", &*secret),
        ("x-context-proxy-version", "0.0.1"),
    ];
    let answer = post(&url, &headers, "").await;
    assert_eq!((answer.status, &answer.json()["tools"]), (200, &json!([])));
    assert_eq!(
        answer.headers["x-context-proxy-version"],
        env!("CARGO_PKG_VERSION")
    );
    assert_has(proxy.logs("different versions").await, "0.0.1");

    let malformed = call(&proxy, "/v1/runs", json!({"sender": 70707070})).await;
    assert_has(&malformed.body, "does not understand the plugin");
    assert_lacks(malformed.body + &proxy.log(), "70707070");
    assert_lacks(proxy.log(), SECRET);
}

#[tokio::test]
async fn the_listener_answers_through_a_drain() {
    let (mut proxy, mut gateway) = start(&settings("")).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    pair.forward("agent", agent(ESTABLISHED, "hi"))
        .await
        .unwrap();
    proxy.signal(Signal::TERM);
    proxy.logs("draining").await;
    let answer = run(&proxy, from_sender("telegram", "70707070")).await;
    assert_has(&answer["context"], ESTABLISHED);
}

#[tokio::test]
async fn tools_keep_to_the_scopes_the_rate_and_the_runs_own_discord_channel() {
    let mut discord = StandIn::start().await;
    let (proxy, _gateway) = start(&settings(&format!(
        "{BROKER}broker.scopes = ['me', 'discord:react']\nbroker.calls_per_minute = 4\n\
         broker.discord = {{ token = 'bot', url = 'http://127.0.0.1:{}' }}",
        discord.port
    )))
    .await;
    let offered = call(&proxy, "/v1/settings", json!({})).await.json();
    assert_eq!(
        offered["tools"],
        json!(["context_me", "context_discord_react"])
    );
    let owner_of = async |facts| run(&proxy, facts).await["owner"].clone();
    let tool = async |owner: &Value, name: &str, parameters: Value| {
        let body = json!({"owner": owner, "agent": "main", "parameters": parameters});
        let answer = call(&proxy, &format!("/v1/tools/context_{name}"), body).await;
        answer.json()["text"].as_str().unwrap().to_owned()
    };
    let react =
        |channel: Option<&str>| json!({"channel_id": channel, "message_id": "5", "emoji": "👍"});

    let owner = owner_of(from_sender("discord", "70707070")).await;
    let me = tool(&owner, "me", json!({})).await;
    assert!(
        me.starts_with(&format!("  user_id: {ESTABLISHED}\n")),
        "{me}"
    );
    let own = tool(&owner, "discord_react", react(None));
    let (done, request, _) = discord.during(own, 204, Value::Null).await;
    assert_eq!(done, "done");
    assert_has(request.uri, "/channels/12/messages/5/");
    assert_has(
        tool(&owner, "discord_react", react(Some("13"))).await,
        "403",
    );
    assert_has(
        tool(&owner, "list_segments", json!({})).await,
        "lacks the scope",
    );
    assert_has(tool(&owner, "me", json!({})).await, "429");

    let on_telegram = owner_of(from_sender("telegram", "70707070")).await;
    assert_has(
        tool(&on_telegram, "discord_react", react(Some("12"))).await,
        "403",
    );
    let stranger = owner_of(from_sender("discord", "8")).await;
    assert_has(tool(&stranger, "me", json!({})).await, "403");
}

#[test]
fn the_command_writes_the_plugin_and_replaces_nothing_else() {
    let parent = tempfile::tempdir().unwrap();
    let write = |folder: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_context-proxy"));
        command.current_dir(&parent).args(["plugin", folder]);
        command.output().unwrap()
    };
    assert!(write("new/folder").status.success());
    let printed: Value = serde_json::from_slice(&write("new/folder").stdout).unwrap();
    let folder = parent.path().join("new/folder").canonicalize().unwrap();
    assert_eq!(printed["plugins"]["load"]["paths"], json!([folder]));
    assert!(folder.join("index.js").exists());

    let theirs = parent.path().join("package.json");
    std::fs::write(&theirs, "theirs").unwrap();
    let refused = write(".");
    assert_has(
        String::from_utf8_lossy(&refused.stderr),
        "would replace package.json",
    );
    assert_eq!(std::fs::read_to_string(theirs).unwrap(), "theirs");
}

#[tokio::test]
async fn a_ticket_of_another_agents_conversation_is_refused_whatever_the_origin() {
    let (proxy, mut gateway) = start(&settings("")).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let ticket = ticket(&mut pair, Some("agent:a:t")).await;
    for origin in [None, Some("internal_system")] {
        let answer = run(
            &proxy,
            json!({"session": "agent:b:t", "ticket": ticket, "origin": origin}),
        )
        .await;
        assert_has(&answer["message"], "ticket is not valid");
    }
}

#[tokio::test]
async fn an_http_turn_asks_the_gateway_nothing_about_its_agents() {
    let segments = "segments = [{ name = 'rules', query = 'SELECT 1', agents = ['support'] }]";
    let (proxy, mut gateway) = start(&settings(segments)).await;
    let url = proxy.url("listen", "/v1/responses");
    let turn = post(&url, &[(CALLER, ACTIVE)], json!({"input": "hi"}));
    let (answer, head, _) = gateway.during(turn, 200, json!("ok")).await;
    assert_eq!((answer.status, head.uri.path()), (200, "/v1/responses"));
}
