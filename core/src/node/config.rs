//! What a node is told when it starts.

use super::Stop;
use crate::codec::Version;
use crate::limits::Limits;
use crate::machine::logs::check_name;
use crate::machine::state::membership::Peer;
use crate::machine::tokens::SecretHash;
use crate::store::ObjectStore;

/// A node's settings.
#[derive(Clone, Debug)]
pub struct Config {
    /// The operator's name for the node.
    pub name: String,
    /// Where peers reach it. Empty for a lone node with no peer port.
    pub peer_address: String,
    /// Where clients reach it.
    pub client_address: String,
    /// How it finds its cluster.
    pub bootstrap: Bootstrap,
    /// Its limits and sizes.
    pub limits: Limits,
    /// Where the cluster keeps its history, if not only on the nodes' disks.
    pub objects: Option<ObjectStore>,
    /// Its time-outs.
    pub timing: Timing,
    /// The token that may do anything. With none, the node lets every caller in until the cluster has a token.
    pub root_token: Option<SecretHash>,
    /// The newest version that it supports. Only a simulation of an older release lowers it.
    pub version: Version,
    /// Names this boot of this machine: uptimes of one boot can be compared, whichever process read them.
    pub boot: u64,
    /// All of its randomness, ids included. It must differ from one start to the next.
    pub seed: u64,
}

/// How a node with an empty data directory finds its cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bootstrap {
    /// It founds a cluster of one.
    Alone,
    /// These names and peer addresses, its own among them, found a cluster if all are blank. Otherwise it joins.
    Peers(Vec<(String, String)>),
    /// It joins the cluster at any of these peer addresses, and never founds one.
    Join(Vec<String>),
}

/// A node's time-outs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// How long a follower waits for its leader before it stands for election, at the least, unless its connection breaks.
    pub election_ms: u64,
    /// How long the leader waits for a node before it ends that node's group members.
    pub silence_ms: u64,
    /// How long a source keeps a checkpoint for a peer that has stopped asking for it.
    pub transfer_idle_ms: u64,
    /// The pause between one step of the background scrub and the next.
    pub scrub_pause_ms: u64,
    /// How long a write to the WAL may take before the disk counts as hung.
    pub stall_ms: u64,
    /// How long a forward step of the calendar must last before log time follows it.
    pub clock_doubt_ms: u64,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            election_ms: 300,
            silence_ms: 3000,
            transfer_idle_ms: 10_000,
            scrub_pause_ms: 10_000,
            stall_ms: 3000,
            clock_doubt_ms: 60_000,
        }
    }
}

impl Timing {
    pub(super) const ELECTION_TICKS: usize = 12;
    pub(super) const HEARTBEAT_TICKS: usize = 2;

    /// The period of Raft's clock, and how late a deadline can be noticed.
    pub fn tick_ms(&self) -> u64 {
        (self.election_ms / Self::ELECTION_TICKS as u64).max(1)
    }

    /// How long to wait for an answer before asking again.
    pub(super) fn retry_ms(&self) -> u64 {
        self.election_ms
    }

    /// The pause between two looks at the object store.
    pub(super) fn probe_pause_ms(&self) -> u64 {
        self.transfer_idle_ms
    }

    /// How long a peer may be silent and still count as reachable. Every node hears from it once in each retry.
    pub(super) fn reachable_ms(&self) -> u64 {
        5 * self.retry_ms()
    }
}

impl Config {
    /// A lone node with default limits.
    pub fn alone(name: &str, seed: u64) -> Self {
        Self {
            name: name.to_owned(),
            peer_address: String::new(),
            client_address: String::new(),
            bootstrap: Bootstrap::Alone,
            limits: Limits::default(),
            objects: None,
            timing: Timing::default(),
            root_token: None,
            version: Version::NEWEST,
            boot: seed,
            seed,
        }
    }

    pub(super) fn check(&self) -> Result<(), Stop> {
        let wrong = |message: String| Err(Stop::Misconfigured(message));
        check_name("node", &self.name).or_else(|refusal| wrong(refusal.message))?;
        if self.bootstrap != Bootstrap::Alone && self.peer_address.is_empty() {
            return wrong("a member of a cluster needs a peer address; give --peer-listen".to_owned());
        }
        if matches!(self.bootstrap, Bootstrap::Join(_)) && self.contacts().is_empty() {
            return wrong("--join needs the peer address of another node".to_owned());
        }
        let Bootstrap::Peers(peers) = &self.bootstrap else { return Ok(()) };
        for (place, (name, address)) in peers.iter().enumerate() {
            if peers[..place].iter().any(|earlier| earlier.0 == *name || earlier.1 == *address) {
                return wrong(format!("--peers repeats the name or the address of {name:?}"));
            }
        }
        if peers.iter().all(|(name, _)| *name != self.name) {
            return wrong(format!("--peers does not list this node, {:?}; check --name", self.name));
        }
        Ok(())
    }

    /// Stops a node that has met a cluster, or an entry, of a `version` that it lacks.
    pub(super) fn check_supports(&self, version: Version) -> Result<(), Stop> {
        if version > self.version {
            Err(Stop::TooOld { cluster: version, node: self.version })
        } else {
            Ok(())
        }
    }

    /// Whether the operator has listed a node of this name at this address.
    pub(super) fn lists(&self, peer: &Peer) -> bool {
        matches!(&self.bootstrap, Bootstrap::Peers(peers) if peers.contains(&(peer.name.clone(), peer.address.clone())))
    }

    /// The peer addresses of the other nodes that the operator named.
    pub(super) fn contacts(&self) -> Vec<&str> {
        match &self.bootstrap {
            Bootstrap::Alone => Vec::new(),
            Bootstrap::Peers(peers) => peers
                .iter()
                .filter(|(name, _)| *name != self.name)
                .map(|(_, address)| address.as_str())
                .collect(),
            Bootstrap::Join(addresses) => {
                addresses.iter().map(String::as_str).filter(|address| *address != self.peer_address).collect()
            }
        }
    }
}
