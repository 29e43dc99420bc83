//! Apache Kafka: one partition with three replicas, written with `acks=all`.
//!
//! The type and the tags go in the value, as they do for NATS. A consumer fetches, and commits no offset.

use std::time::UNIX_EPOCH;

use rskafka::chrono::DateTime;
use rskafka::client::ClientBuilder;
use rskafka::client::error::{Error, ProtocolError};
use rskafka::client::partition::{Compression, OffsetAt, PartitionClient, UnknownTopicHandling};
use rskafka::record::Record;

use crate::load::{Digest, Event};

const TOPIC: &str = "events";
const REPLICAS: i16 = 3;
const PATIENCE_MS: i32 = 1000;
/// What Kafka's own consumer fetches from one partition at a time.
const FETCH_BYTES: i32 = 1 << 20;

pub struct Kafka(PartitionClient);

impl Kafka {
    /// Makes the topic if it is missing. The client finds the partition's leader by itself.
    pub async fn connect(address: &str) -> anyhow::Result<Self> {
        let client = ClientBuilder::new(vec![address.into()]).build().await?;
        match client.controller_client()?.create_topic(TOPIC, 1, REPLICAS, PATIENCE_MS).await {
            Ok(()) | Err(Error::ServerError { protocol_error: ProtocolError::TopicAlreadyExists, .. }) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(Self(client.partition_client(TOPIC, 0, UnknownTopicHandling::Retry).await?))
    }

    pub async fn append(&self, events: Vec<Event>) -> anyhow::Result<()> {
        // Kafka's retention goes by this time.
        let timestamp = DateTime::UNIX_EPOCH + UNIX_EPOCH.elapsed()?;
        let record = |event: Event| Record {
            key: None,
            value: Some(event.body()),
            headers: Default::default(),
            timestamp,
        };
        self.0.produce(events.into_iter().map(record).collect(), Compression::NoCompression).await?;
        Ok(())
    }

    pub async fn head(&self) -> anyhow::Result<u64> {
        Ok(self.0.get_offset(OffsetAt::Latest).await?.try_into()?)
    }

    pub async fn read_since(&self, head: u64) -> anyhow::Result<Digest> {
        let (end, mut digest) = (self.head().await?, Digest::default());
        while head + digest.events < end {
            let next = (head + digest.events).try_into()?;
            let (records, _) = self.0.fetch_records(next, 1..FETCH_BYTES, PATIENCE_MS).await?;
            records.iter().for_each(|each| digest.add(each.record.value.as_deref().unwrap_or_default()));
        }
        Ok(digest)
    }
}
