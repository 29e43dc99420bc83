//! What a user chooses about a group.

use bincode::{Decode, Encode};

use crate::failure::{Failure, Reason, Refusal};
use crate::filter::{Filter, FilterSource, LaneKey, LanePolicy};
use crate::limits::Limits;
use crate::machine::logs::check_name;
use crate::model::{Envelope, LogId, Position, Timestamp};
use crate::store::View;

/// The most that a door may keep with a group.
const DOOR_BYTES: usize = 32 << 10;

/// All that describes a group, apart from its name and its progress.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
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
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Kind {
    /// One member for each lane, and cumulative acks.
    Ordered(Ordered),
    /// An ack for each event.
    Shared(Shared),
}

/// The settings of an ordered group.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Ordered {
    /// An event's lane is the hash of its key, modulo this.
    pub lanes: u32,
    /// What an event's key is. It never changes.
    pub policy: LanePolicy,
    /// How long a member has to drain a closed lane.
    pub handover_ms: u64,
}

/// The settings of a shared group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Guarantee {
    /// The ack commits before the event is sent.
    AtMostOnce,
    /// Until it is acked or parked.
    AtLeastOnce,
    /// As `AtLeastOnce`, but a member gets its next event only once the last is settled.
    OneAtATime,
}

/// The first position that a group delivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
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

/// A change of settings. `None` leaves one as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Update {
    /// See [`Ordered::lanes`].
    pub lanes: Option<u32>,
    /// All the settings of a shared group.
    pub shared: Option<Shared>,
    /// See [`Settings::display_name`].
    pub display_name: Option<String>,
    /// See [`Settings::door`].
    pub door: Option<Envelope>,
}

impl Settings {
    /// A group of this kind, with no filter.
    pub fn new(kind: Kind) -> Self {
        Self { kind, filter: FilterSource::default(), display_name: String::new(), door: None }
    }

    pub(super) fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        match &self.kind {
            Kind::Ordered(ordered) => check_lanes(ordered.lanes, limits).and(ordered.lane_key().map(drop))?,
            Kind::Shared(shared) => shared.check()?,
        }
        self.compiled_filter()?;
        check_display_name(&self.display_name).and(check_door(self.door.as_ref()))
    }

    pub(super) fn compiled_filter(&self) -> Result<Filter, Refusal> {
        self.filter.compile().map_err(|error| Reason::BadFilter.refusal(error.to_string()))
    }
}

impl Ordered {
    /// So many lanes, with the usual time for a handover.
    pub fn new(lanes: u32, policy: LanePolicy) -> Self {
        Self { lanes, policy, handover_ms: 15_000 }
    }

    pub(super) fn lane_key(&self) -> Result<LaneKey, Refusal> {
        self.policy.compile().map_err(|error| Reason::Invalid.refusal(error.to_string()))
    }
}

impl Default for Shared {
    fn default() -> Self {
        let guarantee = Guarantee::AtLeastOnce;
        Self { guarantee, delivery_timeout_ms: 20_000, max_deliveries: 10, backoff_ms: 100 }
    }
}

impl Shared {
    fn check(&self) -> Result<(), Refusal> {
        if self.delivery_timeout_ms == 0 || self.max_deliveries == 0 {
            return Reason::Invalid
                .refuse("a group's delivery time-out and its most deliveries must both be above 0");
        }
        Ok(())
    }

    pub(super) fn backoff_after_ms(&self, failures: u32) -> u64 {
        const MOST_DOUBLINGS: u32 = 5;
        self.backoff_ms.saturating_mul(1 << failures.saturating_sub(1).min(MOST_DOUBLINGS))
    }
}

impl Update {
    pub(super) fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        self.lanes.map_or(Ok(()), |lanes| check_lanes(lanes, limits))?;
        self.shared.as_ref().map_or(Ok(()), Shared::check)?;
        self.display_name.as_deref().map_or(Ok(()), check_display_name).and(check_door(self.door.as_ref()))
    }
}

impl Start {
    pub(super) fn position(self, view: &View, log: LogId) -> Result<Position, Failure> {
        let span = view.span(log).unwrap_or_default();
        match self {
            Self::Tail => Ok(span.tail),
            Self::Head => Ok(span.head),
            Self::At(position) if position < span.tail => {
                Reason::Trimmed { tail: span.tail }.refuse(format!(
                    "a group cannot start at {position}, which has been trimmed; the oldest kept is {}",
                    span.tail
                ))
            }
            Self::At(position) => Ok(position),
            Self::Time(time) => Ok(view.position_at(log, time)?),
        }
    }
}

fn check_lanes(lanes: u32, limits: &Limits) -> Result<(), Refusal> {
    let most = limits.lanes_per_group;
    match lanes {
        0 => Reason::Invalid.refuse("an ordered group needs at least one lane"),
        _ if lanes > most => Reason::LimitExceeded
            .refuse(format!("a group cannot have {lanes} lanes: the limit max-lanes is {most}")),
        _ => Ok(()),
    }
}

fn check_display_name(name: &str) -> Result<(), Refusal> {
    if name.is_empty() { Ok(()) } else { check_name("display", name) }
}

fn check_door(door: Option<&Envelope>) -> Result<(), Refusal> {
    let bytes = door.map_or(0, |door| door.door.len() + door.bytes.len());
    if bytes > DOOR_BYTES {
        return Reason::LimitExceeded
            .refuse(format!("the group's settings have {bytes} bytes, and may have {DOOR_BYTES}"));
    }
    Ok(())
}
