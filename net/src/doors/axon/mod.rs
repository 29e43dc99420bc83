//! Axon Server's API: a file for each service.
//!
//! Axon's *context* is a log, its *sequence* a position, and an event's *name* its type.

mod error;
mod event_store;
mod model;
mod transaction;

use quorlog_core::failure::Reason;
use quorlog_core::machine::logs::{DEFAULT_LOG, LogRef};
use quorlog_proto::axon::dcb::dcb_event_store_server::DcbEventStoreServer;
use tonic::{Request, Status};

use super::{Call, Services, add_service};
use crate::driver::Handle;

pub(super) fn mount(services: &mut Services) {
    let door = Door(services.handle.clone());
    add_service!(services, DcbEventStoreServer::new(door), error::status);
}

#[derive(Clone)]
struct Door(Handle);

impl Door {
    /// The context of a call, the log that its headers name, and its message.
    fn begin<T>(&self, request: Request<T>) -> Result<(Call, LogRef, T), Status> {
        let (headers, _, message) = request.into_parts();
        let token = headers.get("axoniq-access-token").and_then(|value| value.to_str().ok());
        let context = headers.get("axoniq-context").map_or(&[][..], |value| value.as_encoded_bytes());
        let name = match std::str::from_utf8(context) {
            Ok("") => DEFAULT_LOG,
            Ok(name) => name,
            Err(_) => return Err(error::status(Reason::Invalid.refusal("the context's name is not UTF-8"))),
        };
        Ok((Call::new(&self.0, &headers, token), LogRef::existing(name), message))
    }
}
