//! Long jobs give way to the WAL, also while they write nothing.

use super::world::World;
use crate::codec::Version;
use crate::format::packed::PackedEvents;
use crate::limits::Limits;
use crate::model::{Event, LogId, Timestamp};
use crate::store::Store;

const LOGS: u64 = 1000;

#[test]
fn a_checkpoint_of_many_logs_gives_way_for_each() {
    let (mut world, limits) = (World::new(0), Limits { small_segments: 0, ..Limits::default() });
    world.store = Store::open(world.files.clone(), &limits).unwrap();
    world.store.set_version(Version::NEWEST);
    for log in (1..=LOGS).map(LogId) {
        world.store.create_log(log);
        world.store.append(log, PackedEvents::of(&[Event::default()]), Timestamp(0), log.0, drop);
    }
    world.store.checkpoint_in_place().unwrap();
    // At its block, at its row in the catalog, and as its memory is freed.
    let ways_given = *world.disk.ways_given.lock() as u64;
    assert!(ways_given >= 3 * LOGS, "it gave way {ways_given} times");
}
