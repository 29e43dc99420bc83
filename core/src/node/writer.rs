//! Takes this node's writes to the leader, whoever that is, until they are applied.
//!
//! A request waits in the [`Backlog`], where it can still be refused. Once it is in a numbered batch it is never
//! withdrawn: the batch is sent again after each change of leader and each silence, which is safe because
//! [`crate::machine::dispatch::origin`] applies each number once. From then on a deadline can only say "unknown".

use std::collections::VecDeque;
use std::sync::Arc;

use super::backlog::{Backlog, Caller, Part, Prepared};
use super::consensus::Leader;
use super::identity::Identity;
use super::lifecycle::Trouble;
use super::message::Body;
use super::outbox::Outbox;
use super::replica::Replica;
use super::{Config, Health, Output, RequestId};
use crate::codec::{self, TooNew, Version};
use crate::failure::{Failure, Reason};
use crate::machine::dispatch::command::Outcome;
use crate::machine::dispatch::guard::Guarded;
use crate::machine::dispatch::members::Announce;
use crate::machine::dispatch::origin;
use crate::machine::dispatch::pieces::{self, Piece};
use crate::machine::dispatch::proposal::{BatchHeader, Proposal};
use crate::machine::state::answer::Answer;
use crate::machine::state::apply::Rules;
use crate::model::Uptime;
use crate::store::View;

/// The most batches in flight.
const WINDOW: usize = 4;
const _: () = assert!(WINDOW as u64 <= origin::ANSWER_SLOTS);

/// Of those, the pieces of large commands. The rest of the window is for writes that would otherwise wait behind megabytes.
const PIECES_IN_FLIGHT: usize = 2;

/// Requests that all wait in one batch are all decoded, synced, applied and answered at once, and each stage idles in
/// turn. So the load is split.
#[derive(Clone, Copy)]
struct Split {
    /// The batches in flight that may be part full. While they are out, requests gather into the next.
    shares: usize,
    /// A batch is not cut off below this.
    small_bytes: usize,
}

pub(super) const SMALL_BATCH_BYTES: usize = 4 << 10;
const ALONE: Split = Split { shares: WINDOW, small_bytes: SMALL_BATCH_BYTES };
/// Each batch costs a round of messages too.
const REPLICATED: Split = Split { shares: 2, small_bytes: 64 << 10 };

/// The longest wait before sending again, as a multiple of the shortest.
const MOST_PATIENCE: u64 = 4;

struct Batch {
    number: u64,
    /// Whether a piece of a large command was due when it was made.
    is_piece: bool,
    data: Arc<[u8]>,
    /// See [`origin::chain`].
    hash: u64,
    /// One for each command; `None` if nobody waits any more.
    callers: Vec<Option<Caller>>,
    /// Set if this node has applied the batch itself. Unlike the stored answers, these have their words.
    answers: Option<Vec<Answer<Outcome>>>,
}

pub(super) struct Writer {
    /// The header of the next batch.
    next: BatchHeader,
    /// The epoch that the directory had when the node started.
    epoch_before: u64,
    /// The hash of the last batch made.
    hash: u64,
    /// Always the first batch, and alone in it.
    announcement: Option<Announce>,
    backlog: Backlog,
    /// The caller of the command whose first pieces have been sent, and whether it has given up.
    in_pieces: Option<(RequestId, bool)>,
    /// Since when that command's last piece has waited for another node's command.
    yielding_since: Option<Uptime>,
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
    pub fn new(identity: &Identity, epoch_before: u64, config: &Config) -> Self {
        let announcement = Announce {
            name: config.name.clone(),
            peer_address: config.peer_address.clone(),
            client_address: config.client_address.clone(),
            supported_version: config.version,
        };
        let rules = Rules::from(&config.limits);
        Self {
            next: BatchHeader { origin: identity.id, epoch: identity.epoch, number: 0, rules, piece: None },
            epoch_before,
            hash: 0,
            announcement: Some(announcement),
            backlog: Backlog::new(&config.limits),
            in_pieces: None,
            yielding_since: None,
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

    pub fn push(&mut self, caller: Option<Caller>, lane: u64, prepared: Prepared) {
        self.backlog.push(caller, lane, prepared);
    }

    pub fn waiting(&self) -> usize {
        self.backlog.len()
    }

    /// Numbers what the window has room for, and sends what `leader` may not have.
    pub fn send(&mut self, replica: &Replica, config: &Config, outbox: &mut Outbox) {
        let Some(leader) = replica.consensus.leader() else { return };
        let now = outbox.now.uptime;
        if self.in_flight.is_empty() || self.sent_to != Some(leader) {
            (self.sent, self.sent_to, self.last_progress, self.patience) = (0, Some(leader), now, 1);
        } else if now.ms_since(self.last_progress) >= self.patience * config.timing.retry_ms() {
            tracing::debug!(rare = "batch_resent");
            (self.sent, self.last_progress, self.patience) = (0, now, MOST_PATIENCE.min(2 * self.patience));
        }
        self.backlog.set_congested(replica.machine.state.store.is_congested());
        let Split { shares, small_bytes } = if replica.is_alone() { ALONE } else { REPLICATED };
        let load = self.backlog.len() + self.in_flight.iter().map(|batch| batch.callers.len()).sum::<usize>();
        let (batch_bytes, mut aside) = (config.limits.batch_bytes, None);
        while self.has_room(shares, batch_bytes) {
            if self.must_yield(replica, config, now) {
                aside = Some(self.backlog.set_pieces_aside());
            }
            if !self.seal(load.div_ceil(shares), small_bytes, batch_bytes, outbox) {
                break;
            }
        }
        aside.into_iter().for_each(|aside| self.backlog.put_back(aside));
        for batch in self.in_flight.range(self.sent..) {
            let oldest = self.in_flight[0].number;
            outbox.send(leader.id, Body::Forward { oldest, data: batch.data.clone() });
        }
        self.sent = self.in_flight.len();
    }

    /// Whether a last piece is next, and must wait its turn. It waits only so long, as the other node may be stuck.
    fn must_yield(&mut self, replica: &Replica, config: &Config, now: Uptime) -> bool {
        let state = &replica.machine.state;
        let members = state.membership.members.iter().map(|member| member.peer.id);
        matches!(self.backlog.peek(), Some(Part::Piece(Piece { is_last: true, .. }, _)))
            && pieces::has_earlier(state.store.view(), self.next.origin, members).unwrap_or(false)
            && now.ms_since(*self.yielding_since.get_or_insert(now)) < 2 * config.timing.election_ms
    }

    fn has_room(&self, shares: usize, batch_bytes: usize) -> bool {
        let partial = self.in_flight.iter().filter(|batch| !batch.is_piece && batch.data.len() < batch_bytes);
        // The announcement may raise the cluster's version, and the commands behind it should have the new one.
        let is_announcing = self.next.number > 0 && !self.has_announced();
        !is_announcing && self.in_flight.len() < WINDOW && partial.count() < shares
    }

    /// Makes a batch from the front of the backlog, in the format of the cluster's version. False if nothing is due.
    fn seal(&mut self, share: usize, small_bytes: usize, batch_bytes: usize, outbox: &mut Outbox) -> bool {
        let mut callers = Vec::new();
        self.draft.clear();
        let is_piece = matches!(self.backlog.peek(), Some(Part::Piece(..)));
        if let Some(announcement) = self.announcement.take() {
            Proposal::Batch(self.next).write(outbox.version, &mut self.draft);
            self.add(None, Box::new(announcement.into()), &mut callers, outbox);
        } else if self.in_pieces.take_if(|(_, has_given_up)| *has_given_up).is_some() {
            self.begin_piece(Piece { number: 0, is_last: true });
        } else if is_piece && self.in_flight.iter().filter(|batch| batch.is_piece).count() >= PIECES_IN_FLIGHT
        {
            return false;
        } else if is_piece && let Some((caller, Part::Piece(piece, bytes))) = self.backlog.pop() {
            self.begin_piece(piece);
            self.draft.extend_from_slice(&bytes);
            self.in_pieces = caller.filter(|_| !piece.is_last).map(|caller| (caller.id, false));
            callers.extend(piece.is_last.then_some(caller));
        } else {
            Proposal::Batch(self.next).write(outbox.version, &mut self.draft);
            let mut work_bytes = 0;
            while let Some(Part::Whole(_)) = self.backlog.peek()
                && let Some((caller, Part::Whole(command))) = self.backlog.pop()
            {
                work_bytes += command.command.work_bytes();
                self.add(caller, command, &mut callers, outbox);
                let bytes = self.draft.len();
                if bytes + work_bytes >= batch_bytes || callers.len() >= share && bytes >= small_bytes {
                    break;
                }
            }
            if callers.is_empty() {
                return self.backlog.peek().is_some();
            }
        }
        self.hash = origin::chain(self.hash, &self.draft);
        let (number, data) = (self.next.number, self.draft[..].into());
        self.in_flight.push_back(Batch { number, data, is_piece, hash: self.hash, callers, answers: None });
        self.next.number += 1;
        self.draft.clear();
        self.draft.shrink_to(2 * batch_bytes);
        true
    }

    fn begin_piece(&mut self, piece: Piece) {
        self.yielding_since = None;
        Proposal::Batch(BatchHeader { piece: Some(piece), ..self.next })
            .write(Version::NEWEST, &mut self.draft);
    }

    /// Adds `command` to the draft, or turns it away if some member could not apply it.
    fn add(
        &mut self,
        caller: Option<Caller>,
        command: Box<Guarded>,
        callers: &mut Vec<Option<Caller>>,
        outbox: &mut Outbox,
    ) {
        let (start, version) = (self.draft.len(), outbox.version);
        let Err(TooNew { feature, needs }) = codec::encode_as(version, &command, &mut self.draft) else {
            return callers.push(caller);
        };
        self.draft.truncate(start);
        tracing::debug!(rare = "command_too_new");
        let refusal = Reason::FailedPrecondition.refusal(format!(
            "{feature} needs cluster version {needs}, and the cluster is at version {version}; upgrade every member, \
             and remove those that will not return"
        ));
        let Guarded { guard, command } = *command;
        match (command.refuse(refusal), caller) {
            (Ok(command), _) => self.add(caller, Box::new(Guarded { guard, command }), callers, outbox),
            (Err(refusal), Some(Caller { id, .. })) => {
                outbox.push(Output::Written { id, result: Err(refusal.into()) })
            }
            (Err(_), None) => {}
        }
    }

    /// Fails if the cluster has applied a batch of `epoch` for this id, which no start of this directory has made.
    pub fn check_epoch(&self, epoch: u64) -> Result<(), Trouble> {
        if epoch > self.epoch_before && epoch != self.next.epoch {
            return Err(Trouble::OldCopy("the cluster knows of a start that it does not".to_owned()));
        }
        Ok(())
    }

    /// Takes the answers to a batch that this node has just applied. [`Writer::collect`] gives them out.
    pub fn keep_answers(&mut self, header: BatchHeader, answers: Vec<Answer<Outcome>>) {
        let is_it = |batch: &&mut Batch| (header.epoch, header.number) == (self.next.epoch, batch.number);
        if let Some(batch) = self.in_flight.iter_mut().find(is_it) {
            batch.answers = Some(answers);
        }
    }

    /// Whether [`Writer::collect`] has answers to give out.
    pub fn has_answers(&self) -> bool {
        self.in_flight.iter().any(|batch| batch.answers.is_some())
    }

    /// Answers the callers of every batch that `view` has applied.
    pub fn collect(&mut self, view: &View, outbox: &mut Outbox) -> Result<(), Trouble> {
        if self.in_flight.is_empty() && self.has_announced() {
            return Ok(());
        }
        let progress = origin::progress(view, self.next.origin).map_err(Trouble::Store)?;
        self.check_epoch(progress.epoch)?;
        let applied = |batch: &Batch| progress.epoch == self.next.epoch && batch.number < progress.next_batch;
        // A machine that is resumed with its memory goes on in the same epoch, and makes other batches under old numbers.
        let last = self.in_flight.iter().rfind(|batch| applied(batch));
        if last.is_some_and(|last| (last.number + 1, last.hash) != (progress.next_batch, progress.hash)) {
            return Err(Trouble::OldCopy(
                "the cluster has applied batches of its that it did not make".to_owned(),
            ));
        }
        while let Some(batch) = self.in_flight.front_mut().filter(|batch| applied(batch)) {
            let stored = || {
                tracing::debug!(rare = "answers_from_checkpoint");
                origin::answers(view, self.next.origin, batch.number).map_err(Trouble::Store)
            };
            let answers = batch.answers.take().map_or_else(stored, Ok)?;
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

    /// Fails the requests that can wait no longer.
    pub fn expire(&mut self, now: Uptime, health: &Health, outbox: &mut Outbox) {
        self.fail_in_flight(now, || Failure::Unknown(health.excuse()), outbox);
        self.refuse_waiting(|caller| caller.is_refused(now, health), health, outbox);
        self.backlog.tick();
    }

    /// A command whose last piece has not been sent can be refused too.
    fn refuse_waiting(&mut self, picked: impl Fn(&Caller) -> bool, health: &Health, outbox: &mut Outbox) {
        for Caller { id, .. } in self.backlog.remove(picked) {
            if let Some((_, has_given_up)) = self.in_pieces.as_mut().filter(|(sender, _)| *sender == id) {
                *has_given_up = true;
            }
            outbox.push(Output::Written { id, result: Err(health.refusal().into()) });
        }
    }

    fn fail_in_flight(&mut self, now: Uptime, failure: impl Fn() -> Failure, outbox: &mut Outbox) {
        for caller in self.in_flight.iter_mut().flat_map(|batch| &mut batch.callers) {
            if let Some(Caller { id, .. }) = caller.take_if(|caller| caller.deadline <= now) {
                outbox.push(Output::Written { id, result: Err(failure()) });
            }
        }
    }

    /// The node has a new id. Its backlog stays; its batches are the old id's, and in doubt.
    pub fn renew(&mut self, identity: &Identity, config: &Config, outbox: &mut Outbox) {
        let failure = || Failure::Unknown("the node has given up its id, and is rejoining".to_owned());
        self.fail_in_flight(Uptime(u64::MAX), failure, outbox);
        let begun = self.in_pieces.map(|(id, _)| id);
        self.refuse_waiting(|caller| Some(caller.id) == begun, &Health::CatchingUp, outbox);
        let old = std::mem::replace(self, Self::new(identity, 0, config));
        self.backlog = old.backlog;
    }
}
