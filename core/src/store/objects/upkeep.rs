//! The work of a node's jobs on the object store: making objects, checking them, and finding those that must go.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::object::BlockSize;
use super::{Download, Hold, Object, ObjectId, ObjectStore};
use crate::codec;
use crate::fault::Fault;
use crate::model::{ClusterId, LogId, Position, RaftIndex};
use crate::store::events::EventReader;
use crate::store::file::Contents;
use crate::store::records::Records;
use crate::store::{View, segment};

/// A node that is over its limit uploads as little as one part in this many of an object.
const SMALLEST_PARTS: usize = 64;

/// Where the events that are kept lie, in bytes as [`crate::read::Span::bytes`] counts them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tiers {
    /// Those that this node has whole.
    pub local_bytes: u64,
    /// Those that the object store has.
    pub uploaded_bytes: u64,
    /// Those that it does not have yet.
    pub lag_bytes: u64,
}

/// An object that is ready to be stored. It keeps no view, as the store may take long.
pub(crate) struct Packed {
    object: Object,
    bytes: Vec<u8>,
    /// No sweep lists the store before this upload has ended.
    _hold: Hold,
}

/// What a sweep needs to know of the objects that were made before its floor.
pub(crate) struct Inventory {
    /// The entry that this is true of.
    pub as_of: RaftIndex,
    /// The keys of those that must be made again: they hold what has been purged, or are another cluster's.
    pub stale: Vec<(LogId, Position)>,
    /// The length of each that is this cluster's, by its nonce.
    pub kept: BTreeMap<u64, u64>,
}

impl View {
    /// Those of `log`.
    pub fn tiers(&self, log: LogId) -> Tiers {
        let Some(state) = self.logs.get(&log) else { return Tiers::default() };
        let uploaded_offset = state.uploaded_offset.max(state.tail_offset);
        Tiers {
            local_bytes: state.head_offset - self.local_offset(log),
            uploaded_bytes: uploaded_offset - state.tail_offset,
            lag_bytes: state.head_offset - uploaded_offset,
        }
    }

    /// Those of all logs.
    pub fn all_tiers(&self) -> Tiers {
        self.logs.iter().map(|(&log, _)| self.tiers(log)).fold(Tiers::default(), |sum, each| Tiers {
            local_bytes: sum.local_bytes + each.local_bytes,
            uploaded_bytes: sum.uploaded_bytes + each.uploaded_bytes,
            lag_bytes: sum.lag_bytes + each.lag_bytes,
        })
    }

    /// The size of this node's files of outlines.
    pub fn outline_bytes(&self) -> u64 {
        let records = self.stored.segments.values().map(|segment| segment.record);
        records
            .filter(|record| record.outline_end_offset.is_some())
            .map(|record| record.contents.length)
            .sum()
    }

    /// The next object of the log that has most to upload, if that is worth it. Only checkpointed events count.
    pub(crate) fn pack_next(&self, id: ObjectId, most_local_bytes: u64) -> Result<Option<Packed>, Fault> {
        let (mut local_bytes, mut fullest) = (0, None);
        for (&log, stored) in self.stored.logs.iter().filter(|(log, _)| self.logs.contains_key(log)) {
            let unwritten = self.logs[&log].head_offset - stored.head_offset;
            let tiers = self.tiers(log);
            local_bytes += tiers.local_bytes.saturating_sub(unwritten);
            fullest = fullest.max(Some((tiers.lag_bytes.saturating_sub(unwritten), log)));
        }
        let object_bytes = self.context.limits.object_bytes;
        let least =
            if local_bytes > most_local_bytes { object_bytes.div_ceil(SMALLEST_PARTS) } else { object_bytes };
        let due = fullest.filter(|(bytes, _)| *bytes >= least as u64);
        due.map(|(_, log)| self.pack(id, log, self.uploaded(log).0..self.stored.head(log), object_bytes))
            .transpose()
    }

    /// A new object in the place of the one under this key, unless that has gone.
    pub(crate) fn pack_again(
        &self,
        id: ObjectId,
        (log, last): (LogId, Position),
    ) -> Result<Option<Packed>, Fault> {
        let Some(old) = self.get::<Object>(log, &last)? else { return Ok(None) };
        let kept = self.kept(log, Position(old.first)..last.next());
        (!kept.is_empty()).then(|| self.pack(id, log, kept, usize::MAX)).transpose()
    }

    /// Every block is checked as it is read, or the object's checksums would vouch for damage.
    fn pack(&self, id: ObjectId, log: LogId, range: Range<u64>, most_bytes: usize) -> Result<Packed, Fault> {
        let (limits, contents) = (&self.context.limits, Contents::default());
        let mut object =
            Object { id, log, first: range.start, blocks: Vec::new(), end_offset: 0, erasures: 0, contents };
        let (mut reader, mut next, mut room) = (EventReader::new(self, log), range.start, most_bytes);
        let mut bytes = std::mem::take(&mut *self.object_store()?.0.spare.lock());
        bytes.clear();
        bytes.reserve_exact(limits.object_bytes + 2 * limits.object_block_bytes);
        while next < range.end && room > 0 {
            let mut block = None::<Records>;
            while next < range.end
                && block.as_ref().is_none_or(|block| block.size_bytes() < limits.object_block_bytes)
            {
                let read = self.context.noted(reader.block(next, range.end))?;
                let end = read.positions().end.min(range.end);
                let begin = || {
                    let mut block = Records::new(next, read.offset(next));
                    block.reserve(0, limits.object_block_bytes + read.size_bytes());
                    block
                };
                block.get_or_insert_with(begin).extend(read, next..end);
                next = end;
            }
            let block = block.expect("there was an event to read");
            let (encoded, unpacked_bytes) =
                (segment::encode_block(log, &block, block.positions()), block.size_bytes());
            let events = next - block.positions().start;
            object.blocks.push(BlockSize { events, bytes: encoded.len() as u64, unpacked_bytes });
            bytes.extend(encoded);
            (object.end_offset, room) = (block.offset(next), room.saturating_sub(unpacked_bytes));
            self.context.files.give_way();
        }
        object.erasures = self.erasures_in(&object)?;
        object.seal(&mut bytes);
        Ok(Packed { object, bytes, _hold: self.stored.hold.clone() })
    }

    fn erasures_in(&self, object: &Object) -> Result<u64, Fault> {
        self.erased(object.log, object.positions()).try_fold(0, |hash, row| {
            row.map(|((_, position), erased)| xxh3_64_with_seed(&codec::encode(&(position, erased)), hash))
        })
    }

    /// Goes through the objects that were made before the entry `floor`.
    pub(crate) fn inventory(&self, cluster: ClusterId, floor: RaftIndex) -> Result<Inventory, Fault> {
        let mut inventory = Inventory { as_of: self.applied.index, stale: Vec::new(), kept: BTreeMap::new() };
        for object in self.objects() {
            let object = object?;
            if object.id.as_of >= floor {
                continue;
            }
            if object.id.cluster != cluster
                || object.first < self.logs[&object.log].purged_below
                || object.erasures != self.erasures_in(&object)?
            {
                inventory.stale.push(object.key());
            }
            if object.id.cluster == cluster {
                inventory.kept.insert(object.id.nonce, object.contents.length);
            }
        }
        Ok(inventory)
    }

    /// One block of one object, chosen by `seed`. `None` if there are no objects.
    pub(crate) fn sample(&self, seed: u64) -> Result<Option<Download>, Fault> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let logs = Vec::from_iter(self.logs.iter().filter(|(_, state)| state.uploaded > state.tail));
        let Some((&log, state)) = rng.choice(logs) else { return Ok(None) };
        let position = rng.u64(state.tail..state.uploaded);
        let object = self.object_at(log, position)?;
        Ok(Some(Download::of(&object, object.blocks_from(position).take(1).collect())))
    }
}

impl ObjectStore {
    /// Stores the object, and reads it back. After a failure it may be there all the same.
    pub(crate) fn upload(&self, packed: Packed) -> Result<Object, Fault> {
        let Packed { object, bytes, _hold } = packed;
        let bytes = Bytes::from(bytes);
        self.call(|place| place.put_shared(&object.name(), bytes.clone()))?;
        self.verify(&object.name(), object.contents)?;
        *self.0.spare.lock() = bytes.into();
        Ok(object)
    }

    /// Reads a whole object, and holds it to its checksum.
    pub(in crate::store) fn verify(&self, name: &str, contents: Contents) -> Result<(), Fault> {
        self.call(|place| {
            let found = place.contents(name, contents.length)?;
            if found == contents { Ok(()) } else { Err(Fault::damaged(name, "it fails its checksum")) }
        })
    }

    /// Shows that this is the store that has the cluster's objects, and that it answers.
    pub(crate) fn check(&self, sample: &Download) -> Result<(), Fault> {
        self.read_checked(sample).map(drop)
    }
}
