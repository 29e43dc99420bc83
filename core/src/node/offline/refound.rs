//! Turns a node's files, or a copy of a backup, into the only voter of a new cluster.
//!
//! The new cluster id keeps the old members out, and makes clients' old log ids fail: the new history may
//! differ from the one that they saw.

use super::verify::older_than_wal;
use super::{Error, sound};
use crate::disk::Files;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::machine::dispatch::machine::Machine;
use crate::machine::state::apply::log_time;
use crate::machine::state::membership::{Founding, Membership, Peer};
use crate::model::{ClusterId, EntryId, LogId, NodeId, RaftIndex, Term, Timestamp};
use crate::node::identity::{Affiliation, Identity};
use crate::store::{Store, View};
use crate::wal::{Inspected, Losses, Wal};

/// The member's name until its first start announces the real one.
const UNANNOUNCED: &str = "unnamed";

/// What a stopped node holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survey {
    /// Its id, unless its identity is damaged.
    pub id: Option<NodeId>,
    /// The members as of its checkpoint.
    pub membership: Membership,
    /// The last entry in its checkpoint.
    pub checkpointed: RaftIndex,
    /// Its WAL, unless that is missing.
    pub wal: Option<Inspected>,
    /// Whether the WAL's last write is garbled, and is left out.
    pub drops_last_write: bool,
    /// Its last entry. Of two nodes, the one with the later term, and then the higher index, has more.
    pub last: EntryId,
    /// Log time at its last entry.
    pub latest: Timestamp,
}

/// A cluster of one that is ready to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refounded {
    /// Its id.
    pub cluster: ClusterId,
    /// The last entry of the old cluster that it holds.
    pub kept: RaftIndex,
    /// Log time at that entry.
    pub latest: Timestamp,
}

/// Checks a stopped node's files and says what [`recover`] would keep. It writes nothing.
pub fn survey(files: &Files) -> Result<Survey, Error> {
    sound(Store::verify(files))?;
    let (view, identity) = (Store::inspect(files)?.1, identity(files)?);
    let applied = view.applied();
    let losses = Losses { checkpointed: applied.index, last_write: false };
    let (wal, drops_last_write) = match Wal::inspect(files, losses) {
        Ok(wal) => (wal, false),
        Err(mut faults) => {
            let wal = Wal::inspect(files, Losses { last_write: true, ..losses });
            (wal.map_err(|_| Error::UnsoundWal(faults.swap_remove(0)))?, true)
        }
    };
    if wal.is_some_and(|wal| applied.index < wal.base) {
        return Err(older_than_wal().into());
    }
    let last = wal.map(|wal| wal.last).filter(|last| (last.term, last.index) > (applied.term, applied.index));
    Ok(Survey {
        id: identity.as_ref().map(|identity| identity.id),
        membership: membership(&view, identity)?,
        checkpointed: applied.index,
        wal,
        drops_last_write,
        last: last.unwrap_or(applied),
        latest: log_time(&view)?.max(wal.map(|wal| wal.latest).unwrap_or_default()),
    })
}

/// Makes a stopped node the only voter of a new cluster. Every entry of its WAL is kept, committed or not:
/// the node cannot tell which of them a leader has acknowledged. If it is cut short, it can be run again.
pub fn recover(files: &Files, limits: &Limits, seed: u64) -> Result<Refounded, Error> {
    survey(files)?;
    refound(files, limits, seed)
}

/// The state as of the checkpoint in `files`, with the members that it had.
pub(super) fn open_machine(files: &Files, limits: &Limits) -> Result<Machine, Error> {
    let store = Store::open(files.clone(), limits)?;
    let Membership { cluster, version, members, .. } = membership(store.view(), identity(files)?)?;
    let voters = members.into_iter().map(|member| member.peer).collect();
    Ok(Machine::open(store, &Founding { cluster, voters, version }, limits)?)
}

pub(super) fn refound(files: &Files, limits: &Limits, seed: u64) -> Result<Refounded, Error> {
    let mut machine = open_machine(files, limits)?;
    let version = machine.state.membership.version;
    // Until a node's first checkpoint, only the identity that is about to go knows the old members.
    machine.state.store.checkpoint_in_place()?;

    // The old id goes before any uncommitted entry is applied. From here to the last checkpoint the identity
    // and the store name different clusters, and no node starts on that.
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut identity = Identity::fresh(Affiliation::Lost, &mut rng);
    let me = Peer { id: identity.id, name: UNANNOUNCED.to_owned(), address: String::new() };
    let founding = Founding { cluster: ClusterId(rng.u64(1..)), voters: vec![me], version };
    identity.affiliation = Affiliation::Member(founding.clone());
    identity.save(files)?;

    let losses = Losses { checkpointed: machine.state.store.checkpointed().index, last_write: true };
    let wal = Wal::open_despite(losses, files.clone(), limits)?;
    replay(&mut machine, &wal, limits)?;
    let kept = machine.state.store.view().applied();
    // An entry that no WAL has: this node starts its own afresh, and whoever joins fetches the checkpoint.
    let term = Term(kept.term.max(wal.hard_state().term).0 + 1);
    machine.refound(&founding, EntryId { index: kept.index.next(), term })?;
    machine.state.store.checkpoint_in_place()?;
    Ok(Refounded {
        cluster: founding.cluster,
        kept: kept.index,
        latest: log_time(machine.state.store.view())?,
    })
}

fn replay(machine: &mut Machine, wal: &Wal, limits: &Limits) -> Result<(), Fault> {
    let mut applied = machine.state.store.view().applied();
    // Entries that do not follow from the checkpoint lost to it, and were never acknowledged.
    while wal.term(applied.index) == Some(applied.term) && applied.index < wal.last().index {
        for entry in wal.entries(applied.index.next()..wal.last().index.next(), limits.batch_bytes)? {
            machine.apply(&entry)?;
            machine.take_signals();
            applied = entry.id;
        }
        if machine.state.store.pending_bytes() >= limits.checkpoint_bytes {
            machine.state.store.checkpoint_in_place()?;
        }
    }
    Ok(())
}

/// `None` if it is missing or damaged. It is replaced in any case.
fn identity(files: &Files) -> Result<Option<Identity>, Fault> {
    match Identity::read(files) {
        Err(Fault::Damaged { .. }) => Ok(None),
        other => other.map(Some),
    }
}

fn membership(view: &View, identity: Option<Identity>) -> Result<Membership, Error> {
    match (view.get(LogId::CLUSTER, &())?, identity.map(|identity| identity.affiliation)) {
        (Some(membership), _) => Ok(membership),
        (None, Some(Affiliation::Member(founding))) => Ok(Membership::founded(&founding)),
        (None, _) => Err(Error::NoCluster),
    }
}
