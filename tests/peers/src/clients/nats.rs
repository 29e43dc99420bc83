//! NATS JetStream: a stream on files with three replicas, to which publishes are pipelined on one connection.
//!
//! The type and the tags go in the body, under one subject. Headers, or a subject for each student, would cost NATS
//! more.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use async_nats::ConnectOptions;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::{self, stream};
use futures::TryStreamExt;

use super::{Acks, Guard, Seen, UNACKED_EVENTS};
use crate::load::{Digest, Event};

const STREAM: &str = "events";
const REPLICAS: usize = 3;
/// With fsync, the queue of a steady load can outlast the client's default of 5 s.
const PATIENCE: Duration = Duration::from_secs(60);
const SPREADING_TIME: Duration = Duration::from_millis(200);
/// A cumulative ack goes out this often, so that the window never runs dry.
const EVENTS_PER_ACK: u64 = UNACKED_EVENTS as u64 / 4;

pub struct Nats {
    node: String,
    jetstream: jetstream::Context,
}

impl Nats {
    pub async fn connect(address: &str) -> anyhow::Result<Self> {
        let client = ConnectOptions::new().ignore_discovered_servers().connect(address).await?;
        let node = client.server_info().server_name;
        Ok(Self { node, jetstream: jetstream::ContextBuilder::new().timeout(PATIENCE).build(client) })
    }

    /// Does nothing if the stream exists.
    pub async fn create_stream(&self) -> anyhow::Result<()> {
        let config = stream::Config { name: STREAM.into(), num_replicas: REPLICAS, ..Default::default() };
        self.jetstream.create_stream(config).await?;
        Ok(())
    }

    pub async fn leads(&self) -> anyhow::Result<bool> {
        let stream = self.jetstream.get_stream(STREAM).await?;
        let leader = stream.cached_info().cluster.as_ref().and_then(|cluster| cluster.leader.as_ref());
        Ok(leader == Some(&self.node))
    }

    pub async fn append(&self, events: Vec<Event>, guard: Guard) -> anyhow::Result<()> {
        let ([event], Guard::None) = (&events[..], guard) else {
            anyhow::bail!("NATS takes one event at a time, with no condition");
        };

        self.jetstream.publish(STREAM, event.body().into()).await?.await?;
        Ok(())
    }

    pub async fn head(&self) -> anyhow::Result<u64> {
        Ok(self.jetstream.get_stream(STREAM).await?.cached_info().state.last_sequence)
    }

    pub async fn read_since(&self, head: u64) -> anyhow::Result<Digest> {
        let stream = self.jetstream.get_stream(STREAM).await?;
        let events = stream.cached_info().state.last_sequence - head;
        let config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: head + 1 },
            ack_policy: AckPolicy::None,
            num_replicas: 1,
            memory_storage: true,
            ..Default::default()
        };
        let consumer = stream.create_consumer(config).await?;
        // It may be on another node, and a pull that comes before this one has heard of it finds no responder.
        tokio::time::sleep(SPREADING_TIME).await;
        let digest = take(&consumer, events, None, &|_| ()).await?;
        stream.delete_consumer(&consumer.cached_info().name).await?;
        Ok(digest)
    }

    pub async fn create_group(&self, group: &str, acks: Acks) -> anyhow::Result<String> {
        let config = pull::Config {
            durable_name: Some(group.into()),
            ack_policy: match acks {
                Acks::Each => AckPolicy::Explicit,
                Acks::Cumulative => AckPolicy::All,
            },
            max_ack_pending: UNACKED_EVENTS.into(),
            ..Default::default()
        };
        let consumer = self.jetstream.create_consumer_on_stream(config, STREAM).await?;
        let cluster = consumer.cached_info().cluster.clone().context("the consumer is not replicated")?;
        ensure!(cluster.replicas.len() == REPLICAS - 1, "the consumer does not have {REPLICAS} replicas");
        cluster.leader.context("the consumer has no leader")
    }

    pub async fn consume(
        &self,
        group: &str,
        acks: Acks,
        events: u64,
        seen: Seen<'_>,
    ) -> anyhow::Result<Digest> {
        let mut consumer: PullConsumer = self.jetstream.get_consumer_from_stream(group, STREAM).await?;
        let events_per_ack = match acks {
            Acks::Each => 1,
            Acks::Cumulative => EVENTS_PER_ACK,
        };
        let digest = take(&consumer, events, Some(events_per_ack), seen).await?;
        while consumer.info().await?.num_ack_pending > 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(digest)
    }
}

async fn take(
    consumer: &PullConsumer,
    events: u64,
    events_per_ack: Option<u64>,
    seen: Seen<'_>,
) -> anyhow::Result<Digest> {
    let mut messages = consumer.stream().max_messages_per_batch(UNACKED_EVENTS as usize).messages().await?;
    let mut digest = Digest::default();
    while digest.events < events {
        let message = messages.try_next().await?.context("the consumer has ended early")?;
        digest.add(&message.payload);
        seen(&message.payload);
        if events_per_ack.is_some_and(|step| digest.events.is_multiple_of(step) || digest.events == events) {
            message.ack().await.map_err(|error| anyhow!(error))?;
        }
    }
    Ok(digest)
}
