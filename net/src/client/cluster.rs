//! The cluster's members.

use quorlog_proto::native::cluster_client::ClusterClient;
pub use quorlog_proto::native::member::Role;
pub use quorlog_proto::native::{Member, StatusResponse as ClusterStatus};
use quorlog_proto::native::{RemoveMemberRequest, StatusRequest, TransferLeadershipRequest};

use super::{Client, Code, Effect, Error};

impl Client {
    /// What one node knows of the cluster. It needs no quorum, so it may be behind.
    pub async fn cluster_status(&self) -> Result<ClusterStatus, Error> {
        self.call(Effect::Status, |attempt| async move {
            ClusterClient::new(attempt.channel()).status(attempt.request(StatusRequest {})).await
        })
        .await
    }

    /// Takes the member `name` out for good. It is refused if the others would have no working quorum.
    pub async fn remove_member(&self, name: &str) -> Result<(), Error> {
        let removed = self.call(Effect::Write, |attempt| async move {
            let request = attempt.request(RemoveMemberRequest { name: name.into() });
            ClusterClient::new(attempt.channel()).remove_member(request).await
        });
        let Err(error) = removed.await else { return Ok(()) };
        // A try that went unanswered may have done it, and the next have found no such member.
        let lacks_it =
            |status: ClusterStatus| status.ready && status.members.iter().all(|each| each.name != name);
        let is_gone = error.code() == Code::OutcomeUnknown && self.cluster_status().await.is_ok_and(lacks_it);
        if is_gone { Ok(()) } else { Err(error) }
    }

    /// Makes the voter `name` the leader.
    pub async fn transfer_leadership(&self, name: &str) -> Result<(), Error> {
        let transferred = self.call(Effect::Write, |attempt| async move {
            let request = attempt.request(TransferLeadershipRequest { name: name.into() });
            ClusterClient::new(attempt.channel()).transfer_leadership(request).await
        });
        transferred.await.map(drop)
    }
}
