//! The times of a cron timer.
//!
//! The node that takes the request turns the expression into sets of numbers, and the time zone into a table of
//! its offsets. Both travel in the command, so apply needs only the arithmetic in this file. That is part of the
//! format: it must give the same times in every release, which is why no library does it.

mod parse;
#[cfg(test)]
mod tests;

use crate::model::Timestamp;

const DAY_S: i64 = 24 * 60 * 60;

/// A date that exists falls on each day of the week within this time. The 29th of February may take 40 years.
const LONGEST_WAIT_S: i64 = 41 * 366 * DAY_S;

const EVERY_HOUR: u64 = (1 << 24) - 1;

/// The local times of an expression. Bit `n` of a field is set if it allows the number `n`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pattern {
    pub seconds: u64,
    pub minutes: u64,
    pub hours: u64,
    /// Bit 0 is the last day of the month.
    pub days: u64,
    pub months: u64,
    /// Bit 0 is Sunday.
    pub weekdays: u64,
    /// Whether a date needs only one of `days` and `weekdays`.
    pub either_day: bool,
}

/// How far a time zone's clocks are ahead of UTC. The default is UTC.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offsets {
    /// Before the first change.
    pub first_s: i64,
    /// In order: the time of each change in seconds since 1970, and the offset from then on.
    pub changes: Vec<(i64, i64)>,
}

/// All that apply needs to find a cron timer's next time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Calendar {
    pub pattern: Pattern,
    pub offsets: Offsets,
}

impl Calendar {
    /// The first of its times that is not before `from`.
    ///
    /// When clocks change, a pattern that allows every hour follows them. Any other names times of day, and each
    /// of those comes once: one that is skipped comes at the change, and one that is repeated on its first pass.
    pub fn first_from(&self, from: Timestamp) -> Option<Timestamp> {
        let Offsets { first_s, changes } = &self.offsets;
        let offset_after = |count: usize| count.checked_sub(1).map_or(*first_s, |last| changes[last].1);
        let mut at = from.0.div_euclid(1000) + i64::from(from.0.rem_euclid(1000) > 0);
        let horizon = at + LONGEST_WAIT_S;
        while at < horizon {
            let passed = changes.partition_point(|&(time, _)| time <= at);
            let (offset, end) = (offset_after(passed), changes.get(passed).map_or(horizon, |next| next.0));
            let mut local = at + offset;
            if let Some(last) = passed.checked_sub(1).filter(|_| self.pattern.hours != EVERY_HOUR) {
                let changed = changes[last].0;
                let reached = changed + offset_after(last);
                local = if at == changed { reached } else { local.max(reached) };
            }
            if let Some(found) = self.pattern.first_in(local, end + offset) {
                return (found - offset).max(at).checked_mul(1000).map(Timestamp);
            }
            at = end;
        }
        None
    }
}

impl Pattern {
    /// The first local time in `from..below`, each in seconds since the local start of 1970.
    fn first_in(&self, from: i64, below: i64) -> Option<i64> {
        (from.div_euclid(DAY_S)..=below.div_euclid(DAY_S))
            .filter(|&day| self.allows_day(day))
            .find_map(|day| Some(day * DAY_S + self.first_second((from - day * DAY_S).max(0))?))
            .filter(|&found| found < below)
    }

    fn allows_day(&self, day: i64) -> bool {
        let (month, date) = month_and_date(day);
        let by_date = has(self.days, date) || has(self.days, 0) && month_and_date(day + 1).1 == 1;
        // 1970 began on a Thursday.
        let by_weekday = has(self.weekdays, (day + 4).rem_euclid(7));
        has(self.months, month) && if self.either_day { by_date || by_weekday } else { by_date && by_weekday }
    }

    /// The first second of a day that is not before `from`.
    fn first_second(&self, from: i64) -> Option<i64> {
        let within =
            |set: u64, outer: i64| (0..60).filter(move |&n| has(set, n)).map(move |n| outer * 60 + n);
        within(self.hours, 0)
            .filter(|&hour| hour >= from / 3600)
            .flat_map(|hour| within(self.minutes, hour))
            .filter(|&minute| minute >= from / 60)
            .flat_map(|minute| within(self.seconds, minute))
            .find(|&second| second >= from)
    }
}

fn has(set: u64, number: i64) -> bool {
    set >> number & 1 == 1
}

/// The month and the day of the month, both from 1, of a day counted from the start of 1970.
fn month_and_date(day: i64) -> (i64, i64) {
    // Years are counted from March, so that a leap day is the last of its year, of four years, and of 400.
    const MARCH_2000: i64 = 11_017;
    const MONTH_DAYS: [i64; 11] = [31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31];
    let mut left = (day - MARCH_2000).rem_euclid(146_097);
    left -= (left / 36_524).min(3) * 36_524;
    left %= 1461;
    left -= (left / 365).min(3) * 365;
    for (month, days) in (2..).zip(MONTH_DAYS) {
        if left < days {
            return (month % 12 + 1, left + 1);
        }
        left -= days;
    }
    (2, left + 1)
}
