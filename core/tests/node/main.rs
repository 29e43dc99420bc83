//! The node's behaviour with no faults but those that each test names. The simulator covers the rest.

mod aggregates;
mod appends;
mod bucket;
mod buses;
mod clocks;
mod cluster;
mod costly;
mod deadlines;
mod device;
mod disks;
mod edges;
mod erasure;
mod fixtures;
mod formats;
mod groups;
mod guards;
mod history;
mod ingest;
mod keys;
mod lives;
mod members;
mod objects;
mod offline;
mod old_copies;
mod retention;
mod schemas;
mod scripts;
mod series;
mod sessions;
mod snapshots;
mod tags;
mod timers;
mod tokens;
mod versions;

use quorlog_core::append::{Append, PackedEvents};
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::limits::Limits;
use quorlog_core::logs::LogRef;
use quorlog_core::model::{Event, Query, Tag};
use quorlog_core::read::{Budget, Direction, Scan, ScanRequest};
use quorlog_core::{Command, Outcome};

use cluster::Cluster;

const LOG: &str = "log";

/// An append of one event, whose payload is also its tag.
fn append(text: &str) -> Append {
    Append::new(LogRef::or_create(LOG), vec![event(text)])
}

fn event(text: &str) -> Event {
    Event { payload: text.into(), tags: vec![Tag::new("text", text)], ..Event::default() }
}

/// The position at which `append` is stored, or why it is refused.
fn store(cluster: &mut Cluster, node: usize, append: Append) -> Result<u64, Reason> {
    position(cluster.write(node, append))
}

fn position(result: Result<Outcome, Failure>) -> Result<u64, Reason> {
    match result {
        Ok(Outcome::Appended(appended)) => Ok(appended.first.0),
        Err(Failure::Refused(refusal)) => Err(refusal.reason),
        other => panic!("neither stored nor refused: {other:?}"),
    }
}

fn payloads(cluster: &mut Cluster, node: usize) -> Vec<String> {
    let (log, direction) = (LogRef::existing(LOG), Direction::Forwards);
    let request = ScanRequest { log, query: Query::all(), from: None, limit: None, direction };
    let view = cluster.read(node).unwrap();
    let view =
        cluster.objects.get(&node).cloned().into_iter().fold(view, |view, objects| view.waiting_on(objects));
    let mut scan = Scan::new(view, request, &Limits::default()).unwrap();
    let mut payloads = Vec::new();
    while !scan.is_done() {
        let page = scan.next_page(Budget { events: 7, bytes: 1 << 20 }).unwrap();
        payloads.extend(page.into_iter().map(|stored| String::from_utf8(stored.event.payload).unwrap()));
    }
    payloads
}
