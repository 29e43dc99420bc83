//! One face for every system's client, so that one load generator drives them all.
//!
//! Each client turns the same [`Event`] into its own type inside the timed call. A system has only the calls that
//! its rows need.

mod axon;
mod etcd;
mod ingest;
mod kafka;
mod nats;
mod quorlog;
mod tephra;
mod umadb;

use anyhow::bail;
use tonic::transport::{Channel, Endpoint};

use self::axon::Axon;
use self::etcd::Etcd;
use self::ingest::{AGENT_LOG, Agent, Danube, EDGE_LOG};
use self::kafka::Kafka;
use self::nats::Nats;
use self::quorlog::Quorlog;
use self::tephra::Tephra;
use self::umadb::UmaDb;
use crate::load::{Digest, Event, Student};
use crate::servers::System;

/// The most events that a group may have been sent and not have acked.
const UNACKED_EVENTS: u32 = 4096;

/// How many logs [`System::QuorlogSpread`] writes to.
pub const SPREAD_LOGS: u64 = 10_000;

/// Is shown each payload that a consumer gets.
pub type Seen<'a> = &'a dyn Fn(&[u8]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guard {
    None,
    /// Refused if the first event's student occurs anywhere in the log.
    NewStudent,
}

/// What an ack covers.
#[derive(Clone, Copy)]
pub enum Acks {
    /// One event: a shared group, or NATS's explicit acks.
    Each,
    /// All events so far: an ordered group of one lane, or NATS's policy "all".
    Cumulative,
}

pub enum Client {
    Quorlog(Quorlog),
    /// Appends go through the door, and checks through the native API.
    Axon(Axon, Quorlog),
    Agent(Agent, Quorlog),
    Danube(Danube, Quorlog),
    Kafka(Box<Kafka>),
    Tephra(Tephra),
    UmaDb(Box<UmaDb>),
    Etcd(Etcd),
    Nats(Box<Nats>),
}

impl Client {
    /// Connects to the first of `addresses`.
    pub async fn connect(system: System, addresses: Vec<String>) -> anyhow::Result<Self> {
        let first = &addresses[0];
        Ok(match system {
            System::Quorlog => Self::Quorlog(Quorlog::new(addresses)?),
            System::QuorlogAxon => Self::Axon(Axon::new(channel(first).await?), Quorlog::new(addresses)?),
            System::QuorlogSpread => Self::Quorlog(Quorlog::of_logs(
                addresses,
                (0..SPREAD_LOGS).map(|log| format!("log-{log}")).collect(),
            )?),
            System::QuorlogAgent => Self::Agent(
                Agent::new(channel(first).await?),
                Quorlog::of_logs(addresses, vec![AGENT_LOG.into()])?,
            ),
            System::QuorlogDanube => Self::Danube(
                Danube::new(channel(first).await?),
                Quorlog::of_logs(addresses, vec![EDGE_LOG.into()])?,
            ),
            System::Kafka => Self::Kafka(Box::new(Kafka::connect(first).await?)),
            System::Tephra => Self::Tephra(Tephra::connect(first).await?),
            System::UmaDb | System::UmaDbCached => Self::UmaDb(Box::new(UmaDb::connect(first).await?)),
            System::Etcd => Self::Etcd(Etcd::new(channel(first).await?)),
            System::Nats | System::NatsSynced => Self::Nats(Box::new(Nats::connect(first).await?)),
        })
    }

    pub async fn check_ready(&self) -> anyhow::Result<()> {
        match self {
            Self::Quorlog(client)
            | Self::Axon(_, client)
            | Self::Agent(_, client)
            | Self::Danube(_, client) => client.check_ready().await?,
            Self::Nats(client) => client.create_stream().await?,
            Self::Tephra(_) | Self::UmaDb(_) | Self::Etcd(_) | Self::Kafka(_) => {}
        }
        self.head().await.map(drop)
    }

    pub async fn leads(&self) -> anyhow::Result<bool> {
        match self {
            Self::Quorlog(client) => client.leads().await,
            Self::Etcd(client) => client.leads().await,
            Self::Nats(client) => client.leads().await,
            Self::Kafka(_) => Ok(true),
            _ => bail!("this system has no leader"),
        }
    }

    pub async fn term(&self) -> anyhow::Result<u64> {
        match self {
            Self::Quorlog(client) => client.term().await,
            _ => bail!("only quorlog's term is watched"),
        }
    }

    pub async fn append(&self, events: Vec<Event>, guard: Guard) -> anyhow::Result<()> {
        match self {
            Self::Quorlog(client) => client.append(events, guard).await,
            Self::Axon(client, _) => client.append(events, guard).await,
            Self::Agent(client, _) => client.append(events).await,
            Self::Danube(client, _) => client.append(events).await,
            Self::Kafka(client) => client.append(events).await,
            Self::Tephra(client) => client.append(events, guard).await,
            Self::UmaDb(client) => client.append(events, guard).await,
            Self::Etcd(client) => client.append(events, guard).await,
            Self::Nats(client) => client.append(events, guard).await,
        }
    }

    /// A mark that divides the events so far from later ones. In all but etcd it is their number.
    pub async fn head(&self) -> anyhow::Result<u64> {
        match self {
            Self::Quorlog(client)
            | Self::Axon(_, client)
            | Self::Agent(_, client)
            | Self::Danube(_, client) => client.head().await,
            Self::Kafka(client) => client.head().await,
            Self::Tephra(client) => client.head().await,
            Self::UmaDb(client) => client.head().await,
            Self::Etcd(client) => client.head().await,
            Self::Nats(client) => client.head().await,
        }
    }

    /// Reads every event that was stored after [`Client::head`] gave `head`.
    pub async fn read_since(&self, head: u64) -> anyhow::Result<Digest> {
        match self {
            Self::Quorlog(client)
            | Self::Axon(_, client)
            | Self::Agent(_, client)
            | Self::Danube(_, client) => client.read_since(head).await,
            Self::Kafka(client) => client.read_since(head).await,
            Self::Tephra(client) => client.read_since(head).await,
            Self::UmaDb(client) => client.read_since(head).await,
            Self::Etcd(client) => client.read_since(head).await,
            Self::Nats(client) => client.read_since(head).await,
        }
    }

    /// Reads a student's events, and counts them.
    pub async fn read_student(&self, student: Student) -> anyhow::Result<usize> {
        match self {
            Self::Quorlog(client) | Self::Axon(_, client) => client.read_student(student).await,
            Self::Tephra(client) => client.read_student(student).await,
            Self::UmaDb(client) => client.read_student(student).await,
            Self::Etcd(client) => client.read_student(student).await,
            _ => bail!("this system has no tags"),
        }
    }

    /// Creates a replicated group at the start of the log. Returns the name of the node that leads it.
    pub async fn create_group(&self, group: &str, acks: Acks) -> anyhow::Result<String> {
        match self {
            Self::Quorlog(client) => client.create_group(group, acks).await,
            Self::Nats(client) => client.create_group(group, acks).await,
            _ => bail!("this system has no groups"),
        }
    }

    /// Takes and acks all `events` of the log, and waits until the group has recorded that.
    pub async fn consume(
        &self,
        group: &str,
        acks: Acks,
        events: u64,
        seen: Seen<'_>,
    ) -> anyhow::Result<Digest> {
        match self {
            Self::Quorlog(client) => client.consume(group, acks, events, seen).await,
            Self::Nats(client) => client.consume(group, acks, events, seen).await,
            _ => bail!("this system has no groups"),
        }
    }
}

/// A connection with the windows that UmaDB's client asks for, so that all gRPC calls travel alike.
async fn channel(address: &str) -> anyhow::Result<Channel> {
    let endpoint = Endpoint::from_shared(format!("http://{address}"))?;
    Ok(endpoint.initial_stream_window_size(4 << 20).initial_connection_window_size(8 << 20).connect().await?)
}
