//! The part of `proxy.toml` that the agent's instructions describe.
//!
//! They are often printed where the agent lives, with none of the proxy's secrets in the
//! environment. So the other settings are not read.

use std::path::Path;

use proxy_core::block::BlockRules;

use super::reader::Table;
use super::{fields, file, tiers};

#[derive(Default)]
pub struct Outline {
    pub block: BlockRules,
    pub has_segments: bool,
    pub has_broker: bool,
}

impl Outline {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        file::load(path, read)
    }
}

fn read(mut root: Table<'_>) -> Option<Outline> {
    let tiers = tiers::written(&mut root).unwrap_or_default();
    let segments = root.tables("segments");
    let outline = Outline {
        block: BlockRules::new(tiers, fields::read(&mut root), None),
        has_segments: !segments.is_empty(),
        has_broker: root.has("broker"),
    };
    segments.into_iter().for_each(Table::skip_the_rest);
    root.skip_the_rest();
    Some(outline)
}
