//! The task behind a consumer: it gives the cursor views, feedback and answers, and writes its commands.

use std::future;
use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use quorlog_core::failure::Failure;
use quorlog_core::groups::{Cursor, Feedback, HELD_PER_MEMBER, Notice};
use quorlog_core::node::Health;
use quorlog_core::read::Budget;
use quorlog_core::tokens::SecretHash;
use quorlog_core::{Command, Guard, Guarded, Outcome};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::batch::Batch;
use super::stride::Stride;
use crate::server::call::reading::{Effort, Lent, Reader};
use crate::server::driver::{Handle, timed};

/// A member that keeps up reads in place. One that is behind reads more, where its [`Stride`] says.
const SMALL: Budget = Budget { events: HELD_PER_MEMBER as usize, bytes: 128 << 10 };
/// A quarter of the Rust client's usual prefetch, so that reading, sending and decoding each have a page to work on.
const LARGE: Budget = Budget { events: 1024, bytes: 512 << 10 };

const TICK: Duration = Duration::from_secs(1);

/// Long enough to outlast elections. A node that is cut off for longer dismisses its streams anyway.
const WRITE_TIMEOUT_MS: u64 = 30_000;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A commit costs a cluster more than delivering a page does. So an ordered member that takes page after page lets its
/// acks gather for this long after each report.
const REPORT_PAUSE: Duration = Duration::from_millis(50);

type Answered = (Command, Result<Outcome, Failure>);

pub(super) struct Channels<D> {
    pub feedback: mpsc::Receiver<Vec<Feedback>>,
    pub notices: mpsc::Sender<Lent<Vec<Notice<D>>>>,
    pub joined: Option<oneshot::Sender<()>>,
}

pub(super) struct Member {
    handle: Handle,
    reader: Reader,
    /// Its client's token, unless that has unlimited access.
    token: Option<SecretHash>,
    writes: FuturesUnordered<BoxFuture<'static, Answered>>,
    /// What it has delivered since its last command.
    unreported_bytes: usize,
    /// The end of its last [`REPORT_PAUSE`].
    quiet_until: Instant,
    stride: Stride,
}

impl Member {
    pub fn new(reader: Reader, token: Option<SecretHash>) -> Self {
        Self {
            handle: reader.handle.clone(),
            reader,
            token,
            writes: FuturesUnordered::new(),
            unreported_bytes: 0,
            quiet_until: Instant::now(),
            stride: Stride::default(),
        }
    }

    /// The door hears of a failure at once: leaving can take as long as the cluster is down.
    pub async fn run<D: Batch>(
        mut self,
        cursor: Cursor,
        mut channels: Channels<D>,
        failure: oneshot::Sender<Failure>,
        left: oneshot::Sender<()>,
    ) {
        let (mut cursor, result) = self.serve(cursor, &mut channels).await;
        match result {
            Ok(()) => drop(failure),
            Err(why) => drop(failure.send(why)),
        }
        channels.feedback.close();
        take_feedback(&mut cursor, &mut channels.feedback);
        drop(channels);
        if self.leave(cursor).await {
            // Nobody waits for a consumer that was dropped.
            let _ = left.send(());
        }
    }

    /// Runs until the consumer is dropped, or fails.
    async fn serve<D: Batch>(
        &mut self,
        mut cursor: Cursor,
        channels: &mut Channels<D>,
    ) -> (Cursor, Result<(), Failure>) {
        let mut signals = cursor.signals();
        let mut watcher = self.handle.watch(signals.clone());
        let (mut next_tick, mut behind) = (Instant::now() + TICK, false);
        let handle = self.handle.clone();
        let mut dismissal = handle.dismissal().boxed();
        // For a batch that was too large. Acks are written while it waits.
        let (mut coming_room, mut room) = (None, None);
        // The same for events in the object store.
        let (mut downloading, mut at_hand) = (None, None);
        loop {
            let Channels { feedback, notices, joined } = &mut *channels;
            take_feedback(&mut cursor, feedback);
            if Instant::now() >= next_tick {
                cursor.tick();
                next_tick = Instant::now() + TICK;
            }
            // Acks go first, since a read can be slow.
            self.write_unless_quiet(&mut cursor);

            let slot = notices.try_reserve().ok();
            let (has_slot, slot) = (slot.is_some(), slot.filter(|_| coming_room.is_none()));
            let receptive = slot.is_some();
            let view = match self.handle.latest() {
                Ok(view) => view,
                Err(refusal) => return (cursor, Err(refusal.into())),
            };
            let is_large = behind && cursor.may_read(receptive);
            let (effort, budget) = if is_large {
                (self.stride.effort(), self.reader.budget(SMALL, LARGE))
            } else {
                (Effort::Short, self.handle.host().budget(SMALL))
            };
            let advance = move |cursor: &mut Cursor| {
                let (batch, took) = timed(|| cursor.advance_into::<D>(&view, budget, receptive));
                let bytes = batch.iter().flatten().map(memory_bytes).sum();
                ((batch, took), bytes)
            };
            let batch;
            (cursor, batch) = self.reader.attempt(cursor, room.take(), effort, advance).await;
            drop(at_hand.take());
            if let Some(downloads) = Some(cursor.take_downloads()).filter(|downloads| !downloads.is_empty()) {
                downloading.get_or_insert_with(|| handle.download(downloads));
            }
            match batch {
                Ok(Lent((Ok(batch), took), room)) => {
                    if is_large {
                        self.stride.note(took, batch.is_empty());
                    }
                    self.unreported_bytes += room.bytes();
                    slot.filter(|_| !batch.is_empty()).map_or((), |slot| slot.send(Lent(batch, room)))
                }
                Ok(Lent((Err(failure), _), _)) => return (cursor, Err(failure)),
                Err(bytes) => {
                    drop(slot);
                    coming_room = Some(self.reader.room(bytes).boxed());
                }
            }
            behind = cursor.has_more() || behind && !cursor.may_read(receptive);
            let is_quiet = self.write_unless_quiet(&mut cursor);
            if let Some(joined) = joined.take_if(|_| cursor.member().is_some()) {
                // If the door has given up, the closed channel of notices says so.
                let _ = joined.send(());
            }

            // A new watcher has missed whatever came after the view.
            let (wanted, mut look_again) = (cursor.signals(), cursor.has_more());
            if wanted != signals {
                (watcher, signals, look_again) = (self.handle.watch(wanted.clone()), wanted, true);
            }
            tokio::select! {
                biased;
                () = notices.closed() => return (cursor, Ok(())),
                refusal = &mut dismissal => return (cursor, Err(refusal.into())),
                Some((command, result)) = self.writes.next() => {
                    if let Err(failure) = cursor.answered(command, result) {
                        return (cursor, Err(failure));
                    }
                }
                Some(batch) = feedback.recv() => batch.into_iter().for_each(|each| cursor.feed(each)),
                () = watcher.raised() => {}
                Some(came) = OptionFuture::from(coming_room.as_mut()) => (coming_room, room) = (None, Some(came)),
                Some(came) = OptionFuture::from(downloading.as_mut()) => match came {
                    Ok(came) => (downloading, at_hand, behind) = (None, Some(came), true),
                    Err(fault) => return (cursor, Err(fault.into())),
                },
                _ = notices.reserve(), if !has_slot => {}
                () = future::ready(()), if look_again => {}
                () = sleep_until(if is_quiet { self.quiet_until } else { next_tick }) => {}
            }
        }
    }

    /// Tries for as long as the node runs. Once it stops, the cluster ends its members.
    async fn leave(&mut self, mut cursor: Cursor) -> bool {
        cursor.close();
        while !cursor.has_left() {
            self.write(&mut cursor);
            let Some((command, result)) = self.writes.next().await else { return false };
            if result.is_err() && self.handle.health() == Health::Stopping {
                return false;
            }
            // A group that is gone needs no acks, and the cursor goes on to leave.
            drop(cursor.answered(command, result));
        }
        true
    }

    /// Says whether it is quiet.
    fn write_unless_quiet(&mut self, cursor: &mut Cursor) -> bool {
        let is_quiet = Instant::now() < self.quiet_until;
        if !is_quiet {
            self.write(cursor);
        }
        is_quiet
    }

    fn write(&mut self, cursor: &mut Cursor) {
        while let Some(command) = cursor.next_command() {
            let handle = self.handle.clone();
            let deadline = handle.host().uptime().after_ms(WRITE_TIMEOUT_MS);
            // A member must be able to leave when its token has been revoked.
            let token = self.token.filter(|_| !matches!(command, Command::LeaveGroup(_)));
            let guarded = Guarded { guard: Guard { token, call: None }, command: command.clone() };
            if std::mem::take(&mut self.unreported_bytes) > SMALL.bytes
                && matches!(command, Command::ReportLanes(_))
            {
                self.quiet_until = Instant::now() + REPORT_PAUSE;
            }
            let submitted = handle.try_submit(guarded, deadline);
            let write = async move {
                let result = match submitted {
                    Ok(answer) => answer.await,
                    Err(waiting) => handle.write(*waiting, deadline).await,
                };
                if result.is_err() {
                    sleep(RETRY_PAUSE).await;
                }
                (command, result)
            };
            self.writes.push(write.boxed());
        }
    }
}

/// Takes what is there now, and not what a busy client adds meanwhile.
fn take_feedback(cursor: &mut Cursor, feedback: &mut mpsc::Receiver<Vec<Feedback>>) {
    for _ in 0..feedback.len() {
        feedback.try_recv().into_iter().flatten().for_each(|each| cursor.feed(each));
    }
}

fn memory_bytes(notice: &Notice<impl Batch>) -> usize {
    match notice {
        Notice::Events { deliveries, .. } => deliveries.memory_bytes(),
        Notice::Opened { .. } | Notice::Closed { .. } => size_of::<Notice>(),
    }
}
