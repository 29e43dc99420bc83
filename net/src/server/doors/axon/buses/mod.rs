//! The `CommandService` and the `QueryService`. The buses carry each message as its encoded bytes.

mod commands;
mod handler;
mod queries;
mod subscription;

use bytes::Bytes;
use prost::Message;
use quorlog_core::buses::{Bus, Trouble};
use quorlog_core::logs::LogRef;
use quorlog_proto::axon::command::command_service_server::CommandServiceServer;
use quorlog_proto::axon::meta_data_value::Data;
use quorlog_proto::axon::query::query_service_server::QueryServiceServer;
use quorlog_proto::axon::{ErrorMessage, ProcessingInstruction, ProcessingKey};
use tonic::Status;

use super::Door;
use super::error::status;
use crate::server::call::Call;
use crate::server::doors::{Services, add_service};
use crate::server::port::Precedence;

/// Framework 5 subscribes, and at once asks for the first result in a call of its own. If that reached the handler
/// first, an update between the two would be lost. So would the update of a command that is sent next.
pub(in crate::server::doors) const SUBSCRIPTIONS_FIRST: Precedence = Precedence {
    first: "/io.axoniq.axonserver.grpc.query.QueryService/Subscription",
    then: &[
        "/io.axoniq.axonserver.grpc.query.QueryService/Query",
        "/io.axoniq.axonserver.grpc.command.CommandService/Dispatch",
    ],
};

/// The most characters of a message's name that an error repeats.
const NAME_SHOWN: usize = 200;

pub(super) fn mount(services: &mut Services, door: &Door) {
    add_service!(services, CommandServiceServer::new(door.clone()), status);
    add_service!(services, QueryServiceServer::new(door.clone()), status);
}

fn encode(message: impl Message) -> Bytes {
    message.encode_to_vec().into()
}

fn decode<T: Message + Default>(body: Bytes) -> Result<T, Status> {
    T::decode(body).map_err(|error| Status::internal(format!("another node has sent a bad message: {error}")))
}

fn instruction(instructions: &[ProcessingInstruction], key: ProcessingKey) -> Option<&Data> {
    instructions.iter().find(|instruction| instruction.key == key as i32)?.value.as_ref()?.data.as_ref()
}

fn number(instructions: &[ProcessingInstruction], key: ProcessingKey) -> Option<i64> {
    match instruction(instructions, key)? {
        Data::NumberValue(number) => Some(*number),
        _ => None,
    }
}

fn priority(instructions: &[ProcessingInstruction]) -> i64 {
    number(instructions, ProcessingKey::Priority).unwrap_or_default()
}

fn timeout_ms(instructions: &[ProcessingInstruction]) -> Option<u64> {
    number(instructions, ProcessingKey::Timeout)?.try_into().ok().filter(|&ms| ms > 0)
}

/// What it takes to tell a caller that its message has failed.
struct Caller {
    call: Call,
    log: LogRef,
    bus: Bus,
    name: String,
}

impl Caller {
    fn new(call: Call, log: LogRef, bus: Bus, name: &str) -> Self {
        Self { call, log, bus, name: name.chars().take(NAME_SHOWN).collect() }
    }

    /// The error that goes in a reply. Only a context that does not exist fails the call itself.
    async fn explain(&self, trouble: Trouble) -> Result<ErrorMessage, Status> {
        if trouble == Trouble::NoHandler {
            self.call.check_exists(&self.log).await.map_err(status)?;
        }
        let (what, code) = match (self.bus, trouble) {
            (Bus::Commands, Trouble::NoHandler) => ("command", "AXONIQ-4000"),
            (Bus::Commands, _) => ("command", "AXONIQ-4003"),
            (Bus::Queries, Trouble::NoHandler) => ("query", "AXONIQ-5000"),
            (Bus::Queries, _) => ("query", "AXONIQ-5002"),
        };
        Ok(ErrorMessage {
            message: format!("the {what} {:?} has failed: {trouble}", self.name),
            location: self.call.local().config().name.clone(),
            details: Vec::new(),
            error_code: code.to_owned(),
        })
    }
}

/// The id of the reply that says that the message with `id` has failed.
fn failure_id(id: &str) -> String {
    format!("failure-of-{id}")
}
