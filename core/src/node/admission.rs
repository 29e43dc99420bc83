//! What a node does with a write before it proposes it: check its limits, validate it, and search for its condition.
//!
//! Most writes need next to none of that, and pass at once. The rest go to jobs, which work on a view. Each log's
//! writes wait in a lane of their own, so they keep their order, and a slow one holds up only those behind it. Lanes
//! take turns, a long search gives its turn back now and then, and small work has jobs that large work cannot take.

use std::collections::{BTreeMap, VecDeque};

use super::backlog::{Caller, Prepared};
use super::job::Work;
use super::outbox::Outbox;
use super::writer::Writer;
use super::{Health, Output};
use crate::codec::{self, Version};
use crate::failure::{Failure, Reason};
use crate::limits::Limits;
use crate::machine::condition::own_steps;
use crate::machine::dispatch::command::Command;
use crate::machine::dispatch::guard::Guarded;
use crate::machine::schemas::validators::Validators;
use crate::machine::state::apply::Slice;
use crate::model::Uptime;
use crate::store::View;

/// The jobs that may be out for small work, and for large.
const JOBS: usize = 2;

/// How much of a slice one write may spend on searching in place.
const SLICE_PARTS: usize = 16;

/// What writes are judged by.
#[derive(Clone)]
pub(super) struct Basis {
    pub view: View,
    /// The cluster's, in that view.
    pub version: Version,
}

/// The work that a write still needs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effort {
    /// Validating a small write, or whatever waits in a lane and may need nothing.
    Small,
    /// Checking and encoding a large one.
    Large,
    /// A search, or validating or comparing something large.
    Long,
}

struct Waiting {
    command: Box<Guarded>,
    bytes: usize,
    effort: Effort,
}

#[derive(Default)]
struct Lane {
    /// One for each command that a job has, and then for each that is waiting. `None` once it has been answered.
    callers: VecDeque<Option<Caller>>,
    waiting: VecDeque<Waiting>,
}

pub(super) struct Admission {
    checker: Checker,
    lanes: BTreeMap<u64, Lane>,
    /// The lanes that wait for a job, and how many jobs are out: for small work, and for the rest.
    turns: [(VecDeque<u64>, usize); 2],
    /// What is left, in this turn of the node, for searching in place.
    slice: Slice,
}

#[derive(Clone)]
struct Checker {
    limits: Limits,
    validators: Validators,
}

enum Checked {
    Ready(Prepared),
    Refused(Failure),
    Unfinished(Waiting),
}

pub(super) struct AdmitJob {
    checker: Checker,
    basis: Option<Basis>,
    lane: u64,
    effort: Effort,
    commands: Vec<Waiting>,
}

pub(super) struct AdmitDone {
    lane: u64,
    effort: Effort,
    /// After one that is unfinished, all are.
    results: Vec<Checked>,
}

impl Effort {
    fn class(self) -> usize {
        usize::from(self != Self::Small)
    }
}

impl Checker {
    /// Does the work of `waiting`, or with no `effort` only what is quick.
    fn check(
        &mut self,
        waiting: Waiting,
        basis: Option<&Basis>,
        effort: Option<Effort>,
        slice: &mut Slice,
    ) -> Checked {
        self.try_check(waiting, basis, effort, slice).unwrap_or_else(|failure| {
            Checked::Refused(match failure {
                Failure::Fault(fault) => Health::Repairing(fault).refusal().into(),
                other => other,
            })
        })
    }

    fn try_check(
        &mut self,
        waiting: Waiting,
        basis: Option<&Basis>,
        effort: Option<Effort>,
        slice: &mut Slice,
    ) -> Result<Checked, Failure> {
        let Waiting { command: mut write, bytes, .. } = waiting;
        let unfinished = |command, effort| Ok(Checked::Unfinished(Waiting { command, bytes, effort }));
        let (view, version) =
            (basis.map(|basis| &basis.view), basis.map_or(Version::FIRST, |basis| basis.version));
        let validates = view.map_or(Ok(false), |view| write.command.needs_validation(view))?;
        let is_long = validates
            && (bytes > self.limits.small_bytes() || matches!(write.command, Command::AddVersion(_)));
        match effort {
            Some(Effort::Long) => {}
            _ if is_long => return unfinished(write, Effort::Long),
            None | Some(Effort::Small) if bytes > self.limits.large_bytes() => {
                return unfinished(write, Effort::Large);
            }
            None if validates => return unfinished(write, Effort::Small),
            _ => {}
        }

        if let Err(refusal) = write.command.check(&self.limits) {
            write.command = write.command.refuse(refusal)?;
        }
        if let (Command::Append(append), Some(view)) =
            (&mut write.command, view.filter(|_| !version.is_first()))
            && let Some(own_steps) = append.condition.as_ref().map(own_steps)
        {
            let (slice_steps, is_long) =
                (self.limits.slice_bytes / Slice::STEP, effort == Some(Effort::Long));
            let steps = if is_long {
                own_steps.max(slice_steps as u64)
            } else {
                own_steps.min((slice_steps / SLICE_PARTS) as u64)
            };
            if effort.is_none() && (slice.is_spent() || bytes > self.limits.small_bytes()) {
                return unfinished(write, Effort::Small);
            }
            let mut left = steps;
            let is_done = append.clear_ahead(view, &mut left, is_long)?;
            slice.spend((steps - left) as usize * Slice::STEP);
            if !is_done {
                tracing::debug!(rare = "long_search");
                return unfinished(write, Effort::Long);
            }
        }
        if let Some(view) = view.filter(|_| validates) {
            write.command = write.command.validate(&mut self.validators, view, version, write.guard.token)?;
        }
        let bytes =
            if validates || bytes > self.limits.large_bytes() { write.command.size_bytes() } else { bytes };
        if bytes <= self.limits.large_bytes() || version < Version::NEWEST {
            return Ok(Checked::Ready(Prepared::Whole(write, bytes)));
        }
        let mut encoded = Vec::new();
        codec::encode_as(Version::NEWEST, &write, &mut encoded)
            .expect("the newest format holds every command");
        Ok(Checked::Ready(Prepared::Encoded(encoded.into(), bytes)))
    }
}

impl AdmitJob {
    pub fn is_long(&self) -> bool {
        self.effort == Effort::Long
    }

    pub fn run(self) -> AdmitDone {
        let Self { mut checker, basis, lane, effort, commands } = self;
        let mut results = Vec::with_capacity(commands.len());
        for waiting in commands {
            results.push(match results.last() {
                Some(Checked::Unfinished(_)) => Checked::Unfinished(waiting),
                _ => checker.check(waiting, basis.as_ref(), Some(effort), &mut Slice(0)),
            });
        }
        AdmitDone { lane, effort, results }
    }
}

impl Admission {
    pub fn new(limits: &Limits) -> Self {
        let checker = Checker { limits: limits.clone(), validators: Validators::default() };
        Self { checker, lanes: BTreeMap::new(), turns: Default::default(), slice: Slice(limits.slice_bytes) }
    }

    pub fn waiting(&self) -> usize {
        self.lanes.values().map(|lane| lane.callers.len()).sum()
    }

    pub fn push(
        &mut self,
        caller: Caller,
        command: Box<Guarded>,
        basis: Option<&Basis>,
        writer: &mut Writer,
        outbox: &mut Outbox,
    ) {
        let key = command.command.lane();
        let bytes = command.command.size_bytes();
        let mut waiting = Waiting { bytes, command, effort: Effort::Small };
        if !self.lanes.contains_key(&key) {
            let checked = self.checker.check(waiting, basis, None, &mut self.slice);
            let Some(unfinished) = pass_on(checked, caller, key, writer, outbox) else { return };
            self.turns[unfinished.effort.class()].0.push_back(key);
            waiting = unfinished;
        }
        let lane = self.lanes.entry(key).or_default();
        lane.callers.push_back(Some(caller));
        lane.waiting.push_back(waiting);
    }

    /// Starts the jobs that there is room for, and a new turn's allowance for searching in place.
    pub fn start_jobs(&mut self, basis: Option<&Basis>, outbox: &mut Outbox) {
        self.slice = Slice(self.checker.limits.slice_bytes);
        while let Some((class, key)) = self.next_turn() {
            let waiting = &mut self.lanes.get_mut(&key).expect("a lane lasts until its turn").waiting;
            let Some(effort) = waiting.front().map(|first| first.effort) else {
                self.lanes.remove(&key);
                continue;
            };
            // The write that it queued with has expired, and the next needs the other kind of job.
            if effort.class() != class {
                self.turns[effort.class()].0.push_back(key);
                continue;
            }
            let (mut bytes, mut commands) = (0, Vec::new());
            let fits = |bytes, next: &Waiting| {
                effort == Effort::Small && bytes + next.bytes <= self.checker.limits.small_bytes()
            };
            while let Some(next) = waiting.pop_front_if(|next| commands.is_empty() || fits(bytes, next)) {
                bytes += next.bytes;
                commands.push(next);
            }
            self.turns[class].1 += 1;
            outbox.start(Work::Admit(AdmitJob {
                checker: self.checker.clone(),
                basis: basis.cloned(),
                lane: key,
                effort,
                commands,
            }));
        }
    }

    /// A class of work that has room for a job, and the lane whose turn it is there.
    fn next_turn(&mut self) -> Option<(usize, u64)> {
        let mut classes = self.turns.iter_mut().enumerate();
        classes
            .find_map(|(class, (lanes, jobs_out))| Some((class, lanes.pop_front_if(|_| *jobs_out < JOBS)?)))
    }

    pub fn finish(&mut self, done: AdmitDone, writer: &mut Writer, outbox: &mut Outbox) {
        let AdmitDone { lane: key, effort, results } = done;
        self.turns[effort.class()].1 -= 1;
        let lane = self.lanes.get_mut(&key).expect("a lane lasts while its job is out");
        let mut again = Vec::new();
        for (caller, checked) in lane.callers.drain(..results.len()).zip(results) {
            again.extend(
                caller.and_then(|caller| Some((caller, pass_on(checked, caller, key, writer, outbox)?))),
            );
        }
        for (caller, waiting) in again.into_iter().rev() {
            lane.callers.push_front(Some(caller));
            lane.waiting.push_front(waiting);
        }
        match lane.waiting.front() {
            Some(next) => self.turns[next.effort.class()].0.push_back(key),
            None => drop(self.lanes.remove(&key)),
        }
    }

    /// Refuses the writes that can wait no longer.
    pub fn expire(&mut self, now: Uptime, health: &Health, outbox: &mut Outbox) {
        let refusal = || {
            match health {
            Health::Ready => Reason::Unavailable.refusal(
                "refused, nothing was stored: the deadline passed while this write, or an earlier one to its log, was being \
                 validated or its condition searched; a search goes on from where it stopped, so try again",
            ),
            other => other.refusal(),
        }
        };
        for Lane { callers, waiting } in self.lanes.values_mut() {
            for caller in callers
                .iter_mut()
                .filter_map(|caller| caller.take_if(|caller| caller.is_refused(now, health)))
            {
                outbox.push(Output::Written { id: caller.id, result: Err(refusal().into()) });
            }
            let mut queued = callers.split_off(callers.len() - waiting.len()).into_iter();
            waiting.retain(|_| {
                queued.next().flatten().inspect(|&caller| callers.push_back(Some(caller))).is_some()
            });
        }
    }
}

/// Gives the write back if it needs more work.
fn pass_on(
    checked: Checked,
    caller: Caller,
    lane: u64,
    writer: &mut Writer,
    outbox: &mut Outbox,
) -> Option<Waiting> {
    match checked {
        Checked::Ready(prepared) => writer.push(Some(caller), lane, prepared),
        Checked::Refused(failure) => outbox.push(Output::Written { id: caller.id, result: Err(failure) }),
        Checked::Unfinished(waiting) => return Some(waiting),
    }
    None
}
