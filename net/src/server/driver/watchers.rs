//! Readers that wait for a change. Each is woken only by its own signals, so an idle one costs a write
//! no more than a lookup.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use quorlog_core::Signal;
use quorlog_core::node::Changes;
use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct Watchers(Mutex<Table>);

#[derive(Default)]
struct Table {
    last_id: u64,
    bells: BTreeMap<Signal, BTreeMap<u64, Arc<Notify>>>,
}

/// One reader's interest in some signals, until it is dropped.
pub struct Watcher {
    watchers: Arc<Watchers>,
    id: u64,
    signals: Vec<Signal>,
    bell: Arc<Notify>,
}

impl Watchers {
    pub fn watch(self: &Arc<Self>, signals: Vec<Signal>) -> Watcher {
        let bell = Arc::new(Notify::new());
        let mut table = self.0.lock();
        table.last_id += 1;
        let id = table.last_id;
        for signal in &signals {
            table.bells.entry(*signal).or_default().insert(id, bell.clone());
        }
        Watcher { watchers: self.clone(), id, signals, bell }
    }

    pub fn wake(&self, changes: &Changes) {
        let bells = &self.0.lock().bells;
        let raised: BTreeSet<&Signal> = match changes {
            Changes::Only(signals) => signals.iter().filter(|signal| bells.contains_key(signal)).collect(),
            Changes::Unknown => bells.keys().collect(),
        };
        raised.into_iter().flat_map(|signal| bells[signal].values()).for_each(|bell| bell.notify_one());
    }
}

impl Watcher {
    /// Waits for a signal. One that was raised since the last wait counts.
    pub async fn raised(&self) {
        self.bell.notified().await;
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let bells = &mut self.watchers.0.lock().bells;
        for signal in &self.signals {
            let Some(waiting) = bells.get_mut(signal) else { continue };
            waiting.remove(&self.id);
            if waiting.is_empty() {
                bells.remove(signal);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_watcher_is_woken_by_its_own_signals_only_and_leaves_nothing_behind() {
        let watchers = Arc::<Watchers>::default();
        let (one, two) = (watchers.watch(vec![Signal(1), Signal(1)]), watchers.watch(vec![Signal(2)]));
        let woken = || [&one, &two].map(|watcher| watcher.raised().now_or_never().is_some());

        watchers.wake(&Changes::Only(vec![Signal(1), Signal(3), Signal(1)]));
        assert_eq!(woken(), [true, false]);
        assert_eq!(woken(), [false, false]);
        watchers.wake(&Changes::Unknown);
        assert_eq!(woken(), [true, true]);

        drop((one, two));
        assert!(watchers.0.lock().bells.is_empty());
    }
}
