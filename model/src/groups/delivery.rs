//! What passes between a group and its consumers.

use crate::encoding::blocks::Blocks;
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

/// Deliveries whose events are in blocks.
#[derive(Default)]
pub struct BlockDeliveries {
    /// The events, in order.
    pub events: Blocks,
    /// Each holds for the events from its number on, up to the next.
    runs: Vec<(Delivery<()>, usize)>,
}

impl BlockDeliveries {
    /// Where to put the next events, which are all delivered alike.
    pub fn run_of(&mut self, delivery: &Delivery<()>) -> &mut Blocks {
        if self.runs.last().is_none_or(|(last, _)| last != delivery) {
            self.runs.push((delivery.clone(), self.events.count()));
        }
        &mut self.events
    }

    /// How the events are delivered, each way with the number of consecutive events that it holds for.
    pub fn runs(&self) -> impl Iterator<Item = (&Delivery<()>, usize)> {
        let ends = self.runs.iter().skip(1).map(|(_, first)| *first).chain([self.events.count()]);
        self.runs.iter().zip(ends).map(|((delivery, first), end)| (delivery, end - first))
    }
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

impl Delivery<()> {
    /// The same, of `stored`.
    pub fn of<Stored>(&self, stored: Stored) -> Delivery<Stored> {
        let Self { lease_id, lane, attempt, replay, .. } = *self;
        Delivery { stored, lease_id, lane, attempt, replay }
    }
}

impl Delivery {
    /// What acks this delivery.
    pub fn receipt(&self) -> Receipt {
        Receipt { lease_id: self.lease_id, position: self.stored.position }
    }
}
