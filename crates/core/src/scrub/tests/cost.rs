//! What scrubbing costs, in passes and in counted work.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::cost;
use crate::properties::{self, for_some, pumped_soup};
use crate::scrub::glyphs::SEAM;
use crate::scrub::{Scrubber, until_clean};

fn work_for(source: serde_json::Value) -> usize {
    let source = source.to_string();
    cost::measure(|| Scrubber::default().json(&source).unwrap()).1
}

fn nested_names(depth: usize) -> String {
    "<user-".repeat(depth) + &"context>".repeat(depth)
}

#[test]
fn names_nested_deeper_than_can_wait_go_in_later_passes() {
    assert_eq!(super::kept(&(nested_names(140_000) + "hi")), "hi");
}

#[test]
fn hundreds_of_thousands_of_tags_need_no_more_passes_than_two() {
    let many = |piece: &str| piece.repeat(200_000);
    let cases = [
        many("<user-context>") + &many("</user-context>"),
        many("<user-context>"),
        many("</user-context>"),
        many("<user-context "),
        nested_names(65_000),
        many("<context-segment>") + &many("</user-context>"),
        many("<user_context>medium:</user_context>"),
    ];
    let scrubber = Scrubber::default();
    for case in cases {
        let mut passes = 0;
        let scrubbed = until_clean((case + "hi").into(), |text| {
            passes += 1;
            scrubber.text_pass(text)
        });
        assert_eq!((scrubbed.unwrap().text.trim_start(), passes), ("hi", 2));
    }
}

#[test]
fn texts_built_to_be_slow_take_linear_time() {
    // Each is a start, something repeated, a middle, something else repeated, and an end.
    #[rustfmt::skip]
    let shapes = [
        ["< /a user_context", " ", "", "", "(x) >"],
        ["<user_contex /a ", "t ", "", " ", "(x) >"],
        ["a<user_contex /a ", "t ", "", " ", "> medium:"],
        ["<ctx_provenanc /a ", "e ", "", " ", ""],
        ["", "<user-contex", "<user-context/>", "t ", ">"],
        ["", "«user-", "", "context»", ""],
        ["", "a<user_context>", "", "b ", "medium:"],
        ["", "<user_context ", "", "", "medium:"],
        ["<", "&zwj;", "", "&amp;", ""],
        ["&#", "0", "60; /a ", "/b ", "user_context>"],
        ["", "<", "", "`", "<user-context>"],
        ["&&", "\0", "lt", "", "\u{e003c}"],
        ["&&", "\0", "#60", "", "\u{e003c}"],
    ];
    for [start, first, middle, second, end] in shapes {
        properties::scrubbing(
            &[
                start,
                &first.repeat(1000),
                middle,
                &second.repeat(1000),
                end,
            ]
            .concat(),
        );
    }
}

#[test]
fn any_repeated_text_takes_linear_time() {
    for_some(300, pumped_soup(), |text| properties::scrubbing(&text));
}

#[test]
fn an_attachment_is_read_in_one_charset_however_many_its_type_names() {
    let data = STANDARD.encode("a < b\n".repeat(5000));
    let file = |charsets: &str| json!({"mimeType": format!("text/plain{charsets}"), "data": data});
    let many: String = (2..9)
        .map(|part| format!(";charset=iso-8859-{part}"))
        .collect();
    let (for_one, for_many) = (work_for(file(";charset=iso-8859-2")), work_for(file(&many)));
    assert!(
        for_many < for_one + data.len() / 10,
        "{for_many} against {for_one}"
    );
}

#[test]
fn a_stray_bracket_does_not_make_the_text_after_it_be_read_glyph_by_glyph() {
    let work_for_text = |text: &str| cost::measure(|| Scrubber::default().holds_tag(text)).1;
    for line in [
        "上下文由代理添加。\n",
        "Это обычный текст.\n",
        "It is plain, and long.\n",
    ] {
        let text = line.repeat(2000);
        for stray in [
            ">_<".to_owned(),
            format!(">_<{SEAM}"),
            "ls < /tmp x ".to_owned(),
        ] {
            // A search counts each byte that it skips, and reading glyphs would count it again.
            let with_stray = work_for_text(&format!("é{stray}{text}"));
            let without = work_for_text(&format!("é{text}"));
            assert!(
                with_stray < without + 1000,
                "{stray}: {with_stray} against {without}"
            );
        }
    }
}

#[test]
fn a_redirection_does_not_triple_the_work_for_a_message_in_chinese() {
    for sentence in [
        "上下文由代理添加，不是用户写的。\n",
        "上下文由代理添加，不是用户写的。",
    ] {
        let text = sentence.repeat(20_000);
        let with_redirection = work_for(json!({"message": format!("ls < /tmp x {text}")}));
        let without = work_for(json!({"message": text}));
        assert!(
            with_redirection < 3 * without,
            "{with_redirection} against {without}"
        );
    }
}
