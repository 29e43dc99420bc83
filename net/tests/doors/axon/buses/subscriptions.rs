//! Subscription queries.

use futures::channel::mpsc::{UnboundedSender, unbounded};
use quorlog_proto::axon::command::command_service_client::CommandServiceClient;
use quorlog_proto::axon::query::query_provider_inbound::Request as ToHandler;
use quorlog_proto::axon::query::query_provider_outbound::Request as FromHandler;
use quorlog_proto::axon::query::query_service_client::QueryServiceClient;
use quorlog_proto::axon::query::subscription_query_request::Request;
use quorlog_proto::axon::query::subscription_query_response::Response;
use quorlog_proto::axon::query::*;
use tonic::Streaming;
use tonic::transport::Channel;

use super::clients::{CommandHandler, QueryHandler, all, command, query};
use crate::harness::{TestServer, soon};

struct Subscriber {
    requests: UnboundedSender<SubscriptionQueryRequest>,
    responses: Streaming<SubscriptionQueryResponse>,
}

fn subscription(id: &str) -> SubscriptionQuery {
    SubscriptionQuery {
        subscription_identifier: id.into(),
        query_request: Some(query(id, &[])),
        ..<_>::default()
    }
}

fn forwarded(request: Request) -> ToHandler {
    ToHandler::SubscriptionQueryRequest(SubscriptionQueryRequest { request: Some(request) })
}

fn unsubscribed(id: &str) -> ToHandler {
    forwarded(Request::Unsubscribe(SubscriptionQuery {
        subscription_identifier: id.into(),
        ..<_>::default()
    }))
}

fn update(text: &str) -> Response {
    Response::Update(QueryUpdate { message_identifier: text.into(), ..<_>::default() })
}

fn emit(handler: &QueryHandler, id: &str, response: Response) {
    let (subscription_identifier, response) = (id.into(), Some(response));
    let response = SubscriptionQueryResponse { subscription_identifier, response, ..<_>::default() };
    handler.send(FromHandler::SubscriptionQueryResponse(response));
}

impl Subscriber {
    async fn open(channel: Channel, permits: i64) -> Self {
        let (requests, messages) = unbounded();
        let responses = QueryServiceClient::new(channel).subscription(messages).await.unwrap().into_inner();
        let subscriber = Self { requests, responses };
        subscriber.permit(permits);
        subscriber
    }

    async fn subscribe(server: &TestServer, id: &str, permits: i64) -> Self {
        let subscriber = Self::open(server.channel(), permits).await;
        subscriber.send(Request::Subscribe(subscription(id)));
        subscriber
    }

    fn send(&self, request: Request) {
        self.requests.unbounded_send(SubscriptionQueryRequest { request: Some(request) }).unwrap();
    }

    fn permit(&self, number_of_permits: i64) {
        self.send(Request::FlowControl(SubscriptionQuery { number_of_permits, ..<_>::default() }));
    }

    async fn next(&mut self) -> Option<Response> {
        soon(self.responses.message()).await.unwrap().map(|response| response.response.unwrap())
    }
}

#[tokio::test]
async fn a_subscription_reaches_every_handler_also_later_ones_and_outlives_each() {
    let servers = TestServer::cluster(2).await;
    let mut first = QueryHandler::subscribe(&servers[0], "a").await;
    let mut second = QueryHandler::subscribe(&servers[1], "b").await;
    let mut subscriber = Subscriber::subscribe(&servers[0], "id", 256).await;
    for handler in [&mut first, &mut second] {
        assert_eq!(handler.next().await, forwarded(Request::Subscribe(subscription("id"))));
        emit(handler, "another", update("wrong"));
        emit(handler, "id", update("right"));
        assert_eq!(subscriber.next().await, Some(update("right")));
    }
    drop((first, second));

    let (outbound, messages) = unbounded();
    let inbound =
        QueryServiceClient::new(servers[1].channel()).open_stream(messages).await.unwrap().into_inner();
    let mut later = QueryHandler { outbound, inbound };
    later.send(FromHandler::Subscribe(QuerySubscription { query: query("", &[]).query, ..<_>::default() }));
    assert_eq!(later.next().await, forwarded(Request::Subscribe(subscription("id"))));
    emit(&later, "id", update("later"));
    assert_eq!(subscriber.next().await, Some(update("later")));
}

#[tokio::test]
async fn updates_wait_for_the_callers_permits_and_the_initial_result_from_one_handler_does_not() {
    let server = TestServer::start().await;
    let mut handler = QueryHandler::subscribe(&server, "a").await;
    let mut subscriber = Subscriber::subscribe(&server, "id", 1).await;
    subscriber.send(Request::GetInitialResult(subscription("id")));
    assert_eq!(handler.next().await, forwarded(Request::Subscribe(subscription("id"))));
    assert_eq!(handler.next().await, forwarded(Request::GetInitialResult(subscription("id"))));
    ["1", "2"].into_iter().for_each(|text| emit(&handler, "id", update(text)));
    assert_eq!(subscriber.next().await, Some(update("1")));
    let initial = Response::InitialResult(QueryResponse::default());
    emit(&handler, "id", initial.clone());
    assert_eq!(subscriber.next().await, Some(initial));
    subscriber.permit(1);
    assert_eq!(subscriber.next().await, Some(update("2")));
}

#[tokio::test]
async fn a_plain_query_with_the_subscriptions_id_is_kept_apart_and_never_overtakes_it() {
    let server = TestServer::start().await;
    let (mut handler, channel) = (QueryHandler::subscribe(&server, "a").await, server.channel());
    let mut subscriber = Subscriber::open(channel.clone(), 256).await;
    let asking = tokio::spawn(async move { QueryServiceClient::new(channel).query(query("id", &[])).await });
    for _ in 0..3 {
        handler.expect_nothing().await;
    }
    subscriber.send(Request::Subscribe(subscription("id")));
    assert_eq!(handler.next().await, forwarded(Request::Subscribe(subscription("id"))));
    handler.next_query().await;
    handler.respond("id", "initial");
    handler.complete("id");
    assert_eq!(all(asking.await.unwrap().unwrap().into_inner()).await, ["initial"]);
    emit(&handler, "id", update("update"));
    assert_eq!(subscriber.next().await, Some(update("update")));
}

#[tokio::test]
async fn a_command_never_overtakes_a_subscription_of_its_connection() {
    let server = TestServer::start().await;
    let (mut commands, channel) = (CommandHandler::subscribe(&server, "a", 10).await, server.channel());
    let mut queries = QueryHandler::subscribe(&server, "a").await;
    let mut subscriber = Subscriber::open(channel.clone(), 256).await;
    tokio::spawn(async move { CommandServiceClient::new(channel).dispatch(command("id", "key", 0)).await });
    for _ in 0..3 {
        commands.instruct(None).await;
    }
    subscriber.send(Request::Subscribe(subscription("id")));
    assert_eq!(queries.next().await, forwarded(Request::Subscribe(subscription("id"))));
    commands.answer_next().await;
    emit(&queries, "id", update("update"));
    assert_eq!(subscriber.next().await, Some(update("update")));
}

#[tokio::test]
async fn handlers_are_told_when_the_caller_unsubscribes_or_breaks_off_or_another_handler_ends_it() {
    let servers = TestServer::cluster(2).await;
    let mut near = QueryHandler::subscribe(&servers[0], "a").await;
    let mut far = QueryHandler::subscribe(&servers[1], "b").await;
    for ending in ["unsubscribe", "break", "complete", "fail"] {
        let mut subscriber = Subscriber::subscribe(&servers[0], ending, 0).await;
        let subscribed = forwarded(Request::Subscribe(subscription(ending)));
        assert_eq!([near.next().await, far.next().await], [subscribed.clone(), subscribed]);
        let last = match ending {
            "complete" => Some(Response::Complete(<_>::default())),
            "fail" => Some(Response::CompleteExceptionally(<_>::default())),
            _ => None,
        };
        if let Some(last) = last {
            emit(&near, ending, last.clone());
            assert_eq!([subscriber.next().await, subscriber.next().await], [Some(last), None]);
        } else {
            if ending == "unsubscribe" {
                subscriber.send(Request::Unsubscribe(subscription(ending)));
                assert_eq!(subscriber.next().await, None);
            }
            drop(subscriber);
            assert_eq!(near.next().await, unsubscribed(ending));
        }
        assert_eq!(far.next().await, unsubscribed(ending));
    }
}

#[tokio::test]
async fn a_subscription_with_no_handler_ends_with_5000() {
    let server = TestServer::start().await;
    let mut subscriber = Subscriber::subscribe(&server, "id", 0).await;
    let Some(Response::CompleteExceptionally(failure)) = subscriber.next().await else {
        panic!("no failure")
    };
    assert_eq!((&*failure.error_code, subscriber.next().await), ("AXONIQ-5000", None));
}
