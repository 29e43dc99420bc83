//! With no quorum, calls end and say truthfully whether they may have stored anything.

use std::time::Duration;

use quorlog_net::client::{Client, Code, Config, Query};
use quorlog_net::wire::packed::pack_new;
use quorlog_proto::native::AppendRequest;
use quorlog_proto::native::events_client::EventsClient;
use quorlog_tests::{Node, PATIENCE, wait_for};
use tokio::time::timeout;

use crate::{event, payloads, quorlog};

const DEADLINE: Duration = Duration::from_secs(2);

async fn raw_append(node: &Node, payload: &str) -> Code {
    let append = AppendRequest { log: "l".into(), events: pack_new(&[event(payload)]), ..Default::default() };
    let mut request = tonic::Request::new(append);
    request.set_timeout(DEADLINE);
    let status = EventsClient::new(node.channel()).append(request).await.unwrap_err();
    assert!(!status.details().is_empty(), "the node did not answer before the deadline: {status}");
    quorlog_net::wire::error_in(&status).unwrap().code()
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_quorum_calls_end_and_what_was_refused_is_never_stored() {
    let mut cluster = quorlog().cluster(3, &[]);
    let survivor = cluster.leader();
    let others = [1, 2].map(|step| (survivor + step) % 3);
    let client = Client::new(Config::new([cluster.nodes[survivor].address()]).timeout(DEADLINE)).unwrap();
    client.append("l", event("before")).await.unwrap();
    others.iter().for_each(|&node| cluster.nodes[node].kill());

    let node = &cluster.nodes[survivor];
    let calls = async {
        tokio::join!(
            raw_append(node, "raw"),
            client.append("l", event("client")),
            client.read_all("l", Query::all())
        )
    };
    let (raw, appended, read) = timeout(PATIENCE, calls).await.unwrap();
    assert_eq!(read.unwrap_err().code(), Code::Unavailable);

    wait_for("the node to notice", || node.get("/readyz").filter(|(status, _)| *status == 503));
    assert_eq!(node.get("/livez").unwrap().0, 200);
    assert_eq!(node.status()["ready"], false);
    node.run(&["append", "l", "command", "--timeout", "1s"]).fails(1, &["nothing was stored", "quorum"]);

    others.iter().for_each(|&node| cluster.nodes[node].start());
    others.iter().for_each(|&node| cluster.nodes[node].wait_ready());
    cluster.nodes[survivor].client().append("l", event("settled")).await.unwrap();
    client.append("l", event("after")).await.unwrap();
    let stored = payloads(&cluster.client(0).read_all("l", Query::all()).await.unwrap().events);
    let copies = |payload: &str| stored.iter().filter(|stored| *stored == payload).count();
    assert_eq!(["before", "command", "after"].map(copies), [1, 0, 1]);
    for (payload, code) in [("raw", raw), ("client", appended.unwrap_err().code())] {
        match code {
            Code::Unavailable => assert_eq!(copies(payload), 0, "{payload} was refused"),
            Code::OutcomeUnknown => assert!(copies(payload) <= 1),
            other => panic!("{payload} failed with {other:?}"),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_append_that_a_hung_node_may_have_is_unknown_and_the_client_carries_on() {
    let mut cluster = quorlog().cluster(1, &[]);
    let client = Client::new(Config::new(cluster.addresses_from(0)).timeout(DEADLINE)).unwrap();
    let mut writer = client.writer("l", Default::default()).await.unwrap();
    let (stored, sent) = tokio::join!(client.append("l", event("a")), writer.send(event("b")));
    stored.and(sent.unwrap().await).unwrap();

    cluster.nodes[0].pause();
    let sent = writer.send(event("hung")).await.unwrap();
    let (appended, written) = tokio::join!(client.append("l", event("hung")), sent);
    cluster.nodes[0].resume();
    let failures = [appended, written].map(|answer| answer.unwrap_err().code());

    client.append("l", event("later")).await.unwrap();
    assert_eq!(
        writer.send(event("out of order")).await.unwrap().await.unwrap_err().code(),
        Code::FailedPrecondition
    );
    let stored = payloads(&client.read_all("l", Query::all()).await.unwrap().events);
    let unknown = failures.iter().filter(|code| **code == Code::OutcomeUnknown).count();
    assert!(
        stored.iter().filter(|payload| *payload == "hung").count() <= unknown,
        "{failures:?}, {stored:?}"
    );
}
