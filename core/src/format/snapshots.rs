//! Snapshots.

use std::collections::{BTreeMap, BTreeSet};

use quorlog_model::snapshots::Snapshot;

use crate::codec::layout;
use crate::machine::logs::LogRef;
use crate::machine::snapshots::sweep::Sweep;
use crate::machine::snapshots::{AddSnapshot, DeleteSnapshots, HeadAtUpgrade, Marker, Series};
use crate::model::{Position, Timestamp};

layout! {
    struct Snapshot {
        kind: String,
        version: String,
        timestamp: Timestamp,
        metadata: BTreeMap<String, String>,
        payload: Vec<u8>,
    }
    struct Series { id: u64, lowest: Position, highest: Position }
    struct Marker {
        #[since(2, else = None)]
        head: Option<Position>,
    }
    struct HeadAtUpgrade(Position)
    struct Sweep { next: Position, end: Position, spared: BTreeSet<Position> }
    struct AddSnapshot { log: LogRef, key: Vec<u8>, position: Position, snapshot: Snapshot, prune: bool }
    struct DeleteSnapshots { log: LogRef, key: Vec<u8>, below: Position }
}
