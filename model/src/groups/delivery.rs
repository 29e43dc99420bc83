//! What passes between a group and its consumers.

use crate::{LogUid, Position, StoredEvent};

/// A group's number. A group that is deleted and made again has another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupId(pub u64);

/// A member's number, from its joining to its leaving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemberId(pub u64);

/// Names one lease: a member's hold on a lane, or on some events. A later lease has a higher number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeaseId(pub u64);

/// Exactly one group, for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupKey {
    /// Its log.
    pub log: LogUid,
    /// Its number.
    pub id: GroupId,
}

/// Names one delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Receipt {
    /// Under which the event was delivered.
    pub lease_id: LeaseId,
    /// The event.
    pub position: Position,
}

/// A consumer's acknowledgement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ack {
    /// The group, which may be on any log.
    pub group: GroupKey,
    /// Who had the events delivered.
    pub member: MemberId,
    /// At least one. In an ordered group each also covers the earlier events of its lane.
    pub receipts: Vec<Receipt>,
}

/// An event for the client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery<Stored = StoredEvent> {
    /// The event.
    pub stored: Stored,
    /// Under which it is delivered.
    pub lease_id: LeaseId,
    /// Its lane; 0 in a shared group.
    pub lane: u32,
    /// In a shared group, how often it has been granted, this time included. Otherwise 1.
    pub attempt: u32,
    /// Whether the group had come past it before a reset.
    pub replay: bool,
}

/// Something to tell the client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice<Deliveries = Vec<Delivery>> {
    /// A lane is the member's.
    Opened {
        /// Which.
        lane: u32,
        /// Fences its acks.
        lease_id: LeaseId,
        /// Where its events start.
        from: Position,
    },
    /// No more events come in this lane. The client should ack what it has done, then say that it is drained.
    Closed {
        /// Which.
        lane: u32,
        /// As it was opened.
        lease_id: LeaseId,
    },
    /// At least one event.
    Events {
        /// For an [`Ack`]. It changes when the cursor has had to join again.
        member: MemberId,
        /// The events.
        deliveries: Deliveries,
    },
}

impl Delivery {
    /// What acks this delivery.
    pub fn receipt(&self) -> Receipt {
        Receipt { lease_id: self.lease_id, position: self.stored.position }
    }
}
