//! The server processes. Each node keeps its name and its client port, whatever happens to its disk.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use quorlog_net::client::{Client, ClusterStatus, Config, Role};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;
use tokio::time::sleep;

use super::network::{Addresses, Network};
use super::{RECOVERY_LIMIT, Settings};

/// Small files make checkpoints, merges and transfers happen within seconds. The long election suits a
/// machine that runs every node.
const FLAGS: [&str; 6] = [
    "--checkpoint-bytes=256KiB",
    "--wal-file-bytes=256KiB",
    "--wal-retained-bytes=256KiB",
    "--segment-bytes=64KiB",
    "--scrub-pause=100ms",
    "--election-ms=500",
];
const POLL: Duration = Duration::from_millis(100);

pub(super) fn name(node: usize) -> String {
    format!("n{}", node + 1)
}

struct Node {
    process: Option<Process>,
    /// Whether it has been removed once, and so is no longer a founder.
    joins: bool,
}

/// A child that does not outlive this.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

pub(super) struct Cluster {
    /// Declared before the data, so that they are killed before that is removed.
    nodes: Vec<Node>,
    pub network: Network,
    data: TempDir,
    binary: PathBuf,
    env: Vec<(String, String)>,
    out: PathBuf,
}

impl Cluster {
    /// Founds a cluster that keeps its data and its logs in `out`.
    pub async fn start(binary: &Path, settings: &Settings, out: &Path) -> Result<Self> {
        let nodes = Vec::from_iter((0..settings.nodes).map(|_| Node { process: None, joins: false }));
        let network = Network::start(settings.network, settings.nodes).await?;
        let mut env = settings.server_env.clone();
        env.extend(settings.planted_bug.clone().map(|bug| ("QUORLOG_PLANTED_BUG".into(), bug)));
        if let Some(url) = settings.object_store.clone() {
            // With so small a cache, reads do go to the store.
            let flags =
                [("OBJECT_STORE", url), ("LOCAL_BYTES", "0".into()), ("CACHE_BYTES", "256KiB".into())];
            env.extend(flags.map(|(flag, value)| (format!("QUORLOG_{flag}"), value)));
        }
        let data = TempDir::with_prefix_in("data-", out)?;
        let mut cluster = Self { nodes, network, data, binary: binary.into(), env, out: out.into() };
        cluster.revive()?;
        cluster.wait_until_whole().await.context("the cluster did not start")?;
        Ok(cluster)
    }

    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    /// Where clients reach each node.
    pub fn addresses(&self) -> Vec<String> {
        (0..self.size()).map(|node| self.network.addresses(node).client).collect()
    }

    pub fn data_dir(&self, node: usize) -> PathBuf {
        self.data.path().join(name(node))
    }

    fn log_file(&self, node: usize) -> PathBuf {
        self.out.join(name(node) + ".log")
    }

    /// Whether the server has the test faults, which [`Cluster::order`] needs.
    pub fn obeys_orders(&self) -> Result<bool> {
        Ok(fs::read_to_string(self.log_file(0))?.contains("test faults are on"))
    }

    /// Starts every node that has been stopped.
    pub fn revive(&mut self) -> Result<()> {
        for node in 0..self.size() {
            if self.nodes[node].process.is_none() {
                let child =
                    self.serve(node)?.spawn().with_context(|| format!("cannot run {:?}", self.binary))?;
                self.nodes[node].process = Some(Process(child));
            }
        }
        Ok(())
    }

    fn serve(&self, node: usize) -> Result<Command> {
        let Addresses { client, peer, advertised } = self.network.addresses(node);
        let mut command = without_settings(self.network.serve(node, &self.binary));
        command.args(["--name", &name(node), "--listen", &client]).args(FLAGS);
        command.args(["--peer-listen", &peer, "--peer-advertise", &advertised]);
        command.arg("--data-dir").arg(self.data_dir(node));
        let address = |node| self.network.addresses(node).advertised;
        if self.nodes[node].joins {
            let others = (0..self.size()).filter(|&other| other != node).map(address);
            command.args(["--join", &Vec::from_iter(others).join(",")]);
        } else {
            let peers = (0..self.size()).map(|peer| format!("{}={}", name(peer), address(peer)));
            command.args(["--peers", &Vec::from_iter(peers).join(",")]);
        }
        command.env("QUORLOG_TEST_FAULTS", "1");
        command.envs(self.env.iter().cloned());
        let log = File::options().create(true).append(true).open(self.log_file(node))?;
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log);
        Ok(command)
    }

    fn child(&mut self, node: usize) -> Result<&mut Child> {
        let process = self.nodes[node].process.as_mut();
        Ok(&mut process.with_context(|| format!("{} is not running", name(node)))?.0)
    }

    /// Ends a node as `kill -9` does, without hiding that one has ended by itself.
    pub fn stop(&mut self, node: usize) -> Result<()> {
        self.check_running()?;
        self.kill(node);
        Ok(())
    }

    fn kill(&mut self, node: usize) {
        self.nodes[node].process = None;
    }

    /// Pauses a node, and waits until none of its threads can change a file.
    pub fn freeze(&mut self, node: usize) -> Result<()> {
        self.signal(node, Signal::STOP)?;
        let ends = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(self.child(node)?)), ends)?;
        Ok(())
    }

    /// Kills `nodes`. Their next start is at new peer addresses, with `--peers` to match.
    pub async fn move_away(&mut self, nodes: &[usize]) -> Result<()> {
        for &node in nodes {
            self.stop(node)?;
            self.nodes[node].joins = false;
            self.network.move_away(node).await?;
        }
        Ok(())
    }

    /// Asks for `node` to lead. The cluster may be in no state to agree, which is no failure.
    pub async fn suggest_leader(&self, node: usize) {
        if let Some(client) = self.client(node) {
            drop(client.transfer_leadership(&name(node)).await);
        }
    }

    pub fn signal(&mut self, node: usize, signal: Signal) -> Result<()> {
        // An id that has been waited for may belong to another process by now.
        self.check_running()?;
        Ok(kill_process(Pid::from_child(self.child(node)?), signal)?)
    }

    /// Tells the server's test-only disk or clock what to do.
    pub fn order(&mut self, node: usize, order: &str) -> Result<()> {
        let input = self.child(node)?.stdin.as_mut().expect("standard input is a pipe");
        let sent = input.write_all(format!("{order}\n").as_bytes());
        sent.with_context(|| format!("{} has ended by itself; see its log", name(node)))
    }

    /// Cuts the power of all `nodes` at once.
    pub async fn cut_power(&mut self, nodes: &[usize]) -> Result<()> {
        nodes.iter().try_for_each(|&node| self.order(node, "cut"))?;
        let deadline = Instant::now() + RECOVERY_LIMIT;
        for &node in nodes {
            while self.child(node)?.try_wait()?.is_none() {
                ensure!(Instant::now() < deadline, "{} has outlived its power", name(node));
                sleep(POLL / 10).await;
            }
            let status = self.child(node)?.wait()?;
            ensure!(status.success(), "{} ended with {status} as its power was cut; see its log", name(node));
            self.kill(node);
        }
        Ok(())
    }

    /// Kills a node and removes all its files.
    pub fn wipe(&mut self, node: usize) -> Result<()> {
        self.kill(node);
        Ok(fs::remove_dir_all(self.data_dir(node))?)
    }

    /// Takes a node out as an operator would, and wipes it. Its next start joins as a new member.
    pub async fn remove(&mut self, node: usize) -> Result<()> {
        let (witness, deadline) = ((node + 1) % self.size(), Instant::now() + RECOVERY_LIMIT);
        let is_gone = |status: ClusterStatus| status.members.iter().all(|member| member.name != name(node));
        while !self.status(witness).await.is_some_and(is_gone) {
            let mut command = tokio::process::Command::from(without_settings(Command::new(&self.binary)));
            command.args(["cluster", "remove", &name(node), "--server", &self.addresses()[witness]]);
            let said = command.kill_on_drop(true).output().await?.stderr;
            let said = String::from_utf8_lossy(&said);
            ensure!(Instant::now() < deadline, "cannot remove {}: {said:?}", name(node));
            sleep(POLL).await;
        }
        self.nodes[node].joins = true;
        self.wipe(node)
    }

    fn client(&self, node: usize) -> Option<Client> {
        Client::new(Config::new([self.network.addresses(node).client]).timeout(Duration::from_secs(1))).ok()
    }

    pub async fn status(&self, node: usize) -> Option<ClusterStatus> {
        self.client(node)?.cluster_status().await.ok()
    }

    /// Fails if a node has ended that nobody stopped.
    pub fn check_running(&mut self) -> Result<()> {
        for node in 0..self.size() {
            if let Some(Process(child)) = &mut self.nodes[node].process
                && let Some(status) = child.try_wait()?
            {
                let log = String::from_utf8_lossy(&fs::read(self.log_file(node))?).into_owned();
                let last = Vec::from_iter(log.lines().skip(log.lines().count().saturating_sub(3)));
                bail!("{} ended by itself with {status}, saying {:?}", name(node), last.join("\n"));
            }
        }
        Ok(())
    }

    /// Waits until every node serves and all agree on a full set of voters, and gives the leader. A node that
    /// lost its WAL has then replaced its old self, so the cluster can bear another loss.
    pub async fn wait_until_whole(&mut self) -> Result<usize> {
        let deadline = Instant::now() + RECOVERY_LIMIT;
        loop {
            self.check_running()?;
            let statuses = join_all((0..self.size()).map(|node| self.status(node))).await;
            if let Some(leader) = leader_if_whole(&statuses) {
                return Ok(leader);
            }
            if Instant::now() > deadline {
                let states =
                    statuses.iter().enumerate().map(|(node, status)| describe(node, status.as_ref()));
                bail!("the cluster did not recover: {}", Vec::from_iter(states).join("; "));
            }
            sleep(POLL).await;
        }
    }
}

/// The server's command, with none of the caller's own settings, which might name another cluster.
fn without_settings(mut command: Command) -> Command {
    for (key, _) in std::env::vars_os().filter(|(key, _)| key.to_string_lossy().starts_with("QUORLOG_")) {
        command.env_remove(key);
    }
    command
}

fn leader_if_whole(statuses: &[Option<ClusterStatus>]) -> Option<usize> {
    let voters = |status: &ClusterStatus| -> Option<Vec<String>> {
        status
            .members
            .iter()
            .map(|member| (member.role() == Role::Voter).then(|| member.id.clone()))
            .collect()
    };
    let first = statuses[0].as_ref()?;
    let expected = voters(first).filter(|voters| voters.len() == statuses.len())?;
    let agrees = |status: &ClusterStatus| status.ready && voters(status).as_ref() == Some(&expected);
    let is_whole = statuses.iter().all(|status| status.as_ref().is_some_and(agrees));
    (0..statuses.len()).find(|&node| is_whole && name(node) == first.leader)
}

fn describe(node: usize, status: Option<&ClusterStatus>) -> String {
    let Some(ClusterStatus { health, leader, members, .. }) = status else {
        return format!("{} does not answer", name(node));
    };
    let members = Vec::from_iter(members.iter().map(|member| (&member.name, member.role())));
    format!("{} says {health:?}, with the leader {leader:?} and the members {members:?}", name(node))
}
