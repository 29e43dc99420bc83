//! Handlers and callers that do only what a test tells them to.

use futures::FutureExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use quorlog_proto::axon::command::command_service_client::CommandServiceClient;
use quorlog_proto::axon::command::{self as commands, *};
use quorlog_proto::axon::meta_data_value::Data;
use quorlog_proto::axon::query::query_provider_inbound::Request as ToHandler;
use quorlog_proto::axon::query::query_provider_outbound::Request as FromHandler;
use quorlog_proto::axon::query::query_service_client::QueryServiceClient;
use quorlog_proto::axon::query::*;
use quorlog_proto::axon::{FlowControl, InstructionAck, MetaDataValue, ProcessingInstruction, ProcessingKey};
use tonic::Streaming;

use crate::harness::{TestServer, soon};

pub const NAME: &str = "name";

pub struct Handler<From, To> {
    pub outbound: UnboundedSender<From>,
    pub inbound: Streaming<To>,
}

pub type CommandHandler = Handler<CommandProviderOutbound, CommandProviderInbound>;
pub type QueryHandler = Handler<QueryProviderOutbound, QueryProviderInbound>;

pub fn instruction(key: ProcessingKey, data: Data) -> ProcessingInstruction {
    ProcessingInstruction { key: key.into(), value: Some(MetaDataValue { data: Some(data) }) }
}

pub fn command(id: &str, key: &str, priority: i64) -> Command {
    let processing_instructions = vec![
        instruction(ProcessingKey::RoutingKey, Data::TextValue(key.into())),
        instruction(ProcessingKey::Priority, Data::NumberValue(priority)),
    ];
    Command {
        message_identifier: id.into(),
        name: NAME.into(),
        processing_instructions,
        ..Command::default()
    }
}

/// Sends it now, whether or not the answer is awaited.
pub fn dispatch(server: &TestServer, command: Command) -> impl Future<Output = CommandResponse> + use<> {
    let mut client = CommandServiceClient::new(server.channel());
    tokio::spawn(async move { soon(client.dispatch(command)).await })
        .map(|answer| answer.unwrap().unwrap().into_inner())
}

pub fn query(id: &str, instructions: &[(ProcessingKey, Data)]) -> QueryRequest {
    let processing_instructions =
        instructions.iter().map(|(key, data)| instruction(*key, data.clone())).collect();
    QueryRequest {
        message_identifier: id.into(),
        query: NAME.into(),
        processing_instructions,
        ..<_>::default()
    }
}

pub async fn ask(server: &TestServer, query: QueryRequest) -> Streaming<QueryResponse> {
    QueryServiceClient::new(server.channel()).query(query).await.unwrap().into_inner()
}

/// The component is what comes before a `/` in `client`.
fn component(client: &str) -> String {
    client.split('/').next().unwrap().into()
}

pub fn subscription(name: &str, client: &str) -> CommandSubscription {
    let (command, component_name, client_id) = (name.into(), component(client), client.into());
    CommandSubscription { command, component_name, client_id, ..<_>::default() }
}

fn acked() -> InstructionAck {
    InstructionAck { instruction_id: "instruction".into(), success: true, error: None }
}

impl CommandHandler {
    pub async fn subscribe(server: &TestServer, client: &str, permits: i64) -> Self {
        let (outbound, messages) = unbounded();
        let inbound =
            CommandServiceClient::new(server.channel()).open_stream(messages).await.unwrap().into_inner();
        let mut handler = Self { outbound, inbound };
        handler
            .instruct(Some(command_provider_outbound::Request::Subscribe(subscription(NAME, client))))
            .await;
        handler.permit(permits);
        handler
    }

    /// Sends a message with an id. Its ack must come next.
    pub async fn instruct(&mut self, request: Option<command_provider_outbound::Request>) {
        self.outbound
            .unbounded_send(CommandProviderOutbound { request, instruction_id: "instruction".into() })
            .unwrap();
        assert_eq!(self.receive().await, command_provider_inbound::Request::Ack(acked()));
    }

    pub fn send(&self, request: commands::command_provider_outbound::Request) {
        self.outbound
            .unbounded_send(CommandProviderOutbound { request: Some(request), ..<_>::default() })
            .unwrap();
    }

    pub fn permit(&self, permits: i64) {
        self.send(command_provider_outbound::Request::FlowControl(FlowControl { permits, ..<_>::default() }));
    }

    async fn receive(&mut self) -> command_provider_inbound::Request {
        let message = soon(self.inbound.message()).await.unwrap().unwrap();
        assert_eq!(message.instruction_id, "");
        message.request.unwrap()
    }

    pub async fn next(&mut self) -> Command {
        let command_provider_inbound::Request::Command(command) = self.receive().await else {
            panic!("an ack")
        };
        command
    }

    pub fn answer(&self, id: &str) {
        let response = CommandResponse { request_identifier: id.into(), ..<_>::default() };
        self.send(command_provider_outbound::Request::CommandResponse(response));
    }

    /// Gives the id of the command.
    pub async fn answer_next(&mut self) -> String {
        let id = self.next().await.message_identifier;
        self.answer(&id);
        id
    }
}

impl QueryHandler {
    /// Each client names another type of result.
    pub async fn subscribe(server: &TestServer, client: &str) -> Self {
        let (outbound, messages) = unbounded();
        let inbound =
            QueryServiceClient::new(server.channel()).open_stream(messages).await.unwrap().into_inner();
        let mut handler = Self { outbound, inbound };
        handler.send(FromHandler::Subscribe(QuerySubscription {
            query: NAME.into(),
            result_name: client.into(),
            component_name: component(client),
            client_id: client.into(),
            ..<_>::default()
        }));
        handler.send(FromHandler::FlowControl(FlowControl { permits: 5000, ..<_>::default() }));
        handler.expect_nothing().await;
        handler
    }

    /// Shows that the server has read all that was sent, and has sent nothing meanwhile.
    pub async fn expect_nothing(&mut self) {
        self.outbound
            .unbounded_send(QueryProviderOutbound { request: None, instruction_id: "instruction".into() })
            .unwrap();
        assert_eq!(self.next().await, ToHandler::Ack(acked()));
    }

    pub fn send(&self, request: FromHandler) {
        self.outbound
            .unbounded_send(QueryProviderOutbound { request: Some(request), ..<_>::default() })
            .unwrap();
    }

    pub async fn next(&mut self) -> ToHandler {
        soon(self.inbound.message()).await.unwrap().unwrap().request.unwrap()
    }

    pub async fn next_query(&mut self) -> QueryRequest {
        match self.next().await {
            ToHandler::Query(query) => query,
            other => panic!("{other:?}"),
        }
    }

    /// `text` is the id of the response.
    pub fn respond(&self, id: &str, text: &str) {
        let (message_identifier, request_identifier) = (text.into(), id.into());
        self.send(FromHandler::QueryResponse(QueryResponse {
            message_identifier,
            request_identifier,
            ..<_>::default()
        }));
    }

    pub fn complete(&self, id: &str) {
        self.send(FromHandler::QueryComplete(QueryComplete { request_id: id.into(), ..<_>::default() }));
    }
}

/// The error code or else the id of each response, until the call ends with OK.
pub async fn all(mut responses: Streaming<QueryResponse>) -> Vec<String> {
    let mut texts = Vec::new();
    while let Some(response) = soon(responses.message()).await.unwrap() {
        texts.push(if response.error_code.is_empty() {
            response.message_identifier
        } else {
            response.error_code
        });
    }
    texts
}
