//! Rings the alarms that are due, each by calling the concept that set it.

use crate::fault::Fault;
use crate::machine::sessions::{keys, series, session};
use crate::machine::state::agenda::{Alarm, Owner};
use crate::machine::state::apply::{Apply, Slice};
use crate::machine::{groups, retention, snapshots, timers};
use crate::model::LogId;

/// The most alarms that one entry rings, and the most bytes that they may add to the store.
const ALARMS_PER_TICK: usize = 512;
const BYTES_PER_TICK: usize = 4 << 20;

pub(super) fn ring(apply: &mut Apply, slice: &mut Slice) -> Result<(), Fault> {
    let mut added_bytes = 0;
    for _ in 0..ALARMS_PER_TICK {
        // One at a time, because an owner may set or clear other alarms.
        let now = apply.now();
        let first = apply.state.agenda.first(apply.state.store.view())?;
        let Some(alarm) = first.filter(|alarm| alarm.due <= now && added_bytes < BYTES_PER_TICK).cloned()
        else {
            break;
        };
        apply.clear_alarm(&alarm);
        slice.spend(Slice::COMMAND);
        if alarm.log == LogId::CLUSTER || apply.view().span(alarm.log).is_some() {
            added_bytes += dispatch(apply, &alarm)?;
        }
    }
    slice.spend(added_bytes);
    Ok(())
}

/// Calls the alarm's owner, which says roughly how many bytes of work it did.
fn dispatch(apply: &mut Apply, alarm: &Alarm) -> Result<usize, Fault> {
    match alarm.owner {
        Owner::Checkpoint => {
            apply.state.checkpoint_wanted = true;
            Ok(0)
        }
        Owner::Session => session::expire(apply, alarm),
        Owner::Key => keys::expire(apply, alarm),
        Owner::Series => series::expire(apply, alarm),
        Owner::Timer => timers::ring(apply, alarm),
        Owner::Group => groups::alarms::ring(apply, alarm),
        Owner::Retention => retention::ring(apply, alarm),
        Owner::Snapshot => snapshots::ring(apply, alarm),
    }
}
