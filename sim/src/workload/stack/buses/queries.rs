//! Queries' callers and handlers. A handler answers with the numbers from 0, so a caller sees any gap or repeat.

use std::collections::BTreeMap;
use std::ops::Range;

use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::{StreamExt, TryStreamExt, stream};
use jepsen::Violation;
use quorlog_proto::axon::meta_data_value::Data;
use quorlog_proto::axon::query::query_provider_inbound::Request as ToHandler;
use quorlog_proto::axon::query::query_provider_outbound::Request as FromHandler;
use quorlog_proto::axon::query::query_service_client::QueryServiceClient;
use quorlog_proto::axon::query::subscription_query_request::Request as Subscribing;
use quorlog_proto::axon::query::subscription_query_response::Response as Subscribed;
use quorlog_proto::axon::query::{
    QueryComplete, QueryProviderInbound, QueryProviderOutbound, QueryRequest, QueryResponse,
    QuerySubscription, QueryUpdate, SubscriptionQuery, SubscriptionQueryRequest, SubscriptionQueryResponse,
};
use quorlog_proto::axon::{FlowControl, ProcessingKey};
use tonic::{Status, Streaming};

use super::{LOG, NAME, instruction};
use crate::runtime::within;
use crate::workload::stack::dial::Link;
use crate::workload::{Checked, Client, NodeIndex, broken};

/// More than a handler's first credit.
const REPLIES: i64 = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Direct,
    Streaming,
    ScatterGather,
    Subscription,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Direct, Self::Streaming, Self::ScatterGather, Self::Subscription];
}

pub struct Handler {
    outbound: UnboundedSender<QueryProviderOutbound>,
    inbound: Streaming<QueryProviderInbound>,
}

impl Handler {
    /// Returns once the subscription has been acked.
    pub async fn subscribe(client: &Client, node: NodeIndex, name: &str) -> Option<Self> {
        let (outbound, messages) = unbounded();
        let request =
            Some(FromHandler::Subscribe(QuerySubscription { query: name.into(), ..<_>::default() }));
        outbound
            .unbounded_send(QueryProviderOutbound { request, instruction_id: "subscribe".into() })
            .ok()?;
        let opened = client.hear(QueryServiceClient::new(client.link(node, LOG)).open_stream(messages)).await;
        let mut inbound = opened.ok()?.into_inner();
        client.hear(inbound.message()).await.ok()??;
        Some(Self { outbound, inbound })
    }

    fn send(&self, request: FromHandler) {
        drop(
            self.outbound.unbounded_send(QueryProviderOutbound { request: Some(request), ..<_>::default() }),
        );
    }

    fn respond(&self, id: &str, numbers: Range<i64>) {
        for number in numbers.start..numbers.end.min(REPLIES) {
            let (message_identifier, request_identifier) = (number.to_string(), id.into());
            self.send(FromHandler::QueryResponse(QueryResponse {
                message_identifier,
                request_identifier,
                ..<_>::default()
            }));
        }
        if (numbers.start + 1..=numbers.end).contains(&REPLIES) {
            self.send(FromHandler::QueryComplete(QueryComplete { request_id: id.into(), ..<_>::default() }));
        }
    }

    /// Returns once the stream has ended.
    pub async fn serve(mut self) {
        self.send(FromHandler::FlowControl(FlowControl { permits: 5000, ..FlowControl::default() }));
        let mut credits = BTreeMap::<String, i64>::new();
        while let Ok(Some(QueryProviderInbound { request: Some(request), .. })) = self.inbound.message().await
        {
            match request {
                ToHandler::Query(query) => {
                    let mut keys = query.processing_instructions.iter().map(|instruction| instruction.key());
                    if !keys.any(|key| key == ProcessingKey::ServerSupportsStreaming) {
                        self.respond(&query.message_identifier, 0..REPLIES);
                    }
                }
                ToHandler::QueryFlowControl(flow) => {
                    let id = flow.query_reference.unwrap_or_default().request_id;
                    let credit = credits.entry(id.clone()).or_default();
                    self.respond(&id, *credit..*credit + flow.permits);
                    *credit += flow.permits;
                }
                ToHandler::SubscriptionQueryRequest(SubscriptionQueryRequest {
                    request: Some(Subscribing::Subscribe(to)),
                }) => {
                    let update = |number: i64| QueryUpdate {
                        message_identifier: number.to_string(),
                        ..<_>::default()
                    };
                    for response in (0..REPLIES)
                        .map(update)
                        .map(Subscribed::Update)
                        .chain([Subscribed::Complete(<_>::default())])
                    {
                        self.send(FromHandler::SubscriptionQueryResponse(SubscriptionQueryResponse {
                            message_identifier: String::new(),
                            subscription_identifier: to.subscription_identifier.clone(),
                            response: Some(response),
                        }));
                    }
                }
                _ => {}
            }
        }
    }
}

pub async fn come_and_go(client: Client) {
    while client.proceed().await {
        if let Some(handler) = Handler::subscribe(&client, client.any_node(), NAME).await {
            within(client.context.beats(client.dice.roll(1..6)), handler.serve()).await;
        }
    }
}

/// It makes no subscriptions, as each of those would get the numbers again from every new handler.
pub async fn keep_asking(client: Client) -> Checked {
    let (mut link, mut count) = (client.link(client.any_node(), LOG), 0);
    while client.proceed().await {
        count += 1;
        if !ask(&client, &link, NAME, count.to_string(), client.dice.pick(&Kind::ALL[..3])).await? {
            link = client.link(client.any_node(), LOG);
        }
    }
    Ok(count)
}

/// Says whether the query was answered in full. One that fails must still have given its replies in order.
pub async fn ask(
    client: &Client,
    link: &Link,
    name: &str,
    id: String,
    kind: Kind,
) -> Result<bool, Violation> {
    let processing_instructions = Vec::from_iter(match kind {
        Kind::Streaming => {
            Some(instruction(ProcessingKey::ClientSupportsStreaming, Data::BooleanValue(true)))
        }
        Kind::ScatterGather => Some(instruction(ProcessingKey::NrOfResults, Data::NumberValue(-1))),
        Kind::Direct | Kind::Subscription => None,
    });
    let query = QueryRequest {
        message_identifier: id,
        query: name.into(),
        processing_instructions,
        ..<_>::default()
    };
    let Ok(mut replies) = client.hear(replies(link, query, kind)).await else { return Ok(false) };
    let has_failed = replies.pop_if(|reply| reply.is_none()).is_some();
    let count = if has_failed { replies.len() as i64 } else { REPLIES };
    if replies != Vec::from_iter((0..count).map(|number| Some(number.to_string()))) {
        return broken(
            "a query's replies come once and in order",
            format!("a {kind:?} query got {replies:?}"),
        );
    }
    Ok(!has_failed)
}

/// `None` stands for a failure.
async fn replies(link: &Link, query: QueryRequest, kind: Kind) -> Result<Vec<Option<String>>, Status> {
    let mut service = QueryServiceClient::new(link.clone());
    if kind != Kind::Subscription {
        let reply =
            |response: QueryResponse| response.error_code.is_empty().then_some(response.message_identifier);
        return service.query(query).await?.into_inner().map_ok(reply).try_collect().await;
    }
    let subscription = SubscriptionQuery {
        subscription_identifier: query.message_identifier.clone(),
        number_of_permits: REPLIES,
        query_request: Some(query),
        update_response_type: None,
    };
    let requests = [Subscribing::FlowControl(subscription.clone()), Subscribing::Subscribe(subscription)];
    let requests = stream::iter(requests.map(|request| SubscriptionQueryRequest { request: Some(request) }));
    let responses = service.subscription(requests.chain(stream::pending())).await?.into_inner();
    let reply = async |response: SubscriptionQueryResponse| match response.response {
        Some(Subscribed::Update(update)) => Ok(Some(Some(update.message_identifier))),
        Some(Subscribed::Complete(_)) => Ok(None),
        _ => Ok(Some(None)),
    };
    responses.try_filter_map(reply).try_collect().await
}
