//! Runs the core's [`Buses`] on tokio. They have no task of their own: each caller, handler and link works on them
//! under a lock, and wakes those that it has given something to do.
//!
//! They are asleep until this node or a peer has a client that uses them, so other clusters pay nothing for them.

mod links;

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures::Stream;
use parking_lot::Mutex;
use quorlog_core::buses::{
    Answer, Bus, Buses, CallId, Delivery, Kind, Party, Request, StreamId, TICK_MS, Trouble,
};
use quorlog_core::model::Uptime;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

pub(crate) use links::routes;

use crate::server::driver::Handle;
use links::Dialers;

/// The buses of this node. Clones are cheap.
#[derive(Clone)]
pub struct SharedBuses(Arc<Shared>);

struct Shared {
    node: Handle,
    state: Mutex<(Buses, BTreeMap<Party, Waker>)>,
    in_use: CancellationToken,
}

impl SharedBuses {
    pub(crate) fn new(node: Handle) -> Self {
        let state = Mutex::new((Buses::new(&node.config().name, node.limits()), BTreeMap::new()));
        Self(Arc::new(Shared { node, state, in_use: CancellationToken::new() }))
    }

    /// Keeps their time, and their links to the other members.
    pub(crate) async fn run(self) {
        self.0.in_use.cancelled().await;
        let mut dialers = Dialers::default();
        loop {
            dialers.follow_members(&self);
            if self.0.node.check_not_dismissing().is_err() {
                self.change(Buses::dismiss);
            }
            self.change(Buses::tick);
            sleep(Duration::from_millis(TICK_MS)).await;
        }
    }

    pub(crate) fn look<T>(&self, look: impl FnOnce(&Buses) -> T) -> T {
        look(&self.0.state.lock().0)
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Buses, Uptime) -> T) -> T {
        self.change_with_wakers(|buses, now, _| change(buses, now))
    }

    fn change_with_wakers<T>(
        &self,
        change: impl FnOnce(&mut Buses, Uptime, &mut BTreeMap<Party, Waker>) -> T,
    ) -> T {
        let now = self.0.node.host().uptime();
        let mut state = self.0.state.lock();
        let (buses, wakers) = &mut *state;
        let result = change(buses, now, wakers);
        let woken = Vec::from_iter(buses.take_woken().filter_map(|party| wakers.remove(&party)));
        drop(state);
        woken.into_iter().for_each(Waker::wake);
        result
    }

    fn poll<T>(
        &self,
        party: Party,
        context: &Context<'_>,
        poll: impl FnOnce(&mut Buses, Uptime) -> Poll<T>,
    ) -> Poll<T> {
        self.change_with_wakers(|buses, now, wakers| {
            let polled = poll(buses, now);
            if polled.is_pending() {
                wakers.insert(party, context.waker().clone());
            }
            polled
        })
    }

    fn wake_up(&self) {
        if !self.0.in_use.is_cancelled() {
            self.0.in_use.cancel();
        }
    }

    pub(crate) fn call(&self, request: Request) -> OpenCall {
        self.wake_up();
        let timed = (request.kind != Kind::Subscription).then(|| (request.kind.bus(), Instant::now()));
        OpenCall { id: self.change(|buses, now| buses.open_call(now, request)), buses: self.clone(), timed }
    }

    pub(crate) fn stream(&self, log: &str, bus: Bus) -> OpenStream {
        self.wake_up();
        OpenStream { id: self.change(|buses, _| buses.open_stream(log, bus)), buses: self.clone() }
    }
}

/// The answers to a call. Dropping it cancels the call.
pub struct OpenCall {
    buses: SharedBuses,
    id: CallId,
    /// Until its first answer has been counted.
    timed: Option<(Bus, Instant)>,
}

impl OpenCall {
    /// See [`Buses::permit_updates`].
    pub fn permit_updates(&self, count: u64) {
        self.buses.change(|buses, _| buses.permit_updates(self.id, count));
    }

    fn count(&mut self, trouble: Option<Trouble>) {
        let Some((bus, started)) = self.timed.take() else { return };
        let meters = self.buses.0.node.meters();
        let requests = if bus == Bus::Commands { &meters.commands } else { &meters.queries };
        match trouble {
            None => requests.ok.inc(),
            Some(trouble) if trouble.rules_out_delivery() => requests.refused.inc(),
            Some(_) => requests.unknown.inc(),
        };
        requests.latency.observe(started.elapsed().as_secs_f64());
    }
}

impl Stream for OpenCall {
    type Item = Answer;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Answer>> {
        let id = self.id;
        let answer = ready!(self.buses.poll(Party::Call(id), context, |buses, now| buses.poll_call(now, id)));
        self.count(answer.as_ref().and_then(|answer| answer.as_ref().err().copied()));
        Poll::Ready(answer)
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        // A caller that gives up has timed out by its own clock.
        self.count(Some(Trouble::TimedOut));
        self.buses.change_with_wakers(|buses, now, wakers| {
            wakers.remove(&Party::Call(self.id));
            buses.close_call(now, self.id);
        });
    }
}

/// A handler. Dropping it ends its subscriptions.
pub struct OpenStream {
    buses: SharedBuses,
    id: StreamId,
}

impl OpenStream {
    /// Tells the buses what the handler has said.
    pub fn tell<T>(&self, tell: impl FnOnce(&mut Buses, Uptime, StreamId) -> T) -> T {
        self.buses.change(|buses, now| tell(buses, now, self.id))
    }

    /// What to send to the handler, until the stream is closed.
    pub fn deliveries(&self) -> impl Stream<Item = Delivery> + use<> {
        let (buses, id) = (self.buses.clone(), self.id);
        futures::stream::poll_fn(move |context| {
            buses.poll(Party::Stream(id), context, |buses, now| buses.poll_stream(now, id))
        })
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.tell(Buses::close_stream);
    }
}
