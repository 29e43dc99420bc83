//! Waiting for something that should happen soon.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Longer than anything should take, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Asks `check` until it has a value, and panics if that takes longer than [`PATIENCE`].
#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep((start.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(50)));
    }
}
