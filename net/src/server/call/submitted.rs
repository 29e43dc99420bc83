//! A write of a stream, between its submission and its answer.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use quorlog_core::Request;
use quorlog_core::failure::Failure;

use crate::server::driver::Answer;

/// The answer to an `R` that has its place in the node's order. Dropping it withdraws nothing.
pub struct Submitted<R>(Answer, PhantomData<fn() -> R>);

impl<R> Submitted<R> {
    pub(super) fn new(answer: Answer) -> Self {
        Self(answer, PhantomData)
    }

    /// The answer to a write that never reached the node.
    pub fn failed(failure: impl Into<Failure>) -> Self {
        Self::new(Answer::failed(failure))
    }
}

impl<R: Request> Future for Submitted<R> {
    type Output = Result<R::Answer, Failure>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(context).map_ok(R::answer)
    }
}
