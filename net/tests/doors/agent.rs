use std::collections::BTreeMap;

use quorlog_core::limits::Limits;
use quorlog_proto::agent::request::{
    DataBatch, Initialize, MessageMetaItem, Request as Said, SessionMetaItem,
};
use quorlog_proto::agent::response::{Initialized, Response as Told};
use quorlog_proto::agent::unified_agent_service_client::UnifiedAgentServiceClient;
use quorlog_proto::agent::{Request, Response};
use tonic::Code;

use crate::harness::TestServer;
use crate::streams::{Duplex, client, enforce_integers, events, payloads};

type Session = Duplex<Request, Response>;

async fn connect(server: &TestServer) -> Session {
    let mut client = UnifiedAgentServiceClient::new(server.channel());
    Duplex::open(async |requests| client.session(requests).await.unwrap().into_inner()).await
}

fn initialize(id: &str, meta: &[(&str, &str)]) -> Request {
    let meta = meta.iter().map(|&(name, value)| SessionMetaItem { name: name.into(), value: value.into() });
    let initialize = Initialize { session_id: id.into(), meta: meta.collect(), ..Default::default() };
    Request { request: Some(Said::Initialize(initialize)) }
}

async fn open(server: &TestServer, id: &str, meta: &[(&str, &str)]) -> (Session, Initialized) {
    let mut session = connect(server).await;
    session.send(initialize(id, meta));
    match session.next().await {
        Ok(Response { response: Some(Told::Initialized(initialized)) }) => (session, initialized),
        other => panic!("not initialized: {other:?}"),
    }
}

/// Records whose payloads are their seq_nos.
fn numbered(seq_nos: &[u64]) -> DataBatch {
    let payload = seq_nos.iter().map(|seq_no| seq_no.to_string().into()).collect();
    DataBatch { seq_no: seq_nos.into(), timestamp: vec![0; seq_nos.len()], payload, meta: Vec::new() }
}

fn data(batch: DataBatch) -> Request {
    Request { request: Some(Said::DataBatch(batch)) }
}

fn column(key: &str, values: &[&str], skip_start: &[u32], skip_length: &[u32]) -> MessageMetaItem {
    let value = values.iter().map(|&value| value.into()).collect();
    MessageMetaItem { key: key.into(), value, skip_start: skip_start.into(), skip_length: skip_length.into() }
}

/// Sends `batches` without waiting, half-closes, and returns the acks and how the stream ends.
async fn finish(session: Session, batches: impl IntoIterator<Item = DataBatch>) -> (Vec<u64>, Code) {
    batches.into_iter().for_each(|batch| session.send(data(batch)));
    let (responses, code) = session.finish().await;
    let acks = responses.into_iter().map(|response| match response.response {
        Some(Told::Ack(ack)) => ack.seq_no,
        other => panic!("not an ack: {other:?}"),
    });
    (acks.collect(), code)
}

#[tokio::test]
async fn initialize_comes_first_and_once() {
    let server = TestServer::start().await;
    assert_eq!(finish(connect(&server).await, [numbered(&[1])]).await, (vec![], Code::FailedPrecondition));
    let (session, _) = open(&server, "s", &[]).await;
    session.send(data(numbered(&[1])));
    session.send(initialize("s", &[]));
    assert_eq!(finish(session, [numbered(&[2])]).await, (vec![1], Code::FailedPrecondition));
    assert_eq!(payloads(&server, "agent").await, ["1"]);
}

#[tokio::test]
async fn an_empty_id_gets_a_new_one_and_an_unknown_id_starts_from_nothing() {
    let server = TestServer::start().await;
    let ((session, first), (_, second)) = (open(&server, "", &[]).await, open(&server, "", &[]).await);
    assert!(!first.session_id.is_empty() && first.session_id != second.session_id);
    finish(session, [numbered(&[7])]).await;
    assert_eq!(open(&server, &first.session_id, &[]).await.1.last_seq_no, 7);
    assert_eq!(open(&server, "new", &[]).await.1, Initialized { session_id: "new".into(), last_seq_no: 0 });
}

#[tokio::test]
async fn session_meta_names_the_log_and_lies_below_each_records_own() {
    let server = TestServer::start().await;
    let meta = [("log", "app"), ("host", "h1"), ("level", "info"), ("_reusable", "true")];
    let batch = DataBatch { meta: vec![column("level", &["error"], &[], &[])], ..numbered(&[1, 2]) };
    finish(open(&server, "s", &meta).await.0, [batch]).await;
    let expected = ["error", "info"]
        .map(|level| BTreeMap::from([("host".to_owned(), "h1".to_owned()), ("level".into(), level.into())]));
    assert_eq!(
        events(&server, "app").await.into_iter().map(|event| event.metadata).collect::<Vec<_>>(),
        expected
    );
}

#[tokio::test]
async fn repeats_are_skipped_however_they_are_batched_and_are_acked_too() {
    let server = TestServer::start().await;
    let big = 1 << 62;
    let batches = [&[big, big + 1][..], &[big + 1, big + 9], &[big]].map(numbered);
    assert_eq!(
        finish(open(&server, "s", &[]).await.0, batches).await,
        (vec![big + 1, big + 9, big + 9], Code::Ok)
    );
    let batches = [&[big][..], &[big + 1, big + 9, big + 10]].map(numbered);
    assert_eq!(finish(open(&server, "s", &[]).await.0, batches).await, (vec![big + 9, big + 10], Code::Ok));
    assert_eq!(payloads(&server, "agent").await, [0, 1, 9, 10].map(|more| (big + more).to_string()));
    let session = client(&server).session("agent", "s").await.unwrap();
    assert_eq!((session.last_seq_no, session.events, session.skipped), (Some(big + 10), 4, 5));
}

#[tokio::test]
async fn meta_values_fill_the_indexes_that_are_not_skipped() {
    let server = TestServer::start().await;
    let meta = vec![column("m", &["a", "b", "c"], &[1, 4], &[2, 1]), column("n", &["z"], &[0], &[7])];
    finish(open(&server, "s", &[]).await.0, [DataBatch { meta, ..numbered(&[1, 2, 3, 4, 5, 6, 7, 8]) }])
        .await;
    let events = events(&server, "agent").await;
    let values =
        |key| events.iter().map(|event| event.metadata.get(key).map_or("-", |v| v)).collect::<String>();
    assert_eq!([values("m"), values("n")], ["a--b-c--", "-------z"]);
}

#[tokio::test]
async fn a_malformed_batch_stores_nothing_and_neither_does_any_behind_it() {
    let server = TestServer::start().await;
    let with = |meta| DataBatch { meta, ..numbered(&[2, 3, 4]) };
    let malformed = [
        DataBatch { timestamp: vec![0], ..numbered(&[2, 3]) },
        DataBatch { payload: Vec::new(), ..numbered(&[2]) },
        numbered(&[3, 2]),
        numbered(&[2, 2]),
        with(vec![column("m", &[], &[0, 1], &[2, 1])]),
        with(vec![column("m", &[], &[2], &[2])]),
        with(vec![column("m", &[], &[u32::MAX], &[u32::MAX])]),
        with(vec![column("m", &[], &[0], &[])]),
        with(vec![column("m", &["a", "b", "c"], &[1], &[1])]),
        with(vec![column("m", &["a"], &[], &[]); 2]),
    ];
    for batch in malformed {
        let ended =
            finish(open(&server, "s", &[]).await.0, [numbered(&[1]), batch.clone(), numbered(&[9])]).await;
        assert_eq!(ended, (vec![1], Code::InvalidArgument), "{batch:?}");
    }
    assert_eq!(payloads(&server, "agent").await, ["1"]);
}

#[tokio::test]
async fn a_half_close_is_followed_by_every_ack_and_then_ok() {
    let server = TestServer::with_limits(Limits { in_flight_bytes: 8192, ..Limits::tiny() }).await;
    let batches = (1..=300).map(|seq_no| numbered(&[seq_no]));
    assert_eq!(finish(open(&server, "s", &[]).await.0, batches).await, ((1..=300).collect(), Code::Ok));
    assert_eq!(payloads(&server, "agent").await, (1..=300).map(|n| n.to_string()).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_newer_stream_on_another_node_aborts_the_older_even_while_it_is_idle() {
    let servers = TestServer::cluster(3).await;
    let (mut old, _) = open(&servers[0], "s", &[]).await;
    old.send(data(numbered(&[1])));
    old.next().await.unwrap();
    let (busy, initialized) = open(&servers[1], "s", &[]).await;
    assert_eq!((initialized.last_seq_no, old.next().await), (1, Err(Code::Aborted)));

    let (new, _) = open(&servers[2], "s", &[]).await;
    assert_eq!(finish(busy, [numbered(&[5])]).await, (vec![], Code::Aborted));
    assert_eq!(finish(new, [numbered(&[2])]).await, (vec![2], Code::Ok));
    assert_eq!(payloads(&servers[0], "agent").await, ["1", "2"]);
}

#[tokio::test]
async fn the_headers_give_the_largest_message_and_offer_no_reuse() {
    let server = TestServer::start().await;
    let response =
        UnifiedAgentServiceClient::new(server.channel()).session(futures::stream::pending()).await.unwrap();
    assert_eq!(response.metadata().get("ua-max-receive-message-size").unwrap(), "33554432");
    assert_eq!(response.metadata().get("ua-reuse-sessions"), None);
}

#[tokio::test]
async fn the_highest_seq_no_is_ignored() {
    let server = TestServer::start().await;
    let batches = [&[1, u64::MAX][..], &[u64::MAX], &[2]].map(numbered);
    assert_eq!(finish(open(&server, "s", &[]).await.0, batches).await, (vec![1, 2], Code::Ok));
    assert_eq!(payloads(&server, "agent").await, ["1", "2"]);
}

#[tokio::test]
async fn a_record_keeps_its_microseconds_and_may_be_empty() {
    let server = TestServer::start().await;
    let batch =
        DataBatch { timestamp: vec![1_700_000_000_123_456], payload: vec!["".into()], ..numbered(&[4]) };
    finish(open(&server, "s", &[]).await.0, [batch]).await;
    let event = events(&server, "agent").await.remove(0);
    assert_eq!((&*event.id, event.timestamp.0, event.payload.len()), ("s:4", 1_700_000_000_123, 0));
    assert_eq!(event.envelope.unwrap().bytes, br#"{"timestamp_us":1700000000123456}"#);
}

#[tokio::test]
async fn a_record_that_does_not_fit_the_schema_is_set_aside_once_and_acked() {
    let server = TestServer::start().await;
    enforce_integers(&server, "agent").await;
    let batch = DataBatch { payload: vec!["1".into(), "oops".into(), "3".into()], ..numbered(&[1, 2, 3]) };
    assert_eq!(finish(open(&server, "s", &[]).await.0, [batch.clone(), batch]).await, (vec![3, 3], Code::Ok));
    assert_eq!(payloads(&server, "agent").await, ["1", "3"]);
    let rejected = events(&server, "agent.rejected").await;
    assert_eq!(
        rejected.iter().map(|event| (&*event.id, &*event.payload)).collect::<Vec<_>>(),
        [("s:2", &b"oops"[..])]
    );
    assert!(rejected[0].metadata["quorlog.rejected_reason"].contains("\"integers\""));
}

#[tokio::test]
async fn a_record_as_large_as_the_headers_allow_is_set_aside_whole() {
    let server =
        TestServer::with_limits(Limits { event_bytes: 10_000, append_bytes: 100_000, ..Limits::default() })
            .await;
    let large = "x".repeat(100_000);
    let batch = DataBatch { payload: vec![large.clone().into()], ..numbered(&[1]) };
    assert_eq!(
        finish(open(&server, "s", &[]).await.0, [batch, numbered(&[2])]).await,
        (vec![1, 2], Code::Ok)
    );
    assert_eq!(payloads(&server, "agent").await, ["2"]);
    assert_eq!(payloads(&server, "agent.rejected").await.concat(), large);
}

#[tokio::test]
async fn an_idle_stream_ends_when_its_session_is_deleted_or_its_node_stops() {
    let server = TestServer::start().await;
    let ((mut deleted, _), (mut other, _)) = (open(&server, "a", &[]).await, open(&server, "b", &[]).await);
    client(&server).delete_session("agent", "a").await.unwrap();
    assert_eq!(deleted.next().await, Err(Code::Aborted));
    server.stop().await;
    assert_eq!(other.next().await, Err(Code::Unavailable));
}

#[tokio::test]
async fn an_agent_that_counts_again_has_its_new_records_stored_and_acked_by_their_own_numbers() {
    let server = TestServer::start().await;
    let at =
        |time_us, seq_nos: &[u64]| DataBatch { timestamp: vec![time_us; seq_nos.len()], ..numbered(seq_nos) };
    finish(open(&server, "s", &[("pid", "1")]).await.0, [at(1000, &[1, 2, 3])]).await;
    let batches = [at(1000, &[1, 2]), at(9000, &[1]), at(9000, &[1, 2])];
    assert_eq!(finish(open(&server, "s", &[("pid", "2")]).await.0, batches).await, (vec![3, 1, 2], Code::Ok));
    let ids = Vec::from_iter(events(&server, "agent").await.into_iter().map(|event| event.id));
    assert_eq!(ids, ["s:1", "s:2", "s:3", "s:1@2", "s:2@2"]);
}
