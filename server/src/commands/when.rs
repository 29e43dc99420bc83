//! Moments on the command line.

use std::time::{Duration, SystemTime};

use quorlog_net::client::Timestamp;

const EXPECTED: &str =
    "expected a time such as 2030-01-31T09:00:00Z or 2030-01-31T10:00:00+01:00, or milliseconds since 1970";

/// This machine's time.
pub(super) fn now() -> Timestamp {
    after(Duration::ZERO)
}

/// This machine's time once `delay` has passed.
pub(super) fn after(delay: Duration) -> Timestamp {
    since_epoch(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_add(delay))
}

/// Rounded up, so that what is due then is never early.
fn since_epoch(time: Duration) -> Timestamp {
    Timestamp(i64::try_from(time.as_nanos().div_ceil(1_000_000)).unwrap_or(i64::MAX))
}

/// RFC 3339, or milliseconds since the Unix epoch. A time with no zone is refused rather than guessed at.
pub(super) fn moment(text: &str) -> Result<Timestamp, &'static str> {
    text.parse().ok().map(Timestamp).or_else(|| calendar_time(text)).ok_or(EXPECTED)
}

fn calendar_time(text: &str) -> Option<Timestamp> {
    let (local, zone) = text.split_at(text.rfind(['Z', '+', '-'])?);
    let offset_minutes = match *zone.as_bytes() {
        [b'Z'] => 0,
        [sign @ (b'+' | b'-'), _, _, b':', _, _] => {
            let number = |at: usize, most: u8| zone.get(at..at + 2)?.parse().ok().filter(|n: &u8| *n <= most);
            (i64::from(number(1, 23)?) * 60 + i64::from(number(4, 59)?)) * if sign == b'-' { -1 } else { 1 }
        }
        _ => return None,
    };
    let time = humantime::parse_rfc3339_weak(local).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    Some(Timestamp(since_epoch(time).0 - offset_minutes * 60_000))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_read_in_any_zone_and_rounded_up() {
        let texts =
            ["3600000", "1970-01-01T01:00:00Z", "1970-01-01 02:30:00+01:30", "1970-01-01T00:00:00-01:00"];
        assert_eq!(texts.map(moment), [Ok(Timestamp(3_600_000)); 4]);
        assert_eq!(moment("1970-01-01T00:00:00.0001Z"), Ok(Timestamp(1)));
    }

    #[test]
    fn a_moment_with_no_zone_or_no_sense_is_refused() {
        for text in [
            "2030-01-31T09:00:00",
            "2030-01-31",
            "2030-02-31T09:00:00Z",
            "2030-01-31T09:00:00+24:00",
            "é",
            "",
        ] {
            assert_eq!(moment(text), Err(EXPECTED), "{text}");
        }
    }
}
