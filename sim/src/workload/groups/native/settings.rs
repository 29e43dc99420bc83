//! A drill of what the Rust client and the native door say about a group: its settings, its terms and its status.

use futures::{StreamExt, stream};
use quorlog_core::filters::{FilterSource, LanePolicy, Language};
use quorlog_core::groups::{DeleteGroup, Guarantee, Kind, Ordered, Settings, Shared, Start, Terms};
use quorlog_core::model::Position;
use quorlog_net::client::groups::{Consume, GroupUpdate};
use quorlog_net::client::{self, Code};
use quorlog_proto::native::consume_request::{Join, Nack};
use quorlog_proto::native::consume_response::Response;
use quorlog_proto::native::groups_client::GroupsClient;
use quorlog_proto::native::{
    ConsumeRequest, CreateGroupRequest, GroupName, GroupSettings, Receipt, group_settings,
};

use super::super::drill::{Drill, end_of, must, time_at};
use super::super::exact::{Verdict, draw_policy, same};
use crate::Dice;

const GUARANTEES: [Guarantee; 3] = [Guarantee::AtLeastOnce, Guarantee::OneAtATime, Guarantee::AtMostOnce];

fn draw_shared(dice: &Dice) -> Shared {
    let (delivery_timeout_ms, max_deliveries) = (dice.roll(5000..9000), dice.roll(1..9) as u32);
    Shared {
        guarantee: dice.pick(&GUARANTEES),
        delivery_timeout_ms,
        max_deliveries,
        backoff_ms: dice.pick(&[0, 7]),
    }
}

fn draw_kind(dice: &Dice, is_ordered: bool) -> Kind {
    let policy = dice.pick(&[LanePolicy::ByRoutingKey, draw_policy(dice), draw_policy(dice)]);
    let (lanes, handover_ms, stall_timeout_ms) =
        (dice.roll(1..=2) as u32, dice.roll(1..900), dice.roll(5000..9000));
    if is_ordered {
        Kind::Ordered(Ordered { lanes, policy, handover_ms, stall_timeout_ms })
    } else {
        Kind::Shared(draw_shared(dice))
    }
}

/// A start in a log of four events, and its position.
fn draw_start(dice: &Dice) -> (Start, Position) {
    let (start, position) = dice.pick(&[
        (Start::Tail, 0),
        (Start::Head, 4),
        (Start::At(Position(1)), 1),
        (Start::Time(time_at(2)), 2),
    ]);
    (start, Position(position))
}

/// Holds every field of the client's description of a group against the node's own, unless that changes meanwhile.
pub(super) async fn check_status(drill: &Drill, native: &client::Client, name: &str) -> Verdict {
    let (began, own) = (drill.client.context.wall(), drill.info(name).await?);
    let found = must("a group's status", native.group(&drill.log.name, name)).await?;
    if drill.info(name).await? != own {
        return Ok(());
    }
    same(
        "what a status says of a group",
        (&found.log, &found.name, found.key, &found.settings, found.created, &found.lanes),
        (&own.log.name, &own.name, own.key, &own.settings, own.created, &own.lanes),
    )?;
    same(
        "what a status says of progress",
        (found.next, found.lag_events, found.parked, found.expired, found.behind_tail),
        (own.next, own.lag_events, own.parked, own.expired, own.next < own.log.tail),
    )?;
    same(
        "what a status says of members",
        Vec::from_iter(found.members.iter().map(|it| (it.id, &it.client, it.held, it.stalled))),
        Vec::from_iter(own.members.iter().map(|it| (it.id, &it.client, it.held, it.stalled))),
    )?;
    let (least_ms, most_ms) = (own.lag_ms(began), own.lag_ms(drill.client.context.wall()));
    let lag_ms = found.lag.as_millis() as u64;
    same("the lag in time", lag_ms, lag_ms.clamp(least_ms.saturating_sub(10), most_ms + 10))
}

pub(super) async fn drill(drill: &Drill) -> Verdict {
    let (dice, log, native) = (&drill.dice, &drill.log.name, drill.client.native());
    drill.append(4).await?;
    let (is_ordered, (start, next)) = (dice.chance(50), draw_start(dice));
    let (language, text) = dice.pick(&[(Language::Axon, "token >= 0"), (Language::EnSql, "SELECT * FROM t")]);
    let filter = FilterSource { language, text: text.into(), parameters: Vec::new() };
    let mut settings =
        Settings { filter, display_name: "shown".into(), ..Settings::new(draw_kind(dice, is_ordered)) };
    if dice.chance(50) {
        must("making a group", native.create_group(log, "g", settings.clone(), start)).await?;
    } else {
        let consume = Consume { create: Some((settings.clone(), start)), ..Consume::default() };
        must(
            "leaving a new group",
            must("making a group by joining", native.consume(log, "g", consume)).await?.close(),
        )
        .await?;
    }
    let made = drill.info("g").await?;
    same("a new group", (&made.settings, made.next), (&settings, next))?;

    for _ in 0..3 {
        let update = draw_update(dice, &mut settings);
        must("an update", native.update_group(log, "g", update)).await?;
        same("the settings after an update", &drill.info("g").await?.settings, &settings)?;
    }
    let misfit = GroupUpdate {
        lanes: (!is_ordered).then_some(2),
        backoff_ms: is_ordered.then_some(1),
        ..GroupUpdate::default()
    };
    let refused = end_of("an update for the other kind", native.update_group(log, "g", misfit)).await?;
    same(
        "an update for the other kind",
        refused.err().map(|error| error.code()),
        Some(Code::FailedPrecondition),
    )?;
    let (start, next) = draw_start(dice);
    same("progress after a reset", must("a reset", native.reset_group(log, "g", start)).await?.next, next)?;
    check_status(drill, &native, "g").await?;
    check_terms(drill, &native, &settings.kind).await?;
    check_successor(drill, &native, settings.kind).await?;
    check_bare_messages(drill).await
}

/// An update, which it also makes to `settings`.
fn draw_update(dice: &Dice, settings: &mut Settings) -> GroupUpdate {
    fn set<T: Clone>(dice: &Dice, setting: &mut T, new: T) -> Option<T> {
        dice.chance(40).then_some(new).inspect(|new| *setting = new.clone())
    }
    let display_name = set(dice, &mut settings.display_name, dice.pick(&["", "renamed"]).into());
    let usual = GroupUpdate { display_name, ..GroupUpdate::default() };
    match (&mut settings.kind, draw_shared(dice)) {
        (Kind::Ordered(it), _) => GroupUpdate {
            lanes: set(dice, &mut it.lanes, dice.roll(1..=3) as u32),
            stall_timeout_ms: set(dice, &mut it.stall_timeout_ms, dice.roll(5000..9000)),
            ..usual
        },
        (Kind::Shared(it), new) => GroupUpdate {
            shared: set(dice, it, draw_shared(dice)),
            guarantee: set(dice, &mut it.guarantee, new.guarantee),
            delivery_timeout_ms: set(dice, &mut it.delivery_timeout_ms, new.delivery_timeout_ms),
            max_deliveries: set(dice, &mut it.max_deliveries, new.max_deliveries),
            backoff_ms: set(dice, &mut it.backoff_ms, new.backoff_ms),
            ..usual
        },
    }
}

/// A consumer's terms are those that it gives, or else those of the group that it would make, unless that is the default.
async fn check_terms(drill: &Drill, native: &client::Client, own: &Kind) -> Verdict {
    let dice = &drill.dice;
    for _ in 0..4 {
        let plain = Kind::Ordered(Ordered::new(dice.roll(1..=2) as u32, LanePolicy::ByRoutingKey));
        let [create, asked] = [0; 2]
            .map(|_| dice.pick(&[own.clone(), plain.clone(), draw_kind(dice, true), draw_kind(dice, false)]));
        let given = dice.pick(&[
            Terms::Any,
            Terms::Ordered(None),
            Terms::Shared(None),
            (&asked).into(),
            (&asked).into(),
        ]);
        let terms = dice.chance(50).then_some(given);
        let is_default =
            matches!(create, Kind::Ordered(Ordered { lanes: 1, policy: LanePolicy::ByRoutingKey, .. }));
        let is_met = match (
            terms.clone().unwrap_or(if is_default { Terms::Any } else { (&create).into() }),
            own.into(),
        ) {
            (Terms::Any, _)
            | (Terms::Ordered(None), Terms::Ordered(_))
            | (Terms::Shared(None), Terms::Shared(_)) => true,
            (Terms::Shared(Some(Guarantee::AtLeastOnce)), Terms::Shared(Some(Guarantee::OneAtATime))) => true,
            (asked, promised) => asked == promised,
        };
        let step = format!("joining {own:?} on {terms:?} with {create:?}");
        let consume =
            Consume { create: Some((Settings::new(create), Start::Tail)), terms, ..Consume::default() };
        let joined = end_of(&step, native.consume(&drill.log.name, "g", consume)).await?;
        same(&step, joined.err().map(|error| error.code()), (!is_met).then_some(Code::FailedPrecondition))?;
    }
    Ok(())
}

/// The consumer of a deleted group neither makes it again nor joins another of its name.
async fn check_successor(drill: &Drill, native: &client::Client, kind: Kind) -> Verdict {
    let consume = Consume { create: Some((Settings::new(kind.clone()), Start::Head)), ..Consume::default() };
    let mut consumer =
        must("joining a group to be deleted", native.consume(&drill.log.name, "old", consume)).await?;
    drill.write(DeleteGroup { group: drill.group("old") }).await?;
    for step in ["after a delete", "while the group is missing", "once its name is used again"] {
        if step.starts_with("once") {
            drill.create("old", kind.clone(), Start::Tail).await?;
        }
        let ended = end_of(step, consumer.next()).await?;
        same(
            &format!("what a consumer is told {step}"),
            ended.err().map(|error| error.code()),
            Some(Code::NotFound),
        )?;
    }
    Ok(())
}

/// What the Rust client never sends: fields that are left unset, and a nack in one request with a later ack.
async fn check_bare_messages(drill: &Drill) -> Verdict {
    let mut stub = GroupsClient::new(drill.client.link(drill.client.any_node(), ""));
    let name = |group: &str| {
        Some(GroupName { log: drill.log.name.clone(), group: group.into(), ..GroupName::default() })
    };
    let shared = GroupSettings {
        kind: Some(group_settings::Kind::Shared(Default::default())),
        ..GroupSettings::default()
    };
    let ordered =
        Ordered { lanes: 1, policy: LanePolicy::ByRoutingKey, handover_ms: 15_000, stall_timeout_ms: 30_000 };
    let usual = Shared {
        guarantee: Guarantee::AtLeastOnce,
        delivery_timeout_ms: 20_000,
        max_deliveries: 10,
        backoff_ms: 100,
    };
    for (group, settings, kind) in
        [("bare", None, Kind::Ordered(ordered)), ("queue", Some(shared), Kind::Shared(usual))]
    {
        must(
            "making a bare group",
            stub.create_group(CreateGroupRequest { name: name(group), settings, start: None }),
        )
        .await?;
        let made = drill.info(group).await?;
        same("the defaults of a group", (made.settings, made.next), (Settings::new(kind), Position(0)))?;
    }
    let (requests, later) = futures::channel::mpsc::unbounded();
    let join = ConsumeRequest {
        join: Some(Join { name: name("bare"), ..Join::default() }),
        permits: 2,
        ..ConsumeRequest::default()
    };
    let mut responses =
        must("a bare join", stub.consume(stream::iter([join.clone()]).chain(later))).await?.into_inner();
    let mut grants = Vec::new();
    while grants.len() < 2 {
        let message = must("the events that a join permits", responses.message())
            .await?
            .ok_or("a call has ended early")?;
        if let Some(Response::Events(events)) = message.response {
            grants.extend(events.deliveries.iter().map(|delivery| delivery.grant));
        }
    }
    let (acks, nacks) = (vec![Receipt { grant: grants[1], position: 1 }], vec![Nack::default()]);
    let both = ConsumeRequest { acks, nacks, ..ConsumeRequest::default() };
    let (last, code) =
        drill.dice.pick(&[(both, tonic::Code::FailedPrecondition), (join, tonic::Code::InvalidArgument)]);
    drop(requests.unbounded_send(last));
    let ended = end_of("the end of a bare call", responses.message()).await?;
    same("the end of a bare call", ended.map_err(|status| status.code()), Err(code))?;
    drill
        .until("progress past a nack", "bare", |info| (info.members.len(), info.next), (0, Position(0)))
        .await
}
