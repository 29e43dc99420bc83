//! A real cursor beside the model of its client, and the things that such a client may say.

use quorlog_core::failure::{Failure, Reason};
use quorlog_core::groups::{Cursor, Feedback, Kind, LeaseId, MemberId, Notice, Permits, Receipt, Ticket};
use quorlog_core::model::Position;
use quorlog_core::read::{Budget, View};
use quorlog_core::{Command, Outcome};

use super::bench::{MOST_ROUNDS, WHOLE, reason};
use super::facts::{Client, Facts, Model, Stance};
use super::{Verdict, same};
use crate::Dice;

/// A delivery, with all that an ack of it can need.
#[derive(Clone, Copy)]
pub(super) struct Given {
    pub member: MemberId,
    pub lane: u32,
    pub receipt: Receipt,
}

/// The kinds of thing that a client says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Saying {
    Permits,
    Ack,
    AckAll,
    /// A nack, or in an ordered group mostly a lane's error.
    Failure,
    Drained,
    /// Something about what it may not hold.
    Stray,
}

pub(super) struct Member<M: Model> {
    pub cursor: Cursor,
    pub ticket: Ticket,
    pub is_receptive: bool,
    /// A slow member looks and writes only when it is drawn to. Any other does so whenever it is woken.
    pub is_slow: bool,
    pub is_woken: bool,
    pub in_flight: Vec<Command>,
    pub unanswered: Vec<Given>,
    answered: Vec<Given>,
    open: Vec<u32>,
    closed: Vec<u32>,
    is_closing: bool,
    client: M::Client,
}

impl<M: Model> Member<M> {
    pub fn new(facts: &Facts, ticket: Ticket, permits: Permits) -> Self {
        let cursor = Cursor::new(&facts.group, ticket, format!("client {}", ticket.0), permits);
        Self {
            cursor: cursor.expect("the settings have been checked"),
            ticket,
            is_receptive: true,
            is_slow: false,
            is_woken: true,
            in_flight: Vec::new(),
            unanswered: Vec::new(),
            answered: Vec::new(),
            open: Vec::new(),
            closed: Vec::new(),
            is_closing: false,
            client: M::Client::new(permits),
        }
    }

    fn stance(&self, has_ticked: bool) -> Stance {
        let Self { is_receptive, is_closing, .. } = *self;
        let (member, is_waiting) = (self.cursor.member(), !self.in_flight.is_empty());
        Stance { member, is_receptive, is_closing, has_ticked, is_waiting }
    }

    pub fn close(&mut self) {
        self.cursor.close();
        (self.is_closing, self.is_slow) = (true, false);
    }

    /// Has the cursor read all that it can from `view`, and returns how many notices that gave. A cursor that has
    /// to fail is closed.
    pub fn look(
        &mut self,
        model: &M,
        facts: &Facts,
        view: &View,
        dice: &Dice,
        ticks: bool,
    ) -> Result<usize, String> {
        self.is_woken = false;
        if self.is_closing {
            return self.take_commands(model, facts, false).map(|()| 0);
        }
        if ticks {
            self.cursor.tick();
        }
        let member = self.cursor.member().filter(|member| facts.tickets.get(&self.ticket.0) == Some(member));
        let is_small = facts.inputs.len() < 100 && dice.chance(30);
        let small =
            [Budget { events: 1, ..WHOLE }, Budget { events: 3, ..WHOLE }, Budget { bytes: 250, ..WHOLE }];
        let found = self.advance(view, if is_small { dice.pick(&small) } else { WHOLE });
        same("the member that a cursor is", self.cursor.member(), member)?;
        if member.is_some_and(|member| !facts.has_member(member)) {
            same("what an evicted member is told", &found, &Err(Reason::Unavailable))?;
        } else {
            let stance = self.stance(ticks);
            self.client.look(model, facts, stance, found.as_deref().map_err(|reason| *reason))?;
        }
        for notice in found.iter().flatten() {
            match *notice {
                Notice::Opened { lane, .. } => self.open.push(lane),
                Notice::Closed { lane, .. } => {
                    self.open.retain(|open| *open != lane);
                    self.closed.push(lane);
                }
                Notice::Events { member: named, ref deliveries } => {
                    same(
                        "the member of some deliveries",
                        Some(named),
                        member.filter(|_| !deliveries.is_empty()),
                    )?;
                    let given = deliveries.iter().map(|it| Given {
                        member: named,
                        lane: it.lane,
                        receipt: it.receipt(),
                    });
                    self.unanswered.extend(given);
                }
            }
        }
        if found.is_err() {
            self.close();
        }
        self.take_commands(model, facts, true)?;
        if self.in_flight.is_empty() {
            self.client.rest(model, facts, self.stance(ticks))?;
        }
        Ok(found.map_or(1, |notices| notices.len()))
    }

    fn advance(&mut self, view: &View, budget: Budget) -> Result<Vec<Notice>, Reason> {
        let mut notices = Vec::new();
        for _ in 0..MOST_ROUNDS {
            let found =
                crate::pages::of_member(&mut self.cursor, self.ticket, view, budget, self.is_receptive);
            notices.extend(found.map_err(reason)?);
            if !self.cursor.has_more() {
                return Ok(notices);
            }
        }
        panic!("a cursor comes to the end of a view");
    }

    pub fn take_commands(&mut self, model: &M, facts: &Facts, has_looked: bool) -> Verdict {
        while let Some(command) = self.cursor.next_command() {
            let stance = self.stance(false);
            match command {
                Command::LeaveGroup(_) if stance.member.is_some() => {
                    self.client.rest(model, facts, stance)?
                }
                _ => self.client.propose(model, stance, &command)?,
            }
            self.in_flight.push(command);
        }
        let is_stuck = self.in_flight.is_empty() && !self.cursor.has_left();
        let must_write = self.is_closing || has_looked && self.cursor.member().is_none();
        same("whether a cursor fails to join or to leave", is_stuck && must_write, false)
    }

    pub fn answered(&mut self, model: &M, command: Command, result: Result<Outcome, Failure>) -> Verdict {
        self.is_woken = true;
        self.client.answered(model, &command, result.as_ref().ok());
        self.cursor.answered(command, result).map_err(|failure| format!("a cursor gave up: {failure}"))
    }

    /// A delivery that has been answered, or else any.
    pub fn draw_old(&self, dice: &Dice) -> Option<Given> {
        let given = if self.answered.is_empty() { &self.unanswered } else { &self.answered };
        (!given.is_empty()).then(|| dice.pick(&given[given.len().saturating_sub(4)..]))
    }

    /// Counts the oldest delivery as answered, or the newest, or any.
    pub fn draw_unanswered(&mut self, dice: &Dice) -> Option<Given> {
        let last = self.unanswered.len().checked_sub(1)?;
        let given = self.unanswered.remove(dice.pick(&[0, last, dice.below(last + 1)]));
        self.answered.push(given);
        Some(given)
    }

    pub fn say(&mut self, saying: Saying, facts: &Facts, dice: &Dice) {
        let is_ordered = matches!(facts.group.settings.kind, Kind::Ordered(_));
        let ack = |Given { lane, receipt, .. }| match (dice.chance(60), is_ordered) {
            (true, _) => Feedback::Ack(receipt),
            (false, true) => Feedback::AckLane(lane, receipt.position),
            (false, false) => Feedback::AckEvent(receipt.position),
        };
        let error = || match dice.below(12) {
            start @ 0..2 => "!".repeat(start) + &"é".repeat(513),
            number => format!("error {number}"),
        };
        let (lane, position) = (dice.roll(..4) as u32, Position(dice.roll(..=facts.head().0)));
        let said = match saying {
            Saying::Permits => {
                let more = || dice.pick(&[1, 1, 2, 3, 10, 400]);
                let lanes = self.open.iter().map(|lane| Feedback::PermitLane(*lane, more()));
                lanes.chain([Feedback::Permit(more())]).collect()
            }
            Saying::Ack => Vec::from_iter(self.draw_unanswered(dice).map(ack)),
            Saying::AckAll => self.unanswered.drain(..).map(ack).collect(),
            Saying::Failure if is_ordered && dice.chance(85) => vec![Feedback::LaneError(lane, error())],
            Saying::Failure => {
                let failed = (0..dice.pick(&[1, 1, 3])).filter_map(|_| self.draw_unanswered(dice));
                let nack = |Given { receipt: Receipt { position, .. }, .. }| Feedback::Nack {
                    position,
                    error: error(),
                    elsewhere: dice.chance(40),
                };
                let nacks = Vec::from_iter(failed.map(nack));
                nacks.into_iter().chain(self.draw_unanswered(dice).filter(|_| is_ordered).map(ack)).collect()
            }
            Saying::Drained => self.closed.drain(..).map(Feedback::Drained).collect(),
            Saying::Stray => vec![match (dice.chance(50), self.draw_old(dice)) {
                (true, Some(given)) => ack(given),
                (_, given) if !is_ordered => {
                    Feedback::Queued(LeaseId(given.map_or(0, |it| it.receipt.lease_id.0) + dice.roll(..2)))
                }
                _ if dice.chance(50) => Feedback::Drained(lane),
                _ => Feedback::AckLane(lane, position),
            }],
        };
        for feedback in said {
            tracing::debug!(target: "quorlog_bench", ticket = self.ticket.0, ?feedback);
            self.client.hear(&feedback);
            self.cursor.feed(feedback);
        }
        self.is_woken = true;
    }
}
