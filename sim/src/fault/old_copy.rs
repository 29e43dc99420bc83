//! Puts a machine back to a snapshot of its disk.
//!
//! A node learns that it is an old copy from a peer that knows better. With every such peer down, acknowledged
//! writes can be lost, which is outside the promises. So no other fault begins while the copy comes back.

use quorlog_core::node::Health;

use super::tolerance;
use crate::Part;
use crate::disk::Death;
use crate::machine::Machine;
use crate::runtime::{sleep_ms, unless, within};
use crate::world::{Stage, World};

/// Whether other faults are on, and whether new ones must wait.
#[derive(Default)]
pub(crate) struct Calm {
    pub faults: u32,
    pub is_needed: bool,
}

/// Says whether the copy was put back.
pub(super) async fn strike(world: &World, victim: &Machine, after_ms: u64) -> bool {
    let is_well = |machine: &Machine| {
        let state = machine.state.peek();
        !state.is_unsound && state.status.as_ref().is_some_and(|status| status.health == Health::Ready)
    };
    // Format 1 has no pulses.
    if world.plan.first_release.is_first() || !is_well(victim) {
        return false;
    }
    let snapshot = victim.disk.lock().snapshot();
    sleep_ms(after_ms).await;
    if world.calm.update(|calm| std::mem::replace(&mut calm.is_needed, true)) {
        return false;
    }
    let traps = std::mem::take(&mut *world.traps.lock());
    let calming = async {
        world.calm.until(|calm| calm.faults == 0).await;
        sleep_ms(world.beats(3)).await;
    };
    let is_calm = unless(world.reached(Stage::Majority), calming).await.is_some();
    let all_are_well = world.machines.iter().filter(|machine| machine.is_in_use()).all(is_well);
    let strikes = is_calm && all_are_well && tolerance::can_lose(world, victim);
    if strikes {
        victim.kill(Death::Crash);
        victim.disk.lock().restore(snapshot);
        let id = victim.state.update(|state| {
            state.harmed.push(Part::Promises);
            state.is_unsound = true;
            state.id
        });
        world.promises.lock().release(id);
        let renewal = async {
            while victim.state.peek().id == id {
                sleep_ms(world.plan.timing.tick_ms()).await;
            }
        };
        within(world.beats(4), renewal).await;
    }
    if world.stage() == Stage::Faults {
        world.traps.lock().extend(traps);
    }
    world.calm.update(|calm| calm.is_needed = false);
    strikes
}
