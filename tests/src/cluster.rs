//! A cluster of real processes, each with its own ports and data directory.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use quorlog_net::client::{Client, Config};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;
use tonic::Request;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};

use crate::{Finished, PATIENCE, Port, Process, Quorlog, wait_for};

const LOG_LINES_SHOWN: usize = 60;

/// One server, running or not.
pub struct Node {
    /// `n1` for the first.
    pub name: String,
    /// Given to `serve` at each start, after the name, the directory and the client address.
    pub flags: Vec<String>,
    /// The binary of its next start, and of its client commands.
    pub quorlog: Quorlog,
    /// Required from its next start, and shown by its commands and clients.
    pub root_token: Option<&'static str>,
    /// Declared before the folder, so that it is killed before that is removed.
    process: Option<Process>,
    earlier_logs: String,
    folder: TempDir,
    client_port: Port,
    peer_port: Port,
}

impl Node {
    /// A node that has not been started.
    pub fn new(quorlog: &Quorlog, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            flags: Vec::new(),
            quorlog: quorlog.clone(),
            root_token: None,
            process: None,
            earlier_logs: String::new(),
            folder: TempDir::with_prefix("quorlog-test-").unwrap(),
            client_port: Port::reserve(),
            peer_port: Port::reserve(),
        }
    }

    /// Where clients reach it.
    pub fn address(&self) -> String {
        self.client_port.address()
    }

    /// Where other nodes reach it.
    pub fn peer_address(&self) -> String {
        self.peer_port.address()
    }

    /// Gives it another peer address. Its flags stay as they are.
    pub fn move_peer_port(&mut self) {
        self.peer_port = Port::reserve();
    }

    /// Its data directory, which its first start creates.
    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// The command that starts it.
    pub fn serve_command(&self) -> Command {
        let mut command = self.quorlog.command(["serve", "--name", &self.name, "--listen", &self.address()]);
        command.arg("--data-dir").arg(self.data_dir()).args(&self.flags);
        command.envs(self.root_token.map(|token| ("QUORLOG_ROOT_TOKEN", token)));
        command
    }

    /// Starts it, and does not wait.
    pub fn start(&mut self) {
        assert!(self.process.is_none(), "{} is running", self.name);
        self.process = Some(Process::spawn(&mut self.serve_command()));
    }

    /// Waits until `/readyz` says that it can serve.
    pub fn wait_ready(&mut self) {
        wait_for(&format!("{} to be ready", self.name), || {
            assert!(self.running().is_running(), "{} has ended", self.name);
            self.get("/readyz").filter(|(status, _)| *status == 200)
        });
    }

    /// Ends it as `kill -9` does.
    pub fn kill(&mut self) {
        self.end(Signal::KILL);
    }

    /// Asks it to stop, and waits until it has.
    pub fn stop(&mut self) -> Finished {
        self.end(Signal::TERM)
    }

    /// Kills it if it is running, starts it, and waits until it is ready.
    pub fn restart(&mut self) {
        if self.process.is_some() {
            self.kill();
        }
        self.start();
        self.wait_ready();
    }

    /// Freezes it. Its ports stay open.
    pub fn pause(&mut self) {
        self.running().signal(Signal::STOP);
    }

    /// Ends a pause.
    pub fn resume(&mut self) {
        self.running().signal(Signal::CONT);
    }

    /// Sends it SIGHUP.
    pub fn hang_up(&mut self) {
        self.running().signal(Signal::HUP);
    }

    /// The status code and the body of an HTTP request, or `None` if there is no answer.
    pub fn get(&self, path: &str) -> Option<(u16, String)> {
        let address = self.address();
        let mut stream = TcpStream::connect(&address).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).ok()?;
        let mut response = String::new();
        stream.read_to_string(&mut response).ok()?;
        let (head, body) = response.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
    }

    /// Its own `cluster status --output json`.
    pub fn status(&self) -> Value {
        self.run(&["cluster", "status", "--output", "json"]).json()
    }

    /// A client command that is aimed at this node alone.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.quorlog.command(args);
        command.env("QUORLOG_SERVER", self.address());
        command.envs(self.root_token.map(|token| ("QUORLOG_TOKEN", token)));
        command
    }

    /// Runs a client command against this node alone.
    pub fn run(&self, args: &[&str]) -> Finished {
        Process::spawn(&mut self.command(args)).wait()
    }

    /// A Rust client of this node alone.
    pub fn client(&self) -> Client {
        let config = Config::new([self.address()]).timeout(PATIENCE);
        Client::new(match self.root_token {
            Some(token) => config.token(token),
            None => config,
        })
        .unwrap()
    }

    /// A connection for generated clients, which retry nothing. It needs a tokio runtime.
    pub fn channel(&self) -> Channel {
        Endpoint::from_shared(format!("http://{}", self.address())).unwrap().connect_lazy()
    }

    /// As [`Node::channel`], with the root token, if there is one, in the header that each door reads.
    pub fn root_channel(&self) -> InterceptedService<Channel, impl Interceptor + Clone + use<>> {
        let root_token = self.root_token;
        InterceptedService::new(self.channel(), move |mut request: Request<()>| {
            if let Some(token) = root_token {
                request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
                request.metadata_mut().insert("axoniq-access-token", token.parse().unwrap());
            }
            Ok(request)
        })
    }

    /// What it has logged in all its runs.
    pub fn logs(&self) -> String {
        self.earlier_logs.clone() + &self.process.as_ref().map(Process::stderr).unwrap_or_default()
    }

    /// The most memory that it has had resident in this run, where the system tells.
    pub fn peak_memory_bytes(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.as_ref()?.id())).ok()?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
        Some(kib.trim().parse::<u64>().ok()? << 10)
    }

    fn running(&mut self) -> &mut Process {
        self.process.as_mut().unwrap_or_else(|| panic!("{} has not been started", self.name))
    }

    fn end(&mut self, signal: Signal) -> Finished {
        self.running().signal(signal);
        let finished = self.running().wait();
        self.earlier_logs += &finished.stderr;
        self.process = None;
        finished
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = self.logs();
            let shown: Vec<_> =
                logs.lines().skip(logs.lines().count().saturating_sub(LOG_LINES_SHOWN)).collect();
            eprintln!("---- the log of {} ends ----\n{}", self.name, shown.join("\n"));
        }
    }
}

/// Nodes that were founded together.
pub struct Cluster {
    quorlog: Quorlog,
    /// In order of name.
    pub nodes: Vec<Node>,
}

impl Quorlog {
    /// Starts `size` nodes with these extra flags of `serve`, and waits until all are ready.
    pub fn cluster(&self, size: usize, flags: &[&str]) -> Cluster {
        let nodes: Vec<_> = (1..=size).map(|number| Node::new(self, &format!("n{number}"))).collect();
        let mut cluster = Cluster { quorlog: self.clone(), nodes };
        cluster.configure(flags);
        cluster.nodes.iter_mut().for_each(Node::start);
        cluster.nodes.iter_mut().for_each(Node::wait_ready);
        cluster
    }
}

impl Cluster {
    /// Gives each node the present peer addresses and these other flags, from its next start.
    pub fn configure(&mut self, flags: &[&str]) {
        let peers: Vec<_> =
            self.nodes.iter().map(|node| format!("{}={}", node.name, node.peer_address())).collect();
        for node in &mut self.nodes {
            node.flags = match peers.len() {
                1 => Vec::new(),
                _ => vec!["--peer-listen".into(), node.peer_address(), "--peers".into(), peers.join(",")],
            };
            node.flags.extend(flags.iter().map(|&flag| flag.to_owned()));
        }
    }

    /// The client addresses, starting with that of node `first`, which a client will then use while it can.
    pub fn addresses_from(&self, first: usize) -> Vec<String> {
        self.nodes.iter().cycle().skip(first).take(self.nodes.len()).map(Node::address).collect()
    }

    /// A Rust client of all nodes that starts with node `first`.
    pub fn client(&self, first: usize) -> Client {
        Client::new(Config::new(self.addresses_from(first)).timeout(PATIENCE)).unwrap()
    }

    /// A client command that is aimed at all nodes.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.quorlog.command(args);
        command.env("QUORLOG_SERVER", self.addresses_from(0).join(","));
        command
    }

    /// Runs a client command.
    pub fn run(&self, args: &[&str]) -> Finished {
        Process::spawn(&mut self.command(args)).wait()
    }

    /// Runs a client command with `input` as its standard input.
    pub fn pipe(&self, input: impl AsRef<[u8]>, args: &[&str]) -> Finished {
        Process::spawn_with_input(&mut self.command(args), input.as_ref()).wait()
    }

    /// The index of a started node that says that it leads. No node may be paused.
    pub fn leader(&self) -> usize {
        let leads = |node: &Node| node.process.is_some() && node.status()["leader"] == node.name;
        wait_for("a leader", || self.nodes.iter().position(leads))
    }
}
