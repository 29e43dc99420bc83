//! One or three nodes of a system, each with its own ports and data directory.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::files;
use super::port::Port;
use super::process::Process;
use super::system::{Member, Programs, System};
use crate::clients::Client;

const PATIENCE: Duration = Duration::from_secs(120);
const PROBE_PATIENCE: Duration = Duration::from_secs(2);
/// Short, because row 13 times a start.
const PROBE_PAUSE: Duration = Duration::from_millis(2);
/// NATS nodes that start together can fail to find their routes.
const NATS_STAGGER: Duration = Duration::from_millis(300);
const QUIET_WINDOW: Duration = Duration::from_millis(150);
const SETTLE_PATIENCE: Duration = Duration::from_secs(20);

pub struct Cluster {
    pub system: System,
    programs: Programs,
    members: Vec<Member>,
    /// Declared before the folder, so that they are killed before that is removed.
    processes: Vec<Option<Process>>,
    folder: TempDir,
    _ports: Vec<Port>,
}

impl Cluster {
    /// Nodes that have not been started.
    pub fn new(system: System, size: usize, programs: &Programs, scratch: &Path) -> anyhow::Result<Self> {
        let ports: Vec<_> = (0..2 * size).map(|_| Port::reserve()).collect();
        let member = |index: usize| Member {
            name: format!("n{}", index + 1),
            address: ports[2 * index].address(),
            peer_address: ports[2 * index + 1].address(),
        };
        Ok(Self {
            system,
            programs: programs.clone(),
            members: (0..size).map(member).collect(),
            processes: (0..size).map(|_| None).collect(),
            folder: TempDir::new_in(scratch)?,
            _ports: ports,
        })
    }

    pub fn data_dir(&self, index: usize) -> PathBuf {
        self.folder.path().join(&self.members[index].name)
    }

    /// Starts the nodes that are not running, and waits until all can serve.
    pub async fn start(&mut self) -> anyhow::Result<()> {
        for index in 0..self.members.len() {
            if self.processes[index].is_none() {
                let data_dir = self.data_dir(index);
                fs::create_dir_all(&data_dir)?;
                let command = self.programs.command(self.system, &self.members, index, &data_dir)?;
                self.processes[index] = Some(Process::spawn(command, &data_dir.with_extension("log"))?);
                if matches!(self.system, System::Nats | System::NatsSynced) {
                    sleep(NATS_STAGGER).await;
                }
            }
        }
        for index in 0..self.members.len() {
            let ready = self.wait_ready(index).await;
            ready.with_context(|| format!("starting {} of {}", self.members[index].name, self.system))?;
        }
        Ok(())
    }

    async fn wait_ready(&mut self, index: usize) -> anyhow::Result<()> {
        let start = Instant::now();
        loop {
            self.processes.iter_mut().flatten().try_for_each(Process::check_running)?;
            let probe = async {
                // A client that finds the port closed would pause for longer than this loop does.
                TcpStream::connect(&self.members[index].address).await?;
                self.client_of(index).await?.check_ready().await
            };
            match timeout(PROBE_PATIENCE, probe).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(()) => return Ok(()),
                Err(error) if start.elapsed() > PATIENCE => return Err(error),
                Err(_) => sleep(PROBE_PAUSE).await,
            }
        }
    }

    pub async fn stop(&mut self) -> anyhow::Result<()> {
        for process in self.processes.iter_mut().filter_map(Option::take) {
            process.stop().await?;
        }
        Ok(())
    }

    /// Ends a node as `kill -9` does.
    pub fn kill(&mut self, index: usize) {
        self.processes[index] = None;
    }

    /// A new client of the node `index`. quorlog's also knows the others, and moves on if that one dies.
    pub async fn client_of(&self, index: usize) -> anyhow::Result<Client> {
        let members = self.members.iter().cycle().skip(index).take(self.members.len());
        Client::connect(self.system, members.map(|member| member.address.clone()).collect()).await
    }

    /// A new client of the leader.
    pub async fn client(&self) -> anyhow::Result<Client> {
        self.client_of(self.leader().await?).await
    }

    /// A new client of the node called `name`.
    pub async fn client_named(&self, name: &str) -> anyhow::Result<Client> {
        let index = self.members.iter().position(|member| member.name == name);
        self.client_of(index.with_context(|| format!("{} has no node {name:?}", self.system))?).await
    }

    pub async fn leader(&self) -> anyhow::Result<usize> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            for index in 0..self.members.len() {
                if self.members.len() == 1 || self.client_of(index).await?.leads().await? {
                    return Ok(index);
                }
            }
            sleep(QUIET_WINDOW).await;
        }
        bail!("{} has had no leader for {PATIENCE:?}", self.system)
    }

    /// Waits for background work to end, so that it does not slow the side that runs next.
    pub async fn settle(&self) -> anyhow::Result<()> {
        let activity = || {
            let written_bytes = self.written_bytes()?;
            anyhow::Ok((self.sum(Process::processor_ticks)?, written_bytes))
        };
        let (start, mut before) = (Instant::now(), activity()?);
        loop {
            sleep(QUIET_WINDOW).await;
            let after = activity()?;
            // Heartbeats cost an idle node a tick now and then, and a few small writes.
            if after.0 - before.0 <= self.members.len() as u64 && after.1 - before.1 < 256 << 10 {
                break;
            }
            if start.elapsed() > SETTLE_PATIENCE {
                eprintln!("warning: {} is still busy {SETTLE_PATIENCE:?} after its run", self.system);
                break;
            }
            before = after;
        }
        Ok(files::flush(self.folder.path())?)
    }

    pub fn written_bytes(&self) -> anyhow::Result<u64> {
        self.sum(|process| process.counter("io", "write_bytes"))
    }

    pub fn read_bytes(&self) -> anyhow::Result<u64> {
        self.sum(|process| process.counter("io", "read_bytes"))
    }

    pub fn resident_mib(&self) -> anyhow::Result<f64> {
        Ok(self.sum(|process| process.counter("status", "VmRSS"))? as f64 / 1024.0)
    }

    /// Since the last start.
    pub fn peak_resident_mib(&self) -> anyhow::Result<f64> {
        Ok(self.sum(|process| process.counter("status", "VmHWM"))? as f64 / 1024.0)
    }

    fn sum(&self, count: impl Fn(&Process) -> anyhow::Result<u64>) -> anyhow::Result<u64> {
        self.processes.iter().flatten().map(count).sum()
    }
}
