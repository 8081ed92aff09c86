//! Reads the settings that shape the block: its tiers, its fields and the words of a style.

use proxy_core::block::BlockRules;
use proxy_core::block::column::{MODEL, TURNS_PER_DAY};
use proxy_core::block::field::Field;
use proxy_core::block::style::Vocabulary;

use super::reader::Table;
use super::{fields, tiers};
use crate::text;

pub fn read(root: &mut Table<'_>, trust: &mut Table<'_>, block: &mut Table<'_>) -> BlockRules {
    let tiers = tiers::read(root, trust);
    let mut rules = BlockRules::new(tiers, fields::read(root), style_words(block));
    rules.reads_allowance = root.has("allowance");
    let is_allowances = |field: &Field| [MODEL, TURNS_PER_DAY].contains(&field.name.as_str());
    if rules.reads_allowance && rules.fields.iter().any(is_allowances) {
        let fault = "reads `model` and `turns_per_day`, so no field can have those names";
        root.fault("allowance", fault);
    }
    rules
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
