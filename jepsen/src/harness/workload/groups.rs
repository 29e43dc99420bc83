//! A writer, and a group whose members keep crashing. In the transform, a member's ack travels with the
//! append of its copies.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures::future::{join_all, join3};
use quorlog_net::client::Client;
use quorlog_net::client::groups::{Batch, Consume, Kind, LanePolicy, Ordered, Settings, Shared, Start};
use tokio::time::sleep;

use super::calls::{Caller, stored};
use super::context::insist;
use super::{Checked, Context, Workload, promised};
use crate::harness::invariants::{self, Step};
use crate::history::{Append, Event};

const GROUP: &str = "jepsen";
const OUTPUT: &str = "transformed";
const MEMBERS: usize = 2;
const KEYS: u64 = 32;
const POLL: Duration = Duration::from_millis(300);

struct Group<'a> {
    context: &'a Context<'a>,
    workload: Workload,
    steps: RefCell<Vec<Step>>,
    /// The most progress that the group has reported.
    progress: Cell<u64>,
    /// The log's head, once nothing more can be written.
    last_head: Cell<Option<u64>>,
}

pub(super) async fn run(context: &Context<'_>, workload: Workload) -> Checked {
    let (steps, progress, last_head) = Default::default();
    let (group, log) = (Group { context, workload, steps, progress, last_head }, workload.name());
    let client = context.client();
    insist(|| client.consume(log, GROUP, group.joining())).await;
    let write = async {
        group.write().await;
        context.settle().await;
        let input = context.drain(log).await;
        group.last_head.set(Some(input.len() as u64));
        input
    };
    let (input, ..) = join3(write, group.watch(&client), join_all((0..MEMBERS).map(|_| group.work()))).await;
    let output = if workload == Workload::Transform { Some(context.drain(OUTPUT).await) } else { None };
    let judged = promised("delivery", log, invariants::group(&input, &group.steps.borrow()))?;
    let copied = output.map_or(Ok(0), |output| invariants::copies(&input, &output));
    Ok(judged + promised("exactly-once", OUTPUT, copied)?)
}

impl Group<'_> {
    fn joining(&self) -> Consume {
        let kind = match self.workload {
            // Nothing is ever parked, as that would let the later events of its key pass.
            Workload::Shared => Kind::Shared(Shared {
                delivery_timeout_ms: 1000,
                max_deliveries: u32::MAX,
                ..Shared::default()
            }),
            _ => Kind::Ordered(Ordered::new(4, LanePolicy::ByRoutingKey)),
        };
        Consume { create: Some((Settings::new(kind), Start::Tail)), prefetch: 64, ..Consume::default() }
    }

    fn is_finished(&self) -> bool {
        self.last_head.get().is_some_and(|head| self.progress.get() >= head)
    }

    async fn finished(&self) {
        while !self.is_finished() {
            sleep(POLL).await;
        }
    }

    async fn write(&self) {
        let (context, caller) = (self.context, Caller::new(self.context));
        while context.proceed().await {
            let event = |_| Event { key: Some(context.roll(0..KEYS).to_string()), ..context.event() };
            let events = (0..context.roll(1..3)).map(event).collect();
            caller.append(self.workload.name(), Append { events, ..Append::default() }, None).await;
        }
    }

    async fn watch(&self, client: &Client) {
        while !self.is_finished() {
            if let Ok(info) = client.group(self.workload.name(), GROUP).await {
                self.steps.borrow_mut().push(Step::Progress(info.next.0));
                self.progress.set(self.progress.get().max(info.next.0));
            }
            sleep(POLL).await;
        }
    }

    async fn work(&self) {
        let mut caller = Caller::new(self.context);
        while !self.is_finished() {
            caller.client = self.context.client();
            self.shift(&caller).await;
            sleep(POLL / 3).await;
        }
    }

    /// One member's life. An ack may be cumulative, so it ends at the first batch that it does not finish.
    async fn shift(&self, caller: &Caller<'_>) -> Option<()> {
        let (context, floor) = (self.context, self.progress.get());
        let mut consumer = caller.client.consume(self.workload.name(), GROUP, self.joining()).await.ok()?;
        loop {
            let batch = tokio::select! {
                batch = consumer.next() => context.count(batch).ok()??,
                () = self.finished() => return None,
            };
            let events = Vec::from_iter(batch.deliveries.iter().map(|delivery| stored(&delivery.stored)));
            let delivered = events.iter().map(|each| Step::Delivered {
                position: each.position,
                id: each.event.id,
                floor,
            });
            self.steps.borrow_mut().extend(delivered);
            if context.chance(3) {
                return None;
            }
            self.steps.borrow_mut().extend(events.iter().map(|each| Step::Acked(each.position)));
            if self.workload == Workload::Transform {
                caller.append(OUTPUT, self.copies(&batch), Some(batch.ack())).await?;
            } else {
                consumer.ack(batch.ack());
            }
        }
    }

    fn copies(&self, batch: &Batch) -> Append {
        let tags =
            batch.deliveries.iter().map(|delivery| vec![invariants::copy_tag(delivery.stored.position.0)]);
        Append {
            events: tags.map(|tags| Event { tags, ..self.context.event() }).collect(),
            ..Append::default()
        }
    }
}
