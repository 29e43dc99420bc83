//! Takes this node's writes to the leader, whoever that is, until they are applied.
//!
//! A request waits in a queue, where it can still be refused. Once it is in a numbered batch it is never
//! withdrawn: the batch is sent again after each change of leader and each silence, which is safe because
//! [`crate::machine::dispatch::origin`] applies each number once. From then on a deadline can only say "unknown".

use std::collections::VecDeque;
use std::sync::Arc;

use super::consensus::Leader;
use super::identity::Identity;
use super::message::Body;
use super::outbox::Outbox;
use super::{Config, Health, Output, RequestId};
use crate::codec::{self, TooNew};
use crate::failure::{Failure, Reason};
use crate::fault::Fault;
use crate::machine::dispatch::command::Outcome;
use crate::machine::dispatch::guard::Guarded;
use crate::machine::dispatch::members::Announce;
use crate::machine::dispatch::origin;
use crate::machine::dispatch::proposal::{BatchHeader, Proposal};
use crate::machine::state::answer::Answer;
use crate::machine::state::apply::Rules;
use crate::model::Uptime;
use crate::planted::{self, Bug};
use crate::store::View;

/// Batches in flight. Two keep the pipeline busy, and while they are out, requests gather into the next.
const SHARES: usize = 2;
/// Up to this many batches may be in flight, but only [`SHARES`] of them part full.
const WINDOW: usize = 4;
const _: () = assert!(WINDOW as u64 <= origin::ANSWER_SLOTS);

/// Requests that all wait in one batch are all decoded, synced, applied and answered at once, and each stage
/// idles in turn. So the load is split into [`SHARES`], unless the batches would be smaller than this.
pub(super) const SMALL_BATCH_BYTES: usize = 4 << 10;
/// The same where each batch costs a round of messages too.
const SMALL_REPLICATED_BATCH_BYTES: usize = 64 << 10;

/// The longest wait before sending again, as a multiple of the shortest.
const MOST_PATIENCE: u64 = 4;

/// Someone who waits for a command's answer.
#[derive(Clone, Copy)]
struct Caller {
    id: RequestId,
    deadline: Uptime,
}

struct Batch {
    number: u64,
    data: Arc<[u8]>,
    /// One for each command; `None` if nobody waits any more.
    callers: Vec<Option<Caller>>,
    /// Set if this node has applied the batch itself. Unlike the stored answers, these have their words.
    answers: Option<Vec<Answer<Outcome>>>,
}

pub(super) struct Writer {
    /// The header of the next batch.
    next: BatchHeader,
    queue: VecDeque<(Option<Caller>, Guarded)>,
    /// Empty between batches. It is kept for its room.
    draft: Vec<u8>,
    in_flight: VecDeque<Batch>,
    /// How many of `in_flight` have been sent, and to whom.
    sent: usize,
    sent_to: Option<Leader>,
    /// When a batch was last applied or sent for the first time.
    last_progress: Uptime,
    patience: u64,
}

impl Writer {
    pub fn new(identity: &Identity, config: &Config) -> Self {
        let announcement = Announce {
            name: config.name.clone(),
            peer_address: config.peer_address.clone(),
            client_address: config.client_address.clone(),
            supported_version: config.version,
        };
        let rules = Rules::from(&config.limits);
        Self {
            next: BatchHeader { origin: identity.id, epoch: identity.epoch, number: 0, rules },
            queue: [(None, announcement.into())].into(),
            draft: Vec::new(),
            in_flight: VecDeque::new(),
            sent: 0,
            sent_to: None,
            last_progress: Uptime::default(),
            patience: 1,
        }
    }

    /// Whether a batch of this start has been applied, which shows that the node had caught up.
    pub fn has_announced(&self) -> bool {
        self.next.number > self.in_flight.len() as u64
    }

    pub fn push(&mut self, id: RequestId, command: Guarded, deadline: Uptime) {
        self.queue.push_back((Some(Caller { id, deadline }), command));
    }

    /// Numbers what the window has room for, and sends what `leader` may not have.
    pub fn send(&mut self, leader: Option<Leader>, is_alone: bool, config: &Config, outbox: &mut Outbox) {
        if planted::is_on(Bug::DeposedLeaderRefuses) && self.sent_to.is_some_and(|old| old.id == outbox.me) {
            self.refuse_if_deposed(leader, outbox);
        }
        let Some(leader) = leader else { return };
        let now = outbox.now.uptime;
        if self.in_flight.is_empty() || self.sent_to != Some(leader) {
            (self.sent, self.sent_to, self.last_progress, self.patience) = (0, Some(leader), now, 1);
        } else if now.ms_since(self.last_progress) >= self.patience * config.timing.retry_ms() {
            tracing::debug!(rare = "batch_resent");
            (self.sent, self.last_progress, self.patience) = (0, now, MOST_PATIENCE.min(2 * self.patience));
        }
        let load = self.queue.len() + self.in_flight.iter().map(|batch| batch.callers.len()).sum::<usize>();
        let small_bytes = if is_alone { SMALL_BATCH_BYTES } else { SMALL_REPLICATED_BATCH_BYTES };
        while !self.queue.is_empty() && self.has_room(config.limits.batch_bytes) {
            self.seal(load.div_ceil(SHARES), small_bytes, config.limits.batch_bytes, outbox);
        }
        for batch in self.in_flight.range(self.sent..) {
            let oldest =
                if planted::is_on(Bug::BatchOvertakes) { batch.number } else { self.in_flight[0].number };
            outbox.send(leader.id, Body::Forward { oldest, data: batch.data.clone() });
        }
        self.sent = self.in_flight.len();
    }

    fn has_room(&self, batch_bytes: usize) -> bool {
        let partial = self.in_flight.iter().filter(|batch| batch.data.len() < batch_bytes);
        // The announcement may raise the cluster's version, and the commands behind it should have the new one.
        let is_announcing = self.next.number > 0 && !self.has_announced();
        !is_announcing && self.in_flight.len() < WINDOW && partial.count() < SHARES
    }

    /// Makes a batch from the front of the queue, in the format of the cluster's version.
    fn seal(&mut self, share: usize, small_bytes: usize, batch_bytes: usize, outbox: &mut Outbox) {
        let (mut data, mut callers) = (std::mem::take(&mut self.draft), Vec::new());
        Proposal::Batch(self.next).write(outbox.version, &mut data);
        while let Some((caller, command)) = self.queue.pop_front() {
            let start = data.len();
            if let Err(too_new) = codec::encode_as(outbox.version, &command, &mut data) {
                data.truncate(start);
                self.refuse(caller, command, too_new, outbox);
                continue;
            }
            callers.push(caller);
            let is_full = data.len() >= batch_bytes || callers.len() >= share && data.len() >= small_bytes;
            if is_full || self.next.number == 0 {
                break;
            }
        }
        if !callers.is_empty() {
            self.in_flight.push_back(Batch {
                number: self.next.number,
                data: data[..].into(),
                callers,
                answers: None,
            });
            self.next.number += 1;
        }
        data.clear();
        data.shrink_to(2 * batch_bytes);
        self.draft = data;
    }

    /// Turns away a command that some member could not apply.
    fn refuse(&mut self, caller: Option<Caller>, command: Guarded, too_new: TooNew, outbox: &mut Outbox) {
        tracing::debug!(rare = "command_too_new");
        let (TooNew { feature, needs }, version) = (too_new, outbox.version);
        let refusal = Reason::FailedPrecondition.refusal(format!(
"{feature} needs cluster version {needs}, and the cluster is at version {version}; upgrade every member, \
and remove those that will not return"
));
        let Guarded { guard, command } = command;
        match (command.refuse(refusal), caller) {
            (Ok(stand_in), _) => self.queue.push_front((caller, Guarded { guard, command: stand_in })),
            (Err(refusal), Some(Caller { id, .. })) => {
                outbox.push(Output::Written { id, result: Err(refusal.into()) })
            }
            (Err(_), None) => {}
        }
    }

    /// Takes the answers to a batch that this node has just applied. [`Writer::collect`] gives them out.
    pub fn keep_answers(&mut self, header: BatchHeader, answers: Vec<Answer<Outcome>>) {
        let is_it = |batch: &&mut Batch| (header.epoch, header.number) == (self.next.epoch, batch.number);
        if let Some(batch) = self.in_flight.iter_mut().find(is_it) {
            batch.answers = Some(answers);
        }
    }

    /// Answers the callers of every batch that `view` has applied.
    pub fn collect(&mut self, view: &View, outbox: &mut Outbox) -> Result<(), Fault> {
        if self.in_flight.is_empty() {
            return Ok(());
        }
        let progress = origin::progress(view, self.next.origin)?;
        let applied =
            |batch: &&mut Batch| progress.epoch == self.next.epoch && batch.number < progress.next_batch;
        while let Some(batch) = self.in_flight.front_mut().filter(applied) {
            let answers = batch
                .answers
                .take()
                .map_or_else(|| origin::answers(view, self.next.origin, batch.number), Ok)?;
            for (caller, answer) in batch.callers.iter().zip(answers) {
                if let Some(Caller { id, .. }) = *caller {
                    outbox.push(Output::Written { id, result: answer.into_result() });
                }
            }
            self.in_flight.pop_front();
            (self.sent, self.last_progress, self.patience) =
                (self.sent.saturating_sub(1), outbox.now.uptime, 1);
        }
        Ok(())
    }

    /// Fails the requests whose deadline is at or before `now`.
    pub fn expire(&mut self, now: Uptime, health: &Health, outbox: &mut Outbox) {
        self.fail_in_flight(now, || Failure::Unknown(health.excuse()), outbox);
        self.queue.retain(|(caller, _)| match *caller {
            Some(Caller { id, deadline }) if deadline <= now => {
                outbox.push(Output::Written { id, result: Err(health.refusal().into()) });
                false
            }
            _ => true,
        });
    }

    fn fail_in_flight(&mut self, now: Uptime, failure: impl Fn() -> Failure, outbox: &mut Outbox) {
        for caller in self.in_flight.iter_mut().flat_map(|batch| &mut batch.callers) {
            if let Some(Caller { id, .. }) = caller.take_if(|caller| caller.deadline <= now) {
                outbox.push(Output::Written { id, result: Err(failure()) });
            }
        }
    }

    /// The node has a new id. Its queue moves to `successor`; its batches are the old id's, and in doubt.
    pub fn hand_over(mut self, successor: &mut Self, outbox: &mut Outbox) {
        let failure = || Failure::Unknown("the node found damage in its WAL, and is rejoining".to_owned());
        self.fail_in_flight(Uptime(u64::MAX), failure, outbox);
        successor.queue.extend(self.queue.into_iter().filter(|(caller, _)| caller.is_some()));
    }

    /// A planted bug.
    fn refuse_if_deposed(&mut self, leader: Option<Leader>, outbox: &mut Outbox) {
        if self.sent_to != leader {
            self.fail_in_flight(Uptime(u64::MAX), || Health::NoLeader.refusal().into(), outbox);
        }
    }
}
