//! Sessions: seq_nos are used once each, in order and without gaps, and an open fences earlier epochs.
//!
//! That a step has one answer is held by [`steps`](super::steps), and that its events are stored once by
//! [`durability`](super::durability), as the other checkers rest on both.

use std::collections::BTreeMap;

use super::log::Log;
use super::steps::{self, Step, StepKey};
use super::{Promise, Violation};
use crate::history::{Call, Opened, Operation, Outcome, Position, Refusal, Reply};

pub(super) const PROMISE: Promise = Promise("dedup");

/// The opens of every session in a log.
pub(super) struct Opens<'h> {
    /// By name and epoch.
    answered: BTreeMap<(&'h str, u64), (&'h Operation, Opened)>,
    /// When the first open with an unknown outcome began.
    in_doubt: BTreeMap<&'h str, u64>,
}

pub(super) fn check(log: &Log) -> Result<usize, Violation> {
    let opens = Opens::gather(log);
    opens.check_epochs(log)?;
    let mut previous: Option<(StepKey, &Step)> = None;
    let mut last_stored: Option<(StepKey, &Step, Position)> = None;
    // With expiry a new epoch may count from 1 again, so only steps of one epoch can be compared.
    let mut used: Vec<_> = log.steps.iter().filter(|(_, step)| is_used(log, step)).collect();
    let life =
        |(name, _, epoch): StepKey<'_>| (name.to_owned(), log.options.sessions_expire.then_some(epoch));
    used.sort_by_cached_key(|&(&key, _)| life(key));
    for (&key @ (name, seq_no, epoch), step) in used {
        if let Some(((_, before, old), other)) = previous.filter(|&(other, _)| life(other) == life(key))
            && (before == seq_no || old > epoch)
        {
            let message =
                format!("the session {name:?} used seq_no {before} in epoch {old}, and {seq_no} in {epoch}");
            return PROMISE.broken(shown(other).chain(shown(step)), message);
        }
        previous = Some((key, step));
        if let Some(first) = position(log, step) {
            if let Some(((_, before, _), other, _)) =
                last_stored.filter(|&(other, _, at)| life(other) == life(key) && at >= first)
            {
                let message = format!("seq_no {seq_no} of the session {name:?} overtook seq_no {before}");
                return PROMISE.broken(shown(other).chain(shown(step)), message);
            }
            last_stored = Some((key, step, first));
        }
        check_predecessor(log, key, step)?;
        opens.check_fence(log, key, step)?;
    }
    let mut judged = opens.answered.len();
    for &operation in &log.operations {
        if let Some(key) = steps::key(operation) {
            check_refusal(log, &opens, operation, key)?;
            judged += 1;
        }
    }
    Ok(judged)
}

fn shown<'h>(step: &Step<'h>) -> impl Iterator<Item = &'h Operation> + use<'h> {
    step.began.into_iter().chain(step.answer)
}

/// Where the step stored its events. Events that another step sent too may be that one's doing.
fn position(log: &Log, step: &Step) -> Option<Position> {
    let write = log.writes.of(step.append.events.first()?);
    let key = steps::key(step.began?);
    let alone = || write.tries.iter().all(|&other| steps::key(other) == key);
    write.first.filter(|_| step.answer.map_or_else(alone, |answer| answer.reply().is_some()))
}

/// Whether the step surely took its seq_no.
fn is_used(log: &Log, step: &Step) -> bool {
    match step.answer {
        Some(answer) => !matches!(answer.refusal(), Some(Refusal::Fenced | Refusal::Invalid)),
        None => position(log, step).is_some(),
    }
}

/// Whether the step may have taken its seq_no: by being stored, or by a refusal that nobody heard.
fn may_be_used(log: &Log, step: &Step) -> bool {
    if step.answer.is_some() || step.began.is_none() {
        return step.answer.is_some_and(|answer| answer.refusal() != Some(&Refusal::Fenced));
    }
    let append = step.append;
    append.events.first().is_none_or(|event| log.writes.of(event).first.is_some())
        || append.condition.is_some()
        || append.session.as_ref().is_some_and(|step| step.chained)
        || !log.holes.is_empty()
        || log.operations.iter().any(|operation| matches!(operation.call, Call::Archive(_)))
}

/// The steps with a seq_no in the epochs up to `epoch`.
fn sent<'l, 'h>(log: &'l Log<'h>, (name, seq_no, epoch): StepKey<'h>) -> impl Iterator<Item = &'l Step<'h>> {
    log.steps.range((name, seq_no, 0)..=(name, seq_no, epoch)).map(|(_, step)| step)
}

fn check_predecessor<'h>(log: &Log<'h>, key: StepKey<'h>, step: &Step<'h>) -> Result<(), Violation> {
    let (name, seq_no, epoch) = key;
    let before = (name, seq_no.saturating_sub(1), epoch);
    let end = step.answer.map_or(u64::MAX, Operation::end);
    let in_time = |other: &Step| other.began.is_some_and(|began| began.start() <= end);
    if seq_no > 1 && !sent(log, before).any(|other| in_time(other) && may_be_used(log, other)) {
        let message = format!("the session {name:?} used seq_no {seq_no} without {}", seq_no - 1);
        return PROMISE.broken(sent(log, before).flat_map(shown).chain(shown(step)), message);
    }
    let chained = step.append.session.as_ref().is_some_and(|step| step.chained);
    let other = log.steps.get(&before).filter(|_| chained);
    let fault = match step.refusal() {
        Some(Refusal::Chained) if other.is_none_or(|other| position(log, other).is_some()) => {
            "was refused as chained, but follows no refusal"
        }
        None if other.is_some_and(|other| other.refusal().is_some() && is_used(log, other)) => {
            "was stored, though it is chained to a refusal"
        }
        _ => return Ok(()),
    };
    let involved = other.into_iter().flat_map(shown).chain(shown(step));
    PROMISE.broken(involved, format!("seq_no {seq_no} of the session {name:?} {fault}"))
}

fn check_refusal<'h>(
    log: &Log<'h>,
    opens: &Opens<'h>,
    operation: &'h Operation,
    (name, seq_no, epoch): StepKey<'h>,
) -> Result<(), Violation> {
    if operation.refusal() != Some(&Refusal::OutOfOrder) {
        return opens.check_refusal(log, operation, name, epoch);
    }
    let before = seq_no.saturating_sub(1);
    let by_open = opens.answered.get(&(name, epoch)).filter(|(_, opened)| opened.last_seq_no >= before);
    let by_step = log.steps.get(&(name, before, epoch)).filter(|step| is_used(log, step));
    let proof = by_open.map(|&(open, _)| open).or(by_step.and_then(|step| step.answer));
    match proof.filter(|proof| proof.end() < operation.start()) {
        Some(proof) => {
            let message =
                format!("{} was refused as out of order, after seq_no {before} was used", operation.id);
            PROMISE.broken([proof, operation], message)
        }
        None => Ok(()),
    }
}

impl<'h> Opens<'h> {
    pub fn gather(log: &Log<'h>) -> Self {
        let mut opens = Self { answered: BTreeMap::new(), in_doubt: BTreeMap::new() };
        for &operation in &log.operations {
            match (&operation.call, &operation.outcome) {
                (Call::OpenSession(open), Outcome::Ok(Reply::OpenSession(opened))) => {
                    opens.answered.entry((&open.name, opened.epoch)).or_insert((operation, *opened));
                }
                (Call::OpenSession(open), Outcome::Unknown) => {
                    opens.in_doubt.entry(&open.name).or_insert(operation.start());
                }
                _ => {}
            }
        }
        opens
    }

    /// The opens that fence `epoch`, in order.
    pub fn after(&self, name: &'h str, epoch: u64) -> impl Iterator<Item = (&'h Operation, Opened)> {
        let later = self.answered.range((name, epoch)..=(name, u64::MAX)).map(|(_, &open)| open);
        later.filter(move |(_, opened)| opened.epoch > epoch)
    }

    /// A holder is fenced only by an open, and a session expires only if it can.
    pub fn check_refusal(
        &self,
        log: &Log,
        operation: &Operation,
        name: &'h str,
        epoch: u64,
    ) -> Result<(), Violation> {
        let may_be_fenced = || {
            let answered = self.after(name, epoch).map(|(open, _)| open.start());
            self.in_doubt.get(name).copied().into_iter().chain(answered).any(|start| start <= operation.end())
        };
        let fault = match operation.refusal() {
            Some(Refusal::Fenced) if !may_be_fenced() => {
                "was fenced, but nobody had opened its session again"
            }
            Some(Refusal::SessionExpired) if !log.options.sessions_expire => "found its session gone",
            _ => return Ok(()),
        };
        let open = self.answered.get(&(name, epoch)).map(|&(open, _)| open);
        PROMISE.broken(open.into_iter().chain([operation]), format!("{} {fault}", operation.id))
    }

    /// Epochs differ and rise, and an open reports a seq_no that an earlier holder may have used.
    fn check_epochs(&self, log: &Log<'h>) -> Result<(), Violation> {
        let mut last_begun: BTreeMap<&str, &Operation> = BTreeMap::new();
        for (&(name, epoch), &(open, _)) in &self.answered {
            let lower = last_begun.entry(name).or_insert(open);
            if open.end() < lower.start() {
                return PROMISE.broken([open, *lower], format!("the epoch of {name:?} fell from {epoch}"));
            }
            *lower = std::cmp::max_by_key(*lower, open, |open| open.start());
        }
        for &operation in &log.operations {
            let (Call::OpenSession(open), Some(Reply::OpenSession(opened))) =
                (&operation.call, operation.reply())
            else {
                continue;
            };
            let (name, Opened { epoch, last_seq_no }) = (open.name.as_str(), *opened);
            let (twin, _) = self.answered[&(name, epoch)];
            if twin.id != operation.id {
                return PROMISE.broken([twin, operation], format!("two opens of {name:?} got epoch {epoch}"));
            }
            if let Some((higher, later)) = self.after(name, epoch).next()
                && later.last_seq_no < last_seq_no
                && !log.options.sessions_expire
            {
                let message =
                    format!("the last seq_no of {name:?} fell from {last_seq_no} to {}", later.last_seq_no);
                return PROMISE.broken([higher, operation], message);
            }
            let numbered = log.steps.range((name, 0, 0)..=(name, u64::MAX, u64::MAX)).next().is_some();
            let in_time = |step: &Step| step.began.is_some_and(|began| began.start() <= operation.end());
            let mut candidates = sent(log, (name, last_seq_no, epoch.saturating_sub(1)));
            if numbered && last_seq_no > 0 && !candidates.any(|step| in_time(step) && may_be_used(log, step))
            {
                let message =
                    format!("{} reports seq_no {last_seq_no} as used, which it was not", operation.id);
                return PROMISE.broken([operation], message);
            }
        }
        Ok(())
    }

    /// A used step lies between the open of its epoch and the next.
    fn check_fence(
        &self,
        log: &Log,
        (name, seq_no, epoch): StepKey<'h>,
        step: &Step<'h>,
    ) -> Result<(), Violation> {
        let own =
            self.answered.get(&(name, epoch)).copied().filter(|(_, opened)| opened.last_seq_no >= seq_no);
        let next = self.after(name, epoch).next().filter(|(open, opened)| {
            step.began.is_some_and(|began| open.end() < began.start())
                || (opened.last_seq_no < seq_no && !log.options.sessions_expire)
        });
        let Some((open, Opened { epoch: other, last_seq_no })) = own.or(next) else { return Ok(()) };
        let message = format!(
            "the session {name:?} used seq_no {seq_no} in epoch {epoch}, though {} began epoch {other} after seq_no {last_seq_no}",
            open.id
        );
        PROMISE.broken(shown(step).chain([open]), message)
    }
}
