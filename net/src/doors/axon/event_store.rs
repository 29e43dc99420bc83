//! The `DcbEventStore` service.

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use quorlog_core::failure::Reason;
use quorlog_core::machine::read::{Direction, ScanRequest};
use quorlog_core::machine::{Command, Outcome};
use quorlog_core::model::StoredEvent;
use quorlog_proto::axon::dcb::dcb_event_store_server::DcbEventStore;
use quorlog_proto::axon::dcb::source_events_response::Result as Sourced;
use quorlog_proto::axon::dcb::{
    AddTagsRequest, AddTagsResponse, AppendEventsRequest, AppendEventsResponse, GetHeadRequest,
    GetHeadResponse, GetSequenceAtRequest, GetSequenceAtResponse, GetTagsRequest, GetTagsResponse,
    GetTailRequest, GetTailResponse, RemoveTagsRequest, RemoveTagsResponse, SequencedEvent,
    SourceEventsRequest, SourceEventsResponse, StreamEventsRequest, StreamEventsResponse,
};
use tonic::{Request, Response, Status, Streaming};

use super::error::status;
use super::transaction::Transaction;
use super::{Door, model};
use crate::driver::pages;

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl DcbEventStore for Door {
    async fn append(&self, request: Request<Streaming<AppendEventsRequest>>) -> Reply<AppendEventsResponse> {
        let (call, log, requests) = self.begin(request)?;
        let Transaction { append, room: _room, .. } = Transaction::receive(&self.0, log, requests).await?;
        let Outcome::Appended(appended) = call.write(Command::Append(append)).await.map_err(status)? else {
            unreachable!("an append gives its positions");
        };
        Ok(Response::new(AppendEventsResponse {
            sequence_of_the_first_event: model::sequence(appended.first),
            transaction_size: (appended.head.0 - appended.first.0).try_into().unwrap_or(i32::MAX),
            consistency_marker: model::sequence(appended.head),
        }))
    }

    type SourceStream = BoxStream<'static, Result<SourceEventsResponse, Status>>;

    async fn source(&self, request: Request<SourceEventsRequest>) -> Reply<Self::SourceStream> {
        let (call, log, request) = self.begin(request)?;
        let (query, from) = (model::query(request.criterion), model::start(request.from_sequence));
        let request = ScanRequest { log, query, from, limit: None, direction: Direction::Forwards };
        let scan = call.scan(request).await.map_err(status)?;
        let head = scan.head();
        if from.is_some_and(|from| from > head) {
            let past_head = "Start sequence cannot be larger than end sequence";
            return Err(status(Reason::OutOfRange { head }.refusal(past_head)));
        }
        // tonic ends a response at its first error, so no marker follows a failed scan.
        let marker = stream::iter([Ok(Sourced::ConsistencyMarker(model::sequence(head)))]);
        let results = one_by_one(pages::scan(self.0.clone(), scan)).map_ok(Sourced::Event).chain(marker);
        Ok(Response::new(results.map_ok(|result| SourceEventsResponse { result: Some(result) }).boxed()))
    }

    type StreamStream = BoxStream<'static, Result<StreamEventsResponse, Status>>;

    async fn stream(&self, request: Request<StreamEventsRequest>) -> Reply<Self::StreamStream> {
        let (call, log, request) = self.begin(request)?;
        let (query, from) = (model::query(request.criterion), model::start(request.from_sequence));
        let pages = call.subscribe(log, query, from).await.map_err(status)?;
        let events = one_by_one(pages.map_ok(|page| page.events).boxed());
        Ok(Response::new(events.map_ok(|event| StreamEventsResponse { event: Some(event) }).boxed()))
    }

    async fn get_head(&self, request: Request<GetHeadRequest>) -> Reply<GetHeadResponse> {
        let (call, log, GetHeadRequest {}) = self.begin(request)?;
        let log = call.lookup(&log).await.map_err(status)?;
        Ok(Response::new(GetHeadResponse { sequence: log.map_or(0, |log| model::sequence(log.head)) }))
    }

    async fn get_tail(&self, request: Request<GetTailRequest>) -> Reply<GetTailResponse> {
        let (call, log, GetTailRequest {}) = self.begin(request)?;
        let log = call.lookup(&log).await.map_err(status)?;
        Ok(Response::new(GetTailResponse { sequence: log.map_or(0, |log| model::sequence(log.tail)) }))
    }

    async fn get_sequence_at(&self, _: Request<GetSequenceAtRequest>) -> Reply<GetSequenceAtResponse> {
        Err(Status::unimplemented("quorlog does not serve GetSequenceAt"))
    }

    async fn add_tags(&self, _: Request<AddTagsRequest>) -> Reply<AddTagsResponse> {
        Err(Status::unimplemented("quorlog does not serve AddTags"))
    }

    async fn remove_tags(&self, _: Request<RemoveTagsRequest>) -> Reply<RemoveTagsResponse> {
        Err(Status::unimplemented("quorlog does not serve RemoveTags"))
    }

    async fn get_tags(&self, _: Request<GetTagsRequest>) -> Reply<GetTagsResponse> {
        Err(Status::unimplemented("quorlog does not serve GetTags"))
    }
}

/// Axon sends each event in a message of its own.
fn one_by_one(
    pages: pages::Pages<Vec<StoredEvent>>,
) -> impl futures::Stream<Item = Result<SequencedEvent, Status>> + Send {
    let events = |page: Vec<StoredEvent>| stream::iter(page).map(model::sequenced).map(Ok);
    pages.map_err(status).map_ok(events).try_flatten()
}
