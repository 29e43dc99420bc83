//! A machine's two clocks. Both can run fast or slow, and the calendar can also step.

use quorlog_core::model::{Now, Timestamp, Uptime};

/// The true calendar time at which every run begins.
pub(crate) const START_MS: i64 = 1_800_000_000_000;

/// Every `true_ms` is the time since the run began.
#[derive(Debug, Default)]
pub(crate) struct Clock {
    /// When the rate last changed, and what the steady clock read then.
    anchor: (u64, u64),
    /// How much faster than true time it runs.
    drift_percent: i64,
    /// How far the calendar has been stepped.
    offset_ms: i64,
    /// The furthest that the calendar has been seen ahead of true time.
    pub most_lead_ms: u64,
}

impl Clock {
    pub fn read(&mut self, true_ms: u64) -> Now {
        let (since, uptime) = self.anchor;
        let passed = true_ms.saturating_sub(since);
        let gained = passed as i64 * self.drift_percent / 100;
        self.most_lead_ms = self.most_lead_ms.max((gained + self.offset_ms).max(0) as u64);
        Now {
            uptime: Uptime((uptime + passed).saturating_add_signed(gained)),
            wall: Timestamp(START_MS + true_ms as i64 + gained + self.offset_ms),
        }
    }

    /// Changes the rate. The calendar loses what it gained at the old one, as if a time server had set it.
    pub fn drift(&mut self, true_ms: u64, percent: i64) {
        self.anchor = (true_ms, self.read(true_ms).uptime.0);
        self.drift_percent = percent;
    }

    pub fn step(&mut self, ms: i64) {
        self.offset_ms += ms;
    }
}
