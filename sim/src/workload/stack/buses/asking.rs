//! The query bus through the door: each kind of query, and what its handlers and its caller are sent.

use futures::future::{try_join, try_join_all};
use quorlog_proto::axon::meta_data_value::Data;
use quorlog_proto::axon::query::query_provider_inbound::Request as ToHandler;
use quorlog_proto::axon::query::query_provider_outbound::Request as FromHandler;
use quorlog_proto::axon::query::query_service_client::QueryServiceClient;
use quorlog_proto::axon::query::subscription_query_request::Request as Subscribing;
use quorlog_proto::axon::query::subscription_query_response::Response as Subscribed;
use quorlog_proto::axon::query::{
    QueryComplete, QueryFlowControl, QueryProviderInbound, QueryProviderOutbound, QueryReference,
    QueryRequest, QueryResponse, QuerySubscription, QueryUpdate, SubscriptionQuery, SubscriptionQueryRequest,
    SubscriptionQueryResponse,
};
use quorlog_proto::axon::{FlowControl, ProcessingKey};
use quorlog_proto::native::ListHandlersRequest;
use quorlog_proto::native::handlers_client::HandlersClient;
use tonic::Code;

use super::dispatching::{TRANSIT_MS, success};
use super::instruction;
use crate::runtime::within;
use crate::workload::stack::retried::trial::{Duplex, Trial, Tried, refused, same, served};

const SERVER_STREAMS: (ProcessingKey, Data) =
    (ProcessingKey::ServerSupportsStreaming, Data::BooleanValue(true));
const CALLER_STREAMS: (ProcessingKey, Data) =
    (ProcessingKey::ClientSupportsStreaming, Data::BooleanValue(true));

struct Handler<'a>(Duplex<'a, QueryProviderOutbound, QueryProviderInbound>);

impl Handler<'_> {
    fn say(&self, request: FromHandler) {
        self.0.send(QueryProviderOutbound { request: Some(request), instruction_id: String::new() });
    }

    async fn instruct(&mut self, request: FromHandler) -> Tried {
        self.0.send(QueryProviderOutbound { request: Some(request), instruction_id: "i".into() });
        self.gets(ToHandler::Ack(success("i"))).await
    }

    async fn gets(&mut self, expected: ToHandler) -> Tried {
        same("a handler", self.0.next().await?.request, Some(expected))
    }

    fn answer(&self, id: &str) {
        self.say(FromHandler::QueryResponse(response(id)));
        self.say(FromHandler::QueryComplete(QueryComplete { request_id: id.into(), ..<_>::default() }));
    }
}

fn offer(name: &str, client: &str) -> QuerySubscription {
    QuerySubscription {
        query: name.into(),
        client_id: client.into(),
        component_name: client.to_uppercase(),
        ..<_>::default()
    }
}

fn query(name: &str, id: &str, instructions: &[(ProcessingKey, Data)]) -> QueryRequest {
    let processing_instructions =
        instructions.iter().cloned().map(|(key, data)| instruction(key, data)).collect();
    QueryRequest {
        message_identifier: id.into(),
        query: name.into(),
        timestamp: 7,
        processing_instructions,
        ..<_>::default()
    }
}

fn response(id: &str) -> QueryResponse {
    QueryResponse { message_identifier: "re".into(), request_identifier: id.into(), ..<_>::default() }
}

/// The error code of each response, which must be to `query`.
async fn ask(trial: &Trial, query: QueryRequest) -> Tried<Vec<String>> {
    let id = query.message_identifier.clone();
    let responses = served(trial.all(QueryServiceClient::new(trial.links[1].clone()).query(query)).await?)?;
    responses
        .into_iter()
        .map(|it| same("a response", &it.request_identifier, &id).map(|()| it.error_code))
        .collect()
}

/// The handler `a` takes the names `ask`, `both` and `last`, and `b` takes `both`.
pub async fn script(trial: &Trial) -> Tried {
    let open = async |place: usize, client, names: &[&str]| {
        let mut stub = QueryServiceClient::new(trial.links[place].clone());
        let mut handler = Handler(trial.open([], async |said| stub.open_stream(said).await).await?);
        names.iter().for_each(|name| handler.say(FromHandler::Subscribe(offer(name, client))));
        handler.instruct(FromHandler::Subscribe(offer("both", client))).await.map(|()| handler)
    };
    let (mut a, mut b) =
        try_join(open(0, "a", &["ask", "last"]), open(trial.dice.below(2), "b", &[])).await?;
    list(trial).await?;

    // Only the server may offer credit.
    let priority = |number| [(ProcessingKey::Priority, Data::NumberValue(number))];
    let direct = [query("ask", "low", &[SERVER_STREAMS]), query("ask", "high", &priority(1))];
    let handling = async {
        trial.client.context.sleep_ms(TRANSIT_MS).await;
        [&a, &b]
            .iter()
            .for_each(|it| it.say(FromHandler::FlowControl(FlowControl { permits: 99, ..<_>::default() })));
        for (id, instructions) in [("high", &priority(1)[..]), ("low", &[])] {
            a.gets(ToHandler::Query(query("ask", id, instructions))).await?;
            a.answer(id);
        }
        Ok(())
    };
    let (codes, ()) = try_join(try_join_all(direct.map(|query| ask(trial, query))), handling).await?;
    same("direct queries", codes, vec![vec![String::new()]; 2])?;

    let reference = |id: &str| QueryReference { request_id: id.into() };
    let streaming =
        trial.one(QueryServiceClient::new(trial.link()).query(query("ask", "s", &[CALLER_STREAMS]))).await?;
    a.gets(ToHandler::Query(query("ask", "s", &[CALLER_STREAMS, SERVER_STREAMS]))).await?;
    a.gets(ToHandler::QueryFlowControl(QueryFlowControl {
        query_reference: Some(reference("s")),
        permits: 4,
    }))
    .await?;
    drop(streaming);
    a.gets(ToHandler::QueryCancel(reference("s"))).await?;

    let wanted = (ProcessingKey::NrOfResults, Data::NumberValue(trial.dice.pick(&[-1, 0, 2])));
    let gather = query(
        "both",
        "g",
        &[wanted, CALLER_STREAMS, (ProcessingKey::Timeout, Data::NumberValue(TRANSIT_MS.cast_signed()))],
    );
    let handling = async {
        a.gets(ToHandler::Query(gather.clone())).await?;
        a.answer("g");
        b.gets(ToHandler::Query(gather.clone())).await?;
        b.gets(ToHandler::QueryCancel(reference("g"))).await
    };
    same(
        &gather,
        try_join(ask(trial, gather.clone()), handling).await?.0,
        vec![String::new(), "AXONIQ-5002".into()],
    )?;

    b.instruct(FromHandler::Unsubscribe(offer("both", "b"))).await?;
    a.instruct(FromHandler::Unsubscribe(offer("both", "a"))).await?;
    same("a query with no handler", ask(trial, query("both", "n", &[])).await?, vec!["AXONIQ-5000".into()])?;
    follow(trial, &mut a).await
}

/// A page ends with the name at which it is full. A node whose pages are tiny may end one sooner.
async fn list(trial: &Trial) -> Tried {
    let ((after, rest), limit) =
        (trial.dice.pick(&[("", 0), ("ask", 1), ("b", 1), ("both", 3)]), trial.dice.roll(1..4));
    let request = ListHandlersRequest { log: trial.name.clone(), after: after.into(), limit: limit as u32 };
    let page = served(trial.one(HandlersClient::new(trial.link()).list_handlers(request)).await?)?;
    let (found, all) =
        (Vec::from_iter(page.handlers.iter().map(|it| &*it.name)), &["ask", "both", "both", "last"][rest..]);
    let is_tiny = trial.client.context.world.plan.server.tiny_percent > 0;
    let full_at = all.len().min(limit as usize).min(if is_tiny { found.len().max(1) } else { usize::MAX });
    let due = all.partition_point(|name| *name <= all[full_at - 1]);
    same(("ListHandlers", after, limit), (&found[..], page.more), (&all[..due], due < all.len()))
}

fn subscription(name: &str, number_of_permits: i64) -> SubscriptionQuery {
    let query_request = Some(query(name, "inner", &[]));
    SubscriptionQuery {
        subscription_identifier: "u".into(),
        number_of_permits,
        query_request,
        update_response_type: None,
    }
}

async fn follow(trial: &Trial, handler: &mut Handler<'_>) -> Tried {
    let (context, to) = (&trial.client.context, subscription("ask", 0));
    let request = |request| SubscriptionQueryRequest { request: Some(request) };
    let open = |first: Vec<Subscribing>| {
        trial.open(first.into_iter().map(request), async |said| {
            QueryServiceClient::new(trial.links[1].clone()).subscription(said).await
        })
    };
    let (about, permits) = (
        |it| ToHandler::SubscriptionQueryRequest(request(it)),
        || Subscribing::FlowControl(subscription("", 1)),
    );
    let told = |response| SubscriptionQueryResponse {
        subscription_identifier: "u".into(),
        response: Some(response),
        ..<_>::default()
    };
    let update = |number: u8| {
        told(Subscribed::Update(QueryUpdate { message_identifier: number.to_string(), ..<_>::default() }))
    };

    // A query on the same connection waits for the subscription before it, and may have its id.
    let mut caller = open(vec![permits(), permits()]).await?;
    let handling = async {
        context.sleep_ms(TRANSIT_MS / 3).await;
        caller.send(request(Subscribing::Subscribe(to.clone())));
        handler.gets(about(Subscribing::Subscribe(to.clone()))).await?;
        let query = ToHandler::Query(query("ask", "u", &[]));
        within(3 * TRANSIT_MS, handler.gets(query))
            .await
            .unwrap_or_else(|| same("a query after a subscription", "late", "prompt"))?;
        handler.answer("u");
        Ok(())
    };
    try_join(ask(trial, query("ask", "u", &[])), handling).await?;
    (0..3).for_each(|number| handler.say(FromHandler::SubscriptionQueryResponse(update(number))));
    same("updates", [caller.next().await?, caller.next().await?], [update(0), update(1)])?;
    caller.send(request(Subscribing::GetInitialResult(to.clone())));
    handler.gets(about(Subscribing::GetInitialResult(to.clone()))).await?;
    caller.send(request(permits()));
    let first = told(Subscribed::InitialResult(response("u")));
    let unsubscribed = about(Subscribing::Unsubscribe(SubscriptionQuery {
        subscription_identifier: "u".into(),
        ..<_>::default()
    }));
    same("an update after a permit", caller.next().await?, update(2))?;
    match trial.dice.roll(..4) {
        0 | 1 => {
            // The end waits for the initial result, which the caller would otherwise never get.
            let last = told(trial.dice.pick(&[
                Subscribed::Complete(<_>::default()),
                Subscribed::CompleteExceptionally(<_>::default()),
            ]));
            handler.say(FromHandler::SubscriptionQueryResponse(last.clone()));
            context.sleep_ms(TRANSIT_MS / 3).await;
            handler.say(FromHandler::SubscriptionQueryResponse(first.clone()));
            same(
                "a subscription's end",
                [caller.answer().await?, caller.answer().await?, caller.answer().await?],
                [Some(first), Some(last), None].map(Ok),
            )?;
        }
        choice => {
            handler.say(FromHandler::SubscriptionQueryResponse(update(3)));
            handler.say(FromHandler::SubscriptionQueryResponse(first.clone()));
            same("an initial result", caller.next().await?, first)?;
            same(
                "an update with no permit",
                within(TRANSIT_MS / 3, caller.answer()).await.transpose()?,
                None,
            )?;
            let (last, end) = if choice == 2 {
                (Subscribing::Unsubscribe(to), Ok(None))
            } else {
                (Subscribing::Subscribe(to), refused(Code::InvalidArgument))
            };
            caller.send(request(last));
            same("a subscription that its caller ends", caller.answer().await?, end)?;
            handler.gets(unsubscribed).await?;
        }
    }
    let failed = open(vec![Subscribing::Subscribe(subscription("none", 0))]).await?.next().await?;
    let code =
        if let Some(Subscribed::CompleteExceptionally(it)) = &failed.response { &*it.error_code } else { "" };
    same(&failed, (&*failed.subscription_identifier, code), ("u", "AXONIQ-5000"))
}
