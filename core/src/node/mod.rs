//! One member of a cluster, as a function from inputs to outputs.
//!
//! The way of a write: the node that took it checks it ([`admission`]), and its [`writer`] puts it in a numbered batch
//! and sends that to the leader. [`leadership`] stamps the batch and proposes it. [`consensus`] writes it to a majority.
//! Every node's [`replica`] applies it, and the writer finds the answer in its own node's state.
//!
//! Around that: [`search`] founds or finds a cluster, and [`reader`] orders reads after writes. [`pulses`], [`proof`]
//! and [`strangers`] check that the node's directory and its peers are what they seem. [`upkeep`] looks after the
//! files, [`purge`] rids them of what has been erased, and [`lifecycle`] opens them and answers for damage.
//! [`objects`] moves old events to the object store.

mod admission;
mod backlog;
mod config;
mod consensus;
mod describe;
mod fetch;
pub(crate) mod identity;
mod inbox;
mod io;
mod job;
mod leadership;
mod lifecycle;
pub(crate) mod message;
mod objects;
mod offers;
pub(crate) mod offline;
mod orders;
mod outbox;
mod peers;
mod promises;
mod proof;
mod pulses;
mod purge;
mod raft_log;
mod reader;
mod reconfigure;
mod repair;
mod replica;
mod room;
mod scrub;
mod search;
mod status;
mod strangers;
mod timekeeper;
mod upkeep;
mod writer;

use std::sync::Arc;

pub use config::{Bootstrap, Config, Timing};
pub use identity::FILE as IDENTITY_FILE;
pub use io::{Changes, Input, Order, Output, RequestId, Stop};
pub use job::{Done, Job};
pub use message::Message;
pub use promises::{Kept, Promise};
pub use status::{Contact, Health, PurgeStatus, Status};

use crate::disk::{Disk, Files};
use crate::fault::Fault;
use crate::model::{NodeId, Now, RaftIndex, Term, Uptime};
use crate::store::Checkpoint;
use admission::{Admission, Basis};
use backlog::Caller;
use consensus::Consensus;
use fetch::Fetch;
use identity::Identity;
use lifecycle::{Restart, Trouble, Witness};
use objects::Objects;
use offers::Offers;
use orders::Orders;
use outbox::Outbox;
use pulses::Pulses;
use purge::Purge;
use reader::Reader;
use repair::Repair;
use replica::Replica;
use room::Room;
use search::Search;
use strangers::Strangers;
use writer::Writer;

/// A quorlog node, with no IO but its [`Disk`].
///
/// A driver gives it everything that is waiting through [`Node::handle`], calls [`Node::poll`] until that
/// returns `None`, and sleeps until more input or [`Node::deadline`]. Requests given between two polls
/// share an entry and an fsync.
///
/// The driver may delay, reorder and drop messages, and delay and reorder jobs. Whatever depends on a job
/// is held back inside the node until the job is done, so safety does not rest on the driver. One order must be kept, and
/// the node asserts it: see [`Done::deliver`].
///
/// Only opening files blocks: at the start, and when a checkpoint is installed. In service each call does a bounded
/// amount of work. The node reads from the disk, but leaves every write and sync, and all long work, to a [`Job`].
pub struct Node {
    config: Config,
    files: Files,
    rng: fastrand::Rng,
    identity: Identity,
    phase: Phase,
    /// Set while the node waits for its jobs to end, so that it can open its files afresh.
    restart: Option<Restart>,
    fetch: Option<Fetch>,
    offers: Offers,
    repair: Repair,
    purge: Purge,
    objects: Option<Objects>,
    room: Room,
    /// `None` while a step of the scrub is out.
    next_scrub: Option<Uptime>,
    pulses: Pulses,
    strangers: Strangers,
    admission: Admission,
    writer: Writer,
    reader: Reader,
    orders: Orders,
    outbox: Outbox,
    /// The last entry in a view that readers have seen. After a repair the store can be behind it.
    published: Option<RaftIndex>,
    checkpoints_installed: u64,
    draining: bool,
    turn: Turn,
    next_tick: Uptime,
}

enum Phase {
    /// It belongs to no cluster yet.
    Searching(Search),
    /// The usual state.
    Serving(Box<Replica>),
    /// Its store is damaged. It keeps its id and its WAL.
    Repairing(Box<Witness>),
    /// Its files are closed, and it has no room to open them.
    Closed,
    /// With the reason, until the driver has been told. It is told last, after every answer.
    Stopped(Option<Stop>),
}

/// Where one round of polls has got to. Sending comes first, so that the disk and the peers work during apply.
#[derive(Clone, Copy)]
enum Turn {
    Send,
    Apply,
    SendAgain,
    Rest,
}

impl Node {
    /// Recovers whatever is on `disk`, which may be empty.
    pub fn open(mut config: Config, disk: Arc<dyn Disk>, now: Now) -> Result<Self, Stop> {
        config.check()?;
        let (files, mut rng) = (Files::new(disk), fastrand::Rng::with_seed(config.seed));
        room::fit(&mut config.limits, &files)?;
        match Self::start(config.clone(), files.clone(), rng.fork(), now) {
            Err(Stop::Fault(Fault::DiskFull { .. })) if room::spend(&files)? => {
                Self::start(config, files, rng, now)
            }
            opened => opened,
        }
    }

    fn start(config: Config, files: Files, mut rng: fastrand::Rng, now: Now) -> Result<Self, Stop> {
        let (identity, epoch_before) = Identity::open(&files, &config, &mut rng)?;
        let mut node = Self {
            offers: Offers::new(&config, rng.fork()),
            repair: Repair::default(),
            purge: Purge::default(),
            objects: config.objects.clone().map(Objects::new),
            room: Room::new(&config),
            next_scrub: Some(now.uptime.after_ms(config.timing.scrub_pause_ms)),
            pulses: Pulses::new(identity.epoch, config.timing, now.uptime),
            strangers: Strangers::new(&config, now.uptime),
            admission: Admission::new(&config.limits),
            writer: Writer::new(&identity, epoch_before, &config),
            reader: Reader::new(identity.epoch),
            orders: Orders::new(identity.epoch),
            outbox: Outbox::new(&identity, &config),
            phase: Phase::Closed,
            restart: None,
            fetch: None,
            published: None,
            checkpoints_installed: 0,
            draining: false,
            turn: Turn::Send,
            next_tick: now.uptime,
            config,
            files,
            rng,
            identity,
        };
        node.outbox.now = now;
        node.open_files(None)?;
        node.check_settings_fit()?;
        Ok(node)
    }

    /// Takes one input. The work that follows from it happens in [`Node::poll`].
    pub fn handle(&mut self, now: Now, input: Input) {
        (self.outbox.now, self.turn) = (now, Turn::Send);
        let stopped = matches!(self.phase, Phase::Stopped(_));
        match input {
            Input::Write { id, command, deadline } => {
                let caller = Caller { id, deadline, may_use_reserve: command.command.may_use_reserve() };
                match self.health() {
                    health if health == Health::Stopping || health.turns_away(caller.may_use_reserve) => {
                        self.outbox.push(Output::Written { id, result: Err(health.refusal().into()) });
                    }
                    _ => self.admission.push(
                        caller,
                        command,
                        self.phase.basis(),
                        &mut self.writer,
                        &mut self.outbox,
                    ),
                }
            }
            Input::Read { id, .. } if stopped => {
                self.outbox.push(Output::Readable { id, result: Err(Health::Stopping.read_failure()) });
            }
            Input::Read { id, deadline } => self.reader.push(id, deadline),
            Input::Order { id, .. } if stopped => {
                self.outbox.push(Output::Written { id, result: Err(Health::Stopping.refusal().into()) });
            }
            Input::Order { id, order, deadline } => self.orders.push(id, order, deadline),
            Input::Message(message) if !stopped => self.attempt(|node| node.receive(message)),
            Input::Done(done) if !stopped => self.attempt(|node| node.finish(done)),
            Input::Message(_) | Input::Done(_) => {}
            Input::Disconnected(address) => self.note_disconnection(&address),
            Input::Drain => {
                self.draining = true;
                if let Phase::Serving(replica) = &mut self.phase {
                    replica.consensus.wal_mut().stop_recycling();
                }
            }
        }
    }

    /// The next thing for the driver to do, or `None` when it is the driver's turn to look for input.
    pub fn poll(&mut self, now: Now) -> Option<Output> {
        self.outbox.now = now;
        loop {
            if let Some(output) = self.outbox.pop() {
                return Some(output);
            }
            match self.turn {
                Turn::Send => {
                    self.turn = Turn::Apply;
                    self.attempt(Self::tick);
                    self.attempt(Self::send);
                }
                Turn::Apply => {
                    self.turn = Turn::SendAgain;
                    self.attempt(Self::apply);
                }
                Turn::SendAgain => {
                    self.turn = Turn::Rest;
                    self.attempt(Self::send);
                }
                Turn::Rest => {
                    self.turn = Turn::Send;
                    let Phase::Stopped(stop) = &mut self.phase else { return None };
                    return stop.take().map(Output::Stopped);
                }
            }
        }
    }

    /// When to poll again if nothing happens. It is in the past while there is more to apply.
    pub fn deadline(&self) -> Uptime {
        match self.replica() {
            Some(replica) if replica.can_apply() => self.outbox.now.uptime,
            _ => self.next_tick,
        }
    }

    /// What the node knows of itself and its cluster.
    pub fn status(&self) -> Status {
        let mut status = Status {
            id: self.identity.id,
            health: self.health(),
            membership: None,
            leader: None,
            term: Term::default(),
            committed: RaftIndex::default(),
            applied: RaftIndex::default(),
            checkpointed: RaftIndex::default(),
            matched: Vec::new(),
            checkpoints_installed: self.checkpoints_installed,
            contacts: Vec::new(),
            unwritten_bytes: 0,
            changed_bytes: 0,
            is_tidying: self.has_room() && self.replica().is_some_and(|it| it.consensus.wal().is_tidying()),
            objects_purged: None,
            object_fault: self.object_fault(),
            damaged_files: self.repair.damaged.clone().into(),
            waiting_writes: self.admission.waiting() + self.writer.waiting(),
        };
        if let Phase::Serving(replica) = &self.phase {
            replica.describe(&mut status);
            let contact = |id| match id == self.identity.id {
                true => Contact {
                    id,
                    is_reachable: true,
                    silent_ms: Some(0),
                    purged: self.purge.done,
                    has_room: self.has_room(),
                    reaches_objects: status.object_fault.is_none(),
                },
                false => self.pulses.contact(id, self.outbox.now.uptime),
            };
            status.contacts = replica
                .machine
                .state
                .membership
                .members
                .iter()
                .map(|member| contact(member.peer.id))
                .collect();
        }
        status
    }

    /// The latest durable checkpoint. Its files stay for as long as it is held.
    pub fn checkpoint(&self) -> Option<Checkpoint> {
        self.replica().map(|replica| replica.machine.state.store.checkpoint())
    }

    /// The replica, unless there is none or it is about to be closed.
    fn replica(&self) -> Option<&Replica> {
        match &self.phase {
            Phase::Serving(replica) if self.restart.is_none() => Some(replica),
            _ => None,
        }
    }

    /// The node's part in Raft, unless it has none or that is about to be closed.
    fn consensus(&self) -> Option<&Consensus> {
        match &self.phase {
            Phase::Repairing(witness) if self.restart.is_none() => Some(&witness.consensus),
            _ => self.replica().map(|replica| &replica.consensus),
        }
    }

    /// The other members, as far as the node knows them.
    fn peer_ids(&self) -> Vec<NodeId> {
        let members =
            self.replica().into_iter().flat_map(|replica| &replica.machine.state.membership.members);
        members.map(|member| member.peer.id).filter(|id| *id != self.identity.id).collect()
    }

    fn has_room(&self) -> bool {
        !self.room.is_short()
    }

    fn health(&self) -> Health {
        let replica = match &self.phase {
            _ if self.draining => return Health::Stopping,
            Phase::Stopped(_) => return Health::Stopping,
            Phase::Searching(search) => {
                return search.objection.clone().map_or(Health::Searching, Health::Misplaced);
            }
            Phase::Repairing(witness) => return Health::Repairing(witness.fault.clone()),
            Phase::Closed => return Health::DiskFull,
            Phase::Serving(replica) => replica,
        };
        let (membership, me, now) =
            (&replica.machine.state.membership, self.identity.id, self.outbox.now.uptime);
        if let Some(why) = self.strangers.objection(membership.cluster) {
            Health::Misplaced(why)
        } else if self.room.is_short() {
            Health::DiskFull
        } else if let Some(work) = replica.hung_work(&self.config.timing, now) {
            Health::DiskHung(work)
        } else if self.pulses.lack_room(membership, me, now) {
            Health::PeersFull
        } else if replica.consensus.leader().is_none() {
            // A sole voter needs nobody. It elects itself once it has applied its WAL.
            if membership.is_sole_voter(me) { Health::CatchingUp } else { Health::NoLeader }
        } else if self.fetch.as_ref().is_some_and(|fetch| !fetch.is_repair) || !self.writer.has_announced() {
            Health::CatchingUp
        } else {
            Health::Ready
        }
    }

    /// Fails the requests that can wait no longer.
    fn expire(&mut self, now: Uptime, health: &Health) {
        self.admission.expire(now, health, &mut self.outbox);
        self.writer.expire(now, health, &mut self.outbox);
        let is_hopeless = matches!(health, Health::Misplaced(_));
        self.reader.expire(if is_hopeless { Uptime(u64::MAX) } else { now }, health, &mut self.outbox);
        self.orders.expire(now, health, &mut self.outbox);
    }

    fn tick(&mut self) -> Result<(), Trouble> {
        let now = self.outbox.now.uptime;
        if now < self.next_tick || matches!(self.phase, Phase::Stopped(_)) {
            return Ok(());
        }
        // Missed ticks are not made up: a node that wakes from a pause should listen before it campaigns.
        self.next_tick = now.after_ms(self.config.timing.tick_ms());
        self.expire(now, &self.health());
        if self.restart.is_some() {
            return Ok(());
        }
        self.room.tick(&self.files, &mut self.outbox);
        let unopposed = self.is_unopposed();
        match &mut self.phase {
            Phase::Searching(search) => {
                let founding = search.tick(&self.identity, &self.config, &mut self.rng, &mut self.outbox);
                return Ok(founding.map_or(Ok(()), |founding| self.adopt(founding))?);
            }
            Phase::Serving(replica) => {
                let unfit = self.draining || self.room.is_full(now);
                replica.tick(unfit, unopposed, &self.config, &mut self.rng, &mut self.outbox)?;
            }
            Phase::Repairing(witness) => witness.consensus.tick(false, &mut self.rng),
            Phase::Closed => self.restart = Some(Restart::Reopen),
            Phase::Stopped(_) => {}
        }
        self.strangers.tick(&mut self.outbox);
        self.send_pulses()?;
        self.tend_objects();
        self.keep_up()
    }

    fn send(&mut self) -> Result<(), Trouble> {
        if self.restart.is_some() {
            return self.restart_if_idle();
        }
        let (now, outbox) = (self.outbox.now.uptime, &mut self.outbox);
        self.admission.start_jobs(self.phase.basis(), outbox);
        let replica = match &mut self.phase {
            Phase::Serving(replica) => replica,
            Phase::Repairing(witness) => {
                witness.consensus.flush(outbox).map_err(Trouble::Wal)?;
                if self.room.may_write(now) {
                    witness.consensus.start_jobs(outbox);
                }
                return Ok(());
            }
            _ => return Ok(()),
        };
        let (leader, membership) = (replica.consensus.leader(), &replica.machine.state.membership);
        if !self.strangers.is_unsure(now) && self.strangers.objection(membership.cluster).is_none() {
            if replica.is_member() && !self.room.is_full(now) {
                self.writer.send(replica, &self.config, outbox);
            }
            self.reader.send(leader, &self.config.timing, outbox);
        }
        self.orders.send(leader, membership, &self.config.timing, outbox);
        // A leader talks to itself as its followers do, so that there is one way for a request to go.
        loop {
            while let Some(message) = self.outbox.pop_to_self() {
                self.receive(message)?;
            }
            let Phase::Serving(replica) = &mut self.phase else { return Ok(()) };
            replica.flush(&self.room, &self.config.limits, &mut self.outbox)?;
            if !self.outbox.has_message_to_self() {
                break;
            }
        }
        if let Phase::Serving(replica) = &self.phase
            && self.published == Some(replica.whole.view.applied().index)
        {
            self.reader.answer(&replica.whole.view, &mut self.outbox);
        }
        Ok(())
    }

    fn apply(&mut self) -> Result<(), Trouble> {
        let (Phase::Serving(replica), None) = (&mut self.phase, &self.restart) else { return Ok(()) };
        replica.apply(&self.config, &mut self.writer, &mut self.outbox)?;
        let applied = replica.applied();
        // A view pins its files, so readers need a new one when those change, or a quiet node frees no space.
        let is_news =
            |published: RaftIndex| applied > published || applied == published && replica.has_new_files;
        if replica.machine.unfinished().is_none() && self.published.is_none_or(is_news) {
            replica.has_new_files = false;
            self.published = Some(applied);
            let changes = replica.take_changes();
            self.outbox.push(Output::Applied { view: replica.whole.view.clone(), changes });
            self.writer.collect(&replica.whole.view, &mut self.outbox)?;
        }
        Ok(())
    }
}

impl Phase {
    /// What writes are judged by, if the node has a state.
    fn basis(&self) -> Option<&Basis> {
        if let Self::Serving(replica) = self { Some(&replica.whole) } else { None }
    }
}
