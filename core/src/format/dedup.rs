//! Dedup by content.

use std::collections::BTreeSet;

use crate::codec::layout;
use crate::machine::dedup::policy::Policy;
use crate::machine::dedup::tally::{Tally, Totals};
use crate::machine::dedup::{
    ActivePolicy, AppendUnique, CreateDedupLog, DedupOutcome, Forgotten, Original, Remembered, SetDedupPolicy,
};
use crate::machine::events::Appended;
use crate::machine::logs::LogRef;
use crate::machine::schemas::enforcement::Verdict;
use crate::model::{Event, Position, Timestamp};

layout! {
    enum DedupOutcome { 0 => Stored(Appended), 1 => Duplicate { original: Position, committed: Timestamp } }
    struct ActivePolicy { policy: Policy, changed: Option<Timestamp>, since: Position }
    struct Original { position: Position, committed: Timestamp }
    struct Remembered(Vec<u8>)
    struct Forgotten(Position)
    enum Policy {
        0 => Off,
        1 => Whole,
        2 => Payload,
        3 => PayloadAndKeys(BTreeSet<String>),
        4 => Keys(BTreeSet<String>),
        5 => Fields(BTreeSet<String>),
    }
    struct Tally { events: u64, duplicates: u64, payload_bytes: u64, changed: Timestamp }
    struct Totals { duplicates: u64, types: u32 }
    struct CreateDedupLog { name: String, policy: Policy }
    struct SetDedupPolicy { log: LogRef, policy: Policy }
    struct AppendUnique { log: LogRef, event: Event, verdict: Verdict }
}
