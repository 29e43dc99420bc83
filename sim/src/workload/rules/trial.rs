//! A client whose every command has a known outcome. It gives up at the first that has none.

use std::cell::{Cell, RefCell};
use std::fmt::Debug;

use quorlog_core::failure::{Failure, Reason};
use quorlog_core::logs::{self, CreateLog, LogRef};
use quorlog_core::model::{Position, StoredEvent, Timestamp};
use quorlog_core::read::{self, View};
use quorlog_core::{Guarded, Outcome, Request, fault};
use tokio::sync::oneshot;

use crate::process::Mail;
use crate::workload::{Client, Log, NodeIndex};
use crate::world::now_ms;
use crate::{Dice, Fault, observer};

/// Why a trial ends early.
#[derive(Debug)]
pub(super) enum Halt {
    /// A command may or may not take effect, so the model cannot go on.
    Doubt,
    Fault(fault::Fault),
    Broken(String),
}

pub(super) type Step<T = ()> = Result<T, Halt>;

/// What the state machine says. Its words are left out, as they are not state.
pub(super) type Answer<T> = Result<T, Reason>;

/// Stands for "outcome unknown" from the state machine itself. A trial gives out no other `Unavailable`.
pub(super) const UNKNOWN: Reason = Reason::Unavailable;

pub(super) const DAY_MS: i64 = 24 * 60 * 60 * 1000;

/// After this many election time-outs a trial in a settled run begins no further step.
const CALM_BEATS: u64 = 30;

pub(super) struct Trial {
    pub client: Client,
    pub dice: Dice,
    /// No name that another trial or workload uses starts with it.
    pub name: String,
    /// Whether it began after the run had settled.
    pub is_calm: bool,
    began_ms: u64,
    steps: Cell<usize>,
    node: Cell<NodeIndex>,
    /// Log time in the last view before the last command, and in the last view of all.
    times: Cell<(Timestamp, Timestamp)>,
    sent: RefCell<Vec<Guarded>>,
}

impl Trial {
    pub fn new(client: Client, name: String, is_calm: bool) -> Self {
        let (dice, node) = (client.dice.clone(), client.any_node().into());
        let (name, (steps, times, sent)) = (format!("{}_{name}", client.context.name()), Default::default());
        Self { client, dice, name, is_calm, began_ms: now_ms(), steps, node, times, sent }
    }

    /// Whether to take another step, of at most `most`.
    pub async fn goes_on(&self, most: usize) -> bool {
        let has_time = || now_ms() < self.began_ms + self.client.context.beats(CALM_BEATS);
        self.steps.replace(self.steps() + 1) < most
            && if self.is_calm { has_time() } else { self.client.proceed().await }
    }

    pub fn steps(&self) -> usize {
        self.steps.get()
    }

    /// Whether a session, a key or an ended timer can be forgotten within a trial.
    pub fn forgets_soon(&self) -> bool {
        self.client.context.world.plan.sessions_expire()
    }

    pub fn has_wrong_clocks(&self) -> bool {
        let mut steps = self.client.context.world.plan.steps.iter();
        steps.any(|step| matches!(step.fault, Fault::ClockStep | Fault::ClockDrift))
    }

    /// Whether log time never falls. In a cluster, a late message can put it back.
    pub fn has_steady_time(&self) -> bool {
        self.client.context.world.machines.len() == 1 && !self.has_wrong_clocks()
    }

    /// Checks that `time` lies between the views before and after the last command.
    pub fn just_now(&self, what: &str, time: Timestamp) -> Step {
        let (before, after) = self.times.get();
        if self.has_steady_time() && !(before..=after).contains(&time) {
            return Err(Halt::Broken(format!("{what} is {time:?}, and not from {before:?} to {after:?}")));
        }
        Ok(())
    }

    pub async fn create_log(&self) -> Step<Log> {
        Ok(Log::of(&self.must(CreateLog { name: self.name.clone() }).await?))
    }

    /// Gives a command that has to succeed.
    pub async fn must<C: Request>(&self, command: C) -> Step<C::Answer> {
        self.write(command).await?.map_err(|reason| Halt::Broken(format!("a command is refused: {reason:?}")))
    }

    pub async fn write<C: Request>(&self, command: C) -> Step<Answer<C::Answer>> {
        Ok(self.send(Guarded::from(command)).await?.map(C::answer))
    }

    /// Gives a command, again and again while that is refused as unavailable.
    pub async fn send(&self, command: Guarded) -> Step<Answer<Outcome>> {
        loop {
            match self.try_all(vec![command.clone()]).await? {
                Some(mut answers) => return Ok(answers.remove(0)),
                None => self.move_on().await,
            }
        }
    }

    /// Gives commands at one moment, so that they can share an entry. The writes to one log keep their order.
    pub async fn burst<C: Request>(&self, commands: Vec<C>) -> Step<Vec<Answer<C::Answer>>> {
        let answers = self.send_all(commands.into_iter().map(Guarded::from).collect()).await?;
        Ok(answers.into_iter().map(|answer| answer.map(C::answer)).collect())
    }

    /// The same, for commands of several kinds.
    pub async fn send_all(&self, commands: Vec<Guarded>) -> Step<Vec<Answer<Outcome>>> {
        self.try_all(commands).await?.ok_or(Halt::Doubt)
    }

    /// `None` if any is refused as unavailable.
    async fn try_all(&self, commands: Vec<Guarded>) -> Step<Option<Vec<Answer<Outcome>>>> {
        let (context, sent_ms) = (&self.client.context, now_ms());
        let machine = &context.world.machines[self.node.get().0];
        let (Some(process), id) = (machine.process(), machine.state.peek().id) else { return Ok(None) };
        self.times.set((self.times.get().1, self.times.get().1));
        let post = |command: &Guarded| {
            let (reply, answer) = oneshot::channel();
            process.post(Mail::Write(command.clone(), reply));
            answer
        };
        let (awaited, mut results) = (Vec::from_iter(commands.iter().map(post)), Vec::new());
        for (command, answer) in commands.iter().zip(awaited) {
            let result = answer.await;
            observer::attribute_to(None);
            context.world.say(None, format_args!("{command:?}: {result:?}"));
            results.push(result.map_err(|_| Halt::Doubt)?);
        }
        self.sent.replace(commands);
        let reasons = Vec::from_iter(results.iter().filter_map(|it| it.as_ref().err()).map(Failure::reason));
        // A node says "unknown" of its own accord only at a deadline, as it stops, or as it takes a new id.
        if reasons.contains(&None) {
            let is_prompt = self.is_calm && now_ms() < sent_ms + context.beats(2);
            let serves = is_prompt && matches!(process.ask(Mail::Read).await, Some(Ok(_)));
            observer::attribute_to(None);
            if !serves || machine.state.peek().id != id {
                return Err(Halt::Doubt);
            }
        }
        let answers = results.into_iter().map(|it| it.map_err(|why| why.reason().unwrap_or(UNKNOWN)));
        Ok((!reasons.contains(&Some(Reason::Unavailable))).then(|| answers.collect()))
    }

    async fn move_on(&self) {
        self.client.back_off().await;
        self.node.set(self.client.any_node());
    }

    /// A view with every command so far. The next command goes to the same node.
    pub async fn view(&self) -> Step<View> {
        if self.dice.chance(10) {
            self.node.set(self.client.any_node());
        }
        loop {
            if let Some(process) = self.client.context.world.machines[self.node.get().0].process()
                && let Some(Ok(view)) = process.ask(Mail::Read).await
            {
                observer::attribute_to(None);
                self.times.set((self.times.get().0, read::log_time(&view)?));
                return Ok(view);
            }
            self.move_on().await;
        }
    }

    /// Fails the run unless the disk has been harmed.
    pub fn read_failed(&self, fault: &fault::Fault) {
        let world = &self.client.context.world;
        if world.machines.iter().all(|machine| machine.state.peek().harmed.is_empty()) {
            world.machines[self.node.get().0].read_failed(world, fault);
        }
    }

    pub fn last_sent(&self) -> String {
        format!("after {:.2000}", format!("{:?}", self.sent.borrow()))
    }
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Fault(fault) => Self::Fault(fault),
            other => Self::Broken(format!("a read failed: {other}")),
        }
    }
}

impl From<fault::Fault> for Halt {
    fn from(fault: fault::Fault) -> Self {
        Self::Fault(fault)
    }
}

/// The answer to a read.
pub(super) fn answer<T>(result: Result<T, Failure>) -> Step<Answer<T>> {
    match result {
        Err(Failure::Refused(refusal)) => Ok(Err(refusal.reason)),
        other => Ok(Ok(other?)),
    }
}

pub(super) fn same<T: PartialEq + Debug>(what: impl Debug, found: T, expected: T) -> Step {
    if found == expected {
        return Ok(());
    }
    let [found, expected] = [found, expected].map(|value| format!("{value:?}"));
    Err(Halt::Broken(format!("{what:?} is\n  {found:.2000}, and should be\n  {expected:.2000}")))
}

/// The value of an answer, which must be a refusal for one of the `objections` that hold, if any does.
pub(super) fn unless<T: Debug>(answer: Answer<T>, objections: &[(bool, Reason)]) -> Step<Option<T>> {
    let reasons = Vec::from_iter(objections.iter().filter(|(holds, _)| *holds).map(|(_, reason)| *reason));
    match answer {
        Ok(value) if reasons.is_empty() => Ok(Some(value)),
        Err(reason) if reasons.contains(&reason) => Ok(None),
        other => Err(Halt::Broken(format!("the answer is {other:?}, where the objections are {reasons:?}"))),
    }
}

/// The events of the log `name` from the position `from` on. A missing log has none.
pub(super) fn events_from(view: &View, name: &str, from: u64) -> Step<Vec<StoredEvent>> {
    let Ok(Some(log)) = answer(logs::lookup(view, &LogRef::existing(name)))? else { return Ok(Vec::new()) };
    let kept = (from..log.head.0).filter_map(|at| view.event(log.uid.log, Position(at)).transpose());
    Ok(kept.collect::<Result<_, _>>()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_a_refusal_exactly_when_an_objection_holds_and_gives_that_reason() {
        let objections = |holds| [(holds, Reason::ReadOnly), (false, Reason::Invalid)];
        assert!(matches!(unless(Ok(7), &objections(false)), Ok(Some(7))));
        assert!(matches!(unless::<()>(Err(Reason::ReadOnly), &objections(true)), Ok(None)));
        for (answer, holds) in [(Ok(7), true), (Err(Reason::Invalid), true), (Err(Reason::ReadOnly), false)] {
            assert!(matches!(unless(answer, &objections(holds)), Err(Halt::Broken(_))));
        }
    }
}
