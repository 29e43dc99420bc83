//! Takes an operator's orders to the leader, and repeats each until the leader says that it is done.

use super::consensus::Leader;
use super::message::{Ask, Body, Step};
use super::outbox::Outbox;
use super::{Health, Order, Output, RequestId, Timing};
use crate::failure::{Failure, Reason, Refusal, Thing};
use crate::machine::dispatch::command::Outcome;
use crate::machine::state::membership::Membership;
use crate::model::Uptime;

const TRIES_PER_RETRY: u64 = 4;

struct Pending {
    id: RequestId,
    deadline: Uptime,
    ask: Ask,
    order: Order,
    /// Set when it is first sent. From then on it means that id, even if another node takes the name.
    step: Option<Step>,
    next_try: Uptime,
}

pub(super) struct Orders {
    pending: Vec<Pending>,
    next: Ask,
}

impl Orders {
    pub fn new(epoch: u64) -> Self {
        Self { pending: Vec::new(), next: Ask { epoch, number: 0 } }
    }

    pub fn push(&mut self, id: RequestId, order: Order, deadline: Uptime) {
        self.pending.push(Pending { id, deadline, ask: self.next, order, step: None, next_try: Uptime(0) });
        self.next.number += 1;
    }

    pub fn send(
        &mut self,
        leader: Option<Leader>,
        membership: &Membership,
        timing: &Timing,
        outbox: &mut Outbox,
    ) {
        let (Some(leader), now) = (leader, outbox.now.uptime) else { return };
        for pending in self.pending.iter_mut().filter(|pending| pending.next_try <= now) {
            pending.next_try = now.after_ms(timing.retry_ms() / TRIES_PER_RETRY);
            let ask = pending.ask;
            match pending.step.map_or_else(|| resolve(&pending.order, membership), Ok) {
                Ok(step) => outbox.send(leader.id, Body::Order { ask, step: *pending.step.insert(step) }),
                Err(refusal) => outbox.send(outbox.me, Body::Ordered { ask, result: Err(refusal) }),
            }
        }
    }

    pub fn settle(&mut self, ask: Ask, result: Result<(), Refusal>, outbox: &mut Outbox) {
        let result = result.map(|()| Outcome::Done).map_err(Failure::Refused);
        self.end(|pending| (pending.ask == ask).then(|| result.clone()), outbox);
    }

    /// The leader no longer answers a node that it has removed, so that news is the answer.
    pub fn confirm_own_removal(&mut self, outbox: &mut Outbox) {
        let step = Some(Step::Remove(outbox.me));
        self.end(|pending| (pending.step == step).then_some(Ok(Outcome::Done)), outbox);
    }

    /// Fails the orders whose deadline is at or before `now`.
    pub fn expire(&mut self, now: Uptime, health: &Health, outbox: &mut Outbox) {
        let failure = |pending: &Pending| match pending.step {
            Some(_) => Failure::Unknown(health.excuse()),
            None => health.refusal().into(),
        };
        self.end(|pending| (pending.deadline <= now).then(|| Err(failure(pending))), outbox);
    }

    fn end(&mut self, result: impl Fn(&Pending) -> Option<Result<Outcome, Failure>>, outbox: &mut Outbox) {
        self.pending.retain(|pending| {
            result(pending).map(|result| outbox.push(Output::Written { id: pending.id, result })).is_none()
        });
    }
}

fn resolve(order: &Order, membership: &Membership) -> Result<Step, Refusal> {
    let (Order::Remove(name) | Order::Transfer(name)) = order;
    let Some(member) = membership.members.iter().find(|member| member.peer.name == *name) else {
        return Reason::NotFound(Thing::Member).refuse(format!("the cluster has no member named {name:?}"));
    };
    Ok(match order {
        Order::Remove(_) => Step::Remove(member.peer.id),
        Order::Transfer(_) => Step::Transfer(member.peer.id),
    })
}
