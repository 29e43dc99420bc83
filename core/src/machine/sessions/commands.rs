//! The commands on sessions, apart from appends.

use quorlog_model::sessions::Digest;

use super::answers::SessionCache;
use super::session::{self, EventsHash, Kind, Session, SessionStep};
use crate::failure::{Failure, Refusal};
use crate::limits::Limits;
use crate::machine::events::Appended;
use crate::machine::logs::{LogRef, check_name};
use crate::machine::state::apply::{Apply, Change};
use crate::model::LogUid;

/// A session as its new holder finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opened {
    /// The session's log.
    pub log: LogUid,
    /// Never given before, to any session.
    pub epoch: u64,
    /// The last seq_no used, or 0.
    pub last_seq_no: u64,
    /// Events stored in all epochs.
    pub events: u64,
    /// Of the latest of them. See [`super::answers::older_digest`] for any before those.
    pub digest: Digest,
}

/// Starts a session, or takes it over.
#[derive(Clone, Debug, PartialEq)]
pub struct OpenSession {
    /// The log.
    pub log: LogRef,
    /// The name of the session in that log.
    pub name: String,
    /// Keeps the session, however idle, while the log keeps any of its events, and keeps their digest.
    pub lasting: bool,
}

impl Change for OpenSession {
    type Answer = Opened;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        self.log.check().and(check_name("session", &self.name))
    }

    fn apply(self, apply: &mut Apply) -> Result<Opened, Failure> {
        let log = apply.log_or_create(&self.log)?.id;
        let session = session::open(apply, log, &self.name, Kind::Native, self.lasting)?;
        let Session { epoch, last_seq_no, events, .. } = session;
        Ok(Opened { log: apply.uid(log), epoch, last_seq_no, events, digest: session.digest() })
    }
}

/// Forgets a session.
#[derive(Clone, Debug, PartialEq)]
pub struct DeleteSession {
    /// The log.
    pub log: LogRef,
    /// The name of the session in that log.
    pub name: String,
}

impl Change for DeleteSession {
    type Answer = ();

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        self.log.check().and(check_name("session", &self.name))
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        let log = apply.existing_log(&self.log)?.id;
        let Some(found) = apply.view().get(log, &self.name)? else {
            return session::not_found(&self.log.name, &self.name);
        };
        session::end(apply, log, &self.name, &found);
        Ok(())
    }
}

/// Stands in for an append that its own node refuses. The refusal goes through the log, because the appends
/// behind it need its seq_no to be used, and because an earlier try may have passed on another node.
#[derive(Clone, Debug, PartialEq)]
pub struct RefuseAppend {
    /// The log.
    pub log: LogRef,
    /// The append's place in its session.
    pub step: SessionStep,
    /// Why its node refuses it.
    pub refusal: Refusal,
}

impl Change for RefuseAppend {
    type Answer = Appended;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        self.log.check().and(self.step.check())
    }

    fn apply(self, apply: &mut Apply) -> Result<Appended, Failure> {
        let (log, mut session) = (apply.existing_log(&self.log)?.id, SessionCache::default());
        let result =
            session.once(apply, log, &self.step, EventsHash::default(), |_| Err(self.refusal.clone().into()));
        session.flush(apply);
        match result {
            // A kept refusal has no words, and a retry brings them again.
            Err(failure) if failure.reason() == Some(self.refusal.reason) => Err(self.refusal.into()),
            other => other,
        }
    }
}
