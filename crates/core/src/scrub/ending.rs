//! Decides from what follows a name whether it is a tag, and where the tag ends.

use regex::regex;

use super::glyphs::{FOREIGN, Glyphs, SEAM_READ};
use super::spelling::Likeness;
use crate::cost;

/// Longer than this, what stands between a name and the next `>` is the user's prose.
const MAX_ATTRIBUTES_LENGTH: usize = 512;
/// So are more words than this that are no `key=value`.
const MAX_BARE_WORDS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finish {
    /// With `>`.
    Bracket,
    /// With `/>`.
    SelfClosed,
    /// The tag ends with its name.
    Never,
    /// So far from its `<` that the tag is taken to be the `<` alone.
    Far,
}

pub struct TagEnding {
    pub end: usize,
    pub finish: Finish,
    /// Whether the tag is ours whatever it holds.
    pub is_reserved: bool,
}

/// Remembers its last search, so that no text is searched twice.
#[derive(Default)]
pub struct Endings {
    searched_to: usize,
    found_closing_bracket: bool,
}

impl Endings {
    /// `after` stands at the name's end.
    pub fn find(&mut self, after: Glyphs<'_>, likeness: Likeness) -> Option<TagEnding> {
        if continues_the_name(after) {
            return None;
        }
        let mut at_name = TagEnding {
            end: after.position(),
            finish: Finish::Never,
            is_reserved: likeness == Likeness::Exact,
        };
        if after.position() < self.searched_to {
            // A second reserved name before the same `>` is taken for a tag, with its attributes unread.
            if self.found_closing_bracket && at_name.is_reserved {
                at_name.finish = Finish::Bracket;
            }
            return Some(at_name);
        }
        let Some((attributes, beyond)) = self.attributes(after) else {
            return Some(at_name);
        };
        let is_reserved = match likeness {
            Likeness::Exact => !are_prose(&attributes, beyond),
            Likeness::Spaced => !are_code(&attributes) && !are_prose(&attributes, beyond),
            Likeness::Similar => false,
        };
        if !is_reserved && (likeness == Likeness::Exact || are_code(&attributes)) {
            return Some(at_name);
        }
        Some(TagEnding {
            end: beyond.position(),
            finish: match attributes.trim_end().ends_with('/') {
                true => Finish::SelfClosed,
                false => Finish::Bracket,
            },
            is_reserved,
        })
    }

    /// How the text up to the next `>` reads, and the glyphs beyond it. Runs of white space are one
    /// space, since the gateway may make them so.
    fn attributes<'a>(&mut self, mut glyphs: Glyphs<'a>) -> Option<(String, Glyphs<'a>)> {
        let mut attributes = String::new();
        self.searched_to = glyphs.text().len();
        self.found_closing_bracket = false;
        for glyph in &mut glyphs {
            match glyph.first() {
                bracket @ (b'<' | b'>') => {
                    self.searched_to = glyph.span.end;
                    self.found_closing_bracket = bracket == b'>';
                    break;
                }
                _ if attributes.len() > MAX_ATTRIBUTES_LENGTH => {}
                b' ' | SEAM_READ if attributes.ends_with(' ') => {}
                SEAM_READ => attributes.push(' '),
                byte => attributes.push(byte.into()),
            }
        }
        let is_tag_sized = attributes.len() <= MAX_ATTRIBUTES_LENGTH;
        (self.found_closing_bracket && is_tag_sized).then_some((attributes, glyphs))
    }
}

/// As in `<user-contextual>` and `<user-context-menu>`.
fn continues_the_name(after: Glyphs<'_>) -> bool {
    let mut bytes = after.bytes();
    let next = match bytes.next() {
        Some(b'-' | b'_' | b'.' | b'@') => bytes.next(),
        next => next,
    };
    next.is_some_and(|next| next.is_ascii_alphanumeric())
}

fn are_blank(attributes: &str) -> bool {
    matches!(attributes.trim(), "" | "/")
}

/// Tells ` id="1"` and ` verified` from the middle of `<user-context by mistake. Is it > 20?`
fn are_prose(attributes: &str, beyond: Glyphs<'_>) -> bool {
    let pair_or_directive = regex!(r#"[a-z0-9_.-]+ ?[=:] ?("[^"]*"|'[^']*'|[^ ]*)| /[^ ]*|/ ?$"#);
    let ends_a_comment = attributes.ends_with("--");
    if are_blank(attributes) || ends_a_comment {
        return false;
    }
    cost::count(attributes.len());
    let bare = pair_or_directive.replace_all(attributes, " ");
    // Scripts such as Chinese put no space between words.
    let words_in = |run: &str| run.matches(char::from(FOREIGN)).count().div_ceil(2).max(1);
    let bare_words: usize = bare.split_whitespace().map(words_in).sum();
    let has_pair = attributes.contains('=');
    if bare_words <= usize::from(has_pair) {
        return false;
    }
    let is_operator = match beyond.bytes().next() {
        _ if bare.ends_with(['-', '=']) => true,
        Some(b'0'..=b'9' | b'=' | b'$') => true,
        Some(b' ') => attributes.ends_with(' '),
        _ => false,
    };
    let ends_a_sentence = [". ", "? ", "! "].iter().any(|mark| bare.contains(mark));
    is_operator || ends_a_sentence || bare_words > MAX_BARE_WORDS
}

/// Tells them from the middle of `i < user_context && j > 0`, and of
/// `if n < user context size and total > 5`, where the `>` has a space before it.
fn are_code(attributes: &str) -> bool {
    if are_blank(attributes) {
        return false;
    }
    cost::count(attributes.len());
    let unquoted: String = attributes.split(['"', '\'']).step_by(2).collect();
    let has_operator =
        unquoted.contains(['|', '&', '(', ')', '{', '}', ';', '?']) || unquoted.contains("==");
    let is_comparison =
        attributes.ends_with(' ') && !unquoted.contains('=') && !unquoted.starts_with(" /");
    has_operator || is_comparison || !attributes.starts_with(' ')
}
