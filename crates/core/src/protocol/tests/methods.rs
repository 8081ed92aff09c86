use super::*;

#[test]
fn each_method_gets_the_block_where_it_keeps_its_text() {
    let rules = rules();
    #[rustfmt::skip]
    let cases = [
        ("node.event", json!({"event": "agent.request", "payload": {"message": "/new"}}), "/payload/message"),
        ("node.event", json!({"event": "voice.transcript", "payload": {"text": "/new"}}), "/payload/text"),
        ("skills.proposals.requestRevision", json!({"instructions": "/new"}), "/instructions"),
        ("sessions.goal.update", json!({"action": "resume", "note": "/new"}), "/note"),
        ("talk.client.toolCall", json!({"args": {"question": " ", "task": "/new"}}), "/args/task"),
    ];
    for (method, params, pointer) in cases {
        let forwarded = filled(read(&frame(method, params), 4, &rules).unwrap());
        assert_eq!(
            forwarded["params"].pointer(pointer).unwrap(),
            "A\nB\n\n/new"
        );
    }
}

#[test]
fn what_starts_no_run_is_forwarded_as_it_came() {
    let rules = rules();
    let file = json!([{"content": "aGk="}]);
    #[rustfmt::skip]
    let cases = [
        ("node.event", json!({"event": "exec.finished", "payloadJSON": "{\"text\":\"hi\"}"})),
        ("node.event", json!({"event": "voice.transcript", "payload": {"text": " ", "attachments": file}})),
        ("node.event", json!({"event": "agent.request", "payloadJSON": "{}", "payload": {"message": "hi"}})),
        ("sessions.goal.update", json!({"action": "pause", "note": "hi"})),
        ("sessions.goal.update", json!({"action": "resume"})),
        ("talk.client.toolCall", json!({"args": "hi"})),
    ];
    for (method, params) in cases {
        let sent = frame(method, params);
        assert_eq!(read(&sent, 4, &rules).unwrap().finish("B").unwrap(), sent);
    }
}

#[test]
fn json_inside_a_string_gets_the_block_and_names_the_conversation() {
    let rules = rules();
    let file = json!([{"content": "aGk="}]);
    let key = "agent:support:\"é\"";
    for (sent, message) in [
        (
            json!({"a": "\\\n", "message": "say \"hi\"", "sessionKey": key}),
            "A\nB\n\nsay \"hi\"",
        ),
        (json!({"attachments": file, "sessionKey": key}), "A\nB\n\n"),
    ] {
        let params = json!({"event": "agent.request", "payloadJSON": sent.to_string()});
        let request = read(&frame("node.event", params), 4, &rules).unwrap();
        assert_eq!(
            request.agent.as_ref().map(crate::run::AgentId::as_str),
            Some("support")
        );
        let forwarded = filled(request);
        let payload: Value =
            serde_json::from_str(forwarded["params"]["payloadJSON"].as_str().unwrap()).unwrap();
        let mut expected = sent;
        expected["message"] = message.into();
        assert_eq!(payload, expected);
    }
}

#[test]
fn text_that_the_gateway_would_drop_for_its_length_is_refused() {
    let rules = rules();
    let finish = |length: usize| {
        let payload = json!({"text": "😀".repeat(length)});
        let sent = frame(
            "node.event",
            json!({"event": "voice.transcript", "payload": payload}),
        );
        read(&sent, 4, &rules).unwrap().finish("AB")
    };
    assert!(finish(9_998).is_ok());
    assert_eq!(finish(9_999), Err(Refusal::TooLong { limit: 20_000 }));
}

#[test]
fn a_suffix_follows_the_words_that_the_gateway_keeps() {
    let rules = rules();
    let suffixed = |method: &str, params: Value| -> Value {
        let request = read(&frame(method, params), 4, &rules).unwrap();
        serde_json::from_str(&request.finish_with_suffix(" \"S\"").unwrap()).unwrap()
    };
    for (sent, forwarded) in [
        ("a\nb \n\t\n", "a\nb \"S\" \n\t\n"),
        ("C:\\n", "C:\\n \"S\""),
        ("a\\\n", "a\\ \"S\"\n"),
        ("/new a\nb", "/new a\nb \"S\""),
        ("/btw a\nb", "/btw a \"S\"\nb"),
        ("/skill:x", "/skill:x  \"S\""),
    ] {
        let frame = suffixed("chat.send", json!({"message": sent}));
        assert_eq!(frame["params"]["message"], forwarded);
    }
    let params = json!({"event": "voice.transcript", "payloadJSON": r#"{"text":"a\n"}"#});
    assert_eq!(
        suffixed("node.event", params)["params"]["payloadJSON"],
        r#"{"text":"a \"S\"\n"}"#
    );
}

#[test]
fn a_frames_own_traceparent_comes_before_a_headers() {
    let rules = rules();
    let params = json!({"message": "hi", "outboundHeaders": {"traceparent": "header"}});
    for (own, expected) in [(json!("own"), "own"), (Value::Null, "header")] {
        let sent = json!({"id": "1", "method": "agent", "params": params, "traceparent": own});
        let request = read(&sent.to_string(), 4, &rules).unwrap();
        let turn = request.turn().unwrap();
        assert_eq!(turn.traceparent.as_deref().unwrap(), expected);
    }
}
