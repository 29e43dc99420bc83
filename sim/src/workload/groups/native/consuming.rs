//! Drills of the Rust client's consumer, in a group of each kind.

use std::collections::BTreeMap;

use quorlog_core::filters::LanePolicy;
use quorlog_core::groups::{
    self, Delivery, Kind, LeaseId, Notice, Ordered, Replayed, ResetGroup, Shared, Start,
};
use quorlog_core::logs::TrimLog;
use quorlog_core::model::{Event, Position, StoredEvent};
use quorlog_net::client::groups::{Batch, Consume, Consumer};
use quorlog_net::client::{self, Append, Code};

use super::super::drill::{Drill, QUIET_MS, end_of, must};
use super::super::exact::{Verdict, hash, same};
use super::settings::check_status;
use crate::runtime::within;

const LANES: u32 = 3;

async fn join(
    drill: &Drill,
    native: &client::Client,
    client: &str,
    prefetch: u32,
    limit: Option<u64>,
) -> Result<Consumer, String> {
    let consume = Consume { client: client.into(), prefetch, limit, ..Consume::default() };
    must(&format!("the joining of {client}"), native.consume(&drill.log.name, "g", consume)).await
}

async fn batch(step: &str, consumer: &mut Consumer) -> Result<Batch, String> {
    must(step, consumer.next()).await?.ok_or_else(|| format!("{step}:\n  the consumer has ended"))
}

async fn check_quiet(step: &str, consumer: &mut Consumer) -> Verdict {
    same(step, within(QUIET_MS, consumer.next()).await, None)
}

/// The lease of each lane, once all have opened at `start`.
async fn opened(consumer: &mut Consumer, start: u64) -> Result<BTreeMap<u32, LeaseId>, String> {
    let mut leases = BTreeMap::new();
    while leases.len() < LANES as usize {
        match must("the opening of a lane", consumer.next_notice()).await? {
            Some(Notice::Opened { lane, lease_id, from }) if from.0 == start => leases.insert(lane, lease_id),
            other => return Err(format!("the opening of a lane:\n  {other:?} came")),
        };
    }
    Ok(leases)
}

pub(in crate::workload) async fn ordered(drill: &Drill) -> Verdict {
    let (dice, native, policy) = (&drill.dice, drill.client.native(), LanePolicy::ByPosition);
    drill.append(7).await?;
    drill.create("g", Kind::Ordered(Ordered::new(LANES, policy.clone())), Start::At(Position(1))).await?;
    let events = drill.events().await?;
    let lane_of = |stored: &StoredEvent| (hash(&policy, stored) % u64::from(LANES)) as u32;

    // A consumer takes no more than its limit, and its close stores its acks.
    let (limit, mut batches) = (dice.roll(2..=5), Vec::new());
    let mut first = join(drill, &native, "first", dice.pick(&[0, 2, 100]), Some(limit)).await?;
    let leases = opened(&mut first, 1).await?;
    while let Some(batch) = must("the events within a limit", first.next()).await? {
        batches.push(batch);
    }
    let given = Vec::from_iter(batches.iter().flat_map(|batch| batch.deliveries.clone()));
    let expected = given.iter().filter_map(|it| events.get(it.stored.position.0 as usize)).map(|stored| {
        let lane = lane_of(stored);
        Delivery {
            stored: StoredEvent { counter: 0, ..stored.clone() },
            lease_id: leases[&lane],
            lane,
            attempt: 1,
            replay: false,
        }
    });
    same("the first deliveries", (given.len() as u64, &given), (limit, &expected.collect()))?;
    let lane = given[1].lane;
    first.report(lane, "stuck");
    let shown = |info: groups::GroupInfo| {
        (info.lanes[lane as usize].error.clone(), info.members.first().map(|it| it.client.clone()))
    };
    drill.until("a lane's error", "g", shown, (Some("stuck".into()), Some("first".into()))).await?;
    check_status(drill, &native, "g").await?;
    batches.iter().for_each(|batch| first.ack(batch.ack()));
    must("a close", first.close()).await?;
    let left = drill.info("g").await?;
    let is_done = |stored: &&StoredEvent| stored.position < left.lanes[lane_of(stored) as usize].next;
    let mut acked = Vec::from_iter(given.iter().map(|it| it.stored.position));
    acked.sort();
    let done = events[1..].iter().filter(is_done).map(|stored| stored.position);
    same("the members and what is done after a close", (left.members.len(), done.collect()), (0, acked))?;

    // A reset closes the lanes and voids their acks. They open again as soon as they are drained.
    let mut second = join(drill, &native, "second", 100, None).await?;
    let stale = batch("the rest of the events", &mut second).await?;
    let mut taken = given.len() + stale.deliveries.len();
    while taken < events.len() - 1 {
        taken += batch("the rest of the events", &mut second).await?.deliveries.len();
    }
    let again = given[0].stored.position;
    drill.write(ResetGroup { group: drill.group("g"), start: Start::At(again) }).await?;
    check_status(drill, &native, "g").await?;
    let append = Append::from(vec![Event::default()]).acking(stale.ack());
    let refused = end_of("an ack from before a reset", native.append(&drill.log.name, append)).await?;
    same("an ack from before a reset", refused.err().map(|error| error.code()), Some(Code::StaleAck))?;
    if dice.chance(50) {
        let Some(Notice::Closed { lane, lease_id }) = must("a closed lane", second.next_notice()).await?
        else {
            return Err("a reset has closed no lane".into());
        };
        let earlier = stale.deliveries.iter().find(|it| it.lane == lane).map_or(lease_id, |it| it.lease_id);
        same("the lease of a closed lane", lease_id, earlier)?;
        second.drained(lane);
    }
    let mut replay = None;
    while replay.is_none() {
        replay = batch("a replay", &mut second)
            .await?
            .deliveries
            .into_iter()
            .find(|it| it.stored.position == again);
    }
    same("whether an event that was acked is a replay", replay.as_ref().map(|it| it.replay), Some(true))?;

    // A nack ends the call, and so does a trim past a lane.
    replay.inspect(|delivery| second.nack(delivery, "no"));
    let error = async {
        loop {
            if let Err(error) = second.next().await {
                break error.code();
            }
        }
    };
    same("the end after a nack", end_of("the end after a nack", error).await?, Code::FailedPrecondition)?;
    drill.until("the leaving after a nack", "g", |info| (info.members.len(), info.next), (0, again)).await?;
    drill.write(TrimLog { log: drill.log.target(), below: Position(7) }).await?;
    check_status(drill, &native, "g").await?;
    let ended = end_of("the end after a trim", second.next()).await?;
    same("the end after a trim", ended.err().map(|error| error.code()), Some(Code::Trimmed))
}

/// The next batch, which must be this attempt at the first event and no more.
async fn attempt(step: &str, consumer: &mut Consumer, attempt: u32) -> Result<Batch, String> {
    let batch = batch(step, consumer).await?;
    let found =
        Vec::from_iter(batch.deliveries.iter().map(|it| (it.stored.position.0, it.attempt, it.replay)));
    same(step, found, vec![(0, attempt, false)]).map(|()| batch)
}

pub(super) async fn shared(drill: &Drill) -> Verdict {
    let (log, native) = (&drill.log.name, drill.client.native());
    drill.append(1).await?;
    drill
        .create(
            "g",
            Kind::Shared(Shared { max_deliveries: 3, backoff_ms: 0, ..Shared::default() }),
            Start::Tail,
        )
        .await?;

    // The second member has no permits until it is asked for events, so only a preference holds the event back.
    let mut first = join(drill, &native, "first", 1, None).await?;
    let mut second = join(drill, &native, "second", 1, None).await?;
    let given = attempt("a first delivery", &mut first, 1).await?;
    first.nack(&given.deliveries[0], "once");
    let given = attempt("a delivery after a nack", &mut first, 2).await?;
    first.pass_on(&given.deliveries[0], "twice");
    check_quiet("what comes to a member that has passed an event on", &mut first).await?;
    let given = attempt("a delivery that was passed on", &mut second, 3).await?;
    second.nack(&given.deliveries[0], "thrice");
    must("a close after a nack", second.close()).await?;

    let key = drill.info("g").await?.key;
    let own =
        drill.client.context.inspect(drill.client.node(), |view| groups::parked(&view, key, Position(0), 9));
    let own = must("a direct read", own).await?;
    same(
        "what is parked",
        Vec::from_iter(own.iter().map(|it| (it.deliveries, &*it.error))),
        vec![(3, "thrice")],
    )?;
    let from = drill.dice.pick(&[0, 0, 1]);
    same(
        "the list of parked events",
        &must("a list", native.parked(log, "g", Position(from))).await?[..],
        &own[from as usize..],
    )?;
    check_status(drill, &native, "g").await?;
    let elsewhere = drill.dice.pick(&[Position(1)..Position(9), Position(0)..Position(0)]);
    for (range, queued) in [(elsewhere, 0), (Position(0)..Position(1), 1)] {
        let replayed =
            must("a replay", native.replay_parked(log, "g", range, drill.dice.roll(..2) as u32)).await?;
        same(
            "what a replay did",
            replayed,
            Replayed { queued, trimmed: 0, remaining: u64::from(1 - queued) },
        )?;
    }

    // The first member's ack is lost with its call. It joins again, and still may not say that the ack is stored.
    let given = attempt("a replayed event", &mut first, 1).await?;
    must("an eviction", native.evict_member(log, "g", given.ack().member)).await?;
    let mut third = join(drill, &native, "third", 1, None).await?;
    let taken_over = attempt("an evicted member's event", &mut third, 2).await?;
    first.ack(given.ack());
    for _ in 0..5 {
        check_quiet("what comes to an evicted member", &mut first).await?;
        if drill.info("g").await?.members.len() == 2 {
            break;
        }
    }
    same("the members after an eviction", drill.info("g").await?.members.len(), 2)?;
    check_quiet("what comes to a member that has joined again", &mut first).await?;
    let closed = end_of("a close after a lost ack", first.close()).await?;
    same("a close after a lost ack", closed.map_err(|error| error.code()), Err(Code::OutcomeUnknown))?;

    // The third has used up its prefetch. It can ack an event that has been trimmed, which then has not expired.
    drill.append(2).await?;
    drill.write(TrimLog { log: drill.log.target(), below: Position(2) }).await?;
    check_status(drill, &native, "g").await?;
    same(
        "the events of a member that asks for none",
        drill.info("g").await?.members.first().map(|it| it.held),
        Some(1),
    )?;
    third.ack(taken_over.ack());
    must("a close after an ack", third.close()).await?;
    let left = drill.info("g").await?;
    same("what is left after a close", (left.lag_events, left.expired), (1, 1))
}

/// A lane stays with a member that hangs until the stall time-out, and then goes to another.
pub(in crate::workload) async fn stalled(drill: &Drill) -> Verdict {
    let (native, settings) =
        (drill.client.native(), Ordered { stall_timeout_ms: 1000, ..Ordered::new(1, LanePolicy::Single) });
    drill.create("g", Kind::Ordered(settings), Start::Tail).await?;
    let mut hung = join(drill, &native, "hung", 5, None).await?;
    let mut other = join(drill, &native, "other", 5, None).await?;
    drill.append(1).await?;
    let given = attempt("the event on which a member hangs", &mut hung, 1).await?;
    same("what comes before the stall time-out", within(2 * QUIET_MS, other.next()).await, None)?;
    drill.client.context.sleep_ms(2 * QUIET_MS).await;
    attempt("the event of a stalled member", &mut other, 1).await?;
    same(
        "whether a member has stalled",
        drill.info("g").await?.members.first().map(|it| it.stalled),
        Some(true),
    )?;
    check_status(drill, &native, "g").await?;
    hung.ack(given.ack());
    let shown = |info: groups::GroupInfo| (info.members.first().map(|it| it.stalled), info.next);
    drill.until("the return of a stalled member", "g", shown, (Some(false), Position(0))).await
}
