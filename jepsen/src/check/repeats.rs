//! Only a true repeat is skipped: by a session that is resumed or retried, and for an edge that is wiped.
//!
//! These calls send other events under numbers that are in use, which a [`History`](crate::History) forbids. So a
//! workload keeps its own account of them, for a log that it alone writes.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Promise, Violation};
use crate::history::EventId;
use crate::model::{Life, Session};

const PROMISE: Promise = Promise("repeats");

/// Events that were offered to a session as ones that it may have.
#[derive(Clone, Debug)]
pub enum Offer {
    /// An input for a session that had stored this many events.
    Resume {
        /// The count that the open reported.
        stored: usize,
        /// All of the input.
        input: Vec<EventId>,
    },
    /// An append under a seq_no that had been answered.
    Retry {
        /// The positions in that answer.
        stored: Range<usize>,
        /// What was sent this time.
        events: Vec<EventId>,
    },
}

/// Holds a session's `log` to what its writer `sent`, and each offer to whether it was skipped or refused.
pub fn check_session(log: &[EventId], sent: &Life, offers: &[(Offer, bool)]) -> Result<usize, Violation> {
    if !sent.allows(log) {
        return PROMISE.broken([], format!("a session has stored {log:?} of {sent:?}"));
    }
    for (offer, was_skipped) in offers {
        let is_repeat = match offer {
            Offer::Resume { stored, input } => {
                log.get(..*stored).is_some_and(|log| Session(log).is_resumed_by(input))
            }
            Offer::Retry { stored, events } => Session(log).is_repeated_by(stored.clone(), events),
        };
        if is_repeat != *was_skipped {
            let verdict = if is_repeat { "a repeat, and was refused" } else { "no repeat, and was skipped" };
            return PROMISE.broken([], format!("{offer:?} is {verdict}"));
        }
    }
    Ok(offers.len())
}

/// Holds a topic's `log`, which has the id that the store gave each message, to the `lives` of its edge.
pub fn check_lives(log: &[(String, EventId)], lives: &[Life]) -> Result<usize, Violation> {
    let mut ids = BTreeSet::new();
    if let Some((id, _)) = log.iter().find(|(id, _)| !ids.insert(id)) {
        return PROMISE.broken([], format!("two events have the id {id:?}"));
    }
    let mut explained = 0;
    for (number, life) in (1..).zip(lives) {
        let stored: Vec<_> =
            log.iter().map(|&(_, event)| event).filter(|event| life.made.contains(event)).collect();
        if !life.allows(&stored) {
            return PROMISE.broken([], format!("the log has {stored:?} of life {number}, which is {life:?}"));
        }
        explained += stored.len();
    }
    if explained < log.len() {
        return PROMISE.broken([], "the log has an event that no life made");
    }
    Ok(explained)
}
