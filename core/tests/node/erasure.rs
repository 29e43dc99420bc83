//! Where an event's bytes can be, and that an erasure takes them from each place.

use quorlog_core::TakeCheckpoint;
use quorlog_core::dedup::{AppendUnique, CreateDedupLog, DedupOutcome, Policy};
use quorlog_core::disk::Files;
use quorlog_core::erasure::{Erasure, PurgeLog, Purging};
use quorlog_core::ingest::{Mark, OpenAgent, Record};
use quorlog_core::logs::{DestroyLog, TrimLog};
use quorlog_core::model::{Condition, Position, RaftIndex};
use quorlog_core::node::PurgeStatus;
use quorlog_core::tags::RemoveTags;
use xxhash_rust::xxh3::xxh3_128;

use super::*;

/// Text with no repeats for compression to hide.
pub fn secret(number: u64) -> String {
    xxh3_128(&number.to_le_bytes()).to_le_bytes().iter().map(|byte| char::from(b'0' + byte % 75)).collect()
}

/// It belongs to one of three customers.
fn personal(number: u64) -> Event {
    let tags = vec![Tag::new("customer", (number % 3).to_string())];
    Event { id: secret(number), payload: secret(number).into(), tags, ..Event::default() }
}

pub fn person(number: u64) -> Append {
    Append::new(LogRef::or_create(LOG), vec![personal(number)])
}

fn files_with(cluster: &Cluster, node: usize, needle: &[u8]) -> Vec<String> {
    let files = Files::new(cluster.disks[node].clone());
    let has_it =
        |name: &String| files.read_all(name).unwrap().windows(needle.len()).any(|bytes| bytes == needle);
    files.list().unwrap().into_iter().filter(has_it).collect()
}

/// The node's files that have the secret. Compression may take its ends for the repeat of another's.
pub fn holders(cluster: &Cluster, node: usize, number: u64) -> Vec<String> {
    files_with(cluster, node, &secret(number).as_bytes()[3..13])
}

fn wait_for_purge(cluster: &mut Cluster, node: usize, index: RaftIndex) -> PurgeStatus {
    cluster.run_until(|cluster| {
        cluster.status(node).purge_status(index).is_some_and(|status| status.waiting.is_empty())
    });
    cluster.status(node).purge_status(index).unwrap()
}

fn purge(cluster: &mut Cluster, node: usize) -> RaftIndex {
    let outcome = cluster.write(node, PurgeLog { name: LOG.into() });
    let Ok(Outcome::Purging(Purging::Requested(index))) = outcome else { panic!("{outcome:?}") };
    wait_for_purge(cluster, node, index);
    index
}

/// Erases a customer and waits for the purge. Gives the count of events, and the entry that asked for it.
pub fn erase(cluster: &mut Cluster, node: usize, customer: &str, untags: bool) -> (u64, RaftIndex) {
    let tag = Tag::new("customer", customer);
    let untag = Vec::from_iter(untags.then(|| tag.clone()));
    let erasure = Erasure {
        log: LogRef::existing(LOG),
        query: Query::tagged(tag),
        positions: Vec::new(),
        untag,
        below: None,
    };
    carry_out(cluster, node, erasure)
}

fn at(log: &str, position: u64) -> Erasure {
    Erasure {
        log: LogRef::existing(log),
        query: Query::all(),
        positions: vec![Position(position)],
        untag: Vec::new(),
        below: None,
    }
}

fn carry_out(cluster: &mut Cluster, node: usize, erasure: Erasure) -> (u64, RaftIndex) {
    let (mut steps, mut count) = (erasure.plan(&cluster.read(node).unwrap(), &cluster.limits).unwrap(), 0);
    while let Some(step) = steps.pop() {
        let Outcome::Erased(answer) = cluster.write(node, step.clone()).unwrap() else {
            panic!("not an erasure's")
        };
        count += answer.events;
        steps.extend(step.advance(answer));
    }
    (count, purge(cluster, node))
}

#[test]
fn an_erasure_takes_its_events_and_no_others_from_every_file_and_a_member_that_was_down_follows() {
    // With the default limits all is still in the WAL, and with tiny ones most is in segments and recycled files.
    for limits in [Limits::default(), Limits::tiny()] {
        let mut cluster = Cluster::found(3, limits);
        (0..450).for_each(|number| assert_eq!(store(&mut cluster, 0, person(number)), Ok(number)));
        cluster.run_for(100);
        cluster.kill(2);
        cluster.run_for(5000);
        let (count, index) = erase(&mut cluster, 0, "1", false);
        assert_eq!((count, &wait_for_purge(&mut cluster, 0, index).down[..]), (150, &["2".to_owned()][..]));
        assert_ne!(holders(&cluster, 2, 1), [""; 0]);
        cluster.start(2).unwrap();
        cluster.run_until(|cluster| {
            cluster.status(0).purge_status(index).is_some_and(|status| status.purged.len() == 3)
        });

        let expected = Vec::from_iter(
            (0..450).map(|number| if number % 3 == 1 { String::new() } else { secret(number) }),
        );
        for node in 0..3 {
            for number in [0, 1, 2, 3, 4, 223, 224, 447, 448, 449] {
                let files = holders(&cluster, node, number);
                assert_eq!(files.is_empty(), number % 3 == 1, "event {number} on {node}: {files:?}");
            }
            cluster.kill(node);
            cluster.start(node).unwrap();
            cluster.wait_until_ready(node);
            assert_eq!(payloads(&mut cluster, node), expected);
        }
        assert_eq!(erase(&mut cluster, 0, "1", false).0, 0);
    }
}

#[test]
fn a_condition_finds_an_erased_event_until_its_tag_is_removed() {
    let mut cluster = Cluster::found(1, Limits::tiny());
    let customer = secret(99);
    let tagged = Event { tags: vec![Tag::new("customer", customer.as_str())], ..personal(1) };
    store(&mut cluster, 0, Append::new(LogRef::or_create(LOG), vec![tagged.clone()])).unwrap();
    let condition = Condition { query: Query::tagged(tagged.tags[0].clone()), since: None };
    let guarded = Append { condition: Some(condition), ..append("again") };

    assert_eq!(erase(&mut cluster, 0, &customer, false).0, 1);
    assert_eq!(
        store(&mut cluster, 0, guarded.clone()),
        Err(Reason::ConditionNotMet { position: Position(0) })
    );
    assert_ne!(holders(&cluster, 0, 99), [""; 0]);
    assert_eq!(erase(&mut cluster, 0, &customer, true).0, 1);
    assert_eq!(holders(&cluster, 0, 99), [""; 0]);
    assert_eq!(store(&mut cluster, 0, guarded), Ok(1));
}

#[test]
fn a_log_that_stores_each_payload_once_forgets_what_is_erased() {
    let mut cluster = Cluster::found(1, Limits::tiny());
    cluster.write(0, CreateDedupLog { name: LOG.into(), policy: Policy::Payload }).unwrap();
    let is_new = |cluster: &mut Cluster, number| {
        let outcome = cluster.write(0, AppendUnique::new(LogRef::existing(LOG), personal(number)));
        matches!(outcome.unwrap(), Outcome::Dedup(DedupOutcome::Stored(_)))
    };
    assert_eq!([0, 1, 1].map(|number| is_new(&mut cluster, number)), [true, true, false]);
    erase(&mut cluster, 0, "1", false);
    assert_eq!([0, 1].map(|number| is_new(&mut cluster, number)), [false, true]);
}

#[test]
fn an_erasure_takes_every_part_of_a_rejected_copy() {
    let limits = Limits { event_bytes: 2000, ..Limits::default() };
    let mut cluster = Cluster::found(1, limits);
    let mut chain =
        ingest::try_open(&mut cluster, OpenAgent { log: LogRef::or_create(LOG), session: None }).unwrap();
    let large = |number| Event {
        payload: ["-".repeat(5000), secret(number)].concat().into(),
        id: String::new(),
        ..personal(number)
    };
    for number in [1, 2] {
        ingest::send(&mut cluster, &mut chain, vec![Record::new(Mark::of(number), large(number))]).unwrap();
    }
    let (parts, _) = erase(&mut cluster, 0, "1", false);
    assert_eq!([1, 2].map(|number| holders(&cluster, 0, number).is_empty()), [true, false]);
    assert_eq!(carry_out(&mut cluster, 0, at("log.rejected", parts)).0, parts);
    assert_eq!(holders(&cluster, 0, 2), [""; 0]);
}

#[test]
fn an_erasure_also_takes_the_tags_that_were_removed_before_it() {
    let (mut cluster, tags) = (Cluster::found(1, Limits::tiny()), vec![Tag::new("email", secret(99))]);
    store(
        &mut cluster,
        0,
        Append::new(LogRef::or_create(LOG), vec![Event { tags: tags.clone(), ..personal(1) }]),
    )
    .unwrap();
    cluster.write(0, RemoveTags { log: LogRef::existing(LOG), position: Position(0), tags }).unwrap();
    carry_out(&mut cluster, 0, at(LOG, 0));
    assert_eq!(holders(&cluster, 0, 99), [""; 0]);
}

#[test]
fn a_retry_spares_what_has_been_written_since_the_first_try() {
    let mut cluster = Cluster::found(1, Limits::default());
    [1, 4].into_iter().for_each(|number| assert!(store(&mut cluster, 0, person(number)).is_ok()));
    let query = Query::tagged(Tag::new("customer", "1"));
    carry_out(
        &mut cluster,
        0,
        Erasure { query, positions: Vec::new(), below: Some(Position(1)), ..at(LOG, 0) },
    );
    assert_eq!(payloads(&mut cluster, 0), [String::new(), secret(4)]);
}

#[test]
fn a_purge_takes_what_a_trim_or_a_destroy_has_left() {
    for limits in [Limits::default(), Limits::tiny()] {
        let mut cluster = Cluster::found(1, limits);
        (0..40).for_each(|number| assert_eq!(store(&mut cluster, 0, person(number)), Ok(number)));
        cluster.write(0, TakeCheckpoint).unwrap();
        cluster.write(0, TrimLog { log: LogRef::existing(LOG), below: Position(25) }).unwrap();
        purge(&mut cluster, 0);
        assert!((0..40).all(|number| holders(&cluster, 0, number).is_empty() == (number < 25)));
        assert_eq!(payloads(&mut cluster, 0), Vec::from_iter((25..40).map(secret)));

        cluster.write(0, DestroyLog { log: LogRef::existing(LOG) }).unwrap();
        purge(&mut cluster, 0);
        assert!((0..40).all(|number| holders(&cluster, 0, number).is_empty()));
    }
}

#[test]
fn an_erasure_that_restricts_nothing_or_names_no_event_is_refused() {
    let mut cluster = Cluster::found(1, Limits::default());
    store(&mut cluster, 0, person(0)).unwrap();
    let (view, head) = (cluster.read(0).unwrap(), Position(1));
    for (positions, reason) in
        [(vec![], Reason::Invalid), (vec![Position(0), head], Reason::OutOfRange { head })]
    {
        let erasure = Erasure {
            log: LogRef::existing(LOG),
            query: Query::all(),
            positions,
            untag: Vec::new(),
            below: None,
        };
        assert_eq!(erasure.plan(&view, &cluster.limits).unwrap_err().reason(), Some(reason));
    }
}
