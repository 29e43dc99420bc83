//! The rights that each command needs. The match is exhaustive, so a new command cannot be left open.

use quorlog_model::tokens::Right::{Admin, Read, Write};

use super::command::Command;
use crate::failure::Failure;
use crate::fault::Fault;
use crate::machine::append::Append;
use crate::machine::dedup::{AppendUnique, CreateDedupLog, SetDedupPolicy};
use crate::machine::edges::{DeleteEdge, RegisterEdge, ResetEdge};
use crate::machine::erasure::{EraseEvents, PurgeLog};
use crate::machine::groups::commands::{
    CreateGroup, DeleteGroup, EnqueueEvents, EvictMember, JoinGroup, ReplayParked, ReportLanes, ReportStall,
    ResetGroup, SettleEvents, UpdateGroup,
};
use crate::machine::groups::creator::{CreateOwnGroup, consuming, reading};
use crate::machine::groups::group::GroupRef;
use crate::machine::history::DeclareTrimmed;
use crate::machine::ingest::{OpenAgent, OpenTopic, StoreRecords};
use crate::machine::logs::{self, ArchiveLog, CreateLog, CreateTrimmedLog, Expect};
use crate::machine::removal::{DestroyLog, TrimLog};
use crate::machine::retention::SetRetention;
use crate::machine::schemas::enforcement::{EnforceSubject, RejectAppend, UnenforceSubject};
use crate::machine::sessions::commands::{DeleteSession, OpenSession, RefuseAppend};
use crate::machine::snapshots::{AddSnapshot, DeleteSnapshots};
use crate::machine::tags::{AddTags, RemoveTags};
use crate::machine::timers::{CancelTimer, CreateTimer, ScheduleTimer};
use crate::machine::tokens::{ALL_LOGS, Access, Need, SecretHash};
use crate::store::View;

/// All that a caller must have been granted to give `command`. `view` names the logs that it gives by id.
pub fn needs(command: &Command, view: &View) -> Result<Vec<Need>, Fault> {
    let need = match command {
        Command::Append(append) => return appending(append, view),
        Command::OpenSession(OpenSession { log, .. })
        | Command::RefuseAppend(RefuseAppend { log, .. })
        | Command::RejectAppend(RejectAppend { log, .. })
        | Command::AddTags(AddTags { log, .. })
        | Command::RemoveTags(RemoveTags { log, .. })
        | Command::AddSnapshot(AddSnapshot { log, .. })
        | Command::DeleteSnapshots(DeleteSnapshots { log, .. })
        | Command::ScheduleTimer(ScheduleTimer { log, .. })
        | Command::CancelTimer(CancelTimer { log, .. })
        | Command::CreateTimer(CreateTimer { log, .. })
        | Command::AppendUnique(AppendUnique { log, .. })
        | Command::OpenAgent(OpenAgent { log, .. })
        | Command::StoreRecords(StoreRecords { log, .. }) => Need::to(Write, &log.name),
        Command::ArchiveLog(ArchiveLog { log, .. })
        | Command::DestroyLog(DestroyLog { log, .. })
        | Command::TrimLog(TrimLog { log, .. })
        | Command::EraseEvents(EraseEvents { log, .. })
        | Command::DeclareTrimmed(DeclareTrimmed { log, .. })
        | Command::SetRetention(SetRetention { log, .. })
        | Command::DeleteSession(DeleteSession { log, .. })
        | Command::SetDedupPolicy(SetDedupPolicy { log, .. })
        | Command::EnforceSubject(EnforceSubject { log, .. })
        | Command::UnenforceSubject(UnenforceSubject { log, .. }) => Need::to(Admin, &log.name),
        Command::CreateLog(CreateLog { name }) | Command::OpenTopic(OpenTopic { topic: name }) => {
            Need::to(Write, name)
        }
        Command::CreateDedupLog(CreateDedupLog { name, .. })
        | Command::CreateTrimmedLog(CreateTrimmedLog { name, .. })
        | Command::PurgeLog(PurgeLog { name }) => Need::to(Admin, name),
        Command::CreateGroup(CreateGroup { group, .. })
        | Command::CreateOwnGroup(CreateOwnGroup { create: CreateGroup { group, .. }, .. }) => {
            creating(group, view)?
        }
        Command::UpdateGroup(UpdateGroup { group, .. })
        | Command::ResetGroup(ResetGroup { group, .. })
        | Command::DeleteGroup(DeleteGroup { group, .. })
        | Command::EvictMember(EvictMember { group, .. })
        | Command::ReplayParked(ReplayParked { group, .. }) => Need::to(Write, &group.log.name),
        Command::JoinGroup(JoinGroup { group, .. }) => consuming(group, view)?,
        // Only a member's cursor gives these. Its token was judged as it joined, and grants never change.
        Command::ReportLanes(ReportLanes { group, .. })
        | Command::ReportStall(ReportStall { group, .. })
        | Command::EnqueueEvents(EnqueueEvents { group, .. })
        | Command::SettleEvents(SettleEvents { group, .. }) => reading(group, view)?,
        Command::RegisterEdge(RegisterEdge { edge, .. }) => Need::to(Write, format!("/{edge}/")),
        Command::ResetEdge(ResetEdge { edge, .. }) | Command::DeleteEdge(DeleteEdge { edge }) => {
            Need::to(Admin, format!("/{edge}/"))
        }
        Command::LeaveGroup(_)
        | Command::AddVersion(_)
        | Command::DeleteSubject(_)
        | Command::DeleteSubjectExactly(_)
        | Command::CreateToken(_)
        | Command::RevokeToken(_)
        | Command::Announce(_)
        | Command::RecordObject(_)
        | Command::BeginSweep(_)
        | Command::EndSweep(_)
        | Command::TakeCheckpoint(_) => Need::to(Admin, ALL_LOGS),
    };
    Ok(vec![need])
}

/// `command` as it is proposed for a caller with this `access`, which has shown `secret`.
///
/// A group that the caller could not consume in by its grants becomes its own. No token of format 1 lacks such a
/// grant, so a cluster of that version is never asked to record a creator.
pub fn on_behalf(command: Command, access: &Access, secret: SecretHash) -> Command {
    match command {
        Command::CreateGroup(create) if !access.names_group(&create.group.log.name, &create.group.name) => {
            CreateOwnGroup { create, creator: secret }.into()
        }
        other => other,
    }
}

pub(super) fn appending(append: &Append, view: &View) -> Result<Vec<Need>, Fault> {
    let ack = append.ack.as_ref().map(|ack| consuming(&ack.group, view)).transpose()?;
    Ok([Need::to(Write, &append.log.name)].into_iter().chain(ack).collect())
}

/// Stock consumers create their group as they connect, so reading is enough unless that makes the log too.
fn creating(group: &GroupRef, view: &View) -> Result<Need, Fault> {
    let right = match logs::lookup(view, &group.log) {
        Err(Failure::Fault(fault)) => return Err(fault),
        Err(_) if group.log.expect == Expect::OrCreate => Write,
        _ => Read,
    };
    Ok(Need::to(right, &group.log.name))
}
