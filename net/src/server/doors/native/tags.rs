//! The `Tags` and `Positions` services.

use prost::Message;
use quorlog_core::logs::{Expect, LogRef};
use quorlog_core::model::{Position, Tag, Timestamp};
use quorlog_core::read;
use quorlog_core::tags::{self, AddTags, RemoveTags};
use quorlog_proto::native::positions_server::{Positions, PositionsServer};
use quorlog_proto::native::tags_server::{Tags, TagsServer};
use quorlog_proto::native::{
    ChangeTagsRequest, ChangeTagsResponse, GetPositionAtRequest, GetPositionAtResponse, GetTagsRequest,
    GetTagsResponse,
};
use tonic::{Request, Response, Status};

use super::Door;
use super::error::status;
use super::events::log_or_default;
use crate::server::doors::{Services, add_service};
use crate::wire::Wire;

type Changed = Result<Response<ChangeTagsResponse>, Status>;

pub(super) fn mount(services: &mut Services, door: &Door) {
    add_service!(services, TagsServer::new(door.clone()), status);
    add_service!(services, PositionsServer::new(door.clone()), status);
}

#[tonic::async_trait]
impl Tags for Door {
    async fn add_tags(&self, request: Request<ChangeTagsRequest>) -> Changed {
        change(self, request, |log, position, tags| AddTags { log, position, tags }).await
    }

    async fn remove_tags(&self, request: Request<ChangeTagsRequest>) -> Changed {
        change(self, request, |log, position, tags| RemoveTags { log, position, tags }).await
    }

    async fn get_tags(&self, request: Request<GetTagsRequest>) -> Result<Response<GetTagsResponse>, Status> {
        let (call, GetTagsRequest { log, log_id, position }) = self.begin(request);
        let log = log_or_default(log, &log_id, Expect::Existing).map_err(status)?;
        let read = move |view, log| {
            Ok(GetTagsResponse { tags: tags::get(&view, &log, Position(position))?.into_wire() })
        };
        call.fetch(log, read, Message::encoded_len).await.map(Response::new).map_err(status)
    }
}

#[tonic::async_trait]
impl Positions for Door {
    async fn get_position_at(
        &self,
        request: Request<GetPositionAtRequest>,
    ) -> Result<Response<GetPositionAtResponse>, Status> {
        let (call, GetPositionAtRequest { log, log_id, timestamp_ms }) = self.begin(request);
        let log = log_or_default(log, &log_id, Expect::Existing).map_err(status)?;
        let found =
            call.inspect(log, move |view, log| read::position_at(&view, &log, Timestamp(timestamp_ms)));
        Ok(Response::new(GetPositionAtResponse { position: found.await.map_err(status)?.0 }))
    }
}

async fn change<R: quorlog_core::Request>(
    door: &Door,
    request: Request<ChangeTagsRequest>,
    command: fn(LogRef, Position, Vec<Tag>) -> R,
) -> Changed {
    let (call, request) = door.begin(request);
    let log = log_or_default(request.log, &request.log_id, Expect::Existing).map_err(status)?;
    let command = command(log, Position(request.position), Wire::from_wire(request.tags));
    call.write(command).await.map_err(status)?;
    Ok(Response::new(ChangeTagsResponse {}))
}
