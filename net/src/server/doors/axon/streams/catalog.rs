//! A persistent stream's properties and status, to and from a group's.

use quorlog_core::failure::{Failure, Reason, Refusal, Thing};
use quorlog_core::filters::FilterSource;
use quorlog_core::groups::{
    CreateGroup, GroupInfo, GroupRef, Joining, Kind, LaneInfo, Ordered, Settings, Start, Terms,
};
use quorlog_core::logs::LogRef;
use quorlog_core::model::Timestamp;
use quorlog_core::read::position_at_own_time;
use quorlog_proto::axon::streams::reset_stream_configuration::Type as Reset;
use quorlog_proto::axon::streams::{CreateResult, InitializationProperties, SegmentPosition, StreamStatus};

use super::policy;
use crate::server::call::Call;
use crate::server::call::groups::find_or_create;
use crate::server::doors::axon::model;

/// The initial position that means the head.
const HEAD: i64 = -99;

/// The group, which must be an ordered one: this door leaves shared groups alone.
pub(super) async fn find(call: &Call, group: &GroupRef) -> Result<GroupInfo, Failure> {
    open(call, group, None).await
}

/// As [`find`], and makes a missing group if there are `properties`.
pub(super) async fn open(
    call: &Call,
    group: &GroupRef,
    properties: Option<InitializationProperties>,
) -> Result<GroupInfo, Failure> {
    let create = properties.map(new_group).transpose();
    // Clients send a policy whether or not their user has chosen one, so it is no term.
    let joining =
        Joining { group: group.clone(), create: create.clone().unwrap_or(None), terms: Terms::Ordered(None) };
    match (find_or_create(call, &joining).await, create) {
        // Bad properties matter only when they are needed.
        (Err(failure), Err(bad)) if failure.reason() == Some(Reason::NotFound(Thing::Group)) => {
            Err(bad.into())
        }
        (found, _) => found,
    }
}

fn new_group(properties: InitializationProperties) -> Result<(Settings, Start), Refusal> {
    let InitializationProperties { segments, initial_position, sequencing_policy, filter, stream_name } =
        properties;
    let policy = sequencing_policy.unwrap_or_default();
    let settings = Settings {
        kind: Kind::Ordered(Ordered::new(lanes(segments)?.unwrap_or(1), policy::parse(&policy)?)),
        filter: FilterSource { text: filter, ..FilterSource::default() },
        display_name: stream_name,
        door: policy::envelope(&policy),
    };
    Ok((settings, if initial_position == HEAD { Start::Head } else { start_at(initial_position) }))
}

pub(super) async fn create(
    call: &Call,
    group: &GroupRef,
    properties: InitializationProperties,
) -> Result<CreateResult, Failure> {
    let (settings, start) = new_group(properties)?;
    match call.write(CreateGroup { group: group.clone(), settings, start }).await {
        Ok(_) => Ok(CreateResult::Created),
        Err(failure) if failure.reason() == Some(Reason::AlreadyExists) => {
            find(call, group).await.map(|_| CreateResult::AlreadyExists)
        }
        Err(failure) => Err(failure),
    }
}

/// An omitted number of segments arrives as 0.
pub(super) fn lanes(segments: i32) -> Result<Option<u32>, Refusal> {
    let negative = |_| Reason::Invalid.refusal(format!("a stream cannot have {segments} segments"));
    Ok(Some(segments.try_into().map_err(negative)?).filter(|lanes| *lanes > 0))
}

/// The Java connector sends 0 for the tail, which must work on a trimmed log too.
fn start_at(sequence: i64) -> Start {
    model::position(sequence).filter(|position| position.0 > 0).map_or(Start::Tail, Start::At)
}

pub(super) async fn reset_to(call: &Call, log: &LogRef, reset: Option<Reset>) -> Result<Start, Failure> {
    Ok(match reset {
        Some(Reset::Head(()) | Reset::Position(HEAD)) => Start::Head,
        Some(Reset::Tail(())) => Start::Tail,
        Some(Reset::Datetime(time)) => {
            let find = move |view, log| position_at_own_time(&view, &log, Timestamp(time));
            Start::At(call.inspect(log.clone(), find).await?)
        }
        Some(Reset::Position(sequence)) => start_at(sequence),
        None => return Reason::Invalid.refuse("a reset needs one of head, tail, datetime and position"),
    })
}

/// `None` for a shared group.
pub(super) fn describe(info: GroupInfo) -> Option<StreamStatus> {
    let segment = |(segment, lane): (i32, &LaneInfo)| SegmentPosition {
        segment,
        position: model::sequence(lane.next) - 1,
        client_id: lane.member.and_then(|id| Some(info.member(id)?.client.clone())).unwrap_or_default(),
        error: lane.error.clone().unwrap_or_default(),
    };
    let segments = (0..).zip(&info.lanes).map(segment).collect();
    let Settings { kind: Kind::Ordered(ordered), filter, display_name, door } = info.settings else {
        return None;
    };
    Some(StreamStatus {
        stream_id: info.name,
        stream_name: display_name,
        sequencing_policy: Some(policy::describe(ordered.policy, door)),
        filter: filter.text,
        segments,
    })
}
