//! The command bus through the door: what handlers and callers are sent, field by field.

use futures::future::{try_join, try_join_all};
use quorlog_core::tokens::Right;
use quorlog_proto::axon::command::command_provider_inbound::Request as ToHandler;
use quorlog_proto::axon::command::command_provider_outbound::Request as FromHandler;
use quorlog_proto::axon::command::command_service_client::CommandServiceClient;
use quorlog_proto::axon::command::{
    Command, CommandProviderInbound, CommandProviderOutbound, CommandResponse, CommandSubscription,
};
use quorlog_proto::axon::meta_data_value::Data;
use quorlog_proto::axon::query::QueryRequest;
use quorlog_proto::axon::query::query_service_client::QueryServiceClient;
use quorlog_proto::axon::{FlowControl, InstructionAck, ProcessingKey, SerializedObject};
use quorlog_proto::native::handlers_client::HandlersClient;
use quorlog_proto::native::{self, ListHandlersRequest};
use tonic::Code;

use super::instruction;
use crate::workload::stack::retried::trial::{Duplex, Trial, Tried, refused_with, same, served};

/// Long enough for a call to reach its handler's queue, and for the buses to tick.
pub const TRANSIT_MS: u64 = 150;

type Handler<'a> = Duplex<'a, CommandProviderOutbound, CommandProviderInbound>;

fn said(request: FromHandler, id: &str) -> CommandProviderOutbound {
    CommandProviderOutbound { request: Some(request), instruction_id: id.into() }
}

fn permits(permits: i64) -> CommandProviderOutbound {
    said(FromHandler::FlowControl(FlowControl { permits, ..<_>::default() }), "")
}

fn subscription(command: &str, client: &str) -> CommandProviderOutbound {
    let (command, client_id, component_name) = (command.into(), client.into(), "shop".into());
    said(
        FromHandler::Subscribe(CommandSubscription {
            command,
            client_id,
            component_name,
            load_factor: 7,
            ..<_>::default()
        }),
        "in",
    )
}

pub fn success(id: &str) -> InstructionAck {
    InstructionAck { instruction_id: id.into(), success: true, error: None }
}

async fn subscribe<'a>(trial: &'a Trial, place: usize, client: &str) -> Tried<Handler<'a>> {
    let mut stub = CommandServiceClient::new(trial.links[place].clone());
    let mut handler =
        trial.open([subscription("Order", client)], async |said| stub.open_stream(said).await).await?;
    same("a subscription", handler.next().await?.request, Some(ToHandler::Ack(success("in"))))?;
    Ok(handler)
}

fn command(id: &str, instructions: &[(ProcessingKey, Data)]) -> Command {
    Command {
        message_identifier: id.into(),
        name: "Order".into(),
        payload: Some(SerializedObject { data: id.to_owned().into(), ..<_>::default() }),
        processing_instructions: instructions
            .iter()
            .cloned()
            .map(|(key, data)| instruction(key, data))
            .collect(),
        client_id: "caller".into(),
        ..Command::default()
    }
}

/// Sends a command that must fail with `code`.
async fn fails(trial: &Trial, command: Command, code: &str, is_undelivered: bool) -> Tried {
    let id = command.message_identifier.clone();
    let response = served(trial.one(CommandServiceClient::new(trial.link()).dispatch(command)).await?)?;
    let error = response.error_message.unwrap_or_default();
    let found = (
        &response.request_identifier,
        &*response.error_code,
        &*error.error_code,
        error.message.contains("not delivered"),
    );
    same(&error, found, (&id, code, code, is_undelivered))
}

pub async fn script(trial: &Trial) -> Tried {
    let (context, mut handler) = (&trial.client.context, subscribe(trial, 0, "a").await?);
    handler.send(subscription(&"n".repeat(1025), "a"));
    let Some(ToHandler::Ack(ack)) = handler.next().await?.request else {
        return same("a long name", "work", "an ack");
    };
    same("a long name", (ack.success, ack.error.is_some()), (false, true))?;
    let request = ListHandlersRequest { log: trial.name.clone(), ..<_>::default() };
    let listed = served(trial.one(HandlersClient::new(trial.link()).list_handlers(request)).await?)?.handlers;
    let (name, component, client, node) =
        ("Order".into(), "shop".into(), "a".into(), trial.nodes[0].to_string());
    same(
        "ListHandlers",
        listed,
        vec![native::Handler {
            bus: native::handler::Bus::Commands.into(),
            name,
            component,
            client,
            node,
            load_factor: 7,
        }],
    )?;

    let timeout = |ms| (ProcessingKey::Timeout, Data::NumberValue(ms));
    let commands = [2, 0, -1].map(|priority| {
        command(&priority.to_string(), &[timeout(0), (ProcessingKey::Priority, Data::NumberValue(priority))])
    });
    let response = |command: &Command| CommandResponse {
        request_identifier: command.message_identifier.clone(),
        error_code: "AXONIQ-4002".into(),
        payload: command.payload.clone(),
        ..<_>::default()
    };
    let calls = commands.iter().rev().map(async |command| {
        let found =
            trial.one(CommandServiceClient::new(trial.links[1].clone()).dispatch(command.clone())).await?;
        same(command, found, Ok(response(command)))
    });
    handler.send(permits(-1));
    let handling = async {
        fails(trial, command("hasty", &[timeout(TRANSIT_MS.cast_signed())]), "AXONIQ-4003", false).await?;
        handler.send(permits(3));
        for command in &commands {
            same(
                "a handler",
                handler.next().await?,
                CommandProviderInbound {
                    request: Some(ToHandler::Command(command.clone())),
                    ..<_>::default()
                },
            )?;
            handler.send(said(FromHandler::CommandResponse(response(command)), ""));
        }
        Ok(())
    };
    try_join(try_join_all(calls), handling).await?;
    let large = Command { client_id: "c".repeat(context.limits().event_bytes), ..command("large", &[]) };
    try_join(
        fails(trial, large, "AXONIQ-4003", true),
        fails(trial, Command { name: "None".into(), ..command("lost", &[]) }, "AXONIQ-4000", false),
    )
    .await?;

    // A number is the same key as its text. Handlers that leave with work in hand fail it.
    let (handlers, key) = ([handler, subscribe(trial, 1, "b").await?], trial.dice.roll(..100).cast_signed());
    handlers.iter().for_each(|handler| handler.send(permits(9)));
    let keys = [Data::NumberValue(key), Data::NumberValue(key), Data::TextValue(key.to_string())];
    let calls = ["p", "q", "r"].into_iter().zip(keys).map(|(id, key)| {
        fails(trial, command(id, &[(ProcessingKey::RoutingKey, key)]), "AXONIQ-4003", false)
    });
    let leaving = async {
        context.sleep_ms(TRANSIT_MS).await;
        try_join_all(handlers.map(Duplex::finish)).await
    };
    let mut counts = Vec::from_iter(try_join(try_join_all(calls), leaving).await?.1.iter().map(Vec::len));
    counts.sort_unstable();
    same("the commands of one key", counts, vec![0, 3])?;
    check_callers(trial).await
}

/// An unknown context and a missing right fail the call itself.
async fn check_callers(trial: &Trial) -> Tried {
    let right = trial.dice.pick(&[Right::Read, Right::Write]);
    let (link, refusal, allowed) = match trial.token(right).await? {
        Some(secret) => (
            trial.client.link_with(trial.nodes[1], &trial.name, &secret),
            refused_with(Code::PermissionDenied, "AXONIQ-1001", ""),
            Some(right),
        ),
        None => (
            trial.client.link(trial.nodes[1], "no such context"),
            refused_with(Code::NotFound, "AXONIQ-1302", ""),
            None,
        ),
    };
    let (mut commands, mut queries) =
        (CommandServiceClient::new(link.clone()), QueryServiceClient::new(link));
    let found = [
        trial.one(commands.dispatch(Command::default())).await?.map(drop),
        trial.all(queries.query(QueryRequest::default())).await?.map(drop),
        trial.all(commands.open_stream(futures::stream::empty())).await?.map(drop),
    ];
    let expected = [allowed == Some(Right::Write), allowed == Some(Right::Read), false];
    same(
        ("a command, a query and a handler", allowed),
        found,
        expected.map(|is_served| if is_served { Ok(()) } else { refusal.clone() }),
    )
}
