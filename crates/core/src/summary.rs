//! Titles and previews, cut as the gateway cuts them.

use crate::json::{self, Edit, Node};

/// How the gateway cuts one kind of summary.
#[derive(Clone, Copy)]
pub struct Form {
    pub length: usize,
    /// What ends one that was longer.
    pub ending: &'static str,
    pub keeps_lines: bool,
}

pub const TASK_TITLE: Form = Form {
    length: 80,
    ending: "…",
    keeps_lines: false,
};
pub const SESSION_TITLE: Form = Form {
    length: 60,
    ..TASK_TITLE
};
pub const PREVIEW: Form = Form {
    length: 240,
    ending: "...",
    keeps_lines: true,
};

impl Form {
    pub fn of(self, words: &str) -> String {
        let text = match self.keeps_lines {
            true => words.trim().to_owned(),
            false => Vec::from_iter(words.split_whitespace().take(self.length)).join(" "),
        };
        if text.chars().count() <= self.length {
            return text;
        }
        let room = self.length.saturating_sub(self.ending.chars().count());
        let kept: String = text.chars().take(room).collect();
        format!(
            "{}{}",
            if self.keeps_lines {
                &kept
            } else {
                kept.trim_end()
            },
            self.ending
        )
    }

    pub fn edit(self, summary: Node<'_>, words: &str) -> Edit {
        Edit::replace(summary, json::string(&self.of(words)))
    }
}
