//! One pass over all entries of a run that has no tombstones.
//!
//! A [`Cursor`](super::Cursor) reads and decodes each block by itself, which for the index's small blocks and short
//! entries is most of the work of a merge. This reads a partition at a time, and takes its entries as they are stored.

use std::ops::Range;

use super::block::{self, Handle, Value};
use super::{DECODED, Guide, Run, check, read};
use crate::fault::Fault;
use crate::store::context::Context;

pub(in crate::store) struct Traversal<'a> {
    pub run: &'a Run,
    context: &'a Context,
    partitions: Range<usize>,
    /// The present partition's data blocks, end to end, and how much of them has been passed.
    entries: Vec<u8>,
    passed: usize,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

impl<'a> Traversal<'a> {
    /// One that stands before the first entry.
    pub fn new(run: &'a Run, context: &'a Context) -> Self {
        let [entries, key, value] = Default::default();
        Self { run, context, partitions: 0..run.top.count(), entries, passed: 0, key, value }
    }

    /// Moves to the next entry, and says whether there is one.
    #[inline]
    pub fn advance(&mut self) -> Result<bool, Fault> {
        if self.passed == self.entries.len() {
            let Some(partition) = self.partitions.next() else { return Ok(false) };
            self.read(partition)?;
        }
        let mut rest = &self.entries[self.passed..];
        match block::take_entry(&mut rest, &mut self.key) {
            Some(Value::Inline(value)) => value.clone_into(&mut self.value),
            Some(Value::Outside(handle)) => self.value = read(&self.context.files, &self.run.file, handle)?,
            Some(Value::Tombstone) | None => return Err(self.run.malformed()),
        }
        self.passed = self.entries.len() - rest.len();
        Ok(true)
    }

    fn read(&mut self, partition: usize) -> Result<(), Fault> {
        let Self { run, context, entries, .. } = self;
        context.files.give_way();
        let directory = run.handle(&run.top, partition, Guide::Directory as usize)?;
        let blocks = run.read_block(context, directory, DECODED)?;
        let handles: Vec<Handle> =
            (0..blocks.count()).map(|slot| run.handle(&blocks, slot, 0)).collect::<Result<_, _>>()?;
        let start = handles[0].offset;
        entries.resize(directory.offset.saturating_sub(start) as usize, 0);
        context.files.read_into(&run.file, start, entries)?;
        // Outside values may lie between the blocks.
        let mut end = 0;
        for handle in handles {
            let from = handle.offset.saturating_sub(start) as usize;
            let block = from..from.saturating_add(handle.length as usize);
            check(&run.file, handle, entries.get(block.clone()).ok_or_else(|| run.malformed())?)?;
            if block.start > end {
                entries.copy_within(block.clone(), end);
            }
            end += block.len();
        }
        entries.truncate(end);
        self.passed = 0;
        Ok(())
    }
}
