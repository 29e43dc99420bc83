//! Madsim as the scheduler. It picks the next task at random and has no turns, so it reaches orders that
//! turmoil does not. It also replaces the system's clocks and randomness, and can tell if a run used them.

use std::cell::Cell;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use madsim::net::Endpoint;
use madsim::runtime::Handle;
use madsim::time::Instant;

use super::PEER_PORT;
use crate::world::World;
use crate::{director, tier};

/// Madsim sorts datagrams by tag, and there is one kind.
const TAG: u64 = 0;

thread_local! {
    static START: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Plays the world's plan to its end, in the madsim runtime of the caller.
pub(crate) async fn play(world: &Arc<World>) {
    START.set(Some(Instant::now()));
    for machine in &world.machines {
        let host = Handle::current().create_node().ip(address(machine.index).ip()).build();
        host.spawn(tier::host(world.clone(), machine.index));
    }
    director::direct(world).await;
    world.close();
}

fn address(index: usize) -> SocketAddr {
    (Ipv4Addr::new(10, 0, 0, index as u8 + 1), PEER_PORT).into()
}

/// The time since the run began.
pub(crate) fn elapsed() -> Duration {
    START.get().map(|start| start.elapsed()).unwrap_or_default()
}

pub(crate) async fn sleep_ms(ms: u64) {
    if ms > 0 {
        madsim::time::sleep(Duration::from_millis(ms)).await;
    }
}

/// Starts a task on the present host.
pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    madsim::task::spawn(task);
}

/// Starts a task beside the director.
pub(crate) fn spawn_local(task: impl Future<Output = ()> + 'static) {
    madsim::task::spawn_local(task);
}

/// A machine's peer port.
pub(crate) struct Datagrams(Endpoint);

impl Datagrams {
    pub async fn bind() -> Self {
        Self(Endpoint::bind((Ipv4Addr::UNSPECIFIED, PEER_PORT)).await.expect("the port is free"))
    }

    pub async fn send(&self, to: usize, bytes: &[u8]) {
        self.0.send_to(address(to), TAG, bytes).await.expect("every machine has a host");
    }

    /// The length of the next datagram, and its sender.
    pub async fn receive(&self, buffer: &mut [u8]) -> (usize, usize) {
        let (length, from) = self.0.recv_from(TAG, buffer).await.expect("the socket is open");
        (length, (0..).find(|&index| address(index).ip() == from.ip()).expect("it is from a machine"))
    }
}
