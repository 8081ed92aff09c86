//! Finds how far a number that is written in groups goes on.

use std::ops::Range;

use crate::cost;

/// How far the search goes on each side, in bytes.
const REACH: usize = 40;

/// The groups before and after `span`, joined to it by the one sign that it has between its own.
pub fn around(plain: &str, span: Range<usize>) -> (Vec<&str>, Vec<&str>) {
    cost::count(REACH);
    let mut signs = plain[span.clone()].matches(|sign: char| !sign.is_ascii_digit());
    let sign = signs.next().filter(|first| signs.all(|it| it == *first));
    let Some(sign) = sign.filter(|sign| [" ", "-", "."].contains(sign)) else {
        return Default::default();
    };
    let is_group = |group: &&str| !group.is_empty() && group.bytes().all(|it| it.is_ascii_digit());
    let is_outside = |letter: char| !letter.is_ascii_alphanumeric() && !sign.contains(letter);
    let before = &plain[plain.ceil_char_boundary(span.start.saturating_sub(REACH))..span.start];
    let before = before
        .strip_suffix(sign)
        .and_then(|it| it.rsplit(is_outside).next());
    let after = &plain[span.end..plain.floor_char_boundary(span.end + REACH)];
    let after = after
        .strip_prefix(sign)
        .and_then(|it| it.split(is_outside).next());

    let mut before = Vec::from_iter(before.unwrap_or_default().rsplit(sign).take_while(is_group));
    before.reverse();
    let after = after.unwrap_or_default().split(sign).take_while(is_group);
    (before, after.collect())
}
