//! One call, when it was made and answered, and how it ended.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Call, Position, Reply};

/// Tells an operation from every other in its history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct OpId(pub u64);

impl fmt::Display for OpId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.0)
    }
}

/// A point in the run. Checkers go by `order` alone, as two things can happen at one reading of a clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Moment {
    /// What has the lower number happened first. Equal numbers are concurrent.
    pub order: u64,
    /// Since the run began.
    pub time_us: u64,
}

/// One call on one log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Operation {
    /// Its unique number.
    pub id: OpId,
    /// Who called. A client may have many calls in flight.
    pub client: u32,
    /// The log's incarnation: one that is destroyed and created again needs a new name here.
    pub log: String,
    /// Taken before the call was sent.
    pub invoked: Moment,
    /// Taken after the answer came, or the client gave up. `None` if neither happened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub completed: Option<Moment>,
    /// What was asked.
    pub call: Call,
    /// What was answered.
    pub outcome: Outcome,
}

/// How a call ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It took effect before it completed.
    Ok(Reply),
    /// It had no effect, and never will.
    Refused(Refusal),
    /// It may take effect at any time after it was invoked, or never.
    Unknown,
}

/// Why a call was refused.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Refusal {
    /// An event meets the append's condition.
    Conflict {
        /// Any such event, if the store names one.
        position: Option<Position>,
    },
    /// The call's position is below the tail.
    Trimmed {
        /// The tail, if the store names it.
        tail: Option<Position>,
    },
    /// The call's position is past the head.
    OutOfRange {
        /// The head, if the store names it.
        head: Option<Position>,
    },
    /// The trim needs a [`super::Declare`] first, as the log has judged conditions.
    Undeclared,
    /// A later holder has taken over.
    Fenced,
    /// An earlier seq_no of the session has not arrived.
    OutOfOrder,
    /// The append is chained to one that was refused.
    Chained,
    /// The session has expired.
    SessionExpired,
    /// The log is archived.
    ReadOnly,
    /// The log was destroyed, or has not been created yet.
    NoLog,
    /// The node could not serve. This needs no justification, and uses no seq_no.
    Unavailable,
    /// The workload sent a bad request on purpose, such as one over a limit. This needs no justification.
    Invalid,
    /// Any other error, in the store's words. It is always a violation.
    Unexpected(String),
}

impl Operation {
    /// The answer, if the call succeeded.
    pub fn reply(&self) -> Option<&Reply> {
        if let Outcome::Ok(reply) = &self.outcome { Some(reply) } else { None }
    }

    /// The reason, if the call was refused.
    pub fn refusal(&self) -> Option<&Refusal> {
        if let Outcome::Refused(refusal) = &self.outcome { Some(refusal) } else { None }
    }

    /// The place of its invocation in the order of the history.
    pub fn start(&self) -> u64 {
        self.invoked.order
    }

    /// The place by which it has had any effect that it will have. For an unknown outcome that is never.
    pub fn end(&self) -> u64 {
        self.completed.filter(|_| self.outcome != Outcome::Unknown).map_or(u64::MAX, |moment| moment.order)
    }
}

/// One line, with the call and the outcome as they are in a history file, cut short if they are long.
impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_CHARS: usize = 400;
        let seconds = |moment: Moment| format!("{:.6}s", moment.time_us as f64 / 1e6);
        let (from, until) = (seconds(self.invoked), self.completed.map(seconds).unwrap_or_default());
        write!(f, "{} client {} log {:?} {from}..{until}", self.id, self.client, self.log)?;
        for (lead, json) in
            [(" ", serde_json::to_string(&self.call)), (" -> ", serde_json::to_string(&self.outcome))]
        {
            let json = json.map_err(|_| fmt::Error)?;
            let shown: String = json.chars().take(MOST_CHARS).collect();
            let more = if shown.len() < json.len() { "…" } else { "" };
            write!(f, "{lead}{}{more}", shown.replace(char::is_control, "\u{fffd}"))?;
        }
        Ok(())
    }
}
