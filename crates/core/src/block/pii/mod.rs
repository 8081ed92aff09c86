//! Masks emails, phone numbers, bank details and wallets in text from a database, a URL or Discord.
//!
//! Each kind is sought in a [plain form](plain) of the text, and what is not found is kept as it was
//! written. Where a thing could be a person's or not, the [name in front of it](cue) decides, and
//! with no such name it is masked.

mod bank;
mod cue;
mod email;
mod groups;
mod name;
mod numbering;
mod phone;
mod plain;
mod quantity;
mod wallet;

use std::ops::Range;

pub use name::Name;
use unicode_normalization::char::is_combining_mark;
pub use wallet::is_hex_wallet;

pub use super::letters::is_unspaced;
use crate::cost;

/// Emails come first, since one may hold a phone number or a wallet.
pub fn mask(text: &str) -> String {
    let mut text = mask_each(text, plain::of(text), email::find, "(email)");
    text = mask_each(&text, plain::of(&text), bank::find_iban, "(iban)");
    text = mask_each(&text, plain::of(&text), bank::find_card, "(card)");
    text = mask_each(&text, plain::of(&text), wallet::find, "(wallet)");
    let without_quantities = quantity::blank(plain::of(&text));
    mask_each(&text, without_quantities, phone::find, "(phone)")
}

/// `find` gives the first thing of its kind that starts at or after an offset of `plain`.
fn mask_each(
    written: &str,
    plain: String,
    find: impl Fn(&str, usize) -> Option<Range<usize>>,
    mask: &str,
) -> String {
    let mut masked = String::with_capacity(written.len());
    let mut offsets = plain::Offsets::new(written);
    let (mut searched, mut copied) = (0, 0);
    while let Some(found) = find(&plain, searched) {
        masked.push_str(&written[copied..offsets.written(found.start)]);
        masked.push_str(mask);
        searched = found.end;
        copied = offsets.written(found.end);
    }
    masked.push_str(&written[copied..]);
    masked
}

/// Loads the phone metadata, so that the first run that needs it does not wait for it.
pub fn prepare() {
    numbering::prepare();
}

/// The length in bytes of the word that `letters` start with. Besides letters and digits it may hold
/// `punctuation`. It ends where the script changes between one with spaces and one without.
fn word_length(letters: impl Iterator<Item = char>, punctuation: &str) -> usize {
    let mut letters = letters.peekable();
    let starts_unspaced = letters.peek().is_some_and(|first| is_unspaced(*first));
    let belongs = |letter: &char| {
        let spells = letter.is_alphanumeric() || is_combining_mark(*letter);
        (spells && is_unspaced(*letter) == starts_unspaced) || punctuation.contains(*letter)
    };
    let length = letters.take_while(belongs).map(char::len_utf8).sum();
    cost::count(length + 1);
    length
}

#[cfg(test)]
mod tests;
