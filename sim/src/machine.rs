//! A machine: a disk, a clock, and a supervisor that starts the node again whenever it may.
//!
//! It also remembers what has been done to it, for the stability checker.
//! A node that stops, repairs itself or takes a new id with no injected cause has lost data by its own fault,
//! however well it then recovers.

use std::sync::Arc;

use jepsen::history::{NoteId, NoteKind};
use parking_lot::Mutex;
use quorlog_core::Version;
use quorlog_core::fault::Fault;
use quorlog_core::limits::Limits;
use quorlog_core::membership::Membership;
use quorlog_core::model::NodeId;
use quorlog_core::node::{Bootstrap, Config, Health, Status, Stop};
use quorlog_core::objects::ObjectStore;
use quorlog_core::tokens::SecretHash;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::bucket::{Link, Troubles};
use crate::clock::Clock;
use crate::cost::Cost;
use crate::disk::{Death, FaultyDisk, Life};
use crate::process::{Mail, Process, REPLAYED_VIEWS};
use crate::runtime::{self, PEER_PORT, sleep_ms, unless};
use crate::watched::Watched;
use crate::world::World;
use crate::{Dice, Part, Plan, plan};

/// The port of the doors, in the stack tier.
pub(crate) const CLIENT_PORT: u16 = 8124;

pub(crate) const ROOT_TOKEN: &str = "the-root-token-of-a-simulation";

/// A machine's place in the operator's plans.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Duty {
    /// It has not been started.
    #[default]
    Spare,
    Member,
    /// Its removal has been ordered.
    Leaving,
    Retired,
}

#[derive(Default)]
pub(crate) struct State {
    pub duty: Duty,
    /// The newest version that its installed release supports.
    pub release: Version,
    pub process: Option<Arc<Process>>,
    /// How many faults keep it from starting.
    pub held_down: u32,
    /// How many faults keep its process from running.
    pub paused: u32,
    /// How much longer its disk takes over a job, at most.
    pub slowness_ms: u64,
    /// How many faults keep its disk from finishing any job.
    pub hung: u32,
    /// The faults on its way to the bucket.
    pub troubles: Troubles,
    /// How often it has lost power.
    pub boots: u64,
    /// How often it has been given a new peer address, and whether the cluster has yet to record the last.
    pub moves: u32,
    pub is_moving: bool,
    /// Set when its faults must end.
    pub healed: bool,
    /// The id of its data directory, once seen.
    pub id: Option<NodeId>,
    /// What the running process last said of itself.
    pub status: Option<Status>,
    /// The members as it has applied them, and as it would find them after a restart.
    pub memberships: [Option<Membership>; 2],
    /// Whether it has ever been in a cluster.
    pub has_joined: bool,
    /// The parts of its disk that have ever been harmed.
    pub harmed: Vec<Part>,
    /// How many of those harms came before the running process started.
    pub harms_at_start: usize,
    /// Whether it may have damage that it has not got over.
    pub is_unsound: bool,
    term_note: Option<NoteId>,
    cost: Cost,
    /// In the stack tier, the shares of memory that had lent anything at the last look.
    pub loans: Vec<&'static str>,
    /// Those of the running process.
    pub limits: Limits,
    pub objects: Option<ObjectStore>,
}

pub(crate) struct Machine {
    pub index: usize,
    pub name: String,
    pub disk: Arc<Mutex<FaultyDisk>>,
    pub clock: Mutex<Clock>,
    pub dice: Dice,
    pub state: Watched<State>,
}

impl Machine {
    pub fn new(index: usize, plan: &Plan) -> Self {
        let name = format!("n{}", index + 1);
        let duty = if index < plan.founders { Duty::Member } else { Duty::Spare };
        let mut disk = FaultyDisk::new(Dice::new(plan.seed, &format!("disk of {name}")));
        // Format 1 appends to a segment's last page.
        if !plan.first_release.is_first() {
            disk.page_bytes = plan.limits.page_bytes;
        }
        Self {
            index,
            disk: Arc::new(Mutex::new(disk)),
            clock: Mutex::default(),
            dice: Dice::new(plan.seed, &name),
            state: Watched::new(State { duty, release: plan.first_release, ..State::default() }),
            name,
        }
    }

    pub fn address(&self, port: u16) -> String {
        format!("{}:{port}", self.name)
    }

    /// Where peers reach it now. Only the core tier's network knows of moves.
    pub fn peer_address(&self) -> String {
        self.address(PEER_PORT + self.state.peek().moves as u16)
    }

    pub fn duty(&self) -> Duty {
        self.state.peek().duty
    }

    pub fn is_in_use(&self) -> bool {
        matches!(self.duty(), Duty::Member | Duty::Leaving)
    }

    /// Whether it is meant to stay, and has no damage that it has not got over.
    pub fn is_sound_member(&self) -> bool {
        self.duty() == Duty::Member && !self.state.peek().is_unsound
    }

    pub fn note_harm(&self, world: &World, part: Part, text: String) {
        world.note(self, text);
        self.state.update(|state| {
            state.harmed.push(part);
            state.is_unsound = true;
        });
    }

    /// The process that runs now.
    pub fn process(&self) -> Option<Arc<Process>> {
        self.state.peek().process.clone().filter(|process| process.is_alive())
    }

    pub fn kill(&self, death: Death) {
        let life = self.process().map_or_else(Life::default, |process| process.life.clone());
        self.state.peek().boots += u64::from(death == Death::PowerCut);
        self.disk.lock().kill(&life, death);
    }

    /// Runs one process after another, for ever. `run` returns when its process ends by itself.
    pub async fn supervise<Run: Future<Output = Result<(), Stop>>>(
        &self,
        world: &Arc<World>,
        run: impl Fn(Arc<Process>, Config, UnboundedReceiver<Mail>) -> Run,
    ) {
        loop {
            let may_start =
                |state: &State| matches!(state.duty, Duty::Member | Duty::Leaving) && state.held_down == 0;
            self.state.until(may_start).await;
            let (process, mail) = Process::new(world.clone(), self.index);
            self.state.update(|state| state.process = Some(process.clone()));
            self.disk.lock().has_failed = false;
            let config = self.config(world);
            self.state.update(|state| {
                state.objects.clone_from(&config.objects);
                (state.harms_at_start, state.cost, state.limits) =
                    (state.harmed.len(), Cost::default(), config.limits.clone())
            });
            world.releases.lock().started(&self.name, config.version);
            world.note(self, format!("starts, supporting version {}", config.version));
            let end = unless(process.death(), run(process.clone(), config, mail)).await;
            let stop = end.and_then(Result::err).filter(|_| process.is_alive());
            process.life.update(|alive| *alive = false);
            let note = self.state.update(|state| {
                (state.process, state.status) = (None, None);
                state.term_note.take()
            });
            note.inspect(|note| world.ledger.lock().recorder.end(runtime::elapsed(), *note));
            if let Some(stop) = &stop {
                world.note(self, format!("stops: {stop}"));
                world.check("stability", self.excuse(world, stop));
            }
            sleep_ms(if stop.is_some() { world.beats(1) / 2 } else { 6 }).await;
        }
    }

    fn config(&self, world: &Arc<World>) -> Config {
        let plan = &world.plan;
        let peer = |machine: &Machine| (machine.name.clone(), machine.peer_address());
        let (founders, spares) = world.machines.split_at(plan.founders);
        let bootstrap = if spares.iter().any(|spare| spare.duty() != Duty::Spare) {
            Bootstrap::Join(world.machines.iter().map(|machine| machine.peer_address()).collect())
        } else if founders.len() == 1 {
            Bootstrap::Alone
        } else {
            Bootstrap::Peers(founders.iter().map(peer).collect())
        };
        let boot = self.state.peek().boots << 8 | self.index as u64;
        let mut limits =
            if plan.uneven { plan::draw_sizes(plan.limits.clone(), &self.dice) } else { plan.limits.clone() };
        if plan.uneven && plan.has_store {
            limits.local_bytes = self.dice.pick(plan::LOCAL_BYTES);
        }
        let link = Link { world: Arc::downgrade(world), machine: self.index, dice: self.dice.clone() };
        Config {
            boot,
            name: self.name.clone(),
            peer_address: self.peer_address(),
            client_address: self.address(CLIENT_PORT),
            bootstrap,
            objects: plan.has_store.then(|| ObjectStore::new(Arc::new(link), &limits)),
            limits,
            timing: plan.timing,
            root_token: plan.has_root_token().then(|| SecretHash::of(ROOT_TOKEN)),
            version: self.state.peek().release,
            seed: self.dice.roll(..),
        }
    }

    /// Finds the injected cause of a stop, and does what an operator would do about it.
    fn excuse(&self, world: &World, stop: &Stop) -> Result<(), String> {
        let mut disk = self.disk.lock();
        match stop {
            Stop::Fault(Fault::Io { .. } | Fault::DiskFull { .. }) if disk.has_failed => {}
            Stop::Fault(Fault::Damaged { file, .. })
                if world.machines.len() == 1 && disk.damaged_files().contains(&file.as_str()) =>
            {
                disk.mend();
                world.ledger.lock().rare_paths.add("lone_node_names_damage", 1);
            }
            Stop::Removed if matches!(self.duty(), Duty::Leaving | Duty::Retired) => {
                self.state.update(|state| state.duty = Duty::Retired);
            }
            Stop::TooOld { cluster, .. } => {
                // A founder that has never been removed was a member when the version rose.
                let founders = world.machines[..world.plan.founders].iter();
                let members =
                    founders.filter(|founder| founder.duty() == Duty::Member).map(|founder| &*founder.name);
                let sign = format!("{} was shut out", self.name);
                world.check("upgrade", world.releases.lock().reached(&sign, *cluster, members));
                self.state.update(|state| state.release = Version::NEWEST);
                world.ledger.lock().rare_paths.add("told_too_old", 1);
            }
            _ => return Err(format!("{} stopped with no cause: {stop}", self.name)),
        }
        Ok(())
    }

    /// A reader of one of the node's views has met `fault`.
    pub fn read_failed(&self, world: &World, fault: &Fault) {
        if matches!(fault, Fault::Damaged { .. }) && !self.state.peek().harmed.contains(&Part::Store) {
            world.check(
                "stability",
                Err(format!("a reader of {} found damage that nobody did: {fault}", self.name)),
            );
        }
    }

    /// The node has taken a rare path.
    pub fn passed(&self, world: &World, path: &str, detail: &str) {
        if let Some(process) = self.process().filter(|_| path == "checkpoint_install") {
            *process.replayed_views.lock() = REPLAYED_VIEWS;
        }
        let cause = match path {
            "repair" => Some(Part::Store),
            "new_identity" | "wal_condemned" | "old_copy" => Some(Part::Promises),
            "checkpoint_install" | "torn_tail" | "disk_full" | "membership_change" => None,
            _ => return,
        };
        let text = format!("{path}{detail}");
        if cause.is_some_and(|part| !self.state.peek().harmed.contains(&part)) {
            world.check("stability", Err(format!("{} found damage that nobody did: {text}", self.name)));
        }
        world.ledger.lock().recorder.note(runtime::elapsed(), Some(&self.name), NoteKind::Info, text);
    }

    /// Takes what the running node says of itself.
    pub fn observe(&self, world: &World, status: Status) {
        if let Some(leader) = status.leader {
            let agreed = world.agreement.lock().leader(&self.name, status.term, leader);
            world.check("agreement", agreed);
        }
        if let Some(Membership { version, members, .. }) = &status.membership {
            let names = members.iter().map(|member| &*member.peer.name);
            let allowed =
                world.releases.lock().reached(&format!("{} has moved on", self.name), *version, names);
            world.check("upgrade", allowed);
        }
        let mut state = self.state.peek();
        let checkpoint_bytes = state.limits.checkpoint_bytes;
        let bounded =
            state.cost.memory(status.applied, status.changed_bytes, status.unwritten_bytes, checkpoint_bytes);
        world.check("cost", bounded.map_err(|why| format!("{} {why}", self.name)));
        // An id means nothing until its node is in a cluster.
        let old_id = if status.health == Health::Searching { None } else { state.id.replace(status.id) };
        if old_id.is_some_and(|old| old != status.id) && !state.harmed.contains(&Part::Promises) {
            world.check("stability", Err(format!("{} took a new id with no cause", self.name)));
        }
        if let Some(membership) = &status.membership {
            state.has_joined = true;
            let known = if status.checkpointed >= membership.changed_at { 2 } else { 1 };
            for slot in state.memberships[..known].iter_mut().filter(|slot| slot.as_ref() != Some(membership))
            {
                *slot = Some(membership.clone());
            }
            state.is_moving &= status.health != Health::Ready;
            if state.is_unsound && status.health == Health::Ready {
                state.is_unsound = !self.disk.lock().damaged_files().is_empty();
            }
        }
        let role = |status: &Status| (status.term, status.leader == Some(status.id));
        if state.status.as_ref().map(role) != Some(role(&status)) {
            let (recorder, now) = (&mut world.ledger.lock().recorder, runtime::elapsed());
            let kind = if role(&status).1 { NoteKind::Leader } else { NoteKind::Term };
            let note = recorder.begin(now, Some(&self.name), kind, format!("term {}", status.term));
            state.term_note.replace(note).inspect(|old| recorder.end(now, *old));
        }
        if state.status.as_ref().is_none_or(|old| old.health != status.health || old.id != status.id) {
            world.say(Some(self), format_args!("{} is {}, at {}", status.id, status.health, status.applied));
        }
        state.status = Some(status);
    }
}
