//! One stream's hold on a session, which cuts its records into numbered batches.

use std::iter::Peekable;

use super::{Record, StoreRecords};
use crate::failure::Failure;
use crate::limits::Limits;
use crate::machine::logs::{self, LogRef};
use crate::machine::schemas::enforcement::Validated;
use crate::machine::sessions::mark::Mark;
use crate::machine::sessions::session::{self, Session, SessionStep};
use crate::machine::state::signal::Signal;
use crate::model::LogUid;
use crate::store::View;

/// Makes batches of which none applies unless all before it did. After a failure, open the session again.
#[derive(Clone, Debug, PartialEq)]
pub struct Chain {
    pub(crate) log: String,
    pub(crate) uid: LogUid,
    /// The last step taken.
    pub(crate) step: SessionStep,
    pub(crate) found: Option<Mark>,
}

impl Chain {
    pub(super) fn new(log: String, uid: LogUid, name: String, session: &Session) -> Self {
        let step = SessionStep { name, epoch: session.epoch, seq_no: session.last_seq_no, chained: true };
        Self { log, uid, step, found: session.progress.mark }
    }

    /// The log's name.
    pub fn log(&self) -> &str {
        &self.log
    }

    /// The session's name.
    pub fn session(&self) -> &str {
        &self.step.name
    }

    /// The session's epoch.
    pub fn epoch(&self) -> u64 {
        self.step.epoch
    }

    /// The session's mark when it was opened.
    pub fn found(&self) -> Option<Mark> {
        self.found
    }

    /// Takes as many of `records` as suit one Raft entry, and at least one if there is one.
    pub fn next_batch(
        &mut self,
        records: &mut Peekable<impl Iterator<Item = Record>>,
        limits: &Limits,
    ) -> StoreRecords {
        let most_bytes = limits.batch_bytes.min(limits.append_bytes);
        let mut bytes = 0;
        let mut fits = |record: &Record| {
            let is_first = bytes == 0;
            bytes += record.event.size_bytes;
            is_first || bytes <= most_bytes
        };
        self.step.seq_no += 1;
        StoreRecords {
            log: LogRef::exactly(&self.log, self.uid),
            step: self.step.clone(),
            records: std::iter::from_fn(|| records.next_if(&mut fits)).collect(),
            event_bytes: limits.event_bytes,
            validated: Validated::default(),
            by_lives: true,
        }
    }

    /// Raised when [`Chain::check_held`] may have changed its answer.
    pub fn signals(&self) -> Vec<Signal> {
        vec![session::signal(self.uid.log, self.session()), Signal::catalog(&self.log)]
    }

    /// Refuses if the hold is lost in `view`, which must be no older than the opening.
    pub fn check_held(&self, view: &View) -> Result<(), Failure> {
        logs::lookup(view, &LogRef::exactly(&self.log, self.uid))?;
        session::held(view, self.uid.log, &self.step).map(drop)
    }
}
