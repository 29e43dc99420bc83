//! Power cuts and full disks lose nothing that a checkpoint holds.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::world::{World, for_seeds};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::store::Store;

#[test]
fn a_power_cut_after_any_disk_call_leaves_the_last_checkpoint_or_the_next() {
    for_seeds(5, |seed| {
        let (mut world, mut rng) = (World::new(seed), Rng::with_seed(!seed));
        let mut frozen = BTreeMap::from([(world.model.applied.index, world.model.clone())]);
        for _ in 0..200 {
            world.change();
            if world.store.can_freeze() && rng.u8(..10) == 0 {
                world.store.freeze();
                frozen.insert(world.model.applied.index, world.model.clone());
            }
            let promised = world.store.checkpointed().index;
            *world.disk.history.lock() = Some(Vec::new());
            (0..3).for_each(|_| world.stir(&mut rng));
            for image in world.disk.history.lock().take().unwrap() {
                let files = image.after_power_cut(&mut rng);
                let store = Store::open(files.clone(), &Limits::tiny()).unwrap();
                assert!(store.checkpointed().index >= promised);
                frozen[&store.checkpointed().index].check(store.view(), &mut rng).unwrap();
                assert_eq!(files.list().unwrap().len(), store.checkpoint().parts() as usize);
            }
        }
        assert!(world.store.checkpointed().index.0 > 0);
    });
}

#[test]
fn a_job_that_finds_the_disk_full_is_offered_again() {
    for_seeds(10, |seed| {
        let (mut world, mut rng, mut refused) = (World::new(seed), Rng::with_seed(!seed), 0);
        for _ in 0..10 {
            (0..20).for_each(|_| world.change());
            world.store.freeze();
            while let Some(job) = world.store.poll_job() {
                *world.disk.writes_left.lock() = Some(rng.usize(..10));
                if let Err(fault) = world.store.finish(job.run()) {
                    assert!(matches!(fault, Fault::DiskFull { .. }), "{fault}");
                    refused += 1;
                }
            }
        }
        assert!(refused > 0);
        let checkpoint = world.store.checkpoint();
        (0..checkpoint.parts()).for_each(|part| checkpoint.verify(part).unwrap());
        assert_eq!(world.names("").len(), checkpoint.parts() as usize);
        world.reopened().check();
    });
}

#[test]
fn a_checkpoint_that_fails_at_its_last_sync_keeps_the_files_that_it_names() {
    let mut late_merges = 0;
    for round in 0..16 {
        let mut world = World::grown(1, round);
        (0..20).for_each(|_| world.change());
        world.store.freeze();
        // The checkpoint, then the merges that it made due. A manifest records those, while more merges end.
        for _ in 0..2 {
            let jobs: Vec<_> = std::iter::from_fn(|| world.store.poll_job()).collect();
            jobs.into_iter().for_each(|job| world.store.finish(job.run()).unwrap());
        }
        *world.disk.fails_after_commit.lock() = true;
        let mut unheard = Vec::new();
        while let Some(job) = world.store.poll_job() {
            match format!("{job:?}") {
                kind if kind.contains("Flush") => unheard.push(job.run()),
                kind => {
                    late_merges += usize::from(kind.contains("Merge"));
                    world.store.finish(job.run()).unwrap();
                }
            }
        }
        unheard.into_iter().for_each(|done| assert!(world.store.finish(done).is_err()));
        *world.disk.fails_after_commit.lock() = false;
        world.reopened().check();
    }
    assert!(late_merges > 0);
}

#[test]
fn a_store_exists_from_its_first_checkpoint_and_leaves_other_files_alone() {
    let mut world = World::new(1);
    for name in ["damaged-run-0-1", "identity", "lock", "wal-1"] {
        world.files.create(name).unwrap();
    }
    assert_eq!(Store::exists(&world.files), Ok(false));
    world.advance();
    assert_eq!(Store::exists(&world.files), Ok(true));
    let world = world.reopened();
    assert_eq!(world.names("").len(), world.store.checkpoint().parts() as usize + 4);
}
