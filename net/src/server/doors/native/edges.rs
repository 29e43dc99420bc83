//! The `Edges` service.

use quorlog_core::edges::{self, DeleteEdge, Edge, ResetEdge, Topic};
use quorlog_core::failure::Failure;
use quorlog_core::read::View;
use quorlog_core::tokens::{Need, Right};
use quorlog_proto::native::edges_server::{Edges, EdgesServer};
use quorlog_proto::native::{
    DeleteEdgeRequest, DeleteEdgeResponse, EdgeInfo, EdgeTopic, GetEdgeRequest, GetEdgeResponse,
    ListEdgesRequest, ListEdgesResponse, ResetEdgeRequest, ResetEdgeResponse,
};
use tonic::{Request, Response, Status};

use super::Door;
use super::error::status;
use super::sessions::{self, PAGE_ROWS};
use crate::server::doors::{Services, add_service};

pub(super) fn mount(services: &mut Services, door: &Door) {
    add_service!(services, EdgesServer::new(door.clone()), status);
}

#[tonic::async_trait]
impl Edges for Door {
    async fn list_edges(
        &self,
        request: Request<ListEdgesRequest>,
    ) -> Result<Response<ListEdgesResponse>, Status> {
        let (call, ListEdgesRequest { after, limit }) = self.begin(request);
        let (view, most) = (call.read().await.map_err(status)?, self.0.page_rows(limit, PAGE_ROWS));
        let found = self.0.blocking(move || edges::list(&view, &after, most + 1)).await.map_err(status)?;
        let more = found.len() > most;
        let edges = found.into_iter().take(most).map(|(name, edge)| describe(name, edge)).collect();
        Ok(Response::new(ListEdgesResponse { edges, more }))
    }

    async fn get_edge(&self, request: Request<GetEdgeRequest>) -> Result<Response<GetEdgeResponse>, Status> {
        let (call, request) = self.begin(request);
        let view =
            call.read_for(Need::to(Right::Read, edges::prefix(&request.edge))).await.map_err(status)?;
        let most = self.0.page_rows(request.limit, PAGE_ROWS);
        self.0.blocking(move || with_topics(&view, request, most)).await.map(Response::new).map_err(status)
    }

    async fn reset_edge(
        &self,
        request: Request<ResetEdgeRequest>,
    ) -> Result<Response<ResetEdgeResponse>, Status> {
        let (call, ResetEdgeRequest { edge, topic }) = self.begin(request);
        let cleared = call.write(ResetEdge { edge, topic }).await.map_err(status)?;
        Ok(Response::new(ResetEdgeResponse { cleared }))
    }

    async fn delete_edge(
        &self,
        request: Request<DeleteEdgeRequest>,
    ) -> Result<Response<DeleteEdgeResponse>, Status> {
        let (call, DeleteEdgeRequest { edge }) = self.begin(request);
        call.write(DeleteEdge { edge }).await.map_err(status)?;
        Ok(Response::new(DeleteEdgeResponse {}))
    }
}

fn describe(name: String, edge: Edge) -> EdgeInfo {
    EdgeInfo { name, config_version: edge.version, registered_ms: edge.registered.0, topics: edge.topics }
}

fn with_topics(view: &View, request: GetEdgeRequest, most: usize) -> Result<GetEdgeResponse, Failure> {
    let edge = edges::lookup(view, &request.edge)?;
    let mut rows = edges::topics(view, &request.edge, &request.after);
    let mut topics = Vec::new();
    for row in rows.by_ref().take(most) {
        let (name, Topic { subject, removed, .. }) = row?;
        let session = edges::session(view, &request.edge, &name)?;
        let session = session.map(|(name, session)| sessions::describe(name, &session));
        topics.push(EdgeTopic { name, subject, removed, session });
    }
    Ok(GetEdgeResponse { edge: Some(describe(request.edge, edge)), topics, more: rows.next().is_some() })
}
