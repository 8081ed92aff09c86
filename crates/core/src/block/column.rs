//! The columns of a look-up: which ones the settings read, and what each must hold.

use super::Value;

pub const ACCOUNT_ID: &str = "account_id";
pub const CREATED_AT: &str = "created_at";
pub const INTERACTIONS: &str = "interactions";
pub const WALLET: &str = "wallet";
pub const STYLE: &str = "style";
/// The owner's name, which is read only to mask it in segments.
pub const NAME: &str = "name";
/// These two are read only with `[allowance]`.
pub const TURNS_PER_DAY: &str = "turns_per_day";
pub const MODEL: &str = "model";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Column<'a> {
    /// It is matched without case.
    pub name: &'a str,
    pub required: bool,
    pub column_type: ColumnType,
}

/// What a column holds, whichever type the source has for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ColumnType {
    Id,
    Time,
    Count,
    Number,
    Flag,
    /// Anything that can be compared with a list of words.
    Word,
    Text,
}

impl ColumnType {
    /// Whether a column of the type that `sample` has can hold this sort. A null says nothing.
    pub fn admits(self, sample: &Value) -> bool {
        match sample {
            Value::Null => true,
            // Numerics arrive as text, and so do flags and times that an app keeps as words.
            Value::Text(_) => self != Self::Count,
            Value::Integer(_) => self != Self::Text,
            Value::Real(_) => matches!(self, Self::Number | Self::Time | Self::Word),
            Value::Boolean(_) => matches!(self, Self::Flag | Self::Word),
            Value::Time(_) => self == Self::Time,
            Value::Other(_) => false,
        }
    }

    /// Completes "the column must be …".
    pub fn expected(self) -> &'static str {
        match self {
            Self::Id => "text, a UUID or an integer",
            Self::Time => "a time",
            Self::Count => "an integer (cast it with ::bigint)",
            Self::Number => "a number",
            Self::Flag => "a boolean",
            Self::Word => "text, an enum, a number or a boolean",
            Self::Text => "text",
        }
    }
}
