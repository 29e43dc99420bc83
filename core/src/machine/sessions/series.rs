//! Series: appends that are sent one at a time, to any logs, and are safe to send again.
//!
//! A session costs a client of thousands of logs a commit and two rows in each. A series costs one row, which has the
//! answer to its latest append, so a client needs only as many as it has appends in flight.
//!
//! A series is not opened: its first append makes the row. That must not happen again once the row has expired, or a
//! late try would be stored twice. So a series names an entry that had been applied when it began, and none that began
//! at or before an expired one can make a row.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::failure::{Failure, Reason};
use crate::fault::Fault;
use crate::machine::append::Append;
use crate::machine::events::Appended;
use crate::machine::state::agenda::{Alarm, Owner};
use crate::machine::state::answer::Answer;
use crate::machine::state::apply::Apply;
use crate::machine::tokens::SecretHash;
use crate::model::{LogId, RaftIndex, Timestamp};
use crate::store::{Key, Row, Table, View};

/// An append's place in a series.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SeriesStep {
    /// An entry that had been applied when the series began.
    pub since: RaftIndex,
    /// Random.
    pub id: u64,
    /// Higher than the last.
    pub seq_no: u64,
}

/// A series' row, filed in [`LogId::CLUSTER`].
pub(crate) struct Series {
    pub seq_no: u64,
    pub answer: Answer<Appended>,
    /// Of the log's name and the encoded events. It tells a retry from another append under the same seq_no.
    pub xxh3: u64,
    pub last_used: Timestamp,
    pub idle_ms: u64,
}

/// Its `since` and its id, and the start of its caller's token's hash. So no caller can answer for another's appends.
type SeriesKey = (u64, u64, u64);

impl Row for Series {
    const TABLE: Table = Table::sessions(4);
    type Key = SeriesKey;
}

/// The highest `since` of any series that has expired.
pub(crate) struct ExpiredSeries(pub RaftIndex);

impl Row for ExpiredSeries {
    const TABLE: Table = Table::sessions(5);
    type Key = ();
}

impl SeriesStep {
    fn key(self, token: Option<SecretHash>) -> SeriesKey {
        (self.since.0, self.id, token.and_then(|hash| u64::read(&mut &hash.0[..])).unwrap_or(0))
    }

    /// Whether the series of a caller with `token` has had this step, or a later one.
    pub(crate) fn is_used(self, view: &View, token: Option<SecretHash>) -> Result<bool, Fault> {
        let found = view.get::<Series>(LogId::CLUSTER, &self.key(token))?;
        Ok(found.is_some_and(|series| self.seq_no <= series.seq_no))
    }
}

/// Runs `store` if `step` is new to its series, and keeps the answer. A retry of the latest step gets that again.
pub(crate) fn once(
    apply: &mut Apply,
    token: Option<SecretHash>,
    step: SeriesStep,
    append: &Append,
    store: impl FnOnce(&mut Apply) -> Result<Appended, Failure>,
) -> Result<Appended, Failure> {
    let (SeriesStep { since, seq_no, .. }, key) = (step, step.key(token));
    let xxh3 = xxh3_64_with_seed(&append.events.bytes, xxh3_64(append.log.name.as_bytes()));
    let found = apply.view().get::<Series>(LogId::CLUSTER, &key)?;
    let is_new = found.is_none();
    match found {
        None => check_may_begin(apply, since)?,
        Some(series) if seq_no <= series.seq_no => return series.recall(seq_no, xxh3),
        Some(_) => {}
    }
    let result = store(apply);
    // The caller will send this step again.
    if result.as_ref().is_err_and(|failure| failure.reason() == Some(Reason::Unavailable)) {
        return result;
    }
    let (last_used, idle_ms) = (apply.now(), apply.rules.session_idle_ms);
    if is_new {
        let mut subject = Vec::new();
        key.write(&mut subject);
        let due = last_used.after_ms(idle_ms);
        apply.set_alarm(Alarm { due, owner: Owner::Series, log: LogId::CLUSTER, subject })?;
    }
    let series = Series { seq_no, answer: Answer::of(result)?, xxh3, last_used, idle_ms };
    apply.store().put(LogId::CLUSTER, &key, &series);
    series.answer.into_result()
}

fn check_may_begin(apply: &Apply, since: RaftIndex) -> Result<(), Failure> {
    let expired = apply.view().get::<ExpiredSeries>(LogId::CLUSTER, &())?;
    if expired.is_some_and(|expired| since <= expired.0) || since > apply.view().applied().index {
        return Reason::SessionExpired.refuse(
            "the series has expired, or its `since` is no recent index of this cluster; begin a new one",
        );
    }
    Ok(())
}

impl Series {
    fn recall(self, seq_no: u64, xxh3: u64) -> Result<Appended, Failure> {
        if seq_no < self.seq_no {
            return Err(Failure::Unknown(format!(
                "the series has gone on to seq_no {}, and no longer has the answer to {seq_no}",
                self.seq_no
            )));
        }
        if xxh3 != self.xxh3 {
            return Reason::FailedPrecondition.refuse(format!(
                "the series has had another append under seq_no {seq_no}; give each append a higher one"
            ));
        }
        tracing::debug!(rare = "series_repeated");
        self.answer.into_result()
    }
}

/// Ends the series if it has been idle, and otherwise looks again when that could be so.
pub(crate) fn expire(apply: &mut Apply, alarm: &Alarm) -> Result<usize, Fault> {
    let Some(key) = SeriesKey::read(&mut &alarm.subject[..]) else { return Ok(0) };
    let Some(Series { last_used, idle_ms, .. }) = apply.view().get(LogId::CLUSTER, &key)? else {
        return Ok(0);
    };
    if apply.put_off_until_idle(alarm, last_used, idle_ms)? {
        return Ok(0);
    }
    tracing::debug!(rare = "series_expired");
    let earlier = apply.view().get::<ExpiredSeries>(LogId::CLUSTER, &())?.map_or(0, |expired| expired.0.0);
    apply.store().put(LogId::CLUSTER, &(), &ExpiredSeries(RaftIndex(earlier.max(key.0))));
    apply.store().delete::<Series>(LogId::CLUSTER, &key);
    Ok(alarm.subject.len())
}
