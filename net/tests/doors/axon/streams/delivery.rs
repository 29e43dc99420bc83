//! What one member is sent, and what its acks do.

use std::collections::BTreeSet;

use quorlog_proto::axon::dcb::{AppendEventsRequest, Tag, TaggedEvent};
use quorlog_proto::axon::event::{self, EventWithToken};
use quorlog_proto::axon::meta_data_value::Data;
use quorlog_proto::axon::{MetaDataValue, SerializedObject};
use tonic::Code;

use super::super::aggregates::{Aggregates, elaborate};
use super::super::append;
use super::*;

#[tokio::test]
async fn the_initial_position_is_the_first_delivered_and_minus_99_is_the_head() {
    for (initial_position, first) in [(0, 0), (-1, 0), (2, 2), (-99, 3), (4, 4)] {
        let streams = Streams::with(InitializationProperties { initial_position, ..segments(1) }, 3).await;
        let mut member = streams.open("a", [0]).await;
        streams.append(vec![Event::default(); 2]).await;
        member.permit(0, 1);
        member.expect([Seen::Event(0, first)]).await;
    }
}

#[tokio::test]
async fn events_flow_only_against_their_own_segments_permits_which_add_up() {
    let streams = Streams::with(by_policy(2, "FullConcurrencyPolicy", &[]), 50).await;
    let mut member = streams.open("a", [0, 1]).await;
    for (segment, permits) in [(1, 1), (1, 2), (0, 0), (0, -5), (7, 1), (-1, 1)] {
        member.permit(segment, permits);
    }
    let events = member.events(3).await;
    assert!(events.iter().all(|(segment, _)| *segment == 1), "{events:?}");
    // Whatever those permits had set off is sent before this ack is stored.
    member.ack(1, events[2].1);
    streams.until(|segments| segments[1].position >= events[2].1).await;
    member.permit(0, 1);
    assert_eq!(member.events(1).await[0].0, 0);
    member.leave().await;
}

#[tokio::test]
async fn acks_are_cumulative_and_delivery_resumes_after_the_last() {
    let streams = Streams::with(segments(1), 5).await;
    let mut member = streams.open("a", [0]).await;
    member.permit(0, 4);
    member.events(4).await;
    [2, 0, DRAINED, -1, 99].into_iter().for_each(|position| member.ack(0, position));
    member.leave().await;
    assert_eq!(streams.first_segment().await, SegmentPosition { position: 2, ..SegmentPosition::default() });
    let mut member = streams.open("b", [0]).await;
    member.permit(0, 10);
    member.expect([Seen::Event(0, 3), Seen::Event(0, 4)]).await;
}

#[tokio::test]
async fn a_call_starts_with_one_open() {
    let streams = Streams::with(segments(1), 1).await;
    let (unopened, opened) = (streams.call().await, streams.open("a", [0]).await);
    unopened.permit(0, 1);
    opened.send(Request::Open(Open::default()));
    for mut member in [unopened, opened] {
        assert_eq!(member.failure().await.code(), Code::InvalidArgument);
    }
}

#[tokio::test]
async fn a_filter_picks_events_and_a_segment_advances_past_the_rest() {
    let streams = Streams::start().await;
    streams
        .append(["A", "B", "A", "B", "B"].map(|name| Event { name: name.into(), ..Event::default() }))
        .await;
    let filter = r#"lower(payloadType) IN ["a"] and not token < 1"#.into();
    streams.create(InitializationProperties { filter, ..segments(2) }).await.unwrap();
    let mut member = streams.open("a", [0, 1]).await;
    member.permit(0, 10);
    member.expect([Seen::Event(0, 2)]).await;
    member.ack(0, 2);
    streams.until(|segments| segments.iter().all(|segment| segment.position == 4)).await;
    member.leave().await;
}

#[tokio::test]
async fn a_segments_error_is_listed_until_it_advances() {
    let streams = Streams::with(segments(1), 2).await;
    let mut member = streams.open("a", [0]).await;
    member.permit(0, 1);
    member.events(1).await;
    member.complain(0, "the database is down");
    streams.until(|segments| segments[0].error == "the database is down").await;
    member.ack(0, 0);
    streams.until(|segments| segments[0].position == 0).await;
    assert_eq!(streams.first_segment().await.error, "");
}

#[tokio::test]
async fn an_event_takes_the_shape_of_the_older_store() {
    let streams = Streams::with(InitializationProperties { initial_position: -99, ..segments(1) }, 1).await;
    let sent = Event {
        identifier: "id".into(),
        timestamp: 7,
        name: "Named".into(),
        version: "2".into(),
        payload: vec![0, 255].into(),
        metadata: [("k".into(), "5".into())].into(),
    };
    streams.append([sent]).await;
    let mut member = streams.open("a", [0]).await;
    member.permit(0, 1);
    let event = Some(event::Event {
        message_identifier: "id".into(),
        timestamp: 7,
        payload: Some(SerializedObject {
            r#type: "Named".into(),
            revision: "2".into(),
            data: vec![0, 255].into(),
        }),
        meta_data: [("k".into(), MetaDataValue { data: Some(Data::TextValue("5".into())) })].into(),
        ..event::Event::default()
    });
    let expected = PersistentStreamEvent { event: Some(EventWithToken { token: 1, event }), replay: false };
    assert_eq!(soon(member.signals.message()).await.unwrap().unwrap().r#type, Some(Type::Event(expected)));
}

/// Each place in which a policy can look has a key of its own, which repeats after so many events.
const FIRST_TAG_PERIOD: usize = 5;
const SECOND_TAG_PERIOD: usize = 7;
const METADATA_PERIOD: usize = 9;
const PAYLOAD_PERIOD: usize = 11;

fn keyed(number: usize) -> TaggedEvent {
    let key = |period: usize| (number % period).to_string();
    let event = Some(Event {
        name: "Keyed".into(),
        metadata: [("m".into(), key(METADATA_PERIOD))].into(),
        payload: format!(r#"{{"id": {}}}"#, key(PAYLOAD_PERIOD)).into(),
        ..Event::default()
    });
    let tag = |name: &'static str, period: usize| Tag { key: name.into(), value: key(period).into() };
    TaggedEvent { event, tag: vec![tag("first", FIRST_TAG_PERIOD), tag("second", SECOND_TAG_PERIOD)] }
}

#[tokio::test]
async fn each_policy_keeps_its_own_key_in_one_segment() {
    const EVENTS: usize = 40;
    let streams = Streams::start().await;
    let request = AppendEventsRequest { condition: None, event: (0..EVENTS).map(keyed).collect() };
    append(&mut Store::new(streams.server.channel()), vec![request]).await.unwrap();
    for (name, parameters, period) in [
        ("", &[][..], 1),
        ("SequentialPolicy", &[], 1),
        ("FullConcurrencyPolicy", &[], EVENTS),
        ("SequentialPerAggregatePolicy", &[], FIRST_TAG_PERIOD),
        ("TagSequencingPolicy", &["second"], SECOND_TAG_PERIOD),
        ("MetaDataSequencingPolicy", &["m"], METADATA_PERIOD),
        ("MetadataSequencingPolicy", &["m"], METADATA_PERIOD),
        ("PropertySequencingPolicy", &["JSON", "Keyed", "$.id", "SequentialPolicy"], PAYLOAD_PERIOD),
        (
            "PropertySequencingPolicy",
            &["JSON", "Other", "$.id", "SequentialPerAggregatePolicy"],
            FIRST_TAG_PERIOD,
        ),
    ] {
        streams.create(by_policy(8, name, parameters)).await.unwrap();
        let mut member = streams.open("a", 0..8).await;
        (0..8).for_each(|segment| member.permit(segment, i32::MAX));
        let mut events = member.events(EVENTS).await;
        events.sort_by_key(|(_, token)| *token);
        let segments: Vec<_> = events.into_iter().map(|(segment, _)| segment).collect();
        let repeats = |period: &usize| segments[*period..] == segments[..EVENTS - period];
        assert_eq!((1..=EVENTS).find(repeats), Some(period), "{name} {parameters:?}: {segments:?}");
        assert_eq!(BTreeSet::from_iter(&segments).len() > 1, period > 1, "{name}");
        streams.delete().await.unwrap();
    }
}

#[tokio::test]
async fn an_aggregates_event_comes_with_its_type_its_number_and_its_typed_metadata() {
    let streams = Streams::start().await;
    let second = event::Event { aggregate_sequence_number: 1, ..elaborate("a") };
    Aggregates::of(&streams.server).append([elaborate("b"), elaborate("a"), second.clone()]).await.unwrap();
    let filter = r#"aggregateIdentifier = "a" and metaData.number < 0"#.into();
    streams
        .create(InitializationProperties { filter, ..by_policy(1, "SequentialPerAggregatePolicy", &[]) })
        .await
        .unwrap();
    let mut member = streams.open("a", [0]).await;
    member.permit(0, 2);
    for (token, event) in [(1, elaborate("a")), (2, second)] {
        let signal = soon(member.signals.message()).await.unwrap().unwrap();
        let Some(Type::Event(delivered)) = signal.r#type else { panic!("{signal:?}") };
        assert_eq!(delivered.event, Some(EventWithToken { token, event: Some(event) }));
    }
}
