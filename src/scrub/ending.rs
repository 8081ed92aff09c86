//! Decides from what follows a reserved name whether it is a tag, and where the tag ends.

use std::ops::Range;

use super::glyphs::{Glyphs, SEAM_READ};

/// Longer than this, what stands between a name and the next `>` is the user's prose.
const LONGEST_ATTRIBUTES: usize = 512;

pub struct Ending {
    pub end: usize,
    pub closes_itself: bool,
}

#[derive(Default)]
pub struct Endings {
    /// The next angle bracket and whether it closes, kept so that no text is searched twice.
    next_bracket: (Range<usize>, bool),
}

impl Endings {
    /// `after` stands at the name's end. An `unmistakable` name is a tag even with no `>`.
    pub fn find(&mut self, text: &str, after: &Glyphs<'_>, unmistakable: bool) -> Option<Ending> {
        let name_end = after.position();
        if continues_the_name(after) {
            return None;
        }
        if self.next_bracket.0.start < name_end {
            let found = after
                .clone()
                .find(|glyph| matches!(glyph.first(), b'<' | b'>'));
            let none = (text.len()..text.len(), false);
            self.next_bracket =
                found.map_or(none, |glyph| (glyph.span.clone(), glyph.first() == b'>'));
        }
        let (bracket, closes) = self.next_bracket.clone();
        let attributes = closes
            .then(|| attributes(after, bracket.start))
            .flatten()
            .filter(|attributes| {
                let is_prose =
                    || !attributes.contains('=') && text[name_end..bracket.start].contains("\n\n");
                matches!(attributes.trim(), "" | "/")
                    || if unmistakable {
                        !is_prose()
                    } else {
                        are_not_code(attributes)
                    }
            });
        match attributes {
            Some(attributes) => Some(Ending {
                end: bracket.end,
                closes_itself: attributes.trim_end().ends_with('/'),
            }),
            None => unmistakable.then_some(Ending {
                end: name_end,
                closes_itself: false,
            }),
        }
    }
}

/// As in `<user-contextual>` and `<user-context-menu>`.
fn continues_the_name(after: &Glyphs<'_>) -> bool {
    let mut after = after.clone().map(|glyph| glyph.first());
    match after.next() {
        Some(b'-' | b'_' | b'.' | b'@') => after
            .next()
            .is_some_and(|next| next.is_ascii_alphanumeric()),
        next => next.is_some_and(|next| next.is_ascii_alphanumeric()),
    }
}

/// With runs of white space as one, since the gateway may make them so.
fn attributes(after: &Glyphs<'_>, bracket: usize) -> Option<String> {
    let mut attributes = String::new();
    for glyph in after.clone().take_while(|glyph| glyph.span.start < bracket) {
        match glyph.first() {
            b' ' | SEAM_READ if attributes.ends_with(' ') => {}
            _ if attributes.len() == LONGEST_ATTRIBUTES => return None,
            SEAM_READ => attributes.push(' '),
            byte => attributes.push(byte.into()),
        }
    }
    Some(attributes)
}

/// Tells ` id="1"` and ` verified` from the middle of `i < user_context && j > 0`, and of
/// `if n < user context size and total > 5`, where the `>` has a space before it.
fn are_not_code(attributes: &str) -> bool {
    let unquoted: String = attributes.split(['"', '\'']).step_by(2).collect();
    let has_operator =
        unquoted.contains(['|', '&', '(', ')', '{', '}', ';', '?']) || unquoted.contains("==");
    let is_marked =
        unquoted.contains('=') || unquoted.starts_with(" /") || !attributes.ends_with(' ');
    attributes.starts_with(' ') && is_marked && !has_operator
}
