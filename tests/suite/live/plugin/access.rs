//! What one user's run can reach of another's: tools, memory and conversations.

use super::telegram::{customer, direct, group, mention, newcomer, stranger};
use super::*;
use crate::support::issuer::{BROWSERS, bearer};

#[tokio::test]
async fn a_jwt_alone_gives_no_operators_tools_and_sets_no_billing_header() {
    let billing = "billing.forward = ['x-test-org']\ncaller.values.org.header = 'x-test-org'";
    let running = begin(&format!("{BROWSERS}{billing}")).await;
    let url = running.proxy.url("listen", "/v1/chat/completions");
    let (jwt, token) = (bearer(FOUNDER), format!("Bearer {TOKEN}"));
    let shell = format!("CALL exec {}", json!({"command": "echo $((6 * 7))x"}));
    let first_request = async |credential: &str, message: &str| {
        let headers = [
            ("authorization", credential),
            ("x-user-token", &jwt),
            ("x-test-org", "a"),
        ];
        let marker = unique();
        let messages = json!([{"role": "user", "content": format!("{marker} {message}")}]);
        let answer = post(
            &url,
            &headers,
            json!({"model": "openclaw", "messages": messages}),
        )
        .await;
        (MODEL.asked(&marker).await, answer.body)
    };
    let (request, answer) = first_request(&token, &shell).await;
    assert_has(answer, "42x");
    assert_has(&request["tools"], r#""name":"exec""#);
    assert_eq!(request["headers"]["x-test-org"], "a");

    let (request, answer) = first_request(&jwt, &shell).await;
    assert_has(answer, "Unknown tool");
    assert_eq!(request["headers"], Value::Null);

    first_request(&jwt, r#"CALL sessions_spawn {"task": "jwt\u002dchild"}"#).await;
    let child = MODEL.asked("jwt-child").await;
    assert_has(&child, "Subagent");
    assert_lacks(&child["tools"], r#""name":"exec""#);
}

#[tokio::test]
async fn a_user_gets_the_safe_tools_and_those_that_the_operator_adds() {
    let mut running = begin("").await;
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    let shell = json!({"command": "echo $((6 * 7))x"});
    let patch = |path| json!({"input": format!("*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch")});
    #[rustfmt::skip]
    let cases = [
        (ESTABLISHED, "exec", shell.clone(), "Unknown tool"),
        (FOUNDER, "exec", shell.clone(), "42x"),
        (ESTABLISHED, "apply_patch", patch("SOUL2.md"), "only USER.md"),
        (ESTABLISHED, "apply_patch", patch("memory/patched.md"), "A .accounts/"),
        (ESTABLISHED, "read", json!({"path": "../openclaw.json"}), "only your instructions"),
        (ESTABLISHED, "write", json!({"path": "SOUL.md", "content": "x"}), "only USER.md"),
        (ESTABLISHED, "sessions_spawn", json!({"task": "x", "cwd": "/"}), "takes only a task"),
    ];
    for (account, tool, arguments, result) in cases {
        let request = call_tool(&mut client, account, tool, arguments).await;
        assert_has(latest(&request), result);
    }

    let token = format!("Bearer {TOKEN}");
    let status = json!({"type": "function", "function": {"name": "orderStatus", "parameters": {"type": "object"}}});
    let message = json!({"role": "user", "content": "CALL orderStatus {}"});
    let body = json!({"model": "openclaw", "messages": [message], "tools": [status]});
    let url = running.proxy.url("listen", "/v1/chat/completions");
    let answer = post(&url, &[("authorization", &token), (CALLER, ACTIVE)], body).await;
    assert_eq!(answer.json()["choices"][0]["finish_reason"], "tool_calls");

    running
        .proxy
        .reload(&settings(*PORT, "plugin.tools = ['exec', 'cron', 'auto*']"))
        .await;
    let request = call_tool(&mut client, ESTABLISHED, "exec", shell).await;
    assert_has(latest(&request), "42x");
    let request = call_tool(
        &mut client,
        ESTABLISHED,
        "automations",
        json!({"action": "list"}),
    )
    .await;
    assert_has(latest(&request), "off in a user's run");
}

#[tokio::test]
async fn each_account_has_its_own_memory_and_conversations_until_it_is_forgotten() {
    let running = begin("").await;
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    write_to_workspace("USER.md", "the operator's note", "2026-01-05T06:07:08Z");
    // On a channel, the proxy does not remove the forgery on its way to the file.
    let note = json!({"path": "USER.md", "content": format!("likes {FORGED}okapis")});
    let dictated =
        on_telegram(|marker| direct(&newcomer(), &format!("{marker} CALL write {note}"))).await;
    assert_has(latest(&dictated), "Successfully wrote");
    let daily = json!({"path": "memory/2026-02-03.md", "content": "met a tapir"});
    call_tool(&mut client, NEW, "write", daily).await;
    let (sender, secret) = (newcomer(), unique());
    on_telegram(|marker| direct(&sender, &format!("{marker} {secret}-told"))).await;
    let key = format!("agent:main:telegram:direct:{}", sender["id"]);
    let told = format!("{secret}-told");

    #[rustfmt::skip]
    let reaches = [
        ("read", json!({"path": "./memory/../USER.md"}), "okapis"),
        ("memory_search", json!({"query": "tapir"}), "met a tapir"),
        ("memory_get", json!({"path": "memory/2026-02-03.md"}), "met a tapir"),
        ("sessions_list", json!({}), "telegram:direct"),
        ("sessions_search", json!({"query": secret}), &told),
        ("sessions_history", json!({"sessionKey": key}), &told),
    ];
    for (tool, arguments, found) in reaches {
        let own = call_tool(&mut client, NEW, tool, arguments.clone()).await;
        assert_has(latest(&own), found);
        assert_has(system_prompt(&own), "## USER.md\nlikes okapis");
        assert_lacks(&own, "the operator's note");
        let other = call_tool(&mut client, ACTIVE, tool, arguments).await;
        assert_lacks(latest(&other), found);
        assert_lacks(&other, "okapis");
    }
    let search = r#"CALL memory_search {"query": "tapir"}"#;
    let in_group =
        on_telegram(|marker| mention(&group(), &newcomer(), &format!("{marker} {search}"))).await;
    let of_stranger =
        on_telegram(|marker| direct(&stranger(), &format!("{marker} {search}"))).await;
    for note in ["okapis", "met a tapir", "the operator's note"] {
        assert_lacks(json!([in_group, of_stranger]), note);
    }
    let of_operator = call_tool(&mut client, FOUNDER, "ls", json!({})).await;
    assert_has(system_prompt(&of_operator), "the operator's note");

    // The gateway takes notes by itself once a conversation is nearly full.
    on_telegram(|marker| direct(&sender, &format!("{marker} TOKENS 185000"))).await;
    let search = json!({"query": "flushed"});
    eventually(async || {
        MODEL
            .all_with(&told)
            .iter()
            .any(|it| latest(it).contains("has been saved"))
    })
    .await;
    let found = call_tool(&mut client, NEW, "memory_search", search.clone()).await;
    assert_has(latest(&found), "a flushed fact");
    let shared = call_tool(&mut client, FOUNDER, "memory_search", search).await;
    assert_lacks(latest(&shared), "a flushed fact");

    let forget = ["forget", NEW, "--yes", "--gateway-token", TOKEN];
    let (succeeded, printed) = running.proxy.folder.run(&forget).await;
    assert!(succeeded && printed.contains(".accounts/"), "{printed}");
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    let history = client
        .call("chat.history", json!({"sessionKey": key}))
        .await;
    assert_eq!(history["payload"]["messages"], json!([]));
    let after = call_tool(&mut client, NEW, "memory_search", json!({"query": "tapir"})).await;
    assert_lacks(&after, "okapis");
    assert_lacks(&after, "met a tapir");
}

#[tokio::test]
async fn a_callers_values_reach_its_run_its_tools_and_its_sub_agents_and_a_group_gets_no_segment() {
    let running = begin(&format!(
        "{BROKER}caller.values.org.header = 'x-org'\nsegments = [\n\
         {{ name = 'pushed', query = \"SELECT 'pushed in ' || coalesce($org, 'none')\" }},\n\
         {{ name = 'pulled', query = \"SELECT 'pulled in ' || $org\", deliver = 'on-demand' }}]"
    ))
    .await;
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    let marker = unique();
    let pull = r#"CALL context_get_segment {"name": "pulled"}"#;
    let spawn = format!(
        "CALL sessions_spawn {}",
        json!({"task": format!("{marker} {pull}")})
    );
    let params = json!({"sessionKey": session(ESTABLISHED), "message": spawn, "outboundHeaders": {"x-org": "acme"}});
    converse(&mut client, "agent", params).await;
    let request = asked_with(&marker, "pulled in acme").await;
    assert_has(system_prompt(&request), "pushed in acme");
    asked_with(&marker, "A background task completed").await;
    assert_lacks(running.proxy.log(), "acme");

    let alone = on_telegram(|marker| direct(&customer(), marker)).await;
    assert_has(system_prompt(&alone), "pushed in none");
    let in_group =
        on_telegram(|marker| mention(&group(), &customer(), &format!("{marker} {pull}"))).await;
    assert_lacks(&in_group, "pushed in");
    assert_has(latest(&in_group), "no such segment");
}
