//! Reads a time in the forms in which apps store one.

use std::ops::RangeInclusive;

use chrono::format::{Parsed, StrftimeItems, parse};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Utc};

use super::Value;

/// Outside these lie the years that stand for "never" or "unknown": 1, 1000, 1753, 1900 and 9999.
const REAL_YEARS: RangeInclusive<i32> = 1902..=2199;

impl Value {
    /// `None` also for a placeholder, such as `1000-01-01` or zero. No zone means UTC.
    pub fn time(&self) -> Option<DateTime<Utc>> {
        let time = match self {
            Self::Time(time) => Some(*time),
            Self::Integer(number) => from_integer(*number),
            Self::Real(number) => from_real(*number),
            Self::Text(text) => from_text(text.trim()),
            Self::Null | Self::Boolean(_) | Self::Other(_) => None,
        }?;
        // Zero, as any time zone writes it.
        let is_zero = (time - DateTime::UNIX_EPOCH).abs() <= TimeDelta::days(1);
        (REAL_YEARS.contains(&time.year()) && !is_zero).then_some(time)
    }
}

/// A number's size tells its unit, for any time since 1973.
fn from_integer(number: i64) -> Option<DateTime<Utc>> {
    /// .NET counts tenths of a microsecond from the year 1.
    const TICKS_IN_1970: i64 = 621_355_968_000_000_000;
    const TICKS_IN_2100: i64 = 662_380_416_000_000_000;
    let written_out = |digits: String| {
        let time = NaiveDateTime::parse_from_str(&digits, "%Y%m%d%H%M%S").ok()?;
        Some(time.and_utc())
    };
    match number.checked_ilog10()? + 1 {
        ..8 => None,
        8 => written_out(format!("{number}000000")),
        9..=11 => DateTime::from_timestamp(number, 0),
        12..=13 => DateTime::from_timestamp_millis(number),
        14 => written_out(number.to_string()),
        15..=17 => DateTime::from_timestamp_micros(number),
        _ if (TICKS_IN_1970..TICKS_IN_2100).contains(&number) => {
            DateTime::from_timestamp_micros((number - TICKS_IN_1970) / 10)
        }
        _ => Some(DateTime::from_timestamp_nanos(number)),
    }
}

fn from_real(number: f64) -> Option<DateTime<Utc>> {
    const JULIAN_DAY_OF_1970: f64 = 2_440_587.5;
    match number {
        2e6..3e6 => {
            let seconds = (number - JULIAN_DAY_OF_1970) * 86_400.0;
            DateTime::from_timestamp(seconds.round() as i64, 0)
        }
        _ => from_integer(number as i64),
    }
}

fn from_text(text: &str) -> Option<DateTime<Utc>> {
    // ISO 8601, the same with slashes, and JavaScript's.
    const DATES: [&str; 3] = ["%Y-%m-%d", "%Y/%m/%d", "%a %b %d %Y"];
    if let Ok(number) = text.parse() {
        return from_integer(number);
    }
    if let Ok(number) = text.parse() {
        return from_real(number);
    }
    if let Ok(time) = DateTime::parse_from_rfc2822(text) {
        return Some(time.to_utc());
    }
    let read_date = |form: &&str| NaiveDate::parse_and_remainder(text, form).ok();
    let (date, rest) = DATES.iter().find_map(read_date)?;
    let rest = rest.trim_start_matches([' ', 'T', 't']);
    let (clock, zone) = match rest {
        "" => (NaiveTime::MIN, ""),
        _ => NaiveTime::parse_and_remainder(rest, "%H:%M:%S%.f")
            .or_else(|_| NaiveTime::parse_and_remainder(rest, "%H:%M"))
            .ok()?,
    };
    let offset = TimeDelta::seconds(offset_seconds(zone).unwrap_or(0).into());
    date.and_time(clock).and_utc().checked_sub_signed(offset)
}

/// Go and Java write the zone's name after its offset, and Rails writes only `UTC`.
fn offset_seconds(zone: &str) -> Option<i32> {
    let zone = zone.trim_start().trim_start_matches("GMT");
    let offset = zone.split([' ', '[']).next()?;
    let mut parsed = Parsed::new();
    parse(&mut parsed, offset, StrftimeItems::new("%#z")).ok()?;
    parsed.offset()
}
