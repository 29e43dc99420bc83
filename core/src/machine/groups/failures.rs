//! Shared groups: deliveries that fail, and which event is to blame.
//!
//! A nack names its event. A time-out, or a member that leaves, names none: of all the events that the member
//! held, any may be the cause, and the others may have been waiting behind it, or done with their acks unsent.
//! Such a *joint* failure parks nothing. An event that keeps meeting them is delivered alone, and is parked
//! only if it then fails by itself.

use std::collections::BTreeSet;

use quorlog_model::groups::MemberId;

use super::group::Group;
use super::queue::{Item, Nack, Queue, Retry, Waiting};
use super::settings::backoff_after_ms;
use crate::fault::Fault;
use crate::machine::state::apply::Apply;
use crate::machine::state::texts;

/// How long an event that would rather have another member waits for one.
pub(crate) const PREFERENCE_MS: u64 = 2000;

/// An event goes alone after this many joint failures. That is slow, and a restart or two should not cause it.
const JOINT_FAILURES: u32 = 3;

/// Parking takes this many failures of the event's own, if the group allows as many deliveries. One can be
/// chance: an event may be on its way to a member that is just leaving.
const OWN_FAILURES: u32 = 2;

impl Queue {
    pub fn nack(
        &mut self,
        apply: &mut Apply,
        group: Group,
        former: MemberId,
        nacks: &[Nack],
    ) -> Result<(), Fault> {
        if nacks.is_empty() {
            return Ok(());
        }
        let mut matched = Vec::new();
        let items = self.take_answered(apply, group, former, |lease_id, position| {
            let nack = nacks.iter().find(|nack| (nack.lease_id, nack.position) == (lease_id, position));
            matched.extend(nack);
            nack.is_some()
        })?;
        for (item, nack) in items.into_iter().zip(matched) {
            let rest_until =
                apply.now().after_ms(backoff_after_ms(&self.settings, item.failures.saturating_add(1)));
            let shun_until = rest_until.after_ms(if nack.elsewhere { PREFERENCE_MS } else { 0 });
            let retry = Retry { former, rest_until, shun_until };
            self.fail(apply, group, Item { alone: false, ..item }, Some(retry), &nack.error);
        }
        Ok(())
    }

    /// Takes back the member's leases that have run out.
    pub fn time_out(&mut self, apply: &mut Apply, group: Group, member: MemberId) -> Result<(), Fault> {
        let (now, leases) = (apply.now(), group.leases(apply.view(), member)?);
        let (late, timely): (Vec<_>, Vec<_>) = leases.0.iter().partition(|lease| lease.due <= now);
        self.leases_due = timely.iter().map(|lease| lease.due).chain(self.leases_due).min();
        if late.is_empty() {
            return Ok(());
        }
        tracing::debug!(rare = "delivery_timed_out");
        let late: BTreeSet<_> = late.iter().map(|lease| lease.lease_id).collect();
        let retry = Some(Retry { former: member, rest_until: now, shun_until: now.after_ms(PREFERENCE_MS) });
        let error = texts::not_acked(self.settings.delivery_timeout_ms);
        let is_joint = leases.items().count() > 1 && !self.format_1_rules;
        for item in self.take_back(apply, group, member, |lease_id, _| late.contains(&lease_id))? {
            if is_joint {
                self.fail_jointly(item, retry);
            } else {
                // It goes with others next, or it would keep a member from all other work until it is parked.
                self.fail(apply, group, Item { alone: false, ..item }, retry, &error);
            }
        }
        // A member that has stalled gets no more until it asks again.
        if let Some(consumer) = self.consumer(member) {
            consumer.allowed = consumer.granted;
        }
        Ok(())
    }

    /// Takes back all that a member holds, because it is leaving.
    pub fn abandon(&mut self, apply: &mut Apply, group: Group, member: MemberId) -> Result<(), Fault> {
        let mut items = self.take_back(apply, group, member, |_, _| true)?.into_iter();
        if items.len() > 1 && !self.format_1_rules {
            items.for_each(|item| self.fail_jointly(item, None));
        } else if let Some(oldest) = items.next() {
            self.fail(apply, group, oldest, None, texts::CONSUMER_LEFT);
            self.waiting.extend(items.map(|item| Waiting { item, retry: None }));
        }
        Ok(())
    }

    fn fail_jointly(&mut self, mut item: Item, retry: Option<Retry>) {
        item.failures = item.failures.saturating_add(1);
        item.joint_failures = item.joint_failures.saturating_add(1);
        item.alone = item.joint_failures >= JOINT_FAILURES
            || item.failures >= self.settings.max_deliveries.saturating_sub(OWN_FAILURES);
        if item.alone {
            tracing::debug!(rare = "event_isolated");
        }
        self.waiting.push(Waiting { item, retry });
    }

    fn fail(&mut self, apply: &mut Apply, group: Group, mut item: Item, retry: Option<Retry>, error: &str) {
        item.failures = item.failures.saturating_add(1);
        let most = self.settings.max_deliveries;
        let is_spent = item.failures >= most && item.failures - item.joint_failures >= OWN_FAILURES.min(most);
        // A trimmed event could never be replayed. It waits, and the next save counts it as expired.
        let has_expired = item.position < group.tail(apply.view()) && !self.format_1_rules;
        if is_spent && !has_expired {
            self.parked.park(apply, group, item, error);
        } else {
            self.waiting.push(Waiting { item, retry });
        }
    }
}
