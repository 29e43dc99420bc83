//! The aggregate store: transactions and loads here, and a module for each of its other parts.

mod snapshots;
mod tracking;

use std::ops::Range;

use futures::channel::mpsc::unbounded;
use futures::future::join_all;
use futures::{TryStreamExt, stream};
use quorlog_core::limits::Limits;
use quorlog_core::logs::{DEFAULT_LOG, DeclareTrimmed, LogRef, TrimmedEvents};
use quorlog_proto::axon::event::event_store_client::EventStoreClient;
use quorlog_proto::axon::event::*;
use quorlog_proto::axon::meta_data_value::Data;
use quorlog_proto::axon::{MetaDataValue, SerializedObject, dcb};
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::{Sourced, Store, codes, command, head, in_context, source, trim};
use crate::harness::TestServer;

const CONFLICT: (Code, Option<&str>) = (Code::OutOfRange, Some("AXONIQ-2000"));

fn event(id: &str, number: i64) -> Event {
    Event {
        message_identifier: format!("{id}{number}"),
        aggregate_identifier: id.into(),
        aggregate_sequence_number: number,
        aggregate_type: "Account".into(),
        timestamp: 1,
        payload: Some(SerializedObject { r#type: "Paid".into(), ..SerializedObject::default() }),
        ..Event::default()
    }
}

fn events(id: &str, numbers: Range<i64>) -> Vec<Event> {
    numbers.map(|number| event(id, number)).collect()
}

/// An event of no aggregate.
fn loose(kind: &str) -> Event {
    let payload = Some(SerializedObject { r#type: kind.into(), ..SerializedObject::default() });
    Event { payload, ..Event::default() }
}

/// An event with every field, and metadata of every type.
pub(super) fn elaborate(id: &str) -> Event {
    let object = |data: &'static [u8]| SerializedObject {
        r#type: "T".into(),
        revision: "2".into(),
        data: data.into(),
    };
    let values = [
        ("text", Some(Data::TextValue("7".into()))),
        ("number", Some(Data::NumberValue(-7))),
        ("flag", Some(Data::BooleanValue(true))),
        ("double", Some(Data::DoubleValue(0.5))),
        ("json", Some(Data::BytesValue(object(b"[1]")))),
        ("bytes", Some(Data::BytesValue(object(b"\xff")))),
        ("null", None),
    ];
    let meta_data = values.map(|(key, data)| (key.into(), MetaDataValue { data })).into();
    Event { meta_data, payload: Some(object(b"\0\xff")), ..event(id, 0) }
}

#[derive(Clone)]
pub(super) struct Aggregates(EventStoreClient<Channel>);

impl Aggregates {
    pub fn of(server: &TestServer) -> Self {
        Self(EventStoreClient::new(server.channel()))
    }

    /// Gives the consistency marker.
    pub async fn append(&self, events: impl IntoIterator<Item = Event>) -> Result<i64, Status> {
        let confirmed = self.0.clone().append_event(stream::iter(Vec::from_iter(events))).await?.into_inner();
        assert!(confirmed.success);
        Ok(confirmed.consistency_marker.unwrap().token)
    }

    async fn load(
        &self,
        id: &str,
        first: i64,
        last: i64,
        allow_snapshots: bool,
    ) -> Result<Vec<Event>, Status> {
        let request = GetAggregateEventsRequest {
            aggregate_id: id.into(),
            initial_sequence: first,
            max_sequence: last,
            allow_snapshots,
            min_token: 0,
        };
        self.0.clone().list_aggregate_events(request).await?.into_inner().try_collect().await
    }

    async fn highest(&self, id: &str) -> Result<i64, Status> {
        let request = ReadHighestSequenceNrRequest { aggregate_id: id.into(), from_sequence_nr: 0 };
        Ok(self.0.clone().read_highest_sequence_nr(request).await?.into_inner().to_sequence_nr)
    }
}

async fn declare(server: &TestServer, trimmed: TrimmedEvents) {
    command(server, DeclareTrimmed { log: LogRef::existing(DEFAULT_LOG), trimmed }).await;
}

fn assert_trimmed<T: std::fmt::Debug>(result: Result<T, Status>) {
    let status = result.unwrap_err();
    assert_eq!(codes(&status), (Code::OutOfRange, None));
    assert!(status.message().contains("trimmed"), "{status}");
}

#[tokio::test]
async fn a_transaction_mixes_aggregates_with_events_that_have_none() {
    let server = TestServer::start().await;
    let store = Aggregates::of(&server);
    assert_eq!(store.append([]).await.unwrap(), 0);
    assert_eq!(store.append([event("a", 0), loose("Noted"), event("b", 0), event("a", 1)]).await.unwrap(), 4);
    assert_eq!(store.append([loose("Noted")]).await.unwrap(), 5);
    assert_eq!(store.append([event("b", 1), event("a", 2)]).await.unwrap(), 7);
    assert_eq!(store.append([]).await.unwrap(), 7);
    for (id, count) in [("a", 3), ("b", 2), ("unknown", 0), ("", 0)] {
        assert_eq!(store.load(id, 0, 0, true).await.unwrap(), events(id, 0..count));
        assert_eq!(store.highest(id).await.unwrap(), count - 1);
    }
}

#[tokio::test]
async fn a_repeat_or_a_gap_refuses_the_whole_transaction_whatever_the_aggregates_type() {
    let server = TestServer::start().await;
    let store = Aggregates::of(&server);
    assert_eq!(codes(&store.append([event("a", 1)]).await.unwrap_err()), CONFLICT);
    store.append(events("a", 0..3)).await.unwrap();
    for wrong in [
        vec![event("a", 0)],
        vec![event("a", 2)],
        vec![event("a", 4)],
        vec![event("a", -1)],
        vec![event("a", i64::MAX)],
        vec![event("b", 1)],
        vec![event("a", 3), event("a", 3)],
        vec![event("a", 3), event("a", 5)],
        vec![event("b", 0), loose("Noted"), event("a", 2)],
        vec![Event { aggregate_type: "Order".into(), ..event("a", 0) }],
    ] {
        assert_eq!(codes(&store.append(wrong.clone()).await.unwrap_err()), CONFLICT, "{wrong:?}");
    }
    let message = store.append([event("a", 7)]).await.unwrap_err().message().to_owned();
    assert_eq!(message, "[AXONIQ-2000] Invalid sequence number 7 for aggregate a, expected 3");
    assert_eq!(store.append([event("a", 3)]).await.unwrap(), 4);
}

#[tokio::test]
async fn of_writers_on_every_node_one_gets_each_number() {
    let servers = TestServer::cluster(3).await;
    let stores = Vec::from_iter(servers.iter().chain(&servers).map(Aggregates::of));
    for number in 0..10 {
        let results = join_all(stores.iter().map(|store| store.append([event("a", number)]))).await;
        let refusals = Vec::from_iter(results.iter().filter_map(|result| result.as_ref().err()).map(codes));
        assert_eq!(refusals, [CONFLICT; 5]);
        for refusal in results.iter().filter_map(|result| result.as_ref().err()) {
            assert!(refusal.message().starts_with("[AXONIQ-2000] Invalid sequence number"), "{refusal}");
        }
    }
    assert_eq!(stores[2].load("a", 0, 0, false).await.unwrap(), events("a", 0..10));
}

#[tokio::test]
async fn an_open_transaction_holds_no_number_and_a_cancelled_one_stores_nothing() {
    let server = TestServer::start().await;
    let (store, (requests, transaction)) = (Aggregates::of(&server), unbounded());
    requests.unbounded_send(event("a", 0)).unwrap();
    requests.unbounded_send(event("b", 0)).unwrap();
    let mut client = store.0.clone();
    tokio::select! {
        biased;
        ended = client.append_event(transaction) => panic!("{ended:?}"),
        highest = store.highest("a") => assert_eq!(highest.unwrap(), -1),
    }
    assert_eq!(store.append([event("b", 0)]).await.unwrap(), 1);
    assert_eq!(store.append([event("a", 0)]).await.unwrap(), 2);
    assert_eq!(head(&mut Store::new(server.channel())).await, 2);
}

#[tokio::test]
async fn a_load_is_bounded_inclusively_and_a_maximum_of_0_is_no_bound() {
    let server = TestServer::with_limits(Limits::tiny()).await;
    let store = Aggregates::of(&server);
    // An id may look like another's number.
    store.append((0..100).flat_map(|number| [event("a", number), event("1:a", number)])).await.unwrap();
    for (first, last, expected) in [
        (0, 0, 0..100),
        (-5, 1, 0..2),
        (40, 0, 40..100),
        (40, 40, 40..41),
        (99, 500, 99..100),
        (100, 0, 0..0),
        (150, 0, 0..0),
        (5, 4, 0..0),
    ] {
        assert_eq!(store.load("a", first, last, false).await.unwrap(), events("a", expected));
    }
    assert_eq!(store.highest("1:a").await.unwrap(), 99);
}

#[tokio::test]
async fn an_event_comes_back_exactly_and_other_doors_see_its_metadata_as_text_and_its_aggregate_as_a_tag() {
    let server = TestServer::start().await;
    let store = Aggregates::of(&server);
    for sent in [elaborate("a"), Event { timestamp: 0, ..elaborate("b") }] {
        store.append([sent.clone()]).await.unwrap();
        assert_eq!(store.load(&sent.aggregate_identifier, 0, 0, true).await.unwrap(), [sent]);
    }
    let (dcb_store, tag) =
        (&mut Store::new(server.channel()), dcb::Tag { key: "_aggregate".into(), value: "a".into() });
    let tags_and_names = Some(dcb::TagsAndNamesCriterion { name: vec![], tag: vec![tag.clone()] });
    let found = source(dcb_store, 0, vec![dcb::Criterion { tags_and_names }]).await.unwrap();
    let [Sourced::Event(found), Sourced::ConsistencyMarker(2)] = &found[..] else { panic!("{found:?}") };
    let found = found.event.clone().unwrap();
    assert_eq!((&*found.identifier, &*found.name, &*found.version), ("a0", "T", "2"));
    assert_eq!(
        Vec::from_iter(found.metadata.iter().map(|(key, value)| format!("{key}={value}"))),
        ["bytes=/w==", "double=0.5", "flag=true", "json=[1]", "number=-7", "text=7"]
    );
    let refused = dcb_store.remove_tags(dcb::RemoveTagsRequest { sequence: 0, tag: vec![tag.clone()] }).await;
    assert_eq!(refused.unwrap_err().code(), Code::InvalidArgument);

    // The tag alone does not make another door's event a part of the aggregate.
    let stray = vec![dcb::TaggedEvent { event: None, tag: vec![tag] }];
    super::append(dcb_store, vec![dcb::AppendEventsRequest { condition: None, event: stray }]).await.unwrap();
    assert_eq!(store.highest("a").await.unwrap(), 0);
    store.append([event("a", 1)]).await.unwrap();
    assert_eq!(store.load("a", 0, 0, true).await.unwrap(), [elaborate("a"), event("a", 1)]);
}

#[tokio::test]
async fn nothing_rests_on_part_of_an_aggregate_whose_events_are_trimmed() {
    let server = TestServer::start().await;
    let store = Aggregates::of(&server);
    store.append([events("gone", 0..2), events("cut", 0..4), events("whole", 0..2)].concat()).await.unwrap();
    declare(&server, TrimmedEvents::Count).await;
    trim(&server, 4).await;
    assert_trimmed(store.load("gone", 0, 0, true).await);
    assert_trimmed(store.highest("gone").await);
    assert_trimmed(store.append([event("gone", 0)]).await);
    assert_trimmed(store.load("cut", 1, 0, true).await);
    assert_eq!(store.load("cut", 2, 0, true).await.unwrap(), events("cut", 2..4));
    assert_eq!(store.load("whole", 0, 0, true).await.unwrap(), events("whole", 0..2));
    assert_eq!(codes(&store.append([event("cut", 0)]).await.unwrap_err()), CONFLICT);
    store.append([event("cut", 4), event("whole", 2)]).await.unwrap();

    declare(&server, TrimmedEvents::Forget).await;
    assert_trimmed(store.load("cut", 0, 0, true).await);
    assert_eq!(store.load("gone", 0, 0, true).await.unwrap(), []);
    store.append([event("gone", 0)]).await.unwrap();
}

#[tokio::test]
async fn limits_an_unknown_context_and_ad_hoc_queries_are_refused_by_name() {
    let server = TestServer::with_limits(Limits { criteria_per_query: 2, ..Limits::default() }).await;
    let mut store = Aggregates::of(&server);
    for (events, limit) in [
        (vec![event("a", 0), event("b", 0), event("c", 0)], "max-criteria"),
        (vec![event(&"a".repeat(5000), 0)], "max-snapshot-key-bytes"),
    ] {
        let status = store.append(events).await.unwrap_err();
        assert_eq!(codes(&status), (Code::InvalidArgument, Some("AXONIQ-2001")));
        assert!(status.message().contains(limit), "{status}");
    }
    let status = store.0.append_event(in_context("other", stream::iter([event("a", 0)]))).await.unwrap_err();
    assert_eq!(codes(&status), (Code::NotFound, Some("AXONIQ-1302")));
    assert_eq!(store.0.query_events(stream::empty()).await.unwrap_err().code(), Code::Unimplemented);
}

#[tokio::test]
async fn an_erased_event_keeps_its_place_in_its_aggregate_and_has_only_the_mark() {
    const MARK: &str = quorlog_core::model::Event::ERASED_KEY;
    let server = TestServer::start().await;
    let store = Aggregates::of(&server);
    store.append([elaborate("a"), event("a", 1)]).await.unwrap();
    crate::harness::erase(&server, DEFAULT_LOG, 0).await;
    let erased = Event {
        aggregate_identifier: "a".into(),
        timestamp: 1,
        payload: Some(SerializedObject {
            r#type: "T".into(),
            revision: "2".into(),
            data: Default::default(),
        }),
        meta_data: [(MARK.into(), MetaDataValue { data: Some(Data::TextValue("true".into())) })].into(),
        ..Event::default()
    };
    assert_eq!(store.load("a", 0, 0, true).await.unwrap(), [erased, event("a", 1)]);
    assert_eq!(codes(&store.append([event("a", 0)]).await.unwrap_err()), CONFLICT);

    let sourced = source(&mut Store::new(server.channel()), 0, Vec::new()).await.unwrap();
    let Sourced::Event(dcb::SequencedEvent { event: Some(first), .. }) = &sourced[0] else {
        panic!("{sourced:?}")
    };
    assert_eq!((first.payload.len(), Vec::from_iter(first.metadata.keys())), (0, vec![&MARK.to_owned()]));
}
