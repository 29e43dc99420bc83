//! Links as real packets: a network namespace for each node, joined by a bridge on which nftables drops them.
//!
//! The bridge and its rules are in the *hub*, a namespace into which the harness moves itself, so the host's
//! network and firewall gain nothing and no packet can leave. No namespace has a name or a mount. Each lasts
//! only while a process of the run holds it, so the kernel removes them all however the run ends.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Addresses, Conditions, Link};

/// Set for a process that has been started in a hub of its own.
const IN_HUB: &str = "JEPSEN_IN_HUB";
/// From the range that is set aside for tests of networks.
const SUBNET: &str = "198.18.0";
const CLIENT_PORT: u16 = 8124;
const PEER_PORT: u16 = 8125;
const TABLE: &str = "bridge jepsen";
const NEEDS: &str = "--network namespaces needs root, util-linux, iproute2 and nftables";

/// Replaces this process with one that has the same id and arguments, and `more` of them, in a new hub.
/// It does nothing in that process.
pub(in crate::harness) fn enter_hub(more: &[&OsStr]) -> Result<()> {
    if std::env::var_os(IN_HUB).is_some() {
        return Ok(());
    }
    // After the exec, a refusal could not be explained.
    run(Command::new("unshare").args(["--net", "true"]), "").context(NEEDS)?;
    Err(in_new_hub()?.args(std::env::args_os().skip(1)).args(more).exec()).context(NEEDS)
}

fn in_new_hub() -> Result<Command> {
    let mut command = Command::new("unshare");
    command.args(["--net", "--"]).arg(std::env::current_exe()?).env(IN_HUB, "1");
    Ok(command)
}

fn host(node: usize) -> String {
    format!("{SUBNET}.{}", node + 1)
}

pub(super) struct Namespaces {
    /// Each keeps a node's namespace while its server is down.
    nodes: Vec<File>,
    peer_ports: Vec<u16>,
    conditions: Conditions,
}

impl Namespaces {
    pub fn start(size: usize) -> Result<Self> {
        // A new namespace has no address, not even loopback's.
        let is_new = std::env::var_os(IN_HUB).is_some()
            && ip("address show")?.lines().all(|line| !line.contains("inet"));
        ensure!(is_new, "this network is not the run's own, so it is left alone; use the jepsen command");
        Self::build(size).context(NEEDS)
    }

    fn build(size: usize) -> Result<Self> {
        ip(&format!(
            "link add name hub type bridge\naddress add {SUBNET}.254/24 dev hub\nlink set dev hub up"
        ))?;
        nft(&format!(
            "add table {TABLE}\nadd counter {TABLE} cut\n\
             add chain {TABLE} links {{ type filter hook forward priority 0; }}"
        ))?;
        let nodes = (0..size).map(|_| new_namespace()).collect::<Result<_>>()?;
        let namespaces = Self { nodes, peer_ports: vec![PEER_PORT; size], conditions: Conditions::default() };
        for node in 0..size {
            let path = namespaces.path(node);
            ip(&format!(
                "link add name port{node} type veth peer name eth0 netns {}\nlink set dev port{node} master hub up",
                path.display()
            ))?;
            let inside =
                format!("address add {}/24 dev eth0\nlink set dev eth0 up\nlink set dev lo up", host(node));
            run(namespaces.command(node, Path::new("ip")).args(["-batch", "-"]), &inside)?;
        }
        Ok(namespaces)
    }

    pub fn addresses(&self, node: usize) -> Addresses {
        let [client, peer] =
            [CLIENT_PORT, self.peer_ports[node]].map(|port| format!("{}:{port}", host(node)));
        Addresses { client, advertised: peer.clone(), peer }
    }

    pub fn move_away(&mut self, node: usize) -> Result<()> {
        self.peer_ports[node] += 1;
        self.change(|_| {})
    }

    fn path(&self, node: usize) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.nodes[node].as_raw_fd()).into()
    }

    /// Runs `program` in the namespace of `node`. It dies with the harness, so it cannot keep that alive.
    pub fn command(&self, node: usize, program: &Path) -> Command {
        let mut command = Command::new("setpriv");
        command.args([
            "--pdeathsig",
            "KILL",
            "nsenter",
            &format!("--net={}", self.path(node).display()),
            "--",
        ]);
        command.arg(program);
        command
    }

    /// Replaces all rules in one transaction.
    pub fn change(&mut self, change: impl FnOnce(&mut Conditions)) -> Result<()> {
        change(&mut self.conditions);
        // By port, as the acknowledgements of the opposite link must pass for a cut to be one-way.
        let rule = |(from, to): Link, action: &str| {
            let (from, to, port) = (host(from), host(to), self.peer_ports[to]);
            format!("add rule {TABLE} links ip saddr {from} ip daddr {to} tcp dport {port} {action}\n")
        };
        let Conditions { cut, slow } = &self.conditions;
        let cuts = cut.iter().map(|&link| rule(link, "counter name cut drop"));
        let losses = slow.iter().map(|&(link, delay)| {
            rule(link, &format!("numgen random mod 100 < {} drop", loss_percent(delay)))
        });
        nft(&format!("flush chain {TABLE} links\n{}", String::from_iter(cuts.chain(losses)))).map(drop)
    }
}

/// Not every kernel has netem. So a slow link loses packets, and its messages wait for TCP to send them again.
fn loss_percent(delay: Duration) -> u128 {
    delay.as_millis().div_ceil(6).min(25)
}

pub(super) fn dropped_packets() -> Result<u64> {
    let listing = nft(&format!("list counter {TABLE} cut"))?;
    let count = listing.split_whitespace().skip_while(|word| *word != "packets").nth(1);
    count.and_then(|count| count.parse().ok()).with_context(|| format!("nft gave no count in {listing:?}"))
}

/// Has a child make a namespace, and takes hold of that before the child ends.
fn new_namespace() -> Result<File> {
    let mut command = Command::new("unshare");
    command.args(["--net", "sh", "-c", "echo && exec cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().context("cannot run unshare")?;
    let entered = child.stdout.as_mut().expect("it is a pipe").read_exact(&mut [0]);
    let namespace = entered.and_then(|()| File::open(format!("/proc/{}/ns/net", child.id())));
    child.wait()?;
    namespace.context("cannot make a network namespace")
}

fn ip(commands: &str) -> Result<String> {
    run(Command::new("ip").args(["-batch", "-"]), commands)
}

fn nft(commands: &str) -> Result<String> {
    run(Command::new("nft").args(["-f", "-"]), commands)
}

/// Gives the output of a command that succeeds.
fn run(command: &mut Command, input: &str) -> Result<String> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    // One that ends without reading is judged by its status.
    drop(writeln!(child.stdin.take().expect("it is a pipe"), "{input}"));
    let output = child.wait_with_output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {}", said.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing listens, so a packet that arrives is answered with a refusal.
    fn arrives(namespaces: &Namespaces, (from, to): Link, port: u16, seconds: &str) -> bool {
        let mut probe = namespaces.command(from, Path::new("timeout"));
        probe
            .args([seconds, "bash", "-c", &format!("exec 3<>/dev/tcp/{}/{port}", host(to))])
            .env("LC_ALL", "C");
        String::from_utf8_lossy(&probe.output().unwrap().stderr).contains("Connection refused")
    }

    #[test]
    #[ignore = "needs root"]
    fn a_cut_drops_only_its_own_links_packets_until_it_is_mended() {
        if std::env::var_os(IN_HUB).is_none() {
            let name = std::thread::current().name().unwrap().to_owned();
            let output = in_new_hub().unwrap().args([&name, "--exact", "--ignored"]).output().unwrap();
            let said = String::from_utf8_lossy(&output.stdout);
            return assert!(said.contains("ok. 1 passed"), "{said}");
        }
        let mut namespaces = Namespaces::start(3).unwrap();
        namespaces.change(|conditions| conditions.cut = vec![(1, 0)]).unwrap();
        for (link, port) in
            [((0, 1), PEER_PORT), ((1, 2), PEER_PORT), ((2, 0), PEER_PORT), ((1, 0), CLIENT_PORT)]
        {
            assert!(arrives(&namespaces, link, port, "60"), "{link:?} at {port}");
        }
        assert_eq!(dropped_packets().unwrap(), 0);
        assert!(!arrives(&namespaces, (1, 0), PEER_PORT, "2"));
        assert!(dropped_packets().unwrap() > 0);
        namespaces.change(|conditions| conditions.cut.clear()).unwrap();
        assert!(arrives(&namespaces, (1, 0), PEER_PORT, "60"));

        let in_use = Namespaces::start(3).err().unwrap();
        assert!(in_use.to_string().contains("left alone"));
    }
}
