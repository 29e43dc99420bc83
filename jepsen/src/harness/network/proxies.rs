//! Links made of a TCP proxy in front of each peer port, which needs no privilege.
//!
//! A peer connection carries messages one way, and each message holds its sender's advertised address. So
//! the first such address in a connection tells whose it is, before one whole message has passed. A cut
//! link holds its bytes, as a network that drops packets does, and what survives arrives late.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use quorlog_tests::Port;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::Conditions;

const CHUNK_BYTES: usize = 16 << 10;
const CHUNKS_IN_FLIGHT: usize = 256;

pub(super) struct Proxies {
    conditions: watch::Sender<Conditions>,
    /// Every address that a node has had, with the node, oldest first.
    advertised: watch::Sender<Vec<(String, usize)>>,
    /// Old ones are kept too, so that nothing else answers there.
    ports: Vec<Port>,
    /// By node. Dropping one ends the proxy and its connections.
    proxies: BTreeMap<usize, JoinSet<()>>,
}

/// The way to one node.
#[derive(Clone)]
struct Proxy {
    node: usize,
    target: String,
    advertised: watch::Receiver<Vec<(String, usize)>>,
    conditions: watch::Receiver<Conditions>,
}

impl Proxies {
    /// Starts a proxy for each of the addresses at which nodes listen for peers.
    pub async fn start(targets: Vec<String>) -> io::Result<Self> {
        let (conditions, advertised, ports, proxies) = Default::default();
        let mut all = Self { conditions, advertised, ports, proxies };
        for (node, target) in targets.into_iter().enumerate() {
            all.open(node, target).await?;
        }
        Ok(all)
    }

    /// Starts a proxy for `node` at a new address, in place of any that it had.
    pub async fn open(&mut self, node: usize, target: String) -> io::Result<()> {
        let port = Port::reserve();
        let listener = TcpListener::bind(port.address()).await?;
        self.advertised.send_modify(|advertised| advertised.push((port.address(), node)));
        self.ports.push(port);
        let proxy = Proxy {
            node,
            target,
            advertised: self.advertised.subscribe(),
            conditions: self.conditions.subscribe(),
        };
        self.proxies.insert(node, JoinSet::from_iter([proxy.serve(listener)]));
        Ok(())
    }

    /// Where the others reach `node`.
    pub fn address(&self, node: usize) -> String {
        let advertised = self.advertised.borrow();
        advertised.iter().rfind(|(_, owner)| *owner == node).expect("each node has a proxy").0.clone()
    }

    pub fn change(&self, change: impl FnOnce(&mut Conditions)) {
        self.conditions.send_modify(change);
    }
}

impl Proxy {
    async fn serve(self, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok((socket, _)) => drop(connections.spawn(self.clone().carry(socket))),
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
            while connections.try_join_next().is_some() {}
        }
    }

    async fn carry(mut self, mut near: TcpStream) -> io::Result<()> {
        let mut far = TcpStream::connect(&self.target).await?;
        near.set_nodelay(true).and_then(|()| far.set_nodelay(true))?;
        let ((mut from_sender, mut to_sender), (mut from_receiver, mut to_receiver)) =
            (near.split(), far.split());
        let (queue, mut queued) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let take = async {
            let (mut opening, mut sender, mut buffer) = (Vec::new(), None, vec![0; CHUNK_BYTES]);
            while let Ok(length @ 1..) = from_sender.read(&mut buffer).await {
                if sender.is_none() && opening.len() < CHUNK_BYTES {
                    opening.extend(&buffer[..length]);
                    sender = first_named(&opening, &self.advertised.borrow());
                }
                let link = sender.map(|sender| (sender, self.node));
                drop(queue.send((link, Instant::now(), buffer[..length].to_vec())).await);
            }
            drop(queue);
            std::future::pending().await
        };
        let give = async {
            while let Some((link, taken, bytes)) = queued.recv().await {
                let is_open = |now: &Conditions| !now.cut.iter().any(|&cut| Some(cut) == link);
                let delay = {
                    let now = self.conditions.wait_for(is_open).await.map_err(io::Error::other)?;
                    now.slow.iter().find(|&&(slow, _)| Some(slow) == link).map(|&(_, delay)| delay)
                };
                if let Some(delay) = delay {
                    sleep_until(taken + delay).await;
                }
                to_receiver.write_all(&bytes).await?;
            }
            Ok(())
        };
        tokio::select! {
            ended = take => ended,
            ended = give => ended,
            ended = tokio::io::copy(&mut from_receiver, &mut to_sender) => ended.map(drop),
        }
    }
}

/// The node whose address comes first in `bytes`.
fn first_named(bytes: &[u8], addresses: &[(String, usize)]) -> Option<usize> {
    let named_at =
        |at: usize| addresses.iter().find(|(address, _)| bytes[at..].starts_with(address.as_bytes()));
    (0..bytes.len()).find_map(named_at).map(|(_, node)| *node)
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_cut_holds_only_its_own_senders_bytes_until_it_is_mended() {
        let receiver = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let network = Proxies::start(vec![receiver.local_addr().unwrap().to_string(); 3]).await.unwrap();
        network.change(|conditions| conditions.cut = vec![(1, 0)]);
        let send = async |sender: usize, mentioned: usize| {
            let mut near = TcpStream::connect(network.address(0)).await.unwrap();
            let message = network.address(sender) + &network.address(mentioned);
            near.write_all(message.as_bytes()).await.unwrap();
            (near, receiver.accept().await.unwrap().0)
        };
        let ((_cut, mut held), (_open, mut passed)) = (send(1, 2).await, send(2, 1).await);
        passed.read_u8().await.unwrap();
        assert!(timeout(Duration::from_millis(100), held.read_u8()).await.is_err());
        network.change(|conditions| conditions.cut.clear());
        held.read_u8().await.unwrap();
    }
}
