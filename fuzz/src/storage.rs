//! A node's files with some bytes altered and their checksums made right, so that the decoders are reached.
//!
//! Nothing here knows a layout. The checksums are found by looking for them in files that a node has written.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use quorlog_core::backup::verify_node;
use quorlog_core::disk::{Disk, Files, MemoryDisk};
use quorlog_core::limits::Limits;
use quorlog_core::logs::LogRef;
use quorlog_core::model::{Criterion, Event, Query, Tag};
use quorlog_core::read::{Budget, Direction, Scan, ScanRequest, View};

use crate::cluster::{Cluster, LOG, crc, event};

/// Enough for segments, for merged runs, and for entries that only the WAL has.
const EVENTS: u64 = 150;

const MANIFEST: &str = "manifest";

/// Some bytes, and the place of their checksum.
struct Checksum {
    file: String,
    covers: Range<usize>,
    place: (String, usize),
}

struct Original {
    files: BTreeMap<String, Vec<u8>>,
    /// Each comes before any that covers its place.
    checksums: Vec<Checksum>,
}

static ORIGINAL: LazyLock<Original> = LazyLock::new(|| {
    let disk = Arc::new(MemoryDisk::default());
    let mut cluster = Cluster::start(std::slice::from_ref(&disk));
    cluster.run(1000, |_, message| Some(message));
    for first in (0..EVENTS).step_by(3) {
        cluster.append(0, (first..first + 3).map(event).collect());
        cluster.run(25, |_, message| Some(message));
    }
    let read = |name: String| {
        let mut bytes = vec![0; disk.size(&name).unwrap() as usize];
        disk.read(&name, 0, &mut bytes).unwrap();
        (name, bytes)
    };
    let files: BTreeMap<_, _> = disk.list().unwrap().into_iter().map(read).collect();
    assert_eq!(read_everything(&files), Some((0..EVENTS).map(event).collect()));
    let mut names: Vec<_> = files.keys().collect();
    names.sort_by_key(|name| *name == MANIFEST);
    let checksums = names.into_iter().flat_map(|name| find_checksums(&files, name)).collect();
    Original { files, checksums }
});

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap())
}

fn find_checksums(files: &BTreeMap<String, Vec<u8>>, name: &str) -> Vec<Checksum> {
    let (bytes, mut found) = (&files[name], Vec::new());
    let mut note =
        |covers, file: &str, at| found.push(Checksum { file: name.into(), covers, place: (file.into(), at) });
    if name.starts_with("wal-") {
        // A sector starts with its checksum, xor its number, unless it is a frame, which ends with its own.
        for size in [512, 4096] {
            for (number, start) in (0..bytes.len() / size).map(|number| (number as u32, number * size)) {
                let end = start + size;
                if word(bytes, start) == crc(0, &bytes[start + 4..end]) ^ number {
                    note(start + 4..end, name, start);
                } else if word(bytes, end - 4) == crc(0, &bytes[start..end - 4]) {
                    note(start..end - 4, name, end - 4);
                }
            }
        }
        return found;
    }
    // Other files are blocks end to end. A block's checksum follows it, at once or later, or is in the manifest.
    let (mut start, mut sum) = (0, 0);
    for end in 1..=bytes.len() {
        if end <= start {
            continue;
        }
        sum = crc(sum, &bytes[end - 1..end]);
        let seek = |file, from: usize| {
            let at = files[file][from..].windows(4).position(|each| each == sum.to_le_bytes())?;
            Some((file, from + at))
        };
        if let Some((file, at)) = seek(name, end).or_else(|| seek(MANIFEST, 0).filter(|_| name != MANIFEST)) {
            note(start..end, file, at);
            (start, sum) = (if (file, at) == (name, end) { end + 4 } else { end }, 0);
        }
    }
    found
}

/// Alters blocks of the files whose names start with `prefix`, as `input` says, and reads everything.
///
/// Each five bytes of `input` choose a block and a place in it, and give the byte that goes there.
pub fn alter_and_read(prefix: &str, input: &[u8]) {
    let Original { files: original, checksums } = &*ORIGINAL;
    let blocks: Vec<_> = checksums.iter().filter(|checksum| checksum.file.starts_with(prefix)).collect();
    assert!(blocks.len() >= 10, "the checksums of the files {prefix}* are not where they were");
    let mut files = original.clone();
    for &[a, b, c, d, byte] in input.as_chunks::<5>().0 {
        let Checksum { file, covers, .. } = blocks[usize::from(u16::from_le_bytes([a, b])) % blocks.len()];
        files.get_mut(file).unwrap()[covers.start + usize::from(u16::from_le_bytes([c, d])) % covers.len()] =
            byte;
    }
    for Checksum { file, covers, place: (holder, at) } in checksums {
        let (old, new) = (&original[file][covers.clone()], &files[file][covers.clone()]);
        if old != new {
            let sum = word(&original[holder], *at) ^ crc(0, old) ^ crc(0, new);
            files.get_mut(holder).unwrap()[*at..at + 4].copy_from_slice(&sum.to_le_bytes());
        }
    }
    read_everything(&files);
}

/// The log's events, unless the node finds a fault.
fn read_everything(files: &BTreeMap<String, Vec<u8>>) -> Option<Vec<Event>> {
    let disk = Arc::new(MemoryDisk::default());
    for (name, bytes) in files {
        disk.create(name).and_then(|()| disk.write(name, 0, bytes)).unwrap();
    }
    verify_node(&Files::new(disk.clone()));
    let mut cluster = Cluster::start(&[disk]);
    cluster.run(500, |_, message| Some(message));
    let view = cluster.views.pop().flatten()?;
    let tagged =
        Query { criteria: vec![Criterion { tags: vec![Tag::new("k", "1")], kinds: vec!["T0".into()] }] };
    let _ = view.digest();
    scan(&view, tagged.clone(), Direction::Forwards);
    scan(&view, tagged, Direction::Backwards);
    scan(&view, Query::all(), Direction::Forwards)
}

/// Whatever the files hold, a scan ends, and gives only matches, in order.
pub fn scan(view: &View, query: Query, direction: Direction) -> Option<Vec<Event>> {
    let request =
        ScanRequest { log: LogRef::existing(LOG), query: query.clone(), from: None, limit: None, direction };
    let (mut scan, mut found) = (Scan::new(view.clone(), request, &Limits::default()).ok()?, Vec::new());
    while !scan.is_done() {
        found.extend(scan.next_page(Budget { events: 64, bytes: 1 << 20 }).ok()?);
    }
    if direction == Direction::Backwards {
        found.reverse();
    }
    assert!(found.is_sorted_by(|earlier, later| earlier.position < later.position));
    assert!(found.iter().all(|stored| query.matches(&stored.event)));
    Some(found.into_iter().map(|stored| stored.event).collect())
}
