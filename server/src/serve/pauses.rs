//! How work in the background shares a core.
//!
//! Linux lets a thread finish its turn of some milliseconds, even if one of a higher priority is waiting for that very
//! core. So the work ends its turns itself. It keeps a quarter of a core that others always want.
//!
//! An append passes through several threads, and each may still have to wait for one such turn. So work that goes on for
//! seconds, and has no caller, also rests. It takes only a quarter of a core that others often want.

use std::cell::Cell;
use std::time::{Duration, Instant};

const SHORTEST_TURN: Duration = Duration::from_micros(50);

/// The others have a shared core this many times as long as the work has it.
const OTHERS_TIMES: u32 = 3;

const STRETCH: Duration = Duration::from_millis(5);
/// A core counts as shared if others have had one part in this many of a stretch.
const SHARED_PARTS: u32 = 8;

thread_local! {
    static END_OF_TURN: Cell<Instant> = Cell::new(Instant::now());
    /// For work that rests: when its stretch began, and how long others have had the core since.
    static PRESENT_STRETCH: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

/// Lets this thread's pauses include rests.
pub(super) fn allow_rests() {
    PRESENT_STRETCH.set(Some((Instant::now(), Duration::ZERO)));
}

/// Offers the core to other threads, if this one's turn is over.
pub(super) fn pause_briefly() {
    let start = Instant::now();
    if start < END_OF_TURN.get() {
        return;
    }
    std::thread::yield_now();
    let end = Instant::now();
    END_OF_TURN.set(end + SHORTEST_TURN.max((end - start) / OTHERS_TIMES));
    if let Some((began, given)) = PRESENT_STRETCH.get() {
        let (stretch, given) = (end - began, given + (end - start));
        PRESENT_STRETCH.set(Some((began, given)));
        if stretch >= STRETCH {
            std::thread::sleep(rest_after(stretch, given));
            allow_rests();
        }
    }
}

fn rest_after(stretch: Duration, given: Duration) -> Duration {
    let is_shared = given * SHARED_PARTS >= stretch;
    if is_shared { ((stretch - given) * OTHERS_TIMES).saturating_sub(given) } else { Duration::ZERO }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_has_all_of_a_free_core_and_a_quarter_of_a_shared_one() {
        let rest_ms =
            |given_ms| rest_after(Duration::from_millis(16), Duration::from_millis(given_ms)).as_millis();
        assert_eq!([0, 1, 2, 8, 12, 16].map(rest_ms), [0, 0, 40, 16, 0, 0]);
    }
}
