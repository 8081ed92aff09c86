//! Finds email addresses, also when they are spelled out as `pat (at) example (dot) com`.
//!
//! The public suffix list tells `pat@example.com` from `logo@2x.png`.

use std::ops::Range;

use regex::regex;

use super::cue::{self, Cue};
use super::word_length;
use crate::cost;

/// Endings that are no public suffix, but that mail in a company or a test has.
const PRIVATE_ENDINGS: [&str; 9] = [
    "corp",
    "example",
    "home",
    "internal",
    "invalid",
    "lan",
    "local",
    "localhost",
    "test",
];
/// With one of these after the `@`, even mistyped, it is an address that has lost its ending.
const PROVIDERS: [&str; 8] = [
    "gmail",
    "googlemail",
    "hotmail",
    "icloud",
    "outlook",
    "protonmail",
    "yahoo",
    "yandex",
];
const MAX_LABELS: usize = 8;

pub fn find(plain: &str, from: usize) -> Option<Range<usize>> {
    let at_signs = regex!(r"(?i-u) @ |@| ?[(\[{] ?(?:at|@) ?[)\]}] ?| at ");
    let text = &plain[from..];
    let found = at_signs.find_iter(text).find_map(|at| {
        let start = at.start() - local_length(&text[..at.start()]);
        let local = &text[start..at.start()];
        let cue = || cue::before(&plain[..from + start]);
        let domain = &text[at.end()..];
        let end = at.end() + domain_length(domain, cue)?;
        is_address(local, at.as_str(), &text[at.end()..end]).then_some(start..end)
    });
    cost::count(found.as_ref().map_or(text.len(), |span| span.end));
    found.map(|span| from + span.start..from + span.end)
}

fn local_length(before: &str) -> usize {
    let length = word_length(before.chars().rev(), "._%+'-");
    let local = &before[before.len() - length..];
    // A quotation mark or an ellipsis in front is not part of it.
    local.trim_start_matches(['\'', '.']).len()
}

fn is_address(local: &str, at: &str, domain: &str) -> bool {
    let is_git_remote = local == "git";
    // As in `clip@2x.mov`, whose ending is also a top-level domain.
    let is_pixel_density = matches!(domain.as_bytes(), [b'1'..=b'4', b'x', b'.', ..]);
    // "Look at example.com" is prose; "pat at example dot com" is not.
    let is_prose = at.eq_ignore_ascii_case(" at ") && !domain.contains([' ', '(', '[']);
    !(local.is_empty() || is_git_remote || is_pixel_density || is_prose)
}

/// The length of the longest domain that `text` starts with.
fn domain_length(text: &str, cue: impl FnOnce() -> Option<Cue>) -> Option<usize> {
    let labels = labels(text);
    let (first, endings) = labels.split_first()?;
    let is_ending = |label: &&Range<usize>| could_end_an_address(&text[(*label).clone()]);
    let last = match endings.iter().rfind(is_ending) {
        Some(ending) => ending,
        None if cue() == Some(Cue::Email) => labels.last()?,
        None if is_provider(&text[first.clone()]) => labels.last()?,
        None => return None,
    };
    Some(last.end)
}

fn is_provider(label: &str) -> bool {
    let is_like = |provider: &&str| {
        label.len().abs_diff(provider.len()) <= 1
            && strsim::damerau_levenshtein(&label.to_lowercase(), provider) <= 1
    };
    label != "email" && PROVIDERS.iter().any(is_like)
}

fn labels(text: &str) -> Vec<Range<usize>> {
    let dots = regex!(r"(?i-u)^(?:\.| ?[(\[{] ?(?:dot|\.) ?[)\]}] ?| dot )");
    let mut labels = Vec::new();
    let mut start = 0;
    while labels.len() < MAX_LABELS {
        let word = &text[start..start + word_length(text[start..].chars(), "-_")];
        let end = start + word.trim_end_matches(['-', '_']).len();
        if end == start {
            break;
        }
        labels.push(start..end);
        match dots.find(&text[end..]) {
            Some(dot) => start = end + dot.len(),
            None => break,
        }
    }
    labels
}

fn could_end_an_address(label: &str) -> bool {
    // A dash may join the next word on, as in "pat@example.com--thanks".
    let is_punycode = label.starts_with("xn--");
    let word = label.split(['-', '_']).next().unwrap_or_default();
    let word = word.trim_end_matches(char::is_numeric).to_lowercase();
    // Someone who mistypes their address has still given it away.
    let is_mistyped = || word.len() <= 4 && strsim::damerau_levenshtein(&word, "com") == 1;
    is_punycode
        || is_top_level_domain(&word)
        || PRIVATE_ENDINGS.contains(&word.as_str())
        || is_mistyped()
        || starts_with_unspaced_ending(&word)
}

/// With no space after it, an ending such as `中国` runs into the next word.
fn starts_with_unspaced_ending(word: &str) -> bool {
    let ends = word.char_indices().skip(2).take(3).map(|(end, _)| end);
    let mut starts = ends.map(|end| &word[..end]);
    word.starts_with(super::is_unspaced) && starts.any(is_top_level_domain)
}

/// `label` is in lower case.
fn is_top_level_domain(label: &str) -> bool {
    // Some countries, such as `za`, are listed only with a second level.
    let is_listed = |front| {
        let name = format!("{front}.{label}");
        psl::suffix(name.as_bytes()).is_some_and(|suffix| suffix.is_known())
    };
    !label.is_empty() && ["a", "a.co", "a.com"].into_iter().any(is_listed)
}
