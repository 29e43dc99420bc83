//! The rights that each command needs. The match is exhaustive, so a new command cannot be left open.

use super::Right::{Admin, Read, Write};
use super::{ALL_LOGS, Need};
use crate::fault::Fault;
use crate::machine::Command;
use crate::machine::dedup::DedupCommand;
use crate::machine::edges::EdgeCommand;
use crate::machine::groups::{GroupCommand, GroupKey};
use crate::machine::ingest::IngestCommand;
use crate::machine::logs::{self, Expect, LogCommand};
use crate::machine::retention::RetentionCommand;
use crate::machine::schemas::SchemaCommand;
use crate::machine::sessions::SessionCommand;
use crate::machine::snapshots::SnapshotCommand;
use crate::machine::tags::TagCommand;
use crate::machine::timers::TimerCommand;
use crate::store::View;

/// All that a caller must have been granted to give `command`. `view` names the logs that it gives by id.
pub fn needs(command: &Command, view: &View) -> Result<Vec<Need>, Fault> {
    let need = match command {
        Command::Append(append) => {
            let ack = append.ack.as_ref().map(|ack| consuming(&ack.group, view)).transpose()?;
            return Ok([Write.on(&append.log.name)].into_iter().chain(ack).collect());
        }
        Command::Log(command) => match command {
            LogCommand::Create(name) => Write.on(name),
            LogCommand::Archive(log) | LogCommand::Destroy(log) | LogCommand::Trim(log, _) => {
                Admin.on(&log.name)
            }
        },
        Command::Session(command) => match command {
            SessionCommand::Open(log, _) | SessionCommand::Refuse(log, ..) => Write.on(&log.name),
            SessionCommand::Delete(log, _) => Admin.on(&log.name),
        },
        Command::Tag(TagCommand::Add(log, ..) | TagCommand::Remove(log, ..))
        | Command::Snapshot(SnapshotCommand::Add { log, .. } | SnapshotCommand::Delete { log, .. })
        | Command::Timer(TimerCommand::Cancel(log, _)) => Write.on(&log.name),
        Command::Timer(TimerCommand::Schedule(schedule)) => Write.on(&schedule.log.name),
        Command::Group(command) => match command {
            GroupCommand::Create(group, ..)
                if group.log.expect == Expect::OrCreate && logs::lookup(view, &group.log).is_err() =>
            {
                Write.on(&group.log.name)
            }
            // Stock consumers create their group as they connect.
            GroupCommand::Create(group, ..) => Read.on(&group.log.name),
            GroupCommand::Update(group, _)
            | GroupCommand::Reset(group, _)
            | GroupCommand::Delete(group)
            | GroupCommand::Replay(group, ..) => Write.on(&group.log.name),
            GroupCommand::Join(group, ..)
            | GroupCommand::Report(group, _)
            | GroupCommand::Offer(group, _)
            | GroupCommand::Settle(group, _) => consuming(group, view)?,
            GroupCommand::Leave(_) => Admin.on(ALL_LOGS),
        },
        Command::Ingest(command) => match command {
            IngestCommand::OpenAgent { log, .. } => Write.on(&log.name),
            IngestCommand::OpenTopic(topic) => Write.on(topic),
            IngestCommand::Store(batch) => Write.on(&batch.log.name),
        },
        Command::Edge(command) => match command {
            EdgeCommand::Register(edge, _) => Write.on(format!("/{edge}/")),
            EdgeCommand::Reset(edge, _) | EdgeCommand::Delete(edge) => Admin.on(format!("/{edge}/")),
        },
        Command::Schema(command) => match command {
            SchemaCommand::Enforce(log, _) | SchemaCommand::Unenforce(log) => Admin.on(&log.name),
            SchemaCommand::Add(_)
            | SchemaCommand::Delete(_)
            | SchemaCommand::DeleteExactly(..)
            | SchemaCommand::Reject(_) => Admin.on(ALL_LOGS),
        },
        Command::Dedup(command) => match command {
            DedupCommand::CreateLog(name, _) => Admin.on(name),
            DedupCommand::SetPolicy(log, _) => Admin.on(&log.name),
            DedupCommand::Offer(offer) => Write.on(&offer.log.name),
        },
        Command::Retention(RetentionCommand::Set(log, _)) => Admin.on(&log.name),
        Command::Token(_) | Command::Announce(_) | Command::Checkpoint => Admin.on(ALL_LOGS),
    };
    Ok(vec![need])
}

/// A log that `view` does not know could be anyone's.
fn consuming(group: &GroupKey, view: &View) -> Result<Need, Fault> {
    Ok(Read.on(logs::lookup_id(view, group.log.log)?.map_or_else(|| ALL_LOGS.to_owned(), |log| log.name)))
}
