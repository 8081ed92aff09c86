//! Finds card numbers and IBANs. Both carry check digits, which tell them from other numbers.

use std::ops::Range;

use regex::{Regex, regex};

use super::cue::{self, Cue};
use super::groups;
use crate::cost;

pub fn find_card(plain: &str, from: usize) -> Option<Range<usize>> {
    // As the card networks group them: in fours, or as four, six and the rest.
    let card = regex!(
        r"(?x-u) \b (?: [2-6]\d{3} (?:[\x20.-]?\d{4}){3} (?:[\x20-]\d{3}\b)?
                          | 3\d{3} [\x20.-]? \d{6} [\x20.-]? \d{4,5} ) \b"
    );
    find_checked(card, plain, from, |start, written| {
        let is_ungrouped = written.bytes().all(|byte| byte.is_ascii_digit());
        let is_fraction = matches!(plain.as_bytes()[..start], [.., b'0'..=b'9', b'.']);
        let is_id = || is_ungrouped && cue::before(&plain[..start]) == Some(Cue::Impersonal);
        let span = start..start + written.len();
        passes_luhn(written) && !is_fraction && !is_id() && !is_a_part(plain, span)
    })
}

/// Whether a longer number goes on in fours. A year, an expiry or another card is not that.
fn is_a_part(plain: &str, span: Range<usize>) -> bool {
    let (before, after) = groups::around(plain, span);
    let is_date = |group: &str| regex!(r"^(?:20[23]\d|(?:0[1-9]|1[0-2])[23]\d)$").is_match(group);
    let goes_on = |next: Option<&&str>| next.is_some_and(|it| it.len() == 4 && !is_date(it));
    let is_card = |groups: Option<&[&str; 4]>| groups.is_some_and(|it| passes_luhn(&it.concat()));
    (goes_on(before.last()) && !is_card(before.last_chunk()))
        || (goes_on(after.first()) && !is_card(after.first_chunk()))
}

pub fn find_iban(plain: &str, from: usize) -> Option<Range<usize>> {
    let iban =
        regex!(r"(?xi-u) \b [a-z]{2}\d{2} (?:\x20?[a-z\d]{4}){2,7} (?:\x20?[a-z\d]{1,3})? \b");
    find_checked(iban, plain, from, |_, written| is_iban(written))
}

/// The first match that `is_valid`, by itself or without the words that it took in at its end.
fn find_checked(
    pattern: &Regex,
    plain: &str,
    mut from: usize,
    is_valid: impl Fn(usize, &str) -> bool,
) -> Option<Range<usize>> {
    while let Some(found) = pattern.find_at(plain, from) {
        cost::count(found.end() - from);
        let (start, written) = (found.start(), found.as_str());
        let shorter = written.rmatch_indices(' ').map(|(length, _)| length);
        let mut lengths = [written.len()].into_iter().chain(shorter);
        if let Some(length) = lengths.find(|length| is_valid(start, &written[..*length])) {
            return Some(start..start + length);
        }
        from = start + 1;
    }
    cost::count(plain.len() - from);
    None
}

fn passes_luhn(written: &str) -> bool {
    const FEWEST_DIGITS: usize = 14;
    const DOUBLED: [u32; 10] = [0, 2, 4, 6, 8, 1, 3, 5, 7, 9];
    let digits = || written.chars().rev().filter_map(|digit| digit.to_digit(10));
    let weighted = digits().enumerate().map(|(place, digit)| match place % 2 {
        0 => digit,
        _ => DOUBLED[digit as usize],
    });
    digits().count() >= FEWEST_DIGITS && weighted.sum::<u32>().is_multiple_of(10)
}

/// ISO 13616: with its first four characters moved to the end, it leaves 1 when divided by 97.
fn is_iban(written: &str) -> bool {
    const FEWEST_CHARACTERS: usize = 15;
    const FEWEST_DIGITS: usize = 10;
    let (head, account) = written.split_at(4);
    let rotated = || account.chars().chain(head.chars());
    let values = || rotated().filter_map(|letter| letter.to_digit(36));
    let remainder = values().fold(0, |remainder, value| {
        let shift = if value < 10 { 10 } else { 100 };
        (remainder * shift + value) % 97
    });
    remainder == 1
        && values().count() >= FEWEST_CHARACTERS
        && values().filter(|value| *value < 10).count() >= FEWEST_DIGITS
}
