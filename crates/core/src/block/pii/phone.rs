//! Finds phone numbers: digits that some country's [numbering plan](super::numbering) has, or that
//! follow a word such as "phone".

use std::ops::{Range, RangeInclusive};

use regex::regex;

use super::cue::{self, Cue};
use super::quantity::{is_range, is_unix_time};
use super::{groups, numbering};
use crate::cost;

/// From a local number to the longest international one, with `00` in front.
const DIGITS: RangeInclusive<usize> = 7..=17;
/// With no cue, fewer digits than these are too often something else.
const FEWEST_GROUPED: usize = 8;
const FEWEST_WITH_TRUNK_PREFIX: usize = 9;
const FEWEST_UNGROUPED: usize = 10;

/// `plain` has had its [quantities](super::quantity) blanked.
pub fn find(plain: &str, from: usize) -> Option<Range<usize>> {
    // Groups of digits, with what people put between them.
    let digit_groups = regex!(
        r"(?x-u) (?:\(?\+\x20?)? \(? \d+
              (?: (?: \)[\x20.-]? | [\x20.-]?\( | \x20?[-/]\x20? | [\x20.] ) \d{1,15} ){0,7}"
    );
    let mut searched = from;
    while let Some(groups) = digit_groups.find_at(plain, searched) {
        cost::count(groups.end() - searched);
        let ends = possible_ends(plain, groups.range());
        let spans = ends.iter().rev().map(|end| groups.start()..*end);
        let mut candidates = spans
            .filter_map(|span| Candidate::new(plain, span))
            .peekable();
        if candidates.peek().is_some() {
            let cue = cue_at(plain, groups.start(), from);
            let is_it = |it: &Candidate<'_>| it.is_phone(cue) && !it.is_a_part(plain, cue);
            if let Some(phone) = candidates.find(is_it) {
                return Some(phone.span);
            }
        }
        searched = ends[0];
    }
    cost::count(plain.len() - searched);
    None
}

/// A space or a slash after a group may be inside a number or between two.
fn possible_ends(plain: &str, groups: Range<usize>) -> Vec<usize> {
    let ends_a_group =
        |end: &usize| matches!(plain.as_bytes()[end - 1..], [b'0'..=b'9', b' ' | b'/', ..]);
    let inner_ends = (groups.start + 1..groups.end).filter(ends_a_group);
    inner_ends.chain([groups.end]).collect()
}

/// `last_phone` is where the last number that was found ends.
fn cue_at(plain: &str, start: usize, last_phone: usize) -> Option<Cue> {
    let gap = &plain[last_phone..start];
    let goes_on_with_a_list = last_phone > 0 && ["\",\"", "\", \"", " / ", " or "].contains(&gap);
    if goes_on_with_a_list {
        return Some(Cue::Phone);
    }
    let before = &plain[..start];
    // In a row of numbers, only the first has a name.
    if matches!(before.as_bytes(), [.., b'0'..=b'9', b' ' | b'/']) {
        return None;
    }
    // As in INV-2024001234 or #2024001234.
    let is_code = matches!(before.as_bytes(), [.., b'A'..=b'Z', b'-'] | [.., b'#']);
    cue::before(before).or(is_code.then_some(Cue::Impersonal))
}

struct Candidate<'a> {
    /// With any extension, such as `x12`.
    span: Range<usize>,
    written: &'a str,
    groups: Vec<&'a str>,
    digits: String,
    follows_a_letter: bool,
}

impl<'a> Candidate<'a> {
    fn new(plain: &'a str, span: Range<usize>) -> Option<Self> {
        cost::count(span.len());
        let mut written = &plain[span.clone()];
        if !written.contains(')') {
            written = written.trim_start_matches('(');
        }
        let start = span.end - written.len();
        let digits: String = written.chars().filter(char::is_ascii_digit).collect();
        if !DIGITS.contains(&digits.len()) {
            return None;
        }
        let end = span.end + extension_length(&plain[span.end..]);
        let is_in_a_word = |letter: char| letter.is_ascii_alphanumeric();
        if plain[end..].starts_with(is_in_a_word) {
            return None;
        }
        let groups = written.split(|sign: char| !sign.is_ascii_digit());
        Some(Self {
            span: start..end,
            written,
            groups: groups.filter(|group| !group.is_empty()).collect(),
            digits,
            follows_a_letter: plain[..start].ends_with(is_in_a_word)
                && written.starts_with(is_in_a_word),
        })
    }

    fn is_phone(&self, cue: Option<Cue>) -> bool {
        if cue == Some(Cue::Phone) {
            return !self.is_decimal();
        }
        if self.follows_a_letter || self.is_decimal() {
            return false;
        }
        if self.written.contains('+') {
            let is_round_amount =
                self.is_in_thousands() && self.digits.ends_with("000") && self.digits.len() <= 10;
            // Old forms live on, such as Mexico's +52 1, which the metadata has dropped.
            let ends_like_one = self.groups.last().is_some_and(|last| last.len() > 3);
            let is_long_enough = self.digits.len() > FEWEST_UNGROUPED && ends_like_one;
            return is_long_enough
                || (!is_round_amount && numbering::has_international_length(&self.digits));
        }
        // An id or an amount has few groups. With more, the name may be wrong.
        let could_be_impersonal = self.groups.len() <= 2 || self.is_in_thousands();
        if cue == Some(Cue::Impersonal) && could_be_impersonal && !self.written.contains('(') {
            return false;
        }
        !self.is_quantity() && self.is_in_a_numbering_plan()
    }

    /// Whether it is only some groups of a longer number, such as a parcel's.
    fn is_a_part(&self, plain: &str, cue: Option<Cue>) -> bool {
        let (before, after) = groups::around(plain, self.span.clone());
        let lengths = |groups: &[&str]| Vec::from_iter(groups.iter().map(|group| group.len()));
        let (before, own, after) = (lengths(&before), lengths(&self.groups), lengths(&after));
        let more: usize = before.iter().chain(&after).sum();
        let is_too_long = self.digits.len() + more > *DIGITS.end();
        let is_in_a_row = before.ends_with(&own) || after.starts_with(&own);
        let goes_on = before.len().max(after.len()) > 1 && !is_in_a_row;
        // Long numbers are grouped evenly, which few phone numbers are unless in pairs.
        let is_even = match own[..] {
            [first, ref middle @ .., last] if first > 2 => {
                let is_rest = last < first && !middle.is_empty();
                middle.iter().all(|length| *length == first) && (last == first || is_rest)
            }
            _ => false,
        };
        match cue {
            Some(Cue::Phone) => is_too_long && is_even && own[0] == 4,
            _ => more > 0 && (is_even || (is_too_long && goes_on)),
        }
    }

    fn is_in_a_numbering_plan(&self) -> bool {
        let digits = &self.digits;
        let abroad = digits.strip_prefix("00").or(digits.strip_prefix("011"));
        if abroad.is_some_and(numbering::is_international) {
            return true;
        }
        let fewest = match self.groups.len() {
            1 => FEWEST_UNGROUPED,
            _ if digits.starts_with('0') => FEWEST_WITH_TRUNK_PREFIX,
            _ => FEWEST_GROUPED,
        };
        // Messaging apps leave the plus out. With dots it is more likely a version.
        let starts_with_a_code = self.groups.len() == 1 || self.groups[0].len() <= 3;
        let may_lack_its_plus =
            digits.len() > FEWEST_UNGROUPED && starts_with_a_code && !self.written.contains('.');
        (digits.len() >= fewest && numbering::is_national(&self.groups.join(" ")))
            || (may_lack_its_plus && numbering::is_international(digits))
    }

    /// As in 12.3456789012. A registrar writes a phone number as +1.2025550143.
    fn is_decimal(&self) -> bool {
        let [whole, fraction] = self.groups[..] else {
            return false;
        };
        let could_be_a_phone = self.written.starts_with('+') && whole.len() <= 3;
        let could_be_local = whole.len() == 3 && fraction.len() == 4;
        self.written.contains('.') && !could_be_a_phone && !could_be_local
    }

    /// As in 5000000 or 1 250 000.
    fn is_in_thousands(&self) -> bool {
        let mut later_groups = self.groups.iter().skip(1);
        let has_short_start = self.groups.len() == 1 || self.groups[0].len() <= 3;
        has_short_start
            && later_groups.all(|group| group.len() == 3)
            && !self.written.contains(['-', '/', '('])
            && !self.digits.starts_with('0')
    }

    fn is_quantity(&self) -> bool {
        match self.groups[..] {
            [only] => is_unix_time(only) || (only.ends_with("0000") && !only.starts_with('0')),
            [low, high] => is_range(low, high),
            [first, ..] => {
                self.is_in_thousands() && (first.len() < 3 || self.digits.ends_with("000"))
            }
            [] => false,
        }
    }
}

fn extension_length(after: &str) -> usize {
    let extension = regex!("^[xX][0-9]{1,5}").find(after);
    extension.map_or(0, |extension| extension.len())
}
