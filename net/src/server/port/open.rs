//! The open connections of a port, and which of them gives way when there are too many or they hold too much.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinError, JoinSet};
use tokio::time::Instant;

use crate::server::account::{Connection, Connections};

const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

/// Dropping it cuts every connection.
pub(super) struct Open {
    address: String,
    account: Arc<Connections>,
    /// Each gives its connection's number.
    tasks: JoinSet<u64>,
    connections: BTreeMap<u64, (Arc<Connection>, AbortHandle)>,
    last_complaint: Option<Instant>,
}

impl Open {
    pub fn new(address: String, account: Arc<Connections>) -> Self {
        Self { address, account, tasks: JoinSet::new(), connections: BTreeMap::new(), last_complaint: None }
    }

    pub fn add(&mut self, connection: Arc<Connection>, serve: impl Future<Output = ()> + Send + 'static) {
        let number = connection.number;
        let task = self.tasks.spawn(async move {
            serve.await;
            number
        });
        self.connections.insert(number, (connection, task));
        self.account.set_count(self.tasks.len());
    }

    /// Waits until a connection has ended. `None` if there is none.
    pub async fn reap(&mut self) -> Option<()> {
        let ended = self.tasks.join_next().await?;
        self.forget(ended);
        Some(())
    }

    fn forget(&mut self, ended: Result<u64, JoinError>) {
        match ended {
            Ok(number) => drop(self.connections.remove(&number)),
            Err(error) if error.is_panic() => self.connections.retain(|_, (_, task)| task.id() != error.id()),
            Err(_closed) => {}
        }
        self.account.set_count(self.tasks.len());
    }

    /// Makes room for one more connection, and says whether it could. One with a trusted call never gives way.
    pub async fn make_room(&mut self) -> bool {
        while let Some(ended) = self.tasks.try_join_next() {
            self.forget(ended);
        }
        if self.connections.len() >= self.account.most {
            self.complain(
                "there are too many connections, so idle ones give way, or else new ones are refused",
            );
            let least_needed = self.least_needed();
            self.account.evictions.inc_by(least_needed.len().max(1) as u64);
            if least_needed.is_empty() {
                return false;
            }
            least_needed.into_iter().for_each(|number| self.close(number));
        }
        // A connection has its descriptor until its task has ended.
        while self.tasks.len() >= self.account.most {
            self.reap().await;
        }
        true
    }

    /// The longest idle. While many have never made a trusted call it is several of those, so that a flood of them
    /// displaces no known client, and is taken in faster than it comes.
    fn least_needed(&self) -> Vec<u64> {
        let all = self.connections.iter().map(|(&number, (connection, _))| (number, connection.usage()));
        let mut idle: Vec<_> = all.filter(|(_, usage)| usage.trusted_calls == 0).collect();
        let is_flooded = idle.iter().filter(|(_, usage)| !usage.is_known).count() > self.account.most / 8;
        idle.sort_by_key(|(_, usage)| (is_flooded && usage.is_known, usage.idle_since));
        let count = if is_flooded { self.account.most.div_ceil(32) } else { 1 };
        idle.into_iter().take(count).map(|(number, _)| number).collect()
    }

    /// Closes the connections that hold the most, until the rest are within their share.
    pub fn close_largest(&mut self) {
        let sizes = self.connections.iter().map(|(&number, (connection, _))| {
            connection.forget_discarded();
            (connection.usage().bytes(), number)
        });
        let mut sizes: Vec<_> = sizes.collect();
        sizes.sort_unstable();
        let mut used_bytes: usize = sizes.iter().map(|(bytes, _)| bytes).sum();
        while used_bytes > self.account.bytes
            && let Some((bytes, number)) = sizes.pop()
        {
            self.complain("connections hold more than max-connection-bytes, so the largest are closed");
            self.account.evictions.inc();
            self.close(number);
            used_bytes -= bytes;
        }
    }

    fn close(&mut self, number: u64) {
        self.connections.remove(&number).inspect(|(_, task)| task.abort());
    }

    fn complain(&mut self, what: &str) {
        if self.last_complaint.is_none_or(|last| last.elapsed() >= COMPLAINT_INTERVAL) {
            self.last_complaint = Some(Instant::now());
            tracing::warn!(
                address = self.address,
                open = self.connections.len(),
                most = self.account.most,
                "{what}"
            );
        }
    }
}
