//! Long jobs give way to the WAL, on the processor and on the device.

use super::world::World;
use crate::codec::Version;
use crate::format::packed::PackedEvents;
use crate::limits::Limits;
use crate::model::{EntryId, Event, LogId, RaftIndex, Timestamp};

const LOGS: u64 = 1000;

#[test]
fn a_checkpoint_of_many_logs_gives_way_for_each() {
    let mut world = World::with_limits(&Limits { small_segments: 0, ..Limits::default() });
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

#[test]
fn a_segment_is_written_in_small_pieces_if_its_events_came_in_small_entries() {
    let largest_kib = [1, 1000].map(|entries| {
        let mut world = World::with_limits(&Limits::default());
        let mut event = Event { payload: vec![0; 1000], ..Event::default() };
        world.store.create_log(LogId(1));
        for counter in 0..1000 {
            fastrand::Rng::with_seed(counter).fill(&mut event.payload);
            world.store.append(LogId(1), PackedEvents::of(&[event.clone()]), Timestamp(0), counter, drop);
        }
        world.store.set_applied(EntryId { index: RaftIndex(entries), ..EntryId::default() });
        world.store.checkpoint_in_place().unwrap();
        *world.disk.largest_uncached_write.lock() >> 10
    });
    assert_eq!(largest_kib, [256, 64]);
}
