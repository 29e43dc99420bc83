//! Moves a call off the runtime's threads while it works on something large.
//!
//! Decoding a message, converting it and encoding a response are plain code inside a door's future, and can take
//! a large part of a second. So while a call holds a [`Heavy`], its futures are polled on one of the host's other
//! threads. A door needs no code for that, and a small call pays for no hand-off.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker, ready};

use futures::stream::BoxStream;
use futures::task::AtomicWaker;
use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::Borrower;
use crate::server::host::Host;

tokio::task_local! {
    /// The call that is being polled, and whether this thread is one for heavy work.
    static POLLED: (Arc<Borrower>, bool);
}

impl Borrower {
    /// The call whose code is running.
    pub fn current() -> Option<Arc<Self>> {
        POLLED.try_with(|(borrower, _)| borrower.clone()).ok()
    }
}

/// Keeps a call off the runtime's threads.
pub(crate) struct Heavy(Option<Arc<Borrower>>);

impl Heavy {
    /// Returns once the current call has moved.
    pub async fn begin() -> Self {
        let heavy = Self::ask();
        poll_fn(|context| heavy.poll_moved(context)).await;
        heavy
    }

    /// Moves the current call at its next poll.
    pub fn ask() -> Self {
        Self(Borrower::current().inspect(|borrower| _ = borrower.heavy.fetch_add(1, SeqCst)))
    }

    pub fn poll_moved(&self, context: &mut Context<'_>) -> Poll<()> {
        if self.0.is_none() || POLLED.try_with(|&(_, has_moved)| has_moved).unwrap_or(true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }
}

impl Drop for Heavy {
    fn drop(&mut self) {
        self.0.iter().for_each(|borrower| _ = borrower.heavy.fetch_sub(1, SeqCst));
    }
}

/// A stream that is polled as a part of a call.
pub(crate) struct Offloaded<T> {
    host: Arc<dyn Host>,
    borrower: Arc<Borrower>,
    /// `None` while it is away.
    stream: Option<BoxStream<'static, T>>,
    away: Option<(oneshot::Receiver<Polled<T>>, Arc<Relay>)>,
}

type Polled<T> = (BoxStream<'static, T>, Poll<Option<T>>);

/// Remembers a wake that comes while the stream is away.
#[derive(Default)]
struct Relay {
    is_woken: AtomicBool,
    waker: AtomicWaker,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.waker.wake();
    }
}

impl<T: Send + 'static> Offloaded<T> {
    pub fn new(host: Arc<dyn Host>, borrower: Arc<Borrower>, stream: BoxStream<'static, T>) -> Self {
        Self { host, borrower, stream: Some(stream), away: None }
    }

    fn send_away(&mut self, mut stream: BoxStream<'static, T>) {
        let ((reply, polled), relay) = (oneshot::channel(), Arc::<Relay>::default());
        let (borrower, waker) = (self.borrower.clone(), Waker::from(relay.clone()));
        self.away = Some((polled, relay));
        self.host.run_heavy(Box::new(move || {
            let poll = || stream.poll_next_unpin(&mut Context::from_waker(&waker));
            let polled = POLLED.sync_scope((borrower, true), poll);
            drop(reply.send((stream, polled)));
        }));
    }
}

impl<T: Send + 'static> Stream for Offloaded<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        let this = &mut *self;
        loop {
            if let Some((polled, _)) = &mut this.away {
                let back = ready!(polled.poll_unpin(context));
                let (_, relay) = this.away.take().expect("it was away");
                // A host drops work only as it goes down, and takes this task with it.
                let Ok((stream, polled)) = back else { return Poll::Pending };
                this.stream = Some(stream);
                relay.waker.register(context.waker());
                if polled.is_ready() || !relay.is_woken.load(SeqCst) {
                    return polled;
                }
            }
            let Some(stream) = this.stream.take_if(|_| this.borrower.heavy.load(SeqCst) > 0) else {
                let Some(stream) = &mut this.stream else { return Poll::Pending };
                return POLLED.sync_scope((this.borrower.clone(), false), || stream.poll_next_unpin(context));
            };
            this.send_away(stream);
        }
    }
}

/// `future`, polled as a part of the call `borrower`.
pub(crate) fn offloaded<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
    host: Arc<dyn Host>,
    borrower: Arc<Borrower>,
    future: F,
) -> impl Future<Output = T> + Send + 'static {
    let once = Offloaded::new(host, borrower, future.into_stream().boxed());
    once.into_future().map(|(output, _)| output.expect("a future has an output"))
}

/// `future`, which goes on in a task of its own if it has to wait.
///
/// A response is not polled while its client is stalled. So a future inside one must not be left to hold a turn
/// at a thread, or room that cannot be taken back.
pub(crate) async fn detached<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    let mut future = Box::pin(future);
    if let Some(output) = future.as_mut().now_or_never() {
        return output;
    }
    match JoinSet::from_iter([future]).join_next().await {
        Some(Ok(output)) => output,
        Some(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is stopping, and takes this task with it.
        _ => std::future::pending().await,
    }
}
