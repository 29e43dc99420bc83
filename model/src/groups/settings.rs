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
    /// How long a member may make no progress in a lane that has events, before the lane goes to another.
    pub stall_timeout_ms: u64,
}

/// The settings of a shared group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shared {
    /// What a crash may cost.
    pub guarantee: Guarantee,
    /// How long a member has to ack an event, not counting its wait behind those that were delivered before it.
    pub delivery_timeout_ms: u64,
    /// An event is parked once this many of its deliveries have failed.
    pub max_deliveries: u32,
    /// The wait after a first nack. It doubles with each failure, up to 32 times this.
    pub backoff_ms: u64,
}

/// A change to some settings of a shared group. `None` leaves one as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SharedChange {
    /// See [`Shared::guarantee`].
    pub guarantee: Option<Guarantee>,
    /// See [`Shared::delivery_timeout_ms`].
    pub delivery_timeout_ms: Option<u64>,
    /// See [`Shared::max_deliveries`].
    pub max_deliveries: Option<u32>,
    /// See [`Shared::backoff_ms`].
    pub backoff_ms: Option<u64>,
}

/// The kind of group that a consumer relies on. It is refused by a group that promises something else.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Terms {
    /// Either kind.
    #[default]
    Any,
    /// An ordered group, with this policy if one is given.
    Ordered(Option<LanePolicy>),
    /// A shared group, with this guarantee if one is given. `OneAtATime` also meets `AtLeastOnce`.
    Shared(Option<Guarantee>),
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
    /// The usual [`Ordered::stall_timeout_ms`].
    pub const STALL_TIMEOUT_MS: u64 = 30_000;

    /// So many lanes, with the usual time-outs.
    pub fn new(lanes: u32, policy: LanePolicy) -> Self {
        Self { lanes, policy, handover_ms: 15_000, stall_timeout_ms: Self::STALL_TIMEOUT_MS }
    }
}

impl Default for Shared {
    fn default() -> Self {
        let guarantee = Guarantee::AtLeastOnce;
        Self { guarantee, delivery_timeout_ms: 20_000, max_deliveries: 10, backoff_ms: 100 }
    }
}

impl SharedChange {
    /// What this change makes of `old`.
    pub fn applied_to(self, old: Shared) -> Shared {
        Shared {
            guarantee: self.guarantee.unwrap_or(old.guarantee),
            delivery_timeout_ms: self.delivery_timeout_ms.unwrap_or(old.delivery_timeout_ms),
            max_deliveries: self.max_deliveries.unwrap_or(old.max_deliveries),
            backoff_ms: self.backoff_ms.unwrap_or(old.backoff_ms),
        }
    }
}

impl From<&Kind> for Terms {
    fn from(kind: &Kind) -> Self {
        match kind {
            Kind::Ordered(ordered) => Self::Ordered(Some(ordered.policy.clone())),
            Kind::Shared(shared) => Self::Shared(Some(shared.guarantee)),
        }
    }
}
