//! Nodes on one clock, whose messages and jobs take no time.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use quorlog_core::disk::{Disk, Files};
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::model::{Now, Timestamp, Uptime};
use quorlog_core::node::{
    Changes, Config, Health, Input, Job, Node, Order, Output, RequestId, Status, Stop, Timing,
};
use quorlog_core::read::View;
use quorlog_core::{Command, Outcome, Signal};

use super::{Verdict, require};
use crate::Dice;
use crate::clock::START_MS;
use crate::disk::{Death, FaultyDisk, Life, Mount};
use crate::watched::Watched;

/// The election time-out. A tick is a millisecond.
pub const BEAT_MS: u64 = 12;

pub const TIMING: Timing = Timing {
    election_ms: BEAT_MS,
    silence_ms: 10 * BEAT_MS,
    transfer_idle_ms: 2 * BEAT_MS,
    scrub_pause_ms: 100 * BEAT_MS,
    stall_ms: 2 * BEAT_MS,
    clock_doubt_ms: 60_000,
};

/// How long a request, or anything else that is waited for, may take.
const PATIENCE_MS: u64 = 30 * BEAT_MS;
const MOST_TURNS: usize = 100_000;

/// The answer to a write. `Err(None)` is an outcome that is unknown.
pub type Answer = Result<Outcome, Option<Reason>>;

pub struct Host {
    pub config: Config,
    pub disk: Arc<Mutex<FaultyDisk>>,
    /// Which jobs run as soon as they are given out.
    pub runs: fn(&Job) -> bool,
    /// Whether the others run once a request waits for them. Otherwise they hang.
    pub is_lazy: bool,
    pub is_cut_off: bool,
    /// Why its last node stopped.
    pub stop: Option<Stop>,
    /// What has been raised since this was last emptied. `None` is everything.
    pub signals: Option<BTreeSet<Signal>>,
    pub node: Option<Node>,
    view: Option<View>,
    life: Life,
    jobs: Vec<Job>,
    has_input: bool,
}

impl Host {
    fn mount(&self) -> Arc<dyn Disk> {
        Arc::new(Mount::plain(self.disk.clone(), self.life.clone()))
    }

    pub fn files(&self) -> Files {
        Files::new(self.mount())
    }

    /// Ends its node, or whatever else has its files open.
    pub fn lose_power(&mut self) {
        self.disk.lock().kill(&self.life, Death::PowerCut);
        (self.node, self.view, self.jobs, self.life) = (None, None, Vec::new(), Arc::new(Watched::new(true)));
    }

    pub fn wipe(&mut self) {
        self.lose_power();
        self.disk.lock().wipe();
    }

    /// Flips a bit, or flips it back.
    pub fn flip(&self, file: &str, offset: u64) -> Verdict {
        let files = self.files();
        files.write(file, offset, &[files.read(file, offset, 1)?[0] ^ 4])?;
        Ok(files.sync(file)?)
    }

    /// Its files whose names start with `prefix`, in order.
    pub fn files_named(&self, prefix: &str) -> Verdict<Vec<String>> {
        Ok(self.files().list()?.into_iter().filter(|file| file.starts_with(prefix)).collect())
    }

    pub fn status(&self) -> Verdict<Status> {
        let is_down = || format!("{} is down, after the stop {:?}", self.config.name, self.stop);
        Ok(self.node.as_ref().ok_or_else(is_down)?.status())
    }

    pub fn health(&self) -> Option<Health> {
        self.node.as_ref().map(|node| node.status().health)
    }

    pub fn view(&self) -> Verdict<View> {
        Ok(self.view.clone().ok_or_else(|| format!("{} shows no view: {:?}", self.config.name, self.stop))?)
    }
}

pub struct Cluster {
    pub dice: Dice,
    pub hosts: Vec<Host>,
    pub now: Now,
    /// Whether ticks move the calendar too.
    pub calendar_runs: bool,
    /// In the order in which they were given. That of a read is `Done`.
    pub answers: Vec<(RequestId, Answer)>,
    last_id: u64,
}

impl Cluster {
    pub fn new(dice: &Dice) -> Self {
        let now = Now { uptime: Uptime(0), wall: Timestamp(START_MS) };
        Self {
            dice: dice.clone(),
            hosts: Vec::new(),
            now,
            calendar_runs: true,
            answers: Vec::new(),
            last_id: 0,
        }
    }

    /// Adds a host with an empty disk, and gives its index.
    pub fn add(&mut self, config: Config) -> usize {
        self.hosts.push(Host {
            config,
            disk: Arc::new(Mutex::new(FaultyDisk::new(self.dice.clone()))),
            runs: |_| true,
            is_lazy: false,
            is_cut_off: false,
            stop: None,
            signals: None,
            node: None,
            view: None,
            life: Arc::new(Watched::new(true)),
            jobs: Vec::new(),
            has_input: false,
        });
        self.hosts.len() - 1
    }

    pub fn start(&mut self, index: usize) -> Result<(), Stop> {
        let host = &mut self.hosts[index];
        let config = Config { seed: self.dice.roll(..), boot: index as u64, ..host.config.clone() };
        host.node = Some(Node::open(config, host.mount(), self.now)?);
        (host.stop, host.has_input) = (None, true);
        Ok(())
    }

    pub fn handle(&mut self, index: usize, input: Input) {
        let host = &mut self.hosts[index];
        if let Some(node) = &mut host.node {
            node.handle(self.now, input);
            host.has_input = true;
        }
    }

    /// Goes on until nothing more can happen at this moment.
    fn settle(&mut self) {
        for _ in 0..MOST_TURNS {
            let Some(index) = self.dice.shuffled(0..self.hosts.len()).into_iter().find(|index| {
                let host = &self.hosts[*index];
                host.has_input || host.jobs.iter().any(host.runs)
            }) else {
                return;
            };
            if !self.hosts[index].has_input {
                self.run_job(index, self.hosts[index].runs);
            }
            self.turn(index);
        }
        panic!("nodes in lockstep never come to rest");
    }

    fn turn(&mut self, index: usize) {
        while let Some(output) = self.hosts[index].node.as_mut().and_then(|node| node.poll(self.now)) {
            let host = &mut self.hosts[index];
            match output {
                Output::Send { .. } if host.is_cut_off => {}
                Output::Send { to, message } => {
                    let is_there = |host: &Host| *host.config.peer_address == *to && !host.is_cut_off;
                    if let Some(to) = self.hosts.iter().position(is_there) {
                        self.handle(to, Input::Message(message));
                    }
                }
                Output::Job(job) => host.jobs.push(job),
                Output::Written { id, result } => self.note_answer(id, result),
                Output::Readable { id, result } => self.note_answer(id, result.map(|_| Outcome::Done)),
                Output::Applied { view, changes } => {
                    host.view = Some(view);
                    match changes {
                        Changes::Only(signals) => {
                            host.signals.iter_mut().for_each(|all| all.extend(&signals))
                        }
                        Changes::Unknown => host.signals = None,
                    }
                }
                Output::Stopped(stop) => {
                    host.stop = Some(stop);
                    host.lose_power();
                }
            }
        }
        let host = &mut self.hosts[index];
        host.has_input = host.node.as_ref().is_some_and(|node| node.deadline() <= self.now.uptime);
    }

    fn note_answer(&mut self, id: RequestId, result: Result<Outcome, Failure>) {
        self.answers.push((id, result.map_err(|failure| failure.reason())));
    }

    /// Runs any one of the jobs that are `wanted`, and says whether there was one.
    fn run_job(&mut self, index: usize, wanted: fn(&Job) -> bool) -> bool {
        let jobs = &mut self.hosts[index].jobs;
        let place = self.dice.shuffled(0..jobs.len()).into_iter().find(|place| wanted(&jobs[*place]));
        let done = place.map(|place| jobs.remove(place).run());
        done.map(|done| self.handle(index, Input::Done(done))).is_some()
    }

    /// Runs one job that a lazy disk has put off, and says whether there was one.
    pub fn run_late_job(&mut self) -> bool {
        let has_run =
            (0..self.hosts.len()).any(|index| self.hosts[index].is_lazy && self.run_job(index, |_| true));
        self.settle();
        has_run
    }

    /// Moves both clocks in one step.
    pub fn leap(&mut self, uptime_ms: u64, calendar_ms: i64) {
        self.now = Now {
            uptime: self.now.uptime.after_ms(uptime_ms),
            wall: Timestamp(self.now.wall.0 + calendar_ms),
        };
        self.hosts.iter_mut().for_each(|host| host.has_input = true);
        self.settle();
    }

    pub fn tick(&mut self) {
        self.leap(1, self.calendar_runs.into());
    }

    pub fn pass(&mut self, beats: u64) {
        (0..beats * BEAT_MS).for_each(|_| self.tick());
    }

    /// Does no more than it takes for `is_reached` to hold.
    pub fn until(&mut self, awaited: &str, is_reached: impl Fn(&Self) -> bool) -> Verdict {
        let deadline = self.now.uptime.after_ms(PATIENCE_MS + 2);
        self.settle();
        while !is_reached(self) {
            if self.now.uptime > deadline {
                let hosts = Vec::from_iter(self.hosts.iter().map(|host| (host.health(), &host.stop)));
                return require(
                    false,
                    format_args!("waited in vain for {awaited}, with the nodes {hosts:?}"),
                );
            }
            if !self.run_late_job() {
                self.tick();
            }
        }
        Ok(())
    }

    pub fn until_ready(&mut self) -> Verdict {
        self.until("every node that runs to be ready", |cluster| {
            cluster.hosts.iter().filter_map(Host::health).all(|health| health == Health::Ready)
        })
    }

    fn request(&mut self, index: usize, input: impl FnOnce(RequestId, Uptime) -> Input) -> RequestId {
        self.last_id += 1;
        self.handle(index, input(RequestId(self.last_id), self.now.uptime.after_ms(PATIENCE_MS)));
        RequestId(self.last_id)
    }

    pub fn submit(&mut self, index: usize, command: impl Into<Command>) -> RequestId {
        self.request(index, |id, deadline| Input::Write {
            id,
            command: Box::new(command.into().into()),
            deadline,
        })
    }

    pub fn answer(&mut self, id: RequestId) -> Verdict<Answer> {
        let place = |cluster: &Self| cluster.answers.iter().position(|(answered, _)| *answered == id);
        self.until("an answer", |cluster| place(cluster).is_some())?;
        Ok(self.answers.remove(place(self).expect("it has come")).1)
    }

    pub fn write(&mut self, index: usize, command: impl Into<Command>) -> Verdict<Answer> {
        let id = self.submit(index, command);
        self.answer(id)
    }

    /// A write that must succeed.
    pub fn change(&mut self, index: usize, command: impl Into<Command>) -> Verdict<Outcome> {
        let command = command.into();
        let answer = self.write(index, command.clone())?;
        Ok(answer.map_err(|reason| format!("{:.200} fails with {reason:?}", format!("{command:?}")))?)
    }

    pub fn read(&mut self, index: usize) -> Verdict<Answer> {
        let id = self.request(index, |id, deadline| Input::Read { id, deadline });
        self.answer(id)
    }

    pub fn order(&mut self, index: usize, order: Order) -> Verdict<Answer> {
        let id = self.request(index, |id, deadline| Input::Order { id, order, deadline });
        self.answer(id)
    }
}
