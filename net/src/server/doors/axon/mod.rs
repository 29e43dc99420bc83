//! Axon Server's API: a file for each service.
//!
//! Axon's *context* is a log, its *sequence* a position, and an event's *name* its type. A *persistent
//! stream* is an ordered group, and its *segments* are lanes.

mod aggregates;
mod buses;
mod error;
mod event_store;
mod model;
mod platform;
mod scheduler;
mod snapshots;
mod streams;
mod transaction;

use futures::stream::BoxStream;
use quorlog_core::failure::Reason;
use quorlog_core::logs::{DEFAULT_LOG, LogRef};
use quorlog_proto::axon::control::platform_service_server::PlatformServiceServer;
use quorlog_proto::axon::dcb::dcb_event_scheduler_server::DcbEventSchedulerServer;
use quorlog_proto::axon::dcb::dcb_event_store_server::DcbEventStoreServer;
use quorlog_proto::axon::dcb::dcb_snapshot_store_server::DcbSnapshotStoreServer;
use quorlog_proto::axon::dcb::snapshotted_dcb_event_store_server::SnapshottedDcbEventStoreServer;
use quorlog_proto::axon::event::event_scheduler_server::EventSchedulerServer;
use quorlog_proto::axon::event::event_store_server::EventStoreServer;
use quorlog_proto::axon::streams::persistent_stream_service_server::PersistentStreamServiceServer;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status};

pub(super) use buses::SUBSCRIPTIONS_FIRST;

use super::guard::{BEARER, TokenIn};
use super::{Call, Services, add_service};
use crate::server::call::Local;

/// The name under which this door keeps its own bytes.
const DOOR: &str = "axon";

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub(super) fn mount(services: &mut Services) {
    services.token_in =
        TokenIn { headers: |local, headers| Call::new(local, headers, token(headers)), ..BEARER };
    let door = Door(services.local.clone());
    buses::mount(services, &door);
    add_service!(services, PlatformServiceServer::new(door.clone()), error::status);
    add_service!(services, DcbEventStoreServer::new(door.clone()), error::status);
    add_service!(services, DcbSnapshotStoreServer::new(door.clone()), error::status);
    add_service!(services, SnapshottedDcbEventStoreServer::new(door.clone()), error::status);
    add_service!(services, DcbEventSchedulerServer::new(door.clone()), error::status);
    add_service!(services, EventStoreServer::new(door.clone()), error::status);
    add_service!(services, EventSchedulerServer::new(door.clone()), error::status);
    add_service!(services, PersistentStreamServiceServer::new(door), error::status);
}

fn token(headers: &MetadataMap) -> Option<&str> {
    headers.get("axoniq-access-token")?.to_str().ok()
}

#[derive(Clone)]
struct Door(Local);

impl Door {
    /// The context of a call, the log that its headers name, and its message.
    fn begin<T>(&self, request: Request<T>) -> Result<(Call, LogRef, T), Status> {
        let (headers, _, message) = request.into_parts();
        let context = headers.get("axoniq-context").map_or(&[][..], |value| value.as_encoded_bytes());
        let name = match std::str::from_utf8(context) {
            Ok("") => DEFAULT_LOG,
            Ok(name) => name,
            Err(_) => return Err(error::status(Reason::Invalid.refusal("the context's name is not UTF-8"))),
        };
        Ok((Call::new(&self.0, &headers, token(&headers)), LogRef::existing(name), message))
    }
}
