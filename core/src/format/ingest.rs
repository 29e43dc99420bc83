//! Ingest streams and edges.

use super::packed::PackedEvent;
use crate::codec::layout;
use crate::machine::edges::{
    Admission, Declaration, DeleteEdge, Edge, Follower, RegisterEdge, Registered, ResetEdge, Topic,
};
use crate::machine::ingest::chain::Chain;
use crate::machine::ingest::{OpenAgent, OpenTopic, Record, StoreRecords};
use crate::machine::logs::LogRef;
use crate::machine::schemas::enforcement::Validated;
use crate::machine::sessions::mark::Mark;
use crate::machine::sessions::session::SessionStep;
use crate::machine::state::answer::Words;
use crate::model::{LogUid, Timestamp};

layout! {
    struct Edge { version: u64, registered: Timestamp, topics: u64 }
    struct Topic { subject: Option<String>, removed: bool, changed: u64 }
    struct Follower {}
    struct Declaration { topic: String, subject: Option<String> }
    struct Chain { log: String, uid: LogUid, step: SessionStep, found: Option<Mark> }
    struct Record { mark: Mark, event: PackedEvent, flaw: Option<String> }
    enum Admission { 0 => Created, 1 => Found, 2 => Refused(Words) }
    struct Registered { version: u64, topics: Vec<Admission> }
    struct OpenAgent { log: LogRef, session: Option<String> }
    struct OpenTopic { topic: String }
    struct StoreRecords {
        log: LogRef,
        step: SessionStep,
        records: Vec<Record>,
        event_bytes: usize,
        validated: Validated,
        #[since(2, else = false)]
        by_lives: bool,
    }
    struct RegisterEdge { edge: String, topics: Vec<Declaration> }
    struct ResetEdge { edge: String, topic: Option<String> }
    struct DeleteEdge { edge: String }
}
