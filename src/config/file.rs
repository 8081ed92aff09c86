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
        let span = error.span().unwrap_or_default();
        let at_fault = text.get(span.clone()).unwrap_or_default();
        let cause = match at_fault.contains(char::REPLACEMENT_CHARACTER) {
            true => NOT_UTF_8,
            false => error.message(),
        };
        file.fault(span.start, format!("not valid TOML: {cause}"));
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
