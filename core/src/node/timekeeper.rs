//! How the leader stamps entries when the calendar steps. [`crate::machine::clock`] has the other half.
//!
//! A step forward would fire timers, which cannot be undone. So log time goes on by the boot clock until the step has
//! lasted a while. A step back harms nothing, and is how a clock is mended, so log time follows it at once.

use super::Config;
use crate::machine::clock::{Anchor, Clock, TOLERANCE_MS};
use crate::model::{Timestamp, Uptime};

/// How often the leader reads its boot clock into the log when nothing has stepped.
const ANCHOR_EVERY_MS: u64 = 60 * 60 * 1000;

pub(super) struct Timekeeper {
    boot: u64,
    doubt_ms: u64,
    /// The last anchor of this boot, with its stamp.
    anchor: Option<(Anchor, Timestamp)>,
    has_proposed: bool,

    doubted_since: Option<Uptime>,
}

impl Timekeeper {
    pub fn new(clock: &Clock, config: &Config) -> Self {
        Self {
            boot: config.boot,
            doubt_ms: config.timing.clock_doubt_ms,
            anchor: clock.anchor.filter(|(anchor, _)| anchor.boot == config.boot),
            has_proposed: false,

            doubted_since: None,
        }
    }

    /// The stamp for a reading of the voters' calendars, and an anchor if one must come before any other entry.
    pub fn stamp(
        &mut self,
        calendar: Timestamp,
        uptime: Uptime,
        clock: &Clock,
    ) -> (Timestamp, Option<Anchor>) {
        if let Some((anchor, stamp)) = self.anchor {
            let expected = anchor.project(stamp, uptime);
            let step_ms = calendar.0.saturating_sub(expected.0);
            // A step that undoes a step back is not in doubt.
            if step_ms.saturating_sub(clock.set_back_ms()) > TOLERANCE_MS {
                let since = *self.doubted_since.get_or_insert_with(|| {
                    tracing::debug!(rare = "clock_doubted");
                    tracing::warn!(
                        by_ms = step_ms,
                        "the calendar has jumped ahead of the boot clock; waiting to see if that lasts"
                    );
                    uptime
                });
                if uptime.ms_since(since) < self.doubt_ms {
                    return (expected, None);
                }
            }
            self.doubted_since = None;
            let is_fresh = self.has_proposed && uptime.ms_since(anchor.uptime) < ANCHOR_EVERY_MS;
            if is_fresh && step_ms.saturating_abs() <= TOLERANCE_MS {
                return (calendar, None);
            }
        }
        let anchor = Anchor { boot: self.boot, uptime };
        (self.anchor, self.has_proposed) = (Some((anchor, calendar)), true);
        (calendar, Some(anchor))
    }
}
