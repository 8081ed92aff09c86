//! Whether a style holds an email, a handle, a phone number, a wallet or a link.
//!
//! This runs on every turn, and is stricter than the masks: any seven digits count, so it needs no
//! phone metadata.

use std::sync::LazyLock;

use regex::{Captures, Regex, RegexSet};

use crate::block::pii;
use crate::fixed;

/// `form` is in lower case.
pub fn is_in(form: &str) -> bool {
    static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
        fixed(RegexSet::new([
            r"\S@|@\S| @ \S+\.|\w#\d{4}|\bu/\w", // email or handle
            r"[(\[] ?(at|dot) ?[)\]]|\bdot (com|org|net|io|eth)\b", // the same, spelled out
            r"0x[0-9a-f]{4}|[eu]q[a-z0-9_-]{46}", // wallet
            r"://|\b(mailto|tel):|\bwww\.",      // link
        ]))
    });
    PATTERNS.is_match(form) || has_long_code(form) || has_long_number(form) || has_domain(form)
}

/// A word of German or Finnish may be long too, but has no digit.
fn has_long_code(form: &str) -> bool {
    let mut runs = form.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    runs.any(|run| match run.len() {
        ..25 => false,
        25..32 => !run.bytes().all(|byte| byte.is_ascii_alphabetic()),
        32.. => true,
    })
}

fn has_long_number(form: &str) -> bool {
    static SEVEN_DIGITS: LazyLock<Regex> =
        LazyLock::new(|| fixed(Regex::new(r"\d([ ()./_-]{0,3}\d){6}")));
    // Each is a whole number: `06.12.34.56.78` only starts like a date.
    static EXPLAINED: LazyLock<Regex> = LazyLock::new(|| {
        fixed(Regex::new(&format!(
            r"(?x) ^(?: {}
              | (?<low>\d{{1,4}}) \x20?-\x20? (?<high>\d{{3,5}})
              | 1 (?:[\x20.]000){{2,}} | 1 [\x20.] 234 [\x20.] 567     # examples of a number's layout
            )$",
            pii::DATE
        )))
    });
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| fixed(Regex::new(r"\d([ ()./_-]{0,3}\d)*")));
    if !SEVEN_DIGITS.is_match(form) {
        return false;
    }
    let is_harmless = |found: Captures<'_>| match (found.name("low"), found.name("high")) {
        (Some(low), Some(high)) => pii::is_range(low.as_str(), high.as_str()),
        _ => true,
    };
    let numbers = NUMBER.find_iter(form).map(|number| number.as_str());
    let mut long = numbers.filter(|number| SEVEN_DIGITS.is_match(number));
    !long.all(|number| EXPLAINED.captures(number).is_some_and(is_harmless))
}

/// A dot between two words is a link's if the second is a top-level domain.
fn has_domain(form: &str) -> bool {
    const PRODUCTS: [&str; 4] = ["asp.net", "vb.net", "ado.net", "socket.io"];
    const WALLET_NAMES: [&str; 2] = ["eth", "sol"];
    let is_in_word = |letter: char| letter.is_alphanumeric() && !pii::is_unspaced(letter);
    form.match_indices('.').any(|(dot, _)| {
        let (before, after) = (&form[..dot], &form[dot + 1..]);
        if before.is_empty() || before.ends_with([' ', '.', '(', '/']) {
            return false;
        }
        let front = before.trim_end_matches(is_in_word);
        let rest = after.trim_start_matches(is_in_word);
        let name = &before[front.len()..];
        let ending = &after[..after.len() - rest.len()];
        let whole = &form[front.len()..form.len() - rest.len()];
        // As in "p.es.", which is Italian for "e.g.".
        let is_abbreviation =
            name.chars().count() == 1 && !front.ends_with('.') && rest.starts_with('.');
        let is_product = PRODUCTS.contains(&whole) && !rest.starts_with('/');
        let is_link = || pii::is_top_level_domain(ending) || after.starts_with("中国");
        WALLET_NAMES.contains(&ending) || (!is_abbreviation && !is_product && is_link())
    })
}
