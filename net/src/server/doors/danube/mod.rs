//! Danube's edge replicator API, and the one lookup that an edge makes beside it.
//!
//! A *topic* is a log. A message's *offset* at the edge is its mark in the edge's session of that log.

mod lookup;
mod registry;
mod replication;

use futures::stream::BoxStream;
use quorlog_proto::danube::discovery_server::DiscoveryServer;
use quorlog_proto::danube::edge::edge_replicator_service_server::{
    EdgeReplicatorService, EdgeReplicatorServiceServer,
};
use quorlog_proto::danube::edge::{
    EdgeHeartbeatRequest, EdgeHeartbeatResponse, RegisterEdgeRequest, RegisterEdgeResponse, ReplicateAck,
    ReplicateBatch,
};
use tonic::{Request, Response, Status, Streaming};

use super::feed::status;
use super::guard::{BEARER, TokenIn, bearer};
use super::{Call, Services, add_service};
use crate::server::call::Local;
use crate::server::doors::intake::incoming;

pub(super) fn mount(services: &mut Services) {
    let door = Door { local: services.local.clone(), has_tls: services.settings.tls };
    services.token_in = TokenIn { patient: &["RegisterEdge"], ..BEARER };
    add_service!(services, EdgeReplicatorServiceServer::new(door.clone()), status);
    services.add(lookup::WithUri(DiscoveryServer::new(door).max_decoding_message_size(usize::MAX)), status);
}

#[derive(Clone)]
struct Door {
    local: Local,
    has_tls: bool,
}

impl Door {
    /// The context of a call, and its message.
    fn begin<T>(&self, request: Request<T>) -> (Call, T) {
        let (headers, _, message) = request.into_parts();
        (Call::new(&self.local, &headers, bearer(&headers)), message)
    }
}

#[tonic::async_trait]
impl EdgeReplicatorService for Door {
    async fn register_edge(
        &self,
        request: Request<RegisterEdgeRequest>,
    ) -> Result<Response<RegisterEdgeResponse>, Status> {
        let (call, request) = self.begin(request);
        registry::register(&call, request).await.map(Response::new).map_err(status)
    }

    async fn edge_heartbeat(
        &self,
        request: Request<EdgeHeartbeatRequest>,
    ) -> Result<Response<EdgeHeartbeatResponse>, Status> {
        let (call, request) = self.begin(request);
        registry::heartbeat(&call, request).await.map(Response::new).map_err(status)
    }

    type ReplicateDataStream = BoxStream<'static, Result<ReplicateAck, Status>>;

    async fn replicate_data(
        &self,
        request: Request<Streaming<ReplicateBatch>>,
    ) -> Result<Response<Self::ReplicateDataStream>, Status> {
        let (call, batches) = self.begin(incoming(request));
        Ok(Response::new(replication::acks(call, batches)))
    }
}
