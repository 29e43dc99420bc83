//! The graceful stop of a node that has Axon clients.

use futures::stream;
use quorlog_proto::axon::command::command_provider_outbound::Request as FromHandler;
use quorlog_proto::axon::command::command_service_client::CommandServiceClient;
use quorlog_proto::axon::control::platform_outbound_instruction::Request as Told;
use quorlog_proto::axon::control::platform_service_client::PlatformServiceClient;
use quorlog_proto::axon::control::{ClientIdentification, RequestReconnect};
use quorlog_proto::axon::dcb::dcb_event_store_client::DcbEventStoreClient;
use tonic::Code;

use super::clients::{CommandHandler, NAME, command, dispatch, subscription};
use super::until_metric;
use crate::axon::events;
use crate::harness::{TestServer, soon};

#[tokio::test]
async fn a_stopping_node_asks_its_clients_to_move_and_serves_their_open_calls_and_commands_follow_their_handler()
 {
    let mut servers = TestServer::cluster(3).await;
    let stopping = servers.remove(0);
    let channel = stopping.channel();
    let mut platform = PlatformServiceClient::new(channel.clone());
    let mut control = platform.open_stream(stream::pending()).await.unwrap().into_inner();
    let mut handler = CommandHandler::subscribe(&stopping, "a", 10).await;
    let (transaction, messages) = futures::channel::mpsc::unbounded();
    let mut store = DcbEventStoreClient::new(channel.clone());
    let append = tokio::spawn(async move { store.append(messages).await });
    transaction.unbounded_send(events(&["a"])).unwrap();
    let in_progress = dispatch(&servers[0], command("in progress", "key", 0));
    handler.next().await;

    let stopped = tokio::spawn(stopping.stop());
    let told = soon(control.message()).await.unwrap().unwrap().request;
    assert_eq!(told, Some(Told::RequestReconnect(RequestReconnect {})));
    let refused = platform.get_platform_server(ClientIdentification::default()).await.unwrap_err();
    assert_eq!(refused.code(), Code::Unavailable);

    let mut commands = CommandServiceClient::new(channel);
    let from_here = tokio::spawn(async move { commands.dispatch(command("from here", "key", 0)).await });
    let from_there = dispatch(&servers[0], command("from there", "key", 0));
    handler.instruct(Some(FromHandler::Unsubscribe(subscription(NAME, "a")))).await;
    handler.answer("in progress");
    drop(transaction);
    assert_eq!(in_progress.await.error_code, "");
    assert_eq!(append.await.unwrap().unwrap().get_ref().transaction_size, 1);
    until_metric(&servers[0], "bus_held 1").await;

    let mut moved = CommandHandler::subscribe(&servers[1], "a", 10).await;
    moved.answer_next().await;
    moved.answer_next().await;
    assert_eq!(
        [from_here.await.unwrap().unwrap().into_inner().error_code, from_there.await.error_code],
        ["", ""]
    );
    drop((control, platform));
    stopped.await.unwrap();
    assert_eq!(soon(handler.inbound.message()).await.unwrap_err().code(), Code::Unavailable);
}
