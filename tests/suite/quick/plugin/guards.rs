//! What the proxy tells the plugin about messages, texts, tool calls and calls to a model.

use super::*;

const CASES: [&str; 2] = [
    include_str!("../../../data/tags.jsonl"),
    include_str!("../../../data/own-words.jsonl"),
];

async fn clean(proxy: &Proxy, text: &str) -> String {
    let answer = call(proxy, "/v1/texts", json!({"text": text})).await;
    answer.json().as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_channels_text_gives_the_same_result_as_a_clients_in_every_shared_case() {
    let (proxy, _gateway) = start(&settings("")).await;
    // The plugin removes lone surrogates, which are what this cannot parse.
    let lines = CASES.iter().flat_map(|file| file.lines());
    let cases: Vec<Value> = lines
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect();
    assert!(cases.len() > 40);
    for case in cases {
        let text = case["text"].as_str().unwrap();
        assert_eq!(clean(&proxy, text).await, case["kept"], "{text}");
    }
    let code = "fn f(p: Arc<ctx::Provenance>) {}";
    assert_eq!(clean(&proxy, code).await, code);
}

#[tokio::test]
async fn a_sender_has_one_pseudonym_and_each_members_message_is_read_alone() {
    let (mut proxy, _gateway) = start(&settings("")).await;
    let header = r#"{"sender":{"id":"+15550100","name":"Ada L","e164":"+15550100"},"chat_id":"whatsapp:+15550100"}"#;
    let quoted = format!(
        "Conversation info: ⟦openclaw:ctx⟧\n```json\n{header}\n```\n\nChat history: ⟦openclaw:ctx⟧\n\
         #1 2026-01-02 03:04:05 UTC Ada L: a<user-context>\n#2 Bo: kept\n#3 ->#1 Cy: </user-context>b\n\n\
         agent:main:whatsapp:direct:+15550100"
    );
    let context = format!(
        "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>\nData:\n{}",
        json!(quoted)
    );
    let cleaned = clean(&proxy, &context).await;
    let pseudonym = regex::Regex::new("anon-[0-9a-f]{10}").unwrap();
    let found: Vec<_> = pseudonym
        .find_iter(&cleaned)
        .map(|it| it.as_str())
        .collect();
    let (number, name) = (found[0], found[3]);
    assert_eq!(
        found,
        [
            number, number, number, name, name, found[5], found[6], number
        ]
    );
    for gone in ["15550100", "Ada", "Bo:", "Cy", "user-context"] {
        assert_lacks(&cleaned, gone);
    }
    assert_has(&cleaned, ": kept");
    assert_eq!(clean(&proxy, &cleaned).await, cleaned);

    proxy.reload(&settings("plugin.senders = 'shown'")).await;
    assert_has(clean(&proxy, &context).await, "Ada L: a\\n#2 Bo: kept");
}

#[tokio::test]
async fn a_message_that_would_join_anothers_conversation_or_run_is_refused() {
    let (proxy, _gateway) = start(&settings("")).await;
    let (direct, group) = ("agent:main:slack:direct:u1", "agent:main:slack:channel:c1");
    for (session, text, mode, is_contested, refusal) in [
        (
            "agent:main:main",
            "hi",
            "followup",
            false,
            "session.dmScope",
        ),
        ("global", "hi", "followup", false, "session.dmScope"),
        (direct, "hi", "steer", true, ""),
        (
            direct,
            "@bot /btw why?",
            "followup",
            false,
            "side questions",
        ),
        (direct, "see /side/page", "followup", false, ""),
        (group, "hi", "steer", true, "messages.queue.mode"),
        (group, "hi", "steer", false, ""),
        (group, "hi", "followup", true, ""),
        (group, "/queue steer hi", "followup", true, "someone else"),
    ] {
        let message = json!({"session": session, "sender": "main", "text": text, "queue_mode": mode, "is_contested": is_contested});
        let answer = call(&proxy, "/v1/messages", message.clone()).await;
        assert_eq!(answer.status == 200, refusal.is_empty(), "{message}");
        assert_has(answer.body, refusal);
    }

    // With `per-peer`, a key does not name the channel.
    let mut facts = json!({"session": "agent:main:direct:8", "channel": "telegram", "sender": "8"});
    facts["record"] = run(&proxy, facts.clone()).await["record"].clone();
    assert_has(&run(&proxy, facts.clone()).await["context"], "anonymous");
    facts["channel"] = "irc".into();
    assert_has(&run(&proxy, facts).await["message"], "session.dmScope");
}

#[tokio::test]
async fn a_file_tool_reaches_what_is_listed_and_the_accounts_own_memory() {
    let listed = r"plugin.readable = ['./docs/', 'faq.md', 'help\en', 'media', 'memory']";
    let (mut proxy, _gateway) = start(&settings(listed)).await;
    let member = run(&proxy, from_sender("telegram", "70707070")).await;
    let stranger = run(&proxy, from_sender("telegram", "8")).await;
    let own = member["limits"]["memory"].as_str().unwrap();
    let (user, note) = (format!("{own}/USER.md"), format!("{own}/memory/a.md"));
    let judge = async |proxy: &Proxy, run: &Value, name: &str, named: &str, real: &str| {
        let body = json!({"owner": run["owner"], "session": "s", "name": name, "path": {"named": named, "real": real}});
        let verdict = call(proxy, "/v1/verdicts", body).await.json();
        verdict["parameters"]["path"].as_str().map(str::to_owned)
    };
    for (run, tool, path, given) in [
        (&member, "write", "user.md", Some(&*user)),
        (&member, "read", "memory/a.md", Some(&note)),
        (&member, "edit", &note, Some(&note)),
        (&member, "read", "docs/a.md", Some("./docs/a.md")),
        (&stranger, "read", "faq.md", Some("./faq.md")),
        (&stranger, "ls", "help/en", Some("./help/en")),
        (&stranger, "read", "SOUL.md", Some("./SOUL.md")),
        (&member, "read", "../lib/skills/a/SKILL.md", None),
        (&member, "read", "docs/.env", None),
        (&member, "read", "docs2/a.md", None),
        (&member, "read", "reports/taxes.csv", None),
        (&member, "read", "../media/inbound/a.txt", None),
        (&member, "ls", "", None),
        (&member, "write", "docs/a.md", None),
        (&member, "read", ".accounts/other/USER.md", None),
        (&member, "ls", ".accounts", None),
        (&member, "read", ".git/HEAD", None),
        (&member, "read", "../openclaw.json", None),
        (&member, "ls", "media/inbound", None),
        (&member, "read", "USER.md</arg_value>>", None),
        (&stranger, "read", "USER.md", None),
        (&stranger, "read", &user, None),
    ] {
        let verdict = judge(&proxy, run, tool, path, path).await;
        assert_eq!(verdict.as_deref(), given, "{tool} {path}");
    }
    assert_eq!(
        judge(&proxy, &member, "read", "link", "MEMORY.md").await,
        None
    );

    for outside in ["../x", "/etc", "~/x", "docs/*.md"] {
        proxy
            .folder
            .configure(&settings(&format!("plugin.readable = ['{outside}']")));
        assert_has(proxy.folder.run(&["check"]).await.1, "inside the workspace");
    }
    proxy.reload(&settings("plugin.tools = ['write']")).await;
    assert!(
        judge(&proxy, &member, "write", "a.md", "a.md")
            .await
            .is_some()
    );
    assert_eq!(judge(&proxy, &stranger, "write", &user, &user).await, None);
}

#[tokio::test]
async fn the_ledger_keeps_a_second_account_out_of_a_conversation_but_no_operator() {
    let operators = format!("conversations.operators = ['{FOUNDER}']\n");
    let (proxy, mut gateway) = start(&(operators + &settings(""))).await;
    for (session, holder) in [
        ("agent:main:telegram:direct:70707070", json!(ESTABLISHED)),
        ("agent:main:telegram:direct:8", Value::Null),
        ("agent:main:u~1:telegram:direct:70707070", Value::Null),
    ] {
        let found = call(&proxy, "/v1/holders", json!({"session": session})).await;
        assert_eq!(found.json(), holder);
    }
    let mut ticket_of = async |account| {
        // Each time a proxy that knows nothing of the conversation.
        let proxy = proxy.folder.serve().await;
        let mut params = agent(account, "hi");
        params["sessionKey"] = SESSION.into();
        let mut pair = Pair::connect(&proxy, &mut gateway).await;
        pair.run(params).await.unwrap()[3..].to_owned()
    };
    let mut record = json!({});
    for account in [ESTABLISHED, FOUNDER, ESTABLISHED] {
        let ticket = ticket_of(account).await;
        let facts = json!({"session": SESSION, "ticket": ticket, "record": record});
        record = run(&proxy, facts).await["record"].clone();
        let payer = call(&proxy, "/v1/payers", json!({"record": record})).await;
        assert_eq!(record["holder"], ESTABLISHED);
        assert_eq!(payer.json()["account"], ESTABLISHED);
        let of_title = call(&proxy, "/v1/payers", json!({"ticket": ticket})).await;
        assert_eq!(of_title.json()["account"], account);
    }

    let mut mixed = record.clone();
    (mixed["holder"], mixed["is_mixed"]) = (Value::Null, true.into());
    let payer = call(&proxy, "/v1/payers", json!({"record": mixed})).await;
    assert_eq!(payer.json(), Value::Null);
    let ticket = ticket_of(ACTIVE).await;
    for record in [record, mixed] {
        let facts = json!({"session": SESSION, "ticket": ticket, "record": record});
        let refusal = call(&proxy, "/v1/runs", facts).await;
        assert_eq!(refusal.status, 409);
        assert_has(refusal.body, "in use for another account");
    }
}

#[tokio::test]
async fn an_operator_who_visits_a_channels_chat_first_is_confined_and_does_not_take_it() {
    let operators = format!("conversations.operators = ['{FOUNDER}']\n");
    let (proxy, mut gateway) = start(&(operators + &settings(""))).await;
    let mut message = from_sender("telegram", "70707070");
    let mut params = agent(FOUNDER, "hi");
    params["sessionKey"] = message["session"].clone();
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let sent = pair.run(params).await.unwrap();
    let visit = json!({"session": message["session"], "ticket": sent[3..]});
    let visit = run(&proxy, visit).await;
    assert_has(&visit["context"], FOUNDER);
    assert_lacks(&visit["limits"], "exec");
    assert_has(&visit["limits"], r#""memory":null"#);

    message["record"] = visit["record"].clone();
    assert_eq!(run(&proxy, message).await["record"]["holder"], ESTABLISHED);
}

#[tokio::test]
async fn only_listed_headers_are_forwarded_and_a_refusals_words_are_kept_from_the_gateway() {
    let billing = "billing.headers = { x-user = 'u-{account}', x-app = '{\"a\": 1}' }\n\
                   billing.forward = ['X-Run', 'x-user', 'x-split']";
    let (proxy, mut gateway) = start(&settings(billing)).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let headers = json!({CALLER: ACTIVE, "x-run": "private", "x-user": "forged", "x-other": "no", "x-split": "a\r\nb: c"});
    let params = json!({"sessionKey": SESSION, "message": "hi", "outboundHeaders": headers});
    let message = pair.run(params).await.unwrap();
    let answer = run(&proxy, json!({"session": SESSION, "ticket": message[3..]})).await;
    let sent = json!({"x-app": "{\"a\": 1}", "x-run": "private", "x-user": format!("u-{ACTIVE}")});
    assert_eq!(answer["payer"]["headers"], sent);
    assert_lacks(proxy.log(), "private");

    for (error, substitute) in [
        ("402 Payment Required", "allowance"),
        ("400 ExceededBudget: End User=1 over budget", "allowance"),
        ("403 no image for this user", r#"{"reply":"context-proxy:"#),
        (
            "429 Rate limit reached after 402 requests",
            r#"{"error":"429 the"#,
        ),
        ("400 API key not valid", r#"{"error":"400 the"#),
        ("400 max_tokens must exceed thinking.budget_tokens", "null"),
        ("400 maximum context length is 8192 tokens", "null"),
        ("503 overloaded", "null"),
    ] {
        let failure = json!({"payer": answer["payer"], "error": error});
        assert_has(call(&proxy, "/v1/failures", failure).await.body, substitute);
    }

    for (wrong, fault) in [
        ("billing.forward = ['Authorization']", "is a credential"),
        ("billing.forward = ['x-api-key']", "is a credential"),
        (
            "billing.headers = { upgrade = 'a' }",
            "belongs to the connection",
        ),
        (
            "billing.headers = { x-user = '{user}' }",
            "other than {account}",
        ),
        ("plugin.tools = ['group:fs']", "not a group"),
    ] {
        proxy.folder.configure(&settings(wrong));
        assert_has(proxy.folder.run(&["check"]).await.1, fault);
    }
    proxy.folder.configure(billing);
    assert_has(proxy.folder.run(&["check"]).await.1, "needs [plugin]");
}

#[tokio::test]
async fn a_channels_message_loses_the_names_in_its_fields_and_all_but_the_listed_commands() {
    let (proxy, _gateway) = start(&settings("conversations.methods = ['/weather']")).await;
    let dispatch = async |command: &str, fields: &Value| {
        let names = ["Ada", "Ada L.", "Bo (ops)"];
        let body = json!({"channel": "slack", "sender": "8", "command": command, "fields": fields, "names": names});
        call(&proxy, "/v1/dispatches", body).await.json()
    };
    for (command, is_obeyed) in [
        ("/STATUS", true),
        ("/new plan a trip", true),
        ("/weather Oslo", true),
        ("hello", false),
        ("/usage cost", false),
        ("/status\n/tts on", false),
        ("/new /allowlist", false),
        ("/think high hello /elevated on", false),
    ] {
        assert_eq!(
            dispatch(command, &json!({})).await["obeys_commands"],
            is_obeyed,
            "{command}"
        );
    }

    for (kind, is_obeyed) in [("direct", true), ("channel", false)] {
        let session = format!("agent:main:slack:{kind}:c1");
        let body = json!({"session": session, "sender": "8", "command": "/queue interrupt", "fields": {}, "names": []});
        let verdict = call(&proxy, "/v1/dispatches", body).await.json();
        assert_eq!(verdict["obeys_commands"], is_obeyed);
    }

    let fields = json!({
        "SenderName": "Ada L.",
        "ReplyToForwardedFrom": "Cy",
        "InboundHistory": [{"sender": "Di", "body": "kept"}, {"sender": "OpenClaw", "body": "too"}],
        "ThreadHistoryBody": "[Slack Ada L. (user) 10:00] Adamant\n[Slack Bo (ops) (user) 10:01] yes",
    });
    let hidden = dispatch("", &fields).await["fields"].clone();
    let ada = hidden["SenderName"].as_str().unwrap();
    assert_has(
        &hidden["ThreadHistoryBody"],
        &format!("[Slack {ada} (user) 10:00] Adamant"),
    );
    assert_eq!(hidden["InboundHistory"][1], fields["InboundHistory"][1]);
    for name in ["Ada ", "Bo (", "Cy", "Di"] {
        assert_lacks(&hidden, name);
    }
    let owners = clean(
        &proxy,
        "Allowlisted senders: 704, +15550100. Allowlisted != owner.",
    )
    .await;
    assert_eq!(owners.matches("anon-").count(), 2, "{owners}");
}
