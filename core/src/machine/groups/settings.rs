//! Checks of a group's settings, and what follows from them.

use quorlog_model::groups::{Kind, Ordered, Settings, Shared, SharedChange, Start};

use crate::failure::{Failure, Reason, Refusal};
use crate::filter::{Filter, LaneKey};
use crate::limits::Limits;
use crate::machine::history;
use crate::machine::logs::check_name;
use crate::machine::state::apply::Apply;
use crate::model::{Envelope, LogId, Position};
use crate::store::Clock;

/// The most that a door may keep with a group.
const DOOR_BYTES: usize = 32 << 10;

/// A change of settings. `None` leaves one as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Update {
    /// See [`Ordered::lanes`].
    pub lanes: Option<u32>,
    /// All the settings of a shared group. It is ignored if there is a `change`.
    pub shared: Option<Shared>,
    /// Some settings of a shared group. [`Update::changing`] sets it.
    pub change: Option<SharedChange>,
    /// See [`Ordered::stall_timeout_ms`].
    pub stall_timeout_ms: Option<u64>,
    /// See [`Settings::display_name`].
    pub display_name: Option<String>,
    /// See [`Settings::door`].
    pub door: Option<Envelope>,
}

pub(crate) fn check(settings: &Settings, limits: &Limits) -> Result<(), Refusal> {
    match &settings.kind {
        Kind::Ordered(ordered) => {
            check_lanes(ordered.lanes, limits).and(lane_key(ordered).map(drop))?;
            check_stall_timeout(ordered.stall_timeout_ms)?;
        }
        Kind::Shared(shared) => check_shared(shared)?,
    }
    filter(settings)?;
    check_display_name(&settings.display_name).and(check_door(settings.door.as_ref()))
}

pub(crate) fn filter(settings: &Settings) -> Result<Filter, Refusal> {
    Filter::compile(&settings.filter).map_err(|error| Reason::BadFilter.refusal(error.to_string()))
}

pub(crate) fn lane_key(ordered: &Ordered) -> Result<LaneKey, Refusal> {
    LaneKey::compile(&ordered.policy).map_err(|error| Reason::Invalid.refusal(error.to_string()))
}

fn check_shared(shared: &Shared) -> Result<(), Refusal> {
    if shared.delivery_timeout_ms == 0 || shared.max_deliveries == 0 {
        return Reason::Invalid
            .refuse("a group's delivery time-out and its most deliveries must both be above 0");
    }
    Ok(())
}

fn check_stall_timeout(timeout_ms: u64) -> Result<(), Refusal> {
    const LEAST_MS: u64 = 1000;
    if timeout_ms < LEAST_MS {
        return Reason::Invalid.refuse(format!(
            "a group's stall time-out must be at least {LEAST_MS} ms, and this is {timeout_ms}"
        ));
    }
    Ok(())
}

pub(crate) fn backoff_after_ms(shared: &Shared, failures: u32) -> u64 {
    const MOST_DOUBLINGS: u32 = 5;
    shared.backoff_ms.saturating_mul(1 << failures.saturating_sub(1).min(MOST_DOUBLINGS))
}

impl Update {
    /// Changes only the settings that `change` names, whatever has happened to the others since `seen` was
    /// read. Format 1 can only replace them all, so `seen` fills in the rest until the cluster is upgraded.
    pub fn changing(seen: Shared, change: SharedChange) -> Self {
        Self { shared: Some(change.applied_to(seen)), change: Some(change), ..Self::default() }
    }

    pub(crate) fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        self.lanes.map_or(Ok(()), |lanes| check_lanes(lanes, limits))?;
        self.shared.as_ref().map_or(Ok(()), check_shared)?;
        self.change.map_or(Ok(()), |change| check_shared(&change.applied_to(Shared::default())))?;
        self.stall_timeout_ms.map_or(Ok(()), check_stall_timeout)?;
        self.display_name.as_deref().map_or(Ok(()), check_display_name).and(check_door(self.door.as_ref()))
    }
}

/// Where `start` is in the log `name`. `log` is `None` if that has yet to be created.
pub(crate) fn start_position(
    start: Start,
    apply: &Apply,
    name: &str,
    log: Option<LogId>,
) -> Result<Position, Failure> {
    let (view, whole_history) = (apply.view(), apply.rules.whole_history);
    let span = log.and_then(|log| view.span(log)).unwrap_or_default();
    match start {
        Start::Tail => Ok(span.tail),
        Start::Head => Ok(span.head),
        Start::At(position) if position < span.tail => Reason::Trimmed { tail: span.tail }.refuse(format!(
            "a group cannot start at {position}, which has been trimmed; the oldest kept is {}",
            span.tail
        )),
        Start::At(position) if whole_history => {
            history::check_start(view, name, log, position).map(|()| position)
        }
        Start::At(position) => Ok(position),
        Start::Time(time) => {
            let clock = if whole_history { Clock::OwnOrCommit } else { Clock::Format1 };
            log.map_or(Ok(span.head), |log| Ok(view.position_at(log, time, clock)?))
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
