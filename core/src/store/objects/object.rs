//! An object, its name, and the row that locates its blocks.
//!
//! ```text
//! name   = events-CLUSTER-LOG-FIRST-ENTRY-NONCE
//! object = block+ frame frame-length(u32, little-endian)
//! ```
//!
//! The blocks are those of a [`segment`](crate::store::segment), only larger. The frame lists them, so an object can be read with no
//! node's help. It owes nothing to the files of the node that made it, which other nodes need not share.

use std::ops::Range;

use crate::codec::{self, Version, layout};
use crate::fault::Fault;
use crate::model::{ClusterId, LogId, Position, RaftIndex};
use crate::store::file::Contents;
use crate::store::{ROW_OVERHEAD_BYTES, Row, Store, Table, View};

const MAGIC: [u8; 4] = *b"QOBJ";

/// What makes a name unique. No name is written twice, so an object never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ObjectId {
    /// The only cluster that may delete it.
    pub cluster: ClusterId,
    /// The last entry in the state that it was made from.
    pub as_of: RaftIndex,
    pub nonce: u64,
}

impl ObjectId {
    /// How the names of a cluster's objects start.
    pub fn prefix(cluster: ClusterId) -> String {
        format!("events-{cluster}-")
    }

    /// `None` unless `name` is that of an object of `cluster`.
    pub fn parse(cluster: ClusterId, name: &str) -> Option<Self> {
        let [_, _, as_of, nonce] = Vec::from_iter(name.strip_prefix(&Self::prefix(cluster))?.split('-'))[..]
        else {
            return None;
        };
        Some(Self {
            cluster,
            as_of: RaftIndex(as_of.parse().ok()?),
            nonce: u64::from_str_radix(nonce, 16).ok()?,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BlockSize {
    pub events: u64,
    pub bytes: u64,
    pub unpacked_bytes: usize,
}

/// One block of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Block {
    pub positions: Range<u64>,
    pub bytes: Range<u64>,
    pub unpacked_bytes: usize,
}

/// A stretch of one log that is in the object store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub(crate) id: ObjectId,
    pub(super) log: LogId,
    pub(super) first: u64,
    pub(super) blocks: Vec<BlockSize>,
    /// The offset of the record that follows its last.
    pub(super) end_offset: u64,
    /// A hash of the erasures that its events had had.
    pub(super) erasures: u64,
    pub(crate) contents: Contents,
}

impl Row for Object {
    const TABLE: Table = Table::store(8);
    /// Its last position, so the row dies once all of its events are trimmed.
    type Key = Position;
}

layout! {
    struct ObjectId { cluster: ClusterId, as_of: RaftIndex, nonce: u64 }
    struct BlockSize { events: u64, bytes: u64, unpacked_bytes: usize }
    struct Object {
        id: ObjectId,
        log: LogId,
        first: u64,
        blocks: Vec<BlockSize>,
        end_offset: u64,
        erasures: u64,
        contents: Contents,
    }
}

impl Object {
    /// Its name in the store.
    pub fn name(&self) -> String {
        let ObjectId { cluster, as_of, nonce } = self.id;
        format!("{}{}-{}-{as_of}-{nonce:016x}", ObjectId::prefix(cluster), self.log, self.first)
    }

    pub(super) fn positions(&self) -> Range<u64> {
        self.first..self.first + self.blocks.iter().map(|block| block.events).sum::<u64>()
    }

    /// Its log, and the key of its row.
    pub(crate) fn key(&self) -> (LogId, Position) {
        (self.log, Position(self.positions().end - 1))
    }

    /// The blocks from the one that holds `position` on.
    pub(super) fn blocks_from(&self, position: u64) -> impl Iterator<Item = Block> {
        let all = self.blocks.iter().scan((self.first, 0), |next, size| {
            let (position, byte) = std::mem::replace(next, (next.0 + size.events, next.1 + size.bytes));
            Some(Block {
                positions: position..next.0,
                bytes: byte..next.1,
                unpacked_bytes: size.unpacked_bytes,
            })
        });
        all.skip_while(move |block| block.positions.end <= position)
    }

    /// Ends `bytes`, which are its blocks, and takes their checksum.
    pub(super) fn seal(&mut self, bytes: &mut Vec<u8>) {
        let frame = codec::seal(MAGIC, Version::NEWEST, &(self.log, self.first, self.blocks.clone()));
        bytes.extend(frame.iter().chain(&(frame.len() as u32).to_le_bytes()));
        self.contents.extend(bytes);
    }
}

impl View {
    /// Every object that holds an event that is kept, by log and position.
    pub fn objects(&self) -> impl Iterator<Item = Result<Object, Fault>> {
        let logs = self.logs.iter().filter(|(_, state)| state.uploaded > state.tail);
        logs.flat_map(|(&log, state)| self.scan::<Object>(log, Position(state.tail)..))
            .map(|row| row.map(|(_, object)| object))
    }

    /// The object with an event that is kept, and has been uploaded.
    pub(super) fn object_at(&self, log: LogId, position: u64) -> Result<Object, Fault> {
        let row = self.scan::<Object>(log, Position(position)..).next().transpose()?;
        let object = row.map(|(_, object)| object).filter(|object| object.first <= position);
        object.ok_or_else(|| crate::store::events::unlisted(log, position))
    }

    /// The first position of `log` that no object holds.
    pub(crate) fn uploaded(&self, log: LogId) -> Position {
        Position(self.logs.get(&log).map_or(0, |state| state.uploaded.max(state.tail)))
    }
}

impl Store {
    /// Makes `object` the next of its log, or puts it in the place of one with the same end. Anything else has been
    /// overtaken by a trim or by another upload, and is left out.
    pub(crate) fn record_object(&mut self, object: &Object) -> Result<(), Fault> {
        let ((log, last), Range { start, end }) = (object.key(), object.positions());
        let Some(&state) = self.view.logs.get(&log).filter(|state| end > state.tail) else { return Ok(()) };
        let needed_from = match self.view.get::<Object>(log, &last)? {
            Some(old) => old.first,
            None if state.uploaded <= start.max(state.tail) => state.uploaded,
            None => return Ok(()),
        };
        if start <= needed_from.max(state.tail) {
            self.put(log, &last, object);
            self.pending_bytes += ROW_OVERHEAD_BYTES;
            let state = self.view.logs.get_mut(&log).expect("it has just been found");
            state.uploaded = state.uploaded.max(end);
            state.uploaded_offset = state.uploaded_offset.max(object.end_offset);
        }
        Ok(())
    }
}
