//! The systems, and the command that starts a node of each. All run with their default settings.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;

/// A server, and the way that it is reached.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum System {
    Quorlog,
    QuorlogAxon,
    Tephra,
    UmaDb,
    UmaDbCached,
    Etcd,
    Nats,
}

impl System {
    /// Systems that differ only in a door or a cache share their files.
    pub fn for_preload(self) -> Self {
        match self {
            Self::QuorlogAxon => Self::Quorlog,
            Self::UmaDb => Self::UmaDbCached,
            other => other,
        }
    }
}

impl fmt::Display for System {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Quorlog => "quorlog",
            Self::QuorlogAxon => "quorlog's Axon door",
            Self::Tephra => "Tephra",
            Self::UmaDb => "UmaDB",
            Self::UmaDbCached => "UmaDB with its cache",
            Self::Etcd => "etcd",
            Self::Nats => "NATS",
        })
    }
}

/// What a node is called, and where it listens.
pub(super) struct Member {
    pub(super) name: String,
    pub(super) address: String,
    pub(super) peer_address: String,
}

#[derive(Clone)]
pub struct Programs {
    quorlog: PathBuf,
    peers: PathBuf,
}

impl Programs {
    pub fn find(quorlog: &Path, peers: &Path, scratch: &Path) -> anyhow::Result<Self> {
        // A copy, so that a build during the run does not change what is measured.
        let copy = scratch.join("quorlog");
        fs::copy(quorlog, &copy)
            .with_context(|| format!("cannot read {}; check QUORLOG_TEST_BINARY", quorlog.display()))?;
        Ok(Self { quorlog: copy, peers: peers.join("bin") })
    }

    pub(super) fn command(
        &self,
        system: System,
        members: &[Member],
        index: usize,
        data_dir: &Path,
    ) -> anyhow::Result<Command> {
        let Member { name, address, peer_address } = &members[index];
        let list = |entry: fn(&Member) -> String| members.iter().map(entry).collect::<Vec<_>>().join(",");
        let program = match system {
            System::Quorlog | System::QuorlogAxon => self.quorlog.clone(),
            System::Tephra => self.peers.join("tephra-server"),
            System::UmaDb | System::UmaDbCached => self.peers.join("umadb"),
            System::Etcd => self.peers.join("etcd"),
            System::Nats => self.peers.join("nats-server"),
        };
        let mut command = Command::new(&program);
        // Most of them take settings from the environment.
        command.env_clear();
        match system {
            System::Quorlog | System::QuorlogAxon => {
                command.args(["serve", "--name", name, "--listen", address, "--data-dir"]).arg(data_dir);
                if members.len() > 1 {
                    let peers = list(|member| format!("{}={}", member.name, member.peer_address));
                    command.args(["--peer-listen", peer_address, "--peers", &peers]);
                }
            }
            System::Tephra => {
                command.args(["--bind", address, "--data-dir"]).arg(data_dir);
            }
            System::UmaDb | System::UmaDbCached => {
                // The program is a Python script in `bin`, and its package lies beside that folder.
                command.env("PYTHONPATH", program.canonicalize()?.with_file_name(".."));
                command.args(["--listen", address, "--db-path"]).arg(data_dir.join("uma.db"));
                if system == System::UmaDbCached {
                    command.args(["--page-cache-max-mb", "1024"]);
                }
            }
            System::Etcd => {
                let (url, peer_url) = (format!("http://{address}"), format!("http://{peer_address}"));
                let peers = list(|member| format!("{}=http://{}", member.name, member.peer_address));
                command.args(["--name", name, "--initial-cluster", &peers, "--data-dir"]).arg(data_dir);
                command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
                command.args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url]);
            }
            System::Nats => {
                let (host, port) = address.split_once(':').expect("an address has a port");
                let routes = list(|member| format!("nats://{}", member.peer_address));
                command.args(["--name", name, "--addr", host, "--port", port, "--jetstream"]);
                command.args(["--cluster_name", "peers", "--cluster", &format!("nats://{peer_address}")]);
                command.args(["--routes", &routes, "--store_dir"]).arg(data_dir);
            }
        }
        Ok(command)
    }
}
