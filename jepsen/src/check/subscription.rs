//! Subscriptions: each match once, in order, nothing else, and no claim to be further than that.
//!
//! That the events are the log's own is [`durability`](super::durability)'s to check, and that they were
//! stored by then is [`linearizability`](super::linearizability)'s.

use super::log::Log;
use super::{Promise, Violation};
use crate::history::{Batch, Call, Operation, Position, Reply, Subscribe};

const PROMISE: Promise = Promise("subscription");

pub(super) fn check(log: &Log) -> Result<usize, Violation> {
    let mut judged = 0;
    for &operation in &log.operations {
        if let (Call::Subscribe(subscribe), Some(Reply::Subscribe(received))) =
            (&operation.call, operation.reply())
        {
            follow(log, operation, subscribe, &received.batches)?;
            judged += 1;
        }
    }
    Ok(judged)
}

/// The position below which a batch says that everything has been sent.
pub(super) fn reach(batch: &Batch) -> Position {
    batch.events.last().map_or(0, |last| last.position + 1).max(batch.next)
}

/// The last match that a subscription from the tail passed over at its start.
pub(super) fn taken_for_trimmed<'h>(
    log: &Log<'h>,
    subscribe: &'h Subscribe,
    first: &Batch,
) -> Option<Position> {
    let start = first.events.first().map_or(first.next, |seen| seen.position);
    log.matches(&subscribe.query).last(0..start).filter(|_| subscribe.from.is_none())
}

fn follow<'h>(
    log: &Log<'h>,
    operation: &'h Operation,
    subscribe: &'h Subscribe,
    batches: &[Batch],
) -> Result<(), Violation> {
    let wrong = |at: Position, what: &str| {
        PROMISE.broken(log.with_writer(operation, at), format!("{} {what} position {at}", operation.id))
    };
    let matches = log.matches(&subscribe.query);
    let trimmed = batches.first().and_then(|first| taken_for_trimmed(log, subscribe, first));
    let from = subscribe.from.unwrap_or(trimmed.map_or(0, |last| log.highest_tail.min(last + 1)));
    let mut next = from;
    for batch in batches {
        for at in batch.events.iter().map(|seen| seen.position) {
            if at < next {
                return wrong(at, &format!("had reached {next}, and was then sent"));
            }
            if !log.may_match(at, &subscribe.query) {
                return wrong(at, "was sent an event that does not match, at");
            }
            if let Some(skipped) = matches.first(next..at) {
                return wrong(skipped, "was not sent the match at");
            }
            next = at + 1;
        }
        if let Some(skipped) = matches.first(next..batch.next) {
            return wrong(skipped, "was not sent the match at");
        }
        if batch.next > log.len().max(from) {
            return wrong(batch.next, "was told to go on from past the head, at");
        }
        if batch.events.last().is_some_and(|last| batch.next <= last.position) {
            return wrong(batch.next, "was told to go on from behind an event that it had been sent, at");
        }
        next = next.max(batch.next);
    }
    Ok(())
}
