//! The smallest driver there can be: nodes in one loop, with no fault but those that a test sets.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use quorlog_core::backup::Checkpoint;
use quorlog_core::disk::MemoryDisk;
use quorlog_core::failure::Failure;
use quorlog_core::limits::Limits;
use quorlog_core::model::{Now, Timestamp, Uptime};
use quorlog_core::node::{
    Bootstrap, Config, Health, Input, Job, Message, Node, Order, Output, RequestId, Status, Stop, Timing,
};
use quorlog_core::objects::ObjectStore;
use quorlog_core::read::View;
use quorlog_core::{Guarded, Outcome, Version};

use crate::bucket::Bucket;
use crate::device::{Device, Mounted};

const STEP_MS: u64 = 5;
pub const DEADLINE_MS: u64 = 5000;
const PATIENCE_MS: u64 = 60_000;

pub struct Cluster {
    pub disks: Vec<Arc<MemoryDisk>>,
    pub stops: BTreeMap<usize, Stop>,
    pub limits: Limits,
    /// The newest version that the nodes support, from their next start.
    pub release: Version,
    /// The links, from one node to another, that lose every message.
    pub cuts: BTreeSet<(usize, usize)>,
    /// If set, it gains a line for each message.
    pub trace: Option<Vec<String>>,
    /// Messages whose description starts with this are lost on every link.
    pub lost: Option<&'static str>,
    /// The nodes whose writes to the WAL do not end.
    pub hung: BTreeSet<usize>,
    /// How long the other writes to a WAL take.
    pub write_ms: u64,
    /// How far every calendar is from the true time.
    pub skew_ms: i64,
    /// How often the machines have booted.
    pub boots: u64,
    pub timing: Timing,
    pub devices: BTreeMap<usize, Arc<Mutex<Device>>>,
    /// The object store of the nodes, from their next start, and how each reaches it.
    pub bucket: Option<Arc<Bucket>>,
    pub objects: BTreeMap<usize, ObjectStore>,
    /// Each with its node, and the time before which it does not end.
    held_jobs: Vec<(usize, Uptime, Job)>,
    founders: usize,
    nodes: Vec<Option<Node>>,
    now: Now,
    numbers: u64,
    written: BTreeMap<RequestId, Result<Outcome, Failure>>,
    readable: BTreeMap<RequestId, Result<View, Failure>>,
}

impl Cluster {
    /// Nodes `0..founders`, each named and addressed by its number.
    pub fn found(founders: usize, limits: Limits) -> Self {
        Self::stopped(founders, Vec::new(), limits).with_founders()
    }

    pub fn found_with_bucket(founders: usize, limits: Limits) -> (Self, Arc<Bucket>) {
        let bucket = Bucket::new();
        (
            Self { bucket: Some(bucket.clone()), ..Self::stopped(founders, Vec::new(), limits) }
                .with_founders(),
            bucket,
        )
    }

    fn with_founders(mut self) -> Self {
        for _ in 0..self.founders {
            self.add();
        }
        (0..self.founders).for_each(|node| self.wait_until_ready(node));
        self
    }

    /// A node for each of `disks`, none of them started.
    pub fn stopped(founders: usize, disks: Vec<Arc<MemoryDisk>>, limits: Limits) -> Self {
        Self {
            nodes: disks.iter().map(|_| None).collect(),
            disks,
            stops: BTreeMap::new(),
            limits,
            release: Version::NEWEST,
            cuts: BTreeSet::new(),
            trace: None,
            lost: None,
            hung: BTreeSet::new(),
            write_ms: 0,
            skew_ms: 0,
            boots: 0,
            timing: Timing::default(),
            devices: BTreeMap::new(),
            bucket: None,
            objects: BTreeMap::new(),
            held_jobs: Vec::new(),
            founders,
            now: Now { uptime: Uptime(0), wall: Timestamp(1_700_000_000_000) },
            numbers: 0,
            written: BTreeMap::new(),
            readable: BTreeMap::new(),
        }
    }

    pub fn add(&mut self) -> usize {
        self.disks.push(Arc::default());
        self.nodes.push(None);
        self.start(self.nodes.len() - 1).expect("an empty disk opens");
        self.nodes.len() - 1
    }

    pub fn start(&mut self, node: usize) -> Result<(), Stop> {
        let names = (0..self.founders).map(|node| node.to_string());
        let bootstrap = if node < self.founders {
            Bootstrap::Peers(names.map(|name| (name.clone(), name)).collect())
        } else {
            Bootstrap::Join(names.collect())
        };
        let alone = Config::alone(&node.to_string(), self.number());
        self.objects.extend(self.bucket.clone().map(|bucket| (node, ObjectStore::new(bucket, &self.limits))));
        let config = Config {
            objects: self.objects.get(&node).cloned(),
            peer_address: node.to_string(),
            bootstrap,
            limits: self.limits.clone(),
            version: self.release,
            timing: self.timing,
            boot: self.boots << 8 | node as u64,
            ..alone
        };
        self.kill(node);
        let disk = Mounted(self.disks[node].clone(), self.devices.entry(node).or_default().clone());
        self.nodes[node] = Some(Node::open(config, Arc::new(disk), self.clocks())?);
        Ok(())
    }

    pub fn device(&self, node: usize) -> MutexGuard<'_, Device> {
        self.devices[&node].lock()
    }

    pub fn true_time(&self) -> Timestamp {
        self.now.wall
    }

    fn clocks(&self) -> Now {
        Now { wall: Timestamp(self.now.wall.0 + self.skew_ms), ..self.now }
    }

    pub fn is_answered(&self, id: RequestId) -> bool {
        self.written.contains_key(&id)
    }

    pub fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|node| self.nodes[*node].is_some())
    }

    pub fn drain(&mut self, node: usize) {
        let now = self.clocks();
        self.nodes[node].as_mut().expect("a running node").handle(now, Input::Drain);
    }

    pub fn kill(&mut self, node: usize) {
        self.nodes[node] = None;
        self.held_jobs.retain(|(owner, ..)| *owner != node);
    }

    pub fn status(&self, node: usize) -> Status {
        self.nodes[node].as_ref().expect("a running node").status()
    }

    pub fn checkpoint(&self, node: usize) -> Checkpoint {
        self.nodes[node].as_ref().and_then(Node::checkpoint).expect("a node in service")
    }

    pub fn leader(&self) -> usize {
        let leads = |node: &Node| node.status().leader == Some(node.status().id);
        self.nodes.iter().position(|node| node.as_ref().is_some_and(leads)).expect("a leader")
    }

    pub fn begin_write(&mut self, node: usize, command: impl Into<Guarded>) -> RequestId {
        let command = command.into();
        self.ask(node, |id, deadline| Input::Write { id, command: Box::new(command), deadline })
    }

    pub fn answer(&mut self, id: RequestId) -> Result<Outcome, Failure> {
        self.run_until(|cluster| cluster.written.contains_key(&id));
        self.written.remove(&id).expect("just seen")
    }

    pub fn write(&mut self, node: usize, command: impl Into<Guarded>) -> Result<Outcome, Failure> {
        let id = self.begin_write(node, command);
        self.answer(id)
    }

    pub fn begin_order(&mut self, node: usize, order: Order) -> RequestId {
        self.ask(node, |id, deadline| Input::Order { id, order, deadline })
    }

    pub fn order(&mut self, node: usize, order: Order) -> Result<Outcome, Failure> {
        let id = self.begin_order(node, order);
        self.answer(id)
    }

    pub fn read(&mut self, node: usize) -> Result<View, Failure> {
        let id = self.ask(node, |id, deadline| Input::Read { id, deadline });
        self.run_until(|cluster| cluster.readable.contains_key(&id));
        self.readable.remove(&id).expect("just seen")
    }

    pub fn wait_until_ready(&mut self, node: usize) {
        self.run_until(|cluster| cluster.status(node).health == Health::Ready);
    }

    pub fn run_for(&mut self, ms: u64) {
        let end = self.now.uptime.after_ms(ms);
        self.run_until(|cluster| cluster.now.uptime >= end);
    }

    pub fn run_until(&mut self, done: impl Fn(&Self) -> bool) {
        let end = self.now.uptime.after_ms(PATIENCE_MS);
        while !done(self) {
            assert!(self.now.uptime < end, "the cluster is stuck");
            self.pause_for(STEP_MS);
            self.settle();
        }
    }

    /// Lets time pass while no node runs.
    pub fn pause_for(&mut self, ms: u64) {
        self.now = Now { uptime: self.now.uptime.after_ms(ms), wall: self.now.wall.after_ms(ms) };
    }

    fn number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    fn ask(&mut self, node: usize, input: impl FnOnce(RequestId, Uptime) -> Input) -> RequestId {
        let id = RequestId(self.number());
        let input = input(id, self.now.uptime.after_ms(DEADLINE_MS));
        let now = self.clocks();
        self.nodes[node].as_mut().expect("a running node").handle(now, input);
        id
    }

    /// Polls every node, and delivers what comes out until nothing does.
    fn settle(&mut self) {
        let mut work: VecDeque<_> = (0..self.nodes.len()).map(|node| (node, None)).collect();
        let now = self.clocks();
        let released =
            self.held_jobs.extract_if(.., |(node, due, _)| *due <= now.uptime && !self.hung.contains(node));
        work.extend(released.map(|(node, _, job)| (node, Some(Input::Done(job.run())))));
        while let Some((number, input)) = work.pop_front() {
            let Some(Some(node)) = self.nodes.get_mut(number) else { continue };
            if let Some(input) = input {
                node.handle(now, input);
            }
            while let Some(output) = node.poll(now) {
                match output {
                    Output::Send { to, message } => {
                        let message = Message::decode(&message.encode()).expect("a message opens");
                        let to = to.parse().expect("a number");
                        let is_lost = self.cuts.contains(&(number, to))
                            || self.lost.is_some_and(|kind| message.to_string().starts_with(kind));
                        if let Some(trace) = &mut self.trace {
                            trace.push(format!(
                                "n{number} {} n{to} {message}",
                                if is_lost { "-x" } else { "->" }
                            ));
                        }
                        work.extend((!is_lost).then_some((to, Some(Input::Message(message)))));
                    }
                    Output::Job(job)
                        if job.is_urgent() && (self.write_ms > 0 || self.hung.contains(&number)) =>
                    {
                        self.held_jobs.push((number, now.uptime.after_ms(self.write_ms), job));
                    }
                    // Long work gives way, here until the next step.
                    Output::Job(job) if job.can_give_way() => self.held_jobs.push((number, now.uptime, job)),
                    Output::Job(job) => work.push_back((number, Some(Input::Done(job.run())))),
                    Output::Written { id, result } => assert!(self.written.insert(id, result).is_none()),
                    Output::Readable { id, result } => assert!(self.readable.insert(id, result).is_none()),
                    Output::Applied { .. } => {}
                    Output::Stopped(stop) => assert!(self.stops.insert(number, stop).is_none()),
                }
            }
        }
    }
}
