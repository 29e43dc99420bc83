//! A client that reaches nodes directly, in either tier, over a way that can be slow and can lose answers.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use quorlog_core::failure::{Failure, Reason};
use quorlog_core::model::RaftIndex;
use quorlog_core::read::View;
use quorlog_core::{Guarded, Outcome};

use super::Context;
use crate::process::{Mail, Process, Reply};
use crate::runtime::{self, within};
use crate::tier::REQUEST_BEATS;
use crate::{Dice, observer};

/// Names a machine, whatever id its node has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeIndex(pub usize);

impl fmt::Display for NodeIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "n{}", self.0 + 1)
    }
}

/// One client. It may have many calls in flight, and its clones are the same client.
#[derive(Clone)]
pub struct Client {
    /// Its workload.
    pub context: Context,
    /// For all of its choices.
    pub dice: Dice,
    pub(super) name: Rc<str>,
    node: Rc<Cell<NodeIndex>>,
    /// The Rust client that relays its writes.
    #[cfg(not(madsim))]
    pub(super) relay: Rc<std::cell::OnceCell<quorlog_net::client::Client>>,
}

fn unavailable<T>(node: NodeIndex) -> Result<T, Failure> {
    Reason::Unavailable.refuse(format!("{node} cannot be reached"))
}

impl Client {
    pub(super) fn new(context: Context, name: String) -> Self {
        let dice = Dice::new(context.world.plan.seed, &name);
        let node = Rc::new(NodeIndex(dice.below(context.world.plan.founders)).into());
        Self {
            context,
            dice,
            name: name.into(),
            node,
            #[cfg(not(madsim))]
            relay: Rc::default(),
        }
    }

    /// Thinks for a while, and says whether to begin another operation. Every loop of a workload asks this:
    /// it ends them with the faults, and it is how a failure is shrunk.
    pub async fn proceed(&self) -> bool {
        let world = &self.context.world;
        self.context.sleep_ms(self.dice.roll(1..=world.plan.think_ms)).await;
        let begun = &mut world.ledger.lock().begun;
        let in_quota = world.plan.quotas.0.get(&*self.name).is_none_or(|quota| begun.of(&self.name) < *quota);
        let proceeds = in_quota && self.context.has_faults();
        begun.add(&self.name, proceeds.into());
        proceeds
    }

    /// The node that it uses. It moves to another when a call gets no answer, and now and then for no reason.
    pub fn node(&self) -> NodeIndex {
        if self.dice.chance(10) {
            self.node.set(self.any_node());
        }
        self.node.get()
    }

    /// Any node that has been started and not removed.
    pub fn any_node(&self) -> NodeIndex {
        let in_use = self.context.world.machines.iter().filter(|machine| machine.is_in_use());
        NodeIndex(self.dice.pick(&Vec::from_iter(in_use)).index)
    }

    /// Makes a change. A node that is down refuses it; an answer that is lost or too late is "unknown".
    pub async fn write(&self, node: NodeIndex, command: impl Into<Guarded>) -> Result<Outcome, Failure> {
        let command = command.into();
        #[cfg(not(madsim))]
        if self.context.route != super::Route::Direct
            && let Some(result) = super::stack::relay(self, node, &command.command).await
        {
            return result;
        }
        let answer = self.ask(node, |reply| Mail::Write(command, reply)).await;
        answer.unwrap_or_else(|| Err(Failure::Unknown(format!("{node} did not answer"))))
    }

    /// A view with every write acknowledged so far. Reading it fails with a fault once its process has died.
    pub async fn read(&self, node: NodeIndex) -> Result<View, Failure> {
        self.read_as_served(node).await.map(|view| self.context.world.readable(view))
    }

    /// The same as a door gets it, whose reads ask for downloads.
    pub async fn read_as_served(&self, node: NodeIndex) -> Result<View, Failure> {
        let world = &self.context.world;
        let shown = world.agreement.lock().newest();
        let view = self.ask(node, Mail::Read).await.unwrap_or_else(|| unavailable(node))?;
        // This finds a stale view at once, even if it lacks nothing that this client goes on to read.
        let index = view.applied().index;
        if index < shown {
            let why = format!("{node} answered a read at index {index}, after a node had shown {shown}");
            world.check("freshness", Err(why));
        }
        Ok(view)
    }

    /// The newest view of `node` once it has reached `index`. It is refused if that takes an election time-out.
    pub async fn view_from(&self, node: NodeIndex, index: RaftIndex) -> Result<View, Failure> {
        let Some(process) = self.reach(node).await else { return unavailable(node) };
        let view = within(self.context.beats(1), process.view_from(index)).await.flatten();
        self.arrive(view).map_or_else(|| unavailable(node), |view| Ok(self.context.world.readable(view)))
    }

    /// Runs `call` in the background, up to a few elections from now: a late duplicate. The run settles after it.
    pub fn later(&self, call: impl Future<Output = ()> + 'static) {
        let (context, delay_ms) = (self.context.clone(), self.dice.roll(..=self.context.beats(4)));
        context.world.busy.update(|busy| *busy += 1);
        runtime::spawn_local(async move {
            context.sleep_ms(delay_ms).await;
            call.await;
            context.world.busy.update(|busy| *busy -= 1);
        });
    }

    /// Waits a little before a retry.
    pub async fn back_off(&self) {
        self.context.sleep_ms(self.dice.roll(1..=self.context.beats(1) / 2)).await;
    }

    fn has_mishap(&self) -> bool {
        self.context.has_faults() && self.dice.chance(self.context.world.plan.mishap_percent)
    }

    async fn reach(&self, node: NodeIndex) -> Option<Arc<Process>> {
        let longest_ms = if self.has_mishap() { self.context.beats(2) } else { 1 };
        self.context.sleep_ms(self.dice.roll(1..=longest_ms)).await;
        self.arrive(self.context.world.machines[node.0].process())
    }

    /// Back in the client, with or without what it wanted from its node.
    fn arrive<T>(&self, wanted: Option<T>) -> Option<T> {
        observer::attribute_to(None);
        if wanted.is_none() {
            self.node.set(self.any_node());
        }
        wanted
    }

    async fn ask<T>(
        &self,
        node: NodeIndex,
        mail: impl FnOnce(Reply<T>) -> Mail,
    ) -> Option<Result<T, Failure>> {
        let Some(process) = self.reach(node).await else { return Some(unavailable(node)) };
        let patience_ms = self.context.beats(self.dice.pick(&[1, 2, REQUEST_BEATS + 1]));
        let answer = within(patience_ms, process.ask(mail)).await.flatten().filter(|_| !self.has_mishap());
        let is_served = |result: &Result<T, Failure>| {
            result
                .as_ref()
                .err()
                .is_none_or(|failure| failure.reason().is_some_and(|why| why != Reason::Unavailable))
        };
        self.arrive(answer.as_ref().filter(|result| is_served(result)));
        answer
    }
}
