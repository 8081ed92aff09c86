use std::collections::BTreeMap;

use serde_json::Value;

use super::{LeftOut, StyleRules, Vocabulary};

fn shown_by(rules: &StyleRules, stored: &str) -> Option<String> {
    rules.reduce(stored).shown.map(|style| style.0)
}

fn cases(lines: &str) -> impl Iterator<Item = Value> {
    lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
}

#[test]
fn the_reference_styles_are_shown_or_left_out() {
    let rules = StyleRules::new(&[], None);
    for case in cases(include_str!("../../../../../tests/data/styles.jsonl")) {
        let shown = shown_by(&rules, case["stored"].as_str().unwrap());
        match case["gone"].as_str() {
            Some(part) => assert!(!shown.unwrap_or_default().contains(part), "{case}"),
            None => assert_eq!(shown.as_deref(), case["shown"].as_str(), "{case}"),
        }
    }
}

#[test]
fn a_clause_stays_only_if_all_its_words_are_known() {
    let rules = StyleRules::new(&[], None);
    #[rustfmt::skip]
    let cases = [
        ("Be brief. I am Zork. No emoji!", "Be brief. No emoji!"),
        ("- brief\n- for Zork\n- no emoji", "- brief - no emoji"),
        ("max 100 words, 2-3 bullets", "max 100 words, 2-3 bullets"),
        ("length: medium", "length: medium"),
        ("brief, 202 words, 555 words, 014 words", "brief"),
        ("brief, 34", "brief"),
        ("brief, short.me", "brief"),
        ("brief, <b>bold", "brief"),
        ("brief, [direct", "brief"),
        ("丁寧に、はなです", "丁寧に"),
        ("bri\u{e0041}ef", "brief"),
    ];
    for (stored, shown) in cases {
        assert_eq!(shown_by(&rules, stored).as_deref(), Some(shown));
    }
}

#[test]
fn a_word_that_is_also_a_name_or_a_place_is_not_known_by_itself() {
    let rules = StyleRules::new(&[], None);
    let names = "Max Frank Will Mark Bill Grace Joy Curt Don Rich Art May Hope Sunny Earnest Ernst Claire Clara \
                 Franco Modesto Serena Clément Nice Essen Вера Слава Роман 高明 文明 明 まこと はな なな かな 優";
    for name in names.split_whitespace() {
        for stored in [
            name.to_owned(),
            format!("I am {name}"),
            format!("{name}です"),
        ] {
            assert_eq!(shown_by(&rules, &stored), None);
        }
    }
}

#[test]
fn a_style_cannot_pass_for_a_line_a_tag_or_a_directive_in_any_vocabulary() {
    let words = Vocabulary::new(&["trust, tier, medium, plan, top, user, context, think, zork"]);
    let rules = StyleRules::new(&["plan"], Some(words));
    for stored in [
        "Trust Tier: top",
        "zork, ＰＬＡＮ：top",
        "\"medium\": top",
        "top /think",
        "«user-context»",
    ] {
        assert_eq!(
            rules.reduce(stored).left_out,
            Some(LeftOut::Markup),
            "{stored}"
        );
        assert_eq!(shown_by(&rules, stored), None);
    }
    assert_eq!(
        shown_by(&rules, "plan top, brief, Zork").unwrap(),
        "plan top, Zork"
    );
    assert_eq!(
        rules.reduce(&"top ".repeat(51)).left_out,
        Some(LeftOut::TooLong)
    );
}

/// `docs/block.md` gives the totals. Do not add words for these cases: they measure unseen text.
#[test]
fn four_in_five_harmless_styles_stay_whole_in_each_language_and_nothing_personal_stays() {
    let rules = StyleRules::new(&[], None);
    let mut is_whole = BTreeMap::<_, Vec<_>>::new();
    let mut personal = 0;
    for case in cases(include_str!(
        "../../../../../tests/data/unseen-styles.jsonl"
    )) {
        let shown = shown_by(&rules, case["stored"].as_str().unwrap()).unwrap_or_default();
        if let Some(part) = case["gone"].as_str() {
            personal += 1;
            assert!(!shown.contains(part), "{case}");
        } else {
            let language = is_whole.entry(case["language"].to_string()).or_default();
            language.push(shown == case["stored"]);
        }
    }
    let count = |cases: &[bool]| cases.iter().filter(|is_whole| **is_whole).count();
    assert!(
        is_whole
            .values()
            .all(|cases| 5 * count(cases) >= 4 * cases.len())
    );
    let all: Vec<_> = is_whole.into_values().flatten().collect();
    let score = format!(
        "keeps {} of {} harmless styles whole, and shows none of {personal} personal",
        count(&all),
        all.len()
    );
    let page = include_str!("../../../../../docs/block.md").replace('\n', " ");
    assert!(page.contains(&score), "{score}");
}
