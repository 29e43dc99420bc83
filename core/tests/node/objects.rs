//! A history in an object store.

use std::sync::Arc;

use quorlog_core::TakeCheckpoint;
use quorlog_core::backup::{self, Choice, Error, History, Place, recover};
use quorlog_core::disk::{Disk, Files, MemoryDisk};
use quorlog_core::fault::Fault;
use quorlog_core::logs::{self, DeclareTrimmed, DestroyLog, Retention, SetRetention, TrimLog, TrimmedEvents};
use quorlog_core::model::{Condition, Position};
use quorlog_core::node::{Health, PurgeStatus};
use quorlog_core::objects::{ObjectStore, Tiers};
use quorlog_core::tags::AddTags;

use super::*;
use crate::bucket::Bucket;
use crate::erasure::{erase, holders, person, secret};
use crate::offline::back_up;

const EVENTS: u64 = 300;
/// Long enough for a probe, a sweep and a checkpoint.
const SETTLING_MS: u64 = 25_000;

/// A cluster with `EVENTS` people, of whom only the last few are on its disks.
fn filled(nodes: usize) -> (Cluster, Arc<Bucket>) {
    let (mut cluster, bucket) = Cluster::found_with_bucket(nodes, Limits::tiny());
    (0..EVENTS).for_each(|number| assert_eq!(store(&mut cluster, 0, person(number)), Ok(number)));
    cluster.run_for(SETTLING_MS);
    (cluster, bucket)
}

fn secrets(numbers: std::ops::Range<u64>) -> Vec<String> {
    numbers.map(secret).collect()
}

fn needle(number: u64) -> Vec<u8> {
    secret(number).as_bytes()[3..13].to_vec()
}

fn tiers(cluster: &mut Cluster, node: usize) -> Tiers {
    cluster.read(node).unwrap().all_tiers()
}

/// The payloads that a door would send, and how often it would have waited for downloads.
fn serve(cluster: &mut Cluster, query: Query, direction: Direction) -> Result<(Vec<String>, usize), Fault> {
    let request = ScanRequest { log: LogRef::existing(LOG), query, from: None, limit: None, direction };
    let mut scan = Scan::new(cluster.read(0).unwrap(), request, &Limits::default()).unwrap();
    let (mut payloads, mut waits, mut _held) = (Vec::new(), 0, Vec::new());
    while !scan.is_done() {
        match scan.next_page(Budget { events: 100, bytes: 1 << 20 }) {
            Err(Fault::NotDownloaded(downloads)) => {
                _held = downloads
                    .iter()
                    .map(|each| cluster.objects[&0].download(each))
                    .collect::<Result<_, _>>()?;
                waits += 1;
            }
            page => payloads.extend(page?.into_iter().map(|it| String::from_utf8(it.event.payload).unwrap())),
        }
    }
    Ok((payloads, waits))
}

#[test]
fn old_events_leave_every_disk_and_a_wiped_node_returns_without_them() {
    let (mut cluster, bucket) = filled(3);
    let bytes = logs::lookup(&cluster.read(0).unwrap(), &LogRef::existing(LOG)).unwrap().unwrap().bytes;
    for node in 0..3 {
        let Tiers { local_bytes, uploaded_bytes, lag_bytes } = tiers(&mut cluster, node);
        assert!(local_bytes <= 2 * cluster.limits.local_bytes && uploaded_bytes + lag_bytes == bytes);
        assert!(
            (0..EVENTS / 2)
                .all(|number| holders(&cluster, node, number).iter().all(|file| file.contains("wal")))
        );
    }
    let names = bucket.names();
    cluster.disks[2] = Arc::default();
    bucket.take_reads();
    cluster.start(2).unwrap();
    cluster.wait_until_ready(2);
    assert!(bucket.take_reads() <= 4 && names.len() > 4 && bucket.names() == names, "only probes read");
    (0..3).for_each(|node| assert_eq!(payloads(&mut cluster, node), secrets(0..EVENTS)));
}

#[test]
fn a_scan_reads_ahead_and_a_read_by_tag_asks_for_its_blocks_at_once() {
    let limits = Limits { cache_bytes: 4 << 20, object_bytes: 16 << 10, ..Limits::tiny() };
    let (mut cluster, bucket) = Cluster::found_with_bucket(1, Limits { local_bytes: 1 << 20, ..limits });
    (0..900).for_each(|number| _ = store(&mut cluster, 0, person(number)));
    cluster.run_for(SETTLING_MS);
    cluster.limits.local_bytes = 0;
    let by_tag = Query::tagged(Tag::new("customer", "1"));
    for (query, direction) in [(Query::all(), Direction::Forwards), (by_tag, Direction::Backwards)] {
        cluster.start(0).unwrap();
        cluster.run_for(SETTLING_MS);
        bucket.take_reads();
        let (mut expected, is_scan) = (secrets(0..900), query.matches_all());
        if !is_scan {
            expected = expected.into_iter().skip(1).step_by(3).rev().collect();
        }
        let (found, waits) = serve(&mut cluster, query, direction).unwrap();
        // There are over a hundred blocks.
        assert!(found == expected && (1..15).contains(&waits), "{waits}");
        assert_eq!(bucket.take_reads() < 15, is_scan);
    }
}

#[test]
fn every_command_goes_on_while_the_store_is_down_and_a_read_names_the_cause() {
    let (mut cluster, bucket) = filled(3);
    bucket.set_down(true);
    let (log, marked) = (LogRef::existing(LOG), Tag::new("marked", "yes"));
    let unless = |tag: &Tag| Append {
        condition: Some(Condition { query: Query::tagged(tag.clone()), since: None }),
        ..append("new")
    };
    let conflict = |position| Err(Reason::ConditionNotMet { position: Position(position) });
    assert_eq!(store(&mut cluster, 1, unless(&Tag::new("customer", "2"))), conflict(2));
    assert_eq!(store(&mut cluster, 1, unless(&marked)), Ok(EVENTS));
    cluster
        .write(1, AddTags { log: log.clone(), position: Position(7), tags: vec![marked.clone()] })
        .unwrap();
    assert_eq!(store(&mut cluster, 2, unless(&marked)), conflict(7));
    cluster.write(0, DeclareTrimmed { log: log.clone(), trimmed: TrimmedEvents::Forget }).unwrap();
    cluster.write(0, TrimLog { log: log.clone(), below: Position(10) }).unwrap();
    let id = logs::lookup(&cluster.read(0).unwrap(), &log).unwrap().unwrap().uid.log;
    let max_bytes = Some(cluster.read(0).unwrap().bytes_from(id, Position(20)).unwrap());
    cluster
        .write(0, SetRetention { log, retention: Retention { max_bytes, max_age_ms: Some(1 << 40) } })
        .unwrap();

    let recent = serve(&mut cluster, Query::tagged(Tag::new("text", "new")), Direction::Forwards);
    assert_eq!(recent, Ok((vec!["new".to_owned()], 0)));
    let failure = serve(&mut cluster, Query::all(), Direction::Forwards).unwrap_err().to_string();
    assert_eq!(failure, "the object store has failed: cannot reach the bucket: connection refused");
    cluster.run_for(SETTLING_MS);
    assert!(
        (0..3).all(|node| cluster.status(node).health == Health::Ready
            && cluster.status(node).object_fault.is_some())
    );

    bucket.set_down(false);
    cluster.run_for(SETTLING_MS);
    assert_eq!(cluster.status(0).object_fault, None);
    assert_eq!(payloads(&mut cluster, 0), [secrets(20..EVENTS), vec!["new".to_owned()]].concat());
}

#[test]
fn an_erasure_reaches_the_objects_once_every_member_is_up() {
    let (mut cluster, bucket) = filled(3);
    let victims = || (1..EVENTS / 2).step_by(3);
    assert!(victims().all(|number| bucket.holds(&needle(number))), "the search is blind");
    let absent = (1..3).find(|node| *node != cluster.leader()).unwrap();
    cluster.kill(absent);
    let (erased, index) = erase(&mut cluster, 0, "1", false);
    let expected = Vec::from_iter(
        (0..EVENTS).map(|number| if number % 3 == 1 { String::new() } else { secret(number) }),
    );
    assert_eq!((erased, payloads(&mut cluster, 0)), (EVENTS / 3, expected.clone()));
    assert_eq!(
        cluster.status(0).purge_status(index).unwrap().down,
        [&absent.to_string(), PurgeStatus::OBJECT_STORE]
    );

    cluster.start(absent).unwrap();
    cluster.run_until(|cluster| {
        cluster.status(0).purge_status(index).is_some_and(|status| status.purged.len() == 4)
    });
    assert!(victims().all(|number| !bucket.holds(&needle(number))));
    assert_eq!(payloads(&mut cluster, absent), expected);
}

#[test]
fn a_lost_object_holds_up_no_other_and_no_purge_is_claimed_until_it_is_back() {
    let (mut cluster, bucket) = filled(3);
    let objects = bucket.objects("").unwrap();
    let read =
        |object: &backup::Object| (object.name.clone(), bucket.get(&object.name, 0..object.bytes).unwrap());
    let has_victim = |(_, bytes): &(_, Vec<u8>)| bytes.windows(10).any(|each| each == needle(1));
    let (name, bytes) = objects.iter().map(read).find(has_victim).unwrap();
    bucket.delete(&name).unwrap();
    let (_, index) = erase(&mut cluster, 0, "1", false);
    cluster.run_for(SETTLING_MS);
    assert!((1..EVENTS).step_by(3).all(|number| !bucket.holds(&needle(number))));
    for node in 0..3 {
        assert_eq!(cluster.status(node).purge_status(index).unwrap().down, [PurgeStatus::OBJECT_STORE]);
        assert!(cluster.status(node).object_problem().is_some());
    }

    bucket.put(&name, &bytes).unwrap();
    cluster.run_for(SETTLING_MS);
    assert_eq!(cluster.status(0).purge_status(index).unwrap().purged.len(), 4);
    assert!(!bucket.holds(&needle(1)) && cluster.status(0).object_problem().is_none());
}

#[test]
fn a_loss_that_a_read_meets_is_reported_until_the_object_is_back_or_trimmed() {
    for is_put_back in [true, false] {
        let (mut cluster, bucket) = filled(3);
        let is_first = |name: &String| name.split('-').nth(3) == Some("0");
        let name = bucket.names().into_iter().find(is_first).unwrap();
        let bytes = bucket.files.read_all(&name).unwrap();
        bucket.put(&name, &vec![0; bytes.len()]).unwrap();
        assert!(matches!(serve(&mut cluster, Query::all(), Direction::Forwards), Err(Fault::ObjectLost(_))));
        for _ in 0..3 {
            assert!(cluster.status(0).object_problem().unwrap().contains(&name));
            cluster.run_for(SETTLING_MS);
            assert!((0..3).all(|node| cluster.status(node).object_problem().is_some()));
        }
        if is_put_back {
            bucket.put(&name, &bytes).unwrap();
        } else {
            cluster.write(0, TrimLog { log: LogRef::existing(LOG), below: Position(EVENTS / 2) }).unwrap();
        }
        cluster.run_for(SETTLING_MS);
        (0..3).for_each(|node| assert_eq!(cluster.status(node).object_problem(), None));
    }
}

#[test]
fn trimmed_destroyed_and_unrecorded_objects_are_deleted_but_not_under_a_reader() {
    let (mut cluster, bucket) = filled(3);
    let (names, old_view) = (bucket.names(), cluster.read(2).unwrap());
    let orphan = format!("{}-0-1-00000000000000ff", names[0].rsplitn(4, '-').last().unwrap());
    let strangers = ["events-00000000000000aa-1-0-1-00000000000000ff", "notes.txt"];
    strangers.into_iter().chain([&*orphan]).for_each(|name| bucket.put(name, b"x").unwrap());
    cluster.write(0, TrimLog { log: LogRef::existing(LOG), below: Position(EVENTS / 2) }).unwrap();
    cluster.run_for(SETTLING_MS);
    assert!(bucket.holds(&needle(0)));
    drop(old_view);
    cluster.run_for(SETTLING_MS);
    assert!(!bucket.holds(&needle(0)) && !bucket.names().contains(&orphan));
    assert_eq!(payloads(&mut cluster, 1), secrets(EVENTS / 2..EVENTS));

    cluster.write(0, DestroyLog { log: LogRef::existing(LOG) }).unwrap();
    cluster.run_for(SETTLING_MS);
    assert_eq!(bucket.names(), strangers);
}

#[test]
fn a_node_with_the_wrong_store_drops_nothing_and_as_leader_uploads_nothing() {
    let (mut cluster, _) = filled(3);
    let wrong = Bucket::new();
    cluster.bucket = Some(wrong.clone());
    cluster.start(2).unwrap();
    cluster.wait_until_ready(2);
    let before = tiers(&mut cluster, 2).local_bytes;
    for round in 1..3 {
        (0..EVENTS).for_each(|number| _ = store(&mut cluster, 0, person(round * EVENTS + number)));
        cluster.order(0, quorlog_core::node::Order::Transfer("2".into())).unwrap();
        cluster.run_for(SETTLING_MS);
    }
    assert!(cluster.status(2).object_fault.unwrap().to_string().contains("it is missing"));
    assert!(tiers(&mut cluster, 2).local_bytes > before + 2 * EVENTS * 32 && wrong.names().is_empty());
    assert_eq!(payloads(&mut cluster, 0), secrets(0..3 * EVENTS));
}

#[test]
fn many_small_logs_leave_the_disk_too() {
    let (mut cluster, _) =
        Cluster::found_with_bucket(1, Limits { checkpoint_bytes: 256 << 10, ..Limits::tiny() });
    let mut rng = fastrand::Rng::with_seed(1);
    for number in 0..3000 {
        let event = Event { payload: Vec::from_iter((0..2000).map(|_| rng.u8(..))), ..Event::default() };
        store(&mut cluster, 0, Append::new(LogRef::or_create(format!("log {}", number % 60)), vec![event]))
            .unwrap();
    }
    cluster.write(0, TakeCheckpoint).unwrap();
    cluster.run_for(SETTLING_MS);
    let files = cluster.disks[0].list().unwrap().into_iter().filter(|file| !file.contains("wal"));
    let disk_bytes: u64 = files.map(|file| cluster.disks[0].size(&file).unwrap()).sum();
    assert!(tiers(&mut cluster, 0).uploaded_bytes > 5_900_000 && disk_bytes < 1_500_000, "{disk_bytes}");
}

#[test]
fn a_disk_that_has_filled_while_the_store_was_down_empties_when_that_returns() {
    let (mut cluster, bucket) = (
        Cluster::stopped(1, Vec::new(), Limits { object_bytes: 1 << 20, ..Limits::default() }),
        Bucket::new(),
    );
    let mut device = cluster.devices.entry(0).or_default().lock();
    (device.free_bytes, device.size_bytes) = (Some(48 << 20), Some(48 << 20));
    drop(device);
    cluster.bucket = Some(bucket.clone());
    bucket.set_down(true);
    cluster.add();
    cluster.wait_until_ready(0);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut noise = || {
        let event = Event { payload: Vec::from_iter((0..500_000).map(|_| rng.u8(..))), ..Event::default() };
        Append::new(LogRef::or_create(LOG), vec![event])
    };
    while cluster.write(0, noise()).is_ok() {}
    cluster.run_for(3000);
    assert_eq!(cluster.status(0).health, Health::DiskFull);
    bucket.set_down(false);
    cluster.wait_until_ready(0);
    (0..100).for_each(|_| _ = cluster.write(0, noise()).unwrap());
}

/// Starts a lone node on `disk` and destroys its log, which must leave the objects of the old cluster alone.
fn check_successor(disk: Arc<MemoryDisk>, bucket: &Arc<Bucket>, old_names: &[String], expected: &[String]) {
    let mut successor = Cluster::stopped(1, vec![disk], Limits::tiny());
    successor.bucket = Some(bucket.clone());
    successor.start(0).unwrap();
    successor.run_for(SETTLING_MS);
    let objects = Vec::from_iter(successor.read(0).unwrap().objects().map(|object| object.unwrap().name()));
    assert!(!objects.is_empty() && objects.iter().all(|name| !old_names.contains(name)));
    assert_eq!(payloads(&mut successor, 0), expected);
    successor.write(0, DestroyLog { log: LogRef::existing(LOG) }).unwrap();
    successor.run_for(SETTLING_MS);
    assert_eq!(bucket.names(), old_names);
}

#[test]
fn a_backup_has_the_objects_and_a_restore_makes_its_own_without_what_was_erased_since() {
    let ((mut cluster, bucket), place) = (filled(1), Files::new(Arc::new(MemoryDisk::default())));
    let index = back_up(&mut cluster, place.clone(), None).unwrap();
    erase(&mut cluster, 0, "1", false);
    back_up(&mut cluster, place.clone(), None).unwrap();
    let (history, expected) = (History::read(Arc::new(place)).unwrap(), payloads(&mut cluster, 0));
    let chosen = history.choose(Choice::Index(index), None).unwrap();
    let restore = |bucket: Option<&Arc<Bucket>>| {
        let (disk, later) = (Arc::new(MemoryDisk::default()), history.later(chosen).unwrap().view);
        let objects = bucket.map(|bucket| ObjectStore::new(bucket.clone(), &Limits::tiny()));
        let target = (&Files::new(disk.clone()), objects.as_ref());
        backup::restore((&history, chosen), later.as_ref(), target, (&Limits::tiny(), 9), |_| {})
            .map(|_| disk)
    };
    assert_eq!(restore(None).err(), Some(Error::NoObjectStore));
    for bucket in [Bucket::new(), bucket] {
        let old_names = bucket.names();
        let disk = restore(Some(&bucket)).unwrap();
        assert!(bucket.holds(&needle(0)) && !bucket.holds(&needle(1)));
        check_successor(disk, &bucket, &old_names, &expected);
    }
}

#[test]
fn a_recovered_cluster_copies_the_objects_of_the_old_one() {
    let (mut cluster, bucket) = filled(3);
    (0..3).for_each(|node| cluster.kill(node));
    recover(&Files::new(cluster.disks[0].clone()), &Limits::tiny(), 9).unwrap();
    check_successor(cluster.disks[0].clone(), &bucket, &bucket.names(), &secrets(0..EVENTS));
}

#[test]
fn a_copy_of_a_data_directory_leaves_the_objects_of_the_original_alone() {
    let (mut cluster, bucket) = filled(1);
    let mut copy = Cluster::stopped(1, vec![Arc::new(cluster.disks[0].copy())], Limits::tiny());
    (EVENTS..2 * EVENTS).for_each(|number| _ = store(&mut cluster, 0, person(number)));
    cluster.run_for(SETTLING_MS);
    let names = bucket.names();
    copy.bucket = Some(bucket.clone());
    // Its entries soon pass those of the original.
    for _ in 0..2 {
        copy.start(0).unwrap();
        copy.run_for(SETTLING_MS);
        (0..2 * EVENTS).for_each(|_| _ = store(&mut copy, 0, append("other")));
        assert!(copy.status(0).object_fault.unwrap().to_string().contains("quorlog recover"));
        assert_eq!(bucket.names(), names);
    }
    let expected = payloads(&mut copy, 0);
    recover(&Files::new(copy.disks[0].clone()), &Limits::tiny(), 9).unwrap();
    check_successor(copy.disks[0].clone(), &bucket, &names, &expected);
}

/// What the committed example of format 2 has: events that are trimmed, erased, retagged, outlined and still whole.
fn fixture_events() -> Vec<String> {
    Vec::from_iter((10..EVENTS).map(|number| if number % 3 == 1 { String::new() } else { secret(number) }))
}

#[test]
fn the_committed_outlines_and_objects_read_back() {
    let (mut cluster, bucket) =
        (Cluster::stopped(1, vec![fixtures::load("format-2/outlined")], Limits::tiny()), Bucket::new());
    let objects = Files::new(fixtures::load("format-2/objects"));
    objects
        .list()
        .unwrap()
        .iter()
        .for_each(|name| bucket.put(name, &objects.read_all(name).unwrap()).unwrap());
    cluster.bucket = Some(bucket.clone());
    cluster.start(0).unwrap();
    let (all, waits) = serve(&mut cluster, Query::all(), Direction::Forwards).unwrap();
    assert!(all == fixture_events() && waits > 0);
    let marked = serve(&mut cluster, Query::tagged(Tag::new("marked", "yes")), Direction::Forwards);
    assert_eq!(marked.unwrap().0, [secret(12)]);
    cluster.run_for(SETTLING_MS);
    assert_eq!((cluster.status(0).object_fault, bucket.names()), (None, objects.list().unwrap()));
}

#[test]
#[ignore = "it replaces the committed fixtures"]
fn write_the_fixtures() {
    let ((mut cluster, bucket), log) = (filled(1), LogRef::existing(LOG));
    cluster
        .write(0, AddTags { log: log.clone(), position: Position(12), tags: vec![Tag::new("marked", "yes")] })
        .unwrap();
    cluster.write(0, TrimLog { log, below: Position(10) }).unwrap();
    erase(&mut cluster, 0, "1", true);
    cluster.run_for(SETTLING_MS);
    assert_eq!(payloads(&mut cluster, 0), fixture_events());
    fixtures::save("format-2/outlined", &Files::new(cluster.disks[0].clone()));
    fixtures::save("format-2/objects", &bucket.files);
}
