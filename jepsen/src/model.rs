//! The reference model: one log as a list, and every question answered by a plain scan.
//!
//! A [`Model`] knows nothing of sessions, which decide whether an append is tried and not what it does. What they may
//! skip is in [`Session`] and [`Life`].

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::history::{Call, Condition, Event, EventId, Found, Position, Read, Refusal, Retag, Seen, Stored};

/// A log. Clones share their events, as a search makes many.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Model {
    /// Trimmed events stay, so that an index is a position.
    events: Arc<Vec<Arc<Event>>>,
    tail: Position,
    archived: bool,
    destroyed: bool,
    /// Whether trimmed events are forgotten, once that is declared.
    forgets: Option<bool>,
    /// Whether it has stored a conditional append. A refused one may have counted as judged too.
    has_judged: bool,
    first_release: bool,
}

/// The events are left out for speed. Equality still compares them.
impl Hash for Model {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.head(), self.tail, self.archived, self.destroyed, self.forgets).hash(state);
    }
}

impl Model {
    /// Says whether calls may also go by the rules of [`crate::Options::first_release`].
    pub fn allow_first_release(&mut self, allowed: bool) {
        self.first_release = allowed;
    }

    /// The next position to be written.
    pub fn head(&self) -> Position {
        self.events.len() as Position
    }

    /// The oldest position kept.
    pub fn tail(&self) -> Position {
        self.tail
    }

    /// Stores `events` unless something meets `condition`, and gives the first one's position.
    pub fn append(&mut self, events: &[Event], condition: Option<&Condition>) -> Result<Position, Refusal> {
        self.exists()?;
        if self.archived {
            return Err(Refusal::ReadOnly);
        }
        if let Some(condition) = condition
            && let Some(position) = self.conflicts(condition)?.next()
        {
            return Err(Refusal::Conflict { position: Some(position) });
        }
        self.has_judged |= condition.is_some();
        let first = self.head();
        Arc::make_mut(&mut self.events).extend(events.iter().cloned().map(Arc::new));
        Ok(first)
    }

    /// The events that `read` asks for.
    pub fn read(&self, read: &Read) -> Result<Found, Refusal> {
        self.exists()?;
        self.keeps(read.from)?;
        let wanted = |at| read.from.is_none_or(|from| if read.backwards { at <= from } else { at >= from });
        let mut found: Vec<_> =
            self.kept().filter(|&(at, event)| wanted(at) && read.query.matches(event)).collect();
        if read.backwards {
            found.reverse();
        }
        found.truncate(read.limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX));
        let seen = |(position, event): (_, &Event)| Seen::from(Stored { position, event: event.clone() });
        Ok(Found { events: found.into_iter().map(seen).collect(), head: self.head() })
    }

    /// Every event kept.
    pub fn stored(&self) -> Vec<Stored> {
        self.kept().map(|(position, event)| Stored { position, event: event.clone() }).collect()
    }

    /// Changes an event's tags.
    pub fn retag(&mut self, retag: &Retag) -> Result<(), Refusal> {
        self.exists()?;
        self.keeps(Some(retag.position))?;
        if retag.position >= self.head() {
            return Err(Refusal::OutOfRange { head: Some(self.head()) });
        }
        let tags = &mut Arc::make_mut(&mut Arc::make_mut(&mut self.events)[retag.position as usize]).tags;
        tags.retain(|tag| !retag.remove.contains(tag));
        tags.extend(retag.add.iter().cloned());
        tags.sort();
        tags.dedup();
        Ok(())
    }

    /// Raises the tail to `below`, and gives the tail.
    pub fn trim(&mut self, below: Position) -> Result<Position, Refusal> {
        self.exists()?;
        if below > self.head() {
            return Err(Refusal::OutOfRange { head: Some(self.head()) });
        }
        if self.has_judged && self.awaits_declaration(below) && !self.first_release {
            return Err(Refusal::Undeclared);
        }
        self.tail = self.tail.max(below);
        Ok(self.tail)
    }

    /// Says whether trimmed events are forgotten.
    pub fn declare(&mut self, forget: bool) -> Result<(), Refusal> {
        self.exists().map(|()| self.forgets = Some(forget))
    }

    /// Refuses every later append.
    pub fn archive(&mut self) -> Result<(), Refusal> {
        self.exists().map(|()| self.archived = true)
    }

    /// Refuses every later call.
    pub fn destroy(&mut self) -> Result<(), Refusal> {
        self.exists().map(|()| self.destroyed = true)
    }

    /// Whether `refusal` is a true thing to say to `call` now. Several can be.
    pub fn justifies(&self, call: &Call, refusal: &Refusal) -> bool {
        let (head, tail) = (self.head(), self.tail);
        let condition = if let Call::Append(append) = call { append.condition.as_ref() } else { None };
        let position = match call {
            Call::Read(read) => read.from,
            Call::Retag(retag) => Some(retag.position),
            _ => condition.and_then(|condition| condition.since),
        };
        match *refusal {
            Refusal::NoLog => self.destroyed || head == 0,
            _ if self.destroyed => false,
            Refusal::ReadOnly => self.archived && !matches!(call, Call::Read(_)),
            Refusal::Conflict { position: named } => condition
                .and_then(|condition| self.conflicts(condition).ok())
                .is_some_and(|mut all| all.any(|at| named.is_none_or(|named| named == at))),
            Refusal::Trimmed { tail: named } => {
                let by_condition = condition.map(|condition| self.reaches(condition.since));
                let by_position = (condition.is_none() || self.first_release).then(|| self.keeps(position));
                named.is_none_or(|named| named == tail)
                    && by_condition.into_iter().chain(by_position).any(|kept| kept.is_err())
            }
            Refusal::Undeclared => matches!(call, Call::Trim(trim) if self.awaits_declaration(trim.below)),
            Refusal::OutOfRange { head: named } => {
                let past = match call {
                    Call::Trim(trim) => trim.below > head,
                    Call::Retag(retag) => retag.position >= head,
                    _ => position.is_some_and(|position| position > head),
                };
                past && named.is_none_or(|named| named == head)
            }
            _ => false,
        }
    }

    fn conflicts(&self, condition: &Condition) -> Result<impl Iterator<Item = Position>, Refusal> {
        let since = condition.since.unwrap_or(0);
        if since > self.head() && !self.first_release {
            return Err(Refusal::OutOfRange { head: Some(self.head()) });
        }
        if condition.since.is_some() || !self.first_release {
            self.reaches(condition.since)?;
        }
        Ok(self
            .kept()
            .filter(move |&(at, event)| at >= since && condition.query.matches(event))
            .map(|(at, _)| at))
    }

    /// Whether the log has every event that counts for a condition from `since` on.
    fn reaches(&self, since: Option<Position>) -> Result<(), Refusal> {
        match since.unwrap_or(0) {
            0 if self.forgets == Some(true) => Ok(()),
            since => self.keeps(Some(since)),
        }
    }

    fn awaits_declaration(&self, below: Position) -> bool {
        self.forgets.is_none() && self.tail < below && below <= self.head()
    }

    fn kept(&self) -> impl Iterator<Item = (Position, &Event)> {
        (0..).zip(self.events.iter().map(Arc::as_ref)).skip(self.tail as usize)
    }

    fn keeps(&self, position: Option<Position>) -> Result<(), Refusal> {
        match position {
            Some(position) if position < self.tail => Err(Refusal::Trimmed { tail: Some(self.tail) }),
            _ => Ok(()),
        }
    }

    /// Fails once the log is destroyed.
    pub fn exists(&self) -> Result<(), Refusal> {
        if self.destroyed { Err(Refusal::NoLog) } else { Ok(()) }
    }
}

/// What a session has stored, in order.
#[derive(Clone, Copy, Debug)]
pub struct Session<'a>(pub &'a [EventId]);

impl Session<'_> {
    /// Whether a writer may skip the start of `input`: only if that is what the session has stored.
    pub fn is_resumed_by(&self, input: &[EventId]) -> bool {
        input.starts_with(self.0)
    }

    /// Whether `events` may get the answer of the append that is stored at `range`: only if they are its events.
    pub fn is_repeated_by(&self, range: std::ops::Range<usize>, events: &[EventId]) -> bool {
        self.0.get(range) == Some(events)
    }
}

/// What an edge has made between two wipes. Its offsets and times are left out, as they must make no difference.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Life {
    /// In order.
    pub made: Vec<EventId>,
    /// How many of them are acknowledged.
    pub acked: usize,
}

impl Life {
    /// Whether a log may hold exactly these of its messages: its first ones, once each, up to the last ack at least.
    pub fn allows(&self, stored: &[EventId]) -> bool {
        self.made.starts_with(stored) && stored.len() >= self.acked
    }
}
