//! What a group does when one of its alarms rings.

use super::group::{AlarmSubject, GroupState};
use super::{backlog, members, parked};
use crate::codec;
use crate::fault::Fault;
use crate::machine::state::agenda::Alarm;
use crate::machine::state::apply::Apply;

/// Acts on an alarm, and returns roughly how many bytes of work that was.
pub(crate) fn ring(apply: &mut Apply, alarm: &Alarm) -> Result<usize, Fault> {
    let before = apply.store().pending_bytes();
    match codec::decode(&alarm.subject) {
        Some(AlarmSubject::Review(group)) => match group.state(apply.view())? {
            Some(GroupState::Ordered(roster)) => roster.review(apply, group)?,
            Some(GroupState::Shared(queue)) => queue.review(apply, group)?,
            None => {}
        },
        Some(AlarmSubject::Sweep { group, from }) => parked::sweep(apply, group, from)?,
        Some(AlarmSubject::SweepBacklogs { group, resets, key, from }) => {
            backlog::sweep(apply, group, resets, key, from)?
        }
        Some(AlarmSubject::EndMembers { node, from, below }) => members::end_some(apply, node, from, below)?,
        None => {}
    }
    Ok(apply.store().pending_bytes() - before)
}
