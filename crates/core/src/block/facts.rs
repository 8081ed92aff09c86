//! What a source says about an account: values by name, as a row of a query has them.

use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};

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
    /// The name of a type that the proxy does not read.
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

    /// SQLite has no type for time, so text, Unix times and Julian days are read too. No zone means UTC.
    pub fn time(&self) -> Option<DateTime<Utc>> {
        // As seconds this is the year 5138, and as milliseconds 1973.
        const SURELY_MILLISECONDS: i64 = 100_000_000_000;
        const JULIAN_DAY_OF_1970: f64 = 2_440_587.5;
        match self {
            Self::Time(time) => Some(*time),
            Self::Integer(millis @ SURELY_MILLISECONDS..) => {
                DateTime::from_timestamp_millis(*millis)
            }
            Self::Integer(seconds) => DateTime::from_timestamp(*seconds, 0),
            Self::Real(day @ 2e6..3e6) => {
                DateTime::from_timestamp(((day - JULIAN_DAY_OF_1970) * 86_400.0).round() as i64, 0)
            }
            Self::Real(unix) => Self::Integer(*unix as i64).time(),
            Self::Text(text) => {
                let text = text.trim().replacen(' ', "T", 1);
                let zoned = || {
                    text.parse()
                        .or_else(|_| format!("{text}:00").parse::<DateTime<Utc>>())
                        .ok()
                };
                let plain = text
                    .parse::<NaiveDateTime>()
                    .ok()
                    .or_else(|| Some(text.parse::<NaiveDate>().ok()?.into()));
                plain.map(|time| time.and_utc()).or_else(zoned)
            }
            Self::Null | Self::Boolean(_) | Self::Other(_) => None,
        }
    }
}

/// Not `Debug`: facts hold PII.
pub struct Facts(pub Vec<(String, Value)>);

impl Facts {
    pub fn get(&self, column: &str) -> Option<&Value> {
        self.0
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(column))
            .map(|(_, value)| value)
    }

    pub fn first(&self) -> Option<&Value> {
        self.0.first().map(|(_, value)| value)
    }
}
