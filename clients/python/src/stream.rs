//! A reader, a subscription or a consumer that several threads or tasks share.

use std::sync::Arc;
use std::time::Duration;

use pyo3::IntoPyObject;
use quorlog_net::client::Error;
use tokio::sync::{Mutex, MutexGuard, Notify};
use tokio::time::timeout;

use crate::call::Call;
use crate::engine::Engine;

/// Gives batches, and loses nothing if a wait for one is cancelled.
pub trait Source: Send + 'static {
    type Batch: for<'py> IntoPyObject<'py> + Send + 'static;

    /// An endless source ends when its client is closed. Any other goes on, as a part of it would pass for the whole.
    fn is_endless(&self) -> bool;

    /// `None` at the end.
    fn next(&mut self) -> impl Future<Output = Result<Option<Self::Batch>, Error>> + Send;
}

/// A wait for the next batch may never end, so it gives way to anyone else who needs the source.
pub struct Stream<S> {
    /// `None` once it is closed.
    source: Mutex<Option<S>>,
    /// Held throughout a wait, so that at most one is ahead of anyone else.
    turn: Mutex<()>,
    wanted: Notify,
    pub engine: Arc<Engine>,
}

impl<S: Source> Stream<S> {
    pub fn new(engine: Arc<Engine>, source: S) -> Arc<Self> {
        Arc::new(Self {
            source: Mutex::new(Some(source)),
            turn: Mutex::new(()),
            wanted: Notify::new(),
            engine,
        })
    }

    pub async fn borrow(&self) -> MutexGuard<'_, Option<S>> {
        // It takes its place in the queue first, and only then asks the holder to go behind it.
        futures::future::join(self.source.lock(), async { self.wanted.notify_one() }).await.0
    }

    /// Its result is the next batch, or `None` at the end or once `patience` has passed.
    pub fn next(self: &Arc<Self>, patience: Option<Duration>) -> Call {
        let stream = self.clone();
        Call::new(&self.engine, async move {
            timeout(patience.unwrap_or(Duration::MAX), stream.batch()).await.unwrap_or(Ok(None))
        })
    }

    async fn batch(&self) -> Result<Option<S::Batch>, Error> {
        let _turn = self.turn.lock().await;
        loop {
            let mut source = self.source.lock().await;
            let Some(source) = source.as_mut() else { return Ok(None) };
            let ends_with_client = source.is_endless();
            tokio::select! {
                biased;
                () = self.engine.until_closed(), if ends_with_client => return Ok(None),
                batch = source.next() => return batch,
                () = self.wanted.notified() => {}
            }
        }
    }
}
