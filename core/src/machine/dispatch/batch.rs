//! Applies a batch of commands, if it is its node's next, and stops wherever its slice runs out.

use super::command::{Command, Outcome};
use super::guard::{Guard, Guarded, check_unguarded};
use super::origin::{self, ANSWER_SLOTS, Answers, Origin};
use super::proposal::{BatchHeader, Commands};
use super::{needs, pieces};
use crate::fault::Fault;

use crate::machine::append::{Append, Appending};
use crate::machine::groups::members::end_members_of;
use crate::machine::state::answer::Answer;
use crate::machine::state::apply::{Apply, Slice, State};
use crate::model::LogId;

/// A batch that is being applied.
pub(super) struct Batch {
    pub header: BatchHeader,
    /// Its node's session, as it will be afterwards.
    origin: Origin,
    commands: Commands,
    /// The held pieces that have been put together so far, and how many, if this batch is the last piece.
    gathered: Option<(Vec<u8>, u32)>,
    /// The next append, while its condition is being searched.
    searching: Option<Box<(Guard, Append)>>,
    appending: Appending,
    answers: Answers,
}

impl Batch {
    /// `None` if the batch is out of turn, and does nothing. `data` is the whole of its entry.
    pub fn begin(
        apply: &mut Apply,
        header: BatchHeader,
        mut commands: Commands,
        data: &[u8],
    ) -> Result<Option<Self>, Fault> {
        let BatchHeader { origin: node, epoch, number, piece, .. } = header;
        let mut origin = origin::progress(apply.view(), node)?;
        let is_new_epoch = epoch > origin.epoch;
        let (expected, hash) = if is_new_epoch { (0, 0) } else { (origin.next_batch, origin.hash) };
        if epoch < origin.epoch || number != expected || apply.state.membership.member(node).is_none() {
            tracing::debug!(rare = "batch_repeated");
            return Ok(None);
        }
        if is_new_epoch {
            end_members_of(apply, node)?;
        }
        if is_new_epoch || piece.is_some_and(|piece| piece.number == 0) {
            pieces::drop_all(apply, node, &mut origin);
        }
        let mut gathered = None;
        match piece {
            Some(piece) if piece.is_last => {
                gathered = Some((Vec::with_capacity(origin.piece_bytes + commands.data.len()), 0));
            }
            Some(_) => pieces::hold(apply, node, &mut origin, std::mem::take(&mut commands.data)),
            None => {}
        }
        Ok(Some(Self {
            header,
            origin: Origin {
                epoch,
                next_batch: number + 1,
                present: true,
                hash: origin::chain(hash, data),
                ..origin
            },
            commands,
            gathered,
            searching: None,
            appending: Appending::default(),
            answers: Answers(Vec::new()),
        }))
    }

    /// Goes on until `slice` is spent, and gives an answer for each command once all are applied.
    pub fn resume(
        &mut self,
        state: &mut State,
        slice: &mut Slice,
    ) -> Result<Option<Vec<Answer<Outcome>>>, Fault> {
        let BatchHeader { origin: node, number, rules, .. } = self.header;
        let apply = &mut Apply { state, rules, origin: Some(node) };
        while self.appending.digest_more(slice) {
            if self.gathered.is_none() && self.searching.is_none() && self.commands.data.is_empty() {
                self.appending.flush(apply);
                apply.store().put(LogId::CLUSTER, &(node, number % ANSWER_SLOTS), &self.answers);
                apply.store().put(LogId::CLUSTER, &node, &self.origin);
                return Ok(Some(std::mem::take(&mut self.answers.0)));
            }
            if slice.is_spent() {
                break;
            }
            self.step(apply, slice)?;
        }
        Ok(None)
    }

    fn step(&mut self, apply: &mut Apply, slice: &mut Slice) -> Result<(), Fault> {
        if let Some((mut whole, count)) = self.gathered.take() {
            if count < self.origin.pieces {
                let piece = pieces::get(apply.view(), self.header.origin, count)?;
                slice.spend(piece.len());
                whole.extend_from_slice(&piece);
                self.gathered = Some((whole, count + 1));
            } else {
                tracing::debug!(rare = "pieces_joined");
                whole.extend_from_slice(&self.commands.data);
                self.commands.data = whole.into();
                pieces::drop_all(apply, self.header.origin, &mut self.origin);
            }
        } else if let Some(mut searching) = self.searching.take() {
            if !self.append(apply, slice, &searching.0, &mut searching.1)? {
                self.searching = Some(searching);
            }
        } else if let Some((mut decoded, bytes)) = self.commands.next()? {
            slice.spend(Slice::COMMAND + bytes);
            if self.commands.version.is_first()
                && let Err(failure) = check_unguarded(apply.view(), &decoded.command)
            {
                self.answers.0.push(Answer::of(Err(failure))?);
                return Ok(());
            }
            if let Guarded { guard, command: Command::Append(append) } = &mut decoded
                && !slice.is_spent()
                && self.append(apply, slice, guard, append)?
            {
                return Ok(());
            }
            match decoded {
                Guarded { guard, command: Command::Append(append) } => {
                    self.searching = Some((guard, append).into())
                }
                guarded => {
                    slice.spend(guarded.command.work_bytes());
                    self.appending.flush(apply);
                    self.answers.0.push(Answer::of(guarded.apply(apply))?);
                }
            }
        }
        Ok(())
    }

    /// Applies an append, unless its condition needs more work first.
    fn append(
        &mut self,
        apply: &mut Apply,
        slice: &mut Slice,
        guard: &Guard,
        append: &mut Append,
    ) -> Result<bool, Fault> {
        if !append.clear_in_apply(apply, slice)? {
            return Ok(false);
        }
        let appended = (guard.check(apply.view(), || needs::appending(append, apply.view())))
            .and_then(|()| self.appending.apply(apply, guard.token, append));
        self.answers.0.push(Answer::of(appended.map(Outcome::from))?);
        Ok(true)
    }
}
