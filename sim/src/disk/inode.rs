//! One file's contents, in the page cache and on the platter.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::Dice;

/// What the platter writes whole or not at all.
pub(super) const SECTOR_BYTES: usize = 512;

#[derive(Clone, Default)]
pub(super) struct Inode {
    /// What a read sees.
    pub cached: Vec<u8>,
    /// What is sure to outlive a power cut.
    pub durable: Vec<u8>,
    pub dirty: BTreeSet<usize>,
    /// The shortest that it has been cut since the last sync.
    cut_to: Option<usize>,
    /// The sectors that the last sync wrote.
    pub last_synced: Range<usize>,
    /// A sector that gives EIO until it is written again.
    pub unreadable: Option<usize>,
    /// The room that is set aside for it.
    pub allocated: usize,
}

impl Inode {
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        if !bytes.is_empty() {
            self.cached.resize(self.cached.len().max(end), 0);
            self.cached[offset..end].copy_from_slice(bytes);
            self.dirty.extend(offset / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES));
            self.unreadable.take_if(|sector| self.dirty.contains(sector));
        }
    }

    pub fn truncate(&mut self, size: usize) {
        self.cached.resize(size, 0);
        self.cut_to = Some(self.cut_to.map_or(size, |cut| cut.min(size)));
    }

    /// Stores the length, and the dirty sectors that `reaches` picks. The others count as clean all the same,
    /// which is what Linux does when an fsync fails: they can be read, and no later sync writes them.
    pub fn sync(&mut self, reaches: impl Fn() -> bool) {
        if let (Some(&first), Some(&last)) = (self.dirty.first(), self.dirty.last()) {
            self.last_synced = first..last + 1;
        }
        self.durable.truncate(self.cut_to.take().unwrap_or(usize::MAX));
        self.durable.resize(self.cached.len(), 0);
        self.write_back(reaches);
    }

    /// Each unsynced change has reached the platter with a chance of `percent`, whatever the others did. The
    /// system writes whole pages, and one that was being written may be left as zeros, its synced sectors too.
    pub fn lose_power(&mut self, percent: u64, page_bytes: usize, dice: &Dice) {
        if let Some(cut) = self.cut_to.take().filter(|_| dice.chance(percent)) {
            self.durable.truncate(cut);
        }
        let (old, new) = (self.durable.len(), self.cached.len());
        if new > old && dice.chance(percent) {
            let between = (old + dice.below(new - old)).next_multiple_of(SECTOR_BYTES).min(new);
            self.durable.resize(dice.pick(&[new, between]), 0);
        }
        let torn = self
            .dirty
            .first()
            .filter(|_| dice.chance(percent / 2))
            .map(|sector| sector * SECTOR_BYTES / page_bytes);
        self.write_back(|| dice.chance(percent));
        if let Some(page) = torn
            .and_then(|page| self.durable.chunks_mut(page_bytes).nth(page))
            .filter(|_| page_bytes > SECTOR_BYTES)
        {
            page.fill(0);
        }
        self.cached.clone_from(&self.durable);
    }

    fn write_back(&mut self, reaches: impl Fn() -> bool) {
        let length = self.cached.len().min(self.durable.len());
        for sector in std::mem::take(&mut self.dirty).into_iter().filter(|_| reaches()) {
            let bytes = (sector * SECTOR_BYTES).min(length)..((sector + 1) * SECTOR_BYTES).min(length);
            self.durable[bytes.clone()].copy_from_slice(&self.cached[bytes]);
        }
    }
}
