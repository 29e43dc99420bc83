//! One of nearly every command, with the right that it needs and what it manages.

use quorlog_core::append::Append;
use quorlog_core::dedup::{AppendUnique, CreateDedupLog, Policy, SetDedupPolicy};
use quorlog_core::edges::{DeleteEdge, RegisterEdge, ResetEdge};
use quorlog_core::erasure::PurgeLog;
use quorlog_core::filters::LanePolicy;
use quorlog_core::groups::{
    CreateGroup, DeleteGroup, EvictMember, GroupRef, Kind, MemberId, Ordered, ReplayParked, ResetGroup,
    Settings, Start, Update, UpdateGroup,
};
use quorlog_core::ingest::{OpenAgent, OpenTopic};
use quorlog_core::logs::{
    ArchiveLog, CreateLog, CreateTrimmedLog, DeclareTrimmed, DestroyLog, LogRef, Retention, SetRetention,
    TrimLog, TrimmedEvents,
};
use quorlog_core::model::{Event, Position, Tag, Timestamp};
use quorlog_core::schemas::{
    AddVersion, DeleteSubject, DeleteSubjectExactly, EnforceSubject, SchemaType, UnenforceSubject,
};
use quorlog_core::sessions::{DeleteSession, OpenSession};
use quorlog_core::snapshots::{AddSnapshot, DeleteSnapshots, Snapshot};
use quorlog_core::tags::{AddTags, RemoveTags};
use quorlog_core::timers::{CancelTimer, CreateTimer, NewTimer, Offsets, PlannedTimer, ScheduleTimer};
use quorlog_core::tokens::Right::{self, Admin, Read, Write};
use quorlog_core::tokens::{CreateToken, Grant, RevokeToken, SecretHash};
use quorlog_core::{Command, TakeCheckpoint};

use super::trial::DAY_MS;
use crate::clock::START_MS;

/// What a management call changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Log,
    Session,
    Tags,
    Snapshots,
    Group,
    Timer,
    Edge,
    Subject,
    Token,
}

#[derive(Clone, Debug)]
pub(super) struct Sample {
    pub command: Command,
    pub right: Right,
    /// The name or the prefix that it needs the right on.
    pub logs: String,
    /// `None` if it is no management call.
    pub target: Option<Target>,
}

pub(super) fn create_group(group: GroupRef) -> CreateGroup {
    CreateGroup {
        group,
        settings: Settings::new(Kind::Ordered(Ordered::new(1, LanePolicy::Single))),
        start: Start::Tail,
    }
}

/// The commands on the log `name`. Those on any other thing are on the one with this `number`.
pub(super) fn samples(name: &str, number: u64) -> Vec<Sample> {
    let (log, own, position) = (|| LogRef::existing(name), || format!("{name}{number}"), Position(number));
    let (group, tags, key) =
        (|| GroupRef { log: log(), name: own() }, || vec![Tag::new("tag", "")], Vec::new);
    let (due, event) = (Timestamp(START_MS + DAY_MS), Event::default);
    let add = |prune| AddSnapshot { log: log(), key: key(), position, snapshot: Snapshot::default(), prune };
    let create = |name: Option<String>| {
        let planned =
            PlannedTimer::new(NewTimer { name, ..NewTimer::at(due, event()) }, |_| Ok(Offsets::default()));
        CreateTimer::new(log(), planned.expect("it has no cron expression"), None)
    };
    let schedule = |replaces| ScheduleTimer { replaces, ..ScheduleTimer::new(log(), due, event()) };
    let (edge, topic) = (format!("/{}/", own()), format!("/{}/topic", own()));
    let mut samples = Vec::new();
    let mut list = |target: Option<Target>, right, logs: &str, commands: Vec<Command>| {
        samples.extend(commands.into_iter().map(|command| Sample {
            command,
            right,
            logs: logs.into(),
            target,
        }));
    };
    macro_rules! list {
        ($target:expr, $right:expr, $logs:expr; $($command:expr),*) => { list($target.into(), $right, $logs, vec![$($command.into()),*]) };
    }
    list!(Target::Log, Write, name; CreateLog { name: name.into() });
    list!(Target::Log, Admin, name;
        CreateDedupLog { name: name.into(), policy: Policy::Off },
        CreateTrimmedLog { name: name.into(), first: Position(0) },
        ArchiveLog { log: log() },
        DestroyLog { log: log() },
        TrimLog { log: log(), below: Position(0) },
        DeclareTrimmed { log: log(), trimmed: TrimmedEvents::Count },
        SetRetention { log: log(), retention: Retention::default() },
        SetDedupPolicy { log: log(), policy: Policy::Payload },
        EnforceSubject { log: log(), subject: own() },
        UnenforceSubject { log: log() });
    list!(Target::Session, Write, name; OpenSession { log: log(), name: own(), lasting: false });
    list!(Target::Session, Admin, name; DeleteSession { log: log(), name: own() });
    list!(Target::Tags, Write, name;
        AddTags { log: log(), position, tags: tags() },
        RemoveTags { log: log(), position, tags: tags() });
    list!(Target::Snapshots, Write, name;
        add(false), add(false), add(true), DeleteSnapshots { log: log(), key: key(), below: position });
    list!(Target::Group, Read, name; create_group(group()));
    list!(Target::Group, Write, name;
        UpdateGroup { group: group(), update: Update { lanes: Some(2), ..Update::default() } },
        ResetGroup { group: group(), start: Start::Head },
        DeleteGroup { group: group() },
        EvictMember { group: group(), member: MemberId(1) },
        ReplayParked { group: group(), range: Position(0)..Position(1), most: 1 });
    list!(Target::Timer, Write, name; create(Some(own())), schedule(Some(own())), CancelTimer { log: log(), token: own() });
    list!(Target::Edge, Write, &edge; RegisterEdge { edge: own(), topics: Vec::new() });
    list!(Target::Edge, Admin, &edge; ResetEdge { edge: own(), topic: None }, DeleteEdge { edge: own() });
    list!(Target::Subject, Admin, "";
        AddVersion::new(own(), SchemaType::Bytes, "", None),
        DeleteSubject { subject: own() },
        DeleteSubjectExactly { subject: own(), id: 0 });
    list!(Target::Token, Admin, "";
        CreateToken { name: own(), secret: SecretHash::of(&own()), grants: vec![Grant::new(Read, name)] },
        RevokeToken { name: own() });
    list!(None, Write, name;
        Append::new(log(), vec![event()]),
        AppendUnique::new(log(), event()),
        OpenAgent { log: log(), session: None },
        create(None),
        schedule(None));
    list!(None, Write, &topic; OpenTopic { topic: topic.clone() });
    list!(None, Admin, name; PurgeLog { name: name.into() });
    list!(None, Admin, ""; TakeCheckpoint);
    samples
}
