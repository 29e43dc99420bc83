//! The records of one ingest writer, which it keeps until they are acknowledged and cuts anew for each stream.
//!
//! A few are too large to store. They stay out of the history, and are looked for in `NAME.rejected`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use jepsen::history::{self, Ingest, Ingested, OpId, Outcome};
use quorlog_core::failure::{Reason, Thing};
use quorlog_core::logs::{self, LogRef};
use quorlog_core::model::Event;
use quorlog_core::read::{Budget, View};

use super::{Checked, Client, Context, Log, broken, events};

/// One record.
#[derive(Clone)]
pub(super) struct Entry {
    /// Its seq_no or offset. Its mark in the history is one more, as those start at 1.
    pub number: u64,
    pub payload: Vec<u8>,
    pub metadata: BTreeMap<String, String>,
    /// `None` if it is too large.
    recorded: Option<history::Event>,
}

/// A batch that has been sent.
pub(super) struct Sent {
    /// The number of its last record.
    pub last: u64,
    pub operation: Option<OpId>,
}

/// What several streams of one session share.
pub(super) struct Backlog {
    pub log: Log,
    /// What the ids of its events start with.
    pub name: String,
    entries: RefCell<Vec<Entry>>,
    next_number: Cell<u64>,
    /// How many of `entries` are acknowledged.
    acked: Cell<usize>,
}

impl Backlog {
    pub fn new(log: &Log, name: &str, first_number: u64) -> Self {
        let (entries, acked) = Default::default();
        Self { log: log.clone(), name: name.into(), entries, next_number: first_number.into(), acked }
    }

    /// Adds a few records, with gaps between some.
    pub fn produce(&self, client: &Client) {
        for _ in 0..client.dice.roll(1..=4) {
            let number = self.next_number.replace(self.next_number.get() + client.dice.pick(&[1, 1, 1, 5]));
            let event = history::Event { kind: String::new(), tags: Vec::new(), ..client.draw_event() };
            let (mut payload, fits) = (events::event(&event).payload, !client.dice.chance(3));
            if !fits {
                payload.resize(client.context.limits().event_bytes, number as u8);
            }
            let keys = ["a", "b"].into_iter().filter(|_| client.dice.chance(40));
            let metadata = keys.map(|key| (key.to_owned(), number.to_string())).collect();
            self.entries.borrow_mut().push(Entry {
                number,
                payload,
                metadata,
                recorded: fits.then_some(event),
            });
        }
    }

    pub fn is_acked(&self) -> bool {
        self.acked.get() == self.entries.borrow().len()
    }

    /// Where a new stream starts: at the first record that is not acknowledged.
    pub fn start(&self) -> usize {
        self.acked.get()
    }

    /// The next batch of a stream, unless it has sent all. It may reach back over what has been sent.
    pub fn cut(&self, client: &Client, cursor: &mut usize) -> Option<Vec<Entry>> {
        let entries = self.entries.borrow();
        if *cursor == entries.len() {
            return None;
        }
        let start = cursor.saturating_sub(client.dice.pick(&[0, 0, 0, 1, 3]));
        let end = entries.len().min(start + 1 + client.dice.below(5));
        *cursor = end.max(*cursor);
        Some(entries[start..end].to_vec())
    }

    /// Records that `batch` is being sent. With no answer, its outcome stays unknown.
    pub fn invoke(&self, client: &Client, epoch: Option<u64>, batch: &[Entry]) -> Sent {
        let record =
            |entry: &Entry| Some(history::Record { mark: entry.number + 1, event: entry.recorded.clone()? });
        let call =
            Ingest { session: self.name.clone(), epoch, records: batch.iter().filter_map(record).collect() };
        let operation = (!call.records.is_empty()).then(|| client.invoke(&self.log, call));
        Sent { last: batch.last().expect("a batch has a record").number, operation }
    }

    /// Takes the server's word that it has every record up to `number`, and returns that as the history's mark.
    pub fn acknowledge(&self, number: Option<u64>) -> u64 {
        let entries = self.entries.borrow();
        let count = entries.partition_point(|entry| Some(entry.number) <= number);
        self.acked.set(self.acked.get().max(count));
        match entries[..count].last() {
            Some(last) if Some(last.number) == number => entries[..count]
                .iter()
                .rfind(|entry| entry.recorded.is_some())
                .map_or(0, |entry| entry.number + 1),
            // The checker objects to a number that nobody sent.
            _ => number.map_or(0, |number| number + 1),
        }
    }

    /// Records that `sent` was answered with `number`.
    pub fn complete(&self, client: &Client, sent: &Sent, number: u64) {
        let mark = self.acknowledge(Some(number));
        if let Some(operation) = sent.operation {
            client.complete(operation, Outcome::Ok(Ingested { mark }.into()));
        }
    }

    /// Each record is in its log or among the rejected: once, in order, whole, and up to the last ack at least.
    fn check(&self, stored: &[Event], rejected: &[Event]) -> Checked {
        let (entries, prefix) = (self.entries.borrow(), format!("{}:", self.name));
        let mut found =
            [stored, rejected].map(|events| events.iter().filter(|event| event.id.starts_with(&prefix)));
        for (index, entry) in entries.iter().enumerate() {
            let (id, log) =
                (format!("{prefix}{}", entry.number), &mut found[usize::from(entry.recorded.is_none())]);
            match log.next() {
                Some(event)
                    if (&event.id, &event.payload, &event.metadata)
                        == (&id, &entry.payload, &entry.metadata) => {}
                None if index >= self.acked.get() => break,
                Some(event) => {
                    return broken("ingest", format!("{} is where {id} should be, or differs", event.id));
                }
                None => return broken("ingest", format!("{id} was acknowledged, and is lost")),
            }
        }
        match found.into_iter().flatten().next() {
            Some(event) => broken("ingest", format!("{} is stored twice, or out of turn", event.id)),
            None => Ok(self.acked.get()),
        }
    }
}

/// Drains `log`, and checks it against the backlogs that were sent to it.
pub(super) async fn check(context: &Context, log: &Log, backlogs: &[Backlog]) -> Checked {
    let stored: Vec<_> = context.drain(log).await.into_iter().flatten().map(|stored| stored.event).collect();
    let look = |view: View| {
        let info = logs::lookup(&view, &LogRef::existing(format!("{}.rejected", log.name)))?;
        let all = Budget { events: 1000, bytes: usize::MAX };
        Log::of(&info.expect("it is not the default log")).scan(view, &history::Read::default(), all)
    };
    let parts = match context.inspect(context.members()[0], look).await {
        Ok((parts, _)) => parts,
        Err(failure) if failure.reason() == Some(Reason::NotFound(Thing::Log)) => Vec::new(),
        Err(failure) => return broken("ingest", format!("the rejected records cannot be read: {failure}")),
    };
    let rejected = joined(parts.into_iter().map(|stored| stored.event));
    backlogs.iter().map(|backlog| backlog.check(&stored, &rejected)).sum()
}

/// The records that these parts make up.
fn joined(parts: impl Iterator<Item = Event>) -> Vec<Event> {
    let mut records = Vec::<Event>::new();
    for mut part in parts {
        part.metadata.remove("quorlog.rejected_reason");
        let goes_on =
            part.metadata.remove("quorlog.rejected_part").is_some_and(|place| !place.starts_with("1/"));
        match records.last_mut() {
            Some(record) if goes_on => record.payload.extend(part.payload),
            _ => records.push(part),
        }
    }
    records
}

#[cfg(test)]
mod tests {
    use quorlog_core::model::{ClusterId, LogId, LogUid};

    use super::*;

    /// Whether the checker passes these logs, given records 0 to 3 of which 1 is too large and 3 not acknowledged.
    fn passes(stored: &[u64], rejected: &[u64]) -> bool {
        let uid = LogUid { cluster: ClusterId(1), log: LogId(1) };
        let backlog =
            Backlog::new(&Log { name: "l".into(), uid, key: "l".into(), head: Default::default() }, "s", 0);
        backlog.entries.borrow_mut().extend((0..4).map(|number| {
            let event = history::Event { id: number, kind: String::new(), tags: Vec::new(), key: None };
            Entry {
                number,
                payload: Vec::new(),
                metadata: BTreeMap::new(),
                recorded: (number != 1).then_some(event),
            }
        }));
        backlog.acknowledge(Some(2));
        let [stored, rejected] = [stored, rejected].map(|numbers| {
            Vec::from_iter(numbers.iter().map(|n| Event { id: format!("s:{n}"), ..Event::default() }))
        });
        backlog.check(&stored, &rejected).is_ok()
    }

    #[test]
    fn a_record_that_is_lost_repeated_or_misplaced_is_found() {
        assert!(passes(&[0, 2], &[1]) && passes(&[0, 2, 3], &[1]));
        let bad: [(&[u64], &[u64]); 6] = [
            (&[0], &[1]),
            (&[0, 2], &[]),
            (&[0, 2], &[1, 1]),
            (&[2, 0], &[1]),
            (&[0, 1, 2], &[]),
            (&[0, 2, 3, 3], &[1]),
        ];
        assert_eq!(bad.map(|(stored, rejected)| passes(stored, rejected)), [false; 6]);
    }
}
