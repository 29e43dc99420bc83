//! One `Subscription` call. On the bus it is two calls: one for the updates, and one for the initial result.

use futures::future::{BoxFuture, OptionFuture};
use futures::{FutureExt, Stream, StreamExt, stream};
use quorlog_core::buses::{self, Answer, Bus, Kind, Reach, Trouble};
use quorlog_core::failure::{Reason, Refusal};
use quorlog_core::logs::LogRef;
use quorlog_proto::axon::query::subscription_query_request::Request;
use quorlog_proto::axon::query::subscription_query_response::Response;
use quorlog_proto::axon::query::{
    QueryUpdateCompleteExceptionally, SubscriptionQuery, SubscriptionQueryRequest, SubscriptionQueryResponse,
};
use tonic::Status;

use super::queries::{failure, offer_credit};
use super::{Caller, decode, encode, failure_id, priority, timeout_ms};
use crate::server::buses::OpenCall;
use crate::server::call::Call;
use crate::server::doors::axon::error::{ending, status};
use crate::server::doors::intake::Incoming;
use crate::server::port::Ahead;

struct Subscription {
    caller: Caller,
    requests: Incoming<SubscriptionQueryRequest>,
    dismissal: BoxFuture<'static, Refusal>,
    /// Held until `subscribe` is on its way.
    ahead: Option<Ahead>,
    id: String,
    /// Those that have come before `subscribe`.
    early_permits: u64,
    updates: Option<OpenCall>,
    first_result: Option<OpenCall>,
    /// The response that ends it. That waits for `first_result`, which a client would otherwise never get.
    last: Option<SubscriptionQueryResponse>,
}

pub(super) fn serve(
    call: Call,
    log: LogRef,
    requests: Incoming<SubscriptionQueryRequest>,
    ahead: Option<Ahead>,
) -> impl Stream<Item = Result<SubscriptionQueryResponse, Status>> {
    let local = call.local().clone();
    let subscription = Subscription {
        caller: Caller::new(call, log, Bus::Queries, ""),
        requests,
        dismissal: async move { local.dismissal().await }.boxed(),
        ahead,
        id: String::new(),
        early_permits: 0,
        updates: None,
        first_result: None,
        last: None,
    };
    stream::try_unfold(Some(Box::new(subscription)), next)
}

async fn next(
    subscription: Option<Box<Subscription>>,
) -> Result<Option<(SubscriptionQueryResponse, Option<Box<Subscription>>)>, Status> {
    let Some(mut this) = subscription else { return Ok(None) };
    loop {
        if this.first_result.is_none()
            && let Some(last) = this.last.take()
        {
            return Ok(Some((last, None)));
        }
        let response = tokio::select! {
            biased;
            refusal = &mut this.dismissal => return Err(ending(refusal)),
            request = this.requests.message() => match request? {
                None | Some(SubscriptionQueryRequest { request: Some(Request::Unsubscribe(_)) }) => return Ok(None),
                Some(request) => this.take(request.request).await.map(|()| None)?,
            },
            Some(answer) = OptionFuture::from(this.first_result.as_mut().map(StreamExt::next)) => {
                Some(this.take_first_result(answer.unwrap_or(Err(Trouble::HandlerLost))).await?)
            }
            Some(answer) = OptionFuture::from(this.updates.as_mut().map(StreamExt::next)), if this.last.is_none() => {
                this.take_update(answer.unwrap_or(Err(Trouble::HandlerLost))).await?
            }
        };
        if let Some(response) = response {
            return Ok(Some((response, Some(this))));
        }
    }
}

impl Subscription {
    async fn take(&mut self, request: Option<Request>) -> Result<(), Status> {
        match request {
            Some(Request::FlowControl(flow)) => {
                let count = flow.number_of_permits.try_into().unwrap_or_default();
                match &self.updates {
                    Some(updates) => updates.permit_updates(count),
                    None => self.early_permits = self.early_permits.saturating_add(count),
                }
            }
            Some(Request::Subscribe(_)) if self.updates.is_some() => {
                return Err(status(
                    Reason::Invalid.refusal("this call has a subscription; each needs its own"),
                ));
            }
            Some(Request::Subscribe(query)) => {
                let updates = self.dispatch(Kind::Subscription, Reach::All, query).await?;
                updates.permit_updates(self.early_permits);
                (self.updates, self.ahead) = (Some(updates), None);
            }
            Some(Request::GetInitialResult(query)) if self.first_result.is_none() => {
                self.first_result = Some(self.dispatch(Kind::FirstResult, Reach::Any, query).await?);
            }
            _ => {}
        }
        Ok(())
    }

    async fn dispatch(
        &mut self,
        kind: Kind,
        reach: Reach,
        mut query: SubscriptionQuery,
    ) -> Result<OpenCall, Status> {
        let asked = query.query_request.get_or_insert_default();
        offer_credit(asked, false);
        self.caller =
            Caller::new(self.caller.call.clone(), self.caller.log.clone(), Bus::Queries, &asked.query);
        self.id.clone_from(&query.subscription_identifier);
        let request = buses::Request {
            log: self.caller.log.name.clone(),
            name: asked.query.clone(),
            kind,
            id: self.id.clone(),
            reach,
            priority: priority(&asked.processing_instructions),
            timeout_ms: timeout_ms(&asked.processing_instructions),
            body: encode(query),
        };
        self.caller.call.dispatch(request).await.map_err(status)
    }

    async fn take_first_result(&mut self, answer: Answer) -> Result<SubscriptionQueryResponse, Status> {
        self.first_result = None;
        match answer {
            Ok(body) => decode(body),
            Err(trouble) => {
                let error = self.caller.explain(trouble).await?;
                Ok(self.failure(Response::InitialResult(failure(&self.id, error))))
            }
        }
    }

    /// Gives an update, and keeps anything else as the last response.
    async fn take_update(&mut self, answer: Answer) -> Result<Option<SubscriptionQueryResponse>, Status> {
        let response: SubscriptionQueryResponse = match answer {
            Ok(body) => decode(body)?,
            Err(Trouble::Dismissed) => {
                return Err(Status::unavailable("this node cannot serve; use another"));
            }
            Err(trouble) => {
                let error = self.caller.explain(trouble).await?;
                self.failure(Response::CompleteExceptionally(QueryUpdateCompleteExceptionally {
                    error_code: error.error_code.clone(),
                    error_message: Some(error),
                    ..QueryUpdateCompleteExceptionally::default()
                }))
            }
        };
        if matches!(response.response, Some(Response::Update(_))) {
            return Ok(Some(response));
        }
        self.last = Some(response);
        Ok(None)
    }

    fn failure(&self, response: Response) -> SubscriptionQueryResponse {
        SubscriptionQueryResponse {
            message_identifier: failure_id(&self.id),
            subscription_identifier: self.id.clone(),
            response: Some(response),
        }
    }
}
