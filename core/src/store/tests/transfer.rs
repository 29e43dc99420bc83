//! A checkpoint arrives whole, and only what is not already here travels.

use fastrand::Rng;

use super::damage::flip;
use super::world::{World, for_seeds};
use crate::limits::Limits;
use crate::store::{Accepted, Checkpoint, Staging, Store};

const CHUNK_BYTES: usize = 200;

fn begin(source: &Checkpoint, target: &World) -> Staging {
    Staging::begin(target.files.clone(), &source.read(0, 0, usize::MAX).unwrap()).unwrap()
}

/// Moves up to `chunks` chunks, and returns their bytes.
fn pump(source: &Checkpoint, staging: &mut Staging, chunks: usize) -> u64 {
    let mut moved = 0;
    for _ in 0..chunks {
        let Some(need) = staging.need().unwrap() else { break };
        let bytes = source.read(need.part, need.offset, CHUNK_BYTES).unwrap();
        for _duplicate in 0..2 {
            assert_eq!(staging.accept(need, &bytes), Ok(Accepted::Good));
        }
        moved += bytes.len() as u64;
    }
    moved
}

/// Returns the target as a copy of the source, and the bytes that travelled.
fn transfer(source: &World, target: World) -> (World, u64) {
    let checkpoint = source.store.checkpoint();
    let mut staging = begin(&checkpoint, &target);
    assert_eq!(staging.applied(), source.model.applied);
    let moved = pump(&checkpoint, &mut staging, usize::MAX);
    staging.commit().unwrap();
    let mut target = target.reopened();
    target.model = source.model.clone();
    target.check();
    (target, moved)
}

fn file_bytes(world: &World) -> u64 {
    world.store.checkpoint().total_bytes() - world.store.checkpoint().manifest_bytes()
}

/// The bytes of the source's files, less the starts of them that the target has under the same names.
fn lacking_bytes(source: &World, target: &World) -> u64 {
    let lacking = |name: &String| {
        let (wanted, held) = (source.files.read_all(name).unwrap(), target.files.read_all(name));
        wanted.strip_prefix(&held.unwrap_or_default()[..]).unwrap_or(&wanted).len() as u64
    };
    source.names("run-").iter().chain(&source.names("segment-")).map(lacking).sum()
}

#[test]
fn a_lagging_store_catches_up_and_its_old_views_stay_readable() {
    for_seeds(15, |seed| {
        let (source, target) = (World::grown(seed, 11), World::grown(seed, 10));
        let (old_view, old_model) = (target.store.view().clone(), target.model.clone());
        let lacking = lacking_bytes(&source, &target);
        let (mut target, moved) = transfer(&source, target);
        assert!(moved <= lacking && moved < file_bytes(&source));
        (0..4).for_each(|_| target.advance());
        target.check();
        old_model.check(&old_view, &mut Rng::with_seed(seed)).unwrap();
        drop(old_view);
        target.settle();
        assert_eq!(target.names("").len(), target.store.checkpoint().parts() as usize);
    });
}

#[test]
fn files_of_the_same_name_from_another_history_are_not_trusted() {
    for_seeds(10, |seed| {
        let source = World::grown(seed, 6);
        let (target, _) = transfer(&source, World::grown(!seed, 6));
        assert_eq!(target.store.view().digest(), source.store.view().digest());
    });
}

#[test]
fn repair_fetches_only_the_damaged_file() {
    let source = World::grown(5, 7);
    for file in source.names("") {
        let target = World::grown(5, 7);
        let size = target.files.size(&file).unwrap();
        flip(&target.files, &file, size / 2);
        assert_eq!(transfer(&source, target).1, if file == "manifest" { 0 } else { size }, "{file}");
    }
}

#[test]
fn an_interrupted_transfer_into_an_empty_directory_resumes() {
    let (source, target) = (World::grown(5, 7), World::new(0));
    target.files.remove("manifest").unwrap();
    let checkpoint = source.store.checkpoint();
    let mut staging = begin(&checkpoint, &target);
    let first = pump(&checkpoint, &mut staging, 17);
    assert!(staging.commit().is_err());
    assert_eq!(Store::exists(&target.files), Ok(false));
    assert_eq!(first + transfer(&source, target).1, file_bytes(&source));
}

#[test]
fn both_stores_may_keep_running_during_a_transfer() {
    for_seeds(10, |seed| {
        let (mut source, mut target) = (World::grown(seed, 9), World::grown(seed, 5));
        let (checkpoint, model) = (source.store.checkpoint(), source.model.clone());
        let mut staging = begin(&checkpoint, &target);
        while pump(&checkpoint, &mut staging, 8) > 0 {
            source.advance();
            target.advance();
        }
        target.check();
        staging.commit().unwrap();
        target.model = model;
        target.reopened().check();
    });
}

#[test]
fn a_damaged_source_is_refused() {
    let (source, target) = (World::grown(5, 3), World::new(0));
    flip(&source.files, &source.names("segment")[0], 20);
    let checkpoint = source.store.checkpoint();
    let mut staging = begin(&checkpoint, &target);
    loop {
        let need = staging.need().unwrap().expect("a damaged file cannot be staged");
        let bytes = checkpoint.read(need.part, need.offset, CHUNK_BYTES).unwrap();
        if staging.accept(need, &bytes).unwrap() == Accepted::SourceDamaged {
            break;
        }
    }
    assert_eq!(staging.need().unwrap().map(|need| need.offset), Some(0));
}

#[test]
fn a_power_cut_during_a_transfer_leaves_the_old_store_or_the_new() {
    for_seeds(3, |seed| {
        let (source, target) = (World::grown(seed, 8), World::grown(seed, 5));
        let (old, mut rng) = (target.model.clone(), Rng::with_seed(seed));
        *target.disk.history.lock() = Some(Vec::new());
        let (target, _) = transfer(&source, target);
        for image in target.disk.history.lock().take().unwrap() {
            let store = Store::open(image.after_power_cut(&mut rng), &Limits::tiny()).unwrap();
            let model = if store.checkpointed() == old.applied { &old } else { &source.model };
            model.check(store.view(), &mut rng).unwrap();
        }
    });
}
