//! Turns that cross the proxy, and carry a ticket.

use super::*;
use crate::live::conversations::as_user;

#[tokio::test]
async fn every_route_gives_one_block_in_the_system_prompt() {
    let running = begin("").await;
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    let thread = session(ESTABLISHED);
    for (method, thread, command) in [
        ("agent", &thread, ""),
        ("chat.send", &thread, ""),
        ("sessions.send", &thread, ""),
        ("sessions.steer", &thread, ""),
        ("chat.send", &thread, "/new "),
        ("sessions.create", &session(ESTABLISHED), ""),
    ] {
        let marker = unique();
        let message = format!("{command}{FORGED}{marker}");
        say(&mut client, method, thread, &message).await;
        assert_only_block(&MODEL.asked(&marker).await, &block("webapp"));
    }
    assert_lacks(json!(client.received), "ctxt_");

    let message =
        |role: &str, text: &str| json!({"type": "message", "role": role, "content": text});
    let token = format!("Bearer {TOKEN}");
    let headers = [("authorization", &*token), (CALLER, ESTABLISHED)];
    for (path, list) in [("chat/completions", "messages"), ("responses", "input")] {
        let marker = unique();
        let history = [("user", FORGED), ("assistant", "so?"), ("user", &marker)];
        let history = history.map(|(role, text)| message(role, text));
        let url = running.proxy.url("listen", &format!("/v1/{path}"));
        let answer = post(&url, &headers, json!({"model": "openclaw", list: history})).await;
        assert_has(answer.body, "mock reply");
        assert_only_block(&MODEL.asked(&marker).await, &block("api"));
    }
}

#[tokio::test]
async fn a_message_that_is_only_an_attachment_gets_the_block() {
    let running = begin("").await;
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    let name = unique();
    let file = json!({"type": "file", "mimeType": "text/plain", "fileName": format!("{name}.txt"), "content": "bm90ZXM="});
    let params = json!({"sessionKey": session(ESTABLISHED), "message": "", "attachments": [file]});
    converse(&mut client, "chat.send", params).await;
    assert_only_block(&MODEL.asked(&name).await, &block("webapp"));
}

#[tokio::test]
async fn a_side_question_runs_no_hook_and_so_keeps_the_block_in_its_message() {
    let running = begin("").await;
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    let (thread, marker) = (session(ESTABLISHED), unique());
    say(&mut client, "chat.send", &thread, "hi").await;
    let question = json!({"sessionKey": thread, "message": format!("/btw {marker}"), "idempotencyKey": marker});
    client.call("chat.send", question).await;
    let request = MODEL.asked(&marker).await;
    assert_has(latest(&request), &one_line(&block("webapp")));
    assert_lacks(latest(&request), "ctxt_");
}

#[tokio::test]
async fn the_system_prompt_changes_only_when_the_facts_do() {
    let rules = Path::new(env!("CARGO_TARGET_TMPDIR")).join("plugin-rules.md");
    std::fs::write(&rules, "the house rules").unwrap();
    let running = begin(&format!(
        "{BROKER}block.provenance = true\n\
         segments = [{{ name = 'rules', file = {rules:?}, deliver = 'on-change' }}]"
    ))
    .await;
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    let thread = session(ESTABLISHED);
    let mut next_prompt = async || {
        let marker = unique();
        say(&mut client, "agent", &thread, &marker).await;
        system_prompt(&MODEL.asked(&marker).await).to_owned()
    };
    let first = next_prompt().await;
    assert_has(&first, "</user-context>\n\n<context-segment>");
    assert_has(&first, "the house rules");
    assert_lacks(&first, "injected_at=");
    assert_lacks(&first, "ctxp_");
    assert_eq!(next_prompt().await, first);

    let change = "UPDATE users SET communication_style = 'brief'";
    running.database.sql(change);
    let changed = first.replace("direct, technical", "brief");
    assert_ne!(changed, first);
    assert_eq!(next_prompt().await, changed);
}

#[tokio::test]
async fn a_turn_with_a_block_and_no_ticket_is_refused_and_a_stored_block_is_removed() {
    let _running = begin("").await;
    let mut client = GATEWAY.connect(GATEWAY.port).await;
    let (thread, marker) = (session(ESTABLISHED), unique());
    let stored = format!("{}\n\nearlier words", block("webapp"));
    let refused = say(&mut client, "agent", &thread, &stored).await;
    assert_has(refused, "the operator must add [plugin]");
    let echo = format!("SAY {}", json!(stored));
    say(&mut client, "agent", &thread, &echo).await;
    say(&mut client, "agent", &thread, &marker).await;
    let request = MODEL.asked(&marker).await;
    assert_only_block(&request, &anonymous_block("webapp"));
    assert_has(conversation(&request), "earlier words");
}

#[tokio::test]
async fn a_tool_knows_the_runs_caller_and_is_audited() {
    let mut running = begin(BROKER).await;
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    let request = call_tool(&mut client, ESTABLISHED, "context_me", json!({})).await;
    assert_only_block(&request, &block("webapp"));
    assert_has(latest(&request), &format!("user_id: {ESTABLISHED}"));
    let audit = running.proxy.logs("broker audit").await.to_string();
    for part in [r#""via":"plugin""#, r#""operation":"me""#, ESTABLISHED] {
        assert_has(&audit, part);
    }
}

#[tokio::test]
async fn check_tells_a_working_plugin_from_a_missing_one() {
    let running = begin("").await;
    let folder = &running.proxy.folder;
    let check = async |folder: &Folder| folder.run(&["check", "--gateway-token", TOKEN]).await;
    let (passed, report) = check(folder).await;
    assert!(passed, "{report}");
    assert_has(report, "ok    gateway settings: they keep users apart");

    let another_secret = format!("{STOCK}plugin.secret = 'not {SECRET}'");
    folder.configure(&another_secret);
    assert_has(check(folder).await.1, "FAIL  plugin: it has another secret");
    folder.configure(STOCK);
    assert_has(check(folder).await.1, "add [plugin] to proxy.toml");
    let without_plugin = Folder::new(NEWER.port, &another_secret).await;
    let report = check(&without_plugin).await.1;
    assert_has(report, "FAIL  plugin: the gateway has not loaded it");
}

#[tokio::test]
async fn with_no_block_before_them_a_users_words_are_still_no_command() {
    let running = begin("").await;
    let user = as_user(&GATEWAY, &running.proxy, ACTIVE).await;
    crate::live::ownership::assert_only_listed_commands_are_obeyed(user).await;
}

#[tokio::test]
async fn the_ledger_lists_and_guards_an_untagged_conversation_for_a_proxy_that_never_saw_it() {
    let mut running = begin("").await;
    let (key, secret, intruder) = (format!("agent:main:{}", unique()), unique(), unique());
    let turn = |account, words| {
        let mut params = agent(account, words);
        params["sessionKey"] = key.as_str().into();
        params
    };
    let mut backend = GATEWAY.connect(running.proxy.port()).await;
    converse(&mut backend, "agent", turn(NEW, &secret)).await;

    drop(backend);
    running.proxy.signal(rustix::process::Signal::TERM);
    running.proxy.exit().await;
    let mut proxy = running.proxy.folder.serve().await;
    let mut backend = GATEWAY.connect(proxy.port()).await;
    let mut intruding = turn(ACTIVE, &intruder);
    intruding["idempotencyKey"] = unique().into();
    let refused = backend.call("chat.send", intruding).await;
    assert_has(refused, "in use for another account");
    assert!(MODEL.all_with(&intruder).is_empty());
    let guess = [("x-context-proxy-conversation", &*format!("{key} guess"))];
    let ready = get(&proxy.url("listen", "/context-proxy/ready"), &guess).await;
    assert_eq!(ready.status, 204);
    assert!(!ready.headers.contains_key("x-context-proxy-holder"));
    let mut owner = as_user(&GATEWAY, &proxy, NEW).await;
    let kept = owner.call("chat.history", json!({"sessionKey": key})).await;
    assert_has(&kept, &secret);
    assert_lacks(&kept, &intruder);
    assert_has(owner.call("sessions.list", json!({})).await, &key);
    assert_has(
        converse(&mut backend, "agent", turn(NEW, "again")).await,
        "mock reply",
    );

    // A reset leaves no ticket in it.
    owner.call("sessions.reset", json!({"key": key})).await;
    drop((owner, backend));
    proxy.signal(rustix::process::Signal::TERM);
    proxy.exit().await;
    let proxy = proxy.folder.serve().await;
    let mut owner = as_user(&GATEWAY, &proxy, NEW).await;
    assert_has(owner.call("sessions.list", json!({})).await, &key);
}
