//! The part of the story that enters by the other doors. `contents.txt` has the events that it becomes.

use std::collections::BTreeMap;

use futures::{TryStreamExt, stream};
use prost::Message;
use quorlog_proto::agent::unified_agent_service_client::UnifiedAgentServiceClient;
use quorlog_proto::axon::dcb::dcb_event_store_client::DcbEventStoreClient;
use quorlog_proto::axon::streams::persistent_stream_service_client::PersistentStreamServiceClient;
use quorlog_proto::axon::{dcb, streams};
use quorlog_proto::danube::edge::edge_replicator_service_client::EdgeReplicatorServiceClient;
use quorlog_proto::danube::{self, edge};
use quorlog_proto::ensign::deduplication::Strategy;
use quorlog_proto::ensign::ensign_client::EnsignClient;
use quorlog_proto::{agent, ensign};
use quorlog_tests::Node;
use tonic::{Request, Response, Status, Streaming};

const STRATEGIES: [Strategy; 5] =
    [Strategy::Strict, Strategy::Datagram, Strategy::KeyGrouped, Strategy::UniqueKey, Strategy::UniqueField];

pub async fn write(node: &Node, half: &str) {
    write_axon(node, half).await;
    write_ensign(node, half).await;
    assert_eq!(send_records(node, half).await, 0);
    write_danube(node, half).await;
}

/// Every repeat is known for one, so no log grows.
pub async fn check(node: &Node, half: &str) {
    let heads = async || Vec::from_iter(node.client().logs(half).await.unwrap().iter().map(|log| log.head));
    let before = heads().await;
    check_axon(node, half).await;
    check_ensign(node, half).await;
    assert_eq!(send_records(node, half).await, 9);
    assert_eq!(heads().await, before);
    replicate(node, &format!("/{half}/typed")).await;
    assert_eq!(node.client().log(&format!("/{half}/typed")).await.unwrap().head.0, 1);
}

async fn all<T>(response: Result<Response<Streaming<T>>, Status>) -> Vec<T> {
    response.unwrap().into_inner().try_collect().await.unwrap()
}

fn region() -> BTreeMap<String, String> {
    [("region".into(), "eu".into())].into()
}

fn in_context<T>(half: &str, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("axoniq-context", format!("{half}_axon").parse().unwrap());
    request
}

/// The door would spell this `MetaDataSequencingPolicy`, had it not kept the client's spelling.
fn sequencing_policy() -> Option<streams::SequencingPolicy> {
    Some(streams::SequencingPolicy {
        policy_name: "MetadataSequencingPolicy".into(),
        parameter: vec!["region".into()],
    })
}

async fn write_axon(node: &Node, half: &str) {
    let event = dcb::Event {
        identifier: "axon-1".into(),
        timestamp: 1_600_000_000_001,
        name: "Enrolled".into(),
        version: "3".into(),
        payload: "by axon".into(),
        metadata: region(),
    };
    let tagged = dcb::TaggedEvent {
        event: Some(event),
        tag: vec![dcb::Tag { key: "course".into(), value: "c1".into() }],
    };
    let append = stream::iter([dcb::AppendEventsRequest { condition: None, event: vec![tagged] }]);
    DcbEventStoreClient::new(node.root_channel()).append(in_context(half, append)).await.unwrap();

    let initialization_properties = Some(streams::InitializationProperties {
        segments: 2,
        sequencing_policy: sequencing_policy(),
        stream_name: "A projection".into(),
        ..Default::default()
    });
    let create = streams::CreateStreamRequest { stream_id: "projection".into(), initialization_properties };
    PersistentStreamServiceClient::new(node.root_channel())
        .create_stream(in_context(half, create))
        .await
        .unwrap();
}

async fn check_axon(node: &Node, half: &str) {
    let list = in_context(half, streams::ListStreamsRequest {});
    let listed = all(PersistentStreamServiceClient::new(node.root_channel()).list_streams(list).await).await;
    let [stream] = &listed[..] else { panic!("{listed:?}") };
    assert_eq!(
        (&*stream.stream_id, &*stream.stream_name, stream.segments.len()),
        ("projection", "A projection", 2)
    );
    assert_eq!(stream.sequencing_policy, sequencing_policy());
}

fn topic(half: &str, strategy: Strategy) -> ensign::Topic {
    let listed = |name: &str, is_used: bool| Vec::from_iter(is_used.then(|| name.to_owned()));
    let deduplication = Some(ensign::Deduplication {
        strategy: strategy.into(),
        keys: listed("region", matches!(strategy, Strategy::KeyGrouped | Strategy::UniqueKey)),
        fields: listed("id", strategy == Strategy::UniqueField),
        ..Default::default()
    });
    let name = format!("{half}_ensign_{}", strategy.as_str_name().to_lowercase());
    ensign::Topic { name, deduplication, ..Default::default() }
}

fn wrapper() -> ensign::EventWrapper {
    let mut event = ensign::Event {
        data: r#"{"id":1}"#.into(),
        metadata: region(),
        mimetype: ensign::Mime::ApplicationJson.into(),
        r#type: Some(ensign::Type {
            name: "Seen".into(),
            major_version: 1,
            minor_version: 2,
            patch_version: 3,
        }),
        created: None,
    };
    event.created.get_or_insert_default().seconds = 1_600_000_002;
    ensign::EventWrapper {
        event: event.encode_to_vec().into(),
        key: "sensor".into(),
        local_id: "id".into(),
        region: 1,
        publisher: Some(ensign::Publisher { client_id: "publisher".into(), ..Default::default() }),
        encryption: Some(ensign::Encryption { signature: "signed".into(), ..Default::default() }),
        compression: Some(ensign::Compression { algorithm: 0, level: 4 }),
        ..Default::default()
    }
}

async fn publish(node: &Node, topic: &ensign::Topic) {
    use ensign::publisher_request::Embed;
    let event = ensign::EventWrapper { topic_id: topic.id.clone(), ..wrapper() };
    let requests = [Embed::OpenStream(Default::default()), Embed::Event(event)];
    let requests = stream::iter(requests.map(|embed| ensign::PublisherRequest { embed: Some(embed) }));
    let replies = all(EnsignClient::new(node.root_channel()).publish(requests).await).await;
    assert!(matches!(replies[1].embed, Some(ensign::publisher_reply::Embed::Ack(_))), "{replies:?}");
}

/// A topic for each policy, with an event and its duplicate. The first gets its policy after it is made.
async fn write_ensign(node: &Node, half: &str) {
    let mut client = EnsignClient::new(node.root_channel());
    for strategy in STRATEGIES {
        let mut new = topic(half, strategy);
        let later = new.deduplication.take_if(|_| strategy == STRATEGIES[0]);
        let topic = client.create_topic(new).await.unwrap().into_inner();
        if later.is_some() {
            let policy = ensign::TopicPolicy {
                id: topic.name.clone(),
                deduplication_policy: later,
                ..Default::default()
            };
            client.set_topic_policy(policy).await.unwrap();
        }
        publish(node, &topic).await;
        publish(node, &topic).await;
    }
}

async fn check_ensign(node: &Node, half: &str) {
    let mut client = EnsignClient::new(node.root_channel());
    for strategy in STRATEGIES {
        let made = topic(half, strategy);
        let found = client.retrieve_topic(made.clone()).await.unwrap().into_inner();
        let policy =
            |topic: &ensign::Topic| topic.deduplication.clone().map(|it| (it.strategy, it.keys, it.fields));
        assert_eq!(policy(&found), policy(&made));

        let query = ensign::Query { query: format!("SELECT * FROM {}", found.name), ..Default::default() };
        let unplaced =
            |read| ensign::EventWrapper { id: "".into(), topic_id: "".into(), committed: None, ..read };
        assert_eq!(
            Vec::from_iter(all(client.en_sql(query).await).await.into_iter().map(unplaced)),
            [wrapper()]
        );

        publish(node, &found).await;
        let info = client.info(ensign::InfoRequest { topics: vec![found.id] }).await.unwrap().into_inner();
        let tallies = info.topics[0].types.iter().map(|of| (of.events, of.duplicates, of.data_size_bytes));
        assert_eq!(Vec::from_iter(tallies), [(1, 2, 8)]);
    }
}

/// An agent sends a number and a word, to a log that takes only numbers. Gives the mark that it found.
async fn send_records(node: &Node, half: &str) -> u64 {
    use agent::request::{DataBatch, Initialize, MessageMetaItem, Request, SessionMetaItem};
    let meta = [("log", format!("{half}_agent")), ("host", "h1".into())];
    let meta = meta.map(|(name, value)| SessionMetaItem { name: name.into(), value }).into();
    let shared_secret_key = node.root_token.unwrap_or_default().into();
    let initialize = Initialize { session_id: "agent-1".into(), meta, shared_secret_key };
    let level = MessageMetaItem {
        key: "level".into(),
        value: vec!["info".into(), "warn".into()],
        ..Default::default()
    };
    let batch = DataBatch {
        seq_no: vec![4, 9],
        timestamp: vec![1_600_000_000_003_456; 2],
        payload: vec!["42".into(), "word".into()],
        meta: vec![level],
    };
    let requests = [Request::Initialize(initialize), Request::DataBatch(batch)];
    let requests = stream::iter(requests.map(|request| agent::Request { request: Some(request) }));
    let replies = all(UnifiedAgentServiceClient::new(node.root_channel()).session(requests).await).await;
    let Some(agent::response::Response::Initialized(found)) = &replies[0].response else {
        panic!("{replies:?}")
    };
    found.last_seq_no
}

async fn replicate(node: &Node, topic: &str) {
    let message = danube::StreamMessage {
        msg_id: Some(danube::MsgId { topic_offset: 17, ..Default::default() }),
        payload: "by danube".into(),
        publish_time: 1_600_000_000_004,
        producer_name: "mqtt".into(),
        attributes: region(),
        schema_id: Some(7),
        schema_version: Some(2),
        routing_key: Some("valve".into()),
        ..Default::default()
    };
    let batch =
        edge::ReplicateBatch { topic_name: topic.into(), messages: vec![message], batch_last_offset: 17 };
    let acks = all(EdgeReplicatorServiceClient::new(node.root_channel())
        .replicate_data(stream::iter([batch]))
        .await)
    .await;
    assert_eq!(Vec::from_iter(acks.iter().map(|ack| ack.acked_offset)), [17]);
}

async fn write_danube(node: &Node, half: &str) {
    let register = async |edge: &str, topics: &[&str]| {
        let declare = |&name: &&str| edge::EdgeTopicDeclaration {
            topic_name: format!("/{edge}/{name}"),
            schema_subject: (name == "typed").then(|| format!("{half}_string")),
        };
        let request = edge::RegisterEdgeRequest {
            edge_name: edge.into(),
            topics: topics.iter().map(declare).collect(),
        };
        EdgeReplicatorServiceClient::new(node.root_channel()).register_edge(request).await.unwrap();
    };
    register(half, &["destroyed", "dropped", "reset", "typed"]).await;
    for topic in ["reset", "typed", "typed"] {
        replicate(node, &format!("/{half}/{topic}")).await;
    }
    register(half, &["destroyed", "reset", "typed"]).await;
    node.run(&["edge", "reset", half, "--topic", &format!("/{half}/reset")]).ok();
    register(&format!("{half}_gone"), &[]).await;
    node.run(&["edge", "delete", &format!("{half}_gone")]).ok();
}
