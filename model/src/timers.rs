//! Timers as a caller asks for them.

use std::fmt;
use std::time::Duration;

use crate::{ClusterId, Condition, Event, Position, Query, Timestamp};

/// Names one timer, and never another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimerToken {
    /// Unique within its cluster.
    pub number: u64,
    /// A restored cluster gives out again the numbers that came after its backup, but under a new id.
    pub cluster: ClusterId,
}

impl TimerToken {
    /// The token that is displayed as `text`, if any.
    pub fn parse(text: &str) -> Option<Self> {
        let (number, cluster) = text.split_once('-')?;
        let cluster = ClusterId(u64::from_str_radix(cluster, 16).ok()?);
        Some(Self { number: number.parse().ok()?, cluster }).filter(|token| token.to_string() == text)
    }
}

impl fmt::Display for TimerToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.number, self.cluster)
    }
}

/// An event to append later.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewTimer {
    /// What it appends.
    pub event: Event,
    /// When it fires. A cron timer first fires at the first of its times from then on.
    pub due: Due,
    /// Stands for the timer's token. A waiting timer of the log that has this name is replaced.
    pub name: Option<String>,
    /// Judged at each firing. A match ends the timer, which then appends nothing.
    pub unless: Option<Unless>,
    /// `None` fires once.
    pub repeat: Option<Repeat>,
}

/// A timer's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// A past time means at once.
    At(Timestamp),
    /// This many milliseconds after the timer is stored, in log time.
    AfterMs(u64),
}

/// The events that stop a timer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unless {
    /// What they match.
    pub query: Query,
    /// Where they begin to count.
    pub since: Since,
}

/// The first position that a timer's condition looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Since {
    /// As [`Condition::since`], so 0 means the whole history.
    At(Position),
    /// The head once the timer is stored, with the events of any append that carries it.
    Scheduled,
}

/// When a timer fires again. However many of its times pass in an outage, it fires once for all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Repeat {
    /// At its first time plus each multiple of this many milliseconds.
    EveryMs(u64),
    /// At the times of a cron expression.
    Cron {
        /// Five fields, or six with the second in front.
        expression: String,
        /// An IANA name, such as `Europe/Berlin`. Empty means UTC.
        time_zone: String,
    },
}

/// What an append does to the timers of its log. The cancels come first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TimerChanges {
    /// Tokens or names. One that means no waiting timer does nothing.
    pub cancel: Vec<String>,
    /// In the order in which those of one time fire.
    pub schedule: Vec<NewTimer>,
}

impl NewTimer {
    /// Fires once, at `time`.
    pub fn at(time: Timestamp, event: Event) -> Self {
        Self { event, due: Due::At(time), name: None, unless: None, repeat: None }
    }

    /// Fires once, `delay` after it is stored.
    pub fn after(delay: Duration, event: Event) -> Self {
        Self { due: Due::AfterMs(milliseconds(delay)), ..Self::at(Timestamp(0), event) }
    }

    /// Fires `interval` after it is stored, and at that interval from then on.
    pub fn every(interval: Duration, event: Event) -> Self {
        Self { repeat: Some(Repeat::EveryMs(milliseconds(interval))), ..Self::after(interval, event) }
    }

    /// Fires at the times of `expression`, by the clocks of `time_zone`.
    pub fn cron(expression: impl Into<String>, time_zone: impl Into<String>, event: Event) -> Self {
        let repeat = Repeat::Cron { expression: expression.into(), time_zone: time_zone.into() };
        Self { repeat: Some(repeat), ..Self::after(Duration::ZERO, event) }
    }

    /// This timer, with a name.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// This timer, with a condition. A bare [`Query`] looks at the log's whole history.
    #[must_use]
    pub fn unless(self, unless: impl Into<Unless>) -> Self {
        Self { unless: Some(unless.into()), ..self }
    }
}

/// Rounded up, so that no timer is early.
fn milliseconds(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

impl From<Query> for Unless {
    fn from(query: Query) -> Self {
        Condition { query, since: None }.into()
    }
}

impl From<Condition> for Unless {
    fn from(Condition { query, since }: Condition) -> Self {
        Self { query, since: Since::At(since.unwrap_or_default()) }
    }
}

impl TimerChanges {
    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        self.cancel.is_empty() && self.schedule.is_empty()
    }
}
