//! The `Snapshots` service.

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use prost::Message;
use quorlog_core::logs::{self, Expect};
use quorlog_core::model::{Position, Query};
use quorlog_core::read::Budget;
use quorlog_core::snapshots::{self, AddSnapshot, DeleteSnapshots, Listing, Snapshot};
use quorlog_proto::native::list_snapshot_keys_response::Key;
use quorlog_proto::native::snapshots_server::{Snapshots, SnapshotsServer};
use quorlog_proto::native::{
    AddSnapshotRequest, AddSnapshotResponse, DeleteSnapshotsRequest, DeleteSnapshotsResponse,
    ListSnapshotKeysRequest, ListSnapshotKeysResponse, ListSnapshotsRequest, ListSnapshotsResponse,
    ReadFromSnapshotRequest, ReadFromSnapshotResponse,
};
use tonic::{Request, Response, Status};

use super::error::status;
use super::events::log_or_default;
use super::{Door, log_id};
use crate::server::call::pages;
use crate::server::doors::intake::outgoing;
use crate::server::doors::{Services, add_service};
use crate::wire::Wire;

const PAGE: Budget = Budget { events: 1000, bytes: 1 << 20 };
const PAGE_KEYS: usize = 500;

type Answered<T> = Result<Response<T>, Status>;

pub(super) fn mount(services: &mut Services, door: &Door) {
    add_service!(services, SnapshotsServer::new(door.clone()), status);
}

#[tonic::async_trait]
impl Snapshots for Door {
    async fn add_snapshot(&self, request: Request<AddSnapshotRequest>) -> Answered<AddSnapshotResponse> {
        let (call, request) = self.begin(request);
        let command = AddSnapshot {
            log: log_or_default(request.log, &request.log_id, Expect::Existing).map_err(status)?,
            key: request.key.to_vec(),
            position: Position(request.position),
            snapshot: Snapshot::from_wire(request.snapshot.unwrap_or_default()),
            prune: request.prune,
        };
        call.write(command).await.map_err(status)?;
        Ok(Response::new(AddSnapshotResponse {}))
    }

    async fn delete_snapshots(
        &self,
        request: Request<DeleteSnapshotsRequest>,
    ) -> Answered<DeleteSnapshotsResponse> {
        let (call, request) = self.begin(request);
        let command = DeleteSnapshots {
            log: log_or_default(request.log, &request.log_id, Expect::Existing).map_err(status)?,
            key: request.key.to_vec(),
            below: Position(request.below),
        };
        call.write(command).await.map_err(status)?;
        Ok(Response::new(DeleteSnapshotsResponse {}))
    }

    async fn list_snapshots(
        &self,
        request: Request<ListSnapshotsRequest>,
    ) -> Answered<ListSnapshotsResponse> {
        let (call, request) = self.begin(request);
        let log = log_or_default(request.log, &request.log_id, Expect::Existing).map_err(status)?;
        let range = Position(request.from)..Position(request.below.unwrap_or(u64::MAX));
        let budget = Budget { events: self.0.page_rows(request.limit, PAGE.events), ..PAGE };
        let page = call.fetch(
            log,
            move |view, log| {
                let log_id = log_id(logs::lookup(&view, &log)?.map(|log| log.uid));
                let mut listing = Listing::new(view.clone(), &log, &request.key, range)?;
                let page = listing.next_page(budget)?;
                let read_from =
                    page.first().map(|first| snapshots::read_from(&view, &log, &request.key, first));
                let read_from = read_from.transpose()?.map(|from| from.0);
                Ok(ListSnapshotsResponse {
                    snapshots: page.into_wire(),
                    more: !listing.is_done(),
                    log_id,
                    read_from,
                })
            },
            Message::encoded_len,
        );
        page.await.map(Response::new).map_err(status)
    }

    async fn list_snapshot_keys(
        &self,
        request: Request<ListSnapshotKeysRequest>,
    ) -> Answered<ListSnapshotKeysResponse> {
        let (call, request) = self.begin(request);
        let log = log_or_default(request.log, &request.log_id, Expect::Existing).map_err(status)?;
        let (after, most) = (request.after.map(Vec::from), self.0.page_rows(request.limit, PAGE_KEYS));
        let found = call.inspect(log, move |view, log| snapshots::keys(&view, &log, after, most + 1));
        let found = found.await.map_err(status)?;
        let more = found.len() > most;
        let keys =
            found.into_iter().take(most).map(|(key, latest)| Key { key: key.into(), position: latest.0 });
        Ok(Response::new(ListSnapshotKeysResponse { keys: keys.collect(), more }))
    }

    type ReadFromSnapshotStream = BoxStream<'static, Result<ReadFromSnapshotResponse, Status>>;

    async fn read_from_snapshot(
        &self,
        request: Request<ReadFromSnapshotRequest>,
    ) -> Answered<Self::ReadFromSnapshotStream> {
        let (call, request) = self.begin(request);
        let log = log_or_default(request.log, &request.log_id, Expect::Existing).map_err(status)?;
        let (query, limits) = (Query::from_wire(request.query.unwrap_or_default()), self.0.limits().clone());
        let found = call.fetch(
            log,
            move |view, log| snapshots::scan(view, log, &request.key, query, &limits),
            |(found, _)| found.as_ref().map_or(0, |found| found.snapshot.size_bytes()),
        );
        let (snapshot, scan) = found.await.map_err(status)?;
        let empty = ReadFromSnapshotResponse {
            head: scan.head().0,
            log_id: log_id(scan.log()),
            ..Default::default()
        };
        // Alone in its message, as it can be as large as a message may be.
        let first = snapshot.map(|snapshot| {
            Ok(ReadFromSnapshotResponse { snapshot: Some(snapshot.into_wire()), ..empty.clone() })
        });
        let rest = pages::scan(self.0.clone(), scan).map(move |events| {
            Ok(ReadFromSnapshotResponse { events: events.map_err(status)?.into_wire(), ..empty.clone() })
        });
        Ok(outgoing(stream::iter(first).chain(rest)))
    }
}
