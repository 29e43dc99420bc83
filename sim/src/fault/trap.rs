//! Faults that wait for a rare path, and strike inside the very turn or job that takes it.

use tokio::sync::oneshot;

use super::{Fault, Step, Who};
use crate::Dice;
use crate::disk::{Death, Fuse};
use crate::machine::Machine;
use crate::world::World;

/// Paths that begin a run of calls to the disk. A fault on one of them comes a few calls later.
const JOBS: &[&str] = &["merge", "purge", "manifest", "segment_roll", "wal_made", "wal_recycle"];

pub(crate) struct Trap {
    step: Step,
    sprung: oneshot::Sender<usize>,
}

impl Trap {
    /// With the index of the machine that springs it.
    pub fn new(step: Step) -> (Self, oneshot::Receiver<usize>) {
        let (sprung, culprit) = oneshot::channel();
        (Self { step, sprung }, culprit)
    }

    pub fn awaits(&self, path: &str) -> bool {
        self.step.on == Some(path)
    }

    /// Does what cannot wait for the fault's own task.
    pub fn spring(self, world: &World, machine: &Machine) {
        let Step { on, fault, who, seed, .. } = self.step;
        if self.sprung.send(machine.index).is_err() {
            return;
        }
        let dice = Dice::new(seed, "trap");
        let calls = if JOBS.contains(&on.unwrap_or_default()) { dice.roll(..dice.pick(&[3, 8])) } else { 0 };
        let fuse = |death| Some(Fuse { calls, waits_to_tear: false, death });
        match fault {
            Fault::LostAnswer => *world.network.peek().resets.entry(machine.index).or_default() += 1,
            _ if !matches!(who, Who::Culprit | Who::All) => {}
            Fault::Crash => machine.disk.lock().fuse = fuse(Death::Crash),
            Fault::PowerCut => machine.disk.lock().fuse = fuse(Death::PowerCut),
            Fault::FailedSync => machine.disk.lock().failing_sync = Some(calls / 2),
            Fault::IoError => machine.disk.lock().failing_call = Some(calls),
            _ => {}
        }
    }
}
