//! Moments, read and printed.
//!
//! They go through jiff's civil times, as its own timestamps end a day before 9999-12-31T23:59:59Z.

use std::ops::Range;

use crate::client::Timestamp;
use jiff::SignedDuration;
use jiff::civil::{DateTime, date};
use jiff::fmt::temporal::Pieces;

const EXPECTED: &str =
    "expected a time such as 2030-01-31T09:00:00Z or 2030-01-31T10:00:00+01:00, or milliseconds since 1970";
const AMBIGUOUS: &str = "this number is ambiguous, as it could be a date or count another unit than \
                         milliseconds; give a time such as 2030-01-31T09:00:00Z";

const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
const YEAR_10000_S: i64 = 253_402_300_800;
/// From 1978 to 9999. A smaller number could be seconds, and a larger one microseconds.
const PLAINLY_MS: Range<i64> = YEAR_10000_S..YEAR_10000_S * 1000;

/// RFC 3339, or milliseconds since the Unix epoch. A time with no zone, or a number that could mean another
/// time, is refused rather than guessed at.
pub fn moment(text: &str) -> Result<Timestamp, &'static str> {
    match text.parse() {
        Ok(ms) if ms == 0 || (PLAINLY_MS.contains(&ms) && !spells_a_date(ms)) => Ok(Timestamp(ms)),
        Ok(_) => Err(AMBIGUOUS),
        Err(_) => rfc3339(text).ok_or(EXPECTED),
    }
}

/// The time in a field of a record: RFC 3339, or a count since 1970, which may have a fraction.
///
/// Shippers and exports count in seconds, milliseconds, microseconds or nanoseconds. From 2001 to 2100 the
/// number of digits tells which, and any other number is refused.
pub fn of_record(text: &str) -> Result<Timestamp, &'static str> {
    const YEARS_2001_TO_2100_MS: Range<i64> = 1_000_000_000_000..4_133_980_800_000;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_digits = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_digit());
    if whole.is_empty() || !is_digits(whole) || !is_digits(fraction) {
        return rfc3339(text).ok_or(EXPECTED);
    }
    let ms = format!("{whole}{fraction:0<13}")[..13].parse().expect("thirteen digits fit");
    match whole.len() {
        1 if ms == 0 => Ok(Timestamp(0)),
        10 | 13 | 16 | 19 if YEARS_2001_TO_2100_MS.contains(&ms) => Ok(Timestamp(ms)),
        _ => Err(AMBIGUOUS),
    }
}

/// As 20300131090000 and 300131090000 do.
fn spells_a_date(number: i64) -> bool {
    let digits = number.to_string();
    let format = match digits.len() {
        12 => "%y%m%d%H%M%S",
        14 => "%Y%m%d%H%M%S",
        _ => return false,
    };
    DateTime::strptime(format, digits).is_ok()
}

/// A time with its zone, rounded up to a millisecond.
pub fn rfc3339(text: &str) -> Option<Timestamp> {
    let mut text = text.to_owned();
    // RFC 3339 allows a fraction of any length, and jiff nine digits.
    if let Some((whole, rest)) = text.split_once('.') {
        let (fraction, zone) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        text = format!("{whole}.{fraction:0<9.9}{zone}");
    }
    let pieces = Pieces::parse(&text).ok()?;
    let offset = SignedDuration::from_secs(pieces.to_numeric_offset()?.seconds().into());
    let local = pieces.date().to_datetime(pieces.time()?);
    if local < EPOCH || offset.as_hours().abs() > 23 || pieces.time_zone_annotation().is_some() {
        return None;
    }
    let ms = ((local.duration_since(EPOCH) - offset).as_nanos() + 999_999).div_euclid(1_000_000);
    ms.try_into().ok().map(Timestamp)
}

/// A time in RFC 3339, or as a number if it has no such form.
pub fn calendar(time: Timestamp) -> String {
    match EPOCH.checked_add(SignedDuration::from_millis(time.0.clamp(0, PLAINLY_MS.end))) {
        Ok(civil) if time.0 >= 0 => format!("{civil:.3}Z"),
        _ => format!("{} ms", time.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_read_in_any_zone_and_case_and_rounded_up() {
        for text in [
            "1893456000000",
            "2030-01-01T00:00:00Z",
            "2030-01-01t00:00:00z",
            "2030-01-01 01:30:00+01:30",
            "2029-12-31T23:00:00-01:00",
            "2030-01-01T00:00:00.000000000000Z",
            "2029-12-31T23:59:59.9991Z",
        ] {
            assert_eq!(moment(text), Ok(Timestamp(1_893_456_000_000)), "{text}");
        }
        assert_eq!(moment("2016-12-31T23:59:60Z"), moment("2016-12-31T23:59:59Z"));
        assert_eq!(moment("1970-01-01T00:00:00+01:00"), Ok(Timestamp(-3_600_000)));
        assert_eq!(moment("9999-12-31T23:59:59Z"), Ok(Timestamp(253_402_300_799_000)));
    }

    #[test]
    fn a_number_is_milliseconds_only_if_it_can_be_nothing_else() {
        for ms in [0, 946_684_800_000, 2_030_013_109_000, 32_503_680_000_000, 253_402_300_799_999] {
            assert_eq!(moment(&ms.to_string()), Ok(Timestamp(ms)));
        }
        let dates = ["2030", "20300131", "203001310900", "300131090000", "20300131090000"];
        let other_units = ["-1", "60", "1893456000", "253402300799", "1893456000000000"];
        for text in dates.into_iter().chain(other_units) {
            assert_eq!(moment(text), Err(AMBIGUOUS), "{text}");
        }
    }

    #[test]
    fn a_records_number_is_read_in_the_one_unit_that_makes_sense() {
        for text in
            ["1893456000.25", "1893456000250", "1893456000250.0", "1893456000250999", "1893456000250000000"]
        {
            assert_eq!(of_record(text), Ok(Timestamp(1_893_456_000_250)), "{text}");
        }
        for text in ["45000.5", "20300131", "20300131090000", "9999999999", "0.5", "-1", "1.9e9", ""] {
            assert!(of_record(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_moment_with_no_zone_or_no_sense_is_refused() {
        for text in [
            "2030-01-31T09:00:00",
            "2030-01-31",
            "2030-02-31T09:00:00Z",
            "0230-01-31T09:00:00Z",
            "2030-01-31T09:00:00+24:00",
            "2030-01-31T09:00:00+05:00[Europe/Paris]",
            "1893456000.5",
            "é",
            "",
        ] {
            assert_eq!(moment(text), Err(EXPECTED), "{text}");
        }
    }

    #[test]
    fn a_time_is_printed_in_utc_or_else_as_a_number() {
        for (ms, text) in [
            (0, "1970-01-01T00:00:00.000Z"),
            (253_402_300_799_999, "9999-12-31T23:59:59.999Z"),
            (253_402_300_800_000, "253402300800000 ms"),
            (i64::MAX, "9223372036854775807 ms"),
            (-1, "-1 ms"),
        ] {
            assert_eq!(calendar(Timestamp(ms)), text);
        }
    }
}
