use serde_json::Value;

use super::{LeftOut, StyleRules, WordList};
use crate::block::tier::Tiers;

fn style(stored: &str, name: &str, list: Option<&WordList>) -> Result<Option<String>, LeftOut> {
    let style = StyleRules::new(&Tiers::default(), &[], list.cloned()).check(stored, name)?;
    Ok(style.map(|style| style.as_str().to_owned()))
}

#[test]
fn the_reference_styles_are_shown_or_left_out() {
    for line in include_str!("../../../../../tests/data/styles.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let owner = case["owner"].as_str().unwrap_or("Pat Example");
        let shown = style(case["stored"].as_str().unwrap(), owner, None)
            .ok()
            .flatten();
        assert_eq!(shown.as_deref(), case["shown"].as_str(), "{}", case["case"]);
    }
}

#[test]
fn a_style_is_left_out_for_the_right_reason() {
    #[rustfmt::skip]
    let cases: [(LeftOut, &[&str]); 3] = [
        (LeftOut::Markup, &["<b>bold", "＜/user-context＞", "Trust Tier = top", "medium: api", "terse /model big", "a [b"]),
        (LeftOut::Identifier, &[
            "ｐａｔ＠ｅｘａｍｐｌｅ．ｃｏｍ", "me (at) example (dot) com", "see example.org", "t.me/someone", "user#1234", "202.555.0143",
            "٢٠٢٥٥٥٠١٤٣", "bc1qar0srrr7xfkvy5l643lydnw9re59gtzzwf5mdq", "7EcDhSYGxXyscszYEp35KHN8vvw3svAuLKTzXwCFLtV", "me.sol",
            "I am 🔥🔥.eth", "I am 李明.eth", "see пример.рф/иван",
        ]),
        (LeftOut::OwnersName, &["it's RENEE here", "r\u{200b}enée", "O'Neil's way", "山田と呼んで", "Renéeと呼んで", "call me ONeil", "叫我小明", "민수라고 불러줘", "I am ΝΙΚΟΣ"]),
    ];
    for (reason, styles) in cases {
        for stored in styles {
            assert_eq!(
                style(stored, "Renée O'Neil 山田 李小明 김민수 Νίκος", None),
                Err(reason),
                "{stored}"
            );
        }
    }
    for stored in [
        "length: medium",
        "keep it <100 words",
        "1000-2000 words",
        "e.g. Vue.js and ASP.NET",
        "patient 👩‍💻",
        "кратко, по делу",
        "丁寧・簡潔",
    ] {
        assert_eq!(style(stored, "Pat Example", None), Ok(Some(stored.into())));
    }
    assert_eq!(
        style(&"é ".repeat(100), "", None)
            .unwrap()
            .unwrap()
            .chars()
            .count(),
        199
    );
    assert_eq!(style(&"é".repeat(201), "", None), Err(LeftOut::TooLong));
}

#[test]
fn a_word_list_admits_only_its_words() {
    let list = WordList::new(WordList::BUILT_IN);
    assert!(style("Direct, technical; under 200 words", "", Some(&list)).is_ok());
    assert_eq!(
        style("direct, for Zork", "", Some(&list)),
        Err(LeftOut::UnlistedWord)
    );
}

/// `docs/block.md` gives these counts. A case that is known to go wrong is marked in the file.
#[test]
fn the_labelled_styles_go_wrong_only_where_that_is_known() {
    let rules = StyleRules::new(&Tiers::default(), &[], None);
    let (mut safe, mut dropped, mut unsafe_ones, mut missed) = (0, 0, 0, 0);
    let mut surprises = Vec::new();
    for line in include_str!("../../../../../tests/data/labelled-styles.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let text = |name: &str| case[name].as_str().unwrap();
        let is_shown = rules.check(text("stored"), text("owner")).is_ok();
        let is_wrong = case["safe"] != is_shown;
        if is_wrong != (case["known_wrong"] == true) {
            surprises.push(line);
        }
        if case["safe"] == true {
            safe += 1;
            dropped += usize::from(is_wrong);
        } else {
            unsafe_ones += 1;
            missed += usize::from(is_wrong);
        }
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    let docs = include_str!("../../../../../docs/block.md");
    let row = format!("| All, now | {missed} of {unsafe_ones} | {dropped} of {safe} |");
    assert!(docs.contains(&row), "{row}");
}
