use std::collections::BTreeMap;
use std::ops::Range;

use quorlog_core::logs::{ArchiveLog, TrimLog};
use quorlog_core::model::Position;
use quorlog_core::read::View;
use quorlog_core::snapshots::{self, AddSnapshot, DeleteSnapshots, Listing, Snapshot};

use super::*;

pub fn add(key: &[u8], position: u64, payload: &[u8], prune: bool) -> Command {
    let snapshot = Snapshot { payload: payload.into(), ..Snapshot::default() };
    let (log, key, position) = (LogRef::or_create(LOG), key.into(), Position(position));
    AddSnapshot { log, key, position, snapshot, prune }.into()
}

fn delete(key: &[u8], below: u64) -> Command {
    DeleteSnapshots { log: LogRef::or_create(LOG), key: key.into(), below: Position(below) }.into()
}

/// A cluster whose log has `head` events.
fn filled(nodes: usize, limits: Limits, head: usize) -> Cluster {
    let mut cluster = Cluster::found(nodes, limits);
    store(&mut cluster, 0, Append::new(LogRef::or_create(LOG), vec![Event::default(); head])).unwrap();
    cluster
}

/// Writes the commands in one go, so that no alarm rings between them.
fn write_all(cluster: &mut Cluster, commands: impl IntoIterator<Item = Command>) -> Vec<Option<Reason>> {
    let ids: Vec<_> = commands.into_iter().map(|command| cluster.begin_write(0, command)).collect();
    ids.into_iter().map(|id| cluster.answer(id).err().map(|failure| failure.reason().unwrap())).collect()
}

fn list(view: &View, key: &[u8], range: Range<u64>) -> Vec<(u64, Vec<u8>)> {
    let range = Position(range.start)..Position(range.end);
    let mut listing = Listing::new(view.clone(), &LogRef::existing(LOG), key, range).unwrap();
    let mut found = Vec::new();
    while !listing.is_done() {
        let page = listing.next_page(Budget { events: 3, bytes: 1 << 20 }).unwrap();
        assert!(!page.is_empty(), "a listing that is not done has more");
        found.extend(page.into_iter().map(|each| (each.position.0, each.snapshot.payload)));
    }
    found
}

#[test]
fn random_changes_match_a_map_while_sweeps_come_and_go() {
    let keys: [&[u8]; 3] = [b"", b"\0", b"\0\xff"];
    let mut cluster = filled(1, Limits { batch_bytes: 1 << 20, ..Limits::tiny() }, 200);
    let (mut rng, mut model) = (fastrand::Rng::with_seed(4), BTreeMap::new());
    for _ in 0..40 {
        let commands: Vec<_> = (0..rng.usize(1..400))
            .map(|_| {
                let (key, position, payload) = (keys[rng.usize(..3)], rng.u64(..200), vec![rng.u8(..)]);
                let (deletes, prunes) = (rng.u8(..100) == 0, rng.u8(..100) == 0);
                model.retain(|&(other, kept), _| !(deletes || prunes) || other != key || kept >= position);
                if deletes {
                    return delete(key, position);
                }
                model.insert((key, position), payload.clone());
                add(key, position, &payload, prunes)
            })
            .collect();
        assert!(write_all(&mut cluster, commands).iter().all(Option::is_none));
        let view = cluster.read(0).unwrap();
        for key in keys {
            let from = rng.u64(..100);
            for range in [0..u64::MAX, from..from + rng.u64(..100)] {
                let expected = model.range((key, range.start)..(key, range.end)).rev();
                let expected: Vec<_> =
                    expected.map(|(&(_, position), payload)| (position, payload.clone())).collect();
                assert_eq!(list(&view, key, range), expected);
            }
            let latest = snapshots::latest(&view, &LogRef::existing(LOG), key).unwrap();
            assert_eq!(
                latest.map(|latest| latest.position.0),
                list(&view, key, 0..u64::MAX).first().map(|each| each.0)
            );
        }
    }
}

#[test]
fn a_large_removal_is_seen_at_once_and_erased_over_many_entries() {
    const COUNT: u64 = 30_000;
    let mut cluster = filled(3, Limits::default(), COUNT as usize);
    write_all(&mut cluster, (0..COUNT).map(|position| add(b"k", position, b"old", false)));
    let before = cluster.status(0).applied.0;
    let late = (0..300).map(|position| add(b"k", position, b"new", false));
    let refusals = write_all(&mut cluster, [add(b"k", COUNT, b"new", true)].into_iter().chain(late));
    assert_eq!(refusals.iter().position(Option::is_some), Some(257));
    assert_eq!(refusals[257], Some(Reason::Unavailable));

    cluster.run_for(100);
    assert!(cluster.status(0).applied.0 >= before + 3, "one entry did all the work");
    assert_eq!(write_all(&mut cluster, [add(b"k", 256, b"new", false)]), [None]);
    let expected = [COUNT].into_iter().chain((0..=256).rev()).map(|position| (position, b"new".to_vec()));
    assert_eq!(list(&cluster.read(1).unwrap(), b"k", 0..u64::MAX), expected.collect::<Vec<_>>());
}

#[test]
fn an_emptied_key_is_gone_and_starts_afresh() {
    let mut cluster = filled(1, Limits::default(), 100);
    let old = (0..100).map(|position| add(b"a", position, b"old", false));
    let rest =
        [add(b"b", 1, b"", false), delete(b"a", u64::MAX), delete(b"b", 2), add(b"a", 50, b"new", false)];
    write_all(&mut cluster, old.chain(rest));
    let view = cluster.read(0).unwrap();
    assert_eq!(list(&view, b"a", 0..u64::MAX), [(50, b"new".to_vec())]);
    assert_eq!(
        snapshots::keys(&view, &LogRef::existing(LOG), None, 9).unwrap(),
        [(b"a".to_vec(), Position(50))]
    );
}

#[test]
fn a_scan_starts_above_the_latest_snapshot() {
    let mut cluster = Cluster::found(1, Limits::default());
    for text in ["a", "b", "c"] {
        store(&mut cluster, 0, append(text)).unwrap();
    }
    let snapshots = [(b"mid", 0), (b"mid", 1), (b"end", 3), (b"old", 0)];
    write_all(&mut cluster, snapshots.map(|(key, position)| add(key, position, b"", false)));
    let scan = |cluster: &mut Cluster, key: &[u8]| {
        let found = snapshots::scan(
            cluster.read(0).unwrap(),
            LogRef::existing(LOG),
            key,
            Query::all(),
            &Limits::default(),
        );
        let (snapshot, mut scan) = found.map_err(|failure| failure.reason().unwrap())?;
        let events = scan.next_page(Budget { events: 9, bytes: 1 << 20 }).unwrap();
        assert_eq!((scan.head(), scan.is_done()), (Position(3), true));
        Ok((
            snapshot.map(|snapshot| snapshot.position.0),
            events.iter().map(|event| event.position.0).collect(),
        ))
    };
    assert_eq!(scan(&mut cluster, b"none"), Ok((None, vec![0, 1, 2])));
    assert_eq!(scan(&mut cluster, b"end"), Ok((Some(3), vec![])));
    cluster.write(0, TrimLog { log: LogRef::existing(LOG), below: Position(2) }).unwrap();
    assert_eq!(scan(&mut cluster, b"mid"), Ok((Some(1), vec![2])));
    assert_eq!(scan(&mut cluster, b"old"), Err(Reason::Trimmed { tail: Position(2) }));
}

#[test]
fn a_snapshot_past_a_limit_or_in_an_archived_log_is_refused() {
    let mut cluster =
        Cluster::found(1, Limits { event_bytes: 200, snapshot_key_bytes: 3, ..Limits::default() });
    let archive = ArchiveLog { log: LogRef::existing(LOG) };
    let commands = [
        (add(b"long", 0, b"", false), Some(Reason::LimitExceeded)),
        (add(b"k", 0, &[0; 200], false), Some(Reason::LimitExceeded)),
        (add(b"k", 1 << 63, b"", false), Some(Reason::Invalid)),
        (add(b"k", (1 << 63) - 1, b"", true), Some(Reason::OutOfRange { head: Position(0) })),
        (add(b"k", 0, b"", true), None),
        (archive.into(), None),
        (add(b"k", 0, b"", false), Some(Reason::ReadOnly)),
        (delete(b"k", u64::MAX), None),
    ];
    let (commands, expected): (Vec<_>, Vec<_>) = commands.into_iter().unzip();
    assert_eq!(write_all(&mut cluster, commands), expected);
}
