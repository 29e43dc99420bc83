//! A short way to write a history by hand. An event's only tag is "odd" or "even", after its id.

use std::time::Duration;

use crate::history::*;
use crate::{Report, Verdict, check};

#[derive(Default)]
pub struct Script(pub Recorder);

const NOW: Duration = Duration::ZERO;

pub fn event(id: EventId) -> Event {
    Event { id, tags: vec![if id % 2 == 1 { "odd" } else { "even" }.into()], ..Event::default() }
}

pub fn tagged(tag: &str) -> Query {
    Query { criteria: vec![Criterion { tags: vec![tag.into()], types: Vec::new() }] }
}

pub fn append(ids: &[EventId]) -> Append {
    Append { events: ids.iter().copied().map(event).collect(), ..Append::default() }
}

pub fn unless(tag: &str, since: Option<Position>, id: EventId) -> Append {
    Append { condition: Some(Condition { query: tagged(tag), since }), ..append(&[id]) }
}

pub fn at(first: Position) -> Appended {
    Appended { first }
}

pub fn conflict(position: Position) -> Refusal {
    Refusal::Conflict { position: Some(position) }
}

pub fn seen(events: &[(Position, EventId)]) -> Vec<Seen> {
    events.iter().map(|&(position, id)| Seen { position, id, tags: None }).collect()
}

pub fn found(events: &[(Position, EventId)], head: Position) -> Found {
    Found { events: seen(events), head }
}

impl Script {
    /// Starts with the events 1 to `count`, appended one by one as the operations from 0 on.
    pub fn with(count: u64) -> Self {
        let mut script = Self::default();
        for id in 1..=count {
            script.ok(append(&[id]), at(id - 1));
        }
        script
    }

    pub fn start(&mut self, call: impl Into<Call>) -> OpId {
        self.0.invoke(NOW, 0, "log", call)
    }

    pub fn finish(&mut self, id: OpId, reply: impl Into<Reply>) -> &mut Self {
        self.0.ok(NOW, id, reply);
        self
    }

    pub fn ok(&mut self, call: impl Into<Call>, reply: impl Into<Reply>) -> &mut Self {
        let id = self.start(call);
        self.finish(id, reply)
    }

    pub fn refused(&mut self, call: impl Into<Call>, refusal: Refusal) -> &mut Self {
        let id = self.start(call);
        self.0.refuse(NOW, id, refusal);
        self
    }

    pub fn unknown(&mut self, call: impl Into<Call>) -> &mut Self {
        let id = self.start(call);
        self.0.give_up(NOW, id);
        self
    }

    pub fn trim(&mut self, below: Position) -> &mut Self {
        self.ok(Trim { below }, Trimmed { tail: below })
    }

    pub fn open(&mut self, epoch: u64, last_seq_no: u64) -> &mut Self {
        self.ok(OpenSession { name: "s".into() }, Opened { epoch, last_seq_no })
    }

    pub fn node(&mut self, node: &str, tail: Position, ids: &[EventId]) -> &mut Self {
        let events = (tail..).zip(ids).map(|(position, &id)| Stored { position, event: event(id) }).collect();
        self.0.drained(Drained {
            log: "log".into(),
            node: node.into(),
            tail,
            head: tail + ids.len() as u64,
            events,
        });
        self
    }

    pub fn holds(&mut self, ids: &[EventId]) -> &mut Self {
        self.node("n1", 0, ids)
    }

    #[track_caller]
    pub fn passes(&self) -> Report {
        let report = check(self.0.history());
        assert!(report.passed(), "{report}");
        report
    }

    /// The first violation is of `promise`, says `words`, and names exactly `operations`.
    #[track_caller]
    pub fn breaks(&self, promise: &str, words: &str, operations: &[u64]) {
        breaks(self.0.history(), promise, words, operations);
    }
}

#[track_caller]
pub fn breaks(history: &History, promise: &str, words: &str, operations: &[u64]) {
    let report = check(history);
    let violation = report.violations.first().expect("the history should be rejected");
    let named: Vec<_> = violation.operations.iter().map(|id| id.0).collect();
    assert_eq!(
        (violation.promise.0, violation.verdict, &named[..]),
        (promise, Verdict::Broken, operations),
        "{report}"
    );
    assert!(violation.message.contains(words), "{report}");
}
