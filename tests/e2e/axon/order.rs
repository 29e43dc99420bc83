//! Judges what the clients of a persistent stream have processed.
//!
//! The event at a position has the key `position % KEYS`. An event may come again, but only when its segment
//! has been opened anew, and never before the one that precedes it in its key.

use std::collections::BTreeMap;

pub const KEYS: i64 = 32;

/// One event that a client has processed.
#[derive(Clone, Copy, Debug)]
pub struct Processed {
    /// Differs for each `open` of a segment.
    pub opening: usize,
    pub position: i64,
    pub replay: bool,
}

/// Checks a run that ended at `head`, and was reset once to `reset`, after each key had come past that.
pub fn check(history: &[Processed], reset: i64, head: i64) -> Result<(), String> {
    for key in 0..KEYS {
        let (mut due, mut is_reset, mut last_by_opening) = (key, false, BTreeMap::new());
        for event in history.iter().filter(|event| event.position % KEYS == key) {
            if event.replay && !is_reset {
                (due, is_reset) = (reset + (key - reset).rem_euclid(KEYS), true);
            }
            if event.position > due {
                return Err(format!("{due} was skipped for {event:?}"));
            }
            due = due.max(event.position + KEYS);
            let last = last_by_opening.insert(event.opening, event.position);
            if let Some(last) = last.filter(|last| event.position != last + KEYS) {
                return Err(format!("{event:?} came after {last}"));
            }
        }
        if !is_reset {
            return Err(format!("key {key} was not replayed"));
        }
        if due < head {
            return Err(format!("{due} never came"));
        }
    }
    Ok(())
}

#[test]
fn a_skip_a_swap_a_repeat_a_short_run_and_a_missing_replay_are_each_rejected() {
    const HEAD: i64 = 3 * KEYS;
    let run =
        |opening, from, replay| (from..HEAD).map(move |position| Processed { opening, position, replay });
    let good: Vec<_> = run(0, 0, false).chain(run(1, 5, true)).chain(run(2, 40, true)).collect();
    assert_eq!(check(&good, 5, HEAD), Ok(()));
    let spoiled = |spoil: fn(&mut Vec<Processed>)| {
        let mut history = good.clone();
        spoil(&mut history);
        check(&history, 5, HEAD).unwrap_err()
    };
    assert!(spoiled(|history| history.retain(|event| event.position != 3)).contains("3 was skipped"));
    assert!(spoiled(|history| _ = history.remove(HEAD as usize)).contains("5 was skipped"));
    assert!(spoiled(|history| history.swap(1, 33)).contains("1 was skipped"));
    assert!(spoiled(|history| history.insert(1, history[0])).contains("came after 0"));
    assert!(spoiled(|history| history.retain(|event| event.position != 95)).contains("95 never came"));
    assert!(spoiled(|history| history.retain(|event| !event.replay)).contains("not replayed"));
}
