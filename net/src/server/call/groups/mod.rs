//! Consumers of groups, for the doors.
//!
//! A [`Consumer`] is one member of a group of either kind: a stream of [`Notice`]s for the client, and a
//! [`Feeder`] for what the client says. A task of its own (`member`) drives the core's cursor, so acks are
//! written and the member leaves even while the door is stuck behind a stalled client. The task runs at most
//! one batch ahead of the door.

mod batch;
mod member;
mod stride;

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::{FutureExt, Stream};
use quorlog_core::failure::{Failure, Reason, Refusal};
use quorlog_core::groups::{
    self, Cursor, Delivery, Feedback, GroupInfo, GroupRef, Joining, Notice, Permits, Resolved, Ticket,
};
use quorlog_core::tokens::{self, Access, Need, Right};
use tokio::sync::{mpsc, oneshot};

use super::Call;
use super::reading::{Lent, Sending};
pub use batch::Batch;
use member::{Channels, Member};

/// Batches of feedback that may wait for the task. It never waits for a client, so they soon go.
const FEEDBACK_BATCHES: usize = 64;
const FEEDBACK_PER_BATCH: usize = 512;

/// A member of a group, until it is dropped. Feedback given before that still counts.
///
/// The stream never ends by itself, except after a failure: the group is gone, an ordered one has fallen behind
/// the log's tail, the member is evicted, or the node dismisses its streams. A change of leader only slows it.
pub struct Consumer<D = Vec<Delivery>> {
    group: GroupInfo,
    feeder: Feeder,
    batches: mpsc::Receiver<Lent<Vec<Notice<D>>>>,
    sending: Sending,
    notices: std::vec::IntoIter<Notice<D>>,
    failure: Option<oneshot::Receiver<Failure>>,
    left: oneshot::Receiver<()>,
}

/// The way from a client to its [`Consumer`].
#[derive(Clone)]
pub struct Feeder(mpsc::Sender<Vec<Feedback>>);

/// The group as it is now.
pub async fn lookup(call: &Call, group: &GroupRef) -> Result<GroupInfo, Failure> {
    groups::lookup(&call.read_log(&group.log).await?, group)
}

/// The group that `joining` may join, made first if it is missing.
pub async fn find_or_create(call: &Call, joining: &Joining) -> Result<GroupInfo, Failure> {
    let mut view = call.read_log(&joining.group.log).await?;
    loop {
        match joining.resolve(&view)? {
            Resolved::Join(group) => return Ok(*group),
            Resolved::Create(command) => match call.write(*command).await {
                Err(failure) if failure.reason() != Some(Reason::AlreadyExists) => return Err(failure),
                _ => view = call.handle().latest()?,
            },
        }
    }
}

/// Refuses a caller that may not consume in `group`, which it has just looked up.
pub fn check_may_consume(call: &Call, group: &GroupInfo) -> Result<(), Failure> {
    let (view, access) = call.latest_filtered()?;
    if access != Access::Unlimited {
        let need = tokens::consuming(&group.key, &view)?;
        access.check(&Need { group: need.group, ..Need::to(Right::Read, &group.log.name) })?;
    }
    Ok(())
}

impl<D: Batch> Consumer<D> {
    /// Joins a group that [`find_or_create`] has given, and returns once the membership has committed.
    pub async fn join(
        call: &Call,
        group: GroupInfo,
        client: String,
        permits: Permits,
    ) -> Result<Self, Failure> {
        Self::join_with(call, group, |group, ticket| Cursor::new(group, ticket, client, permits)).await
    }

    /// As [`Consumer::join`], with a cursor of the door's own making.
    pub async fn join_with(
        call: &Call,
        group: GroupInfo,
        cursor: impl FnOnce(&GroupInfo, Ticket) -> Result<Cursor, Refusal>,
    ) -> Result<Self, Failure> {
        check_may_consume(call, &group)?;
        call.handle().check_not_dismissing()?;
        let token = if call.access()? == Access::Unlimited { None } else { call.token };
        let cursor = cursor(&group, Ticket(call.handle().fresh_number()))?;
        let (feeder, feedback) = mpsc::channel(call.handle().host().size(FEEDBACK_BATCHES));
        let (notices, batches) = mpsc::channel(1);
        let ((tell_joined, joined), (tell_failure, failure)) = (oneshot::channel(), oneshot::channel());
        let (tell_left, left) = oneshot::channel();
        let channels = Channels { feedback, notices, joined: Some(tell_joined) };
        let (member, presence) = (Member::new(call.local().reader(), token), call.local().presence());
        tokio::spawn(member.run(cursor, channels, tell_failure, tell_left).map(|()| drop(presence)));
        if joined.await.is_err() {
            return Err(failure.await.unwrap_or_else(|_| stopped()));
        }
        let notices = Vec::new().into_iter();
        Ok(Self {
            group,
            feeder: Feeder(feeder),
            batches,
            sending: Sending::default(),
            notices,
            failure: Some(failure),
            left,
        })
    }

    /// The group as it was just before the joining.
    pub fn group(&self) -> &GroupInfo {
        &self.group
    }

    /// Where to put the client's acks and permits.
    pub fn feeder(&self) -> Feeder {
        self.feeder.clone()
    }

    /// As dropping the consumer, but waits until its last acks and its leaving have committed.
    pub async fn leave(mut self) -> Result<(), Failure> {
        self.batches.close();
        match self.failure {
            Some(failure) => failure.await.map_or(Ok(()), Err)?,
            None => return Ok(()),
        }
        self.left.await.map_err(|_| stopped())
    }
}

impl<D: Batch> Stream for Consumer<D> {
    type Item = Result<Notice<D>, Failure>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if self.notices.len() > 0 {
                return self.sending.poll_ready(context).map(|()| self.notices.next().map(Ok));
            }
            self.sending = Sending::default();
            match ready!(self.batches.poll_recv(context)) {
                Some(Lent(batch, room)) => {
                    (self.notices, self.sending) = (batch.into_iter(), Sending::new(room))
                }
                None => break,
            }
        }
        let Some(failure) = &mut self.failure else { return Poll::Ready(None) };
        let failure = ready!(failure.poll_unpin(context)).unwrap_or_else(|_| stopped());
        self.failure = None;
        Poll::Ready(Some(Err(failure)))
    }
}

impl Feeder {
    /// Passes on what the client has said. Give as much at once as there is, so that it shares one write.
    /// It is dropped if the consumer has ended.
    pub async fn feed(&self, feedback: impl IntoIterator<Item = Feedback, IntoIter: Send>) {
        let mut feedback = feedback.into_iter().peekable();
        while feedback.peek().is_some() {
            let batch = feedback.by_ref().take(FEEDBACK_PER_BATCH).collect();
            drop(self.0.send(batch).await);
        }
    }
}

fn stopped() -> Failure {
    Reason::Unavailable.refusal("this node is stopping; consume from another").into()
}
