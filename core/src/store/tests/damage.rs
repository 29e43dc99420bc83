//! Damage is reported with its file's name, and never served.

use fastrand::Rng;

use super::world::World;
use crate::codec;
use crate::disk::Files;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::store::{Mending, Store};

pub fn flip(files: &Files, file: &str, at: u64) {
    let byte = files.read(file, at, 1).unwrap()[0];
    files.write(file, at, &[byte ^ 1 << (at % 8)]).unwrap();
}

/// Every answer must be right or name `damaged`, and a scrub must find it even where no read does.
fn assert_detected(world: &World, damaged: &str) {
    let names_it =
        |fault: &Fault| assert!(matches!(fault, Fault::Damaged { file, .. } if file == damaged), "{fault}");
    let store = match Store::open(world.files.clone(), &Limits::tiny()) {
        Ok(store) => store,
        Err(fault) => return names_it(&fault),
    };
    let met = world.model.check(store.view(), &mut Rng::with_seed(0)).err();
    met.iter().for_each(names_it);
    assert_eq!(store.take_fault(), met);
    let checkpoint = store.checkpoint();
    names_it(&(0..checkpoint.parts()).try_for_each(|part| checkpoint.verify(part)).unwrap_err());
}

#[test]
fn a_flipped_bit_in_any_byte_is_detected() {
    let world = World::grown(3, 3);
    for file in world.names("") {
        for at in 0..world.files.size(&file).unwrap() {
            flip(&world.files, &file, at);
            assert_detected(&world, &file);
            flip(&world.files, &file, at);
        }
    }
}

#[test]
fn a_file_that_is_cut_at_any_byte_or_missing_is_detected() {
    let world = World::grown(3, 3);
    for file in world.names("") {
        let whole = world.files.read_all(&file).unwrap();
        for size in (0..whole.len() as u64).rev() {
            world.files.truncate(&file, size).unwrap();
            assert_detected(&world, &file);
        }
        world.files.remove(&file).unwrap();
        assert_detected(&world, &file);
        assert_eq!(Store::exists(&world.files), Ok(true));
        world.files.create(&file).unwrap();
        world.files.write(&file, 0, &whole).unwrap();
    }
}

#[test]
fn damage_that_the_cache_hides_is_found_by_a_scrub_and_taken_on_for_mending() {
    let world = World::grown(3, 3);
    let checkpoint = world.store.checkpoint();
    let faults = || Vec::from_iter((0..checkpoint.parts()).filter_map(|part| checkpoint.scrub(part).err()));
    for rotted in [world.names("run"), world.names("segment")].concat() {
        let original = checkpoint.original(&rotted).unwrap();
        let is_mended = || Mending::begin(world.files.clone(), rotted.clone(), original).unwrap().is_some();
        assert!(faults().is_empty() && !is_mended());
        *world.disk.rotted.lock() = Some(rotted.clone());
        assert!(matches!(&faults()[..], [Fault::Damaged { file, .. }] if *file == rotted));
        assert!(is_mended());
        *world.disk.rotted.lock() = None;
    }
}

#[test]
fn a_merge_does_not_launder_damage() {
    let mut world = World::grown(3, 1);
    let run = world.names("run").pop().unwrap();
    flip(&world.files, &run, 12);
    let mut faults = Vec::new();
    for _ in 0..3 {
        (0..20).for_each(|_| world.change());
        world.store.freeze();
        while let Some(job) = world.store.poll_job() {
            faults.extend(world.store.finish(job.run()).err());
        }
    }
    assert!(matches!(&faults[..], [Fault::Damaged { file, .. }] if *file == run), "{faults:?}");
}

#[test]
fn a_newer_format_is_told_from_damage_in_every_file() {
    let world = World::grown(3, 2);
    for file in world.names("") {
        let whole = world.files.read_all(&file).unwrap();
        let mut newer = whole[..if file == "manifest" { whole.len() - 4 } else { 6 }].to_vec();
        newer[4..6].copy_from_slice(&(codec::Version::NEWEST.0 + 1).to_le_bytes());
        newer.extend(codec::checksum(&newer).to_le_bytes());
        world.files.write(&file, 0, &newer).unwrap();
        let expected = Fault::NewerFormat {
            file: file.clone(),
            found: codec::Version::NEWEST.0 + 1,
            supported: codec::Version::NEWEST.0,
        };
        assert_eq!(Store::open(world.files.clone(), &Limits::tiny()).err(), Some(expected));
        world.files.write(&file, 0, &whole).unwrap();
    }
}
