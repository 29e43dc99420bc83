//! A consumer and its door: a cursor on one node, and a client that is slow, careless and mortal.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::mem;
use std::rc::Rc;

use quorlog_core::append::Append;
use quorlog_core::failure::{Failure, Reason, Thing};
use quorlog_core::groups::{
    self, Ack, Cursor, Feedback, GroupKey, Guarantee, Kind, LeaveGroup, MemberId, Notice, Permits, Receipt,
    ReplayParked, ReportLanes, SettleEvents, Shared, Ticket,
};
use quorlog_core::model::{Position, RaftIndex};
use quorlog_core::read::Budget;
use quorlog_core::{Command, Outcome};

use super::check::{Fate, Step};
use super::{NACKED, Setup, copy_of};
use crate::workload::{Client, NodeIndex};

pub(super) struct Member {
    client: Client,
    setup: Rc<Setup>,
    node: NodeIndex,
    ticket: Ticket,
    key: GroupKey,
    cursor: Cursor,
    /// Whether it deals with every event at once.
    diligent: bool,
    /// Whether the cursor has failed, on a damaged file or an eviction. That is final.
    is_broken: bool,
    /// The newest view that it has had. After a write it needs a newer one, which has that write.
    index: RaftIndex,
    has_written: bool,
    /// Delivered, and not yet dealt with.
    inbox: Vec<(MemberId, Receipt)>,
    /// Acked by the client, and not known to have been judged.
    finished: Vec<Receipt>,
    open: BTreeSet<u32>,
    closed: Vec<u32>,
    /// The steps of the acks that have counted since the last view.
    undated: Vec<usize>,
}

impl Member {
    pub async fn start(client: &Client, setup: &Rc<Setup>) -> Option<Self> {
        let (node, ticket) = (client.node(), Ticket(client.dice.roll(..)));
        let view = client.read(node).await.ok()?;
        let group = groups::lookup(&view, &setup.group).ok()?;
        let permits = client.dice.pick(&[Permits::Unlimited, Permits::PerMember, Permits::PerLane]);
        Some(Self {
            client: client.clone(),
            setup: setup.clone(),
            node,
            ticket,
            key: group.key,
            cursor: Cursor::new(&group, ticket, String::new(), permits).expect("the filter compiles"),
            diligent: false,
            is_broken: false,
            index: view.applied().index,
            has_written: false,
            inbox: Vec::new(),
            finished: Vec::new(),
            open: BTreeSet::new(),
            closed: Vec::new(),
            undated: Vec::new(),
        })
    }

    /// Consumes for a while, then leaves with or without its last acks.
    pub async fn live(mut self) {
        let (client, context) = (self.client.clone(), self.setup.context.clone());
        let (end, mut failures) = (context.wall().after_ms(context.beats(client.dice.roll(1..=15))), 0);
        while failures < 3 && !self.is_broken && context.wall() < end && client.proceed().await {
            // It acks what it has before it looks again, as one that has been paused would.
            if !self.inbox.is_empty() && client.dice.chance(12) {
                context.sleep_ms(context.beats(client.dice.roll(1..=4))).await;
            }
            failures = if self.step().await.is_ok() { 0 } else { failures + 1 };
        }
        if client.dice.chance(50) {
            self.cursor.close();
            drop(self.write().await);
        }
        if !self.cursor.has_left() {
            let leave = LeaveGroup { ticket: self.ticket };
            if client.write(self.node, leave).await.is_err() {
                self.setup.strays.borrow_mut().push((self.node, self.ticket));
            }
        }
    }

    /// Consumes until the group says that nothing is left.
    pub async fn finish_off(client: &Client, setup: &Rc<Setup>) {
        loop {
            if let Some(member) = Self::start(client, setup).await {
                let (node, ticket) = (member.node, member.ticket);
                if (Self { diligent: true, ..member }).finish().await {
                    return;
                }
                remove(client, node, ticket).await;
            }
            client.back_off().await;
        }
    }

    /// Works for so many steps, or until its node fails it, and leaves.
    pub async fn work_briefly(client: &Client, setup: &Rc<Setup>, steps: usize) {
        let Some(member) = Self::start(client, setup).await else { return };
        let mut member = Self { diligent: true, ..member };
        for _ in 0..steps {
            if member.step().await.is_err() {
                break;
            }
        }
        remove(client, member.node, member.ticket).await;
    }

    /// Stays in the group and takes some events, but answers nothing, until the group has `finished` without it.
    pub async fn hang(client: &Client, setup: &Rc<Setup>, finished: &Cell<bool>) {
        while !finished.get() {
            if let Some(mut member) = Self::start(client, setup).await {
                member.cursor.feed(Feedback::Permit(client.dice.roll(..=3)));
                while !finished.get() && member.write().await.is_ok() && member.look().await.is_ok() {}
                remove(client, member.node, member.ticket).await;
            }
            client.back_off().await;
        }
    }

    /// False if its node fails it first.
    async fn finish(mut self) -> bool {
        while self.step().await.is_ok() {
            if !self.inbox.is_empty() || self.cursor.has_more() {
                continue;
            }
            let group = self.setup.info().await;
            if group.parked > 0 {
                self.setup.before_requeueing(self.client.read(self.node).await.ok());
                let replay = ReplayParked {
                    group: self.setup.group.clone(),
                    range: Position(0)..Position(u64::MAX),
                    most: 100,
                };
                drop(self.client.write(self.node, replay).await);
            } else if group.lag_events == 0 {
                return true;
            }
        }
        false
    }

    fn sometimes(&self, percent: u64) -> bool {
        self.diligent || self.client.dice.chance(percent)
    }

    async fn step(&mut self) -> Result<(), Failure> {
        self.work().await;
        self.write().await?;
        self.look().await
    }

    async fn look(&mut self) -> Result<(), Failure> {
        let view = match self.has_written {
            true => self.client.read(self.node).await?,
            false => self.client.view_from(self.node, self.index).await?,
        };
        (self.index, self.has_written) = (view.applied().index, false);
        for step in self.undated.drain(..) {
            if let Step::Ack { fate, .. } = &mut self.setup.steps.borrow_mut()[step] {
                *fate = Fate::Counted { by: self.index.0 };
            }
        }
        if self.sometimes(30) {
            self.cursor.tick();
        }
        let receptive = self.sometimes(85);
        let is_flooded = self.setup.is_flooded.get();
        let budget =
            if is_flooded { Budget { events: 2048, bytes: 1 << 20 } } else { self.client.draw_budget() };
        let notices = crate::pages::of_member(&mut self.cursor, self.ticket, &view, budget, receptive);
        for notice in notices.inspect_err(|_| self.is_broken = true)? {
            match notice {
                Notice::Opened { lane, .. } => drop(self.open.insert(lane)),
                Notice::Closed { lane, .. } => self.closed.extend(self.open.take(&lane)),
                Notice::Events { member, deliveries } => {
                    for delivery in deliveries {
                        let (Receipt { lease_id, position }, replay) = (delivery.receipt(), delivery.replay);
                        let (lease_id, position, at) = (lease_id.0, position.0, self.index.0);
                        self.setup.record(Step::Delivery { position, lease_id, replay, at });
                        let (client, attempt) = (self.ticket.0, delivery.attempt);
                        self.setup.record(Step::Attempt { position, lease_id, client, attempt });
                        self.inbox.push((member, delivery.receipt()));
                    }
                }
            }
        }
        Ok(())
    }

    /// Acks, nacks, drains and permits some of what it could.
    async fn work(&mut self) {
        let dice = self.client.dice.clone();
        let is_ordered = matches!(self.setup.settings.kind, Kind::Ordered(_));
        if !is_ordered {
            self.inbox = dice.shuffled(mem::take(&mut self.inbox));
        }
        let count = if self.sometimes(30) { self.inbox.len() } else { dice.below(self.inbox.len() + 1) };
        let taken: Vec<_> = self.inbox.drain(..count).collect();
        if self.setup.output.is_some() {
            let mut rest = &taken[..];
            while let Some(&(member, first)) = rest.first() {
                let alike = rest.iter().take(dice.pick(&[1, 1, 4])).map(|(_, receipt)| *receipt);
                let batch = Vec::from_iter(alike.take_while(|receipt| receipt.lease_id == first.lease_id));
                match self.copy(member, &batch).await {
                    // An earlier try may have covered only the first of them.
                    Some(false) if batch.len() > 1 => {}
                    Some(_) => rest = &rest[batch.len()..],
                    None => break,
                }
            }
            // A cumulative ack of a later event would cover these.
            self.inbox.splice(..0, rest.iter().copied());
        } else if !self.acks_first() {
            for (_, receipt) in taken {
                let answer = Step::Answer { position: receipt.position.0, client: self.ticket.0 };
                if is_ordered || self.sometimes(75) {
                    self.setup.record(answer);
                    self.finished.push(receipt);
                    self.cursor.feed(Feedback::Ack(receipt));
                } else if dice.chance(80) {
                    self.setup.record(answer);
                    let (position, elsewhere) = (receipt.position, dice.chance(30));
                    self.cursor.feed(Feedback::Nack { position, error: NACKED.into(), elsewhere });
                }
            }
        }
        if self.sometimes(50) {
            self.closed.drain(..).for_each(|lane| self.cursor.feed(Feedback::Drained(lane)));
        }
        let most = if self.diligent { 100 } else { 3 };
        self.cursor.feed(Feedback::Permit(dice.roll(..=most)));
        self.open.iter().for_each(|lane| self.cursor.feed(Feedback::PermitLane(*lane, dice.roll(..=most))));
    }

    fn acks_first(&self) -> bool {
        matches!(self.setup.settings.kind, Kind::Shared(Shared { guarantee: Guarantee::AtMostOnce, .. }))
    }

    /// Appends copies of events with a carried ack, and says whether that has counted, if it has been judged.
    async fn copy(&mut self, member: MemberId, receipts: &[Receipt]) -> Option<bool> {
        let output = self.setup.output.as_ref().expect("a transform has an output").target();
        let ack = Some(Ack { group: self.key, member, receipts: receipts.to_vec() });
        let append = Append {
            ack,
            ..Append::new(output, receipts.iter().map(|receipt| copy_of(receipt.position)).collect())
        };
        let steps =
            Vec::from_iter(receipts.iter().map(|receipt| self.record_ack(receipt.position, Some(*receipt))));
        let counted = match self.client.write(self.client.node(), append.clone()).await {
            Ok(_) => true,
            Err(failure) if failure.reason() == Some(Reason::NotFound(Thing::Lease)) => false,
            Err(_) => return None,
        };
        steps.into_iter().for_each(|step| self.judge(step, Some(counted)));
        if self.setup.context.has_faults() && self.client.dice.chance(10) {
            let client = self.client.clone();
            self.client.later(async move { drop(client.write(client.any_node(), append).await) });
        }
        Some(counted)
    }

    async fn write(&mut self) -> Result<(), Failure> {
        while let Some(command) = self.cursor.next_command() {
            let acks = self.record_acks(&command);
            let result = self.client.write(self.node, command.clone()).await;
            self.has_written = true;
            for (step, lane, position) in acks {
                let counted = match &result {
                    Ok(Outcome::Reported(ignored)) => Some(!ignored.contains(&lane)),
                    Ok(Outcome::Settled(ignored)) => Some(!ignored.contains(&position)),
                    _ => None,
                };
                self.judge(step, counted);
            }
            if result.is_ok() {
                self.finished.retain(|receipt| lane_of_ack(&command, *receipt).is_none());
            }
            self.cursor
                .answered(command, result.clone())
                .expect("a cursor's command is never refused for good");
            result?;
        }
        Ok(())
    }

    /// Records the client's acks that `command` has in it. Progress over any other event goes unrecorded,
    /// and so shows as a skip.
    fn record_acks(&self, command: &Command) -> Vec<(usize, u32, Position)> {
        if let Command::SettleEvents(SettleEvents { settlement, .. }) = command
            && self.acks_first()
        {
            let positions = settlement.acks.iter().flat_map(|range| range.start.0..range.end.0).map(Position);
            return positions.map(|position| (self.record_ack(position, None), 0, position)).collect();
        }
        let is_ordered = matches!(command, Command::ReportLanes(_));
        let mut seen = BTreeSet::new();
        let acks = self.finished.iter().filter_map(|receipt| {
            let lane =
                lane_of_ack(command, *receipt).filter(|_| is_ordered || seen.insert(receipt.position))?;
            Some((self.record_ack(receipt.position, is_ordered.then_some(*receipt)), lane, receipt.position))
        });
        acks.collect()
    }

    fn record_ack(&self, position: Position, fenced_by: Option<Receipt>) -> usize {
        let lease_id = fenced_by.map(|receipt| receipt.lease_id.0);
        self.setup.record(Step::Ack { position: position.0, lease_id, fate: Fate::Unknown })
    }

    fn judge(&mut self, step: usize, counted: Option<bool>) {
        let Some(counted) = counted else { return };
        if let Step::Ack { fate, .. } = &mut self.setup.steps.borrow_mut()[step] {
            *fate = if counted { Fate::Counted { by: u64::MAX } } else { Fate::Ignored };
        }
        self.undated.extend(counted.then_some(step));
        self.has_written = true;
    }
}

/// Ends a member, unless its node has left the cluster, which does that too.
async fn remove(client: &Client, node: NodeIndex, ticket: Ticket) {
    while client.write(node, LeaveGroup { ticket }).await.is_err() && client.context.members().contains(&node)
    {
        client.back_off().await;
    }
}

/// The lane in which `command` acks the delivery, if it does. A shared group's is 0.
fn lane_of_ack(command: &Command, receipt: Receipt) -> Option<u32> {
    match command {
        Command::ReportLanes(ReportLanes { reports, .. }) => {
            let report = reports.iter().find(|report| report.lease_id == receipt.lease_id)?;
            (receipt.position < report.next).then_some(report.lane)
        }
        Command::SettleEvents(SettleEvents { settlement, .. }) => {
            settlement.acks.iter().any(|range| range.contains(&receipt.position)).then_some(0)
        }
        _ => None,
    }
}
