//! The catalog: which logs exist, and what their names mean.

use std::ops::Bound;

use quorlog_model::logs::{Retention, TrimmedEvents};

use super::state::apply::{Apply, Change};
use super::state::membership;
use super::state::signal::Signal;
use crate::failure::{Failure, Reason, Refusal, Thing};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::{ClusterId, LogId, LogUid, Position, Timestamp};
use crate::store::{Row, Table, View};

/// The log that reads as empty until its first write creates it.
pub const DEFAULT_LOG: &str = "default";

/// The longest name of a log, a session or anything else that users name.
pub const NAME_BYTES: usize = 512;

/// How a request names a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogRef {
    /// The log's name.
    pub name: String,
    /// Which log the name may mean.
    pub expect: Expect,
}

/// What a request expects of a log's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    /// Any log of that name. Only [`DEFAULT_LOG`] may be missing.
    Existing,
    /// As `Existing`, but a write creates a missing log.
    OrCreate,
    /// Exactly this log.
    Exactly(LogUid),
}

impl LogRef {
    /// Any log of this name.
    pub fn existing(name: impl Into<String>) -> Self {
        Self { name: name.into(), expect: Expect::Existing }
    }

    /// Any log of this name, which a write creates if need be.
    pub fn or_create(name: impl Into<String>) -> Self {
        Self { name: name.into(), expect: Expect::OrCreate }
    }

    /// The log `uid`, as long as it has this name.
    pub fn exactly(name: impl Into<String>, uid: LogUid) -> Self {
        Self { name: name.into(), expect: Expect::Exactly(uid) }
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        check_name("log", &self.name)
    }

    pub(crate) fn not_found<T>(&self) -> Result<T, Failure> {
        Reason::NotFound(Thing::Log).refuse(format!("there is no log named {:?}", self.name))
    }
}

/// Checks the name of a `what`.
pub fn check_name(what: &str, name: &str) -> Result<(), Refusal> {
    if name.is_empty() || name.len() > NAME_BYTES {
        let length = name.len();
        return Reason::Invalid
            .refuse(format!("a {what} name has 1 to {NAME_BYTES} bytes, and this has {length}"));
    }
    if name.chars().any(char::is_control) {
        return Reason::Invalid.refuse(format!("the {what} name {name:?} has a control character"));
    }
    Ok(())
}

/// A log's entry in the catalog, filed under its name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Log {
    pub id: LogId,
    pub archived: bool,
    pub created: Timestamp,
    pub retention: Retention,
    pub trimmed: TrimmedEvents,
    /// Whether it has judged a condition.
    pub has_judged: bool,
    /// Until this is set, no append looks for a schema that it enforces.
    pub may_enforce: bool,
}

impl Row for Log {
    const TABLE: Table = Table::logs(0);
    type Key = String;
}

/// A log's name, filed in its own scope.
pub(crate) struct Name(pub String);

impl Row for Name {
    const TABLE: Table = Table::logs(1);
    type Key = ();
}

#[derive(Default)]
pub(crate) struct LogCount(pub u64);

impl Row for LogCount {
    const TABLE: Table = Table::logs(2);
    type Key = ();
}

/// A log at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogInfo {
    /// Its name.
    pub name: String,
    /// Its id.
    pub uid: LogUid,
    /// The oldest position kept.
    pub tail: Position,
    /// The next position to be written.
    pub head: Position,
    /// The size of the events kept, before compression.
    pub bytes: u64,
    /// Whether it is read-only.
    pub archived: bool,
    /// Log time at its creation.
    pub created: Timestamp,
    /// Which events it keeps.
    pub retention: Retention,
    /// Whether the events below the tail count for decisions.
    pub trimmed: TrimmedEvents,
}

/// The log that `log` means, or `None` if the name is free and no particular log was expected.
fn find(view: &View, cluster: ClusterId, log: &LogRef) -> Result<Option<Log>, Failure> {
    let found = view.get::<Log>(LogId::CLUSTER, &log.name)?;
    found.map(|found| view.require_span(found.id)).transpose()?;

    match log.expect {
        Expect::Exactly(uid) if uid.cluster != cluster => Reason::LogReplaced.refuse(format!(
            "the id of log {:?} is from another cluster, or from before a restore; its positions mean nothing here",
            log.name
        )),
        Expect::Exactly(uid) if found.is_none_or(|found| found.id != uid.log) => Reason::LogReplaced
            .refuse(format!("the log {:?} has been destroyed; its positions mean nothing now", log.name)),
        _ => Ok(found),
    }
}

fn describe(view: &View, cluster: ClusterId, name: String, log: Log) -> Result<LogInfo, Fault> {
    let span = view.require_span(log.id)?;
    let (uid, Log { archived, created, retention, trimmed, .. }) = (LogUid { cluster, log: log.id }, log);
    Ok(LogInfo {
        name,
        uid,
        tail: span.tail,
        head: span.head,
        bytes: span.bytes,
        archived,
        created,
        retention,
        trimmed,
    })
}

/// The log to read. `None` is [`DEFAULT_LOG`] before its first write; any other missing log is refused.
pub fn lookup(view: &View, log: &LogRef) -> Result<Option<LogInfo>, Failure> {
    log.check()?;
    let cluster = membership::cluster_id(view)?;
    match find(view, cluster, log)? {
        Some(found) => Ok(Some(describe(view, cluster, log.name.clone(), found)?)),
        None if log.name == DEFAULT_LOG => Ok(None),
        None => log.not_found(),
    }
}

/// The log with this number, unless it has been destroyed.
pub fn lookup_id(view: &View, id: LogId) -> Result<Option<LogInfo>, Fault> {
    let Some(Name(name)) = view.get(id, &())? else { return Ok(None) };
    let Some(log) = view.get::<Log>(LogId::CLUSTER, &name)?.filter(|log| log.id == id) else {
        return Ok(None);
    };
    describe(view, membership::cluster_id(view)?, name, log).map(Some)
}

/// Up to `most` logs whose names start with `prefix` and sort after `after`, in order.
pub fn list(view: &View, prefix: &str, after: &str, most: usize) -> Result<Vec<LogInfo>, Fault> {
    let cluster = membership::cluster_id(view)?;
    let start =
        if after < prefix { Bound::Included(prefix.to_owned()) } else { Bound::Excluded(after.to_owned()) };
    view.scan::<Log>(LogId::CLUSTER, (start, Bound::Unbounded))
        .take_while(|row| row.as_ref().map_or(true, |(name, _)| name.starts_with(prefix)))
        .take(most)
        .map(|row| row.and_then(|(name, log)| describe(view, cluster, name, log)))
        .collect()
}

impl Apply<'_> {
    /// The log that `log` means, which must exist.
    pub(crate) fn existing_log(&self, log: &LogRef) -> Result<Log, Failure> {
        find(self.view(), self.cluster(), log)?.map_or_else(|| log.not_found(), Ok)
    }

    /// The log that a write goes to. `None` means that the write may create it, with [`Apply::create_log`].
    pub(crate) fn log_for_write(&self, log: &LogRef) -> Result<Option<Log>, Failure> {
        match find(self.view(), self.cluster(), log)? {
            None if log.expect == Expect::Existing && log.name != DEFAULT_LOG => log.not_found(),
            found => Ok(found),
        }
    }

    /// The log that `log` means, created if it is missing and may be. Nothing may be refused after this.
    pub(crate) fn log_or_create(&mut self, log: &LogRef) -> Result<Log, Failure> {
        self.log_for_write(log)?.map_or_else(|| self.create_log(&log.name), Ok)
    }

    /// Makes a log under a name that is free.
    pub(crate) fn create_log(&mut self, name: &String) -> Result<Log, Failure> {
        let LogCount(count) = self.view().get(LogId::CLUSTER, &())?.unwrap_or_default();
        if count >= self.rules.logs {
            return Reason::LimitExceeded.refuse(format!(
                "cannot create {name:?}: the cluster has {count} logs, which is the limit max-logs"
            ));
        }
        let log = Log {
            id: LogId(self.fresh_id()),
            archived: false,
            created: self.now(),
            retention: Retention::default(),
            trimmed: TrimmedEvents::Undeclared,
            has_judged: false,
            may_enforce: false,
        };
        self.store().create_log(log.id);
        self.store().put(LogId::CLUSTER, name, &log);
        self.store().put(log.id, &(), &Name(name.clone()));
        self.store().put(LogId::CLUSTER, &(), &LogCount(count + 1));
        self.signal(Signal::catalog(name));
        Ok(log)
    }
}

impl Log {
    pub(crate) fn check_writable(&self, name: &str) -> Result<(), Refusal> {
        if self.archived {
            return Reason::ReadOnly
                .refuse(format!("the log {name:?} is archived, and takes no more writes"));
        }
        Ok(())
    }
}

/// Tells readers that a log's entry has changed, and gives the answer that describes it.
pub(super) fn changed(apply: &mut Apply, name: String, log: Log) -> Result<LogInfo, Failure> {
    apply.signal(Signal::catalog(&name));
    Ok(describe(apply.view(), apply.cluster(), name, log)?)
}

/// Makes an empty log.
#[derive(Clone, Debug, PartialEq)]
pub struct CreateLog {
    /// It must be free.
    pub name: String,
}

impl Change for CreateLog {
    type Answer = LogInfo;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        check_name("log", &self.name)
    }

    fn apply(self, apply: &mut Apply) -> Result<LogInfo, Failure> {
        let Self { name } = self;
        if apply.view().get::<Log>(LogId::CLUSTER, &name)?.is_some() {
            return Reason::AlreadyExists.refuse(format!("there is already a log named {name:?}"));
        }
        let log = apply.create_log(&name)?;
        changed(apply, name, log)
    }
}

/// Makes an empty log whose first event will be at a given position, as if all before that had been trimmed. A copy
/// of a trimmed log keeps its positions by it.
#[derive(Clone, Debug, PartialEq)]
pub struct CreateTrimmedLog {
    /// It must be free.
    pub name: String,
    /// Its tail, and its head.
    pub first: Position,
}

impl Change for CreateTrimmedLog {
    type Answer = LogInfo;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        // Some doors have signed positions, and the log needs room to grow.
        const MOST: u64 = 1 << 62;
        if self.first.0 > MOST {
            return Reason::Invalid
                .refuse(format!("a log's first position is at most {MOST}, and this is {}", self.first));
        }
        check_name("log", &self.name)
    }

    fn apply(self, apply: &mut Apply) -> Result<LogInfo, Failure> {
        let created = CreateLog { name: self.name }.apply(apply)?;
        apply.store().begin_log_at(created.uid.log, self.first);
        Ok(LogInfo { tail: self.first, head: self.first, ..created })
    }
}

/// Makes a log read-only.
#[derive(Clone, Debug, PartialEq)]
pub struct ArchiveLog {
    /// The log.
    pub log: LogRef,
}

impl Change for ArchiveLog {
    type Answer = LogInfo;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        self.log.check()
    }

    fn apply(self, apply: &mut Apply) -> Result<LogInfo, Failure> {
        let log = Log { archived: true, ..apply.existing_log(&self.log)? };
        apply.store().put(LogId::CLUSTER, &self.log.name, &log);
        changed(apply, self.log.name, log)
    }
}
