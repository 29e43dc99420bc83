//! A node in service: Raft, the state machine, and the flow of entries from one to the other.

use super::consensus::Consensus;
use super::job::{Finished, Work};
use super::leadership::Leadership;
use super::lifecycle::Trouble;
use super::message::{Body, RaftKind, RaftMessage};
use super::offers::Offers;
use super::outbox::{Outbox, Sender};
use super::peers::Peers;
use super::reconfigure::{Reconfigure, Situation};
use super::scrub::Scrub;
use super::writer::{SMALL_BATCH_BYTES, Writer};
use super::{Changes, Config, Status};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::machine::dispatch::machine::{Applied, Machine};
use crate::machine::dispatch::proposal::Proposal;
use crate::machine::state::membership::{Peer, Role};
use crate::model::{NodeId, RaftIndex, Uptime};
use crate::planted::{self, Bug};
use crate::wal::Wal;

pub(super) struct Replica {
    pub consensus: Consensus,
    pub machine: Machine,
    /// Whether the store has been opened, or one of its jobs has ended, since readers last got a view.
    pub has_new_files: bool,
    me: NodeId,
    leadership: Option<Leadership>,
    peers: Peers,
    offers: Offers,
    scrub: Scrub,
    /// Whether apply waits for a checkpoint to be written.
    paused: bool,
    /// Whether it would rather not lead: it is stopping, or has no room.
    unfit: bool,
    /// Whether readers have seen a view of this store. Until then any signal may have been missed.
    published: bool,
    next_slow_tick: Uptime,
    full: Option<Full>,
}

/// What follows when a job has found no room.
#[derive(Clone, Copy)]
struct Full {
    retry_at: Uptime,
    refuse_until: Uptime,
}

impl Replica {
    pub fn new(
        machine: Machine,
        wal: Wal,
        config: &Config,
        rng: &mut fastrand::Rng,
        outbox: &Outbox,
    ) -> Self {
        Self {
            consensus: Consensus::new(
                outbox.me,
                wal,
                machine.state.store.view().applied(),
                &machine.state.membership,
                config,
            ),
            machine,
            has_new_files: true,
            me: outbox.me,
            leadership: None,
            peers: Peers::new(outbox.me, &config.timing),
            offers: Offers::new(config, rng.fork()),
            scrub: Scrub::new(&config.timing, outbox.now.uptime),
            paused: false,
            unfit: false,
            published: false,
            next_slow_tick: outbox.now.uptime,
            full: None,
        }
    }

    pub fn applied(&self) -> RaftIndex {
        self.machine.state.store.view().applied().index
    }

    pub fn can_apply(&self) -> bool {
        !self.paused && self.applied() < self.consensus.appliable()
    }

    pub fn is_member(&self) -> bool {
        self.machine.state.membership.member(self.me).is_some()
    }

    pub fn is_alone(&self) -> bool {
        self.machine.state.membership.members.len() == 1
    }

    pub fn disk_is_full(&self, now: Uptime) -> bool {
        self.full.is_some_and(|full| now < full.refuse_until)
    }

    pub fn describe(&self, status: &mut Status) {
        let ids = self.machine.state.membership.members.iter().map(|member| member.peer.id);
        status.matched = ids.filter_map(|id| Some((id, self.consensus.matched(id)?))).collect();
        status.membership = Some(self.machine.state.membership.clone());
        status.leader = self.consensus.leader().map(|leader| leader.id);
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
        // Until the removal is in a checkpoint a crash could undo it here, and the node might be needed again.
        if membership.removed.contains(&sender.id)
            && self.machine.state.store.checkpointed().index >= membership.changed_at
        {
            outbox.reply(sender, Body::Removed);
            return None;
        }
        let is_member = membership.member(sender.id).is_some();
        match (body, &mut self.leadership) {
            (Body::Raft(message), _) => {
                self.peers.note(sender, now);
                let missing =
                    self.can_take(&message, &config.limits).then(|| self.consensus.step(sender.id, message));
                self.follow_role(now);
                return missing.flatten();
            }
            (Body::Fetch(request), _) => self.offers.receive(sender, request, &mut self.machine, outbox),
            (Body::Forward { oldest, data }, Some(leadership)) if is_member => {
                leadership.take_batch(sender.id, oldest, data);
            }
            (Body::ReadAsk(ask), Some(leadership)) => leadership.take_ask(sender.id, ask),
            (Body::Join { peer, relayed: false }, None) => {
                if let Some(leader) = self.consensus.leader() {
                    outbox.send(leader.id, Body::Join { peer, relayed: true });
                }
            }
            // A member that relays has checked the joiner against its own version, which is that of its message.
            (Body::Join { peer, .. }, Some(_)) if sender.version >= outbox.version => {
                self.as_leader(now, |reconfigure, situation| reconfigure.join(situation, peer));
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

    /// Dropping a message is always safe, and is how a follower pushes back.
    fn can_take(&self, message: &RaftMessage, limits: &Limits) -> bool {
        match message.kind {
            RaftKind::TimeoutNow => !self.unfit && !self.paused,
            _ => message.entries.is_empty() || self.consensus.wal().queued_bytes() < limits.append_bytes,
        }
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
    fn follow_role(&mut self, now: Uptime) {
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
            self.leadership = term.map(|term| Leadership::new(term, now));
        }
    }

    pub fn tick(
        &mut self,
        draining: bool,
        config: &Config,
        rng: &mut fastrand::Rng,
        outbox: &mut Outbox,
    ) -> Result<(), Trouble> {
        let now = outbox.now.uptime;
        self.machine.state.store.take_fault().map_or(Ok(()), Err).map_err(Trouble::Store)?;
        self.unfit = draining || self.disk_is_full(now);
        // A campaign loads every entry that is committed and not applied, so it waits for apply.
        let may_campaign = !self.unfit && self.applied() == self.consensus.committed();
        self.consensus.tick(may_campaign, rng);
        if may_campaign && !self.consensus.is_leader() && self.machine.state.membership.is_sole_voter(self.me)
        {
            self.consensus.campaign();
        }
        self.follow_role(now);
        if let Some(leadership) = &mut self.leadership {
            leadership.tick(&self.machine, &self.peers, &config.timing, now).map_err(Trouble::Store)?;
        }
        if self.unfit {
            self.as_leader(now, |_, situation| situation.step_down());
        }
        self.offers.tick(now);
        self.scrub.tick(&self.machine.state.store, outbox);
        let durable = if planted::is_on(Bug::WalRecycledEarly) {
            self.applied()
        } else {
            self.machine.state.store.checkpointed().index
        };
        let unneeded = self.offers.oldest_pinned().map_or(durable, |pinned| pinned.min(durable));
        if self.is_alone() {
            self.consensus.wal_mut().release_all(unneeded);
        } else {
            self.consensus.wal_mut().release(unneeded);
        }

        if now >= self.next_slow_tick {
            self.next_slow_tick = now.after_ms(config.timing.retry_ms());
            self.consensus.resume_followers();
            self.as_leader(now, |reconfigure, situation| reconfigure.tidy(situation));
            self.ask_to_join(config, outbox);
        }
        Ok(())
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
    pub fn flush(&mut self, outbox: &mut Outbox) -> Result<(), Trouble> {
        let now = outbox.now.uptime;
        let has_room = !self.disk_is_full(now);
        if let Some(leadership) = &mut self.leadership {
            if has_room {
                leadership.propose(&mut self.consensus, &self.machine, &self.peers, outbox);
            }
            leadership.answer_reads(&mut self.consensus, outbox);
        }
        self.consensus.flush(outbox).map_err(Trouble::Wal)?;
        if self.full.is_none_or(|full| now >= full.retry_at) {
            self.consensus.start_jobs(outbox);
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
        let limits = &config.limits;
        self.paused = !self.machine.make_room(limits.checkpoint_bytes);
        if !self.can_apply() {
            return Ok(());
        }
        let range = self.applied().next()..self.consensus.appliable().next();
        for mut entry in self.consensus.wal().entries(range, limits.batch_bytes).map_err(Trouble::Wal)? {
            if planted::is_on(Bug::ApplyReadsLocalClock) {
                entry.stamp = outbox.now.wall;
            }
            config.check_supports(Proposal::version_of(&entry.data))?;
            let (mut change, mut has_answers) = (None, false);
            match self.machine.apply(&entry).map_err(Trouble::Store)? {
                Applied::Batch(header, answers) if header.origin == self.me => {
                    writer.keep_answers(header, answers);
                    // Its callers can be at work on their next requests while the next entry is applied.
                    has_answers = entry.data.len() >= SMALL_BATCH_BYTES;
                }
                Applied::Members(members) => change = Some(members),
                Applied::Batch(..) | Applied::Other => {}
            }
            self.consensus.applied(entry.id.index, change.as_ref());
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
                self.follow_role(outbox.now.uptime);
            }
            self.paused = !self.machine.make_room(limits.checkpoint_bytes);
            if self.paused || has_answers {
                break;
            }
        }
        Ok(())
    }

    pub fn take_changes(&mut self) -> Changes {
        let signals = self.machine.take_signals();
        if std::mem::replace(&mut self.published, true) { Changes::Only(signals) } else { Changes::Unknown }
    }

    pub fn finish(
        &mut self,
        finished: Finished,
        config: &Config,
        outbox: &mut Outbox,
    ) -> Result<(), Trouble> {
        self.has_new_files |= matches!(finished, Finished::Store(_));
        let result = match finished {
            Finished::Wal(done) => self.consensus.finish(done).map_err(Trouble::Wal),
            Finished::Store(done) => self.machine.state.store.finish(done).map_err(Trouble::Store),
            Finished::Chunk(done) => self.offers.finish(done, outbox).map_err(Trouble::Store),
            Finished::Verified(result) => {
                self.scrub.finish(result, outbox.now.uptime).map_err(Trouble::Store)
            }
            Finished::Staged(_) => Ok(()),
        };
        let Err(
            Trouble::Wal(fault @ Fault::DiskFull { .. }) | Trouble::Store(fault @ Fault::DiskFull { .. }),
        ) = &result
        else {
            return result;
        };
        let now = outbox.now.uptime;
        if !self.disk_is_full(now) {
            tracing::debug!(rare = "disk_full");
            tracing::warn!("{fault}; refusing writes until there is room");
        }
        // The refusal outlasts the next try, so it ends only if that try does not fail.
        let retry_ms = config.timing.retry_ms();
        self.full = Some(Full { retry_at: now.after_ms(retry_ms), refuse_until: now.after_ms(3 * retry_ms) });
        Ok(())
    }
}
