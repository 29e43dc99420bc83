//! A workload's view of the run: its stage, its settings, and a source of clients.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use quorlog_core::failure::Failure;
use quorlog_core::limits::Limits;
use quorlog_core::model::Timestamp;
use quorlog_core::read::View;
use quorlog_core::{Version, membership};

use super::{Client, NodeIndex, Workload};
use crate::clock::START_MS;
use crate::machine::Duty;
use crate::runtime::sleep_ms;
use crate::world::{Stage, World, now_ms};
use crate::{Dice, Tier, observer};

/// What a workload is given. Clones share everything.
#[derive(Clone)]
pub struct Context {
    pub(crate) world: Arc<World>,
    name: &'static str,
    /// For choices that hold for the whole workload. Each client has dice of its own.
    pub dice: Dice,
    clients: Rc<Cell<u32>>,
    is_busy: Rc<Cell<bool>>,
    #[cfg_attr(madsim, expect(dead_code, reason = "the core tier has no doors"))]
    pub(super) route: Route,
}

/// How [`Client::write`] reaches a node, in a run of the stack tier that relays.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// With no door.
    Direct,
    /// Through the Rust client, if that has a call for the command.
    RustClient,
    /// The same, or through the Axon or the Ensign door. Those tell less, so an outcome is only `Done`.
    AnyDoor,
}

impl Context {
    /// Runs `workload` to its end, and records its verdict.
    pub(crate) fn run(world: &Arc<World>, workload: &'static Workload) -> impl Future<Output = ()> + use<> {
        let (name, dice) =
            (workload.name, Dice::new(world.plan.seed, &format!("workload {}", workload.name)));
        let context = Self {
            world: world.clone(),
            name,
            dice,
            clients: Rc::default(),
            is_busy: Rc::new(true.into()),
            route: Route::Direct,
        };
        world.ledger.lock().unfinished.insert(name);
        world.busy.update(|busy| *busy += 1);
        async move {
            match (workload.run)(context.clone()).await {
                Ok(checked) => context.world.ledger.lock().checked += checked,
                Err(violation) => context.world.fail(violation),
            }
            context.world.ledger.lock().unfinished.remove(name);
            context.settled().await;
        }
    }

    /// The same context, whose clients take `route` in the runs that relay.
    #[must_use]
    pub fn relaying(self, route: Route) -> Self {
        let relays = self.world.plan.tier == Tier::Stack && self.world.plan.server.relays;
        if relays { self.routed(route) } else { self }
    }

    /// The same context, whose clients take `route`.
    #[must_use]
    pub fn routed(self, route: Route) -> Self {
        Self { route, ..self }
    }

    /// Waits until the cluster is at the newest version, or the faults are over.
    pub async fn upgraded(&self) {
        let client = self.client();
        let is_newest =
            |view: View| membership::current(&view).is_ok_and(|members| members.version == Version::NEWEST);
        while self.has_faults() && !client.read(client.node()).await.is_ok_and(is_newest) {
            client.back_off().await;
        }
    }

    /// The workload's name.
    pub(super) fn name(&self) -> &'static str {
        self.name
    }

    /// A new client.
    pub fn client(&self) -> Client {
        Client::new(self.clone(), format!("{} {}", self.name, self.clients.replace(self.clients.get() + 1)))
    }

    /// The limits of every node.
    pub fn limits(&self) -> &Limits {
        &self.world.plan.limits
    }

    /// Whether the cluster is founded in an older format, whose rules hold until it is upgraded.
    pub fn starts_in_old_format(&self) -> bool {
        self.world.plan.first_release < Version::NEWEST
    }

    /// This many election time-outs, in milliseconds. The faults last for about twenty.
    pub fn beats(&self, count: u64) -> u64 {
        self.world.beats(count)
    }

    /// Waits, in simulated time.
    pub async fn sleep_ms(&self, ms: u64) {
        sleep_ms(ms).await;
        observer::attribute_to(None);
    }

    /// What a right calendar clock shows. Machines can be a few milliseconds further on.
    pub fn wall(&self) -> Timestamp {
        Timestamp(START_MS).after_ms(now_ms())
    }

    /// The most that wrong clocks can have put log time ahead of [`Context::wall`] so far. A minority of
    /// wrong clocks counts for nothing, unless the members may change.
    pub fn clock_lead_ms(&self) -> u64 {
        let machines = &self.world.machines;
        let mut leads: Vec<_> = machines.iter().map(|machine| machine.clock.lock().most_lead_ms).collect();
        leads.sort_unstable_by(|a, b| b.cmp(a));
        leads[if self.world.plan.spares == 0 { leads.len() / 2 } else { 0 }]
    }

    /// Whether new faults can still begin.
    pub fn has_faults(&self) -> bool {
        self.world.stage() == Stage::Faults
    }

    /// Says that the workload's clients have finished, and waits for those of the others. When it returns,
    /// every member serves, and no request made before it can still take effect. Damage that no node has
    /// met yet can still fail a call.
    pub async fn settled(&self) {
        if self.is_busy.replace(false) {
            self.world.busy.update(|busy| *busy -= 1);
        }
        self.world.reached(Stage::Settled).await;
    }

    /// The nodes that are meant to be in the cluster.
    pub fn members(&self) -> Vec<NodeIndex> {
        let members = self.world.machines.iter().filter(|machine| machine.duty() == Duty::Member);
        members.map(|machine| NodeIndex(machine.index)).collect()
    }

    /// What `look` finds in an up-to-date view of `node`. It asks again until the node answers and its disk
    /// can be read, so only a refusal comes back.
    pub async fn inspect<T>(
        &self,
        node: NodeIndex,
        look: impl Fn(View) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let client = Client::new(self.clone(), format!("{} inspector", self.name));
        loop {
            match client.read(node).await.map(&look) {
                Ok(Err(Failure::Fault(_))) | Err(_) => self.sleep_ms(self.beats(1) / 4).await,
                Ok(found) => return found,
            }
        }
    }

    /// Counts a rare path that only a client can see.
    pub fn passed(&self, path: &str) {
        self.world.passed(None, path, "");
    }
}
