//! MySQL's column types.

use chrono::{DateTime, NaiveDate, Utc};
use proxy_core::block::Value;
use sqlx::mysql::MySqlRow;
use sqlx::{Column, Row, TypeInfo, ValueRef};

pub fn value(row: &MySqlRow, at: usize) -> sqlx::Result<Value> {
    if row.try_get_raw(at)?.is_null() {
        return Ok(Value::Null);
    }
    let name = row.column(at).type_info().name();
    Ok(match name {
        // A BOOLEAN is a TINYINT(1), and may hold other numbers.
        "BOOLEAN" | "TINYINT" | "SMALLINT" | "MEDIUMINT" | "INT" | "BIGINT" => {
            Value::Integer(row.try_get_unchecked(at)?)
        }
        _ if name.ends_with(" UNSIGNED") || matches!(name, "BIT" | "YEAR") => {
            let number: u64 = row.try_get_unchecked(at)?;
            i64::try_from(number).map_or_else(|_| Value::Text(number.to_string()), Value::Integer)
        }
        "FLOAT" | "DOUBLE" => Value::Real(row.try_get_unchecked(at)?),
        "DATE" | "DATETIME" | "TIMESTAMP" => time(row.try_get_unchecked(at)?)
            .map_or_else(|| Value::Other(name.to_owned()), Value::Time),
        "TIME" | "GEOMETRY" | "VECTOR" => Value::Other(name.to_owned()),
        // Decimals and enums are sent as text, and text with a binary collation is called binary.
        _ => row
            .try_get_unchecked(at)
            .map_or_else(|_| Value::Other(name.to_owned()), Value::Text),
    })
}

/// A time is sent as a length, the year in two bytes, the month, the day, and then the hour, minute
/// and second unless all three are zero. `None` is a date with a zero in it.
fn time(bytes: &[u8]) -> Option<DateTime<Utc>> {
    let [_length, year_low, year_high, month, day, clock @ ..] = bytes else {
        return None;
    };
    let year = u16::from_le_bytes([*year_low, *year_high]);
    let date = NaiveDate::from_ymd_opt(year.into(), (*month).into(), (*day).into())?;
    let [hour, minute, second] = clock.first_chunk().unwrap_or(&[0; 3]).map(u32::from);
    Some(date.and_hms_opt(hour, minute, second)?.and_utc())
}
