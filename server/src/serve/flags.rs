//! The flags of `serve`, and the node's configuration that they make.
//!
//! A flag that is added here is also a variable and a key of the file, with no other change.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use quorlog_core::Version;
use quorlog_core::limits::Limits;
use quorlog_core::node::{Bootstrap, Config, Timing};
use quorlog_core::objects::ObjectStore;
use quorlog_core::tokens::SecretHash;
use quorlog_net::server::{EnsignRevision, MAX_APPEND_BYTES, Ports, Settings};

use super::logging::LogFormat;
use super::security::SecurityFlags;
use super::values::{GIB, KIB, MIB, Size, address, count, duration, name, origin, peer, size};
use crate::place::{Bucket, Url};

/// The name of a lone node that is given none.
const DEFAULT_NAME: &str = "n1";

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub(super) struct Flags {
    /// A TOML file whose keys are these flags. A flag wins over its variable, and that over the file
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where the node keeps everything. It is created if it is missing
    #[arg(long, value_name = "DIR", default_value = "quorlog-data")]
    pub data_dir: PathBuf,
    /// The address for clients
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8124", value_parser = address)]
    pub listen: String,
    /// Where clients are told to reach this node [default: --listen]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    advertise: Option<String>,
    /// The form of log lines, which go to stderr
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// The least that is logged: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
    /// Threads for the node and its connections. The disk has others [default: the cores less one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// The pause between one step of the background scrub and the next
    #[arg(long, value_name = "TIME", value_parser = duration)]
    #[arg(default_value_t = Duration::from_millis(Timing::default().scrub_pause_ms).into())]
    scrub_pause: humantime::Duration,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    pub security: SecurityFlags,
    #[command(flatten)]
    objects: ObjectFlags,
    #[command(flatten)]
    doors: DoorFlags,
    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Object store")]
struct ObjectFlags {
    /// Keep the history in s3://BUCKET/PREFIX, gs://... or az://... Give every node the same
    #[arg(long, value_name = "URL")]
    object_store: Option<Url>,
    /// The events that stay on this node's disk once the object store has them [default: 16GiB]
    #[arg(long, value_name = "SIZE", value_parser = size(0..=usize::MAX))]
    local_bytes: Option<Size>,
}

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Doors")]
struct DoorFlags {
    /// The revision of Ensign's API that its clients speak: latest or 2023-05
    #[arg(long, value_name = "REVISION", default_value = "latest")]
    ensign_revision: EnsignRevision,
    /// Let the pages of these sites call the HTTP API from a browser, such as https://shop.example
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',', value_parser = origin)]
    allow_origin: Vec<String>,
}

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Cluster")]
struct ClusterFlags {
    /// This node's name [default for a lone node: n1]
    #[arg(long, value_parser = name)]
    name: Option<String>,
    /// The address for other nodes [default: this node's in --peers]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    peer_listen: Option<String>,
    /// Where other nodes reach this one [default: this node's in --peers, or --peer-listen]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    peer_advertise: Option<String>,
    /// The nodes that found the cluster, this one among them, with commas between
    #[arg(long, value_name = "NAME=HOST:PORT", value_delimiter = ',', value_parser = peer)]
    peers: Vec<(String, String)>,
    /// Join the cluster at any of these peer addresses
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = address)]
    join: Vec<String>,
    /// The least that a follower waits for its leader before it stands for election, or a third of that once their connection has broken
    #[arg(long, value_name = "MS", value_parser = count(24..=60_000))]
    #[arg(default_value_t = Timing::default().election_ms as u32)]
    election_ms: u32,
}

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Limits")]
struct LimitFlags {
    /// The largest event. Stock clients cannot read one above the default
    #[arg(long, value_name = "SIZE", value_parser = size(128..=MAX_APPEND_BYTES))]
    #[arg(default_value_t = Size(Limits::default().event_bytes))]
    max_event_bytes: Size,
    /// The largest append
    #[arg(long, value_name = "SIZE", value_parser = size(128..=MAX_APPEND_BYTES))]
    #[arg(default_value_t = Size(Limits::default().append_bytes))]
    max_append_bytes: Size,
    /// The most tags on an event
    #[arg(long, value_name = "N", value_parser = count(1..=65_536))]
    #[arg(default_value_t = Limits::default().tags_per_event as u32)]
    max_tags: u32,
    /// The most criteria in a query
    #[arg(long, value_name = "N", value_parser = count(1..=65_536))]
    #[arg(default_value_t = Limits::default().criteria_per_query as u32)]
    max_criteria: u32,
    /// The longest key of a snapshot
    #[arg(long, value_name = "SIZE", value_parser = size(1..=64 << 10))]
    #[arg(default_value_t = Size(Limits::default().snapshot_key_bytes))]
    max_snapshot_key_bytes: Size,
    /// The most logs in the cluster
    #[arg(long, value_name = "N", value_parser = count(1..=u32::MAX))]
    #[arg(default_value_t = Limits::default().logs as u32)]
    max_logs: u32,
    /// The most lanes in a group
    #[arg(long, value_name = "N", value_parser = count(1..=65_536))]
    #[arg(default_value_t = Limits::default().lanes_per_group)]
    max_lanes: u32,
    /// The requests that the node holds before it slows its clients
    #[arg(long, value_name = "SIZE", value_parser = size(KIB..=64 * GIB))]
    #[arg(default_value_t = Size(Limits::default().in_flight_bytes))]
    max_in_flight_bytes: Size,
    /// The memory for events that are read ahead, and for responses that wait for their clients
    #[arg(long, value_name = "SIZE", value_parser = size(MIB..=64 * GIB))]
    #[arg(default_value_t = Size(Limits::default().response_bytes))]
    max_response_bytes: Size,
    /// The memory for clients' connections and their calls. Each 32KiB of it allows one connection
    #[arg(long, value_name = "SIZE", value_parser = size(4 * MIB..=64 * GIB))]
    #[arg(default_value_t = Size(Limits::default().connection_bytes))]
    max_connection_bytes: Size,
    /// The answers that a new session keeps for retries
    #[arg(long, value_name = "N", value_parser = count(1..=1 << 20))]
    #[arg(default_value_t = Limits::default().session_results)]
    session_results: u32,
    /// How long a new session, key or series lives unused
    #[arg(long, value_name = "TIME", value_parser = duration)]
    #[arg(default_value_t = Duration::from_millis(Limits::default().session_idle_ms).into())]
    session_idle: humantime::Duration,
    /// The changes held in memory before a checkpoint. Twice this can be held while one is written
    #[arg(long, value_name = "SIZE", value_parser = size(4 * KIB..=4 * GIB))]
    #[arg(default_value_t = Size(Limits::default().checkpoint_bytes))]
    checkpoint_bytes: Size,
    /// The size of a WAL file
    #[arg(long, value_name = "SIZE", value_parser = size(8 * KIB..=GIB))]
    #[arg(default_value_t = Size(Limits::default().wal_file_bytes))]
    wal_file_bytes: Size,
    /// The WAL kept behind the last checkpoint, so that a peer's short absence needs no transfer
    #[arg(long, value_name = "SIZE", value_parser = size(0..=1024 * GIB))]
    #[arg(default_value_t = Size(Limits::default().wal_retained_bytes))]
    wal_retained_bytes: Size,
    /// The size at which a segment is closed
    #[arg(long, value_name = "SIZE", value_parser = size(2 * KIB..=1024 * MIB))]
    #[arg(default_value_t = Size(Limits::default().segment_bytes))]
    segment_bytes: Size,
    /// The memory for blocks of the index and of state, at least 4 KiB
    #[arg(long, value_name = "SIZE", value_parser = size(4 * KIB..=1024 * GIB))]
    #[arg(default_value_t = Size(Limits::default().cache_bytes))]
    cache_bytes: Size,
}

impl Flags {
    /// Checks the flags against each other. clap cannot, as some of them may be in the file.
    pub fn check(&self) -> Result<(), String> {
        let ClusterFlags { name, peer_advertise, peers, join, .. } = &self.cluster;
        let names: BTreeSet<_> = peers.iter().map(|(name, _)| name).collect();
        let addresses: BTreeSet<_> = peers.iter().map(|(_, address)| address).collect();
        let advertised = peer_advertise.as_deref().or(self.listed_address()).or(self.peer_listen());

        let problem = if !peers.is_empty() && !join.is_empty() {
            "--peers founds a cluster and --join enters one; give only one of them".into()
        } else if name.is_none() && !(peers.is_empty() && join.is_empty()) {
            "a member of a cluster needs a --name".into()
        } else if names.len() < peers.len() || addresses.len() < peers.len() {
            "--peers has a name or an address twice".into()
        } else if !peers.is_empty() && self.listed_address().is_none() {
            format!("--peers must list this node, {:?}, as well", self.name())
        } else if self.peer_listen().is_none() && (!join.is_empty() || peer_advertise.is_some()) {
            "--join and --peer-advertise need --peer-listen".into()
        } else if self.objects.local_bytes.is_some() && self.objects.object_store.is_none() {
            "--local-bytes needs --object-store; to delete old events instead, use `quorlog log retain`"
                .into()
        } else if let Some(address) = advertised.filter(|address| is_wildcard(address)) {
            format!(
                "other nodes cannot reach this one at {address}; give --peer-advertise an address that they can"
            )
        } else {
            return self.security.check();
        };
        Err(problem)
    }

    fn name(&self) -> &str {
        self.cluster.name.as_deref().unwrap_or(DEFAULT_NAME)
    }

    /// This node's address in `--peers`.
    fn listed_address(&self) -> Option<&str> {
        self.cluster.peers.iter().find(|(name, _)| name == self.name()).map(|(_, address)| address.as_str())
    }

    pub fn peer_listen(&self) -> Option<&str> {
        self.cluster.peer_listen.as_deref().or(self.listed_address())
    }

    /// It makes no request, so a node starts while its store is down.
    pub fn object_store(&self) -> anyhow::Result<Option<ObjectStore>> {
        let bucket = self.objects.object_store.as_ref().map(Bucket::open_for_node).transpose()?;
        Ok(bucket.map(|bucket| ObjectStore::new(Arc::new(bucket), &self.limits())))
    }

    /// The configuration of a node that listens on `ports`.
    pub fn config(
        &self,
        ports: &Ports,
        seed: u64,
        root_token: Option<SecretHash>,
        objects: Option<ObjectStore>,
    ) -> Config {
        let ClusterFlags { peer_advertise, peers, join, election_ms, .. } = &self.cluster;
        let bound = ports.peer.as_ref().map(|port| port.address.as_str());
        let peer_address = peer_advertise.as_deref().or(self.listed_address()).or(bound).unwrap_or_default();
        let client_address = match &self.advertise {
            Some(address) => address.clone(),
            None => reachable(&ports.client.address, peer_address),
        };
        let bootstrap = match (peers.is_empty(), join.is_empty()) {
            (false, _) => Bootstrap::Peers(peers.clone()),
            (true, false) => Bootstrap::Join(join.clone()),
            (true, true) => Bootstrap::Alone,
        };
        Config {
            name: self.name().to_owned(),
            peer_address: peer_address.to_owned(),
            client_address,
            bootstrap,
            boot: super::host::boot_id().unwrap_or(seed),
            limits: self.limits(),
            objects,
            timing: Timing {
                election_ms: u64::from(*election_ms),
                scrub_pause_ms: self.scrub_pause.as_millis().try_into().unwrap_or(u64::MAX),
                ..Timing::default()
            },
            root_token,
            version: Version::NEWEST,
            seed,
        }
    }

    pub fn doors(&self) -> Settings {
        Settings {
            ensign_revision: self.doors.ensign_revision,
            tls: self.security.tls_cert.is_some(),
            allowed_origins: self.doors.allow_origin.clone(),
        }
    }

    pub fn limits(&self) -> Limits {
        let (flags, usual) = (&self.limits, Limits::default());
        Limits {
            event_bytes: flags.max_event_bytes.0,
            append_bytes: flags.max_append_bytes.0,
            tags_per_event: flags.max_tags as usize,
            criteria_per_query: flags.max_criteria as usize,
            snapshot_key_bytes: flags.max_snapshot_key_bytes.0,
            logs: flags.max_logs.into(),
            lanes_per_group: flags.max_lanes,
            in_flight_bytes: flags.max_in_flight_bytes.0,
            response_bytes: flags.max_response_bytes.0,
            connection_bytes: flags.max_connection_bytes.0,
            session_results: flags.session_results,
            session_idle_ms: flags.session_idle.as_millis().try_into().unwrap_or(u64::MAX),
            checkpoint_bytes: flags.checkpoint_bytes.0,
            wal_file_bytes: flags.wal_file_bytes.0,
            wal_retained_bytes: flags.wal_retained_bytes.0,
            segment_bytes: flags.segment_bytes.0,
            cache_bytes: flags.cache_bytes.0,
            local_bytes: self.objects.local_bytes.map_or(usual.local_bytes, |size| size.0 as u64),
            object_bytes: usual.object_bytes.min(flags.segment_bytes.0),
            ..usual
        }
    }
}

fn is_wildcard(address: &str) -> bool {
    address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_unspecified())
}

/// A port on every interface is likely to be reached at the host by which peers know the node.
fn reachable(bound: &str, peer_address: &str) -> String {
    match (bound.rsplit_once(':'), peer_address.rsplit_once(':')) {
        (Some((_, port)), Some((host, _))) if is_wildcard(bound) => format!("{host}:{port}"),
        _ => bound.to_owned(),
    }
}
