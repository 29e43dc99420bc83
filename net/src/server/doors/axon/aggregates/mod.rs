//! The `EventStore` service: the aggregate store of Axon Framework 4. A *token* is a position.

pub(super) mod event;
mod tracking;

use std::future::ready;
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use quorlog_core::aggregates::{self, Loaded, Numbering};
use quorlog_core::append::Append;
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::logs::{self, LogRef};
use quorlog_core::model::{self as core, Position, Timestamp};
use quorlog_core::read::{View, position_at_own_time};
use quorlog_core::tokens::{Need, Right};
use quorlog_proto::axon::event::event_store_server::EventStore;
use quorlog_proto::axon::event::{
    Confirmation, ConfirmationWithConsistencyMarker, ConsistencyMarker, Event, EventWithToken,
    GetAggregateEventsRequest, GetAggregateSnapshotsRequest, GetEventsRequest, GetFirstTokenRequest,
    GetLastTokenRequest, GetTokenAtRequest, QueryEventsRequest, QueryEventsResponse,
    ReadHighestSequenceNrRequest, ReadHighestSequenceNrResponse, TrackingToken,
};
use tonic::{Request, Response, Status, Streaming};

use super::error::{sequence_status, status};
use super::transaction::Transaction;
use super::{Door, Replies, Reply, model, snapshots};
use crate::server::call::{Call, pages};
use crate::server::doors::intake::{incoming, outgoing};

#[tonic::async_trait]
impl EventStore for Door {
    async fn append_event(
        &self,
        request: Request<Streaming<Event>>,
    ) -> Reply<ConfirmationWithConsistencyMarker> {
        let (call, log, requests) = self.begin(incoming(request))?;
        let mut numbering = Numbering::default();
        let events_of = |sent| {
            let event = event::numbered(sent, &mut numbering, self.0.limits()).map_err(sequence_status)?;
            Ok(std::iter::once(event))
        };
        let Transaction { events, room: _room, .. } =
            Transaction::receive(&self.0, requests, events_of).await?;
        let head = commit(&call, log, events, numbering).await.map_err(sequence_status)?;
        let consistency_marker = Some(ConsistencyMarker { token: model::sequence(head) });
        Ok(Response::new(ConfirmationWithConsistencyMarker { success: true, consistency_marker }))
    }

    async fn append_snapshot(&self, request: Request<Event>) -> Reply<Confirmation> {
        let (call, log, sent) = self.begin(request)?;
        let view = call.read_for(Need::to(Right::Write, &log.name)).await.map_err(status)?;
        let id = sent.aggregate_identifier.clone();
        let Some(number) = sent.aggregate_sequence_number.try_into().ok().filter(|_| !id.is_empty()) else {
            let why = "a snapshot needs an aggregate's identifier, and a sequence number of 0 or more";
            return Err(status(Reason::Invalid.refusal(why)));
        };
        let add = move || aggregates::add_snapshot(&view, &log, &id, number, event::stored_snapshot(sent));
        call.write(self.0.blocking(add).await.map_err(status)?).await.map_err(status)?;
        Ok(Response::new(Confirmation { success: true }))
    }

    type ListAggregateEventsStream = Replies<Event>;

    async fn list_aggregate_events(
        &self,
        request: Request<GetAggregateEventsRequest>,
    ) -> Reply<Replies<Event>> {
        let (call, log, request) = self.begin(request)?;
        let GetAggregateEventsRequest { aggregate_id: id, initial_sequence, allow_snapshots, .. } = request;
        let last = if request.max_sequence > 0 { request.max_sequence } else { i64::MAX };
        let (wanted, local) = (id.clone(), self.0.clone());
        let load = move |view, log| {
            aggregates::load(
                &view,
                &log,
                &wanted,
                numbers(initial_sequence, last),
                allow_snapshots,
                local.limits(),
            )
        };
        let size = |loaded: &Loaded| loaded.snapshot.as_ref().map_or(0, |snapshot| snapshot.size_bytes());
        let Loaded { snapshot, events } = call.fetch(log, load, size).await.map_err(status)?;
        let snapshot = stream::iter(snapshot.map(|snapshot| Ok(event::sent_snapshot(&id, snapshot))));
        let events = stream::iter(events.map(|scan| pages::scan(self.0.clone(), scan)))
            .flatten()
            .map_ok(|page| stream::iter(page).map(|stored| Ok::<_, Failure>(event::sent(stored.event))))
            .try_flatten()
            .try_filter(move |event| ready(event.aggregate_identifier == id))
            .try_take_while(move |event| ready(Ok(event.aggregate_sequence_number <= last)));
        Ok(outgoing(snapshot.chain(events).map_err(status)))
    }

    type ListAggregateSnapshotsStream = Replies<Event>;

    async fn list_aggregate_snapshots(
        &self,
        request: Request<GetAggregateSnapshotsRequest>,
    ) -> Reply<Replies<Event>> {
        let (call, log, request) = self.begin(request)?;
        let (id, wanted) = (request.aggregate_id, numbers(request.initial_sequence, request.max_sequence));
        let most = request.max_results.try_into().ok().filter(|most| *most > 0).unwrap_or(usize::MAX);
        let (view, key) = (call.read_log(&log).await.map_err(status)?, aggregates::snapshot_key(&id));
        let positions = {
            let (view, log, id, wanted) = (view.clone(), log.clone(), id.clone(), wanted.clone());
            self.0.blocking(move || aggregates::snapshot_positions(&view, &log, &id, &wanted)).await
        };
        let listed = snapshots::listed(&self.0, view, log, key, positions.map_err(status)?, most).await?;
        let listed = listed.try_filter(move |stored| {
            ready(
                aggregates::snapshot_number(&stored.snapshot).is_some_and(|number| wanted.contains(&number)),
            )
        });
        Ok(outgoing(listed.take(most).map_ok(move |stored| event::sent_snapshot(&id, stored.snapshot))))
    }

    type ListEventsStream = Replies<EventWithToken>;

    async fn list_events(
        &self,
        request: Request<Streaming<GetEventsRequest>>,
    ) -> Reply<Self::ListEventsStream> {
        let (call, log, requests) = self.begin(incoming(request))?;
        Ok(outgoing(tracking::open(call, log, requests).await?))
    }

    async fn read_highest_sequence_nr(
        &self,
        request: Request<ReadHighestSequenceNrRequest>,
    ) -> Reply<ReadHighestSequenceNrResponse> {
        let (call, log, ReadHighestSequenceNrRequest { aggregate_id, .. }) = self.begin(request)?;
        let highest =
            call.inspect(log, move |view, log| aggregates::highest(&view, &log, &aggregate_id)).await;
        let to_sequence_nr = highest.map_err(status)?.map_or(-1, u64::cast_signed);
        Ok(Response::new(ReadHighestSequenceNrResponse { to_sequence_nr }))
    }

    type QueryEventsStream = Replies<QueryEventsResponse>;

    async fn query_events(
        &self,
        request: Request<Streaming<QueryEventsRequest>>,
    ) -> Reply<Self::QueryEventsStream> {
        let (call, log, _) = self.begin(request)?;
        call.check(Need::to(Right::Read, &log.name)).map_err(status)?;
        Err(Status::unimplemented(
            "quorlog has no ad-hoc queries; use a persistent stream with a filter, or `quorlog read`",
        ))
    }

    async fn get_first_token(&self, request: Request<GetFirstTokenRequest>) -> Reply<TrackingToken> {
        let (call, log, GetFirstTokenRequest {}) = self.begin(request)?;
        let log = call.lookup(&log).await.map_err(status)?;
        Ok(Response::new(TrackingToken { token: log.map_or(0, |log| model::sequence(log.tail)) }))
    }

    async fn get_last_token(&self, request: Request<GetLastTokenRequest>) -> Reply<TrackingToken> {
        let (call, log, GetLastTokenRequest {}) = self.begin(request)?;
        let log = call.lookup(&log).await.map_err(status)?;
        Ok(Response::new(TrackingToken { token: log.map_or(0, |log| model::sequence(log.head)) - 1 }))
    }

    async fn get_token_at(&self, request: Request<GetTokenAtRequest>) -> Reply<TrackingToken> {
        let (call, log, GetTokenAtRequest { instant }) = self.begin(request)?;
        let position =
            call.inspect(log, move |view, log| position_at_own_time(&view, &log, Timestamp(instant)));
        Ok(Response::new(TrackingToken { token: model::sequence(position.await.map_err(status)?) }))
    }
}

/// Both bounds are inclusive, and no number is negative.
fn numbers(first: i64, last: i64) -> RangeInclusive<u64> {
    let first = first.try_into().unwrap_or(0);
    last.try_into().map_or(RangeInclusive::new(1, 0), |last| first..=last)
}

/// Stores a transaction, and gives the position after it.
async fn commit(
    call: &Call,
    log: LogRef,
    events: Vec<core::Event>,
    numbering: Numbering,
) -> Result<Position, Failure> {
    let need = || Need::to(Right::Write, &log.name);
    // The framework commits a transaction even if it has been given no event.
    if events.is_empty() {
        let found = logs::lookup(&call.read_for(need()).await?, &log)?;
        return Ok(found.map_or_else(Position::default, |log| log.head));
    }
    if numbering.is_empty() {
        return Ok(call.write(Append::new(log, events)).await?.head);
    }
    let numbering = Arc::new(numbering);
    let guard = async |view: Result<View, Failure>| {
        let (view, numbering, log) = (view?, numbering.clone(), log.clone());
        call.local().blocking(move || numbering.guard(&view, &log)).await
    };
    // Numbers that this node's view accepts need no round trip to the leader. Only a refusal does.
    let (log, condition) = match guard(call.latest_for(need())).await {
        Ok(guarded) => guarded,
        Err(_) => guard(call.read_for(need()).await).await?,
    };
    let mut append = Append::new(log, events);
    append.condition = condition;
    match call.write(append).await {
        Ok(appended) => Ok(appended.head),
        Err(failure) => match failure.reason() {
            Some(reason @ Reason::ConditionNotMet { position }) => reason.refuse(format!(
                "Invalid sequence number: the event at position {position} has taken one of this transaction"
            )),
            _ => Err(failure),
        },
    }
}
