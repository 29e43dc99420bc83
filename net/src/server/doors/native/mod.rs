//! quorlog's own API, `quorlog.v1`: a file for each service.

mod append_stream;
mod backup;
mod calls;
mod cluster;
mod edges;
mod erasure;
mod error;
mod events;
mod groups;
mod handlers;
mod logs;
mod read_many;
mod schemas;
mod sessions;
mod snapshots;
mod tags;
mod timers;
mod tokens;
mod zones;

use bytes::Bytes;
use quorlog_core::failure::{Reason, Refusal};
use quorlog_core::logs::{Expect, LogRef};
use quorlog_core::model::LogUid;
use quorlog_proto::native::calls_server::CallsServer;
use quorlog_proto::native::cluster_server::ClusterServer;
use quorlog_proto::native::events_server::EventsServer;
use quorlog_proto::native::logs_server::LogsServer;
use tonic::Request;

pub(super) use error::error;

use super::{Call, Services, add_service, guard};
use crate::server::call::Local;

pub(super) fn mount(services: &mut Services) {
    let door = Door(services.local.clone());
    add_service!(services, EventsServer::new(door.clone()), error::status);
    add_service!(services, LogsServer::new(door.clone()), error::status);
    add_service!(services, ClusterServer::new(door.clone()), error::status);
    add_service!(services, CallsServer::new(door.clone()), error::status);
    edges::mount(services, &door);
    erasure::mount(services, &door);
    groups::mount(services, &door);
    handlers::mount(services, &door);
    schemas::mount(services, &door);
    sessions::mount(services, &door);
    snapshots::mount(services, &door);
    tags::mount(services, &door);
    timers::mount(services, &door);
    tokens::mount(services, &door);
}

#[derive(Clone)]
struct Door(Local);

impl Door {
    /// The context of a call, and its message.
    fn begin<T>(&self, request: Request<T>) -> (Call, T) {
        let (headers, _, message) = request.into_parts();
        (Call::new(&self.0, &headers, guard::bearer(&headers)), message)
    }
}

/// The log that a request names: exactly the one with `id` if that is set, and otherwise as `unset` says.
fn log_ref(name: String, id: &[u8], unset: Expect) -> Result<LogRef, Refusal> {
    match LogUid::from_bytes(id) {
        Some(uid) => Ok(LogRef::exactly(name, uid)),
        None if id.is_empty() => Ok(LogRef { name, expect: unset }),
        None => Reason::Invalid.refuse(format!(
            "a log_id has 16 bytes, and this has {}; send one from a response, or none",
            id.len()
        )),
    }
}

fn log_id(uid: Option<LogUid>) -> Bytes {
    uid.map_or_else(Bytes::new, |uid| Bytes::copy_from_slice(&uid.to_bytes()))
}
