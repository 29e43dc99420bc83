//! What the two buses share: handlers' streams, contexts, tokens, the list of handlers, and the stop of a node.

mod clients;
mod commands;
mod queries;
mod stops;
mod subscriptions;

use futures::stream;
use quorlog_core::logs::CreateLog;
use quorlog_core::tokens::{Grant, Right};
use quorlog_net::client::{Client, Config};
use quorlog_proto::axon::command::command_provider_outbound::Request as FromHandler;
use quorlog_proto::axon::command::command_service_client::CommandServiceClient;
use quorlog_proto::axon::query::query_service_client::QueryServiceClient;
use quorlog_proto::native::handlers_client::HandlersClient;
use quorlog_proto::native::{ListHandlersRequest, handler};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::{Code, Request};

use self::clients::{CommandHandler, NAME, QueryHandler, command, dispatch, query};
use super::{codes, in_context};
use crate::harness::{TestServer, soon};

/// Waits until the metrics of `server` have this line, less its prefix.
async fn until_metric(server: &TestServer, line: &str) {
    soon(async {
        loop {
            let (mut socket, mut page) = (TcpStream::connect(&server.address).await.unwrap(), String::new());
            socket.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").await.unwrap();
            socket.read_to_string(&mut page).await.unwrap();
            if page.lines().any(|found| {
                found.strip_prefix("quorlog_").is_some_and(|it| it.trim_end_matches(".0") == line)
            }) {
                return;
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    })
    .await;
}

async fn until_queued(server: &TestServer, count: usize) {
    until_metric(server, &format!(r#"bus_queued{{log="default",bus="commands"}} {count}"#)).await;
}

#[tokio::test]
async fn every_message_with_an_id_is_acked_with_no_permit_and_a_half_close_ends_the_stream_with_ok() {
    let server = TestServer::start().await;
    let mut handler = CommandHandler::subscribe(&server, "a", 0).await;
    handler.instruct(Some(FromHandler::FlowControl(Default::default()))).await;
    handler.instruct(None).await;
    handler.outbound.close_channel();
    assert_eq!(soon(handler.inbound.message()).await.unwrap(), None);
}

#[tokio::test]
async fn a_context_has_handlers_of_its_own_and_an_unknown_one_is_refused() {
    let server = TestServer::start().await;
    super::command(&server, CreateLog { name: "other".into() }).await;
    let _handler = CommandHandler::subscribe(&server, "a", 10).await;
    let mut client = CommandServiceClient::new(server.channel());
    let elsewhere = client.dispatch(in_context("other", command("id", "key", 0))).await.unwrap();
    assert_eq!(elsewhere.get_ref().error_code, "AXONIQ-4000");
    let unknown = client.dispatch(in_context("missing", command("id", "key", 0))).await.unwrap_err();
    let no_stream = client.open_stream(in_context("missing", stream::pending())).await.unwrap_err();
    assert_eq!([codes(&unknown), codes(&no_stream)], [(Code::NotFound, Some("AXONIQ-1302")); 2]);
}

#[tokio::test]
async fn a_command_takes_the_write_right_a_query_the_read_right_and_a_handler_both() {
    fn with<T>(token: &str, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert("axoniq-access-token", token.parse().unwrap());
        request
    }
    let server = TestServer::start().await;
    let connect = || Config::new([server.address.clone()]);
    let root = Client::new(connect())
        .unwrap()
        .create_token("root", &[Grant::new(Right::Admin, "")])
        .await
        .unwrap()
        .secret;
    let admin = Client::new(connect().token(&root)).unwrap();
    let (mut commands, mut queries) =
        (CommandServiceClient::new(server.channel()), QueryServiceClient::new(server.channel()));
    for (name, rights, allowed) in [
        ("writer", &[Right::Write][..], [true, false, false, false, false]),
        ("reader", &[Right::Read], [false, true, true, false, false]),
        ("both", &[Right::Read, Right::Write], [true; 5]),
    ] {
        let grants: Vec<_> = rights.iter().map(|right| Grant::new(*right, "default")).collect();
        let token = &admin.create_token(name, &grants).await.unwrap().secret;
        let refusals = [
            commands.dispatch(with(token, command("id", "key", 0))).await.err(),
            queries.query(with(token, query("id", &[]))).await.err(),
            queries.subscription(with(token, stream::pending())).await.err(),
            commands.open_stream(with(token, stream::pending())).await.err(),
            queries.open_stream(with(token, stream::pending())).await.err(),
        ];
        assert!(
            refusals.iter().flatten().all(|status| status.code() == Code::PermissionDenied),
            "{refusals:?}"
        );
        assert_eq!(refusals.map(|refusal| refusal.is_none()), allowed, "{name}");
        if let Ok(mut open) = commands.open_stream(with(token, stream::pending())).await {
            admin.revoke_token(name).await.unwrap();
            assert_eq!(soon(open.get_mut().message()).await.unwrap_err().code(), Code::PermissionDenied);
        }
    }
}

#[tokio::test]
async fn any_node_lists_the_handlers_of_all_by_name_and_the_metrics_show_each_nodes_own() {
    let servers = TestServer::cluster(2).await;
    let mut commands = CommandHandler::subscribe(&servers[0], "orders/1", 0).await;
    let _queries = QueryHandler::subscribe(&servers[1], "views/1").await;
    commands.instruct(Some(FromHandler::Subscribe(clients::subscription("zeta", "orders/1")))).await;
    let list = async |after: &str| {
        let request = ListHandlersRequest { log: String::new(), after: after.into(), limit: 1 };
        let page =
            HandlersClient::new(servers[1].channel()).list_handlers(request).await.unwrap().into_inner();
        let line = |it: &quorlog_proto::native::Handler| {
            (it.bus(), format!("{} {} {} {} {}", it.name, it.component, it.client, it.node, it.load_factor))
        };
        (Vec::from_iter(page.handlers.iter().map(line)), page.more)
    };
    let first = vec![
        (handler::Bus::Commands, format!("{NAME} orders orders/1 n0 100")),
        (handler::Bus::Queries, format!("{NAME} views views/1 n1 100")),
    ];
    assert_eq!(list("").await, (first, true));
    assert_eq!(
        list(NAME).await,
        (vec![(handler::Bus::Commands, "zeta orders orders/1 n0 100".into())], false)
    );

    let answer = dispatch(&servers[1], command("id", "key", 0));
    until_metric(&servers[0], r#"bus_handlers{log="default",bus="commands"} 1"#).await;
    until_queued(&servers[0], 1).await;
    commands.permit(1);
    commands.answer_next().await;
    answer.await;
    until_metric(&servers[1], r#"commands_total{outcome="ok"} 1"#).await;
    until_metric(&servers[1], "command_seconds_count 1").await;
    until_metric(&servers[0], "bus_used_bytes 0").await;
}
