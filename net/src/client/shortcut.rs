//! The stream on which small reads reach a node, without a call each.
//!
//! It gives a read's whole answer or nothing. Whatever goes wrong here, the read is then made as a call of its
//! own, which reports the failure and is tried again as any call is.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use quorlog_proto::native::events_client::EventsClient;
use quorlog_proto::native::{ReadRequest, ReadResponse, read_answer};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, interval_at};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Request, Status};

use super::retry::Attempt;

/// A stream that no caller has wanted for between one and two of these is let go.
const IDLE: Duration = Duration::from_secs(1);

type Question = (ReadRequest, oneshot::Sender<ReadResponse>);

/// The way to the stream's task, while there is one.
#[derive(Default)]
pub(super) struct Shortcut(Mutex<Option<mpsc::UnboundedSender<Question>>>);

impl Shortcut {
    pub(super) async fn read(&self, attempt: &Attempt, request: ReadRequest) -> Option<ReadResponse> {
        let (reply, response) = oneshot::channel();
        self.ask(attempt, (request, reply));
        response.await.ok()
    }

    fn ask(&self, attempt: &Attempt, question: Question) {
        let mut task = self.0.lock();
        task.take_if(|task| task.is_closed());
        let task = task.get_or_insert_with(|| {
            let (task, questions) = mpsc::unbounded_channel();
            tokio::spawn(carry(attempt.channel(), attempt.stream_request(()), questions));
            task
        });
        drop(task.send(question));
    }
}

async fn carry(
    channel: Channel,
    opening: Request<()>,
    mut questions: mpsc::UnboundedReceiver<Question>,
) -> Result<(), Status> {
    let (requests, queued) = mpsc::unbounded_channel();
    let opening = opening.map(|()| UnboundedReceiverStream::new(queued));
    let mut answers = EventsClient::new(channel).read_many(opening).await?.into_inner();
    let mut waiting = VecDeque::<oneshot::Sender<ReadResponse>>::new();
    let (mut check, mut asked) = (interval_at(Instant::now() + IDLE, IDLE), false);
    loop {
        tokio::select! {
            biased;
            answer = answers.message() => {
                let Some((answer, reply)) = answer?.zip(waiting.pop_front()) else { return Ok(()) };
                if let Some(read_answer::Answer::Response(response)) = answer.answer {
                    drop(reply.send(response));
                }
            }
            Some((request, reply)) = questions.recv() => {
                // If the stream has ended, its answers say so.
                drop(requests.send(request));
                waiting.push_back(reply);
                asked = true;
            }
            _ = check.tick() => {
                if !std::mem::take(&mut asked) && waiting.iter().all(oneshot::Sender::is_closed) {
                    return Ok(());
                }
            }
        }
    }
}
