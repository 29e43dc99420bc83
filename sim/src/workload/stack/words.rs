//! The words of each door, to and from the core's and the checkers'. None of it is the doors' own code.

use jepsen::history::{Outcome, Refusal};
use prost::Message;
use quorlog_core::failure::{Failure, Reason, Thing};
use quorlog_core::model::{Event, Query, Tag, Timestamp};
use quorlog_core::snapshots::Snapshot;
use quorlog_net::client::{Code, Error};
use quorlog_proto::axon::dcb;
use quorlog_proto::ensign;

use crate::workload::events;

/// An error of the Rust client.
pub(super) fn failure(error: Error) -> Failure {
    let Error::Refused(refusal) = error else { return Failure::Unknown(error.to_string()) };
    let position = refusal.position.unwrap_or_default();
    let reason = match refusal.code {
        Code::ConditionNotMet => Reason::ConditionNotMet { position },
        Code::Trimmed => Reason::Trimmed { tail: position },
        Code::OutOfRange => Reason::OutOfRange { head: position },
        Code::ReadOnly => Reason::ReadOnly,
        Code::LogReplaced => Reason::LogReplaced,
        Code::NotFound => Reason::NotFound(Thing::Log),
        Code::AlreadyExists => Reason::AlreadyExists,
        Code::InvalidArgument => Reason::Invalid,
        Code::FailedPrecondition => Reason::FailedPrecondition,
        Code::PermissionDenied | Code::Unauthenticated => Reason::PermissionDenied,
        // The client's sessions are in no history, so these say only that nothing was stored.
        Code::Unavailable | Code::Damaged | Code::SessionExpired => Reason::Unavailable,
        Code::Fenced => Reason::Fenced,
        Code::OutOfOrder => Reason::OutOfOrder,
        _ => Reason::LimitExceeded,
    };
    reason.refusal(refusal.message).into()
}

pub(super) fn outcome(error: &Error) -> Outcome {
    events::outcome(&failure(error.clone()))
}

/// The failure of a call to a door whose refusals name no position.
pub(super) fn vague_outcome(failure: &Failure) -> Outcome {
    match events::outcome(failure) {
        Outcome::Refused(Refusal::Conflict { .. }) => Outcome::Refused(Refusal::Conflict { position: None }),
        Outcome::Refused(Refusal::Trimmed { .. }) => Outcome::Refused(Refusal::Trimmed { tail: None }),
        Outcome::Refused(Refusal::OutOfRange { .. }) => Outcome::Refused(Refusal::OutOfRange { head: None }),
        other => other,
    }
}

pub(super) fn axon_tags(tags: &[Tag]) -> Vec<dcb::Tag> {
    tags.iter().map(|tag| dcb::Tag { key: tag.key.clone().into(), value: tag.value.clone().into() }).collect()
}

pub(super) fn axon_event(event: &Event) -> dcb::Event {
    let Event { id, kind, version, timestamp, metadata, payload, .. } = event.clone();
    dcb::Event {
        identifier: id,
        timestamp: timestamp.0,
        name: kind,
        version,
        payload: payload.into(),
        metadata,
    }
}

pub(super) fn axon_tagged(event: &Event) -> dcb::TaggedEvent {
    dcb::TaggedEvent { event: Some(axon_event(event)), tag: axon_tags(&event.tags) }
}

pub(super) fn from_axon(event: Option<dcb::SequencedEvent>) -> (u64, Event) {
    let dcb::SequencedEvent { sequence, event } = event.unwrap_or_default();
    let dcb::Event { identifier, timestamp, name, version, payload, metadata } = event.unwrap_or_default();
    let (timestamp, payload) = (Timestamp(timestamp), payload.into());
    (
        sequence.cast_unsigned(),
        Event { id: identifier, kind: name, version, timestamp, metadata, payload, ..Event::default() },
    )
}

pub(super) fn axon_criteria(query: &Query) -> Vec<dcb::Criterion> {
    let criteria = query
        .criteria
        .iter()
        .map(|each| dcb::TagsAndNamesCriterion { name: each.kinds.clone(), tag: axon_tags(&each.tags) });
    criteria.map(|each| dcb::Criterion { tags_and_names: Some(each) }).collect()
}

pub(super) fn axon_snapshot(snapshot: &Snapshot) -> dcb::Snapshot {
    let Snapshot { kind, version, timestamp, metadata, payload } = snapshot.clone();
    dcb::Snapshot { name: kind, version, payload: payload.into(), timestamp: timestamp.0, metadata }
}

/// An event to publish, whose publisher knows it as `local_id`.
pub(super) fn ensign_wrapper(event: &Event, local_id: u64) -> ensign::EventWrapper {
    let minor_version = event.version.split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or(0);
    let inner = ensign::Event {
        data: event.payload.clone().into(),
        metadata: event.metadata.clone(),
        r#type: Some(ensign::Type {
            name: event.kind.clone(),
            major_version: 1,
            minor_version,
            patch_version: 0,
        }),
        ..Default::default()
    };
    let (key, local_id) = (event.routing_key.clone().into(), local_id.to_be_bytes().to_vec().into());
    ensign::EventWrapper { event: inner.encode_to_vec().into(), key, local_id, ..Default::default() }
}

pub(super) fn from_ensign(wrapper: ensign::EventWrapper) -> (u64, Event) {
    let ensign::Event { data, metadata, r#type, .. } =
        ensign::Event::decode(wrapper.event).unwrap_or_default();
    let ensign::Type { name, major_version, minor_version, patch_version } = r#type.unwrap_or_default();
    let version = format!("{major_version}.{minor_version}.{patch_version}");
    (
        wrapper.offset,
        Event {
            kind: name,
            version,
            metadata,
            routing_key: wrapper.key.into(),
            payload: data.into(),
            ..Event::default()
        },
    )
}
