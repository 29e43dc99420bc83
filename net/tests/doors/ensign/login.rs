use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;
use crate::harness::eventually;

/// The status code and the JSON of the answer. The body is labelled as a form, as pyensign does it.
async fn post(server: &TestServer, path: &str, body: Value) -> (u16, Value) {
    let (mut socket, body) = (TcpStream::connect(&server.address).await.unwrap(), body.to_string());
    let request = format!(
        "POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {}\r\n\
         Content-Type: application/x-www-form-urlencoded\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).await.unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    assert!(head.contains("content-type: application/json; charset=utf-8\r\n"), "{head}");
    (head.split(' ').nth(1).unwrap().parse().unwrap(), serde_json::from_str(body).unwrap())
}

#[tokio::test]
async fn a_login_gives_jwts_that_are_valid_now_and_that_another_node_refreshes() {
    let (one, other) = (TestServer::start().await, TestServer::start().await);
    let (status, first) =
        post(&one, "/v1/authenticate", json!({"client_id": "me", "client_secret": "any"})).await;
    assert_eq!(status, 200);
    let (status, second) =
        post(&other, "/v1/refresh", json!({"refresh_token": first["refresh_token"]})).await;
    assert_eq!(status, 200);

    let now = one.handle.host().wall().0 / 1000;
    for jwt in [&first, &second].into_iter().flat_map(|pair| [&pair["access_token"], &pair["refresh_token"]])
    {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(jwt.as_str().unwrap().split('.').nth(1).unwrap()).unwrap();
        let claims: Value = serde_json::from_slice(&claims).unwrap();
        assert!(claims["nbf"].as_i64().unwrap() < now && now < claims["exp"].as_i64().unwrap());
        assert_eq!(claims["sub"], "me");
    }
}

#[tokio::test]
async fn a_login_that_makes_no_sense_is_refused_with_a_reason() {
    let server = TestServer::start().await;
    for (path, body, expected) in [
        ("/v1/authenticate", json!({"client_id": "me"}), 400),
        ("/v1/authenticate", json!({"client_id": "me", "client_secret": "s".repeat(2000)}), 400),
        ("/v1/refresh", json!([]), 400),
        ("/v1/refresh", json!({"refresh_token": "made up"}), 401),
    ] {
        let (status, answer) = post(&server, path, body).await;
        assert_eq!((status, answer["error"].is_string()), (expected, true));
    }
}

#[tokio::test]
async fn the_status_route_follows_the_quorum() {
    let mut nodes = TestServer::cluster(2).await;
    let (code, answer) = post(&nodes[0], "/v1/status", Value::Null).await;
    assert_eq!((code, &answer["status"]), (200, &json!("ok")));
    nodes.pop().unwrap().stop().await;
    eventually(async || post(&nodes[0], "/v1/status", Value::Null).await.0 == 503).await;
}
