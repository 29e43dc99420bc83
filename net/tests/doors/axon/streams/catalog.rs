//! Creating, listing, changing and deleting streams.

use quorlog_core::groups::{CreateGroup, GroupRef, Kind, Settings, Shared, Start};
use quorlog_core::logs::{DEFAULT_LOG, LogRef};
use tonic::Code;

use super::super::{codes, command, in_context, stamped, trim};
use super::*;

#[tokio::test]
async fn a_stream_is_created_once_and_listed_as_it_was_given() {
    let streams = Streams::start().await;
    assert_eq!(streams.list().await, []);
    let properties = InitializationProperties {
        filter: "token > 1".into(),
        stream_name: "Projection".into(),
        ..by_policy(2, "MetadataSequencingPolicy", &["a", "b"])
    };
    assert_eq!(streams.create(properties.clone()).await.unwrap(), CreateResult::Created);
    assert_eq!(streams.create(segments(5)).await.unwrap(), CreateResult::AlreadyExists);
    let unread = |segment| SegmentPosition { segment, position: -1, ..SegmentPosition::default() };
    let InitializationProperties { stream_name, sequencing_policy, filter, .. } = properties;
    let segments = vec![unread(0), unread(1)];
    let expected = StreamStatus { stream_id: ID.into(), stream_name, sequencing_policy, filter, segments };
    assert_eq!(streams.list().await, [expected]);
}

#[tokio::test]
async fn every_stream_of_the_context_is_listed_and_has_defaults() {
    let mut streams = Streams::start().await;
    let ids: Vec<_> = (10..58).map(|number| number.to_string()).collect();
    for id in &ids {
        let request = CreateStreamRequest { stream_id: id.clone(), initialization_properties: None };
        streams.client.create_stream(request).await.unwrap();
    }
    let listed = streams.list().await;
    assert!(listed.iter().map(|stream| &stream.stream_id).eq(&ids));
    assert_eq!(listed[0].segments.len(), 1);
    assert_eq!(listed[0].sequencing_policy.as_ref().unwrap().policy_name, "SequentialPolicy");
    let elsewhere = streams.client.list_streams(in_context("missing", ListStreamsRequest {})).await;
    let refused = elsewhere.unwrap().into_inner().message().await.unwrap_err();
    assert_eq!(codes(&refused), (Code::NotFound, Some("AXONIQ-1302")));
}

#[tokio::test]
async fn bad_properties_are_refused_with_what_would_do() {
    let streams = Streams::start().await;
    let property = |parameters| by_policy(1, "PropertySequencingPolicy", parameters);
    let filter = |filter: &str| InitializationProperties { filter: filter.into(), ..segments(1) };
    for (properties, code, words) in [
        (by_policy(1, "Fastest", &[]), None, "SequentialPolicy, FullConcurrencyPolicy"),
        (by_policy(1, "TagSequencingPolicy", &[]), None, "at least one key"),
        (property(&["XML", "A", "/a", "SequentialPolicy"]), None, "XML"),
        (property(&["JSON", "A", "$.a"]), None, "groups of four"),
        (property(&["JSON", "A", "$.a", "Fastest"]), None, "fallback"),
        (property(&["JSON", "A", "$[", ""]), None, "JSONPath"),
        (segments(-1), None, "-1 segments"),
        (segments(5000), Some("AXONIQ-2001"), "max-lanes"),
        (filter("token > 1 and colour = 2"), Some("AXONIQ-2511"), "column 15"),
    ] {
        let refused = streams.create(properties).await.unwrap_err();
        assert_eq!(codes(&refused), (Code::InvalidArgument, code), "{refused}");
        assert!(refused.message().contains(words), "{refused}");
    }
    assert_eq!(streams.list().await, []);
}

#[tokio::test]
async fn an_unknown_stream_is_not_found_unless_it_is_opened_with_properties() {
    let streams = Streams::start().await;
    assert_eq!(codes(&streams.open_with("a", None).await.failure().await), (Code::NotFound, None));
    for result in
        [streams.update(2, "").await, streams.reset(Some(Reset::Head(()))).await, streams.delete().await]
    {
        assert_eq!(result.unwrap_err().code(), Code::NotFound);
    }
    for properties in [segments(1), by_policy(7, "Ignored", &[])] {
        let mut member = streams.open_with("a", Some(properties)).await;
        member.expect([Seen::Open(0)]).await;
        assert_eq!(streams.first_segment().await.client_id, "a");
        member.leave().await;
    }
}

#[tokio::test]
async fn an_update_leaves_what_it_omits() {
    let streams =
        Streams::with(InitializationProperties { stream_name: "old".into(), ..segments(2) }, 1).await;
    for (update, expected) in [((0, ""), (2, "old")), ((0, "new"), (2, "new")), ((3, ""), (3, "new"))] {
        streams.update(update.0, update.1).await.unwrap();
        let stream = streams.list().await.remove(0);
        assert_eq!((stream.segments.len(), stream.stream_name.as_str()), expected);
    }
    assert_eq!(streams.update(-1, "").await.unwrap_err().code(), Code::InvalidArgument);
}

#[tokio::test]
async fn a_reset_goes_to_the_head_the_tail_a_time_or_a_position() {
    let streams = Streams::start().await;
    streams.append([10, 30, 0, 40].map(stamped)).await;
    streams.create(segments(1)).await.unwrap();
    for (to, first) in [
        (Reset::Head(()), 4),
        (Reset::Tail(()), 0),
        (Reset::Datetime(20), 1),
        (Reset::Datetime(31), 3),
        (Reset::Datetime(41), 4),
        (Reset::Position(2), 2),
    ] {
        streams.reset(Some(to)).await.unwrap();
        assert_eq!(streams.first_segment().await.position, first - 1, "{to:?}");
    }
    assert_eq!(streams.reset(None).await.unwrap_err().code(), Code::InvalidArgument);
}

#[tokio::test]
async fn a_stream_that_has_fallen_behind_the_tail_is_refused_until_it_is_reset() {
    let streams = Streams::with(segments(1), 3).await;
    trim(&streams.server, 2).await;
    assert_eq!(streams.open_with("a", None).await.failure().await.code(), Code::OutOfRange);
    streams.reset(Some(Reset::Position(0))).await.unwrap();
    let mut member = streams.open("a", [0]).await;
    member.permit(0, 1);
    member.expect([Seen::Event(0, 2)]).await;
}

#[tokio::test]
async fn a_delete_and_a_shutdown_end_connections_as_unavailable() {
    let streams = Streams::with(segments(1), 1).await;
    let mut member = streams.open("a", [0]).await;
    streams.delete().await.unwrap();
    assert_eq!(member.failure().await.code(), Code::Unavailable);
    assert_eq!(streams.list().await, []);

    streams.create(segments(1)).await.unwrap();
    let members = [streams.open("a", [0]).await, streams.call().await];
    streams.server.stop().await;
    for mut member in members {
        assert_eq!(member.failure().await.code(), Code::Unavailable);
    }
}

#[tokio::test]
async fn a_shared_group_is_left_alone() {
    let streams = Streams::start().await;
    let group = GroupRef { log: LogRef::existing(DEFAULT_LOG), name: ID.into() };
    let settings = Settings::new(Kind::Shared(Shared::default()));
    command(&streams.server, CreateGroup { group, settings, start: Start::Tail }).await;
    assert_eq!(streams.list().await, []);
    let opened = streams.open_with("a", Some(segments(1))).await.failure().await;
    for refused in
        [opened, streams.create(segments(1)).await.unwrap_err(), streams.delete().await.unwrap_err()]
    {
        assert_eq!(refused.code(), Code::FailedPrecondition);
    }
}

#[tokio::test]
async fn a_stream_refuses_a_client_that_asks_for_another_filter() {
    let filtered = |filter: &str| InitializationProperties { filter: filter.into(), ..segments(1) };
    let streams = Streams::with(filtered(r#"payloadType = "A""#), 1).await;
    let refused = streams.open_with("a", Some(filtered(r#"payloadType = "B""#))).await.failure().await;
    assert_eq!(refused.code(), Code::FailedPrecondition);
    for filter in ["", r#"payloadType = "A""#] {
        let mut member = streams.open_with("a", Some(filtered(filter))).await;
        member.expect([Seen::Open(0)]).await;
        member.leave().await;
    }
}
