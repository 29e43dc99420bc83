//! Dedup of a session's appends, and the answers that it keeps for that.
//!
//! Answers are stored in a ring of blocks. A busy writer's appends come one after another in an entry, so a
//! [`SessionCache`] holds its session and its open block aside, and writes the two rows once for all of them.

use quorlog_model::sessions::Digest;

use super::session::{
    AnswerBlock, BLOCK_ANSWERS, EventsHash, Kind, Session, SessionStep, alive, check_turn, fenced,
};
use crate::failure::{Failure, Reason};
use crate::fault::Fault;
use crate::machine::events::Appended;
use crate::machine::state::answer::Answer;
use crate::machine::state::apply::Apply;
use crate::model::{Event, LogId, Query};
use crate::store::{Budget, View};

/// The session of the last append, while its rows are out of date. Flush it before anything else reads them.
#[derive(Default)]
pub(crate) struct SessionCache(Option<CachedSession>);

struct CachedSession {
    log: LogId,
    name: String,
    session: Session,
    /// The block of the session's last seq_no.
    block: AnswerBlock,
    keeps_digest: bool,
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
        events: EventsHash,
        append: impl FnOnce(&mut Apply) -> Result<Appended, Failure>,
    ) -> Result<Appended, Failure> {
        let result =
            if step.chained && self.session.halted { chain_broken(&self.name) } else { append(apply) };
        if self.block.0.len() as u64 == BLOCK_ANSWERS {
            self.save_block(apply);
            self.block.0.clear();
        }
        let session = &mut self.session;
        if let Ok(appended) = &result {
            session.digest = session.digest();
            session.events += appended.head.0 - appended.first.0;
            session.head = Some(appended.head);
        }
        (session.last_seq_no, session.last_used, session.halted) =
            (step.seq_no, apply.now(), result.is_err());
        let answer = Answer::of(result)?;
        self.block.0.push((step.epoch, answer.clone(), events));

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

    /// The digest of the session that has just taken a step, if it keeps one. Whoever stores that step's events extends it.
    pub fn digest(&mut self) -> Option<&mut Digest> {
        self.0.as_mut().filter(|cached| cached.keeps_digest).map(|cached| &mut cached.session.digest)
    }

    /// Runs `append` if `step` is the session's next, and keeps its answer. A used step gets the kept answer.
    pub fn once(
        &mut self,
        apply: &mut Apply,
        log: LogId,
        step: &SessionStep,
        events: EventsHash,
        append: impl FnOnce(&mut Apply) -> Result<Appended, Failure>,
    ) -> Result<Appended, Failure> {
        if let Some(cached) = self.0.as_mut().filter(|cached| cached.goes_on_with(log, step)) {
            return cached.take_step(apply, step, events, append);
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
            let (appended, stored) = kept_answer(apply.view(), log, &session, step)?;
            if stored.xxh3.zip(events.xxh3).is_some_and(|(stored, sent)| stored != sent) {
                return Reason::FailedPrecondition.refuse(format!(
                    "the session {name:?} has stored other events under seq_no {}; go on from {}",
                    step.seq_no,
                    session.last_seq_no + 1
                ));
            }
            return Ok(appended);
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
            .insert(CachedSession {
                log,
                name: name.clone(),
                keeps_digest: session.keeps_digest(),
                session,
                block,
            })
            .take_step(apply, step, events, append)
    }
}

const PAGE: Budget = Budget { events: 1000, bytes: 1 << 20 };

/// Gives `visit` those of an append's events that the log keeps, newest first.
fn visit_backwards(
    view: &View,
    log: LogId,
    appended: Appended,
    mut visit: impl FnMut(Event),
) -> Result<(), Fault> {
    let mut range = appended.first.max(view.span(log).unwrap_or_default().tail)..appended.head;
    while range.start < range.end {
        for stored in view.read_backwards(log, &Query::all(), range.clone(), PAGE)?.events {
            range.end = stored.position;
            visit(stored.event);
        }
    }
    Ok(())
}

/// The digest of the events before those of [`super::commands::Opened::digest`], which were stored in format 1, or
/// before the session was lasting.
///
/// The kept answers say where they are. It reaches back as far as those and the log do, or about 64 MiB.
pub fn older_digest(view: &View, log: LogId, name: &String) -> Result<Digest, Fault> {
    const MOST_BYTES: usize = 64 << 20;
    let Some(session) = view.get::<Session>(log, name)? else { return Ok(Digest::default()) };
    let (mut digest, mut newer, mut bytes) =
        (Digest::empty_at(session.digest().from), session.digest().events, 0);
    for seq_no in (1..=session.last_seq_no).rev() {
        if digest.from == 0 || bytes > MOST_BYTES {
            break;
        }
        let Some((_, answer, _)) = find_answer(view, log, &session, seq_no)? else { break };
        let Answer::Done(appended) = answer else { continue };
        if newer > 0 {
            newer -= appended.head.0 - appended.first.0;
            continue;
        }
        visit_backwards(view, log, appended, |event| {
            bytes += event.size_bytes();
            digest.push_front(&event);
        })?;
    }
    Ok(digest)
}

/// The answer to a used `seq_no` and the epoch that asked, if the session still keeps them.
fn find_answer(
    view: &View,
    log: LogId,
    session: &Session,
    seq_no: u64,
) -> Result<Option<(u64, Answer<Appended>, EventsHash)>, Fault> {
    let is_kept = seq_no > 0 && session.last_seq_no - seq_no < session.answers_kept.into();
    let block = if is_kept { view.get::<AnswerBlock>(log, &session.block_of(seq_no))? } else { None };
    Ok(block.and_then(|block| block.0.into_iter().nth(((seq_no - 1) % BLOCK_ANSWERS) as usize)))
}

fn chain_broken<T>(session: &str) -> Result<T, Failure> {
    Reason::FailedPrecondition.refuse(format!("an earlier append of the session {session:?} was refused"))
}

fn kept_answer(
    view: &View,
    log: LogId,
    session: &Session,
    step: &SessionStep,
) -> Result<(Appended, EventsHash), Failure> {
    let kept = |seq_no| find_answer(view, log, session, seq_no);
    match kept(step.seq_no)? {
        // A kept answer has no words, and these would otherwise not say that the cause lies earlier.
        Some((epoch, Answer::Refused { reason: Reason::FailedPrecondition, .. }, _))
            if epoch == step.epoch
                && step.chained
                && !matches!(kept(step.seq_no - 1)?, Some((_, Answer::Done(_), _))) =>
        {
            chain_broken(&step.name)
        }
        Some((epoch, answer, events)) if epoch == step.epoch => Ok((answer.into_result()?, events)),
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
