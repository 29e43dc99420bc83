//! An object store in memory, which counts its reads and can be down.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use quorlog_core::backup::{Object, Place};
use quorlog_core::disk::{Files, MemoryDisk};
use quorlog_core::fault::Fault;

pub struct Bucket {
    pub files: Files,
    is_down: AtomicBool,
    reads: AtomicU64,
}

impl Bucket {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            files: Files::new(Arc::new(MemoryDisk::default())),
            is_down: false.into(),
            reads: 0.into(),
        })
    }

    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Relaxed);
    }

    /// How many there have been since the last call.
    pub fn take_reads(&self) -> u64 {
        self.reads.swap(0, Relaxed)
    }

    pub fn names(&self) -> Vec<String> {
        self.files.list().unwrap()
    }

    pub fn holds(&self, needle: &[u8]) -> bool {
        let has_it = |name: &String| {
            self.files.read_all(name).unwrap().windows(needle.len()).any(|bytes| bytes == needle)
        };
        self.names().iter().any(has_it)
    }

    fn reach(&self) -> Result<&Files, Fault> {
        let down =
            Fault::Io { action: "reach", file: "the bucket".into(), detail: "connection refused".into() };
        if self.is_down.load(Relaxed) { Err(down) } else { Ok(&self.files) }
    }
}

impl Place for Bucket {
    fn objects(&self, prefix: &str) -> Result<Vec<Object>, Fault> {
        self.reach()?.objects(prefix)
    }
    fn get(&self, name: &str, range: Range<u64>) -> Result<Vec<u8>, Fault> {
        self.reads.fetch_add(1, Relaxed);
        self.reach()?.get(name, range)
    }
    fn put(&self, name: &str, bytes: &[u8]) -> Result<(), Fault> {
        self.reach()?.put(name, bytes)
    }
    fn delete(&self, name: &str) -> Result<(), Fault> {
        self.reach()?.delete(name)
    }
    fn is_shared(&self) -> bool {
        true
    }
}
