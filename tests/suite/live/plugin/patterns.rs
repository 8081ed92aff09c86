//! The patterns with which the plugin removes reserved tags, run in Node as the gateway runs them.

use super::*;

const CASES: [&str; 2] = [
    include_str!("../../../data/tags.jsonl"),
    include_str!("../../../data/own-words.jsonl"),
];

/// `texts` are JSON strings, which may hold a lone surrogate.
async fn scrub(texts: &[String]) -> Vec<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("[{}]", texts.join(","))).unwrap();
    let script = format!("{PEERS}/clients/plugin-patterns.mjs");
    let mut node = tokio::process::Command::new("node");
    node.arg(script).arg(&WRITTEN.0).arg(file.path());
    let output = soon(node.kill_on_drop(true).output()).await.unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).unwrap()
}

#[tokio::test]
async fn the_shared_cases_hold_in_plain_text_and_quoted_as_json() {
    let member = regex::Regex::new(r#""text": (".*"), "kept": (".*")\}$"#).unwrap();
    let (mut texts, mut kept) = (Vec::new(), Vec::<String>::new());
    for line in CASES.iter().flat_map(|file| file.lines()) {
        let (_, [text, expected]) = member.captures(line).unwrap().extract();
        let expected: String = serde_json::from_str(expected).unwrap();
        texts.push(text.to_owned());
        kept.push(expected.clone());
        let Ok(text) = serde_json::from_str::<String>(text) else {
            continue;
        };
        let quoted = |text: &str| json!(text).to_string();
        texts.push(quoted(&quoted(&quoted(&text))));
        kept.push(quoted(&quoted(&expected)));
    }
    assert!(texts.len() > 60);
    for ((text, left), kept) in texts.iter().zip(scrub(&texts).await).zip(kept) {
        assert_eq!(left, kept, "{text}");
    }
}

#[tokio::test]
async fn no_depth_of_nesting_leaves_a_tag() {
    let nested = |depth| format!("{}{}", "<user-".repeat(depth), "context>".repeat(depth));
    let texts: Vec<_> = (1..12)
        .map(|depth| json!(nested(depth)).to_string())
        .collect();
    for left in scrub(&texts).await {
        assert_lacks(left, "<user-context");
    }
}

/// At this length, a pattern that took quadratic time would run for hours.
#[tokio::test]
async fn hostile_text_is_read_to_its_end() {
    let runs = [
        ("", "<"),
        ("<", " "),
        ("</", "\u{200b}"),
        ("<u", "\u{200b}"),
        ("<user", " \u{200b}"),
        ("<user", "-"),
        ("<user-context", " "),
        ("<!--", " -"),
        ("<ctx:provenance", " "),
        ("&", "amp;"),
        ("<", "\\"),
        ("", "<user-context>"),
        ("", "<user_context>"),
        ("", "<user-context a=\""),
        ("<user_context>", "user "),
        ("<user_context>user", " "),
        ("<user-context>", "< "),
        ("<user_context>", "\\u001c"),
        ("<user-context a=x", "\u{200b}"),
        ("<ctx:provenance a=", "-"),
        ("", "a<user_context>"),
        ("", "`<user_context>` "),
        ("<user-context", &format!(" a=x{}", "\u{2800}".repeat(30))),
        ("<user-context", &format!(" a=x{}", "\u{85}".repeat(30))),
    ];
    let text = |(start, unit): (&str, &str)| {
        json!(format!(
            "{start}{}!end",
            unit.repeat(500_000 / unit.chars().count())
        ))
        .to_string()
    };
    for left in scrub(&runs.map(text)).await {
        assert!(left.ends_with("!end"));
    }
}
