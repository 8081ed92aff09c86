//! Takes typed values out of a TOML table, noting every fault with its line and key instead of
//! stopping at the first. A fault never quotes a value, since the value may be a secret.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use itertools::Itertools;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::values;
use crate::text;

const NOT_A_NAME: &str = "has a `${…}` that holds neither a variable's name nor `file:` and a path";

type Written<'a> = Spanned<DeValue<'a>>;

/// What all the tables of one file share.
pub struct File<'a> {
    pub text: &'a str,
    pub folder: &'a Path,
    pub environment: &'a dyn Fn(&str) -> Option<String>,
    /// Each fault's line and message.
    pub faults: RefCell<Vec<(usize, String)>>,
}

impl File<'_> {
    pub fn fault(&self, offset: usize, message: String) {
        let before = self.text.bytes().take(offset);
        let line = 1 + before.filter(|byte| *byte == b'\n').count();
        self.faults.borrow_mut().push((line, message));
    }

    fn string(&self, value: &DeValue<'_>) -> Result<String, String> {
        let Some(text) = value.as_str() else {
            let kind = value.type_str();
            return Err(format!("must be a string in quotes, but is of type {kind}"));
        };
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(text::NOT_UTF_8.into());
        }
        Ok(self.expand(text)?.trim().to_owned())
    }

    /// For settings that are not text, whose own message says better what a wrong type should be.
    fn string_or_empty(&self, value: &DeValue<'_>) -> Result<String, String> {
        match value.is_str() {
            true => self.string(value),
            false => Ok(String::new()),
        }
    }

    fn whole_number<T>(&self, value: &DeValue<'_>, least: T, most: T) -> Result<T, String>
    where
        T: TryFrom<i64> + PartialOrd + Display,
    {
        let number = match value.as_integer() {
            Some(integer) => i64::from_str_radix(integer.as_str(), integer.radix()).ok(),
            None => self.string_or_empty(value)?.parse().ok(),
        };
        let number = number.and_then(|number| T::try_from(number).ok());
        let in_range = number.filter(|number| least <= *number && *number <= most);
        in_range.ok_or(format!("must be a whole number from {least} to {most}"))
    }

    /// Replaces `${NAME}` and `${file:PATH}`. `$${` is a literal `${`.
    fn expand(&self, mut rest: &str) -> Result<String, String> {
        let is_in_names = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                expanded += before;
                expanded += "${";
                rest = after;
                continue;
            }
            let (name, after) = after.split_once('}').ok_or("has a `${` with no `}`")?;
            let value = match name.strip_prefix("file:") {
                Some(path) => text::read(&self.folder.join(path))
                    .map_err(|error| format!("cannot read {path}: {error}"))?,
                // What else stands there, as in `${NAME:-default}`, may be a secret.
                None if !name.chars().all(is_in_names) => return Err(NOT_A_NAME.into()),
                None => (self.environment)(name)
                    .ok_or(format!("the environment variable {name} is not set"))?,
            };
            expanded += before;
            expanded += value.trim_end_matches(['\r', '\n']);
            rest = after;
        }
        Ok(expanded + rest)
    }
}

/// A table being read. When it is dropped, each key that nobody asked for is a fault.
pub struct Table<'a> {
    file: &'a File<'a>,
    path: String,
    offset: usize,
    entries: Option<&'a DeTable<'a>>,
    asked: Vec<&'a str>,
}

impl<'a> Table<'a> {
    pub fn root(file: &'a File<'a>, entries: &'a DeTable<'a>) -> Self {
        Self {
            file,
            path: String::new(),
            offset: 0,
            entries: Some(entries),
            asked: Vec::new(),
        }
    }

    pub fn is_written(&self) -> bool {
        self.entries.is_some()
    }

    pub fn has(&self, key: &str) -> bool {
        self.peek(key).is_some()
    }

    pub fn has_exactly_one(&self, keys: &[&str]) -> bool {
        keys.iter().filter(|key| self.has(key)).count() == 1
    }

    /// For a table whose keys are the operator's own.
    pub fn keys(&self) -> Vec<&'a str> {
        let entries = self.entries.into_iter().flatten();
        entries.map(|(key, _)| key.get_ref().as_ref()).collect()
    }

    fn peek(&self, key: &str) -> Option<&'a Written<'a>> {
        self.entries?.get(key)
    }

    fn take(&mut self, key: &'a str) -> Option<&'a Written<'a>> {
        if !self.asked.contains(&key) {
            self.asked.push(key);
        }
        self.peek(key)
    }

    pub fn fault(&self, key: &str, message: impl Display) {
        self.fault_at(self.offset_of(self.peek(key)), key, message);
    }

    /// Where a value is written, or else where its table is.
    fn offset_of(&self, value: Option<&Written<'_>>) -> usize {
        value.map_or(self.offset, |value| value.span().start)
    }

    fn fault_at(&self, offset: usize, key: &str, message: impl Display) {
        self.file
            .fault(offset, format!("{}{key}: {message}", self.path));
    }

    fn convert<T>(
        &self,
        key: &str,
        value: &Written<'a>,
        convert: impl FnOnce(&DeValue<'a>) -> Result<T, String>,
    ) -> Option<T> {
        convert(value.get_ref())
            .map_err(|message| self.fault_at(value.span().start, key, message))
            .ok()
    }

    fn value<T>(
        &mut self,
        key: &'a str,
        convert: impl FnOnce(&DeValue<'a>) -> Result<T, String>,
    ) -> Option<T> {
        let value = self.take(key)?;
        self.convert(key, value, convert)
    }

    /// Notes a fault if the key is written in a file that has no `[plugin]`.
    pub fn needs_plugin(&self, key: &str, has_plugin: bool) {
        if self.has(key) && !has_plugin {
            self.fault(key, "needs [plugin]; see docs/plugin.md");
        }
    }

    /// Notes a fault if the key is absent.
    pub fn require(&mut self, key: &'a str) -> &mut Self {
        if !self.has(key) {
            self.fault(key, "is required");
        }
        self
    }

    pub fn text<T>(
        &mut self,
        key: &'a str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let file = self.file;
        self.value(key, |value| parse(&file.string(value)?))
    }

    /// Text that must be written.
    pub fn required<T>(&mut self, key: &'a str, parse: fn(&str) -> Result<T, String>) -> Option<T> {
        self.require(key).text(key, parse)
    }

    pub fn choice<T: Copy>(
        &mut self,
        key: &'a str,
        choices: &[(&'static str, T)],
        default: T,
    ) -> T {
        self.text(key, one_of(choices)).unwrap_or(default)
    }

    pub fn list<T>(
        &mut self,
        key: &'a str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Option<Vec<T>> {
        let value = self.take(key)?;
        let Some(items) = value.get_ref().as_array() else {
            self.fault(key, "must be a list, as in [\"…\"]");
            return None;
        };
        let parse = |item| self.convert(key, item, |item| parse(&self.file.string(item)?));
        Some(items.iter().filter_map(parse).collect())
    }

    /// A list, which may be written as its only item.
    pub fn one_or_list<T>(
        &mut self,
        key: &'a str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Option<Vec<T>> {
        match self.peek(key).map(Spanned::get_ref) {
            Some(DeValue::Array(_)) => self.list(key, parse),
            _ => self.text(key, parse).map(|item| vec![item]),
        }
    }

    /// A table of HTTP headers. Their values are never printed.
    pub fn headers(&mut self, key: &'a str) -> HeaderMap {
        let file = self.file;
        let headers = self.value(key, |value| {
            let entries = value
                .as_table()
                .ok_or("must be a table, as in { authorization = \"…\" }")?;
            let mut headers = HeaderMap::new();
            for (name, value) in entries {
                let name = HeaderName::from_str(name.get_ref())
                    .map_err(|_| "has a key that is not a header's name")?;
                let text = file.string(value.get_ref());
                let text = text.map_err(|fault| format!("{name}: {fault}"))?;
                let mut value = HeaderValue::from_str(&text)
                    .map_err(|_| format!("{name} must be one line of text"))?;
                value.set_sensitive(true);
                headers.insert(name, value);
            }
            Ok(headers)
        });
        headers.unwrap_or_default()
    }

    pub fn flag(&mut self, key: &'a str) -> Option<bool> {
        let file = self.file;
        self.value(key, |value| {
            let written = file.string_or_empty(value)?.to_ascii_lowercase();
            let flag = value.as_bool().or(written.parse().ok());
            flag.ok_or("must be true or false".into())
        })
    }

    pub fn number<T>(&mut self, key: &'a str, least: T, most: T) -> Option<T>
    where
        T: TryFrom<i64> + PartialOrd + Display,
    {
        let file = self.file;
        self.value(key, |value| file.whole_number(value, least, most))
    }

    pub fn size(&mut self, key: &'a str, allowed: RangeInclusive<usize>, default: usize) -> usize {
        let (least, most) = allowed.into_inner();
        self.number(key, least, most).unwrap_or(default)
    }

    /// A table of numbers whose keys are the operator's own, as in `{ few = 1, many = 10 }`.
    pub fn numbers<K>(
        &mut self,
        key: &'a str,
        parse_key: impl Fn(&str) -> Result<K, String>,
    ) -> Option<Vec<(K, u32)>> {
        let Some(entries) = self.take(key)?.get_ref().as_table() else {
            self.fault(key, "must be a table, as in { few = 1, many = 10 }");
            return None;
        };
        let entries = entries.iter().filter_map(|(name, value)| {
            self.convert(key, value, |value| {
                let name = parse_key(name.get_ref()).map_err(|fault| format!("a key {fault}"))?;
                Ok((name, self.file.whole_number(value, 0, u32::MAX)?))
            })
        });
        Some(entries.collect())
    }

    pub fn duration(&mut self, key: &'a str, default: Duration) -> Duration {
        let file = self.file;
        let written = self.value(key, |value| values::duration(&file.string_or_empty(value)?));
        written.unwrap_or(default)
    }

    /// A path, which starts at the configuration file's folder.
    pub fn path(&mut self, key: &'a str) -> Option<PathBuf> {
        let folder = self.folder();
        self.text(key, |path| Ok(folder.join(path)))
    }

    /// Ends the reading with no fault for the keys that nobody asked for.
    pub fn skip_the_rest(mut self) {
        self.entries = None;
    }

    pub fn folder(&self) -> &'a Path {
        self.file.folder
    }

    fn child(&self, key: &str, value: Option<&'a Written<'a>>) -> Self {
        let entries = value.and_then(|value| value.get_ref().as_table());
        if value.is_some() && entries.is_none() {
            self.fault(key, "must be a table");
        }
        Self {
            file: self.file,
            path: format!("{}{key}.", self.path),
            offset: self.offset_of(value),
            entries,
            asked: Vec::new(),
        }
    }

    pub fn table(&mut self, key: &'a str) -> Self {
        let value = self.take(key);
        self.child(key, value)
    }

    /// A table that may be left out.
    pub fn section(&mut self, key: &'a str) -> Option<Self> {
        Some(self.table(key)).filter(Self::is_written)
    }

    pub fn tables(&mut self, key: &'a str) -> Vec<Self> {
        let Some(value) = self.take(key) else {
            return Vec::new();
        };
        let Some(items) = value.get_ref().as_array() else {
            let fault = format!("must be a list of tables, each headed [[{key}]]");
            self.fault(key, fault);
            return Vec::new();
        };
        let child = |item| self.child(key, Some(item));
        items.iter().map(child).collect()
    }
}

impl Drop for Table<'_> {
    fn drop(&mut self) {
        for (key, _) in self.entries.into_iter().flatten() {
            let name: &str = key.get_ref();
            if self.asked.contains(&name) {
                continue;
            }
            let likeness =
                |known: &&&str| strsim::normalized_damerau_levenshtein(known, &name.to_lowercase());
            let asked = self.asked.iter();
            let nearest = asked.max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
            let hint = match nearest.filter(|known| likeness(known) > 0.6) {
                Some(known) => format!("did you mean `{known}`?"),
                None => format!("the keys here are {}", self.asked.join(", ")),
            };
            let shown = name.escape_debug().to_string();
            self.fault_at(key.span().start, &shown, format!("unknown key; {hint}"));
        }
    }
}

pub fn one_of<T: Copy>(choices: &[(&'static str, T)]) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let is_named = |(name, _): &&(&str, T)| name.eq_ignore_ascii_case(text);
        let chosen = choices.iter().find(is_named).map(|(_, choice)| *choice);
        let mut names = choices.iter().map(|(name, _)| format!("\"{name}\""));
        chosen.ok_or_else(|| format!("must be one of {}", names.join(", ")))
    }
}

pub fn filled(text: &str) -> Result<String, String> {
    if text.is_empty() {
        Err("must not be empty".into())
    } else {
        Ok(text.to_owned())
    }
}
