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

use crate::fault::Fault;
use crate::model::{LogId, Timestamp};
use crate::store::{Key, Row, Table, View};

/// The most alarms kept in memory, and how many are read at a time.
const ALARMS_IN_MEMORY: usize = 8 * ALARMS_PER_LOAD;
const ALARMS_PER_LOAD: usize = 512;

/// The concept that acts on an alarm. Its number is part of the key of the alarm's row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    Checkpoint,
    Session,
    Timer,
    Group,
    Retention,
    Snapshot,
    Key,
    Series,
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
    fn write(&self, bytes: &mut impl Extend<u8>) {
        (self.due, self.owner as u8, self.log).write(bytes);
        self.subject.write(bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let (due, owner, log, subject) = <(Timestamp, u8, LogId, Vec<u8>)>::read(bytes)?;
        Some(Self { due, owner: crate::codec::decode(&[owner])?, log, subject })
    }
}

pub(crate) struct Pending;

impl Row for Pending {
    const TABLE: Table = Table::cluster(4);
    type Key = Alarm;
}

/// The earliest alarms, in memory.
#[derive(Default)]
pub(crate) struct Agenda {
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

    pub fn first(&mut self, view: &View) -> Result<Option<&Alarm>, Fault> {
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

    pub fn remove(&mut self, alarm: &Alarm) {
        self.near.remove(alarm);
    }

    pub fn insert(&mut self, alarm: Alarm) {
        if self.frontier.as_ref().is_none_or(|frontier| alarm < *frontier) {
            self.near.insert(alarm);
        }
        if self.near.len() > ALARMS_IN_MEMORY {
            self.frontier = self.near.pop_last();
        }
    }
}
