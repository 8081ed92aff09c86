//! What must hold for any input at all. Property tests and fuzz targets both call these, and each
//! panics if a property is broken.

mod hiding;
mod masking;
mod scrubbing;
mod splicing;

use std::sync::LazyLock;

use chrono::DateTime;
pub use hiding::hiding;
pub use masking::masking;
use scrubbing::has_forgery;
pub use scrubbing::scrubbing;
use serde_json::Value;
pub use splicing::splicing;

use crate::block::Medium;
use crate::json;
use crate::protocol::caller::CallerRules;
use crate::protocol::commands::{Commands, ExtraCommands};
use crate::protocol::headers::Headers;
use crate::protocol::hello::{Hello, Socket};
use crate::protocol::openai::{self, Endpoint};
use crate::protocol::request::RequestRules;
use crate::protocol::{methods, socket};
use crate::run::token::Grant;
use crate::scrub::Scrubber;
use crate::websocket::{self, Opcode, Reader, Sender, Violation};

pub const BLOCK: &str =
    "<user-context>\n  user_id: a1\n  trust_tier: active\n  medium: webapp\n</user-context>";

/// Rules with every limit at its default, and no way to name a caller.
pub(crate) fn rules() -> RequestRules {
    RequestRules {
        caller: CallerRules::default(),
        commands: crate::fixed(Commands::new(&ExtraCommands::default())),
        scrubber: Scrubber::default(),
        verbatim_methods: methods::VERBATIM.map(String::from).into(),
        user_methods: Vec::new(),
        nesting: 256,
        counts_turns: false,
        socket_medium: Medium::Webapp,
        http_medium: Medium::Api,
    }
}

/// Whether a plain parse shows a turn. It knows only the simplest forms, and shares no code with the
/// reader that it checks.
fn is_plainly_a_turn(source: &str, path: Option<&str>) -> bool {
    let request: Value = serde_json::from_str(source).unwrap_or_default();
    let words = match path {
        None if request["method"] == "agent" || request["method"] == "chat.send" => {
            &request["params"]["message"]
        }
        Some("/v1/responses") => &request["input"],
        Some(_) if request["messages"][0]["role"] == "user" => &request["messages"][0]["content"],
        _ => return false,
    };
    // No command or stop phrase starts so, and scrubbing leaves the first letter.
    words.as_str().is_some_and(|words| words.starts_with('x'))
}

fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(members) => members
            .iter()
            .flat_map(|(key, value)| strings(value).into_iter().chain([&**key]))
            .collect(),
        _ => Vec::new(),
    }
}

/// Whatever a client sends, what is forwarded is JSON whose only tags are the proxy's.
pub fn requests(source: &str) {
    static RULES: LazyLock<RequestRules> = LazyLock::new(|| RequestRules {
        verbatim_methods: Vec::new(),
        ..rules()
    });
    let rules = &*RULES;
    let on_sockets = [3, 4].map(|protocol| {
        let (call, request) = socket::read(
            source.into(),
            &Socket {
                hello: Hello {
                    protocol,
                    ..Hello::default()
                }
                .into(),
                ..Socket::default()
            },
            rules,
            0,
        );
        if let Err(refusal) = &request {
            assert!(json::parse(&refusal.to_frame(&call.raw_id)).is_some());
        }
        (None, request)
    });
    let over_http = ["/v1/chat/completions", "/v1/responses"].map(|path| {
        let request = openai::read(
            source.into(),
            Endpoint::at(path),
            &Headers::default(),
            rules,
            0,
        );
        (Some(path), request)
    });
    for (path, request) in on_sockets.into_iter().chain(over_http) {
        let Ok(mut request) = request else { continue };
        request.is_disarmed = source.len().is_multiple_of(2);
        let is_turn = is_plainly_a_turn(source, path) || request.turn().is_some();
        let forwarded = request.finish("@BLOCK@").unwrap();
        assert!(json::parse(&forwarded).is_some(), "not JSON: {forwarded}");
        if let Ok(value) = serde_json::from_str::<Value>(&forwarded) {
            let strings = strings(&value);
            assert!(
                !strings.iter().any(|text| has_forgery(text)),
                "a tag is left in {forwarded}"
            );
            assert!(
                !is_turn || strings.iter().any(|text| text.contains("@BLOCK@")),
                "no block in {forwarded}"
            );
        }
    }
}

/// How a stream is cut into reads makes no difference, and what is read can be written and read again.
pub fn framing(bytes: &[u8]) {
    type Read = (Vec<(Opcode, Vec<u8>)>, Option<Violation>);
    fn read(bytes: &[u8], sender: Sender, step: usize) -> Read {
        let (mut reader, mut messages) = (Reader::new(sender), Vec::new());
        for chunk in bytes.chunks(step) {
            reader.feed(chunk);
            loop {
                match reader.next(1000) {
                    Ok(Some(message)) => {
                        messages.push((message.opcode, message.payload.into_owned()))
                    }
                    Ok(None) => break,
                    Err(violation) => return (messages, Some(violation)),
                }
            }
        }
        (messages, None)
    }
    for sender in [Sender::Client, Sender::Server] {
        let whole = read(bytes, sender, usize::MAX);
        assert_eq!(read(bytes, sender, 1), whole);
        assert_eq!(read(bytes, sender, 7), whole);
        let mut written = Vec::new();
        whole
            .0
            .iter()
            .for_each(|(opcode, payload)| websocket::write(&mut written, sender, *opcode, payload));
        assert_eq!(read(&written, sender, usize::MAX), (whole.0, None));
    }
}

/// The small parsers answer anything without a panic, and no token verifies by chance.
pub fn small_parsers(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    openai::resolve_path(&text).as_deref().map(Endpoint::at);
    let secret = "a secret that the input does not know";
    assert!(Grant::verify(&text, [secret].into_iter(), DateTime::UNIX_EPOCH).is_err());
    if let Some(grant) = Grant::unpack(bytes).filter(|grant| grant.expires > DateTime::UNIX_EPOCH) {
        assert_eq!(
            Grant::verify(
                &grant.sign(secret),
                [secret].into_iter(),
                DateTime::UNIX_EPOCH
            ),
            Ok(grant)
        );
    }
}

/// Runs a property on 2,000 inputs, the same ones every time.
pub fn for_all<S: proptest::strategy::Strategy>(inputs: S, property: impl Fn(S::Value)) {
    for_some(2000, inputs, property);
}

/// The same on fewer inputs, for those that are large.
pub fn for_some<S: proptest::strategy::Strategy>(
    cases: u32,
    inputs: S,
    property: impl Fn(S::Value),
) {
    use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
    let config = Config {
        cases,
        failure_persistence: None,
        ..Config::default()
    };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let checked = runner.run(&inputs, |input| {
        property(input);
        Ok(())
    });
    checked.unwrap();
}

/// Text made of the pieces of tags, and of what can stand between them.
#[cfg(test)]
pub(crate) fn tag_soup() -> impl proptest::strategy::Strategy<Value = String> + Clone {
    soup(0..24)
}

#[cfg(test)]
fn soup(
    pieces: std::ops::Range<usize>,
) -> impl proptest::strategy::Strategy<Value = String> + Clone {
    use proptest::prelude::*;
    #[rustfmt::skip]
    const PIECES: &[&str] = &[
        "<", ">", "/", "-", "_", " ", "\n", "user", "context", "segment", "<user-", "context>", "<user-context>",
        "</user-context>", "<context-segment>", "</context-segment>", "<!--", " ctx:provenance ", "-->", "&lt;", "&l", "t;",
        "\u{200b}", "\u{1}", "＜", "е", " /status ", "\"", "\\", "x", "é", "👩‍💻", "…", "...", "/new ", "[", "]",
        "<user_context>", "</user_context>", "trust_tier", ":", "=", "`", "(", "<c", "ж",
    ];
    prop::collection::vec(prop::sample::select(PIECES), pieces).prop_map(|pieces| pieces.concat())
}

/// Soup in which two stretches are repeated, as it takes to show work that grows too fast.
#[cfg(test)]
pub(crate) fn pumped_soup() -> impl proptest::strategy::Strategy<Value = String> {
    use proptest::prelude::*;
    let stretch = || soup(0..4);
    let stretches = [stretch(), stretch(), stretch(), stretch(), stretch()];
    stretches.prop_map(|[a, b, c, d, e]| [a, b.repeat(100), c, d.repeat(100), e].concat())
}
