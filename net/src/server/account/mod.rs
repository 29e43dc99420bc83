//! The one account of a node's memory and descriptors.
//!
//! The store's caches and the WAL's queue have fixed sizes. All that callers can make a node hold is lent from the
//! shares below, before it is allocated. `docs/operations.md` has the whole table.
//!
//! | Share | Holds | Size |
//! |---|---|---|
//! | `arriving` | Messages as they come in | 1/4 of `in_flight_bytes` |
//! | `inflating` | What compressed ones unpack to | 1/8 |
//! | `decoded` | Decoded messages, until their door is done with them | 3/8 |
//! | `writing` | Commands, until the node answers | 1/4 |
//! | `responses` | Pages that are read ahead, and responses that wait for their client | `response_bytes` |
//! | `from_peers` | Peers' messages, until the node has them | Fixed |
//! | `clients`, `peers` | Connections, open calls, and the bytes in HTTP/2's buffers | `connection_bytes`; fixed |
//!
//! A request takes the first four in that order, and may hold one while it waits for a later one. So they are
//! separate: no two requests wait for each other.
//!
//! A [`Share`] makes callers wait, and takes room back from a call whose client has stalled. What HTTP/2 has
//! buffered cannot wait and cannot be taken back, so [`Connections`] only counts it, and the port closes the
//! connection that holds the most.

mod borrower;
mod connections;
mod offload;
mod share;

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use quorlog_core::limits::Limits;
use quorlog_core::model::Event;

pub(crate) use borrower::{Borrower, Owner};
pub(crate) use connections::{Charge, Connection, Connections};
pub(crate) use offload::{Heavy, Offloaded, detached, offloaded};
pub use share::Room;
pub(crate) use share::Share;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// An open connection, with its buffers.
const CONNECTION_BYTES: usize = 16 * KIB;
/// An open call, apart from its headers.
pub(crate) const CALL_BYTES: usize = 8 * KIB;
/// A message or a page up to this size needs no room: it counts as part of its call.
pub(crate) const FREE_BYTES: usize = 8 * KIB;
/// Work on more than this would keep a thread of the runtime for milliseconds, so it moves to another.
pub(crate) const HEAVY_BYTES: usize = MIB;

/// The first node of a `BTreeMap` of strings, and each entry's part of the later ones.
pub(crate) const MAP_BYTES: usize = 448;
pub(crate) const MAP_ENTRY_BYTES: usize = 96;

const PEER_MESSAGE_BYTES: usize = 16 * MIB;
/// Far more than the windows of a cluster's links come to.
const PEER_CONNECTION_BYTES: usize = 64 * MIB;

/// What one node may lend.
pub struct Account {
    pub(crate) arriving: Arc<Share>,
    pub(crate) inflating: Arc<Share>,
    pub(crate) decoded: Arc<Share>,
    pub(crate) writing: Arc<Share>,
    pub(crate) responses: Arc<Share>,
    pub(crate) from_peers: Arc<Share>,
    pub(crate) clients: Arc<Connections>,
    pub(crate) peers: Arc<Connections>,
}

impl Account {
    /// The account of a process that may have this many `descriptors` open.
    pub(crate) fn new(limits: &Limits, descriptors: usize) -> Self {
        let eighth = limits.in_flight_bytes / 8;
        let (most_clients, most_peers) = sockets(descriptors);
        // Half of the share is left for the connections' calls.
        let most_clients = most_clients.min(limits.connection_bytes / (2 * CONNECTION_BYTES));
        Self {
            arriving: Share::new(2 * eighth),
            inflating: Share::new(eighth),
            decoded: Share::new(3 * eighth),
            writing: Share::new(2 * eighth),
            responses: Share::among_connections(limits.response_bytes.max(8 * limits.event_bytes)),
            from_peers: Share::new(PEER_MESSAGE_BYTES),
            clients: Connections::new(limits.connection_bytes, most_clients.max(1)),
            peers: Connections::new(PEER_CONNECTION_BYTES, most_peers),
        }
    }

    fn shares(&self) -> [(&'static str, &Share); 6] {
        [
            ("arriving", &self.arriving),
            ("inflating", &self.inflating),
            ("decoded", &self.decoded),
            ("writing", &self.writing),
            ("responses", &self.responses),
            ("from_peers", &self.from_peers),
        ]
    }

    /// The name of each share that requests and responses borrow from, what it has lent, and its size.
    pub fn loans(&self) -> impl Iterator<Item = (&'static str, usize, usize)> {
        self.shares().into_iter().map(|(name, share)| (name, share.lent_bytes(), share.bytes))
    }

    /// Adds the account, as it is now, to a page of metrics.
    pub fn register(&self, registry: &mut Registry) {
        type Gauges = Family<[(&'static str, &'static str); 1], Gauge>;
        let [used, sizes, open, most] = <[Gauges; 4]>::default();
        let ended = Family::<[(&str, &str); 1], Counter>::default();
        let set = |gauges: &Gauges, label, value: usize| gauges.get_or_create(&[label]).set(value as i64);
        for (name, share) in self.shares() {
            set(&used, ("share", name), share.lent_bytes());
            set(&sizes, ("share", name), share.bytes);
            ended.get_or_create(&[("share", name)]).inc_by(share.evictions.get());
        }
        for (port, name, connections) in
            [("client", "client_connections", &self.clients), ("peer", "peer_connections", &self.peers)]
        {
            set(&used, ("share", name), connections.used_bytes());
            set(&sizes, ("share", name), connections.bytes);
            ended.get_or_create(&[("share", name)]).inc_by(connections.evictions.get());
            set(&open, ("port", port), connections.count());
            set(&most, ("port", port), connections.most);
        }
        registry.register("memory_used_bytes", "What is lent from a share of memory", used);
        registry.register("memory_share_bytes", "The size of a share", sizes);
        registry.register("evictions", "Calls and connections that were ended for want of room", ended);
        registry.register("connections", "Open connections", open);
        registry.register("connections_limit", "The most connections that a port keeps", most);
    }
}

/// How many connections the client port and the peer port may have.
///
/// The disk's cache of open files has a quarter of the descriptors, up to 4,096. The spare ones are for links to
/// peers, files that are in use outside that cache, the listeners and the runtime.
fn sockets(descriptors: usize) -> (usize, usize) {
    let files = (descriptors / 4).clamp(8, 4096);
    let (peers, spare) = ((descriptors / 16).clamp(24, 128), (descriptors / 8).clamp(48, 256));
    (descriptors.saturating_sub(files + peers + spare), peers)
}

/// The memory that an event takes, or its message in any door if that is more.
pub(crate) fn event_bytes(event: &Event) -> usize {
    let map = if event.metadata.is_empty() { 0 } else { MAP_BYTES + event.metadata.len() * MAP_ENTRY_BYTES };
    // An event's size includes 64 bytes of framing, which the struct more than covers.
    size_of::<Event>() + event.size_bytes() - 64 + size_of_val(&event.tags[..]) + map
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_get_only_the_descriptors_that_files_and_peers_leave() {
        assert_eq!([256, 1024, 65_536].map(sockets), [(120, 24), (576, 64), (61_056, 128)]);
        let most = |descriptors| Account::new(&Limits::default(), descriptors).clients.most;
        assert_eq!([32, 1024, usize::MAX].map(most), [1, 576, 1536]);
    }
}
