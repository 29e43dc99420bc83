//! Access tokens, in Axon's header and with Axon's error codes.

use quorlog_proto::axon::control::ClientIdentification;
use quorlog_proto::axon::control::platform_service_client::PlatformServiceClient;
use quorlog_proto::axon::dcb::dcb_event_store_client::DcbEventStoreClient;
use quorlog_proto::axon::dcb::dcb_snapshot_store_client::DcbSnapshotStoreClient;
use quorlog_proto::axon::dcb::{
    GetSequenceAtRequest, GetTagsRequest, ListSnapshotsRequest, RemoveTagsRequest,
};
use quorlog_proto::axon::streams::CreateStreamRequest;
use quorlog_proto::axon::streams::persistent_stream_service_client::PersistentStreamServiceClient;
use tonic::{Code, Request, Status};

use crate::quorlog;

const ROOT: &str = "a-root-token-that-only-this-test-uses";

fn with<T>(token: &str, context: &str, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("axoniq-access-token", token.parse().unwrap());
    request.metadata_mut().insert("axoniq-context", context.parse().unwrap());
    request
}

#[track_caller]
fn assert_denied(status: Status, code: &str) {
    assert_eq!(status.code(), Code::PermissionDenied, "{status}");
    assert_eq!(status.metadata().get("axoniq-errorcode").unwrap(), code);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_is_needed_and_opens_only_its_own_contexts() {
    let cluster = quorlog().cluster(1, &["--root-token", ROOT]);
    cluster.run(&["append", "billing", "paid", "--token", ROOT]).ok();
    let secret = cluster.run(&["token", "create", "reader", "--read", "billing", "--token", ROOT]).text();
    let (reader, channel) = (secret.trim(), cluster.nodes[0].channel());

    let mut platform = PlatformServiceClient::new(channel.clone());
    let hello = ClientIdentification::default;
    assert_denied(platform.get_platform_server(hello()).await.unwrap_err(), "AXONIQ-1000");
    for (token, context) in [("wrong", "billing"), (reader, "default")] {
        let refused = platform.get_platform_server(with(token, context, hello())).await.unwrap_err();
        assert_denied(refused, "AXONIQ-1001");
    }
    platform.get_platform_server(with(reader, "billing", hello())).await.unwrap();

    let mut store = DcbEventStoreClient::new(channel.clone());
    store.get_tags(with(reader, "billing", GetTagsRequest::default())).await.unwrap();
    store.get_sequence_at(with(reader, "billing", GetSequenceAtRequest::default())).await.unwrap();
    let elsewhere = store.get_tags(with(reader, "default", GetTagsRequest::default())).await;
    assert_denied(elsewhere.unwrap_err(), "AXONIQ-1001");
    let write = store.remove_tags(with(reader, "billing", RemoveTagsRequest::default())).await;
    assert_denied(write.unwrap_err(), "AXONIQ-1001");

    let mut snapshots = DcbSnapshotStoreClient::new(channel.clone());
    snapshots.list(with(reader, "billing", ListSnapshotsRequest::default())).await.unwrap();
    // The second call also reads the stream.
    let mut streams = PersistentStreamServiceClient::new(channel);
    for _ in 0..2 {
        let create = CreateStreamRequest { stream_id: "s".into(), initialization_properties: None };
        streams.create_stream(with(reader, "billing", create)).await.unwrap();
    }
}
