//! Sessions.

use quorlog_model::sessions::Digest;

use crate::codec::layout;
use crate::failure::Refusal;
use crate::machine::events::Appended;
use crate::machine::logs::LogRef;
use crate::machine::sessions::commands::{DeleteSession, OpenSession, Opened, RefuseAppend};
use crate::machine::sessions::keys::UsedKey;
use crate::machine::sessions::life::{Fingerprint, Life};
use crate::machine::sessions::mark::{Mark, Progress};
use crate::machine::sessions::series::{ExpiredSeries, Series, SeriesStep};
use crate::machine::sessions::session::{AnswerBlock, EventsHash, Kind, Session, SessionStep};
use crate::machine::state::answer::Answer;
use crate::model::{LogUid, Position, RaftIndex, Timestamp};

layout! {
    struct AnswerBlock(Vec<(u64, Answer<Appended>, EventsHash)>)
    struct EventsHash {
        #[since(2, else = None)]
        xxh3: Option<u64>,
    }
    struct SessionStep { name: String, epoch: u64, seq_no: u64, chained: bool }
    struct Opened {
        log: LogUid,
        epoch: u64,
        last_seq_no: u64,
        events: u64,
        #[since(2, else = Digest::default())]
        digest: Digest,
    }
    enum Kind { 0 => Native, 1 => Agent, 2 => Edge }
    struct Session {
        epoch: u64,
        last_seq_no: u64,
        events: u64,
        last_used: Timestamp,
        kind: Kind,
        progress: Progress,
        id: u64,
        halted: bool,
        answers_kept: u32,
        idle_ms: u64,
        review: Timestamp,
        #[since(2, else = false)]
        lasting: bool,
        #[since(2, else = Digest::default())]
        digest: Digest,
        #[since(2, else = None)]
        head: Option<Position>,
        #[since(2, else = None)]
        last_used_in_format_1: Option<Timestamp>,
    }
    struct Mark { number: u64, following: u64 }
    struct Progress {
        mark: Option<Mark>,
        skipped: u64,
        rejected: u64,
        #[since(2, else = 0)]
        restarts: u64,
    }
    struct Digest { from: u64, events: u64, sum: u64 }
    struct Fingerprint { mark: Mark, hash: u64 }
    struct Life {
        session: u64,
        earlier: u64,
        mark: Option<Mark>,
        began: Timestamp,
        latest: Timestamp,
        first: Option<Fingerprint>,
        recent: Vec<Fingerprint>,
    }
    struct OpenSession {
        log: LogRef,
        name: String,
        #[since(2, else = false)]
        lasting: bool,
    }
    struct UsedKey { appended: Appended, xxh3: u64, used: Timestamp, kept_ms: u64 }
    struct SeriesStep { since: RaftIndex, id: u64, seq_no: u64 }
    struct Series { seq_no: u64, answer: Answer<Appended>, xxh3: u64, last_used: Timestamp, idle_ms: u64 }
    struct ExpiredSeries(RaftIndex)
    struct DeleteSession { log: LogRef, name: String }
    struct RefuseAppend { log: LogRef, step: SessionStep, refusal: Refusal }
}
