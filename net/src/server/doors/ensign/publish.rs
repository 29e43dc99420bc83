//! `Publish`: many events in flight, each answered in the order sent.
//!
//! Clients never send an event twice, so a failure is a nack and the stream goes on. However the stream ends,
//! each event that was submitted is answered first: the rest have stored nothing. A stream that is opened with no quorum
//! waits for one, since go-ensign takes a refusal there as final.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures::future::{self, BoxFuture};
use futures::stream::{self, TakeUntil};
use futures::{FutureExt, StreamExt, TryFutureExt};
use quorlog_core::dedup::{AppendUnique, DedupOutcome};
use quorlog_core::failure::{Failure, Reason, Refusal};
use quorlog_core::logs::LogInfo;
use quorlog_core::model::LogUid;
use quorlog_proto::ensign::publisher_reply::Embed as Told;
use quorlog_proto::ensign::publisher_request::Embed as Said;
use quorlog_proto::ensign::{Ack, CloseStream, EventWrapper, PublisherReply, PublisherRequest};
use tonic::Status;
use ulid::Ulid;

use super::catalog::{self, Catalog};
use super::{Replies, error, event, time};
use crate::server::call::{Call, Submitted};
use crate::server::doors::intake::Incoming;

/// With this many events unanswered, the stream reads no more.
const UNANSWERED: usize = 4096;

/// The longest id of an event. Each waits for its answer outside the limit on bytes in flight.
const ID_BYTES: usize = 1 << 10;

/// How many topics a stream remembers the logs of.
const REMEMBERED_TOPICS: usize = 1024;

type Requests = TakeUntil<Incoming<PublisherRequest>, BoxFuture<'static, Refusal>>;

/// What the stream has to tell next.
enum Step {
    /// The publisher's id for an event, the log that it was meant for, and its end.
    Answered(Bytes, Option<LogUid>, Result<DedupOutcome, Failure>),
    /// There are no more events, because the client has said so or for this reason.
    Ended(Result<(), Status>),
}

pub(super) fn serve(call: Call, requests: Incoming<PublisherRequest>) -> Replies<PublisherReply> {
    open(call, requests).try_flatten_stream().map(|told| Ok(PublisherReply { embed: Some(told?) })).boxed()
}

async fn open(call: Call, mut requests: Incoming<PublisherRequest>) -> Result<Replies<Told>, Status> {
    let Some(PublisherRequest { embed: Some(Said::OpenStream(opening)) }) = requests.message().await? else {
        return Err(Status::failed_precondition("a publish stream must start with open_stream"));
    };
    let has_named_topics = !opening.topics.is_empty();
    let mut logs = match call.insist(|| catalog::for_stream(&call, opening.topics.clone())).await {
        Ok(logs) => logs,
        Err(failure) => {
            let ready = catalog::ready_to_end(&call, opening.client_id, opening.topics, &failure).await;
            return Ok(stream::iter(
                ready.map(|ready| Ok(Told::Ready(ready))).into_iter().chain([Err(error::status(failure))]),
            )
            .boxed());
        }
    };
    let ready = Told::Ready(catalog::ready(&call, opening.client_id, &logs));
    let only_topic = logs.pop().filter(|_| has_named_topics && logs.is_empty());

    let (local, unanswered) = (call.local().clone(), call.local().host().size(UNANSWERED));
    let requests = requests.take_until(async move { local.dismissal().await }.boxed());
    let publisher = Publisher { call, requests, only_topic, topics: BTreeMap::new() };
    let steps = stream::unfold(Some(publisher), async |publisher| {
        let mut publisher = publisher?;
        let end = match publisher.submit_next().await {
            Ok(Some(answered)) => return Some((answered, Some(publisher))),
            end => end.map(drop),
        };
        Some((future::ready(Step::Ended(end)).boxed(), None))
    });
    let mut counts = Counts::default();
    let replies = steps.buffered(unanswered).map(move |step| counts.tell(step));
    Ok(stream::iter([Ok(ready)]).chain(replies).boxed())
}

async fn receive(requests: &mut Requests) -> Result<Option<PublisherRequest>, Status> {
    let request = requests.next().await.transpose()?;
    requests.take_result().map_or(Ok(request), |dismissal| Err(error::status(dismissal)))
}

struct Publisher {
    call: Call,
    requests: Requests,
    /// Where an event goes that names no topic.
    only_topic: Option<LogInfo>,
    /// An id never comes to mean another log, and apply refuses one that has gone.
    topics: BTreeMap<Ulid, LogInfo>,
}

impl Publisher {
    /// Gives the next event its place in the node's order. Its answer can then be awaited at leisure.
    async fn submit_next(&mut self) -> Result<Option<BoxFuture<'static, Step>>, Status> {
        let Some(request) = receive(&mut self.requests).await? else { return Ok(None) };
        let Some(Said::Event(wrapper)) = request.embed else {
            return Err(Status::failed_precondition("after open_stream, a publish stream takes only events"));
        };
        let whole_id = event::publishers_id(&wrapper);
        let id = Bytes::copy_from_slice(&whole_id[..whole_id.len().min(ID_BYTES)]);
        let found = match whole_id.len() {
            0..=ID_BYTES => self.find(wrapper.topic_id.clone()).await,
            _ => {
                Reason::Invalid.refuse(format!("an event's id can have {ID_BYTES} bytes, and this has more"))
            }
        };
        let (log, answer) = match found {
            Ok(log) => (Some(log.uid), submit(&self.call, &log, wrapper).await),
            Err(failure) => (None, Submitted::failed(failure)),
        };
        Ok(Some(answer.map(move |result| Step::Answered(id, log, result)).boxed()))
    }

    async fn find(&mut self, reference: Bytes) -> Result<LogInfo, Failure> {
        if reference.is_empty() {
            return self.only_topic.clone().map_or_else(|| catalog::unknown(""), Ok);
        }
        let id = reference[..].try_into().ok().map(Ulid::from_bytes);
        if let Some(log) = id.and_then(|id| self.topics.get(&id)) {
            return Ok(log.clone());
        }
        // This node's own view may be behind, so only a topic that it has can be taken from it.
        let at_hand = |id| Catalog::latest(&self.call).and_then(|catalog| catalog.by_id(id)).ok();
        let Some((id, log)) = id.zip(id.and_then(at_hand)) else {
            return catalog::find(&self.call, reference).await;
        };
        if self.topics.len() >= REMEMBERED_TOPICS {
            self.topics.clear();
        }
        self.topics.insert(id, log.clone());
        Ok(log)
    }
}

async fn submit(call: &Call, log: &LogInfo, wrapper: EventWrapper) -> Submitted<AppendUnique> {
    let event = event::published(wrapper, call.local().host().wall());
    match call.submit(AppendUnique::new(catalog::exactly(log), event)) {
        Ok(answer) => answer,
        Err(waiting) => waiting.await,
    }
}

#[derive(Default)]
struct Counts {
    acks: u64,
    nacks: u64,
    topics: BTreeSet<LogUid>,
}

impl Counts {
    fn tell(&mut self, step: Step) -> Result<Told, Status> {
        match step {
            Step::Answered(id, log, result) => {
                self.topics.extend(log);
                *if result.is_ok() { &mut self.acks } else { &mut self.nacks } += 1;
                Ok(answer(id, result))
            }
            Step::Ended(end) => {
                let (acks, nacks, topics) = (self.acks, self.nacks, self.topics.len() as u64);
                end.map(|()| Told::CloseStream(CloseStream { events: acks + nacks, topics, acks, nacks }))
            }
        }
    }
}

fn answer(id: Bytes, result: Result<DedupOutcome, Failure>) -> Told {
    let committed = match result {
        Ok(DedupOutcome::Stored(appended)) => appended.committed,
        Ok(DedupOutcome::Duplicate { committed, .. }) => committed,
        Err(failure) => return Told::Nack(error::nack(id, &failure)),
    };
    Told::Ack(Ack { id, committed: Some(time::instant(committed)) })
}
