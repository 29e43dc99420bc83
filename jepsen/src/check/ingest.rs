//! Ingest: what a session has stored is a prefix of its records, in order, that reaches every ack.

use std::collections::BTreeMap;

use super::dedup::{Opens, PROMISE};
use super::log::Log;
use super::writes::{self, Write};
use super::{Violation, form};
use crate::history::{Call, Operation, Position};

type Records<'l, 'h> = BTreeMap<u64, &'l Write<'h>>;

pub(super) fn check(log: &Log) -> Result<usize, Violation> {
    let opens = Opens::gather(log);
    let mut sessions: BTreeMap<&str, Records> = BTreeMap::new();
    let mut judged = 0;
    for &operation in &log.operations {
        let Call::Ingest(ingest) = &operation.call else { continue };
        let records = sessions.entry(&ingest.session).or_default();
        for record in &ingest.records {
            let write = log.writes.of(&record.event);
            if let Some(other) =
                records.insert(record.mark, write).filter(|other| other.events != write.events)
            {
                let message = format!("mark {} is given to two different events", record.mark);
                return form::malformed([other.tries[0], operation], message);
            }
        }
        opens.check_refusal(log, operation, &ingest.session, ingest.epoch.unwrap_or(0))?;
        judged += 1;
    }
    for (name, records) in &sessions {
        check_records(log, &opens, name, records)?;
    }
    for &operation in &log.operations {
        if let Some((name, mark)) = writes::acked_mark(operation)
            && let Some(records) = sessions.get(name)
        {
            check_ack(operation, mark, records)?;
        }
    }
    Ok(judged)
}

fn check_records<'h>(
    log: &Log<'h>,
    opens: &Opens<'h>,
    name: &'h str,
    records: &Records<'_, 'h>,
) -> Result<(), Violation> {
    let mut last: Option<(u64, &Write, Position)> = None;
    // Records since the last one placed, which only holes can account for.
    let mut unplaced: Vec<(u64, &Write)> = Vec::new();
    let holes_below = |position| log.holes.partition_point(|&hole| hole < position);
    for (&mark, &write) in records {
        let Some(at) = write.first else {
            unplaced.push((mark, write));
            continue;
        };
        if let Some((before, other, _)) = last.filter(|&(_, _, previous)| previous >= at) {
            let message = format!("mark {mark} of the session {name:?} overtook mark {before}");
            return PROMISE.broken(other.witnesses().chain(write.witnesses()), message);
        }
        let room = holes_below(at) - holes_below(last.map_or(0, |(_, _, previous)| previous));
        if let Some((lost, other)) = unplaced.get(room) {
            let message = format!("the session {name:?} stored mark {mark} without mark {lost}");
            return PROMISE.broken(write.witnesses().chain([other.tries[0]]), message);
        }
        let fences: Option<Vec<_>> = write
            .tries
            .iter()
            .filter(|sent| sent.refusal().is_none())
            .map(|sent| fence(opens, name, sent))
            .collect();
        if let Some(fences) = fences {
            let message =
                format!("mark {mark} of the session {name:?} was stored, but only fenced holders sent it");
            return PROMISE.broken(write.witnesses().chain(fences), message);
        }
        unplaced.clear();
        last = Some((mark, write, at));
    }
    let room = log.holes.len() - holes_below(last.map_or(0, |(_, _, previous)| previous));
    match unplaced.get(room).and_then(|(mark, write)| Some((mark, write.tries[0], write.acked?))) {
        Some((mark, sent, ack)) => PROMISE.broken(
            [sent, ack],
            format!("mark {mark} of the session {name:?} was acknowledged, and is lost"),
        ),
        None => Ok(()),
    }
}

/// The open that had fenced a batch's epoch before the batch was sent.
fn fence<'h>(opens: &Opens<'h>, name: &'h str, batch: &Operation) -> Option<&'h Operation> {
    let Call::Ingest(ingest) = &batch.call else { return None };
    opens.after(name, ingest.epoch?).next().map(|(open, _)| open).filter(|open| open.end() < batch.start())
}

fn check_ack(operation: &Operation, mark: u64, records: &Records) -> Result<(), Violation> {
    if mark > records.last_key_value().map_or(0, |(&highest, _)| highest) {
        return PROMISE
            .broken([operation], format!("{} acknowledges mark {mark}, which nobody sent", operation.id));
    }
    let next = records.range(mark..).find(|&(&other, _)| other > mark);
    if let (Call::OpenSession(_), Some((higher, write))) = (&operation.call, next)
        && let Some(ack) = write.acked.filter(|ack| ack.end() < operation.start())
    {
        let message = format!("{} reports mark {mark}, after mark {higher} was acknowledged", operation.id);
        return PROMISE.broken([ack, operation], message);
    }
    Ok(())
}
