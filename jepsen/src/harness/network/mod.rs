//! Where the nodes listen, and the links between them, which can be cut or slowed.
//!
//! A peer connection carries messages one way, so a link is the connections that one node opens to another.
//! Clients reach every node directly, whatever happens to the links.

mod namespaces;
mod proxies;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use quorlog_tests::Port;

use self::namespaces::Namespaces;
pub(super) use self::namespaces::enter_hub;
use self::proxies::Proxies;

/// Messages from the first node to the second.
pub(super) type Link = (usize, usize);

/// What the links are made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum NetworkKind {
    /// TCP proxies on loopback, which need no privilege
    Proxies,
    /// A network namespace for each node, and nftables between them. It needs root
    Namespaces,
}

#[derive(Default)]
struct Conditions {
    cut: Vec<Link>,
    slow: Vec<(Link, Duration)>,
}

/// One node's addresses.
pub(super) struct Addresses {
    /// Where it listens for clients.
    pub client: String,
    /// Where it listens for peers.
    pub peer: String,
    /// Where its peers reach it.
    pub advertised: String,
}

pub(super) struct Network(Links);

enum Links {
    Proxies { proxies: Proxies, client_ports: Vec<Port>, peer_ports: Vec<Port> },
    Namespaces(Namespaces),
}

impl Network {
    pub async fn start(kind: NetworkKind, size: usize) -> Result<Self> {
        Ok(Self(match kind {
            NetworkKind::Proxies => {
                let [client_ports, peer_ports] =
                    [(); 2].map(|()| Vec::from_iter((0..size).map(|_| Port::reserve())));
                let proxies = Proxies::start(peer_ports.iter().map(Port::address).collect()).await?;
                Links::Proxies { proxies, client_ports, peer_ports }
            }
            NetworkKind::Namespaces => Links::Namespaces(Namespaces::start(size)?),
        }))
    }

    pub fn addresses(&self, node: usize) -> Addresses {
        match &self.0 {
            Links::Proxies { proxies, client_ports, peer_ports } => Addresses {
                client: client_ports[node].address(),
                peer: peer_ports[node].address(),
                advertised: proxies.address(node),
            },
            Links::Namespaces(namespaces) => namespaces.addresses(node),
        }
    }

    /// Gives `node` a peer address that no node has had. Its old one leads nowhere from now on.
    pub async fn move_away(&mut self, node: usize) -> Result<()> {
        match &mut self.0 {
            Links::Proxies { proxies, peer_ports, .. } => {
                peer_ports[node] = Port::reserve();
                Ok(proxies.open(node, peer_ports[node].address()).await?)
            }
            Links::Namespaces(namespaces) => namespaces.move_away(node),
        }
    }

    /// `binary serve`, in the place of `node`. The process that this starts becomes the server itself.
    pub fn serve(&self, node: usize, binary: &Path) -> Command {
        let (mut command, flags): (_, &[_]) = match &self.0 {
            Links::Proxies { .. } => (Command::new(binary), &[]),
            // The addresses are not loopback ones, though nothing outside the run can reach them.
            Links::Namespaces(namespaces) => (namespaces.command(node, binary), &["--allow-anonymous"]),
        };
        command.arg("serve").args(flags);
        command
    }

    /// Cuts these links, and mends all others.
    pub fn cut(&mut self, links: Vec<Link>) -> Result<()> {
        self.change(|conditions| conditions.cut = links)
    }

    /// Slows these links, and no others.
    pub fn slow(&mut self, links: Vec<(Link, Duration)>) -> Result<()> {
        self.change(|conditions| conditions.slow = links)
    }

    pub fn heal(&mut self) -> Result<()> {
        self.change(|conditions| *conditions = Conditions::default())
    }

    fn change(&mut self, change: impl FnOnce(&mut Conditions)) -> Result<()> {
        match &mut self.0 {
            Links::Proxies { proxies, .. } => proxies.change(change),
            Links::Namespaces(namespaces) => namespaces.change(change)?,
        }
        Ok(())
    }

    /// How many packets the cuts have dropped. Proxies drop none.
    pub fn dropped_packets(&self) -> Result<Option<u64>> {
        match &self.0 {
            Links::Proxies { .. } => Ok(None),
            Links::Namespaces(_) => namespaces::dropped_packets().map(Some),
        }
    }
}
