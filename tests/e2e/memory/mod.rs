//! Input that would cost a node all its memory or descriptors. The node runs under a cap.

mod connections;
mod decoding;
mod raw;
mod readers;

use quorlog_tests::{Cluster, Node};

use super::{event, quorlog};

const MIB: usize = 1 << 20;

/// A lone node with 2 GiB of address space for data, half of which the allocator reserves at once.
fn capped_node() -> Cluster {
    quorlog().under_ulimit("-d 2097152").cluster(1, &[])
}

/// Asserts that the node still takes a write, and has never had more than `most_mib` resident.
async fn assert_unharmed(node: &Node, most_mib: u64) {
    node.client().append("other", vec![event("still here")]).await.unwrap();
    if let Some(peak_mib) = node.peak_memory_bytes().map(|bytes| bytes >> 20) {
        eprintln!("peak memory {peak_mib} MiB");
        assert!(peak_mib < most_mib, "the node has had {peak_mib} MiB");
    }
}

/// The value of one series, such as `connections{port="client"}`.
fn metric(node: &Node, series: &str) -> usize {
    let (_, page) = node.get("/metrics").unwrap();
    let value = page.lines().find_map(|line| line.strip_prefix("quorlog_")?.strip_prefix(series));
    value.unwrap_or_else(|| panic!("no {series} in {page}")).trim().parse().unwrap()
}
