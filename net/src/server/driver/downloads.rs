//! Makes the downloads that reads ask for, a few reads at a time, on threads that nothing else waits for.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use quorlog_core::fault::Fault;
use quorlog_core::objects::{Download, Downloaded, ObjectStore};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;

use crate::server::host::Host;

/// Each may hold an eighth of the cache.
const READS: usize = 8;

/// Less than a client waits for a silent node, so that it hears the cause. A download that ends later still serves the retry.
const PATIENCE: Duration = Duration::from_millis(2500);

#[derive(Clone)]
pub(super) struct Downloads {
    host: Arc<dyn Host>,
    objects: Option<ObjectStore>,
    turns: Arc<Semaphore>,
}

/// Keeps what a read has asked for in the cache. Other reads wait for its turn, so drop it after one try.
pub struct AtHand {
    _blocks: Vec<Downloaded>,
    _turn: Arc<OwnedSemaphorePermit>,
}

impl Downloads {
    pub fn new(host: Arc<dyn Host>, objects: Option<ObjectStore>) -> Self {
        Self { host, objects, turns: Arc::new(Semaphore::new(READS)) }
    }

    pub async fn make(self, downloads: Vec<Download>) -> Result<AtHand, Fault> {
        let objects = self.objects.expect("only a node with a store asks for downloads");
        let all = async {
            let turn = Arc::new(self.turns.acquire_owned().await.expect("the semaphore is never closed"));
            let start = |download| {
                // A request that hangs keeps the turn, or threads would pile up.
                let ((reply, result), objects, turn) = (oneshot::channel(), objects.clone(), turn.clone());
                self.host.run_download(Box::new(move || {
                    drop(reply.send(objects.download(&download)));
                    drop(turn);
                }));
                async {
                    result.await.unwrap_or_else(|_| Err(Fault::ObjectStore("this node is stopping".into())))
                }
            };
            Ok(AtHand { _blocks: try_join_all(downloads.into_iter().map(start)).await?, _turn: turn })
        };
        let silent = |_| Err(Fault::ObjectStore(format!("it has not answered within {PATIENCE:?}")));
        timeout(PATIENCE, all).await.unwrap_or_else(silent)
    }
}
