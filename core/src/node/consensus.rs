//! Raft, joined to the WAL.
//!
//! This drives `raft::Raft` itself rather than `RawNode`, whose `Ready` hands over committed entries
//! whether or not apply can take them. Here apply pulls them from the WAL at its own pace.
//!
//! One rule makes it safe to write while replicating: **a message leaves only when the disk holds what it
//! promises.** Every message promises the present term and vote. An accepted append also promises its entries.

use bytes::Bytes;
use raft::eraftpb::{self, MessageType};
use raft::{ProgressState, Raft, StateRole};

use super::job::Work;
use super::message::{Body, Promised, RaftKind, RaftMessage};
use super::outbox::Outbox;
use super::raft_log::{self, RaftLog};
use super::{Config, Timing};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::machine::state::membership::{MemberChange, Membership};
use crate::model::{EntryId, NodeId, RaftIndex, Term, Timestamp, Uptime};
use crate::wal::{Entry, HardState, Wal, WalDone};

/// Election time-outs are drawn from here up to the bound, in ticks.
const ELECTION_TICKS_BOUND: usize = 2 * Timing::ELECTION_TICKS - 2;

/// A leader that may be dead counts as silent for this many ticks. That leaves room for a heartbeat that is a tick late.
const DOUBTED_TICKS: usize = Timing::ELECTION_TICKS - Timing::HEARTBEAT_TICKS - 1;

/// Appends in flight to one follower.
const APPENDS_IN_FLIGHT: usize = 16;

/// Messages held for the disk. Raft repeats what matters, so the oldest can go when the disk is stuck.
const MOST_HELD: usize = 256;

/// The leader of a term.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Leader {
    pub id: NodeId,
    pub term: Term,
}

pub(super) struct Consensus {
    raft: Raft<RaftLog>,
    /// The term and vote that the disk holds.
    synced: HardState,
    /// The last entry of the last synced write.
    synced_index: RaftIndex,
    /// Since when changes have waited for the disk, with no write ending.
    writing_since: Option<Uptime>,
    held: Vec<(NodeId, RaftMessage)>,
    /// This node's election time-out, drawn again whenever it has run out.
    election_ticks: usize,
}

impl Consensus {
    /// Starts as a follower that has applied `applied`, at which the members were `membership`.
    pub fn new(me: NodeId, mut wal: Wal, applied: EntryId, membership: &Membership, config: &Config) -> Self {
        let (synced, synced_index) = (wal.hard_state(), wal.last().index);
        // The checkpoint is committed, so whatever the WAL has in its place, or after that, never will be.
        if wal.term(applied.index) != Some(applied.term) {
            wal.reset(applied);
        }
        let vote = synced.vote.filter(|_| synced.term >= applied.term);
        let commit = synced.commit.max(applied.index).min(wal.last().index);
        wal.set_hard_state(HardState { term: synced.term.max(applied.term), vote, commit });

        let settings = raft::Config {
            id: me.0,
            applied: applied.index.0,
            election_tick: Timing::ELECTION_TICKS,
            max_election_tick: ELECTION_TICKS_BOUND,
            heartbeat_tick: Timing::HEARTBEAT_TICKS,
            max_size_per_msg: config.limits.batch_bytes as u64,
            max_inflight_msgs: APPENDS_IN_FLIGHT,
            pre_vote: true,
            check_quorum: true,
            // Uncommitted entries need no limit here: each node has only a few batches in flight.
            ..raft::Config::default()
        };
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let raft = Raft::new(&settings, RaftLog::new(wal, membership), &logger).expect("valid settings");
        Self { raft, synced, synced_index, writing_since: None, held: Vec::new(), election_ticks: 0 }
    }

    pub fn wal(&self) -> &Wal {
        &self.raft.store().wal
    }

    pub fn wal_mut(&mut self) -> &mut Wal {
        &mut self.raft.mut_store().wal
    }

    pub fn term(&self) -> Term {
        Term(self.raft.term)
    }

    pub fn is_leader(&self) -> bool {
        self.raft.state == StateRole::Leader
    }

    /// The leader, unless it has been silent for longer than any election time-out.
    pub fn leader(&self) -> Option<Leader> {
        let known =
            self.raft.leader_id != raft::INVALID_ID && self.raft.election_elapsed < ELECTION_TICKS_BOUND;
        known.then(|| Leader { id: NodeId(self.raft.leader_id), term: self.term() })
    }

    pub fn committed(&self) -> RaftIndex {
        RaftIndex(self.raft.raft_log.committed)
    }

    /// The last entry that is both committed and on this node's disk.
    pub fn appliable(&self) -> RaftIndex {
        RaftIndex(self.raft.raft_log.committed.min(self.raft.raft_log.persisted))
    }

    pub fn last_index(&self) -> RaftIndex {
        RaftIndex(self.raft.raft_log.last_index())
    }

    /// Whether the disk holds every entry. raft-rs lets only such a node become leader.
    pub fn is_synced(&self) -> bool {
        self.raft.raft_log.persisted == self.raft.raft_log.last_index()
    }

    /// What no crash can take from this node. Entries that are not committed could still be replaced.
    pub fn promised(&self) -> Promised {
        Promised { term: self.synced.term, index: self.appliable().min(self.synced_index) }
    }

    /// The term of the entry at `index`, if that is committed and in the WAL.
    pub fn committed_term(&self, index: RaftIndex) -> Option<Term> {
        self.raft.raft_log.term(index.0).ok().filter(|&term| term > 0 && index <= self.committed()).map(Term)
    }

    /// How long changes have waited for the disk.
    pub fn writing_ms(&self, now: Uptime) -> u64 {
        self.writing_since.map_or(0, |since| now.ms_since(since))
    }

    /// Whether the WAL's queue has room for more entries.
    pub fn has_room(&self, limits: &Limits) -> bool {
        self.wal().queued_bytes() < limits.wal_queue_bytes()
    }

    /// On the leader, the last entry that `id` is known to hold.
    pub fn matched(&self, id: NodeId) -> Option<RaftIndex> {
        self.raft.prs().get(id.0).filter(|_| self.is_leader()).map(|progress| RaftIndex(progress.matched))
    }

    /// Whether this leader has committed an entry of its own, and so knows all that is committed.
    pub fn is_established(&self) -> bool {
        self.is_leader() && self.raft.commit_to_current_term()
    }

    /// Whether the members may change: Raft allows one change at a time.
    pub fn can_change_members(&self) -> bool {
        self.is_established() && !self.raft.has_pending_conf() && !self.is_transferring()
    }

    pub fn is_transferring(&self) -> bool {
        self.raft.lead_transferee.is_some()
    }

    /// Advances Raft's clock. Unless it `may_campaign`, a follower only lets its leader's claim run out.
    pub fn tick(&mut self, may_campaign: bool, rng: &mut fastrand::Rng) {
        if !may_campaign && !self.is_leader() {
            self.raft.election_elapsed += 1;
            return;
        }
        // raft-rs draws its own time-out from the system's randomness; this replaces it before it is used.
        if self.election_ticks == 0 {
            self.election_ticks = rng.usize(Timing::ELECTION_TICKS + 1..ELECTION_TICKS_BOUND);
        }
        self.raft.set_randomized_election_timeout(self.election_ticks);
        if self.raft.tick() {
            self.election_ticks = 0;
        }
    }

    /// Has a follower skip most of its wait for the leader. The random part stays, and any word from the leader undoes this.
    pub fn doubt_leader(&mut self) {
        if self.raft.state == StateRole::Follower && self.raft.election_elapsed < DOUBTED_TICKS {
            tracing::debug!(rare = "leader_doubted");
            self.raft.election_elapsed = DOUBTED_TICKS;
        }
    }

    /// Stands for election now.
    pub fn campaign(&mut self) {
        self.step_local(MessageType::MsgHup, NodeId(self.raft.id));
    }

    /// Hands leadership to `to`, once it has every entry. Raft gives up after an election time-out.
    pub fn transfer(&mut self, to: NodeId) {
        self.step_local(MessageType::MsgTransferLeader, to);
    }

    fn step_local(&mut self, msg_type: MessageType, from: NodeId) {
        self.step_raft(eraftpb::Message { msg_type, from: from.0, ..Default::default() });
    }

    fn step_raft(&mut self, message: eraftpb::Message) {
        if let Err(error) = self.raft.step(message) {
            tracing::debug!(%error, "Raft dropped a message");
        }
    }

    /// Takes a peer's message. Returns an index if this node can only reach it through a checkpoint.
    pub fn step(&mut self, from: NodeId, message: RaftMessage) -> Option<RaftIndex> {
        let (log, EntryId { index, term }) = (&self.raft.raft_log, message.entry);
        let needs_checkpoint = message.kind == RaftKind::AppendAtBase
            && message.term >= self.term()
            && index.0 > log.committed
            && !log.match_term(index.0, term.0);
        let (is_empty, committed) =
            (message.kind == RaftKind::Append && message.entries.is_empty(), log.committed);
        let message = raft_log::message_to_raft(message, from, NodeId(self.raft.id), log.last_index())?;
        self.step_raft(message);
        // Notice of a commit needs no answer. A leader that lacks an earlier one asks again, with no such news.
        if is_empty && self.raft.raft_log.committed > committed {
            self.raft
                .msgs
                .pop_if(|answer| answer.msg_type == MessageType::MsgAppendResponse && !answer.reject);
        }
        needs_checkpoint.then_some(index)
    }

    /// Asks again after each follower that was told to fetch a checkpoint. Raft would wait for ever.
    pub fn resume_followers(&mut self) {
        for (_, progress) in self.raft.mut_prs().iter_mut() {
            if progress.state == ProgressState::Snapshot {
                progress.snapshot_failure();
                progress.become_probe();
            }
        }
    }

    /// Adds an entry to the leader's log. [`Consensus::replicate`] sends it.
    pub fn propose(&mut self, stamp: Timestamp, data: Bytes) -> RaftIndex {
        let entry = raft_log::entry_to_raft(Entry { id: EntryId::default(), stamp, data });
        let changes_members = entry.entry_type == eraftpb::EntryType::EntryConfChangeV2;
        assert!(self.is_leader() && (!changes_members || self.can_change_members()));
        assert!(self.raft.append_entry(&mut [entry]), "uncommitted entries have no limit");
        if changes_members {
            self.raft.pending_conf_index = self.raft.raft_log.last_index();
        }
        self.last_index()
    }

    pub fn replicate(&mut self) {
        self.raft.bcast_append();
    }

    /// Has an established leader confirm that it still leads. `ticket` must never repeat within a term,
    /// or a late answer to an earlier round would confirm this one.
    pub fn confirm_leadership(&mut self, ticket: u64) {
        let entry = eraftpb::Entry { data: ticket.to_le_bytes().to_vec().into(), ..Default::default() };
        let entries = vec![entry].into();
        self.step_raft(eraftpb::Message {
            msg_type: MessageType::MsgReadIndex,
            entries,
            ..Default::default()
        });
    }

    /// The tickets that a majority has confirmed, each with the commit index at the time it was issued.
    pub fn take_confirmed(&mut self) -> impl Iterator<Item = (u64, RaftIndex)> + use<> {
        std::mem::take(&mut self.raft.read_states).into_iter().filter_map(|read| {
            Some((u64::from_le_bytes(read.request_ctx.try_into().ok()?), RaftIndex(read.index)))
        })
    }

    /// Tells Raft that an entry has been applied, and which `change` of members it made.
    pub fn applied(&mut self, index: RaftIndex, change: Option<&MemberChange>) {
        assert!(index <= self.appliable(), "only an entry that is committed and on this disk is applied");
        if let Some(change) = change {
            self.raft
                .apply_conf_change(&raft_log::change_to_raft(change))
                .expect("the leader checked the change");
            // A node can be elected with its own removal in its log. raft-rs would lead on, and then panic.
            if !self.raft.promotable() && self.raft.state != StateRole::Follower {
                tracing::debug!(rare = "removed_while_leading");
                self.raft.become_follower(self.raft.term, raft::INVALID_ID);
            }
        }
        self.raft.commit_apply(index.0);
    }

    /// Moves what Raft has decided into the WAL's queue, and sends the messages that the disk allows.
    ///
    /// A message that waits for the disk is overtaken by later ones that need not, such as a heartbeat's answer.
    /// That is safe because Raft already assumes a network that delays, drops and reorders: a held message is a
    /// delayed one. What Raft does not allow for is a promise that a crash could undo, and holding prevents that.
    pub fn flush(&mut self, outbox: &mut Outbox) -> Result<(), Fault> {
        if let Some(fault) = self.raft.store().fault.take() {
            return Err(fault);
        }
        let entries: Vec<_> =
            self.raft.raft_log.unstable_entries().iter().map(raft_log::entry_from_raft).collect();
        if let Some(last) = entries.last().map(|entry| entry.id) {
            if entries[0].id.index <= self.wal().last().index {
                tracing::debug!(rare = "entries_replaced", from = %entries[0].id.index);
            }
            self.wal_mut().append(entries);
            self.raft.raft_log.stable_entries(last.index.0, last.term.0);
        }
        let vote = Some(NodeId(self.raft.vote)).filter(|id| id.0 != raft::INVALID_ID);
        let state = HardState { term: self.term(), vote, commit: self.committed() };
        self.wal_mut().set_hard_state(state);

        let fresh = self.raft.msgs.drain(..);
        self.held.extend(
            fresh.filter_map(|message| Some((NodeId(message.to), raft_log::message_from_raft(&message)?))),
        );
        // The entries that an answer of an earlier term accepted may since have been replaced.
        self.held.retain(|(_, message)| message.kind != RaftKind::AppendAnswer || message.term == state.term);
        let term_is_synced = (self.synced.term, self.synced.vote) == (state.term, state.vote);
        let persisted = RaftIndex(self.raft.raft_log.persisted);
        let may_leave = |(_, message): &mut (NodeId, RaftMessage)| match message.kind {
            RaftKind::AppendAnswer if message.rejected.is_none() => {
                term_is_synced && message.entry.index <= persisted
            }
            _ => term_is_synced,
        };
        for (to, message) in self.held.extract_if(.., may_leave) {
            if message.kind == RaftKind::VoteAnswer && message.rejected.is_none() {
                tracing::debug!(rare = "vote_granted", %to, term = %message.term);
            }
            outbox.send(to, Body::Raft(message));
        }
        self.held.drain(..self.held.len().saturating_sub(MOST_HELD));
        Ok(())
    }

    pub fn start_jobs(&mut self, outbox: &mut Outbox) {
        while let Some(job) = self.wal_mut().poll_job() {
            outbox.start(Work::Wal(job));
        }
        let since = self.writing_since.unwrap_or(outbox.now.uptime);
        self.writing_since = self.wal().waits_for_disk().then_some(since);
    }

    pub fn finish(&mut self, done: WalDone) -> Result<(), Fault> {
        self.writing_since.take_if(|_| done.is_write());
        let Some(synced) = self.wal_mut().finish(done)? else { return Ok(()) };
        (self.synced, self.synced_index) = (synced.hard_state, synced.last.index);
        let EntryId { index, term } = synced.last;
        if index > self.wal().base().index && self.wal().term(index) != Some(term) {
            tracing::debug!(rare = "late_sync", %index, %term);
        }
        // Raft ignores this if the entry has been replaced while it was being written.
        self.raft.on_persist_entries(index.0, term.0);
        Ok(())
    }
}
