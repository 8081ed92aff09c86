//! `instructions`: the text for the agent's `SOUL.md`.

use std::path::Path;

use proxy_core::block::instructions::{BlockPlace, Instructions};

use super::say;
use crate::config::Outline;

pub fn run(named: Option<&Path>) -> anyhow::Result<()> {
    let usual = Some(Path::new("proxy.toml")).filter(|path| path.exists());
    let outline = match named.or(usual) {
        Some(path) => Outline::load(path)?,
        None => Outline::default(),
    };
    let instructions = Instructions {
        rules: &outline.block,
        placement: BlockPlace::Message,
        segments: outline.has_segments,
        broker: outline.has_broker,
    };
    say(instructions.to_string().trim_end())
}
