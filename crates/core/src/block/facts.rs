//! What a source says about an account: values by name, as a row of a query has them.

use chrono::{DateTime, Utc};

/// Only tests can print one: it may be PII.
#[derive(Clone, PartialEq)]
#[cfg_attr(any(test, feature = "properties"), derive(Debug))]
pub enum Value {
    Null,
    Boolean(bool),
    Text(String),
    Integer(i64),
    Real(f64),
    Time(DateTime<Utc>),
    /// What the proxy cannot read, such as bytes or a zero date, by the name of its type.
    Other(String),
}

impl Value {
    pub fn text(&self) -> Option<String> {
        match self {
            Self::Boolean(flag) => Some(flag.to_string()),
            Self::Text(text) => Some(text.clone()),
            Self::Integer(number) => Some(number.to_string()),
            Self::Real(number) => Some(number.to_string()),
            Self::Null | Self::Time(_) | Self::Other(_) => None,
        }
    }

    /// SQLite and MySQL keep a boolean as 0 or 1, and some apps keep it as a word.
    pub fn flag(&self) -> Option<bool> {
        match self.text()?.trim().to_ascii_lowercase().as_str() {
            "true" | "t" | "yes" | "y" | "1" => Some(true),
            "false" | "f" | "no" | "n" | "0" => Some(false),
            _ => None,
        }
    }

    /// A decimal arrives as text.
    pub fn number(&self) -> Option<f64> {
        let number: f64 = self.text()?.trim().parse().ok()?;
        number.is_finite().then_some(number)
    }
}

/// Not `Debug`: facts hold PII.
pub struct Facts(pub Vec<(String, Value)>);

impl Facts {
    pub fn get(&self, column: &str) -> Option<&Value> {
        let mut facts = self.0.iter();
        facts.find_map(|(name, value)| name.eq_ignore_ascii_case(column).then_some(value))
    }

    pub fn first(&self) -> Option<&Value> {
        self.0.first().map(|(_, value)| value)
    }
}
