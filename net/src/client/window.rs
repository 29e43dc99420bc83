//! The unanswered appends of one session, and what each answer means for them. There is no IO here.
//!
//! An append moves from `unsent` to `sent`, and leaves with its answer. If an answer calls for a retry,
//! sending stops and the remaining answers are still collected, since each one removes a doubt; then the
//! rest go back to `unsent`, in order and under the same numbers.
//!
//! An append is *in doubt* once a try has gone unanswered. Only the session's own record can clear that,
//! so an append in doubt is never moved to another session, and never reported as refused on other grounds.
//!
//! A node spends as much on an append as on its event. So plain appends that have no order among themselves, and wait
//! together, go as one *bundle* under one number. A bundle that is sent again is the same bundle. One that is surely
//! refused is taken apart, since the fault may be a single append's.

use std::collections::VecDeque;

use bytes::Bytes;
use quorlog_proto::native::AppendAnswer;
use quorlog_proto::native::append_answer::Answer;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use super::append::EncodedAppend;
use super::error::{Code, Error, Failure, Refusal};
use super::session::Step;
use super::{Appended, LogUid, Position};

/// The answers that a session keeps. A retry from further back would have an unknown outcome.
pub(super) const MOST_UNANSWERED: u64 = 4096;

/// The most that a bundle holds. A larger one would save little more.
const BUNDLE_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    /// Unrelated appends. A lost session is replaced.
    Automatic,
    /// A writer's appends. Their order cannot be kept across sessions, so a lost session is the end.
    Ordered,
    /// The same, and any failure is the end.
    Chained,
}

pub(super) struct Entry {
    encoded: Bytes,
    log_id: Option<LogUid>,
    /// How many events it has, while it is in a bundle or may join one.
    share: Option<u64>,
    deadline: Instant,
    reply: oneshot::Sender<Result<Appended, Error>>,
    _room: OwnedSemaphorePermit,
    seq_no: Option<u64>,
    in_doubt: bool,
}

impl Entry {
    pub(super) fn new(
        EncodedAppend { encoded, log_id, plain_events }: EncodedAppend,
        deadline: Instant,
        reply: oneshot::Sender<Result<Appended, Error>>,
        room: OwnedSemaphorePermit,
    ) -> Self {
        let (encoded, share) = (encoded.into(), plain_events);
        Self { encoded, log_id, share, deadline, reply, _room: room, seq_no: None, in_doubt: false }
    }

    fn finish(self, outcome: Result<Appended, Error>) {
        // The caller may have stopped waiting.
        let _ = self.reply.send(outcome);
    }

    fn fail(self, error: Error) {
        let error = if self.in_doubt { error.doubted() } else { error };
        self.finish(Err(error));
    }
}

/// Why sending has stopped.
pub(super) enum Setback {
    /// The same session can go on, on another node.
    Node(Failure),
    /// The session cannot go on.
    Session(Error),
}

pub(super) struct Window {
    mode: Mode,
    unsent: VecDeque<Entry>,
    sent: VecDeque<Entry>,
    /// Answered, but to be sent again. Empty unless there is a setback.
    again: VecDeque<Entry>,
    last_seq_no: u64,
    setback: Option<Setback>,
    /// What a writer that has ended says to every append.
    ended: Option<Error>,
}

pub(super) fn chain_broken() -> Error {
    Error::refused(Code::FailedPrecondition, "an earlier append of this chained writer failed")
}

impl Window {
    pub(super) fn new(mode: Mode) -> Self {
        let [unsent, sent, again] = Default::default();
        Self { mode, unsent, sent, again, last_seq_no: 0, setback: None, ended: None }
    }

    /// Numbers appends for a session that was just opened.
    pub(super) fn begin(&mut self, last_seq_no: u64) {
        self.last_seq_no = last_seq_no;
    }

    pub(super) fn push(&mut self, mut entry: Entry) {
        entry.share.take_if(|_| self.mode != Mode::Automatic);
        match &self.ended {
            Some(error) => entry.fail(error.clone()),
            None => self.unsent.push_back(entry),
        }
    }

    fn oldest(&self) -> Option<&Entry> {
        self.again.front().or(self.sent.front()).or(self.unsent.front())
    }

    /// The earliest deadline, or `None` if nothing is waiting. An append from a refused bundle can be behind later ones.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.again.iter().chain(&self.sent).chain(&self.unsent).map(|entry| entry.deadline).min()
    }

    /// The log that the oldest append insists on.
    pub(super) fn log_id(&self) -> Option<LogUid> {
        self.oldest()?.log_id
    }

    pub(super) fn awaits_answers(&self) -> bool {
        !self.sent.is_empty()
    }

    /// Whether the stream has nothing more to give.
    pub(super) fn is_stuck(&self) -> bool {
        self.setback.is_some() && self.sent.is_empty()
    }

    pub(super) fn next_to_send(&mut self) -> Option<Step> {
        let seq_no = self.unsent.front()?.seq_no.unwrap_or(self.last_seq_no + 1);
        let oldest = self.sent.front().and_then(|entry| entry.seq_no).unwrap_or(seq_no);
        if self.setback.is_some() || seq_no - oldest >= MOST_UNANSWERED {
            return None;
        }
        self.last_seq_no = self.last_seq_no.max(seq_no);
        let count = if self.unsent[0].seq_no.is_some() { first_bundle(&self.unsent) } else { self.bundle() };
        let encoded = match count {
            1 => self.unsent[0].encoded.clone(),
            // Protobuf messages end to end are one message, with the events of them all.
            _ => Vec::from_iter(self.unsent.range(..count).map(|entry| &entry.encoded[..])).concat().into(),
        };
        self.sent.extend(self.unsent.drain(..count).map(|entry| Entry {
            seq_no: Some(seq_no),
            share: entry.share.filter(|_| count > 1),
            ..entry
        }));
        Some((seq_no, encoded))
    }

    /// How many of the unsent appends, which have no number yet, are to share the next.
    fn bundle(&self) -> usize {
        let (log_id, mut bytes) = (self.unsent[0].log_id, 0);
        let fits = |entry: &&Entry| {
            bytes += entry.encoded.len();
            entry.share.is_some() && entry.log_id == log_id && bytes <= BUNDLE_BYTES
        };
        self.unsent.iter().take_while(fits).count().max(1)
    }

    /// Takes the answer to the oldest append sent, and tells whether that append is done with.
    pub(super) fn answer(&mut self, answer: AppendAnswer) -> bool {
        let count = first_bundle(&self.sent);
        match outcome(answer.answer) {
            Ok(mut rest) => {
                for entry in self.sent.drain(..count) {
                    let head = entry.share.map_or(rest.head, |events| Position(rest.first.0 + events));
                    entry.finish(Ok(Appended { head, ..rest }));
                    rest.first = head;
                }
                count > 0
            }
            Err(failure) => {
                let mut is_final = false;
                for _ in 0..count {
                    is_final |= self.fail_oldest(failure.clone());
                }
                is_final
            }
        }
    }

    /// Deals with the failure of the oldest append that has been sent, and says whether that is a verdict.
    fn fail_oldest(&mut self, failure: Failure) -> bool {
        let Some(mut entry) = self.sent.pop_front() else { return false };
        let setback = match failure {
            Failure::Refused(refusal) => match refusal.code {
                Code::LogReplaced | Code::NotFound if entry.log_id.is_some() => {
                    // No session counted this number, so the next would wait for it for ever.
                    self.setback.get_or_insert(Setback::Session(Error::Refused(refusal.clone())));
                    entry.fail(Error::Refused(refusal));
                    return true;
                }
                // Behind a retry, `OutOfOrder` is expected, and the earlier setback stands.
                Code::Fenced
                | Code::SessionExpired
                | Code::LogReplaced
                | Code::NotFound
                | Code::OutOfOrder => Setback::Session(Error::Refused(refusal)),
                _ => {
                    self.refuse(entry, refusal);
                    return true;
                }
            },
            failure => {
                entry.in_doubt |= failure.leaves_doubt();
                Setback::Node(failure)
            }
        };
        self.setback.get_or_insert(setback);
        self.again.push_back(entry);
        false
    }

    fn refuse(&mut self, mut entry: Entry, refusal: Refusal) {
        // A node passes its own refusals of this kind through the session.
        if is_judged(refusal.code) || refusal.code == Code::FailedPrecondition {
            entry.in_doubt = false;
        }
        self.fail_or_send_alone(entry, refusal);
        if self.mode == Mode::Chained {
            self.setback.get_or_insert(Setback::Session(chain_broken()));
        }
    }

    fn fail_or_send_alone(&mut self, entry: Entry, refusal: Refusal) {
        if entry.share.is_some() && !entry.in_doubt {
            tracing::debug!(rare = "bundle_split");
            self.unsent.push_back(Entry { seq_no: None, share: None, ..entry });
        } else {
            entry.fail(Error::Refused(refusal));
        }
    }

    /// The stream is over, through `failure` if it broke. Everything unanswered is to be sent again.
    pub(super) fn rewind(&mut self, failure: Option<Failure>) -> Option<Setback> {
        // A node that ends a stream with a verdict has first answered every append that it took.
        if failure.as_ref().is_none_or(Failure::leaves_doubt) {
            self.sent.iter_mut().for_each(|entry| entry.in_doubt = true);
        }
        if let Some(Failure::Refused(refusal)) = &failure
            && self.awaits_answers()
        {
            for culprit in Vec::from_iter(self.sent.drain(..first_bundle(&self.sent))) {
                self.fail_or_send_alone(culprit, refusal.clone());
            }
            // Its number is unused, and would stay a gap.
            self.setback = Some(Setback::Session(Error::Refused(refusal.clone())));
        }
        self.again.append(&mut self.sent);
        self.again.append(&mut self.unsent);
        std::mem::swap(&mut self.again, &mut self.unsent);
        self.setback.take().or(failure.map(Setback::Node))
    }

    /// Leaves the session, after [`Window::rewind`]. Appends that can move to a new one are kept for it.
    pub(super) fn leave_session(&mut self, error: &Error, now: Instant) {
        if self.mode != Mode::Automatic {
            // Neither would be true of a later append, and `Unavailable` would have it tried again for ever.
            let has_timed_out = matches!(error.code(), Code::Unavailable | Code::OutcomeUnknown);
            let why = "this writer has ended, as an earlier append timed out; open a new one";
            self.ended.get_or_insert(if has_timed_out {
                Error::refused(Code::FailedPrecondition, why)
            } else {
                error.clone()
            });
        }
        let ended = self.ended.is_some();
        self.fail_where(error, |entry| ended || entry.in_doubt || entry.deadline <= now);
        self.unsent.iter_mut().for_each(|entry| entry.seq_no = None);
    }

    /// Fails the appends that would get the oldest one's verdict on opening a session.
    pub(super) fn fail_like_oldest(&mut self, error: &Error) {
        let log_id = self.log_id();
        self.fail_where(error, |entry| entry.log_id == log_id);
    }

    fn fail_where(&mut self, error: &Error, fails: impl Fn(&Entry) -> bool) {
        for entry in std::mem::take(&mut self.unsent) {
            if fails(&entry) { entry.fail(error.clone()) } else { self.unsent.push_back(entry) }
        }
    }
}

/// How many of `entries` have the number of the first.
fn first_bundle(entries: &VecDeque<Entry>) -> usize {
    entries.iter().take_while(|entry| entry.seq_no == entries[0].seq_no).count()
}

/// Whether a refusal is judged after dedup, so that every try gets the same answer. A node may give others by itself.
pub(super) fn is_judged(code: Code) -> bool {
    matches!(code, Code::ConditionNotMet | Code::Trimmed | Code::OutOfRange | Code::ReadOnly | Code::StaleAck)
}

fn malformed() -> Failure {
    Failure::Lost("its answer to an append was malformed".into())
}

pub(super) fn outcome(answer: Option<Answer>) -> Result<Appended, Failure> {
    match answer.ok_or_else(malformed)? {
        Answer::Appended(appended) => Ok(Appended {
            first: Position(appended.first),
            head: Position(appended.head),
            log_id: LogUid::from_bytes(&appended.log_id).ok_or_else(malformed)?,
        }),
        Answer::Error(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests;
