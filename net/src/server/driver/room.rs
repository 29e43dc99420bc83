//! Back-pressure: a number of bytes, lent out in order of asking.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Bytes that have been lent. Dropping it gives them back.
pub struct Room {
    _permit: OwnedSemaphorePermit,
}

/// The bytes that may be out at one time. One who asks for more than that gets all of them.
pub(super) struct Allowance {
    free: Arc<Semaphore>,
    bytes: usize,
}

impl Allowance {
    pub fn new(bytes: usize) -> Self {
        let bytes = bytes.clamp(1, Semaphore::MAX_PERMITS);
        Self { free: Arc::new(Semaphore::new(bytes)), bytes }
    }

    fn permits(&self, bytes: usize) -> u32 {
        bytes.min(self.bytes).try_into().unwrap_or(u32::MAX)
    }

    pub fn try_take(&self, bytes: usize) -> Option<Room> {
        Some(Room { _permit: self.free.clone().try_acquire_many_owned(self.permits(bytes)).ok()? })
    }

    pub async fn take(&self, bytes: usize) -> Room {
        let permit = self.free.clone().acquire_many_owned(self.permits(bytes)).await;
        Room { _permit: permit.expect("the semaphore is never closed") }
    }

    pub fn is_unused(&self) -> bool {
        self.free.available_permits() == self.bytes
    }
}
