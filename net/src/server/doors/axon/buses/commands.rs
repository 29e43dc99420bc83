//! The `CommandService`.

use futures::StreamExt;
use quorlog_core::buses::{self, Bus, Delivery, Handler, Kind, Reach, Trouble};
use quorlog_proto::axon::ProcessingKey;
use quorlog_proto::axon::command::command_provider_inbound::Request as ToHandler;
use quorlog_proto::axon::command::command_provider_outbound::Request as FromHandler;
use quorlog_proto::axon::command::command_service_server::CommandService;
use quorlog_proto::axon::command::{
    Command, CommandProviderInbound, CommandProviderOutbound, CommandResponse,
};
use quorlog_proto::axon::meta_data_value::Data;
use tonic::{Request, Response, Status, Streaming};

use super::handler::{self, Said, Words};
use super::{Caller, decode, encode, instruction, priority, timeout_ms};
use crate::server::doors::axon::error::status;
use crate::server::doors::axon::{Door, Replies, Reply};
use crate::server::doors::intake::{incoming, outgoing, relayed};
use crate::server::port::Behind;

#[tonic::async_trait]
impl CommandService for Door {
    type OpenStreamStream = Replies<CommandProviderInbound>;

    async fn open_stream(
        &self,
        request: Request<Streaming<CommandProviderOutbound>>,
    ) -> Reply<Self::OpenStreamStream> {
        let (call, log, messages) = self.begin(incoming(request))?;
        handler::serve(call, log, messages, Words { bus: Bus::Commands, hear, say }).await.map(outgoing)
    }

    async fn dispatch(&self, mut request: Request<Command>) -> Reply<CommandResponse> {
        let room = relayed(&mut request);
        Behind::wait(request.extensions_mut()).await;
        let (call, log, command) = self.begin(request)?;
        let instructions = &command.processing_instructions;
        let request = buses::Request {
            log: log.name.clone(),
            name: command.name.clone(),
            kind: Kind::Command,
            id: command.message_identifier.clone(),
            reach: match instruction(instructions, ProcessingKey::RoutingKey) {
                Some(Data::TextValue(key)) => Reach::Key(key.clone()),
                Some(Data::NumberValue(key)) => Reach::Key(key.to_string()),
                _ => Reach::Any,
            },
            priority: priority(instructions),
            timeout_ms: timeout_ms(instructions),
            body: encode(command),
        };
        let (caller, request_identifier) =
            (Caller::new(call, log, Bus::Commands, &request.name), request.id.clone());
        let mut answers = caller.call.dispatch(request).await.map_err(status)?;
        drop(room);
        let error = match answers.next().await.unwrap_or(Err(Trouble::HandlerLost)) {
            Ok(body) => return decode(body).map(Response::new),
            Err(trouble) => caller.explain(trouble).await?,
        };
        Ok(Response::new(CommandResponse {
            message_identifier: super::failure_id(&request_identifier),
            request_identifier,
            error_code: error.error_code.clone(),
            error_message: Some(error),
            ..CommandResponse::default()
        }))
    }
}

fn hear(message: CommandProviderOutbound) -> (String, Option<Said>) {
    let said = message.request.and_then(|request| match request {
        FromHandler::Subscribe(to) => {
            let load_factor = to.load_factor.try_into().unwrap_or_default();
            Some(Said::Subscribe(
                to.command,
                Handler { client: to.client_id, component: to.component_name, load_factor },
            ))
        }
        FromHandler::Unsubscribe(from) => Some(Said::Unsubscribe(from.command)),
        FromHandler::FlowControl(flow) => Some(Said::Permits(flow.permits)),
        FromHandler::CommandResponse(response) => {
            let id = response.request_identifier.clone();
            Some(Said::Reply { kind: Kind::Command, id, body: Some(encode(response)), is_last: true })
        }
        FromHandler::Ack(_) => None,
    });
    (message.instruction_id, said)
}

fn say(delivery: Delivery) -> Result<CommandProviderInbound, Status> {
    let request = match delivery {
        Delivery::Ack(id, result) => ToHandler::Ack(handler::ack(id, result)),
        Delivery::Work(_, body) => ToHandler::Command(decode(body)?),
        Delivery::Credit(..) | Delivery::Cancel(..) => {
            return Err(Status::internal("only queries are streamed"));
        }
    };
    Ok(CommandProviderInbound { request: Some(request), instruction_id: String::new() })
}
