//! A lone node on a disk in memory, which does all its work at once and whose clock is set by hand.

use std::sync::Arc;

use quorlog_core::disk::MemoryDisk;
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::groups::{
    self, CreateGroup, Cursor, GroupInfo, GroupRef, Notice, Permits, Settings, Start, Ticket,
};
use quorlog_core::limits::Limits;
use quorlog_core::logs::LogRef;
use quorlog_core::model::{Now, Timestamp, Uptime};
use quorlog_core::node::{Changes, Config, Health, Input, Node, Output, RequestId};
use quorlog_core::read::{Budget, View};
use quorlog_core::{Command, Outcome, Signal, Version};

use crate::clock::START_MS;

pub(super) const WHOLE: Budget = Budget { events: 4096, bytes: 1 << 20 };

/// Whatever has not come to rest after this many rounds never will.
pub(super) const MOST_ROUNDS: usize = 10_000;

pub(super) struct Bench {
    pub node: Node,
    pub now: Now,
    /// The signals that nobody has taken yet.
    pub raised: Vec<Signal>,
    pub writes: usize,
    disk: Arc<MemoryDisk>,
    seed: u64,
    view: Option<View>,
}

pub(super) fn reason(failure: Failure) -> Reason {
    failure.reason().unwrap_or_else(|| panic!("a node with no faults has failed: {failure}"))
}

fn open(disk: &Arc<MemoryDisk>, seed: u64, version: Version, now: Now) -> Node {
    let limits = Limits { wal_file_bytes: 64 << 10, reserve_bytes: 4 << 10, ..Limits::default() };
    let config = Config { limits, version, ..Config::alone("bench", seed) };
    Node::open(config, disk.clone(), now).expect("the disk is sound")
}

impl Bench {
    pub fn new(seed: u64, version: Version) -> Self {
        let (disk, now) = (Arc::default(), Now { uptime: Uptime(0), wall: Timestamp(START_MS) });
        let node = open(&disk, seed, version, now);
        let mut bench = Self { node, now, raised: Vec::new(), writes: 0, disk, seed, view: None };
        bench.wait_until_ready();
        bench
    }

    /// Starts the newest release on the same disk.
    pub fn restart(&mut self) {
        self.seed = self.seed.wrapping_add(1);
        self.node = open(&self.disk, self.seed, Version::NEWEST, self.now);
        self.wait_until_ready();
    }

    fn wait_until_ready(&mut self) {
        let is_ready = (0..MOST_ROUNDS).any(|_| {
            self.pass(25);
            self.node.status().health == Health::Ready
        });
        assert!(is_ready, "a lone node starts");
    }

    pub fn view(&self) -> &View {
        self.view.as_ref().expect("the node is ready")
    }

    /// Moves both clocks on in one jump, and rings the alarms that are then due.
    pub fn pass(&mut self, ms: u64) {
        self.now = Now { uptime: self.now.uptime.after_ms(ms), wall: self.now.wall.after_ms(ms) };
        self.work();
    }

    pub fn write(&mut self, command: impl Into<Command>) -> Result<Outcome, Reason> {
        self.writes += 1;
        let (id, deadline) = (RequestId(self.writes as u64), self.now.uptime.after_ms(1000));
        self.node.handle(self.now, Input::Write { id, command: Box::new(command.into().into()), deadline });
        self.work().expect("a lone node answers at once").map_err(reason)
    }

    /// Runs the node until it has nothing to do, and returns the answer that it has given.
    fn work(&mut self) -> Option<Result<Outcome, Failure>> {
        let mut answer = None;
        for _ in 0..MOST_ROUNDS {
            let mut is_idle = true;
            while let Some(output) = self.node.poll(self.now) {
                is_idle = false;
                match output {
                    Output::Job(job) => self.node.handle(self.now, Input::Done(job.run())),
                    Output::Written { result, .. } => answer = Some(result),
                    Output::Applied { view, changes } => {
                        self.view = Some(view);
                        if let Changes::Only(signals) = changes {
                            self.raised.extend(signals);
                        }
                    }
                    Output::Stopped(stop) => panic!("a node with no faults has stopped: {stop}"),
                    Output::Send { .. } | Output::Readable { .. } => {}
                }
            }
            if is_idle && self.node.deadline() > self.now.uptime {
                return answer;
            }
        }
        panic!("a lone node comes to rest");
    }

    pub fn lookup(&self, group: &GroupRef) -> Result<GroupInfo, Reason> {
        groups::lookup(self.view(), group).map_err(reason)
    }

    /// Makes a group from the tail of `log`, and the log if that is missing.
    pub fn create(&mut self, log: &str, name: &str, settings: Settings) -> Result<GroupRef, String> {
        let group = GroupRef { log: LogRef::or_create(log), name: name.into() };
        match self.write(CreateGroup { group: group.clone(), settings: settings.clone(), start: Start::Tail })
        {
            Ok(_) => Ok(group),
            Err(reason) => Err(format!("a group with {settings:?} was refused as {reason:?}")),
        }
    }

    /// A cursor with no bound on its permits, which has yet to join.
    pub fn cursor(&self, group: &GroupRef) -> Cursor {
        let (info, ticket) = (self.lookup(group).expect("the group exists"), Ticket(self.writes as u64));
        Cursor::new(&info, ticket, String::new(), Permits::Unlimited).expect("the settings have been checked")
    }

    /// Runs a cursor until it has nothing to do, and returns its notices.
    pub fn consume(&mut self, cursor: &mut Cursor) -> Result<Vec<Notice>, Reason> {
        let mut notices = Vec::new();
        for _ in 0..MOST_ROUNDS {
            notices.extend(cursor.advance(self.view(), WHOLE, true).map_err(reason)?);
            match cursor.next_command() {
                Some(command) => {
                    let outcome = self.write(command.clone())?;
                    cursor.answered(command, Ok(outcome)).map_err(reason)?;
                }
                None if cursor.has_more() => {}
                None => return Ok(notices),
            }
        }
        panic!("a cursor comes to rest");
    }
}
