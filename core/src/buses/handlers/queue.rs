//! One handler's work: what waits for a permit, and what it has been given and has not finished.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use crate::buses::memory::{Loan, Memory};
use crate::buses::message::{PartId, Work};
use crate::buses::words::QUEUE_WAIT_MS;
use crate::buses::{Delivery, Kind, LinkId, Trouble};
use crate::model::Uptime;

/// Where work has come from.
pub(super) type Origin = (LinkId, PartId);

/// What a handler's replies call their work.
type Key = (Kind, String);

/// The least goes first: subscriptions, then by priority, then by arrival.
type Rank = (bool, Reverse<i64>, u64);

pub(super) struct Queue {
    memory: Memory,
    permits: u64,
    waiting: BTreeMap<Rank, Waiting>,
    waiting_bytes: usize,
    states: BTreeMap<Key, State>,
    /// All work but what has been abandoned.
    keys: BTreeMap<Origin, Key>,
    /// These take no permit. There is at most one of each for work that has been delivered.
    cancels: VecDeque<Key>,
    credits: BTreeMap<String, u32>,
    arrivals: u64,
}

struct Waiting {
    origin: Origin,
    work: Work,
    deadline: Uptime,
    loan: Loan,
}

enum State {
    Waiting(Rank),
    Delivered {
        origin: Origin,
        loan: Loan,
    },
    /// Nobody waits for it. Its id stays taken for a while, or a late reply could pass for that of newer work.
    Abandoned {
        since: Uptime,
        _loan: Loan,
    },
}

impl Queue {
    pub fn new(memory: Memory) -> Self {
        let (permits, waiting, waiting_bytes, states, keys, cancels, credits, arrivals) = Default::default();
        Self { memory, permits, waiting, waiting_bytes, states, keys, cancels, credits, arrivals }
    }

    pub fn permit(&mut self, count: u64) {
        self.permits = self.permits.saturating_add(count);
    }

    pub fn push(&mut self, now: Uptime, origin: Origin, work: Work, loan: Loan) -> Result<(), Trouble> {
        let key = (work.kind, work.id.clone());
        if self.states.contains_key(&key) || self.keys.contains_key(&origin) {
            return Err(Trouble::SameId);
        }
        if !self.memory.lets_queue_grow(self.waiting.len(), self.waiting_bytes + work.body.len()) {
            return Err(Trouble::Full);
        }
        self.arrivals += 1;
        let rank = (work.kind != Kind::Subscription, Reverse(work.priority), self.arrivals);
        self.waiting_bytes += work.body.len();
        self.states.insert(key.clone(), State::Waiting(rank));
        self.keys.insert(origin, key);
        self.waiting.insert(rank, Waiting { origin, work, deadline: now.after_ms(QUEUE_WAIT_MS), loan });
        Ok(())
    }

    pub fn next(&mut self) -> Option<Delivery> {
        if let Some((kind, id)) = self.cancels.pop_front() {
            return Some(Delivery::Cancel(kind, id));
        }
        if let Some((id, count)) = self.credits.pop_first() {
            return Some(Delivery::Credit(id, count));
        }
        let first = self.waiting.first_entry()?;
        let (needs_permit, ..) = *first.key();
        self.permits = self.permits.checked_sub(needs_permit.into())?;
        let Waiting { origin, work: Work { kind, id, credit, body, .. }, .. } = first.remove();
        self.waiting_bytes -= body.len();
        if credit > 0 {
            self.credits.insert(id.clone(), credit);
        }
        let loan = self.memory.regardless(2 * id.len());
        self.states.insert((kind, id), State::Delivered { origin, loan });
        Some(Delivery::Work(kind, body))
    }

    /// Notes a reply, and says who waits for it.
    pub fn take_reply(&mut self, key: &Key, is_last: bool) -> Option<Origin> {
        let origin = match self.states.get(key)? {
            State::Waiting(_) => return None,
            State::Delivered { origin, .. } => Some(*origin),
            State::Abandoned { .. } => None,
        };
        if is_last {
            self.states.remove(key);
            origin.and_then(|origin| self.keys.remove(&origin));
            if key.0 == Kind::Query {
                self.credits.remove(&key.1);
            }
        }
        origin
    }

    pub fn add_credit(&mut self, origin: Origin, count: u32) {
        if let Some(key) =
            self.keys.get(&origin).filter(|key| matches!(self.states[*key], State::Delivered { .. }))
        {
            let credit = self.credits.entry(key.1.clone()).or_default();
            *credit = credit.saturating_add(count);
        }
    }

    /// Drops work that waits, or abandons work that has been delivered.
    pub fn cancel(&mut self, now: Uptime, origin: Origin) {
        let Some(key) = self.keys.remove(&origin) else { return };
        match self.states.remove(&key) {
            Some(State::Waiting(rank)) => {
                self.waiting_bytes -= self.waiting.remove(&rank).map_or(0, |waiting| waiting.work.body.len());
            }
            Some(State::Delivered { loan, .. }) => {
                if matches!(key.0, Kind::Query | Kind::Subscription) {
                    self.cancels.push_back(key.clone());
                }
                if key.0 == Kind::Query {
                    self.credits.remove(&key.1);
                }
                // A handler does not answer the end of a subscription.
                if key.0 != Kind::Subscription {
                    self.states.insert(key, State::Abandoned { since: now, _loan: loan });
                }
            }
            Some(State::Abandoned { .. }) | None => unreachable!("only live work has an origin"),
        }
    }

    /// Takes out the waiting work that is `unwanted`, given its deadline.
    pub fn take_waiting(&mut self, unwanted: impl Fn(&Work, Uptime) -> bool) -> Vec<(Origin, Work, Loan)> {
        let taken = self.waiting.extract_if(.., |_, waiting| unwanted(&waiting.work, waiting.deadline));
        let taken = Vec::from_iter(taken.map(|(_, Waiting { origin, work, loan, .. })| (origin, work, loan)));
        for (origin, work, _) in &taken {
            self.waiting_bytes -= work.body.len();
            self.keys.remove(origin).and_then(|key| self.states.remove(&key));
        }
        taken
    }

    /// Drops what has waited too long, and says where that came from.
    pub fn expire(&mut self, now: Uptime) -> Vec<Origin> {
        self.states.retain(|_, state| match state {
            State::Abandoned { since, .. } => now.ms_since(*since) < QUEUE_WAIT_MS,
            _ => true,
        });
        self.take_waiting(|_, deadline| deadline <= now).into_iter().map(|(origin, ..)| origin).collect()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn in_progress(&self) -> impl Iterator<Item = Origin> {
        self.states.values().filter_map(|state| match state {
            State::Delivered { origin, .. } => Some(*origin),
            _ => None,
        })
    }

    /// Whether it has work that will end by itself.
    pub fn owes_answers(&self) -> bool {
        self.keys.values().any(|(kind, _)| *kind != Kind::Subscription)
    }
}
