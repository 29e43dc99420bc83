//! Decides which thread reads a view.
//!
//! A short read from the page cache costs less than handing it to another thread. One that waits for the
//! disk holds up a thread of the runtime, and such reads are best made many at once. Nothing tells the two
//! apart beforehand, so short reads are timed, and move to other threads while many of them are slow.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::server::host::Host;

/// Reads that wait for the disk at one time. More would only take threads from the node's own jobs.
const THREADS: usize = 16;

/// With this many threads reading, warm reads stay in place. Another thread would more often wait for a core than find one.
const HELPERS: usize = 2;

/// Pages that are read at one time with no room reserved for them.
const TRIALS: usize = 3;

const SLOW: Duration = Duration::from_micros(300);
/// Of the last 32 short reads. A few are slow only because their thread was preempted.
const MOST_SLOW: u32 = 8;

pub(super) struct Readers {
    host: Arc<dyn Host>,
    threads: Arc<Semaphore>,
    trials: Arc<Semaphore>,
    /// A bit for each of the last short reads. It is a hint, so a lost update does no harm.
    slow: AtomicU32,
}

impl Readers {
    pub fn new(host: Arc<dyn Host>) -> Self {
        Self {
            host,
            threads: Arc::new(Semaphore::new(THREADS)),
            trials: Arc::new(Semaphore::new(TRIALS)),
            slow: AtomicU32::new(0),
        }
    }

    pub async fn trial(&self) -> OwnedSemaphorePermit {
        self.trials.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    pub async fn long<T: Send + 'static>(&self, read: impl FnOnce() -> T + Send + 'static) -> T {
        let thread = self.threads.clone().acquire_owned().await;
        let read = move || {
            let _thread = thread;
            read()
        };
        self.host.blocking(read).await
    }

    pub async fn short<T: Send + 'static>(&self, read: impl FnOnce() -> T + Send + 'static) -> T {
        let timed = if self.is_cold() { self.long(|| timed(read)).await } else { timed(read) };
        self.note(timed)
    }

    /// Warm reads share one other thread, which pays for the hand-off, unless such threads have their hands full. Cold
    /// ones each wait on their own.
    pub async fn several<T: Send + 'static>(
        &self,
        reads: Vec<impl FnOnce() -> T + Send + 'static>,
    ) -> Vec<T> {
        if reads.len() == 1 || self.is_cold() || THREADS - self.threads.available_permits() >= HELPERS {
            return join_all(reads.into_iter().map(|read| self.short(read))).await;
        }
        let all: Vec<_> = self.long(|| reads.into_iter().map(timed).collect()).await;
        all.into_iter().map(|timed| self.note(timed)).collect()
    }

    fn is_cold(&self) -> bool {
        self.slow.load(Relaxed).count_ones() > MOST_SLOW
    }

    fn note<T>(&self, (result, took): (T, Duration)) -> T {
        self.slow.store(self.slow.load(Relaxed) << 1 | u32::from(took > SLOW), Relaxed);
        result
    }
}

pub(crate) fn timed<T>(read: impl FnOnce() -> T) -> (T, Duration) {
    let started = Instant::now();
    (read(), started.elapsed())
}
