//! Each node's own session, through which it proposes its clients' commands.
//!
//! A node numbers its batches and sends them again until it sees them applied. Only the next number is
//! ever applied, so a repeat does nothing and no batch overtakes a lost one. The answers stay in the
//! state, because the node may learn of its batch from a checkpoint and never see the entry.

use bincode::{Decode, Encode};

use super::command::Answer;
use super::proposal::{self, BatchHeader};
use super::{Apply, Command, groups, sessions};
use crate::codec;
use crate::fault::Fault;
use crate::model::{EntryId, LogId, NodeId};
use crate::planted::{self, Bug};
use crate::store::{Row, Table, View};

/// Answers are kept in a ring of this many slots. A node never has more batches out, so by using a slot
/// again it confirms that it has read what was there.
pub(crate) const ANSWER_SLOTS: u64 = 8;

/// How far a node's session has come.
#[derive(Clone, Copy, Debug, Default, Encode, Decode)]
pub(crate) struct Origin {
    pub epoch: u64,
    pub next_batch: u64,
    /// False from when the leader finds the node silent until its next batch.
    pub present: bool,
}

impl Row for Origin {
    const TABLE: Table = Table::cluster(2);
    type Key = NodeId;
}

#[derive(Encode, Decode)]
struct Answers(Vec<Answer>);

impl Row for Answers {
    const TABLE: Table = Table::cluster(3);
    type Key = (NodeId, u64);
}

pub(crate) fn progress(view: &View, node: NodeId) -> Result<Origin, Fault> {
    Ok(view.get(LogId::CLUSTER, &node)?.unwrap_or_default())
}

/// The answers to a batch that has been applied, one for each command.
pub(crate) fn answers(view: &View, node: NodeId, batch: u64) -> Result<Vec<Answer>, Fault> {
    Ok(view.get::<Answers>(LogId::CLUSTER, &(node, batch % ANSWER_SLOTS))?.map_or_else(Vec::new, |row| row.0))
}

pub(super) fn apply_batch(
    apply: &mut Apply,
    entry: EntryId,
    header: &BatchHeader,
    mut commands: &[u8],
) -> Result<(), Fault> {
    let BatchHeader { origin, epoch, number, rules } = *header;
    let before = progress(apply.view(), origin)?;
    let expected = if epoch > before.epoch { 0 } else { before.next_batch };
    let in_turn = number == expected || planted::is_on(Bug::BatchOvertakes) && number > expected;
    if epoch < before.epoch || !in_turn || apply.machine.membership.member(origin).is_none() {
        tracing::debug!(rare = "batch_repeated");
        return Ok(());
    }
    if epoch > before.epoch {
        groups::end_members_of(apply, origin)?;
    }

    (apply.origin, apply.rules) = (Some(origin), rules);
    let mut answers = Vec::new();
    while !commands.is_empty() {
        let command: Command =
            codec::decode_next(&mut commands).ok_or_else(|| proposal::unreadable(entry))?;
        if !matches!(command, Command::Append(_)) {
            sessions::end_streak(apply);
        }
        answers.push(Answer::of(command.apply(apply))?);
    }
    sessions::end_streak(apply);
    apply.store().put(LogId::CLUSTER, &(origin, number % ANSWER_SLOTS), &Answers(answers));
    apply.store().put(LogId::CLUSTER, &origin, &Origin { epoch, next_batch: number + 1, present: true });
    Ok(())
}

pub(super) fn mark_silent(apply: &mut Apply, node: NodeId) -> Result<(), Fault> {
    let origin = progress(apply.view(), node)?;
    if origin.present {
        apply.store().put(LogId::CLUSTER, &node, &Origin { present: false, ..origin });
        groups::end_members_of(apply, node)?;
    }
    Ok(())
}

/// Drops the session of a node that has left the cluster.
pub(super) fn forget(apply: &mut Apply, node: NodeId) -> Result<(), Fault> {
    apply.store().delete::<Origin>(LogId::CLUSTER, &node);
    for slot in 0..ANSWER_SLOTS {
        apply.store().delete::<Answers>(LogId::CLUSTER, &(node, slot));
    }
    groups::end_members_of(apply, node)
}
