//! The native API.

use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use quorlog_core::limits::Limits;
use quorlog_core::read::blocks;
use quorlog_net::wire::packed::unpack;
use quorlog_proto::native::append_answer::Answer;
use quorlog_proto::native::cluster_client::ClusterClient;
use quorlog_proto::native::error::Code;
use quorlog_proto::native::events_client::EventsClient;
use quorlog_proto::native::logs_client::LogsClient;
use quorlog_proto::native::*;
use tonic::{Request, Status};

use crate::harness::{TestServer, soon};

fn tagged(value: &str) -> Vec<Tag> {
    vec![Tag { key: "k".into(), value: value.to_owned().into() }]
}

fn about(value: &str) -> Option<Query> {
    Some(Query { criteria: vec![Criterion { tags: tagged(value), types: vec![] }] })
}

fn append(value: &str, payload_bytes: usize) -> AppendRequest {
    let event = Event { tags: tagged(value), payload: vec![7; payload_bytes].into(), ..Event::default() };
    AppendRequest { events: vec![event.encode_to_vec().into()], ..AppendRequest::default() }
}

fn append_once(value: &str) -> AppendRequest {
    AppendRequest { condition: Some(Condition { query: about(value), since: None }), ..append(value, 0) }
}

fn error(status: &Status) -> Error {
    quorlog_net::wire::error_in(status).unwrap()
}

async fn answers(server: &TestServer, requests: Vec<AppendRequest>) -> Vec<Result<Answer, Status>> {
    let answers = EventsClient::new(server.channel()).append_stream(stream::iter(requests)).await.unwrap();
    soon(answers.into_inner().map_ok(|answer| answer.answer.unwrap()).collect()).await
}

async fn read(server: &TestServer, request: ReadRequest) -> Vec<ReadResponse> {
    EventsClient::new(server.channel()).read(request).await.unwrap().into_inner().try_collect().await.unwrap()
}

fn positions(responses: &[ReadResponse]) -> Vec<u64> {
    responses.iter().flat_map(|response| &response.events).map(position).collect()
}

fn position(event: &Bytes) -> u64 {
    StoredEvent::decode(event.clone()).unwrap().position
}

#[tokio::test]
async fn a_refused_condition_names_the_conflicting_position() {
    let server = TestServer::start().await;
    let mut events = EventsClient::new(server.channel());
    events.append(append_once("a")).await.unwrap();
    events.append(append_once("b")).await.unwrap();
    let status = events.append(append_once("b")).await.unwrap_err();
    assert_eq!(status.code(), tonic::Code::Aborted);
    assert_eq!((error(&status).code(), error(&status).position), (Code::ConditionNotMet, Some(1)));
}

#[tokio::test]
async fn a_stream_answers_in_order_through_refusals_with_or_without_room() {
    for in_flight_bytes in [1, Limits::default().in_flight_bytes] {
        let server = TestServer::with_limits(Limits { in_flight_bytes, ..Limits::default() }).await;
        let requests = (0..200).flat_map(|number: u64| {
            let request = append_once(&number.to_string());
            [request.clone(), AppendRequest { log_id: "short".into(), ..request.clone() }, request]
        });
        let answers = answers(&server, requests.collect()).await;
        assert_eq!(answers.len(), 600);
        for (number, three) in (0..).zip(answers.chunks(3)) {
            let [Ok(Answer::Appended(stored)), Ok(Answer::Error(bad)), Ok(Answer::Error(conflict))] = three
            else {
                panic!("{three:?}");
            };
            assert_eq!(
                (stored.first, bad.code(), conflict.position),
                (number, Code::InvalidArgument, Some(number))
            );
        }
    }
}

#[tokio::test]
async fn an_oversized_message_names_the_limit_after_the_answers_before_it() {
    let server = TestServer::with_limits(Limits { append_bytes: 1000, ..Limits::default() }).await;
    let answers = answers(&server, vec![append("a", 1), append("a", 5000), append("a", 2 << 20)]).await;
    let [Ok(Answer::Appended(_)), Ok(Answer::Error(refused)), Err(ended)] = &answers[..] else {
        panic!("{answers:?}");
    };
    let unary = EventsClient::new(server.channel()).append(append("a", 2 << 20)).await.unwrap_err();
    for error in [refused, &error(ended), &error(&unary)] {
        assert_eq!(error.code(), Code::LimitExceeded);
        assert!(error.message.contains("max-append-bytes"), "{error:?}");
    }
}

#[tokio::test]
async fn large_appends_beyond_the_room_wait_their_turn_and_come_back_in_pages_that_clients_take() {
    let limits = Limits { append_bytes: 4 << 20, in_flight_bytes: 1 << 20, ..Limits::default() };
    let server = TestServer::with_limits(limits).await;
    let sizes = [400_000, (4 << 20) - 5000, 400_000, 3 << 20, 3 << 20, 3 << 20];
    let calls = sizes.map(|bytes| {
        let mut events = EventsClient::new(server.channel());
        async move { events.append(append("a", bytes)).await.unwrap() }
    });
    join_all(calls).await;
    assert_eq!(positions(&read(&server, ReadRequest::default()).await), [0, 1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn a_read_gives_the_head_in_every_response_and_at_least_one_response() {
    let server = TestServer::start().await;
    assert_eq!(read(&server, ReadRequest::default()).await, [ReadResponse::default()]);
    let events = (0..5000).flat_map(|number| append(["even", "odd"][number % 2], 10).events).collect();
    EventsClient::new(server.channel()).append(AppendRequest { events, ..Default::default() }).await.unwrap();

    let all = read(&server, ReadRequest::default()).await;
    assert_eq!(positions(&all), Vec::from_iter(0..5000));
    assert!(all.len() > 1 && all.iter().all(|response| response.head == 5000 && response.log_id.len() == 16));
    let last =
        ReadRequest { query: about("even"), backwards: true, limit: Some(2), ..ReadRequest::default() };
    assert_eq!(positions(&read(&server, last).await), [4998, 4996]);
}

#[tokio::test]
async fn a_read_in_blocks_has_the_events_that_messages_have() {
    let server = TestServer::start().await;
    let events =
        (0..3000).flat_map(|number| append(["even", "odd"][number % 2], number % 300).events).collect();
    EventsClient::new(server.channel()).append(AppendRequest { events, ..Default::default() }).await.unwrap();
    let part = ReadRequest { from: Some(7), limit: Some(2000), ..ReadRequest::default() };
    for request in [ReadRequest { query: about("odd"), backwards: true, ..ReadRequest::default() }, part] {
        let as_messages = read(&server, request.clone()).await;
        let expected: Vec<_> = as_messages.iter().flat_map(|each| unpack(&each.events).unwrap()).collect();
        let mut found = Vec::new();
        for response in read(&server, ReadRequest { in_blocks: true, ..request }).await {
            assert!(response.events.is_empty());
            let add = |stored: &mut quorlog_core::model::StoredRef| {
                stored.counter = 0;
                found.push(stored.to_stored());
            };
            blocks::read(&response.blocks, add).unwrap();
        }
        assert!(found.len() >= 1500 && found == expected);
    }
}

#[tokio::test]
async fn a_subscription_answers_at_once_catches_up_and_moves_past_what_it_does_not_want() {
    let server = TestServer::start().await;
    let mut events = EventsClient::new(server.channel());
    let request = SubscribeRequest { query: about("a"), ..SubscribeRequest::default() };
    let mut responses = events.subscribe(request).await.unwrap().into_inner();
    assert_eq!(soon(responses.message()).await.unwrap(), Some(SubscribeResponse::default()));

    let many = AppendRequest { events: vec![append("a", 0).events.remove(0); 3000], ..Default::default() };
    for (request, head, expected) in
        [(many, 3000, 0..3000), (append("b", 0), 3001, 0..0), (append("a", 0), 3002, 3001..3002)]
    {
        events.append(request).await.unwrap();
        let (mut seen, mut next) = (Vec::new(), 0);
        while next < head {
            let response = soon(responses.message()).await.unwrap().unwrap();
            seen.extend(response.events.iter().map(position));
            next = response.next;
        }
        assert_eq!(seen, Vec::from_iter(expected));
    }

    let destroy = DestroyLogRequest { log: "default".into(), ..DestroyLogRequest::default() };
    LogsClient::new(server.channel()).destroy_log(destroy).await.unwrap();
    assert_eq!(error(&soon(responses.message()).await.unwrap_err()).code(), Code::LogReplaced);
}

#[tokio::test]
async fn a_retry_in_a_session_is_stored_once_and_a_later_holder_fences_it() {
    let server = TestServer::start().await;
    let mut events = EventsClient::new(server.channel());
    let open = OpenSessionRequest { name: "s".into(), ..OpenSessionRequest::default() };
    let epoch = events.open_session(open.clone()).await.unwrap().into_inner().epoch;
    let step = |seq_no| AppendRequest {
        session: Some(SessionStep { name: "s".into(), epoch, seq_no, chained: false }),
        ..append("a", 0)
    };
    for _ in 0..2 {
        assert_eq!(events.append(step(1)).await.unwrap().into_inner().head, 1);
    }
    let reopened = events.open_session(open).await.unwrap().into_inner();
    assert_eq!((reopened.last_seq_no, reopened.events), (1, 1));
    assert_eq!(error(&events.append(step(2)).await.unwrap_err()).code(), Code::Fenced);
}

#[tokio::test]
async fn logs_are_created_listed_in_pages_and_archived() {
    let server = TestServer::start().await;
    let mut logs = LogsClient::new(server.channel());
    for name in ["b2", "a", "b1", "b3"] {
        logs.create_log(CreateLogRequest { log: name.into(), first: 0 }).await.unwrap();
    }
    for (after, names, more) in [("", vec!["b1", "b2"], true), ("b1", vec!["b2", "b3"], false)] {
        let request =
            ListLogsRequest { prefix: "b".into(), after: after.into(), limit: 2, ..Default::default() };
        let page = logs.list_logs(request).await.unwrap().into_inner();
        assert_eq!((page.logs.iter().map(|log| log.name.as_str()).collect(), page.more), (names, more));
    }
    logs.archive_log(ArchiveLogRequest { log: "a".into(), ..Default::default() }).await.unwrap();
    assert!(logs.get_log(GetLogRequest { log: "a".into() }).await.unwrap().into_inner().archived);
    assert_eq!(
        error(&logs.destroy_log(DestroyLogRequest::default()).await.unwrap_err()).code(),
        Code::InvalidArgument
    );
}

async fn status(server: &TestServer) -> StatusResponse {
    ClusterClient::new(server.channel()).status(StatusRequest {}).await.unwrap().into_inner()
}

#[tokio::test]
async fn a_cluster_outlives_its_leader_and_without_a_quorum_says_so_before_the_deadline() {
    let mut servers = TestServer::cluster(3).await;
    let first = status(&servers[0]).await;
    assert_eq!((first.members.len(), first.node.as_str()), (3, "n0"));
    let leader = servers.iter().position(|server| server.handle.config().name == first.leader).unwrap_or(0);
    servers.remove(leader).stop().await;

    let mut events = EventsClient::new(servers[0].channel());
    events.append(append("a", 3 << 20)).await.unwrap();
    assert_eq!(positions(&read(&servers[1], ReadRequest::default()).await), [0]);
    let mut responses = events.subscribe(SubscribeRequest::default()).await.unwrap().into_inner();
    responses.message().await.unwrap();

    servers.remove(1).stop().await;
    let mut request = Request::new(append("a", 0));
    request.set_timeout(Duration::from_secs(5));
    let code = error(&events.append(request).await.unwrap_err()).code();
    assert!(matches!(code, Code::Unavailable | Code::OutcomeUnknown), "{code:?}");
    assert_eq!(error(&soon(responses.message()).await.unwrap_err()).code(), Code::Unavailable);
    assert!(status(&servers[0]).await.health.contains("no quorum"));
}

#[tokio::test]
async fn a_shutdown_ends_an_open_append_stream_as_unavailable() {
    let server = TestServer::start().await;
    let requests = stream::iter([append("a", 0)]).chain(stream::pending());
    let mut answers = EventsClient::new(server.channel()).append_stream(requests).await.unwrap().into_inner();
    answers.message().await.unwrap().unwrap();
    server.stop().await;
    assert_eq!(error(&soon(answers.message()).await.unwrap_err()).code(), Code::Unavailable);
}

#[tokio::test]
async fn many_reads_are_answered_in_order_and_a_large_or_refused_one_does_not_end_the_stream() {
    let server = TestServer::start().await;
    let many = AppendRequest { events: vec![append("many", 0).events.remove(0); 129], ..Default::default() };
    answers(&server, vec![append("small", 10), append("large", 70_000), many, append("small", 10)]).await;

    let of = |value| ReadRequest { query: about(value), ..ReadRequest::default() };
    let elsewhere = ReadRequest { log: "missing".into(), ..of("small") };
    let reads = stream::iter([of("large"), of("many"), elsewhere, of("small"), of("none")]);
    let answers = EventsClient::new(server.channel()).read_many(reads).await.unwrap().into_inner();
    let outcomes = answers.map(|answer| match answer.unwrap().answer.unwrap() {
        read_answer::Answer::Response(response) => Ok((response.head, positions(&[response]))),
        read_answer::Answer::Error(error) => Err(error.code()),
    });
    let too_large = Err(Code::LimitExceeded);
    assert_eq!(
        soon(outcomes.collect::<Vec<_>>()).await,
        [too_large.clone(), too_large, Err(Code::NotFound), Ok((132, vec![0, 131])), Ok((132, vec![]))]
    );
}

#[tokio::test]
async fn a_gzip_request_is_served_within_the_limits_of_a_plain_one() {
    let server = TestServer::with_limits(Limits { append_bytes: 4 << 20, ..Limits::default() }).await;
    let mut client =
        EventsClient::new(server.channel()).send_compressed(tonic::codec::CompressionEncoding::Gzip);
    let mut random = fastrand::Rng::with_seed(1);
    let noise = Event {
        payload: std::iter::repeat_with(|| random.u8(..)).take(300_000).collect(),
        ..Event::default()
    };
    let noise = AppendRequest { events: vec![noise.encode_to_vec().into()], ..AppendRequest::default() };
    let sent = [append("small", 10), append("large", 1 << 20), noise];
    client.append(sent[0].clone()).await.unwrap();
    let answers = client.append_stream(stream::iter(sent[1..].to_vec())).await.unwrap().into_inner();
    assert_eq!(answers.try_collect::<Vec<_>>().await.unwrap().len(), 2);
    let pages = read(&server, ReadRequest::default()).await;
    let stored = pages
        .iter()
        .flat_map(|page| &page.events)
        .map(|bytes| StoredEvent::decode(&**bytes).unwrap().event.unwrap().encode_to_vec());
    assert!(stored.eq(sent.map(|mut request| request.events.remove(0))));

    let malformed = AppendRequest {
        events: vec![Bytes::new(), Bytes::from_static(b"\x0a\x01\xff")],
        ..Default::default()
    };
    let refusal = error(&client.append(malformed).await.unwrap_err());
    assert!(
        refusal.code() == Code::InvalidArgument && refusal.message.contains("event 2 is malformed"),
        "{refusal:?}"
    );

    let refusal = error(&client.append(append("bomb", 6 << 20)).await.unwrap_err());
    assert_eq!(refusal.code(), Code::LimitExceeded);
    assert!(refusal.message.contains("max-append-bytes"), "{}", refusal.message);
}

#[tokio::test]
async fn a_try_of_a_management_call_is_answered_again_and_never_applied_after_a_later_call() {
    let server = TestServer::start().await;
    let begun = calls_client::CallsClient::new(server.channel()).begin_call(BeginCallRequest {}).await;
    let index = begun.unwrap().into_inner().index.unwrap();
    let create = async |header: String| {
        let mut request = Request::new(CreateLogRequest { log: "l".into(), first: 0 });
        request.metadata_mut().insert("quorlog-call", header.parse().unwrap());
        let answer = LogsClient::new(server.channel()).create_log(request).await;
        answer.map(|log| log.into_inner().log_id).map_err(|status| error(&status).code())
    };
    let id = create(format!("{index},7,1")).await.unwrap();
    let destroy = DestroyLogRequest { log: "l".into(), ..Default::default() };
    LogsClient::new(server.channel()).destroy_log(destroy).await.unwrap();
    assert_eq!(create(format!("{index},7,2")).await, Ok(id));
    assert_eq!(create(format!("{index},8,1")).await, Err(Code::Superseded));
    assert_eq!(create("soon".into()).await, Err(Code::InvalidArgument));
    let gone = LogsClient::new(server.channel()).get_log(GetLogRequest { log: "l".into() }).await;
    assert_eq!(error(&gone.unwrap_err()).code(), Code::NotFound);
}

#[tokio::test]
async fn many_clients_that_manage_one_thing_at_once_all_succeed() {
    let server = TestServer::start().await;
    EventsClient::new(server.channel()).append(append("a", 0)).await.unwrap();
    let config =
        quorlog_net::client::Config::new([&*server.address]).timeout(std::time::Duration::from_secs(60));
    let client = quorlog_net::client::Client::new(config).unwrap();
    let tag = async |number: u8| {
        let (tags, first) =
            ([quorlog_net::client::Tag::new("n", [number])], quorlog_net::client::Position(0));
        if number < 20 {
            client.add_tags("default", first, tags.into()).await.unwrap();
        } else {
            let request = ChangeTagsRequest { tags: tagged(&number.to_string()), ..Default::default() };
            tags_client::TagsClient::new(server.channel()).add_tags(request).await.unwrap();
        }
    };
    futures::future::join_all((0..40).map(tag)).await;
    let pages = read(&server, ReadRequest::default()).await;
    assert_eq!(StoredEvent::decode(&*pages[0].events[0]).unwrap().event.unwrap().tags.len(), 41);
}
