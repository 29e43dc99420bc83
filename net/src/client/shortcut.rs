//! Streams on which small reads, and the appends of series, reach a node without a call each.
//!
//! Each request gets one answer, in the order sent, or none. One that gets none is then made as a call of its own,
//! which reports the failure and is tried again as any call is.

use std::collections::VecDeque;
use std::time::Duration;

use http::uri::PathAndQuery;
use parking_lot::Mutex;
use quorlog_proto::native::{AppendAnswer, ReadAnswer};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, interval_at, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Request, Status};

use super::codec::{Encoded, Reply, ready_grpc};
use super::error::Failure;
use super::retry::Attempt;

/// A stream that no caller has wanted for between one and two of these is let go.
const IDLE: Duration = Duration::from_secs(1);

/// A request that has waited this long may be behind a slow one. It gives up, and later ones get a new stream.
const PATIENCE: Duration = Duration::from_millis(250);

/// Those of one connection.
pub(super) struct Shortcuts {
    pub(super) reads: Shortcut<ReadAnswer>,
    pub(super) appends: Shortcut<AppendAnswer>,
}

impl Default for Shortcuts {
    fn default() -> Self {
        Self {
            reads: Shortcut { path: "/quorlog.v1.Events/ReadMany", task: Mutex::default() },
            appends: Shortcut { path: APPEND_STREAM, task: Mutex::default() },
        }
    }
}

pub(super) const APPEND_STREAM: &str = "/quorlog.v1.Events/AppendStream";

/// Why a request has no answer.
#[derive(PartialEq, Eq)]
pub(super) enum Unanswered {
    /// The node has not acted on it, and never will.
    Untaken,
    /// The node may have acted on it, or may yet.
    InDoubt,
}

type Asker<Answer> = oneshot::Sender<Result<Answer, Unanswered>>;
/// An encoded request, and who waits for its answer.
type Question<Answer> = (Vec<u8>, Asker<Answer>);

pub(super) struct Shortcut<Answer> {
    path: &'static str,
    /// The way to the stream's task, while there is one.
    task: Mutex<Option<mpsc::UnboundedSender<Question<Answer>>>>,
}

impl<Answer: Reply> Shortcut<Answer> {
    pub(super) async fn ask(&self, attempt: &Attempt, request: Vec<u8>) -> Result<Answer, Unanswered> {
        let (task, (asker, answer)) = (self.task(attempt), oneshot::channel());
        task.send((request, asker)).map_err(|_| Unanswered::Untaken)?;
        let answer = timeout(PATIENCE.min(attempt.timeout / 4), answer).await;
        if answer.is_err() {
            self.task.lock().take_if(|present| present.same_channel(&task));
        }
        answer.ok().and_then(Result::ok).unwrap_or(Err(Unanswered::InDoubt))
    }

    fn task(&self, attempt: &Attempt) -> mpsc::UnboundedSender<Question<Answer>> {
        let mut task = self.task.lock();
        task.take_if(|task| task.is_closed());
        let start = || {
            let (task, questions) = mpsc::unbounded_channel();
            let carrier = Carrier { questions, waiting: VecDeque::new() };
            tokio::spawn(carrier.run(attempt.channel(), self.path, attempt.stream_request(())));
            task
        };
        task.get_or_insert_with(start).clone()
    }
}

struct Carrier<Answer> {
    questions: mpsc::UnboundedReceiver<Question<Answer>>,
    waiting: VecDeque<Asker<Answer>>,
}

impl<Answer: Reply> Carrier<Answer> {
    async fn run(mut self, channel: Channel, path: &'static str, opening: Request<()>) {
        let ending = self.carry(channel, path, opening).await;
        // A node that ends a stream with a verdict has first answered every request that it took.
        if !ending.is_err_and(|status| !Failure::from(status).leaves_doubt()) {
            self.waiting.clear();
        }
        self.questions.close();
        let unsent = std::iter::from_fn(|| self.questions.try_recv().ok()).map(|(_, asker)| asker);
        self.waiting.into_iter().chain(unsent).for_each(|asker| drop(asker.send(Err(Unanswered::Untaken))));
    }

    async fn carry(
        &mut self,
        channel: Channel,
        path: &'static str,
        opening: Request<()>,
    ) -> Result<(), Status> {
        let (requests, queued) = mpsc::unbounded_channel();
        let (opening, path) =
            (opening.map(|()| UnboundedReceiverStream::new(queued)), PathAndQuery::from_static(path));
        let mut answers =
            ready_grpc(channel).await?.streaming(opening, path, Encoded::for_stream()).await?.into_inner();
        let (mut check, mut asked) = (interval_at(Instant::now() + IDLE, IDLE), false);
        loop {
            tokio::select! {
                biased;
                answer = answers.message() => {
                    let Some((answer, asker)) = answer?.zip(self.waiting.pop_front()) else { return Ok(()) };
                    drop(asker.send(Ok(answer)));
                }
                Some((request, asker)) = self.questions.recv() => {
                    // If the stream has ended, its answers say so.
                    drop(requests.send(request));
                    self.waiting.push_back(asker);
                    asked = true;
                }
                _ = check.tick() => {
                    if !std::mem::take(&mut asked) && self.waiting.iter().all(oneshot::Sender::is_closed) {
                        return Ok(());
                    }
                }
            }
        }
    }
}
