//! Time zones, from this machine's database. A timer takes its zone's offsets with it when it is scheduled.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use quorlog_core::failure::{Reason, Refusal};
use quorlog_core::logs::check_name;
use quorlog_core::timers::Offsets;

/// The starts of 2025 and of 2200. Outside these years a timer goes by the nearest offset.
const FROM: Timestamp = Timestamp::constant(1_735_689_600, 0);
const UNTIL: Timestamp = Timestamp::constant(7_258_118_400, 0);

pub(super) fn offsets(name: &str) -> Result<Offsets, Refusal> {
    check_name("time zone", name)?;
    let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        Reason::Invalid.refusal(format!(
            "the server knows no time zone {name:?}; give an IANA name such as Europe/Berlin, or install tzdata there"
        ))
    })?;
    let changes = zone.following(FROM).take_while(|change| change.timestamp() < UNTIL);
    Ok(Offsets {
        first_s: zone.to_offset(FROM).seconds().into(),
        changes: changes
            .map(|change| (change.timestamp().as_second(), change.offset().seconds().into()))
            .collect(),
    })
}
