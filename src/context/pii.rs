//! Masks emails, phone numbers and wallets in text from a database, a URL or Discord.

use std::sync::LazyLock;

use regex::{Captures, Regex};

const EMAIL: &str = r"[\p{Latin}\p{Cyrillic}\p{Greek}0-9._%+'-]+[@＠][\p{Latin}\p{Cyrillic}\p{Greek}0-9-]+(?:\.[\p{Latin}\p{Cyrillic}\p{Greek}0-9-]+)*\.[\p{Latin}\p{Cyrillic}]{2,}";

/// Hex, a wallet's name, TON's form, or a run long enough for base58, bech32 or base32.
const WALLET: &str = r"(?x-u) 0[xX][0-9a-fA-F]{40,} | \b[\w-]{1,64}\.(?:eth|sol)\b | \b[EU]Q[\w-]{46} | \b(?:addr1|stake1)?[0-9A-Za-z]{25,}\b";

/// Tried before the phone patterns, so that these are never mistaken for one.
const NOT_A_PHONE: &str = r"(?xi-u)
      [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}                                  # UUID
    | \b\d{4}[-/.]\d\d?[-/.]\d\d?(?:[T\x20]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:\x20?[+-]\d\d:?\d\d)?|\b)  # date
    | \b\d\d?[-/.]\d\d?[-/.]\d{4}\b
    | (?:[$]|(?u:[€£¥₹])|\b(?:usd|eur|gbp|balance|amount|total|price|credits)\b:?)\x20?[+-]?\d+(?:[,.\x20]\d{3}\b)*(?:[.,]\d+)?
    | [+-]?\b\d{1,30}(?:[,.\x20]\d{3}){0,8}(?:[.,]\d{1,18})?\x20?(?:(?u:[€£¥₹])|(?:usd[ct]?|eur|gbp|eth|wei|credits|tokens|cents|points|bytes)\b)";

const PHONE: &str = r"(?xi-u)
      \+\d{1,3}[\x20.-]?(?:\(\d{1,4}\)[\x20.-]?)?\d{1,12}(?:[\x20.-]\d{2,8}){0,5}\b
    | \(\d{2,5}\)[\x20.-]?\d{3,5}[\x20.-]?\d{3,4}\b
    | \b(?:1[\x20.-])?\d{3}[\x20.-]\d{3,4}[\x20.-]\d{4}\b
    | \b0\d{1,4}(?:[\x20./-]\d{2,8}){1,4}\b
    | \b(?:0\d{9,10}|1?[2-9]\d\d[2-9]\d{6})\b";

/// After such a word, any seven digits are a phone number.
const CUE: &str = r"(?i-u)\b(?:phone|call|tel|mobile|cell|whatsapp|sms|fax)\b[a-z\x20:.]{0,12}";

/// Emails have a pass of their own: tried first at every position, they would make a search quadratic.
static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    let cued = r"[0-9]{3,5}[ .-]?[0-9]{4,10}(?:[ .-][0-9]{2,4}){0,3}";
    let decimal = r"[0-9]{1,30}\.[0-9]+";
    let others = format!(
        r"(?:{NOT_A_PHONE})|(?<wallet>{WALLET})|(?<cue>{CUE})(?:(?<spared>{NOT_A_PHONE})|(?:{PHONE})|{cued}\b)|(?<phone>{PHONE})|{decimal}"
    );
    [EMAIL, &others].map(|pattern| Regex::new(pattern).expect("the pattern is fixed"))
});

pub fn mask(text: &str) -> String {
    let [emails, others] = &*PATTERNS;
    let text = emails.replace_all(text, "(email)");
    let masked = others.replace_all(&text, |found: &Captures<'_>| {
        let group = |name| found.name(name).map(|group| group.as_str());
        if group("wallet").is_some_and(is_wallet) {
            "(wallet)".to_owned()
        } else if let Some(cue) = group("cue").filter(|_| group("spared").is_none()) {
            format!("{cue}(phone)")
        } else if group("phone").is_some_and(is_phone) {
            "(phone)".to_owned()
        } else {
            found[0].to_owned()
        }
    });
    masked.into_owned()
}

pub fn is_hex_wallet(text: &str) -> bool {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or_default();
    digits.len() >= 40 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Spares long words and bare hex, such as a commit or a UUID without its dashes.
fn is_wallet(candidate: &str) -> bool {
    let has = |class: fn(&u8) -> bool| candidate.as_bytes().iter().any(class);
    let is_ulid = candidate.len() == 26 && !has(u8::is_ascii_lowercase);
    candidate.contains('.') || (has(u8::is_ascii_digit) && has(|byte| !byte.is_ascii_hexdigit()) && !is_ulid)
}

fn is_phone(candidate: &str) -> bool {
    let digits = candidate.bytes().filter(u8::is_ascii_digit).count();
    let is_round_number = digits == candidate.len() && candidate.ends_with("000");
    let is_decimal = candidate.parse::<f64>().is_ok() && candidate.contains('.');
    // A leading zero is a trunk prefix, so fewer digits than this are a time such as 09.30-17.00.
    let fewest = if candidate.starts_with('0') { 9 } else { 7 };
    (fewest..=15).contains(&digits) && !is_decimal && !is_round_number
}
