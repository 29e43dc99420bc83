//! Logs, appends, retention, tags and erasure.

use std::collections::BTreeSet;
use std::ops::Range;

use quorlog_model::groups::Ack;
use quorlog_model::logs::{Retention, TrimmedEvents};

use super::packed::PackedEvents;
use crate::codec::layout;
use crate::machine::append::Append;
use crate::machine::erasure::{EraseEvents, ErasedEvents, PurgeLog, Purging, Unreached};
use crate::machine::events::Appended;
use crate::machine::history::{DeclareTrimmed, Restored};
use crate::machine::logs::{
    ArchiveLog, CreateLog, CreateTrimmedLog, Expect, Log, LogCount, LogInfo, LogRef, Name,
};
use crate::machine::removal::{DestroyLog, TrimLog};
use crate::machine::retention::{NextReview, SetRetention};
use crate::machine::schemas::enforcement::Validated;
use crate::machine::sessions::series::SeriesStep;
use crate::machine::sessions::session::SessionStep;
use crate::machine::tags::{AddTags, RemoveTags};
use crate::machine::timers::CarriedTimers;
use crate::model::{Condition, LogId, LogUid, Position, Query, RaftIndex, Tag, Timestamp};
use crate::store::{Cleared, Erased};

layout! {
    struct Appended { log: LogUid, first: Position, head: Position, committed: Timestamp }
    struct LogRef { name: String, expect: Expect }
    enum Expect { 0 => Existing, 1 => OrCreate, 2 => Exactly(LogUid) }
    struct Log {
        id: LogId,
        archived: bool,
        created: Timestamp,
        retention: Retention,
        #[since(2, else = TrimmedEvents::Undeclared)]
        trimmed: TrimmedEvents,
        #[since(2, else = false)]
        has_judged: bool,
        #[since(2, else = true)]
        may_enforce: bool,
    }
    struct Name(String)
    struct LogCount(u64)
    struct LogInfo {
        name: String,
        uid: LogUid,
        tail: Position,
        head: Position,
        bytes: u64,
        archived: bool,
        created: Timestamp,
        retention: Retention,
        #[since(2, else = TrimmedEvents::Undeclared)]
        trimmed: TrimmedEvents,
    }
    enum TrimmedEvents { 0 => Undeclared, 1 => Count, 2 => Forget }
    struct DeclareTrimmed { log: LogRef, trimmed: TrimmedEvents }
    struct Restored(LogId)
    struct Retention { max_age_ms: Option<u64>, max_bytes: Option<u64> }
    struct NextReview { due: Option<Timestamp>, above_bytes: Option<u64>, unreclaimed_bytes: u64 }
    struct Append {
        log: LogRef,
        events: PackedEvents,
        condition: Option<Condition>,
        session: Option<SessionStep>,
        ack: Option<Ack>,
        validated: Validated,
        #[since(2, else = None)]
        cleared: Option<Cleared>,
        #[since(2, "an append that changes timers", else = None)]
        timers: Option<Box<CarriedTimers>>,
        #[since(2, "an idempotency key", else = None)]
        key: Option<String>,
        #[since(2, "a series", else = None)]
        series: Option<SeriesStep>,
    }
    struct Cleared { log: LogId, as_of: RaftIndex, below: Position }
    struct CreateLog { name: String }
    struct ArchiveLog { log: LogRef }
    struct DestroyLog { log: LogRef }
    struct TrimLog { log: LogRef, below: Position }
    struct AddTags { log: LogRef, position: Position, tags: Vec<Tag> }
    struct RemoveTags { log: LogRef, position: Position, tags: Vec<Tag> }
    struct SetRetention { log: LogRef, retention: Retention }
    struct CreateTrimmedLog { name: String, first: Position }
    struct EraseEvents { log: LogRef, of_rejected: bool, query: Query, range: Range<Position>, untag: Vec<Tag> }
    struct ErasedEvents { events: u64, untagged: u64, unchanged: u64, next: Position }
    struct PurgeLog { name: String }
    enum Purging { 0 => Unfinished, 1 => Requested(RaftIndex) }
    struct Unreached { range: Range<Position>, tags: BTreeSet<u64>, kinds: BTreeSet<u64>, erased: Erased }
}
