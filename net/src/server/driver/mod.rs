//! Runs a [`Node`] as one task, and gives the rest of the server a [`Handle`] on it.
//!
//! Each turn feeds the node all that is waiting and only then polls it, so requests that arrive together
//! share one entry and one fsync. The inbox has no bound of its own: whatever is put in it first takes
//! [`Room`], and gives it back once the node is done with it.

mod downloads;
mod handle;
mod meters;
mod readers;
mod watchers;

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use quorlog_core::backup::Checkpoint;
use quorlog_core::failure::{Failure, Reason, Refusal};
use quorlog_core::model::{Now, Uptime};
use quorlog_core::node::{
    Config, Done, Health, Input, Job, Message, Node, Order, Output, RequestId, Status, Stop,
};
use quorlog_core::read::View;
use quorlog_core::{Guarded, Outcome};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

pub use handle::{Answer, Handle};
pub use meters::Meters;
pub(crate) use readers::timed;
pub use watchers::Watcher;

use crate::server::account::Room;
use crate::server::host::Host;
use crate::server::peer::Links;

/// The most inputs in one turn, so that a flood cannot hold back the node's clock.
const TURN_INPUTS: usize = 4096;

/// How long a node may be cut off before it sends its streams elsewhere. An election takes far less.
const CUT_OFF_MS: u64 = 5000;

/// A burst also begins with a single write, so wait for this many in a row before assuming one caller.
const LONE_WRITES: u64 = 8;

type Reply<T> = oneshot::Sender<Result<T, Failure>>;

enum Mail {
    Write { command: Box<Guarded>, deadline: Uptime, reply: Reply<Outcome>, room: Room },
    Order { order: Order, deadline: Uptime, reply: Reply<Outcome> },
    Read { deadline: Uptime, reply: Reply<View> },
    Status(oneshot::Sender<Status>),
    Checkpoint(oneshot::Sender<Option<Checkpoint>>),
    Message(Box<Message>, Room),
    Disconnected(Arc<str>),
    Done(Done),
    Drain,
}

/// The owner of a node. Dropping it stops the node, and ends every unanswered request.
pub(crate) struct Driver {
    node: Node,
    handle: Handle,
    inbox: mpsc::UnboundedReceiver<Mail>,
    links: Links,
    last_id: u64,
    writes: BTreeMap<RequestId, (Reply<Outcome>, Instant, Option<Room>)>,
    reads: BTreeMap<RequestId, (Reply<View>, Instant)>,
    /// How many writes in a row have found no other waiting.
    lone_writes: u64,
    next_health_check: Uptime,
    cut_off_since: Option<Uptime>,
}

impl Driver {
    pub fn new(node: Node, config: Config, host: Arc<dyn Host>) -> (Self, Handle) {
        let (handle, inbox) = Handle::new(config, host.clone(), node.status().health);
        let driver = Self {
            node,
            handle: handle.clone(),
            inbox,
            links: Links::new(host, Arc::new(handle.clone())),
            last_id: 0,
            writes: BTreeMap::new(),
            reads: BTreeMap::new(),
            lone_writes: 0,
            next_health_check: Uptime::default(),
            cut_off_since: None,
        };
        (driver, handle)
    }

    /// Runs the node until it stops.
    pub async fn run(mut self) -> Stop {
        let host = self.handle.host().clone();
        let mut mail = Vec::new();
        let mut alarm = pin!(sleep(Duration::ZERO));
        let mut alarm_set_for = None;
        loop {
            let (now, taken) = (host.now(), Instant::now());
            mail.drain(..).for_each(|mail| self.accept(now, taken, mail));
            while let Some(output) = self.node.poll(now) {
                if let Err(stop) = self.carry_out(output) {
                    return stop;
                }
            }
            self.check_health(now.uptime);

            let deadline = self.node.deadline();
            let wait_ms = deadline.ms_since(host.uptime());
            if wait_ms == 0 || !self.inbox.is_empty() && !self.has_one_caller() {
                // The tasks that this turn has woken go first: they send its messages and answers.
                tokio::task::yield_now().await;
                mail.extend(std::iter::from_fn(|| self.inbox.try_recv().ok()).take(TURN_INPUTS));
                continue;
            }
            if alarm_set_for.replace(deadline) != Some(deadline) {
                alarm.as_mut().reset(Instant::now() + Duration::from_millis(wait_ms.min(CUT_OFF_MS)));
            }
            tokio::select! {
                biased;
                _ = self.inbox.recv_many(&mut mail, TURN_INPUTS) => {}
                () = &mut alarm => alarm_set_for = None,
            }
        }
    }

    fn accept(&mut self, now: Now, taken: Instant, mail: Mail) {
        self.last_id += 1;
        let id = RequestId(self.last_id);
        let input = match mail {
            Mail::Write { command, deadline, reply, room } => {
                self.lone_writes = if self.writes.is_empty() { self.lone_writes + 1 } else { 0 };
                self.writes.insert(id, (reply, taken, Some(room)));
                Input::Write { id, command, deadline }
            }
            Mail::Order { order, deadline, reply } => {
                self.writes.insert(id, (reply, taken, None));
                Input::Order { id, order, deadline }
            }
            Mail::Read { deadline, reply } => {
                self.reads.insert(id, (reply, taken));
                Input::Read { id, deadline }
            }
            Mail::Status(reply) => return drop(reply.send(self.node.status())),
            Mail::Checkpoint(reply) => return drop(reply.send(self.node.checkpoint())),
            Mail::Message(message, _room) => Input::Message(*message),
            Mail::Disconnected(address) => Input::Disconnected(address),
            Mail::Done(done) => Input::Done(done),
            Mail::Drain => Input::Drain,
        };
        self.node.handle(now, input);
    }

    fn carry_out(&mut self, output: Output) -> Result<(), Stop> {
        match output {
            Output::Send { to, message } => self.links.send(to, &message),
            Output::Job(job) => self.run_job(job),
            // A caller that has gone away takes no answer.
            Output::Written { id, result } => {
                let (reply, taken, _room) = self.writes.remove(&id).expect("a write is answered once");
                self.handle.meters().writes.record(&result, taken);
                if result.is_ok() {
                    tracing::trace!(rare = "acknowledged");
                }
                drop(reply.send(result));
            }
            Output::Readable { id, result } => {
                let (reply, taken) = self.reads.remove(&id).expect("a read is answered once");
                self.handle.meters().reads.record(&result, taken);
                drop(reply.send(result));
            }
            Output::Applied { view, changes } => self.handle.publish_view(view, &changes),
            Output::Stopped(stop) => return Err(stop),
        }
        Ok(())
    }

    /// Whether one write is all that waits for the node, which has no peer either.
    fn has_one_caller(&self) -> bool {
        self.links.is_empty()
            && self.writes.len() == 1
            && self.reads.is_empty()
            && self.lone_writes >= LONE_WRITES
    }

    fn run_job(&mut self, mut job: Job) {
        // Waking another thread, and being woken by it, can take as long as the fsync.
        if job.is_urgent() && self.has_one_caller() {
            let started = Instant::now();
            match self.handle.host().run_job_in_place(job) {
                Ok(done) => return finish_job(&self.handle, Some(started), done),
                Err(slow) => job = slow,
            }
        }
        start_job(&self.handle, job);
    }

    fn check_health(&mut self, now: Uptime) {
        if now < self.next_health_check {
            return;
        }
        self.next_health_check = now.after_ms(self.handle.config().timing.tick_ms() / 2);
        let health = self.node.status().health;
        let cut_off = matches!(
            health,
            Health::Searching
                | Health::NoLeader
                | Health::Repairing(_)
                | Health::DiskHung(_)
                | Health::Misplaced(_)
        );
        self.cut_off_since = cut_off.then(|| self.cut_off_since.unwrap_or(now));
        let for_long = self.cut_off_since.is_some_and(|since| now.ms_since(since) >= CUT_OFF_MS);
        self.handle.publish_health(health, for_long);
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.handle.publish_health(Health::Stopping, true);
    }
}

fn start_job(handle: &Handle, job: Job) {
    let (owner, fsync_started) = (handle.clone(), job.is_urgent().then(Instant::now));
    handle.host().run_job(job, Box::new(move |done| finish_job(&owner, fsync_started, done)));
}

/// It runs on the job's thread, so the WAL goes on to its next write whatever the node is busy with.
fn finish_job(handle: &Handle, fsync_started: Option<Instant>, done: Done) {
    if let Some(started) = fsync_started {
        handle.meters().fsync.observe(started.elapsed().as_secs_f64());
    }
    if let Some(next) = done.deliver(|done| handle.post(Mail::Done(done))) {
        start_job(handle, next);
    }
}

/// The refusal of a node in this state.
fn unavailable(health: &Health) -> Refusal {
    Reason::Unavailable.refusal(format!("this node cannot serve ({health}); try another node, or later"))
}
