//! Access tokens, without their secrets.

use crate::Timestamp;

/// The pattern that covers every name.
pub const EVERY_NAME: &str = "*";

/// What may be done to a log. Reading and writing are separate; `Admin` includes every other right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// Read events and what belongs to the log, create groups, and consume in those that the token has created.
    Read,
    /// Create the log, append, and change its timers, tags, snapshots and groups.
    Write,
    /// Archive, trim and destroy the log, and set its policies.
    Admin,
    /// See the cluster's status and metrics, which hold no event. It is granted on all logs, as part of `Read` too.
    Monitor,
}

/// A right on some logs.
///
/// Logs and groups are named by a *pattern*. That is one exact name, unless it is empty or ends in `/` or `*`.
/// Then it covers every name that starts with it, less the `*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    /// What may be done.
    pub right: Right,
    /// What the names of the logs start with.
    pub prefix: String,
    /// Whether `prefix` is the whole name of one log.
    pub exact: bool,
    /// A pattern for the groups that may be moved, whoever has created them. `Write` and `Admin` move all.
    pub groups: Option<String>,
}

impl Grant {
    /// The grant of `right` on the logs that the pattern `logs` covers.
    pub fn new(right: Right, logs: &str) -> Self {
        let (prefix, exact) = parse(logs);
        let groups = matches!(right, Right::Write | Right::Admin).then(|| EVERY_NAME.to_owned());
        Self { right, prefix: prefix.to_owned(), exact, groups }
    }

    /// The right to read `logs`, and to consume in their `groups`. Both are patterns.
    pub fn consume(logs: &str, groups: &str) -> Self {
        let groups = if groups.is_empty() { EVERY_NAME } else { groups };
        Self { groups: Some(groups.to_owned()), ..Self::new(Right::Read, logs) }
    }

    /// Its logs as a pattern, which ends in `*` unless it is one exact name.
    pub fn logs(&self) -> String {
        format!("{}{}", self.prefix, if self.exact { "" } else { "*" })
    }

    /// Whether it is about the log called `name`.
    pub fn covers_log(&self, name: &str) -> bool {
        covers((&self.prefix, self.exact), name)
    }

    /// Whether it names the group called `name`, in the logs that it covers.
    pub fn covers_group(&self, name: &str) -> bool {
        self.groups.as_deref().is_some_and(|groups| covers(parse(groups), name))
    }
}

/// What a pattern's names start with, and whether that is all of the name.
fn parse(pattern: &str) -> (&str, bool) {
    match pattern.strip_suffix('*') {
        Some(prefix) => (prefix, false),
        None => (pattern, !pattern.is_empty() && !pattern.ends_with('/')),
    }
}

fn covers((prefix, exact): (&str, bool), name: &str) -> bool {
    if exact { name == prefix } else { name.starts_with(prefix) }
}

/// A token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    /// The operator's name for it.
    pub name: String,
    /// What it allows.
    pub grants: Vec<Grant>,
    /// Log time at its creation.
    pub created: Timestamp,
}
