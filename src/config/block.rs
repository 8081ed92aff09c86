//! Reads the settings that shape the block: its tiers, its fields and the words of a style.

use proxy_core::block::BlockRules;
use proxy_core::block::style::WordList;

use super::reader::Table;
use super::{fields, read_text, tiers};

pub fn read(root: &mut Table<'_>, trust: &mut Table<'_>, block: &mut Table<'_>) -> BlockRules {
    BlockRules::new(
        tiers::read(root, trust),
        fields::read(root),
        style_words(block),
    )
}

fn style_words(block: &mut Table<'_>) -> Option<WordList> {
    let folder = block.folder();
    block.text("style_words", |choice| match choice {
        "built-in" => Ok(WordList::new(WordList::BUILT_IN)),
        path => read_text(&folder.join(path))
            .map(|words| WordList::new(&words))
            .map_err(|error| format!("must be \"built-in\" or a file of words: {error}")),
    })
}
