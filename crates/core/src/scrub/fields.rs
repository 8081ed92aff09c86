//! Finds what makes somebody else's tag an imitation of ours: a field's name followed by `:` or
//! `=`, or the start of a provenance comment. It sees through the same disguises as for a tag.

use super::directive::Directive;
use super::glyphs::{Glyph, Glyphs, SEAM_READ};
use super::place::Place;
use super::tables::SEPARATORS;
use crate::markup;

/// What may also stand around a name: `"trust_tier":`, `**trust_tier**:`, `<!-- ctx`.
const DECORATIONS: &[u8] = b"\"'`*!";

/// As many names as fit in a word, matched at once by shift-and as in
/// [`spelling`](super::spelling).
#[derive(Debug)]
struct Group {
    /// For each ASCII byte, the prefixes that end in it.
    ending_in: [u128; 128],
    empty: u128,
    /// The whole names that count once `:` or `=` follows, and those that count at once.
    before_sign: u128,
    sufficient: u128,
    /// The starts of the names that are common words.
    common: u128,
    used_bits: usize,
}

impl Group {
    const BITS: usize = u128::BITS as usize;
    const EMPTY: Self = Self {
        ending_in: [0; 128],
        empty: 0,
        before_sign: 0,
        sufficient: 0,
        common: 0,
        used_bits: 0,
    };

    /// Gives the bit of the whole name.
    fn add(&mut self, letters: &[u8]) -> u128 {
        let mut prefix = 1 << self.used_bits;
        self.empty |= prefix;
        self.used_bits += letters.len() + 1;
        for letter in letters {
            prefix <<= 1;
            // Unicode's confusables spell a capital I as `l`.
            let look_alikes: &[u8] = match letter {
                b'o' => b"0",
                b'i' => b"l1",
                b'l' => b"1",
                _ => b"",
            };
            for byte in look_alikes.iter().chain([letter]) {
                self.ending_in[usize::from(*byte)] |= prefix;
            }
        }
        prefix
    }
}

fn is_letter(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'<'
}

fn is_filler(byte: u8) -> bool {
    !is_letter(byte)
        && (byte == SEAM_READ || SEPARATORS.contains(&byte) || DECORATIONS.contains(&byte))
}

#[derive(Debug)]
pub struct Fields(Vec<Group>);

/// Where a field was found.
#[derive(Clone, Copy)]
pub struct Evidence {
    /// `usize::MAX` if there is none.
    pub end: usize,
    pub last_seam: Option<usize>,
}

impl Evidence {
    pub fn is_found(self) -> bool {
        self.end != usize::MAX
    }
}

#[derive(Clone, Copy, Default)]
struct Progress {
    prefixes: u128,
    /// Where it stood at a directive or a seam, and may go on from.
    parked: u128,
}

impl Fields {
    /// The block's fields, of which the settings add `operators_fields`.
    pub fn of_block(operators_fields: &[&str]) -> Self {
        let mut fields = Self::named(markup::FIELDS.iter().chain(operators_fields));
        let (group, whole) = fields.add(&format!("<{}", markup::PROVENANCE));
        group.sufficient |= whole;
        fields
    }

    pub fn of_provenance() -> Self {
        Self::named(markup::PROVENANCE_ATTRIBUTES.iter())
    }

    fn named<'a>(names: impl Iterator<Item = &'a &'a str>) -> Self {
        let mut fields = Self(Vec::new());
        for name in names {
            let (group, whole) = fields.add(name);
            group.before_sign |= whole;
        }
        fields
    }

    fn add(&mut self, name: &str) -> (&mut Group, u128) {
        let mut letters = name.to_ascii_lowercase().into_bytes();
        letters.retain(|byte| is_letter(*byte));
        letters.truncate(Group::BITS - 1);
        let is_full = |group: &Group| group.used_bits + letters.len() >= Group::BITS;
        if self.0.last().is_none_or(is_full) {
            self.0.push(Group::EMPTY);
        }
        let last = self.0.len() - 1;
        let whole = self.0[last].add(&letters);
        if name.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            self.0[last].common |= whole >> letters.len();
        }
        (&mut self.0[last], whole)
    }

    /// The first in `glyphs`, which start inside a tag and are read no further than a byte that `stops_at`.
    pub fn find(&self, mut glyphs: Glyphs<'_>, stops_at: &[u8]) -> Evidence {
        let mut evidence = Evidence {
            end: usize::MAX,
            last_seam: None,
        };
        let mut search = Search {
            groups: &self.0,
            progress: vec![Progress::default(); self.0.len()],
            directive: None,
            previous: b' ',
            at_word_start: true,
            place: Place::Tag,
        };
        while let Some(glyph) = glyphs.next() {
            match glyph.first() {
                byte if stops_at.contains(&byte) => break,
                SEAM_READ => {
                    evidence.last_seam = Some(glyph.span.start);
                    search.park();
                }
                b' ' if &glyphs.text()[glyph.span.clone()] != " " => {
                    search.place = search.place.after(b'\n');
                }
                b'/' if matches!(search.previous, b' ' | SEAM_READ) => {
                    if let Some(directive) = Directive::starting(glyphs) {
                        search.directive = Some(directive);
                        search.park();
                    }
                }
                _ => {}
            }
            if search.is_completed_by(&glyph) {
                evidence.end = glyph.span.end;
                break;
            }
        }
        evidence
    }
}

struct Search<'a> {
    groups: &'a [Group],
    progress: Vec<Progress>,
    directive: Option<Directive>,
    previous: u8,
    at_word_start: bool,
    place: Place,
}

impl Search<'_> {
    fn park(&mut self) {
        for progress in &mut self.progress {
            progress.parked |= progress.prefixes;
        }
    }

    fn is_completed_by(&mut self, glyph: &Glyph) -> bool {
        let is_inside_a_word =
            !self.at_word_start && !glyph.is_ligature() && glyph.first().is_ascii_lowercase();
        let is_idle =
            self.directive.is_none() && self.progress.iter().all(|progress| progress.prefixes == 0);
        if is_inside_a_word && is_idle {
            self.previous = glyph.first();
            self.place = self.place.after(glyph.first());
            return false;
        }
        glyph.all().any(|byte| self.read(byte))
    }

    /// Says whether the byte completes a field.
    fn read(&mut self, byte: u8) -> bool {
        // The gateway turns a written-out `\n` into a space.
        let may_be_space = byte == b'n' && self.previous == b'\\';
        let is_skipped = may_be_space || is_filler(byte);
        let may_start = self.at_word_start || byte == b'<';
        let is_sign = matches!(byte, b':' | b'=');
        self.directive.take_if(|directive| directive.ends_at(byte));
        let is_boundary = byte == SEAM_READ || (self.directive.is_some() && byte == b' ');
        let suits_a_field = self.place.suits_a_field() || self.directive.is_some();
        self.place = self.place.after(if may_be_space { b'\n' } else { byte });
        self.previous = byte;
        self.at_word_start = may_be_space || !byte.is_ascii_alphanumeric();

        for (group, progress) in self.groups.iter().zip(&mut self.progress) {
            let signed = if is_sign { group.before_sign } else { 0 };
            if progress.prefixes & (signed | group.sufficient) != 0 {
                return true;
            }
            let out_of_place = if suits_a_field { 0 } else { group.common };
            let in_place = group.empty & !out_of_place;
            let started = if may_start { in_place } else { 0 };
            let advanced =
                ((progress.prefixes | started) << 1) & group.ending_in[usize::from(byte)];
            let kept = if is_skipped { progress.prefixes } else { 0 };
            let resumed = if is_boundary { progress.parked } else { 0 };
            progress.prefixes = advanced | kept | resumed;
        }
        false
    }
}
