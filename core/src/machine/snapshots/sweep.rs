//! Erases the rows of removed snapshots, a bounded number in each entry.
//!
//! Nearly always the command that removes them erases them all. If it cannot, it leaves a [`Sweep`], which
//! hides the rest from reads and has an alarm to go on with.

use std::collections::BTreeSet;
use std::ops::Range;

use quorlog_model::snapshots::Snapshot;

use super::{Marker, slot};
use crate::failure::{Failure, Reason};
use crate::fault::Fault;
use crate::machine::state::agenda::{Alarm, Owner};
use crate::machine::state::apply::Apply;
use crate::model::{LogId, Position};
use crate::store::{Key, Row, Table};

/// The most snapshots that a command erases, and that an alarm does.
const ERASED_PER_COMMAND: usize = 16;
const ERASED_PER_ALARM: usize = 1024;

/// The most snapshots that can be added below a sweep's end while it lasts.
const MOST_SPARED: usize = 256;

/// Roughly what erasing one snapshot adds to the store.
const TOMBSTONE_BYTES: usize = 320;

/// A removal whose rows are not all gone. Below `end`, only the spared snapshots exist.
pub(crate) struct Sweep {
    /// Erasing goes on here.
    pub next: Position,
    pub end: Position,
    /// Snapshots added since the removal.
    pub spared: BTreeSet<Position>,
}

impl Row for Sweep {
    const TABLE: Table = Table::snapshots(3);
    /// The series's id.
    type Key = u64;
}

impl Sweep {
    /// Removes the snapshots in `range`, which starts at the series's lowest.
    pub fn condemn(apply: &mut Apply, log: LogId, series: u64, range: Range<Position>) -> Result<(), Fault> {
        let Some(mut sweep) = apply.view().get::<Self>(log, &series)? else {
            let mut sweep = Self { next: range.start, end: range.end, spared: BTreeSet::new() };
            if !sweep.advance(apply, log, series, ERASED_PER_COMMAND)? {
                tracing::debug!(rare = "snapshot_sweep");
                sweep.postpone(apply, log, series)?;
            }
            return Ok(());
        };
        let kept = sweep.spared.split_off(&range.end);
        for position in std::mem::replace(&mut sweep.spared, kept) {
            erase(apply, log, series, position);
        }
        sweep.end = sweep.end.max(range.end);
        apply.store().put(log, &series, &sweep);
        Ok(())
    }

    /// Keeps a sweep, if there is one, from taking the snapshot that is about to be added at `position`.
    pub fn spare(apply: &mut Apply, log: LogId, series: u64, position: Position) -> Result<(), Failure> {
        let Some(mut sweep) = apply.view().get::<Self>(log, &series)?.filter(|sweep| position < sweep.end)
        else {
            return Ok(());
        };
        tracing::debug!(rare = "snapshot_spared");
        sweep.spared.insert(position);
        if sweep.spared.len() > MOST_SPARED {
            return Reason::Unavailable.refuse(format!(
                "the key's snapshots below {} are still being deleted; add this one again in a moment",
                sweep.end
            ));
        }
        apply.store().put(log, &series, &sweep);
        Ok(())
    }

    /// Looks at up to `most` rows, and says whether those were the last.
    fn advance(&mut self, apply: &mut Apply, log: LogId, series: u64, most: usize) -> Result<bool, Fault> {
        let rows = apply.view().scan::<Marker>(log, (series, self.next)..(series, self.end));
        let found = rows.take(most).map(|row| row.map(|(key, _)| key.1)).collect::<Result<Vec<_>, _>>()?;
        for &position in &found {
            if !self.spared.contains(&position) {
                erase(apply, log, series, position);
            }
            self.next = position.next();
        }
        Ok(found.len() < most)
    }

    /// Leaves the rest to an alarm, which waits its turn behind those that are already due.
    fn postpone(&self, apply: &mut Apply, log: LogId, series: u64) -> Result<(), Fault> {
        apply.store().put(log, &series, self);
        let due = apply.now();
        apply.set_alarm(Alarm { due, owner: Owner::Snapshot, log, subject: series.to_be_bytes().into() })
    }
}

fn erase(apply: &mut Apply, log: LogId, series: u64, position: Position) {
    apply.store().delete::<Marker>(log, &(series, position));
    apply.store().delete::<Snapshot>(log, &slot(series, position));
}

/// Goes on with a sweep, and returns roughly how many bytes of work that was.
pub(in crate::machine) fn ring(apply: &mut Apply, alarm: &Alarm) -> Result<usize, Fault> {
    let Some(series) = u64::read(&mut &alarm.subject[..]) else { return Ok(0) };
    let Some(mut sweep) = apply.view().get::<Sweep>(alarm.log, &series)? else { return Ok(0) };
    if sweep.advance(apply, alarm.log, series, ERASED_PER_ALARM)? {
        apply.store().delete::<Sweep>(alarm.log, &series);
    } else {
        sweep.postpone(apply, alarm.log, series)?;
    }
    Ok(ERASED_PER_ALARM * TOMBSTONE_BYTES)
}
