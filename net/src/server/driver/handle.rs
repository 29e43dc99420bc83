//! What the rest of the server can ask of the node, from any task.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use quorlog_core::backup::Checkpoint;
use quorlog_core::failure::{Failure, Reason, Refusal};
use quorlog_core::fault::Fault;
use quorlog_core::limits::Limits;
use quorlog_core::model::Uptime;
use quorlog_core::node::{Changes, Config, Health, Message, Order, Status};
use quorlog_core::objects::Download;
use quorlog_core::read::View;
use quorlog_core::{Guarded, Outcome, Signal, tokens};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::downloads::{AtHand, Downloads};
use super::readers::Readers;
use crate::server::account::{Account, Owner, Room, Share, detached};

use super::watchers::{Watcher, Watchers};
use super::{Mail, Meters, unavailable};
use crate::server::host::Host;
use crate::server::peer::Inbox;

/// What a message may hold beside its events: names, a condition.
const MESSAGE_SLACK_BYTES: usize = 1 << 20;

/// How long a request that is still arriving waits for room. Two of them may be waiting for each other.
const ARRIVAL_WAIT: Duration = Duration::from_secs(5);

/// A waiting request that is larger than this gives up when connections hold too much.
const SHED_BYTES: usize = 64 << 10;

/// A way to the node. Clones are cheap, and outlive it: their requests are then refused.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

struct Shared {
    config: Config,
    host: Arc<dyn Host>,
    inbox: mpsc::UnboundedSender<Mail>,
    readers: Readers,
    downloads: Downloads,
    view: Mutex<Option<View>>,
    /// Whether `view` has tokens. Every call asks, so it is worked out only when that may have changed.
    has_tokens: AtomicBool,
    /// Whether `view` has all that was committed before the node started.
    has_caught_up: AtomicBool,
    watchers: Arc<Watchers>,
    meters: Meters,
    readiness: watch::Sender<Readiness>,
    numbers: AtomicU64,
}

#[derive(PartialEq)]
struct Readiness {
    health: Health,
    /// Whether endless streams should move to another node.
    dismissing: bool,
}

/// The end of a write that has its place in the node's order. Dropping it withdraws nothing.
pub struct Answer(oneshot::Receiver<Result<Outcome, Failure>>);

impl Answer {
    /// The answer to a write that never reached the node.
    pub fn failed(failure: impl Into<Failure>) -> Self {
        let (reply, answer) = oneshot::channel();
        drop(reply.send(Err(failure.into())));
        Self(answer)
    }
}

impl Future for Answer {
    type Output = Result<Outcome, Failure>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let stopped = |_| Err(Failure::Unknown("the node stopped before it had an answer".into()));
        self.0.poll_unpin(context).map(|answer| answer.unwrap_or_else(stopped))
    }
}

impl Handle {
    pub(super) fn new(
        config: Config,
        host: Arc<dyn Host>,
        health: Health,
    ) -> (Self, mpsc::UnboundedReceiver<Mail>) {
        let (inbox, mail) = mpsc::unbounded_channel();
        let shared = Shared {
            readers: Readers::new(host.clone()),
            downloads: Downloads::new(host.clone(), config.objects.clone()),
            view: Mutex::new(None),
            has_tokens: AtomicBool::new(false),
            has_caught_up: AtomicBool::new(false),
            watchers: Arc::default(),
            meters: Meters::new(Arc::new(Account::new(&config.limits, host.descriptors()))),
            numbers: AtomicU64::new(0),
            readiness: watch::Sender::new(Readiness { health, dismissing: false }),
            config,
            host,
            inbox,
        };
        (Self(Arc::new(shared)), mail)
    }

    /// The node's settings.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// The node's limits.
    pub fn limits(&self) -> &Limits {
        &self.0.config.limits
    }

    /// The largest message that a door takes.
    pub fn message_bytes(&self) -> usize {
        message_bytes(self.limits())
    }

    /// What the node has done since it started.
    pub fn meters(&self) -> &Meters {
        &self.0.meters
    }

    /// The memory that callers may use.
    pub(crate) fn account(&self) -> &Arc<Account> {
        &self.0.meters.account
    }

    /// The machine, for its clocks.
    pub fn host(&self) -> &Arc<dyn Host> {
        &self.0.host
    }

    /// A number that this node has not given out since it started.
    pub(crate) fn fresh_number(&self) -> u64 {
        self.0.numbers.fetch_add(1, Ordering::Relaxed)
    }

    /// Makes a change.
    pub async fn write(&self, command: impl Into<Guarded>, deadline: Uptime) -> Result<Outcome, Failure> {
        self.submit(command.into(), deadline).await.await
    }

    /// Waits for room, and gives `command` its place after every write submitted so far.
    pub async fn submit(&self, command: Guarded, deadline: Uptime) -> Answer {
        let wait = Duration::from_millis(deadline.ms_since(self.0.host.uptime()));
        match timeout(wait, self.account().writing.take(None, command.command.size_bytes())).await {
            Ok(room) => self.ask(|reply| Mail::Write { command: Box::new(command), deadline, reply, room }),
            Err(_) => Answer::failed(self.no_room()),
        }
    }

    /// As [`Handle::submit`] if there is room now. Otherwise it gives the command back.
    pub fn try_submit(&self, command: Guarded, deadline: Uptime) -> Result<Answer, Box<Guarded>> {
        let command = Box::new(command);
        match self.account().writing.try_take(None, command.command.size_bytes()) {
            Some(room) => Ok(self.ask(|reply| Mail::Write { command, deadline, reply, room })),
            None => Err(command),
        }
    }

    /// Carries out an operator's order.
    pub async fn order(&self, order: Order, deadline: Uptime) -> Result<(), Failure> {
        self.ask(|reply| Mail::Order { order, deadline, reply }).await.map(drop)
    }

    fn ask(&self, mail: impl FnOnce(super::Reply<Outcome>) -> Mail) -> Answer {
        let (reply, answer) = oneshot::channel();
        match self.0.inbox.send(mail(reply)) {
            Ok(()) => Answer(answer),
            Err(_) => Answer::failed(unavailable(&Health::Stopping)),
        }
    }

    /// A view with every write that has been acknowledged so far, by any node.
    pub async fn read(&self, deadline: Uptime) -> Result<View, Failure> {
        let (reply, view) = oneshot::channel();
        self.post(Mail::Read { deadline, reply });
        view.await.map_err(|_| unavailable(&Health::Stopping))?
    }

    /// The newest view on this node, at once. It may be behind other nodes.
    pub fn latest(&self) -> Result<View, Refusal> {
        self.0.view.lock().clone().ok_or_else(|| unavailable(&self.health()))
    }

    /// Whether the node lets every caller in, as far as it knows: it has no root token, and has seen no other.
    pub fn is_open(&self) -> bool {
        self.config().root_token.is_none() && !self.0.has_tokens.load(Ordering::Acquire)
    }

    /// Whether [`Handle::latest`] has all that was committed before the node started.
    pub fn has_caught_up(&self) -> bool {
        self.0.has_caught_up.load(Ordering::Acquire)
    }

    /// Waits until [`Handle::has_caught_up`], unless the node would refuse a write anyway.
    pub async fn catch_up(&self, deadline: Uptime) -> Result<(), Failure> {
        if let health @ Health::Stopping = self.health() {
            return Err(health.refusal().into());
        }
        self.read(deadline).await?;
        self.0.has_caught_up.store(true, Ordering::Release);
        Ok(())
    }

    /// Hears of every change after this call that raises one of `signals`. Look at the latest view next.
    pub fn watch(&self, signals: Vec<Signal>) -> Watcher {
        self.0.watchers.watch(signals)
    }

    /// Runs a long read of a view away from the runtime's threads.
    pub async fn blocking<T: Send + 'static>(&self, read: impl FnOnce() -> T + Send + 'static) -> T {
        let handle = self.clone();
        detached(async move { handle.0.readers.long(read).await }).await
    }

    /// Brings what a read lacks from the object store.
    pub(crate) fn download(&self, downloads: Vec<Download>) -> BoxFuture<'static, Result<AtHand, Fault>> {
        self.0.downloads.clone().make(downloads).boxed()
    }

    /// Waits for a turn to read a page for which there may be no room.
    pub(crate) async fn trial(&self) -> OwnedSemaphorePermit {
        self.0.readers.trial().await
    }

    /// Runs a short read of a view in place, unless such reads have lately waited for the disk.
    pub async fn briefly<T: Send + 'static>(&self, read: impl FnOnce() -> T + Send + 'static) -> T {
        self.0.readers.short(read).await
    }

    /// Runs short reads that have arrived together, and gives their results in order.
    pub async fn together<T: Send + 'static>(
        &self,
        reads: Vec<impl FnOnce() -> T + Send + 'static>,
    ) -> Vec<T> {
        self.0.readers.several(reads).await
    }

    /// Room for `bytes` of a request that is still arriving.
    pub(crate) async fn reserve(
        &self,
        share: &Arc<Share>,
        owner: &Owner,
        bytes: usize,
    ) -> Result<Room, Refusal> {
        tokio::select! {
            biased;
            room = share.take(Some(owner), bytes) => Ok(room),
            () = self.account().clients.shedding.notified(), if bytes > SHED_BYTES => Err(self.no_room()),
            () = async { sleep(ARRIVAL_WAIT).await } => Err(self.no_room()),
        }
    }

    fn no_room(&self) -> Refusal {
        Reason::Unavailable.refusal(format!(
            "this node has no room for the request: the limit max-in-flight-bytes is {}; try again later",
            self.limits().in_flight_bytes
        ))
    }

    /// What the node knows of itself and its cluster.
    pub async fn status(&self) -> Result<Status, Refusal> {
        let (reply, status) = oneshot::channel();
        self.post(Mail::Status(reply));
        status.await.map_err(|_| unavailable(&Health::Stopping))
    }

    /// The node's latest durable checkpoint, if it is in service.
    pub async fn checkpoint(&self) -> Option<Checkpoint> {
        let (reply, checkpoint) = oneshot::channel();
        self.post(Mail::Checkpoint(reply));
        checkpoint.await.ok()?
    }

    /// Whether the node can serve, as of its last tick.
    pub fn health(&self) -> Health {
        self.0.readiness.borrow().health.clone()
    }

    /// Waits until the node's health is `wanted`.
    pub async fn until_health(&self, wanted: impl Fn(&Health) -> bool) -> Health {
        self.until(|readiness| wanted(&readiness.health)).await
    }

    /// Waits until endless streams must end, because the node is stopping or has long been cut off.
    pub async fn dismissal(&self) -> Refusal {
        unavailable(&self.until(|readiness| readiness.dismissing).await)
    }

    /// Refuses if [`Handle::dismissal`] would not wait.
    pub fn check_not_dismissing(&self) -> Result<(), Refusal> {
        let readiness = self.0.readiness.borrow();
        if readiness.dismissing { Err(unavailable(&readiness.health)) } else { Ok(()) }
    }

    async fn until(&self, wanted: impl FnMut(&Readiness) -> bool) -> Health {
        let mut readiness = self.0.readiness.subscribe();
        readiness.wait_for(wanted).await.expect("this handle keeps the sender").health.clone()
    }

    /// Says that the node is stopping. It goes on serving whoever calls it.
    pub(crate) fn stop_being_ready(&self) {
        self.0.readiness.send_modify(|readiness| readiness.health = Health::Stopping);
    }

    /// Ends the node's streams for good. It still takes writes.
    pub(crate) fn dismiss(&self) {
        self.publish_health(Health::Stopping, true);
    }

    /// Tells the node that the process is about to stop.
    pub(crate) fn drain(&self) {
        self.post(Mail::Drain);
    }

    pub(crate) fn has_unanswered_writes(&self) -> bool {
        self.account().writing.lent_bytes() > 0
    }

    /// Mail for a node that has stopped is dropped, and any reply with it.
    pub(super) fn post(&self, mail: Mail) {
        drop(self.0.inbox.send(mail));
    }

    pub(super) fn publish_view(&self, view: View, changes: &Changes) {
        let is_as_before = matches!(changes, Changes::Only(signals) if !signals.contains(&tokens::changed()));
        if !is_as_before {
            // Rows that cannot be read may be tokens.
            self.0.has_tokens.store(tokens::exist(&view).unwrap_or(true), Ordering::Release);
        }
        // The old view may be the last holder of much memory, so it is dropped outside the lock.
        let _old = self.0.view.lock().replace(view);
        self.0.watchers.wake(changes);
    }

    pub(super) fn publish_health(&self, health: Health, dismissing: bool) {
        // A node is ready once it has applied a write of its own.
        self.0.has_caught_up.fetch_or(health == Health::Ready, Ordering::Release);
        let new = Readiness { dismissing: dismissing || health == Health::Stopping, health };
        self.0.readiness.send_if_modified(|old| {
            if *old == new || old.health == Health::Stopping && new.health != Health::Stopping {
                return false;
            }
            if old.health != new.health {
                tracing::info!(health = %new.health, "the node's health has changed");
            }
            *old = new;
            true
        });
    }
}

impl Inbox for Handle {
    fn disconnected(&self, address: Arc<str>) {
        self.post(Mail::Disconnected(address));
    }

    fn deliver(&self, message: Message, room: Room) {
        self.post(Mail::Message(Box::new(message), room));
    }
}

fn message_bytes(limits: &Limits) -> usize {
    limits.append_bytes + MESSAGE_SLACK_BYTES
}
