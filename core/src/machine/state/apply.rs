//! What a command sees and changes while it is applied.

use std::collections::BTreeMap;

use super::agenda::{Agenda, Alarm, Owner, Pending};
use super::membership::Membership;
use super::signal::Signal;
use crate::failure::{Failure, Refusal};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::machine::clock::Clock;
use crate::machine::groups::busy::BusyKeys;
use crate::machine::objects::Sweeps;
use crate::model::{ClusterId, LogId, LogUid, NodeId, Timestamp};
use crate::store::{Row, Store, Table, View};

/// How long after a destroy or a trim its files go. Waiting lets many of them share a checkpoint.
const RECLAIM_DELAY_MS: u64 = 1000;

/// What one kind of command does.
pub(crate) trait Change {
    /// What it gives back when it succeeds.
    type Answer;

    /// Checks what needs no agreement, on the node that took the request.
    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        Ok(())
    }

    /// Checks the rest, and only then changes the state, so that a refusal leaves no trace.
    fn apply(self, apply: &mut Apply) -> Result<Self::Answer, Failure>;
}

/// The limits that apply enforces. They travel with each batch, so that every replica uses the same ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    /// See [`Limits::logs`].
    pub logs: u64,
    /// See [`Limits::session_results`].
    pub session_results: u32,
    /// See [`Limits::session_idle_ms`].
    pub session_idle_ms: u64,
    /// See [`Limits::tags_per_event`].
    pub tags_per_event: usize,
    /// See [`Limits::event_bytes`].
    pub event_bytes: usize,
    /// Whether the rules of [`crate::machine::history`] hold, which they do in every batch after format 1.
    pub whole_history: bool,
    /// See [`Limits::condition_steps`]. A condition of format 1 takes as many as it needs.
    pub condition_steps: Option<u64>,
}

impl From<&Limits> for Rules {
    fn from(limits: &Limits) -> Self {
        let Limits { logs, session_results, session_idle_ms, tags_per_event, event_bytes, .. } = *limits;
        Self {
            logs,
            session_results,
            session_idle_ms,
            tags_per_event,
            event_bytes,
            whole_history: true,
            condition_steps: Some(limits.condition_steps),
        }
    }
}

/// The few numbers that nearly every entry changes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counters {
    /// The last entry's stamp. It steps back when a wrong clock is mended.
    pub stamp: Timestamp,
    /// The last commit time given to an event. It steps back only with the [`Clock`].
    pub committed: Timestamp,
    /// Events ever appended, to all logs.
    pub events: u64,
    /// Ids ever handed out: to logs, to epochs, to anything that must never repeat.
    pub ids: u64,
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
pub(crate) struct State {
    pub store: Store,
    pub membership: Membership,
    pub counters: Counters,
    pub agenda: Agenda,
    pub clock: Clock,
    /// `None` unless the cluster has an object store.
    pub sweeps: Option<Sweeps>,
    /// For each log with a retention policy, the size above which an append calls for a review.
    pub review_above_bytes: BTreeMap<LogId, u64>,
    pub busy_keys: BusyKeys,
    /// What has changed since the node last told its readers.
    pub signals: Vec<Signal>,
    pub checkpoint_wanted: bool,
    /// Bytes of entries since the last freeze, which a restart would have to replay.
    pub replay_bytes: usize,
}

/// What is left of one turn at applying, in bytes of entries or as much work.
pub(crate) struct Slice(pub usize);

impl Slice {
    /// What a command, an event and a step of a search cost, beyond any bytes.
    pub const COMMAND: usize = 512;
    pub const EVENT: usize = 64;
    pub const STEP: usize = 16;

    pub fn spend(&mut self, bytes: usize) {
        self.0 = self.0.saturating_sub(bytes);
    }

    pub fn is_spent(&self) -> bool {
        self.0 == 0
    }
}

/// The state, while one entry is applied to it.
pub(crate) struct Apply<'a> {
    pub state: &'a mut State,
    /// The limits of the node that took the request.
    pub rules: Rules,
    /// The node that took the request. `None` for what the leader does of its own accord.
    pub origin: Option<NodeId>,
}

impl<'a> Apply<'a> {
    pub fn new(state: &'a mut State) -> Self {
        Self { state, rules: Rules::default(), origin: None }
    }

    /// The state, with all that this entry has done so far.
    pub fn view(&self) -> &View {
        self.state.store.view()
    }

    pub fn store(&mut self) -> &mut Store {
        &mut self.state.store
    }

    /// Log time: the entry's stamp.
    pub fn now(&self) -> Timestamp {
        self.state.counters.stamp
    }

    pub fn cluster(&self) -> ClusterId {
        self.state.membership.cluster
    }

    pub fn uid(&self, log: LogId) -> LogUid {
        LogUid { cluster: self.cluster(), log }
    }

    /// A number above 0 and above every one given before.
    pub fn fresh_id(&mut self) -> u64 {
        self.state.counters.ids += 1;
        self.state.counters.ids
    }

    /// Wakes the readers that wait on `signal`.
    pub fn signal(&mut self, signal: Signal) {
        if self.state.signals.last() != Some(&signal) {
            self.state.signals.push(signal);
        }
    }

    /// Sets `alarm`. Setting the same one twice is setting it once.
    pub fn set_alarm(&mut self, alarm: Alarm) -> Result<(), Fault> {
        self.store().put(LogId::CLUSTER, &alarm, &Pending);
        self.state.agenda.insert(alarm);
        Ok(())
    }

    /// Sets an `alarm` that has rung again, and says so, unless `idle_ms` have passed since `last_used`.
    pub fn put_off_until_idle(
        &mut self,
        alarm: &Alarm,
        last_used: Timestamp,
        idle_ms: u64,
    ) -> Result<bool, Fault> {
        let due = self.state.clock.no_earlier_than_last_step(last_used).after_ms(idle_ms);
        if due <= self.now() {
            return Ok(false);
        }
        self.set_alarm(Alarm { due, ..alarm.clone() }).map(|()| true)
    }

    pub fn clear_alarm(&mut self, alarm: &Alarm) {
        self.store().delete::<Pending>(LogId::CLUSTER, alarm);
        self.state.agenda.remove(alarm);
    }

    /// Files are deleted at checkpoints, and a quiet cluster might not take one for a long time.
    pub fn reclaim_space_soon(&mut self) -> Result<(), Fault> {
        let due = self.now().after_ms(RECLAIM_DELAY_MS);
        let due = Timestamp(due.0 - due.0.rem_euclid(RECLAIM_DELAY_MS.cast_signed()));
        self.set_alarm(Alarm { due, owner: Owner::Checkpoint, log: LogId::CLUSTER, subject: Vec::new() })
    }
}
