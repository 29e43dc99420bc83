//! Dedup of a session's appends, and the answers that it keeps for that.
//!
//! Answers are stored in a ring of blocks. A busy writer's appends come one after another in an entry, so a
//! [`SessionCache`] holds its session and its open block aside, and writes the two rows once for all of them.

use super::session::{AnswerBlock, BLOCK_ANSWERS, Kind, Session, SessionStep, alive, check_turn, fenced};
use crate::failure::{Failure, Reason};
use crate::fault::Fault;
use crate::machine::events::Appended;
use crate::machine::state::answer::Answer;
use crate::machine::state::apply::Apply;
use crate::model::LogId;
use crate::planted::{self, Bug};
use crate::store::View;

/// The session of the last append, while its rows are out of date. Flush it before anything else reads them.
#[derive(Default)]
pub(crate) struct SessionCache(Option<CachedSession>);

struct CachedSession {
    log: LogId,
    name: String,
    session: Session,
    /// The block of the session's last seq_no.
    block: AnswerBlock,
}

impl CachedSession {
    fn goes_on_with(&self, log: LogId, step: &SessionStep) -> bool {
        (self.log, self.session.epoch, self.session.last_seq_no + 1) == (log, step.epoch, step.seq_no)
            && self.name == step.name
    }

    fn save_block(&self, apply: &mut Apply) {
        apply.store().put(self.log, &self.session.block_of(self.session.last_seq_no), &self.block);
    }

    fn take_step(
        &mut self,
        apply: &mut Apply,
        step: &SessionStep,
        append: impl FnOnce(&mut Apply) -> Result<Appended, Failure>,
    ) -> Result<Appended, Failure> {
        let result =
            if step.chained && self.session.halted { chain_broken(&self.name) } else { append(apply) };
        if self.block.0.len() as u64 == BLOCK_ANSWERS {
            self.save_block(apply);
            self.block.0.clear();
        }
        let session = &mut self.session;
        session.events += result.as_ref().map_or(0, |appended| appended.head.0 - appended.first.0);
        (session.last_seq_no, session.last_used, session.halted) =
            (step.seq_no, apply.now(), result.is_err());
        let answer = Answer::of(result)?;
        self.block.0.push((step.epoch, answer.clone()));

        answer.into_result()
    }
}

impl SessionCache {
    pub fn flush(&mut self, apply: &mut Apply) {
        if let Some(cached) = self.0.take() {
            cached.save_block(apply);
            apply.store().put(cached.log, &cached.name, &cached.session);
        }
    }

    /// Runs `append` if `step` is the session's next, and keeps its answer. A used step gets the kept answer.
    pub fn once(
        &mut self,
        apply: &mut Apply,
        log: LogId,
        step: &SessionStep,
        append: impl FnOnce(&mut Apply) -> Result<Appended, Failure>,
    ) -> Result<Appended, Failure> {
        if let Some(cached) = self.0.as_mut().filter(|cached| cached.goes_on_with(log, step)) {
            return cached.take_step(apply, step, append);
        }
        self.flush(apply);
        let (name, session) = (&step.name, alive(apply.view(), log, step)?);
        if session.kind != Kind::Native {
            return Reason::FailedPrecondition.refuse(format!(
                "the session {name:?} belongs to an agent or an edge, and takes no appends"
            ));
        }
        if step.seq_no <= session.last_seq_no {
            tracing::debug!(rare = "in_doubt_retry");
            if planted::is_on(Bug::NoDedup) {
                return append(apply);
            }
            return kept_answer(apply.view(), log, &session, step);
        }
        if step.epoch != session.epoch {
            return fenced(name);
        }
        check_turn(&session, step)?;
        let block = match session.last_seq_no % BLOCK_ANSWERS {
            0 => AnswerBlock::default(),
            _ => apply.view().get(log, &session.block_of(step.seq_no))?.unwrap_or_default(),
        };
        self.0
            .insert(CachedSession { log, name: name.clone(), session, block })
            .take_step(apply, step, append)
    }

    /// Runs `check` if `step` has been used. Only a planted bug has a use for that.
    pub fn if_repeated(
        &mut self,
        apply: &mut Apply,
        log: LogId,
        step: &SessionStep,
        check: impl FnOnce(&Apply) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.flush(apply);
        match apply.view().get::<Session>(log, &step.name)? {
            Some(session) if step.seq_no <= session.last_seq_no => check(apply),
            _ => Ok(()),
        }
    }
}

fn chain_broken(session: &str) -> Result<Appended, Failure> {
    Reason::FailedPrecondition.refuse(format!("an earlier append of the session {session:?} was refused"))
}

fn kept_answer(view: &View, log: LogId, session: &Session, step: &SessionStep) -> Result<Appended, Failure> {
    let kept = |seq_no: u64| -> Result<_, Fault> {
        let is_kept = seq_no > 0 && session.last_seq_no - seq_no < session.answers_kept.into();
        let block = if is_kept { view.get::<AnswerBlock>(log, &session.block_of(seq_no))? } else { None };
        Ok(block.and_then(|block| block.0.into_iter().nth(((seq_no - 1) % BLOCK_ANSWERS) as usize)))
    };
    match kept(step.seq_no)? {
        // A kept answer has no words, and these would otherwise not say that the cause lies earlier.
        Some((epoch, Answer::Refused { reason: Reason::FailedPrecondition, .. }))
            if epoch == step.epoch
                && step.chained
                && !matches!(kept(step.seq_no - 1)?, Some((_, Answer::Done(_)))) =>
        {
            chain_broken(&step.name)
        }
        Some((epoch, answer)) if epoch == step.epoch => answer.into_result(),
        // Another holder used this number, so this holder's append under it was never stored.
        Some(_) if step.epoch != session.epoch => fenced(&step.name),
        Some(_) => Reason::FailedPrecondition.refuse(format!(
            "an earlier holder of the session {:?} used seq_no {}; go on from {}",
            step.name,
            step.seq_no,
            session.last_seq_no + 1
        )),
        None => Err(Failure::Unknown(format!(
            "seq_no {} is older than the {} answers that the session {:?} keeps",
            step.seq_no, session.answers_kept, step.name
        ))),
    }
}
