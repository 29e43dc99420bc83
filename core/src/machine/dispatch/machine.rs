//! Applies committed entries one after another, and decides when to take a checkpoint.

use super::command::Outcome;
use super::proposal::{BatchHeader, Proposal};
use super::{alarms, batch, members, origin};
use crate::fault::Fault;
use crate::machine::state::agenda::Agenda;
use crate::machine::state::answer::Answer;
use crate::machine::state::apply::{Apply, State};
use crate::machine::state::membership::{self, Founding, MemberChange, Membership};
use crate::machine::state::signal::Signal;
use crate::machine::{history, retention};
use crate::model::{EntryId, LogId, Timestamp};
use crate::store::Store;
use crate::wal::Entry;

/// What an entry is charged toward the next checkpoint beyond its bytes: about a sector of the WAL.
const ENTRY_OVERHEAD_BYTES: usize = 128;

/// One replica of the state machine.
pub(crate) struct Machine {
    pub state: State,
    /// Bytes of entries since the last freeze, which a restart would have to replay.
    replay_bytes: usize,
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
    pub fn open(mut store: Store, founding: &Founding) -> Result<Self, Fault> {
        let membership = match store.view().get(LogId::CLUSTER, &())? {
            Some(membership) => membership,
            None => {
                let membership = Membership::founded(founding);
                membership::install(&mut store, &membership);
                membership
            }
        };
        let state = State {
            membership,
            counters: store.view().get(LogId::CLUSTER, &())?.unwrap_or_default(),
            agenda: Agenda::open(store.view())?,
            review_above_bytes: retention::thresholds(store.view())?,
            store,
            signals: Vec::new(),
            checkpoint_wanted: false,
        };
        Ok(Self { state, replay_bytes: 0 })
    }

    /// Applies the next committed entry.
    pub fn apply(&mut self, entry: &Entry) -> Result<Applied, Fault> {
        let mut applied = Applied::Other;
        // Raft's own first entry of a term is empty, and has no stamp.
        if !entry.data.is_empty() {
            let (proposal, commands) = Proposal::read(entry.id, &entry.data)?;
            assert!(
                commands.version <= self.state.membership.version,
                "an entry follows the rise to its version"
            );
            self.state.counters.stamp = entry.stamp;
            let mut apply = Apply::new(&mut self.state);
            match proposal {
                Proposal::Batch(header) => {
                    if let Some(answers) = batch::apply(&mut apply, header, commands)? {
                        applied = Applied::Batch(header, answers);
                    }
                }
                Proposal::Tick => alarms::ring(&mut apply)?,
                Proposal::Silent(node) => origin::mark_silent(&mut apply, node)?,
                Proposal::Members(change) => {
                    members::apply_change(&mut apply, entry.id.index, &change)?;
                    applied = Applied::Members(change);
                }
            }
            self.state.store.put(LogId::CLUSTER, &(), &self.state.counters);
        }
        self.state.store.set_applied(entry.id);
        self.replay_bytes += entry.data.len() + ENTRY_OVERHEAD_BYTES;
        Ok(applied)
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
        self.state.store.put(LogId::CLUSTER, &(), &self.state.counters);
        self.state.store.set_applied(entry);
        Ok(())
    }

    /// Starts a checkpoint if one is due, and says whether the next entry may be applied.
    ///
    /// Apply waits for the previous checkpoint rather than run on. That bounds memory, and makes nodes with
    /// equal limits freeze at the same entries, so that their segments are equal and a transfer can skip them.
    pub fn make_room(&mut self, checkpoint_bytes: usize) -> bool {
        if self.state.checkpoint_wanted
            || self.state.store.pending_bytes().max(self.replay_bytes) >= checkpoint_bytes
        {
            if !self.state.store.can_freeze() {
                return false;
            }
            self.state.store.freeze();
            (self.replay_bytes, self.state.checkpoint_wanted) = (0, false);
        }
        true
    }

    /// Asks for a checkpoint of all that has been applied.
    pub fn want_checkpoint(&mut self) {
        self.state.checkpoint_wanted |= self.replay_bytes > 0;
    }

    /// Whether an entry stamped `stamp` would ring an alarm.
    pub fn alarm_is_due(&self, stamp: Timestamp) -> bool {
        self.state.agenda.next_due().is_some_and(|due| due <= stamp)
    }

    pub fn take_signals(&mut self) -> Vec<Signal> {
        std::mem::take(&mut self.state.signals)
    }
}
