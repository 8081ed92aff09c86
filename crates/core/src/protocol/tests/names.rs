use super::*;
use crate::run::session_key::SessionKeyPattern;
use crate::run::{AgentId, SessionKey};

#[test]
fn a_key_that_the_gateway_made_names_no_account() {
    const DOCUMENTED: &str = "agent:*:{account}:*";
    #[rustfmt::skip]
    let cases = [
        (DOCUMENTED, "agent:main:dashboard:b9793034-6abe-4d08-a56a-50ef6fe034e7", None),
        (DOCUMENTED, " Agent:main:SubAgent:1", None),
        (DOCUMENTED, "agent:main:cron:job:run:1", None),
        (DOCUMENTED, "agent:main:openai-user:pat", None),
        (DOCUMENTED, "agent:main:main:thread:1", None),
        (DOCUMENTED, "agent:main:telegram:group:-100", None),
        (DOCUMENTED, "agent:main:slack:work:direct:u1", None),
        ("agent:*:*:{account}", "agent:main:dashboard:1", None),
        ("{account}:*", "cron:job", None),
        (DOCUMENTED, "agent:main:user_7QkRtZb:dashboard", Some("user_7QkRtZb")),
        (DOCUMENTED, "B:t", Some("B")),
        ("{account}:*", "agent:main:B:t", Some("B")),
        (DOCUMENTED, "agent:main:dashboards:1", Some("dashboards")),
        (DOCUMENTED, "agent:main:a1:group:5", Some("a1")),
        ("agent:*:*:{account}", "agent:main:telegram:a1", Some("a1")),
        ("agent:*:openai-user:{account}", "agent:main:openai-user:a1", Some("a1")),
        ("agent:*:telegram:direct:{account}", "agent:main:telegram:direct:7", Some("7")),
    ];
    for (pattern, key, account) in cases {
        assert_eq!(
            SessionKeyPattern::new(pattern)
                .unwrap()
                .account(&SessionKey::parse(key).unwrap())
                .as_deref(),
            account,
            "{key}"
        );
    }
}

#[test]
fn a_socket_turn_that_names_no_agent_is_the_gateways_defaults() {
    let rules = rules();
    let hello =
        json!({"protocol": 4, "snapshot": {"sessionDefaults": {"defaultAgentId": "support"}}});
    for (mut params, agent) in [
        (json!({}), "support"),
        (json!({"sessionKey": "thread", "agentId": " "}), "support"),
        (
            json!({"sessionKey": "thread", "agentId": "Help Desk"}),
            "help-desk",
        ),
        (json!({"sessionKey": "AGENT:Main:thread"}), "main"),
    ] {
        params["message"] = "hi".into();
        let request = read_after(hello.clone(), &frame("agent", params), &rules);
        assert_eq!(request.unwrap().agent.unwrap().as_str(), agent);
    }
}

#[test]
fn an_http_turn_names_its_agent_as_the_gateway_reads_it() {
    let (id, short) = (("x-openclaw-agent-id", "a"), ("x-openclaw-agent", "B"));
    let cases: [(&str, &[_], &str); 7] = [
        ("openclaw", &[], "none"),
        (" OpenClaw/Default", &[], "none"),
        ("OPENCLAW/Sales", &[], "sales"),
        ("Agent:default", &[], "default"),
        ("openclaw/sales", &[short], "b"),
        ("openclaw/sales", &[short, id], "a"),
        (
            "openclaw",
            &[id, ("x-openclaw-session-key", "agent:c:1")],
            "c",
        ),
    ];
    for (model, headers, agent) in cases {
        let request = read_body(json!({"model": model, "input": "hi"}), headers);
        let named = request.unwrap().agent;
        assert_eq!(
            named.as_ref().map_or("none", AgentId::as_str),
            agent,
            "{model}"
        );
    }
}

#[test]
fn a_name_that_would_be_copied_and_kept_has_a_limit() {
    let rules = rules();
    for (method, name) in [
        ("agent", "sessionKey"),
        ("agent", "agentId"),
        ("agent", "idempotencyKey"),
        ("sessions.reset", "key"),
    ] {
        let with = |length| frame(method, json!({"message": "hi", name: "x".repeat(length)}));
        assert!(read(&with(4000), 4, &rules).is_ok());
        assert_eq!(
            read(&with(5000), 4, &rules).unwrap_err().cause(),
            "malformed_request"
        );
    }
}

#[test]
fn what_would_be_taken_out_may_be_repeated_only_so_often() {
    let mut with_jwt = rules();
    with_jwt.caller.token_header = Some("x-token".into());
    let with = |copies: usize| {
        let members = r#""outboundHeaders":{"x-token":"t"},"a":0,"#.repeat(copies);
        format!(r#"{{"method":"sessions.patch","params":{{{members}"b":0}}}}"#)
    };
    let forwarded = read(&with(64), 4, &with_jwt).unwrap().finish("").unwrap();
    assert!(!forwarded.contains("x-token"));
    let refusal = read(&with(65), 4, &with_jwt).unwrap_err();
    assert_eq!(refusal.cause(), "malformed_request");

    let removed = |copies| crate::protocol::headers::without_outbound(with(copies).into(), true);
    assert!(
        !String::from_utf8(removed(64).unwrap())
            .unwrap()
            .contains("x-token")
    );
    assert_eq!(removed(65).unwrap_err().cause(), "malformed_request");
}
