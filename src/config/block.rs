//! Reads the settings that shape the block: its tiers, its fields and the words of a style.

use proxy_core::block::BlockRules;
use proxy_core::block::style::Vocabulary;

use super::reader::Table;
use super::{fields, tiers};
use crate::text;

pub fn read(root: &mut Table<'_>, trust: &mut Table<'_>, block: &mut Table<'_>) -> BlockRules {
    let tiers = tiers::read(root, trust);
    BlockRules::new(tiers, fields::read(root), style_words(block))
}

/// `None` is the built-in vocabulary.
fn style_words(block: &mut Table<'_>) -> Option<Vocabulary> {
    let folder = block.folder();
    let chosen = block.text("style_words", |choice| match choice {
        "built-in" => Ok(None),
        path => text::read(&folder.join(path))
            .map(|words| Some(Vocabulary::new(&[&words])))
            .map_err(|error| format!("must be \"built-in\" or a file of words: {error}")),
    });
    chosen.flatten()
}
