//! Reads one file from start to end, a write at a time, and tells a torn tail from damage.
//!
//! A write begins only once the one before it is synced, so only the last can be torn. If one of its sectors
//! is unused it never ended, so nothing in it was promised, whatever its other sectors hold. If each is whole
//! or garbled, power may have failed during it, or it may have been acknowledged and have rotted since. Only
//! the caller can decide to do without such a write.

use super::format::{FIRST_WRITE, Header, Summary, file_name};
use super::sector::{self, CHUNK_SECTORS, SECTOR_BYTES, Sector, Stretch, byte_offset};
use crate::disk::Files;
use crate::fault::Fault;

/// A write that is whole.
pub(super) struct FoundWrite {
    pub stretch: Stretch,
    pub summary: Summary,
    /// Where in its payload the data of its entries starts.
    pub data_at: usize,
}

/// What one file holds.
pub(super) struct Scanned {
    pub header: Header,
    pub writes: Vec<FoundWrite>,
    /// The payload of the last of them.
    pub last_payload: Vec<u8>,
}

/// Scans a file that has a successor, which says that it ends at sector `end`.
pub(super) fn closed_file(files: &Files, sequence: u64, end: u32) -> Result<Scanned, Fault> {
    let (mut reader, mut scanned) = Reader::open(files, sequence)?;
    reader.end = end;
    match reader.read_writes(&mut scanned)? {
        stop if stop == end => Ok(scanned),
        stop => Err(reader.incomplete(stop)),
    }
}

/// Checks that a closed file has only whole writes, and after them only unused space.
pub(super) fn closed_file_of_unknown_end(files: &Files, sequence: u64) -> Result<(), Fault> {
    let (mut reader, mut scanned) = Reader::open(files, sequence)?;
    reader.end = (files.size(&reader.name)? / byte_offset(1)) as u32;
    let stop = reader.read_writes(&mut scanned)?;
    for number in stop..reader.end {
        if !matches!(reader.sector(number)?, Sector::Unused) {
            return Err(reader.incomplete(stop));
        }
    }
    Ok(())
}

/// Scans the newest file, whose last write may be torn, or else garbled if that is allowed.
pub(super) fn newest_file(files: &Files, sequence: u64, may_be_garbled: bool) -> Result<Scanned, Fault> {
    let (mut reader, mut scanned) = Reader::open(files, sequence)?;
    if files.size(&reader.name)? < byte_offset(reader.end) {
        let next = file_name(sequence + 1);
        return Err(Fault::damaged(&reader.name, format!("it has been cut short, or {next} is missing")));
    }
    let stop = reader.read_writes(&mut scanned)?;
    if reader.is_garbled(stop, scanned.header.page_sectors)? && !may_be_garbled {
        return Err(Fault::damaged(
            &reader.name,
            format!(
                "its last write, at byte {}, is garbled, and may have been acknowledged; `quorlog recover` drops that write alone",
                byte_offset(stop)
            ),
        ));
    }
    Ok(scanned)
}

/// Whether a released file is there, with no damage that could later pass for a garbled write.
pub(super) fn is_reusable(files: &Files, sequence: u64) -> Result<bool, Fault> {
    let name = file_name(sequence);
    if !files.exists(&name)? {
        return Ok(false);
    }
    let end = (files.size(&name)? / byte_offset(1)) as u32;
    let mut reader = Reader { files, name, sequence, end, chunk: Vec::new(), chunk_first: 0 };
    for number in FIRST_WRITE..end {
        if number % 64 == 0 {
            files.give_way();
        }
        if matches!(reader.sector(number)?, Sector::Bad) {
            tracing::debug!(rare = "damaged_file_released", file = reader.name);
            return Ok(false);
        }
    }
    Ok(true)
}

struct Reader<'a> {
    files: &'a Files,
    name: String,
    sequence: u64,
    end: u32,
    chunk: Vec<u8>,
    chunk_first: u32,
}

impl<'a> Reader<'a> {
    fn open(files: &'a Files, sequence: u64) -> Result<(Self, Scanned), Fault> {
        let name = file_name(sequence);
        let header = Header::from_sector(&files.read(&name, 0, SECTOR_BYTES)?, sequence)?;
        let reader = Self { files, name, sequence, end: header.sectors, chunk: Vec::new(), chunk_first: 0 };
        Ok((reader, Scanned { header, writes: Vec::new(), last_payload: Vec::new() }))
    }

    fn sector(&mut self, number: u32) -> Result<Sector<'_>, Fault> {
        let held = self.chunk_first..self.chunk_first + (self.chunk.len() / SECTOR_BYTES) as u32;
        if !held.contains(&number) {
            let count = (self.end - number).min(CHUNK_SECTORS);
            self.chunk.resize(count as usize * SECTOR_BYTES, 0);
            self.chunk_first = number;
            self.files.read_around_damage(&self.name, byte_offset(number), &mut self.chunk)?;
        }
        let bytes = &self.chunk[(number - self.chunk_first) as usize * SECTOR_BYTES..][..SECTOR_BYTES];
        Ok(sector::inspect(bytes, self.sequence, number))
    }

    /// Reads whole writes for as long as there are any, and returns the sector after them.
    fn read_writes(&mut self, scanned: &mut Scanned) -> Result<u32, Fault> {
        let mut next = FIRST_WRITE;
        while let Some((stretch, payload)) = self.read_write(next)? {
            let (summary, data_at) =
                Summary::parse(&payload, self.sequence).ok_or_else(|| sector::damaged(&self.name, next))?;
            scanned.writes.push(FoundWrite { stretch, summary, data_at });
            scanned.last_payload = payload;
            next = stretch.end();
        }
        Ok(next)
    }

    /// The write that starts at `first`, unless a sector of it is unused or bad.
    fn read_write(&mut self, first: u32) -> Result<Option<(Stretch, Vec<u8>)>, Fault> {
        let mut known = None;
        let mut payload = Vec::new();
        for number in first..self.end {
            match self.sector(number)? {
                Sector::Unused | Sector::Bad => break,
                Sector::Written(stretch, part)
                    if stretch.first == first && *known.get_or_insert(stretch) == stretch =>
                {
                    payload.extend_from_slice(part);
                    if number + 1 == stretch.end() {
                        return Ok(Some((stretch, payload)));
                    }
                }
                Sector::Written(..) => return Err(sector::damaged(&self.name, number)),
            }
        }
        Ok(None)
    }

    /// Checks that from sector `first` on there is at most one write, and says whether it may have ended.
    fn is_garbled(&mut self, first: u32, page_sectors: u32) -> Result<bool, Fault> {
        let (mut last_write, mut first_unused) = (None, self.end);
        for number in first..self.end {
            match self.sector(number)? {
                Sector::Unused => first_unused = first_unused.min(number),
                Sector::Bad => {}
                Sector::Written(stretch, _) if stretch.first == first => last_write = Some(stretch),
                // A later write proves that the one at `first` was synced.
                Sector::Written(..) => return Err(self.incomplete(first)),
            }
        }
        // No write is shorter than a page. Rot in space that no write has reached harms nothing.
        let end = last_write.map_or((first + 1).next_multiple_of(page_sectors.max(1)), Stretch::end);
        if first_unused < end && last_write.is_some() {
            tracing::debug!(rare = "torn_tail", file = self.name, sector = first);
        }
        match last_write {
            // A whole page past the write's end could be a later write.
            Some(_) if first_unused >= end + page_sectors.max(1) => Err(self.incomplete(first)),
            _ => Ok(first_unused >= end),
        }
    }

    fn incomplete(&self, first: u32) -> Fault {
        Fault::damaged(
            &self.name,
            format!(
                "the synced write at byte {} is not what was written, or cannot be read",
                byte_offset(first)
            ),
        )
    }
}
