//! Damages more nodes at once than a quorum could do without.
//!
//! A damaged store costs no vote, and each file is mended from a peer's copy. So that is survivable where every
//! node has the same segments, and no two lose the same one.

use crate::machine::Machine;
use crate::world::World;
use crate::{Dice, Harm, Part};

/// Returns the machines that it has harmed.
pub(super) fn strike<'a>(world: &'a World, dice: &Dice) -> Vec<&'a Machine> {
    let mut machines = dice.shuffled(world.machines.iter().filter(|machine| machine.is_in_use()));
    let is_sound = |machine: &&Machine| machine.is_sound_member() && machine.state.peek().has_joined;
    let Some(spared) = machines.pop().filter(|spared| is_sound(spared) && machines.iter().all(is_sound))
    else {
        return Vec::new();
    };
    let mut segments = spared.disk.lock().segments();
    for machine in &machines {
        let own = machine.disk.lock().segments();
        segments.retain(|segment| own.contains(segment));
    }
    let harm = |(machine, (file, _)): (&'a Machine, (String, _))| {
        machine.disk.lock().harm(Part::Store, Harm::BitFlip, Some(&file), dice)?;
        machine.note_harm(world, Part::Store, format!("BitFlip in {file}"));
        Some(machine)
    };
    machines.into_iter().zip(dice.shuffled(segments)).filter_map(harm).collect()
}
