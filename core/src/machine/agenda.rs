//! Alarms: everything that happens because time has passed.
//!
//! They are rows, in order of time. When log time reaches the first, the leader proposes a tick, and
//! applying it rings a bounded number of them. An alarm is removed by the entry that acts on it.

use bincode::{Decode, Encode};

use super::{Apply, groups, retention, sessions, timers};
use crate::fault::Fault;
use crate::model::{LogId, Timestamp};
use crate::store::{Key, Row, Table, View};

/// The most alarms that one entry rings, and the most bytes that they may add to the store.
const ALARMS_PER_TICK: usize = 512;
const BYTES_PER_TICK: usize = 4 << 20;

/// How long after a destroy or a trim its files go. Waiting lets many of them share a checkpoint.
const RECLAIM_DELAY_MS: u64 = 1000;

/// Whose alarm it is. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) enum Owner {
    Checkpoint,
    Session,
    Timer,
    Group,
    Retention,
}

/// A request to be called at a time.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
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

impl Alarm {
    fn rank(&self) -> (Timestamp, u8, LogId, &[u8]) {
        (self.due, self.owner as u8, self.log, &self.subject)
    }
}

#[derive(Encode, Decode)]
struct Pending;

impl Row for Pending {
    const TABLE: Table = Table::cluster(4);
    type Key = Alarm;
}

/// No alarm sorts below this. Scans start here, and so skip the tombstones of all that have rung.
#[derive(Encode, Decode)]
struct Floor(Alarm);

impl Row for Floor {
    const TABLE: Table = Table::cluster(5);
    type Key = ();
}

fn pending(view: &View, most: usize) -> Result<Vec<Alarm>, Fault> {
    let Some(Floor(floor)) = view.get(LogId::CLUSTER, &())? else { return Ok(Vec::new()) };
    view.scan::<Pending>(LogId::CLUSTER, floor..).take(most).map(|row| row.map(|(alarm, _)| alarm)).collect()
}

pub(super) fn next_due(view: &View) -> Result<Option<Timestamp>, Fault> {
    Ok(pending(view, 1)?.first().map(|alarm| alarm.due))
}

impl Apply<'_> {
    /// Sets `alarm`. Setting the same one twice is setting it once.
    pub(crate) fn set_alarm(&mut self, alarm: Alarm) -> Result<(), Fault> {
        self.store().put(LogId::CLUSTER, &alarm, &Pending);
        self.machine.next_alarm = Some(self.machine.next_alarm.map_or(alarm.due, |due| due.min(alarm.due)));
        let floor = self.view().get::<Floor>(LogId::CLUSTER, &())?;
        if floor.is_none_or(|floor| alarm.rank() < floor.0.rank()) {
            self.store().put(LogId::CLUSTER, &(), &Floor(alarm));
        }
        Ok(())
    }

    pub(crate) fn clear_alarm(&mut self, alarm: &Alarm) {
        self.store().delete::<Pending>(LogId::CLUSTER, alarm);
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
        let Some(alarm) = pending(apply.view(), 1)?.pop() else { break };
        apply.store().put(LogId::CLUSTER, &(), &Floor(alarm.clone()));
        if alarm.due > apply.now() || added_bytes >= BYTES_PER_TICK {
            break;
        }
        apply.clear_alarm(&alarm);
        if alarm.log == LogId::CLUSTER || apply.view().span(alarm.log)?.is_some() {
            added_bytes += dispatch(apply, &alarm)?;
        }
    }
    apply.machine.next_alarm = next_due(apply.view())?;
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
    }
}
