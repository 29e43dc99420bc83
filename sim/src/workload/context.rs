//! A workload's view of the run: its stage, its settings, and a source of clients.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use quorlog_core::failure::Failure;
use quorlog_core::limits::Limits;
use quorlog_core::model::Timestamp;
use quorlog_core::read::View;

use super::{Client, NodeIndex, Workload};
use crate::clock::START_MS;
use crate::machine::Duty;
use crate::runtime::sleep_ms;
use crate::world::{Stage, World, now_ms};
use crate::{Dice, observer};

/// What a workload is given. Clones share everything.
#[derive(Clone)]
pub struct Context {
    pub(crate) world: Arc<World>,
    name: &'static str,
    /// For choices that hold for the whole workload. Each client has dice of its own.
    pub dice: Dice,
    clients: Rc<Cell<u32>>,
    is_busy: Rc<Cell<bool>>,
}

impl Context {
    /// Runs `workload` to its end, and records its verdict.
    pub(crate) fn run(world: &Arc<World>, workload: &'static Workload) -> impl Future<Output = ()> + use<> {
        let (name, dice) =
            (workload.name, Dice::new(world.plan.seed, &format!("workload {}", workload.name)));
        let context =
            Self { world: world.clone(), name, dice, clients: Rc::default(), is_busy: Rc::new(true.into()) };
        world.busy.update(|busy| *busy += 1);
        async move {
            match (workload.run)(context.clone()).await {
                Ok(checked) => context.world.ledger.lock().checked += checked,
                Err(violation) => context.world.fail(violation),
            }
            context.settled().await;
        }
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
        self.world.plan.first_release < quorlog_core::Version::NEWEST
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
