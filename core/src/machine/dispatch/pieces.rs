//! Commands that are too large for one entry.
//!
//! Every later entry waits while one is sent, synced and applied. So a node cuts a large command into pieces, and
//! sends each as a batch, with other commands' batches between them. The pieces wait in rows, and the last one
//! applies the whole command. A node has one such command on its way at a time, and nodes end theirs in the order
//! in which they began. So several never land together, and fill memory before a checkpoint can slow their writers.

use bytes::Bytes;

use super::origin::{self, Origin};
use crate::fault::Fault;
use crate::machine::state::apply::Apply;
use crate::model::{LogId, NodeId};
use crate::store::{Row, Table, View};

/// Says that a batch holds part of one command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Piece {
    /// From 0, which also drops the pieces of a command that its node has given up.
    pub number: u32,
    pub is_last: bool,
}

pub(crate) struct HeldPiece(pub Bytes);

impl Row for HeldPiece {
    const TABLE: Table = Table::HELD_PIECES;
    type Key = (NodeId, u32);
}

/// Keeps the next piece from `node`. It counts toward a checkpoint only when it goes, so that few are ever written.
pub(super) fn hold(apply: &mut Apply, node: NodeId, origin: &mut Origin, bytes: Bytes) {
    if origin.pieces == 0 {
        origin.pieces_after = apply.view().applied().index;
    }
    origin.piece_bytes += bytes.len();
    apply.state.replay_bytes = apply.state.replay_bytes.saturating_sub(bytes.len());
    apply.store().put_briefly(LogId::CLUSTER, &(node, origin.pieces), &HeldPiece(bytes));
    origin.pieces += 1;
}

/// Whether a node among `members` began its command before `node` did, and has yet to end it.
pub(crate) fn has_earlier(
    view: &View,
    node: NodeId,
    members: impl Iterator<Item = NodeId>,
) -> Result<bool, Fault> {
    let start = |id| {
        let origin = origin::progress(view, id)?;
        Ok((origin.present && origin.pieces > 0).then_some(origin.pieces_after))
    };
    let starts = members.filter(|id| *id != node).map(start).collect::<Result<Vec<_>, Fault>>()?;
    let own = start(node)?;
    Ok(starts.into_iter().flatten().any(|other| own.is_none_or(|own| other < own)))
}

pub(super) fn get(view: &View, node: NodeId, number: u32) -> Result<Bytes, Fault> {
    Ok(view.require::<HeldPiece>(LogId::CLUSTER, &(node, number))?.0)
}

pub(super) fn drop_all(apply: &mut Apply, node: NodeId, origin: &mut Origin) {
    // Its writer may have stored the same events through another node, and those may have been erased meanwhile.
    if origin.pieces > 0 && apply.view().purge_wanted() > origin.pieces_after {
        apply.store().request_purge(LogId::CLUSTER);
    }
    for number in 0..std::mem::take(&mut origin.pieces) {
        apply.store().delete::<HeldPiece>(LogId::CLUSTER, &(node, number));
    }
    apply.state.replay_bytes += std::mem::take(&mut origin.piece_bytes);
}
