//! Turmoil as the scheduler: a host for each machine, and one for the director and the clients.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use turmoil::net::UdpSocket;

use super::PEER_PORT;
use crate::clock::START_MS;
use crate::world::World;
use crate::{director, tier};

/// Hosts take turns of this length. Shorter ones cost CPU in proportion.
const TURN: Duration = Duration::from_millis(5);

/// Datagrams or segments that a socket holds. It is never the limit.
const SOCKET_CAPACITY: usize = 1 << 14;

/// Plays the world's plan to its end.
pub(crate) fn play(world: &Arc<World>) {
    const {
        assert!(
            cfg!(tokio_unstable),
            "without `--cfg tokio_unstable` runs do not repeat, and panics are lost"
        );
    }
    let mut sim = turmoil::Builder::new()
        .rng_seed(world.plan.seed)
        .epoch(UNIX_EPOCH + Duration::from_millis(START_MS as u64))
        .simulation_duration(Duration::MAX)
        .tick_duration(TURN)
        .min_message_latency(Duration::ZERO)
        .max_message_latency(TURN)
        .udp_capacity(SOCKET_CAPACITY)
        .tcp_capacity(SOCKET_CAPACITY)
        .build();
    for machine in &world.machines {
        let (world, index) = (world.clone(), machine.index);
        sim.host(address(index), move || {
            let world = world.clone();
            async move {
                tier::host(world, index).await;
                Ok(())
            }
        });
    }
    let directed = world.clone();
    sim.client(address(world.machines.len()), async move {
        director::direct(&directed).await;
        Ok(())
    });
    sim.run().expect("no host ends with an error");
    world.close();
}

/// The address of a machine, or with the next index that of the clients.
pub(crate) fn address(index: usize) -> IpAddr {
    Ipv4Addr::new(10, 0, 0, index as u8 + 1).into()
}

/// The inverse of [`address`].
pub(crate) fn index_of(address: IpAddr) -> usize {
    let IpAddr::V4(address) = address else { unreachable!("hosts have IPv4 addresses") };
    usize::from(address.octets()[3]) - 1
}

/// The time since the run began.
pub(crate) fn elapsed() -> Duration {
    turmoil::sim_elapsed().unwrap_or_default()
}

pub(crate) async fn sleep_ms(ms: u64) {
    if ms > 0 {
        tokio::time::sleep(Duration::from_millis(ms)).await;
    }
}

/// Starts a task on the present host.
pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(task);
}

/// Starts a task beside the director.
pub(crate) fn spawn_local(task: impl Future<Output = ()> + 'static) {
    tokio::task::spawn_local(task);
}

/// A machine's peer port, in the core tier.
pub(crate) struct Datagrams(UdpSocket);

impl Datagrams {
    pub async fn bind() -> Self {
        Self(UdpSocket::bind((Ipv4Addr::UNSPECIFIED, PEER_PORT)).await.expect("the port is free"))
    }

    pub async fn send(&self, to: usize, bytes: &[u8]) {
        self.0.send_to(bytes, (address(to), PEER_PORT)).await.expect("every machine has a host");
    }

    /// The length of the next datagram, and its sender.
    pub async fn receive(&self, buffer: &mut [u8]) -> (usize, usize) {
        let (length, from) = self.0.recv_from(buffer).await.expect("the socket is open");
        (length, index_of(from.ip()))
    }
}
