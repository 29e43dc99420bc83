//! Recording objects, and the sweeps that make it safe to delete the others.
//!
//! An object that no row names may be an orphan, or its record may be on its way. So a sweep begins by raising a *floor*,
//! and an object that was made from a state below the floor is never recorded. From then on, one of those that has no row
//! will never have one:
//!
//! ```text
//! n1 leads, makes object A as of entry 40, and is cut off
//! entry 52  n2 leads, and begins a sweep: the floor is 52
//!           n2 finds A in the store and in no row, and deletes it
//! entry 60  n1's record of A arrives, and changes nothing
//! ```
//!
//! Only leaders give these commands ([`crate::node`]). Each has a random `ticket`, by which its giver sees it applied.

use super::ingest::adopt_before_upload;
use super::state::apply::{Apply, Change};
use crate::failure::Failure;
use crate::model::{LogId, RaftIndex};
use crate::store::{Object, Row, Table};

/// A cluster has this row from before its first upload on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sweeps {
    pub floor: RaftIndex,
    /// The floor of the last sweep that has ended. The store has nothing that was purged up to this entry.
    pub swept: RaftIndex,
    /// Whether the store has had an object with this cluster's id from an entry that was yet to come. This state is then
    /// an old copy or a clone, and what it has no use for may be all that is left of the original's history.
    pub is_copy: bool,
    /// That of the last command.
    pub ticket: u64,
}

impl Row for Sweeps {
    const TABLE: Table = Table::cluster(11);
    type Key = ();
}

fn update(apply: &mut Apply, ticket: u64, change: impl FnOnce(&mut Sweeps)) -> Sweeps {
    let mut sweeps = Sweeps { ticket, ..apply.state.sweeps.unwrap_or_default() };
    change(&mut sweeps);
    apply.store().put(LogId::CLUSTER, &(), &sweeps);
    *apply.state.sweeps.insert(sweeps)
}

/// A cluster with a new id shares no name with the one that it was made from.
pub(super) fn note_refounded(apply: &mut Apply) {
    if apply.state.sweeps.is_some() {
        update(apply, 0, |sweeps| sweeps.is_copy = false);
    }
}

/// Says that an object has been stored and read back. Its nonce is the ticket.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordObject {
    pub(crate) object: Object,
}

impl Change for RecordObject {
    type Answer = ();

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        let id = self.object.id;
        if id.as_of < update(apply, id.nonce, |_| {}).floor {
            tracing::debug!(rare = "late_object");
            return Ok(());
        }
        if adopt_before_upload(apply, self.object.key().0)? {
            apply.store().record_object(&self.object)?;
        }
        Ok(())
    }
}

/// Raises the floor to its own entry.
#[derive(Clone, Debug, PartialEq)]
pub struct BeginSweep {
    pub(crate) ticket: u64,
    /// The newest entry that an object of the cluster was made from, as of some listing.
    pub(crate) newest: RaftIndex,
}

impl Change for BeginSweep {
    type Answer = ();

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        let floor = apply.view().applied().index.next();
        update(apply, self.ticket, |sweeps| {
            (sweeps.floor, sweeps.is_copy) = (floor, sweeps.is_copy || self.newest >= floor)
        });
        Ok(())
    }
}

/// Says that every object from below `floor` is either gone, or named by a row and free of what was purged.
#[derive(Clone, Debug, PartialEq)]
pub struct EndSweep {
    pub(crate) ticket: u64,
    pub(crate) floor: RaftIndex,
}

impl Change for EndSweep {
    type Answer = ();

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        update(apply, self.ticket, |sweeps| sweeps.swept = sweeps.swept.max(self.floor));
        Ok(())
    }
}
