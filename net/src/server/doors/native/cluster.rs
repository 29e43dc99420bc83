//! The `Cluster` service.

use quorlog_core::membership::Member;
use quorlog_core::node::{self, Health, Order};
use quorlog_proto::native::cluster_server::Cluster;
use quorlog_proto::native::member::Role;
use quorlog_proto::native::{
    self, BackupRequest, RemoveMemberRequest, RemoveMemberResponse, StatusRequest, StatusResponse,
    TransferLeadershipRequest, TransferLeadershipResponse,
};
use tonic::{Request, Response, Status, Streaming};

use super::{Door, backup, error};
use crate::server::doors::intake::{incoming, outgoing};

#[tonic::async_trait]
impl Cluster for Door {
    async fn status(&self, request: Request<StatusRequest>) -> Result<Response<StatusResponse>, Status> {
        let (call, StatusRequest {}) = self.begin(request);
        let status = call.status().await.map_err(error::status)?;
        let membership = status.membership.as_ref();
        let members = membership.map_or(&[][..], |membership| &membership.members);
        let leader = members.iter().find(|member| Some(member.peer.id) == status.leader);
        let ready = status.health == Health::Ready;
        Ok(Response::new(StatusResponse {
            node: self.0.config().name.clone(),
            cluster_id: membership.map(|membership| membership.cluster.to_string()).unwrap_or_default(),
            leader: leader.map(|leader| leader.peer.name.clone()).unwrap_or_default(),
            members: members.iter().map(|member| describe(member, &status)).collect(),
            term: status.term.0,
            committed_index: status.committed.0,
            applied_index: status.applied.0,
            checkpoint_index: status.checkpointed.0,
            ready,
            health: status.health.to_string(),
            checkpoints_installed: status.checkpoints_installed,
            damaged_files: status.damaged_files.clone(),
            object_store_problem: status.object_problem().unwrap_or_default(),
            version: membership.map_or(0, |membership| membership.version.0.into()),
        }))
    }

    async fn remove_member(
        &self,
        request: Request<RemoveMemberRequest>,
    ) -> Result<Response<RemoveMemberResponse>, Status> {
        let (call, request) = self.begin(request);
        call.order(Order::Remove(request.name)).await.map_err(error::status)?;
        Ok(Response::new(RemoveMemberResponse {}))
    }

    async fn transfer_leadership(
        &self,
        request: Request<TransferLeadershipRequest>,
    ) -> Result<Response<TransferLeadershipResponse>, Status> {
        let (call, request) = self.begin(request);
        call.order(Order::Transfer(request.name)).await.map_err(error::status)?;
        Ok(Response::new(TransferLeadershipResponse {}))
    }

    type BackupStream = backup::Responses;

    async fn backup(
        &self,
        request: Request<Streaming<BackupRequest>>,
    ) -> Result<Response<backup::Responses>, Status> {
        let (call, requests) = self.begin(incoming(request));
        backup::serve(call, requests).await.map(outgoing).map_err(error::status)
    }
}

fn describe(member: &Member, status: &node::Status) -> native::Member {
    let contact = status.contacts.iter().find(|contact| contact.id == member.peer.id);
    let matched = status.matched.iter().find(|(id, _)| *id == member.peer.id);
    native::Member {
        reachable: contact.map(|contact| contact.is_reachable),
        last_contact_ms: contact.and_then(|contact| contact.silent_ms),
        name: member.peer.name.clone(),
        role: if member.role.votes() { Role::Voter } else { Role::Learner }.into(),
        id: member.peer.id.to_string(),
        peer_address: member.peer.address.clone(),
        client_address: member.client_address.clone(),
        matched_index: matched.map(|(_, index)| index.0),
        supported_version: member.supported_version.0.into(),
    }
}
