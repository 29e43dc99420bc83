//! `quorlog dev`: a cluster on this machine, for trying things.
//!
//! Each node is a process of its own, so that one can be killed or frozen. A node stops when its standard input
//! closes, so none outlives this command, however that ends.

use std::cell::Cell;
use std::ffi::OsString;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rustix::process::{Signal, getpid, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::commands::exit::Usage;
use crate::commands::output::note;
use crate::serve::{self, ServeArgs};

/// The hidden verb that runs one node.
pub const NODE_VERB: &str = "dev-node";

/// How far a node's peer port is above its client port.
const PEER_PORT_OFFSET: u16 = 100;

/// How long a node that has ended stays down.
const RESTART_PAUSE: Duration = Duration::from_secs(20);

/// What a node logs when it can serve.
const READY_LINE_END: &str = "health=ready";

/// What nodes log of each other when they all start or stop at once.
const EXPECTED_WARNINGS: [&str; 2] = ["cannot reach a peer", "stopping with no new leader"];

/// The arguments of `quorlog dev`.
#[derive(Args)]
pub struct DevArgs {
    /// How many nodes to run
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=9))]
    nodes: u16,
    /// The first node's port. The others follow it, and each has its peer port 100 above
    #[arg(long, default_value_t = 8124, value_parser = clap::value_parser!(u16).range(1..=65_000))]
    port: u16,
    /// Keep the data here, for another run [default: a temporary directory, which is deleted]
    #[arg(long, value_name = "DIR", value_parser = crate::path::local())]
    data_dir: Option<PathBuf>,
    /// Flags of `quorlog serve`, for every node
    #[arg(last = true, value_name = "FLAG")]
    flags: Vec<OsString>,
}

/// One node's place in the cluster.
struct Node {
    name: String,
    port: u16,
}

/// Runs the cluster until a signal asks it to stop.
pub fn run(args: DevArgs) -> anyhow::Result<()> {
    let nodes: Vec<_> = (0..args.nodes)
        .map(|index| Node { name: format!("n{}", index + 1), port: args.port + index })
        .collect();
    let temporary = args
        .data_dir
        .is_none()
        .then(|| tempfile::Builder::new().prefix("quorlog-dev-").tempdir())
        .transpose();
    let temporary = temporary.context("cannot make a temporary directory (TMPDIR says where)")?;
    let folder =
        args.data_dir.as_deref().or(temporary.as_ref().map(|it| it.path())).expect("it is one or the other");
    let earlier = (1..).take_while(|number| folder.join(format!("n{number}")).exists()).count();
    if earlier > 0 && earlier != nodes.len() {
        bail!(Usage(format!(
            "{folder:?} holds a cluster of {earlier}; give --nodes {earlier}, or another --data-dir"
        )));
    }
    for port in nodes.iter().flat_map(|node| [node.port, node.port + PEER_PORT_OFFSET]) {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot take the port {port} (--port chooses others)"))?;
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.context("cannot start the runtime")?.block_on(supervise(&args, &nodes, folder))
}

/// Serves until standard input closes.
pub fn run_node(args: ServeArgs) -> anyhow::Result<()> {
    std::thread::spawn(|| {
        drop(io::copy(&mut io::stdin(), &mut io::sink()));
        kill_process(getpid(), Signal::TERM)
    });
    serve::run(args)
}

async fn supervise(args: &DevArgs, nodes: &[Node], folder: &Path) -> anyhow::Result<()> {
    let mut stop = std::pin::pin!(serve::stop_signal().context("cannot listen for signals")?);
    let ((ready, mut readiness), is_serving) = (mpsc::unbounded_channel(), &Cell::new(false));
    let (mut running, mut resting) = (FuturesUnordered::new(), FuturesUnordered::new());
    let start = |index: usize| {
        let mut child =
            nodes[index].command(nodes, folder, &args.flags)?.spawn().context("cannot start a node")?;
        let ready = ready.clone();
        let (lifeline, pid) = (child.stdin.take(), child.id().unwrap_or_default());
        let ended =
            async move { (index, nodes[index].relay(child, is_serving, || _ = ready.send(index)).await) };
        anyhow::Ok((lifeline, pid, ended))
    };
    let (mut lifelines, mut pids): (Vec<Option<ChildStdin>>, Vec<u32>) = Default::default();
    for index in 0..nodes.len() {
        let (lifeline, pid, ended) = start(index)?;
        lifelines.push(lifeline);
        pids.push(pid);
        running.push(ended);
    }
    let mut starting: Vec<_> = (0..nodes.len()).collect();
    let result = loop {
        tokio::select! {
            () = &mut stop => break Ok(()),
            Some(index) = readiness.recv(), if !starting.is_empty() => {
                starting.retain(|&other| other != index);
                is_serving.set(starting.is_empty());
                if is_serving.get() && let Err(error) = announce(nodes, &pids, args.data_dir.is_some()) {
                    break Err(error.into());
                }
            }
            Some((index, status)) = running.next() => {
                let (name, status) = (&nodes[index].name, status.context("cannot wait for a node")?);
                if !starting.is_empty() {
                    break Err(anyhow::anyhow!("{name} did not start ({status})"));
                }
                note(format_args!("{name} has ended ({status}), and starts again in {} s", RESTART_PAUSE.as_secs()));
                resting.push(async move {
                    sleep(RESTART_PAUSE).await;
                    index
                });
            }
            Some(index) = resting.next() => {
                let (lifeline, pid, ended) = start(index)?;
                note(format_args!("{} is now process {pid}", nodes[index].name));
                (lifelines[index], pids[index]) = (lifeline, pid);
                running.push(ended);
            }
        }
    };
    is_serving.set(false);
    drop(lifelines);
    // A node that is frozen never sees that, so a second signal kills what is left.
    let again = serve::stop_signal().context("cannot listen for signals")?;
    running.take_until(again).for_each(async |_| ()).await;
    result
}

impl Node {
    fn address(&self) -> String {
        format!("{}:{}", Ipv4Addr::LOCALHOST, self.port)
    }

    fn command(&self, all: &[Self], folder: &Path, flags: &[OsString]) -> anyhow::Result<Command> {
        let peer =
            |node: &Self| format!("{}={}:{}", node.name, Ipv4Addr::LOCALHOST, node.port + PEER_PORT_OFFSET);
        let mut command = Command::new(std::env::current_exe().context("cannot find this program's file")?);
        command.args([NODE_VERB, "--name", &self.name, "--listen", &self.address()]);
        command.args(["--log-format", "text", "--log-level", "info"]);
        command.args(["--peers", &all.iter().map(peer).collect::<Vec<_>>().join(",")]);
        command.arg("--data-dir").arg(folder.join(&self.name)).args(flags);
        // In a group of its own, it hears of Ctrl-C from this process alone.
        command
            .process_group(0)
            .kill_on_drop(true)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        Ok(command)
    }

    /// Shows what the node logs above the level `info`, until it ends.
    async fn relay(
        &self,
        mut child: Child,
        is_serving: &Cell<bool>,
        is_ready: impl Fn(),
    ) -> io::Result<ExitStatus> {
        let mut lines = BufReader::new(child.stderr.take().expect("it is piped")).lines();

        while let Some(line) = lines.next_line().await? {
            if line.ends_with(READY_LINE_END) {
                is_ready();
            }
            let is_expected = !is_serving.get() && EXPECTED_WARNINGS.iter().any(|words| line.contains(words));
            if line.split_whitespace().nth(1) != Some("INFO") && !is_expected {
                note(format_args!("{} | {line}", self.name));
            }
        }
        child.wait().await
    }
}

fn announce(nodes: &[Node], pids: &[u32], keeps_data: bool) -> io::Result<()> {
    let mut output = io::stdout().lock();
    for (node, pid) in nodes.iter().zip(pids) {
        writeln!(output, "{}  http://{}  process {pid}", node.name, node.address())?;
    }
    writeln!(
        output,
        "\nexport QUORLOG_SERVER={}",
        nodes.iter().map(Node::address).collect::<Vec<_>>().join(",")
    )?;
    note(format_args!(
        "\nThe cluster is ready, and each address has the console. Ctrl-C stops it, and {} its data.",
        if keeps_data { "keeps" } else { "deletes" }
    ));
    Ok(())
}
