//! The bytes on disk are for ever, and the same on every node.

use fastrand::Rng;

use super::model::{EVERYTHING, Note};
use super::world::{World, for_seeds};
use crate::format::packed::PackedEvents;
use crate::model::{EntryId, Event, LogId, Position, Query, RaftIndex, Tag, Term, Timestamp};

/// One line for each file: its name, and its bytes in hexadecimal.
const GOLDEN: &str = include_str!("format-1.txt");
const LOG: LogId = LogId(7);

fn sample() -> World {
    let mut world = World::new(0);
    let store = &mut world.store;
    let event = |payload: &[u8]| Event {
        kind: "enrolled".to_owned(),
        timestamp: Timestamp(1000),
        tags: vec![Tag::new("course", "c1")],
        payload: payload.to_vec(),
        ..Event::default()
    };
    store.create_log(LOG);
    store.append(
        LOG,
        PackedEvents::of(&[event(b"trimmed"), event(b"plain"), event(&[b'z'; 200]), event(b"")]),
        Timestamp(2000),
        40,
        drop,
    );
    store.trim(LOG, Position(1)).unwrap();
    store.set_tags(LOG, Position(2), vec![Tag::new("course", "c2")]).unwrap();
    store.put(LogId::CLUSTER, &1, &Note(vec![0xaa; 130]));
    store.put(LOG, &2, &Note(b"inline".to_vec()));
    store.delete::<Note>(LOG, &3);
    store.set_applied(EntryId { index: RaftIndex(9), term: Term(2) });
    store.freeze();
    world.settle();
    world
}

#[test]
fn a_small_store_is_written_as_the_golden_bytes() {
    let world = sample();
    let line = |name: &String| {
        let hex: Vec<_> =
            world.files.read_all(name).unwrap().iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{name} {}\n", hex.concat())
    };
    let written: String = world.names("").iter().map(line).collect();
    assert!(written == GOLDEN, "the format has changed to:\n{written}");
}

#[test]
fn the_golden_bytes_read_back() {
    let world = World::new(0);
    for (name, hex) in GOLDEN.lines().filter_map(|line| line.split_once(' ')) {
        let bytes: Vec<_> =
            (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
        world.files.replace(name, &bytes).unwrap();
    }
    let view = world.reopened().store.view().clone();
    assert_eq!(view.digest(), sample().store.view().digest());
    for (course, position) in [("c1", 1), ("c2", 2)] {
        let found = view.first_match(LOG, &Query::tagged(Tag::new("course", course)), EVERYTHING);
        assert_eq!(found, Ok(Some(Position(position))));
    }
}

#[test]
fn equal_checkpoints_make_equal_segments_whatever_the_merges_and_restarts() {
    for_seeds(10, |seed| {
        let (steady, mut erratic, mut rng) = (World::grown(seed, 10), World::new(seed), Rng::with_seed(seed));
        for _ in 0..10 {
            (0..20).for_each(|_| erratic.change());
            erratic.store.freeze();
            while erratic.store.is_flushing() {
                erratic.stir(&mut rng);
            }
            if rng.u8(..3) == 0 {
                erratic.settle();
                erratic = erratic.reopened();
            }
        }
        erratic.settle();
        assert_eq!(steady.names("segment"), erratic.names("segment"));
        for name in steady.names("segment") {
            assert_eq!(steady.files.read_all(&name), erratic.files.read_all(&name));
        }
    });
}
