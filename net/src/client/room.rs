//! The bound on appends that await their answers.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::error::{Code, Error};
use super::window::MOST_UNANSWERED;

/// The most that unanswered appends may hold. A larger append travels alone.
const ROOM_BYTES: usize = 32 << 20;
/// Every append counts as at least this, which bounds their number too.
const LEAST_BYTES: usize = ROOM_BYTES / MOST_UNANSWERED as usize;

pub(super) struct Room(Arc<Semaphore>);

impl Default for Room {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(ROOM_BYTES)))
    }
}

impl Room {
    /// Room for an append of `bytes`, if that comes within `wait`.
    pub(super) async fn take(&self, bytes: usize, wait: Duration) -> Result<OwnedSemaphorePermit, Error> {
        let bytes = bytes.clamp(LEAST_BYTES, ROOM_BYTES) as u32;
        if let Ok(room) = self.0.clone().try_acquire_many_owned(bytes) {
            return Ok(room);
        }
        let room = timeout(wait, self.0.clone().acquire_many_owned(bytes)).await;
        room.ok().and_then(Result::ok).ok_or_else(|| {
            Error::refused(Code::Unavailable, "too many appends are unanswered; send fewer at once")
        })
    }
}
