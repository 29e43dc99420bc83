//! Reading whole events of which the node has only outlines.
//!
//! A download is a range of one object. One that goes on from an earlier one takes several times as much, so a point read
//! costs one block, and a scan soon takes megabytes at a time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use super::ObjectStore;
use super::loss::Loss;
use super::object::{Block, Object};
use crate::fault::Fault;
use crate::model::{LogId, Position, StoredRef};
use crate::store::events::EventReader;
use crate::store::records::Records;
use crate::store::{Budget, Collector, View, segment};

const GROWTH: usize = 4;
/// One read downloads at most one part in this many of the cache, or one block.
const READS_PER_CACHE: usize = 8;
/// The most downloads that one read asks for at a time.
const MOST_DOWNLOADS: usize = 16;
/// Bytes can be damaged on their way, so a block that fails its check is asked for this often.
const TRIES: usize = 3;

/// What a view gives of an event of which the node has only an outline.
#[derive(Clone, Default)]
pub(in crate::store) enum Reach {
    /// The event if it has been downloaded, and otherwise [`Fault::NotDownloaded`].
    #[default]
    Downloaded,
    Outlines,
    /// The event, once this store has answered.
    Waiting(ObjectStore),
}

/// Neighbouring blocks of one object that a read needs. See [`ObjectStore::download`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Download {
    name: String,
    nonce: u64,
    log: LogId,
    blocks: Vec<Block>,
}

/// Blocks that stay in the cache for as long as this lives.
pub struct Downloaded(Vec<Arc<Records>>);

/// A log, the end of a block, and the nonce of its object.
type BlockKey = (LogId, u64, u64);

/// The blocks that were last downloaded.
pub(super) struct Cache {
    blocks: Mutex<Blocks>,
    capacity_bytes: usize,
}

#[derive(Default)]
struct Blocks {
    /// Each with the size of the download that brought it.
    by_key: BTreeMap<BlockKey, (Arc<Records>, usize)>,
    oldest_first: VecDeque<BlockKey>,
    bytes: usize,
}

impl Cache {
    pub fn new(capacity_bytes: usize) -> Self {
        Self { blocks: Mutex::default(), capacity_bytes }
    }

    fn get(&self, object: &Object, block: &Block) -> Option<Arc<Records>> {
        let key = (object.log, block.positions.end, object.id.nonce);
        self.blocks.lock().by_key.get(&key).map(|(records, _)| records.clone())
    }

    /// How much a download of `log` should take, if it starts at `first`.
    fn ahead_bytes(&self, log: LogId, first: u64) -> usize {
        let by_key = &self.blocks.lock().by_key;
        let before = by_key.range((log, first, 0)..=(log, first, u64::MAX)).next();
        before.map_or(0, |(_, (_, bytes))| (GROWTH * bytes).min(self.capacity_bytes / READS_PER_CACHE))
    }

    fn insert(&self, download: &Download, blocks: Vec<Records>) -> Downloaded {
        let Blocks { by_key, oldest_first, bytes } = &mut *self.blocks.lock();
        let download_bytes = blocks.iter().map(Records::size_bytes).sum();
        let keep = |block: Records| {
            let key = (download.log, block.positions().end, download.nonce);
            let add = || {
                *bytes += block.size_bytes();
                oldest_first.push_back(key);
                (Arc::new(block), download_bytes)
            };
            by_key.entry(key).or_insert_with(add).0.clone()
        };
        let downloaded = Downloaded(blocks.into_iter().map(keep).collect());
        for _ in 0..oldest_first.len() {
            let Some(key) = oldest_first.pop_front_if(|_| *bytes > self.capacity_bytes) else { break };
            match Arc::strong_count(&by_key[&key].0) {
                1 => *bytes -= by_key.remove(&key).map_or(0, |(block, _)| block.size_bytes()),
                _ => oldest_first.push_back(key),
            }
        }
        downloaded
    }
}

impl Download {
    pub(super) fn of(object: &Object, blocks: Vec<Block>) -> Self {
        Self { name: object.name(), nonce: object.id.nonce, log: object.log, blocks }
    }
}

impl ObjectStore {
    /// Makes one request, and blocks. While the result is held, the read that asked for it gets further.
    pub fn download(&self, download: &Download) -> Result<Downloaded, Fault> {
        tracing::debug!(rare = "object_downloaded");
        self.read_checked(download).map(|blocks| self.0.cache.insert(download, blocks))
    }

    pub(super) fn read_checked(&self, download: &Download) -> Result<Vec<Records>, Fault> {
        let Download { name, log, blocks, .. } = download;
        let (start, end) = (blocks[0].bytes.start, blocks[blocks.len() - 1].bytes.end);
        let read = self.call(|place| {
            let mut tries = 1..;
            loop {
                let bytes = place.get(name, start..end)?;
                let decode = |Block { positions, bytes: range, .. }: &Block| {
                    let block = &bytes[(range.start - start) as usize..(range.end - start) as usize];
                    segment::decode_block(*log, positions.clone(), block).ok_or(range.start)
                };
                match blocks.iter().map(decode).collect() {
                    Ok(blocks) => return Ok(blocks),
                    Err(_) if tries.next() < Some(TRIES) => tracing::debug!(rare = "download_damaged"),
                    Err(offset) => return Err(segment::damaged_block(name, offset)),
                }
            }
        });
        if let Err(fault @ Fault::ObjectLost(_)) = &read {
            *self.0.loss.lock() = Some(Loss { download: download.clone(), fault: fault.clone() });
        }
        read
    }
}

/// Where the events of a page are.
pub(in crate::store) struct Positions(Vec<u64>);

impl Collector for Positions {
    fn with_room(_: Budget) -> Self {
        Self(Vec::new())
    }

    fn add(&mut self, stored: &StoredRef) {
        self.0.push(stored.position.0);
    }

    fn count(&self) -> usize {
        self.0.len()
    }
}

impl View {
    /// The same state, for a reader that needs no more of an event than its type, tags, times and size. It never needs the
    /// object store. Ids, keys, metadata values and payloads may read as zeros.
    #[must_use]
    pub fn outlines(&self) -> Self {
        Self { reach: Reach::Outlines, ..self.clone() }
    }

    /// The same state, whose reads block until `objects` has answered.
    #[must_use]
    pub fn waiting_on(self, objects: ObjectStore) -> Self {
        Self { reach: Reach::Waiting(objects), ..self }
    }

    /// Fails as a read of the event at `position` would, if that needs a download.
    pub(crate) fn check_downloaded(&self, log: LogId, position: Position) -> Result<(), Fault> {
        if self.kept(log, Position(0)..Position(self.outlined(log).below)).contains(&position.0) {
            self.context.noted(EventReader::new(self, log).take_block(position.0, 0))?;
        }
        Ok(())
    }

    /// Whether the last event of `download` is still kept, and in that object.
    pub(super) fn needs(&self, Download { log, nonce, blocks, .. }: &Download) -> Result<bool, Fault> {
        let last = blocks[blocks.len() - 1].positions.end - 1;
        let is_kept = self.kept(*log, Position(0)..self.uploaded(*log)).contains(&last);
        Ok(is_kept && self.object_at(*log, last)?.id.nonce == *nonce)
    }

    pub(super) fn object_store(&self) -> Result<&ObjectStore, Fault> {
        match &self.reach {
            Reach::Waiting(objects) => Ok(objects),
            _ => self.context.objects.as_ref().ok_or_else(ObjectStore::missing),
        }
    }

    /// Leaves in `last` the object that holds `position`, and gives its block.
    fn locate<'a>(
        &self,
        log: LogId,
        position: u64,
        last: &'a mut Option<Object>,
    ) -> Result<(&'a Object, Block), Fault> {
        let object = match last.take().filter(|object| object.positions().contains(&position)) {
            Some(object) => last.insert(object),
            None => last.insert(self.object_at(log, position)?),
        };
        let block = object.blocks_from(position).next().expect("the object holds the position");
        Ok((object, block))
    }

    /// The block of an object that holds `position`, as it was uploaded. `last` saves the next call a lookup.
    pub(in crate::store) fn object_block(
        &self,
        log: LogId,
        position: u64,
        last: &mut Option<Object>,
    ) -> Result<Arc<Records>, Fault> {
        let (objects, (object, block)) = (self.object_store()?, self.locate(log, position, last)?);
        if let Some(records) = objects.0.cache.get(object, &block) {
            return Ok(records);
        }
        let mut room = objects.0.cache.ahead_bytes(log, block.positions.start);
        let fits = |next: &Block| {
            let fits = next.unpacked_bytes <= room || *next == block;
            room = room.saturating_sub(next.unpacked_bytes);
            fits
        };
        let download = Download::of(object, object.blocks_from(position).take_while(fits).collect());
        match self.reach {
            Reach::Waiting(_) => Ok(objects.download(&download)?.0.swap_remove(0)),
            _ => Err(Fault::NotDownloaded(vec![download])),
        }
    }

    /// Adds to `downloads` the other blocks that a page of these events needs, so that all can be asked for at once.
    pub(in crate::store) fn add_downloads(
        &self,
        log: LogId,
        Positions(positions): Positions,
        downloads: &mut Vec<Download>,
    ) -> Result<(), Fault> {
        let (cache, outlined, mut last) = (&self.object_store()?.0.cache, self.outlined(log).below, None);
        for position in positions.into_iter().filter(|position| *position < outlined) {
            let asked = || downloads.iter().flat_map(|download| &download.blocks);
            if asked().any(|block| block.positions.contains(&position)) {
                continue;
            }
            let (object, block) = self.locate(log, position, &mut last)?;
            let bytes = asked().chain([&block]).map(|block| block.unpacked_bytes).sum::<usize>();
            if downloads.len() == MOST_DOWNLOADS || bytes > cache.capacity_bytes / READS_PER_CACHE {
                break;
            }
            if cache.get(object, &block).is_none() {
                downloads.push(Download::of(object, vec![block]));
            }
        }
        Ok(())
    }
}
