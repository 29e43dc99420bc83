//! A sorted run: an immutable file of keys and values, in key order.
//!
//! ```text
//! run       = header partition+ top
//! partition = (outside-value* data-block)+ directory filter
//! ```
//!
//! A directory maps the last key of each data block to its handle. The top maps the last key of each
//! partition to two handles, its directory's and its filter's. All three are [`block`]s. The top stays in
//! memory, and the [`cache`] decides about the rest. A value longer than a block lies outside it, so that a
//! search never reads a large neighbour.
//!
//! A handle carries the checksum of what it points to, and the manifest holds the top's. So a lost or
//! misdirected write is caught as surely as a flipped bit.

mod block;
mod cache;
mod filter;
mod traversal;
mod writer;

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::context::Context;
use super::file::{Contents, Pin};
use super::postings;
use crate::codec::{self, layout};
use crate::disk::Files;
use crate::fault::Fault;
use block::{Block, Handle, Value};
use cache::{Held, Pinned};

pub(super) use cache::{BlockCache, Claim};
pub(super) use traversal::Traversal;
pub(super) use writer::RunWriter;

/// The two lists of runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tree {
    Rows,
    Index,
}

impl Tree {
    pub const ALL: [Self; 2] = [Self::Rows, Self::Index];

    /// The part of `key` that filters know.
    fn filtered(self, key: &[u8]) -> &[u8] {
        match self {
            Self::Rows => key,
            Self::Index => &key[..postings::TERM_PREFIX_BYTES],
        }
    }
}

/// A run, as the manifest describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RunRecord {
    pub number: u64,
    /// How many merges lie behind it.
    pub tier: u8,
    pub contents: Contents,
    top: Handle,
}

layout! {
    struct RunRecord { number: u64, tier: u8, contents: Contents, top: Handle }
}

/// Places in a list of runs.
pub(super) type Sifted = SmallVec<[usize; 4]>;

pub(super) struct Run {
    pub file: Pin,
    pub record: RunRecord,
    /// The size of all its filters, which is in proportion to the keys that they know.
    pub filter_bytes: u64,
    top: Block,
    partitions: Box<[Partition]>,
}

/// A filter that is not pinned is read in this many pieces. A probe needs one line, so a whole filter is mostly waste.
const FILTER_PIECES: usize = 16;

/// What stays in memory of a partition.
#[derive(Default)]
struct Partition {
    /// By [`Guide`].
    pinned: [OnceLock<Pinned>; 2],
    /// Those of its filter's pieces, worked out from a copy that has passed its own checksum.
    checksums: OnceLock<[u32; FILTER_PIECES]>,
}

/// The blocks that lead into a partition, in the order of their handles.
#[derive(Clone, Copy)]
enum Guide {
    Directory,
    Filter,
}

type Decode = fn(Vec<u8>) -> Option<Block>;
const DECODED: Decode = |bytes| Block::decode(&bytes);
const AS_STORED: Decode = |bytes| Some(Block::opaque(bytes));

/// How a cursor gets its blocks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Cached,
    /// For a single pass over everything, which would only flush the cache.
    Direct,
    /// For entries that have a cache of their own. Only the way to them is cached here.
    DirectData,
}

impl Access {
    fn to_directory(self) -> Self {
        if self == Self::DirectData { Self::Cached } else { self }
    }
}

impl Run {
    pub fn open(files: &Files, file: Pin, record: RunRecord) -> Result<Arc<Self>, Fault> {
        let top = Block::decode(&read(files, &file, record.top)?).ok_or_else(|| malformed(&file))?;
        let partitions = (0..top.count()).map(|_| Default::default()).collect();
        let mut run = Self { file, record, filter_bytes: 0, top, partitions };
        for partition in 0..run.top.count() {
            run.filter_bytes += u64::from(run.handle(&run.top, partition, Guide::Filter as usize)?.length);
        }
        Ok(Arc::new(run))
    }

    pub fn malformed(&self) -> Fault {
        malformed(&self.file)
    }

    /// The places in `runs` of those that may have a key from `key` on with the same filtered part, newest first. One
    /// partition's filter is enough: the first such key would lie in that partition.
    pub fn sift(runs: &[Arc<Self>], context: &Context, tree: Tree, key: &[u8]) -> Result<Sifted, Fault> {
        let (hash, mut lines) = (filter::hash(tree.filtered(key)), SmallVec::<[_; 16]>::new());
        for (at, run) in runs.iter().enumerate().rev() {
            if let Some(partition) = run.top.seek(key) {
                lines.push((at, run.filter_line(context, partition, hash)?));
            }
        }
        let passed = lines.iter().filter(|(_, (block, start))| filter::may_hold(block.bytes(), *start, hash));
        Ok(passed.map(|&(at, _)| at).collect())
    }

    /// What `read` makes of the key and the value that [`Run::seek`] would stand on, if they share the filtered part of `key`.
    ///
    /// It is for the index, which has no tombstones, and which no cached cursor reads. Its data blocks are cached and searched
    /// as they are stored, so the cache holds twice as many, and one that it lacks costs a read but no decoding.
    pub fn find<T>(
        &self,
        context: &Context,
        key: &[u8],
        read: impl FnOnce(&[u8], &[u8]) -> T,
    ) -> Result<Option<T>, Fault> {
        let Some(partition) = self.top.seek(key) else { return Ok(None) };
        let directory = match self.pinned(context, partition, Guide::Directory)? {
            Some(directory) => Held::Pinned(directory),
            None => Held::Shared(self.child(context, Access::Cached, &self.top, partition)?),
        };
        let handle = self.handle(&directory, directory.seek(key).ok_or_else(|| self.malformed())?, 0)?;
        let data = self.load(context, Access::Cached, handle, AS_STORED)?;
        let (found, value) = block::seek_stored(data.bytes(), key).ok_or_else(|| self.malformed())?;
        match value {
            _ if !found.starts_with(Tree::Index.filtered(key)) => Ok(None),
            Value::Inline(value) => Ok(Some(read(&found, value))),
            Value::Outside(handle) => {
                Ok(Some(read(&found, &self::read(&context.files, &self.file, handle)?)))
            }
            Value::Tombstone => Err(self.malformed()),
        }
    }

    /// `None` if the cache has no room to pin it.
    fn pinned(&self, context: &Context, partition: usize, guide: Guide) -> Result<Option<&Block>, Fault> {
        let slot = &self.partitions[partition].pinned[guide as usize];
        if slot.get().is_none() && context.cache.can_pin(self.record.contents.length) {
            let decode = match guide {
                Guide::Directory => DECODED,
                Guide::Filter => AS_STORED,
            };
            let block =
                self.read_block(context, self.handle(&self.top, partition, guide as usize)?, decode)?;
            slot.get_or_init(|| context.cache.pin(block));
        }
        Ok(slot.get().map(|pinned| &pinned.block))
    }

    /// A partition's filter or a piece of it, and where the line for `hash` starts in that.
    fn filter_line(
        &self,
        context: &Context,
        partition: usize,
        hash: u64,
    ) -> Result<(Held<'_>, usize), Fault> {
        if let Some(whole) = self.pinned(context, partition, Guide::Filter)? {
            return Ok((Held::Pinned(whole), filter::line_start(whole.bytes().len(), hash)));
        }
        let whole = self.handle(&self.top, partition, Guide::Filter as usize)?;
        let (length, known) = (whole.length as usize, &self.partitions[partition].checksums);
        let (line, piece_bytes) =
            (filter::line_start(length, hash), filter::piece_bytes(length, FILTER_PIECES));
        let piece = |nth: usize| length.min(nth * piece_bytes)..length.min((nth + 1) * piece_bytes);
        let checksums = match known.get() {
            Some(checksums) => checksums,
            None => {
                let bytes = read(&context.files, &self.file, whole)?;
                known.get_or_init(|| std::array::from_fn(|nth| codec::checksum(&bytes[piece(nth)])))
            }
        };
        let (piece, checksum) = (piece(line / piece_bytes), checksums[line / piece_bytes]);
        let handle =
            Handle { offset: whole.offset + piece.start as u64, length: piece.len() as u32, checksum };
        Ok((Held::Shared(self.load(context, Access::Cached, handle, AS_STORED)?), line - piece.start))
    }

    /// A cursor on the first entry whose key is at least `key`.
    pub fn seek(
        self: &Arc<Self>,
        context: &Context,
        access: Access,
        key: &[u8],
    ) -> Result<Option<Cursor>, Fault> {
        self.top.seek(key).map(|partition| self.enter(context, access, partition, key)).transpose()
    }

    fn enter(
        self: &Arc<Self>,
        context: &Context,
        access: Access,
        partition: usize,
        key: &[u8],
    ) -> Result<Cursor, Fault> {
        let directory = self.child(context, access.to_directory(), &self.top, partition)?;
        let block = directory.seek(key).ok_or_else(|| self.malformed())?;
        let data = self.child(context, access, &directory, block)?;
        let slot = data.seek(key).ok_or_else(|| self.malformed())?;
        Ok(Cursor { run: self.clone(), access, partition, directory, block, data, slot })
    }

    fn handle(&self, parent: &Block, slot: usize, nth: usize) -> Result<Handle, Fault> {
        let Value::Inline(mut handles) = parent.value(slot) else { return Err(self.malformed()) };
        std::iter::from_fn(|| Handle::read(&mut handles)).nth(nth).ok_or_else(|| self.malformed())
    }

    fn child(
        &self,
        context: &Context,
        access: Access,
        parent: &Block,
        slot: usize,
    ) -> Result<Arc<Block>, Fault> {
        self.load(context, access, self.handle(parent, slot, 0)?, DECODED)
    }

    fn load(
        &self,
        context: &Context,
        access: Access,
        handle: Handle,
        decode: Decode,
    ) -> Result<Arc<Block>, Fault> {
        let id = (self.record.number, handle.offset);
        if access == Access::Cached
            && let Some(block) = context.cache.shared.get(&id)
        {
            return Ok(block);
        }
        let block = Arc::new(self.read_block(context, handle, decode)?);
        if access == Access::Cached {
            context.cache.shared.insert(id, block.clone());
        }
        Ok(block)
    }

    fn read_block(&self, context: &Context, handle: Handle, decode: Decode) -> Result<Block, Fault> {
        decode(read(&context.files, &self.file, handle)?).ok_or_else(|| self.malformed())
    }
}

fn read(files: &Files, file: &str, handle: Handle) -> Result<Vec<u8>, Fault> {
    let bytes = files.read(file, handle.offset, handle.length as usize)?;
    check(file, handle, &bytes).map(|()| bytes)
}

fn check(file: &str, handle: Handle, bytes: &[u8]) -> Result<(), Fault> {
    if codec::checksum(bytes) != handle.checksum {
        return Err(Fault::damaged(file, format!("the block at byte {} fails its checksum", handle.offset)));
    }
    Ok(())
}

fn malformed(file: &str) -> Fault {
    Fault::damaged(file, "a block passes its checksum but makes no sense")
}

/// Stands on one entry of a run.
pub(super) struct Cursor {
    run: Arc<Run>,
    access: Access,
    partition: usize,
    directory: Arc<Block>,
    block: usize,
    data: Arc<Block>,
    slot: usize,
}

impl Cursor {
    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn key(&self) -> &[u8] {
        self.data.key(self.slot)
    }

    pub fn is_tombstone(&self) -> bool {
        matches!(self.data.value(self.slot), Value::Tombstone)
    }

    /// `None` for a tombstone.
    pub fn value(&self, context: &Context) -> Result<Option<Cow<'_, [u8]>>, Fault> {
        Ok(match self.data.value(self.slot) {
            Value::Tombstone => None,
            Value::Inline(value) => Some(value.into()),
            Value::Outside(handle) => Some(read(&context.files, &self.run.file, handle)?.into()),
        })
    }

    /// Moves to the next entry, and says whether there is one.
    pub fn advance(&mut self, context: &Context) -> Result<bool, Fault> {
        if self.slot + 1 < self.data.count() {
            self.slot += 1;
        } else if self.block + 1 < self.directory.count() {
            self.data = self.run.child(context, self.access, &self.directory, self.block + 1)?;
            (self.block, self.slot) = (self.block + 1, 0);
        } else if self.partition + 1 < self.run.top.count() {
            *self = self.run.enter(context, self.access, self.partition + 1, &[])?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}
