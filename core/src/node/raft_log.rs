//! The WAL and our messages, in the shapes that raft-rs wants.

use std::cell::RefCell;

use raft::eraftpb::{
    self, ConfChangeSingle, ConfChangeTransition, ConfChangeType, ConfChangeV2, ConfState, EntryType,
    MessageType,
};
use raft::{GetEntriesContext, RaftState, StorageError};

use super::message::{RaftKind, RaftMessage};
use crate::fault::Fault;
use crate::machine::dispatch::proposal::Proposal;
use crate::machine::state::membership::{MemberChange, Membership, Role};
use crate::model::{EntryId, NodeId, RaftIndex, Term, Timestamp};
use crate::wal::{Entry, Wal};

/// The WAL as raft-rs reads it.
pub(super) struct RaftLog {
    pub wal: Wal,
    /// The configuration at the applied entry when the node opened.
    first_configuration: ConfState,
    /// Set when a read fails. raft-rs would panic on an error, so it gets a harmless answer instead.
    pub fault: RefCell<Option<Fault>>,
}

impl RaftLog {
    pub fn new(wal: Wal, membership: &Membership) -> Self {
        let numbers = |ids: &[NodeId]| ids.iter().map(|id| id.0).collect();
        let [voters, outgoing] = membership.voter_sets();
        let first_configuration = ConfState {
            voters: numbers(&voters),
            voters_outgoing: if membership.is_joint() { numbers(&outgoing) } else { Vec::new() },
            learners: numbers(&membership.ids(&[Role::Learner])),
            ..ConfState::default()
        };
        Self { wal, first_configuration, fault: RefCell::new(None) }
    }
}

impl raft::Storage for RaftLog {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let state = self.wal.hard_state();
        let vote = state.vote.map_or(raft::INVALID_ID, |id| id.0);
        let state =
            eraftpb::HardState { term: state.term.0, vote, commit: state.commit.0, ..Default::default() };
        Ok(RaftState::new(state, self.first_configuration.clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        if low <= self.wal.base().index.0 {
            return Err(StorageError::Compacted.into());
        }
        let max_bytes = max_size.into().map_or(usize::MAX, |bytes| bytes as usize);
        match self.wal.entries(RaftIndex(low)..RaftIndex(high), max_bytes) {
            Ok(entries) => Ok(entries.into_iter().map(entry_to_raft).collect()),
            Err(fault) => {
                self.fault.replace(Some(fault));
                if context.can_async() {
                    return Err(StorageError::LogTemporarilyUnavailable.into());
                }
                // The caller looks for a change of members, and stands down if there is one.
                Ok(vec![eraftpb::Entry { entry_type: EntryType::EntryConfChangeV2, ..Default::default() }])
            }
        }
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match self.wal.term(RaftIndex(index)) {
            Some(term) => Ok(term.0),
            None if index < self.wal.base().index.0 => Err(StorageError::Compacted.into()),
            None => Err(StorageError::Unavailable.into()),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.wal.base().index.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.wal.last().index.0)
    }

    /// Holds no data. It leaves as [`RaftKind::AppendAtBase`], and the follower fetches what it lacks.
    fn snapshot(&self, _request_index: u64, _to: u64) -> raft::Result<eraftpb::Snapshot> {
        let (mut snapshot, base) = (eraftpb::Snapshot::default(), self.wal.base());
        if base.index.0 == 0 {
            return Err(StorageError::SnapshotTemporarilyUnavailable.into());
        }
        (snapshot.mut_metadata().index, snapshot.mut_metadata().term) = (base.index.0, base.term.0);
        Ok(snapshot)
    }
}

pub(super) fn entry_to_raft(entry: Entry) -> eraftpb::Entry {
    let changes_members = matches!(Proposal::peek(&entry.data), Some(Proposal::Members(_)));
    eraftpb::Entry {
        entry_type: if changes_members { EntryType::EntryConfChangeV2 } else { EntryType::EntryNormal },
        term: entry.id.term.0,
        index: entry.id.index.0,
        data: entry.data,
        context: entry.stamp.0.to_le_bytes().to_vec().into(),
        ..Default::default()
    }
}

pub(super) fn entry_from_raft(entry: &eraftpb::Entry) -> Entry {
    let stamp = Timestamp(entry.context[..].try_into().map_or(0, i64::from_le_bytes));
    Entry { id: entry_id(entry.index, entry.term), stamp, data: entry.data.clone() }
}

fn entry_id(index: u64, term: u64) -> EntryId {
    EntryId { index: RaftIndex(index), term: Term(term) }
}

pub(super) fn change_to_raft(change: &MemberChange) -> ConfChangeV2 {
    use ConfChangeType::{AddLearnerNode, AddNode, RemoveNode};
    let (transition, steps) = match *change {
        MemberChange::AddLearner(ref peer) => (ConfChangeTransition::Auto, vec![(AddLearnerNode, peer.id)]),
        MemberChange::Promote(id) => (ConfChangeTransition::Auto, vec![(AddNode, id)]),
        MemberChange::Remove(id) => (ConfChangeTransition::Auto, vec![(RemoveNode, id)]),
        MemberChange::Replace { old, new } => {
            (ConfChangeTransition::Explicit, vec![(RemoveNode, old), (AddNode, new)])
        }
        MemberChange::LeaveJoint => (ConfChangeTransition::Auto, Vec::new()),
    };
    let step = |(change_type, id): (_, NodeId)| ConfChangeSingle {
        change_type,
        node_id: id.0,
        ..Default::default()
    };
    ConfChangeV2 { transition, changes: steps.into_iter().map(step).collect(), ..Default::default() }
}

const KINDS: [(RaftKind, MessageType); 9] = [
    (RaftKind::Append, MessageType::MsgAppend),
    (RaftKind::AppendAnswer, MessageType::MsgAppendResponse),
    (RaftKind::Heartbeat, MessageType::MsgHeartbeat),
    (RaftKind::HeartbeatAnswer, MessageType::MsgHeartbeatResponse),
    (RaftKind::PreVote, MessageType::MsgRequestPreVote),
    (RaftKind::PreVoteAnswer, MessageType::MsgRequestPreVoteResponse),
    (RaftKind::Vote, MessageType::MsgRequestVote),
    (RaftKind::VoteAnswer, MessageType::MsgRequestVoteResponse),
    (RaftKind::TimeoutNow, MessageType::MsgTimeoutNow),
];

/// `None` for the kinds of message that do not travel.
pub(super) fn message_from_raft(message: &eraftpb::Message) -> Option<RaftMessage> {
    let (kind, entry) = if message.msg_type == MessageType::MsgSnapshot {
        let base = message.get_snapshot().get_metadata();
        (RaftKind::AppendAtBase, entry_id(base.index, base.term))
    } else {
        let (kind, _) = KINDS.into_iter().find(|(_, theirs)| *theirs == message.msg_type)?;
        (kind, entry_id(message.index, message.log_term))
    };
    Some(RaftMessage {
        kind,
        term: Term(message.term),
        entry,
        entries: message.entries.iter().map(entry_from_raft).collect(),
        commit: entry_id(message.commit, message.commit_term),
        rejected: message.reject.then_some(RaftIndex(message.reject_hint)),
        context: message.context.to_vec(),
    })
}

/// `None` for a message that makes no sense beside a log that ends at `last`; raft-rs would panic on it.
pub(super) fn message_to_raft(
    message: RaftMessage,
    from: NodeId,
    to: NodeId,
    last: u64,
) -> Option<eraftpb::Message> {
    let mut before = message.entry;
    for entry in &message.entries {
        let follows = before.index.0.checked_add(1) == Some(entry.id.index.0);
        if !follows || !(before.term..=message.term).contains(&entry.id.term) {
            return None;
        }
        before = entry.id;
    }
    let claimed = match message.kind {
        RaftKind::Heartbeat => message.commit.index.0,
        RaftKind::AppendAnswer if message.rejected.is_none() => message.entry.index.0,
        _ => 0,
    };
    // Term 0 marks raft-rs's local messages. Only the answer of a node that never had a term may carry it.
    if claimed > last || message.term.0 == 0 && message.kind != RaftKind::PreVoteAnswer {
        return None;
    }
    let msg_type = KINDS
        .into_iter()
        .find(|(ours, _)| *ours == message.kind)
        .map_or(MessageType::MsgAppend, |kind| kind.1);
    Some(eraftpb::Message {
        msg_type,
        from: from.0,
        to: to.0,
        term: message.term.0,
        index: message.entry.index.0,
        log_term: message.entry.term.0,
        entries: message.entries.into_iter().map(entry_to_raft).collect(),
        commit: message.commit.index.0,
        commit_term: message.commit.term.0,
        reject: message.rejected.is_some(),
        reject_hint: message.rejected.map_or(0, |hint| hint.0),
        context: message.context.into(),
        ..Default::default()
    })
}
