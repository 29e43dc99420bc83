//! Each node's own session, through which it proposes its clients' commands.
//!
//! A node numbers its batches and sends them again until it sees them applied. Only the next number is
//! ever applied, so a repeat does nothing and no batch overtakes a lost one. The answers stay in the
//! state, because the node may learn of its batch from a checkpoint and never see the entry.

use super::command::Outcome;
use super::pieces;
use super::proposal::Proposal;
use crate::codec;
use crate::fault::Fault;
use crate::machine::groups::members::end_members_of;
use crate::machine::state::answer::Answer;
use crate::machine::state::apply::Apply;
use crate::model::{LogId, NodeId, RaftIndex};
use crate::store::{Row, Table, View};

/// Answers are kept in a ring of this many slots. A node never has more batches out, so by using a slot
/// again it confirms that it has read what was there.
pub(crate) const ANSWER_SLOTS: u64 = 8;

/// How far a node's session has come.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Origin {
    pub epoch: u64,
    pub next_batch: u64,
    /// False from when the leader finds the node silent until its next batch.
    pub present: bool,
    /// Of all the epoch's batches; see [`chain`].
    pub hash: u64,
    /// How many [`pieces`] are held for the node, and their size.
    pub pieces: u32,
    pub piece_bytes: usize,
    /// The entry before the first of those.
    pub pieces_after: RaftIndex,
}

impl Row for Origin {
    const TABLE: Table = Table::cluster(2);
    type Key = NodeId;
}

pub(crate) struct Answers(pub Vec<Answer<Outcome>>);

impl Row for Answers {
    const TABLE: Table = Table::cluster(3);
    type Key = (NodeId, u64);
}

/// The hash of an epoch's batches after the one with this `data`. By it a node knows that the answers are to
/// its own batches, and not to those of a copy of itself. Format 1 keeps none.
pub(crate) fn chain(before: u64, data: &[u8]) -> u64 {
    if Proposal::version_of(data).is_first() { 0 } else { codec::long_checksum(before, data) }
}

pub(crate) fn progress(view: &View, node: NodeId) -> Result<Origin, Fault> {
    Ok(view.get(LogId::CLUSTER, &node)?.unwrap_or_default())
}

/// The answers to a batch that has been applied, one for each command.
pub(crate) fn answers(view: &View, node: NodeId, batch: u64) -> Result<Vec<Answer<Outcome>>, Fault> {
    Ok(view.get::<Answers>(LogId::CLUSTER, &(node, batch % ANSWER_SLOTS))?.map_or_else(Vec::new, |row| row.0))
}

pub(super) fn mark_silent(apply: &mut Apply, node: NodeId) -> Result<(), Fault> {
    let origin = progress(apply.view(), node)?;
    if origin.present {
        apply.store().put(LogId::CLUSTER, &node, &Origin { present: false, ..origin });
        end_members_of(apply, node)?;
    }
    Ok(())
}

/// Drops the session of a node that has left the cluster.
pub(super) fn forget(apply: &mut Apply, node: NodeId) -> Result<(), Fault> {
    let mut origin = progress(apply.view(), node)?;
    pieces::drop_all(apply, node, &mut origin);
    apply.store().delete::<Origin>(LogId::CLUSTER, &node);
    for slot in 0..ANSWER_SLOTS {
        apply.store().delete::<Answers>(LogId::CLUSTER, &(node, slot));
    }
    end_members_of(apply, node)
}
