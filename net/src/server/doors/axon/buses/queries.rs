//! The `QueryService`.

use std::sync::Arc;

use futures::StreamExt;
use quorlog_core::buses::{self, Bus, Delivery, Handler, Kind, Reach};
use quorlog_core::tokens::{Need, Right};
use quorlog_proto::axon::meta_data_value::Data;
use quorlog_proto::axon::query::query_provider_inbound::Request as ToHandler;
use quorlog_proto::axon::query::query_provider_outbound::Request as FromHandler;
use quorlog_proto::axon::query::query_service_server::QueryService;
use quorlog_proto::axon::query::subscription_query_request::Request as Subscribing;
use quorlog_proto::axon::query::subscription_query_response::Response as Subscribed;
use quorlog_proto::axon::query::{
    QueryFlowControl, QueryProviderInbound, QueryProviderOutbound, QueryReference, QueryRequest,
    QueryResponse, SubscriptionQuery, SubscriptionQueryRequest, SubscriptionQueryResponse,
};
use quorlog_proto::axon::{ErrorMessage, MetaDataValue, ProcessingInstruction, ProcessingKey};
use tonic::{Request, Status, Streaming};

use super::handler::{self, Said, Words};
use super::{Caller, decode, encode, failure_id, instruction, number, priority, subscription, timeout_ms};
use crate::server::doors::axon::error::status;
use crate::server::doors::axon::{Door, Replies, Reply};
use crate::server::doors::intake::{incoming, outgoing, relayed};
use crate::server::port::Behind;

#[tonic::async_trait]
impl QueryService for Door {
    type OpenStreamStream = Replies<QueryProviderInbound>;

    async fn open_stream(
        &self,
        request: Request<Streaming<QueryProviderOutbound>>,
    ) -> Reply<Self::OpenStreamStream> {
        let (call, log, messages) = self.begin(incoming(request))?;
        handler::serve(call, log, messages, Words { bus: Bus::Queries, hear, say }).await.map(outgoing)
    }

    type QueryStream = Replies<QueryResponse>;

    async fn query(&self, mut request: Request<QueryRequest>) -> Reply<Self::QueryStream> {
        let _room = relayed(&mut request);
        Behind::wait(request.extensions_mut()).await;
        let (call, log, mut query) = self.begin(request)?;
        let reach = reach(&query.processing_instructions);
        offer_credit(&mut query, reach == Reach::AnyWithCredit);
        let request = buses::Request {
            log: log.name.clone(),
            name: query.query.clone(),
            kind: Kind::Query,
            id: query.message_identifier.clone(),
            reach,
            priority: priority(&query.processing_instructions),
            timeout_ms: timeout_ms(&query.processing_instructions),
            body: encode(query),
        };
        let asker = Arc::new((Caller::new(call, log, Bus::Queries, &request.name), request.id.clone()));
        let answers = asker.0.call.dispatch(request).await.map_err(status)?;
        Ok(outgoing(answers.then(move |answer| {
            let asker = asker.clone();
            async move {
                let (caller, id) = &*asker;
                match answer {
                    Ok(body) => decode(body),
                    Err(trouble) => Ok(failure(id, caller.explain(trouble).await?)),
                }
            }
        })))
    }

    type SubscriptionStream = Replies<SubscriptionQueryResponse>;

    async fn subscription(
        &self,
        mut request: Request<Streaming<SubscriptionQueryRequest>>,
    ) -> Reply<Self::SubscriptionStream> {
        let ahead = request.extensions_mut().remove();
        let (call, log, requests) = self.begin(incoming(request))?;
        call.check(Need::to(Right::Read, &log.name)).map_err(status)?;
        Ok(outgoing(subscription::serve(call, log, requests, ahead)))
    }
}

fn reach(instructions: &[ProcessingInstruction]) -> Reach {
    let streams =
        instruction(instructions, ProcessingKey::ClientSupportsStreaming) == Some(&Data::BooleanValue(true));
    match number(instructions, ProcessingKey::NrOfResults).unwrap_or(1) {
        1 if streams => Reach::AnyWithCredit,
        1 => Reach::Any,
        ..=0 => Reach::Components(usize::MAX),
        count => Reach::Components(count.try_into().unwrap_or(usize::MAX)),
    }
}

/// Tells the handler whether to wait for credit. That is for the server to say, whatever the caller has put there.
pub(super) fn offer_credit(query: &mut QueryRequest, offers: bool) {
    let key = ProcessingKey::ServerSupportsStreaming.into();
    let value = Some(MetaDataValue { data: Some(Data::BooleanValue(true)) });
    query.processing_instructions.retain(|instruction| instruction.key != key);
    query.processing_instructions.extend(offers.then_some(ProcessingInstruction { key, value }));
}

pub(super) fn failure(id: &str, error: ErrorMessage) -> QueryResponse {
    QueryResponse {
        message_identifier: failure_id(id),
        request_identifier: id.to_owned(),
        error_code: error.error_code.clone(),
        error_message: Some(error),
        ..QueryResponse::default()
    }
}

fn hear(message: QueryProviderOutbound) -> (String, Option<Said>) {
    let said = message.request.and_then(|request| match request {
        FromHandler::Subscribe(to) => {
            let handler = Handler { client: to.client_id, component: to.component_name, load_factor: 0 };
            Some(Said::Subscribe(to.query, handler))
        }
        FromHandler::Unsubscribe(from) => Some(Said::Unsubscribe(from.query)),
        FromHandler::FlowControl(flow) => Some(Said::Permits(flow.permits)),
        FromHandler::QueryResponse(response) => {
            let id = response.request_identifier.clone();
            Some(Said::Reply { kind: Kind::Query, id, body: Some(encode(response)), is_last: false })
        }
        FromHandler::QueryComplete(complete) => {
            Some(Said::Reply { kind: Kind::Query, id: complete.request_id, body: None, is_last: true })
        }
        FromHandler::SubscriptionQueryResponse(response) => {
            let (kind, is_last) = match response.response.as_ref()? {
                Subscribed::InitialResult(_) => (Kind::FirstResult, true),
                Subscribed::Update(_) => (Kind::Subscription, false),
                Subscribed::Complete(_) | Subscribed::CompleteExceptionally(_) => (Kind::Subscription, true),
            };
            let id = response.subscription_identifier.clone();
            Some(Said::Reply { kind, id, body: Some(encode(response)), is_last })
        }
        FromHandler::Ack(_) => None,
    });
    (message.instruction_id, said)
}

fn say(delivery: Delivery) -> Result<QueryProviderInbound, Status> {
    let about_subscription =
        |request| ToHandler::SubscriptionQueryRequest(SubscriptionQueryRequest { request: Some(request) });
    let request = match delivery {
        Delivery::Ack(id, result) => ToHandler::Ack(handler::ack(id, result)),
        Delivery::Work(Kind::Subscription, body) => about_subscription(Subscribing::Subscribe(decode(body)?)),
        Delivery::Work(Kind::FirstResult, body) => {
            about_subscription(Subscribing::GetInitialResult(decode(body)?))
        }
        Delivery::Work(_, body) => ToHandler::Query(decode(body)?),
        Delivery::Credit(request_id, count) => ToHandler::QueryFlowControl(QueryFlowControl {
            query_reference: Some(QueryReference { request_id }),
            permits: count.into(),
        }),
        Delivery::Cancel(Kind::Subscription, subscription_identifier) => {
            about_subscription(Subscribing::Unsubscribe(SubscriptionQuery {
                subscription_identifier,
                ..SubscriptionQuery::default()
            }))
        }
        Delivery::Cancel(_, request_id) => ToHandler::QueryCancel(QueryReference { request_id }),
    };
    Ok(QueryProviderInbound { request: Some(request), instruction_id: String::new() })
}
