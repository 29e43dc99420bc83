//! One member of a cluster, as a function from inputs to outputs.
//!
//! The way of a write: the [`writer`] of the node that took it puts it in a numbered batch and sends that
//! to the leader. [`leadership`] stamps the batch and proposes it. [`consensus`] writes it to a majority.
//! Every node's [`replica`] applies it, and the writer finds the answer in its own node's state.
//!
//! Around that: [`search`] founds or finds a cluster, [`reader`] orders reads after writes, [`fetch`] and
//! [`offers`] move checkpoints between nodes, and [`lifecycle`] opens the files and answers for damage.

mod config;
mod consensus;
mod describe;
mod fetch;
pub(crate) mod identity;
mod io;
mod job;
mod leadership;
mod lifecycle;
pub(crate) mod message;
mod offers;
pub(crate) mod offline;
mod orders;
mod outbox;
mod peers;
mod raft_log;
mod reader;
mod reconfigure;
mod replica;
mod scrub;
mod search;
mod status;
mod writer;

use std::sync::Arc;

pub use config::{Bootstrap, Config, Timing};
pub use io::{Changes, Input, Order, Output, RequestId, Stop};
pub use job::{Done, Job};
pub use message::Message;
pub use status::{Health, Status};

use crate::disk::{Disk, Files};
use crate::failure::Failure;
use crate::fault::Fault;
use crate::machine::dispatch::command::Command;
use crate::machine::dispatch::guard::Guarded;
use crate::machine::schemas::validators::Validators;
use crate::model::{Now, RaftIndex, Term, Uptime};
use crate::store::{Checkpoint, Store};
use fetch::Fetch;
use identity::Identity;
use job::Finished;
use lifecycle::{Restart, Trouble};
use message::Body;
use orders::Orders;
use outbox::Outbox;
use reader::Reader;
use replica::Replica;
use search::Search;
use writer::Writer;

/// A quorlog node, with no IO but its [`Disk`].
///
/// A driver gives it everything that is waiting through [`Node::handle`], calls [`Node::poll`] until that
/// returns `None`, and sleeps until more input or [`Node::deadline`]. Requests given between two polls
/// share an entry and an fsync.
///
/// The driver may delay, reorder and drop messages, and delay and reorder jobs. Whatever depends on a job
/// is held back inside the node until the job is done, so safety does not rest on the driver.
///
/// Only opening files blocks: at the start, and when a checkpoint is installed. In service the node reads
/// from the disk, but leaves every write and sync to a [`Job`].
pub struct Node {
    config: Config,
    files: Files,
    rng: fastrand::Rng,
    identity: Identity,
    phase: Phase,
    /// Set while the node waits for its jobs to end, so that it can open its files afresh.
    restart: Option<Restart>,
    fetch: Option<Fetch>,
    writer: Writer,
    reader: Reader,
    orders: Orders,
    validators: Validators,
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
    /// Its store is damaged. It keeps its id and its WAL, and is silent in Raft until it has a new store.
    Repairing { fault: Fault, old: Option<Box<Store>> },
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
    pub fn open(config: Config, disk: Arc<dyn Disk>, now: Now) -> Result<Self, Stop> {
        config.check()?;
        let files = Files::new(disk);
        let mut rng = fastrand::Rng::with_seed(config.seed);
        let identity = Identity::open(&files, &config, &mut rng)?;
        let mut node = Self {
            writer: Writer::new(&identity, &config),
            reader: Reader::new(identity.epoch),
            orders: Orders::new(identity.epoch),
            outbox: Outbox::new(&identity, &config),
            validators: Validators::default(),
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
            Input::Write { id, command: Guarded { guard, command }, deadline } => match self.admit(command) {
                Ok(command) => self.writer.push(id, Guarded { guard, command }, deadline),
                Err(failure) => self.outbox.push(Output::Written { id, result: Err(failure) }),
            },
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
            Input::Drain => self.draining = true,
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
        };
        if let Phase::Serving(replica) = &self.phase {
            replica.describe(&mut status);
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

    fn health(&self) -> Health {
        match &self.phase {
            _ if self.draining => Health::Stopping,
            Phase::Stopped(_) => Health::Stopping,
            Phase::Searching(_) => Health::Searching,
            Phase::Repairing { fault, .. } => Health::Repairing(fault.clone()),
            Phase::Closed => Health::DiskFull,
            Phase::Serving(replica) if replica.disk_is_full(self.outbox.now.uptime) => Health::DiskFull,
            Phase::Serving(replica) if replica.consensus.leader().is_none() => {
                // A sole voter needs nobody. It elects itself once it has applied its WAL.
                let is_sole_voter = replica.machine.state.membership.is_sole_voter(self.identity.id);
                if is_sole_voter { Health::CatchingUp } else { Health::NoLeader }
            }
            Phase::Serving(_) if self.fetch.is_some() || !self.writer.has_announced() => Health::CatchingUp,
            Phase::Serving(_) => Health::Ready,
        }
    }

    fn admit(&mut self, command: Command) -> Result<Command, Failure> {
        if let health @ (Health::Stopping | Health::DiskFull) = self.health() {
            return Err(health.refusal().into());
        }
        let command = command.admit(&self.config.limits)?;
        let Phase::Serving(replica) = &self.phase else { return Ok(command) };
        let view = replica.machine.state.store.view();
        command.validate(&mut self.validators, view, self.outbox.version).map_err(|failure| match failure {
            Failure::Fault(fault) => Health::Repairing(fault).refusal().into(),
            other => other,
        })
    }

    fn receive(&mut self, message: Message) -> Result<(), Trouble> {
        let Some((sender, body)) = self.outbox.accept(message)? else { return Ok(()) };
        match (body, &mut self.phase) {
            (Body::Hello, _) => search::answer(&self.identity, &self.config, &sender, &mut self.outbox),
            (Body::Blank { name }, Phase::Searching(search)) => {
                search.note_blank(name, &sender, self.outbox.now)
            }
            (Body::Welcome(founding), Phase::Searching(_)) => self.adopt(founding)?,
            // The answer has the cluster's format, which is how a node that lacks that learns so.
            (Body::Join { relayed: false, .. }, _) if sender.version < self.outbox.version => {
                search::answer(&self.identity, &self.config, &sender, &mut self.outbox);
            }
            (Body::Removed, _) => return Err(Trouble::Stop(Stop::Removed)),
            (Body::ReadAnswer { ask, index }, _) => self.reader.confirm(ask, index),
            (Body::Ordered { ask, result }, _) => self.orders.settle(ask, result, &mut self.outbox),
            (Body::Offered(answer), _) => {
                if let Some(fetch) = &mut self.fetch {
                    fetch.receive(answer, &self.files, &mut self.outbox);
                }
            }
            (body, Phase::Serving(replica)) if self.restart.is_none() => {
                let missing = replica.receive(&sender, body, &self.config, &mut self.outbox);
                if let Some(index) = missing.filter(|_| self.fetch.is_none()) {
                    tracing::debug!(rare = "checkpoint_needed");
                    tracing::info!(%index, "the leader's WAL no longer reaches back to this node; fetching a checkpoint");
                    self.fetch = Some(Fetch::new(index, Some(sender.address)));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self, done: Done) -> Result<(), Trouble> {
        match (self.outbox.take_back(done), &mut self.phase) {
            (Finished::Staged(step), _) => {
                let Some(fetch) = &mut self.fetch else { return Ok(()) };
                if let Some(staging) = fetch.finish(step, &mut self.outbox).map_err(Stop::Fault)? {
                    self.fetch = None;
                    self.restart.get_or_insert(Restart::Install(staging));
                }
                Ok(())
            }
            (finished, Phase::Serving(replica)) => replica.finish(finished, &self.config, &mut self.outbox),
            _ => Ok(()),
        }
    }

    fn tick(&mut self) -> Result<(), Trouble> {
        let now = self.outbox.now.uptime;
        if now < self.next_tick {
            return Ok(());
        }
        // Missed ticks are not made up: a node that wakes from a pause should listen before it campaigns.
        self.next_tick = now.after_ms(self.config.timing.tick_ms());
        let health = self.health();
        self.writer.expire(now, &health, &mut self.outbox);
        self.reader.expire(now, &health, &mut self.outbox);
        self.orders.expire(now, &health, &mut self.outbox);
        if self.restart.is_some() {
            return Ok(());
        }
        match &mut self.phase {
            Phase::Searching(search) => {
                if let Some(founding) =
                    search.tick(&self.identity, &self.config, &mut self.rng, &mut self.outbox)
                {
                    self.adopt(founding)?;
                }
            }
            Phase::Serving(replica) => {
                replica.tick(self.draining, &self.config, &mut self.rng, &mut self.outbox)?;
                // A later leader may have had the entries after all.
                self.fetch.take_if(|fetch| !fetch.is_working() && replica.applied() >= fetch.at_least);
            }
            Phase::Closed => self.restart = Some(Restart::Reopen),
            Phase::Repairing { .. } | Phase::Stopped(_) => {}
        }
        if let Some(fetch) = &mut self.fetch {
            fetch.tick(&self.config.timing, &mut self.rng, &mut self.outbox);
        }
        Ok(())
    }

    fn send(&mut self) -> Result<(), Trouble> {
        if self.restart.is_some() {
            return self.restart_if_idle();
        }
        let Phase::Serving(replica) = &mut self.phase else { return Ok(()) };
        let outbox = &mut self.outbox;
        if replica.is_member() && !replica.disk_is_full(outbox.now.uptime) {
            self.writer.send(replica.consensus.leader(), replica.is_alone(), &self.config, outbox);
        }
        self.reader.send(replica.consensus.leader(), &self.config.timing, outbox);
        self.orders.send(
            replica.consensus.leader(),
            &replica.machine.state.membership,
            &self.config.timing,
            outbox,
        );
        // A leader talks to itself as its followers do, so that there is one way for a request to go.
        loop {
            while let Some(message) = self.outbox.pop_to_self() {
                self.receive(message)?;
            }
            let Phase::Serving(replica) = &mut self.phase else { return Ok(()) };
            replica.flush(&mut self.outbox)?;
            if !self.outbox.has_message_to_self() {
                break;
            }
        }
        self.answer_reads();
        Ok(())
    }

    fn apply(&mut self) -> Result<(), Trouble> {
        let (Phase::Serving(replica), None) = (&mut self.phase, &self.restart) else { return Ok(()) };
        replica.apply(&self.config, &mut self.writer, &mut self.outbox)?;
        let applied = replica.applied();
        // A view pins its files, so readers need a new one when those change, or a quiet node frees no space.
        let is_news =
            |published: RaftIndex| applied > published || applied == published && replica.has_new_files;
        if self.published.is_none_or(is_news) {
            replica.has_new_files = false;
            self.published = Some(applied);
            let (changes, view) = (replica.take_changes(), replica.machine.state.store.view());
            self.outbox.push(Output::Applied { view: view.clone(), changes });
            self.writer.collect(view, &mut self.outbox).map_err(Trouble::Store)?;
        }
        Ok(())
    }

    fn answer_reads(&mut self) {
        if let Phase::Serving(replica) = &self.phase
            && self.published == Some(replica.applied())
        {
            self.reader.answer(replica.machine.state.store.view(), &mut self.outbox);
        }
    }
}
