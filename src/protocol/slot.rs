//! The place in a request where the context goes.

use crate::json::{self, Edit, Node};

#[derive(Debug)]
pub struct Slot {
    at: usize,
    /// JSON written around the context, where there was no string to put it in.
    around: (String, &'static str),
    /// Set where the gateway would lose all but the first line: the edits that join the user's lines.
    one_line: Option<Vec<Edit>>,
}

impl Slot {
    /// Inside a string, at an offset in its text.
    pub fn in_string(string: Node<'_>, offset: usize) -> Self {
        Self {
            at: string.locator()(offset),
            around: (String::new(), ""),
            one_line: None,
        }
    }

    /// As a new first child of an object or array. `before` ends with the quote that opens the string.
    pub fn as_first_child(container: Node<'_>, before: &str, is_object: bool) -> Self {
        let is_empty = container.items().next().is_none() && container.members().next().is_none();
        let after = match (is_object, is_empty) {
            (true, true) => "\"}",
            (true, false) => "\"},",
            (false, true) => "\"",
            (false, false) => "\",",
        };
        Self {
            at: container.span().start + 1,
            around: (before.to_owned(), after),
            one_line: None,
        }
    }

    pub fn after_a_space(mut self) -> Self {
        self.around.0.push(' ');
        self
    }

    pub fn on_one_line(mut self, string: Node<'_>, text: &str) -> Self {
        let mut locate = string.locator();
        let breaks = text.match_indices(['\n', '\r', '\u{2028}', '\u{2029}']);
        let joins = breaks.map(|(at, line_end)| Edit {
            span: locate(at)..locate(at + line_end.len()),
            with: " ".into(),
        });
        self.one_line = Some(joins.collect());
        self
    }

    pub fn fill(self, parts: &[String]) -> Vec<Edit> {
        let mut context = parts.join("\n\n") + "\n\n";
        if self.one_line.is_some() {
            // Such commands may also drop whatever stands in square brackets.
            context = context
                .split_whitespace()
                .flat_map(|word| [word, " "])
                .collect();
            context = context.replace('[', "(").replace(']', ")");
        }
        let (before, after) = self.around;
        let with = format!("{before}{}{after}", json::escape(&context));
        let mut edits = vec![Edit {
            span: self.at..self.at,
            with,
        }];
        edits.extend(self.one_line.into_iter().flatten());
        edits
    }
}
