//! `AppendStream`: many appends in flight, answered in the order sent.
//!
//! The response stream does all the work as it is polled, with no task of its own. It gives every answer
//! that is ready, and then submits every request that has arrived, so both travel in batches. However
//! the stream ends, each append that was submitted is answered first: the rest have stored nothing.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};
use quorlog_core::append::Append;
use quorlog_core::failure::Refusal;
use quorlog_proto::native::{AppendAnswer, AppendRequest, append_answer};
use tonic::Status;

use super::error::{error, status};
use super::events::{append_command, append_response};
use crate::server::call::{Call, Submitted};
use crate::server::doors::intake::Incoming;

/// With this many appends unanswered, the stream reads no more.
const UNANSWERED: usize = 4096;

pub(super) struct AppendStream {
    call: Call,
    requests: Requests,
    dismissal: BoxFuture<'static, Refusal>,
    /// The newest append, while it waits for room.
    waiting: Option<BoxFuture<'static, Submitted<Append>>>,
    answers: VecDeque<Submitted<Append>>,
}

enum Requests {
    Open(Box<Incoming<AppendRequest>>),
    /// With the error that follows the last answer, if there is one.
    Ended(Option<Status>),
}

impl AppendStream {
    pub fn new(call: Call, requests: Incoming<AppendRequest>) -> Self {
        let local = call.local().clone();
        Self {
            call,
            requests: Requests::Open(Box::new(requests)),
            dismissal: async move { local.dismissal().await }.boxed(),
            waiting: None,
            answers: VecDeque::new(),
        }
    }

    fn poll_answer(&mut self, context: &mut Context<'_>) -> Poll<AppendAnswer> {
        let Some(oldest) = self.answers.front_mut() else { return Poll::Pending };
        let answer = match ready!(oldest.poll_unpin(context)) {
            Ok(appended) => append_answer::Answer::Appended(append_response(appended)),
            Err(failure) => append_answer::Answer::Error(error(&failure)),
        };
        self.answers.pop_front();
        Poll::Ready(AppendAnswer { answer: Some(answer) })
    }

    fn submit_requests(&mut self, context: &mut Context<'_>) {
        if matches!(self.requests, Requests::Open(_))
            && let Poll::Ready(refusal) = self.dismissal.poll_unpin(context)
        {
            self.requests = Requests::Ended(Some(status(refusal)));
        }
        while self.answers.len() < self.call.local().host().size(UNANSWERED) {
            if let Some(waiting) = &mut self.waiting {
                let Poll::Ready(answer) = waiting.poll_unpin(context) else { return };
                self.answers.push_back(answer);
                self.waiting = None;
            }
            let Requests::Open(requests) = &mut self.requests else { return };
            match requests.poll_next_unpin(context) {
                Poll::Pending => return,
                Poll::Ready(None) => self.requests = Requests::Ended(None),
                Poll::Ready(Some(Err(status))) => self.requests = Requests::Ended(Some(status)),
                Poll::Ready(Some(Ok(request))) => self.submit(request),
            }
        }
    }

    fn submit(&mut self, request: AppendRequest) {
        match append_command(request).map(|command| self.call.submit(command)) {
            Ok(Ok(answer)) => self.answers.push_back(answer),
            Ok(Err(waiting)) => self.waiting = Some(waiting),
            Err(refusal) => self.answers.push_back(Submitted::failed(refusal)),
        }
    }
}

impl Stream for AppendStream {
    type Item = Result<AppendAnswer, Status>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        if let Poll::Ready(answer) = this.poll_answer(context) {
            return Poll::Ready(Some(Ok(answer)));
        }
        this.submit_requests(context);
        match &mut this.requests {
            Requests::Ended(error) if this.answers.is_empty() && this.waiting.is_none() => {
                Poll::Ready(error.take().map(Err))
            }
            _ => this.poll_answer(context).map(|answer| Some(Ok(answer))),
        }
    }
}
