//! Draws what is done to one group, and holds every answer and every status to the model.
//!
//! A member is woken only by the signals that its cursor asks for. One that then has something to do although it
//! was not woken has lost a wake-up.

use jepsen::history;
use quorlog_core::append::Append;
use quorlog_core::failure::{Failure, Reason, Thing};
use quorlog_core::groups::{
    Ack, EvictMember, GroupRef, Kind, LeaveGroup, MemberId, Permits, ReplayParked, ResetGroup, Start, Ticket,
    Update, UpdateGroup,
};
use quorlog_core::logs::{CreateLog, LogRef, TrimLog};
use quorlog_core::model::{ClusterId, Condition, Event, Position, Query, Tag, Timestamp};
use quorlog_core::tags::AddTags;
use quorlog_core::{Command, Outcome, TakeCheckpoint};

use super::bench::{Bench, MOST_ROUNDS, WHOLE};
use super::facts::{Facts, Input, Model, time_of};
use super::member::{Member, Saying};
use super::{Verdict, catalog, keys, same};
use crate::Dice;
use crate::workload::Log;

const ACTIONS: usize = 300;
const OUTPUT: &str = "output";

/// More events than a queue has room for. Their backlogs change what is dealt to whom, unless there is one member.
pub(super) const FLOOD: usize = 2200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Append(usize),
    Trim,
    Retag,
    Reset,
    Update,
    Resize(u32),
    Replay,
    Evict,
    Checkpoint,
    Wait,
    SetClockBack,
    Tick,
    /// An earlier command of a cursor comes again.
    Repeat,
    Join(Permits),
    Leave,
    /// The cluster ends a member, as if its node had been silent.
    End,
    Say(Saying),
    /// An append carries an ack.
    Carry,
    /// A member becomes slow or unreceptive, or recovers.
    Mood,
    /// A slow member takes one step.
    Step,
}

/// Each action with its usual weight in an ordered group, and in a shared one.
const WEIGHTS: &[(Action, usize, usize)] = &[
    (Action::Append(1), 3, 3),
    (Action::Append(6), 5, 3),
    (Action::Trim, 1, 1),
    (Action::Retag, 2, 1),
    (Action::Reset, 2, 1),
    (Action::Update, 4, 2),
    (Action::Replay, 0, 3),
    (Action::Evict, 1, 1),
    (Action::Wait, 4, 14),
    (Action::SetClockBack, 1, 1),
    (Action::Tick, 12, 2),
    (Action::Repeat, 2, 1),
    (Action::Join(Permits::Unlimited), 2, 2),
    (Action::Join(Permits::PerMember), 2, 3),
    (Action::Join(Permits::PerLane), 2, 0),
    (Action::Leave, 2, 2),
    (Action::End, 1, 1),
    (Action::Say(Saying::Permits), 8, 6),
    (Action::Say(Saying::Ack), 10, 8),
    (Action::Say(Saying::AckAll), 3, 3),
    (Action::Say(Saying::Failure), 2, 10),
    (Action::Say(Saying::Drained), 10, 0),
    (Action::Say(Saying::Stray), 3, 3),
    (Action::Carry, 6, 4),
    (Action::Mood, 4, 4),
    (Action::Step, 4, 4),
];

pub(super) struct Driver<'a, M: Model> {
    bench: &'a mut Bench,
    dice: &'a Dice,
    group: GroupRef,
    facts: Facts,
    model: M,
    members: Vec<Member<M>>,
    /// The commands of cursors that can be repeated.
    sent: Vec<Command>,
    /// The head of the log to which acks are carried.
    output: Position,
}

impl<'a, M: Model> Driver<'a, M> {
    pub fn run(bench: &'a mut Bench, dice: &'a Dice) -> Verdict {
        let (settings, opening) = M::draw(dice);
        same("making a log", bench.write(CreateLog { name: OUTPUT.into() }).map(drop), Ok(()))?;
        let group = bench.create("input", "g", settings.clone())?;
        let info = bench.lookup(&group).map_err(|reason| format!("a new group is {reason:?}"))?;
        same("a new group", (&info.settings, info.created), (&settings, bench.now.wall))?;
        let facts = Facts {
            last_id: info.key.id.0,
            group: info,
            node: bench.node.status().id,
            inputs: Vec::new(),
            tail: Position(0),
            now: bench.now.wall,
            review: None,
            tickets: Default::default(),
        };
        let (model, members, sent) = (M::new(&facts), Vec::new(), Vec::new());
        let mut driver = Self { bench, dice, group, facts, model, members, sent, output: Position(0) };

        // Each run has its own mix, or the harsh actions would keep a group from ever getting far.
        let is_flooded = opening.contains(&Action::Append(FLOOD));
        let mut choices =
            vec![Action::Checkpoint, Action::Replay, Action::Append(3), Action::Join(Permits::Unlimited)];
        for &(action, ordered, shared) in WEIGHTS {
            let weight = if matches!(settings.kind, Kind::Ordered(_)) { ordered } else { shared };
            let is_unfit = is_flooded && matches!(action, Action::Mood | Action::Repeat);
            choices.extend([action].repeat(if is_unfit { 0 } else { weight * dice.pick(&[0, 1, 1, 1, 3]) }));
        }
        let (count, most_members) =
            if is_flooded { (ACTIONS / 5, 1) } else { (ACTIONS, dice.pick(&[2, 3, 4])) };
        for (number, mut action) in
            opening.into_iter().chain((0..count).map(|_| dice.pick(&choices))).enumerate()
        {
            if matches!(action, Action::Join(_)) && driver.members.len() == most_members {
                continue;
            }
            if driver.members.is_empty() && number > 3 && dice.chance(40) {
                let is_stuck = driver.bench.lookup(&driver.group).is_ok_and(|info| info.is_behind_tail());
                action = if is_stuck { Action::Reset } else { Action::Join(Permits::Unlimited) };
            }
            tracing::debug!(target: "quorlog_bench", number, ?action);
            let done = driver.act(action).and_then(|()| driver.settle());
            done.map_err(|why| format!("at action {number}, {action:?}, {why}"))?;
        }
        Ok(())
    }

    fn act(&mut self, action: Action) -> Verdict {
        let (dice, group, log) = (self.dice, self.group.clone(), self.group.log.clone());
        let (tail, head) = (self.facts.tail.0, self.facts.head().0);
        let position = || Position(dice.roll(tail..=head));
        match action {
            Action::Append(count) => self.append(count),
            Action::Trim => {
                let next = self.bench.lookup(&group).map_or(tail, |info| info.next.0);
                let below = Position(dice.pick(&[next, next + 1, next + 1, position().0]).clamp(tail, head));
                self.facts.tail = below;
                self.prepare(TrimLog { log, below })
            }
            Action::Retag if tail < head => {
                let position = dice.roll(tail.max(head.saturating_sub(8))..head);
                let (tags, late) =
                    (&mut self.facts.inputs[position as usize].stored.event.tags, Tag::new("pick", "yes"));
                tags.extend((!tags.contains(&late)).then(|| late.clone()));
                self.prepare(AddTags { log, position: Position(position), tags: vec![late] })
            }
            Action::Reset => {
                let time = self
                    .facts
                    .inputs
                    .get(position().0 as usize)
                    .map_or(self.facts.now, |it| time_of(&it.stored));
                let at = dice.pick(&[tail.saturating_sub(1), tail, head + 2, position().0, position().0]);
                let (at, time) = (Start::At(Position(at)), Start::Time(time.after_ms(dice.roll(..2))));
                self.command(ResetGroup {
                    group,
                    start: dice.pick(&[Start::Tail, Start::Head, at, at, time, time]),
                })
            }
            Action::Update => self.command(UpdateGroup {
                group,
                update: catalog::draw_update(&self.facts.group.settings.kind, dice),
            }),
            Action::Resize(lanes) => self
                .command(UpdateGroup { group, update: Update { lanes: Some(lanes), ..Update::default() } }),
            Action::Replay => {
                let range = dice.pick(&[Position(0), Position(0), position()])
                    ..dice.pick(&[Position(u64::MAX), position()]);
                self.command(ReplayParked { group, range, most: dice.pick(&[1, 2, 100]) })
            }
            Action::Evict => {
                let members = Vec::from_iter(self.facts.tickets.values().copied().chain([MemberId(0)]));
                self.command(EvictMember { group, member: dice.pick(&members) })
            }
            Action::Checkpoint => self.prepare(TakeCheckpoint),
            Action::Wait => {
                let due_ms = self.facts.review.map_or(100, |due| (due.0 - self.facts.now.0).cast_unsigned());
                self.bench.pass(dice.pick(&[
                    due_ms,
                    due_ms,
                    due_ms,
                    due_ms - 1,
                    due_ms + 1,
                    dice.roll(..300),
                ]));
                self.facts.now = self.bench.now.wall;
                if self.facts.review.take_if(|due| *due <= self.facts.now).is_some() {
                    self.model.review(&mut self.facts);
                }
                self.compare()
            }
            Action::SetClockBack => {
                self.facts.now = Timestamp(self.facts.now.0 - 60_000);
                self.bench.now.wall = self.facts.now;
                Ok(())
            }
            Action::Tick => (0..self.members.len()).try_for_each(|number| self.look(number, true).map(drop)),
            Action::Repeat if !self.sent.is_empty() => {
                self.members.iter_mut().for_each(|member| member.is_woken = true);
                self.command(dice.pick(&self.sent[self.sent.len().saturating_sub(12)..]))
            }
            Action::Join(permits) => {
                self.members.push(Member::new(&self.facts, Ticket(dice.roll(..)), permits));
                Ok(())
            }
            Action::Retag | Action::Repeat => Ok(()),
            _ if self.members.is_empty() => Ok(()),
            _ => self.act_as(dice.below(self.members.len()), action),
        }
    }

    fn act_as(&mut self, number: usize, action: Action) -> Verdict {
        let (dice, member) = (self.dice, &mut self.members[number]);
        match action {
            Action::Leave => {
                // Its last words are still in its cursor, and none is on its way.
                while !self.members[number].in_flight.is_empty() {
                    self.send(number)?;
                }
                let member = &mut self.members[number];
                member.say(dice.pick(&[Saying::Ack, Saying::Failure, Saying::Permits]), &self.facts, dice);
                member.close();
            }
            Action::End => {
                let ticket = member.ticket;
                self.command(LeaveGroup { ticket })?;
            }
            Action::Say(saying) => {
                member.say(saying, &self.facts, dice);
                if dice.chance(50) {
                    member.take_commands(&self.model, &self.facts, false)?;
                }
            }
            Action::Carry => self.carry(number)?,
            Action::Mood => {
                let is_well = member.is_receptive && !member.is_slow;
                (member.is_slow, member.is_receptive) = if is_well {
                    dice.pick(&[(true, true), (false, false), (false, true)])
                } else {
                    (false, true)
                };
                member.is_woken = true;
            }
            _ if !member.in_flight.is_empty() && dice.chance(50) => self.send(number)?,
            _ => _ = self.look(number, false)?,
        }
        Ok(())
    }

    /// Lets the members that are not slow do all that they are woken for.
    fn settle(&mut self) -> Verdict {
        for _ in 0..MOST_ROUNDS {
            self.members.retain(|member| !member.cursor.has_left());
            let raised = std::mem::take(&mut self.bench.raised);
            for member in self.members.iter_mut().filter(|member| !member.is_woken && !raised.is_empty()) {
                member.is_woken = member.cursor.signals().iter().any(|signal| raised.contains(signal));
            }
            let prompt =
                Vec::from_iter((0..self.members.len()).filter(|number| !self.members[*number].is_slow));
            let is_busy = |number: &usize| {
                self.members[*number].is_woken || !self.members[*number].in_flight.is_empty()
            };
            let busy = Vec::from_iter(prompt.iter().copied().filter(is_busy));
            if busy.is_empty() {
                let Some(&number) = prompt.get(self.dice.below(4)) else { return Ok(()) };
                let work = self.look(number, false)? + self.members[number].in_flight.len();
                return same("the work of a member that no signal has woken", work, 0);
            }
            match self.dice.pick(&busy) {
                number if self.members[number].in_flight.is_empty() => _ = self.look(number, false)?,
                number => self.send(number)?,
            }
        }
        Err("the members never come to rest".into())
    }

    fn look(&mut self, number: usize, ticks: bool) -> Result<usize, String> {
        self.members[number].look(&self.model, &self.facts, self.bench.view(), self.dice, ticks)
    }

    /// Ends one of a member's commands. A few are lost, and a few lose only their answer.
    fn send(&mut self, number: usize) -> Verdict {
        let command = self.members[number].in_flight.remove(0);
        let result = match self.dice.below(25) {
            0 => Reason::Unavailable.refuse("the command is lost"),
            1 => {
                self.command(command.clone()).map(|()| Err(Failure::Unknown("the answer is lost".into())))?
            }
            _ => self.write(command.clone())?.map_err(|reason| reason.refusal("").into()),
        };
        if result.is_ok() && !matches!(command, Command::JoinGroup(_) | Command::LeaveGroup(_)) {
            self.sent.push(command.clone());
        }
        self.members[number].answered(&self.model, command, result)
    }

    fn append(&mut self, count: usize) -> Verdict {
        let draw = |_| keys::draw_event(self.dice, self.facts.now, count);
        let (events, from) = (Vec::from_iter((0..count).map(draw)), Some(self.facts.head().0));
        same("an append", self.bench.write(Append::new(self.group.log.clone(), events)).map(drop), Ok(()))?;
        let read = history::Read { from, ..history::Read::default() };
        let found = Log::of(&self.facts.group.log).scan(self.bench.view().clone(), &read, WHOLE);
        let settings = &self.facts.group.settings;
        for stored in found.map_err(|failure| failure.to_string())?.0 {
            let is_wanted =
                settings.filter.text.is_empty() || stored.event.tags.contains(&Tag::new("pick", "yes"));
            let hash =
                if let Kind::Ordered(it) = &settings.kind { keys::hash(&it.policy, &stored) } else { 0 };
            self.facts.inputs.push(Input { stored, is_wanted, hash });
        }
        self.compare()
    }

    /// Appends with an ack of what a member was given, however long ago, or with a flawed one.
    fn carry(&mut self, number: usize) -> Verdict {
        let (dice, member, head) = (self.dice, &mut self.members[number], self.facts.head());
        let mut draw = |_| if dice.chance(15) { member.draw_old(dice) } else { member.draw_unanswered(dice) };
        let given = Vec::from_iter((0..dice.pick(&[1, 1, 2, 3])).filter_map(&mut draw));
        let (member, receipts) =
            (given.first().map_or(MemberId(0), |it| it.member), given.iter().map(|it| it.receipt));
        let mut ack = Ack { group: self.facts.group.key, member, receipts: receipts.collect() };
        let mut condition = None;
        match (dice.below(20), ack.receipts.last_mut()) {
            (0, Some(last)) => last.position = head,
            (1, _) => ack.group.log.cluster = ClusterId(!ack.group.log.cluster.0),
            (2, _) => {
                ack.member =
                    dice.pick(&Vec::from_iter(self.facts.tickets.values().copied().chain([MemberId(0)])))
            }
            (3..5, _) if self.output.0 > 0 => {
                condition = Some(Condition { query: Query::all(), since: None })
            }
            _ => {}
        }
        let mut expected = match ack.receipts.is_empty() {
            true => Err(Reason::Invalid),
            false if ack.group != self.facts.group.key => Err(Reason::NotFound(Thing::Lease)),
            false => self.model.check_carried(&self.facts, &ack).map(|()| self.output),
        };
        if condition.is_some() {
            expected = expected.and(Err(Reason::ConditionNotMet { position: Position(0) }));
        }
        if expected.is_ok() {
            self.model.commit_carried(&mut self.facts, &ack);
            self.output = self.output.next();
        }
        let plain = Append::new(LogRef::existing(OUTPUT), vec![Event::default()]);
        let first = |outcome| if let Outcome::Appended(appended) = outcome { appended.first } else { head };
        let found = self.bench.write(Append { ack: Some(ack.clone()), condition, ..plain }).map(first);
        same("the answer to an append", found, expected).map_err(|why| format!("with {ack:?}, {why}"))?;
        self.compare()
    }

    /// Writes a command that is not about the group, and must succeed.
    fn prepare(&mut self, command: impl Into<Command>) -> Verdict {
        same("a change to the log", self.bench.write(command).map(drop), Ok(()))?;
        self.compare()
    }

    fn command(&mut self, command: impl Into<Command>) -> Verdict {
        self.write(command.into()).map(drop)
    }

    fn write(&mut self, command: Command) -> Result<Result<Outcome, Reason>, String> {
        tracing::debug!(target: "quorlog_bench", ?command);
        let (expected, found) = (self.predict(&command), self.bench.write(command.clone()));
        let verdict = same("the answer", &found, &expected).and_then(|()| self.compare());
        verdict.map(|()| found).map_err(|why| format!("after {command:?}, {why}"))
    }

    fn predict(&mut self, command: &Command) -> Result<Outcome, Reason> {
        match command {
            Command::JoinGroup(join) => {
                self.end(join.ticket);
                let member = self.facts.admit(join.ticket.0, &format!("client {}", join.ticket.0));
                self.model.add(&mut self.facts, member);
                return Ok(Outcome::Joined(member));
            }
            Command::LeaveGroup(leave) => self.end(leave.ticket),
            Command::EvictMember(evict) if self.facts.has_member(evict.member) => self.remove(evict.member),
            Command::EvictMember(_) => return Err(Reason::FailedPrecondition),
            Command::ResetGroup(reset) => {
                let start = self.facts.start(reset.start)?;
                self.model.reset(&mut self.facts, start);
            }
            Command::UpdateGroup(UpdateGroup { update, .. }) => {
                self.model.apply(&mut self.facts, command)?;
                let settings = &mut self.facts.group.settings;
                settings.display_name = update.display_name.clone().unwrap_or(settings.display_name.clone());
                settings.door = update.door.clone().or(settings.door.take());
            }
            _ => return self.model.apply(&mut self.facts, command),
        }
        Ok(Outcome::Done)
    }

    fn end(&mut self, ticket: Ticket) {
        if let Some(member) = self.facts.tickets.remove(&ticket.0).filter(|it| self.facts.has_member(*it)) {
            self.remove(member);
        }
    }

    fn remove(&mut self, member: MemberId) {
        self.facts.group.members.retain(|each| each.id != member);
        self.model.remove(&mut self.facts, member);
    }

    fn compare(&self) -> Verdict {
        let (facts, mut expected) = (&self.facts, self.facts.group.clone());
        let found = self.bench.lookup(&self.group).map_err(|reason| format!("the group is {reason:?}"))?;
        self.model.describe(facts, &mut expected);
        let oldest = facts.inputs.get(expected.next.max(facts.tail).0 as usize).map(|it| it.stored.committed);
        (expected.log, expected.oldest_pending) = (found.log.clone(), oldest);
        same("the status", &found, &expected)?;
        let lag_ms = oldest.map_or(0, |oldest| (facts.now.0 - oldest.0).max(0).cast_unsigned());
        same(
            "the lag",
            (found.lag_ms(facts.now), found.is_behind_tail()),
            (lag_ms, expected.next < facts.tail),
        )?;
        if self.dice.chance(20) {
            self.model.check_parked(facts, self.bench.view(), self.dice)
        } else {
            Ok(())
        }
    }
}
