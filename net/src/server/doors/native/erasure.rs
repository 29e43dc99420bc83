//! The `Erasure` service.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use quorlog_core::erasure::{self, NOT_COVERED};
use quorlog_core::logs::Expect;
use quorlog_core::model::Position;
use quorlog_proto::native::erasure_progress::Stage;
use quorlog_proto::native::erasure_server::{Erasure, ErasureServer};
use quorlog_proto::native::{EraseRequest, ErasureProgress, PurgeRequest};
use tonic::{Request, Response, Status};

use super::error::status;
use super::{Door, log_ref};
use crate::server::call::erasure::{Progress, Reports};
use crate::server::doors::{Services, add_service};
use crate::wire::Wire;

type Responses = BoxStream<'static, Result<ErasureProgress, Status>>;

pub(super) fn mount(services: &mut Services, door: &Door) {
    add_service!(services, ErasureServer::new(door.clone()), status);
}

#[tonic::async_trait]
impl Erasure for Door {
    type EraseStream = Responses;
    type PurgeStream = Responses;

    async fn erase(&self, request: Request<EraseRequest>) -> Result<Response<Responses>, Status> {
        let (call, EraseRequest { log, log_id, query, positions, remove_tags, dry_run, below }) =
            self.begin(request);
        let erasure = erasure::Erasure {
            log: log_ref(log, &log_id, Expect::Existing).map_err(status)?,
            query: Wire::from_wire(query.unwrap_or_default()),
            positions: positions.into_iter().map(Position).collect(),
            untag: Wire::from_wire(remove_tags),
            below: below.map(Position),
        };
        call.erase(erasure, dry_run).await.map(respond).map_err(status)
    }

    async fn purge(&self, request: Request<PurgeRequest>) -> Result<Response<Responses>, Status> {
        let (call, PurgeRequest { log }) = self.begin(request);
        call.purge(log).await.map(respond).map_err(status)
    }
}

fn respond(reports: Reports) -> Response<Responses> {
    Response::new(reports.map_ok(describe).map_err(status).boxed())
}

fn describe(
    Progress { events, rejected_copies, untagged, unchanged, members, is_done }: Progress,
) -> ErasureProgress {
    let stage = match (is_done, &members) {
        (true, _) => Stage::Done,
        (false, Some(_)) => Stage::Purging,
        (false, None) => Stage::Erasing,
    };
    let members = members.unwrap_or_default();
    ErasureProgress {
        stage: stage.into(),
        events,
        rejected_copies,
        purged: members.purged,
        waiting: members.waiting,
        full: members.full,
        down: members.down,
        untagged,
        unchanged,
        not_covered: NOT_COVERED.iter().filter(|_| is_done).map(|&text| text.to_owned()).collect(),
    }
}
