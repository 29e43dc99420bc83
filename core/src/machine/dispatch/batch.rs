//! Applies a batch of commands, if it is its node's next.

use super::command::Outcome;
use super::origin::{self, ANSWER_SLOTS, Answers, Origin};
use super::proposal::{BatchHeader, Commands};
use crate::fault::Fault;
use crate::machine::groups::members::end_members_of;
use crate::machine::sessions::answers::SessionCache;
use crate::machine::state::answer::Answer;
use crate::machine::state::apply::Apply;
use crate::model::LogId;
use crate::planted::{self, Bug};

/// Returns an answer for each command, or `None` if the batch is out of turn and has done nothing.
pub(super) fn apply(
    apply: &mut Apply,
    header: BatchHeader,
    commands: Commands,
) -> Result<Option<Vec<Answer<Outcome>>>, Fault> {
    let BatchHeader { origin, epoch, number, rules } = header;
    let before = origin::progress(apply.view(), origin)?;
    let expected = if epoch > before.epoch { 0 } else { before.next_batch };
    let in_turn = number == expected || planted::is_on(Bug::BatchOvertakes) && number > expected;
    if epoch < before.epoch || !in_turn || apply.state.membership.member(origin).is_none() {
        tracing::debug!(rare = "batch_repeated");
        return Ok(None);
    }
    if epoch > before.epoch {
        end_members_of(apply, origin)?;
    }
    (apply.origin, apply.rules) = (Some(origin), rules);
    let (mut answers, mut session) = (Answers(Vec::new()), SessionCache::default());
    for command in commands {
        answers.0.push(Answer::of(command?.apply(apply, &mut session))?);
    }
    session.flush(apply);
    apply.store().put(LogId::CLUSTER, &(origin, number % ANSWER_SLOTS), &answers);
    apply.store().put(LogId::CLUSTER, &origin, &Origin { epoch, next_batch: number + 1, present: true });
    Ok(Some(answers.0))
}
