//! `Subscribe`: events go down the stream, and acks come up it.
//!
//! A task of its own serves each stream, so that acks count even while the client takes no events. It reads
//! a batch only when there is room to send one: a slow client holds a position, and no queue.
//!
//! A stream that is opened with no quorum waits for one, since go-ensign takes a refusal there as final. A stream with no
//! group stays open through the loss of a quorum, because its client could not say where to go on.

use std::pin::pin;

use futures::future::try_join_all;
use futures::stream::{self, select_all};
use futures::{StreamExt, TryStreamExt};
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::logs::{LogInfo, LogRef};
use quorlog_core::model::{Position, Query, StoredEvent};
use quorlog_core::node::Health;
use quorlog_core::tokens::{Need, Right};
use quorlog_proto::ensign::subscribe_reply::Embed as Told;
use quorlog_proto::ensign::subscribe_request::Embed as Said;
use quorlog_proto::ensign::{
    CloseStream, ConsumerGroup, EventWrapper, SubscribeReply, SubscribeRequest, Subscription,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::group::Members;
use super::query::{Compiled, Selection};
use super::{Replies, catalog, error};
use crate::server::call::Call;
use crate::server::call::pages::{Followed, Pages};
use crate::server::doors::intake::Incoming;

/// The most topics in one subscription. Each can hold a page of events.
const TOPICS: usize = 1024;

/// Acks that have arrived together share one write, up to this many.
const ACKS_AT_ONCE: usize = 256;

/// An empty batch follows each one, and is taken only when that has been sent. Until then its page keeps its room.
const SLOTS: usize = 2;

type Outbox = mpsc::Sender<Vec<Result<Told, Status>>>;

/// One topic of a subscription, with the query if that is about it.
pub(super) struct Wanted {
    pub log: LogInfo,
    pub query: Option<Compiled>,
}

impl Wanted {
    pub fn selection(&self) -> Selection {
        Selection::new(&self.log, self.query.as_ref().map(|query| query.select.clone()))
    }
}

/// Where a subscription's events come from.
enum Source {
    /// The heads of its logs.
    Live(Pages<Vec<EventWrapper>>),
    Group(Members),
}

pub(super) fn serve(call: Call, requests: Incoming<SubscribeRequest>) -> Replies<SubscribeReply> {
    let (outbox, batches) = mpsc::channel(SLOTS);
    tokio::spawn(call.local().clone().part_of_call(async move {
        let end = converse(&call, requests, &outbox).await;
        // The client may have gone.
        drop(outbox.send(vec![end.map(Told::CloseStream)]).await);
    }));
    let told = ReceiverStream::new(batches).flat_map(stream::iter);
    told.map_ok(|told| SubscribeReply { embed: Some(told) }).boxed()
}

async fn converse(
    call: &Call,
    mut requests: Incoming<SubscribeRequest>,
    outbox: &Outbox,
) -> Result<CloseStream, Status> {
    let Some(SubscribeRequest { embed: Some(Said::Subscription(subscription)) }) = requests.message().await?
    else {
        return Err(Status::failed_precondition("a subscribe stream must start with a subscription"));
    };
    let (local, has_group) = (call.local(), named_group(&subscription).is_some());
    // Joining a group is a write, and only an operator can make room for it.
    let is_full = |health: &Health| has_group && matches!(health, Health::DiskFull | Health::PeersFull);
    let opened = tokio::select! {
        biased;
        () = outbox.closed() => return Ok(CloseStream::default()),
        opened = call.insist_unless(is_full, || open(call, &subscription)) => opened,
    };
    let Subscription { client_id, topics, .. } = subscription;
    let (logs, source) = match opened {
        Ok(opened) => opened,
        Err(failure) => {
            let ready = catalog::ready_to_end(call, client_id, topics, &failure).await;
            drop(outbox.send(Vec::from_iter(ready.map(|ready| Ok(Told::Ready(ready))))).await);
            return Err(error::status(failure));
        }
    };
    drop(outbox.send(vec![Ok(Told::Ready(catalog::ready(call, client_id, &logs)))]).await);
    let dismissal = async {
        local.until_health(|health| has_group || *health == Health::Stopping).await;
        local.dismissal().await
    };
    tokio::select! {
        biased;
        refusal = dismissal => Err(error::status(refusal)),
        counts = exchange(call, requests, source, outbox) => Ok(CloseStream { topics: logs.len() as u64, ..counts? }),
    }
}

/// Returns when the client has no more to say and its acks have committed, or at the query's limit.
async fn exchange(
    call: &Call,
    requests: Incoming<SubscribeRequest>,
    mut source: Source,
    outbox: &Outbox,
) -> Result<CloseStream, Status> {
    let mut counts = CloseStream::default();
    let mut requests = pin!(requests.ready_chunks(call.local().host().size(ACKS_AT_ONCE)));
    loop {
        let next_batch = async { (outbox.reserve_many(SLOTS).await, source.next().await) };
        // Requests go first, so that the acks of a client that has left are not lost.
        tokio::select! {
            biased;
            said = requests.next() => match said {
                Some(said) => hear(said, &mut source, &mut counts).await?,
                None => break,
            },
            () = outbox.closed() => break,
            next = next_batch => {
                let (Ok(slots), Some(batch)) = next else { break };
                let batch = batch.map_err(error::status)?;
                counts.events += batch.len() as u64;
                let batch = batch.into_iter().map(|wrapper| Ok(Told::Event(wrapper))).collect();
                slots.zip([batch, Vec::new()]).for_each(|(slot, batch)| slot.send(batch));
            }
        }
    }
    if let Source::Group(members) = source {
        members.leave().await.map_err(error::status)?;
    }
    Ok(counts)
}

fn named_group(subscription: &Subscription) -> Option<&ConsumerGroup> {
    subscription.group.as_ref().filter(|group| **group != ConsumerGroup::default())
}

async fn open(call: &Call, subscription: &Subscription) -> Result<(Vec<LogInfo>, Source), Failure> {
    let (query, mut topics) = (Compiled::of_subscription(&subscription.query)?, subscription.topics.clone());
    if topics.is_empty() {
        topics.extend(query.as_ref().map(|query| query.select.topic.clone()));
    }
    check_topic_count(topics.len())?;
    let (wants_all, access) = (topics.is_empty(), call.access()?);
    let mut logs = catalog::for_stream(call, topics).await?;
    logs.retain(|log| !wants_all || access.allows(&Need::to(Right::Read, &log.name)));
    check_topic_count(logs.len())?;
    if logs.is_empty() {
        return Reason::FailedPrecondition.refuse("there are no topics to subscribe to; create one first");
    }

    let want = |log: &LogInfo| {
        let query = query.as_ref().filter(|query| catalog::is_named(log, &query.select.topic));
        Wanted { log: log.clone(), query: query.cloned() }
    };
    let wanted: Vec<_> = logs.iter().map(want).collect();
    if let Some(query) = query.filter(|_| wanted.iter().all(|topic| topic.query.is_none())) {
        let topic = query.select.topic;
        return Reason::Invalid.refuse(format!("the query reads {topic:?}, which is not among the topics"));
    }
    let source = match named_group(subscription) {
        Some(group) => Source::Group(Members::join(call, group, &subscription.client_id, &wanted).await?),
        None => Source::Live(
            select_all(try_join_all(wanted.iter().map(|topic| follow(call, topic))).await?).boxed(),
        ),
    };
    Ok((logs, source))
}

fn check_topic_count(count: usize) -> Result<(), Failure> {
    match count {
        0..=TOPICS => Ok(()),
        _ => Reason::LimitExceeded
            .refuse(format!("a subscription can have {TOPICS} topics, and this has {count}; name fewer")),
    }
}

async fn follow(call: &Call, topic: &Wanted) -> Result<Pages<Vec<EventWrapper>>, Failure> {
    let selection = topic.selection();
    let (log, query, next) = (catalog::exactly(&topic.log), selection.index_query(), topic.log.head);
    let pages = call.subscribe(log.clone(), query.clone(), Some(next)).await?;
    let follower = Follower { call: call.clone(), log, query, next, pages };
    Ok(selection.of(stream::try_unfold(follower, Follower::next_page).boxed()))
}

/// One topic's events, across any loss of the quorum.
struct Follower {
    call: Call,
    log: LogRef,
    query: Query,
    next: Position,
    pages: Pages<Followed>,
}

impl Follower {
    async fn next_page(mut self) -> Result<Option<(Vec<StoredEvent>, Self)>, Failure> {
        loop {
            match self.pages.try_next().await {
                Err(failure) if failure.reason() == Some(Reason::Unavailable) => {
                    let Self { call, log, query, next, .. } = &self;
                    self.pages =
                        call.insist(|| call.subscribe(log.clone(), query.clone(), Some(*next))).await?;
                }
                page => return Ok(page?.map(|page| (page.events, Self { next: page.next, ..self }))),
            }
        }
    }
}

impl Source {
    async fn next(&mut self) -> Option<Result<Vec<EventWrapper>, Failure>> {
        match self {
            Self::Live(pages) => pages.next().await,
            Self::Group(members) => members.next().await,
        }
    }
}

/// Passes on the acks and nacks in `requests`, up to the first thing that is neither.
async fn hear(
    requests: Vec<Result<SubscribeRequest, Status>>,
    source: &mut Source,
    counts: &mut CloseStream,
) -> Result<(), Status> {
    let mut verdicts = Vec::new();
    let heard = requests.into_iter().try_for_each(|request| {
        match request?.embed {
            Some(Said::Ack(ack)) => {
                counts.acks += 1;
                verdicts.push((ack.id, None));
            }
            Some(Said::Nack(nack)) => {
                counts.nacks += 1;
                verdicts.push((nack.id.clone(), Some(nack)));
            }
            Some(Said::Subscription(_)) | None => {
                return Err(Status::failed_precondition(
                    "after its subscription, a stream takes only acks and nacks",
                ));
            }
        }
        Ok(())
    });
    if let Source::Group(members) = source {
        members.settle(verdicts).await;
    }
    heard
}
