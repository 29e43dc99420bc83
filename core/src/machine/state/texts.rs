//! The few sentences that apply writes into rows and events, for users to read later.
//!
//! They are data, which every replica must write alike, so each is part of the format and never changes.

use crate::model::Position;

/// Why a delivery failed, kept with an event that is parked.
pub(crate) const CONSUMER_LEFT: &str = "its consumer left without acking it";

/// The same, for a lease that has run out.
pub(crate) fn not_acked(timeout_ms: u64) -> String {
    format!("it was not acked within {timeout_ms} ms")
}

/// Why a timer is parked.
pub(crate) fn log_archived(name: &str) -> String {
    format!("the log {name:?} is archived")
}

/// The same, for a timer whose condition cannot be judged.
pub(crate) fn condition_trimmed(tail: Position) -> String {
    format!("its condition needs events below position {tail}, which have been trimmed")
}

/// Why an ingested record is set aside.
pub(crate) fn record_too_large(bytes: usize, event_bytes: usize) -> String {
    format!("the record has {bytes} bytes, and the limit max-event-bytes is {event_bytes}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_sentences_keep_their_words() {
        assert_eq!(CONSUMER_LEFT, "its consumer left without acking it");
        assert_eq!(not_acked(5), "it was not acked within 5 ms");
        assert_eq!(log_archived("a"), "the log \"a\" is archived");
        assert_eq!(
            condition_trimmed(Position(3)),
            "its condition needs events below position 3, which have been trimmed"
        );
        assert_eq!(record_too_large(9, 8), "the record has 9 bytes, and the limit max-event-bytes is 8");
    }
}
