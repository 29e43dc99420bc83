//! A torn tail is recovered, damage is reported, and neither is ever misread.

use super::{Contents, SECTOR_BYTES, check, copy, entry, new_files, open, settle, wal_names, write_entries};
use crate::codec::{Version, checksum};
use crate::disk::Files;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::RaftIndex;
use crate::wal::Wal;

fn recover(files: &Files) -> Result<Contents, Fault> {
    Wal::open(files.clone(), &Limits::tiny()).map(|wal| Contents::of(&wal))
}

fn is_damage_in<T>(result: &Result<T, Fault>, name: &str) -> bool {
    matches!(result, Err(Fault::Damaged { file, .. }) if file == name)
}

/// Three files, each with several writes of two sectors.
fn three_files() -> (Files, Wal) {
    let files = new_files();
    let mut wal = open(&files);
    write_entries(&mut wal, 16, 700);
    assert_eq!(wal_names(&files).len(), 3);
    (files, wal)
}

/// A write of four sectors, and the disk as it was before.
struct LastWrite {
    files: Files,
    name: String,
    offset: usize,
    bytes: Vec<u8>,
    before: Contents,
    after: Contents,
}

impl LastWrite {
    /// Over zeros, and over the contents of a recycled file.
    fn both() -> [Self; 2] {
        [(1, false), (26, true)].map(|(writes, is_recycled)| {
            let live = new_files();
            let mut wal = open(&live);
            for _ in 0..writes {
                write_entries(&mut wal, 1, 700);
                wal.release(wal.last().index);
                settle(&mut wal);
            }
            let (files, before) = (copy(&live), Contents::of(&wal));
            write_entries(&mut wal, 1, 1700);
            let name = wal_names(&live).pop().unwrap();
            let (old, new) = (files.read_all(&name).unwrap(), live.read_all(&name).unwrap());
            let offset = (0..old.len()).find(|&at| old[at] != new[at]).unwrap() / SECTOR_BYTES * SECTOR_BYTES;
            assert_eq!(old[offset..].iter().any(|&byte| byte != 0), is_recycled);
            let bytes = new[offset..][..4 * SECTOR_BYTES].to_vec();
            Self { files, name, offset, bytes, before, after: Contents::of(&wal) }
        })
    }

    fn recover_with(&self, parts: impl Iterator<Item = std::ops::Range<usize>>) -> Result<Contents, Fault> {
        let files = copy(&self.files);
        for part in parts {
            files.write(&self.name, (self.offset + part.start) as u64, &self.bytes[part]).unwrap();
        }
        recover(&files)
    }
}

#[test]
fn losing_any_sectors_of_the_last_write_recovers_the_synced_prefix() {
    for write in LastWrite::both() {
        for stored in 0..16 {
            let sectors = (0..4).filter(|sector| stored >> sector & 1 == 1);
            let found = write.recover_with(sectors.map(|at| at * SECTOR_BYTES..(at + 1) * SECTOR_BYTES));
            assert_eq!(found.as_ref(), Ok(if stored == 15 { &write.after } else { &write.before }));
        }
    }
}

#[test]
fn a_last_write_cut_at_any_byte_is_recovered_or_reported() {
    for write in LastWrite::both() {
        for cut in 0..write.bytes.len() {
            match write.recover_with(std::iter::once(0..cut)) {
                Ok(found) => assert!(found == write.before || found == write.after, "cut at {cut}"),
                other => {
                    assert!(is_damage_in(&other, &write.name) && cut % SECTOR_BYTES != 0, "cut at {cut}")
                }
            }
        }
    }
}

#[test]
fn any_flipped_bit_is_reported_or_harmless() {
    fn property(file: usize, at: usize, bit: u8) -> bool {
        let (files, wal) = three_files();
        let (expected, name) = (Contents::of(&wal), &wal_names(&files)[file % 3]);
        let bytes = files.read_all(name).unwrap();
        let at = at % bytes.len();
        files.write(name, at as u64, &[bytes[at] ^ 1 << (bit % 8)]).unwrap();

        let served = wal.entries(RaftIndex(1)..wal.last().index.next(), usize::MAX);
        let found = recover(&files);
        (is_damage_in(&served, name) || served.as_ref() == Ok(&expected.entries))
            && (is_damage_in(&found, name) || found == Ok(expected))
    }
    check(2000, property as fn(usize, usize, u8) -> bool);
}

#[test]
fn any_shortened_file_is_reported_unless_it_is_closed_and_has_lost_only_unused_space() {
    let (whole, wal) = three_files();
    let names = wal_names(&whole);
    for name in &names {
        let bytes = whole.read_all(name).unwrap();
        for size in (0..bytes.len()).step_by(64) {
            let files = copy(&whole);
            files.truncate(name, size as u64).unwrap();
            let found = recover(&files);
            if Some(name) != names.last() && bytes[size - size % SECTOR_BYTES..].iter().all(|byte| *byte == 0)
            {
                assert!(found == Ok(Contents::of(&wal)), "{name} cut to {size}");
            } else {
                assert!(is_damage_in(&found, name), "{name} cut to {size}");
            }
        }
    }
}

#[test]
fn any_missing_file_is_named_even_the_newest() {
    let (whole, _) = three_files();
    for name in wal_names(&whole) {
        let files = copy(&whole);
        files.remove(&name).unwrap();
        let fault = recover(&files).unwrap_err();
        assert!(matches!(fault, Fault::Damaged { .. }) && fault.to_string().contains(&name), "{fault}");
    }
}

#[test]
fn a_zeroed_or_misdirected_sector_before_the_last_write_is_damage() {
    let (whole, _) = three_files();
    for name in wal_names(&whole) {
        let bytes = whole.read_all(&name).unwrap();
        let used: Vec<_> =
            bytes.chunks(SECTOR_BYTES).take_while(|sector| sector != &[0; SECTOR_BYTES]).collect();
        for at in 0..used.len() - 2 {
            for wrong in [&[0; SECTOR_BYTES], used[at + 1]] {
                let files = copy(&whole);
                files.write(&name, (at * SECTOR_BYTES) as u64, wrong).unwrap();
                assert!(is_damage_in(&recover(&files), &name), "sector {at} of {name}");
            }
        }
    }
}

#[test]
fn a_newer_format_is_told_from_damage_by_its_checksum() {
    let files = new_files();
    open(&files);
    let name = wal_names(&files).remove(0);
    files.write(&name, 4, &(Version::NEWEST.0 + 1).to_le_bytes()).unwrap();
    assert!(is_damage_in(&recover(&files), &name));

    files.write(&name, 508, &checksum(&files.read(&name, 0, 508).unwrap()).to_le_bytes()).unwrap();
    assert_eq!(
        recover(&files),
        Err(Fault::NewerFormat { file: name, found: Version::NEWEST.0 + 1, supported: Version::NEWEST.0 })
    );
}

#[test]
fn a_released_file_that_reappears_does_no_harm() {
    let (files, mut wal) = three_files();
    let first = wal_names(&files).remove(0);
    let bytes = files.read_all(&first).unwrap();
    wal.release(wal.last().index);
    settle(&mut wal);
    write_entries(&mut wal, 20, 700);
    assert!(!wal_names(&files).contains(&first));

    files.replace(&first, &bytes).unwrap();
    assert_eq!(recover(&files), Ok(Contents::of(&wal)));
    assert!(!wal_names(&files).contains(&first));
}

#[test]
fn setting_aside_keeps_only_the_latest_set_and_leaves_no_wal() {
    let (files, _) = three_files();
    Wal::set_aside(&files).unwrap();
    assert_eq!((Wal::exists(&files), files.list().unwrap().len()), (Ok(false), 3));

    let mut wal = open(&files);
    assert_eq!((Wal::exists(&files), Contents::of(&wal)), (Ok(true), Contents::default()));
    wal.append(vec![entry(1, 1, 10)]);
    settle(&mut wal);
    Wal::set_aside(&files).unwrap();
    assert_eq!(files.list().unwrap(), ["damaged-wal-0000000001"]);
}
