//! A node in service: Raft, the state machine, and the flow of entries from one to the other.

use std::collections::VecDeque;

use super::admission::Basis;
use super::consensus::Consensus;
use super::job::Work;
use super::leadership::Leadership;
use super::lifecycle::Trouble;
use super::message::{Body, RaftKind};
use super::outbox::{Outbox, Sender};
use super::peers::Peers;
use super::reconfigure::{Reconfigure, Situation};
use super::room::Room;
use super::timekeeper::Timekeeper;
use crate::codec::Version;
use crate::machine::state::apply::Slice;

use super::writer::{SMALL_BATCH_BYTES, Writer};
use super::{Changes, Config, Status, Timing, reconfigure};
use crate::limits::Limits;
use crate::machine::dispatch::machine::{Applied, Machine};
use crate::machine::dispatch::proposal::Proposal;
use crate::machine::state::membership::{Peer, Role};
use crate::model::{NodeId, RaftIndex, Uptime};
use crate::wal::{Entry, Wal};

pub(super) struct Replica {
    pub consensus: Consensus,
    pub machine: Machine,
    /// The state as of the last turn that ended between two entries.
    pub whole: Basis,
    /// Whether the store has been opened, or one of its jobs has ended, since readers last got a view.
    pub has_new_files: bool,
    me: NodeId,
    leadership: Option<Leadership>,
    peers: Peers,
    /// Committed entries that apply has read, and then had no time for. Reading them again could need the disk.
    unapplied: VecDeque<Entry>,
    /// Since when apply has waited for a checkpoint to be written.
    paused: Option<Uptime>,
    /// Whether it would rather not lead: it is stopping, or its disk is full or has hung.
    unfit: bool,
    /// Whether readers have seen a view of this store. Until then any signal may have been missed.
    published: bool,
    next_slow_tick: Uptime,
}

/// A checkpoint writes more than the WAL does at a time, so it may take this many times as long.
const CHECKPOINT_STALLS: u64 = 10;

impl Replica {
    pub fn new(machine: Machine, wal: Wal, config: &Config, outbox: &Outbox) -> Self {
        let view = machine.state.store.view().clone();
        Self {
            consensus: Consensus::new(outbox.me, wal, view.applied(), &machine.state.membership, config),
            whole: Basis { view, version: machine.state.membership.version },
            machine,
            has_new_files: true,
            me: outbox.me,
            leadership: None,
            peers: Peers::new(outbox.me, &config.timing),
            unapplied: VecDeque::new(),
            paused: None,
            unfit: false,
            published: false,
            next_slow_tick: outbox.now.uptime,
        }
    }

    pub fn applied(&self) -> RaftIndex {
        self.machine.state.store.view().applied().index
    }

    pub fn can_apply(&self) -> bool {
        self.paused.is_none() && self.applied() < self.consensus.appliable()
    }

    pub fn is_member(&self) -> bool {
        self.machine.state.membership.member(self.me).is_some()
    }

    pub fn is_alone(&self) -> bool {
        self.machine.state.membership.members.len() == 1
    }

    /// The work that the disk has taken far too long over, if any.
    pub fn hung_work(&self, timing: &Timing, now: Uptime) -> Option<&'static str> {
        if self.consensus.writing_ms(now) >= timing.stall_ms {
            return Some("a write or fsync of the WAL");
        }
        let paused_ms = self.paused.map_or(0, |since| now.ms_since(since));
        (paused_ms >= CHECKPOINT_STALLS * timing.stall_ms).then_some("a write or fsync of a checkpoint")
    }

    /// What to tell `sender`, if its id has left the cluster.
    pub fn farewell(&self, sender: &Sender, version: Version) -> Option<Body> {
        let membership = &self.machine.state.membership;
        // Until the removal is in a checkpoint a crash could undo it here, and the node might be needed again.
        let is_out = membership.removed.contains(&sender.id)
            && self.machine.state.store.checkpointed().index >= membership.changed_at;
        let has_successor =
            || membership.members.iter().any(|member| *member.peer.address == *sender.address);
        is_out.then(|| if !version.is_first() && has_successor() { Body::Replaced } else { Body::Removed })
    }

    pub fn describe(&self, status: &mut Status) {
        let ids = self.machine.state.membership.members.iter().map(|member| member.peer.id);
        status.matched = ids.filter_map(|id| Some((id, self.consensus.matched(id)?))).collect();
        status.membership = Some(self.machine.state.membership.clone());
        status.leader = self.consensus.leader().map(|leader| leader.id);
        status.unwritten_bytes = self.machine.state.store.unwritten_bytes();
        status.changed_bytes = self.machine.state.store.changed_bytes();
        status.objects_purged = self.machine.state.sweeps.map(|sweeps| sweeps.swept);
        status.term = self.consensus.term();
        status.committed = self.consensus.committed();
        status.applied = self.applied();
        status.checkpointed = self.machine.state.store.checkpointed().index;
    }

    /// Takes a peer's message. Returns an index if this node can only reach it through a checkpoint.
    pub fn receive(
        &mut self,
        sender: &Sender,
        body: Body,
        config: &Config,
        outbox: &mut Outbox,
    ) -> Option<RaftIndex> {
        let (now, membership) = (outbox.now.uptime, &self.machine.state.membership);
        let is_member = membership.member(sender.id).is_some();
        match (body, &mut self.leadership) {
            (Body::Raft(message), _) => {
                self.peers.note(sender, now);
                let may_lead = !self.unfit
                    && self.paused.is_none()
                    && (self.consensus.is_synced() || !membership.is_sole_voter(self.me));
                let missing = (message.kind != RaftKind::TimeoutNow || may_lead)
                    .then(|| self.consensus.step(sender.id, message));
                self.follow_role(config, now);
                return missing.flatten();
            }
            (Body::Forward { oldest, data }, Some(leadership)) if is_member => {
                leadership.take_batch(sender.id, oldest, data, &self.whole.view);
            }
            (Body::ReadAsk(ask), Some(leadership)) => leadership.take_ask(sender.id, ask),
            (Body::Join { peer, relayed: false }, None) => {
                if let Some(leader) = self.consensus.leader() {
                    outbox.send(leader.id, Body::Join { peer, relayed: true });
                }
            }
            // A member that relays has checked the joiner against its own version, which is that of its message.
            (Body::Join { peer, .. }, Some(_)) if sender.version >= outbox.version => {
                match reconfigure::objection(&peer, membership, config, outbox) {
                    Some(why) if !outbox.version.is_first() => {
                        outbox.send_at(peer.id, peer.address.into(), Body::NotAdmitted { why })
                    }
                    Some(why) => tracing::warn!("a node is not admitted to this cluster: {why}"),
                    None => {
                        self.as_leader(now, |reconfigure, situation| reconfigure.join(situation, peer));
                    }
                }
            }
            (Body::Order { ask, step }, Some(_)) => {
                if let Some(Some(result)) =
                    self.as_leader(now, |reconfigure, situation| reconfigure.order(situation, step))
                {
                    outbox.reply(sender, Body::Ordered { ask, result });
                }
            }
            _ => {}
        }
        None
    }

    fn as_leader<T>(
        &mut self,
        now: Uptime,
        act: impl FnOnce(&mut Reconfigure, &mut Situation) -> T,
    ) -> Option<T> {
        let Self { consensus, machine, peers, me, leadership, .. } = self;
        let mut situation =
            Situation { consensus, membership: &machine.state.membership, peers, me: *me, now };
        leadership.as_mut().map(|leadership| act(&mut leadership.reconfigure, &mut situation))
    }

    /// Starts or ends [`Leadership`] as Raft's role changes.
    fn follow_role(&mut self, config: &Config, now: Uptime) {
        let term = Some(self.consensus.term()).filter(|_| self.consensus.is_leader());
        if self.leadership.as_ref().map(|leadership| leadership.term) != term {
            match term {
                Some(term) => {
                    tracing::debug!(rare = "elected");
                    tracing::info!(%term, "leading");
                }
                None => tracing::info!(term = %self.consensus.term(), "no longer leading"),
            }
            // Tickets start again in each term.
            self.consensus.take_confirmed().for_each(drop);
            self.leadership = term
                .map(|term| Leadership::new(term, Timekeeper::new(&self.machine.state.clock, config), now));
        }
    }

    /// Advances the clocks. A node that is `unfit` hands leadership over, and one that is not `unopposed` seeks none.
    pub fn tick(
        &mut self,
        unfit: bool,
        unopposed: bool,
        config: &Config,
        rng: &mut fastrand::Rng,
        outbox: &mut Outbox,
    ) -> Result<(), Trouble> {
        let now = outbox.now.uptime;
        let hung_work = self.hung_work(&config.timing, now);
        if let Some(work) = hung_work.filter(|_| !self.unfit) {
            tracing::debug!(rare = "disk_hung");
            tracing::error!(
                "the disk has hung: {work} has not returned; this node hands leadership over, and refuses writes"
            );
        }
        self.unfit = unfit || hung_work.is_some();
        // A campaign loads every entry that is committed and not applied, so it waits for apply. A sole voter wins at
        // once, with no vote to sync first, so it waits for its disk.
        let may_campaign = !self.unfit
            && unopposed
            && self.applied() == self.consensus.committed()
            && self.consensus.is_synced();
        self.consensus.tick(may_campaign, rng);
        if may_campaign && !self.consensus.is_leader() && self.machine.state.membership.is_sole_voter(self.me)
        {
            self.consensus.campaign();
        }
        self.follow_role(config, now);
        if let Some(leadership) = &mut self.leadership {
            leadership.tick(&self.machine, &self.peers, &config.timing, now).map_err(Trouble::Store)?;
        }
        if self.unfit {
            self.as_leader(now, |_, situation| situation.step_down());
        }
        if now >= self.next_slow_tick {
            self.next_slow_tick = now.after_ms(config.timing.retry_ms());
            self.consensus.resume_followers();
            // What is known to be committed is held against the cluster's history after a restart.
            if !self.is_alone() {
                self.consensus.wal_mut().save_commit();
            }
            self.as_leader(now, |reconfigure, situation| reconfigure.tidy(situation));
            self.ask_to_join(config, outbox);
        }
        Ok(())
    }

    /// Lets go of the WAL that a checkpoint holds, but for the entries after any of `pins`.
    pub fn release_wal(&mut self, pins: impl Iterator<Item = RaftIndex>, is_short_of_room: bool) {
        let durable = self.machine.state.store.checkpointed().index;
        let unneeded = pins.fold(durable, RaftIndex::min);
        if self.is_alone() || is_short_of_room {
            self.consensus.wal_mut().release_all(unneeded);
        } else {
            self.consensus.wal_mut().release(unneeded);
        }
    }

    fn ask_to_join(&self, config: &Config, outbox: &mut Outbox) {
        if self.machine.state.membership.member(self.me).is_some_and(|member| member.role != Role::Learner) {
            return;
        }
        let peer = Peer { id: self.me, name: config.name.clone(), address: config.peer_address.clone() };
        let join = Body::Join { peer, relayed: false };
        match self.consensus.leader() {
            // The leader's messages have told this node the cluster's version.
            Some(leader) => outbox.send(leader.id, join),
            None => outbox.contacts().iter().for_each(|address| outbox.probe(address, &join)),
        }
    }

    /// Proposes, sends and starts whatever is ready.
    pub fn flush(&mut self, room: &Room, limits: &Limits, outbox: &mut Outbox) -> Result<(), Trouble> {
        let now = outbox.now.uptime;
        if let Some(leadership) = &mut self.leadership {
            if !room.is_full(now) && self.consensus.has_room(limits) {
                leadership.propose(&mut self.consensus, &self.machine, &self.peers, outbox);
            }
            leadership.answer_reads(&mut self.consensus, outbox);
        }
        self.consensus.flush(outbox).map_err(Trouble::Wal)?;
        if room.may_write(now) {
            self.consensus.start_jobs(outbox);
            self.machine.state.store.set_short_of_room(room.is_short());
            self.machine.state.store.set_time(now);
            while let Some(job) = self.machine.state.store.poll_job() {
                outbox.start(Work::Store(job));
            }
        }
        Ok(())
    }

    /// Applies one slice of the committed entries, so that heartbeats are not kept waiting.
    pub fn apply(
        &mut self,
        config: &Config,
        writer: &mut Writer,
        outbox: &mut Outbox,
    ) -> Result<(), Trouble> {
        let (limits, now) = (&config.limits, outbox.now.uptime);
        let mut slice = Slice(limits.slice_bytes);
        self.make_room(limits, now);
        if let Some(id) = self.machine.unfinished() {
            if let Some(applied) = self.machine.resume(&mut slice).map_err(Trouble::Store)? {
                self.after_entry(id.index, applied, config, writer, outbox)?;
            }
        } else if self.can_apply() {
            let range = self.applied().next()..self.consensus.appliable().next();
            if self.unapplied.front().is_none_or(|entry| entry.id.index != range.start) {
                let entries = self.consensus.wal().entries(range, limits.batch_bytes);
                self.unapplied = entries.map_err(Trouble::Wal)?.into();
            }
            while let Some(entry) = self.unapplied.pop_front() {
                config.check_supports(Proposal::version_of(&entry.data))?;
                let Some(applied) = self.machine.begin(&entry, &mut slice).map_err(Trouble::Store)? else {
                    break;
                };
                self.after_entry(entry.id.index, applied, config, writer, outbox)?;
                // Their callers can be at work on their next requests while the next entry is applied.
                let has_answers = entry.data.len() >= SMALL_BATCH_BYTES && writer.has_answers();
                if self.paused.is_some() || has_answers || slice.is_spent() {
                    break;
                }
            }
        }
        if self.machine.unfinished().is_none()
            && (self.has_new_files || self.whole.view.applied().index < self.applied())
        {
            self.whole = Basis {
                view: self.machine.state.store.view().clone(),
                version: self.machine.state.membership.version,
            };
        }
        Ok(())
    }

    fn after_entry(
        &mut self,
        index: RaftIndex,
        applied: Applied,
        config: &Config,
        writer: &mut Writer,
        outbox: &mut Outbox,
    ) -> Result<(), Trouble> {
        let mut change = None;
        match applied {
            Applied::Batch(header, answers) if header.origin == self.me => {
                writer.check_epoch(header.epoch)?;
                writer.keep_answers(header, answers);
            }
            Applied::Members(members) => change = Some(members),
            Applied::Batch(..) | Applied::Other => {}
        }
        self.consensus.applied(index, change.as_ref());
        let membership = &self.machine.state.membership;
        config.check_supports(membership.version)?;
        if membership.version > outbox.version {
            tracing::info!(version = %membership.version, "the cluster's version has risen");
            outbox.learn(membership);
        }
        if let Some(change) = change {
            tracing::debug!(rare = "membership_change");
            tracing::info!(?change, "the members have changed");
            outbox.learn(membership);
            self.follow_role(config, outbox.now.uptime);
        }
        self.make_room(&config.limits, outbox.now.uptime);
        Ok(())
    }

    fn make_room(&mut self, limits: &Limits, now: Uptime) {
        self.paused = (!self.machine.make_room(limits.checkpoint_bytes)).then(|| self.paused.unwrap_or(now));
    }

    pub fn take_changes(&mut self) -> Changes {
        let signals = self.machine.take_signals();
        if std::mem::replace(&mut self.published, true) { Changes::Only(signals) } else { Changes::Unknown }
    }
}
