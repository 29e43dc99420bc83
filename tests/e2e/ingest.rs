//! Edges and sessions on real processes. `tests/clients/ingest` sends records while nodes are killed.

use futures::{StreamExt, stream};
use quorlog_proto::agent::request::{Initialize, Request as Said};
use quorlog_proto::agent::unified_agent_service_client::UnifiedAgentServiceClient;
use quorlog_proto::danube::edge::EdgeChangeType::{self, SchemaRemoved, SchemaUpdated, TopicRemoved};
use quorlog_proto::danube::edge::edge_replicator_service_client::EdgeReplicatorServiceClient as EdgeClient;
use quorlog_proto::danube::edge::{
    EdgeHeartbeatRequest, EdgeTopicDeclaration, RegisterEdgeRequest, ReplicateBatch,
};
use quorlog_proto::danube::{MsgId, StreamMessage};
use quorlog_tests::{Cluster, Node};
use serde_json::json;
use tonic::Code;

use crate::quorlog;

/// Registers the edge `e` with one try, as a stock edge does, and returns its version.
async fn register(node: &Node) -> u64 {
    let topic = |name: &str, subject: Option<&str>| EdgeTopicDeclaration {
        topic_name: name.into(),
        schema_subject: subject.map(Into::into),
    };
    let topics = vec![topic("/e/plain", None), topic("/e/typed", Some("s"))];
    let request = RegisterEdgeRequest { edge_name: "e".into(), topics };
    EdgeClient::new(node.channel()).register_edge(request).await.unwrap().into_inner().config_version
}

/// Kills the leader, and returns the one change that a survivor's next heartbeat brings.
async fn change_after_failover(
    cluster: &mut Cluster,
    version: &mut u64,
) -> (String, EdgeChangeType, Option<u32>) {
    let leader = cluster.leader();
    cluster.nodes[leader].kill();
    let request = EdgeHeartbeatRequest { edge_name: "e".into(), config_version: *version };
    let mut edge = EdgeClient::new(cluster.nodes[(leader + 1) % 3].channel());
    let mut response = edge.edge_heartbeat(request).await.unwrap().into_inner();
    cluster.nodes[leader].restart();

    assert_eq!((response.changed, response.config_version, response.changes.len()), (true, *version + 1, 1));
    *version = response.config_version;
    let change = response.changes.remove(0);
    let kind = change.change_type();
    (change.topic_name, kind, change.schema.map(|schema| schema.schema_version))
}

#[tokio::test(flavor = "multi_thread")]
async fn each_change_reaches_an_edge_in_its_next_heartbeat_across_a_failover() {
    let mut cluster = quorlog().cluster(3, &[]);
    let folder = tempfile::tempdir().unwrap();
    let add_version = |cluster: &Cluster, text: &str| {
        let file = folder.path().join("schema.json");
        std::fs::write(&file, text).unwrap();
        cluster.run(&["schema", "add", "s", "--type", "json_schema", file.to_str().unwrap()]).ok();
    };
    add_version(&cluster, r#"{"type": "integer"}"#);
    let mut version = register(&cluster.nodes[0]).await;

    add_version(&cluster, r#"{"type": "number"}"#);
    assert_eq!(
        change_after_failover(&mut cluster, &mut version).await,
        ("/e/typed".into(), SchemaUpdated, Some(2))
    );
    for command in [["schema", "delete", "s", "--dry-run"], ["log", "destroy", "/e/plain", "--dry-run"]] {
        let losses = cluster.run(&command).text();
        assert!(losses.contains(r#"The edge "e" will take no message"#), "{losses}");
    }
    cluster.run(&["schema", "delete", "s"]).ok();
    assert_eq!(
        change_after_failover(&mut cluster, &mut version).await,
        ("/e/typed".into(), SchemaRemoved, None)
    );
    cluster.run(&["log", "destroy", "/e/plain"]).ok();
    assert_eq!(
        change_after_failover(&mut cluster, &mut version).await,
        ("/e/plain".into(), TopicRemoved, None)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_registration_waits_out_an_election() {
    let mut cluster = quorlog().cluster(3, &[]);
    let leader = cluster.leader();
    cluster.nodes[leader].kill();
    assert_eq!(register(&cluster.nodes[(leader + 1) % 3]).await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn edges_are_listed_shown_reset_and_deleted() {
    let cluster = quorlog().cluster(1, &[]);
    let node = &cluster.nodes[0];
    register(node).await;
    let message = StreamMessage { msg_id: Some(MsgId::default()), ..Default::default() };
    let batch =
        ReplicateBatch { topic_name: "/e/plain".into(), messages: vec![message], batch_last_offset: 0 };
    let acks = EdgeClient::new(node.channel()).replicate_data(stream::iter([batch.clone(), batch])).await;
    let mut acks = acks.unwrap().into_inner();
    while acks.message().await.unwrap().is_some() {}
    assert!(node.logs().contains("has sent before"), "skipped messages are logged");

    let listed = cluster.run(&["edge", "list", "--output", "json"]).json();
    assert_eq!(
        [&listed["name"], &listed["config_version"], &listed["topic_count"]],
        [&json!("e"), &json!(1), &json!(2)]
    );
    let plain = || cluster.run(&["edge", "show", "e", "--output", "json"]).json()["topics"][0].clone();
    let expected = json!({
        "name": "/e/plain", "subject": null, "removed": false, "offset": 0, "events": 1, "skipped": 1, "rejected": 0
    });
    assert_eq!(plain(), expected);
    let text = cluster.run(&["edge", "show", "e"]).text();
    let last_row: Vec<_> = text.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(last_row, ["/e/typed", "s", "-", "0", "0", "0", "active"]);

    cluster.run(&["edge", "reset", "e", "--topic", "/other/plain"]).fails(1, &["/e/NAME"]);
    let reset = cluster.run(&["edge", "reset", "e", "--topic", "/e/plain", "--output", "json"]).json();
    assert_eq!((&reset["cleared"], &plain()["offset"]), (&json!(1), &json!(null)));
    cluster.run(&["edge", "delete", "e"]).ok();
    cluster.run(&["edge", "show", "e"]).fails(1, &["no edge", "\"e\""]);
    assert_eq!(cluster.run(&["log", "show", "/e/plain", "--output", "json"]).json()["head"], 1);
}

#[test]
fn a_deleted_session_lets_its_input_be_stored_again() {
    let cluster = quorlog().cluster(1, &[]);
    let append = || cluster.pipe("a\nb\n", &["append", "l", "--session", "input"]).ok();
    append();
    let listed = cluster.run(&["session", "list", "l", "--output", "json"]).json();
    assert_eq!(
        [&listed["name"], &listed["kind"], &listed["events"]],
        [&json!("input"), &json!("native"), &json!(2)]
    );
    assert_eq!(cluster.run(&["session", "show", "l", "input", "--output", "json"]).json(), listed);

    cluster.run(&["session", "delete", "l", "input"]).ok();
    cluster.run(&["session", "show", "l", "input"]).fails(1, &["no session", "\"input\""]);
    cluster.run(&["session", "list", "missing"]).fails(1, &["no log"]);
    append();
    assert_eq!(cluster.run(&["read", "l"]).text(), "a\nb\na\nb\n");
}

const ROOT: &str = "the-root-token-of-this-test";

/// The secret of a new token that may write to the log `prefix`, or to those under it if it ends in `/`.
fn writer_token(cluster: &Cluster, prefix: &str) -> String {
    cluster.run(&["token", "create", prefix, "--write", prefix, "--token", ROOT]).text().trim().to_owned()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agents_shared_secret_is_a_token() {
    let cluster = quorlog().cluster(1, &["--root-token", ROOT]);
    let open = async |secret: &str| {
        let initialize =
            Said::Initialize(Initialize { shared_secret_key: secret.into(), ..Default::default() });
        let requests = stream::iter([quorlog_proto::agent::Request { request: Some(initialize) }]);
        let mut agent = UnifiedAgentServiceClient::new(cluster.nodes[0].channel());
        let mut responses = agent.session(requests.chain(stream::pending())).await.unwrap().into_inner();
        responses.message().await.map(|_| responses).map_err(|status| status.code())
    };
    assert_eq!(open("").await.unwrap_err(), Code::Unauthenticated);
    assert_eq!(open("not a token of this cluster").await.unwrap_err(), Code::Unauthenticated);
    assert_eq!(open(&writer_token(&cluster, "other")).await.unwrap_err(), Code::PermissionDenied);
    let mut idle = open(&writer_token(&cluster, "agent")).await.unwrap();
    cluster.run(&["token", "revoke", "agent", "--token", ROOT]).ok();
    assert_eq!(idle.message().await.unwrap_err().code(), Code::Unauthenticated);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edge_needs_a_bearer_token_for_its_own_topics() {
    let cluster = quorlog().cluster(1, &["--root-token", ROOT]);
    let codes = async |token: &str| {
        let authorize = |mut request: tonic::Request<()>| {
            request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
            Ok(request)
        };
        let mut edge = EdgeClient::with_interceptor(cluster.nodes[0].channel(), authorize);
        let topics = vec![EdgeTopicDeclaration { topic_name: "/e/t".into(), schema_subject: None }];
        let registered = edge.register_edge(RegisterEdgeRequest { edge_name: "e".into(), topics }).await;
        let beat =
            edge.edge_heartbeat(EdgeHeartbeatRequest { edge_name: "e".into(), config_version: 1 }).await;
        let batch = ReplicateBatch { topic_name: "/e/t".into(), ..Default::default() };
        let acked =
            async { edge.replicate_data(stream::iter([batch])).await?.into_inner().message().await }.await;
        [registered.err(), beat.err(), acked.err()]
            .map(|status| status.map_or(Code::Ok, |status| status.code()))
    };
    assert_eq!(codes(&writer_token(&cluster, "/e/")).await, [Code::Ok; 3]);
    assert_eq!(codes(&writer_token(&cluster, "/other/")).await, [Code::PermissionDenied; 3]);
    assert_eq!(codes("not a token of this cluster").await, [Code::Unauthenticated; 3]);
}
