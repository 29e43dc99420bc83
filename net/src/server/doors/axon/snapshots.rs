//! The `DcbSnapshotStore` service, and the `Source` that starts from a snapshot.

use std::ops::Range;

use futures::{StreamExt, TryStreamExt, stream};
use quorlog_core::failure::{Failure, Reason, Thing};
use quorlog_core::logs::{self, LogRef};
use quorlog_core::model::{Position, Timestamp};
use quorlog_core::read::{Budget, View};
use quorlog_core::snapshots::{self, AddSnapshot, DeleteSnapshots, Listing, Snapshot, StoredSnapshot};
use quorlog_proto::axon::dcb::dcb_snapshot_store_server::DcbSnapshotStore;
use quorlog_proto::axon::dcb::snapshotted_dcb_event_store_server::SnapshottedDcbEventStore;
use quorlog_proto::axon::dcb::snapshotted_source_events_response::Result as Sourced;
use quorlog_proto::axon::dcb::{
    self, AddSnapshotRequest, AddSnapshotResponse, DeleteSnapshotsRequest, DeleteSnapshotsResponse,
    GetLastSnapshotRequest, GetLastSnapshotResponse, ListSnapshotsRequest, ListSnapshotsResponse,
    SnapshottedSourceEventsResponse, SnapshottedSourceRequest,
};
use tonic::{Request, Response, Status};

use super::error::status;
use super::event_store::sourced;
use super::{Door, Replies, Reply, model};
use crate::server::call::Local;
use crate::server::call::reading::{Lent, sending};
use crate::server::doors::intake::outgoing;

const PAGE: Budget = Budget { events: 256, bytes: 512 << 10 };

#[tonic::async_trait]
impl DcbSnapshotStore for Door {
    async fn add(&self, request: Request<AddSnapshotRequest>) -> Reply<AddSnapshotResponse> {
        let (call, log, AddSnapshotRequest { key, sequence, prune, snapshot }) = self.begin(request)?;
        let Some(position) = model::position(sequence) else {
            let negative = format!("a snapshot's sequence cannot be negative, and this is {sequence}");
            return Err(status(Reason::Invalid.refusal(negative)));
        };
        let snapshot = snapshot.ok_or_else(|| status(Reason::Invalid.refusal("the snapshot is missing")))?;
        let add = AddSnapshot { log, key: key.to_vec(), position, snapshot: kept(snapshot), prune };
        call.write(add).await.map_err(status)?;
        Ok(Response::new(AddSnapshotResponse {}))
    }

    async fn delete(&self, request: Request<DeleteSnapshotsRequest>) -> Reply<DeleteSnapshotsResponse> {
        let (call, log, DeleteSnapshotsRequest { key, to_sequence }) = self.begin(request)?;
        let delete = DeleteSnapshots { log, key: key.to_vec(), below: bound(to_sequence) };
        call.write(delete).await.map_err(status)?;
        Ok(Response::new(DeleteSnapshotsResponse {}))
    }

    type ListStream = Replies<ListSnapshotsResponse>;

    async fn list(&self, request: Request<ListSnapshotsRequest>) -> Reply<Self::ListStream> {
        let (call, log, ListSnapshotsRequest { key, from_sequence, to_sequence }) = self.begin(request)?;
        // An omitted bound arrives as 0, and nothing is below that.
        let end = if to_sequence == 0 { Position(u64::MAX) } else { bound(to_sequence) };
        let view = call.read_log(&log).await.map_err(status)?;
        let listed = listed(&self.0, view, log, key.to_vec(), bound(from_sequence)..end, usize::MAX).await?;
        let response = move |StoredSnapshot { position, snapshot }| ListSnapshotsResponse {
            key: key.clone(),
            sequence: model::sequence(position),
            snapshot: Some(sent(snapshot)),
        };
        Ok(outgoing(listed.map_ok(response)))
    }

    async fn get_last(&self, request: Request<GetLastSnapshotRequest>) -> Reply<GetLastSnapshotResponse> {
        let (call, log, GetLastSnapshotRequest { key }) = self.begin(request)?;
        let (view, wanted) = (call.read_log(&log).await.map_err(status)?, key.clone());
        let found = self
            .0
            .fetch(move || snapshots::latest(&view, &log, &wanted), size_bytes)
            .await
            .map_err(status)?;
        // Clients look for the first three words.
        let none = || status(Reason::NotFound(Thing::Snapshot).refusal("No snapshot found for this key"));
        let StoredSnapshot { position, snapshot } = found.ok_or_else(none)?;
        let (sequence, snapshot) = (model::sequence(position), Some(sent(snapshot)));
        Ok(Response::new(GetLastSnapshotResponse { key, sequence, snapshot }))
    }
}

#[tonic::async_trait]
impl SnapshottedDcbEventStore for Door {
    type SourceStream = Replies<SnapshottedSourceEventsResponse>;

    async fn source(&self, request: Request<SnapshottedSourceRequest>) -> Reply<Self::SourceStream> {
        let (call, log, SnapshottedSourceRequest { snapshot_key, criterion }) = self.begin(request)?;
        let view = call.read_log(&log).await.map_err(status)?;
        let start =
            move || snapshots::scan(view, log, &snapshot_key, model::query(criterion), call.local().limits());
        let (latest, scan) = self.0.fetch(start, |(latest, _)| size_bytes(latest)).await.map_err(status)?;
        let snapshot = stream::iter(latest.map(|latest| Ok(Sourced::Snapshot(sent(latest.snapshot)))));
        let results = snapshot.chain(sourced(&self.0, scan, Sourced::Event, Sourced::ConsistencyMarker));
        let response = |result| SnapshottedSourceEventsResponse { result: Some(result) };
        Ok(outgoing(results.map_ok(response)))
    }
}

/// The snapshots of `key` at `positions`, highest first. A caller that stops after `wanted` has read no more.
pub(super) async fn listed(
    local: &Local,
    view: View,
    log: LogRef,
    key: Vec<u8>,
    positions: Range<Position>,
    wanted: usize,
) -> Result<Replies<StoredSnapshot>, Status> {
    let (reader, Range { start, end }) = (local.reader(), positions);
    let budget = local.host().budget(Budget { events: PAGE.events.min(wanted), ..PAGE });
    let log = {
        let (view, log) = (view.clone(), log.clone());
        let found = local.blocking(move || logs::lookup(&view, &log)).await.map_err(status)?;
        found.map(|found| LogRef::exactly(found.name, found.uid))
    }
    .unwrap_or(log);
    // A listing holds its next snapshot, so each page has a new one. Later pages also take a new view, since one that
    // waited for a slow reader would hold up a purge.

    let page_below = move |end, view: Option<View>| {
        let view = view.map_or_else(|| reader.latest(), Ok);
        let (reader, log, key) = (reader.clone(), log.clone(), key.clone());
        let read = move || {
            let mut listing = Listing::new(view?, &log, &key, start..end)?;
            let mut page = listing.next_page(budget)?;
            while page.is_empty() && !listing.is_done() {
                page = listing.next_page(budget)?;
            }
            let next_end = page.last().map(|last| last.position).filter(|_| !listing.is_done());
            Ok((page, next_end))
        };
        async move {
            reader.fetch(read, |(page, _)| page.iter().map(|each| each.snapshot.size_bytes()).sum()).await
        }
    };
    let Lent((first, next_end), room) = page_below(end, Some(view)).await.map_err(status)?;
    let rest = stream::try_unfold(next_end, move |end| {
        let page = end.map(|end| page_below(end, None));
        async move {
            let Some(page) = page else { return Ok::<_, Failure>(None) };
            let Lent((page, next_end), room) = page.await?;
            Ok(Some((Lent(page, room), next_end)))
        }
    });
    let pages =
        sending(stream::iter([Ok(Lent(first, room))]).chain(rest)).map_ok(|page| stream::iter(page).map(Ok));
    Ok(pages.map_err(status).try_flatten().boxed())
}

fn size_bytes(found: &Option<StoredSnapshot>) -> usize {
    found.as_ref().map_or(0, |found| found.snapshot.size_bytes())
}

/// No snapshot has a negative sequence, so such a bound is as good as 0.
fn bound(sequence: i64) -> Position {
    model::position(sequence).unwrap_or_default()
}

fn kept(snapshot: dcb::Snapshot) -> Snapshot {
    let dcb::Snapshot { name, version, payload, timestamp, metadata } = snapshot;
    Snapshot { kind: name, version, timestamp: Timestamp(timestamp), metadata, payload: payload.to_vec() }
}

fn sent(snapshot: Snapshot) -> dcb::Snapshot {
    let Snapshot { kind, version, timestamp, metadata, payload } = snapshot;
    dcb::Snapshot { name: kind, version, payload: payload.into(), timestamp: timestamp.0, metadata }
}
