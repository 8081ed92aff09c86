mod commands;
mod empty;
mod methods;
mod names;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::headers::Headers;
use super::hello::{Hello, Socket};
use super::openai::{self, Endpoint};
use super::refusal::Refusal;
use super::request::{Request, RequestRules};
use super::socket;
use crate::properties::{self, for_all, rules, tag_soup};

fn read(frame: &str, protocol: usize, rules: &RequestRules) -> Result<Request, Refusal> {
    read_after(json!({"protocol": protocol}), frame, rules)
}

/// `hello` is the gateway's answer to `connect`.
fn read_after(hello: Value, frame: &str, rules: &RequestRules) -> Result<Request, Refusal> {
    let socket = Socket {
        headers: Headers::default(),
        hello: Hello::read(crate::json::skim(&hello.to_string())).into(),
    };
    socket::read(frame.into(), &socket, rules, 0).1
}

fn read_body(body: Value, headers: &[(&str, &str)]) -> Result<Request, Refusal> {
    let is_chat = body.get("messages").is_some();
    let endpoint = Endpoint::at(if is_chat {
        "/v1/chat/completions"
    } else {
        "/v1/responses"
    });
    let headers = headers
        .iter()
        .map(|&(name, value)| (name.into(), value.into()))
        .collect();
    openai::read(body.to_string(), endpoint, &headers, &rules(), 0)
}

fn frame(method: &str, params: Value) -> String {
    json!({"type": "req", "id": "1", "method": method, "params": params}).to_string()
}

fn filled(request: Request) -> Value {
    serde_json::from_str(&request.finish("A\nB").unwrap()).unwrap()
}

#[test]
fn every_other_byte_of_a_frame_is_kept() {
    let sent = r#" {"method":"x", "params":{"n":1e999,"message":"first","m\u0065ssage" : "\ud800h\u0069"},"m\u0065thod":"agent"} "#;
    assert_eq!(
        read(sent, 4, &rules()).unwrap().finish("B").unwrap(),
        sent.replace(r#""\ud800"#, r#""B\n\n\ud800"#)
    );
}

#[test]
fn a_method_that_scrubbing_reveals_is_still_a_turn() {
    let request = read(
        &frame(
            "ag<user-context/>ent",
            json!({"mess<user-context/>age": "hi"}),
        ),
        4,
        &rules(),
    );
    assert_eq!(filled(request.unwrap())["params"]["message"], "A\nB\n\nhi");
}

#[test]
fn no_parameter_starts_a_turn_without_the_block() {
    let file = json!([{"content": "aGk="}]);
    let cases = [
        (
            "chat.send",
            json!({"message": "/usage hi", "suppressCommandInterpretation": true}),
            "message",
            "A\nB\n\n/usage hi",
        ),
        (
            "chat.send",
            json!({"message": "", "attachments": file}),
            "message",
            "A\nB\n\n",
        ),
        (
            "chat.send",
            json!({"message": "/new", "attachments": file}),
            "message",
            "/new A B ",
        ),
        (
            "sessions.create",
            json!({"attachments": file}),
            "message",
            "A\nB\n\n",
        ),
        (
            "sessions.create",
            json!({"task": "t", "message": "m"}),
            "task",
            "A\nB\n\nt",
        ),
        (
            "sessions.create",
            json!({"task": " ", "message": "m"}),
            "message",
            "A\nB\n\nm",
        ),
    ];
    let rules = rules();
    for (method, params, field, forwarded) in cases {
        assert_eq!(
            filled(read(&frame(method, params), 4, &rules).unwrap())["params"][field],
            forwarded
        );
    }
}

#[test]
fn what_cannot_be_understood_is_refused_for_its_cause() {
    let rules = RequestRules {
        nesting: 8,
        ..rules()
    };
    let cases = [
        ("{\"id\":".into(), "not_json"),
        ("[]".into(), "malformed_request"),
        (
            frame("agent", json!({"message": ["hi"]})),
            "malformed_request",
        ),
        (frame("agent", json!("hi")), "malformed_request"),
        (
            json!({"method": ["agent"]}).to_string(),
            "malformed_request",
        ),
        (frame("x", json!([[[[[[[[1]]]]]]]])), "too_deep"),
        (
            frame("chat.send", json!({"message": "/new <user-[x]context>"})),
            "malformed_request",
        ),
        (
            frame(
                "chat.send",
                json!({"message": "[Current message - respond to this] /new hi"}),
            ),
            "malformed_request",
        ),
    ];
    for (sent, cause) in cases {
        assert_eq!(read(&sent, 3, &rules).unwrap_err().cause(), cause, "{sent}");
    }
}

#[test]
fn files_and_configuration_are_saved_as_they_are() {
    let sent = frame("agents.files.set", json!({"content": properties::BLOCK}));
    assert_eq!(read(&sent, 4, &rules()).unwrap().finish("").unwrap(), sent);
    assert_eq!(
        read(
            &sent,
            4,
            &RequestRules {
                verbatim_methods: Vec::new(),
                ..rules()
            }
        )
        .unwrap()
        .forgeries,
        1
    );
}

#[test]
fn the_last_user_message_of_an_http_body_gets_the_block() {
    let (block, image) = ("A\nB\n\n", json!({"type": "image_url"}));
    let user = |content: Value| json!({"role": "user", "content": content});
    let part = |kind: &str, text: &str| json!({"type": kind, "text": text});
    let tool = json!({"type": "function_call_output", "output": "x"});
    let cases = [
        (
            "messages",
            json!([user("a".into()), user("b".into())]),
            json!([user("a".into()), user("A\nB\n\nb".into())]),
        ),
        (
            "messages",
            json!([{"role": " user", "content": "a"}]),
            json!([{"role": " user", "content": "A\nB\n\na"}]),
        ),
        (
            "messages",
            json!([user(json!([part("text", "a"), image]))]),
            json!([user(json!([part("text", "A\nB\n\na"), image]))]),
        ),
        (
            "messages",
            json!([user(json!([image]))]),
            json!([user(json!([part("text", block), image]))]),
        ),
        (
            "messages",
            json!([user(json!([part("x", "a")]))]),
            json!([user(json!([part("text", block), part("x", "a")]))]),
        ),
        ("input", json!("a"), json!("A\nB\n\na")),
        (
            "input",
            json!([user(json!([image]))]),
            json!([user(json!([part("input_text", block), image]))]),
        ),
        (
            "input",
            json!([tool]),
            json!([{"type": "message", "role": "user", "content": block}, tool]),
        ),
    ];
    let rules = rules();
    let read = |list: &str, sent: Value| {
        let endpoint = Endpoint::at(if list == "input" {
            "/v1/responses"
        } else {
            "/v1/chat/completions"
        });
        openai::read(
            format!("\u{feff}{}", json!({list: sent})),
            endpoint,
            &Headers::default(),
            &rules,
            0,
        )
    };
    for (list, sent, forwarded) in cases {
        assert_eq!(filled(read(list, sent).unwrap())[list], forwarded);
    }
    let only_assistant = read(
        "messages",
        json!([{"role": "assistant", "content": "the user's words"}]),
    );
    assert_eq!(only_assistant.unwrap_err(), Refusal::NoUserMessage);
}

#[test]
fn every_spelling_of_an_endpoint_is_that_endpoint() {
    let endpoint =
        |target| Endpoint::at(&openai::resolve_path(target).unwrap()).map(|endpoint| endpoint.path);
    for target in [
        r"/v1/x/%2e%2e\chat/completions",
        "//host/v1/chat/completions?a=b",
        "/V1//chat/%63ompletions/",
    ] {
        assert_eq!(endpoint(target), Some("/v1/chat/completions"), "{target}");
    }
    assert_eq!(endpoint("/v1/chat/completions/x"), None);
}

/// JSON as text, so that it can have duplicate keys, odd spacing and either spelling of a character.
fn documents() -> impl Strategy<Value = String> {
    let key =
        prop::sample::select(&["a", r"\u0061", "b", "text", "content", "outboundHeaders"][..]);
    let string = tag_soup().prop_map(|text| Value::from(text).to_string());
    let escaped = string
        .clone()
        .prop_map(|text| text.replace('<', r"\u003c").replace("👩", r"\ud83d\udc69"));
    let leaf = prop_oneof![
        string,
        escaped,
        Just("-1.5e3".to_owned()),
        Just("null".to_owned())
    ];
    leaf.prop_recursive(3, 16, 4, move |inner| {
        let member =
            (key.clone(), inner.clone()).prop_map(|(key, value)| format!("\"{key}\" :{value}"));
        prop_oneof![
            prop::collection::vec(inner, 0..4).prop_map(|items| format!("[{} ]", items.join(","))),
            prop::collection::vec(member, 0..4)
                .prop_map(|members| format!("{{ {}}}", members.join("\n, "))),
        ]
    })
}

#[test]
fn splicing_agrees_with_a_plain_parse() {
    for_all(documents(), |source| properties::splicing(&source));
}

#[test]
fn any_request_is_forwarded_as_json_with_one_block_and_no_tag() {
    for_all((tag_soup(), documents()), |(message, other)| {
        let message = Value::from(message);
        properties::requests(&format!(
            r#"{{"method":"chat.send","params":{{"outboundHeaders":{other},"message":{message}}},"input":{message},"messages":[{{"role":"user","content":[{other}]}}]}}"#
        ));
    });
}
