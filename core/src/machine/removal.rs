//! Destroying a log, and trimming one by hand.

use super::logs::{self, Log, LogCount, LogInfo, LogRef};
use super::state::apply::{Apply, Change};
use super::state::signal::Signal;
use super::{edges, history, retention};
use crate::failure::{Failure, Reason, Refusal};
use crate::limits::Limits;
use crate::model::{LogId, Position};

/// Deletes a log and all that belongs to it.
#[derive(Clone, Debug, PartialEq)]
pub struct DestroyLog {
    /// The log.
    pub log: LogRef,
}

impl Change for DestroyLog {
    type Answer = ();

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        self.log.check()
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        let (log, name) = (apply.existing_log(&self.log)?.id, self.log.name);
        retention::forget(apply, log)?;
        edges::log_destroyed(apply, &name)?;
        let LogCount(count) = apply.view().get(LogId::CLUSTER, &())?.unwrap_or_default();
        apply.store().put(LogId::CLUSTER, &(), &LogCount(count - 1));
        apply.store().delete::<Log>(LogId::CLUSTER, &name);
        apply.store().destroy_log(log);
        apply.reclaim_space_soon()?;
        apply.signal(Signal::catalog(&name));
        Ok(())
    }
}

/// Drops a log's oldest events.
#[derive(Clone, Debug, PartialEq)]
pub struct TrimLog {
    /// The log.
    pub log: LogRef,
    /// The new tail. It may not lie past the head.
    pub below: Position,
}

impl Change for TrimLog {
    type Answer = LogInfo;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        self.log.check()
    }

    fn apply(self, apply: &mut Apply) -> Result<LogInfo, Failure> {
        let (log, tail) = (apply.existing_log(&self.log)?, self.below);
        let span = apply.view().require_span(log.id)?;
        if tail > span.head {
            let head = span.head;
            return Reason::OutOfRange { head }
                .refuse(format!("cannot trim to {tail}: the log's head is {head}"));
        }
        if tail > span.tail {
            history::check_may_trim(apply, &self.log.name, log)?;
            apply.store().trim(log.id, tail)?;
            apply.reclaim_space_soon()?;
        }
        logs::changed(apply, self.log.name, log)
    }
}
