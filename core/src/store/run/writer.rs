//! Writes a run from entries in key order, holding no more than one partition's directory and filter.

use std::mem;
use std::sync::Arc;

use super::block::{BlockBuilder, Handle, Value};
use super::{Run, RunRecord, Tree, filter};
use crate::codec;
use crate::fault::Fault;
use crate::store::context::Context;
use crate::store::file::{Appender, FileId};

/// The size of a filter. With fewer and larger ones, the way to them stays in the processor's cache.
const FILTER_BLOCKS: usize = 4;

/// A lookup in the index wants one short entry of its block. So those blocks are smaller by this much: one costs little
/// to read, check and search, whether or not the cache has it.
const INDEX_BLOCK_PARTS: usize = 4;

pub(in crate::store) struct RunWriter<'a> {
    context: &'a Context,
    tree: Tree,
    number: u64,
    is_cached: bool,
    /// Made on the first write, so that a run with no entries has no file.
    file: Option<Appender>,
    data: BlockBuilder,
    directory: BlockBuilder,
    hashes: Vec<u64>,
    top: BlockBuilder,
}

impl<'a> RunWriter<'a> {
    pub fn new(context: &'a Context, tree: Tree, number: u64) -> Self {
        let [data, directory, top] = Default::default();
        Self { context, tree, number, is_cached: true, file: None, data, directory, hashes: Vec::new(), top }
    }

    /// The same, for a run that nobody is expected to read soon unless it `is_cached`.
    pub fn cached_if(self, is_cached: bool) -> Self {
        Self { is_cached, ..self }
    }

    /// Adds an entry after all those before it. No value makes it a tombstone.
    pub fn add(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Fault> {
        let block_bytes = self.context.limits.run_block_bytes;
        let value = match value {
            None => Value::Tombstone,
            Some(value) if value.len() > block_bytes => Value::Outside(self.write(value)?),
            Some(value) => Value::Inline(value),
        };
        self.data.add(key, value);
        let hash = filter::hash(self.tree.filtered(key));
        if self.hashes.last() != Some(&hash) {
            self.hashes.push(hash);
        }
        let parts = if self.tree == Tree::Index { INDEX_BLOCK_PARTS } else { 1 };
        if self.data.bytes.len() >= block_bytes / parts {
            self.end_block()?;
            let filter_bytes = filter::size_bytes(self.hashes.len());
            if self.directory.bytes.len().max(filter_bytes / FILTER_BLOCKS) >= block_bytes {
                self.end_partition()?;
            }
        }
        Ok(())
    }

    /// Syncs the file. `None` if nothing was added.
    pub fn finish(mut self, tier: u8) -> Result<Option<Arc<Run>>, Fault> {
        self.end_block()?;
        self.end_partition()?;
        let Some(mut file) = self.file else { return Ok(None) };
        let top = append(&mut file, &self.top.bytes)?;
        let (pin, contents) = file.finish()?;
        let record = RunRecord { number: self.number, tier, contents, top };
        Run::open(&self.context.files, pin, record).map(Some)
    }

    fn end_block(&mut self) -> Result<(), Fault> {
        if !self.data.bytes.is_empty() {
            let (mut block, mut handle) =
                (mem::take(&mut self.data.bytes), Vec::with_capacity(Handle::BYTES));
            self.write(&block)?.write(&mut handle);
            self.directory.add(&self.data.last_key, Value::Inline(&handle));
            block.clear();
            self.data.bytes = block;
        }
        Ok(())
    }

    fn end_partition(&mut self) -> Result<(), Fault> {
        if !self.directory.bytes.is_empty() {
            let mut handles = Vec::new();
            for block in [mem::take(&mut self.directory.bytes), filter::build(&self.hashes)] {
                self.write(&block)?.write(&mut handles);
            }
            self.hashes.clear();
            self.top.add(&self.directory.last_key, Value::Inline(&handles));
        }
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<Handle, Fault> {
        let name = self.context.name(FileId::Run(self.number));
        let file = match &mut self.file {
            Some(file) => file,
            absent => absent.insert(Appender::create(&self.context.files, name)?),
        };
        file.pace.is_cached = self.is_cached;
        append(file, bytes)
    }
}

fn append(file: &mut Appender, bytes: &[u8]) -> Result<Handle, Fault> {
    let length = bytes.len().try_into().expect("limits keep a row far below 4 GiB");
    let handle = Handle { offset: file.length(), length, checksum: codec::checksum(bytes) };
    file.append(bytes)?;
    Ok(handle)
}
