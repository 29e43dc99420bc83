//! Takes this node's writes to the leader, whoever that is, until they are applied.
//!
//! A request waits in a queue, where it can still be refused. Once it is in a numbered batch it is never
//! withdrawn: the batch is sent again after each change of leader and each silence, which is safe because
//! [`crate::machine::origin`] applies each number once. From then on a deadline can only say "unknown".

use std::collections::VecDeque;
use std::sync::Arc;

use super::consensus::Leader;
use super::identity::Identity;
use super::message::Body;
use super::outbox::Outbox;
use super::{Config, Health, Output, RequestId};
use crate::codec;
use crate::failure::Failure;
use crate::fault::Fault;
use crate::machine::membership::{Announcement, SUPPORTED_VERSION};
use crate::machine::proposal::{BatchHeader, Proposal};
use crate::machine::{Command, Rules, origin};
use crate::model::Uptime;
use crate::planted::{self, Bug};
use crate::store::View;

/// Batches in flight. Two keep the pipeline busy, and while they are out, requests gather into the next.
const SHARES: usize = 2;
/// More go out only behind full ones.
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
}

pub(super) struct Writer {
    /// The header of the next batch.
    next: BatchHeader,
    queue: VecDeque<(Option<Caller>, Command)>,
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
        let announcement = Announcement {
            name: config.name.clone(),
            peer_address: config.peer_address.clone(),
            client_address: config.client_address.clone(),
            supported_version: SUPPORTED_VERSION,
        };
        let rules = Rules::from(&config.limits);
        Self {
            next: BatchHeader { origin: identity.id, epoch: identity.epoch, number: 0, rules },
            queue: [(None, Command::Announce(announcement))].into(),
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

    pub fn push(&mut self, id: RequestId, command: Command, deadline: Uptime) {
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
            self.seal(load.div_ceil(SHARES), small_bytes, config.limits.batch_bytes);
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
        self.in_flight.len() < WINDOW && partial.count() < SHARES
    }

    fn seal(&mut self, share: usize, small_bytes: usize, batch_bytes: usize) {
        let (mut data, mut callers) = (std::mem::take(&mut self.draft), Vec::new());
        codec::encode_into(&Proposal::Batch(self.next), &mut data);
        while let Some((caller, command)) = self.queue.pop_front() {
            codec::encode_into(&command, &mut data);
            callers.push(caller);
            if data.len() >= batch_bytes || callers.len() >= share && data.len() >= small_bytes {
                break;
            }
        }
        self.in_flight.push_back(Batch { number: self.next.number, data: data[..].into(), callers });
        data.clear();
        data.shrink_to(2 * batch_bytes);
        self.draft = data;
        self.next.number += 1;
    }

    /// Answers the callers of every batch that `view` has applied.
    pub fn collect(&mut self, view: &View, outbox: &mut Outbox) -> Result<(), Fault> {
        if self.in_flight.is_empty() {
            return Ok(());
        }
        let progress = origin::progress(view, self.next.origin)?;
        let applied =
            |batch: &&Batch| progress.epoch == self.next.epoch && batch.number < progress.next_batch;
        while let Some(batch) = self.in_flight.front().filter(applied) {
            for (caller, answer) in
                batch.callers.iter().zip(origin::answers(view, self.next.origin, batch.number)?)
            {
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
