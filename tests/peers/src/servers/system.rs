//! The systems, and the command that starts a node of each. All run with their default settings.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};

/// A server, and the way that it is reached.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum System {
    Quorlog,
    QuorlogAxon,
    QuorlogAgent,
    QuorlogDanube,
    /// The native API, with its events spread over many logs.
    QuorlogSpread,
    Tephra,
    UmaDb,
    UmaDbCached,
    Etcd,
    Nats,
    /// With `sync_interval: always`.
    NatsSynced,
    Kafka,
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
            Self::QuorlogAgent => "quorlog's Agent door",
            Self::QuorlogDanube => "quorlog's Danube door",
            Self::QuorlogSpread => "quorlog on many logs",
            Self::NatsSynced => "NATS with fsync",
            Self::Kafka => "Kafka",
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
            System::Tephra => self.peers.join("tephra-server"),
            System::UmaDb | System::UmaDbCached => self.peers.join("umadb"),
            System::Etcd => self.peers.join("etcd"),
            System::Nats | System::NatsSynced => self.peers.join("nats-server"),
            System::Kafka => self.peers.join("kafka"),
            _ => self.quorlog.clone(),
        };
        let mut command = Command::new(&program);
        // Most of them take settings from the environment.
        command.env_clear();
        match system {
            System::Quorlog
            | System::QuorlogAxon
            | System::QuorlogAgent
            | System::QuorlogDanube
            | System::QuorlogSpread => {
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
            System::Kafka => {
                command.arg("kafka.Kafka").arg(prepare_kafka(&program, members, index, data_dir)?);
            }
            System::Nats | System::NatsSynced => {
                if system == System::NatsSynced {
                    let settings = data_dir.with_extension("conf");
                    fs::write(&settings, "jetstream { sync_interval: always }\n")?;
                    command.arg("--config").arg(settings);
                }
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

/// Writes the settings of a node that is both a broker and a controller, formats its folder, and gives the settings' path.
fn prepare_kafka(
    program: &Path,
    members: &[Member],
    index: usize,
    data_dir: &Path,
) -> anyhow::Result<PathBuf> {
    const CLUSTER_ID: &str = "cXVvcmxvZy1wZWVycy0wMQ";
    let (Member { address, peer_address, .. }, path) =
        (&members[index], data_dir.with_extension("properties"));
    let voters = members.iter().enumerate().map(|(id, member)| format!("{id}@{}", member.peer_address));
    let settings = [
        "process.roles=broker,controller".to_owned(),
        format!("node.id={index}"),
        format!("controller.quorum.voters={}", voters.collect::<Vec<_>>().join(",")),
        format!("listeners=PLAINTEXT://{address},CONTROLLER://{peer_address}"),
        "controller.listener.names=CONTROLLER".to_owned(),
        format!("log.dirs={}", data_dir.display()),
    ];
    fs::write(&path, settings.join("\n"))?;
    let mut format = Command::new(program);
    format.args([
        "kafka.tools.StorageTool",
        "format",
        "--ignore-formatted",
        "--cluster-id",
        CLUSTER_ID,
        "--config",
    ]);
    let output = format.arg(&path).output()?;
    ensure!(
        output.status.success(),
        "cannot format Kafka's folder: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(path)
}
