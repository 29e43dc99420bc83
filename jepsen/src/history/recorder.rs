//! Builds a history in one process. The order of calls on the recorder is the order of the history, so
//! threads that share one behind a lock need no common clock.

use std::time::Duration;

use super::{
    Batch, Call, Drained, History, Moment, Note, NoteKind, OpId, Operation, Outcome, Position, Received,
    Refusal, Reply, Seen,
};

/// Records a run. Every `now` is the time since the run began.
///
/// Its methods panic on an id that another recorder gave out.
#[derive(Debug, Default)]
pub struct Recorder {
    history: History,
    order: u64,
}

/// A note that has begun and may be ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoteId(usize);

impl Recorder {
    /// Call this before sending. The outcome is unknown until another is recorded.
    pub fn invoke(&mut self, now: Duration, client: u32, log: &str, call: impl Into<Call>) -> OpId {
        let id = OpId(self.history.operations.len() as u64);
        let invoked = self.moment(now);
        self.history.operations.push(Operation {
            id,
            client,
            log: log.to_owned(),
            invoked,
            completed: None,
            call: call.into(),
            outcome: Outcome::Unknown,
        });
        id
    }

    /// The call succeeded.
    pub fn ok(&mut self, now: Duration, id: OpId, reply: impl Into<Reply>) {
        self.complete(now, id, Outcome::Ok(reply.into()));
    }

    /// The call was refused.
    pub fn refuse(&mut self, now: Duration, id: OpId, refusal: Refusal) {
        self.complete(now, id, Outcome::Refused(refusal));
    }

    /// The client stopped waiting, or was told that the outcome is unknown.
    pub fn give_up(&mut self, now: Duration, id: OpId) {
        self.complete(now, id, Outcome::Unknown);
    }

    /// The call ended. A subscription keeps what it has received, however it ends.
    pub fn complete(&mut self, now: Duration, id: OpId, outcome: Outcome) {
        let at = self.moment(now);
        let operation = &mut self.history.operations[id.0 as usize];
        operation.completed = Some(at);
        match (&mut operation.outcome, outcome) {
            (Outcome::Ok(Reply::Subscribe(received)), Outcome::Refused(why)) => received.ended = Some(why),
            (Outcome::Ok(Reply::Subscribe(_)), Outcome::Unknown) => {}
            (recorded, outcome) => *recorded = outcome,
        }
    }

    /// A subscription received a response. It need never be completed.
    pub fn deliver(&mut self, now: Duration, id: OpId, events: Vec<Seen>, next: Position) {
        let at = self.moment(now);
        let batch = Batch { at, events, next };
        let operation = &mut self.history.operations[id.0 as usize];
        operation.completed = Some(at);
        match &mut operation.outcome {
            Outcome::Ok(Reply::Subscribe(received)) => received.batches.push(batch),
            outcome => *outcome = Outcome::Ok(Received { batches: vec![batch], ended: None }.into()),
        }
    }

    /// Starts a span on a node's lane of the timeline, or with no node on the cluster's.
    pub fn begin(
        &mut self,
        now: Duration,
        node: Option<&str>,
        kind: NoteKind,
        text: impl Into<String>,
    ) -> NoteId {
        let node = node.map(str::to_owned);
        self.history.notes.push(Note { node, kind, text: text.into(), from_us: micros(now), until_us: None });
        NoteId(self.history.notes.len() - 1)
    }

    /// Ends a span.
    pub fn end(&mut self, now: Duration, note: NoteId) {
        self.history.notes[note.0].until_us = Some(micros(now));
    }

    /// Notes something that takes no time.
    pub fn note(&mut self, now: Duration, node: Option<&str>, kind: NoteKind, text: impl Into<String>) {
        let note = self.begin(now, node, kind, text);
        self.end(now, note);
    }

    /// Records what a node holds of a log at the end.
    pub fn drained(&mut self, drained: Drained) {
        self.history.drained.push(drained);
    }

    /// What has been recorded so far.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// The whole history.
    pub fn finish(self) -> History {
        self.history
    }

    fn moment(&mut self, now: Duration) -> Moment {
        self.order += 1;
        Moment { order: self.order, time_us: micros(now) }
    }
}

fn micros(time: Duration) -> u64 {
    time.as_micros().try_into().unwrap_or(u64::MAX)
}
