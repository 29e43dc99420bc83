//! Linearizability in near-linear time.
//!
//! Positions already order the writes, and the tail and the three flags only ever rise. So the changes of
//! state form chains, and an answer's [`Needs`] put it after one link of each chain and before another.
//! With real time added, the history is linearizable if that [`Precedence`] has no cycle.
//!
//! Where several operations could have made a change, it is only held to follow the earliest of them.
//! That never blames a correct store; [`search`](super::search) is exact, for short histories.

use std::collections::BTreeMap;

use super::form::LAST_ORDER;
use super::log::Log;
use super::needs::{self, Needs};
use super::precedence::{Hop, Node, Precedence};
use super::{Promise, Violation, subscription};
use crate::history::{Call, Operation, Position, Received, Refusal, Reply, Subscribe};

pub(super) const PROMISE: Promise = Promise("linearizability");

const NEVER: u64 = u64::MAX;

/// What a node of the graph stands for.
#[derive(Clone, Copy)]
enum Fact<'h> {
    /// An answer, and the try at whose start it may have been true.
    Answer(&'h Operation, &'h Operation),
    Write(Position),
    Tail(Position, &'h Operation),
    Archiving(&'h Operation),
    Declaration(&'h Operation),
    Destruction(&'h Operation),
    Drain,
}

struct Order<'l, 'h> {
    log: &'l Log<'h>,
    graph: Precedence,
    facts: Vec<Fact<'h>>,
    /// The node that writes each position.
    writes: Vec<Node>,
    /// Each value that the tail can have taken, and the node at which it gets there.
    tails: BTreeMap<Position, Node>,
    archiving: Option<Node>,
    declaration: Option<Node>,
    destruction: Option<(Node, &'h Operation)>,
    /// When an append first came back, after which the log surely existed.
    created: u64,
}

pub(super) fn check(log: &Log) -> Result<usize, Violation> {
    let mut order = Order::new(log);
    order.add_writes()?;
    let mut judged = 0;
    for operation in &log.operations {
        judged += usize::from(order.add_answer(operation)?);
    }
    for copy in &log.drained {
        let mut needs = Needs::default();
        needs.head.exactly(Some(copy.head));
        needs.tail.exactly(Some(copy.tail));
        order.observe(Fact::Drain, LAST_ORDER, NEVER, needs)?;
    }
    match std::mem::take(&mut order.graph).cycle() {
        Some(cycle) => order.explain(&cycle),
        None => Ok(judged),
    }
}

impl<'l, 'h> Order<'l, 'h> {
    fn new(log: &'l Log<'h>) -> Self {
        let acks = log.writes.all.iter().filter_map(|write| write.acked);
        let mut order = Self {
            log,
            graph: Precedence::default(),
            facts: Vec::new(),
            writes: Vec::new(),
            tails: BTreeMap::new(),
            archiving: None,
            declaration: None,
            destruction: None,
            created: acks.map(Operation::end).min().unwrap_or(NEVER),
        };
        order.declaration =
            log.declaration.map(|cause| order.add(Fact::Declaration(cause), cause.start(), NEVER));
        let mut trims = BTreeMap::new();
        for &operation in log.operations.iter().filter(|operation| operation.refusal().is_none()) {
            let start = operation.start();
            match &operation.call {
                Call::Trim(trim) if (1..=log.len()).contains(&trim.below) => {
                    trims.entry(trim.below).or_insert(operation);
                }
                Call::Archive(_) if order.archiving.is_none() => {
                    order.archiving = Some(order.add(Fact::Archiving(operation), start, NEVER));
                }
                Call::Destroy(_) if order.destruction.is_none() => {
                    order.destruction =
                        Some((order.add(Fact::Destruction(operation), start, NEVER), operation));
                }
                _ => {}
            }
        }
        if let Some(retention) = log.retention {
            for tail in 1..=log.len() {
                let cause = trims.entry(tail).or_insert(retention);
                *cause = std::cmp::min_by_key(*cause, retention, |cause| cause.start());
            }
        }
        // A trim also takes the tail past every lower value, so those need not wait for trims of their own.
        let mut higher: Option<(Node, &Operation)> = None;
        for (tail, trim) in trims.into_iter().rev() {
            let cause =
                higher.map(|(_, cause)| cause).filter(|cause| cause.start() < trim.start()).unwrap_or(trim);
            let node = order.add(Fact::Tail(tail, cause), cause.start(), NEVER);
            if let Some((higher, _)) = higher {
                order.graph.link(node, higher);
            }
            order.tails.insert(tail, node);
            higher = Some((node, cause));
        }
        order
    }

    fn add(&mut self, fact: Fact<'h>, start: u64, end: u64) -> Node {
        self.facts.push(fact);
        self.graph.add(start, end)
    }

    fn add_writes(&mut self) -> Result<(), Violation> {
        let log = self.log;
        let unplaced = log.writes.all.iter().filter(|write| write.first.is_none());
        let hole_start = unplaced.filter_map(|write| write.began).map(Operation::start).min().unwrap_or(0);
        while (self.writes.len() as u64) < log.len() {
            let (first, previous) = (self.writes.len() as Position, self.writes.last().copied());
            let write = log.write_at(first);
            let start = write.and_then(|write| write.began).map_or(hole_start, Operation::start);
            let end = write.and_then(|write| write.acked).map_or(NEVER, Operation::end);
            let node = self.add(Fact::Write(first), start, end);
            self.writes.extend(std::iter::repeat_n(node, write.map_or(1, |write| write.events.len())));
            if let Some(previous) = previous {
                self.graph.link(previous, node);
            }
            let Some(write) = write else { continue };
            let needs = match write.condition.zip(write.acked.or(write.began)) {
                Some((condition, append)) => needs::condition_held(log, append, condition, first)?,
                None => Needs::default(),
            };
            self.require(node, needs)?;
            if let Some(archiving) = self.archiving {
                self.graph.order(node, archiving);
            }
        }
        for (&tail, &node) in &self.tails {
            self.graph.order(self.writes[tail as usize - 1], node);
        }
        Ok(())
    }

    /// Returns whether the operation is one that this checker judges.
    fn add_answer(&mut self, operation: &'h Operation) -> Result<bool, Violation> {
        let position = match &operation.call {
            Call::Append(append) => append.condition.as_ref().and_then(|condition| condition.since),
            Call::Read(read) => read.from,
            Call::Subscribe(subscribe) => subscribe.from.or(Some(0)),
            Call::Retag(retag) => Some(retag.position),
            Call::Ingest(_)
            | Call::OpenSession(_)
            | Call::Trim(_)
            | Call::Declare(_)
            | Call::Archive(_)
            | Call::Destroy(_) => None,
            _ => return Ok(false),
        };
        if let Some((refusal, began)) = self.log.telling_refusal(operation) {
            return self.add_refusal(operation, began, position, refusal).map(|()| true);
        }
        let mut needs = Needs::default();
        match (&operation.call, operation.reply()) {
            (Call::Append(_) | Call::Ingest(_), _) => return Ok(true),
            (Call::Subscribe(subscribe), Some(Reply::Subscribe(received))) => {
                return self.add_deliveries(operation, subscribe, received).map(|()| true);
            }
            (Call::Read(read), Some(Reply::Read(found))) => {
                needs = needs::read(self.log, operation, read, found)?
            }
            (Call::Retag(retag), Some(_)) => {
                needs.head.above(retag.position);
                needs.tail.at_most(position);
            }
            (Call::Trim(trim), Some(Reply::Trim(trimmed))) => {
                needs.tail.at_least(trim.below);
                needs.tail.exactly(Some(trimmed.tail));
            }
            (Call::Declare(_), Some(_)) => needs.declared = Some(true),
            (Call::Archive(_), Some(_)) => needs.archived = true,
            (Call::Destroy(_), Some(_)) => needs.destroyed = true,
            (Call::OpenSession(_), Some(_)) => {}
            _ => return Ok(false),
        }
        self.observe(Fact::Answer(operation, operation), operation.start(), operation.end(), needs)?;
        Ok(true)
    }

    fn add_refusal(
        &mut self,
        operation: &'h Operation,
        began: &'h Operation,
        position: Option<Position>,
        refusal: &Refusal,
    ) -> Result<(), Violation> {
        let mut needs = Needs::default();
        if *refusal != Refusal::NoLog {
            needs = needs::refusal(self.log, operation, position, refusal)?;
        } else if self.destruction.is_none_or(|(_, destroy)| destroy.start() > operation.end()) {
            needs.head.at_most(Some(0));
        } else if self.created < began.start() {
            needs.destroyed = true;
        } else {
            return Ok(());
        }
        self.observe(Fact::Answer(operation, began), began.start(), operation.end(), needs)
    }

    /// A delivery may lag, but what it shows has happened: later reads must show it too.
    fn add_deliveries(
        &mut self,
        operation: &'h Operation,
        subscribe: &'h Subscribe,
        received: &Received,
    ) -> Result<(), Violation> {
        let mut reached = subscribe.from.unwrap_or(0);
        for (index, batch) in received.batches.iter().enumerate() {
            let mut needs = Needs::default();
            let next = subscription::reach(batch);
            if next > reached {
                needs.head.at_least(next);
                reached = next;
            }
            if index == 0
                && let Some(skipped) = subscription::taken_for_trimmed(self.log, subscribe, batch)
            {
                needs.tail.above(skipped);
            }
            self.observe(Fact::Answer(operation, operation), operation.start(), batch.at.order, needs)?;
        }
        match &received.ended {
            None | Some(Refusal::Unavailable) => Ok(()),
            Some(refusal) => self.add_refusal(operation, operation, Some(reached), refusal),
        }
    }

    fn observe(&mut self, fact: Fact<'h>, start: u64, end: u64, needs: Needs) -> Result<(), Violation> {
        let node = self.add(fact, start, end);
        self.require(node, needs)
    }

    fn require(&mut self, node: Node, needs: Needs) -> Result<(), Violation> {
        let Needs { head, tail, archived, declared, destroyed } = needs;
        let write = |position| usize::try_from(position).ok().and_then(|at| self.writes.get(at)).copied();
        let tail_from = |least| self.tails.range(least..).next().map(|(_, &node)| node);
        let destruction = self.destruction.map(|(node, _)| node);

        let after = [
            (head.least > 0)
                .then(|| write(head.least - 1).ok_or_else(|| format!("a head of {}", head.least))),
            (tail.least > 0)
                .then(|| tail_from(tail.least).ok_or_else(|| format!("a tail of {}", tail.least))),
            archived.then(|| self.archiving.ok_or_else(|| "an archived log".to_owned())),
            (declared == Some(true)).then(|| self.declaration.ok_or_else(|| "a declaration".to_owned())),
            destroyed.then(|| destruction.ok_or_else(|| "a destroyed log".to_owned())),
        ];
        let before = [
            write(head.most),
            tail.most.checked_add(1).and_then(tail_from),
            destruction.filter(|_| !destroyed),
            self.declaration.filter(|_| declared == Some(false)),
        ];
        for earlier in after.into_iter().flatten() {
            match earlier {
                Ok(earlier) => self.graph.order(earlier, node),
                Err(state) => {
                    let message = format!("{} needs {state}, which nothing brought about", self.name(node));
                    return PROMISE.broken(self.operations(node), message);
                }
            }
        }
        before.into_iter().flatten().for_each(|later| self.graph.order(node, later));
        Ok(())
    }

    fn explain<T>(&self, cycle: &[Hop]) -> Result<T, Violation> {
        let reason = |hop: &Hop| {
            let (from, to) = (self.name(hop.from), self.name(hop.to));
            match (self.facts[hop.from], self.facts[hop.to]) {
                _ if hop.in_real_time => format!("{from} ended before {to} began"),
                (Fact::Answer(..) | Fact::Drain, _) => format!("the answer of {from} holds only before {to}"),
                (_, Fact::Answer(..) | Fact::Drain) => format!("the answer of {to} holds only after {from}"),
                _ => format!("{from} must precede {to}"),
            }
        };
        let reasons: Vec<_> = cycle.iter().map(reason).collect();
        let involved = cycle.iter().flat_map(|hop| self.operations(hop.from));
        PROMISE.broken(involved, format!("no order fits: {}", reasons.join("; ")))
    }

    fn name(&self, node: Node) -> String {
        match self.facts[node] {
            Fact::Answer(operation, _) => operation.id.to_string(),
            Fact::Write(first) => match self.log.write_at(first).and_then(|write| write.began) {
                Some(began) => format!("the write at {first} ({})", began.id),
                None => format!("the unwitnessed write at {first}"),
            },
            Fact::Tail(tail, cause) => format!("the trim to {tail} ({})", cause.id),
            Fact::Archiving(cause) => format!("the archiving ({})", cause.id),
            Fact::Declaration(cause) => format!("the declaration ({})", cause.id),
            Fact::Destruction(cause) => format!("the destruction ({})", cause.id),
            Fact::Drain => "the final drain".to_owned(),
        }
    }

    fn operations(&self, node: Node) -> Vec<&'h Operation> {
        match self.facts[node] {
            Fact::Answer(operation, began) => vec![operation, began],
            Fact::Write(first) => {
                self.log.write_at(first).into_iter().flat_map(|write| write.witnesses()).collect()
            }
            Fact::Tail(_, cause)
            | Fact::Archiving(cause)
            | Fact::Declaration(cause)
            | Fact::Destruction(cause) => vec![cause],
            Fact::Drain => Vec::new(),
        }
    }
}
