//! Keeps a client with one cluster.
//!
//! Nothing is sent on a connection until its node has said which cluster it belongs to. That costs a round trip
//! for each connection, and none for a call. The first answer binds the client for life, even if its cluster is
//! later restored under a new id: what the program has read and decided since the backup no longer holds there.

use quorlog_proto::native::StatusRequest;
use quorlog_proto::native::cluster_client::ClusterClient;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tower::ServiceExt;

use super::error::Failure;
use crate::wire::{CLUSTER_HEADER, CLUSTER_PATH};

/// What a node says of its cluster.
pub(super) enum Affiliation {
    /// It belongs to the cluster with this id.
    Member(String),
    /// It does not know its cluster yet, for this reason.
    Pending(String),
    /// It runs release 0.1, which tells only a token that may read all logs.
    Untold,
}

/// Asks the node at the other end of `channel`. It needs no quorum.
pub(super) async fn ask(
    channel: Channel,
    authorization: Option<AsciiMetadataValue>,
) -> Result<Affiliation, Failure> {
    let request = http::Request::get(CLUSTER_PATH).body(Body::empty()).expect("the path is valid");
    let response = channel.clone().oneshot(request).await;
    let response = response.map_err(|error| unsent(Status::from_error(error.into()).into()))?;
    let told = response.headers().get(CLUSTER_HEADER).and_then(|id| id.to_str().ok());
    if let Some(id) = told.filter(|id| !id.is_empty()) {
        return Ok(Affiliation::Member(id.into()));
    }

    // The status has the id on release 0.1, and otherwise the reason why there is none.
    let mut request = tonic::Request::new(StatusRequest {});
    if let Some(authorization) = authorization {
        request.metadata_mut().insert("authorization", authorization);
    }
    match ClusterClient::new(channel).status(request).await.map(tonic::Response::into_inner) {
        Ok(status) if status.cluster_id.is_empty() => Ok(Affiliation::Pending(status.health)),
        Ok(status) => Ok(Affiliation::Member(status.cluster_id)),
        Err(status) => match (Failure::from(status), told) {
            (Failure::Refused(_) | Failure::Rejected(_), None) => Ok(Affiliation::Untold),
            (Failure::Refused(_), Some(_)) => {
                Ok(Affiliation::Pending("it has not joined a cluster yet, or is fetching its data".into()))
            }
            (failure, _) => Err(unsent(failure)),
        },
    }
}

/// The caller's own request has not left, so a failure here leaves it in no doubt.
fn unsent(failure: Failure) -> Failure {
    match failure {
        Failure::Silent => Failure::Unreached,
        Failure::Lost(cause) | Failure::Rejected(cause) => Failure::Unavailable(cause),
        Failure::Refused(refusal) => Failure::Unavailable(refusal.message),
        other => other,
    }
}
