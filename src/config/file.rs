//! Reads a settings file, and gathers all of its faults into one error.

use std::cell::RefCell;
use std::fs;
use std::path::Path;

use anyhow::{Context, bail};
use encoding_rs::UTF_8;
use toml::de::DeTable;

use super::reader::{File, Table};
use crate::text::NOT_UTF_8;

pub fn load<T>(path: &Path, read: fn(Table<'_>) -> Option<T>) -> anyhow::Result<T> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    // A byte that is not valid becomes U+FFFD, which is a fault anywhere but in a comment.
    let (text, ..) = UTF_8.decode(&bytes);
    parse(&text, path, &|name| std::env::var(name).ok(), read)
}

/// What `read` takes from the file, or every fault that it met.
pub fn parse<T>(
    text: &str,
    path: &Path,
    environment: &dyn Fn(&str) -> Option<String>,
    read: fn(Table<'_>) -> Option<T>,
) -> anyhow::Result<T> {
    let text = &text.replace("\r\n", "\n");
    let file = File {
        text,
        folder: path.parent().unwrap_or(Path::new("")),
        environment,
        faults: RefCell::default(),
    };
    let (entries, syntax_errors) = DeTable::parse_recoverable(text);
    for error in &syntax_errors {
        let at = error.span().map_or(0, |span| span.start);
        let cause = unseen_cause(text, at).unwrap_or(error.message());
        file.fault(at, format!("not valid TOML: {cause}"));
    }
    let broken_lines: Vec<usize> = file.faults.borrow().iter().map(|(line, _)| *line).collect();
    let settings = read(Table::root(&file, entries.get_ref()));

    let mut faults = file.faults.take();
    faults.sort_by_key(|(line, _)| *line);
    // On a line that did not parse, anything after the first fault only echoes it.
    faults.dedup_by(|later, first| later.0 == first.0 && broken_lines.contains(&later.0));
    match settings {
        Some(settings) if faults.is_empty() => Ok(settings),
        _ => {
            let lines = faults
                .iter()
                .map(|(line, message)| format!("\n  {}:{line}: {message}", path.display()));
            bail!("the configuration is wrong:{}", lines.collect::<String>())
        }
    }
}

/// What is wrong with the line that holds the byte `at`, where an editor would not show it.
fn unseen_cause(text: &str, at: usize) -> Option<&'static str> {
    let start = text.get(..at)?.rfind('\n').map_or(0, |end| end + 1);
    let setting = text[start..].split(['\n', '#']).next()?;
    setting.chars().find_map(|letter| match letter {
        char::REPLACEMENT_CHARACTER => Some(NOT_UTF_8),
        '\u{a0}' => Some("the line holds a no-break space; type a plain one"),
        _ => None,
    })
}
