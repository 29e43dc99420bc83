//! Protobuf's times, to and from milliseconds.

use prost_types::{Duration, Timestamp as Instant};
use quorlog_core::model::Timestamp;

const NANOS_PER_MS: i32 = 1_000_000;

/// The years 1 to 9999. Clients fail on a time outside them, and other doors take any number.
const CALENDAR_MS: std::ops::RangeInclusive<i64> = -62_135_596_800_000..=253_402_300_799_999;

pub(super) fn instant(time: Timestamp) -> Instant {
    let ms = time.0.clamp(*CALENDAR_MS.start(), *CALENDAR_MS.end());
    Instant { seconds: ms.div_euclid(1000), nanos: ms.rem_euclid(1000) as i32 * NANOS_PER_MS }
}

/// Go sends a time that was never set as the first instant of the year 1, which becomes no time at all.
pub(super) fn timestamp(instant: Instant) -> Timestamp {
    if instant == self::instant(Timestamp(*CALENDAR_MS.start())) {
        return Timestamp::default();
    }
    Timestamp(instant.seconds.saturating_mul(1000).saturating_add((instant.nanos / NANOS_PER_MS).into()))
}

pub(super) fn duration(ms: u64) -> Duration {
    Duration { seconds: (ms / 1000).cast_signed(), nanos: (ms % 1000) as i32 * NANOS_PER_MS }
}

/// Rounded up. `None` if it is negative.
pub(super) fn duration_ms(duration: Duration) -> Option<u64> {
    let (seconds, nanos) = (u64::try_from(duration.seconds).ok()?, u64::try_from(duration.nanos).ok()?);
    Some(seconds.saturating_mul(1000).saturating_add(nanos.div_ceil(NANOS_PER_MS as u64)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_zero_time_of_go_is_no_timestamp() {
        assert_eq!(timestamp(Instant { seconds: -62_135_596_800, nanos: 0 }), Timestamp(0));
        assert_eq!(timestamp(Instant { seconds: -1, nanos: 5_000_000 }), Timestamp(-995));
    }
}
