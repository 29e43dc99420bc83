//! The `DcbEventStore` service.

use futures::{Stream, StreamExt, TryStreamExt, stream};
use quorlog_core::append::Append;
use quorlog_core::failure::Reason;
use quorlog_core::model::{Position, StoredEvent, Timestamp};
use quorlog_core::read::{Direction, Scan, ScanRequest, position_at_own_time};
use quorlog_core::tags::{self, AddTags, RemoveTags};
use quorlog_proto::axon::dcb::dcb_event_store_server::DcbEventStore;
use quorlog_proto::axon::dcb::source_events_response::Result as Sourced;
use quorlog_proto::axon::dcb::{
    AddTagsRequest, AddTagsResponse, AppendEventsRequest, AppendEventsResponse, GetHeadRequest,
    GetHeadResponse, GetSequenceAtRequest, GetSequenceAtResponse, GetTagsRequest, GetTagsResponse,
    GetTailRequest, GetTailResponse, RemoveTagsRequest, RemoveTagsResponse, SequencedEvent,
    SourceEventsRequest, SourceEventsResponse, StreamEventsRequest, StreamEventsResponse, Tag,
};
use tonic::{Request, Response, Status, Streaming};

use super::error::{append_status, ending, status};
use super::transaction::Transaction;
use super::{Door, Replies, Reply, model};
use crate::server::call::{Local, pages};
use crate::server::doors::intake::{incoming, outgoing};

#[tonic::async_trait]
impl DcbEventStore for Door {
    async fn append(&self, request: Request<Streaming<AppendEventsRequest>>) -> Reply<AppendEventsResponse> {
        let (call, log, requests) = self.begin(incoming(request))?;
        let mut condition = None;
        let events_of = |request: AppendEventsRequest| {
            if request.condition.is_some_and(|given| condition.replace(model::condition(given)).is_some()) {
                return Err(status(
                    Reason::Invalid.refusal("an append takes one condition, and this has a second"),
                ));
            }
            Ok(request.event.into_iter().map(model::event))
        };
        let Transaction { events, room: _room, .. } =
            Transaction::receive(&self.0, requests, events_of).await?;
        let mut append = Append::new(log, events);
        append.condition = condition.flatten();
        let appended = call.write(append).await.map_err(append_status)?;
        Ok(Response::new(AppendEventsResponse {
            sequence_of_the_first_event: model::sequence(appended.first),
            transaction_size: (appended.head.0 - appended.first.0).try_into().unwrap_or(i32::MAX),
            consistency_marker: model::sequence(appended.head),
        }))
    }

    type SourceStream = Replies<SourceEventsResponse>;

    async fn source(&self, request: Request<SourceEventsRequest>) -> Reply<Self::SourceStream> {
        let (call, log, request) = self.begin(request)?;
        let (query, from) = (model::query(request.criterion), model::position(request.from_sequence));
        let request = ScanRequest { log, query, from, limit: None, direction: Direction::Forwards };
        let past_head = || Status::out_of_range("Start sequence cannot be larger than end sequence");
        let scan = call.scan_for_decision(request).await.map_err(|failure| match failure.reason() {
            Some(Reason::OutOfRange { .. }) => past_head(),
            _ => status(failure),
        })?;
        if from.is_some_and(|from| from > scan.head()) {
            return Err(past_head());
        }
        let results = sourced(&self.0, scan, Sourced::Event, Sourced::ConsistencyMarker);
        Ok(outgoing(results.map_ok(|result| SourceEventsResponse { result: Some(result) })))
    }

    type StreamStream = Replies<StreamEventsResponse>;

    async fn stream(&self, request: Request<StreamEventsRequest>) -> Reply<Self::StreamStream> {
        let (call, log, request) = self.begin(request)?;
        let (query, from) = (model::query(request.criterion), model::position(request.from_sequence));
        let pages = call.subscribe(log, query, from).await.map_err(status)?;
        let events = one_by_one(pages.map_ok(|page| page.events).map_err(ending));
        Ok(outgoing(events.map_ok(|event| StreamEventsResponse { event: Some(event) })))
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

    async fn get_sequence_at(&self, request: Request<GetSequenceAtRequest>) -> Reply<GetSequenceAtResponse> {
        let (call, log, GetSequenceAtRequest { timestamp }) = self.begin(request)?;
        let view = call.read_log(&log).await.map_err(status)?;
        let position = self.0.blocking(move || position_at_own_time(&view, &log, Timestamp(timestamp))).await;
        Ok(Response::new(GetSequenceAtResponse { sequence: model::sequence(position.map_err(status)?) }))
    }

    async fn add_tags(&self, request: Request<AddTagsRequest>) -> Reply<AddTagsResponse> {
        let (call, log, AddTagsRequest { sequence, tag }) = self.begin(request)?;
        let add = AddTags { log, position: event_at(sequence)?, tags: model::tags(&tag) };
        call.write(add).await.map_err(status)?;
        Ok(Response::new(AddTagsResponse {}))
    }

    async fn remove_tags(&self, request: Request<RemoveTagsRequest>) -> Reply<RemoveTagsResponse> {
        let (call, log, RemoveTagsRequest { sequence, tag }) = self.begin(request)?;
        let remove = RemoveTags { log, position: event_at(sequence)?, tags: model::tags(&tag) };
        call.write(remove).await.map_err(status)?;
        Ok(Response::new(RemoveTagsResponse {}))
    }

    async fn get_tags(&self, request: Request<GetTagsRequest>) -> Reply<GetTagsResponse> {
        let (call, log, GetTagsRequest { sequence }) = self.begin(request)?;
        let (position, view) = (event_at(sequence)?, call.read_log(&log).await.map_err(status)?);
        let tags = tags::get(&view, &log, position).map_err(status)?.into_iter();
        let tag = tags.map(|tag| Tag { key: tag.key.into(), value: tag.value.into() }).collect();
        Ok(Response::new(GetTagsResponse { tag }))
    }
}

fn event_at(sequence: i64) -> Result<Position, Status> {
    let negative = || Status::out_of_range(format!("there is no event at {sequence}: sequences start at 0"));
    model::position(sequence).ok_or_else(negative)
}

/// What `scan` finds, then the head at which it was cut.
pub(super) fn sourced<T: Send + 'static>(
    local: &Local,
    scan: Scan,
    event: fn(SequencedEvent) -> T,
    marker: fn(i64) -> T,
) -> Replies<T> {
    // tonic ends a response at its first error, so no marker follows a failed scan.
    let marker = stream::iter([Ok(marker(model::sequence(scan.head())))]);
    one_by_one(pages::scan(local.clone(), scan).map_err(status)).map_ok(event).chain(marker).boxed()
}

/// Axon sends each event in a message of its own.
fn one_by_one(
    pages: impl Stream<Item = Result<Vec<StoredEvent>, Status>>,
) -> impl Stream<Item = Result<SequencedEvent, Status>> {
    pages.map_ok(|page| stream::iter(page).map(model::sequenced).map(Ok)).try_flatten()
}
