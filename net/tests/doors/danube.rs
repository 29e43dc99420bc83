use quorlog_core::limits::Limits;
use quorlog_core::schemas::DeleteSubject;
use quorlog_net::server::Settings;
use quorlog_proto::danube::discovery_client::DiscoveryClient;
use quorlog_proto::danube::edge::EdgeChangeType::{self, SchemaRemoved, SchemaUpdated, TopicRemoved};
use quorlog_proto::danube::edge::edge_replicator_service_client::EdgeReplicatorServiceClient as EdgeClient;
use quorlog_proto::danube::edge::{
    EdgeHeartbeatRequest, EdgeHeartbeatResponse, EdgeTopicDeclaration, RegisterEdgeRequest,
    RegisterEdgeResponse, ReplicateAck, ReplicateBatch,
};
use quorlog_proto::danube::topic_lookup_response::LookupType;
use quorlog_proto::danube::{MsgId, StreamMessage, TopicLookupRequest};
use tonic::Code;
use tonic::transport::Endpoint;

use crate::harness::{TestServer, soon};
use crate::streams::{Duplex, add_schema, change_schemas, client, enforce_integers, events, payloads};

const TOPIC: &str = "/e/t";

fn declare(edge: &str, topics: &[(&str, Option<&str>)]) -> RegisterEdgeRequest {
    let topics = topics.iter().map(|&(name, subject)| EdgeTopicDeclaration {
        topic_name: name.into(),
        schema_subject: subject.map(Into::into),
    });
    RegisterEdgeRequest { edge_name: edge.into(), topics: topics.collect() }
}

async fn register(server: &TestServer, topics: &[(&str, Option<&str>)]) -> RegisterEdgeResponse {
    soon(EdgeClient::new(server.channel()).register_edge(declare("e", topics))).await.unwrap().into_inner()
}

async fn registered() -> TestServer {
    let server = TestServer::start().await;
    register(&server, &[(TOPIC, None)]).await;
    server
}

async fn heartbeat(server: &TestServer, config_version: u64) -> Result<EdgeHeartbeatResponse, Code> {
    let request = EdgeHeartbeatRequest { edge_name: "e".into(), config_version };
    let response = EdgeClient::new(server.channel()).edge_heartbeat(request).await;
    response.map(tonic::Response::into_inner).map_err(|status| status.code())
}

/// Each change as its topic, its type and its schema's version.
async fn changes(server: &TestServer, since: u64) -> Vec<(String, EdgeChangeType, Option<u32>)> {
    let changes = heartbeat(server, since).await.unwrap().changes;
    let version = |schema: &Option<_>| {
        schema.as_ref().map(|schema: &quorlog_proto::danube::edge::ResolvedSchema| schema.schema_version)
    };
    changes
        .iter()
        .map(|change| (change.topic_name.clone(), change.change_type(), version(&change.schema)))
        .collect()
}

fn message(offset: u64) -> StreamMessage {
    let msg_id = Some(MsgId { topic_offset: offset, ..Default::default() });
    StreamMessage { msg_id, payload: offset.to_string().into(), ..Default::default() }
}

/// Messages whose payloads are their offsets.
fn batch(topic: &str, offsets: &[u64]) -> ReplicateBatch {
    ReplicateBatch {
        topic_name: topic.into(),
        messages: offsets.iter().copied().map(message).collect(),
        batch_last_offset: offsets.last().copied().unwrap_or_default(),
    }
}

async fn connect(server: &TestServer) -> Duplex<ReplicateBatch, ReplicateAck> {
    let mut client = EdgeClient::new(server.channel());
    Duplex::open(async |batches| client.replicate_data(batches).await.unwrap().into_inner()).await
}

/// Sends `batches` down one stream without waiting, and returns the acked offsets and how the stream ends.
async fn replicate(
    server: &TestServer,
    batches: impl IntoIterator<Item = ReplicateBatch>,
) -> (Vec<u64>, Code) {
    let (stream, mut topics) = (connect(server).await, Vec::new());
    for batch in batches {
        topics.push(batch.topic_name.clone());
        stream.send(batch);
    }
    let (acks, code) = stream.finish().await;
    assert!(acks.iter().zip(topics).all(|(ack, topic)| ack.topic_name == topic));
    (acks.iter().map(|ack| ack.acked_offset).collect(), code)
}

#[tokio::test]
async fn each_topic_of_a_registration_has_its_own_result() {
    let server = TestServer::start().await;
    add_schema(&server, "known", "{}").await;
    let topics = [
        ("/e/plain", None),
        ("/e/typed", Some("known")),
        ("/e/early", Some("unknown")),
        ("/other/t", None),
        ("/e/a b", None),
        ("/e/a/b", None),
    ];
    let response = register(&server, &topics).await;
    assert_eq!((response.success, response.config_version), (true, 1));
    let results = response
        .topics
        .iter()
        .map(|t| (t.topic_created, t.schema_resolved, t.schema.is_some(), t.error.is_empty()));
    let refused = (false, false, false, false);
    let expected = [
        (true, true, false, true),
        (true, true, true, true),
        (true, false, false, false),
        refused,
        refused,
        refused,
    ];
    assert_eq!(results.collect::<Vec<_>>(), expected);
    assert!(response.topics[2].error.ends_with("add it, and then restart the edge"));

    let schema = response.topics[1].schema.as_ref().unwrap();
    assert_eq!(
        (&*schema.subject, schema.schema_version, &*schema.schema_definition),
        ("known", 1, &b"{}"[..])
    );
    assert_eq!((&*schema.schema_type, &*schema.compatibility_mode), ("json_schema", "backward"));
    assert_eq!(schema.fingerprint, "sha256:44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a");
    assert_eq!(client(&server).logs("/").await.unwrap().len(), 3);
    let nameless = EdgeClient::new(server.channel()).register_edge(declare("", &[])).await;
    assert_eq!(nameless.unwrap_err().code(), Code::InvalidArgument);
}

#[tokio::test]
async fn registering_again_changes_only_what_differs() {
    let server = registered().await;
    replicate(&server, [batch(TOPIC, &[0])]).await;
    let same = register(&server, &[(TOPIC, None)]).await;
    assert_eq!((same.config_version, same.topics[0].topic_created), (1, false));
    let other = register(&server, &[("/e/new", None)]).await;
    assert_eq!((other.config_version, other.topics[0].topic_created), (2, true));
    assert_eq!(replicate(&server, [batch(TOPIC, &[1])]).await, (vec![], Code::NotFound));
    assert_eq!(payloads(&server, TOPIC).await, ["0"]);
}

#[tokio::test]
async fn a_heartbeat_with_the_present_version_writes_nothing() {
    let server = TestServer::start().await;
    assert_eq!(heartbeat(&server, 1).await, Err(Code::NotFound));
    register(&server, &[(TOPIC, None)]).await;
    let applied = server.handle.latest().unwrap().applied();
    assert_eq!(
        heartbeat(&server, 1).await,
        Ok(EdgeHeartbeatResponse { config_version: 1, ..Default::default() })
    );
    assert_eq!(server.handle.latest().unwrap().applied(), applied);
}

#[tokio::test]
async fn a_heartbeat_brings_each_topics_latest_change_since_any_version() {
    let server = TestServer::start().await;
    add_schema(&server, "s", "{}").await;
    register(&server, &[("/e/a", Some("s")), ("/e/b", Some("s")), ("/e/c", Some("later")), ("/e/d", None)])
        .await;
    add_schema(&server, "unrelated", "{}").await;
    add_schema(&server, "s", "{ }").await;
    let updated = ["/e/a", "/e/b"].map(|topic| (topic.to_owned(), SchemaUpdated, Some(2)));
    assert_eq!(changes(&server, 1).await, updated);

    client(&server).destroy_log("/e/b").await.unwrap();
    change_schemas(&server, DeleteSubject { subject: "s".into() }).await;
    add_schema(&server, "later", "{}").await;
    let all = [("/e/a", SchemaRemoved, None), ("/e/b", TopicRemoved, None), ("/e/c", SchemaUpdated, Some(1))]
        .map(|(topic, kind, version)| (topic.to_owned(), kind, version));
    assert_eq!(changes(&server, 1).await, all);
    assert_eq!(changes(&server, 4).await, all[2..]);
    let [old, present] = [heartbeat(&server, 4).await.unwrap(), heartbeat(&server, 5).await.unwrap()];
    assert_eq!((old.changed, old.config_version, present.changed), (true, 5, false));
}

#[tokio::test]
async fn an_edge_is_told_when_an_earlier_text_comes_back_into_force() {
    let server = TestServer::start().await;
    add_schema(&server, "s", "{}").await;
    add_schema(&server, "s", "{ }").await;
    register(&server, &[("/e/a", Some("s"))]).await;
    add_schema(&server, "s", "{}").await;
    let change = heartbeat(&server, 1).await.unwrap().changes.pop().unwrap();
    let schema = change.schema.unwrap();
    assert_eq!((schema.schema_version, &*schema.schema_definition), (3, &b"{}"[..]));
}

#[tokio::test]
async fn a_lookup_points_to_this_node() {
    let server = registered().await;
    let mut discovery = DiscoveryClient::new(server.channel());
    let request = |topic: &str| TopicLookupRequest { request_id: 9, topic: topic.into() };
    let found = discovery.topic_lookup(request(TOPIC)).await.unwrap().into_inner();
    let url = format!("http://{}", server.address);
    assert_eq!((found.request_id, found.response_type()), (9, LookupType::Connect));
    assert_eq!([found.connect_url, found.broker_url], [url.clone(), url]);
    for topic in ["/e/other", ""] {
        assert_eq!(discovery.topic_lookup(request(topic)).await.unwrap_err().code(), Code::NotFound);
    }
}

#[tokio::test]
async fn a_lookup_that_has_come_through_a_tunnel_to_a_port_with_tls_points_back_to_the_tunnel() {
    let server = TestServer::with_settings(Settings { tls: true, ..Settings::default() }).await;
    register(&server, &[(TOPIC, None)]).await;
    let own = format!("https://{}", server.address);
    for (dialled, expected) in
        [("http://localhost:6650", "http://localhost:6650"), ("https://localhost:6650", &own)]
    {
        // The origin is only what the request says. The connection is the server's.
        let endpoint = Endpoint::from_shared(format!("http://{}", server.address)).unwrap();
        let mut client = DiscoveryClient::new(endpoint.origin(dialled.parse().unwrap()).connect_lazy());
        let found = client
            .topic_lookup(TopicLookupRequest { request_id: 1, topic: TOPIC.into() })
            .await
            .unwrap()
            .into_inner();
        assert_eq!([found.connect_url, found.broker_url], [expected; 2]);
    }
}

#[tokio::test]
async fn every_batch_is_acked_with_its_own_last_offset_and_overlaps_are_stored_once() {
    let server = registered().await;
    let empty = ReplicateBatch { batch_last_offset: 50, ..batch(TOPIC, &[]) };
    assert_eq!(replicate(&server, [empty]).await, (vec![50], Code::Ok));
    for offsets in [&[0][..], &[0, 1, 4], &[0], &[4, 5]] {
        assert_eq!(
            replicate(&server, [batch(TOPIC, offsets)]).await,
            (vec![*offsets.last().unwrap()], Code::Ok)
        );
    }
    assert_eq!(payloads(&server, TOPIC).await, ["0", "1", "4", "5"]);
}

#[tokio::test]
async fn messages_without_ids_are_keyed_by_their_batch() {
    let server = TestServer::with_limits(Limits::tiny()).await;
    register(&server, &[(TOPIC, None)]).await;
    let keyed = |key: u64| {
        let messages = (0..20).map(|n| StreamMessage { msg_id: None, ..message(100 * key + n) }).collect();
        ReplicateBatch { topic_name: TOPIC.into(), messages, batch_last_offset: key }
    };
    assert_eq!(replicate(&server, [0, 0, 1, 0, 1].map(keyed)).await, (vec![0, 0, 1, 0, 1], Code::Ok));
    assert_eq!(
        payloads(&server, TOPIC).await,
        (0..20).chain(100..120).map(|n| n.to_string()).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn a_stream_may_mix_topics_and_stops_at_its_first_failure() {
    let server = TestServer::start().await;
    register(&server, &[("/e/a", None), ("/e/b", None)]).await;
    let batches = [batch("/e/a", &[0]), batch("/e/b", &[7]), batch("/e/a", &[1])];
    assert_eq!(replicate(&server, batches).await, (vec![0, 7, 1], Code::Ok));
    for (bad, code) in
        [(batch("/e/c", &[0]), Code::NotFound), (batch("/e/b", &[9, 8]), Code::InvalidArgument)]
    {
        assert_eq!(
            replicate(&server, [batch("/e/a", &[2]), bad, batch("/e/a", &[3])]).await,
            (vec![2], code)
        );
    }
    assert_eq!(
        (payloads(&server, "/e/a").await.concat(), payloads(&server, "/e/b").await.concat()),
        ("012".into(), "7".into())
    );
}

#[tokio::test]
async fn a_batch_whose_events_outgrow_the_limit_on_appends_is_taken() {
    let server = TestServer::with_limits(Limits { append_bytes: 100_000, ..Limits::default() }).await;
    register(&server, &[(TOPIC, None)]).await;
    let offsets: Vec<u64> = (0..30_000).collect();
    assert_eq!(replicate(&server, [batch(TOPIC, &offsets)]).await, (vec![29_999], Code::Ok));
    assert_eq!(client(&server).log(TOPIC).await.unwrap().head.0, 30_000);
}

#[tokio::test]
async fn a_newer_stream_aborts_an_idle_older_one() {
    let servers = TestServer::cluster(3).await;
    register(&servers[0], &[(TOPIC, None)]).await;
    let mut old = connect(&servers[1]).await;
    old.send(batch(TOPIC, &[0]));
    old.next().await.unwrap();
    assert_eq!(replicate(&servers[2], [batch(TOPIC, &[0, 1])]).await, (vec![1], Code::Ok));
    assert_eq!(old.next().await, Err(Code::Aborted));
}

#[tokio::test]
async fn a_wiped_edge_has_all_its_messages_stored_once_with_distinct_ids() {
    let server = registered().await;
    let life = |number: u64, count: u64| {
        let timed = move |offset| StreamMessage { publish_time: 1000 * number + offset, ..message(offset) };
        (0..count).step_by(100).map(move |first| ReplicateBatch {
            messages: (first..first + 100).map(timed).collect(),
            ..batch(TOPIC, &[first + 99])
        })
    };
    for (number, count) in [(1, 500), (1, 500), (2, 600), (2, 600)] {
        register(&server, &[(TOPIC, None)]).await;
        for batch in life(number, count) {
            let last = batch.batch_last_offset;
            assert_eq!(replicate(&server, [batch]).await, (vec![last], Code::Ok));
        }
    }
    let ids = (0..500)
        .map(|offset| format!("/e/t:{offset}"))
        .chain((0..600).map(|offset| format!("/e/t:{offset}@2")));
    assert!(events(&server, TOPIC).await.into_iter().map(|event| event.id).eq(ids));
    let session = client(&server).edge("e").await.unwrap().1.remove(0).session.unwrap();
    assert_eq!((session.last_seq_no, session.skipped, session.restarts), (Some(599), 1100, 1));
}

#[tokio::test]
async fn a_replay_is_counted_as_repeats_until_a_reset_or_a_destroy() {
    let server = registered().await;
    let client = client(&server);
    replicate(&server, [batch(TOPIC, &[0, 1, 2]), batch(TOPIC, &[0, 1])]).await;
    let session = client.edge("e").await.unwrap().1.remove(0).session.unwrap();
    assert_eq!((session.last_seq_no, session.skipped, session.expires_ms), (Some(2), 2, None));

    assert_eq!(client.reset_edge("e", None).await.unwrap(), 1);
    replicate(&server, [batch(TOPIC, &[0])]).await;
    assert_eq!(payloads(&server, TOPIC).await, ["0", "1", "2", "0"]);

    client.destroy_log(TOPIC).await.unwrap();
    assert_eq!(replicate(&server, [batch(TOPIC, &[0])]).await, (vec![], Code::NotFound));
    register(&server, &[(TOPIC, None)]).await;
    replicate(&server, [batch(TOPIC, &[0])]).await;
    assert_eq!(payloads(&server, TOPIC).await, ["0"]);
}

#[tokio::test]
async fn a_message_keeps_its_fields() {
    let server = registered().await;
    let message = StreamMessage {
        publish_time: 1_700_000_000_123,
        producer_name: "mqtt".into(),
        attributes: [("unit".to_owned(), "°C".to_owned())].into(),
        schema_id: Some(7),
        schema_version: Some(2),
        routing_key: Some("sensor-1".into()),
        ..message(3)
    };
    replicate(&server, [ReplicateBatch { messages: vec![message.clone()], ..batch(TOPIC, &[3]) }]).await;
    let event = events(&server, TOPIC).await.remove(0);
    assert_eq!((&*event.id, event.timestamp.0), ("/e/t:3", 1_700_000_000_123));
    assert_eq!((event.metadata, &*event.routing_key), (message.attributes, &b"sensor-1"[..]));
    assert_eq!(
        event.envelope.unwrap().bytes,
        br#"{"producer_name":"mqtt","schema_id":7,"schema_version":2}"#
    );
}

#[tokio::test]
async fn a_message_that_does_not_fit_the_schema_is_set_aside_and_acked() {
    let server = registered().await;
    enforce_integers(&server, TOPIC).await;
    let messages = vec![StreamMessage { payload: "oops".into(), ..message(0) }, message(1)];
    assert_eq!(
        replicate(&server, [ReplicateBatch { messages, ..batch(TOPIC, &[1]) }]).await,
        (vec![1], Code::Ok)
    );
    assert_eq!(payloads(&server, TOPIC).await, ["1"]);
    assert_eq!(payloads(&server, "/e/t.rejected").await, ["oops"]);
}
