//! How much damage the design promises to survive. Nothing beyond it is injected.
//!
//! A machine counts as failed from the moment that it is harmed, wiped or told to leave, until it has been
//! repaired or its new id has replaced the old. The others must be a majority of every set of voters that
//! any node could act on: the one it has applied, the one it would restart with, and the one that is coming.

use quorlog_core::membership::{Member, Membership};
use quorlog_core::model::NodeId;

use crate::Dice;
use crate::machine::{Duty, Machine};
use crate::world::World;

fn sound_id(machine: &Machine) -> Option<NodeId> {
    let id = machine.state.peek().id;
    id.filter(|_| machine.is_sound_member())
}

/// Whether every founder has been in the cluster. Until then it may not exist.
pub(crate) fn is_founded(world: &World) -> bool {
    world.machines[..world.plan.founders].iter().all(|machine| machine.state.peek().has_joined)
}

/// The voters once some new learners have been promoted. They are promoted one by one, so at worst those are just
/// the ones that are not `sound`.
fn coming_voters(membership: &Membership, sound: &[NodeId]) -> Vec<NodeId> {
    let members = &membership.members;
    let replaces =
        |learner: &Member| members.iter().any(|old| old.role.votes() && old.peer.name == learner.peer.name);
    members
        .iter()
        .filter(|member| member.role.votes() || !replaces(member) && !sound.contains(&member.peer.id))
        .map(|member| member.peer.id)
        .collect()
}

/// Whether these machines are sure to make a quorum.
fn is_quorum<'a>(world: &World, machines: impl Iterator<Item = &'a Machine>) -> bool {
    let sound: Vec<_> = machines.filter_map(sound_id).collect();
    let in_use = world.machines.iter().filter(|machine| machine.is_in_use());
    let memberships = in_use.flat_map(|machine| machine.state.peek().memberships.clone()).flatten();
    let mut sets =
        memberships.flat_map(|each| each.voter_sets().into_iter().chain([coming_voters(&each, &sound)]));
    is_founded(world) && sets.all(|set| 2 * set.iter().filter(|id| sound.contains(id)).count() > set.len())
}

/// Whether the cluster can do without `victim`'s disk.
pub(super) fn can_lose(world: &World, victim: &Machine) -> bool {
    // A new disk at an address that the cluster does not know needs an operator.
    let is_moving = victim.state.peek().is_moving;
    !is_moving && is_quorum(world, world.machines.iter().filter(|machine| machine.index != victim.index))
}

/// Whether `victim` may change its address. A node that has lost its disk knows only the addresses that it was given.
pub(super) fn can_move(world: &World, victim: &Machine) -> bool {
    let is_harmed = |machine: &Machine| machine.is_in_use() && machine.state.peek().is_unsound;
    is_founded(world) && sound_id(victim).is_some() && !world.machines.iter().any(is_harmed)
}

/// Whether `victim` may be told to leave. With nothing else wrong, even one of two may.
pub(super) fn can_remove(world: &World, victim: &Machine) -> bool {
    let in_use = || world.machines.iter().filter(|machine| machine.is_in_use());
    let are_two_sound =
        in_use().count() == 2 && is_quorum(world, in_use()) && in_use().all(|each| sound_id(each).is_some());
    victim.duty() == Duty::Member && (are_two_sound || can_lose(world, victim))
}

/// A bare majority of undamaged voters, or every machine if a change of members may be under way.
pub(crate) fn majority(world: &World, dice: &Dice) -> Vec<usize> {
    let mut chosen = dice.shuffled(&world.machines);
    let is_changing = |machine: &Machine| {
        machine.duty() == Duty::Leaving
            || machine.index >= world.plan.founders && machine.duty() != Duty::Spare
    };
    if !world.machines.iter().any(is_changing) {
        for candidate in chosen.clone() {
            let rest: Vec<_> =
                chosen.iter().copied().filter(|other| other.index != candidate.index).collect();
            if is_quorum(world, rest.iter().copied()) {
                chosen = rest;
            }
        }
    }
    chosen.into_iter().map(|machine| machine.index).collect()
}
