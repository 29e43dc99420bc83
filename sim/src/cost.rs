//! The cost checker: a node's memory stays within its settings, and one turn does a bounded amount of work.

use quorlog_core::limits::Limits;
use quorlog_core::model::RaftIndex;
use quorlog_core::node::Status;

/// Changes wait for at most this many checkpoints, and one more gathers.
const CHECKPOINTS: usize = 5;

/// The least of a slice that applying an entry takes.
const ENTRY_BYTES: usize = 256;

/// What one process has been seen to hold.
#[derive(Default)]
pub(crate) struct Cost {
    /// The last entry that it had applied at the last look, and all that it had changed when that was first seen.
    last: (RaftIndex, u64),
    /// The most that it has changed between two looks at different entries. A checkpoint can overshoot by that much.
    growth_bytes: usize,
}

impl Cost {
    /// Takes the memory of all changes as of the entry `applied`, and the `bytes` of those that no checkpoint holds. No
    /// node's checkpoint is larger than `most_bytes`.
    ///
    /// Growth goes by all changes, since a checkpoint that ends between two looks would hide it in the others.
    pub fn memory(
        &mut self,
        applied: RaftIndex,
        changed_bytes: u64,
        bytes: usize,
        most_bytes: usize,
    ) -> Result<(), String> {
        // The count starts again with each store that the node opens.
        let grown_bytes = changed_bytes.checked_sub(self.last.1).unwrap_or(changed_bytes);
        self.growth_bytes = self.growth_bytes.max(grown_bytes as usize);
        if applied != self.last.0 {
            self.last = (applied, changed_bytes);
        }
        if bytes > CHECKPOINTS * most_bytes + 2 * self.growth_bytes {
            return Err(format!("holds {bytes} bytes of changes, with checkpoints of {most_bytes}"));
        }
        Ok(())
    }
}

/// Takes a node's status before and after one turn.
pub(crate) fn turn(before: &Status, after: &Status, limits: &Limits) -> Result<(), String> {
    let start = before.applied.max(after.checkpointed);
    match after.applied.0.saturating_sub(start.0) as usize {
        entries if entries > 1 + limits.slice_bytes / ENTRY_BYTES => {
            Err(format!("applied {entries} entries in one turn, with slices of {} bytes", limits.slice_bytes))
        }
        _ => Ok(()),
    }
}

/// Takes what a share of the server's memory has lent. Each class of loan may exceed it by one request.
#[cfg(not(madsim))]
pub(crate) fn share(name: &str, lent_bytes: usize, bytes: usize, limits: &Limits) -> Result<(), String> {
    /// The reader of a page reserves the most that one can take.
    const PAGE_BYTES: usize = 512 << 10;
    let request_bytes =
        if name == "responses" { PAGE_BYTES + limits.event_bytes } else { 6 * limits.append_bytes };
    if lent_bytes > bytes + 2 * request_bytes {
        return Err(format!("has lent {lent_bytes} bytes from the share {name:?} of {bytes}"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_that_pile_up_are_rejected_and_one_large_command_is_not() {
        let mut cost = Cost::default();
        assert_eq!(
            (1..).find(|step| cost.memory(RaftIndex(*step), step * 100, *step as usize * 100, 1000).is_err()),
            Some(53)
        );
        assert_eq!(Cost::default().memory(RaftIndex(1), 50_000, 50_000, 1000), Ok(()));
    }
}
