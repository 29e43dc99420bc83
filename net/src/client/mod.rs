//! The Rust client of the native API.
//!
//! A [`Client`] talks to one node at a time and moves to the next when that one dies, hangs or has no
//! quorum (`nodes`, `retry`). Appends run under a session, so that a retry stores nothing twice: each log
//! has one task that sends them down one stream (`pipeline`) and accounts for every answer (`window`).
//! Past a few dozen logs, the rest share a stream and need no session (`series`).
//! Reads and subscriptions remember their place and go on from it on the next node. Only nodes of the cluster
//! that it began with get its calls (`affiliation`).
//!
//! An [`Error`] is either a refusal, after which nothing was or will be stored, or an unknown outcome.
//!
//! With a seed and a connector ([`Config`]) the client uses no clock but tokio's and no other randomness,
//! so a simulation of it repeats exactly.

mod affiliation;
mod append;
mod backup;
mod cluster;
mod codec;
mod config;
mod decide;
pub mod edges;
mod erasure;
mod error;
mod failover;
mod greeting;
pub mod groups;
mod logs;
mod nodes;
mod pipeline;
mod read;
mod retry;
mod room;
pub mod schemas;
mod series;
mod session;
pub mod sessions;
mod shortcut;
pub mod snapshots;
mod subscribe;
pub mod tags;
pub mod timers;
mod tls;
pub mod tokens;
mod window;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
pub use quorlog_model::filter::ReadFilter;
pub use quorlog_model::sessions::{OtherInput, Resume};
pub use quorlog_model::{
    Condition, Criterion, Envelope, Event, EventRef, LogUid, Position, Query, StoredEvent, StoredRef, Tag,
    Timestamp,
};
use tonic::{Response, Status};

pub use self::append::{Append, Appended, Pending, TimedAppend};
pub use self::backup::{BackupInfo, BackupSource};
pub use self::cluster::{ClusterStatus, Member, Role};
pub use self::config::Config;
pub use self::decide::{Decided, Decision};
pub use self::erasure::{Erase, ErasureProgress, ErasureStage};
pub use self::error::{Code, Error, Refusal};
pub use self::logs::{LogInfo, Retention, Tiers, TrimmedEvents};
use self::nodes::Nodes;
use self::pipeline::Pipeline;
pub use self::read::{Read, Reader, Selection};
use self::retry::Tries;
pub(crate) use self::retry::{Attempt, Effect};
use self::series::SeriesPool;
pub use self::subscribe::{Subscribe, Subscription};
pub use self::tls::{cryptography, load_certificates, secure};
pub use self::writer::{Writer, WriterOptions};

/// A handle to a cluster. Clones share one connection, and their sessions.
#[derive(Clone)]
pub struct Client {
    nodes: Arc<Nodes>,
    pipelines: Arc<Mutex<BTreeMap<String, Arc<Pipeline>>>>,
    series: Arc<SeriesPool>,
}

impl Client {
    /// A client that connects when it is first used. Its calls need a tokio runtime.
    pub fn new(config: Config) -> Result<Self, Error> {
        Ok(Self { nodes: Arc::new(Nodes::new(config)?), pipelines: Arc::default(), series: Arc::default() })
    }

    async fn require_version_2(&self, feature: &str) -> Result<(), Error> {
        retry::require_version_2(&self.nodes, feature).await
    }

    /// Runs `attempt` on a live node, and again on others, until it is answered or the time-out passes.
    pub(crate) async fn call<T, Answer>(
        &self,
        effect: Effect,
        attempt: impl FnMut(Attempt) -> Answer,
    ) -> Result<T, Error>
    where
        Answer: Future<Output = Result<Response<T>, Status>>,
    {
        let mut tries = Tries::new(&self.nodes, effect);
        let (response, _) = match effect {
            Effect::Manage => tries.run_in_turn(attempt).await?,
            Effect::Status | Effect::Read | Effect::Write => tries.run(attempt).await?,
        };
        Ok(response.into_inner())
    }
}

/// The bytes of an optional log id in a request.
fn id_bytes(log_id: Option<LogUid>) -> bytes::Bytes {
    log_id.map(|id| id.to_bytes().to_vec().into()).unwrap_or_default()
}
