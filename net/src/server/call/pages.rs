//! Scans and subscriptions as streams of pages, for every door.
//!
//! Reading runs at most two pages ahead, so a stalled reader holds no backlog. The first
//! page of a read, and each page of a subscription that has caught up, is small and is read in place:
//! most reads end there, and a hand-off to another thread would cost more than they do. A reader with
//! more to come moves to large pages, off the runtime's threads.

use std::time::Duration;

use futures::future::ready;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::model::{LogUid, Position, StoredEvent};
use quorlog_core::read::{Budget, Collector, Scan, Subscription};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;

use super::Local;
use crate::server::driver::{Handle, Watcher};
use crate::wire::FIRST_PAGE_EVENTS;
use crate::wire::packed::Packed;

/// The first page of a read.
pub const SMALL: Budget = Budget { events: FIRST_PAGE_EVENTS, bytes: 64 << 10 };
/// Only a page of one event is larger than this. Stock clients take messages of up to 4 MiB.
const LARGE: Budget = Budget { events: 1024, bytes: 256 << 10 };

const PAGES_AHEAD: usize = 2;

/// How often a stalled scan moves to a newer view, and a subscription that nothing wakes moves its position
/// past the events it does not want.
const IDLE_STEP: Duration = Duration::from_secs(1);

/// A stream that ends at its first failure.
pub type Pages<T> = BoxStream<'static, Result<T, Failure>>;

/// A subscription's next events.
pub struct Followed {
    /// The matches. There may be none, when only `next` has moved.
    pub events: Vec<StoredEvent>,
    /// Every match below this is in this page or an earlier one.
    pub next: Position,
    /// The log; `None` for the default log before its first write.
    pub log: Option<LogUid>,
}

impl Collector for Packed {
    fn with_room(budget: Budget) -> Self {
        Self::with_capacity(budget.events, budget.bytes)
    }

    fn add(&mut self, stored: &mut StoredEvent) {
        self.push(stored);
    }

    fn count(&self) -> usize {
        self.count()
    }
}

/// All that `scan` finds. There is at least one page, and only the first can be empty.
pub fn scan(local: Local, scan: Scan) -> Pages<Vec<StoredEvent>> {
    scan_into(local, scan)
}

/// As [`scan`], into any collector.
pub fn scan_into<T: Collector + Send + 'static>(Local(handle): Local, scan: Scan) -> Pages<T> {
    let pages = async move {
        let (first, scan) = handle.briefly(move || read_page(scan, SMALL)).await;
        if first.is_err() || scan.is_done() {
            return stream::iter([first]).left_stream();
        }
        let (pages, rest) = mpsc::channel(PAGES_AHEAD);
        tokio::spawn(read_on(handle, scan, pages));
        // The task says when it is done, so that a runtime that stops cannot pass for the end of the scan.
        let stopped = Err(Reason::Unavailable.refusal("this node is stopping; read from another").into());
        let rest = ReceiverStream::new(rest).chain(stream::iter([Some(stopped)]));
        stream::iter([first]).chain(rest.scan((), |(), page| ready(page))).right_stream()
    };
    pages.flatten_stream().boxed()
}

fn read_page<T: Collector>(mut scan: Scan, budget: Budget) -> (Result<T, Failure>, Scan) {
    (scan.collect_page(budget).map_err(Failure::from), scan)
}

/// Keeps ahead of the reader, and then sends `None`.
async fn read_on<T: Collector + Send + 'static>(
    handle: Handle,
    mut scan: Scan,
    pages: mpsc::Sender<Option<Result<T, Failure>>>,
) {
    let mut failed = false;
    loop {
        if let Ok(view) = handle.latest() {
            // If it cannot move, the view that it has is as good as before.
            scan.refresh(view);
        }
        let slot = match timeout(IDLE_STEP, pages.reserve()).await {
            Ok(Ok(slot)) => slot,
            Ok(Err(_reader_has_gone)) => return,
            Err(_stalled) => continue,
        };
        if failed || scan.is_done() {
            return slot.send(None);
        }
        let page;
        (page, scan) = handle.blocking(move || read_page::<T>(scan, LARGE)).await;
        failed = page.is_err();
        if !page.as_ref().is_ok_and(|page| page.count() == 0) {
            slot.send(Some(page));
        }
    }
}

/// All that `subscription` finds, until the node dismisses its streams. The first page comes at once.
pub(super) fn follow(handle: Handle, subscription: Subscription) -> Pages<Followed> {
    let watcher = handle.watch(subscription.signals());
    let follower = Follower { handle, subscription, watcher, pace: Pace::Look, told: None };
    let pages = stream::try_unfold(follower, async |mut follower| {
        loop {
            match follower.advance().await? {
                (Some(page), follower) => return Ok(Some((page, follower))),
                (None, unmoved) => follower = unmoved,
            }
        }
    });
    pages.boxed()
}

struct Follower {
    handle: Handle,
    subscription: Subscription,
    watcher: Watcher,
    pace: Pace,
    /// The position and the log of the last page.
    told: Option<(Position, Option<LogUid>)>,
}

#[derive(PartialEq)]
enum Pace {
    /// Read a small page now.
    Look,
    /// Read a small page once something has changed.
    Wait,
    /// Read a large page.
    CatchUp,
}

impl Follower {
    /// Reads once, and gives no page if there is nothing new to tell.
    async fn advance(mut self) -> Result<(Option<Followed>, Self), Failure> {
        if self.pace == Pace::Wait {
            tokio::select! {
                biased;
                () = self.watcher.raised() => {}
                refusal = self.handle.dismissal() => return Err(refusal.into()),
                () = tokio::time::sleep(IDLE_STEP) => {}
            }
        }
        self.handle.check_not_dismissing()?;
        let (view, watched_log) = (self.handle.latest()?, self.subscription.log());
        let events;
        if self.pace == Pace::CatchUp {
            let mut subscription = self.subscription;
            let read = move || (subscription.next_page(&view, LARGE), subscription);
            (events, self.subscription) = self.handle.blocking(read).await;
        } else {
            events = self.subscription.next_page(&view, SMALL);
        }
        let (events, next, log) = (events?, self.subscription.next(), self.subscription.log());

        self.pace = if self.subscription.is_caught_up() { Pace::Wait } else { Pace::CatchUp };
        if log != watched_log {
            // The new watcher has missed whatever came after `view`.
            (self.watcher, self.pace) = (self.handle.watch(self.subscription.signals()), Pace::Look);
        }
        let is_news = self.told.replace((next, log)) != Some((next, log));
        Ok((is_news.then_some(Followed { events, next, log }), self))
    }
}
