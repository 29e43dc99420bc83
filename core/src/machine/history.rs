//! Whether a log still has all that a decision rests on.
//!
//! A log can lack events at either end. A trim takes the oldest, and only the log's admin knows whether they
//! still matter, so they count until the admin declares otherwise. A restore takes the newest, and gives their
//! positions to other events, so a position past the head may come from a history that the log never had.

use quorlog_model::logs::TrimmedEvents;

use super::logs::{self, DEFAULT_LOG, Log, LogInfo, LogRef};
use super::state::apply::{Apply, Change};
use crate::failure::{Failure, Reason, Refusal};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::{LogId, Position};
use crate::store::{Row, Table, View};

/// Declares whether a log's trimmed events count, in place of any earlier declaration.
#[derive(Clone, Debug, PartialEq)]
pub struct DeclareTrimmed {
    /// The log.
    pub log: LogRef,
    /// It covers the events that are trimmed already, and those that will be.
    pub trimmed: TrimmedEvents,
}

impl Change for DeclareTrimmed {
    type Answer = LogInfo;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        if self.trimmed == TrimmedEvents::Undeclared {
            return Reason::Invalid
                .refuse("a declaration says either to count trimmed events or to forget them");
        }
        self.log.check()
    }

    fn apply(self, apply: &mut Apply) -> Result<LogInfo, Failure> {
        let log = Log { trimmed: self.trimmed, ..apply.log_or_create(&self.log)? };
        apply.store().put(LogId::CLUSTER, &self.log.name, &log);
        logs::changed(apply, self.log.name, log)
    }
}

/// Refuses a decision that needs the whole history of a log, unless the events from `tail` on are that.
pub(super) fn check_whole(name: &str, tail: Position, trimmed: TrimmedEvents) -> Result<(), Refusal> {
    if tail > Position(0) && trimmed != TrimmedEvents::Forget {
        return Reason::Trimmed { tail }.refuse(format!(
            "this needs the whole history of the log {name:?}, but the events below {tail} have been trimmed; \
             if they no longer count, an admin can say so with `quorlog log declare LOG --trimmed forget`"
        ));
    }
    Ok(())
}

/// Refuses to delete events that conditions may need, as that cannot be undone.
pub(super) fn check_may_trim(apply: &Apply, name: &str, log: Log) -> Result<(), Refusal> {
    if apply.rules.whole_history && log.has_judged && log.trimmed == TrimmedEvents::Undeclared {
        return Reason::FailedPrecondition.refuse(format!(
            "the log {name:?} has judged conditions, so first declare what its trimmed events mean: with \
             `--trimmed forget` they no longer count, and what they guarded can be stored again; with \
             `--trimmed count`, conditions that need them are refused"
        ));
    }
    Ok(())
}

/// Notes that a condition has been judged in `log`.
pub(super) fn note_judged(apply: &mut Apply, name: &String, log: Log) {
    if apply.rules.whole_history && !log.has_judged {
        apply.store().put(LogId::CLUSTER, name, &Log { has_judged: true, ..log });
    }
}

/// The cluster was made by a restore or a recovery, and this is the highest id that a log can have had then.
pub(crate) struct Restored(pub LogId);

impl Row for Restored {
    const TABLE: Table = Table::logs(4);
    type Key = ();
}

pub(super) fn note_restored(apply: &mut Apply) {
    let restored = Restored(LogId(apply.state.counters.ids));
    apply.store().put(LogId::CLUSTER, &(), &restored);
}

/// The default log is always there, so it has been restored even if the backup had no event of it.
fn is_restored(view: &View, name: &str, log: Option<LogId>) -> Result<bool, Fault> {
    let restored = view.get::<Restored>(LogId::CLUSTER, &())?;
    Ok(restored.is_some_and(|Restored(last)| name == DEFAULT_LOG || log.is_some_and(|log| log <= last)))
}

/// Refuses a reader that starts past the head of a restored log, since it would skip the events that take the
/// positions up to there. `log` is `None` if it has not been created yet.
pub(super) fn check_start(
    view: &View,
    name: &str,
    log: Option<LogId>,
    from: Position,
) -> Result<(), Failure> {
    let head = log.and_then(|log| view.span(log)).unwrap_or_default().head;
    if from > head && is_restored(view, name, log)? {
        return Reason::OutOfRange { head }.refuse(format!(
            "position {from} is past the head of the log {name:?}, which is {head}, and the log has been restored; \
             rebuild what was derived from later events, and start at or below the head"
        ));
    }
    Ok(())
}
