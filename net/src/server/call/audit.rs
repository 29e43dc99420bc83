//! The log line for each change to logs, groups, tokens, schemas, edges and members, and who asked for it.
//!
//! The node that takes the call writes it, once the outcome is known or can no longer be learned. A refused
//! call has changed nothing, and gets no line. Events, tags, timers and new snapshots are data, and get none.
//! Every value is a field, which both log formats quote, so no name can forge a line.

use quorlog_core::erasure::Purging;
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::groups::{GroupRef, Update};
use quorlog_core::logs::{self, Expect, LogRef};
use quorlog_core::model::Position;
use quorlog_core::node::Order;
use quorlog_core::tokens::Access;
use quorlog_core::{Command, Outcome};

use super::Call;

/// Longer than any valid name. A value is cut here, as it is logged before anything has checked it.
const VALUE_BYTES: usize = 2048;

/// What a call is to change.
#[derive(Default)]
struct Change {
    action: &'static str,
    log: Option<String>,
    /// The group, token, subject, session, edge or member.
    name: Option<String>,
    detail: Option<String>,
}

impl Change {
    fn of_log(action: &'static str, log: &str) -> Self {
        Self { action, log: Some(cut(log)), ..Self::default() }
    }

    fn named(action: &'static str, name: &str) -> Self {
        Self { action, name: Some(cut(name)), ..Self::default() }
    }

    fn in_log(action: &'static str, log: &LogRef, name: &str) -> Self {
        Self { log: Some(cut(&log.name)), ..Self::named(action, name) }
    }

    fn of_group(action: &'static str, group: &GroupRef) -> Self {
        Self::in_log(action, &group.log, &group.name)
    }

    fn with(self, detail: String) -> Self {
        Self { detail: Some(cut(&detail)), ..self }
    }

    /// The match is exhaustive, so that a new command cannot go unlogged by oversight.
    fn of(command: &Command) -> Option<Self> {
        Some(match command {
            Command::CreateLog(it) => Self::of_log("create log", &it.name),
            Command::CreateDedupLog(it) => {
                Self::of_log("create log", &it.name).with(format!("dedup {:?}", it.policy))
            }
            Command::ArchiveLog(it) => Self::of_log("archive log", &it.log.name),
            Command::DestroyLog(it) => Self::of_log("destroy log", &it.log.name),
            Command::TrimLog(it) => {
                Self::of_log("trim log", &it.log.name).with(format!("below {}", it.below))
            }
            Command::CreateTrimmedLog(it) => {
                Self::of_log("create log", &it.name).with(format!("from {}", it.first))
            }
            Command::EraseEvents(it) => Self::of_log("erase events", it.log()).with(it.describe()),
            Command::PurgeLog(it) => Self::of_log("purge log", &it.name),
            Command::DeclareTrimmed(it) => {
                Self::of_log("declare trimmed events", &it.log.name).with(format!("{:?}", it.trimmed))
            }
            Command::SetRetention(it) => {
                Self::of_log("set retention", &it.log.name).with(format!("{:?}", it.retention))
            }
            Command::SetDedupPolicy(it) => {
                Self::of_log("set dedup policy", &it.log.name).with(format!("{:?}", it.policy))
            }
            Command::DeleteSession(it) => Self::in_log("delete session", &it.log, &it.name),
            Command::DeleteSnapshots(it) => {
                Self::in_log("delete snapshots", &it.log, &String::from_utf8_lossy(&it.key))
                    .with(format!("below {}", it.below))
            }
            Command::CreateGroup(it) => {
                Self::of_group("create group", &it.group).with(format!("from {:?}", it.start))
            }
            Command::UpdateGroup(it) => {
                // A door's own settings are bytes that only it can read.
                let update = Update { door: None, ..it.update.clone() };
                Self::of_group("update group", &it.group).with(format!("{update:?}"))
            }
            Command::ResetGroup(it) => {
                Self::of_group("reset group", &it.group).with(format!("to {:?}", it.start))
            }
            Command::DeleteGroup(it) => Self::of_group("delete group", &it.group),
            Command::EvictMember(it) => {
                Self::of_group("evict consumer", &it.group).with(format!("member {}", it.member.0))
            }
            Command::ReplayParked(it) => Self::of_group("replay parked events", &it.group),
            Command::RegisterEdge(it) => Self::named("register edge", &it.edge),
            Command::ResetEdge(it) => Self::named("reset edge", &it.edge)
                .with(it.topic.clone().unwrap_or_else(|| "all topics".into())),
            Command::DeleteEdge(it) => Self::named("delete edge", &it.edge),
            Command::AddVersion(it) => Self::named("add schema", &it.subject),
            Command::DeleteSubject(it) => Self::named("delete schema", &it.subject),
            Command::DeleteSubjectExactly(it) => Self::named("delete schema", &it.subject),
            Command::EnforceSubject(it) => Self::in_log("enforce schema", &it.log, &it.subject),
            Command::UnenforceSubject(it) => Self::of_log("unenforce schema", &it.log.name),
            Command::CreateToken(it) => {
                let grants = it.grants.iter().map(|grant| format!("{:?} {}", grant.right, grant.logs()));
                Self::named("create token", &it.name).with(grants.collect::<Vec<_>>().join(", "))
            }
            Command::RevokeToken(it) => Self::named("revoke token", &it.name),
            // It stands in for a `CreateGroup` only after that has been described.
            Command::CreateOwnGroup(_)
            | Command::Append(_)
            | Command::AppendUnique(_)
            | Command::RefuseAppend(_)
            | Command::RejectAppend(_)
            | Command::OpenSession(_)
            | Command::OpenAgent(_)
            | Command::OpenTopic(_)
            | Command::StoreRecords(_)
            | Command::AddTags(_)
            | Command::RemoveTags(_)
            | Command::AddSnapshot(_)
            | Command::ScheduleTimer(_)
            | Command::CancelTimer(_)
            | Command::CreateTimer(_)
            | Command::JoinGroup(_)
            | Command::LeaveGroup(_)
            | Command::ReportLanes(_)
            | Command::ReportStall(_)
            | Command::EnqueueEvents(_)
            | Command::SettleEvents(_)
            | Command::Announce(_)
            | Command::RecordObject(_)
            | Command::BeginSweep(_)
            | Command::EndSweep(_)
            | Command::TakeCheckpoint(_) => return None,
        })
    }
}

fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(VALUE_BYTES)].to_owned()
}

/// The log that `command` creates if it is missing, as one that has no line of its own does in passing.
fn may_create(command: &Command) -> Option<&str> {
    let log = match command {
        Command::OpenTopic(it) => return Some(&it.topic),
        Command::Append(it) => &it.log,
        Command::OpenSession(it) => &it.log,
        Command::OpenAgent(it) => &it.log,
        Command::AddSnapshot(it) => &it.log,
        Command::ScheduleTimer(it) => &it.log,
        Command::CreateTimer(it) => &it.log,
        _ => return None,
    };
    (log.expect == Expect::OrCreate).then_some(&log.name)
}

/// A change on its way. It is logged when this is dropped, since a caller that hangs up withdraws nothing.
pub(super) struct Audit {
    change: Option<Change>,
    caller: &'static str,
    token: Option<String>,
    outcome: &'static str,
}

impl Call {
    pub(super) fn audit(&self, command: &Command) -> Option<Audit> {
        let creation = || {
            let log = LogRef::existing(may_create(command)?);
            let is_missing = match logs::lookup(&self.handle().latest().ok()?, &log) {
                Ok(found) => found.is_none(),
                Err(failure) => matches!(failure.reason(), Some(Reason::NotFound(_))),
            };
            is_missing.then(|| Change::of_log("create log", &log.name).with("by its first write".into()))
        };
        self.attribute(Change::of(command).or_else(creation)?)
    }

    pub(super) fn audit_order(&self, order: &Order) -> Option<Audit> {
        self.attribute(match order {
            Order::Remove(name) => Change::named("remove member", name),
            Order::Transfer(name) => Change::named("transfer leadership", name),
        })
    }

    /// The token's name is found first, as the change may revoke it. `None` if the caller will be refused.
    fn attribute(&self, change: Change) -> Option<Audit> {
        let (caller, token) = match self.access().ok()? {
            Access::Granted(token) => ("token", Some(token.name)),
            Access::Unlimited if self.handle().config().root_token.is_some() => ("root", None),
            Access::Unlimited => ("anonymous", None),
        };
        Some(Audit { change: Some(change), caller, token, outcome: "unknown" })
    }
}

impl Audit {
    pub(super) fn conclude(mut self, result: Result<&Outcome, &Failure>) {
        match result {
            Err(Failure::Unknown(_)) => {}
            Err(_) => self.change = None,
            Ok(Outcome::Version(version)) if !version.is_new => self.change = None,
            Ok(Outcome::Purging(Purging::Unfinished)) => self.change = None,
            // Another write has created the log.
            Ok(Outcome::Appended(appended)) if appended.first != Position(0) => self.change = None,
            Ok(_) => self.outcome = "done",
        }
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        let Self { change: Some(Change { action, log, name, detail }), caller, token, outcome } = &*self
        else {
            return;
        };
        let [log, name, detail, token] = [log, name, detail, token].map(Option::as_deref);
        tracing::info!(action, log, name, detail, caller, token, outcome, "audit");
    }
}
