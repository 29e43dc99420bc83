//! Access tokens, without their secrets.

use crate::Timestamp;

/// What may be done to a log. Reading and writing are separate; `Admin` includes both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// Read events and what belongs to the log, and consume in its groups.
    Read,
    /// Create the log, append, and change its timers, tags, snapshots and groups.
    Write,
    /// Archive, trim and destroy the log, and set its policies.
    Admin,
}

/// A right on every log whose name starts with a prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    /// What may be done.
    pub right: Right,
    /// To which logs.
    pub prefix: String,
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
