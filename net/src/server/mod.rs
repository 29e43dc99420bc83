//! A whole server: a node, its peer port and its client port.
//!
//! ```text
//! let ports = Ports::bind(&*host, "127.0.0.1:8124", None).await?;
//! Server::start(config, disk, host, ports).await?.run(shutdown).await
//! ```
//!
//! It reaches the outside only through a [`Host`], a disk and tokio's timers, and has no randomness of its
//! own, so the simulator runs it unchanged. Each part imports only those below it:
//!
//! | Part | Does |
//! |---|---|
//! | `doors` | Translate each API to the core's commands and reads |
//! | `call` | Checks a caller's rights. It is the doors' only way to the node. |
//! | `farewell` | Moves clients to other nodes before a stop |
//! | `buses` | Carry commands and queries between clients |
//! | `driver` | Owns the node, and runs it as one task |
//! | `peer` | Carries messages between nodes |
//! | `port` | Serves HTTP |
//! | `account` | Lends memory and descriptors |
//! | [`host`] | Stands for the machine |

mod account;
mod buses;
mod call;
mod doors;
mod driver;
mod farewell;
pub mod host;
mod peer;
mod port;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use quorlog_core::disk::Disk;
use quorlog_core::node::{Config, Node, Status, Stop};
use tokio::runtime;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use doors::{EnsignRevision, Settings};
pub use driver::Handle;
pub use peer::MAX_APPEND_BYTES;
pub use port::CALLS_TARGET;

use buses::SharedBuses;
use call::Local;
use driver::Driver;
use farewell::Farewell;
use host::{Host, Listener};

/// How long a shutdown waits for members of groups to leave, for a new leader, and for the answers to its writes.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// How long it then waits for clients to take their last responses.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// A server's ports. They are taken first, so that a server that cannot have them leaves its disk alone.
pub struct Ports {
    /// For clients.
    pub client: Listener,
    /// For peers. A lone node needs none.
    pub peer: Option<Listener>,
}

/// A port that could not be taken.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen for {callers} on {address}: {cause}")]
pub struct BindError {
    callers: &'static str,
    address: String,
    /// What the system said.
    pub cause: io::Error,
}

impl Ports {
    /// Takes these addresses.
    pub async fn bind(host: &dyn Host, client: &str, peer: Option<&str>) -> Result<Self, BindError> {
        let client = bind(host, "clients", client).await?;
        let Some(peer) = peer else { return Ok(Self { client, peer: None }) };
        Ok(Self { client, peer: Some(bind(host, "peers", peer).await?) })
    }
}

async fn bind(host: &dyn Host, callers: &'static str, address: &str) -> Result<Listener, BindError> {
    host.listen(address).await.map_err(|cause| BindError { callers, address: address.to_owned(), cause })
}

/// A running server. Dropping it is as abrupt as a crash.
pub struct Server {
    handle: Handle,
    buses: SharedBuses,
    farewell: Farewell,
    driver: JoinSet<Stop>,
    client_port: JoinSet<()>,
    closing: CancellationToken,
    /// The peer port, and the links of the buses.
    _peers: JoinSet<()>,
}

impl Server {
    /// Recovers the node from `disk`, and starts to serve.
    pub async fn start(
        config: Config,
        disk: Arc<dyn Disk>,
        host: Arc<dyn Host>,
        ports: Ports,
    ) -> Result<Self, Stop> {
        Self::start_with(config, Settings::default(), disk, host, ports).await
    }

    /// As [`Server::start`], with these settings for the doors.
    pub async fn start_with(
        config: Config,
        settings: Settings,
        disk: Arc<dyn Disk>,
        host: Arc<dyn Host>,
        ports: Ports,
    ) -> Result<Self, Stop> {
        let (nodes_config, now) = (config.clone(), host.now());
        let node = host.blocking(move || Node::open(nodes_config, disk, now)).await?;
        // A lone node has no heartbeat to keep, and answers sooner on its callers' thread.
        let runtime = if ports.peer.is_some() { host.node_runtime() } else { runtime::Handle::current() };
        let (node, handle) = Driver::new(node, config, host);
        let (mut driver, mut client_port, mut peers) = (JoinSet::new(), JoinSet::new(), JoinSet::new());
        let closing = CancellationToken::new();

        driver.spawn_on(node.run(), &runtime);
        let (buses, farewell) = (SharedBuses::new(handle.clone()), Farewell::default());
        peers.spawn(buses.clone().run());
        let local = Local::new(handle.clone(), buses.clone(), farewell.clone());
        client_port.spawn(doors::serve(ports.client, local, settings, closing.clone()));
        if let Some(listener) = ports.peer {
            let mut port = peer::port(handle.clone(), handle.host().clone(), handle.account().clone());
            port.routes = port.routes.merge(buses::routes(buses.clone()));
            peers.spawn_on(port.serve(listener, closing.clone()), &runtime);
        }
        Ok(Self { handle, buses, farewell, driver, client_port, closing, _peers: peers })
    }

    /// A way to the node that passes no door.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Serves until the node stops, or until `shutdown` and the graceful end that follows it.
    pub async fn run(mut self, shutdown: impl Future<Output = ()>) -> Result<(), Stop> {
        let drained = async {
            shutdown.await;
            self.farewell.bid(&self.handle, &self.buses).await;
            let ending = async {
                self.farewell.end_streams(&self.handle).await;
                drain(&self.handle).await;
            };
            if timeout(DRAIN_TIMEOUT, ending).await.is_err() {
                tracing::warn!(
                    "stopping before leadership was handed over or before every write was answered, as the last \
                     node of a cluster must; every acknowledged write is safe"
                );
            }
        };
        let result = tokio::select! {
            biased;
            Some(ended) = self.driver.join_next() => match ended {
                Ok(stop) => Err(stop),
                Err(error) => error.try_into_panic().map_or(Ok(()), |panic| std::panic::resume_unwind(panic)),
            },
            () = drained => Ok(()),
        };
        self.driver.shutdown().await;
        self.closing.cancel();
        if timeout(CLOSE_TIMEOUT, self.client_port.join_next()).await.is_err() {
            tracing::debug!("cutting the connections of clients that are still busy");
        }
        result
    }
}

/// Waits until the node's writes are answered and its spent files gone, and until another leads if this one did.
async fn drain(handle: &Handle) {
    let must_hand_over = handle.status().await.is_ok_and(|status| leads_others(&status));
    handle.drain();
    while let Ok(status) = handle.status().await {
        let succeeded = status.leader.is_some_and(|leader| leader != status.id);
        if (succeeded || !must_hand_over) && !handle.has_unanswered_writes() && !status.is_tidying {
            return;
        }
        sleep(DRAIN_CHECK_INTERVAL).await;
    }
    // The node has stopped by itself, and its reason is on its way.
    std::future::pending().await
}

fn leads_others(status: &Status) -> bool {
    let mut members = status.membership.iter().flat_map(|membership| &membership.members);
    status.leader == Some(status.id)
        && members.any(|member| member.role.votes() && member.peer.id != status.id)
}
