//! Numbers, events, queries and refusals, which every part shares.

use std::collections::BTreeMap;

use crate::codec::layout;
use crate::failure::{Reason, Refusal, Thing};
use crate::model::{
    ClusterId, Condition, Criterion, EntryId, Envelope, Event, LogId, LogUid, NodeId, Position, Query,
    RaftIndex, Tag, Term, Timestamp,
};

layout! {
    struct Position(u64)
    struct RaftIndex(u64)
    struct Term(u64)
    struct LogId(u64)
    struct NodeId(u64)
    struct ClusterId(u64)
    struct Refusal { reason: Reason, message: String }
    enum Reason {
        0 => ConditionNotMet { position: Position },
        1 => Invalid,
        2 => LimitExceeded,
        3 => NotFound(Thing),
        4 => AlreadyExists,
        5 => ReadOnly,
        6 => LogReplaced,
        7 => Trimmed { tail: Position },
        8 => OutOfRange { head: Position },
        9 => Fenced,
        10 => OutOfOrder,
        11 => SessionExpired,
        12 => Unavailable,
        13 => FailedPrecondition,
        14 => BadFilter,
        15 => TokenMissing,
        16 => TokenInvalid,
        17 => PermissionDenied,
        #[since(2, "ordering calls")]
        18 => Superseded,
    }
    enum Thing {
        0 => Log,
        1 => Session,
        2 => Member,
        3 => Group,
        4 => Timer,
        5 => Snapshot,
        6 => Schema,
        7 => Edge,
        8 => Token,
        9 => Lease,
    }
    struct Tag { key: Vec<u8>, value: Vec<u8> }
    struct Envelope { door: String, bytes: Vec<u8> }
    struct Event {
        id: String,
        kind: String,
        version: String,
        timestamp: Timestamp,
        content_type: String,
        routing_key: Vec<u8>,
        metadata: BTreeMap<String, String>,
        tags: Vec<Tag>,
        payload: Vec<u8>,
        envelope: Option<Envelope>,
    }
    struct EntryId { index: RaftIndex, term: Term }
    struct LogUid { cluster: ClusterId, log: LogId }
    struct Criterion { tags: Vec<Tag>, kinds: Vec<String> }
    struct Query { criteria: Vec<Criterion> }
    struct Condition { query: Query, since: Option<Position> }
    struct Timestamp(i64)
}
