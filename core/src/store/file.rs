//! What runs and segments have in common: a name, a header, and a checksum of the whole file.
//!
//! Names are `run-GENERATION-NUMBER` and `segment-GENERATION-LOG-FIRST_POSITION`, in decimal. A purge adds
//! `-REVISION` to a segment that it has written again, and a transfer adds `.part` to a file that it has not
//! finished. The header is [`codec::seal`] of nothing: four bytes of magic, the format, and their checksum.

use std::fmt;
use std::sync::Arc;

use super::pace::Pace;
use crate::codec::{self, Version, layout};
use crate::disk::Files;
use crate::fault::Fault;
use crate::model::{LogId, Position};

pub(super) const UNFINISHED: &str = ".part";

const HEADER_BYTES: usize = 10;
/// The unit of bulk reads.
const PIECE_BYTES: usize = 256 << 10;

/// A file's name, as a claim on it: the store deletes a file only when it holds the last clone.
pub(super) type Pin = Arc<str>;

/// Which file, within a generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileId {
    Run(u64),
    Segment { log: LogId, first: Position },
}

impl FileId {
    fn magic(self) -> [u8; 4] {
        match self {
            Self::Run(_) => *b"QRUN",
            Self::Segment { .. } => *b"QSEG",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Name {
    pub generation: u64,
    pub id: FileId,
    /// How often a purge has written the segment again. Nodes may count differently for equal contents.
    pub revision: u64,
}

impl Name {
    /// `None` for a file that is not a run or a segment, whole or unfinished.
    pub fn parse(file: &str) -> Option<Self> {
        let (kind, numbers) = file.strip_suffix(UNFINISHED).unwrap_or(file).split_once('-')?;
        let numbers = numbers.split('-').map(|number| number.parse().ok()).collect::<Option<Vec<u64>>>()?;
        let id = match (kind, &numbers[..]) {
            ("run", &[_, number]) => FileId::Run(number),
            ("segment", &[_, log, first] | &[_, log, first, _]) => {
                FileId::Segment { log: LogId(log), first: Position(first) }
            }
            _ => return None,
        };
        Some(Self { generation: numbers[0], id, revision: numbers.get(3).copied().unwrap_or(0) })
    }

    pub fn pin(self) -> Pin {
        self.to_string().into()
    }

    pub fn check_header(self, files: &Files) -> Result<(), Fault> {
        let file = self.to_string();
        let header = files.read(&file, 0, HEADER_BYTES)?;
        codec::unseal(self.id.magic(), &header).map_err(|error| error.in_file(&file))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id {
            FileId::Run(number) => write!(f, "run-{}-{number}", self.generation),
            FileId::Segment { log, first } if self.revision == 0 => {
                write!(f, "segment-{}-{log}-{first}", self.generation)
            }
            FileId::Segment { log, first } => {
                write!(f, "segment-{}-{log}-{first}-{}", self.generation, self.revision)
            }
        }
    }
}

/// The length and checksum of a file so far.
///
/// The checksum is CRC-64/NVME. It must not be the blocks' own CRC-32C: over a block that ends in its
/// checksum, that comes out the same whatever the block holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Contents {
    /// In bytes.
    pub length: u64,
    pub(crate) checksum: u64,
}

/// What a file should hold, in words that another node can match with its own files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Original {
    pub(super) id: FileId,
    pub(super) contents: Contents,
}

layout! {
    struct Contents { length: u64, checksum: u64 }
    enum FileId { 0 => Run(u64), 1 => Segment { log: LogId, first: Position } }
    struct Original { id: FileId, contents: Contents }
}

/// Which copy of a file is read.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// The one that readers get, which may be in the page cache.
    Cache,
    /// The one that outlasts that. Reading it pushes nothing out of the cache.
    Device,
}

impl Contents {
    /// Takes in the next bytes.
    pub fn extend(&mut self, bytes: &[u8]) {
        self.checksum = codec::long_checksum(self.checksum, bytes);
        self.length += bytes.len() as u64;
    }

    /// Reads the first `length` bytes of `file`, and shows `each` every piece with its offset.
    pub(crate) fn read(
        files: &Files,
        source: Source,
        file: &str,
        length: u64,
        mut each: impl FnMut(u64, &[u8]) -> Result<(), Fault>,
    ) -> Result<Self, Fault> {
        let (mut found, mut piece) = (Self::default(), Vec::new());
        while found.length < length {
            piece.resize((length - found.length).min(PIECE_BYTES as u64) as usize, 0);
            match source {
                Source::Cache => files.read_into(file, found.length, &mut piece)?,
                Source::Device => files.read_uncached(file, found.length, &mut piece)?,
            }
            files.give_way();
            each(found.length, &piece)?;
            found.extend(&piece);
        }
        Ok(found)
    }

    /// Checks that `file` starts with these contents.
    pub(crate) fn verify(self, files: &Files, source: Source, file: &str) -> Result<(), Fault> {
        if Self::read(files, source, file, self.length, |_, _| Ok(()))? == self {
            Ok(())
        } else {
            Err(Fault::damaged(file, "its checksum differs from the one in the manifest"))
        }
    }
}

/// Buffered writes to the end of one file.
pub(super) struct Appender {
    files: Files,
    file: Pin,
    written: Contents,
    buffer: Vec<u8>,
    pub pace: Pace,
}

impl Appender {
    pub fn create(files: &Files, name: Name) -> Result<Self, Fault> {
        let mut appender = Self::resume(files, name.pin(), Contents::default());
        files.create(&appender.file)?;
        appender.append(&codec::seal(name.id.magic(), Version::FIRST, &()))?;
        Ok(appender)
    }

    pub fn resume(files: &Files, file: Pin, written: Contents) -> Self {
        // Growing it would take fresh memory at each step. What it does not use costs nothing.
        let buffer = Vec::with_capacity(2 * Pace::USUAL.piece_bytes as usize);
        Self { files: files.clone(), file, written, buffer, pace: Pace::USUAL }
    }

    pub fn length(&self) -> u64 {
        self.written.length + self.buffer.len() as u64
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.files.give_way();
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() as u64 >= self.pace.piece_bytes {
            let before = self.written.length;
            self.flush(self.buffer.len() - (self.length() % self.pace.piece_bytes) as usize)?;
            if self.pace.is_sync_due(before, self.written.length) {
                self.files.sync(&self.file)?;
            }
        }
        Ok(())
    }

    /// Adds zeros up to the end of a page.
    pub fn pad_to(&mut self, page_bytes: usize) -> Result<(), Fault> {
        self.append(&vec![0; (self.length().next_multiple_of(page_bytes as u64) - self.length()) as usize])
    }

    /// Makes the contents durable, but not the name.
    pub fn finish(mut self) -> Result<(Pin, Contents), Fault> {
        self.flush(self.buffer.len())?;
        self.files.sync(&self.file)?;
        Ok((self.file, self.written))
    }

    fn flush(&mut self, length: usize) -> Result<(), Fault> {
        if length > 0 {
            let write = if self.pace.is_cached { Files::write } else { Files::write_uncached };
            write(&self.files, &self.file, self.written.length, &self.buffer[..length])?;
            self.written.extend(&self.buffer[..length]);
            self.buffer.drain(..length);
        }
        Ok(())
    }
}
