//! The name that the cluster gives a timer.

use std::fmt;

use crate::model::ClusterId;

/// Names one timer, and never another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimerToken {
    pub(crate) number: u64,
    /// A restored cluster gives out again the numbers that came after its backup, but under a new id.
    pub(crate) cluster: ClusterId,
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
