//! Turns operations into writes: the runs of events that are stored whole or not at all.
//!
//! An append and its retries are one write. An ingested record is one, whichever batches carried it.

use std::collections::HashMap;
use std::slice;

use super::steps::{self, Steps};
use super::{Violation, form};
use crate::history::{Call, Condition, Event, EventId, Operation, Position, Reply};

pub(super) struct Write<'h> {
    /// At least one.
    pub events: &'h [Event],
    pub condition: Option<&'h Condition>,
    /// Every operation that sent it, in order of invocation.
    pub tries: Vec<&'h Operation>,
    /// The first try that may have stored it. `None` if the store said that none did.
    pub began: Option<&'h Operation>,
    /// The first operation to come back saying that it is stored.
    pub acked: Option<&'h Operation>,
    /// Where it is, once something has shown that.
    pub first: Option<Position>,
}

#[derive(Default)]
pub(super) struct Writes<'h> {
    pub all: Vec<Write<'h>>,
    /// Each event's write, and its place in that write.
    by_event: HashMap<EventId, (usize, usize)>,
}

/// The writes that a call asks for. A family of calls that stores events needs an arm here.
fn asked_for(call: &Call) -> Vec<(&[Event], Option<&Condition>)> {
    match call {
        Call::Append(append) if !append.events.is_empty() => {
            vec![(&append.events, append.condition.as_ref())]
        }
        Call::Ingest(ingest) => {
            ingest.records.iter().map(|record| (slice::from_ref(&record.event), None)).collect()
        }
        _ => Vec::new(),
    }
}

/// The session and mark up to which an operation says that records are stored.
pub(super) fn acked_mark(operation: &Operation) -> Option<(&str, u64)> {
    match (&operation.call, operation.reply()?) {
        (Call::Ingest(ingest), Reply::Ingest(ack)) => Some((&ingest.session, ack.mark)),
        (Call::OpenSession(open), Reply::OpenSession(opened)) => Some((&open.name, opened.last_seq_no)),
        _ => None,
    }
}

impl<'h> Write<'h> {
    /// The operations that best stand for it in a report.
    pub fn witnesses(&self) -> impl Iterator<Item = &'h Operation> + use<'h> {
        self.began.into_iter().chain(self.acked)
    }
}

impl<'h> Writes<'h> {
    /// `operations` are in order of invocation.
    pub fn gather(operations: &[&'h Operation], steps: &Steps<'h>) -> Result<Self, Violation> {
        let mut writes = Self::default();
        for &operation in operations {
            let step_refused = steps::key(operation).is_some_and(|key| steps[&key].refusal().is_some());
            for (events, condition) in asked_for(&operation.call) {
                let write = writes.entry(operation, events)?;
                write.tries.push(operation);
                if step_refused || operation.refusal().is_some() {
                    continue;
                }
                // If tries differ in their conditions, there is no telling which one had to hold.
                write.condition = condition.filter(|_| write.began.is_none() || write.condition == condition);
                write.began.get_or_insert(operation);
                if let Some(Reply::Append(_)) = operation.reply() {
                    write.acked = earlier(write.acked, operation);
                }
            }
        }
        writes.credit_marks(operations);
        Ok(writes)
    }

    /// The index of the write that has an event, and the event's place in it.
    pub fn locate(&self, id: EventId) -> Option<(usize, usize)> {
        self.by_event.get(&id).copied()
    }

    /// The write that has an event which some operation sent.
    pub fn of(&self, event: &Event) -> &Write<'h> {
        &self.all[self.by_event[&event.id].0]
    }

    fn entry(&mut self, operation: &'h Operation, events: &'h [Event]) -> Result<&mut Write<'h>, Violation> {
        if let Some((index, _)) =
            self.locate(events[0].id).filter(|&(index, _)| self.all[index].events == events)
        {
            return Ok(&mut self.all[index]);
        }
        let index = self.all.len();
        for (offset, event) in events.iter().enumerate() {
            if let Some((other, _)) = self.by_event.insert(event.id, (index, offset)) {
                let others = self.all.get(other).map(|write| write.tries[0]);
                let message = format!("the event id {} is used for two different writes", event.id);
                return form::malformed(others.into_iter().chain([operation]), message);
            }
        }
        self.all.push(Write {
            events,
            condition: None,
            tries: Vec::new(),
            began: None,
            acked: None,
            first: None,
        });
        Ok(&mut self.all[index])
    }

    /// An ack of a mark is an ack of every record up to it.
    fn credit_marks(&mut self, operations: &[&'h Operation]) {
        let mut acks: Vec<_> = operations.iter().filter_map(|&ack| Some((acked_mark(ack)?, ack))).collect();
        acks.sort_by_key(|&(mark, _)| mark);
        for index in (1..acks.len()).rev() {
            let ((session, _), ack) = acks[index];
            if acks[index - 1].0.0 == session && ack.end() < acks[index - 1].1.end() {
                acks[index - 1].1 = ack;
            }
        }
        for operation in operations {
            let Call::Ingest(ingest) = &operation.call else { continue };
            for record in &ingest.records {
                let covering = acks.partition_point(|&(mark, _)| mark < (&ingest.session, record.mark));
                if let Some((_, ack)) =
                    acks.get(covering).filter(|((session, _), _)| *session == ingest.session)
                {
                    let write = &mut self.all[self.by_event[&record.event.id].0];
                    write.acked = earlier(write.acked, ack);
                }
            }
        }
    }
}

fn earlier<'h>(known: Option<&'h Operation>, other: &'h Operation) -> Option<&'h Operation> {
    known.filter(|known| known.end() <= other.end()).or(Some(other))
}
