//! What a node does while it leads: propose batches, ring alarms, confirm reads.
//!
//! All of it is forgotten when the term ends. Nothing is lost by that: whoever asked will ask the next leader.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;

use super::Timing;
use super::consensus::Consensus;
use super::message::{Ask, Body};
use super::outbox::Outbox;
use super::peers::Peers;
use super::reconfigure::Reconfigure;
use super::timekeeper::Timekeeper;
use crate::Version;
use crate::fault::Fault;
use crate::machine::dispatch::machine::Machine;
use crate::machine::dispatch::origin::{self, Origin};
use crate::machine::dispatch::proposal::Proposal;
use crate::model::{NodeId, RaftIndex, Term, Uptime};
use crate::store::View;

pub(super) struct Leadership {
    pub term: Term,
    pub reconfigure: Reconfigure,
    since: Uptime,
    timekeeper: Timekeeper,
    /// The epoch and number of the batch to take next from each node. Apply would skip repeats anyway;
    /// this keeps them out of the log.
    expected: BTreeMap<NodeId, (u64, u64)>,
    waiting: VecDeque<Bytes>,
    /// The leader's own last entry. It makes no other until that is applied and its effect can be seen.
    last_own_entry: RaftIndex,
    silent: Option<NodeId>,
    /// Each node's latest question that has no ticket yet.
    asks: BTreeMap<NodeId, Ask>,
    tickets: BTreeMap<u64, BTreeMap<NodeId, Ask>>,
    next_ticket: u64,
}

impl Leadership {
    pub fn new(term: Term, timekeeper: Timekeeper, now: Uptime) -> Self {
        Self {
            term,
            reconfigure: Reconfigure::new(now),
            since: now,
            timekeeper,
            expected: BTreeMap::new(),
            waiting: VecDeque::new(),
            last_own_entry: RaftIndex(0),
            silent: None,
            asks: BTreeMap::new(),
            tickets: BTreeMap::new(),
            next_ticket: 0,
        }
    }

    pub fn take_batch(&mut self, from: NodeId, oldest: u64, data: Arc<[u8]>, view: &View) {
        let Some(Proposal::Batch(header)) = Proposal::peek(&data) else { return };
        // A batch that an earlier leader has committed may hold events that have since been erased.
        let expected = self.expected.entry(from).or_insert_with(|| {
            let Origin { epoch, next_batch, .. } = origin::progress(view, from).unwrap_or_default();
            (epoch, next_batch)
        });
        *expected = (header.epoch, oldest).max(*expected);
        if header.origin == from && (header.epoch, header.number) == *expected {
            expected.1 += 1;
            self.waiting.push_back(Bytes::from_owner(data));
        }
    }

    pub fn take_ask(&mut self, from: NodeId, ask: Ask) {
        let latest = self.asks.entry(from).or_insert(ask);
        *latest = ask.max(*latest);
    }

    /// Looks for a node that has gone silent with its clients still counted as present.
    pub fn tick(
        &mut self,
        machine: &Machine,
        peers: &Peers,
        timing: &Timing,
        now: Uptime,
    ) -> Result<(), Fault> {
        self.silent = None;
        for id in machine.state.membership.members.iter().map(|member| member.peer.id) {
            if peers.silent_ms(id, self.since, now) >= timing.silence_ms
                && origin::progress(machine.state.store.view(), id)?.present
            {
                self.silent = Some(id);
            }
        }
        Ok(())
    }

    /// Proposes all that is waiting, under one stamp.
    pub fn propose(&mut self, consensus: &mut Consensus, machine: &Machine, peers: &Peers, outbox: &Outbox) {
        // A transfer ends when its target has every entry, so there must be no new ones.
        let Some(mut stamp) =
            peers.log_time(&machine.state.membership, outbox.now).filter(|_| !consensus.is_transferring())
        else {
            return;
        };
        let before = consensus.last_index();
        let encode = |proposal: Proposal| {
            let mut data = Vec::new();
            proposal.write(outbox.version, &mut data);
            Bytes::from(data)
        };
        if !outbox.version.is_first() {
            let anchor;
            (stamp, anchor) = self.timekeeper.stamp(stamp, outbox.now.uptime, &machine.state.clock);
            if let Some(anchor) = anchor {
                self.last_own_entry = consensus.propose(stamp, encode(Proposal::Anchor(anchor)));
            }
        }
        // An entry that is not yet applied may raise the version past a joiner's, so the log is drained first.
        let awaited = if self.reconfigure.is_adding() && outbox.version < Version::NEWEST {
            before
        } else {
            for data in self.waiting.drain(..) {
                consensus.propose(stamp, data);
            }
            self.last_own_entry
        };
        if consensus.is_established() && awaited <= machine.state.store.view().applied().index {
            let change =
                self.reconfigure.take_change(consensus, &machine.state.membership).map(Proposal::Members);
            let proposal = change
                .or_else(|| self.silent.take().map(Proposal::Silent))
                .or_else(|| machine.alarm_is_due(stamp).then_some(Proposal::Tick));
            if let Some(proposal) = proposal {
                self.last_own_entry = consensus.propose(stamp, encode(proposal));
            }
        }
        if consensus.last_index() > before {
            consensus.replicate();
        }
    }

    /// Starts one round of confirmation for all new questions, and answers those that are confirmed.
    pub fn answer_reads(&mut self, consensus: &mut Consensus, outbox: &mut Outbox) {
        if !self.asks.is_empty() && consensus.is_established() {
            self.tickets.entry(self.next_ticket).or_default().append(&mut self.asks);
            consensus.confirm_leadership(self.next_ticket);
            self.next_ticket += 1;
        }
        for (ticket, index) in consensus.take_confirmed() {
            for (node, ask) in self.tickets.remove(&ticket).unwrap_or_default() {
                outbox.send(node, Body::ReadAnswer { ask, index });
            }
        }
    }
}
