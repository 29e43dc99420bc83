//! The course of a run, and the progress checker.
//!
//! 1. The workloads run while the plan's faults come and go.
//! 2. A majority is healed while the others stay broken. It must take a write and serve a read.
//! 3. Everything is healed and upgraded. Every member must become a voter that serves the newest version,
//!    with no other help.
//! 4. The workloads drain and check, and every node must end in the same state.
//! 5. An object store must come to hold what that state needs, and nothing else.

use std::sync::Arc;

use futures::future::join_all;
use quorlog_core::membership::Role;
use quorlog_core::node::{Health, Order};
use quorlog_core::{TakeCheckpoint, Version};

use crate::disk::Death;
use crate::fault::{self, tolerance};
use crate::machine::{Duty, Machine};
use crate::process::Mail;
use crate::runtime::{self, sleep_ms, unless, within};
use crate::workload::Context;
use crate::world::{Stage, World, now_ms, violation};
use crate::{Dice, bucket};

/// The time allowed for each step after the faults, in election time-outs. A step may need a checkpoint to
/// travel in chunks of a few hundred bytes.
const BUDGET_BEATS: u64 = 200;

pub(crate) async fn direct(world: &Arc<World>) {
    for step in &world.plan.steps {
        runtime::spawn_local(fault::play(world.clone(), *step));
    }
    let workloads = join_all(world.plan.workloads.iter().map(|workload| Context::run(world, workload)));
    let course = async {
        let (drained, ()) = futures::future::join(unless(overdue_drain(world), workloads), heal(world)).await;
        world.check("progress", drained.map(drop).ok_or_else(|| stuck(world, "the workloads did not drain")));
        if world.plan.has_store {
            let mut complaint = String::new();
            let is_tidy = within(world.beats(BUDGET_BEATS), tidy(world, &mut complaint)).await.is_some();
            world.check(
                "objects",
                is_tidy.then_some(()).ok_or_else(|| stuck(world, &format!("{complaint}, still"))),
            );
        }
        demand(world, "the nodes did not reach one state", converge(world)).await;
        demand(world, "memory was still lent after the clients had gone", repaid(world)).await;
        #[cfg(not(madsim))]
        crate::tier::dismissal::isolate(world).await;
    };
    unless(world.reached(Stage::Over), course).await;
    world.ledger.lock().ended_ms = now_ms();
}

async fn overdue_drain(world: &World) {
    world.reached(Stage::Settled).await;
    sleep_ms(world.beats(BUDGET_BEATS)).await;
}

async fn heal(world: &World) {
    sleep_ms(world.plan.faults_ms).await;
    world.enter(Stage::Majority);
    world.traps.lock().clear();
    let majority = tolerance::majority(world, &Dice::new(world.plan.seed, "majority"));
    heal_machines(world, &majority);
    let names: Vec<_> = majority.iter().map(|&index| &world.machines[index].name).collect();
    world.say(None, format_args!("healed {names:?}"));
    demand(world, &format!("the healed majority {names:?} did not serve"), serve(world, &majority)).await;

    world.enter(Stage::Healed);
    heal_machines(world, &Vec::from_iter(0..world.machines.len()));
    world.machines.iter().for_each(finish_upgrade);
    demand(world, "the clients did not finish", world.busy.until(|busy| *busy == 0)).await;
    demand(world, "the healed cluster did not become whole", settle(world)).await;
    world.enter(Stage::Settled);
}

fn finish_upgrade(machine: &Machine) {
    if machine.state.update(|state| std::mem::replace(&mut state.release, Version::NEWEST)) < Version::NEWEST
    {
        machine.kill(Death::Crash);
    }
}

fn heal_machines(world: &World, healed: &[usize]) {
    world.network.update(|network| network.healed = healed.to_vec());
    for machine in healed.iter().map(|&index| &world.machines[index]) {
        machine.state.update(|state| state.healed = true);
        machine.disk.lock().fuse = None;
    }
}

async fn demand(world: &World, failure: &str, step: impl Future<Output = ()>) {
    if within(world.beats(BUDGET_BEATS), step).await.is_none() {
        world.fail(violation("progress", stuck(world, failure)));
    }
}

/// Says what is awaited, and all that could be holding it up.
fn stuck(world: &World, failure: &str) -> String {
    let machines = world.machines.iter().filter(|machine| machine.is_in_use());
    let machines: Vec<_> =
        machines.map(|machine| format!("\n  {} {}", machine.name, describe(world, machine))).collect();
    let unfinished = Vec::from_iter(world.ledger.lock().unfinished.clone());
    format!(
        "{failure} within {} ms; the workloads {unfinished:?} are unfinished{}",
        world.beats(BUDGET_BEATS),
        machines.concat()
    )
}

fn describe(world: &World, machine: &Machine) -> String {
    let name = |id| {
        let owner = world.machines.iter().find(|machine| machine.state.peek().id == Some(id));
        owner.map_or_else(|| format!("the old id {id}"), |machine| machine.name.clone())
    };
    let (status, loans) = {
        let state = machine.state.peek();
        (state.status.clone(), state.loans.clone())
    };
    let Some(status) = status else { return "is down".to_owned() };
    let members = status.membership.iter().flat_map(|membership| &membership.members);
    let members: Vec<_> =
        members.map(|member| format!("{} {:?}", name(member.peer.id), member.role)).collect();
    let leader = status.leader.map_or("nobody".to_owned(), name);
    let mut text = format!(
        "is {}; {leader} leads term {}; it has applied {} of {}; its members are {}",
        status.health,
        status.term,
        status.applied,
        status.committed,
        members.join(", ")
    );
    let notes = [
        (status.waiting_writes > 0, format!("; {} writes wait", status.waiting_writes)),
        (!status.damaged_files.is_empty(), format!("; {:?} are damaged", status.damaged_files)),
        (!loans.is_empty(), format!("; {loans:?} have lent memory")),
    ];
    text.extend(notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)));
    text
}

fn members(world: &World) -> impl Iterator<Item = &Machine> {
    world.machines.iter().filter(|machine| machine.duty() == Duty::Member)
}

async fn pause(world: &World) {
    sleep_ms(world.beats(1) / 4).await;
}

/// Whether `machine` takes a write and serves a read. A node's batches apply in order, so after this
/// no write that was in one before can still take effect.
async fn serves(machine: &Machine) -> bool {
    let Some(process) = machine.process() else { return false };
    matches!(process.ask(|reply| Mail::Write(TakeCheckpoint.into(), reply)).await, Some(Ok(_)))
        && matches!(process.ask(Mail::Read).await, Some(Ok(_)))
}

/// Waits until one of `majority` serves. Another may be cut off from a leader that is not healed.
async fn serve(world: &World, majority: &[usize]) {
    let tries = majority.iter().map(|&index| {
        Box::pin(async move {
            while !serves(&world.machines[index]).await {
                pause(world).await;
            }
        })
    });
    futures::future::select_all(tries).await;
}

async fn settle(world: &World) {
    loop {
        // Requests that a fault had held up in a socket arrive first.
        pause(world).await;
        for machine in world.machines.iter().filter(|machine| machine.duty() == Duty::Leaving) {
            see_off(world, machine).await;
        }
        let all_have_left = world.machines.iter().all(|machine| machine.duty() != Duty::Leaving);
        if all_have_left
            && is_whole(world)
            && join_all(members(world).map(serves)).await.into_iter().all(|serves| serves)
        {
            return;
        }
    }
}

/// Repeats a removal that the faults may have cut short. A node that is out need not have heard so.
async fn see_off(world: &World, machine: &Machine) {
    let id = machine.state.peek().id;
    let knows_it_is_out = |other: &Machine| {
        let state = other.state.peek();
        state.memberships[0].as_ref().zip(id).is_some_and(|(members, id)| members.removed.contains(&id))
    };
    if members(world).any(knows_it_is_out) {
        machine.state.update(|state| state.duty = Duty::Retired);
    } else if let Some(process) = members(world).find_map(Machine::process) {
        process.ask(|reply| Mail::Order(Order::Remove(machine.name.clone()), reply)).await;
    }
}

/// Whether every member is ready with no write waiting, has the newest version, and knows exactly the members as voters.
fn is_whole(world: &World) -> bool {
    let ids: Vec<_> =
        members(world).map(|machine| machine.state.peek().id.map(|id| (id, Role::Voter))).collect();
    members(world).all(|machine| {
        let state = machine.state.peek();
        let ready = state
            .status
            .as_ref()
            .filter(|status| status.health == Health::Ready && status.waiting_writes == 0);
        ready.and_then(|status| status.membership.as_ref()).is_some_and(|membership| {
            membership.version == Version::NEWEST
                && membership.members.len() == ids.len()
                && membership.members.iter().all(|member| ids.contains(&Some((member.peer.id, member.role))))
        })
    })
}

/// Waits until no member finds anything amiss with the bucket. Timers may still be appending, so it asks for checkpoints.
async fn tidy(world: &World, complaint: &mut String) {
    let look = async |machine: &Machine| {
        let view = machine.process()?.ask(Mail::Read).await?.ok()?;
        bucket::untidiness(world, machine, &view).ok()
    };
    for round in 0.. {
        if round % 40 == 0 {
            join_all(members(world).take(1).map(serves)).await;
        }
        let found = join_all(members(world).map(look)).await;
        match found.into_iter().find(|found| *found != Some(None)) {
            None => return,
            Some(found) => {
                *complaint = found.flatten().unwrap_or_else(|| "a member cannot be read".to_owned())
            }
        }
        pause(world).await;
    }
}

/// Waits until each member has been seen with nothing lent.
async fn repaid(world: &World) {
    for machine in members(world) {
        while !machine.state.peek().loans.is_empty() {
            sleep_ms(world.plan.timing.tick_ms()).await;
        }
    }
}

/// Waits until all members show the same index, and compares their whole state there.
async fn converge(world: &World) {
    loop {
        let read = async |machine: &Machine| {
            let process = machine.process()?;
            let view = process.ask(Mail::Read).await?.ok()?;
            process.compare(&view).then(|| view.applied())
        };
        let applied = join_all(members(world).map(read)).await;
        if applied.iter().all(|each| each.is_some() && *each == applied[0]) {
            return;
        }
        pause(world).await;
    }
}
