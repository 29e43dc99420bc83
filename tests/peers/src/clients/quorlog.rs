//! quorlog through its Rust client. Concurrent appends share one stream.

use std::iter::Sum;

use anyhow::ensure;
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use quorlog_net::client::groups::{Consume, Delivery, Kind, LanePolicy, Ordered, Settings, Shared, Start};
use quorlog_net::client::{
    self, Append, Client, Code, Condition, Config, Position, Query, Read, StoredRef, Tag,
};

use super::{Acks, Guard, Seen, UNACKED_EVENTS};
use crate::load::{Digest, Event, Student};

/// The log that the Axon door uses when a call names none.
const LOG: &str = "default";
/// What a shared group lets one member hold.
const UNACKED_EVENTS_OF_MEMBER: u32 = 256;

/// How many logs are read at a time.
const READS_IN_FLIGHT: usize = 64;

/// The client, and the logs that its events are spread over. Students are read, and groups made, only in [`LOG`].
pub struct Quorlog(Client, Vec<String>);

fn tag(student: Student) -> Tag {
    Tag::new("student", student.id())
}

impl Quorlog {
    pub fn new(addresses: Vec<String>) -> anyhow::Result<Self> {
        Self::of_logs(addresses, vec![LOG.into()])
    }

    pub fn of_logs(addresses: Vec<String>, logs: Vec<String>) -> anyhow::Result<Self> {
        Ok(Self(Client::new(Config::new(addresses))?, logs))
    }

    pub async fn check_ready(&self) -> anyhow::Result<()> {
        let status = self.0.cluster_status().await?;
        ensure!(status.ready, "the node is not ready: {}", status.health);
        Ok(())
    }

    pub async fn leads(&self) -> anyhow::Result<bool> {
        let status = self.0.cluster_status().await?;
        Ok(status.leader == status.node)
    }

    pub async fn term(&self) -> anyhow::Result<u64> {
        Ok(self.0.cluster_status().await?.term)
    }

    pub async fn append(&self, events: Vec<Event>, guard: Guard) -> anyhow::Result<()> {
        let log = &self.1[events[0].student.0 as usize % self.1.len()];
        let query = (guard == Guard::NewStudent).then(|| Query::tagged(tag(events[0].student)));
        let convert = |event: Event| client::Event {
            kind: Event::KIND.into(),
            tags: vec![tag(event.student), Tag::new("course", event.course.id())],
            payload: event.payload,
            ..client::Event::default()
        };
        let append = Append {
            events: events.into_iter().map(convert).collect(),
            condition: query.map(|query| Condition { query, since: None }),
            ..Append::default()
        };
        self.0.append(log, append).await?;
        Ok(())
    }

    pub async fn head(&self) -> anyhow::Result<u64> {
        self.sum(async |log| Ok(self.0.log(log).await?.head.0)).await
    }

    /// The sum of `count` over the logs that exist.
    async fn sum<T: Sum>(&self, count: impl AsyncFn(&str) -> Result<T, client::Error>) -> anyhow::Result<T> {
        let counts = stream::iter(&self.1)
            .map(|log| count(log))
            .buffer_unordered(READS_IN_FLIGHT)
            .collect::<Vec<_>>()
            .await;
        let is_missing = |count: &Result<T, client::Error>| {
            count.as_ref().is_err_and(|error| error.code() == Code::NotFound)
        };
        Ok(counts.into_iter().filter(|count| !is_missing(count)).sum::<Result<T, _>>()?)
    }

    pub async fn read_since(&self, head: u64) -> anyhow::Result<Digest> {
        ensure!(head == 0 || self.1.len() == 1, "a head names a position in only one log");
        self.sum(async |log| self.read_log(log, head).await).await
    }

    async fn read_log(&self, log: &str, head: u64) -> Result<Digest, client::Error> {
        let mut reader = self.0.read(log, Read { from: Some(Position(head)), ..Read::default() }).await?;
        let mut digest = Digest::default();
        while reader.visit_next(|stored| digest.add(stored.event.payload)).await? {}
        Ok(digest)
    }

    pub async fn read_student(&self, student: Student) -> anyhow::Result<usize> {
        Ok(self.0.read_all(LOG, Query::tagged(tag(student))).await?.events.len())
    }

    pub async fn create_group(&self, group: &str, acks: Acks) -> anyhow::Result<String> {
        let kind = match acks {
            Acks::Each => Kind::Shared(Shared::default()),
            Acks::Cumulative => Kind::Ordered(Ordered::new(1, LanePolicy::ByRoutingKey)),
        };
        self.0.create_group(LOG, group, Settings::new(kind), Start::Tail).await?;
        Ok(self.0.cluster_status().await?.leader)
    }

    pub async fn consume(
        &self,
        group: &str,
        acks: Acks,
        events: u64,
        seen: Seen<'_>,
    ) -> anyhow::Result<Digest> {
        let members = match acks {
            Acks::Each => UNACKED_EVENTS / UNACKED_EVENTS_OF_MEMBER,
            Acks::Cumulative => 1,
        };
        let member = async |index: u32| {
            let share = (events + u64::from(index)) / u64::from(members);
            let consume =
                Consume { prefetch: UNACKED_EVENTS / members, limit: Some(share), ..Consume::default() };
            let mut consumer = self.0.consume(LOG, group, consume).await?;
            let mut digest = Digest::default();
            let mut take = |delivery: Delivery<&StoredRef>| {
                digest.add(delivery.stored.event.payload);
                seen(delivery.stored.event.payload);
            };
            while let Some(ack) = consumer.visit_next(&mut take).await? {
                consumer.ack(ack);
            }
            consumer.close().await?;
            anyhow::Ok(digest)
        };
        let digests = try_join_all((0..members).map(member)).await?;
        let lag = self.0.group(LOG, group).await?.lag_events;
        ensure!(lag == 0, "the group lags by {lag} events after all were acked");
        Ok(digests.into_iter().sum())
    }
}
