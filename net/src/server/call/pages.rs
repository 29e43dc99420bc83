//! Scans and subscriptions as streams of pages, for every door.
//!
//! Reading runs at most two pages ahead, and each page has room from the account (`reading`). The first
//! page of a read, and each page of a subscription that has caught up, is small and is read in place:
//! most reads end there, and a hand-off to another thread would cost more than they do. A reader with
//! more to come moves to large pages, off the runtime's threads.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::future::ready;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::model::{LogUid, Position, StoredEvent, StoredRef};
use quorlog_core::read::{Blocks, Budget, Collector, Scan, Subscription};
use tokio::sync::mpsc;

use tokio_stream::wrappers::ReceiverStream;

use super::Local;
use super::reading::{Effort, Lent, Reader, sending};
use crate::server::account::{HEAVY_BYTES, detached, event_bytes};
use crate::server::driver::{Handle, Watcher};
use crate::wire::FIRST_PAGE_EVENTS;
use crate::wire::packed::Packed;

/// The first page of a read.
pub const SMALL: Budget = Budget { events: FIRST_PAGE_EVENTS, bytes: 64 << 10 };

const PAGES_AHEAD: usize = 2;

/// How often a stalled scan moves to a newer view.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// How many of those a stalled scan may hold up a purge for.
const MOST_STALLS: u32 = 10;

/// A stream that ends at its first failure.
pub type Pages<T> = BoxStream<'static, Result<T, Failure>>;

/// A subscription's next events.
pub struct Followed<Events = Vec<StoredEvent>> {
    /// The matches. There may be none, when only `next` has moved.
    pub events: Events,
    /// Every match below this is in this page or an earlier one.
    pub next: Position,
    /// The log; `None` for the default log before its first write.
    pub log: Option<LogUid>,
}

impl Collector for Packed {
    fn with_room(budget: Budget) -> Self {
        Self::with_capacity(budget.events, budget.bytes)
    }

    fn add(&mut self, stored: &StoredRef) {
        self.push(stored);
    }

    fn count(&self) -> usize {
        self.count()
    }
}

/// A page whose memory can be told.
pub trait Page: Collector + Send + 'static {
    /// Only a page of one event is larger than this. Stock clients take messages of up to 4 MiB.
    const LARGE: Budget = Budget { events: 1024, bytes: 256 << 10 };

    fn memory_bytes(&self) -> usize;

    /// Hears where the scan that has filled it has got to.
    fn mark(&mut self, _: &Scan) {}

    /// Whether it is worth sending.
    fn is_news(&self) -> bool {
        self.count() > 0
    }
}

/// A page that says how far a filter has got. It is sent even if no event has passed, so that a client can tell a
/// long search from a silent node.
pub struct Marked<T> {
    pub events: T,
    /// See [`Scan::next`]. `None` for a scan with no filter.
    pub next: Option<Position>,
}

impl<T: Collector> Collector for Marked<T> {
    fn with_room(budget: Budget) -> Self {
        Self { events: T::with_room(budget), next: None }
    }

    fn add(&mut self, stored: &StoredRef) {
        self.events.add(stored);
    }

    fn count(&self) -> usize {
        self.events.count()
    }

    fn blocks(&mut self) -> Option<&mut Blocks> {
        self.events.blocks()
    }
}

impl<T: Page> Page for Marked<T> {
    const LARGE: Budget = T::LARGE;

    fn memory_bytes(&self) -> usize {
        self.events.memory_bytes()
    }

    fn mark(&mut self, scan: &Scan) {
        self.next = scan.next().filter(|_| scan.is_filtered());
    }

    fn is_news(&self) -> bool {
        self.next.is_some() || self.events.is_news()
    }
}

/// A filter may take long over one event, so it never runs in place.
fn least_effort(is_filtered: bool) -> Effort {
    if is_filtered { Effort::Long } else { Effort::Short }
}

impl Page for Packed {
    fn memory_bytes(&self) -> usize {
        self.size_bytes() + self.count() * size_of::<Bytes>()
    }
}

impl Page for Blocks {
    /// They take no more memory than their records do, and so little work that handing them on is much of it.
    const LARGE: Budget = Budget { events: 2048, bytes: 512 << 10 };

    fn memory_bytes(&self) -> usize {
        self.size_bytes()
    }
}

impl Page for Vec<StoredEvent> {
    fn memory_bytes(&self) -> usize {
        self.iter().map(|stored| event_bytes(&stored.event)).sum()
    }
}

/// All that `scan` finds. There is at least one page, and only the first can be empty.
pub fn scan(local: Local, scan: Scan) -> Pages<Vec<StoredEvent>> {
    scan_into(local, scan)
}

/// As [`scan`], into any collector.
pub fn scan_into<T: Page>(local: Local, scan: Scan) -> Pages<T> {
    let (reader, small) = (local.reader(), local.host().budget(SMALL));
    let pages = async move {
        let effort = least_effort(scan.is_filtered());
        let first = async move { (reader.attempt_whole(scan, None, effort, read_page(small)).await, reader) };
        let ((scan, first), reader) = detached(first).await;
        let (first, wanted_bytes) = match first {
            Ok(Lent(Err(failure), _)) => return stream::iter(Some(Err(failure))).left_stream(),
            Ok(Lent(Ok(page), room)) => (Some(Ok(Lent(page, room))), None),
            Err(bytes) => (None, Some(bytes)),
        };
        if scan.is_done() && first.is_some() {
            return stream::iter(first).left_stream();
        }
        let (pages, rest) = mpsc::channel(PAGES_AHEAD);
        let mut ahead = ReadAhead { reader, scan, pages, is_first: first.is_none() };
        let is_heavy = first
            .as_ref()
            .is_some_and(|first| matches!(first, Ok(Lent(_, room)) if room.bytes() > HEAVY_BYTES));
        tokio::spawn(async move {
            if !is_heavy || ahead.wait_until_sent().await.is_some() {
                ahead.run(wanted_bytes).await;
            }
        });
        // The task says when it is done, so that a runtime that stops cannot pass for the end of the scan.
        let why = "this node is stopping, or has purged the files of a read that stood still; go on with another read";
        let stopped = Err(Reason::Unavailable.refusal(why).into());
        let rest = ReceiverStream::new(rest).chain(stream::iter([Ahead::Page(stopped)]));
        let rest = rest.take_while(|next| ready(!matches!(next, Ahead::End))).filter_map(|next| {
            ready(match next {
                Ahead::Page(page) => Some(page),
                Ahead::Gap | Ahead::End => None,
            })
        });
        stream::iter(first).chain(rest).right_stream()
    };
    sending(pages.flatten_stream())
}

fn read_page<T: Page>(budget: Budget) -> impl FnOnce(&mut Scan) -> (Result<T, Failure>, usize) + Clone {
    move |scan| {
        let mut page = scan.collect_page::<T>(budget).map_err(Failure::from);
        page.iter_mut().for_each(|page| page.mark(scan));
        measured(page)
    }
}

fn measured<T: Page>(page: Result<T, Failure>) -> (Result<T, Failure>, usize) {
    let bytes = page.as_ref().map_or(0, T::memory_bytes);
    (page, bytes)
}

enum Ahead<T> {
    Page(Result<Lent<T>, Failure>),
    /// The door takes this only once it has sent the pages before it.
    Gap,
    End,
}

/// Keeps ahead of a scan's door. Its methods give `None` once the door has gone.
struct ReadAhead<T> {
    reader: Reader,
    scan: Scan,
    pages: mpsc::Sender<Ahead<T>>,
    is_first: bool,
}

impl<T: Page> ReadAhead<T> {
    /// `wanted_bytes` is the size of the first page, if there was no room for it.
    async fn run(mut self, mut wanted_bytes: Option<usize>) -> Option<()> {
        let mut budget = self.reader.handle.host().budget(SMALL);
        while self.is_first || !self.scan.is_done() {
            let slot = self.wait(self.pages.clone().reserve_owned()).await?.ok()?;
            let mut room = None;
            match wanted_bytes.take() {
                Some(bytes) => room = Some(self.wait(self.reader.room(bytes)).await?),
                None => budget = self.reader.budget(SMALL, T::LARGE),
            }
            let page;
            (self.scan, page) =
                self.reader.attempt_whole(self.scan, room, Effort::Long, read_page::<T>(budget)).await;
            match page {
                Err(bytes) => wanted_bytes = Some(bytes),
                Ok(Lent(Err(failure), _)) => {
                    slot.send(Ahead::Page(Err(failure)));
                    break;
                }
                Ok(Lent(Ok(page), room)) => {
                    let is_heavy = room.bytes() > HEAVY_BYTES;
                    if std::mem::take(&mut self.is_first) || page.is_news() {
                        slot.send(Ahead::Page(Ok(Lent(page, room))));
                    }
                    if is_heavy && !self.scan.is_done() {
                        self.wait_until_sent().await?;
                    }
                }
            }
        }
        drop(self.scan);
        self.pages.send(Ahead::End).await.ok()
    }

    /// Nothing is read ahead of a page of megabytes.
    async fn wait_until_sent(&mut self) -> Option<()> {
        let pages = self.pages.clone();
        let sent = async move {
            pages.send(Ahead::Gap).await.ok()?;
            pages.reserve_many(PAGES_AHEAD).await.map(drop).ok()
        };
        self.wait(sent).await?
    }

    /// Waits for `event`, and meanwhile moves to newer views. One that cannot, and so keeps erased bytes on the disk for
    /// long, gives up.
    async fn wait<O>(&mut self, event: impl Future<Output = O>) -> Option<O> {
        let (mut event, mut stalls) = (pin!(event), 0);
        loop {
            if let Ok(view) = self.reader.handle.latest() {
                let is_in_the_way = self.scan.holds_up_purge(&view);
                stalls += u32::from(!self.scan.refresh(view) && is_in_the_way);
            }
            if stalls > MOST_STALLS {
                return None;
            }
            tokio::select! {
                biased;
                () = self.pages.closed() => return None,
                output = &mut event => return Some(output),
                () = tokio::time::sleep(REFRESH_INTERVAL) => {}
            }
        }
    }
}

/// All that `subscription` finds, until the node dismisses its streams. The first page comes at once.
pub(super) fn follow<T: Page>(reader: Reader, subscription: Subscription) -> Pages<Followed<T>> {
    let (handle, watcher) = (reader.handle.clone(), reader.handle.watch(subscription.signals()));
    let follower = Follower { handle, reader, subscription, watcher, pace: Pace::Look, told: None };
    sending(stream::try_unfold(follower, async |mut follower| {
        loop {
            match follower.advance().await? {
                (Some(page), follower) => return Ok(Some((page, follower))),
                (None, unmoved) => follower = unmoved,
            }
        }
    }))
}

struct Follower {
    handle: Handle,
    reader: Reader,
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
    async fn advance<T: Page>(mut self) -> Result<(Option<Lent<Followed<T>>>, Self), Failure> {
        if self.pace == Pace::Wait {
            tokio::select! {
                biased;
                () = self.watcher.raised() => {}
                refusal = self.handle.dismissal() => return Err(refusal.into()),
                // This moves its position past the events that it does not want.
                () = tokio::time::sleep(self.handle.host().idle_interval()) => {}
            }
        }
        self.handle.check_not_dismissing()?;
        let (effort, budget) = match self.pace {
            Pace::CatchUp => (Effort::Long, self.reader.budget(SMALL, T::LARGE)),
            Pace::Look | Pace::Wait => {
                (least_effort(self.subscription.is_filtered()), self.handle.host().budget(SMALL))
            }
        };
        let (handle, watched_log) = (self.handle.clone(), self.subscription.log());
        // It takes the view only as it reads, so that it keeps none while it waits for room.
        let read = move |subscription: &mut Subscription| {
            measured(
                handle
                    .latest()
                    .map_err(Failure::from)
                    .and_then(|view| subscription.collect_page::<T>(&view, budget)),
            )
        };
        let (events, room);
        (self.subscription, Lent(events, room)) = self.reader.read(self.subscription, effort, read).await;
        let (events, next, log) = (events?, self.subscription.next(), self.subscription.log());

        self.pace = if self.subscription.is_caught_up() { Pace::Wait } else { Pace::CatchUp };
        if log != watched_log {
            // The new watcher has missed whatever came after the view.
            (self.watcher, self.pace) = (self.handle.watch(self.subscription.signals()), Pace::Look);
        }
        let is_news = self.told.replace((next, log)) != Some((next, log));
        Ok((is_news.then_some(Lent(Followed { events, next, log }, room)), self))
    }
}
