//! What must hold for any input at all. Property tests and fuzz targets both call these, and each
//! panics if a property is broken.

use std::path::Path;
use std::sync::LazyLock;

use chrono::DateTime;
use regex::Regex;
use serde_json::Value;

use crate::broker::tools;
use crate::config::Config;
use crate::context::BlockRules;
use crate::context::segment::Text;
use crate::context::token::Grant;
use crate::json::{self, Node};
use crate::protocol::headers::Headers;
use crate::protocol::hello::Hello;
use crate::protocol::openai::{self, Endpoint};
use crate::protocol::reply::{self, Interest};
use crate::protocol::socket::{self, Socket};
use crate::scrub::{Scrubber, hide};
use crate::sources::safe;
use crate::websocket::{self, Opcode, Reader, Sender, Violation};

pub(crate) const BLOCK: &str =
    "<user-context>\n  user_id: a1\n  trust_tier: active\n  medium: webapp\n</user-context>";

/// A configuration with `more` after the two required settings.
pub(crate) fn config(more: &str) -> anyhow::Result<Config> {
    let text = format!("gateway.url = 'ws://127.0.0.1:1'\ndatabase.url = 'sqlite:app.db'\n{more}");
    Config::parse(&text, Path::new("proxy.toml"), &|_| None)
}

/// An oracle that shares nothing with the scrubber.
fn has_plain_tag(text: &str) -> bool {
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"(?i-u)<\s*/?\s*(user[-_]context|context[-_]segment)\s*/?>|<!--\s*ctx:provenance\s",
        )
        .unwrap()
    });
    TAG.is_match(text)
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

/// Scrubbing only deletes, leaves no tag, and has nothing to do a second time. So do its users.
pub fn scrubbing(text: &str) {
    if let Ok(scrubbed) = Scrubber::default().text(text) {
        assert!(
            !has_plain_tag(&scrubbed.text),
            "a tag is left in {:?}",
            scrubbed.text
        );
        assert_eq!(Scrubber::default().text(&scrubbed.text).unwrap().removed, 0);
        let mut original = text.chars();
        assert!(
            scrubbed
                .text
                .chars()
                .all(|kept| original.any(|letter| letter == kept))
        );
    }
    let segment = Text::masked(text, &Scrubber::default()).within(64);
    assert!(segment.length() <= 64 && !has_plain_tag(&segment.into_string()));
    static RULES: LazyLock<BlockRules> = LazyLock::new(BlockRules::default);
    if let Ok(Some(style)) = RULES.style.check(text, "Pat Example") {
        assert!(!style.as_str().contains(['\n', '\r']) && !has_plain_tag(style.as_str()));
    }
}

/// Reading by spans agrees with a plain parse, and so does splicing.
pub fn splicing(source: &str) {
    fn agrees(node: Node<'_>, value: &Value) {
        match value {
            Value::String(text) => assert_eq!(node.text().unwrap(), *text),
            Value::Array(items) => {
                assert_eq!(node.items().count(), items.len());
                node.items()
                    .zip(items)
                    .for_each(|(node, item)| agrees(node, item));
            }
            Value::Object(members) => members
                .iter()
                .for_each(|(key, value)| agrees(node.get(key).unwrap(), value)),
            _ => assert_eq!(serde_json::from_str::<Value>(node.raw()).unwrap(), *value),
        }
    }
    let skimmed = json::skim(source);
    crate::work::assert_linear(source.len(), 4, || skimmed.walk().count());
    assert!(
        skimmed.walk().count() + skimmed.members().count() + skimmed.items().count()
            <= 2 * source.len()
    );
    let Ok(mut value) = serde_json::from_str::<Value>(source) else {
        return;
    };
    let node = json::parse(source).unwrap();
    agrees(node, &value);
    if let Some(members) = value.as_object_mut() {
        members.remove("a");
        assert_eq!(
            serde_json::from_str::<Value>(&json::splice(source, node.without("a")).unwrap())
                .unwrap(),
            value
        );
    }
}

/// Whatever a client sends, what is forwarded is JSON whose only tags are the proxy's.
pub fn requests(source: &str) {
    static CONFIG: LazyLock<Config> = LazyLock::new(|| {
        config("gateway.outbound_headers = 'remove'\ngateway.verbatim_methods = []").unwrap()
    });
    let rules = &CONFIG.requests;
    let on_sockets = [3, 4].map(|protocol| {
        let (call, request) = socket::read(
            source.into(),
            &Socket {
                hello: Hello {
                    protocol,
                    ..Hello::default()
                },
                ..Socket::default()
            },
            rules,
        );
        request
            .inspect_err(|refusal| assert!(json::parse(&refusal.to_frame(&call.raw_id)).is_some()))
    });
    let over_http = ["/v1/chat/completions", "/v1/responses"].map(|path| {
        openai::read(
            source.into(),
            Endpoint::at(path),
            &Headers::default(),
            rules,
        )
    });
    for request in on_sockets.into_iter().chain(over_http).flatten() {
        let is_turn = request.turn.is_some();
        let forwarded = request.finish(&["@BLOCK@".into()]).unwrap();
        assert!(json::parse(&forwarded).is_some(), "not JSON: {forwarded}");
        if let Ok(value) = serde_json::from_str::<Value>(&forwarded) {
            let strings = strings(&value);
            assert!(
                !strings.iter().any(|text| has_plain_tag(text)),
                "a tag is left in {forwarded}"
            );
            assert!(
                !is_turn || strings.iter().any(|text| text.contains("@BLOCK@")),
                "no block in {forwarded}"
            );
        }
    }
}

/// Hiding keeps JSON whole, and gives back exactly what the user typed.
pub fn hiding(bytes: &[u8]) {
    let is_json = |bytes: &[u8]| str::from_utf8(bytes).ok().and_then(json::parse).is_some();
    reply::read(
        bytes,
        &Interest {
            run_endings: true,
            compactions: true,
        },
    );
    if let Some(hidden) = hide::for_client(bytes, true) {
        assert!(!is_json(bytes) || is_json(&hidden));
    }
    let text = String::from_utf8_lossy(bytes);
    let Ok(typed) = Scrubber::default().text(&text) else {
        return;
    };
    // `<con…` right after a block is taken for a segment that was cut short.
    let passes_for_a_cut = typed.text.starts_with("<c") && typed.text.ends_with(['.', '…']);
    if !typed.text.contains(crate::markup::TOKEN_PREFIX) && !passes_for_a_cut {
        let stored =
            serde_json::json!({"role": "user", "content": format!("{BLOCK}\n\n{}", typed.text)})
                .to_string();
        let shown: Value =
            serde_json::from_slice(&hide::for_client(stored.as_bytes(), true).unwrap()).unwrap();
        assert_eq!(shown["content"], *typed.text);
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
    // These two would read whatever file the input names.
    if !text.contains("file:") && !text.contains("style_words") {
        config(&text).ok();
    }
    safe::decode(&text);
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
    if let Some((tool, arguments)) = text.split_once(' ') {
        tools::operation(tool, serde_json::from_str(arguments).unwrap_or_default()).ok();
    }
}

/// Runs a property on 2,000 inputs, the same ones every time.
#[cfg(test)]
pub(crate) fn for_all<S: proptest::strategy::Strategy>(inputs: S, property: impl Fn(S::Value)) {
    use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
    let config = Config {
        cases: 2000,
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
    use proptest::prelude::*;
    #[rustfmt::skip]
    const PIECES: &[&str] = &[
        "<", ">", "/", "-", "_", " ", "\n", "user", "context", "segment", "<user-", "context>", "<user-context>",
        "</user-context>", "<context-segment>", "</context-segment>", "<!--", " ctx:provenance ", "-->", "&lt;", "&l", "t;",
        "\u{200b}", "\u{1}", "＜", "е", " /status ", "\"", "\\", "x", "é", "👩‍💻", "…", "...", "/new ", "[", "]",
    ];
    prop::collection::vec(prop::sample::select(PIECES), 0..24).prop_map(|pieces| pieces.concat())
}
