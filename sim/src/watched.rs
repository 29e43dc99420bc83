//! A value that tasks can wait on. Tokio's `watch` wakes its waiters in a random order, which only tokio's
//! own runtime seeds; this wakes them in the order that they came.

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Watched<T> {
    value: Mutex<T>,
    changed: Notify,
}

impl<T> Watched<T> {
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new(value), changed: Notify::new() }
    }

    /// Changes made through this wake nobody.
    pub fn peek(&self) -> MutexGuard<'_, T> {
        self.value.lock()
    }

    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.value.lock());
        self.changed.notify_waiters();
        result
    }

    pub async fn until(&self, wanted: impl Fn(&T) -> bool) {
        loop {
            let changed = self.changed.notified();
            if wanted(&self.value.lock()) {
                return;
            }
            changed.await;
        }
    }
}
