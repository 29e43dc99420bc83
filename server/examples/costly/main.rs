//! Runs costly inputs at once against three real nodes, beside a small writer on another log.
//!
//! `costly BINARY [SCALE] [ROW...]` starts the nodes with default settings, prepares the data, and then prints how each
//! input ended, each node's peak memory, the elections and the writer's longest wait. SCALE is 1 unless it is given.
//! With no ROW it runs them all.

#[path = "../../../tests/e2e/memory/raw.rs"]
#[expect(dead_code, reason = "the tests use more of it")]
mod raw;
mod rows;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::future::join_all;
use quorlog_tests::{Node, Quorlog};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use raw::{APPEND, Connection, End, field, framed};
use rows::{ROWS, Setting};

const WRITE_PAUSE: Duration = Duration::from_millis(10);

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let usage = || format!("usage: costly BINARY [SCALE] [ROW...], where the rows are {}", ROWS.join(", "));
    let mut arguments = std::env::args().skip(1).peekable();
    let binary = std::fs::canonicalize(arguments.next().with_context(usage)?).with_context(usage)?;
    let scale = arguments.next_if(|text| text.parse::<f64>().is_ok()).map_or(Ok(1.0), |text| text.parse())?;
    let mut rows: Vec<_> = arguments.collect();
    ensure!(rows.iter().all(|row| ROWS.contains(&row.as_str())), usage());
    if rows.is_empty() {
        rows = ROWS.map(String::from).into();
    }
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    let cluster = Quorlog::at(binary).under_ulimit("-n 1024").cluster(3, &[]);
    let addresses = cluster.addresses_from(cluster.leader());
    let setting = Setting { addresses: addresses.clone(), scale };
    let mut inputs = Vec::new();
    for row in &rows {
        eprintln!("preparing {row}");
        inputs.push(setting.prepare(row).await?);
    }

    let (first_term, is_over) = (term(&cluster.nodes), Arc::new(AtomicBool::new(false)));
    // Each has a thread of its own, so that its waits are the node's and not this program's.
    let writers = addresses.iter().map(|address| {
        let (address, is_over) = (address.clone(), is_over.clone());
        std::thread::spawn(move || write_until(&address, &is_over))
    });
    let writers: Vec<_> = writers.collect();
    tokio::time::sleep(10 * WRITE_PAUSE).await;
    let started = Instant::now();
    let ends = join_all(inputs.into_iter().map(async |input| (input.await, started.elapsed()))).await;
    is_over.store(true, Relaxed);

    for (row, (ends, took)) in rows.iter().zip(ends) {
        println!("{row}: ended after {took:.1?}");
        show(&ends);
    }
    for (address, writer) in addresses.iter().zip(writers) {
        let ([longest, connecting], ends) = writer.join().expect("a writer does not panic");
        let name =
            &cluster.nodes.iter().find(|node| node.address() == *address).expect("it is a node's").name;
        println!(
            "writer through {name}: longest wait {longest:.1?}, and on a new connection {connecting:.1?}"
        );
        show(&ends);
    }
    for node in &cluster.nodes {
        match node.peak_memory_bytes() {
            Some(bytes) => println!("{}: peak RSS {} MiB", node.name, bytes >> 20),
            None => println!("{}: has ended\n{}", node.name, node.logs()),
        }
    }
    println!("elections: {}", term(&cluster.nodes).saturating_sub(first_term));
    Ok(())
}

/// The highest term that a node reports.
fn term(nodes: &[Node]) -> u64 {
    let term = |node: &Node| {
        let (_, page) = node.get("/metrics")?;
        page.lines().find_map(|line| line.strip_prefix("quorlog_term ")?.parse::<f64>().ok())
    };
    nodes.iter().filter_map(term).map(|term| term as u64).max().unwrap_or_default()
}

/// Makes small writes on one connection, and now and then on a new one. Gives the longest that one of each took.
#[tokio::main(flavor = "current_thread")]
async fn write_until(address: &str, is_over: &AtomicBool) -> ([Duration; 2], Vec<End>) {
    let request = framed([field(1, "bystander"), field(3, field(9, "x"))].concat());
    let write = async |open: Option<Connection>, pause| {
        let (mut longest, mut ends) = (Duration::ZERO, Vec::new());
        while !is_over.load(Relaxed) {
            let started = Instant::now();
            let connection = match &open {
                Some(open) => open.clone(),
                None => Connection::open(address).await,
            };
            ends.push(connection.call(APPEND, &[], request.clone()).await);
            longest = longest.max(started.elapsed());
            tokio::time::sleep(pause).await;
        }
        (longest, ends)
    };
    let open = Connection::open(address).await;
    let (steady, new) = tokio::join!(write(Some(open), WRITE_PAUSE), write(None, 10 * WRITE_PAUSE));
    ([steady.0, new.0], steady.1.into_iter().chain(new.1).collect())
}

/// Prints how many calls ended in each way.
fn show(ends: &[End]) {
    let mut counts = BTreeMap::<_, usize>::new();
    for End { code, message, .. } in ends {
        *counts.entry((code, &message[..message.floor_char_boundary(100)])).or_default() += 1;
    }
    for ((code, message), count) in counts {
        println!("  {count:>6} {} {message}", if code == "0" { "ok" } else { code });
    }
}
