//! Groups of both kinds, whose members stall, vanish and fail while an operator (`operator`) gets in
//! their way.
//!
//! The members (`member`) are the core's own cursors. What they are given and what they ack goes into a
//! transcript, which `check` judges once a last member has finished the group off. Each run opens with `exact`, which
//! holds the finer rules to models.

mod check;
#[cfg(not(madsim))]
pub(super) mod drill;
pub(super) mod exact;
mod member;
#[cfg(not(madsim))]
pub(super) mod native;
mod operator;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures::future::{join, join_all, join3};
use quorlog_core::append::Append;
use quorlog_core::failure::Reason;
use quorlog_core::filters::LanePolicy;
use quorlog_core::groups::{
    self, CreateGroup, GroupInfo, GroupRef, Guarantee, Kind, LeaveGroup, Ordered, Settings, Shared, Start,
    Ticket,
};
use quorlog_core::model::{Event, Position, StoredEvent, Timestamp};
use quorlog_core::read::{Budget, View};

use self::check::{Input, Promises, Step, Transcript};
use self::member::Member;
use self::operator::Operator;
use super::{Checked, Client, Context, Log, NodeIndex, Route, Workload, broken};

pub(super) const ORDERED: Workload = Workload {
    name: "ordered_groups",
    rare_paths: &[
        "handover_timed_out",
        "stale_lane_ack",
        "group_resized",
        "members_ended_with_node",
        "member_rejoins",
        "member_evicted",
        "lane_stalled",
    ],
    run: |context| Box::pin(run(draw_ordered(&context), context, "ordered_groups", Answering::Acks)),
};

pub(super) const SHARED: Workload = Workload {
    name: "shared_groups",
    rare_paths: &[
        "delivery_timed_out",
        "stale_event_ack",
        "event_parked",
        "event_isolated",
        "event_expired",
        "key_backlogged",
        "offer_kept",
    ],
    run: |context| Box::pin(run(draw_shared(&context), context, "shared_groups", Answering::Acks)),
};

pub(super) const TRANSFORM: Workload = Workload {
    name: "transform",
    rare_paths: &["carried_ack_fenced"],
    run: |context| Box::pin(run(draw_transform(&context), context, "transform", Answering::Appends)),
};

/// Few enough for one member to finish off in the time that it is given.
const MOST_EVENTS: u64 = 120;
const NEVER_PARKED: u32 = u32::MAX;
const WANTED: &str = "wanted";
const NACKED: &str = "no";

#[derive(Clone, Copy)]
enum Answering {
    Acks,
    /// By appending to a second log, with a carried ack.
    Appends,
}

/// What the clients of one group share.
struct Setup {
    context: Context,
    group: GroupRef,
    settings: Settings,
    input: Log,
    output: Option<Log>,
    steps: RefCell<Vec<Step>>,
    /// Members that may not have left, because their node could not be reached.
    strays: RefCell<Vec<(NodeIndex, Ticket)>>,
    /// The first events of the input, read before they were trimmed.
    trimmed: RefCell<Vec<StoredEvent>>,
    /// Whether a replay or a reset may have started the counts of deliveries again.
    has_requeued: Cell<bool>,
    /// Whether one key has more events than a queue has room for. Members then read far ahead.
    is_flooded: Cell<bool>,
}

fn draw_ordered(context: &Context) -> Kind {
    let (lanes, handover_ms) = (context.dice.roll(1..=6) as u32, context.beats(context.dice.roll(1..=3)) / 2);
    let usual = Ordered::new(lanes, LanePolicy::ByRoutingKey);
    let is_impatient = context.dice.chance(50) && !context.starts_in_old_format();
    let stall_timeout_ms =
        if is_impatient { context.dice.pick(&[1000, 3000]) } else { usual.stall_timeout_ms };
    Kind::Ordered(Ordered { handover_ms, stall_timeout_ms, ..usual })
}

fn draw_shared(context: &Context) -> Kind {
    use Guarantee::{AtLeastOnce, AtMostOnce, OneAtATime};
    let guarantee = context.dice.pick(&[AtLeastOnce, AtLeastOnce, AtLeastOnce, OneAtATime, AtMostOnce]);
    Kind::Shared(Shared {
        guarantee,
        delivery_timeout_ms: context.beats(context.dice.pick(&[1, 3, 10])),
        max_deliveries: if guarantee != AtMostOnce && context.dice.chance(35) { 2 } else { NEVER_PARKED },
        backoff_ms: context.dice.pick(&[0, 10]),
    })
}

fn draw_transform(context: &Context) -> Kind {
    match draw_shared(context) {
        Kind::Shared(shared) if shared.guarantee != Guarantee::AtMostOnce && context.dice.chance(60) => {
            Kind::Shared(Shared { max_deliveries: NEVER_PARKED, ..shared })
        }
        _ => draw_ordered(context),
    }
}

async fn run(kind: Kind, context: Context, name: &str, answering: Answering) -> Checked {
    let (client, exact) = (context.client(), exact::check(&context, name, &kind)?);
    let setup = Rc::new(Setup::create(&client, name, kind, answering).await);
    let members = join_all((0..3).map(|_| consume(context.client(), &setup)));
    let operator = Operator::new(context.clone().relaying(Route::RustClient).client(), &setup);
    join3(write(context.client(), &setup), operator.manage(), members).await;
    context.settled().await;
    setup.remove_strays(&client).await?;
    if setup.is_flooded.get() {
        operator.flood().await;
        Member::work_briefly(&client, &setup, 20).await;
        operator.trim_flood().await;
    }
    // A group with a short stall time-out must finish even while a hung member holds lanes.
    let has_hung = matches!(&setup.settings.kind, Kind::Ordered(ordered) if ordered.stall_timeout_ms < Ordered::STALL_TIMEOUT_MS);
    let finished = Cell::new(!has_hung);
    let finish = async {
        Member::finish_off(&client, &setup).await;
        finished.set(true);
    };
    join(Member::hang(&context.client(), &setup, &finished), finish).await;

    let transcript = setup.transcript().await;
    let verdict = transcript.check().and(setup.check_output(&transcript).await);
    setup.conclude(verdict, exact + transcript.steps.len())
}

async fn write(client: Client, setup: &Setup) {
    let draw = |_| Event {
        kind: if client.dice.chance(80) { WANTED } else { "other" }.into(),
        routing_key: client.dice.pick(&["", "", "a", "b", "c", "d", "e", "f"]).into(),
        ..Event::default()
    };
    let mut written = 0;
    while written < MOST_EVENTS && client.proceed().await {
        let count = client.dice.roll(1..=5);
        let append = Append::new(setup.input.target(), (0..count).map(draw).collect());
        written += if client.write(client.node(), append).await.is_ok() { count } else { 1 };
        setup.context.sleep_ms(client.dice.roll(..=setup.context.beats(1) / 2)).await;
    }
}

/// What a transform makes of an event: one with its position for a timestamp.
fn copy_of(position: Position) -> Event {
    Event { timestamp: Timestamp(position.0.cast_signed()), ..Event::default() }
}

/// Is one member after another.
async fn consume(client: Client, setup: &Rc<Setup>) {
    while client.proceed().await {
        if let Some(member) = Member::start(&client, setup).await {
            member.live().await;
        }
    }
}

impl Setup {
    /// Returns the step's place in the transcript.
    fn record(&self, step: Step) -> usize {
        let mut steps = self.steps.borrow_mut();
        steps.push(step);
        steps.len() - 1
    }

    async fn create(client: &Client, name: &str, kind: Kind, answering: Answering) -> Self {
        let input = client.create_log(name).await;
        let output = match answering {
            Answering::Acks => None,
            Answering::Appends => Some(client.create_log(&format!("{name} output")).await),
        };
        let mut settings = Settings::new(kind);
        settings.filter.text = format!("payloadType = {WANTED:?}");
        let group = GroupRef { log: input.target(), name: "g".into() };
        let create = CreateGroup { group: group.clone(), settings: settings.clone(), start: Start::Tail };
        while let Err(failure) = client.write(client.node(), create.clone()).await
            && failure.reason() != Some(Reason::AlreadyExists)
        {
            client.back_off().await;
        }
        let (context, (steps, strays, trimmed, has_requeued, is_flooded)) =
            (client.context.clone(), Default::default());
        Self { context, group, settings, input, output, steps, strays, trimmed, has_requeued, is_flooded }
    }

    async fn transcript(&self) -> Transcript {
        let promises = match self.settings.kind {
            Kind::Ordered(_) => Promises::Ordered,
            Kind::Shared(Shared { guarantee: Guarantee::AtMostOnce, .. }) => Promises::AtMostOnce,
            Kind::Shared(shared) => Promises::Shared { parks: shared.max_deliveries != NEVER_PARKED },
        };
        let (kept, mut events) = (self.events(&self.input).await, self.trimmed.take());
        let first_unread = events.len() as u64;
        events.extend(kept.into_iter().filter(|stored| stored.position.0 >= first_unread));
        let inputs = events.into_iter().map(|StoredEvent { event, .. }| Input {
            wanted: event.kind == WANTED,
            key: Some(event.routing_key).filter(|key| promises == Promises::Ordered || !key.is_empty()),
        });
        let inputs = inputs.collect();
        let expired = self.info().await.expired;
        Transcript { promises, inputs, steps: self.steps.take(), expired }
    }

    /// Records what is parked in `view`, for the last time: a replay or a reset is about to be sent.
    fn before_requeueing(&self, view: Option<View>) {
        let is_first = !self.has_requeued.replace(true) && !self.context.starts_in_old_format();
        let Some(view) = view.filter(|_| is_first) else { return };
        let parked = groups::lookup(&view, &self.group)
            .and_then(|group| groups::parked(&view, group.key, Position(0), usize::MAX));
        for event in parked.into_iter().flatten().filter(|event| event.error != NACKED) {
            self.record(Step::Parked { position: event.position.0, deliveries: event.deliveries });
        }
    }

    async fn check_output(&self, transcript: &Transcript) -> Result<(), String> {
        let Some(output) = &self.output else { return Ok(()) };
        let copies = self.events(output).await.into_iter().map(|copy| copy.event.timestamp.0.cast_unsigned());
        transcript.check_copies(&Vec::from_iter(copies))
    }

    fn conclude(&self, verdict: Result<(), String>, checked: usize) -> Checked {
        verdict.map_or_else(|why| broken("group", format!("in {}, {why}", self.input.name)), |()| Ok(checked))
    }

    async fn info(&self) -> GroupInfo {
        let found =
            self.context.inspect(self.context.members()[0], |view| groups::lookup(&view, &self.group));
        found.await.expect("nobody deletes the group")
    }

    async fn events(&self, log: &Log) -> Vec<StoredEvent> {
        let scan = |view| log.scan(view, &Default::default(), Budget { events: 1000, bytes: usize::MAX });
        self.context.inspect(self.context.members()[0], scan).await.expect("nobody destroys the log").0
    }

    /// Has the nodes that still run take back their members. The cluster must have ended all others.
    async fn remove_strays(&self, client: &Client) -> Checked {
        let nodes = self.context.members();
        for (node, ticket) in self.strays.take().into_iter().filter(|(node, _)| nodes.contains(node)) {
            while client.write(node, LeaveGroup { ticket }).await.is_err() {
                client.back_off().await;
            }
        }
        match self.info().await.members.first() {
            Some(member) => broken("group", format!("{member:?} has outlived its client and its node")),
            None => Ok(0),
        }
    }
}
