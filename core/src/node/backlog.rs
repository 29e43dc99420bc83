//! The writes that wait for a batch, in an order that is fair among logs.
//!
//! Time here runs in rounds, and a lane gets a fixed number of bytes in each. A write is due in the round in which its
//! lane would have finished with it. So a log with a small write goes ahead of one with megabytes waiting, while writes
//! that are all small go in the order in which they came.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::{Health, RequestId};
use crate::limits::Limits;
use crate::machine::dispatch::guard::Guarded;
use crate::machine::dispatch::pieces::Piece;
use crate::model::Uptime;

/// Someone who waits for a command's answer.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub id: RequestId,
    pub deadline: Uptime,
    pub may_use_reserve: bool,
}

impl Caller {
    /// Whether its write is given up, if that is in no batch yet.
    pub fn is_refused(&self, now: Uptime, health: &Health) -> bool {
        self.deadline <= now || health.turns_away(self.may_use_reserve)
    }
}

/// A write that has been admitted.
pub(super) enum Prepared {
    /// With its size. It is encoded as its batch is made, since the cluster's version may rise before that.
    Whole(Box<Guarded>, usize),
    /// A large one, in the newest format, with its size when decoded.
    Encoded(Bytes, usize),
}

/// What can go in a batch.
pub(super) enum Part {
    /// Boxed, as the map moves its values at every change.
    Whole(Box<Guarded>),
    Piece(Piece, Bytes),
}

struct Queued {
    lane: u64,
    /// Every piece of a command has it.
    caller: Option<Caller>,
    part: Part,
}

/// By round, and then in order of arrival.
type Parts = BTreeMap<(u64, u64), Queued>;

/// The parts that have been set aside, and the round in which that was.
#[must_use]
pub(super) struct SetAside(Parts, u64);

pub(super) struct Backlog {
    parts: Parts,
    arrivals: u64,
    /// That of the last part taken.
    round: u64,
    /// The last round that may be taken from, while large writers must wait.
    horizon: Option<u64>,
    /// Where each lane's last write ends, in bytes since round 0.
    ends: BTreeMap<u64, u64>,
    /// The same for all pieces together, so that those of two commands never mix.
    pieces_end: u64,
    round_bytes: u64,
    piece_bytes: usize,
}

impl Backlog {
    pub fn new(limits: &Limits) -> Self {
        let (parts, ends) = Default::default();
        let (round_bytes, piece_bytes) = (limits.small_bytes() as u64, limits.piece_bytes());
        Self { parts, arrivals: 0, round: 0, horizon: None, ends, pieces_end: 0, round_bytes, piece_bytes }
    }

    pub fn len(&self) -> usize {
        self.parts.len()
    }

    pub fn push(&mut self, caller: Option<Caller>, lane: u64, prepared: Prepared) {
        let mut end = self.ends.get(&lane).copied().unwrap_or(0).max(self.round * self.round_bytes);
        match prepared {
            Prepared::Whole(command, bytes) => {
                end += (bytes + command.command.work_bytes()) as u64;
                self.insert(end, Queued { lane, caller, part: Part::Whole(command) });
            }
            Prepared::Encoded(mut rest, decoded_bytes) => {
                end = end.max(self.pieces_end);
                // Stored, tiny events take several times their encoding. The last piece waits for that much.
                let stored_end = end + decoded_bytes as u64 / 4;
                for number in 0..rest.len().div_ceil(self.piece_bytes) as u32 {
                    let bytes = rest.split_to(self.piece_bytes.min(rest.len()));
                    end = (end + bytes.len() as u64).max(if rest.is_empty() { stored_end } else { 0 });
                    let part = Part::Piece(Piece { number, is_last: rest.is_empty() }, bytes);
                    self.insert(end, Queued { lane, caller, part });
                }
                self.pieces_end = end;
            }
        }
        self.ends.insert(lane, end);
    }

    fn insert(&mut self, end: u64, queued: Queued) {
        self.arrivals += 1;
        self.parts.insert((end / self.round_bytes, self.arrivals), queued);
    }

    /// The next part, if it is due.
    pub fn peek(&self) -> Option<&Part> {
        let ((round, _), Queued { part, .. }) = self.parts.first_key_value()?;
        self.horizon.is_none_or(|horizon| *round <= horizon).then_some(part)
    }

    pub fn pop(&mut self) -> Option<(Option<Caller>, Part)> {
        let ((round, _), Queued { caller, part, .. }) = self.parts.pop_first()?;
        self.round = self.round.max(round);
        Some((caller, part))
    }

    /// Takes out every piece, and whatever follows one in its lane, so that other lanes can pass.
    pub fn set_pieces_aside(&mut self) -> SetAside {
        let mut lanes = BTreeSet::new();
        let parts = self.parts.extract_if(.., |_, Queued { lane, part, .. }| {
            lanes.extend(matches!(part, Part::Piece(..)).then_some(*lane));
            lanes.contains(lane)
        });
        SetAside(parts.collect(), self.round)
    }

    /// The round goes back too, or new writes would start behind all these.
    pub fn put_back(&mut self, SetAside(parts, round): SetAside) {
        self.parts.extend(parts);
        self.round = round;
    }

    /// While the store `is_congested`, lets one round pass in each tick. Small writers hardly notice that.
    pub fn set_congested(&mut self, is_congested: bool) {
        self.horizon = is_congested.then(|| self.horizon.unwrap_or(self.round + 1));
        if !is_congested && self.parts.is_empty() {
            self.ends.clear();
            self.pieces_end = 0;
        }
    }

    pub fn tick(&mut self) {
        if let Some(horizon) = &mut self.horizon {
            // Rounds in which nothing was due pass too, or a new write would start behind them and save them up.
            (self.round, *horizon) = (self.round.max(*horizon - 1), *horizon + 1);
        }
        self.ends.retain(|_, end| *end > self.round * self.round_bytes);
    }

    /// Takes out the writes whose callers are `picked`, and gives each of those once.
    pub fn remove(&mut self, picked: impl Fn(&Caller) -> bool) -> Vec<Caller> {
        let removed = self.parts.extract_if(.., |_, queued| queued.caller.as_ref().is_some_and(&picked));
        let is_end = |part: &Part| !matches!(part, Part::Piece(Piece { is_last: false, .. }, _));
        removed.filter_map(|(_, Queued { caller, part, .. })| caller.filter(|_| is_end(&part))).collect()
    }
}
