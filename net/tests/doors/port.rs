//! What the client port serves beside the doors.

use futures::{StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use crate::harness::{TestServer, soon};

#[tokio::test]
async fn probes_are_answered_over_http_1_and_a_wrong_path_is_not_taken_for_health() {
    let server = TestServer::start().await;
    for (path, code) in [("/livez", 200), ("/readyz", 200), ("/healthz", 404)] {
        let mut socket = TcpStream::connect(&server.address).await.unwrap();
        let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n");
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).await.unwrap();
        assert!(response.starts_with(&format!("HTTP/1.1 {code}")), "{path}: {response}");
    }
}

#[tokio::test]
async fn grpc_health_follows_the_node() {
    let server = TestServer::start().await;
    let request = HealthCheckRequest { service: "quorlog.v1.Events".into() };
    let mut reports = HealthClient::new(server.channel()).watch(request).await.unwrap().into_inner();
    assert_eq!(soon(reports.message()).await.unwrap().unwrap().status(), ServingStatus::Serving);
    server.stop().await;
    assert_eq!(soon(reports.message()).await.unwrap().unwrap().status(), ServingStatus::NotServing);
}

#[tokio::test]
async fn reflection_describes_every_service_that_it_lists() {
    let server = TestServer::start().await;
    let mut reflection = ServerReflectionClient::new(server.channel());
    let mut ask = async |request| {
        let request = ServerReflectionRequest { host: String::new(), message_request: Some(request) };
        let mut responses =
            reflection.server_reflection_info(stream::iter([request])).await.unwrap().into_inner();
        responses.next().await.unwrap().unwrap().message_response.unwrap()
    };
    let MessageResponse::ListServicesResponse(listed) =
        ask(MessageRequest::ListServices(String::new())).await
    else {
        panic!("no list of services");
    };
    assert!(listed.service.iter().any(|service| service.name == "quorlog.v1.Events"));
    for service in listed.service {
        let described = ask(MessageRequest::FileContainingSymbol(service.name)).await;
        assert!(matches!(described, MessageResponse::FileDescriptorResponse(_)));
    }
}

#[tokio::test]
async fn pings_are_never_refused() {
    let server = TestServer::start().await;
    let socket = TcpStream::connect(&server.address).await.unwrap();
    let (_client, mut connection) = h2::client::handshake(socket).await.unwrap();
    let mut pings = connection.ping_pong().unwrap();
    tokio::spawn(connection);
    for _ in 0..100 {
        soon(pings.ping(h2::Ping::opaque())).await.unwrap();
    }
}
