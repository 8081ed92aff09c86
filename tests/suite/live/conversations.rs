//! Users are kept apart on both real gateways, and what was stored before still opens.

use proxy_core::protocol::confine::table;

use super::clients::node;
use super::gateway::*;
use super::model::MODEL;
use crate::support::*;

on_both!(
    a_second_user_gets_nothing_of_the_firsts,
    stored_conversations_open_for_their_owners_and_can_be_forgotten,
    the_web_apps_two_calls_work_with_its_user_on_the_upgrade,
    the_table_knows_every_parameter_of_its_methods,
    titles_and_previews_start_with_the_users_own_words,
);

pub const BEARER: (&str, &str) = ("authorization", "Bearer the-gateways-token");

/// A proxy with default settings, and two accounts that no other test has.
pub async fn two_users(gateway: &Gateway, settings: &str) -> (Proxy, [String; 2]) {
    let proxy = Folder::new(gateway.port, settings).await.serve().await;
    let users = [format!("A{}", unique()), unique()];
    for id in &users {
        add_account(&proxy, id).await;
    }
    (proxy, users)
}

pub async fn add_account(proxy: &Proxy, id: &str) {
    let insert = format!(
        "INSERT INTO billing_accounts (id, owner_user_id, created_at) SELECT '{id}', owner_user_id, created_at FROM billing_accounts LIMIT 1"
    );
    proxy.folder.sql(&insert).await;
}

pub async fn as_user(gateway: &Gateway, proxy: &Proxy, account: &str) -> Socket {
    gateway.connect_as(proxy.port(), account).await
}

pub async fn as_user_with(proxy: &Proxy, account: &str, connect: Value) -> Socket {
    Gateway::greet(proxy.port(), &[(CALLER, account)], connect).await
}

/// All that the model was shown for a turn over HTTP, and the response.
async fn over_http(
    proxy: &Proxy,
    account: &str,
    key: Option<&str>,
    mut body: Value,
) -> (String, Value) {
    let marker = unique();
    (body["model"], body["input"]) = ("openclaw".into(), marker.clone().into());
    let mut headers = vec![BEARER, (CALLER, account)];
    headers.extend(key.map(|key| ("x-openclaw-session-key", key)));
    let answer = post(&proxy.url("listen", "/v1/responses"), &headers, body).await;
    assert_eq!(answer.status, 200, "{}", answer.body);
    (MODEL.asked(&marker).await.to_string(), answer.json())
}

pub async fn history(socket: &mut Socket, key: &str) -> Value {
    socket
        .call("chat.history", json!({"sessionKey": key}))
        .await
}

pub fn keys(list: &Value) -> Vec<&str> {
    let rows = list["payload"]["sessions"]
        .as_array()
        .unwrap_or_else(|| panic!("{list}"));
    rows.iter()
        .map(|row| row["key"].as_str().unwrap())
        .collect()
}

async fn a_second_user_gets_nothing_of_the_firsts(gateway: &Gateway) {
    let (proxy, [one, other]) = two_users(gateway, "").await;
    let (mut first, mut second) = (
        as_user(gateway, &proxy, &one).await,
        as_user(gateway, &proxy, &other).await,
    );
    let mut direct = gateway.connect(gateway.port).await;
    let is_newer = gateway.protocol == 4;
    let (secret, link) = (
        unique(),
        "agent:main:dashboard:0badc0de-1111-4111-8111-111111111111",
    );
    if is_newer {
        second.call("sessions.subscribe", json!({})).await;
    }

    // By accident.
    converse(
        &mut first,
        "agent",
        json!({"agentId": "main", "message": secret, "idempotencyKey": "1"}),
    )
    .await;
    let last = say(&mut first, "chat.send", link, &secret).await;
    assert_eq!(last["payload"]["sessionKey"], link);
    assert_has(history(&mut first, "main").await, &secret);
    let own = unique();
    let answer = converse(
        &mut second,
        "agent",
        json!({"sessionKey": "main", "message": own, "idempotencyKey": "1"}),
    )
    .await;
    assert_eq!(answer["payload"]["runId"], "1");
    assert_lacks(MODEL.asked(&own).await, &secret);

    let user = json!({"user": "pat@example.com", "instructions": "x"});
    let (seen, _) = over_http(&proxy, &one, None, user.clone()).await;
    assert_lacks(&seen, "example.com");
    assert_has(
        over_http(&proxy, &one, None, user.clone()).await.0,
        "mock reply",
    );
    assert_lacks(over_http(&proxy, &other, None, user).await.0, &one);
    let (_, response) = over_http(&proxy, &one, None, json!({})).await;
    let previous = json!({"previous_response_id": response["id"]});
    assert_has(
        over_http(&proxy, &one, None, previous.clone()).await.0,
        "mock reply",
    );
    assert_lacks(over_http(&proxy, &other, None, previous).await.0, &one);

    // Lists are whole, and the first user's own.
    let list = first.call("sessions.list", json!({})).await;
    assert_eq!(keys(&list).len(), 4, "{list}");
    assert!(keys(&list).contains(&"agent:main:main") && keys(&list).contains(&link));
    assert_eq!(
        keys(&second.call("sessions.list", json!({"limit": 1})).await).len(),
        1
    );

    // By asking, with all that only the gateway's operator could know.
    let everyones = direct
        .call("sessions.list", json!({"search": one[1..]}))
        .await;
    let rows = everyones["payload"]["sessions"].as_array().unwrap();
    let row = rows
        .iter()
        .find(|row| row["key"].as_str().unwrap().contains("0badc0de"))
        .unwrap();
    let (key, id) = (row["key"].as_str().unwrap(), &row["sessionId"]);
    let run = format!("{}:1", key.split(':').nth(3).unwrap());
    let tasks = direct.call("tasks.list", json!({"sessionKey": key.replace("dashboard:", "").split(":0bad").next().unwrap().to_owned() + ":main"})).await;
    let task = tasks["payload"]["tasks"][0]["id"]
        .as_str()
        .unwrap_or("none");
    assert_eq!(task != "none", is_newer, "{tasks}");
    let heard_before = second.received.len();
    #[rustfmt::skip]
    let attempts = [
        ("chat.history chat.startup sessions.get sessions.branches.list sessions.fork controlUi.sessionPreview session.publicShare.set tasks.list chat.abort", json!({"sessionKey": key})),
        ("chat.history", json!({"sessionKey": "main", "sessionId": id, "messageId": "1"})),
        ("chat.message.get", json!({"sessionKey": key, "messageId": "1"})),
        ("chat.inject", json!({"sessionKey": key, "message": "intruder"})),
        ("sessions.get sessions.describe sessions.usage.logs sessions.messages.subscribe sessions.resolve sessions.reset sessions.delete", json!({"key": key})),
        ("sessions.patch", json!({"key": key, "archived": true})),
        ("sessions.preview", json!({"keys": [key]})),
        ("sessions.search", json!({"query": secret})),
        ("sessions.search", json!({"query": secret, "sessionKeys": [key]})),
        ("sessions.search", json!({"query": secret, "scope": {}})),
        ("sessions.create", json!({"key": "copy", "parentSessionKey": key, "fork": true})),
        ("chat.history", json!({"sessionKey": "copy"})),
        ("sessions.resolve", json!({"sessionId": id})),
        ("sessions.resolve chat.startup", json!({"shortId": "0badc0de", "agentId": "main"})),
        ("agent", json!({"sessionKey": "t", "sessionId": id, "message": "intruder", "idempotencyKey": "2"})),
        ("agent.wait", json!({"runId": run, "timeoutMs": 1})),
        ("tasks.get tasks.history tasks.cancel", json!({"taskId": task})),
        ("tools.invoke", json!({"name": "sessions_history", "args": {"sessionKey": key}})),
        ("memory.search", json!({"query": secret})),
        ("sessions.list", json!({"includeLastMessage": true, "includeDerivedTitles": true, "search": "u~"})),
        ("sessions.list logs.tail agents.files.get agents.workspace.get sessions.files.get tasks.list sessions.usage audit.list audit.activity.list status health", json!({})),
    ];
    for (methods, params) in attempts {
        for method in methods.split(' ') {
            let answer = second.call(method, params.clone()).await;
            assert_lacks(&answer, &secret);
            assert_lacks(&answer, id.as_str().unwrap());
            // An answer may repeat the key that was asked for.
            if !params.to_string().contains(&one[1..]) {
                assert_lacks(&answer, &one[1..]);
            }
            assert_ne!(
                (method, &answer["payload"]["status"]),
                ("agent.wait", &json!("ok"))
            );
        }
    }
    say(&mut second, "chat.send", key, "intruder").await;
    over_http(&proxy, &other, Some(key), json!({})).await;
    for command in [
        "/config show",
        "/allowlist",
        "/bash ls",
        "!ls",
        "/debug\nshow",
    ] {
        let answer = say(&mut second, "chat.send", &unique(), command).await;
        assert_has(answer, "mock reply");
    }
    let headers = [BEARER, (CALLER, other.as_str())];
    let invoked = post(
        &proxy.url("listen", "/tools/invoke"),
        &headers,
        json!({"tool": "sessions_list"}),
    )
    .await;
    assert_has(invoked.body, "conversations.operators");
    assert_eq!(
        get(
            &proxy.url("listen", "/__openclaw__/assistant-media?source=x"),
            &headers
        )
        .await
        .status,
        403
    );
    assert_lacks(
        get(
            &proxy.url("listen", &format!("/sessions/{key}/history")),
            &headers,
        )
        .await
        .body,
        &secret,
    );

    // Nothing reached the second user, and nothing of theirs the first.
    assert_lacks(json!(second.received[..heard_before]), &one[1..]);
    assert_lacks(json!(second.received), &secret);
    let kept = history(&mut first, link).await;
    assert_has(&kept, &secret);
    assert_lacks(&kept, "intruder");
    assert_lacks(json!(first.received), &other);
    for socket in [&first, &second] {
        let numbers: Vec<u64> = socket
            .received
            .iter()
            .filter_map(|frame| frame["seq"].as_u64())
            .collect();
        assert!(
            numbers.windows(2).all(|pair| pair[1] == pair[0] + 1),
            "{numbers:?}"
        );
    }
    if is_newer {
        assert_has(
            first
                .call("sessions.search", json!({"query": secret}))
                .await,
            link,
        );
        assert_has(
            first
                .call(
                    "chat.startup",
                    json!({"shortId": "0badc0de", "agentId": "main"}),
                )
                .await,
            &secret,
        );
        assert_eq!(
            first.call("tasks.get", json!({"taskId": task})).await["ok"],
            true
        );
        assert_has(first.call("tasks.list", json!({})).await, task);
        let headers = [BEARER, (CALLER, one.as_str())];
        assert_has(
            get(&proxy.url("listen", "/sessions/main/history"), &headers)
                .await
                .body,
            &secret,
        );
    }

    // The backend hears everything, and cannot take one account into another's conversation.
    let mut backend = gateway.connect(proxy.port()).await;
    assert_has(history(&mut backend, key).await, &secret);
    let mut params = agent(&other, "intruder");
    (params["sessionKey"], params["idempotencyKey"]) = (key.into(), unique().into());
    assert_has(backend.call("agent", params).await, "another account's");
    let mut params = agent(&one, &own.to_uppercase());
    params["agentId"] = "main".into();
    converse(&mut backend, "agent", params).await;
    assert_has(MODEL.asked(&own.to_uppercase()).await, &secret);
}

async fn stored_conversations_open_for_their_owners_and_can_be_forgotten(gateway: &Gateway) {
    let (mut proxy, [one, other]) = two_users(gateway, "").await;
    let mut direct = gateway.connect(gateway.port).await;
    let [own, mixed, blockless, user, secret] = [(); 5].map(|()| unique());
    // What the last release sent: the client's key as it was written, and a block.
    let with_block = |account: &str| {
        format!(
            "{}\n\n{secret}",
            block("webapp").replace(ESTABLISHED, account)
        )
    };
    let by_user = format!("agent:main:openresponses-user:{user}");
    for (key, message) in [
        (&own, with_block(&one)),
        (&mixed, with_block(&one)),
        (&mixed, with_block(&other)),
        (&blockless, secret.clone()),
        (&by_user, with_block(&one)),
    ] {
        say(&mut direct, "chat.send", key, &message).await;
    }

    let (mut first, mut second) = (
        as_user(gateway, &proxy, &one).await,
        as_user(gateway, &proxy, &other).await,
    );
    // A client that may read nothing must not make the conversation seem empty to the owner's others.
    let mut connect = gateway.connect_params();
    connect["scopes"] = json!(["operator.approvals"]);
    let turn = json!({"sessionKey": own, "message": "hi", "idempotencyKey": unique()});
    let mut powerless = as_user_with(&proxy, &one, connect).await;
    assert_has(powerless.call("chat.send", turn).await, "missing scope");

    say(&mut second, "chat.send", &own, "intruder").await;
    assert_lacks(
        over_http(&proxy, &other, None, json!({"user": user}))
            .await
            .0,
        &secret,
    );
    for key in [&own, &mixed, &blockless] {
        assert_lacks(history(&mut second, key).await, &secret);
    }
    assert_lacks(history(&mut first, &mixed).await, &secret);
    let opened = history(&mut first, &own).await;
    assert_has(&opened, &secret);
    assert_lacks(&opened, "intruder");
    assert_has(first.call("sessions.list", json!({})).await, &own);
    say(&mut first, "chat.send", &own, "again").await;
    assert_has(
        over_http(&proxy, &one, Some(&format!("agent:main:{own}")), json!({}))
            .await
            .0,
        &secret,
    );
    assert_has(
        over_http(&proxy, &one, None, json!({"user": user})).await.0,
        &secret,
    );
    say(&mut second, "chat.send", &blockless, "a guess").await;
    assert_lacks(history(&mut second, &blockless).await, &secret);
    proxy.reload("conversations.claim = true").await;
    say(&mut first, "chat.send", &blockless, "mine").await;
    assert_has(history(&mut first, &blockless).await, &secret);
    assert_lacks(history(&mut second, &blockless).await, &secret);

    // Rolled back, nobody is confined, and a tagged conversation still opens.
    proxy.reload("enrich = false").await;
    assert_has(history(&mut second, &own).await, "intruder");
    assert_has(history(&mut second, &mixed).await, &secret);
    proxy.reload("").await;

    say(&mut first, "chat.send", "main", "hi").await;
    proxy
        .folder
        .sql(&format!("DELETE FROM billing_accounts WHERE id = '{one}'"))
        .await;
    let run = async |arguments: &[&str]| {
        let (has_succeeded, output) = proxy
            .folder
            .run(&[arguments, &["--gateway-token", TOKEN]].concat())
            .await;
        assert!(has_succeeded, "{output}");
        output
    };
    let listed = async |account| {
        Vec::from_iter(
            run(&["conversations", account])
                .await
                .lines()
                .filter(|line| line.starts_with("agent:"))
                .map(str::to_owned),
        )
    };
    assert_eq!(listed(&one).await.len(), 4);
    assert_has(run(&["accounts"]).await, &format!("{one}\n"));
    assert_has(run(&["forget", &one]).await, "would delete");
    assert_has(history(&mut direct, &own).await, &secret);
    assert_has(
        run(&["forget", &one, "--yes"]).await,
        &format!("left agent:main:{mixed}"),
    );
    assert_eq!(listed(&one).await, [""; 0]);
    assert_eq!(listed(&other).await.len(), 3);
}

#[tokio::test]
async fn over_http_the_older_gateway_is_asked_for_a_history_with_its_password_too() {
    let auth = json!({"mode": "password", "password": TOKEN, "token": "unused"});
    let gateway = Gateway::start("password", 3, json!({"gateway": {"auth": auth}}));
    let (proxy, [account, _]) = two_users(&gateway, "").await;
    let mut connect = gateway.connect_params();
    connect["auth"] = json!({"password": TOKEN});
    let mut direct = gateway.connect_with(gateway.port, connect).await;
    let (key, secret) = ("agent:main:openresponses-user:pat", unique());
    let block = block("webapp").replace(ESTABLISHED, &account);
    say(
        &mut direct,
        "chat.send",
        key,
        &format!("{block}\n\n{secret}"),
    )
    .await;

    let (seen, _) = over_http(&proxy, &account, None, json!({"user": "pat"})).await;
    assert_has(seen, &secret);
}

async fn the_web_apps_two_calls_work_with_its_user_on_the_upgrade(gateway: &Gateway) {
    let (proxy, _) = two_users(gateway, "").await;
    let account = format!("A{}{}", unique(), unique());
    add_account(&proxy, &account).await;
    let (key, marker) = (session(&account), unique());
    let mut params = agent(&account, &marker);
    let patch =
        json!({"key": key, "outboundHeaders": params["outboundHeaders"], "model": "mock/m2"});
    let patched = as_user(gateway, &proxy, &account)
        .await
        .call("sessions.patch", patch)
        .await;
    assert_eq!(
        patched["payload"]["key"].as_str().map(str::to_lowercase),
        Some(key.to_lowercase()),
        "{patched}"
    );
    (params["sessionKey"], params["agentId"]) = (key.into(), "main".into());
    let mut socket = as_user(gateway, &proxy, &account).await;
    assert_has(converse(&mut socket, "agent", params).await, "mock reply");
    assert_has(json!(socket.received), r#""stream":"assistant""#);
    assert_eq!(MODEL.asked(&marker).await["model"], "m2");
}

async fn titles_and_previews_start_with_the_users_own_words(gateway: &Gateway) {
    let segment =
        "segments = [{ name = 'long', query = \"SELECT hex(zeroblob(2000)) WHERE $1 <> ''\" }]";
    let (proxy, [account, _]) = two_users(gateway, segment).await;
    let (mut socket, words) = (
        as_user(gateway, &proxy, &account).await,
        "How do I add a tool?",
    );
    say(&mut socket, "agent", "main", words).await;
    let previews = socket
        .call("sessions.preview", json!({"keys": ["main"]}))
        .await;
    assert_eq!(
        previews["payload"]["previews"][0]["items"][0]["text"], words,
        "{previews}"
    );
    let list = socket
        .call("sessions.list", json!({"includeDerivedTitles": true}))
        .await;
    // The newer gateway names such a conversation after its key.
    let title = if gateway.protocol == 4 { "main" } else { words };
    assert_eq!(
        list["payload"]["sessions"][0]["derivedTitle"], title,
        "{list}"
    );
    if gateway.protocol == 4 {
        let event = socket.until(|frame| frame["event"] == "task").await;
        assert_eq!(event["payload"]["task"]["title"], words);
        let tasks = socket
            .call("tasks.list", json!({"sessionKey": "main"}))
            .await;
        assert_eq!(tasks["payload"]["tasks"][0]["title"], words, "{tasks}");
    }
}

/// Parameters of listed methods that reach other people, conversations or the gateway's host, or that
/// only the gateway itself sends. They are listed so that the test can tell them from an oversight.
const WITHHELD: &str = "sessionId spawnedBy to replyTo replyChannel accountId replyAccountId threadId groupId \
    groupChannel groupSpace originatingChannel originatingTo originatingAccountId originatingThreadId mentions \
    workContext inputProvenance systemInputProvenance systemProvenanceReceipt internalEvents completionOwnerSessionKey \
    authProfileId lane cwd agentRuntime permissionMode sandboxMode nativeRuntimeConsent elevatedLevel traceLevel \
    execHost execSecurity execAsk execNode toolBindings toolOverrides inheritedToolPolicyVersion inheritedToolAllow \
    inheritedToolDeny expectedPermissionMode expectedSandboxMode expectedNativeRuntimeConsent expectedToolOverrides \
    sendPolicy groupActivation boardFace boardPresentation statusNote attention ttlMinutes incognito catalogId \
    spawnDepth projectId projectGitUrl repository worktree worktreeSource worktreeBaseRef worktreeName modelRun \
    promptMode bootstrapContextMode bootstrapContextRunKind acpTurnSource cleanupBundleMcpOnRunEnd \
    internalRuntimeHandoffId internalExecutionIdentityRetry internalExecutionIdentityRecoveryAttempt \
    execApprovalFollowupExpectedSessionId suppressPromptPersistence sessionEffects sourceReplyDeliveryMode \
    disableMessageTool swarmCollector swarmOutputSchema forceRestartSafeTools forceCodeModeTools voiceWakeTrigger";

fn parameters(schema: &Value) -> Vec<&str> {
    let own = schema["properties"].as_object().into_iter().flatten();
    let forms = schema["anyOf"].as_array().into_iter().flatten();
    own.map(|(name, _)| name.as_str())
        .chain(forms.flat_map(parameters))
        .collect()
}

async fn the_table_knows_every_parameter_of_its_methods(gateway: &Gateway) {
    let schemas = node(
        "method-schemas",
        &[gateway.package.join("dist").to_str().unwrap()],
    )
    .await;
    let mut compared = 0;
    for row in table::METHODS {
        let schema = match row.0 {
            "agent.identity.get" => "agentidentity".into(),
            "chat.startup" | "sessions.steer" | "sessions.subscribe" if gateway.protocol == 3 => {
                continue;
            }
            "sessions.steer" => "sessionssend".into(),
            "sessions.subscribe" => "sessionslist".into(),
            method => method.replace('.', "").to_lowercase(),
        };
        for name in parameters(&schemas[schema]) {
            let is_known =
                table::allows(row, name) || table::drops(row, name) || table::lists(WITHHELD, name);
            assert!(is_known, "{} has gained `{name}`", row.0);
            compared += 1;
        }
    }
    assert!(
        compared > if gateway.protocol == 4 { 300 } else { 80 },
        "{compared}"
    );
}

#[tokio::test]
async fn the_control_ui_works_for_a_user_with_no_error_card() {
    let (proxy, [account, _]) = two_users(&NEWER, "").await;
    for path in ["/new", "/chat/main"] {
        let marker = unique();
        let seen = super::clients::control_ui(&proxy, path, &marker, Some(&account)).await;
        assert_has(MODEL.asked(&marker).await, &format!("user_id: {account}"));
        assert_has(&seen["page"], &marker);
        // It also asks for settings, approvals and schedules, and does without them quietly.
        assert_lacks(&seen["page"], "context-proxy");
        assert_lacks(&seen["frames"], "may not send");
    }
}

#[tokio::test]
async fn a_sub_agent_is_its_users_also_to_a_proxy_that_did_not_see_it_start() {
    let (proxy, [one, other]) = two_users(&NEWER, "").await;
    let (mut first, task) = (as_user(&NEWER, &proxy, &one).await, unique());
    say(
        &mut first,
        "chat.send",
        "t",
        &format!("CALL sessions_spawn {}", json!({"task": task})),
    )
    .await;
    let is_childs_end = |frame: &Value| {
        let key = frame["payload"]["sessionKey"].as_str().unwrap_or_default();
        key.contains(":subagent:") && frame["payload"]["data"]["phase"] == "end"
    };
    let ended = first.until(is_childs_end).await;
    let child = ended["payload"]["sessionKey"].as_str().unwrap();

    let proxy = proxy.folder.serve().await;
    let mut second = as_user(&NEWER, &proxy, &other).await;
    assert_lacks(history(&mut second, child).await, &task);
    assert_has(
        history(&mut as_user(&NEWER, &proxy, &one).await, child).await,
        &task,
    );
    let proxy = proxy.folder.serve().await;
    let list = as_user(&NEWER, &proxy, &one)
        .await
        .call("sessions.list", json!({}))
        .await;
    assert!(keys(&list).contains(&child), "{list}");
    assert_has(
        proxy
            .folder
            .run(&["conversations", &one, "--gateway-token", TOKEN])
            .await
            .1,
        child,
    );
}
