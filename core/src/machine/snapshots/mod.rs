//! Snapshots: applications' saved state, filed in a log under a key and a position.
//!
//! The snapshots of one key are on a *shelf*. They are only ever removed from the bottom, so the shelf knows
//! its highest position, which makes the latest a point read, and a bound on its lowest, which keeps every
//! scan clear of the tombstones of pruned ones. A removal takes effect at once however many it covers; the
//! rows go a few at a time (`sweep`).

mod read;
mod sweep;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bincode::{Decode, Encode};

pub use read::{Listing, Shelved, keys, latest, scan};
use sweep::Sweep;
pub(super) use sweep::ring;

use super::logs::LogRef;
use super::{Apply, Outcome};
use crate::failure::{Failure, Reason, Refusal};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::{LogId, Position, Timestamp};
use crate::store::{Row, Table};

/// The highest position of a snapshot. Some doors have signed positions.
const MAX_POSITION: Position = Position(i64::MAX.cast_unsigned());

/// An application's saved state. The log gives back every field as it was given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Snapshot {
    /// The type of the state.
    pub kind: String,
    /// The version of the type.
    pub version: String,
    /// When the writer says it was taken.
    pub timestamp: Timestamp,
    /// Carried along.
    pub metadata: BTreeMap<String, String>,
    /// The state.
    pub payload: Vec<u8>,
}

impl Snapshot {
    /// An upper bound on its size in storage and in any door's message, without its key.
    pub fn size_bytes(&self) -> usize {
        const FRAMING_BYTES: usize = 64;
        const PAIR_FRAMING_BYTES: usize = 20;
        let metadata = self.metadata.iter().map(|(key, value)| key.len() + value.len() + PAIR_FRAMING_BYTES);
        FRAMING_BYTES + self.kind.len() + self.version.len() + metadata.sum::<usize>() + self.payload.len()
    }
}

/// A change to the snapshots of one key. Gives [`Outcome::Done`].
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum SnapshotCommand {
    /// Stores a snapshot, in place of any with the same key and position.
    Add {
        /// The log whose events it sums up.
        log: LogRef,
        /// Any bytes.
        key: Vec<u8>,
        /// The last position that it covers. It is not checked against the head.
        position: Position,
        /// What to store.
        snapshot: Snapshot,
        /// Whether to remove the key's snapshots at lower positions.
        prune: bool,
    },
    /// Removes the key's snapshots below a position, if there are any.
    Delete {
        /// Their log.
        log: LogRef,
        /// Their key.
        key: Vec<u8>,
        /// Exclusive.
        below: Position,
    },
}

/// What is known of one key's snapshots. It exists while there is one.
#[derive(Clone, Copy, Encode, Decode)]
struct Shelf {
    /// Stands for the key in other rows. A key that is emptied and used again gets a new one.
    id: u64,
    /// None is below this.
    lowest: Position,
    highest: Position,
}

impl Row for Shelf {
    const TABLE: Table = Table::snapshots(0);
    type Key = Vec<u8>;
}

impl Row for Snapshot {
    const TABLE: Table = Table::snapshots(1);
    /// The shelf's id and the position, highest first.
    type Key = (u64, Reverse<i64>);
}

/// Marks a snapshot's row, so that a sweep finds it from the bottom and without reading it.
#[derive(Encode, Decode)]
struct Marker;

impl Row for Marker {
    const TABLE: Table = Table::snapshots(2);
    type Key = (u64, Position);
}

fn slot(shelf: u64, position: Position) -> (u64, Reverse<i64>) {
    (shelf, Reverse(position.0.cast_signed()))
}

impl SnapshotCommand {
    pub(super) fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        let (Self::Add { log, .. } | Self::Delete { log, .. }) = self;
        log.check()?;
        let Self::Add { key, position, snapshot, .. } = self else { return Ok(()) };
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
}

pub(super) fn apply(apply: &mut Apply, command: SnapshotCommand) -> Result<Outcome, Failure> {
    match command {
        SnapshotCommand::Add { log: named, key, position, snapshot, prune } => {
            apply.log_for_write(&named)?.map_or(Ok(()), |log| log.check_writable(&named.name))?;
            // A new log has no sweep, so nothing is refused once one has been created.
            let log = apply.log_or_create(&named)?.id;
            let shelf = add(apply, log, &key, position, &snapshot)?;
            if prune {
                remove_below(apply, log, &key, shelf, position)?;
            }
        }
        SnapshotCommand::Delete { log, key, below } => {
            if let Some(log) = apply.log_for_write(&log)?
                && let Some(shelf) = apply.view().get(log.id, &key)?
            {
                remove_below(apply, log.id, &key, shelf, below)?;
            }
        }
    }
    Ok(Outcome::Done)
}

fn add(
    apply: &mut Apply,
    log: LogId,
    key: &Vec<u8>,
    position: Position,
    snapshot: &Snapshot,
) -> Result<Shelf, Failure> {
    let shelf = match apply.view().get::<Shelf>(log, key)? {
        Some(Shelf { id, lowest, highest }) => {
            Sweep::spare(apply, log, id, position)?;
            Shelf { id, lowest: lowest.min(position), highest: highest.max(position) }
        }
        None => Shelf { id: apply.fresh_id(), lowest: position, highest: position },
    };
    apply.store().put(log, key, &shelf);
    apply.store().put(log, &slot(shelf.id, position), snapshot);
    apply.store().put(log, &(shelf.id, position), &Marker);
    Ok(shelf)
}

fn remove_below(
    apply: &mut Apply,
    log: LogId,
    key: &Vec<u8>,
    shelf: Shelf,
    below: Position,
) -> Result<(), Fault> {
    if below <= shelf.lowest {
        return Ok(());
    }
    if below > shelf.highest {
        apply.store().delete::<Shelf>(log, key);
    } else {
        apply.store().put(log, key, &Shelf { lowest: below, ..shelf });
    }
    Sweep::condemn(apply, log, shelf.id, shelf.lowest..below.min(shelf.highest.next()))
}
