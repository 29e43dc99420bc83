//! The replicated state machine: what committed entries mean.
//!
//! Applying an entry is a pure function of the entry and the store. It reads no clock and no
//! configuration: time is the entry's stamp, and limits travel in the entry as [`Rules`].
//!
//! Each concept has a file or folder with its rows, its commands and its reads. A command checks first and
//! changes things last, so a refusal leaves no trace. Reads are functions of a [`View`], and run anywhere.

pub mod agenda;
pub mod append;
mod command;
pub mod dedup;
pub mod edges;
pub mod groups;
pub mod ingest;
pub mod logs;
pub mod membership;
pub(crate) mod origin;
pub(crate) mod proposal;
pub mod read;
pub mod retention;
pub mod schemas;
pub mod sessions;
mod signal;
pub mod snapshots;
pub mod tags;
pub mod timers;
pub mod tokens;

use bincode::{Decode, Encode};

pub use command::{Command, Outcome, Rules};
pub use signal::Signal;

use crate::codec;
use crate::fault::Fault;
use crate::model::{ClusterId, EntryId, LogId, LogUid, NodeId, Position, Timestamp};
use crate::store::{Row, Store, Table, View};
use crate::wal::Entry;
use membership::{Change, Founding, Membership};
use proposal::Proposal;

/// What an entry is charged toward the next checkpoint beyond its bytes: about a sector of the WAL.
const ENTRY_OVERHEAD_BYTES: usize = 128;

/// The few numbers that nearly every entry changes.
#[derive(Clone, Copy, Debug, Default, Encode, Decode)]
struct Counters {
    /// The last entry's stamp. It steps back when a wrong clock is mended.
    stamp: Timestamp,
    /// The last commit time given to an event. It never steps back.
    committed: Timestamp,
    /// Events ever appended, to all logs.
    events: u64,
    /// Ids ever handed out: to logs, to epochs, to anything that must never repeat.
    ids: u64,
}

impl Row for Counters {
    const TABLE: Table = Table::cluster(0);
    type Key = ();
}

/// Log time as of `view`.
pub fn log_time(view: &View) -> Result<Timestamp, Fault> {
    Ok(view.get::<Counters>(LogId::CLUSTER, &())?.unwrap_or_default().stamp)
}

/// How many events had ever been appended, to all logs, as of `view`.
pub fn events_appended(view: &View) -> Result<u64, Fault> {
    Ok(view.get::<Counters>(LogId::CLUSTER, &())?.unwrap_or_default().events)
}

/// The store, and the little that is kept beside it for speed.
pub(crate) struct Machine {
    pub store: Store,
    pub membership: Membership,
    counters: Counters,
    agenda: agenda::Agenda,
    thresholds: retention::Thresholds,
    /// What has changed since the node last told its readers.
    signals: Vec<Signal>,
    /// Bytes of entries since the last freeze, which a restart would have to replay.
    replay_bytes: usize,
    checkpoint_wanted: bool,
}

/// What a command sees and changes while it is applied.
pub(crate) struct Apply<'a> {
    machine: &'a mut Machine,
    /// The limits of the node that took the request.
    pub rules: Rules,
    /// The node that took the request. `None` for what the leader does of its own accord.
    pub origin: Option<NodeId>,
    /// The event counter when the entry began.
    events_before_entry: u64,
    streak: Option<sessions::Streak>,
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
        Ok(Self {
            membership,
            counters: store.view().get(LogId::CLUSTER, &())?.unwrap_or_default(),
            agenda: agenda::Agenda::open(store.view())?,
            thresholds: retention::Thresholds::open(store.view())?,
            store,
            signals: Vec::new(),
            replay_bytes: 0,
            checkpoint_wanted: false,
        })
    }

    /// Applies the next committed entry, and returns the change of members if it is one.
    pub fn apply(&mut self, entry: &Entry) -> Result<Option<Change>, Fault> {
        let mut change = None;
        // Raft's own first entry of a term is empty, and has no stamp.
        if !entry.data.is_empty() {
            let mut bytes = &entry.data[..];
            let proposal = codec::decode_next(&mut bytes).ok_or_else(|| proposal::unreadable(entry.id))?;
            self.counters.stamp = entry.stamp;
            let mut apply = Apply::new(self);
            match proposal {
                Proposal::Batch(header) => origin::apply_batch(&mut apply, entry.id, &header, bytes)?,
                Proposal::Tick => agenda::ring(&mut apply)?,
                Proposal::Silent(node) => origin::mark_silent(&mut apply, node)?,
                Proposal::Members(members) => {
                    membership::apply_change(&mut apply, entry.id.index, &members)?;
                    change = Some(members);
                }
            }
            self.store.put(LogId::CLUSTER, &(), &self.counters);
        }
        self.store.set_applied(entry.id);
        self.replay_bytes += entry.data.len() + ENTRY_OVERHEAD_BYTES;
        Ok(change)
    }

    /// Puts the cluster `founding` in place of the old one, as the entry `entry`. The old members' sessions
    /// end, and with them their clients' places in groups.
    pub fn refound(&mut self, founding: &Founding, entry: EntryId) -> Result<(), Fault> {
        let version = self.membership.version;
        let new = Membership { version, ..Membership::founded(founding) };
        let old = std::mem::replace(&mut self.membership, new);
        membership::install(&mut self.store, &self.membership);
        let mut apply = Apply::new(self);
        old.members.iter().try_for_each(|member| origin::forget(&mut apply, member.peer.id))?;
        self.store.put(LogId::CLUSTER, &(), &self.counters);
        self.store.set_applied(entry);
        Ok(())
    }

    /// Starts a checkpoint if one is due, and says whether the next entry may be applied.
    ///
    /// Apply waits for the previous checkpoint rather than run on. That bounds memory, and makes nodes with
    /// equal limits freeze at the same entries, so that their segments are equal and a transfer can skip them.
    pub fn make_room(&mut self, checkpoint_bytes: usize) -> bool {
        if self.checkpoint_wanted || self.store.pending_bytes().max(self.replay_bytes) >= checkpoint_bytes {
            if !self.store.can_freeze() {
                return false;
            }
            self.store.freeze();
            (self.replay_bytes, self.checkpoint_wanted) = (0, false);
        }
        true
    }

    /// Asks for a checkpoint of all that has been applied.
    pub fn want_checkpoint(&mut self) {
        self.checkpoint_wanted |= self.replay_bytes > 0;
    }

    /// Whether an entry stamped `stamp` would ring an alarm.
    pub fn alarm_is_due(&self, stamp: Timestamp) -> bool {
        self.agenda.next_due().is_some_and(|due| due <= stamp)
    }

    pub fn take_signals(&mut self) -> Vec<Signal> {
        std::mem::take(&mut self.signals)
    }
}

impl<'a> Apply<'a> {
    fn new(machine: &'a mut Machine) -> Self {
        let events_before_entry = machine.counters.events;
        Self { machine, rules: Rules::default(), origin: None, events_before_entry, streak: None }
    }

    /// The state, with all that this entry has done so far.
    pub fn view(&self) -> &View {
        self.machine.store.view()
    }

    pub fn store(&mut self) -> &mut Store {
        &mut self.machine.store
    }

    /// Log time: the entry's stamp.
    pub fn now(&self) -> Timestamp {
        self.machine.counters.stamp
    }

    pub fn cluster(&self) -> ClusterId {
        self.machine.membership.cluster
    }

    pub fn uid(&self, log: LogId) -> LogUid {
        LogUid { cluster: self.cluster(), log }
    }

    /// A number above 0 and above every one given before.
    pub fn fresh_id(&mut self) -> u64 {
        self.machine.counters.ids += 1;
        self.machine.counters.ids
    }

    /// Wakes the readers that wait on `signal`.
    pub fn signal(&mut self, signal: Signal) {
        if self.machine.signals.last() != Some(&signal) {
            self.machine.signals.push(signal);
        }
    }

    /// Puts `events` at the head of `log`, with no checks, and returns the first position.
    fn store_events(&mut self, log: LogId, events: &[crate::model::Event]) -> Result<Position, Fault> {
        let counters = &mut self.machine.counters;
        counters.committed = counters.committed.max(counters.stamp);
        let first = self.machine.store.append(log, events, counters.committed, counters.events);
        counters.events += events.len() as u64;
        Signal::of_append(log, events, &mut self.machine.signals);
        retention::appended(self, log)?;
        Ok(first)
    }
}
