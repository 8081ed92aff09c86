//! Masks emails, phone numbers and wallets in text from a database, a URL or Discord.
//!
//! The patterns search a plain reading of the text, so that a no-break space, a typographer's dash
//! or a JSON escape hides nothing. What they do not find is kept as it was written.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::json::{self, Edit};
use crate::pattern::fixed;
use crate::scrub::glyphs::is_invisible;

/// A word in a script that puts spaces around one.
const LABEL: &str = r"[\p{Latin}\p{Cyrillic}\p{Greek}0-9_-]+";
/// In the others there is no telling where an address starts, so it runs back to a punctuation mark.
const UNSPACED: &str = r"[^\x00-\x7f\s\p{P}]+";

/// Hex, or a run long enough for base58, bech32 or base32.
const WALLET: &str = r"(?x-u) 0[xX][0-9a-fA-F]{40,} | \b[0-9A-Za-z]{25,}\b";

/// Tried before the phone patterns, so that these are never mistaken for one.
const NOT_A_PHONE: &str = r"(?xi-u)
      [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}                                  # UUID
    | \b\d{4}[-/.]\d\d?[-/.]\d\d?(?:[T\x20]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:\x20?[+-]\d\d:?\d\d)?|\b)  # date
    | \b\d\d?[-/.]\d\d?[-/.]\d{4}\b
    | \b[0-3]?\d[/.][0-3]?\d[/.]\d\d\b
    | \b(?:19|20)\d\d(?:0\d|1[0-2])[0-3]\d\b
    | (?:[$]|(?u:[€£¥₹]))\x20?[+-]?\d+(?:[,.\x20]\d{3}\b)*(?:[.,]\d+)?             # amount
    | [+-]?\b\d{1,30}(?:[,.\x20]\d{3}){0,8}(?:[.,]\d{1,18})?\x20?(?:(?u:[€£¥₹])|(?:usd[ct]?|eur|gbp|eth|wei|credits|tokens|cents|points|bytes)\b)";

/// France's five pairs start like a date, so they come before [`NOT_A_PHONE`].
const PAIRS: &str = r"(?-u)\b0\d(?:\.\d\d){4}\b";

const PHONE: &str = r"(?xi-u) (?:
      \+\d{1,3}[\x20.-]?(?:\(\d{1,4}\)[\x20.-]?)?\d{1,12}(?:[\x20.-]\d{2,8}){0,5}
    | (?:\b\d\x20?)?\(\d{2,5}\)[\x20.-]?\d{3,5}(?:[\x20.-]?\d{3,4}|(?:[\x20.-]\d\d){2})
    | \b(?:1[\x20.-])?\d{3}[\x20.-]\d{3,4}[\x20.-]\d{4}
    | \b[6-9]\d{4}\x20\d{5}
    | \b0\d{1,4}(?:[\x20./-]\d{2,8}){1,4}
    | \b(?:0\d{9,10}|1?[2-9]\d\d[2-9]\d{6})
    ) (?:x\d{1,4})? \b";

/// After such a word, any seven digits are a phone number.
const PHONE_CUE: &str =
    r"(?i-u)\b(?:phone|call|tel|mobile|cell|whatsapp|sms|fax)\b[a-z\x20:.*]{0,12}";
const CUED_PHONE: &str = r"(?-u)\d{2,5}(?:[ .-]?\d{2,10}){1,4}\b";

/// After such a word, what can be read as a number is an amount.
const AMOUNT_CUE: &str = r#"(?i-u)(?:usd|eur|gbp|balance|amount|total|price|credits?|cost|fee|spent|paid)(?:_?[a-z]{2,9})?["']? ?(?:is|of|was|:|=)? ?["']?-?$"#;

/// Spans of the plain reading, each with its mask.
type Found = Vec<(Range<usize>, &'static str)>;

/// Each kind has a pass of its own: one tried first at every position would make a search quadratic.
pub fn mask(text: &str) -> String {
    let mut reading = Reading::of(text.to_owned());
    for find in [emails, wallet_names, numbers] {
        let found = find(&reading.plain);
        if !found.is_empty() {
            reading = Reading::of(reading.replace(found));
        }
    }
    reading.written
}

fn emails(plain: &str) -> Found {
    static EMAIL: LazyLock<Regex> = LazyLock::new(|| {
        let ending = r"[\p{Latin}\p{Cyrillic}]{2,}|中国|公司|日本|한국";
        fixed(Regex::new(&format!(
            r"(?:(?:{LABEL}|[.%+'])+|{UNSPACED})@(?:(?:{LABEL}|{UNSPACED})\.)+(?:{ending})"
        )))
    });
    EMAIL
        .find_iter(plain)
        .map(|found| (found.range(), "(email)"))
        .collect()
}

fn wallet_names(plain: &str) -> Found {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        // TON's addresses are here because they, too, may hold `-` and `_`.
        fixed(Regex::new(&format!(
            r"(?:(?:{LABEL}|{UNSPACED})\.){{1,4}}(?i-u:eth|sol)(?-u:\b)|(?-u:\b[EU]Q[\w-]{{46}})"
        )))
    });
    let is_solidity_file =
        |name: &str| name.ends_with(".sol") && name.starts_with(char::is_uppercase);
    let names = NAME
        .find_iter(plain)
        .filter(|found| !is_solidity_file(found.as_str()));
    names.map(|found| (found.range(), "(wallet)")).collect()
}

fn numbers(plain: &str) -> Found {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        fixed(Regex::new(&format!(
            r"(?<pairs>{PAIRS})|(?:{NOT_A_PHONE})|(?<wallet>{WALLET})|(?<phone>{PHONE})|[0-9]{{1,30}}\.[0-9]+|(?:{PHONE_CUE})(?:(?<cued_pairs>{PAIRS})|(?:{NOT_A_PHONE})|(?<cued>(?:{PHONE})|(?:{CUED_PHONE})))"
        )))
    });
    let judge = |found: Captures<'_>| {
        let group = |name| found.name(name);
        if let Some(wallet) = group("wallet") {
            return is_wallet(wallet.as_str()).then_some((wallet.range(), "(wallet)"));
        }
        let cued = group("cued").filter(|cued| digits_in(cued.as_str()) >= 7);
        let uncued =
            group("phone").filter(|phone| is_phone(phone.as_str(), &plain[..phone.start()]));
        Some((
            group("pairs")
                .or(group("cued_pairs"))
                .or(cued)
                .or(uncued)?
                .range(),
            "(phone)",
        ))
    };
    // To `\b` an underscore is part of a word, but in Markdown it stands around one.
    NUMBER
        .captures_iter(&plain.replace('_', "*"))
        .filter_map(judge)
        .collect()
}

struct Reading {
    written: String,
    plain: String,
    /// For each byte of `plain`, and for its end, the offset in `written`.
    origins: Vec<usize>,
}

impl Reading {
    fn of(written: String) -> Self {
        let (mut plain, mut origins, mut at) = (String::new(), Vec::new(), 0);
        while let Some((letter, width)) = first_letter(&written[at..]) {
            plain.extend(match letter {
                '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{202f}' | '\u{3000}' => Some(' '),
                '\u{2010}'..='\u{2015}' | '\u{2212}' => Some('-'),
                '０'..='９' | '＠' | '＋' | '－' | '．' => {
                    char::from_u32(letter as u32 - 0xfee0)
                }
                _ => Some(letter).filter(|letter| !is_invisible(*letter)),
            });
            origins.resize(plain.len(), at);
            at += width;
        }
        origins.push(at);
        Self {
            written,
            plain,
            origins,
        }
    }

    fn replace(&self, found: Found) -> String {
        let edits = found.into_iter().map(|(span, with)| Edit {
            span: self.origins[span.start]..self.origins[span.end],
            with: with.into(),
        });
        json::splice(&self.written, edits.collect())
            .unwrap_or_else(|json::BadSpan| "(withheld)".into())
    }
}

/// With its written width. A source may be JSON, so an escape is read as what it stands for.
fn first_letter(text: &str) -> Option<(char, usize)> {
    let escaped = match text.as_bytes() {
        [b'\\', b'n' | b'r' | b't', ..] => Some(('\n', 2)),
        [b'\\', b'u', ..] => text
            .get(2..6)
            .and_then(|hex| char::from_u32(u32::from_str_radix(hex, 16).ok()?))
            .zip(Some(6)),
        _ => None,
    };
    escaped.or_else(|| {
        text.chars()
            .next()
            .map(|letter| (letter, letter.len_utf8()))
    })
}

pub fn is_hex_wallet(text: &str) -> bool {
    let digits = text
        .strip_prefix("0x")
        .or(text.strip_prefix("0X"))
        .unwrap_or_default();
    digits.len() >= 40 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Thai, Chinese, Japanese and their neighbours put no spaces around a name.
pub fn is_unspaced(letter: char) -> bool {
    matches!(letter, '\u{e00}'..='\u{17ff}' | '\u{2e80}'..='\u{d7ff}')
}

/// Spares long words and bare hex, such as a commit or a UUID without its dashes.
fn is_wallet(candidate: &str) -> bool {
    let has = |class: fn(&u8) -> bool| candidate.as_bytes().iter().any(class);
    let is_ulid = candidate.len() == 26 && !has(u8::is_ascii_lowercase);
    has(u8::is_ascii_digit) && has(|byte| !byte.is_ascii_hexdigit()) && !is_ulid
}

fn digits_in(text: &str) -> usize {
    text.bytes().filter(u8::is_ascii_digit).count()
}

fn is_phone(candidate: &str, before: &str) -> bool {
    static QUANTITY: LazyLock<Regex> = LazyLock::new(|| {
        fixed(Regex::new(
            r"(?-u)^\+?[1-9](\d*|\d{0,2}([ .]\d{3})+)(?<fraction>\.\d+)?$",
        ))
    });
    static CUE: LazyLock<Regex> = LazyLock::new(|| fixed(Regex::new(AMOUNT_CUE)));
    let digits = digits_in(candidate);
    let is_amount = QUANTITY.captures(candidate).is_some_and(|quantity| {
        let just_before = &before[before.floor_char_boundary(before.len().saturating_sub(32))..];
        digits < 10
            || candidate.ends_with("000")
            || quantity.name("fraction").is_some()
            || CUE.is_match(just_before)
    });
    // A leading zero is a trunk prefix, so fewer digits than this are a time such as 09.30-17.00.
    let fewest = if candidate.starts_with('0') { 9 } else { 7 };
    (fewest..=15).contains(&digits) && !is_amount
}
