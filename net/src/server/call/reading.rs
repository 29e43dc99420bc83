//! Reading within the share of memory for responses.
//!
//! How large a page is shows only once it has been read, as a single event may have megabytes. While the share has
//! room for the largest page, that much is reserved and the rest given back. Otherwise the page is read on trial, by
//! a copy of the cursor. A small one then finds room at once, whoever holds the rest of the share. A large one is
//! dropped, and read again when there is room for it: so a reader that waits holds a position and nothing else.

use std::task::{Context, Poll, ready};

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use quorlog_core::failure::{Failure, Refusal};
use quorlog_core::fault::Fault;
use quorlog_core::read::{Budget, View};
use tokio::sync::OwnedSemaphorePermit;

use crate::server::account::{Borrower, FREE_BYTES, HEAVY_BYTES, Heavy, Owner, Room, detached};
use crate::server::driver::Handle;

/// What any page may hold beside one event.
const PAGE_BYTES: usize = 512 << 10;

/// Reads for one call.
#[derive(Clone)]
pub struct Reader {
    pub(super) handle: Handle,
    owner: Option<Owner>,
}

/// Where a read runs.
#[derive(Clone, Copy)]
pub enum Effort {
    /// In place, unless such reads have lately been slow.
    Short,
    /// Off the runtime's threads.
    Long,
}

/// What has been read, with the room that it takes.
pub struct Lent<T>(pub T, pub Room);

/// The right to read a page of any size.
pub enum Turn {
    Reserved(Room),
    OnTrial(#[expect(dead_code, reason = "it is held for its drop")] OwnedSemaphorePermit),
}

impl Reader {
    /// A reader for the call whose code is running.
    pub(super) fn new(handle: Handle) -> Self {
        Self { handle, owner: Borrower::current().map(|borrower| borrower.owner()) }
    }

    /// `large` while half of the share is free. Past that, pages shrink so that more slow readers fit.
    pub fn budget(&self, small: Budget, large: Budget) -> Budget {
        let responses = &self.handle.account().responses;
        self.handle.host().budget(if responses.owned_bytes() > responses.bytes / 2 { small } else { large })
    }

    /// Waits for a turn, which depends on no client.
    pub async fn turn(&self) -> Turn {
        let (responses, most_bytes) =
            (&self.handle.account().responses, self.handle.limits().event_bytes + PAGE_BYTES);
        let may_borrow = !responses.has_had_its_part(self.owner.as_ref(), most_bytes);
        match may_borrow.then(|| responses.try_take(None, most_bytes)).flatten() {
            Some(room) => Turn::Reserved(room),
            None => Turn::OnTrial(self.handle.trial().await),
        }
    }

    /// Room for `bytes` that have been read in `turn`, and must be sent.
    pub fn keep(&self, turn: Turn, bytes: usize) -> Room {
        let reserved = match turn {
            Turn::Reserved(room) => room,
            Turn::OnTrial(_) => Room::default(),
        };
        if bytes <= FREE_BYTES {
            return Room::default();
        }
        self.handle.account().responses.force(self.owner.as_ref(), bytes, reserved)
    }

    /// Waits for room for a page that [`Reader::attempt`] has dropped.
    pub fn room(&self, bytes: usize) -> impl Future<Output = Room> + Send + use<> {
        let (responses, owner) = (self.handle.account().responses.clone(), self.owner.clone());
        async move { responses.take(owner.as_ref(), bytes).await }
    }

    /// Runs `read`, which gives a page and its size. If there is no room for the page, this gives its size, and the
    /// cursor as it was.
    pub async fn attempt<C: Clone + Send + 'static, T: Send + 'static>(
        &self,
        mut cursor: C,
        room: Option<Room>,
        effort: Effort,
        read: impl FnOnce(&mut C) -> (T, usize) + Send + 'static,
    ) -> (C, Result<Lent<T>, usize>) {
        let turn = match room {
            Some(room) => Turn::Reserved(room),
            None => self.turn().await,
        };
        let (before, reader) = (matches!(turn, Turn::OnTrial(_)).then(|| cursor.clone()), self.clone());
        let read = move || {
            let (page, bytes) = read(&mut cursor);
            let Some(before) = before.filter(|_| bytes > FREE_BYTES) else {
                return (cursor, Ok(Lent(page, reader.keep(turn, bytes))));
            };
            match reader.handle.account().responses.try_take(reader.owner.as_ref(), bytes) {
                Some(room) => (cursor, Ok(Lent(page, room))),
                None => (before, Err(bytes)),
            }
        };
        match effort {
            Effort::Short => self.handle.briefly(read).await,
            Effort::Long => self.handle.blocking(read).await,
        }
    }

    /// As [`Reader::attempt`], but downloads what the read lacks, and then runs it again.
    pub async fn attempt_whole<C: Clone + Send + 'static, T: Send + 'static>(
        &self,
        mut cursor: C,
        mut room: Option<Room>,
        effort: Effort,
        read: impl FnOnce(&mut C) -> (Result<T, Failure>, usize) + Clone + Send + 'static,
    ) -> (C, Result<Lent<Result<T, Failure>>, usize>) {
        let mut at_hand = None;
        loop {
            let page;
            (cursor, page) = self.attempt(cursor, room.take(), effort, read.clone()).await;
            drop(at_hand);
            let Ok(Lent(Err(Failure::Fault(Fault::NotDownloaded(downloads))), _)) = page else {
                return (cursor, page);
            };
            at_hand = match self.handle.download(downloads).await {
                Ok(at_hand) => Some(at_hand),
                Err(fault) => return (cursor, Ok(Lent(Err(fault.into()), Room::default()))),
            };
        }
    }

    /// As [`Reader::attempt_whole`], but waits for room.
    pub async fn read<C: Clone + Send + 'static, T: Send + 'static>(
        &self,
        mut cursor: C,
        effort: Effort,
        read: impl FnOnce(&mut C) -> (Result<T, Failure>, usize) + Clone + Send + 'static,
    ) -> (C, Lent<Result<T, Failure>>) {
        let reader = self.clone();
        detached(async move {
            let mut room = None;
            loop {
                let attempt = reader.attempt_whole(cursor, room, effort, read.clone());
                (cursor, room) = match attempt.await {
                    (cursor, Ok(page)) => return (cursor, page),
                    (cursor, Err(bytes)) => (cursor, Some(reader.room(bytes).await)),
                };
            }
        })
        .await
    }

    /// See [`Handle::latest`].
    pub fn latest(&self) -> Result<View, Refusal> {
        self.handle.latest()
    }

    /// Runs a read that needs no cursor, and whose result has `size`.
    pub async fn fetch<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> Result<T, Failure> + Clone + Send + 'static,
        size: fn(&T) -> usize,
    ) -> Result<Lent<T>, Failure> {
        let read = move |_: &mut ()| {
            let result = read();
            let bytes = result.as_ref().map_or(0, size);
            (result, bytes)
        };
        let ((), Lent(result, room)) = self.read((), Effort::Long, read).await;
        result.map(|value| Lent(value, room))
    }
}

/// The room of the page that a door is sending. The door is done with it when it asks for the next.
#[derive(Default)]
pub(super) struct Sending {
    _room: Room,
    heavy: Option<Heavy>,
}

impl Sending {
    pub fn new(room: Room) -> Self {
        Self { heavy: (room.bytes() > HEAVY_BYTES).then(Heavy::ask), _room: room }
    }

    /// Ready once this thread is one on which the page may be converted and encoded.
    pub fn poll_ready(&self, context: &mut Context<'_>) -> Poll<()> {
        self.heavy.as_ref().map_or(Poll::Ready(()), |heavy| heavy.poll_moved(context))
    }
}

/// The pages alone, each keeping its room until the next is asked for.
pub fn sending<T: Send + 'static>(
    pages: impl Stream<Item = Result<Lent<T>, Failure>> + Send + 'static,
) -> BoxStream<'static, Result<T, Failure>> {
    let (mut pages, mut sending, mut next) = (pages.boxed(), Sending::default(), None);
    let pages = stream::poll_fn(move |context| {
        if next.is_none() {
            sending = Sending::default();
            match ready!(pages.poll_next_unpin(context)) {
                Some(Ok(Lent(page, room))) => (next, sending) = (Some(page), Sending::new(room)),
                Some(Err(failure)) => return Poll::Ready(Some(Err(failure))),
                None => return Poll::Ready(None),
            }
        }
        sending.poll_ready(context).map(|()| next.take().map(Ok))
    });
    pages.boxed()
}
