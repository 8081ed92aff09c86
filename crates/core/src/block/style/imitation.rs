//! Whether a style could pass for something that the proxy or the gateway wrote.

use regex::Regex;

use super::plain;
use crate::block::tier::{Condition, Tier, Tiers};
use crate::scrub::Scrubber;
use crate::{fixed, markup};

const ANY_TAG: &str = r"< ?[/!?]|<[a-z_]|<\||-->|< [a-z][^<>]*>";
/// The gateway would obey a directive, and an open bracket would swallow the block's end.
const GATEWAY_SYNTAX: &str = r"(^| )/[a-z]|\[[^\]]*$|\[current message";

#[derive(Debug)]
pub struct Imitations {
    pattern: Regex,
    scrubber: Scrubber,
}

impl Imitations {
    pub fn new(tiers: &Tiers, fields: &[&str]) -> Self {
        let mut patterns = vec![
            ANY_TAG.to_owned(),
            GATEWAY_SYNTAX.to_owned(),
            // No ordinary sentence has these, however they are spelled.
            with_any_separator(markup::TRUST_TIER),
            with_any_separator(markup::PROVENANCE),
        ];
        let joined_names = [markup::BLOCK, markup::SEGMENT]
            .into_iter()
            .chain(markup::FIELDS);
        let joined_names = joined_names.filter(|name| name.contains(['-', '_']));
        patterns.extend(joined_names.map(regex::escape));
        for name in markup::FIELDS {
            patterns.push(format!("{} *[:=]", with_any_separator(name)));
        }
        // An operator's names may be short, such as `lang`, and so may end another word.
        for name in fields {
            patterns.push(format!("{} *[:=]", as_whole_words(name)));
        }
        for tier in tiers.all().filter(|tier| is_granted(tier)) {
            patterns.push(as_whole_words(&plain(tier.name.as_str())));
        }
        Self {
            // The names are escaped, and the settings bound their number and length.
            pattern: fixed(Regex::new(&patterns.join("|"))),
            scrubber: Scrubber::new(fields),
        }
    }

    pub fn has_tag(&self, line: &str) -> bool {
        self.scrubber.holds_tag(line)
    }

    /// `form` is in lower case.
    pub fn are_in(&self, form: &str) -> bool {
        self.pattern.is_match(form)
    }
}

/// A tier that is granted, and not earned by use, is worth claiming. "Treat me as a new user" is not.
fn is_granted(tier: &Tier) -> bool {
    let mut conditions = tier.conditions.iter();
    conditions.any(|condition| matches!(condition, Condition::Founder | Condition::Flag(_)))
}

fn with_any_separator(name: &str) -> String {
    let words: Vec<String> = name
        .split(['_', '-', ':', ' '])
        .map(regex::escape)
        .collect();
    words.join(".?")
}

/// A name of several words is distinctive enough wherever it stands.
fn as_whole_words(name: &str) -> String {
    if name.contains(['_', '-', ' ']) {
        return with_any_separator(name);
    }
    format!(
        r"(?-u:\b{{start-half}}){}(?-u:\b{{end-half}})",
        regex::escape(name)
    )
}
