//! A token does what its grants say, and no more, through every door.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use futures::stream;
use quorlog_net::client::groups::Consume;
use quorlog_net::client::{Append, Client, Config};
use quorlog_proto::axon::streams::persistent_stream_service_client::PersistentStreamServiceClient;
use quorlog_proto::axon::streams::{self, StreamRequest, stream_request};
use quorlog_proto::ensign::ensign_client::EnsignClient;
use quorlog_proto::ensign::{ConsumerGroup, PageInfo, SubscribeRequest, Subscription, subscribe_request};
use quorlog_proto::native::tokens_client::TokensClient;
use quorlog_proto::native::{CreateTokenRequest, TokenGrant, token_grant};
use quorlog_tests::{Finished, Node, PATIENCE, Process, wait_for};
use serde_json::{Value, json};
use tonic::{Code, Request};

use crate::{event, quorlog};

const ROOT: &str = "the-root-token-of-this-test";

/// A lone node with a root token, and one event in each of `logs`.
fn guarded(logs: &[&str]) -> Node {
    let mut node = Node::new(&quorlog(), "n1");
    node.root_token = Some(ROOT);
    node.restart();
    for log in logs {
        node.run(&["append", log, "a payload"]).ok();
    }
    node
}

/// Runs `line`, split at spaces, with `token`. An empty one is none.
fn run(node: &Node, token: &str, line: &str) -> Finished {
    let mut command = node.command(&Vec::from_iter(line.split(' ')));
    match token {
        "" => command.env_remove("QUORLOG_TOKEN"),
        token => command.env("QUORLOG_TOKEN", token),
    };
    Process::spawn(&mut command).wait()
}

/// The secret of a new token, given its name and its flags.
fn create(node: &Node, line: &str) -> String {
    run(node, ROOT, &format!("token create {line}")).text().trim().to_owned()
}

fn client(node: &Node, token: &str) -> Client {
    Client::new(Config::new([node.address()]).timeout(PATIENCE).token(token)).unwrap()
}

/// A request of any door, about the log `orders`.
fn with<T>(token: &str, message: T) -> Request<T> {
    let mut request = Request::new(message);
    let headers = request.metadata_mut();
    headers.insert("authorization", format!("Bearer {token}").parse().unwrap());
    headers.insert("axoniq-access-token", token.parse().unwrap());
    headers.insert("axoniq-context", "orders".parse().unwrap());
    request
}

/// The status code and the body of the answer. `headers` has a line for each.
fn http(node: &Node, line: &str, headers: &str, body: &str) -> (u16, String) {
    let (mut socket, headers) = (TcpStream::connect(node.address()).unwrap(), headers.replace('\n', "\r\n"));
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let request = format!("{line} HTTP/1.0\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    socket.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

fn connect(node: &Node, method: &str, token: &str, request: Value) -> (u16, String) {
    let headers = format!("Host: localhost\nContent-Type: application/json\nAuthorization: Bearer {token}");
    http(node, &format!("POST /quorlog.v1.{method}"), &headers, &request.to_string())
}

fn get(node: &Node, path: &str, token: &str) -> (u16, String) {
    http(node, &format!("GET {path}"), &format!("Host: localhost\nAuthorization: Bearer {token}"), "")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_is_one_exact_name_unless_it_is_empty_or_ends_in_a_slash_or_a_star() {
    const LOGS: [&str; 4] = ["acme", "acme-corp", "acme/eu", "other"];
    let node = guarded(&LOGS);
    let readable = |token: &str| LOGS.map(|log| run(&node, token, &format!("read {log}")).code == Some(0));
    let exact = create(&node, "exact --admin acme");
    assert_eq!(readable(&exact), [true, false, false, false]);
    assert_eq!(readable(&create(&node, "slash --admin acme/")), [false, false, true, false]);
    assert_eq!(readable(&create(&node, "star --admin acme*")), [true, true, true, false]);
    assert_eq!(readable(&create(&node, "all --read=")), [true; 4]);
    run(&node, &exact, "append acme-new x").fails(1, &["no write right"]);
    let refused = client(&node, &exact).destroy_log("acme-corp").await.unwrap_err();
    assert!(refused.to_string().contains("has no right on \"acme-corp\""), "{refused}");

    let listed = run(&node, ROOT, "token list").text();
    for grant in [r#"admin "acme""#, r#"admin "acme/*""#, r#"admin "acme*""#, r#"read "*""#] {
        assert!(listed.contains(grant), "{listed}");
    }

    let both = create(&node, "both --read acme --read acme/");
    let logs = run(&node, &both, "log list acme --output json").text();
    for shown in [logs, connect(&node, "Logs/ListLogs", &both, json!({ "prefix": "acme" })).1] {
        assert_eq!(
            LOGS.map(|log| shown.contains(&format!("{log:?}"))),
            [true, false, true, false],
            "{shown}"
        );
    }

    let grant =
        TokenGrant { right: token_grant::Right::Read.into(), prefix: "acme".into(), ..Default::default() };
    let secret = "a-secret-chosen-by-the-caller";
    let request = CreateTokenRequest { name: "by grpc".into(), secret: secret.into(), grants: vec![grant] };
    TokensClient::new(node.root_channel()).create_token(request).await.unwrap();
    assert_eq!(readable(secret), [true, false, false, false]);
}

/// What Axon's door says to joining the ordered group `billing`, and Ensign's to the shared group `mail`.
async fn join_by_other_doors(node: &Node, token: &str) -> [Code; 2] {
    let open = streams::Open { stream_id: "billing".into(), ..Default::default() };
    let open = stream::iter([StreamRequest { request: Some(stream_request::Request::Open(open)) }]);
    let axon = PersistentStreamServiceClient::new(node.channel()).open_stream(with(token, open)).await;

    let group = Some(ConsumerGroup { name: "mail".into(), ..Default::default() });
    let subscription = Subscription { topics: vec!["orders".into()], group, ..Default::default() };
    let subscribe = SubscribeRequest { embed: Some(subscribe_request::Embed::Subscription(subscription)) };
    let ensign = EnsignClient::new(node.channel()).subscribe(with(token, stream::iter([subscribe]))).await;
    [axon.unwrap().into_inner().message().await.err(), ensign.unwrap().into_inner().message().await.err()]
        .map(|failure| failure.map_or(Code::Ok, |status| status.code()))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_moves_only_groups_that_it_created_or_that_a_grant_names() {
    let node = guarded(&["orders"]);
    for group in ["billing", "billing-eu", "mail --shared"] {
        run(&node, ROOT, &format!("group create orders {group}")).ok();
    }
    let consume =
        |token: &str, group: &str| run(&node, token, &format!("consume orders --group {group} --limit 1"));
    let reader = create(&node, "reader --read orders");
    consume(&reader, "billing").fails(1, &["did not create the group \"billing\""]);
    assert_eq!(join_by_other_doors(&node, &reader).await, [Code::PermissionDenied; 2]);

    let named = create(&node, "named --consume orders billing --consume orders ma*");
    assert_eq!(consume(&named, "billing").text(), "a payload\n");
    assert_eq!(join_by_other_doors(&node, &named).await, [Code::Ok; 2]);
    consume(&named, "billing-eu").fails(1, &["did not create"]);

    // A group is its creator's own, and neither another reader's nor that of a later token of the same name.
    assert_eq!(consume(&reader, "audit").text(), "a payload\n");
    run(&node, ROOT, "append orders second").ok();
    assert_eq!(consume(&reader, "audit").text(), "second\n");
    consume(&named, "audit").fails(1, &["did not create"]);
    run(&node, ROOT, "token revoke reader").ok();
    consume(&create(&node, "reader --read orders"), "audit").fails(1, &["did not create"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_append_acks_only_in_a_group_that_its_token_may_move() {
    let node = guarded(&["orders"]);
    run(&node, ROOT, "group create orders billing").ok();
    let mut consumer = node.client().consume("orders", "billing", Consume::default()).await.unwrap();
    let batch = consumer.next().await.unwrap().unwrap();
    let ack = async |token: String| {
        client(&node, &token).append("invoices", Append::from(vec![event("paid")]).acking(batch.ack())).await
    };
    let lag = async || node.client().group("orders", "billing").await.unwrap().lag_events;

    let refused = ack(create(&node, "reader --read orders --write invoices")).await.unwrap_err();
    assert!(refused.to_string().contains("did not create the group"), "{refused}");
    assert_eq!(lag().await, 1);
    ack(create(&node, "named --consume orders billing --write invoices")).await.unwrap();
    assert_eq!(lag().await, 0);
}

#[test]
fn a_node_that_restarts_without_its_root_token_still_requires_tokens() {
    let mut node = guarded(&["orders"]);
    let restart = |node: &mut Node, root_token| {
        node.root_token = root_token;
        node.restart();
    };
    restart(&mut node, None);
    run(&node, "", "read orders").fails(1, &["needs a token"]);

    restart(&mut node, Some(ROOT));
    let reader = create(&node, "reader --read orders");
    for _ in 0..2 {
        restart(&mut node, None);
        run(&node, "", "append orders x").fails(1, &["needs a token"]);
        run(&node, ROOT, "append orders x").fails(1, &["unknown"]);
        run(&node, &reader, "append orders x").fails(1, &["no write right"]);
        assert_eq!(run(&node, &reader, "read orders").text(), "a payload\n");
        assert_eq!(node.get("/metrics").unwrap().0, 401);
        // The second time, only the stored token says that one is required.
        drop(std::fs::remove_file(node.data_dir().join("TOKEN-REQUIRED")));
    }

    restart(&mut node, Some(ROOT));
    run(&node, ROOT, "token revoke reader").ok();
    std::fs::remove_file(node.data_dir().join("TOKEN-REQUIRED")).unwrap();
    restart(&mut node, None);
    run(&node, "", "append orders x").ok();
}

#[test]
fn the_first_token_closes_every_node_to_callers_with_none() {
    let mut cluster = quorlog().cluster(3, &[]);
    let [first, second, absent] = &mut cluster.nodes[..] else { unreachable!() };
    first.run(&["append", "orders", "before"]).ok();
    let mut follower = Process::spawn(&mut second.command(&["read", "orders", "--follow"]));
    wait_for("the first event", || (follower.stdout() == b"before\n").then_some(()));
    absent.kill();

    let admin = run(first, "", "token create admin --admin=").text();
    follower.wait().fails(1, &["needs a token"]);

    // This node has not heard of the token, and cannot while the others are paused.
    first.pause();
    second.pause();
    absent.start();
    wait_for("the port", || absent.get("/livez"));
    let mut early = Process::spawn(&mut absent.command(&["append", "orders", "early", "--timeout=60s"]));
    run(absent, "", "log create other --timeout=1s").fails(1, &[]);
    first.resume();
    second.resume();
    early.wait().fails(1, &["needs a token"]);
    assert_eq!(run(absent, admin.trim(), "read orders").text(), "before\n");
    run(absent, admin.trim(), "log create other").ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_jwt_holds_no_secret_and_ends_with_its_token() {
    let node = guarded(&["orders", "other"]);
    let post = |route: &str, body: Value| {
        http(&node, &format!("POST /v1/{route}"), "Host: localhost", &body.to_string())
    };
    let log_in = |secret: &str| {
        let (_, pair) = post("authenticate", json!({ "client_id": "c", "client_secret": secret }));
        let pair: Value = serde_json::from_str(&pair).unwrap();
        ["access_token", "refresh_token"].map(|name| pair[name].as_str().unwrap().to_owned())
    };
    let refresh = |jwt: &str| post("refresh", json!({ "refresh_token": jwt }));
    let topics = async |jwt: &str| {
        let page = EnsignClient::new(node.channel()).list_topics(with(jwt, PageInfo::default())).await;
        page.map(|page| page.into_inner().topics.len()).map_err(|status| status.code())
    };

    let secret = create(&node, "reader --read orders");
    let ([access, renewal], [of_root, _]) = (log_in(&secret), log_in(ROOT));
    for (jwt, secret) in [(&access, &*secret), (&renewal, &secret), (&of_root, ROOT)] {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1).unwrap()).unwrap();
        assert!(!String::from_utf8(claims).unwrap().contains(secret));
    }
    let renewed: Value = serde_json::from_str(&refresh(&renewal).1).unwrap();
    assert_eq!(topics(renewed["access_token"].as_str().unwrap()).await, Ok(1));
    assert_eq!((topics(&access).await, topics(&of_root).await), (Ok(1), Ok(2)));

    let mismatched =
        format!("{}.{}", of_root.rsplit_once('.').unwrap().0, access.rsplit_once('.').unwrap().1);
    assert_eq!((topics(&mismatched).await, refresh(&mismatched).0), (Err(Code::Unauthenticated), 401));
    run(&node, &access, "read orders").fails(1, &["unknown"]);

    run(&node, ROOT, "token revoke reader").ok();
    create(&node, "reader --read orders");
    assert_eq!((topics(&access).await, refresh(&renewal).0), (Err(Code::Unauthenticated), 401));
}

#[test]
fn with_no_tokens_a_page_from_elsewhere_gets_no_metrics_and_makes_no_call() {
    let cluster = quorlog().cluster(1, &[]);
    let node = &cluster.nodes[0];
    node.run(&["append", "orders", "x"]).ok();
    for (host, code) in [("localhost", 200), (&node.address(), 200), ("elsewhere.example", 403)] {
        let (found, page) = http(node, "GET /metrics", &format!("Host: {host}"), "");
        assert_eq!((found, page.contains("orders")), (code, code == 200), "{host}");
    }
    for kind in ["text/plain", "application/grpc"] {
        let headers = format!("Host: elsewhere.example\nContent-Type: {kind}");
        let destroy = http(node, "POST /quorlog.v1.Logs/DestroyLog", &headers, "\0\0\0\0\x08\n\x06orders");
        assert_eq!(destroy.0, 415);
    }
    assert_eq!(node.run(&["read", "orders"]).text(), "x\n");
}

#[test]
fn the_monitor_right_shows_status_and_metrics_and_no_payload() {
    let node = guarded(&["orders"]);
    let monitor = create(&node, "prometheus --monitor");
    let (code, page) =
        http(&node, "GET /metrics", &format!("Host: any.example\nAuthorization: Bearer {monitor}"), "");
    assert!(code == 200 && page.contains(r#"quorlog_log_head{log="orders"} 1"#), "{page}");
    run(&node, &monitor, "cluster status").ok();
    assert_eq!(connect(&node, "Cluster/Status", &monitor, json!({})).0, 200);

    for line in
        ["read orders", "consume orders --group g", "timer list orders", "append orders x", "token list"]
    {
        run(&node, &monitor, line).fails(1, &["has no"]);
    }
    for method in ["Events/Read", "Groups/ListGroups", "Timers/ListTimers"] {
        assert_eq!(connect(&node, method, &monitor, json!({ "log": "orders" })).0, 403);
    }
    assert_eq!(get(&node, "/metrics", &create(&node, "all --read=")).0, 200);
    assert_eq!(get(&node, "/metrics", &create(&node, "one --read orders")).0, 403);
}
