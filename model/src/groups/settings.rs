//! What a user chooses about a group.

use crate::filter::{FilterSource, LanePolicy};
use crate::{Envelope, Position, Timestamp};

/// All that describes a group, apart from its name and its progress.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// How events are shared out. A group never changes its kind.
    pub kind: Kind,
    /// Events that fail it count as done. It never changes.
    pub filter: FilterSource,
    /// For people. It may be empty.
    pub display_name: String,
    /// The creating door's own spelling of these settings.
    pub door: Option<Envelope>,
}

/// The two kinds of group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One member for each lane, and cumulative acks.
    Ordered(Ordered),
    /// An ack for each event.
    Shared(Shared),
}

/// The settings of an ordered group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ordered {
    /// An event's lane is the hash of its key, modulo this.
    pub lanes: u32,
    /// What an event's key is. It never changes.
    pub policy: LanePolicy,
    /// How long a member has to drain a closed lane.
    pub handover_ms: u64,
}

/// The settings of a shared group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shared {
    /// What a crash may cost.
    pub guarantee: Guarantee,
    /// How long a member has to ack an event.
    pub delivery_timeout_ms: u64,
    /// An event is parked once this many of its deliveries have failed.
    pub max_deliveries: u32,
    /// The wait after a first nack. It doubles with each failure, up to 32 times this.
    pub backoff_ms: u64,
}

/// How often a shared group delivers an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guarantee {
    /// The ack commits before the event is sent.
    AtMostOnce,
    /// Until it is acked or parked.
    AtLeastOnce,
    /// As `AtLeastOnce`, but a member gets its next event only once the last is settled.
    OneAtATime,
}

/// The first position that a group delivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// The oldest event kept.
    Tail,
    /// The next event to be written.
    Head,
    /// This position. It may lie past the head, but not below the tail.
    At(Position),
    /// The first event whose timestamp is this or later, else the head.
    Time(Timestamp),
}

impl Settings {
    /// A group of this kind, with no filter.
    pub fn new(kind: Kind) -> Self {
        Self { kind, filter: FilterSource::default(), display_name: String::new(), door: None }
    }
}

impl Ordered {
    /// So many lanes, with the usual time for a handover.
    pub fn new(lanes: u32, policy: LanePolicy) -> Self {
        Self { lanes, policy, handover_ms: 15_000 }
    }
}

impl Default for Shared {
    fn default() -> Self {
        let guarantee = Guarantee::AtLeastOnce;
        Self { guarantee, delivery_timeout_ms: 20_000, max_deliveries: 10, backoff_ms: 100 }
    }
}
