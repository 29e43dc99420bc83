//! `ReplicateData`: batches of an edge's messages in, and an ack for each once it is committed.

use std::collections::BTreeMap;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use quorlog_core::failure::{Reason, Refusal};
use quorlog_core::ingest::{Chain, Mark, OpenTopic, Progress, Record};
use quorlog_core::model::{Envelope, Event, Timestamp};
use quorlog_proto::danube::StreamMessage;
use quorlog_proto::danube::edge::{ReplicateAck, ReplicateBatch};
use serde::Serialize;
use tonic::Status;

use crate::server::call::Call;
use crate::server::doors::feed::{self, Feed, Turn, status};
use crate::server::doors::intake::Incoming;

pub(super) fn acks(
    call: Call,
    batches: Incoming<ReplicateBatch>,
) -> BoxStream<'static, Result<ReplicateAck, Status>> {
    let replication =
        Replication { feed: Feed::new(call, batches, report), waiting: None, others: BTreeMap::new() };
    stream::try_unfold(replication, Replication::next_ack).boxed()
}

/// Repeats are normal after a restart or a lost ack.
fn report(chain: &Chain, progress: Progress) {
    if let Some(mark) = progress.mark.filter(|_| progress.skipped > 0) {
        tracing::info!(
            topic = ?chain.log(),
            skipped = progress.skipped,
            stored_offset = mark.number,
            "skipping messages that an edge has sent before"
        );
    }
}

struct Replication {
    feed: Feed<ReplicateBatch>,
    /// A batch for another topic than the feed's. Each topic has its own chain, so it waits for the feed to
    /// settle: it must not apply unless the batches before it did.
    waiting: Option<ReplicateBatch>,
    /// The chains of the stream's earlier topics. Opening one again would fence a later stream.
    others: BTreeMap<String, Chain>,
}

impl Replication {
    async fn next_ack(mut self) -> Result<Option<(ReplicateAck, Self)>, Status> {
        loop {
            match self.feed.next().await {
                Turn::Request(batch)
                    if self.feed.chain().is_some_and(|chain| chain.log() == batch.topic_name) =>
                {
                    self.send(batch);
                }
                Turn::Request(batch) => {
                    self.waiting = Some(batch);
                    self.feed.settle();
                }
                Turn::Settled => {
                    let batch = self.waiting.take().expect("the feed settles for a batch");
                    self.turn_to(&batch.topic_name).await?;
                    self.send(batch);
                }
                Turn::Stored(acked_offset) => {
                    let topic_name = self.feed.chain().expect("the batch went down it").log().to_owned();
                    return Ok(Some((ReplicateAck { topic_name, acked_offset }, self)));
                }
                Turn::End(end) => return end.map(|()| None),
            }
        }
    }

    async fn turn_to(&mut self, topic: &str) -> Result<(), Status> {
        let chain = match self.others.remove(topic) {
            Some(chain) => chain,
            None => self
                .feed
                .call()
                .clone()
                .write(OpenTopic { topic: topic.into() })
                .await
                .map_err(feed::status)?,
        };
        if let Some(before) = self.feed.hold(chain) {
            self.others.insert(before.log().to_owned(), before);
        }
        Ok(())
    }

    fn send(&mut self, batch: ReplicateBatch) {
        let last_offset = batch.batch_last_offset;
        match records(batch) {
            Ok(records) => self.feed.send(records, last_offset),
            Err(refusal) => self.feed.fail(status(refusal)),
        }
    }
}

/// Each message is marked by its offset. If one has none, they all share the batch's.
fn records(batch: ReplicateBatch) -> Result<impl Iterator<Item = Record>, Refusal> {
    let ReplicateBatch { topic_name, messages, batch_last_offset } = batch;
    let offsets: Option<Vec<_>> =
        messages.iter().map(|each| Some(each.msg_id.as_ref()?.topic_offset)).collect();
    if let Some(pair) = offsets.iter().flat_map(|offsets| offsets.windows(2)).find(|pair| pair[0] >= pair[1])
    {
        return Reason::Invalid.refuse(format!(
            "the batch is malformed, and none of it is stored: offset {} follows {}",
            pair[1], pair[0]
        ));
    }
    let count = messages.len();
    Ok(messages.into_iter().enumerate().map(move |(index, message)| {
        let (mark, id) = match &offsets {
            Some(offsets) => (Mark::of(offsets[index]), format!("{topic_name}:{}", offsets[index])),
            None => (
                Mark { number: batch_last_offset, following: (count - 1 - index) as u64 },
                format!("{topic_name}:{batch_last_offset}.{index}"),
            ),
        };
        Record::new(mark, event(id, message))
    }))
}

/// The fields of a message that an event has no place for.
#[derive(Serialize)]
struct Kept {
    producer_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    schema_id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    schema_version: Option<u32>,
}

fn event(id: String, message: StreamMessage) -> Event {
    let StreamMessage { producer_name, schema_id, schema_version, .. } = message;
    let kept = serde_json::to_vec(&Kept { producer_name, schema_id, schema_version });
    Event {
        id,
        timestamp: Timestamp(message.publish_time.try_into().unwrap_or(i64::MAX)),
        routing_key: message.routing_key.unwrap_or_default().into(),
        metadata: message.attributes,
        payload: message.payload.to_vec(),
        envelope: Some(Envelope { door: "danube".into(), bytes: kept.expect("text and numbers are JSON") }),
        ..Event::default()
    }
}
