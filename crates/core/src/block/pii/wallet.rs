//! Finds wallets: addresses in hex, base58, bech32 or base32, and names such as `example.eth`.

use std::ops::Range;

use regex::regex;

use super::cue::{self, Cue};
use super::word_length;
use crate::cost;

/// A Solana address has at least this many characters, and most ids of records have fewer.
const SHORTEST_BASE58: usize = 32;
/// Addresses in one case, which are bech32 or base32, have more. A ULID or a cuid has fewer.
const SHORTEST_IN_ONE_CASE: usize = 38;
const MAX_LABELS: usize = 4;

pub fn find(plain: &str, from: usize) -> Option<Range<usize>> {
    let candidates = regex!(
        r"(?x-u)
              \b[EU]Q[\w-]{46}            # TON's addresses may hold `-` and `_`
            | [0-9A-Za-z]{25,}
            | \.(?i:eth|sol)\b"
    );
    let text = &plain[from..];
    let found = candidates.find_iter(text).find_map(|candidate| {
        if candidate.as_str().starts_with('.') {
            return name(text, candidate.range());
        }
        let cue = || cue::before(&plain[..from + candidate.start()]);
        is_address(candidate.as_str(), cue).then(|| candidate.range())
    });
    cost::count(found.as_ref().map_or(text.len(), |span| span.end));
    found.map(|span| from + span.start..from + span.end)
}

/// The whole of a name that has its `.eth` or `.sol` at `ending`.
fn name(text: &str, ending: Range<usize>) -> Option<Range<usize>> {
    let label_before = |end: usize| word_length(text[..end].chars().rev(), "-_");
    let mut start = ending.start - label_before(ending.start);
    if start == ending.start {
        return None;
    }
    for _ in 1..MAX_LABELS {
        match text[..start].strip_suffix('.').map(str::len) {
            Some(dot) if label_before(dot) > 0 => start = dot - label_before(dot),
            _ => break,
        }
    }
    let name = &text[start..ending.end];
    let is_solidity_file = name.ends_with(".sol") && name.starts_with(char::is_uppercase);
    (!is_solidity_file && !goes_on_as_code(&text[ending.end..])).then_some(start..ending.end)
}

/// As in `web3.eth.getBalance`. In `example.eth.limo`, a website shows what the name holds.
fn goes_on_as_code(after: &str) -> bool {
    let Some(member) = after.strip_prefix('.') else {
        return false;
    };
    let length = word_length(member.chars(), "_");
    let is_website = ["limo", "link", "xyz"].contains(&&member[..length]);
    let is_called = length > 0 && member[length..].starts_with('(');
    is_called || (member.starts_with(char::is_lowercase) && !is_website)
}

fn is_address(run: &str, cue: impl FnOnce() -> Option<Cue>) -> bool {
    cost::count(run.len());
    let has = |class: fn(&u8) -> bool| run.as_bytes().iter().any(class);
    if regex!("0[xX][0-9a-fA-F]{40}").is_match(run) {
        return true;
    }
    let cue = cue();
    if cue == Some(Cue::Wallet) && has(u8::is_ascii_digit) {
        return true;
    }
    // Bare hex is a commit, a digest or a UUID without its dashes.
    if !has(|byte| !byte.is_ascii_hexdigit()) {
        return false;
    }
    if !has(u8::is_ascii_lowercase) || !has(u8::is_ascii_uppercase) {
        return run.len() >= SHORTEST_IN_ONE_CASE && has(u8::is_ascii_digit);
    }
    // An app may well use a wallet as an id, so a name spares only what cannot be one.
    let could_be_base58 = run.len() >= SHORTEST_BASE58 && !run.contains(['0', 'O', 'I', 'l']);
    let is_record_id = cue == Some(Cue::Impersonal) && !could_be_base58;
    let least_share = if could_be_base58 { 0.85 } else { 0.65 };
    !is_record_id && share_in_words(run) < least_share
}

/// Tells `convertUtf8ToBase64String` from random letters, which seldom stay in one case for long.
fn share_in_words(run: &str) -> f64 {
    let is_vowel = |letter: &char| "aeiouyAEIOUY".contains(*letter);
    let can_be_said = |word: &&str| {
        let vowels = word.chars().filter(is_vowel).count();
        word.len() >= 3 && 6 * vowels >= word.len()
    };
    let word = regex!("[A-Z]?[a-z]+");
    let words = word.find_iter(run).map(|word| word.as_str());
    let in_words: usize = words.filter(can_be_said).map(str::len).sum();
    in_words as f64 / run.len() as f64
}

pub fn is_hex_wallet(text: &str) -> bool {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    let digits = digits.unwrap_or_default();
    digits.len() >= 40 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}
