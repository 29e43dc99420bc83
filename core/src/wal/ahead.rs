//! The write that is cut while another is out.
//!
//! Otherwise the disk would idle after each sync, until the node's thread had heard of it and cut the next write.
//! So what is queued is cut ahead, and left where the job that is out can find it. Only a job that has synced may take
//! it, so there is still one unfinished write at most. Until then the WAL can withdraw it, and does so to add to it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Wal;
use super::job::Write;

/// Where the write waits.
pub(super) type Handover = Arc<Mutex<Option<Write>>>;

impl Wal {
    /// Cuts all that has changed since the write that is out. A long queue is left, as cutting it again and again would
    /// cost more than the pause.
    pub(super) fn cut_ahead(&mut self) {
        if self.is_dirty && self.withdraw_ahead() && self.index.queued_bytes() <= self.ahead_bytes {
            let (kept, write) = (self.index.last_placed(), self.cut());
            self.ahead_after = write.is_some().then_some(kept);
            *self.handover.lock() = write;
        }
    }

    /// Puts the changes of that write back in the queue. False if a job has taken it.
    pub(super) fn withdraw_ahead(&mut self) -> bool {
        let Some(kept) = self.ahead_after else { return true };
        let Some(write) = self.handover.lock().take() else { return false };
        self.kept_files.back_mut().expect("the newest file is kept").end = write.stretch.first;
        self.index.queue_again_after(kept);
        (self.ahead_after, self.is_dirty) = (None, true);
        true
    }
}
