//! Applies committed entries one after another, and decides when to take a checkpoint.

use super::batch::Batch;
use super::command::Outcome;
use super::proposal::{BatchHeader, Proposal};
use super::{alarms, members, origin, terms};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::machine::state::agenda::Agenda;
use crate::machine::state::answer::Answer;
use crate::machine::state::apply::{Apply, Slice, State};
use crate::machine::state::membership::{self, Founding, MemberChange, Membership};
use crate::machine::state::signal::Signal;
use crate::machine::{clock, history, objects, retention};
use crate::model::{EntryId, LogId, RaftIndex, Term, Timestamp};
use crate::store::Store;
use crate::wal::Entry;

/// One replica of the state machine.
pub(crate) struct Machine {
    pub state: State,
    /// The entry that a slice has ended in the middle of. Until it is finished, no reader may see the state.
    unfinished: Option<(EntryId, Batch)>,
    /// What an entry is charged toward the next checkpoint beyond its bytes, as the WAL pads its writes.
    entry_overhead_bytes: usize,
    /// A term whose second entry is known to have passed.
    noted_term: Term,
}

/// What the node needs to know of an entry that it has applied.
pub(crate) enum Applied {
    /// A batch was in turn, and these are its answers.
    Batch(BatchHeader, Vec<Answer<Outcome>>),
    /// The members have changed.
    Members(MemberChange),
    Other,
}

impl Machine {
    /// Takes up where the store's checkpoint left off. An empty store starts from the founding.
    pub fn open(mut store: Store, founding: &Founding, limits: &Limits) -> Result<Self, Fault> {
        let membership = match store.view().get(LogId::CLUSTER, &())? {
            Some(membership) if Membership::is_sound(&membership) => membership,
            None if store.view().applied().index == RaftIndex(0) => {
                let membership = Membership::founded(founding);
                membership::install(&mut store, &membership);
                membership
            }
            _ => return Err(Fault::damaged("the store", "it has no valid list of members")),
        };
        let state = State {
            membership,
            counters: store.view().get(LogId::CLUSTER, &())?.unwrap_or_default(),
            agenda: Agenda::open(store.view())?,
            clock: store.view().get(LogId::CLUSTER, &())?.unwrap_or_default(),
            sweeps: store.view().get(LogId::CLUSTER, &())?,
            review_above_bytes: retention::thresholds(store.view())?,
            busy_keys: Default::default(),
            store,
            signals: Vec::new(),
            checkpoint_wanted: false,
            replay_bytes: 0,
        };
        Ok(Self { state, unfinished: None, entry_overhead_bytes: limits.page_bytes / 4, noted_term: Term(0) })
    }

    /// Applies the whole of the next committed entry.
    pub fn apply(&mut self, entry: &Entry) -> Result<Applied, Fault> {
        Ok(self.begin(entry, &mut Slice(usize::MAX))?.expect("no entry is endless"))
    }

    /// Applies the next committed entry as far as `slice` goes. After `None`, [`Machine::resume`] comes next.
    pub fn begin(&mut self, entry: &Entry, slice: &mut Slice) -> Result<Option<Applied>, Fault> {
        let (last, state) = (self.state.store.view().applied(), &mut self.state);
        assert!(
            self.unfinished.is_none() && entry.id.index == last.index.next(),
            "entries are applied in order"
        );
        if entry.id.term > last.term && !state.membership.version.is_first() {
            terms::note_start(&mut state.store, entry.id);
        } else if entry.id.term == last.term
            && std::mem::replace(&mut self.noted_term, last.term) != last.term
        {
            terms::note_second(&mut state.store, entry)?;
        }
        state.replay_bytes += entry.data.len() + self.entry_overhead_bytes;
        slice.spend(Slice::COMMAND);
        // Raft's own first entry of a term is empty, and has no stamp.
        if entry.data.is_empty() {
            state.store.set_applied(entry.id);
            return Ok(Some(Applied::Other));
        }
        let (proposal, commands) = Proposal::read(entry)?;
        if commands.version > state.membership.version {
            return Err(Fault::damaged("the store", "its version is older than that of the next entry"));
        }

        let before = std::mem::replace(&mut state.counters.stamp, entry.stamp);
        let (apply, mut applied) = (&mut Apply::new(state), Applied::Other);
        match proposal {
            Proposal::Batch(header) => {
                if let Some(batch) = Batch::begin(apply, header, commands, &entry.data)? {
                    self.unfinished = Some((entry.id, batch));
                    return self.resume(slice);
                }
            }
            Proposal::Tick => alarms::ring(apply, slice)?,
            Proposal::Silent(node) => origin::mark_silent(apply, node)?,
            Proposal::Anchor(anchor) => clock::anchor(apply, anchor, before)?,
            Proposal::Members(change) => {
                members::apply_change(apply, entry.id.index, &change)?;
                applied = Applied::Members(change);
            }
        }
        self.end(entry.id);
        Ok(Some(applied))
    }

    /// The entry that has been applied in part.
    pub fn unfinished(&self) -> Option<EntryId> {
        self.unfinished.as_ref().map(|(id, _)| *id)
    }

    /// Applies more of the [`Machine::unfinished`] entry.
    pub fn resume(&mut self, slice: &mut Slice) -> Result<Option<Applied>, Fault> {
        let (id, batch) = self.unfinished.as_mut().expect("an entry is unfinished");
        let (id, header) = (*id, batch.header);
        let Some(answers) = batch.resume(&mut self.state, slice)? else {
            tracing::debug!(rare = "entry_sliced");
            return Ok(None);
        };
        self.end(id);
        Ok(Some(Applied::Batch(header, answers)))
    }

    fn end(&mut self, id: EntryId) {
        self.state.store.put(LogId::CLUSTER, &(), &self.state.counters);
        self.state.store.set_applied(id);
        self.unfinished = None;
    }

    /// Puts the cluster `founding` in place of the old one, as the entry `entry`. The old members' sessions
    /// end, and with them their clients' places in groups.
    pub fn refound(&mut self, founding: &Founding, entry: EntryId) -> Result<(), Fault> {
        let version = self.state.membership.version;
        let new = Membership { version, ..Membership::founded(founding) };
        let old = std::mem::replace(&mut self.state.membership, new);
        membership::install(&mut self.state.store, &self.state.membership);
        let mut apply = Apply::new(&mut self.state);
        old.members.iter().try_for_each(|member| origin::forget(&mut apply, member.peer.id))?;
        history::note_restored(&mut apply);
        objects::note_refounded(&mut apply);
        if !version.is_first() {
            terms::note_start(&mut self.state.store, entry);
        }
        self.end(entry);
        Ok(())
    }

    /// Starts a checkpoint if one is due, and says whether the next entry may be applied.
    ///
    /// When too many checkpoints wait to be written, apply waits rather than run on. That bounds memory, and makes nodes with
    /// equal limits freeze at the same entries, so that their segments are equal and a transfer can skip them.
    pub fn make_room(&mut self, checkpoint_bytes: usize) -> bool {
        let bytes = self.state.store.pending_bytes().max(self.state.replay_bytes);
        if self.unfinished.is_none() && (self.state.checkpoint_wanted || bytes >= checkpoint_bytes) {
            if !self.state.store.can_freeze() {
                return false;
            }
            self.state.store.freeze();
            (self.state.replay_bytes, self.state.checkpoint_wanted) = (0, false);
        }
        true
    }

    /// Asks for a checkpoint of all that has been applied.
    pub fn want_checkpoint(&mut self) {
        self.state.checkpoint_wanted |= self.state.replay_bytes > 0;
    }

    /// Whether an entry stamped `stamp` would ring an alarm.
    pub fn alarm_is_due(&self, stamp: Timestamp) -> bool {
        self.state.agenda.next_due().is_some_and(|due| due <= stamp)
    }

    pub fn take_signals(&mut self) -> Vec<Signal> {
        std::mem::take(&mut self.state.signals)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::codec::Version;
    use crate::disk::{Files, MemoryDisk};
    use crate::machine::state::membership::Peer;
    use crate::model::{ClusterId, NodeId};

    #[test]
    fn a_store_that_lacks_its_members_or_has_no_voter_is_damaged() {
        let voters = vec![Peer { id: NodeId(1), name: "n1".into(), address: String::new() }];
        let founding = Founding { cluster: ClusterId(1), voters, version: Version::NEWEST };
        let no_voter = Membership { members: Vec::new(), ..Membership::founded(&founding) };
        for members in [None, Some(no_voter)] {
            let limits = Limits::tiny();
            let mut store = Store::open(Files::new(Arc::new(MemoryDisk::default())), &limits).unwrap();
            store.set_applied(EntryId { index: RaftIndex(5), term: Term(1) });
            members.iter().for_each(|members| membership::install(&mut store, members));
            assert!(matches!(Machine::open(store, &founding, &limits), Err(Fault::Damaged { .. })));
        }
    }
}
