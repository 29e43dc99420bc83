//! Trimming by age and size.
//!
//! A *review* trims a log to its policy and decides what will call for the next one: an alarm, for when
//! the oldest event expires, and a size, which an append may cross. So a log at rest costs no entries,
//! and a busy one is reviewed about once a second. The sizes are also kept in memory, so that an append
//! reads no row to learn that it has crossed none.

use std::collections::BTreeMap;

use quorlog_model::logs::Retention;

use super::history;
use super::logs::{self, Log, LogInfo, LogRef};
use super::state::agenda::{Alarm, Owner};
use super::state::apply::{Apply, Change};
use crate::failure::{Failure, Reason, Refusal};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::{LogId, Position, Timestamp};
use crate::store::{Row, Span, Table, View};

/// The least time between two reviews of a log, and so about how long it can exceed its policy.
pub const REVIEW_PAUSE_MS: u64 = 1000;

/// A checkpoint is asked for once the bytes trimmed are one part in this many of those kept, or this many.
/// One for each review would leave a busy cluster with many small runs.
const RECLAIM_PARTS: u64 = 8;
const RECLAIM_BYTES: u64 = 64 << 20;

/// What reading an event is charged beyond its size: about a block.
const PROBE_BYTES: usize = 4 << 10;

/// What calls for a log's next review. Only logs with a policy have one.
#[derive(Clone, Copy, Default)]
pub(crate) struct NextReview {
    pub due: Option<Timestamp>,
    pub above_bytes: Option<u64>,
    /// Trimmed since a review last asked for a checkpoint.
    pub unreclaimed_bytes: u64,
}

impl Row for NextReview {
    const TABLE: Table = Table::logs(3);
    type Key = LogId;
}

/// Every [`NextReview::above_bytes`].
pub(super) fn thresholds(view: &View) -> Result<BTreeMap<LogId, u64>, Fault> {
    let rows = view.scan::<NextReview>(LogId::CLUSTER, ..);
    let sizes = rows.map(|row| row.map(|(log, next)| Some((log, next.above_bytes?))));
    sizes.filter_map(Result::transpose).collect()
}

/// Replaces a log's policy, and trims to it at once.
#[derive(Clone, Debug, PartialEq)]
pub struct SetRetention {
    /// The log.
    pub log: LogRef,
    /// The whole new policy.
    pub retention: Retention,
}

impl Change for SetRetention {
    type Answer = LogInfo;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        if self.retention.max_age_ms == Some(0) || self.retention.max_bytes == Some(0) {
            return Reason::Invalid
                .refuse("a greatest age or size must be above 0; leave it out to have no such bound");
        }
        self.log.check()
    }

    fn apply(self, apply: &mut Apply) -> Result<LogInfo, Failure> {
        let Self { log: named, retention } = self;
        let log = Log { retention, ..apply.log_or_create(&named)? };
        if retention != Retention::default() {
            // A log that has just been created has judged nothing, so this leaves no trace.
            history::check_may_trim(apply, &named.name, log)?;
        }
        apply.store().put(LogId::CLUSTER, &named.name, &log);
        if retention == Retention::default() {
            forget(apply, log.id)?;
        } else {
            review(apply, log.id, retention)?;
        }
        logs::changed(apply, named.name, log)
    }
}

/// Acts on an alarm, and returns roughly how many bytes of work that was.
pub(super) fn ring(apply: &mut Apply, alarm: &Alarm) -> Result<usize, Fault> {
    let log = logs::lookup_id(apply.view(), alarm.log)?;
    log.map_or(Ok(0), |log| review(apply, alarm.log, log.retention))
}

/// Brings the next review forward if an append has taken `log` past its threshold.
pub(super) fn appended(apply: &mut Apply, log: LogId) -> Result<(), Fault> {
    let Some(&above_bytes) = apply.state.review_above_bytes.get(&log) else { return Ok(()) };
    let bytes = span(apply.view(), log).bytes;
    if bytes <= above_bytes {
        return Ok(());
    }
    let (before, soon) = (take_next_review(apply, log)?, apply.now().after_ms(REVIEW_PAUSE_MS));
    let due = Some(before.due.map_or(soon, |due| due.min(soon)));
    // If log time steps back, the alarm recedes. More appends then bring it forward again.
    put_next_review(apply, log, NextReview { due, above_bytes: Some(bytes.saturating_mul(2)), ..before })
}

/// Brings forward the reviews that were set by a calendar that has since been put back.
pub(super) fn review_soon(apply: &mut Apply) -> Result<(), Fault> {
    let soon = apply.now().after_ms(REVIEW_PAUSE_MS);
    for row in apply.view().scan::<NextReview>(LogId::CLUSTER, ..) {
        let (log, next) = row?;
        if next.due > Some(soon) {
            take_next_review(apply, log)?;
            put_next_review(apply, log, NextReview { due: Some(soon), ..next })?;
        }
    }
    Ok(())
}

/// Ends the reviews of a log that has lost its policy, or is being destroyed.
pub(super) fn forget(apply: &mut Apply, log: LogId) -> Result<(), Fault> {
    take_next_review(apply, log).map(drop)
}

fn review(apply: &mut Apply, log: LogId, policy: Retention) -> Result<usize, Fault> {
    let mut unreclaimed_bytes = take_next_review(apply, log)?.unreclaimed_bytes;
    let (view, now) = (&apply.view().outlines(), apply.now());
    let (before, mut work_bytes) = (span(view, log), PROBE_BYTES);
    let mut born = |position| {
        let stored = view.event(log, position)?.expect("the log keeps the positions in its span");
        work_bytes += PROBE_BYTES + stored.event.size_bytes();
        Ok::<_, Fault>(apply.state.clock.born(stored.committed, stored.counter))
    };

    let (mut tail, mut expires) = (before.tail, None);
    if let Some(most) = policy.max_bytes.filter(|most| before.bytes > *most) {
        let newest = Position(before.head.0 - 1);
        tail = first_kept(tail, newest, |position| Ok(view.bytes_from(log, position)? <= most))?;
    }
    if let Some(age_ms) = policy.max_age_ms {
        // An event that is old enough has only older ones before it.
        tail = first_kept(tail, before.head, |position| Ok(born(position)?.after_ms(age_ms) > now))?;
        expires = (tail < before.head).then(|| born(tail)).transpose()?.map(|at| at.after_ms(age_ms));
    }

    if tail > before.tail {
        tracing::debug!(rare = "retention_trim");
        apply.store().trim(log, tail)?;
        let kept_bytes = span(apply.view(), log).bytes;
        unreclaimed_bytes += before.bytes - kept_bytes;
        // The searches read about two events for each doubling of the count.
        work_bytes += 2 * PROBE_BYTES * (tail.0 - before.tail.0).ilog2() as usize;
        if unreclaimed_bytes >= RECLAIM_BYTES.min(kept_bytes / RECLAIM_PARTS) {
            unreclaimed_bytes = 0;
            apply.reclaim_space_soon()?;
        }
    }
    let awaits_first_event = policy.max_age_ms.is_some() && expires.is_none();
    let next = NextReview {
        due: expires.map(|at| at.max(now.after_ms(REVIEW_PAUSE_MS))),
        above_bytes: if awaits_first_event { Some(0) } else { policy.max_bytes },
        unreclaimed_bytes,
    };
    put_next_review(apply, log, next).map(|()| work_bytes)
}

/// The first position in `from..end` that `keeps`, or else `end`. All later ones must be kept too. The
/// search widens from `from`, so its cost follows what is trimmed and not what is kept.
fn first_kept(
    from: Position,
    end: Position,
    mut keeps: impl FnMut(Position) -> Result<bool, Fault>,
) -> Result<Position, Fault> {
    let (mut low, mut high) = (from.0, end.0);
    while low < high {
        let probe = low + (low - from.0).min((high - low) / 2);
        if keeps(Position(probe))? {
            high = probe;
        } else {
            low = probe + 1;
        }
    }
    Ok(Position(low))
}

fn span(view: &View, log: LogId) -> Span {
    view.span(log).expect("a log in the catalog is in the store")
}

fn alarm(log: LogId, due: Timestamp) -> Alarm {
    Alarm { due, owner: Owner::Retention, log, subject: Vec::new() }
}

fn take_next_review(apply: &mut Apply, log: LogId) -> Result<NextReview, Fault> {
    let Some(next) = apply.view().get::<NextReview>(LogId::CLUSTER, &log)? else {
        return Ok(NextReview::default());
    };
    apply.store().delete::<NextReview>(LogId::CLUSTER, &log);
    apply.state.review_above_bytes.remove(&log);
    if let Some(due) = next.due {
        apply.clear_alarm(&alarm(log, due));
    }
    Ok(next)
}

fn put_next_review(apply: &mut Apply, log: LogId, next: NextReview) -> Result<(), Fault> {
    apply.store().put(LogId::CLUSTER, &log, &next);
    apply.state.review_above_bytes.extend(next.above_bytes.map(|bytes| (log, bytes)));
    next.due.map_or(Ok(()), |due| apply.set_alarm(alarm(log, due)))
}
