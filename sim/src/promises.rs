//! The checker of Raft's promises: a node's disk holds all that the node has promised under its id, and a
//! majority's disks hold every entry that is applied.
//!
//! It reads each disk as the worst power cut would leave it. So it finds a missing sync at once, where the other
//! checkers would need a power cut at that very moment, and then the loss of every other copy.

use std::collections::BTreeMap;
use std::sync::Arc;

use quorlog_core::disk::{Disk, Files};
use quorlog_core::fault::Fault;
use quorlog_core::model::{EntryId, NodeId, RaftIndex, Term};
use quorlog_core::node::{Kept, Promise};

use crate::Part;
use crate::disk::Durable;
use crate::machine::Machine;
use crate::world::World;

const PROMISE: &str = "Raft's promises";

type Verdict = Result<(), String>;

#[derive(Default)]
pub(crate) struct Promises {
    /// The term of each entry that the leader of each term has sent.
    offered: BTreeMap<(Term, RaftIndex), Term>,
    /// `None` for an id that is not held to its promises.
    made: BTreeMap<NodeId, Option<Made>>,
    /// The highest entry whose holders have been counted.
    counted: RaftIndex,
    /// What each machine's disk held, and in which generation.
    disks: BTreeMap<usize, (u64, Arc<Result<Kept, Fault>>)>,
}

/// The latest promise of each kind.
#[derive(Clone, Copy, Default)]
struct Made {
    term: Term,
    vote: Option<(Term, NodeId)>,
    accepted: Option<(Term, RaftIndex)>,
}

fn holds(kept: &Kept, index: RaftIndex, term: Option<Term>) -> bool {
    let is_it = |entry: &EntryId| entry.index == index && term.is_none_or(|term| term == entry.term);
    index <= kept.checkpointed || kept.entries.iter().any(is_it)
}

impl Promises {
    /// Frees an id from its promises, as its disk has been put back to an old copy.
    pub fn release(&mut self, id: Option<NodeId>) {
        self.made.extend(id.map(|id| (id, None)));
    }

    fn note(&mut self, promise: Promise) -> Verdict {
        let Promise { node, term, vote, accepted, offered } = promise;
        self.offered.extend(offered.into_iter().map(|entry| ((term, entry.index), entry.term)));
        let Some(made) = self.made.entry(node).or_insert(Some(Made::default())) else { return Ok(()) };
        if let Some(((_, first), second)) =
            made.vote.zip(vote).filter(|((at, first), second)| *at == term && first != second)
        {
            return Err(format!("voted for both {first} and {second} in term {term}"));
        }
        made.term = made.term.max(term);
        made.vote = made.vote.max(vote.map(|vote| (term, vote)));
        made.accepted = made.accepted.max(accepted.map(|index| (term, index)));
        Ok(())
    }

    fn check(&self, node: NodeId, kept: &Kept) -> Verdict {
        let Some(Some(made)) = self.made.get(&node) else { return Ok(()) };
        if kept.term < made.term {
            return Err(format!("has spoken in term {}, and its disk has term {}", made.term, kept.term));
        }
        if let Some((term, vote)) =
            made.vote.filter(|&(term, vote)| term == kept.term && kept.vote != Some(vote))
        {
            return Err(format!(
                "has voted for {vote} in term {term}, and its disk has the vote {:?}",
                kept.vote
            ));
        }
        // The leader of a later term may have replaced them.
        let is_lost = |accepted: &(Term, RaftIndex)| {
            accepted.0 == kept.term && !holds(kept, accepted.1, self.offered.get(accepted).copied())
        };
        if let Some((term, index)) = made.accepted.filter(is_lost) {
            return Err(format!("has accepted entry {index} in term {term}, and its disk lacks that entry"));
        }
        match kept.entries.first().filter(|first| first.index > kept.checkpointed.next()) {
            Some(first) => Err(format!(
                "has a checkpoint at {}, and a WAL that starts at {}",
                kept.checkpointed, first.index
            )),
            None => Ok(()),
        }
    }

    /// What the disk of `machine` holds. `None` if it has been harmed in a way that the node may not know of.
    fn kept(&mut self, machine: &Machine) -> Result<Option<Kept>, String> {
        let generation = machine.disk.lock().generation;
        if self.disks.get(&machine.index).is_none_or(|(read, _)| *read != generation) {
            let disk: Arc<dyn Disk> = Arc::new(Durable(machine.disk.clone()));
            self.disks.insert(machine.index, (generation, Arc::new(Kept::read(&Files::new(disk)))));
        }
        let state = machine.state.peek();
        match &*self.disks[&machine.index].1 {
            _ if state.harmed.len() > state.harms_at_start => Ok(None),
            Err(_) if !state.harmed.is_empty() => Ok(None),
            Err(fault) => Err(format!("could not start after a power cut: {fault}")),
            // A peer's checkpoint will stand in for one that is lost.
            Ok(kept) if state.harmed.contains(&Part::Store) => {
                let base = kept.entries.first().map_or(u64::MAX - 1, |first| first.index.0 - 1);
                Ok(Some(Kept { checkpointed: kept.checkpointed.max(RaftIndex(base)), ..kept.clone() }))
            }
            Ok(kept) => Ok(Some(kept.clone())),
        }
    }

    fn sent(&mut self, machine: &Machine, promise: Promise) -> Verdict {
        let node = promise.node;
        self.note(promise)?;
        let kept = self.kept(machine)?.filter(|kept| kept.node == Some(node));
        kept.map_or(Ok(()), |kept| self.check(node, &kept))
    }

    fn applied(&mut self, world: &World, entry: EntryId) -> Verdict {
        if entry.index <= self.counted {
            return Ok(());
        }
        self.counted = entry.index;
        let (mut holders, mut voters) = (Vec::new(), None::<usize>);
        for machine in &world.machines {
            let (is_unsound, memberships) = {
                let state = machine.state.peek();
                (state.is_unsound, state.memberships.clone())
            };
            let sizes = memberships.iter().flatten().flat_map(|each| each.voter_sets()).map(|set| set.len());
            voters = sizes.chain(voters).min();
            let kept = self
                .kept(machine)
                .map_err(|why| format!("has applied entry {}, while {} {why}", entry.index, machine.name))?;
            if is_unsound || kept.is_none_or(|kept| holds(&kept, entry.index, Some(entry.term))) {
                holders.push(&machine.name);
            }
        }
        match voters.filter(|voters| 2 * holders.len() <= *voters) {
            Some(voters) => Err(format!(
                "has applied entry {}, which of {voters} voters only {holders:?} have synced",
                entry.index
            )),
            None => Ok(()),
        }
    }
}

fn judge(world: &World, machine: &Machine, check: impl FnOnce(&mut Promises) -> Verdict) {
    if world.plan.audits_disks {
        let verdict = check(&mut world.promises.lock());
        world.check(PROMISE, verdict.map_err(|why| format!("{} {why}", machine.name)));
    }
}

/// A message with this promise is leaving `machine`.
pub(crate) fn sent(world: &World, machine: &Machine, promise: Promise) {
    judge(world, machine, |promises| promises.sent(machine, promise));
}

/// `machine` has shown a view of `entry`.
pub(crate) fn applied(world: &World, machine: &Machine, entry: EntryId) {
    judge(world, machine, |promises| promises.applied(world, entry));
}

#[cfg(test)]
mod tests {
    use super::*;

    const ME: NodeId = NodeId(1);

    fn entry(index: u64, term: u64) -> EntryId {
        EntryId { index: RaftIndex(index), term: Term(term) }
    }

    fn promise(node: NodeId) -> Promise {
        Promise { node, term: Term(2), vote: None, accepted: None, offered: Vec::new() }
    }

    #[test]
    fn a_disk_that_lacks_a_term_a_vote_or_an_accepted_entry_is_rejected() {
        let mut promises = Promises::default();
        promises.note(Promise { offered: vec![entry(5, 2)], ..promise(NodeId(2)) }).unwrap();
        promises
            .note(Promise { vote: Some(NodeId(2)), accepted: Some(RaftIndex(5)), ..promise(ME) })
            .unwrap();
        let good = Kept {
            node: Some(ME),
            term: Term(2),
            vote: Some(NodeId(2)),
            checkpointed: RaftIndex(4),
            entries: vec![entry(5, 2)],
        };
        assert_eq!(promises.check(ME, &good), Ok(()));
        for (bad, words) in [
            (Kept { term: Term(1), ..good.clone() }, "has term 1"),
            (Kept { vote: None, ..good.clone() }, "has voted"),
            (Kept { entries: Vec::new(), ..good.clone() }, "accepted entry 5"),
            (Kept { entries: vec![entry(5, 1)], ..good.clone() }, "accepted entry 5"),
            (Kept { checkpointed: RaftIndex(3), ..good.clone() }, "starts at 5"),
        ] {
            assert!(promises.check(ME, &bad).unwrap_err().contains(words), "{bad:?}");
        }
    }

    #[test]
    fn a_second_vote_in_a_term_is_rejected() {
        let mut promises = Promises::default();
        let votes =
            [2, 2, 3].map(|id| promises.note(Promise { vote: Some(NodeId(id)), ..promise(ME) }).is_ok());
        assert_eq!(votes, [true, true, false]);
    }
}
