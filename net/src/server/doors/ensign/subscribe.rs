//! `Subscribe`: events go down the stream, and acks come up it.
//!
//! A task of its own serves each stream, so that acks count even while the client takes no events. It reads
//! a batch only when there is room to send one: a slow client holds a position, and no queue.

use std::pin::pin;

use futures::future::try_join_all;
use futures::stream::{self, select_all};
use futures::{StreamExt, TryStreamExt};
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::logs::LogInfo;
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
use crate::server::call::pages::Pages;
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
        let end = tokio::select! {
            biased;
            refusal = call.local().dismissal() => Err(error::status(refusal)),
            end = converse(&call, requests, &outbox) => end,
        };
        // The client may have gone.
        drop(outbox.send(vec![end.map(Told::CloseStream)]).await);
    }));
    let told = ReceiverStream::new(batches).flat_map(stream::iter);
    told.map_ok(|told| SubscribeReply { embed: Some(told) }).boxed()
}

/// Returns when the client has no more to say and its acks have committed, or at the query's limit.
async fn converse(
    call: &Call,
    mut requests: Incoming<SubscribeRequest>,
    outbox: &Outbox,
) -> Result<CloseStream, Status> {
    let Some(SubscribeRequest { embed: Some(Said::Subscription(subscription)) }) = requests.message().await?
    else {
        return Err(Status::failed_precondition("a subscribe stream must start with a subscription"));
    };
    let client_id = subscription.client_id.clone();
    let (logs, mut source) = open(call, subscription).await.map_err(error::status)?;
    let mut counts = CloseStream { topics: logs.len() as u64, ..CloseStream::default() };
    drop(outbox.send(vec![Ok(Told::Ready(catalog::ready(call, client_id, &logs)))]).await);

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

async fn open(call: &Call, subscription: Subscription) -> Result<(Vec<LogInfo>, Source), Failure> {
    let Subscription { client_id, mut topics, query, group } = subscription;
    let query = Compiled::of_subscription(&query)?;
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
    let source = match group.filter(|group| *group != ConsumerGroup::default()) {
        Some(group) => Source::Group(Members::join(call, &group, &client_id, &wanted).await?),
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
    let pages = call.subscribe(catalog::exactly(&topic.log), selection.index_query(), Some(topic.log.head));
    Ok(selection.of(pages.await?.map_ok(|page| page.events).boxed()))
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
