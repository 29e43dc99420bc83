//! Reads the store's files one after another, for ever, to find damage while the other copies are whole.

use super::Timing;
use super::job::Work;
use super::outbox::Outbox;
use crate::fault::Fault;
use crate::model::Uptime;
use crate::store::Store;

pub(super) struct Scrub {
    pause_ms: u64,
    /// `None` while a file is being read.
    due: Option<Uptime>,
    part: u32,
}

impl Scrub {
    pub fn new(timing: &Timing, now: Uptime) -> Self {
        Self { pause_ms: timing.scrub_pause_ms, due: Some(now.after_ms(timing.scrub_pause_ms)), part: 0 }
    }

    pub fn tick(&mut self, store: &Store, outbox: &mut Outbox) {
        if self.due.take_if(|due| *due <= outbox.now.uptime).is_some() {
            let checkpoint = store.checkpoint();
            self.part = (self.part + 1) % checkpoint.parts();
            outbox.start(Work::Verify(checkpoint, self.part));
        }
    }

    pub fn finish(&mut self, result: Result<(), Fault>, now: Uptime) -> Result<(), Fault> {
        self.due = Some(now.after_ms(self.pause_ms));
        result
    }
}
