use std::sync::LazyLock;

use regex::Regex;
use serde_json::json;

use super::*;
use crate::properties::{for_some, tag_soup};
use crate::scrub::tag_start_pattern;

static TAG_START: LazyLock<Regex> = LazyLock::new(|| Regex::new(&tag_start_pattern()).unwrap());

/// As the plugin's texts are scrubbed: each as a string, which may hold JSON.
fn assert_found_if_changed(text: &str) {
    let source = Value::from(text).to_string();
    let scrubbed = Scrubber::default().json(&source);
    let is_clean = scrubbed.is_ok_and(|scrubbed| scrubbed.removed == 0);
    assert!(is_clean || TAG_START.is_match(text), "{text:?}");
}

#[test]
fn the_screen_finds_every_text_that_the_scrubber_changes() {
    for_some(5000, (tag_soup(), tag_soup()), |(one, other)| {
        // A long text nearly always has a plain tag, which would hide a miss.
        let short: String = one.chars().take(20).collect();
        assert_found_if_changed(&short);
        assert_found_if_changed(&json!([{"text": short}, {"text": other}]).to_string());
    });
    for case in include_str!("../../../../../tests/data/tags.jsonl").lines() {
        assert_found_if_changed(&crate::json::skim(case).text_of("text").unwrap());
    }
}

#[test]
fn the_screen_sees_through_any_one_character_in_a_tag() {
    let letters = ('\0'..='\u{3400}').chain('\u{fb00}'..='\u{ffff}');
    for letter in letters.chain('\u{e0000}'..='\u{e007f}') {
        for tag in [
            "_user-context>",
            "<_ser-context>",
            "<us_er-context>",
            "<user_context/>",
        ] {
            assert_found_if_changed(&tag.replace('_', &letter.to_string()));
        }
    }
}

#[test]
fn the_screen_passes_ordinary_text_in_any_language() {
    for text in [
        "«Привет», сказал он. «Сообщение о состоянии сервера»",
        "« Nous sommes contents », « contexte » et R&D",
        "《红楼梦》和〈用户〉 «مرحبا» «नमस्ते» »Grüße« 👩‍💻 <3",
        "if a < b && c <= d { <user>x</user> <content> } https://example.com/?a=1&b=2",
    ] {
        assert_eq!(TAG_START.find(text).map(|it| it.as_str()), None);
    }
}
