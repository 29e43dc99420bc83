//! Calls that take events away or close a log.

use serde::{Deserialize, Serialize};

use super::Position;

/// Raises the tail to a position, unless it is there already. One past the head is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trim {
    /// The oldest position to keep.
    pub below: Position,
}

/// The answer to [`Trim`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trimmed {
    /// The tail afterwards.
    pub tail: Position,
}

/// Declares whether trimmed events count for conditions. All declarations on one log must say the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declare {
    /// Whether the events kept are the whole history from now on.
    pub forget: bool,
}

/// The answer to [`Declare`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declared {}

/// Sets a retention policy: from now on the store may raise the tail whenever it likes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retain {}

/// The answer to [`Retain`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retained {}

/// Makes the log read-only, for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Archive {}

/// The answer to [`Archive`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Archived {}

/// Ends this incarnation of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destroy {}

/// The answer to [`Destroy`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destroyed {}
