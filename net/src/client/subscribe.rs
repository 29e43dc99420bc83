//! Subscriptions: stored events and then new ones, with no gap or repeat across nodes.

use std::convert::identity;
use std::sync::Arc;

use futures::FutureExt;
use quorlog_proto::native::events_client::EventsClient;
use quorlog_proto::native::{SubscribeRequest, SubscribeResponse};
use tonic::{Status, Streaming};

use super::error::Failure;
use super::failover::Failover;
use super::nodes::Link;
use super::read::RESPONSE_BYTES;
use super::retry::Tries;
use super::{Client, Error, LogUid, Position, Query, ReadFilter, StoredEvent, id_bytes};
use crate::wire::Wire;
use crate::wire::blocks::Received;

/// What to subscribe to. The default is every event from the tail on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subscribe {
    /// The events wanted.
    pub query: Query,
    /// Narrows them by their time or their contents. It needs cluster version 2.
    pub filter: ReadFilter,
    /// Inclusive. `None` means the tail; a position past the head waits, unless the log has been restored.
    pub from: Option<Position>,
    /// Fails the subscription unless the name still means this log. Give it with a saved position.
    pub log_id: Option<LogUid>,
}

impl From<Query> for Subscribe {
    fn from(query: Query) -> Self {
        Self { query, ..Self::default() }
    }
}

/// An endless stream of matching events.
pub struct Subscription {
    failover: Failover<Opened>,
    log: String,
    /// What has not been handed over.
    rest: Subscribe,
    fetched: Option<Fetched>,
    stream: Option<(Streaming<SubscribeResponse>, Arc<Link>)>,
}

/// A response, with its events decoded.
type Fetched = (Vec<StoredEvent>, SubscribeResponse);

/// A new stream with its first response, and the node that it is on.
type Opened = ((Streaming<SubscribeResponse>, Fetched), Arc<Link>);

async fn receive(stream: &mut Streaming<SubscribeResponse>) -> Result<Option<Fetched>, Status> {
    let Some(response) = stream.message().await? else { return Ok(None) };
    Ok(Some((Received::new(&response.events, response.blocks.clone())?.map(identity)?, response)))
}

impl Client {
    /// Starts a subscription.
    pub async fn subscribe(&self, log: &str, subscribe: impl Into<Subscribe>) -> Result<Subscription, Error> {
        let (failover, rest): (_, Subscribe) = (Failover::new(self.nodes.clone()), subscribe.into());
        if !rest.filter.is_empty() {
            self.require_version_2("a filter").await?;
        }
        let mut subscription =
            Subscription { failover, log: log.to_owned(), rest, fetched: None, stream: None };
        subscription.open().await?;
        subscription.failover.note_answer();
        Ok(subscription)
    }
}

impl Subscription {
    /// A request that starts just after the events handed over so far. Save it to resume in another process.
    pub fn rest(&self) -> &Subscribe {
        &self.rest
    }

    /// Waits for the next events, at least one.
    ///
    /// It fails with `Unavailable` when no node has served for the time-out. Nothing is lost if it fails
    /// or is cancelled: call it again to go on.
    pub async fn next(&mut self) -> Result<Vec<StoredEvent>, Error> {
        loop {
            if let Some((events, response)) = self.fetched.take() {
                self.rest.from = self.rest.from.max(Some(Position(response.next)));
                self.rest.log_id = self.rest.log_id.or(LogUid::from_bytes(&response.log_id));
                if !events.is_empty() {
                    self.failover.note_answer();
                    return Ok(events);
                }
            }
            let Some((stream, link)) = &mut self.stream else {
                self.open().await?;
                continue;
            };
            let failure = tokio::select! {
                biased;
                response = receive(stream) => match response {
                    Ok(Some(response)) => {
                        self.fetched = Some(response);
                        self.failover.note_answer();
                        continue;
                    }
                    Ok(None) => Failure::Lost("it ended the subscription".into()),
                    Err(status) => status.into(),
                },
                failure = self.failover.until_unready(link) => failure,
            };
            self.failover.note_break(link.clone(), failure);
            self.stream = None;
        }
    }

    async fn open(&mut self) -> Result<(), Error> {
        let rest = &self.rest;
        let request = SubscribeRequest {
            log: self.log.clone(),
            log_id: id_bytes(rest.log_id),
            query: Some(rest.query.clone().into_wire()),
            from: rest.from.map(|from| from.0),
            filter: (!rest.filter.is_empty()).then(|| rest.filter.clone().into_wire()),
            in_blocks: true,
        };
        let ((stream, first), link) = self.failover.open(|tries| open(tries, request).boxed()).await?;
        self.rest.log_id = self.rest.log_id.or(LogUid::from_bytes(&first.1.log_id));
        self.fetched = Some(first);
        self.stream = Some((stream, link));
        Ok(())
    }
}

async fn open(tries: &mut Tries, request: SubscribeRequest) -> Result<Opened, Error> {
    let request = &request;
    let opening = tries.run(|attempt| async move {
        let mut events = EventsClient::new(attempt.channel()).max_decoding_message_size(RESPONSE_BYTES);
        let mut stream = events.subscribe(attempt.stream_request(request.clone())).await?.into_inner();
        let first = receive(&mut stream).await?.ok_or_else(|| Status::internal("the stream was empty"))?;
        Ok((stream, first))
    });
    opening.await
}
