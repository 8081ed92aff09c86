//! A regular expression that lets another program, the plugin, tell which texts need no scrubbing.

use itertools::Itertools;

use super::glyphs::{FOREIGN, SEAM_READ, reads_as};
use super::tables::SEPARATORS;
use crate::markup;

/// Later characters are too rare to look up, and each counts as an interruption.
const LAST_READ: char = '\u{1ffff}';
/// An entity, a JSON escape, or the `<` among Unicode's tag characters. Any of these may open a tag.
const DISGUISED_OPENING: &str = r"&(?:#|lt|LT|[0-9A-Za-z]{0,32}[;\\\x00-\x08\x0b\x0c\x0e-\x1f\x7f])|\\u[0-9A-Fa-f]{4}|\u{e003c}";

/// Matches every text that the scrubber would change, and few others: those in which a `<` is
/// followed by one of our names, or by the start of one and then something that may interrupt it.
///
/// It means the same to the `regex` crate and to JavaScript with the `u` flag.
pub fn tag_start_pattern() -> String {
    let all = ('\0'..=LAST_READ).map(|letter| (letter, reads_as(letter)));
    let readings = all.filter(|(_, reads)| reads[0] != FOREIGN).collect_vec();
    let class = |is_member: &dyn Fn([u8; 3]) -> bool| {
        let members = readings.iter().filter(|(_, reads)| is_member(*reads));
        class_of(members.map(|(letter, _)| u32::from(*letter)))
    };
    let one_of = |bytes: &[u8]| class(&|reads| reads[1] == 0 && bytes.contains(&reads[0]));

    let interrupting = [0, SEAM_READ, b'"', b'\\', b'&'];
    let interruption = class(&|reads| reads[1] != 0 || interrupting.contains(&reads[0]));
    let gaps = SEPARATORS.iter().filter(|it| !interrupting.contains(it));
    let gap = one_of(&gaps.copied().chain(*b"!").collect_vec());
    let letter = |byte: u8| match byte {
        b'o' => one_of(b"o0") + &gap + "*",
        _ => one_of(&[byte]) + &gap + "*",
    };
    let names = [markup::BLOCK, markup::SEGMENT, markup::PROVENANCE].map(|name| {
        let letters = name.bytes().filter(u8::is_ascii_alphabetic);
        letters.map(letter).collect_vec()
    });
    let wholes = names.iter().map(|letters| letters.concat()).join("|");
    let starts = names.iter().map(|letters| any_start(letters)).join("|");
    let (opening, later) = (one_of(b"<"), r"[\u{20000}-\u{10ffff}]");
    let directive = one_of(b" ") + &one_of(b"/");
    let interrupted = format!("(?:{starts})(?:{interruption}|{directive}|{later})");
    format!("{DISGUISED_OPENING}|{opening}{gap}*(?:{wholes}|{interrupted})")
}

/// Matches none of `parts`, or the first few.
fn any_start(parts: &[String]) -> String {
    let nest = |rest: String, part: &String| format!("(?:{part}{rest})?");
    parts.iter().rev().fold(String::new(), nest)
}

fn class_of(sorted_codes: impl Iterator<Item = u32>) -> String {
    let ranges = sorted_codes.map(|code| (code, code)).coalesce(|one, next| {
        if one.1 + 1 == next.0 {
            Ok((one.0, next.1))
        } else {
            Err((one, next))
        }
    });
    let mut written = ranges.map(|(first, last)| match first == last {
        true => format!(r"\u{{{first:x}}}"),
        false => format!(r"\u{{{first:x}}}-\u{{{last:x}}}"),
    });
    format!("[{}]", written.join(""))
}
