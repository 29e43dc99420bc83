//! Axon's event store, and a module for each of the door's other parts.

mod aggregates;
mod buses;
mod platform;
mod scheduler;
mod snapshots;
mod streams;
mod tags;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use quorlog_core::Command;
use quorlog_core::limits::Limits;
use quorlog_core::logs::{
    CreateLog, DEFAULT_LOG, DeclareTrimmed, DestroyLog, LogRef, TrimLog, TrimmedEvents,
};
use quorlog_core::model::Position;
use quorlog_proto::axon::dcb::dcb_event_store_client::DcbEventStoreClient;
use quorlog_proto::axon::dcb::source_events_response::Result as Sourced;
use quorlog_proto::axon::dcb::*;
use quorlog_proto::native::CreateLogRequest;
use quorlog_proto::native::logs_client::LogsClient;
use tokio::net::TcpStream;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};

use crate::harness::{TestServer, soon};

type Store = DcbEventStoreClient<Channel>;

fn tag(value: &'static str) -> Tag {
    Tag { key: "course".into(), value: value.into() }
}

fn events(courses: &[&'static str]) -> AppendEventsRequest {
    let event = Some(Event { name: "Subscribed".into(), ..Event::default() });
    let tagged = courses.iter().map(|course| TaggedEvent { event: event.clone(), tag: vec![tag(course)] });
    AppendEventsRequest { condition: None, event: tagged.collect() }
}

fn about(course: &'static str) -> Vec<Criterion> {
    vec![Criterion { tags_and_names: Some(TagsAndNamesCriterion { name: vec![], tag: vec![tag(course)] }) }]
}

fn unless(criterion: Vec<Criterion>, consistency_marker: i64) -> AppendEventsRequest {
    AppendEventsRequest {
        condition: Some(ConsistencyCondition { consistency_marker, criterion }),
        event: vec![],
    }
}

async fn append(
    store: &mut Store,
    messages: Vec<AppendEventsRequest>,
) -> Result<AppendEventsResponse, Status> {
    Ok(store.append(stream::iter(messages)).await?.into_inner())
}

async fn source(
    store: &mut Store,
    from_sequence: i64,
    criterion: Vec<Criterion>,
) -> Result<Vec<Sourced>, Status> {
    let responses = store.source(SourceEventsRequest { from_sequence, criterion }).await?.into_inner();
    responses.map_ok(|response| response.result.unwrap()).try_collect().await
}

/// The events' sequences, and the one marker that follows them.
fn outline(results: &[Sourced]) -> (Vec<i64>, i64) {
    let Some((Sourced::ConsistencyMarker(marker), events)) = results.split_last() else {
        panic!("no marker")
    };
    let sequence = |result: &Sourced| match result {
        Sourced::Event(event) => event.sequence,
        Sourced::ConsistencyMarker(_) => panic!("a second marker"),
    };
    (events.iter().map(sequence).collect(), *marker)
}

async fn head(store: &mut Store) -> i64 {
    store.get_head(GetHeadRequest {}).await.unwrap().into_inner().sequence
}

/// Appends these events, with no tags.
async fn store_events(store: &mut Store, events: impl IntoIterator<Item = Event>) {
    let event = events.into_iter().map(|event| TaggedEvent { event: Some(event), tag: vec![] }).collect();
    append(store, vec![AppendEventsRequest { condition: None, event }]).await.unwrap();
}

fn stamped(timestamp: i64) -> Event {
    Event { timestamp, ..Event::default() }
}

/// Does what this door has no call for.
async fn command(server: &TestServer, command: impl Into<Command>) {
    server.handle.write(command, server.handle.host().uptime().after_ms(60_000)).await.unwrap();
}

async fn trim(server: &TestServer, tail: u64) {
    command(server, TrimLog { log: LogRef::existing(DEFAULT_LOG), below: Position(tail) }).await;
}

fn in_context<T>(context: &str, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("axoniq-context", context.parse().unwrap());
    request
}

fn codes(status: &Status) -> (Code, Option<&str>) {
    (status.code(), status.metadata().get("axoniq-errorcode").map(|code| code.to_str().unwrap()))
}

#[tokio::test]
async fn a_transaction_of_many_messages_is_stored_at_half_close() {
    let server = TestServer::start().await;
    let store = &mut Store::new(server.channel());
    assert_eq!(head(store).await, 0);
    append(store, vec![events(&["a"])]).await.unwrap();
    let answer =
        append(store, vec![unless(about("b"), 0), events(&["b"]), events(&["b", "c"])]).await.unwrap();
    assert_eq!(
        (answer.sequence_of_the_first_event, answer.transaction_size, answer.consistency_marker),
        (1, 3, 4)
    );
    assert_eq!(head(store).await, 4);
    assert_eq!(store.get_tail(GetTailRequest {}).await.unwrap().into_inner().sequence, 0);
}

#[tokio::test]
async fn a_condition_fails_with_the_exact_text_unless_its_marker_is_between_the_match_and_the_head() {
    let server = TestServer::start().await;
    let store = &mut Store::new(server.channel());
    append(store, vec![events(&["a", "b"])]).await.unwrap();
    let unrestricted = vec![Criterion { tags_and_names: Some(TagsAndNamesCriterion::default()) }];
    for (criteria, marker) in [
        (about("a"), i64::MIN),
        (about("a"), -1),
        (about("a"), 0),
        (about("b"), 1),
        (vec![], 1),
        (unrestricted, 1),
        (about("z"), 3),
        (about("a"), 5),
        (vec![], i64::MAX - 1),
    ] {
        let status = append(store, vec![unless(criteria, marker), events(&["x"])]).await.unwrap_err();
        assert_eq!(codes(&status), (Code::Cancelled, Some("AXONIQ-0001")));
        assert_eq!(
            status.message(),
            "io.axoniq.axonserver.eventstore.api.ConsistencyConditionException: Consistency condition is not met."
        );
    }
    assert_eq!(head(store).await, 2);
    for (criteria, marker) in [(about("a"), 1), (vec![], 3), (vec![], i64::MAX)] {
        append(store, vec![unless(criteria, marker), events(&["x"])]).await.unwrap();
    }
}

#[tokio::test]
async fn no_events_or_a_second_condition_is_invalid() {
    let server = TestServer::start().await;
    let store = &mut Store::new(server.channel());
    for messages in
        [vec![], vec![unless(vec![], 0)], vec![unless(vec![], i64::MAX), events(&["a"]), unless(vec![], 0)]]
    {
        assert_eq!(append(store, messages).await.unwrap_err().code(), Code::InvalidArgument);
    }
    assert_eq!(head(store).await, 0);
}

#[tokio::test]
async fn too_much_is_refused_by_the_name_of_its_limit_however_it_is_sent() {
    let limits = Limits { event_bytes: 1000, append_bytes: 2000, ..Limits::default() };
    let server = TestServer::with_limits(limits).await;
    let store = &mut Store::new(server.channel());
    let sized = |bytes| {
        let mut request = events(&["a"]);
        request.event[0].event.as_mut().unwrap().payload = vec![0; bytes].into();
        request
    };
    for (messages, limit) in [
        (vec![sized(1500)], "max-event-bytes"),
        (vec![sized(500); 5], "max-append-bytes"),
        (vec![sized(1), sized(3 << 20)], "max-append-bytes"),
    ] {
        let status = append(store, messages).await.unwrap_err();
        assert_eq!(codes(&status), (Code::InvalidArgument, Some("AXONIQ-2001")), "{status}");
        assert!(status.message().contains(limit), "{status}");
    }
    assert_eq!(head(store).await, 0);
}

#[tokio::test]
async fn the_context_names_a_log_that_must_exist() {
    let server = TestServer::start().await;
    let store = &mut Store::new(server.channel());
    let in_billing = || in_context("billing", stream::iter([events(&["a"])]));
    assert_eq!(codes(&store.append(in_billing()).await.unwrap_err()), (Code::NotFound, Some("AXONIQ-1302")));
    LogsClient::new(server.channel())
        .create_log(CreateLogRequest { log: "billing".into(), first: 0 })
        .await
        .unwrap();
    assert_eq!(store.append(in_billing()).await.unwrap().into_inner().consistency_marker, 1);
    assert_eq!(head(store).await, 0);
}

#[tokio::test]
async fn a_source_ends_with_one_marker_and_may_not_start_past_the_head() {
    let server = TestServer::start().await;
    let store = &mut Store::new(server.channel());
    assert_eq!(outline(&source(store, 0, vec![]).await.unwrap()), (vec![], 0));
    append(store, vec![events(&["a", "b", "a"])]).await.unwrap();
    assert_eq!(outline(&source(store, i64::MIN, vec![]).await.unwrap()), (vec![0, 1, 2], 3));
    assert_eq!(outline(&source(store, 1, about("a")).await.unwrap()), (vec![2], 3));
    assert_eq!(outline(&source(store, 0, about("z")).await.unwrap()), (vec![], 3));
    assert_eq!(outline(&source(store, 3, vec![]).await.unwrap()), (vec![], 3));
    let status = source(store, 4, vec![]).await.unwrap_err();
    assert_eq!(status.code(), Code::OutOfRange);
    assert_eq!(status.message(), "Start sequence cannot be larger than end sequence");
}

#[tokio::test]
async fn events_come_back_as_they_were_sent() {
    let server = TestServer::start().await;
    let store = &mut Store::new(server.channel());
    let full = Event {
        identifier: "same".into(),
        timestamp: -7,
        name: "Named".into(),
        version: "2".into(),
        payload: vec![0, 255].into(),
        metadata: [("k".into(), "v".into())].into(),
    };
    let sent = [full.clone(), Event::default(), full];
    store_events(store, sent.clone()).await;
    let sequenced = (0..).zip(sent).map(|(sequence, event)| SequencedEvent { sequence, event: Some(event) });
    let expected: Vec<_> = sequenced.map(Sourced::Event).chain([Sourced::ConsistencyMarker(3)]).collect();
    assert_eq!(source(store, 0, vec![]).await.unwrap(), expected);
}

#[tokio::test]
async fn a_stream_past_the_head_waits_and_ends_as_unavailable() {
    let server = TestServer::start().await;
    let store = &mut Store::new(server.channel());
    let request = StreamEventsRequest { from_sequence: 2, criterion: about("a") };
    let mut stream = store.stream(request).await.unwrap().into_inner();
    append(store, vec![events(&["a", "a", "b", "a"])]).await.unwrap();
    assert_eq!(soon(stream.next()).await.unwrap().unwrap().event.unwrap().sequence, 3);
    server.stop().await;
    assert_eq!(soon(stream.next()).await.unwrap().unwrap_err().code(), Code::Unavailable);
}

#[tokio::test]
async fn a_stream_whose_log_is_destroyed_ends_as_unavailable_and_is_then_not_found() {
    let server = TestServer::start().await;
    let store = &mut Store::new(server.channel());
    command(&server, CreateLog { name: "billing".into() }).await;
    let request = || in_context("billing", StreamEventsRequest::default());
    let mut stream = store.stream(request()).await.unwrap().into_inner();
    command(&server, DestroyLog { log: LogRef::existing("billing") }).await;
    assert_eq!(soon(stream.message()).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(codes(&store.stream(request()).await.unwrap_err()), (Code::NotFound, Some("AXONIQ-1302")));
}

#[tokio::test]
async fn a_trimmed_log_is_streamed_from_its_tail_but_sourced_only_once_its_admin_forgets_the_rest() {
    let server = TestServer::start().await;
    let store = &mut Store::new(server.channel());
    append(store, vec![events(&["a", "b", "c"])]).await.unwrap();
    trim(&server, 2).await;
    assert_eq!(store.get_tail(GetTailRequest {}).await.unwrap().into_inner().sequence, 2);
    for start in [i64::MIN, -1, 0, 1] {
        assert_eq!(source(store, start, about("a")).await.unwrap_err().code(), Code::OutOfRange);
        let refused = append(store, vec![unless(about("a"), start), events(&["a"])]).await.unwrap_err();
        assert!(refused.code() == Code::OutOfRange && refused.message().contains("trimmed"), "{refused}");
    }
    append(store, vec![unless(about("a"), i64::MAX), events(&["d"])]).await.unwrap();
    let request = StreamEventsRequest { from_sequence: -1, criterion: vec![] };
    let mut stream = store.stream(request).await.unwrap().into_inner();
    assert_eq!(soon(stream.message()).await.unwrap().unwrap().event.unwrap().sequence, 2);

    command(&server, DeclareTrimmed { log: LogRef::existing(DEFAULT_LOG), trimmed: TrimmedEvents::Forget })
        .await;
    for start in [i64::MIN, 0] {
        assert_eq!(outline(&source(store, start, vec![]).await.unwrap()), (vec![2, 3], 4));
    }
    append(store, vec![unless(about("a"), -1), events(&["a"])]).await.unwrap();
}

#[tokio::test]
async fn the_sequence_at_a_time_is_the_lowest_at_or_after_it_or_else_the_head() {
    let server = TestServer::start().await;
    let store = Store::new(server.channel());
    let at = async |timestamp| {
        store.clone().get_sequence_at(GetSequenceAtRequest { timestamp }).await.unwrap().into_inner().sequence
    };
    assert_eq!(at(5).await, 0);
    store_events(&mut store.clone(), [10, 30, 0, 40, 5].map(stamped)).await;
    for (timestamp, sequence) in [(i64::MIN, 0), (10, 0), (11, 1), (20, 1), (31, 3), (40, 3), (41, 5)] {
        assert_eq!(at(timestamp).await, sequence, "at {timestamp}");
    }
}

#[derive(Clone, Copy, Debug)]
enum Ending {
    HalfClose,
    Reset(h2::Reason),
    Disconnect,
}

/// Opens a transaction with one event, lets `store` append meanwhile, and ends it in this way.
async fn end_transaction(server: &TestServer, store: &mut Store, ending: Ending) {
    let (mut client, connection) =
        h2::client::handshake(TcpStream::connect(&server.address).await.unwrap()).await.unwrap();
    let connection = tokio::spawn(connection);
    let uri = format!("http://{}/{}/Append", server.address, dcb_event_store_server::SERVICE_NAME);
    let request = http::Request::post(uri).header("content-type", "application/grpc").body(()).unwrap();
    let (response, mut body) = client.send_request(request, false).unwrap();
    let message = events(&["open"]).encode_to_vec();
    body.send_data([&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat().into(), false)
        .unwrap();
    append(store, vec![events(&["meanwhile"])]).await.unwrap();
    match ending {
        Ending::HalfClose => body.send_data(Bytes::new(), true).unwrap(),
        Ending::Reset(reason) => body.send_reset(reason),
        Ending::Disconnect => connection.abort(),
    }
    assert_eq!(soon(response).await.is_ok(), matches!(ending, Ending::HalfClose));
    // By the end of these, a write that the ending had set off would be stored.
    for _ in 0..3 {
        append(store, vec![events(&["after"])]).await.unwrap();
    }
}

#[tokio::test]
async fn an_open_transaction_blocks_nobody_and_only_a_half_close_commits_it() {
    let server = TestServer::start().await;
    let store = &mut Store::new(server.channel());
    for ending in [Ending::Reset(h2::Reason::CANCEL), Ending::Reset(h2::Reason::NO_ERROR), Ending::Disconnect]
    {
        end_transaction(&server, store, ending).await;
        assert_eq!(outline(&source(store, 0, about("open")).await.unwrap()).0, [0; 0], "after {ending:?}");
    }
    end_transaction(&server, store, Ending::HalfClose).await;
    assert_eq!(outline(&source(store, 0, about("open")).await.unwrap()).0.len(), 1);
}
