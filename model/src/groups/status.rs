//! What an operator sees of a group's lanes and parked events.

use super::delivery::MemberId;
use crate::{Position, Timestamp};

/// A lane of an ordered group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaneInfo {
    /// Every event of the lane below this is done.
    pub next: Position,
    /// Who holds it.
    pub member: Option<MemberId>,
    /// Whether it is closed, and not yet drained.
    pub closing: bool,
    /// What a member has reported since the lane last advanced.
    pub error: Option<String>,
}

/// An event that is no longer delivered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParkedEvent {
    /// Its place in the log.
    pub position: Position,
    /// How often it was delivered.
    pub deliveries: u32,
    /// Why the last delivery failed.
    pub error: String,
    /// Log time when it was parked.
    pub parked: Timestamp,
}

/// What a replay did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Replayed {
    /// Events that will be delivered again.
    pub queued: u32,
    /// Events that the log no longer keeps, and that have been struck off.
    pub trimmed: u32,
    /// Events that are still parked, in the range or not.
    pub remaining: u64,
}
