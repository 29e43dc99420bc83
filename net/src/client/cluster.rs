//! The cluster's members.

use quorlog_proto::native::StatusRequest;
use quorlog_proto::native::cluster_client::ClusterClient;
pub use quorlog_proto::native::member::Role;
pub use quorlog_proto::native::{Member, StatusResponse as ClusterStatus};

use super::{Client, Effect, Error};

impl Client {
    /// What one node knows of the cluster. It needs no quorum, so it may be behind.
    pub async fn cluster_status(&self) -> Result<ClusterStatus, Error> {
        self.call(Effect::Read, |attempt| async move {
            ClusterClient::new(attempt.channel()).status(attempt.request(StatusRequest {})).await
        })
        .await
    }
}
