//! Subscriptions: stored events and then new ones, with no gap or repeat across nodes.
//!
//! Silence is normal on a subscription, so it cannot be timed out. Keep-alives find a dead node; a live
//! node that is cut off from the others is found by asking it, whenever the stream has been quiet.

use std::sync::Arc;

use quorlog_proto::native::cluster_client::ClusterClient;
use quorlog_proto::native::events_client::EventsClient;
use quorlog_proto::native::{StatusRequest, SubscribeRequest, SubscribeResponse};
use tokio::time::{Instant, sleep};
use tonic::{Status, Streaming};

use super::error::Failure;
use super::nodes::{Link, Nodes};
use super::read::RESPONSE_BYTES;
use super::retry::{Effect, Tries, once};
use super::{Client, Error, LogUid, Position, Query, ReadFilter, StoredEvent, id_bytes};
use crate::wire::Wire;
use crate::wire::packed::unpack;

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
    nodes: Arc<Nodes>,
    log: String,
    /// What has not been handed over.
    rest: Subscribe,
    fetched: Option<Fetched>,
    stream: Option<(Streaming<SubscribeResponse>, Arc<Link>)>,
}

/// A response, with its events decoded.
type Fetched = (Vec<StoredEvent>, SubscribeResponse);

async fn receive(stream: &mut Streaming<SubscribeResponse>) -> Result<Option<Fetched>, Status> {
    stream.message().await?.map(|response| Ok((unpack(&response.events)?, response))).transpose()
}

impl Client {
    /// Starts a subscription.
    pub async fn subscribe(&self, log: &str, subscribe: impl Into<Subscribe>) -> Result<Subscription, Error> {
        let (nodes, rest): (_, Subscribe) = (self.nodes.clone(), subscribe.into());
        if !rest.filter.is_empty() {
            self.require_version_2("a filter").await?;
        }
        let mut subscription = Subscription { nodes, log: log.to_owned(), rest, fetched: None, stream: None };
        subscription.reopen(&mut Tries::new(&self.nodes, Effect::Read)).await?;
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
        let nodes = self.nodes.clone();
        let mut outage: Option<Tries<'_>> = None;
        loop {
            if let Some((events, response)) = self.fetched.take() {
                self.rest.from = self.rest.from.max(Some(Position(response.next)));
                self.rest.log_id = self.rest.log_id.or(LogUid::from_bytes(&response.log_id));
                if !events.is_empty() {
                    return Ok(events);
                }
            }
            let Some((stream, link)) = &mut self.stream else {
                self.reopen(outage.get_or_insert_with(|| Tries::new(&nodes, Effect::Read))).await?;
                continue;
            };
            let waiting_since = Instant::now();
            let failure = tokio::select! {
                biased;
                response = receive(stream) => match response {
                    Ok(Some(response)) => {
                        self.fetched = Some(response);
                        outage = None;
                        continue;
                    }
                    Ok(None) => Failure::Lost("it ended the subscription".into()),
                    Err(status) => status.into(),
                },
                failure = until_unready(&nodes, link) => failure,
            };
            let link = link.clone();
            self.stream = None;
            // A stream that lasted ends an outage. One that broke at once does not, so that pauses grow.
            outage
                .take_if(|_| waiting_since.elapsed() >= nodes.config.patience.min(nodes.config.timeout / 3));
            outage.get_or_insert_with(|| Tries::new(&nodes, Effect::Read)).recover(&link, failure).await?;
        }
    }

    async fn reopen(&mut self, tries: &mut Tries<'_>) -> Result<(), Error> {
        let (log, rest) = (&self.log, &self.rest);
        let opening = tries.run(|attempt| async move {
            let request = attempt.stream_request(SubscribeRequest {
                log: log.clone(),
                log_id: id_bytes(rest.log_id),
                query: Some(rest.query.clone().into_wire()),
                from: rest.from.map(|from| from.0),
                filter: (!rest.filter.is_empty()).then(|| rest.filter.clone().into_wire()),
            });
            let mut events = EventsClient::new(attempt.channel()).max_decoding_message_size(RESPONSE_BYTES);
            let mut stream = events.subscribe(request).await?.into_inner();
            let first =
                receive(&mut stream).await?.ok_or_else(|| Status::internal("the stream was empty"))?;
            Ok((stream, first))
        });
        let ((stream, first), link) = opening.await?;
        self.rest.log_id = self.rest.log_id.or(LogUid::from_bytes(&first.1.log_id));
        self.fetched = Some(first);
        self.stream = Some((stream, link));
        Ok(())
    }
}

/// Returns once the node says that it cannot serve.
pub(super) async fn until_unready(nodes: &Nodes, link: &Link) -> Failure {
    loop {
        sleep(nodes.config.patience).await;
        let status =
            once(nodes, link, Effect::Status, Instant::now() + nodes.config.patience, |attempt| async move {
                ClusterClient::new(attempt.channel()).status(attempt.request(StatusRequest {})).await
            });
        if let Ok(status) = status.await.map(tonic::Response::into_inner)
            && !status.ready
        {
            return Failure::Unavailable(status.health);
        }
    }
}
