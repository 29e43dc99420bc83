//! The `PersistentStreamService`: ordered groups.

mod catalog;
mod connection;
mod policy;

use futures::{StreamExt, TryStreamExt, stream};
use quorlog_core::failure::Failure;
use quorlog_core::groups::{self, DeleteGroup, GroupRef, ResetGroup, Update, UpdateGroup};
use quorlog_core::logs;
use quorlog_proto::axon::streams::persistent_stream_service_server::PersistentStreamService;
use quorlog_proto::axon::streams::{
    CreateStreamRequest, CreateStreamResponse, DeleteStreamRequest, ListStreamsRequest, ResetStreamRequest,
    StreamRequest, StreamSignal, StreamStatus, UpdateStreamRequest,
};
use tonic::{Request, Response, Streaming};

use super::error::status;
use super::{Door, Replies, Reply};
use crate::server::call::Call;
use crate::server::doors::intake::{incoming, outgoing};

/// Few, as each may have a thousand lanes.
const GROUPS_PER_PAGE: usize = 16;

#[tonic::async_trait]
impl PersistentStreamService for Door {
    async fn create_stream(&self, request: Request<CreateStreamRequest>) -> Reply<CreateStreamResponse> {
        let (call, log, request) = self.begin(request)?;
        let group = GroupRef { log, name: request.stream_id };
        let result = catalog::create(&call, &group, request.initialization_properties.unwrap_or_default());
        Ok(Response::new(CreateStreamResponse { result: result.await.map_err(status)?.into() }))
    }

    type OpenStreamStream = Replies<StreamSignal>;

    async fn open_stream(&self, request: Request<Streaming<StreamRequest>>) -> Reply<Self::OpenStreamStream> {
        let (call, log, requests) = self.begin(incoming(request))?;
        // The headers go at once, as some clients send nothing before they have them.
        Ok(outgoing(stream::once(connection::open(call, log, requests)).try_flatten()))
    }

    type DeleteStreamStream = Replies<()>;

    async fn delete_stream(&self, request: Request<DeleteStreamRequest>) -> Reply<Replies<()>> {
        let (call, log, DeleteStreamRequest { stream_id }) = self.begin(request)?;
        change(&call, GroupRef { log, name: stream_id }, |group| DeleteGroup { group }).await
    }

    type UpdateStreamStream = Replies<()>;

    async fn update_stream(&self, request: Request<UpdateStreamRequest>) -> Reply<Replies<()>> {
        let (call, log, UpdateStreamRequest { stream_id, segments, stream_name }) = self.begin(request)?;
        let lanes = catalog::lanes(segments).map_err(status)?;
        let display_name = Some(stream_name).filter(|name| !name.is_empty());
        let update = Update { lanes, display_name, ..Update::default() };
        change(&call, GroupRef { log, name: stream_id }, |group| UpdateGroup { group, update }).await
    }

    type ListStreamsStream = Replies<StreamStatus>;

    /// Each page is a read of its own, so that a slow client keeps no view alive.
    async fn list_streams(&self, request: Request<ListStreamsRequest>) -> Reply<Self::ListStreamsStream> {
        let (call, log, ListStreamsRequest {}) = self.begin(request)?;
        let pages = stream::try_unfold(Some((call, log, String::new())), async |rest| {
            let Some((call, log, after)) = rest else { return Ok::<_, Failure>(None) };
            let view = call.read_log(&log).await?;
            let Some(info) = logs::lookup(&view, &log)? else { return Ok(None) };
            let most = call.local().host().size(GROUPS_PER_PAGE);
            let page = call.local().blocking(move || groups::list(&view, &info, &after, most));
            let page = page.await?;
            let rest = page.get(most - 1).map(|last| (call, log, last.name.clone()));
            Ok(Some((stream::iter(page.into_iter().filter_map(catalog::describe).map(Ok)), rest)))
        });
        Ok(Response::new(pages.map_err(status).try_flatten().boxed()))
    }

    type ResetStreamStream = Replies<()>;

    async fn reset_stream(&self, request: Request<ResetStreamRequest>) -> Reply<Replies<()>> {
        let (call, log, ResetStreamRequest { stream_id, options }) = self.begin(request)?;
        let start = catalog::reset_to(&call, &log, options.and_then(|options| options.r#type))
            .await
            .map_err(status)?;
        change(&call, GroupRef { log, name: stream_id }, |group| ResetGroup { group, start }).await
    }
}

/// Changes an existing stream, and answers with the one empty message that such calls stream.
async fn change<R: quorlog_core::Request>(
    call: &Call,
    group: GroupRef,
    command: impl FnOnce(GroupRef) -> R,
) -> Reply<Replies<()>> {
    catalog::find(call, &group).await.map_err(status)?;
    call.write(command(group)).await.map_err(status)?;
    Ok(Response::new(stream::iter([Ok(())]).boxed()))
}
