//! Postgres's types: parameters on their way in, and columns on their way out.

use std::str::FromStr;

use chrono::DateTime;
use proxy_core::block::Value;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArgumentBuffer, PgRow, PgTypeInfo, PgTypeKind};
use sqlx::{Column, Encode, Postgres, Row, Type, TypeInfo, ValueRef};
use uuid::Uuid;

use crate::sources::database::DatabaseError;

/// A parameter that keeps the type which the query gave it. Bound as plain text, it would make a
/// statement that is parsed again, as behind a pooler, compare a `citext` with case and an enum not at all.
pub struct Argument {
    kind: PgTypeInfo,
    bytes: Option<Vec<u8>>,
}

impl Argument {
    /// `None` if `value` is not of this type.
    pub fn new(kind: &PgTypeInfo, value: Option<&str>) -> Result<Option<Self>, DatabaseError> {
        let encode: fn(&str) -> Option<Vec<u8>> = match name_of(kind) {
            "UUID" => |text| Some(text.parse::<Uuid>().ok()?.into_bytes().into()),
            "INT8" => |text| Some(integer::<i64>(text)?.to_be_bytes().into()),
            "INT4" => |text| Some(integer::<i32>(text)?.to_be_bytes().into()),
            "INT2" => |text| Some(integer::<i16>(text)?.to_be_bytes().into()),
            "TEXT" => |text| (!text.contains('\0')).then(|| text.into()),
            other => {
                let fault =
                    format!("a parameter is of type {other}; write it as $n::text::{other}");
                return Err(DatabaseError::Shape(fault));
            }
        };
        let bytes = value.and_then(encode);
        let fits = bytes.is_some() || value.is_none();
        let kind = kind.clone();
        Ok(fits.then_some(Self { kind, bytes }))
    }
}

/// `012` and `+12` are other keys than `12`.
fn integer<T: FromStr + ToString>(text: &str) -> Option<T> {
    let number: T = text.parse().ok()?;
    (number.to_string() == text).then_some(number)
}

impl Type<Postgres> for Argument {
    fn type_info() -> PgTypeInfo {
        <str as Type<Postgres>>::type_info()
    }
}

impl Encode<'_, Postgres> for Argument {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        let Some(bytes) = &self.bytes else {
            return Ok(IsNull::Yes);
        };
        buffer.extend_from_slice(bytes);
        Ok(IsNull::No)
    }

    fn produces(&self) -> Option<PgTypeInfo> {
        Some(self.kind.clone())
    }
}

/// The type's name, with a domain taken for its base, and all that is sent as text called `TEXT`.
fn name_of(kind: &PgTypeInfo) -> &str {
    match kind.name() {
        "TEXT" | "VARCHAR" | "CHAR" | "NAME" | "citext" => "TEXT",
        // An extension outside the search path.
        name if name.ends_with(".citext") => "TEXT",
        // A script's columns are not looked up, and sqlx panics when asked about those.
        "?" => "?",
        name => match kind.kind() {
            PgTypeKind::Enum(_) => "TEXT",
            PgTypeKind::Domain(base) => name_of(base),
            _ => name,
        },
    }
}

/// A made-up value of this type.
pub fn sample(kind: &PgTypeInfo) -> Value {
    match name_of(kind) {
        "BOOL" => Value::Boolean(false),
        "INT2" | "INT4" | "INT8" | "NUMERIC" => Value::Integer(0),
        "FLOAT4" | "FLOAT8" => Value::Real(0.0),
        "TIMESTAMPTZ" | "TIMESTAMP" | "DATE" => Value::Time(DateTime::UNIX_EPOCH),
        "UUID" | "TEXT" => Value::Text(String::new()),
        other => Value::Other(other.to_owned()),
    }
}

pub fn value(row: &PgRow, at: usize) -> sqlx::Result<Value> {
    const MICROS_A_DAY: i64 = 86_400_000_000;
    if row.try_get_raw(at)?.is_null() {
        return Ok(Value::Null);
    }
    Ok(match name_of(row.column(at).type_info()) {
        "TEXT" => Value::Text(row.try_get_unchecked(at)?),
        "UUID" => Value::Text(row.try_get_unchecked::<Uuid, _>(at)?.to_string()),
        "BOOL" => Value::Boolean(row.try_get_unchecked(at)?),
        "INT2" | "INT4" | "INT8" => Value::Integer(row.try_get_unchecked(at)?),
        "FLOAT4" => Value::Real(row.try_get_unchecked::<f32, _>(at)?.into()),
        "FLOAT8" => Value::Real(row.try_get_unchecked(at)?),
        "NUMERIC" => decimal(row.try_get_unchecked(at)?).map_or(Value::Null, Value::Text),
        "TIMESTAMPTZ" | "TIMESTAMP" => since_2000(row.try_get_unchecked(at)?),
        "DATE" => since_2000(
            row.try_get_unchecked::<i64, _>(at)?
                .saturating_mul(MICROS_A_DAY),
        ),
        other => Value::Other(other.to_owned()),
    })
}

/// Times are read as the integers that they are sent as, since `infinity` fits no calendar type.
fn since_2000(micros: i64) -> Value {
    const MICROS_FROM_1970_TO_2000: i64 = 946_684_800_000_000;
    let time = micros.checked_add(MICROS_FROM_1970_TO_2000);
    time.and_then(DateTime::from_timestamp_micros)
        .map_or_else(|| Value::Other("infinity".into()), Value::Time)
}

/// A `numeric`, as Postgres would print it. `None` is not a number, or is infinite.
///
/// It is sent as 16-bit words: a count, the first digit's power, a sign, the number of decimal
/// places, and then the digits in base 10,000.
fn decimal(bytes: &[u8]) -> Option<String> {
    let ([_count, power, sign, places, digits @ ..], []) = bytes.as_chunks::<2>() else {
        return None;
    };
    let first_power = i32::from(i16::from_be_bytes(*power));
    let places = u16::from_be_bytes(*places);
    let sign = match u16::from_be_bytes(*sign) {
        0 => "",
        0x4000 => "-",
        _ => return None,
    };
    let digit = |power: i32| {
        let at = usize::try_from(first_power - power).ok();
        let word = at.and_then(|at| digits.get(at));
        word.map_or(0, |word| u16::from_be_bytes(*word))
    };
    let mut text = format!("{sign}{}", digit(first_power.max(0)));
    for power in (0..first_power).rev() {
        text += &format!("{:04}", digit(power));
    }
    if places > 0 {
        text.push('.');
        let end = text.len() + usize::from(places);
        for power in 1..=places.div_ceil(4) {
            text += &format!("{:04}", digit(-i32::from(power)));
        }
        text.truncate(end);
    }
    Some(text)
}
