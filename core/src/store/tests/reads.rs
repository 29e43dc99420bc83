//! Reads give the model's answers, wherever the data lies.

use fastrand::Rng;

use super::model::{EVERYTHING, Note, read_all};
use super::world::{World, for_seeds};
use crate::codec::Version;
use crate::fault::Fault;
use crate::format::packed::PackedEvents;
use crate::limits::Limits;
use crate::model::{Criterion, Event, LogId, Position, Query, Tag, Timestamp};
use crate::store::run::Tree;
use crate::store::{Budget, Checkpoint, Searched, Staging, Store, StoreDone, StoreJob, View};

const LOG: LogId = LogId(1);
const AMPLE: Budget = Budget { events: 1000, bytes: usize::MAX };

#[test]
fn views_old_and_new_match_the_model_through_checkpoints_merges_and_reopening() {
    for_seeds(30, |seed| {
        let (mut world, mut rng, mut views) = (World::new(seed), Rng::with_seed(!seed), Vec::new());
        for _ in 0..400 {
            world.change();
            (0..3).for_each(|_| world.stir(&mut rng));
            match rng.u8(..100) {
                0..15 if world.store.can_freeze() => world.store.freeze(),
                15..18 => world.check(),
                18 => views.push((world.store.view().clone(), world.model.clone())),
                19 if world.store.can_freeze() => {
                    world.store.freeze();
                    world.settle();
                    world = world.reopened();
                }
                _ => {}
            }
        }
        world.settle();
        world.check();
        for (view, model) in views {
            model.check(&view, &mut rng).unwrap();
        }
    });
}

#[test]
fn the_digest_follows_content_and_not_layout() {
    for_seeds(10, |seed| {
        let (on_disk, mut in_memory) = (World::grown(seed, 8), World::new(seed));
        (0..on_disk.model.applied.index.0).for_each(|_| in_memory.change());
        let digest = on_disk.store.view().digest().unwrap();
        assert_eq!(in_memory.store.view().digest(), Ok(digest));
        in_memory.store.put(LogId::CLUSTER, &1000, &Note(Vec::new()));
        assert_ne!(in_memory.store.view().digest(), Ok(digest));
    });
}

fn with_events(count: u64, tags: impl Fn(u64) -> Vec<Tag>) -> World {
    let limits =
        Limits { segment_block_bytes: 1024, run_block_bytes: 1024, segment_bytes: 100_000, ..Limits::tiny() };
    let mut world = World::with_limits(&limits);
    world.store.create_log(LOG);
    for position in 0..count {
        let event = Event { tags: tags(position), ..Event::default() };
        world.store.append(LOG, PackedEvents::of(&[event]), Timestamp(0), position, drop);
        if (position + 1) % (count / 5) == 0 {
            world.store.freeze();
            world.settle();
        }
    }
    world
}

#[test]
fn retagging_changes_the_digest() {
    let mut world = with_events(5, |_| Vec::new());
    let before = world.store.view().digest().unwrap();
    world.store.set_tags(LOG, Position(2), vec![Tag::new("a", "b")]).unwrap();
    assert_ne!(world.store.view().digest().unwrap(), before);
}

#[test]
fn a_search_through_tags_that_were_added_and_removed_stops_when_its_steps_run_out() {
    let (mut world, tag) = (with_events(1000, |_| Vec::new()), Tag::new("pending", ""));
    world.store.set_version(Version::NEWEST);
    for position in (0..1000).map(Position) {
        world.store.set_tags(LOG, position, vec![tag.clone()]).unwrap();
        world.store.set_tags(LOG, position, Vec::new()).unwrap();
    }
    let (view, query) = (world.store.view(), Query::tagged(tag));
    let searched = view.search(LOG, &query, Position(0), None, &mut 100).unwrap();
    assert!(matches!(searched, Searched::Stopped(Position(..=100))), "{searched:?}");
    assert_eq!(view.first_match(LOG, &query, EVERYTHING), Ok(None));
}

#[test]
fn a_page_ends_after_bounded_work_when_little_matches() {
    let (odd, even) = (Tag::new("odd", ""), Tag::new("even", ""));
    let world = with_events(60_000, |position| match position {
        0..5000 | 59_990 => vec![odd.clone(), even.clone()],
        _ if position % 2 == 0 => vec![even.clone()],
        _ => vec![odd.clone()],
    });
    let both = Query { criteria: vec![Criterion { tags: vec![odd, even], kinds: Vec::new() }] };
    let view = world.store.view();
    for read in [View::read, View::read_backwards] {
        let page = read(view, LOG, &both, Position(5000)..Position(59_990), AMPLE).unwrap();
        assert!(page.events.is_empty() && !page.rest.is_empty());
        let found = read_all(view, LOG, &both, EVERYTHING, AMPLE, read).unwrap();
        let mut positions: Vec<_> = found.iter().map(|stored| stored.position.0).collect();
        positions.sort_unstable();
        assert!(positions.into_iter().eq((0..5000).chain([59_990])));
    }
}

#[test]
fn a_backwards_read_crosses_a_long_gap_into_dense_matches() {
    let tag = Tag::new("early", "");
    let world = with_events(60_000, |position| Vec::from_iter((position < 20_000).then(|| tag.clone())));
    let found =
        read_all(world.store.view(), LOG, &Query::tagged(tag), EVERYTHING, AMPLE, View::read_backwards);
    assert!(found.unwrap().iter().map(|stored| stored.position.0).eq((0..20_000).rev()));
}

#[test]
fn opening_and_finding_one_tag_read_little_of_the_store() {
    let tag = |position: u64| Tag::new("student", position.to_string());
    let mut world = with_events(20_000, |position| vec![tag(position)]);
    *world.disk.bytes_read.lock() = 0;
    world = world.reopened();
    let found = world.store.view().first_match(LOG, &Query::tagged(tag(12_345)), EVERYTHING);
    assert_eq!(found, Ok(Some(Position(12_345))));
    assert!(*world.disk.bytes_read.lock() as u64 * 30 < world.store.checkpoint().total_bytes());
}

#[test]
fn a_filter_that_is_not_in_memory_is_read_by_the_piece_and_each_piece_is_checked() {
    let tag = |position: u64| Tag::new("student", position.to_string());
    let mut world = World::with_limits(&Limits { cache_bytes: 0, ..Limits::default() });
    world.store.create_log(LOG);
    for position in 0..8000 {
        let event = Event { tags: vec![tag(position)], ..Event::default() };
        world.store.append(LOG, PackedEvents::of(&[event]), Timestamp(0), position, drop);
    }
    world.store.checkpoint_in_place().unwrap();
    let view = world.store.view();
    let find = |student| view.first_match(LOG, &Query::tagged(tag(student)), EVERYTHING);
    (0..8000).step_by(7).for_each(|student| assert_eq!(find(student), Ok(Some(Position(student)))));

    *world.disk.bytes_read.lock() = 0;
    (8000..8100).for_each(|student| assert_eq!(find(student), Ok(None)));
    assert!(*world.disk.bytes_read.lock() < 100 * 1200);

    // A filter of zeros would say that no student is there.
    let run = &view.stored.runs(Tree::Index)[0];
    world.files.write(&run.file, 0, &vec![0; run.record.contents.length as usize]).unwrap();
    assert!((0..100).all(|student| matches!(find(student), Err(Fault::Damaged { .. }))));
}

#[test]
fn trimmed_segments_are_deleted_once_no_view_holds_them() {
    let mut world = with_events(100, |_| Vec::new());
    let view = world.store.view().clone();
    world.store.trim(LOG, Position(100)).unwrap();
    world.store.freeze();
    world.settle();
    assert_eq!(view.read(LOG, &Query::all(), EVERYTHING, AMPLE).unwrap().events.len(), 100);
    drop(view);
    world.settle();
    assert_eq!(world.names("segment"), [""; 0]);
    assert_eq!(world.names("").len(), world.store.checkpoint().parts() as usize);
}

#[test]
fn merges_reclaim_destroyed_logs_and_deleted_rows() {
    let mut world = World::new(0);
    world.store.create_log(LOG);
    world.store.put(LOG, &1, &Note(vec![1; 4 << 20]));
    world.store.put(LogId::CLUSTER, &1, &Note(vec![2; 100]));
    world.store.freeze();
    world.settle();
    assert_eq!(world.store.view().get(LOG, &1), Ok(Some(Note(vec![1; 4 << 20]))));
    world.store.destroy_log(LOG);
    world.store.delete::<Note>(LogId::CLUSTER, &1);
    world.store.freeze();
    world.settle();
    assert_eq!(world.names(""), ["manifest"]);
}

/// These are checked as they compile.
const _: () = {
    const fn sent<T: Send>() {}
    const fn shared<T: Clone + Send + Sync>() {}
    sent::<(Store, StoreJob, StoreDone, Staging)>();
    shared::<(View, Checkpoint)>();
};
