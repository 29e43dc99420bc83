//! Snapshots: applications' saved state, filed in a log under a key and a position.
//!
//! The snapshots of one key are a *series*. They are only ever removed from the bottom, so the series knows
//! its highest position, which makes the latest a point read, and a bound on its lowest, which keeps every
//! scan clear of the tombstones of pruned ones. A removal takes effect at once however many it covers; the
//! rows go a few at a time (`sweep`).

mod read;
pub(crate) mod sweep;

use std::cmp::Reverse;

use quorlog_model::snapshots::Snapshot;

use super::logs::{Log, LogRef};
use super::state::apply::{Apply, Change};
use crate::failure::{Failure, Reason, Refusal};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::{LogId, Position};
use crate::store::{Row, Table};
use sweep::Sweep;

pub use read::{Listing, keys, latest, position_in_copy, read_from, scan};
pub(super) use sweep::ring;

/// The highest position of a snapshot. Some doors have signed positions.
const MAX_POSITION: Position = Position(i64::MAX.cast_unsigned());

/// Stores a snapshot, in place of any with the same key and position.
#[derive(Clone, Debug, PartialEq)]
pub struct AddSnapshot {
    /// The log whose events it sums up.
    pub log: LogRef,
    /// Any bytes.
    pub key: Vec<u8>,
    /// The last position that it covers, or else the head. It never covers an event that is stored later.
    pub position: Position,
    /// What to store.
    pub snapshot: Snapshot,
    /// Whether to remove the key's snapshots at lower positions.
    pub prune: bool,
}

impl Change for AddSnapshot {
    type Answer = ();

    fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        let Self { log, key, position, snapshot, .. } = self;
        log.check()?;
        if key.len() > limits.snapshot_key_bytes {
            return Reason::LimitExceeded.refuse(format!(
                "the snapshot's key is too large: it has {} bytes, and the limit max-snapshot-key-bytes is {}",
                key.len(),
                limits.snapshot_key_bytes
            ));
        }
        let bytes = key.len() + snapshot.size_bytes();
        if bytes > limits.event_bytes {
            return Reason::LimitExceeded.refuse(format!(
                "the snapshot is too large: it has {bytes} bytes, and the limit max-event-bytes is {}",
                limits.event_bytes
            ));
        }
        if *position > MAX_POSITION {
            return Reason::Invalid
                .refuse(format!("a snapshot's position is at most {MAX_POSITION}, and this is {position}"));
        }
        Ok(())
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        let Self { log: named, key, position, snapshot, prune } = self;
        let found = apply.log_for_write(&named)?;
        found.map_or(Ok(()), |log| log.check_writable(&named.name))?;
        let head = found.and_then(|log| apply.view().span(log.id)).unwrap_or_default().head;
        if position > head && apply.rules.whole_history {
            return Reason::OutOfRange { head }.refuse(format!("a snapshot at position {position} would cover events that the log {:?} does not have: its head is {head}", named.name));
        }
        // A new log has no sweep, so nothing is refused once one has been created.
        let log = apply.log_or_create(&named)?.id;
        let series = add(apply, log, &key, position, &snapshot)?;
        apply.store().put(log, &(series.id, position), &Marker { head: Some(head) });
        if prune {
            remove_below(apply, log, &key, series, position)?;
        }
        Ok(())
    }
}

/// Removes a key's oldest snapshots, if there are any.
#[derive(Clone, Debug, PartialEq)]
pub struct DeleteSnapshots {
    /// The log.
    pub log: LogRef,
    /// The key that they are filed under.
    pub key: Vec<u8>,
    /// Those at this position and above stay.
    pub below: Position,
}

impl Change for DeleteSnapshots {
    type Answer = ();

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        self.log.check()
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        if let Some(log) = apply.log_for_write(&self.log)?
            && let Some(series) = apply.view().get(log.id, &self.key)?
        {
            remove_below(apply, log.id, &self.key, series, self.below)?;
        }
        Ok(())
    }
}

/// What is known of one key's snapshots. It exists while there is one.
#[derive(Clone, Copy)]
pub(crate) struct Series {
    /// Stands for the key in other rows. A key that is emptied and used again gets a new one.
    pub id: u64,
    /// None is below this.
    pub lowest: Position,
    pub highest: Position,
}

impl Row for Series {
    const TABLE: Table = Table::SNAPSHOT_KEYS;
    type Key = Vec<u8>;
}

impl Row for Snapshot {
    const TABLE: Table = Table::SNAPSHOTS;
    /// The series's id and the position, highest first.
    type Key = (u64, Reverse<i64>);
}

/// Marks a snapshot's row, so that a sweep finds it from the bottom and without reading it.
pub(crate) struct Marker {
    /// The log's head when the snapshot was filed. Format 1 did not keep it: see [`HeadAtUpgrade`].
    pub head: Option<Position>,
}

impl Row for Marker {
    const TABLE: Table = Table::snapshots(2);
    type Key = (u64, Position);
}

/// A log's head when its cluster left format 1. The snapshots of that format were filed no later.
pub(crate) struct HeadAtUpgrade(pub Position);

impl Row for HeadAtUpgrade {
    const TABLE: Table = Table::snapshots(4);
    type Key = ();
}

/// Keeps the snapshots of format 1 from hiding any event that is stored from now on.
pub(super) fn leave_format_1(apply: &mut Apply) -> Result<(), Fault> {
    let view = apply.view().clone();
    for row in view.scan::<Log>(LogId::CLUSTER, ..) {
        let log = row?.1.id;
        if view.scan::<Series>(log, ..).next().transpose()?.is_some() {
            apply.store().put(log, &(), &HeadAtUpgrade(view.span(log).unwrap_or_default().head));
        }
    }
    Ok(())
}

fn slot(series: u64, position: Position) -> (u64, Reverse<i64>) {
    (series, Reverse(position.0.cast_signed()))
}

fn add(
    apply: &mut Apply,
    log: LogId,
    key: &Vec<u8>,
    position: Position,
    snapshot: &Snapshot,
) -> Result<Series, Failure> {
    let series = match apply.view().get::<Series>(log, key)? {
        Some(Series { id, lowest, highest }) => {
            Sweep::spare(apply, log, id, position)?;
            Series { id, lowest: lowest.min(position), highest: highest.max(position) }
        }
        None => Series { id: apply.fresh_id(), lowest: position, highest: position },
    };
    apply.store().put(log, key, &series);
    apply.store().put(log, &slot(series.id, position), snapshot);

    Ok(series)
}

fn remove_below(
    apply: &mut Apply,
    log: LogId,
    key: &Vec<u8>,
    series: Series,
    below: Position,
) -> Result<(), Fault> {
    if below <= series.lowest {
        return Ok(());
    }
    if below > series.highest {
        apply.store().delete::<Series>(log, key);
    } else {
        apply.store().put(log, key, &Series { lowest: below, ..series });
    }
    Sweep::condemn(apply, log, series.id, series.lowest..below.min(series.highest.next()))
}
