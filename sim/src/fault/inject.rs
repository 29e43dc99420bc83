//! Plays one step of a plan: begins the fault, lets it last, and ends it.
//!
//! A fault that is still on when the time for faults is over stays on until its machine is healed.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use jepsen::history::NoteKind;
use quorlog_core::Version;
use quorlog_core::node::Order;

use super::{Fault, Step, Trap, Who, old_copy, spread, tolerance};
use crate::disk::{Death, FaultyDisk, Fuse};
use crate::machine::{Duty, Machine, State};
use crate::network::{Link, Network};
use crate::process::Mail;
use crate::runtime::{self, sleep_ms, unless, within};
use crate::world::{Stage, World, now_ms};
use crate::{Dice, Harm, Part};

pub(crate) async fn play(world: Arc<World>, step: Step) {
    sleep_ms(step.at_ms).await;
    let mut culprit = None;
    if step.on.is_some() {
        let (trap, passer) = Trap::new(step);
        world.traps.lock().push(trap);
        culprit = passer.await.ok();
    }
    world.calm.until(|calm| !calm.is_needed).await;
    if world.stage() == Stage::Faults {
        let injection = Injection { world: &world, step, dice: Dice::new(step.seed, "fault") };
        let disturbs = u32::from(step.fault != Fault::OldCopy);
        world.calm.update(|calm| calm.faults += disturbs);
        injection.strike(&injection.victims(culprit)).await;
        world.calm.update(|calm| calm.faults -= disturbs);
    }
}

struct Injection<'a> {
    world: &'a Arc<World>,
    step: Step,
    dice: Dice,
}

impl<'a> Injection<'a> {
    fn victims(&self, culprit: Option<usize>) -> Vec<&'a Machine> {
        let mut machines =
            self.dice.shuffled(self.world.machines.iter().filter(|machine| machine.is_in_use()));
        let leader = self.world.agreement.lock().latest_leader();
        // With no leader, the one in front is as good as any.
        machines.sort_by_key(|machine| leader.is_none() || machine.state.peek().id != leader);
        let count = machines.len();
        match self.step.who {
            Who::Node(index) => machines.retain(|machine| machine.index == index),
            Who::Culprit => machines.retain(|machine| Some(machine.index) == culprit),
            Who::Leader => machines.truncate(1),
            Who::Follower => machines = machines.split_off(count - 1),
            Who::Followers => machines = machines.split_off(1),
            Who::Anyone => machines = vec![self.dice.pick(&machines)],
            Who::Several => machines = self.dice.shuffled(machines).split_off(self.dice.below(count)),
            Who::All => {}
        }
        machines
    }

    async fn strike(&self, victims: &[&'a Machine]) {
        let (dice, beat) = (&self.dice, self.world.beats(1));
        let inside: Vec<_> = victims.iter().map(|machine| machine.index).collect();
        let outside = dice.shuffled((0..self.world.machines.len()).filter(|index| !inside.contains(index)));
        let (left, right) = outside.split_at(outside.len() / 2);
        match self.step.fault {
            Fault::Partition => self.cut(victims, both_ways(&inside, &outside)).await,
            Fault::Deafness => self.cut(victims, links(&outside, &inside)).await,
            Fault::Muteness => self.cut(victims, links(&inside, &outside)).await,
            Fault::Bridge => self.cut(victims, both_ways(left, right)).await,
            Fault::Loss => {
                self.weather(|network| &mut network.loss_percent, dice.pick(&[2, 10, 30, 60])).await
            }
            Fault::Duplication => {
                self.weather(|network| &mut network.duplicate_percent, dice.pick(&[10, 50])).await
            }
            Fault::Delay => {
                self.weather(|network| &mut network.delay_ms, dice.pick(&[beat / 4, beat, 4 * beat])).await
            }
            Fault::Join => self.join().await,
            Fault::LostAnswer => self.shown(&[], self.turn_away()).await,
            Fault::SpreadDamage => drop(
                join_all(
                    spread::strike(self.world, dice).into_iter().map(|victim| self.after_harm(victim, false)),
                )
                .await,
            ),
            _ => drop(join_all(victims.iter().map(|victim| self.afflict(victim))).await),
        }
    }

    /// Gives every machine a fault under which it refuses writes.
    async fn turn_away(&self) {
        let fault = self.dice.pick(&[Fault::Crash, Fault::Shutdown, Fault::FullDisk, Fault::Disconnect]);
        let step =
            Step { fault, who: Who::All, lasts_ms: self.step.lasts_ms + self.world.beats(3), ..self.step };
        let all = Self { world: self.world, step, dice: self.dice.clone() };
        join_all(all.victims(None).into_iter().map(|victim| all.afflict(victim))).await;
    }

    async fn afflict(&self, victim: &'a Machine) {
        let (world, dice) = (self.world, &self.dice);
        match self.step.fault {
            Fault::Crash => self.down(victim, async { victim.kill(Death::Crash) }).await,
            Fault::PowerCut => self.down(victim, async { victim.kill(Death::PowerCut) }).await,
            Fault::CrashInJob => self.down(victim, self.kill_in_job(victim, Death::Crash)).await,
            Fault::PowerCutInJob => self.down(victim, self.kill_in_job(victim, Death::PowerCut)).await,
            Fault::CrashLoop => self.shown(&[victim], self.crash_loop(victim)).await,
            Fault::Shutdown => self.down(victim, self.shut_down(victim)).await,
            Fault::Pause => self.count(victim, |state| &mut state.paused, self.last(victim)).await,
            Fault::Clog => {
                sleep_ms(dice.roll(..=self.step.lasts_ms / 2)).await;
                let clogged = both_ways(&[victim.index], &Vec::from_iter(0..world.machines.len()));
                let lasts_ms = dice.roll(self.step.lasts_ms / 2..=self.step.lasts_ms);
                let victims = [victim];
                let lasting = self.shown(&victims, self.endure(lasts_ms, world.reached(Stage::Healed)));
                self.block(|network| &mut network.clogs, &clogged, lasting).await;
            }
            Fault::Disconnect => {
                *world.network.peek().resets.entry(victim.index).or_default() += 1;
                self.shown(&[victim], async {}).await;
            }
            Fault::SlowDisk => {
                let extra_ms = world.beats(dice.pick(&[1, 2, 4, 12])) / 2;
                victim.state.peek().slowness_ms += extra_ms;
                self.last(victim).await;
                victim.state.peek().slowness_ms -= extra_ms;
            }
            Fault::HungDisk => self.count(victim, |state| &mut state.hung, self.last(victim)).await,
            Fault::StoreDown => self.trouble(victim, |state| &mut state.troubles.down).await,
            Fault::StoreHung => self.trouble(victim, |state| &mut state.troubles.hung).await,
            Fault::StoreFlaky => self.trouble(victim, |state| &mut state.troubles.flaky).await,
            Fault::StoreDamage => self.trouble(victim, |state| &mut state.troubles.damaging).await,
            Fault::FailedSync => self.fail_call(victim, |disk| &mut disk.failing_sync, 10).await,
            Fault::IoError => self.fail_call(victim, |disk| &mut disk.failing_call, 60).await,
            Fault::FullDisk => {
                victim.disk.lock().leave_free(Some(dice.pick(&[0, 0, 100, 1000, 10_000])));
                self.last(victim).await;
                victim.disk.lock().leave_free(None);
            }
            Fault::Damage(part, harm) if self.damage(victim, part, harm) => {
                self.after_harm(victim, harm == Harm::LostFile).await
            }
            Fault::Rot(part) if self.damage(victim, part, Harm::BitFlip) => {
                self.shown(&[victim], async {}).await
            }
            Fault::Wipe if tolerance::can_lose(world, victim) => {
                self.down(victim, async { wipe(victim) }).await
            }
            Fault::OldCopy if old_copy::strike(world, victim, self.step.lasts_ms).await => {
                self.shown(&[victim], async {}).await
            }
            Fault::Move if tolerance::can_move(world, victim) => {
                victim.state.update(|state| (state.moves, state.is_moving) = (state.moves + 1, true));
                // A node that has yet to join knows only the addresses that it was started with.
                let is_joining = |machine: &&Machine| machine.is_in_use() && !machine.state.peek().has_joined;
                world.machines.iter().filter(is_joining).for_each(|joiner| joiner.kill(Death::Crash));
                self.down(victim, async { victim.kill(Death::Crash) }).await;
            }
            Fault::ClockStep => {
                let size_ms = dice.pick(&[20, 1000, 30_000, 3_600_000]);
                let step_ms = dice.roll(1..=size_ms) as i64 * dice.pick(&[-1, 1]);
                victim.clock.lock().step(step_ms);
                self.last(victim).await;
                victim.clock.lock().step(-step_ms);
            }
            Fault::ClockDrift => {
                victim.clock.lock().drift(now_ms(), dice.pick(&[-60, -10, 10, 150]));
                self.last(victim).await;
                victim.clock.lock().drift(now_ms(), 0);
            }
            Fault::Remove if tolerance::can_remove(world, victim) => {
                victim.state.update(|state| state.duty = Duty::Leaving);
                self.order(victim, Order::Remove(victim.name.clone())).await;
            }
            Fault::Upgrade => self.install(victim, Version::NEWEST).await,
            Fault::Downgrade => self.install(victim, Version::FIRST).await,
            Fault::Transfer => self.order(victim, Order::Transfer(victim.name.clone())).await,
            _ => {}
        }
    }

    /// Counts the fault, and draws it on the timeline for as long as `lasting` takes.
    async fn shown(&self, victims: &[&Machine], lasting: impl Future<Output = ()>) {
        let (ledger, text) = (&self.world.ledger, format!("{:?}", self.step.fault));
        let names: Vec<_> = victims.iter().map(|machine| machine.name.as_str()).collect();
        self.world.say(None, format_args!("FAULT {text} {names:?}"));
        ledger.lock().faults.add(&self.step.fault.name(), 1);
        let lanes = names.iter().copied().map(Some).chain(names.is_empty().then_some(None));
        let begin = |lane| ledger.lock().recorder.begin(runtime::elapsed(), lane, NoteKind::Fault, &text);
        let notes: Vec<_> = lanes.map(begin).collect();
        lasting.await;
        self.world.say(None, format_args!("end of {text} {names:?}"));
        notes.into_iter().for_each(|note| ledger.lock().recorder.end(runtime::elapsed(), note));
    }

    async fn endure(&self, ms: u64, healing: impl Future<Output = ()>) {
        if unless(self.world.reached(Stage::Majority), sleep_ms(ms)).await.is_none() {
            healing.await;
        }
    }

    /// Lets a fault of one machine last.
    async fn last(&self, victim: &Machine) {
        self.shown(&[victim], self.endure(self.step.lasts_ms, victim.state.until(|state| state.healed)))
            .await;
    }

    async fn count(
        &self,
        victim: &Machine,
        counter: fn(&mut State) -> &mut u32,
        lasting: impl Future<Output = ()>,
    ) {
        victim.state.update(|state| *counter(state) += 1);
        lasting.await;
        victim.state.update(|state| *counter(state) -= 1);
    }

    /// It outlasts the healing of a majority, which must serve without the store.
    async fn trouble(&self, victim: &Machine, counter: fn(&mut State) -> &mut u32) {
        let lasting = self.endure(self.step.lasts_ms, self.world.reached(Stage::Healed));
        self.count(victim, counter, self.shown(&[victim], lasting)).await;
    }

    /// Keeps `victim` from starting, from before its `end` until the fault is over.
    async fn down(&self, victim: &Machine, end: impl Future<Output = ()>) {
        let lasting = async {
            end.await;
            self.last(victim).await;
        };
        self.count(victim, |state| &mut state.held_down, lasting).await;
    }

    fn light_fuse(&self, victim: &Machine, death: Death) {
        let calls = self.dice.roll(..self.dice.pick(&[2, 8, 24]));
        victim.disk.lock().fuse = Some(Fuse { calls, waits_to_tear: self.dice.chance(50), death });
    }

    async fn kill_in_job(&self, victim: &Machine, death: Death) {
        self.light_fuse(victim, death);
        if let Some(process) = victim.process() {
            within(self.world.beats(1), process.death()).await;
        }
        victim.kill(death);
    }

    async fn crash_loop(&self, victim: &Machine) {
        for _ in 0..self.dice.roll(2..=5) {
            if self.world.stage() == Stage::Faults {
                // A machine waits a moment before it starts again, so the next fuse is lit by then.
                let death = self.dice.pick(&[Death::Crash, Death::PowerCut]);
                self.light_fuse(victim, death);
                while victim.disk.lock().fuse.is_some() && self.world.stage() == Stage::Faults {
                    sleep_ms(1).await;
                }
            }
        }
    }

    /// Fails one of the next `calls` calls. Some disks do so again and again, and so also during recovery.
    async fn fail_call(
        &self,
        victim: &Machine,
        countdown: fn(&mut FaultyDisk) -> &mut Option<u64>,
        calls: u64,
    ) {
        let pause_ms = self.world.beats(self.dice.pick(&[1, 1, 1000])) / 2;
        let failing = async {
            loop {
                countdown(&mut victim.disk.lock()).get_or_insert(self.dice.roll(..calls));
                sleep_ms(pause_ms).await;
            }
        };
        unless(self.last(victim), failing).await;
        *countdown(&mut victim.disk.lock()) = None;
    }

    async fn shut_down(&self, victim: &Machine) {
        if let Some(process) = victim.process() {
            process.post(Mail::Terminate);
            unless(victim.state.until(|state| state.healed), process.death()).await;
        }
        victim.kill(Death::Crash);
    }

    async fn install(&self, victim: &Machine, release: Version) {
        victim.state.update(|state| state.release = release);
        if self.dice.chance(50) {
            self.down(victim, self.shut_down(victim)).await;
        } else {
            self.down(victim, async { victim.kill(Death::Crash) }).await;
        }
    }

    /// Says whether it could.
    fn damage(&self, victim: &Machine, part: Part, harm: Harm) -> bool {
        // A lone node is given back its file when it names it, and only a flipped bit is simple to give back.
        let survivable = match self.world.machines.len() {
            1 => harm == Harm::BitFlip && victim.disk.lock().damaged_files().is_empty(),
            _ => tolerance::can_lose(self.world, victim),
        };
        let file = survivable.then(|| victim.disk.lock().harm(part, harm, None, &self.dice)).flatten();
        file.map(|file| victim.note_harm(self.world, part, format!("{harm:?} in {file}"))).is_some()
    }

    /// A running node may never look at the file again, so most are made to.
    async fn after_harm(&self, victim: &Machine, must_restart: bool) {
        if must_restart || self.dice.chance(60) {
            self.down(victim, async { victim.kill(Death::Crash) }).await;
        } else {
            self.shown(&[victim], async {}).await;
        }
    }

    async fn cut(&self, victims: &[&Machine], links: Vec<Link>) {
        if !links.is_empty() {
            let lasting =
                self.shown(victims, self.endure(self.step.lasts_ms, self.world.reached(Stage::Healed)));
            self.block(|network| &mut network.cuts, &links, lasting).await;
        }
    }

    async fn block(
        &self,
        counters: fn(&mut Network) -> &mut BTreeMap<Link, u32>,
        links: &[Link],
        lasting: impl Future<Output = ()>,
    ) {
        let network = &self.world.network;
        network.update(|network| {
            links.iter().for_each(|link| *counters(network).entry(*link).or_default() += 1)
        });
        lasting.await;
        network.update(|network| {
            links.iter().for_each(|link| *counters(network).entry(*link).or_default() -= 1)
        });
    }

    /// Makes every link worse. That would touch the healed majority too, so it ends with the time for faults.
    async fn weather(&self, setting: fn(&mut Network) -> &mut u64, amount: u64) {
        *setting(&mut self.world.network.peek()) += amount;
        self.shown(&[], self.endure(self.step.lasts_ms, async {})).await;
        *setting(&mut self.world.network.peek()) -= amount;
    }

    async fn join(&self) {
        let spare = self.world.machines.iter().find(|machine| machine.duty() == Duty::Spare);
        if let Some(spare) = spare.filter(|_| tolerance::is_founded(self.world)) {
            spare.state.update(|state| state.duty = Duty::Member);
            self.shown(&[spare], async {}).await;
        }
    }

    /// Gives an order to any node. Whether it is carried out is up to the other faults.
    async fn order(&self, subject: &Machine, order: Order) {
        let asking = async {
            #[cfg(not(madsim))]
            if self.world.plan.tier == crate::Tier::Stack && self.world.plan.server.relays {
                return crate::workload::stack::order(self.world, &self.dice, order).await;
            }
            if let Some(process) = self.dice.pick(&Vec::from_iter(&self.world.machines)).process() {
                process.ask(|reply| Mail::Order(order, reply)).await;
            }
        };
        self.shown(&[subject], asking).await;
    }
}

fn wipe(victim: &Machine) {
    victim.kill(Death::Crash);
    victim.disk.lock().wipe();
    victim.state.update(|state| {
        (state.id, state.memberships, state.harmed, state.is_unsound) =
            (None, [None, None], Vec::new(), true);
    });
}

fn links(from: &[usize], to: &[usize]) -> Vec<Link> {
    from.iter().flat_map(|&from| to.iter().map(move |&to| (from, to))).collect()
}

fn both_ways(one: &[usize], other: &[usize]) -> Vec<Link> {
    [links(one, other), links(other, one)].concat()
}
