//! The rights that each command needs. The match is exhaustive, so a new command cannot be left open.

use quorlog_model::groups::GroupKey;
use quorlog_model::tokens::Right::{Admin, Read, Write};

use super::command::Command;
use crate::fault::Fault;
use crate::machine::dedup::{AppendUnique, CreateDedupLog, SetDedupPolicy};
use crate::machine::edges::{DeleteEdge, RegisterEdge, ResetEdge};
use crate::machine::groups::commands::{
    CreateGroup, DeleteGroup, EnqueueEvents, EvictMember, JoinGroup, ReplayParked, ReportLanes, ReportStall,
    ResetGroup, SettleEvents, UpdateGroup,
};
use crate::machine::ingest::{OpenAgent, OpenTopic, StoreRecords};
use crate::machine::logs::{self, ArchiveLog, CreateLog, Expect};
use crate::machine::removal::{DestroyLog, TrimLog};
use crate::machine::retention::SetRetention;
use crate::machine::schemas::enforcement::{EnforceSubject, RejectAppend, UnenforceSubject};
use crate::machine::sessions::commands::{DeleteSession, OpenSession, RefuseAppend};
use crate::machine::snapshots::{AddSnapshot, DeleteSnapshots};
use crate::machine::tags::{AddTags, RemoveTags};
use crate::machine::timers::{CancelTimer, ScheduleTimer};
use crate::machine::tokens::{ALL_LOGS, Need};
use crate::store::View;

/// All that a caller must have been granted to give `command`. `view` names the logs that it gives by id.
pub fn needs(command: &Command, view: &View) -> Result<Vec<Need>, Fault> {
    let need = match command {
        Command::Append(append) => {
            let ack = append.ack.as_ref().map(|ack| consuming(&ack.group, view)).transpose()?;
            return Ok([Need::to(Write, &append.log.name)].into_iter().chain(ack).collect());
        }
        Command::OpenSession(OpenSession { log, .. })
        | Command::RefuseAppend(RefuseAppend { log, .. })
        | Command::RejectAppend(RejectAppend { log, .. })
        | Command::AddTags(AddTags { log, .. })
        | Command::RemoveTags(RemoveTags { log, .. })
        | Command::AddSnapshot(AddSnapshot { log, .. })
        | Command::DeleteSnapshots(DeleteSnapshots { log, .. })
        | Command::ScheduleTimer(ScheduleTimer { log, .. })
        | Command::CancelTimer(CancelTimer { log, .. })
        | Command::AppendUnique(AppendUnique { log, .. })
        | Command::OpenAgent(OpenAgent { log, .. })
        | Command::StoreRecords(StoreRecords { log, .. }) => Need::to(Write, &log.name),
        Command::ArchiveLog(ArchiveLog { log, .. })
        | Command::DestroyLog(DestroyLog { log, .. })
        | Command::TrimLog(TrimLog { log, .. })
        | Command::SetRetention(SetRetention { log, .. })
        | Command::DeleteSession(DeleteSession { log, .. })
        | Command::SetDedupPolicy(SetDedupPolicy { log, .. })
        | Command::EnforceSubject(EnforceSubject { log, .. })
        | Command::UnenforceSubject(UnenforceSubject { log, .. }) => Need::to(Admin, &log.name),
        Command::CreateLog(CreateLog { name }) | Command::OpenTopic(OpenTopic { topic: name }) => {
            Need::to(Write, name)
        }
        Command::CreateDedupLog(CreateDedupLog { name, .. }) => Need::to(Admin, name),
        Command::CreateGroup(CreateGroup { group, .. })
            if group.log.expect == Expect::OrCreate && logs::lookup(view, &group.log).is_err() =>
        {
            Need::to(Write, &group.log.name)
        }
        // Stock consumers create their group as they connect.
        Command::CreateGroup(CreateGroup { group, .. }) => Need::to(Read, &group.log.name),
        Command::UpdateGroup(UpdateGroup { group, .. })
        | Command::ResetGroup(ResetGroup { group, .. })
        | Command::DeleteGroup(DeleteGroup { group, .. })
        | Command::EvictMember(EvictMember { group, .. })
        | Command::ReplayParked(ReplayParked { group, .. }) => Need::to(Write, &group.log.name),
        Command::JoinGroup(JoinGroup { group, .. })
        | Command::ReportLanes(ReportLanes { group, .. })
        | Command::ReportStall(ReportStall { group, .. })
        | Command::EnqueueEvents(EnqueueEvents { group, .. })
        | Command::SettleEvents(SettleEvents { group, .. }) => consuming(group, view)?,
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
        | Command::TakeCheckpoint(_) => Need::to(Admin, ALL_LOGS),
    };
    Ok(vec![need])
}

/// A log that `view` does not know could be anyone's.
fn consuming(group: &GroupKey, view: &View) -> Result<Need, Fault> {
    Ok(Need::to(
        Read,
        logs::lookup_id(view, group.log.log)?.map_or_else(|| ALL_LOGS.to_owned(), |log| log.name),
    ))
}
