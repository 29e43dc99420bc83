//! Linearizable reads, with no lease and no trust in clocks.
//!
//! The node asks the leader for its commit index. The leader answers once a majority has confirmed that it
//! still leads, and the node serves the read once it has applied that far. One question serves every read
//! that arrived before it was asked.

use std::collections::VecDeque;

use super::consensus::Leader;
use super::message::{Ask, Body};
use super::outbox::Outbox;
use super::{Health, Output, RequestId, Timing};
use crate::model::{RaftIndex, Uptime};
use crate::store::View;

struct Read {
    id: RequestId,
    deadline: Uptime,
    /// The first question asked after it arrived. The answer to any later one serves as well.
    ask: Ask,
    /// What must be applied first, once that is known.
    index: Option<RaftIndex>,
}

pub(super) struct Reader {
    reads: VecDeque<Read>,
    next: Ask,
    /// Whom the unanswered question went to, and when.
    asked: Option<(Leader, Uptime)>,
}

impl Reader {
    pub fn new(epoch: u64) -> Self {
        Self { reads: VecDeque::new(), next: Ask { epoch, number: 0 }, asked: None }
    }

    pub fn push(&mut self, id: RequestId, deadline: Uptime) {
        self.reads.push_back(Read { id, deadline, ask: self.next, index: None });
    }

    pub fn send(&mut self, leader: Option<Leader>, timing: &Timing, outbox: &mut Outbox) {
        let now = outbox.now.uptime;
        let Some(leader) = leader.filter(|_| self.reads.back().is_some_and(|read| read.index.is_none()))
        else {
            return;
        };
        if self.asked.is_none_or(|(whom, when)| whom != leader || now.ms_since(when) >= timing.retry_ms()) {
            outbox.send(leader.id, Body::ReadAsk(self.next));
            self.next.number += 1;
            self.asked = Some((leader, now));
        }
    }

    pub fn confirm(&mut self, ask: Ask, index: RaftIndex) {
        if ask.epoch != self.next.epoch {
            return;
        }
        for read in self.reads.iter_mut().take_while(|read| read.ask <= ask) {
            read.index.get_or_insert(index);
        }
        if ask.number + 1 == self.next.number {
            self.asked = None;
        }
    }

    pub fn answer(&mut self, view: &View, outbox: &mut Outbox) {
        let applied = view.applied().index;
        while let Some(read) =
            self.reads.pop_front_if(|read| read.index.is_some_and(|index| index <= applied))
        {
            outbox.push(Output::Readable { id: read.id, result: Ok(view.clone()) });
        }
    }

    /// Fails the reads whose deadline is at or before `now`.
    pub fn expire(&mut self, now: Uptime, health: &Health, outbox: &mut Outbox) {
        self.reads.retain(|read| {
            if read.deadline <= now {
                outbox.push(Output::Readable { id: read.id, result: Err(health.read_failure()) });
            }
            read.deadline > now
        });
    }
}
