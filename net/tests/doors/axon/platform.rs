//! The handshake and the control stream.

use futures::{StreamExt, stream};
use quorlog_proto::axon::InstructionAck;
use quorlog_proto::axon::control::platform_inbound_instruction::Request as Inbound;
use quorlog_proto::axon::control::platform_outbound_instruction::Request as Outbound;
use quorlog_proto::axon::control::platform_service_client::PlatformServiceClient;
use quorlog_proto::axon::control::*;
use tonic::{Code, Streaming};

use super::{codes, in_context};
use crate::harness::{TestServer, soon};

async fn next(outbound: &mut Streaming<PlatformOutboundInstruction>) -> Option<Outbound> {
    soon(outbound.message()).await.unwrap().map(|instruction| instruction.request.unwrap())
}

#[tokio::test]
async fn each_node_offers_itself_until_it_has_no_quorum() {
    let mut servers = TestServer::cluster(3).await;
    let ask = async |server: &TestServer| {
        let mut platform = PlatformServiceClient::new(server.channel());
        platform.get_platform_server(ClientIdentification::default()).await
    };
    for server in &servers {
        let PlatformInfo { primary, same_connection } = ask(server).await.unwrap().into_inner();
        let NodeInfo { host_name, grpc_port, node_name, .. } = primary.unwrap();
        assert!(same_connection);
        assert_eq!(format!("{host_name}:{grpc_port}"), server.address);
        assert_eq!(node_name, server.handle.config().name);
    }
    for server in servers.split_off(1) {
        server.stop().await;
    }
    assert_eq!(soon(ask(&servers[0])).await.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test]
async fn the_handshake_refuses_an_unknown_context() {
    let server = TestServer::start().await;
    let request = in_context("missing", ClientIdentification::default());
    let refused =
        PlatformServiceClient::new(server.channel()).get_platform_server(request).await.unwrap_err();
    assert_eq!(codes(&refused), (Code::NotFound, Some("AXONIQ-1302")));
}

#[tokio::test]
async fn the_control_stream_acks_ids_echoes_no_heartbeat_and_asks_for_a_reconnect_before_a_shutdown() {
    let server = TestServer::start().await;
    let instructions = [
        ("", Some(Inbound::Register(ClientIdentification::default()))),
        ("", Some(Inbound::Heartbeat(Heartbeat {}))),
        ("beat", Some(Inbound::Heartbeat(Heartbeat {}))),
        ("info", Some(Inbound::EventProcessorInfo(EventProcessorInfo::default()))),
        ("from a later client", None),
    ];
    let inbound =
        instructions.map(|(id, request)| PlatformInboundInstruction { instruction_id: id.into(), request });
    let inbound = stream::iter(inbound).chain(stream::pending());
    let mut outbound =
        PlatformServiceClient::new(server.channel()).open_stream(inbound).await.unwrap().into_inner();
    for id in ["beat", "info", "from a later client"] {
        let ack = InstructionAck { instruction_id: id.into(), success: true, error: None };
        assert_eq!(next(&mut outbound).await, Some(Outbound::Ack(ack)));
    }
    let stopped = tokio::spawn(server.stop());
    assert_eq!(next(&mut outbound).await, Some(Outbound::RequestReconnect(RequestReconnect {})));
    assert_eq!(soon(outbound.message()).await.unwrap_err().code(), Code::Unavailable);
    drop(outbound);
    stopped.await.unwrap();
}

#[tokio::test]
async fn a_client_that_closes_its_control_stream_is_let_go() {
    let server = TestServer::start().await;
    let outbound = PlatformServiceClient::new(server.channel()).open_stream(stream::empty()).await.unwrap();
    assert_eq!(next(&mut outbound.into_inner()).await, None);
}
