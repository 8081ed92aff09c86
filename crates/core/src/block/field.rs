//! The lines that an operator adds to the block. Each kind of field has a closed set of values, and
//! a line is built from that set, never from the stored text.

use std::sync::Arc;

use chrono::{DateTime, Datelike, Utc};
use derive_more::Display;
use regex::regex;

use super::column::ColumnType;
use super::label::{Label, Meaning};
use super::{Value, locale};
use crate::markup;

/// The name of an operator's field, and of the column that it is read from.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
pub struct FieldName(Arc<str>);

impl FieldName {
    const MAX_LENGTH: usize = 32;

    pub fn new(text: &str) -> Result<Self, String> {
        if !regex!("^[a-z][a-z0-9_]*$").is_match(text) || text.len() > Self::MAX_LENGTH {
            return Err(format!(
                "must be up to {} lower-case letters, digits and underscores, starting with a letter; \
                 a column's name is matched without case, and `AS` in the query renames it",
                Self::MAX_LENGTH
            ));
        }
        // To a model, `userid` is `user_id`.
        let letters = |name: &str| name.replace('_', "");
        let mut built_in = markup::FIELDS.iter();
        match built_in.find(|name| letters(name) == letters(text)) {
            Some(name) => Err(format!("would pass for the built-in field `{name}`")),
            None => Ok(Self(text.into())),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: FieldName,
    pub kind: FieldKind,
    pub meaning: Option<Meaning>,
}

#[derive(Clone, Debug)]
pub enum FieldKind {
    OneOf(Vec<Label>),
    /// From the lowest to the highest.
    Buckets(Vec<Bucket>),
    Language,
    TimeZone,
    Flag,
    Month,
}

#[derive(Clone, Debug)]
pub struct Bucket {
    pub label: Label,
    pub least: u32,
}

/// A stored value that its field cannot show. It may be anything, so it is not kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OutsideKind;

impl Field {
    /// `Ok(None)` is a null.
    pub fn line(&self, stored: &Value) -> Result<Option<FieldLine>, OutsideKind> {
        if *stored == Value::Null {
            return Ok(None);
        }
        Ok(Some(FieldLine {
            name: self.name.clone(),
            value: self.kind.read(stored).ok_or(OutsideKind)?,
        }))
    }
}

impl FieldKind {
    /// What the field's column must hold.
    pub fn column_type(&self) -> ColumnType {
        match self {
            Self::OneOf(_) => ColumnType::Word,
            Self::Buckets(_) => ColumnType::Number,
            Self::Language | Self::TimeZone => ColumnType::Text,
            Self::Flag => ColumnType::Flag,
            Self::Month => ColumnType::Time,
        }
    }

    /// Whether a field of this kind would show `stored`.
    pub fn takes(&self, stored: &Value) -> bool {
        self.read(stored).is_some()
    }

    fn read(&self, stored: &Value) -> Option<FieldValue> {
        match self {
            Self::OneOf(labels) => {
                let text = stored.text()?;
                let label = labels.iter().find(|label| label.matches(text.trim()))?;
                Some(FieldValue::Label(label.clone()))
            }
            Self::Buckets(buckets) => {
                let number = stored.number()?;
                let is_reached = |bucket: &&Bucket| number >= bucket.least.into();
                let bucket = buckets.iter().rfind(is_reached)?;
                Some(FieldValue::Label(bucket.label.clone()))
            }
            Self::Language => locale::language(&stored.text()?).map(FieldValue::Language),
            Self::TimeZone => locale::time_zone(&stored.text()?).map(FieldValue::TimeZone),
            Self::Flag => stored.flag().map(FieldValue::Flag),
            Self::Month => Month::read(stored).map(FieldValue::Month),
        }
    }
}

/// One line of the block, such as `plan: pro`.
#[derive(Clone, Debug, Display)]
#[display("{name}: {value}")]
pub struct FieldLine {
    name: FieldName,
    value: FieldValue,
}

impl FieldLine {
    pub fn name(&self) -> &FieldName {
        &self.name
    }
}

#[derive(Clone, Debug, Display)]
enum FieldValue {
    Label(Label),
    Language(String),
    TimeZone(&'static str),
    Flag(bool),
    Month(Month),
}

/// A month in UTC: as fine as a time in the block gets.
#[derive(Clone, Copy, Debug, Display)]
#[display("{year:04}-{month:02}")]
pub struct Month {
    year: i32,
    month: u32,
}

impl Month {
    /// Reads a time, or a month such as `2025-03`.
    fn read(stored: &Value) -> Option<Self> {
        let first_day = || Value::Text(format!("{}-01", stored.text()?.trim())).time();
        stored.time().or_else(first_day).map(Self::from)
    }
}

impl From<DateTime<Utc>> for Month {
    fn from(time: DateTime<Utc>) -> Self {
        Self {
            year: time.year(),
            month: time.month(),
        }
    }
}
