//! Every rule of quorlog, with no IO.
//!
//! A driver runs a [`node::Node`], which takes inputs and yields outputs. Clients change its state with
//! [`Command`]s, and read it through a [`read::View`]. Each concept's module below has its commands and its
//! reads, and this file is the whole of what the crate exports.
//!
//! Inside, read it from the bottom up:
//!
//! - `model` is the vocabulary, and `codec` turns values into bytes.
//! - `disk` is the only way to a file. `wal` and `store` are the files on it. A `place` holds objects.
//! - `schema` validates payloads and compares schemas, and `filter` is the languages of groups.
//!   `bounded` counts what both spend on JSON and on patterns.
//! - `machine` turns committed commands into state. It is a pure function of the two.
//! - `format` says which bytes those commands and that state have, in each version.
//! - `cursor` is a consumer's side of a group, and `node` ties the machine to Raft.
//! - `backups` keeps a history of checkpoints in a directory or a bucket.
//! - `buses` routes commands and queries between clients. It stands apart from the node, as it stores nothing.

mod backups;
mod bounded;
pub mod buses;
mod codec;
mod cursor;
pub mod disk;
pub mod failure;
pub mod fault;
mod filter;
mod format;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
pub mod limits;
mod machine;
pub mod model;
pub mod node;
mod place;
mod schema;
mod store;
mod wal;

pub use codec::{FrameError, Version};
pub use machine::dispatch::calls::CallId;
pub use machine::dispatch::command::{Command, Outcome, Request, TakeCheckpoint};
pub use machine::dispatch::guard::{Guard, Guarded};
pub use machine::state::signal::Signal;

/// Runs of events that share an id and are numbered from 0.
pub mod aggregates {
    pub use crate::machine::aggregates::{
        Loaded, Numbering, add_snapshot, highest, load, membership, snapshot_key, snapshot_number,
        snapshot_positions,
    };
}

/// Appends, and their conditions.
pub mod append {
    pub use crate::format::packed::{PackedEvents, Packer};
    pub use crate::machine::append::Append;
    pub use crate::machine::events::{Appended, check_append_bytes};
}

/// Checkpoints as they are copied and checked: backup, restore and recovery.
pub mod backup {
    pub use crate::backups::{
        Backup, Choice, History, Keep, Later, Pruned, Upload, UploadSettings, view_of_parts,
    };
    pub use crate::node::offline::{
        Error, LogCopy, Refounded, Restored, Survey, recover, restore, survey, verify_node,
    };
    pub use crate::place::{Object, Place};
    pub use crate::store::{Accepted, Checkpoint, Contents, Verified};
}

/// Appends that skip events whose content the log already has.
pub mod dedup {
    pub use crate::machine::dedup::{
        AppendUnique, CreateDedupLog, DedupOutcome, Policy, SetDedupPolicy, Tally, active_policy, duplicates,
        tallies,
    };
}

/// The registry of edges, which copy their topics into logs.
pub mod edges {
    pub use crate::machine::edges::{
        Admission, Declaration, DeleteEdge, Edge, RegisterEdge, Registered, ResetEdge, Topic, changes, list,
        lookup, prefix, session, topics,
    };
}

/// Erasing events, and purging their bytes.
pub mod erasure {
    pub use crate::machine::erasure::{
        EraseEvents, ErasedEvents, Erasure, Erasures, NOT_COVERED, PurgeLog, Purging,
    };
}

/// The languages that choose events.
pub mod filters {
    pub use crate::filter::{
        Fallback, Filter, FilterError, FilterSource, LanePolicy, Language, Parameter, ParameterValue,
        Property, ReadFilter, Select, Selector,
    };
}

/// Groups, and the cursor through which a member consumes.
pub mod groups {
    pub use quorlog_model::groups::{
        Ack, BlockDeliveries, Delivery, GroupId, GroupKey, Guarantee, Kind, LaneInfo, LeaseId, MemberId,
        Notice, Ordered, ParkedEvent, Receipt, Replayed, Settings, Shared, SharedChange, Start, Terms,
    };

    pub use crate::cursor::{Cursor, Deliveries, Feedback, Permits};
    pub use crate::machine::groups::commands::{
        CreateGroup, DeleteGroup, EnqueueEvents, EvictMember, JoinGroup, LeaveGroup, ReplayParked,
        ReportLanes, ReportStall, ResetGroup, SettleEvents, UpdateGroup,
    };
    pub use crate::machine::groups::group::{GroupRef, Ticket};
    pub use crate::machine::groups::joining::{Joining, Resolved};
    pub use crate::machine::groups::parked::parked;
    pub use crate::machine::groups::queue::HELD_PER_MEMBER;
    pub use crate::machine::groups::settings::Update;
    pub use crate::machine::groups::status::{GroupInfo, MemberInfo, list, lookup};
}

/// Streams of numbered records, from agents and edges.
pub mod ingest {
    pub use crate::machine::ingest::{Chain, OpenAgent, OpenTopic, Record, StoreRecords};
    pub use crate::machine::sessions::mark::{Mark, Progress};
}

/// The catalog of logs, and what they keep.
pub mod logs {
    pub use quorlog_model::logs::{Retention, TrimmedEvents};

    pub use crate::machine::history::DeclareTrimmed;
    pub use crate::machine::logs::{
        ArchiveLog, CreateLog, CreateTrimmedLog, DEFAULT_LOG, Expect, LogInfo, LogRef, NAME_BYTES,
        check_name, list, lookup, lookup_id,
    };
    pub use crate::machine::removal::{DestroyLog, TrimLog};
    pub use crate::machine::retention::{REVIEW_PAUSE_MS, SetRetention};
}

/// Who is in the cluster.
pub mod membership {
    pub use crate::machine::state::membership::{Member, Membership, Peer, Role, cluster_id, current};
}

/// The object store, which takes a log's history off the nodes' disks.
pub mod objects {
    pub use crate::store::{Download, Downloaded, ObjectStore, Tiers};
}

/// Views of the state, and scans and subscriptions over them.
pub mod read {
    pub use quorlog_model::encoding::blocks::{self, Blocks};

    pub use crate::machine::read::{
        Direction, Scan, ScanRequest, Subscription, position_at, position_at_own_time,
    };
    pub use crate::machine::state::apply::{events_appended, log_time};
    pub use crate::store::{Budget, Collector, Span, View};
}

/// The schema registry.
pub mod schemas {
    pub use crate::machine::schemas::enforcement::{
        DeleteSubject, DeleteSubjectExactly, EnforceSubject, UnenforceSubject, enforced_by, enforcers,
    };
    pub use crate::machine::schemas::subjects::{
        AddVersion, AddedVersion, Fingerprint, SchemaVersion, Subject, VERSIONS, latest, list, lookup,
    };
    pub use crate::schema::{Flaw, Formats, Mode, Reading, SCHEMA_BYTES, Schema, SchemaType};
}

/// Sessions, which make a writer's retries safe.
pub mod sessions {
    pub use quorlog_model::sessions::{Digest, IMPORT_PREFIX, Resume};

    pub use crate::machine::sessions::answers::older_digest;
    pub use crate::machine::sessions::commands::{DeleteSession, OpenSession, Opened};
    pub use crate::machine::sessions::series::SeriesStep;
    pub use crate::machine::sessions::session::{Kind, Session, SessionStep, list, lookup};
}

/// Applications' saved state.
pub mod snapshots {
    pub use quorlog_model::snapshots::{Snapshot, StoredSnapshot};

    pub use crate::machine::snapshots::{
        AddSnapshot, DeleteSnapshots, Listing, keys, latest, position_in_copy, read_from, scan,
    };
}

/// The tags of stored events.
pub mod tags {
    pub use crate::machine::tags::{AddTags, RemoveTags, get};
}

/// Events to append at a given time.
pub mod timers {
    pub use quorlog_model::timers::{Due, NewTimer, Repeat, Since, TimerChanges, Unless};

    pub use crate::machine::timers::{
        CancelTimer, CarriedTimers, CreateTimer, Created, Cursor, Listing, Offsets, PlannedTimer,
        ScheduleTimer, Scheduled, Timer, TimerState, TimerToken, get, list,
    };
}

/// Who may do what.
pub mod tokens {
    pub use quorlog_model::tokens::{Grant, Right, Token};

    pub use crate::machine::dispatch::needs::{needs, on_behalf};
    pub use crate::machine::groups::creator::{CreateOwnGroup, consuming};
    pub use crate::machine::tokens::{
        ALL_LOGS, Access, ConsumedGroup, CreateToken, Need, RevokeToken, SecretHash, changed, exist, hash_of,
        list,
    };
}
