use serde_json::{Value, json};

use crate::properties::{self, BLOCK, for_all, for_some, pumped_soup, tag_soup};
use crate::{hide, json};

fn shown(value: Value) -> Value {
    let source = value.to_string();
    serde_json::from_slice(
        hide::for_client(source.as_bytes(), true)
            .as_deref()
            .unwrap_or(source.as_bytes()),
    )
    .unwrap()
}

#[test]
fn every_form_of_the_block_is_hidden() {
    let line = BLOCK.split_whitespace().collect::<Vec<_>>().join(" ");
    let segment =
        "<context-segment>\n<!-- ctx:provenance source=\"a\" -->\nrules\n</context-segment>";
    let cases = [
        (format!("{BLOCK}\n\n  hi\n"), "  hi\n"),
        (format!("{BLOCK}\n\n{segment}\n\n{segment}\n\nhi"), "hi"),
        (format!("{line} hi"), "hi"),
        (
            format!("[Fri 2026-12-25 05:29 UTC] {BLOCK}\n\nhi"),
            "[Fri 2026-12-25 05:29 UTC] hi",
        ),
        (format!("/new {line} hi"), "/new hi"),
        (
            format!("request: {}", json!(format!("{BLOCK}\n\nhi"))),
            "request: \"hi\"",
        ),
        (format!("User: a\nUser: {BLOCK}\n\nb"), "User: a\nUser: b"),
        (format!("{line} the first wo…"), "the first wo…"),
        (format!("{BLOCK}\n\n..."), "..."),
        (format!("{line} <context-segment…"), ""),
        (format!("{BLOCK}\n\n<con…"), "<con…"),
        (format!("/pair status {line}"), "/pair status"),
        (format!("mock/m2 hi\n\n{BLOCK}\n\n{segment}"), "mock/m2 hi"),
        ("hi there <user-context> us…".into(), "hi there"),
        (format!("/acp steer now {line} hi"), "/acp steer now hi"),
        (
            "[Fri 2026-12-25 05:29 UTC] <user-context> user_id: 7f3a…".into(),
            "",
        ),
        (
            "… trust_tier: active\n  medium: webapp\n</user-context>\n\nhi there".into(),
            "hi there",
        ),
        ("… rules\n</context-segment>\n\nhi there".into(), "hi there"),
    ];
    for (stored, typed) in cases {
        assert_eq!(
            shown(json!({"text": stored})),
            json!({"text": typed}),
            "{stored}"
        );
    }
    for length in 4..BLOCK.len() {
        assert_eq!(
            shown(json!([format!("{}...", &BLOCK[..length])])),
            json!([""]),
            "cut at {length}"
        );
    }
}

#[test]
fn a_title_is_remade_from_the_prompt_beside_it() {
    let task = json!({"title": "<user-context> user_id: a…", "prompt": format!("{BLOCK}\n\nfix the\nbuild")});
    assert_eq!(
        shown(task),
        json!({"title": "fix the build", "prompt": "fix the\nbuild"})
    );
}

#[test]
fn a_goal_is_reported_without_its_block() {
    let report = |text: String| json!({"role": "assistant", "content": [{"text": text}]});
    for start in ["Goal\nStatus: active\nObjective: ", "Goal paused: "] {
        assert_eq!(
            shown(report(format!("{start}{BLOCK}\n\nship"))),
            report(format!("{start}ship"))
        );
    }
}

#[test]
fn the_agents_words_and_operators_files_are_left_alone() {
    let untouched = [
        json!({"content": [{"text": BLOCK}], "role": "assistant"}),
        json!({"result": {"payloads": [{"text": BLOCK}]}}),
        json!({"lastMessagePreview": "<user-context> is a tag that the proxy adds…"}),
        json!({"lastMessagePreview": "It starts with <user-context> user_id: and then your id. Anything else?"}),
        json!({"file": {"name": "SOUL.md", "content": BLOCK}}),
    ];
    for value in untouched {
        assert_eq!(
            hide::for_client(value.to_string().as_bytes(), true),
            None,
            "{value}"
        );
    }
}

#[test]
fn a_frame_with_a_lone_surrogate_keeps_it() {
    let frame = format!(r#"{{"content":"{}\n\n\ud800hi"}}"#, json::escape(BLOCK));
    assert_eq!(
        hide::for_client(frame.as_bytes(), true).unwrap(),
        br#"{"content":"\ud800hi"}"#
    );
}

#[test]
fn a_token_is_masked_even_in_a_delta_and_with_hiding_off() {
    let delta = |token: &str| {
        format!(
            r#"{{"type":"event","event":"chat","payload":{{"state":"delta","text":"use {token}."}}}}"#
        )
    };
    for hide in [true, false] {
        let masked = hide::for_client(
            delta(&format!("ctxp_{}", "Ab-_".repeat(15))).as_bytes(),
            hide,
        );
        assert_eq!(masked.unwrap(), delta("ctxp_masked").as_bytes());
    }
}

#[test]
fn the_end_of_an_escape_does_not_start_a_token() {
    let tail = format!("txp_{}", "A".repeat(24));
    for escape in [r"\u001c", r"\u00ec", r"\\\u001c"] {
        assert_eq!(
            hide::for_client(format!(r#""{escape}{tail}""#).as_bytes(), true),
            None,
            "{escape}"
        );
    }
    for before in [r"\u001c", r"\u001ctxp_", r"\\u001", r"\n"] {
        let masked = hide::for_client(format!(r#""{before}c{tail}""#).as_bytes(), true).unwrap();
        assert_eq!(
            String::from_utf8(masked).unwrap(),
            format!(r#""{before}ctxp_masked""#)
        );
    }
}

#[test]
fn no_recorded_frame_shows_the_block_after_hiding() {
    let frames = include_str!("../../../../tests/data/leaks.jsonl").lines();
    assert!(frames.clone().count() > 15);
    for frame in frames {
        let hidden = String::from_utf8(hide::for_client(frame.as_bytes(), true).unwrap()).unwrap();
        assert!(
            !hidden.contains("<user-")
                && !hidden.contains("7f3a")
                && json::parse(&hidden).is_some(),
            "{hidden}"
        );
    }
}

#[test]
fn hiding_gives_back_what_was_typed() {
    for_all(tag_soup(), |text| properties::hiding(text.as_bytes()));
}

#[test]
fn hiding_takes_linear_time() {
    for_some(300, pumped_soup(), |text| {
        properties::hiding(text.as_bytes())
    });
    for piece in [
        "<user-context>user_id:",
        "<context-segment> ",
        "… medium: a",
        "<use",
    ] {
        properties::hiding(piece.repeat(2000).as_bytes());
    }
    // A key that is costly to decode: it has an escape, and each bad byte becomes three.
    properties::hiding(&[br#"{"\r"#, &[0xcd; 2000][..], br#"":"<use"}"#].concat());
}

#[test]
fn a_summary_that_ends_in_the_start_of_a_segment_is_hidden() {
    let line = BLOCK.split_whitespace().collect::<Vec<_>>().join(" ");
    let preview = json!({"lastMessagePreview": format!("{line} <context-seg…")});
    assert_eq!(shown(preview), json!({"lastMessagePreview": ""}));
}

#[test]
fn a_block_from_other_settings_is_hidden_wherever_it_is_cut() {
    let block = "<user-context>\n  user_id: a1\n  trust_tier: Früh-dabei 2\n  medium: slack\n  \
                 plan: Pro Plus\n  zone: America/Sao_Paulo\n</user-context>";
    let line = block.split_whitespace().collect::<Vec<_>>().join(" ");
    for (block, gap) in [(block, "\n\n"), (&line, " ")] {
        let at = |text| block.find(text).unwrap();
        assert_eq!(shown(json!(format!("{block}{gap}hi"))), "hi");
        for (cut, _) in block.char_indices().skip(4) {
            assert_eq!(
                shown(json!(format!("{}…", &block[..cut]))),
                "",
                "{block} to {cut}"
            );
        }
        for start in ["user_id", "trust_tier", "medium", "plan", "America"].map(at) {
            assert_eq!(shown(json!(format!("… {}{gap}hi", &block[start..]))), "hi");
        }
        for start in ["user_id", "trust_tier", "dabei", "medium"].map(at) {
            let middle = format!("… {}…", &block[start..at("America")]);
            assert_eq!(shown(json!(middle)), "", "{middle}");
        }
    }
    let words = "… a painting in one medium: oil. Its size: large …";
    assert_eq!(shown(json!(words)), words);
}

#[test]
fn a_page_keeps_its_markup_and_loses_the_block_and_segments() {
    let block = "<p>&lt;user-context&gt;<br>\nuser_id: a1<br>\n&lt;/user-context&gt;</p>\n";
    let segment =
        "<p>&lt;context-segment&gt;<br>\n&lt;!-- ctx:provenance source=&quot;a&quot; --&gt;</p>\n";
    let end = "&lt;/context-segment&gt;";
    let message = |role: &str, html: &str| {
        format!(r#"<article class="message {role}"><div class="content">{html}</div></article>"#)
    };
    let cases = [
        (format!("{block}<p>hi</p>\n"), "<p>hi</p>\n"),
        (
            format!(
                "{block}{segment}<h1>A</h1>\n<ol start=\"7\">\n<li><a href=\"b\">c</a><br>\n{end}</li>\n</ol>\n<p>hi</p>"
            ),
            "<p>hi</p>",
        ),
        (
            format!(
                "{block}{segment}<pre><code class=\"language-a\">b\n{end}\n\nhi\n</code></pre>"
            ),
            "<pre><code>hi\n</code></pre>",
        ),
        (format!("{block}{segment}<p>cut sho</p>"), ""),
        (
            "<p>/new &lt;user-context&gt; user_id: a1 &lt;/user-context&gt; hi</p>".into(),
            "<p>/new hi</p>",
        ),
    ];
    let shown = |page: &str| {
        hide::in_html(page.as_bytes(), true).map(|page| String::from_utf8(page).unwrap())
    };
    let reply = message("assistant", block);
    for (stored, typed) in cases {
        let page = message("user", &stored) + &reply;
        assert_eq!(shown(&page), Some(message("user", typed) + &reply));
        assert_eq!(hide::in_html(page.as_bytes(), false), None);
    }
    let head = |title| {
        format!(r#"<title>{title}</title><meta property="og:title" content="{title}"><p>a</p>"#)
    };
    assert_eq!(
        shown(&head("&lt;user-context&gt; user_id: a1 tru")),
        Some(head(""))
    );
    assert_eq!(
        shown("<p>The proxy adds &lt;user-context&gt; to each turn.</p>"),
        None
    );
}
