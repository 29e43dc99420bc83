//! All that goes into a node, and all that comes out.

use std::sync::Arc;

use super::{Done, Job, Message};
use crate::codec::Version;
use crate::failure::Failure;
use crate::fault::Fault;
use crate::machine::dispatch::command::Outcome;
use crate::machine::dispatch::guard::Guarded;
use crate::machine::state::signal::Signal;
use crate::model::{RaftIndex, Uptime};
use crate::store::View;

/// The driver's name for a request, which comes back with its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

/// Something that happened. Each request gets exactly one answer, by its deadline plus a tick.
pub enum Input {
    /// A change. Writes of events to one log take effect in the order given, if they succeed. Answered by [`Output::Written`].
    Write {
        /// Names the answer.
        id: RequestId,
        /// The change. It is large, and passes through many hands.
        command: Box<Guarded>,
        /// When to give up.
        deadline: Uptime,
    },
    /// Asks for a view with every write acknowledged so far, anywhere. Answered by [`Output::Readable`].
    Read {
        /// Names the answer.
        id: RequestId,
        /// When to give up.
        deadline: Uptime,
    },
    /// An operator's order. Answered by [`Output::Written`], with [`Outcome::Done`].
    Order {
        /// Names the answer.
        id: RequestId,
        /// The order.
        order: Order,
        /// When to give up.
        deadline: Uptime,
    },
    /// A message from a peer. Loss, delay, repeats and reordering are all safe.
    Message(Message),
    /// A connection to this peer address has broken, or been refused. If that is the leader's, the node waits less long
    /// to hear from it. It is safe to report this wrongly, late or never.
    Disconnected(Arc<str>),
    /// A job has been run.
    Done(Done),
    /// The process is about to stop: hand over leadership, and take no new writes.
    Drain,
}

/// What an operator can ask of the cluster. Members are named.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// Take this member out for good. Refused if that would leave no working quorum.
    Remove(String),
    /// Make this member the leader.
    Transfer(String),
}

/// Something for the driver to do. Any order and any delay is safe.
pub enum Output {
    /// Try to deliver `message`.
    Send {
        /// A peer address.
        to: Arc<str>,
        /// What to deliver.
        message: Message,
    },
    /// Run this off the node's thread, and give the result back as [`Input::Done`]. Jobs may run side by side.
    Job(Job),
    /// The answer to a write or an order.
    Written {
        /// Which request.
        id: RequestId,
        /// Its end.
        result: Result<Outcome, Failure>,
    },
    /// The answer to a read.
    Readable {
        /// Which request.
        id: RequestId,
        /// The view to read from. An [`Output::Applied`] at least as new has come before it.
        result: Result<View, Failure>,
    },
    /// The state has moved on. No view is older than one before it, and it comes before the answers it holds.
    Applied {
        /// The new state. It holds only committed entries, but may be behind other nodes.
        view: View,
        /// What changed.
        changes: Changes,
    },
    /// The node has answered every request and will do no more.
    Stopped(Stop),
}

/// What changed between two views.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Changes {
    /// These things, perhaps with repeats.
    Only(Vec<Signal>),
    /// Anything: the node has opened a checkpoint.
    Unknown,
}

/// Why a node cannot start, or cannot go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stop {
    /// Its disk failed, or is damaged with no peer to repair it from.
    #[error(transparent)]
    Fault(#[from] Fault),
    /// The cluster has removed this data directory's id.
    #[error(
        "this node has been removed from its cluster; to add it again, start it with an empty data directory"
    )]
    Removed,
    /// The cluster has moved past the newest version that this release supports.
    #[error(
        "this release is too old for its cluster, which is at version {cluster}: it supports up to version {node}; run a newer quorlog"
    )]
    TooOld {
        /// The cluster's version.
        cluster: Version,
        /// The newest that this node supports.
        node: Version,
    },
    /// The cluster has committed another entry in the place of one that this node knew to be committed.
    #[error(
        "the cluster's history differs from this node's at or before entry {at}, so this node may hold the only copy of \
         acknowledged writes: too many of the others have lost their disks, or run on old copies of them. Its files are as \
         they were. To read them, run `quorlog recover` on a copy; then start this node with an empty data directory"
    )]
    Diverged {
        /// An entry in which they differ.
        at: RaftIndex,
    },
    /// The settings do not fit each other or the data directory.
    #[error("{0}")]
    Misconfigured(String),
}
