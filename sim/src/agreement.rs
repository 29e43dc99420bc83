//! The agreement checker: one leader a term, and one state at each index.
//!
//! It is told what nodes show as the run goes, so it compares states that were reached live, by replay after
//! a restart, and from a peer's checkpoint.

use std::collections::BTreeMap;

use quorlog_core::model::{EntryId, NodeId, RaftIndex, Term};

/// A digest reads the whole state, so only one index in this many gets one.
const DIGEST_INTERVAL: u64 = 32;

/// Each fact, with the machine that showed it first.
#[derive(Default)]
pub(crate) struct Agreement {
    leaders: BTreeMap<Term, (NodeId, String)>,
    terms: BTreeMap<RaftIndex, (Term, String)>,
    digests: BTreeMap<RaftIndex, (u64, String)>,
}

/// The earlier witness and its value, if they differ from these.
fn dissent<'a, K: Ord, V: PartialEq + Copy>(
    facts: &'a mut BTreeMap<K, (V, String)>,
    key: K,
    value: V,
    witness: &str,
) -> Option<&'a (V, String)> {
    Some(&*facts.entry(key).or_insert_with(|| (value, witness.to_owned())))
        .filter(|(first, _)| *first != value)
}

impl Agreement {
    pub fn leader(&mut self, witness: &str, term: Term, leader: NodeId) -> Result<(), String> {
        dissent(&mut self.leaders, term, leader, witness).map_or(Ok(()), |(other, first)| {
            Err(format!("term {term} has two leaders: {other} says {first}, and {leader} says {witness}"))
        })
    }

    pub fn applied(&mut self, witness: &str, EntryId { index, term }: EntryId) -> Result<(), String> {
        dissent(&mut self.terms, index, term, witness).map_or(Ok(()), |(other, first)| {
            Err(format!(
                "at index {index}, {first} applied an entry of term {other}, and {witness} one of {term}"
            ))
        })
    }

    /// Whether to digest a view of `index`. In a run that `digests_all`, the first node to get there does, and after
    /// that only one that `has_replayed` its way there.
    pub fn wants_digest(&self, index: RaftIndex, digests_all: bool, has_replayed: bool) -> bool {
        index.0.is_multiple_of(DIGEST_INTERVAL)
            || if self.has_digest(index) { has_replayed || !digests_all } else { digests_all }
    }

    pub fn has_digest(&self, index: RaftIndex) -> bool {
        self.digests.contains_key(&index)
    }

    pub fn digest(&mut self, witness: &str, index: RaftIndex, digest: u64) -> Result<(), String> {
        dissent(&mut self.digests, index, digest, witness).map_or(Ok(()), |(_, first)| {
            Err(format!("at index {index}, the state of {witness} differs from the one that {first} had"))
        })
    }

    /// The highest index that any node has shown.
    pub fn newest(&self) -> RaftIndex {
        self.terms.keys().next_back().copied().unwrap_or_default()
    }

    /// The leader of the latest term that has one.
    pub fn latest_leader(&self) -> Option<NodeId> {
        self.leaders.values().next_back().map(|(leader, _)| *leader)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_leader_of_a_term_is_rejected() {
        let mut agreement = Agreement::default();
        assert!(agreement.leader("n1", Term(1), NodeId(1)).is_ok());
        assert!(agreement.leader("n2", Term(1), NodeId(1)).is_ok());
        assert!(agreement.leader("n2", Term(2), NodeId(2)).is_ok());
        assert!(agreement.leader("n3", Term(1), NodeId(3)).is_err());
    }

    #[test]
    fn another_entry_or_state_at_an_index_is_rejected_even_from_the_same_node() {
        let (mut agreement, index) = (Agreement::default(), RaftIndex(7));
        assert!(agreement.applied("n1", EntryId { index, term: Term(1) }).is_ok());
        assert!(agreement.applied("n1", EntryId { index, term: Term(2) }).is_err());
        assert!(agreement.digest("n1", index, 1).is_ok() && agreement.wants_digest(index, false, false));
        assert!(agreement.digest("n2", index, 1).is_ok());
        assert!(agreement.digest("n1", index, 2).is_err());
    }
}
