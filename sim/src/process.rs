//! One start of a node, as the rest of the simulation sees it in either tier.

use std::sync::Arc;

use parking_lot::Mutex;
use quorlog_core::backup::History;
use quorlog_core::disk::{Disk, Files};
use quorlog_core::failure::Failure;
use quorlog_core::model::{Now, RaftIndex};
use quorlog_core::node::{Done, Health, Input, Job, Kept, Order};
use quorlog_core::read::View;
use quorlog_core::{Guarded, Outcome};
use tokio::sync::{mpsc, oneshot};

use crate::disk::{Durable, Life, Mount};
use crate::jobs::Jobs;
use crate::machine::Machine;
use crate::runtime::{self, sleep_ms, unless};
use crate::watched::Watched;
use crate::world::{World, now_ms};
use crate::{observer, promises};

/// The views after a start or a peer's checkpoint that are compared, if another node has shown the same index.
pub(crate) const REPLAYED_VIEWS: u32 = 8;

const FIRST_WAL_FILE: &str = "wal-0000000001";

pub(crate) type Reply<T> = oneshot::Sender<Result<T, Failure>>;

/// What a process can be sent.
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(crate) enum Mail {
    Write(Guarded, Reply<Outcome>),
    Read(Reply<View>),
    Order(Order, Reply<Outcome>),
    /// The signal to shut down.
    Terminate,
    /// In the core tier, a peer's message or a finished job.
    Input(Input),
}

pub(crate) struct Process {
    pub world: Arc<World>,
    index: usize,
    pub life: Life,
    mail: mpsc::UnboundedSender<Mail>,
    view: Watched<Option<View>>,
    jobs: Jobs,
    /// The last one whose checkpoint has been compared.
    manifest: Mutex<Vec<u8>>,
    /// How many more of its views count as the result of a replay.
    pub replayed_views: Mutex<u32>,
}

impl Process {
    pub fn new(world: Arc<World>, index: usize) -> (Arc<Self>, mpsc::UnboundedReceiver<Mail>) {
        let (mail, inbox) = mpsc::unbounded_channel();
        (
            Arc::new(Self {
                world,
                index,
                life: Arc::new(Watched::new(true)),
                mail,
                view: Watched::default(),
                jobs: Jobs::default(),
                manifest: Mutex::default(),
                replayed_views: Mutex::new(REPLAYED_VIEWS),
            }),
            inbox,
        )
    }

    pub fn machine(&self) -> &Machine {
        &self.world.machines[self.index]
    }

    pub fn is_alive(&self) -> bool {
        *self.life.peek()
    }

    pub async fn death(&self) {
        self.life.until(|alive| !alive).await;
    }

    #[cfg(not(madsim))]
    pub fn is_paused(&self) -> bool {
        self.machine().state.peek().paused > 0
    }

    /// Waits until it is not paused.
    pub async fn awake(&self) {
        self.machine().state.until(|state| state.paused == 0).await;
    }

    pub fn disk(self: &Arc<Self>) -> Arc<dyn Disk> {
        let process = Arc::downgrade(self);
        let between_calls = Box::new(move || {
            if let Some(process) = process.upgrade()
                && process.jobs.interleave(&process.machine().dice)
            {
                process.world.passed(None, "jobs_interleaved", "");
            }
        });
        let process = Arc::downgrade(self);
        let renamed = Box::new(move |file: &str| {
            if let Some(process) = process.upgrade().filter(|_| file == FIRST_WAL_FILE) {
                process.world.spring_trap(process.machine(), "wal_made");
            }
        });
        Arc::new(Mount { disk: self.machine().disk.clone(), life: self.life.clone(), between_calls, renamed })
    }

    /// Reads the clocks. A driver does so before each turn, which shows whose code is running.
    pub fn now(&self) -> Now {
        observer::attribute_to(Some(self.index));
        self.machine().clock.lock().read(now_ms())
    }

    /// Mail for a dead process is lost.
    pub fn post(&self, mail: Mail) {
        drop(self.mail.send(mail));
    }

    /// The answer to a request, unless the process dies first.
    pub async fn ask<T>(&self, mail: impl FnOnce(Reply<T>) -> Mail) -> Option<Result<T, Failure>> {
        let (reply, answer) = oneshot::channel();
        self.post(mail(reply));
        answer.await.ok()
    }

    /// Sends an answer, which a dead process cannot do.
    pub fn answer<T>(&self, reply: Reply<T>, result: Result<T, Failure>) {
        if self.is_alive() {
            drop(reply.send(result));
        }
    }

    /// Sends the answer to a write, which some faults lie in wait for.
    pub fn acknowledge(&self, reply: Reply<Outcome>, result: Result<Outcome, Failure>) {
        if result.is_ok() && self.is_alive() {
            self.world.spring_trap(self.machine(), "acknowledged");
        }
        self.answer(reply, result);
    }

    /// Runs `job` after a while, and calls `done` a while after that.
    pub fn start_job(self: &Arc<Self>, job: Job, done: impl FnOnce(Done) + Send + 'static) {
        let (process, machine) = (self.clone(), self.machine());
        let usual_ms = self.world.plan.disk_ms * if job.is_urgent() { 1 } else { 3 };
        let total_ms = machine.dice.roll(..=usual_ms + machine.state.peek().slowness_ms);
        let before_ms = machine.dice.roll(..=total_ms);
        let uses_store = job.uses_object_store();
        let (is_urgent, keeps_wal, number) = (job.is_urgent(), job.keeps_wal(), self.jobs.add(job));
        runtime::spawn(async move {
            sleep_ms(before_ms).await;
            if uses_store {
                process.wait_for_store().await;
            }
            let is_free = process.machine().state.until(|state| state.paused == 0 && state.hung == 0);
            if (is_urgent || keeps_wal) && process.machine().state.peek().hung > 0 {
                unless(is_free, process.watch_hang(is_urgent)).await;
            } else {
                is_free.await;
            }
            if process.is_alive() {
                observer::attribute_to(Some(process.index));
                let finished = process.jobs.finish(number);
                if !is_urgent && process.world.plan.digests_all {
                    process.compare_checkpoint();
                }
                sleep_ms(total_ms - before_ms).await;
                done(finished);
            }
        });
    }

    /// Takes as long as a request to the object store does.
    pub async fn wait_for_store(&self) {
        let dice = &self.machine().dice;
        sleep_ms(dice.roll(..=dice.pick(&[0, 5, 5, self.world.beats(1) / 2]))).await;
        self.machine().state.until(|state| state.troubles.hung == 0).await;
    }

    /// Checks that the node stops saying that it is ready, while a job of its WAL hangs and a write waits. It never returns.
    async fn watch_hang(&self, is_write: bool) {
        let (world, machine, mut hung_ms) = (&self.world, self.machine(), 0);
        loop {
            sleep_ms(world.beats(1)).await;
            let is_running = machine.state.peek().paused == 0 && self.is_alive();
            let waits = is_running && (is_write || self.leads_past_its_wal());
            hung_ms = if waits { hung_ms + world.beats(1) } else { 0 };
            let is_ready =
                machine.state.peek().status.as_ref().is_some_and(|status| status.health == Health::Ready);
            // The slowest clock runs at 0.4.
            if is_ready && hung_ms > 3 * world.plan.timing.stall_ms + world.beats(2) {
                let why =
                    format!("{} is ready, though a write of its WAL has hung for {hung_ms} ms", machine.name);
                world.check("health", Err(why));
            }
        }
    }

    /// Whether it leads, and has committed an entry that its own disk lacks.
    fn leads_past_its_wal(&self) -> bool {
        let kept = Kept::read(&Files::new(Arc::new(Durable(self.machine().disk.clone()))));
        let state = self.machine().state.peek();
        let status = state.status.as_ref().filter(|status| status.leader == Some(status.id));
        status.zip(kept.ok().filter(|_| state.harmed.is_empty())).is_some_and(|(status, kept)| {
            kept.entries.iter().map(|entry| entry.index).fold(kept.checkpointed, Ord::max) < status.committed
        })
    }

    /// Takes the node's newest view, and holds it against those of the other nodes.
    pub fn publish(&self, view: View) {
        let (world, name, applied) = (&self.world, &self.machine().name, view.applied());
        let before = self.view.update(|newest| newest.replace(view.clone())).map(|old| old.applied().index);
        if before > Some(applied.index) {
            return world
                .check("agreement", Err(format!("the view of {name} went back to {}", applied.index)));
        }
        let agreed = world.agreement.lock().applied(name, applied);
        world.check("agreement", agreed);
        if before == Some(applied.index) {
            return;
        }
        promises::applied(world, self.machine(), applied);
        let has_replayed = {
            let mut left = self.replayed_views.lock();
            left.checked_sub(1).map(|less| *left = less).is_some()
        };
        let is_known = world.agreement.lock().has_digest(applied.index);
        let is_wanted =
            world.agreement.lock().wants_digest(applied.index, world.plan.digests_all, has_replayed);
        if is_wanted
            && self.compare(&view)
            && is_known
            && has_replayed
            && applied.index.0 > u64::from(REPLAYED_VIEWS)
        {
            world.passed(None, "replay_compared", "");
        }
    }

    /// Holds all of `view` against the other nodes' state at its index. False if the disk could not be read.
    pub fn compare(&self, view: &View) -> bool {
        let digest = self
            .world
            .readable(view.clone())
            .digest()
            .inspect_err(|fault| self.machine().read_failed(&self.world, fault));
        let Ok(digest) = digest else { return false };
        let agreed = self.world.agreement.lock().digest(&self.machine().name, view.applied().index, digest);
        self.world.check("agreement", agreed);
        true
    }

    /// Holds the checkpoint that a power cut would leave against the state at its index. A merge or a purge that
    /// drops too much shows in no view of the running node, which is further on.
    fn compare_checkpoint(&self) {
        let (machine, files) = (self.machine(), Files::new(Arc::new(Durable(self.machine().disk.clone()))));
        let manifest = files.read_all("manifest").unwrap_or_default();
        let is_known = std::mem::replace(&mut *self.manifest.lock(), manifest.clone()) == manifest;
        if is_known || !machine.state.peek().harmed.is_empty() {
            return;
        }
        // A store's directory reads as a backup of format 1.
        let views = History::read(Arc::new(files))
            .and_then(|history| history.backups().map(|backup| history.view(backup)).collect());
        let views: Vec<_> =
            views.inspect_err(|fault| machine.read_failed(&self.world, fault)).unwrap_or_default();
        if views.iter().any(|view| self.compare(view)) {
            self.world.passed(None, "checkpoint_compared", "");
        }
    }

    pub fn newest_view(&self) -> Option<View> {
        self.view.peek().clone()
    }

    /// The newest view once it has reached `index`, unless the process dies first.
    pub async fn view_from(&self, index: RaftIndex) -> Option<View> {
        let reached = self.view.until(|view| view.as_ref().is_some_and(|view| view.applied().index >= index));
        unless(self.death(), reached).await?;
        self.newest_view()
    }
}
