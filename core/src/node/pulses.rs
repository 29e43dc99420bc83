//! What every node hears from every other, whoever leads: that it lives, whether it has room, and what it has promised.
//!
//! Raft trusts each disk to forget nothing. A node that starts on an old copy of its directory has forgotten, and only
//! its peers can tell. So each pulse echoes the most that its receiver is known to have promised:
//!
//! ```text
//! n1 -> n2  epoch 71, promised term 3 and entry 500
//!           n1 is put back to last night's snapshot, and starts
//! n1 -> n2  epoch 94, promised term 2 and entry 120, wants an answer
//! n2 -> n1  echo: epoch 94, promised term 3 and entry 500          n1 gives up its id, and rejoins
//! ```
//!
//! A node takes no part in Raft with a peer until that peer has echoed its present epoch. Format 1 has no pulses.

use std::collections::BTreeMap;

use super::Timing;
use super::message::{Echo, Promised, Pulse};
use super::status::Contact;
use crate::machine::state::membership::Membership;
use crate::model::{NodeId, RaftIndex, Uptime};

pub(super) struct Pulses {
    timing: Timing,
    epoch: u64,
    started: Uptime,
    next: Uptime,
    /// What the last pulses said.
    had_room: bool,
    others: BTreeMap<NodeId, Other>,
}

#[derive(Default)]
struct Other {
    heard: Uptime,
    promised: Promised,
    last: Option<Pulse>,

    /// Whether it has echoed this node's epoch.
    has_answered: bool,
}

impl Pulses {
    pub fn new(epoch: u64, timing: Timing, now: Uptime) -> Self {
        Self { timing, epoch, started: now, next: now, had_room: true, others: BTreeMap::new() }
    }

    /// Notes any message from a node of this cluster.
    pub fn hear(&mut self, id: NodeId, now: Uptime) {
        self.others.entry(id).or_default().heard = now;
    }

    /// Notes that the disk of `id` holds at least this.
    pub fn note_promised(&mut self, id: NodeId, Promised { term, index }: Promised) {
        let known = &mut self.others.entry(id).or_default().promised;
        *known = Promised { term: known.term.max(term), index: known.index.max(index) };
    }

    pub fn note(&mut self, id: NodeId, pulse: &Pulse) {
        self.note_promised(id, pulse.promised);
        let other = self.others.entry(id).or_default();
        other.last = Some(*pulse);

        other.has_answered |= pulse.echo.epoch == self.epoch;
    }

    pub fn last(&self, id: NodeId) -> Option<&Pulse> {
        self.others.get(&id)?.last.as_ref()
    }

    pub fn echo(&self, id: NodeId) -> Echo {
        let promised = self.others.get(&id).map(|other| other.promised).unwrap_or_default();
        Echo { epoch: self.last(id).map_or(0, |pulse| pulse.epoch), promised, ..Echo::default() }
    }

    /// The entry of this node's that `id` has last said cannot belong to its history.
    pub fn disputed_by(&self, id: NodeId) -> Option<RaftIndex> {
        self.last(id).filter(|pulse| pulse.echo.epoch == self.epoch)?.echo.disputed
    }

    pub fn has_answered(&self, id: NodeId) -> bool {
        self.others.get(&id).is_some_and(|other| other.has_answered)
    }

    /// Whether every peer that is up has had time to object. Until then this node neither votes nor campaigns,
    /// since the one peer that knows better may be the last to answer.
    pub fn is_unopposed(&self, mut peers: impl Iterator<Item = NodeId>, now: Uptime) -> bool {
        now.ms_since(self.started) >= self.timing.retry_ms() || peers.all(|id| self.has_answered(id))
    }

    /// The nodes that are due a pulse: the `members`, and any other that has been heard lately.
    pub fn take_due(
        &mut self,
        members: impl Iterator<Item = NodeId>,
        has_room: bool,
        now: Uptime,
    ) -> Vec<NodeId> {
        if now < self.next && has_room == self.had_room {
            return Vec::new();
        }
        (self.next, self.had_room) = (now.after_ms(self.timing.retry_ms()), has_room);
        let mut due: Vec<_> =
            members.chain(self.others.keys().copied().filter(|id| self.is_reachable(*id, now))).collect();
        due.sort_unstable();
        due.dedup();
        due
    }

    fn is_reachable(&self, id: NodeId, now: Uptime) -> bool {
        self.others.get(&id).is_some_and(|other| now.ms_since(other.heard) < self.timing.reachable_ms())
    }

    pub fn contact(&self, id: NodeId, now: Uptime) -> Contact {
        let silent_ms = self.others.get(&id).map(|other| now.ms_since(other.heard));
        let purged = self.last(id).map(|pulse| pulse.purged).unwrap_or_default();
        let has_room = self.last(id).is_none_or(|pulse| pulse.has_room);
        let reaches_objects = self.last(id).is_none_or(|pulse| pulse.reaches_objects);
        Contact { id, is_reachable: self.is_reachable(id, now), silent_ms, purged, has_room, reaches_objects }
    }

    /// The last entry that every peer within reach is known to hold.
    pub fn held_by_all(&self, now: Uptime) -> Option<RaftIndex> {
        self.others
            .iter()
            .filter(|(id, _)| self.is_reachable(**id, now))
            .map(|(_, other)| other.promised.index)
            .min()
    }

    /// Whether a write could commit only by using up some other voter's reserve.
    pub fn lack_room(&self, membership: &Membership, me: NodeId, now: Uptime) -> bool {
        let is_short = |id: NodeId| self.last(id).is_some_and(|pulse| !pulse.has_room);
        self.others.keys().copied().any(is_short)
            && membership.voter_sets().iter().any(|voters| {
                let reached = || voters.iter().copied().filter(|id| self.is_reachable(*id, now));
                let with_room =
                    reached().filter(|id| !is_short(*id)).count() + usize::from(voters.contains(&me));
                reached().any(is_short) && 2 * with_room <= voters.len()
            })
    }
}
