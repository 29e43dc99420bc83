//! One comparison: two sides, their ratio, and its target.

use std::fmt;

use serde::Serialize;

use crate::lab::Runs;
use crate::load::Measured;

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// A number of events, as in "1M".
pub fn count(events: u64) -> String {
    match events {
        1_000_000.. => format!("{}M", events as f64 / 1e6),
        _ => format!("{}k", events as f64 / 1e3),
    }
}

/// Three significant digits, or all that come before the point.
fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    PerSecond,
    Milliseconds,
    Bytes,
    Mebibytes,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::PerSecond if value >= 1e6 => format!("{}M/s", figure(value / 1e6)),
            Self::PerSecond if value >= 1e3 => format!("{}k/s", figure(value / 1e3)),
            Self::PerSecond => format!("{value:.0}/s"),
            Self::Milliseconds => format!("{} ms", figure(value)),
            Self::Bytes => format!("{value:.0} B"),
            Self::Mebibytes => format!("{value:.0} MiB"),
        }
    }
}

/// A bound on quorlog's figure divided by the peer's.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Target {
    pub fn bound(self) -> f64 {
        let (Self::AtLeast(bound) | Self::AtMost(bound)) = self;
        bound
    }

    /// Turns a figure or a ratio so that more is better.
    pub fn merit(self, value: f64) -> f64 {
        match self {
            Self::AtLeast(_) => value,
            Self::AtMost(_) => value.recip(),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(bound) => write!(out, "≥ {bound}x"),
            Self::AtMost(bound) => write!(out, "≤ {bound}x"),
        }
    }
}

#[derive(Serialize)]
pub struct Side {
    pub name: String,
    median: f64,
    runs: Vec<f64>,
    /// The median of the runs' 99th percentiles.
    p99_ms: Option<f64>,
}

impl Side {
    pub fn single(name: impl ToString, value: f64) -> Self {
        Self { name: name.to_string(), median: value, runs: vec![value], p99_ms: None }
    }

    pub fn of<T>(runs: &Runs<T>, value: impl Fn(&T) -> f64) -> Self {
        let values: Vec<_> = runs.each.iter().map(value).collect();
        Self { name: runs.system.to_string(), median: median(values.clone()), runs: values, p99_ms: None }
    }

    pub fn rate<T: AsRef<Measured>>(runs: &Runs<T>) -> Self {
        Self::of(runs, |run| run.as_ref().rate).with_p99(runs)
    }

    pub fn with_p99<T: AsRef<Measured>>(self, runs: &Runs<T>) -> Self {
        Self { p99_ms: Some(median(runs.each.iter().map(|run| run.as_ref().p99_ms))), ..self }
    }
}

#[derive(Serialize)]
pub struct Line {
    pub row: u8,
    pub work: String,
    pub unit: Unit,
    pub quorlog: Side,
    pub peer: Side,
    pub ratio: f64,
    pub target: Target,
    pub met: bool,
    pub note: Option<String>,
    #[serde(skip)]
    pub is_drawn: bool,
}

impl Line {
    /// The first side is quorlog. The best of the others is the peer.
    pub fn new(
        work: impl Into<String>,
        unit: Unit,
        target: Target,
        sides: impl IntoIterator<Item = Side>,
    ) -> Self {
        let mut sides = sides.into_iter();
        let quorlog = sides.next().expect("a line has sides");
        let best = sides.max_by(|one, other| target.merit(one.median).total_cmp(&target.merit(other.median)));
        let peer = best.expect("a line has a peer");
        let ratio = quorlog.median / peer.median;
        let met = target.merit(ratio) >= target.merit(target.bound());
        Self {
            row: 0,
            work: work.into(),
            unit,
            quorlog,
            peer,
            ratio,
            target,
            met,
            note: None,
            is_drawn: true,
        }
    }

    pub fn noting(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    /// For a line whose ratio would mislead without the figures beside it.
    pub fn undrawn(self) -> Self {
        Self { is_drawn: false, ..self }
    }

    pub fn against(mut self, peer: &str) -> Self {
        self.peer.name = peer.into();
        self
    }
}

pub fn times(ratio: f64) -> String {
    format!("{}x", figure(ratio))
}

impl fmt::Display for Line {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { row, work, unit, quorlog, peer, target, .. } = self;
        let p99 = |side: &Side| side.p99_ms.map(|p99_ms| Unit::Milliseconds.show(p99_ms)).unwrap_or_default();
        write!(
            out,
            "| {row} | {work} | {} | {}: {} | {} | {target} | {} | {} | {} |",
            unit.show(quorlog.median),
            peer.name,
            unit.show(peer.median),
            times(self.ratio),
            if self.met { "yes" } else { "**no**" },
            p99(quorlog),
            p99(peer)
        )
    }
}
