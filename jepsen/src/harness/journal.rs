//! The run's recorder, with the run's clock.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use crate::{History, Recorder};

pub(super) struct Journal {
    started: Instant,
    recorder: RefCell<Recorder>,
}

impl Journal {
    pub fn start() -> Self {
        Self { started: Instant::now(), recorder: RefCell::default() }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Gives `write` the recorder and the present time.
    pub fn write<T>(&self, write: impl FnOnce(&mut Recorder, Duration) -> T) -> T {
        write(&mut self.recorder.borrow_mut(), self.elapsed())
    }

    pub fn finish(&self) -> History {
        self.recorder.take().finish()
    }
}
