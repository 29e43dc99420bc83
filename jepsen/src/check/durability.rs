//! Durability: there is one log, and everyone saw parts of it.
//!
//! Every acknowledgement, read, delivery and drained copy says that some event is at some position. As a
//! write is atomic, one such sighting places all of its events. The sightings must agree with each other
//! and with what was sent. That is also how a trimmed prefix or a destroyed log is learnt.

use std::collections::BTreeSet;
use std::fmt;

use super::log::Log;
use super::writes::Writes;
use super::{Options, Promise, Violation, dedup, steps};
use crate::history::{Call, Drained, Event, EventId, Operation, Position, Reply, Seen, same_tags};

const PROMISE: Promise = Promise("durability");

/// Who says that an event is at a position.
#[derive(Clone, Copy)]
enum Source<'h> {
    Node(&'h str),
    Client(&'h Operation),
}

struct Placement<'h> {
    writes: Writes<'h>,
    /// As many as the log can have had.
    slots: Vec<Option<(&'h Event, Source<'h>)>>,
}

pub(super) fn rebuild<'h>(
    operations: Vec<&'h Operation>,
    drained: Vec<&'h Drained>,
    nodes: &BTreeSet<&str>,
    options: Options,
) -> Result<Log<'h>, Violation> {
    let steps = steps::gather(&operations)?;
    let writes = Writes::gather(&operations, &steps)?;
    let sent = writes.all.iter().map(|write| write.events.len()).sum::<usize>();
    let storable: usize =
        writes.all.iter().filter(|write| write.began.is_some()).map(|write| write.events.len()).sum();
    let destroyed = operations.iter().any(|op| matches!(op.call, Call::Destroy(_)) && op.refusal().is_none());

    let mut placement = Placement { writes, slots: Vec::new() };
    for copy in &drained {
        check_shape(copy)?;
    }
    let head =
        drained.iter().map(|copy| copy.head).max().unwrap_or(if destroyed { storable as u64 } else { 0 });
    // Sizing by what was sent keeps an absurd head from taking all memory.
    placement.slots.resize(head.min(sent as u64) as usize, None);
    for copy in &drained {
        for stored in &copy.events {
            placement.place(stored.position, stored.event.id, Source::Node(&copy.node))?;
        }
    }
    for &operation in &operations {
        if let (Call::Append(append), Some(Reply::Append(appended))) = (&operation.call, operation.reply()) {
            placement.place(appended.first, append.events[0].id, Source::Client(operation))?;
        }
        for seen in sightings(operation) {
            placement.place(seen.position, seen.id, Source::Client(operation))?;
        }
    }
    if head > storable as u64 {
        return PROMISE
            .broken([], format!("the head is {head}, but only {storable} events can have been stored"));
    }

    let events = placement.slots.iter().map(|slot| slot.map(|(event, _)| event)).collect();
    let log = Log::new(operations, drained, steps, placement.writes, events, options);
    check_copies(&log, nodes)?;
    check_contents(&log)?;
    Ok(log)
}

fn sightings(operation: &Operation) -> impl Iterator<Item = &Seen> {
    let (found, batches) = match operation.reply() {
        Some(Reply::Read(found)) => (&found.events[..], &[][..]),
        Some(Reply::Subscribe(received)) => (&[][..], &received.batches[..]),
        _ => (&[][..], &[][..]),
    };
    found.iter().chain(batches.iter().flat_map(|batch| &batch.events))
}

impl<'h> Placement<'h> {
    fn place(&mut self, position: Position, id: EventId, source: Source<'h>) -> Result<(), Violation> {
        let claim = || format!("{source} has event {id} at position {position}");
        let Some((index, offset)) = self.writes.locate(id) else {
            return PROMISE.broken(source.operation(), format!("{}, but nobody sent it", claim()));
        };
        let write = &self.writes.all[index];
        let involved = || write.witnesses().chain(source.operation());
        let Some(first) = position.checked_sub(offset as u64) else {
            return PROMISE
                .broken(involved(), format!("{}, with no room for the rest of its append", claim()));
        };
        if let Some(known) = write.first {
            if known == first {
                return Ok(());
            }
            let earlier = self.slots[known as usize].map(|(_, source)| source);
            let retried = write.tries.len() > 1;
            let message = format!(
                "{}, but {} puts it at {}: it was moved, stored twice, or split from its append",
                claim(),
                earlier.unwrap_or(source),
                known + offset as u64,
            );
            let promise = if retried { dedup::PROMISE } else { PROMISE };
            let tries = write.tries.iter().copied().take(4);
            return promise
                .broken(involved().chain(tries).chain(earlier.and_then(Source::operation)), message);
        }
        if write.began.is_none() {
            let tries = write.tries.iter().copied();
            return PROMISE
                .broken(tries.chain(source.operation()), format!("{}, but it was refused", claim()));
        }
        for (at, event) in (0..).map(|offset| first.saturating_add(offset)).zip(write.events) {
            let fate =
                || if event.id == id { "it".to_owned() } else { format!("event {} of its append", event.id) };
            match usize::try_from(at).ok().and_then(|at| self.slots.get_mut(at)) {
                Some(slot @ None) => *slot = Some((event, source)),
                Some(Some((other, other_source))) => {
                    let message = format!(
                        "{}, but {} is lost: {other_source} puts event {} at {at}",
                        claim(),
                        fate(),
                        other.id
                    );
                    let others = self.writes.of(other).witnesses().chain(other_source.operation());
                    return PROMISE.broken(involved().chain(others), message);
                }
                None => {
                    let message =
                        format!("{}, but {} is lost: no drained copy reaches {at}", claim(), fate());
                    return PROMISE.broken(involved(), message);
                }
            }
        }
        self.writes.all[index].first = Some(first);
        Ok(())
    }
}

/// A copy has every position from its tail to its head, once and in order.
fn check_shape(copy: &Drained) -> Result<(), Violation> {
    let Drained { node, tail, head, events, .. } = copy;
    let mut due = *tail..*head;
    for stored in events {
        if due.next() != Some(stored.position) {
            let at = stored.position;
            return PROMISE
                .broken([], format!("node {node:?} has position {at} out of turn in {tail}..{head}"));
        }
    }
    if tail > head || !due.is_empty() {
        return PROMISE.broken([], format!("node {node:?} has {} events for {tail}..{head}", events.len()));
    }
    Ok(())
}

fn check_copies(log: &Log, nodes: &BTreeSet<&str>) -> Result<(), Violation> {
    let Some(longest) = log.drained.iter().max_by_key(|copy| copy.head) else { return Ok(()) };
    if let Some(node) = nodes.iter().find(|&&node| log.drained.iter().all(|copy| copy.node != node)) {
        return PROMISE
            .broken([], format!("node {:?} has the log, but node {node:?} does not", longest.node));
    }
    for copy in &log.drained {
        let (a, b) = (&copy.node, &longest.node);
        // Retention goes on while the nodes are drained one after another.
        if copy.head != longest.head || (copy.tail != longest.tail && log.retention.is_none()) {
            let lost = log.write_at(copy.head).into_iter().flat_map(|write| write.witnesses());
            let (ours, theirs) = (copy.tail..copy.head, longest.tail..longest.head);
            return PROMISE
                .broken(lost, format!("node {a:?} holds {ours:?}, but node {b:?} holds {theirs:?}"));
        }
        if copy.tail > log.highest_tail {
            let lost = log.write_at(log.highest_tail).into_iter().flat_map(|write| write.witnesses());
            return PROMISE
                .broken(lost, format!("node {a:?} starts at {}, but no trim went so far", copy.tail));
        }
        let mut pairs = copy.events.iter().rev().zip(longest.events.iter().rev());
        if let Some((ours, _)) = pairs.find(|(ours, theirs)| !same_tags(&ours.event.tags, &theirs.event.tags))
        {
            let message = format!("nodes {a:?} and {b:?} have different tags at position {}", ours.position);
            return PROMISE.broken(log.writes.of(&ours.event).witnesses(), message);
        }
    }
    Ok(())
}

fn check_contents(log: &Log) -> Result<(), Violation> {
    let changed = |position, source: Source| {
        let writers = log.write_at(position).into_iter().flat_map(|write| write.witnesses());
        let message = format!("{source} has the event at position {position} other than it was written");
        PROMISE.broken(writers.chain(source.operation()), message)
    };
    for copy in &log.drained {
        for stored in &copy.events {
            let Event { kind, tags, key, .. } = &stored.event;
            let same = |sent: &Event| {
                sent.kind == *kind && sent.key == *key && log.may_have(stored.position, sent, tags)
            };
            if !log.event(stored.position).is_some_and(same) {
                return changed(stored.position, Source::Node(&copy.node));
            }
        }
    }
    for &operation in &log.operations {
        for Seen { position, tags, .. } in sightings(operation) {
            if let Some((sent, tags)) = log.event(*position).zip(tags.as_ref())
                && !log.may_have(*position, sent, tags)
            {
                return changed(*position, Source::Client(operation));
            }
        }
    }
    Ok(())
}

impl<'h> Source<'h> {
    fn operation(self) -> Option<&'h Operation> {
        if let Self::Client(operation) = self { Some(operation) } else { None }
    }
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(node) => write!(f, "node {node:?}"),
            Self::Client(operation) => write!(f, "the answer to {}", operation.id),
        }
    }
}
