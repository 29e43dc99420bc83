//! What Raft's messages promise, and what a directory keeps, so that a checker can hold one against the other.

use super::Message;
use super::identity::Identity;
use super::message::{Body, RaftKind};
use crate::disk::Files;
use crate::fault::Fault;
use crate::model::{EntryId, NodeId, RaftIndex, Term};
use crate::store::Store;
use crate::wal::Wal;

/// What must be on a node's disk before one of its messages leaves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Promise {
    /// The sender.
    pub node: NodeId,
    /// It never returns to an earlier one.
    pub term: Term,
    /// Whom it has voted for in that term.
    pub vote: Option<NodeId>,
    /// It holds the entries of that term's leader up to here.
    pub accepted: Option<RaftIndex>,
    /// From that leader, entries of its log. They need not be on its disk yet.
    pub offered: Vec<EntryId>,
}

impl Message {
    /// `None` if it promises nothing.
    pub fn promise(&self) -> Option<Promise> {
        let Some(Body::Raft(message)) = &self.body else { return None };
        let (node, agrees) = (self.header.from, message.rejected.is_none());
        let term = Promise { node, term: message.term, vote: None, accepted: None, offered: Vec::new() };
        Some(match message.kind {
            RaftKind::PreVote | RaftKind::PreVoteAnswer => return None,
            RaftKind::Vote => Promise { vote: Some(node), ..term },
            RaftKind::VoteAnswer if agrees => Promise { vote: self.header.to, ..term },
            RaftKind::AppendAnswer if agrees => Promise { accepted: Some(message.entry.index), ..term },
            RaftKind::Append | RaftKind::AppendAtBase => {
                let entries = message.entries.iter().map(|entry| entry.id);
                Promise { offered: [message.entry].into_iter().chain(entries).collect(), ..term }
            }
            _ => term,
        })
    }
}

/// What a node would know if it started from some files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Kept {
    /// Its id.
    pub node: Option<NodeId>,
    /// Its term.
    pub term: Term,
    /// Its vote in that term.
    pub vote: Option<NodeId>,
    /// The last entry in its checkpoint.
    pub checkpointed: RaftIndex,
    /// The entries in its WAL.
    pub entries: Vec<EntryId>,
}

impl Kept {
    /// Reads `files`, and changes nothing.
    pub fn read(files: &Files) -> Result<Self, Fault> {
        let (state, entries) = Wal::contents(files)?;
        Ok(Self {
            node: Identity::read(files).ok().map(|identity| identity.id),
            term: state.term,
            vote: state.vote,
            checkpointed: Store::checkpointed_in(files)?.index,
            entries,
        })
    }
}
