//! Shared groups: the keys of the events that are leased.
//!
//! The leases have them, so from format 2 on they are not stored again. A replica keeps them in memory between two
//! changes of the queue, and reads the leases only when it has forgotten them.

use std::collections::{BTreeMap, BTreeSet};

use super::group::Group;
use super::queue::Queue;
use crate::fault::Fault;
use crate::machine::state::apply::Apply;

/// Past this many groups, all are forgotten. So those of a destroyed log do not stay.
const MOST_GROUPS: usize = 256;

/// Each group's, in order.
#[derive(Default)]
pub(crate) struct BusyKeys(BTreeMap<u64, Vec<u32>>);

impl BusyKeys {
    pub fn forget(&mut self, group: Group) {
        self.0.remove(&group.id);
    }
}

impl Queue {
    /// Fills `busy`, unless the row had it.
    pub fn recall_busy_keys(&mut self, apply: &mut Apply, group: Group) -> Result<(), Fault> {
        if let Some(keys) = apply.state.busy_keys.0.remove(&group.id) {
            self.busy = keys;
        } else if self.busy.is_empty() && !self.format_1_rules {
            for consumer in self.consumers.iter().filter(|consumer| consumer.held > 0) {
                let leases = group.leases(apply.view(), consumer.member)?;
                self.busy.extend(leases.items().filter_map(|(_, item)| item.key));
            }
            self.busy.sort_unstable();
        }
        Ok(())
    }

    /// Empties `busy` again.
    pub fn set_busy_keys_aside(&mut self, apply: &mut Apply, group: Group) {
        let known = &mut apply.state.busy_keys.0;
        if known.len() >= MOST_GROUPS {
            known.clear();
        }
        if self.consumers.iter().any(|consumer| consumer.held > 0) {
            known.insert(group.id, std::mem::take(&mut self.busy));
        }
    }

    pub fn free_keys(&mut self, apply: &mut Apply, group: Group, freed: &BTreeSet<u32>) {
        let busy = apply.state.busy_keys.0.get_mut(&group.id).unwrap_or(&mut self.busy);
        busy.retain(|key| !freed.contains(key));
    }
}
