//! Dedup of a session's appends, and the answers that it keeps for that.
//!
//! Answers are stored in a ring of pages. A busy writer's appends come one after another in an entry, so a
//! [`Streak`] holds its session and its open page aside, and writes the two rows once for all of them.

use bincode::{Decode, Encode};

use super::{Kind, Session, SessionStep, alive, check_turn, fenced};
use crate::failure::{Failure, Reason};
use crate::machine::append::Appended;
use crate::machine::command::Answer;
use crate::machine::{Apply, Outcome};
use crate::model::LogId;
use crate::planted::{self, Bug};
use crate::store::{Row, Table, View};

const PAGE_ANSWERS: u64 = 16;

/// The answers to consecutive seq_nos, each with the epoch that asked.
#[derive(Default, Encode, Decode)]
struct Page(Vec<(u64, Answer)>);

impl Row for Page {
    const TABLE: Table = Table::sessions(1);
    /// The session's id, and the page's place in the ring.
    type Key = (u64, u32);
}

impl Session {
    /// One more than the answers fill, since the newest page starts empty.
    fn pages(&self) -> u64 {
        u64::from(self.answers_kept).div_ceil(PAGE_ANSWERS) + 1
    }

    fn page_of(&self, seq_no: u64) -> (u64, u32) {
        (self.id, ((seq_no - 1) / PAGE_ANSWERS % self.pages()) as u32)
    }
}

/// A session whose rows are out of date. Only [`once`] knows that, so any other command ends it first.
pub(in crate::machine) struct Streak {
    log: LogId,
    name: String,
    session: Session,
    /// The page of the session's last seq_no.
    page: Page,
}

impl Streak {
    fn goes_on_with(&self, log: LogId, step: &SessionStep) -> bool {
        (self.log, self.session.epoch, self.session.last_seq_no + 1) == (log, step.epoch, step.seq_no)
            && self.name == step.name
    }

    fn save_page(&self, apply: &mut Apply) {
        apply.store().put(self.log, &self.session.page_of(self.session.last_seq_no), &self.page);
    }

    fn take_step(
        mut self,
        apply: &mut Apply,
        step: &SessionStep,
        append: impl FnOnce(&mut Apply) -> Result<Appended, Failure>,
    ) -> Result<Outcome, Failure> {
        let result = if step.chained && self.session.halted {
            Reason::FailedPrecondition
                .refuse(format!("an earlier append of the session {:?} was refused", self.name))
        } else {
            append(apply)
        };
        if self.page.0.len() as u64 == PAGE_ANSWERS {
            self.save_page(apply);
            self.page.0.clear();
        }
        let session = &mut self.session;
        session.events += result.as_ref().map_or(0, |appended| appended.head.0 - appended.first.0);
        (session.last_seq_no, session.last_used, session.halted) =
            (step.seq_no, apply.now(), result.is_err());
        let answer = Answer::of(result.map(Outcome::Appended))?;
        self.page.0.push((step.epoch, answer.clone()));
        apply.streak = Some(self);
        answer.into_result()
    }
}

pub(in crate::machine) fn end_streak(apply: &mut Apply) {
    if let Some(streak) = apply.streak.take() {
        streak.save_page(apply);
        apply.store().put(streak.log, &streak.name, &streak.session);
    }
}

/// Runs `append` if `step` is the session's next, and keeps its answer. A used step gets the kept answer.
pub(in crate::machine) fn once(
    apply: &mut Apply,
    log: LogId,
    step: &SessionStep,
    append: impl FnOnce(&mut Apply) -> Result<Appended, Failure>,
) -> Result<Outcome, Failure> {
    if let Some(streak) = apply.streak.take_if(|streak| streak.goes_on_with(log, step)) {
        return streak.take_step(apply, step, append);
    }
    end_streak(apply);
    let (name, session) = (&step.name, alive(apply.view(), log, step)?);
    if session.kind != Kind::Native {
        return Reason::FailedPrecondition
            .refuse(format!("the session {name:?} belongs to an agent or an edge, and takes no appends"));
    }
    if step.seq_no <= session.last_seq_no {
        tracing::debug!(rare = "in_doubt_retry");
        if planted::is_on(Bug::NoDedup) {
            return append(apply).map(Outcome::Appended);
        }
        return kept_answer(apply.view(), log, &session, step);
    }
    if step.epoch != session.epoch {
        return fenced(name);
    }
    check_turn(&session, step)?;
    let page = match session.last_seq_no % PAGE_ANSWERS {
        0 => Page::default(),
        _ => apply.view().get(log, &session.page_of(step.seq_no))?.unwrap_or_default(),
    };
    Streak { log, name: name.clone(), session, page }.take_step(apply, step, append)
}

/// Runs `check` if `step` has been used. Only a planted bug has a use for that.
pub(in crate::machine) fn if_repeated(
    apply: &mut Apply,
    log: LogId,
    step: &SessionStep,
    check: impl FnOnce(&Apply) -> Result<(), Failure>,
) -> Result<(), Failure> {
    end_streak(apply);
    match apply.view().get::<Session>(log, &step.name)? {
        Some(session) if step.seq_no <= session.last_seq_no => check(apply),
        _ => Ok(()),
    }
}

fn kept_answer(view: &View, log: LogId, session: &Session, step: &SessionStep) -> Result<Outcome, Failure> {
    let is_kept = session.last_seq_no - step.seq_no < session.answers_kept.into();
    let page = if is_kept { view.get::<Page>(log, &session.page_of(step.seq_no))? } else { None };
    match page.and_then(|page| page.0.into_iter().nth(((step.seq_no - 1) % PAGE_ANSWERS) as usize)) {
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

/// Deletes the answers of `session`, and returns how many rows that was.
pub(super) fn delete(apply: &mut Apply, log: LogId, session: &Session) -> usize {
    let used = session.last_seq_no.div_ceil(PAGE_ANSWERS).min(session.pages());
    let pages = if session.kind == Kind::Native { used as u32 } else { 0 };
    (0..pages).for_each(|page| apply.store().delete::<Page>(log, &(session.id, page)));
    pages as usize
}
