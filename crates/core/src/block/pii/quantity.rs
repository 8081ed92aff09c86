//! What has many digits and is no phone number: a date, a time, an amount or a range.

use std::sync::LazyLock;

use regex::Regex;

use crate::{cost, fixed};

/// A date in figures, with the year first or last.
const DATE: &str = r"(?x-u:
      \b(?:19|20)\d\d [-/.] (?:0?[1-9]|1[0-2]) [-/.] [0-3]?\d (?:T\d\d|\b)
    | \b[0-3]?\d [-/.] [0-3]?\d [-/.] (?:19|20)\d\d\b
    | \b[0-3]?\d [/.] [0-3]?\d [/.] \d\d\b
)";

/// Overwrites quantities with as many NULs, so that the search for phone numbers does not see them.
pub fn blank(mut plain: String) -> String {
    static QUANTITY: LazyLock<Regex> = LazyLock::new(|| fixed(Regex::new(&pattern())));
    cost::count(plain.len());
    let mut searched = 0;
    while let Some(found) = QUANTITY.captures_at(&plain, searched) {
        let span = found.get_match().range();
        searched = span.end;
        let before = &plain.as_bytes()[..span.start];
        let follows_a_group = matches!(
            before,
            [.., b'0'..=b'9' | b')', b' ' | b'-' | b'.' | b'/'] | [.., b')']
        );
        // As in "202-555-0143 credits".
        let could_end_a_phone = found.name("bare").is_some() && follows_a_group;
        if found.name("phone").is_none() && !could_end_a_phone {
            let blanks = "\0".repeat(span.len());
            plain.replace_range(span, &blanks);
        }
    }
    plain
}

fn pattern() -> String {
    // A part of each of these looks like a quantity, so they are matched first, and left.
    const PHONES: &str = r"
          \b\d{1,3} (?:\.\d{1,3}){4,7}                # 06.12.34.56.78
        | \b\d{1,3} \.\d{4} \.\d{4,6} \b              # 55.1234.5678
        | \b0\d{1,3} [/\x20] \d\d\.\d\d\.\d\d \b      # 0471/12.31.26
        | \+\d{1,3} (?:[\x20.-]\d{1,12}){1,6} \b      # +1.2025550143
    ";
    const UUID: &str = r"[0-9a-f]{8} (?:-[0-9a-f]{4}){3} - [0-9a-f]{12}";
    const TIME: &str = r"\b[0-2]?\d (?::[0-5]\d){1,2} (?:\.\d{1,9})? \b";
    const COMPACT_DATE: &str =
        r"\b(?:19|20)\d\d (?:0\d|1[0-2]) [0-3]\d (?:[-T]?[0-2]\d[0-5]\d[0-5]\d)? \b";
    const COORDINATE: &str = r"\b[1-9]\d? \. \d{4,18} \b";
    const OCTET: &str = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)";
    const NUMBER: &str = r"\d{1,30} (?:[,.\x20]\d{3}\b){0,8} (?:[.,]\d{1,18})?";
    const CURRENCY: &str = r"(?u:[€£¥₹])";
    const UNIT: &str = r"(?:usd[ct]?|eur|gbp|eth|wei|credits|tokens|cents|points|bytes|(?-i:ms))\b";
    format!(
        r"(?xi-u)
          (?<phone> {PHONES} )
        | {UUID} | {DATE} | {TIME}
        | \b{OCTET} (?:\.{OCTET}){{3}} \b
        | (?:\$|{CURRENCY}) \x20? [+-]? {NUMBER}
        | (?<bare> {COMPACT_DATE} | {COORDINATE} | \b{NUMBER} \x20? (?:{CURRENCY}|{UNIT}) )"
    )
}

/// In seconds or milliseconds, from 2008 to 2033.
pub fn is_unix_time(digits: &str) -> bool {
    matches!(digits.len(), 10 | 13) && matches!(digits.as_bytes(), [b'1', b'2'..=b'9', ..])
}

/// As in 1000-2000 or 2019-2023.
pub fn is_range(low: &str, high: &str) -> bool {
    let is_round = |number: &str| number.ends_with("00") && !number.starts_with('0');
    let is_year = |number: &str| number.len() == 4 && ("1900".."2100").contains(&number);
    (is_round(low) && is_round(high)) || (is_year(low) && is_year(high))
}
