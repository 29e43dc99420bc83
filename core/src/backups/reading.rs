//! A backup, or a checkpoint that a node offers for one, as a directory that can only be read.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Backup;
use super::history::FORMAT_1_RECORD as MANIFEST;
use super::piece::Piece;
use crate::disk::{Disk, Files};
use crate::fault::Fault;
use crate::place::Place;
use crate::store::{Listed, Store, View};

/// A request to a bucket takes as long as megabytes do. So each read that goes on from an earlier one takes this many
/// times as much as that did, up to the most.
const GROWTH: u64 = 4;
const MOST_AHEAD_BYTES: u64 = 8 << 20;
const LEAST_BYTES: u64 = 16 << 10;
const WINDOWS: usize = 16;

/// Some bytes of an object.
struct Window {
    object: String,
    start: u64,
    bytes: Vec<u8>,
}

/// Gives exactly these bytes of an object.
type Get = Box<dyn Fn(&str, Range<u64>) -> Result<Vec<u8>, Fault> + Send + Sync>;

/// The state in the checkpoint whose part 0 is `manifest`. It asks `get` for those bytes of other parts that are read.
pub fn view_of_parts(
    manifest: Vec<u8>,
    get: impl Fn(u32, Range<u64>) -> Result<Vec<u8>, Fault> + Send + Sync + 'static,
) -> Result<View, Fault> {
    let piece =
        |(file, part): (Listed, u32)| (file.name, vec![Piece::whole(part.to_string(), file.contents)]);
    let files = Store::list(&manifest)?.1.into_iter().zip(1..).map(piece).collect();
    let get: Get = Box::new(move |object, range| get(object.parse().expect("it is a part's number"), range));
    Ok(Store::inspect(&Files::new(Arc::new(Reading { get, manifest, files, windows: Mutex::default() })))?.1)
}

pub(super) struct Reading {
    get: Get,
    manifest: Vec<u8>,
    files: BTreeMap<String, Vec<Piece>>,
    /// The one that was last used is first.
    windows: Mutex<VecDeque<Window>>,
}

impl Reading {
    pub fn new(place: Arc<dyn Place>, backup: &Backup) -> Result<Self, Fault> {
        let names = Store::list(&backup.manifest)?.1.into_iter().map(|file| file.name);
        let files = names.zip(backup.pieces.iter().cloned()).collect();
        let get: Get = Box::new(move |object, range| place.get(object, range));
        Ok(Self { get, manifest: backup.manifest.clone(), files, windows: Mutex::default() })
    }

    fn pieces(&self, file: &str) -> io::Result<&[Piece]> {
        Ok(self.files.get(file).ok_or(io::ErrorKind::NotFound)?)
    }

    /// Fills the start of `buffer` from `at` in `piece`, and says how much of it.
    fn read_some(&self, piece: &Piece, at: u64, buffer: &mut [u8]) -> Result<usize, Fault> {
        let mut windows = self.windows.lock();
        let reaches = |window: &Window| {
            window.object == piece.object
                && (window.start..=window.start + window.bytes.len() as u64).contains(&at)
        };
        let window = match windows.iter().position(reaches).and_then(|place| windows.remove(place)) {
            Some(window) if at < window.start + window.bytes.len() as u64 => window,
            ended => {
                let ahead = ended
                    .map_or(LEAST_BYTES, |ended| MOST_AHEAD_BYTES.min(GROWTH * ended.bytes.len() as u64));
                let end = piece.bytes().min(at + ahead.max(buffer.len() as u64));
                Window { object: piece.object.clone(), start: at, bytes: (self.get)(&piece.object, at..end)? }
            }
        };
        let bytes = &window.bytes[(at - window.start) as usize..];
        let count = bytes.len().min(buffer.len());
        buffer[..count].copy_from_slice(&bytes[..count]);
        windows.push_front(window);
        windows.truncate(WINDOWS);
        Ok(count)
    }
}

fn read_only() -> io::Result<()> {
    Err(io::ErrorKind::ReadOnlyFilesystem.into())
}

impl Disk for Reading {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.files.keys().cloned().chain([MANIFEST.to_owned()]).collect())
    }

    fn size(&self, file: &str) -> io::Result<u64> {
        if file == MANIFEST {
            return Ok(self.manifest.len() as u64);
        }
        Ok(self.pieces(file)?.last().map_or(0, |piece| piece.after.length))
    }

    fn read(&self, file: &str, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        if file == MANIFEST {
            return io::Read::read_exact(
                &mut self.manifest.get(offset as usize..).unwrap_or_default(),
                buffer,
            );
        }
        let pieces = self.pieces(file)?;
        while !buffer.is_empty() {
            let piece = pieces.get(pieces.partition_point(|piece| piece.after.length <= offset));
            let piece =
                piece.filter(|piece| piece.before.length <= offset).ok_or(io::ErrorKind::UnexpectedEof)?;
            let count =
                self.read_some(piece, offset - piece.before.length, buffer).map_err(io::Error::other)?;
            (offset, buffer) = (offset + count as u64, &mut buffer[count..]);
        }
        Ok(())
    }

    fn create(&self, _: &str) -> io::Result<()> {
        read_only()
    }

    fn write(&self, _: &str, _: u64, _: &[u8]) -> io::Result<()> {
        read_only()
    }

    fn truncate(&self, _: &str, _: u64) -> io::Result<()> {
        read_only()
    }

    fn sync(&self, _: &str) -> io::Result<()> {
        read_only()
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        read_only()
    }

    fn link(&self, _: &str, _: &str) -> io::Result<()> {
        read_only()
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        read_only()
    }

    fn sync_dir(&self) -> io::Result<()> {
        read_only()
    }
}
