//! Alarms: everything that happens because time has passed.
//!
//! They are rows, in order of time. When log time reaches the first, the leader proposes a tick, and
//! applying it rings a bounded number of them. An alarm is removed by the entry that acts on it.
//!
//! Rung and cleared alarms leave tombstones, which a search for the first row would have to cross again and
//! again. So the earliest alarms are also kept in memory. That copy only saves time: which alarms a tick
//! rings depends on the rows alone.

use std::collections::BTreeSet;
use std::ops::Bound;

use bincode::{Decode, Encode};

use super::{Apply, groups, retention, sessions, snapshots, timers};
use crate::fault::Fault;
use crate::model::{LogId, Timestamp};
use crate::store::{Key, Row, Table, View};

/// The most alarms that one entry rings, and the most bytes that they may add to the store.
const ALARMS_PER_TICK: usize = 512;
const BYTES_PER_TICK: usize = 4 << 20;

/// The most alarms kept in memory, and how many are read at a time.
const ALARMS_IN_MEMORY: usize = 8 * ALARMS_PER_TICK;
const ALARMS_PER_LOAD: usize = ALARMS_PER_TICK;

/// How long after a destroy or a trim its files go. Waiting lets many of them share a checkpoint.
const RECLAIM_DELAY_MS: u64 = 1000;

/// Whose alarm it is. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) enum Owner {
    Checkpoint,
    Session,
    Timer,
    Group,
    Retention,
    Snapshot,
}

/// A request to be called at a time. Alarms sort as their keys do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Alarm {
    pub due: Timestamp,
    pub owner: Owner,
    /// The alarm is dropped unheard if this log has been destroyed.
    pub log: LogId,
    /// Tells the owner what it is about, and orders alarms of one time.
    pub subject: Vec<u8>,
}

impl Key for Alarm {
    fn write(&self, bytes: &mut Vec<u8>) {
        (self.due, self.owner as u8, self.log).write(bytes);
        self.subject.write(bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let (due, owner, log, subject) = <(Timestamp, u8, LogId, Vec<u8>)>::read(bytes)?;
        Some(Self { due, owner: crate::codec::decode(&[owner])?, log, subject })
    }
}

#[derive(Encode, Decode)]
struct Pending;

impl Row for Pending {
    const TABLE: Table = Table::cluster(4);
    type Key = Alarm;
}

/// The earliest alarms, in memory.
#[derive(Default)]
pub(super) struct Agenda {
    /// Every alarm that sorts below `frontier`.
    near: BTreeSet<Alarm>,
    /// Where the alarms that are only in the store begin. `None` if there are none.
    frontier: Option<Alarm>,
}

impl Agenda {
    pub fn open(view: &View) -> Result<Self, Fault> {
        let mut agenda = Self::default();
        agenda.load(view, Bound::Unbounded)?;
        Ok(agenda)
    }

    /// No alarm is due before this.
    pub fn next_due(&self) -> Option<Timestamp> {
        self.near.first().or(self.frontier.as_ref()).map(|alarm| alarm.due)
    }

    fn first(&mut self, view: &View) -> Result<Option<&Alarm>, Fault> {
        if let Some(frontier) = self.frontier.take_if(|_| self.near.is_empty()) {
            self.load(view, Bound::Included(frontier))?;
        }
        Ok(self.near.first())
    }

    fn load(&mut self, view: &View, from: Bound<Alarm>) -> Result<(), Fault> {
        let rows = view.scan::<Pending>(LogId::CLUSTER, (from, Bound::Unbounded));
        let mut alarms = rows.map(|row| row.map(|(alarm, _)| alarm));
        self.near = alarms.by_ref().take(ALARMS_PER_LOAD).collect::<Result<_, _>>()?;
        self.frontier = alarms.next().transpose()?;
        Ok(())
    }

    fn insert(&mut self, alarm: Alarm) {
        if self.frontier.as_ref().is_none_or(|frontier| alarm < *frontier) {
            self.near.insert(alarm);
        }
        if self.near.len() > ALARMS_IN_MEMORY {
            self.frontier = self.near.pop_last();
        }
    }
}

impl Apply<'_> {
    /// Sets `alarm`. Setting the same one twice is setting it once.
    pub(crate) fn set_alarm(&mut self, alarm: Alarm) -> Result<(), Fault> {
        self.store().put(LogId::CLUSTER, &alarm, &Pending);
        self.machine.agenda.insert(alarm);
        Ok(())
    }

    pub(crate) fn clear_alarm(&mut self, alarm: &Alarm) {
        self.store().delete::<Pending>(LogId::CLUSTER, alarm);
        self.machine.agenda.near.remove(alarm);
    }

    /// Files are deleted at checkpoints, and a quiet cluster might not take one for a long time.
    pub(crate) fn reclaim_space_soon(&mut self) -> Result<(), Fault> {
        let due = self.now().after_ms(RECLAIM_DELAY_MS);
        let due = Timestamp(due.0 - due.0.rem_euclid(RECLAIM_DELAY_MS.cast_signed()));
        self.set_alarm(Alarm { due, owner: Owner::Checkpoint, log: LogId::CLUSTER, subject: Vec::new() })
    }
}

pub(super) fn ring(apply: &mut Apply) -> Result<(), Fault> {
    let mut added_bytes = 0;
    for _ in 0..ALARMS_PER_TICK {
        // One at a time, because an owner may set or clear other alarms.
        let now = apply.now();
        let first = apply.machine.agenda.first(apply.machine.store.view())?;
        let Some(alarm) = first.filter(|alarm| alarm.due <= now && added_bytes < BYTES_PER_TICK).cloned()
        else {
            break;
        };
        apply.clear_alarm(&alarm);
        if alarm.log == LogId::CLUSTER || apply.view().span(alarm.log).is_some() {
            added_bytes += dispatch(apply, &alarm)?;
        }
    }
    Ok(())
}

/// Calls the alarm's owner, which says roughly how many bytes of work it did.
fn dispatch(apply: &mut Apply, alarm: &Alarm) -> Result<usize, Fault> {
    match alarm.owner {
        Owner::Checkpoint => {
            apply.machine.checkpoint_wanted = true;
            Ok(0)
        }
        Owner::Session => sessions::expire(apply, alarm),
        Owner::Timer => timers::ring(apply, alarm),
        Owner::Group => groups::ring(apply, alarm),
        Owner::Retention => retention::ring(apply, alarm),
        Owner::Snapshot => snapshots::ring(apply, alarm),
    }
}
