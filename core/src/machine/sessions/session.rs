//! A session's row, and how a session starts, changes hands and ends.

use std::ops::Bound;

use quorlog_model::sessions::Digest;

use super::life;
use super::mark::Progress;
use crate::failure::{Failure, Reason, Refusal, Thing};
use crate::fault::Fault;
use crate::machine::events::Appended;
use crate::machine::logs::{self, LogRef, check_name};
use crate::machine::state::agenda::{Alarm, Owner};
use crate::machine::state::answer::Answer;
use crate::machine::state::apply::Apply;
use crate::machine::state::signal::Signal;
use crate::model::{LogId, Position, Timestamp};
use crate::store::{Row, Table, View};

/// An append's place in a session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionStep {
    /// The session's name.
    pub name: String,
    /// From [`Opened`].
    pub epoch: u64,
    /// One more than the last.
    pub seq_no: u64,
    /// Refuse this append if the one before it, in this epoch, was refused.
    pub chained: bool,
}

/// What a session is for. It stays so until the session ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Appends, whose answers it keeps.
    Native,
    /// An agent's records.
    Agent,
    /// An edge's records for one topic. It never expires.
    Edge,
}

/// A session's row, filed in its log's scope under its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Session {
    /// The present holder's epoch.
    pub epoch: u64,
    /// The last seq_no used, or 0.
    pub last_seq_no: u64,
    /// Events stored in all epochs.
    pub events: u64,
    /// Log time at its last use.
    pub last_used: Timestamp,
    /// What it is for.
    pub kind: Kind,
    /// How far its records have come. A native session has none.
    pub progress: Progress,
    /// Its first epoch, which also names its answers. An epoch below this is from an earlier life.
    pub(crate) id: u64,
    /// Whether the present holder's last append was refused.
    pub(crate) halted: bool,
    pub(crate) answers_kept: u32,
    pub(crate) idle_ms: u64,
    /// When its alarm is set for.
    pub(crate) review: Timestamp,
    /// Whether it outlives its idle time for as long as the log keeps any of its events.
    pub lasting: bool,
    /// Of the events that its appends have stored since it began to [keep one](Session::keeps_digest).
    pub(crate) digest: Digest,
    /// All its events are below this. `None` while its row has format 1.
    pub(crate) head: Option<Position>,
    /// Its last use in format 1, if it had one. Opening it moves `last_used` before any record is judged.
    pub(crate) last_used_in_format_1: Option<Timestamp>,
}

impl Row for Session {
    const TABLE: Table = Table::sessions(0);
    type Key = String;
}

impl Session {
    /// The earliest that it ends, unless it is used before then.
    pub fn expires(&self) -> Option<Timestamp> {
        (self.kind != Kind::Edge).then(|| self.last_used.after_ms(self.idle_ms).max(self.review))
    }

    /// The digest of its latest events. It covers all of them if the session has always been lasting.
    pub(crate) fn digest(&self) -> Digest {
        if self.digest.end() == self.events { self.digest } else { Digest::empty_at(self.events) }
    }

    /// Whether its next events are digested. Format 1 cannot say that a session is lasting, so any of that format may be.
    pub(super) fn keeps_digest(&self) -> bool {
        self.lasting || self.head.is_none() || self.digest.events > 0
    }

    /// Whether forgetting it could put an event into the log beside a copy of itself.
    fn is_needed(&self, view: &View, log: LogId) -> bool {
        self.lasting && self.events > 0 && self.head > view.span(log).map(|span| span.tail)
    }

    fn alarm(&self, log: LogId, name: &str) -> Alarm {
        Alarm { due: self.review, owner: Owner::Session, log, subject: name.into() }
    }
}

impl SessionStep {
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        if self.seq_no == 0 {
            return Reason::Invalid.refuse("a session's seq_nos start at 1");
        }
        check_name("session", &self.name)
    }
}

/// The session `name` of `log`.
pub fn lookup(view: &View, log: &LogRef, name: &String) -> Result<Session, Failure> {
    check_name("session", name)?;
    let session = logs::lookup(view, log)?.map_or(Ok(None), |found| view.get(found.uid.log, name))?;
    session.map_or_else(|| not_found(&log.name, name), Ok)
}

pub(super) fn not_found<T>(log: &str, name: &str) -> Result<T, Failure> {
    Reason::NotFound(Thing::Session).refuse(format!("the log {log:?} has no session named {name:?}"))
}

/// Raised when the session `name` of `log` is opened or ends, and so when its holder loses it.
pub fn signal(log: LogId, name: &str) -> Signal {
    Signal::named("session", &[&log.0.to_be_bytes(), name.as_bytes()].concat())
}

/// Up to `most` sessions of `log` whose names sort after `after`, in order.
pub fn list(view: &View, log: &LogRef, after: &str, most: usize) -> Result<Vec<(String, Session)>, Failure> {
    let Some(log) = logs::lookup(view, log)? else { return Ok(Vec::new()) };
    let range = (Bound::Excluded(after.to_owned()), Bound::Unbounded);
    Ok(view.scan::<Session>(log.uid.log, range).take(most).collect::<Result<_, _>>()?)
}

/// Starts the session, or takes it over.
pub(crate) fn open(
    apply: &mut Apply,
    log: LogId,
    name: &String,
    kind: Kind,
    lasting: bool,
) -> Result<Session, Failure> {
    let found = apply.view().get::<Session>(log, name)?;
    if found.is_some_and(|session| session.kind != kind) {
        return Reason::FailedPrecondition.refuse(format!(
            "the session {name:?} was opened through another door; choose another name, or delete that session"
        ));
    }
    let (epoch, last_used) = (apply.fresh_id(), apply.now());
    let head = apply.view().span(log).map(|span| span.head);
    let session = match found {
        Some(mut session) => {
            if session.head.is_none() {
                (session.head, session.last_used_in_format_1) = (head, Some(session.last_used));
            }
            Session { epoch, last_used, halted: false, lasting: lasting || session.lasting, ..session }
        }
        None => {
            let idle_ms = apply.rules.session_idle_ms;
            let session = Session {
                epoch,
                last_seq_no: 0,
                events: 0,
                last_used,
                kind,
                progress: Progress::default(),
                id: epoch,
                halted: false,
                answers_kept: if kind == Kind::Native { apply.rules.session_results.max(1) } else { 0 },
                idle_ms,
                review: last_used.after_ms(idle_ms),
                lasting,
                digest: Digest::default(),
                head,
                last_used_in_format_1: None,
            };
            if session.expires().is_some() {
                apply.set_alarm(session.alarm(log, name))?;
            }
            session
        }
    };
    apply.store().put(log, name, &session);
    apply.signal(signal(log, name));
    Ok(session)
}

/// The session of `step`, if the step's epoch still holds it.
pub(crate) fn held(view: &View, log: LogId, step: &SessionStep) -> Result<Session, Failure> {
    let session = alive(view, log, step)?;
    if step.epoch == session.epoch { Ok(session) } else { fenced(&step.name) }
}

/// The session of `step`, if it has not ended since the step's epoch.
pub(super) fn alive(
    view: &View,
    log: LogId,
    SessionStep { name, epoch, .. }: &SessionStep,
) -> Result<Session, Failure> {
    match view.get::<Session>(log, name)? {
        Some(session) if session.id <= *epoch => Ok(session),
        _ => Reason::SessionExpired.refuse(format!(
            "the session {name:?} has expired, has been deleted, or was never opened; open it"
        )),
    }
}

/// Refuses a step that is not the session's next.
pub(crate) fn check_turn(session: &Session, step: &SessionStep) -> Result<(), Refusal> {
    let (SessionStep { name, seq_no, .. }, next) = (step, session.last_seq_no + 1);
    if *seq_no != next {
        return Reason::OutOfOrder
            .refuse(format!("the session {name:?} needs seq_no {next} before {seq_no}"));
    }
    Ok(())
}

pub(super) fn fenced<T>(name: &str) -> Result<T, Failure> {
    Reason::Fenced.refuse(format!("the session {name:?} has been opened again, by a later holder"))
}

/// The least time between two looks at a lasting session, however short its idle time is.
const REVIEW_PAUSE_MS: u64 = 1000;

/// Ends the session if it has been idle and is not needed, and otherwise looks again when that could be so.
pub(crate) fn expire(apply: &mut Apply, alarm: &Alarm) -> Result<usize, Fault> {
    let name = String::from_utf8_lossy(&alarm.subject).into_owned();
    let Some(mut session) = apply.view().get::<Session>(alarm.log, &name)? else { return Ok(0) };
    session.review = apply.state.clock.no_earlier_than_last_step(session.last_used).after_ms(session.idle_ms);
    if session.review <= apply.now() {
        if !session.is_needed(apply.view(), alarm.log) {
            tracing::debug!(rare = "session_expired");
            return Ok(delete(apply, alarm.log, &name, &session));
        }
        session.review = apply.now().after_ms(session.idle_ms.max(REVIEW_PAUSE_MS));
    }
    apply.store().put(alarm.log, &name, &session);
    apply.set_alarm(session.alarm(alarm.log, &name))?;
    Ok(0)
}

/// Forgets the session before its time.
pub(crate) fn end(apply: &mut Apply, log: LogId, name: &String, session: &Session) {
    if session.expires().is_some() {
        apply.clear_alarm(&session.alarm(log, name));
    }
    delete(apply, log, name, session);
}

/// Returns roughly the bytes of tombstones written.
fn delete(apply: &mut Apply, log: LogId, name: &String, session: &Session) -> usize {
    const TOMBSTONE_BYTES: usize = 128;
    let blocks = delete_answers(apply, log, session);
    // An edge's lives stay, so that after a reset its ids are still new.
    if session.kind == Kind::Agent && session.head.is_some() {
        life::delete(apply, log, name);
    }
    apply.store().delete::<Session>(log, name);
    apply.signal(signal(log, name));
    (blocks + 1) * TOMBSTONE_BYTES
}

pub(super) const BLOCK_ANSWERS: u64 = 16;

/// The answers to consecutive seq_nos, each with the epoch that asked, and what it asked to store.
#[derive(Default)]
pub(crate) struct AnswerBlock(pub Vec<(u64, Answer<Appended>, EventsHash)>);

/// Tells a retry from other events under the same seq_no.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct EventsHash {
    /// Of the encoded events. Format 1 keeps none, and skips repeats by number alone.
    pub xxh3: Option<u64>,
}

impl Row for AnswerBlock {
    const TABLE: Table = Table::sessions(1);
    /// The session's id, and the block's place in the ring.
    type Key = (u64, u32);
}

impl Session {
    /// One more than the answers fill, since the newest block starts empty.
    fn blocks(&self) -> u64 {
        u64::from(self.answers_kept).div_ceil(BLOCK_ANSWERS) + 1
    }

    pub(super) fn block_of(&self, seq_no: u64) -> (u64, u32) {
        (self.id, ((seq_no - 1) / BLOCK_ANSWERS % self.blocks()) as u32)
    }
}

/// Deletes the answers of `session`, and returns how many rows that was.
fn delete_answers(apply: &mut Apply, log: LogId, session: &Session) -> usize {
    let used = session.last_seq_no.div_ceil(BLOCK_ANSWERS).min(session.blocks());
    let blocks = if session.kind == Kind::Native { used as u32 } else { 0 };
    (0..blocks).for_each(|block| apply.store().delete::<AnswerBlock>(log, &(session.id, block)));
    blocks as usize
}
