//! What an aggregate's length costs. The Axon door's tests cover the rules.

use quorlog_core::TakeCheckpoint;
use quorlog_core::aggregates::{self, Loaded, Numbering};
use quorlog_core::snapshots::Snapshot;

use super::*;

const ID: &str = "a";

fn numbered(numbers: std::ops::Range<u64>) -> (Vec<Event>, Numbering) {
    let (mut events, mut numbering) = (Vec::new(), Numbering::default());
    for number in numbers {
        let mut event = Event::default();
        numbering.add(&mut event, ID.into(), number, &Limits::default()).unwrap();
        events.push(event);
    }
    (events, numbering)
}

/// The bytes of segments that are read to load an aggregate of this length from a snapshot, to find its highest number,
/// and to check the next.
fn bytes_read(length: u64) -> u64 {
    let (mut cluster, log) = (Cluster::found(1, Limits::default()), LogRef::or_create(LOG));
    cluster.write(0, Append::new(log.clone(), numbered(0..length).0)).unwrap();
    let add = aggregates::add_snapshot(&cluster.read(0).unwrap(), &log, ID, length - 11, Snapshot::default());
    cluster.write(0, add.unwrap()).unwrap();
    cluster.write(0, TakeCheckpoint).unwrap();
    cluster.run_for(1000);
    let view = cluster.read(0).unwrap();
    cluster.device(0).read_bytes.clear();

    let Loaded { snapshot, events } =
        aggregates::load(&view, &log, ID, 0..=u64::MAX, true, &cluster.limits).unwrap();
    assert_eq!(aggregates::snapshot_number(&snapshot.unwrap()), Some(length - 11));
    assert_eq!(events.unwrap().next_page(Budget { events: 99, bytes: 1 << 20 }).unwrap().len(), 10);
    assert_eq!(aggregates::highest(&view, &log, ID).unwrap(), Some(length - 1));
    numbered(length..length + 1).1.guard(&view, &log).unwrap();
    numbered(0..1).1.guard(&view, &log).unwrap_err();
    cluster
        .device(0)
        .read_bytes
        .iter()
        .filter(|(file, _)| file.starts_with("segment-"))
        .map(|(_, bytes)| bytes)
        .sum()
}

#[test]
fn a_load_from_a_snapshot_and_a_check_of_a_number_read_no_more_of_a_long_aggregate_than_of_a_short_one() {
    let (short, long) = (bytes_read(1000), bytes_read(20_000));
    assert!(short > 0 && long <= 2 * short, "{short} bytes, and then {long}");
}
