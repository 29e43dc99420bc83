//! Which subject a log enforces, and whether a command's events were validated against it as it is now.

use super::subjects::{self, Subject};
use crate::failure::{Failure, Reason, Refusal};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::machine::events::Appended;
use crate::machine::logs::{self, Log, LogRef, check_name};
use crate::machine::sessions::commands::RefuseAppend;
use crate::machine::sessions::session::SessionStep;
use crate::machine::state::apply::{Apply, Change};
use crate::model::LogId;
use crate::store::{Row, Table, View};

/// Which schema a command's events were validated against, by the node that took it. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Validated(pub(crate) u64);

/// What a node made of events that are stored together. Even a refusal goes through the log, because that
/// node may not have seen the subject's latest version.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub(crate) validated: Validated,
    pub(crate) refusal: Option<Refusal>,
}

impl Verdict {
    /// Passes if the events fit what `log` enforces now.
    pub(in crate::machine) fn check(self, apply: &Apply, log: Log) -> Result<(), Failure> {
        check_current(apply, log, self.validated)?;
        self.refusal.map_or(Ok(()), |refusal| Err(refusal.into()))
    }
}

/// An append that has been found not to fit, without its events. In a session it uses the append's seq_no.
#[derive(Clone, Debug, PartialEq)]
pub struct RejectAppend {
    pub(crate) log: LogRef,
    pub(crate) step: Option<SessionStep>,
    pub(crate) validated: Validated,
    pub(crate) refusal: Refusal,
}

/// The name of the subject that a log enforces, filed in the log's scope.
pub(crate) struct Enforces(pub String);

impl Row for Enforces {
    const TABLE: Table = Table::schemas(3);
    type Key = ();
}

/// The same fact, filed by subject. That of a destroyed log stays until its subject goes.
pub(crate) struct Enforcer;

impl Row for Enforcer {
    const TABLE: Table = Table::schemas(4);
    type Key = (u64, LogId);
}

impl Log {
    /// As [`enforced_by`], with no lookup for a log that has never enforced a subject.
    pub(crate) fn enforced(&self, view: &View) -> Result<Option<(String, Subject)>, Fault> {
        if self.may_enforce { enforced_by(view, self.id) } else { Ok(None) }
    }
}

/// The subject that `log` enforces, and its name.
pub fn enforced_by(view: &View, log: LogId) -> Result<Option<(String, Subject)>, Fault> {
    let Some(Enforces(name)) = view.get(log, &())? else { return Ok(None) };
    Ok(subjects::find(view, &name)?.map(|subject| (name, subject)))
}

/// The names of up to `most` logs that enforce the subject with this id, oldest log first.
pub fn enforcers(view: &View, subject: u64, most: usize) -> Result<Vec<String>, Fault> {
    let live = enforcer_ids(view, subject)
        .filter_map(|log| log.and_then(|log| logs::lookup_id(view, log)).transpose());
    live.take(most).map(|log| Ok(log?.name)).collect()
}

fn enforcer_ids(view: &View, subject: u64) -> impl Iterator<Item = Result<LogId, Fault>> {
    let rows = view.scan::<Enforcer>(LogId::CLUSTER, (subject, LogId(0))..(subject + 1, LogId(0)));
    rows.map(|row| row.map(|((_, log), _)| log))
}

/// Refuses, as unavailable, events that were not validated against what `log` enforces now.
pub(in crate::machine) fn check_current(
    apply: &Apply,
    log: Log,
    validated: Validated,
) -> Result<(), Failure> {
    let revision = log.enforced(apply.view())?.map_or(0, |(_, subject)| subject.revision);
    if revision == validated.0 { Ok(()) } else { outdated() }
}

fn outdated<T>() -> Result<T, Failure> {
    tracing::debug!(rare = "validation_outdated");
    Reason::Unavailable.refuse("the log's schema changed while the events were validated; try again")
}

impl Change for RejectAppend {
    type Answer = Appended;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        self.log.check()
    }

    fn apply(self, apply: &mut Apply) -> Result<Appended, Failure> {
        let Self { log, step, validated, refusal } = self;
        apply.log_for_write(&log)?.map_or_else(outdated, |log| check_current(apply, log, validated))?;
        match step {
            Some(step) => RefuseAppend { log, step, refusal }.apply(apply),
            None => Err(refusal.into()),
        }
    }
}

/// Makes a log take only events that fit a subject's latest version.
#[derive(Clone, Debug, PartialEq)]
pub struct EnforceSubject {
    /// The log.
    pub log: LogRef,
    /// The subject's name.
    pub subject: String,
}

impl Change for EnforceSubject {
    type Answer = ();

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        self.log.check().and(check_name("subject", &self.subject))
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        let subject = subjects::existing(apply.view(), &self.subject)?;
        let row = apply.log_or_create(&self.log)?;
        if !row.may_enforce {
            apply.store().put(LogId::CLUSTER, &self.log.name, &Log { may_enforce: true, ..row });
        }
        let log = row.id;
        lift(apply, log)?;
        apply.store().put(log, &(), &Enforces(self.subject));
        apply.store().put(LogId::CLUSTER, &(subject.id, log), &Enforcer);
        Ok(())
    }
}

/// Lets a log take any event again.
#[derive(Clone, Debug, PartialEq)]
pub struct UnenforceSubject {
    /// The log.
    pub log: LogRef,
}

impl Change for UnenforceSubject {
    type Answer = ();

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        self.log.check()
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        let log = apply.existing_log(&self.log)?.id;
        Ok(lift(apply, log)?)
    }
}

fn lift(apply: &mut Apply, log: LogId) -> Result<(), Fault> {
    if let Some((_, subject)) = enforced_by(apply.view(), log)? {
        apply.store().delete::<Enforcer>(LogId::CLUSTER, &(subject.id, log));
        apply.store().delete::<Enforces>(log, &());
    }
    Ok(())
}

/// Deletes a subject, unless a log enforces it: a deletion must not quietly switch off a log's validation.
#[derive(Clone, Debug, PartialEq)]
pub struct DeleteSubject {
    /// The subject's name.
    pub subject: String,
}

impl Change for DeleteSubject {
    type Answer = ();

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        check_name("subject", &self.subject)
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        let (name, subject) = (&self.subject, subjects::existing(apply.view(), &self.subject)?);
        if let Some(log) = enforcers(apply.view(), subject.id, 1)?.first() {
            return Reason::FailedPrecondition
                .refuse(format!("the log {log:?} enforces the subject {name:?}; unenforce it first"));
        }
        for destroyed in enforcer_ids(apply.view(), subject.id).collect::<Result<Vec<_>, _>>()? {
            apply.store().delete::<Enforcer>(LogId::CLUSTER, &(subject.id, destroyed));
        }
        subjects::delete(apply, name, subject)
    }
}

/// As [`DeleteSubject`], but it does nothing unless the subject has a given id, and so is safe to repeat.
#[derive(Clone, Debug, PartialEq)]
pub struct DeleteSubjectExactly {
    /// The subject's name.
    pub subject: String,
    /// See [`Subject::id`].
    pub id: u64,
}

impl Change for DeleteSubjectExactly {
    type Answer = ();

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        check_name("subject", &self.subject)
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        if subjects::find(apply.view(), &self.subject)?.is_some_and(|found| found.id == self.id) {
            DeleteSubject { subject: self.subject }.apply(apply)?;
        }
        Ok(())
    }
}
