//! Titles and previews, cut as the gateway cuts them.

use crate::json::{self, Edit, Node};

/// How the gateway cuts one kind of summary: its most characters, and what ends one that was longer.
#[derive(Clone, Copy)]
pub struct Form(pub usize, pub &'static str);

pub const TASK_TITLE: Form = Form(80, "…");
pub const SESSION_TITLE: Form = Form(60, "…");
pub const PREVIEW: Form = Form(240, "...");

impl Form {
    /// On one line.
    pub fn of(self, words: &str) -> String {
        let Self(length, ending) = self;
        let line = Vec::from_iter(words.split_whitespace().take(length)).join(" ");
        if line.chars().count() <= length {
            return line;
        }
        let kept = line
            .chars()
            .take(length.saturating_sub(ending.chars().count()));
        kept.chain(ending.chars()).collect()
    }

    pub fn edit(self, summary: Node<'_>, words: &str) -> Edit {
        Edit {
            span: summary.span(),
            with: format!("\"{}\"", json::escape(&self.of(words))),
        }
    }
}
