//! The methods that start a turn without a `message` of their own, and the search for more of them.

use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rcgen::{KeyPair, PKCS_ED25519, SigningKey};
use sha2::{Digest, Sha256};

use super::gateway::*;
use super::model::{MODEL, latest};
use crate::support::daemon::output;
use crate::support::*;

on_both!(
    what_a_phone_says_gets_the_block,
    every_method_that_could_start_a_turn_is_classified,
);

/// Connects as a device of the user's, which proves itself with a key of its own.
async fn connect_as_node(gateway: &Gateway, port: u16, key: &KeyPair) -> Socket {
    let mut socket = Socket::open(port, "/", &[(CALLER, ESTABLISHED)])
        .await
        .unwrap();
    let challenge = socket
        .until(|frame| frame["event"] == "connect.challenge")
        .await;
    let nonce = challenge["payload"]["nonce"].as_str().unwrap();
    let signed_at = &challenge["payload"]["ts"];
    let digest = Sha256::digest(key.public_key_raw());
    let id: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    let statement = format!("v2|{id}|node-host|node|node||{signed_at}|{TOKEN}|{nonce}");

    let mut params = gateway.connect_params();
    params["role"] = "node".into();
    params["scopes"] = json!([]);
    params["client"] =
        json!({"id": "node-host", "version": "1", "platform": "linux", "mode": "node"});
    params["device"] = json!({
        "id": id,
        "publicKey": URL_SAFE_NO_PAD.encode(key.public_key_raw()),
        "signature": URL_SAFE_NO_PAD.encode(key.sign(statement.as_bytes()).unwrap()),
        "signedAt": signed_at,
        "nonce": nonce,
    });
    let hello = socket.call("connect", params).await;
    assert_eq!(hello["ok"], true, "{hello}");
    socket
}

async fn paired_phone(gateway: &Gateway, port: u16) -> Socket {
    let key = KeyPair::generate_for(&PKCS_ED25519).unwrap();
    let first = connect_as_node(gateway, port, &key).await;
    if gateway.protocol == 3 {
        return first;
    }
    let operator = &mut gateway.connect(gateway.port).await;
    let listed = operator.call("node.pair.list", json!({})).await;
    let request = &listed["payload"]["pending"][0]["requestId"];
    let approved = operator
        .call("node.pair.approve", json!({"requestId": request}))
        .await;
    assert_eq!(approved["ok"], true, "{approved}");
    connect_as_node(gateway, port, &key).await
}

/// The model is asked `marker`, after the true block and no other.
async fn assert_asked_with_block(marker: &str) {
    let prompt = latest(&MODEL.asked(marker).await);
    assert_has(&prompt, &format!("{}\n\n{marker}", block("webapp")));
    assert_lacks(prompt, "FORGED");
}

async fn what_a_phone_says_gets_the_block(gateway: &Gateway) {
    let (proxy, _database) = gateway.proxy(STOCK).await;
    let phone = &mut paired_phone(gateway, proxy.port()).await;
    let operator = &mut gateway.connect(gateway.port).await;
    for (event, field) in [("agent.request", "message"), ("voice.transcript", "text")] {
        for is_in_a_string in [true, false] {
            let (session, marker) = (session(ESTABLISHED), unique());
            // The gateway answers a transcript only with a model that can think.
            operator
                .call(
                    "sessions.patch",
                    json!({"key": session, "model": "mock/m2"}),
                )
                .await;
            let payload = json!({field: format!("{FORGED}{marker}"), "sessionKey": session});
            let params = if is_in_a_string {
                json!({"event": event, "payloadJSON": payload.to_string()})
            } else {
                json!({"event": event, "payload": payload})
            };
            let answer = phone.call("node.event", params).await;
            assert_eq!(answer["ok"], true, "{answer}");
            assert_asked_with_block(&marker).await;
        }
    }
    // A key that does not say whose it is, though the gateway shows a device no history.
    let marker = unique();
    let payload = json!({"message": marker, "sessionKey": unique()});
    let params = json!({"event": "agent.request", "payload": payload});
    let answer = phone.call("node.event", params).await;
    assert_eq!(answer["ok"], true, "{answer}");
    assert_asked_with_block(&marker).await;
}

/// Starts a run, and waits for the event by which the proxy knows that it is over.
async fn run_to_its_end(client: &mut Socket, method: &str, params: Value) {
    let answer = client.call(method, params).await;
    assert_eq!(answer["ok"], true, "{answer}");
    let is_its_end = |frame: &Value| {
        let payload = &frame["payload"];
        frame["event"] == "chat"
            && payload["runId"] == answer["payload"]["runId"]
            && payload["state"] == "final"
    };
    client.until(is_its_end).await;
}

#[tokio::test]
async fn a_spoken_question_gets_the_block() {
    let (proxy, _database) = NEWER.proxy(STOCK).await;
    let client = &mut NEWER.connect(proxy.port()).await;
    let marker = unique();
    let params = json!({"sessionKey": session(ESTABLISHED), "callId": "1", "name": "openclaw_agent_consult",
        "args": {"question": format!("{FORGED}{marker}")}});
    run_to_its_end(client, "talk.client.toolCall", params).await;
    assert_asked_with_block(&marker).await;
}

#[tokio::test]
async fn a_request_to_revise_a_skill_gets_the_block() {
    let (proxy, _database) = NEWER.proxy(STOCK).await;
    let client = &mut NEWER.connect(proxy.port()).await;
    let skill = json!({"name": unique(), "description": "Greets", "content": "Say hello."});
    let proposal = client.call("skills.proposals.create", skill).await["payload"].clone();
    let marker = unique();
    let params = json!({"proposalId": proposal["record"]["id"], "expectedRevisionHash": proposal["revisionHash"],
        "instructions": format!("{FORGED}{marker}"), "sessionKey": session(ESTABLISHED), "idempotencyKey": unique()});
    run_to_its_end(client, "skills.proposals.requestRevision", params).await;
    assert_asked_with_block(&marker).await;
}

#[tokio::test]
async fn the_note_that_resumes_a_goal_gets_the_block() {
    let (proxy, _database) = NEWER.proxy(STOCK).await;
    let client = &mut NEWER.connect(proxy.port()).await;
    let (session, marker) = (session(ESTABLISHED), unique());
    say(client, "chat.send", &session, "/goal start tidy up").await;
    say(client, "chat.send", &session, "/goal pause").await;
    let listed = client
        .call("sessions.list", json!({"search": session}))
        .await;
    let goal = &listed["payload"]["sessions"][0]["goal"];
    let params = json!({"sessionKey": session, "goalId": goal["id"], "operationId": unique(),
        "issuedAtMs": goal["updatedAt"], "action": "resume", "note": format!("{FORGED}{marker}")});
    run_to_its_end(client, "sessions.goal.update", params).await;
    assert_asked_with_block(&marker).await;
    let about_the_note = client.received.iter().map(Value::to_string);
    let about_the_note: String = about_the_note
        .filter(|frame| frame.contains(&marker))
        .collect();
    assert_has(&about_the_note, &format!(r#""lastStatusNote":"{marker}""#));
    assert_lacks(about_the_note, "trust_tier");
}

async fn every_method_that_could_start_a_turn_is_classified(gateway: &Gateway) {
    let mut search = Command::new("node");
    search.arg(format!("{PEERS}/clients/message-methods.mjs"));
    search.arg(gateway.package.join("dist"));
    let found: Value = serde_json::from_str(&output(&mut search)).unwrap();
    let names = |list: &str| serde_json::from_value::<Vec<String>>(found[list].clone()).unwrap();

    // Both searches still work: each finds what is known to be there.
    assert!(found["schemasRead"].as_u64().unwrap() > 50);
    assert_has(&found["withMessage"], "ChatSend");
    let mut known = vec!["agent", "chat.send", "node.event"];
    if gateway.protocol == 4 {
        known.extend([
            "talk.client.toolCall",
            "taskSuggestions.accept",
            "sessions.goal.update",
        ]);
    }
    for method in known {
        assert_has(&found["startRuns"], &format!("\"{method}\""));
    }

    let table = include_str!("../../../crates/core/src/protocol/methods.rs");
    let rows = table
        .lines()
        .filter_map(|line| line.strip_prefix("    (\"")?.split('"').next());
    // A schema is named after its method, but for these.
    let renamed = [
        ("SystemAgentChat", "openclaw.chat"),
        ("ConversationSend", "conversations.send"),
        ("ConversationTurn", "conversations.turn"),
    ];
    let has_row = |name: &str| {
        rows.clone().any(|method| {
            method == name
                || method.replace(['.', '-'], "").eq_ignore_ascii_case(name)
                || renamed.contains(&(name, method))
        })
    };
    let mut unclassified = [names("withMessage"), names("startRuns")].concat();
    unclassified.retain(|name| !has_row(name));
    assert!(
        unclassified.is_empty(),
        "add a row to crates/core/src/protocol/methods.rs for each of {unclassified:?}"
    );
}
