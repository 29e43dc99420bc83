//! Which subject a log enforces, and whether a command's events were validated against it as it is now.

use bincode::{Decode, Encode};

use super::subjects::{self, Subject};
use crate::failure::{Failure, Reason, Refusal};
use crate::fault::Fault;
use crate::machine::logs::{self, LogRef};
use crate::machine::sessions::{self, SessionCommand, SessionStep};
use crate::machine::{Apply, Outcome};
use crate::model::LogId;
use crate::planted::{self, Bug};
use crate::store::{Row, Table, View};

/// Which schema a command's events were validated against, by the node that took it. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Validated(pub(super) u64);

/// What a node made of events that are stored together. Even a refusal goes through the log, because that
/// node may not have seen the subject's latest version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Verdict {
    pub(super) validated: Validated,
    pub(super) refusal: Option<Refusal>,
}

impl Verdict {
    /// Passes if the events fit what `log` enforces now.
    pub(in crate::machine) fn check(self, apply: &Apply, log: LogId) -> Result<(), Failure> {
        check_current(apply, log, self.validated)?;
        self.refusal.map_or(Ok(()), |refusal| Err(refusal.into()))
    }
}

/// An append that has been found not to fit, without its events. In a session it uses the append's seq_no.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Rejection {
    pub(super) log: LogRef,
    pub(super) step: Option<SessionStep>,
    pub(super) validated: Validated,
    pub(super) refusal: Refusal,
}

/// The name of the subject that a log enforces, filed in the log's scope.
#[derive(Encode, Decode)]
struct Enforces(String);

impl Row for Enforces {
    const TABLE: Table = Table::schemas(3);
    type Key = ();
}

/// The same fact, filed by subject. That of a destroyed log stays until its subject goes.
#[derive(Encode, Decode)]
struct Enforcer;

impl Row for Enforcer {
    const TABLE: Table = Table::schemas(4);
    type Key = (u64, LogId);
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
    log: LogId,
    validated: Validated,
) -> Result<(), Failure> {
    let revision = enforced_by(apply.view(), log)?.map_or(0, |(_, subject)| subject.revision);
    if revision == validated.0 || planted::is_on(Bug::OutdatedValidationCounts) { Ok(()) } else { outdated() }
}

fn outdated<T>() -> Result<T, Failure> {
    tracing::debug!(rare = "validation_outdated");
    Reason::Unavailable.refuse("the log's schema changed while the events were validated; try again")
}

pub(super) fn reject(apply: &mut Apply, rejection: Rejection) -> Result<Outcome, Failure> {
    let Rejection { log, step, validated, refusal } = rejection;
    apply.log_for_write(&log)?.map_or_else(outdated, |log| check_current(apply, log.id, validated))?;
    match step {
        Some(step) => sessions::apply(apply, SessionCommand::Refuse(log, step, refusal)),
        None => Err(refusal.into()),
    }
}

pub(super) fn enforce(apply: &mut Apply, log: &LogRef, name: String) -> Result<(), Failure> {
    let subject = subjects::existing(apply.view(), &name)?;
    let log = apply.log_or_create(log)?.id;
    lift(apply, log)?;
    apply.store().put(log, &(), &Enforces(name));
    apply.store().put(LogId::CLUSTER, &(subject.id, log), &Enforcer);
    Ok(())
}

pub(super) fn lift(apply: &mut Apply, log: LogId) -> Result<(), Fault> {
    if let Some((_, subject)) = enforced_by(apply.view(), log)? {
        apply.store().delete::<Enforcer>(LogId::CLUSTER, &(subject.id, log));
        apply.store().delete::<Enforces>(log, &());
    }
    Ok(())
}

/// Readies a subject for deletion, which must not quietly switch off a log's validation.
pub(super) fn release(apply: &mut Apply, name: &str, subject: u64) -> Result<(), Failure> {
    if let Some(log) = enforcers(apply.view(), subject, 1)?.first() {
        return Reason::FailedPrecondition
            .refuse(format!("the log {log:?} enforces the subject {name:?}; unenforce it first"));
    }
    for destroyed in enforcer_ids(apply.view(), subject).collect::<Result<Vec<_>, _>>()? {
        apply.store().delete::<Enforcer>(LogId::CLUSTER, &(subject, destroyed));
    }
    Ok(())
}
