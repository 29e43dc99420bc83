//! Which settings a group takes, whom it lets join, and what its end, a restart and an upgrade do to it.

use quorlog_core::append::Append;
use quorlog_core::failure::{Reason, Thing};
use quorlog_core::filters::{Fallback, FilterSource, LanePolicy, Property, ReadFilter, Selector};
use quorlog_core::groups::{
    self, Ack, CreateGroup, DeleteGroup, Feedback, GroupRef, Guarantee, JoinGroup, Joining, Kind, Ordered,
    ReplayParked, Resolved, Settings, Shared, SharedChange, Start, Terms, Ticket, Update, UpdateGroup,
};
use quorlog_core::logs::{DestroyLog, LogRef};
use quorlog_core::model::{Envelope, Event, Position, Timestamp};
use quorlog_core::{TakeCheckpoint, Version};

use super::bench::{Bench, reason};
use super::facts::deliveries;
use super::{Verdict, keys, same};
use crate::Dice;

const GUARANTEES: [Guarantee; 3] = [Guarantee::AtLeastOnce, Guarantee::OneAtATime, Guarantee::AtMostOnce];

pub(super) fn check(bench: &mut Bench, dice: &Dice) -> Verdict {
    check_settings(bench, dice)?;
    check_joining(bench, dice)?;
    check_end(bench, dice)?;
    match dice.below(5) {
        0 => check_crowd(dice),
        1 => check_upgrade(dice),
        _ => Ok(()),
    }
}

/// A valid update, which now and then is for the other kind of group. It neither sets nor lifts "at most once".
pub(super) fn draw_update(kind: &Kind, dice: &Dice) -> Update {
    let mut update = Update {
        display_name: dice.chance(20).then(|| dice.pick(&["", "first", "second"]).into()),
        door: dice.chance(10).then(|| Envelope { door: "bench".into(), bytes: vec![dice.below(9) as u8] }),
        ..Update::default()
    };
    let (is_ordered, is_mixed) = (matches!(kind, Kind::Ordered(_)), dice.chance(10));
    if is_ordered && dice.chance(90) || is_mixed {
        update.lanes = dice.chance(75).then(|| dice.roll(1..=6) as u32);
        update.stall_timeout_ms = dice.chance(25).then(|| dice.pick(&[1000, 2000]));
    }
    if !is_ordered && dice.chance(90) || is_mixed {
        let guarantee = match kind {
            Kind::Shared(Shared { guarantee: Guarantee::AtMostOnce, .. }) => Guarantee::AtMostOnce,
            _ => dice.pick(&[Guarantee::AtLeastOnce, Guarantee::AtLeastOnce, Guarantee::OneAtATime]),
        };
        let (delivery_timeout_ms, max_deliveries) = (dice.pick(&[400, 2500]), dice.pick(&[1, 2, 3, 5, 9]));
        let backoff_ms = dice.pick(&[0, 20, 70]);
        update.shared = Some(Shared { guarantee, delivery_timeout_ms, max_deliveries, backoff_ms });
        update.change = dice.chance(75).then(|| SharedChange {
            guarantee: dice.chance(30).then_some(guarantee),
            delivery_timeout_ms: dice.chance(30).then_some(delivery_timeout_ms + 1),
            max_deliveries: dice.chance(30).then_some(max_deliveries + 1),
            backoff_ms: dice.chance(30).then_some(backoff_ms + 1),
        });
    }
    update
}

fn shared(settings: Shared) -> Settings {
    Settings::new(Kind::Shared(settings))
}

/// Tries settings at each bound and just past it, for a new group and as an update.
fn check_settings(bench: &mut Bench, dice: &Dice) -> Verdict {
    use Reason::{BadFilter, Invalid, LimitExceeded};
    let (usual, plain) = (Ordered::new(1, LanePolicy::Single), Shared::default());
    let ordered = |ordered| Settings::new(Kind::Ordered(ordered));
    let keyed = |policy| ordered(Ordered::new(1, policy));
    let by_path = |path: &str| {
        keyed(LanePolicy::ByProperty(vec![Property {
            kind: "t".into(),
            path: path.into(),
            fallback: Fallback::Single,
        }]))
    };
    let door = |bytes| Some(Envelope { door: "d".into(), bytes: vec![0; bytes] });
    for number in dice.shuffled(0..17).into_iter().take(4) {
        let is_past = dice.chance(50);
        let (step, mut update) = (usize::from(is_past), None);
        let (settings, refusal) = match number {
            0 | 1 => {
                let (lanes, refusal) =
                    if number == 0 { (1 - step, Invalid) } else { (1024 + step, LimitExceeded) };
                update =
                    Some(Update { lanes: Some(lanes as u32), ..Update::default() }).filter(|_| lanes != 1024);
                (ordered(Ordered::new(lanes as u32, LanePolicy::Single)), refusal)
            }
            2 => {
                let stall_timeout_ms = 1000 - step as u64;
                update = Some(Update { stall_timeout_ms: Some(stall_timeout_ms), ..Update::default() });
                (ordered(Ordered { stall_timeout_ms, ..usual.clone() }), Invalid)
            }
            3 => {
                let change =
                    SharedChange { delivery_timeout_ms: Some(1 - step as u64), ..SharedChange::default() };
                update = Some(Update { change: Some(change), shared: Some(plain), ..Update::default() });
                (shared(change.applied_to(plain)), Invalid)
            }
            4 => {
                let settings = Shared { max_deliveries: 1 - step as u32, ..plain };
                update = Some(Update { shared: Some(settings), ..Update::default() });
                (shared(settings), Invalid)
            }
            5 => {
                update = Some(Update { door: door((32 << 10) - 1 + step), ..Update::default() });
                (Settings { door: door((32 << 10) - 1 + step), ..shared(plain) }, LimitExceeded)
            }
            6 => {
                let display_name = if is_past { "two\nlines" } else { "one line" }.to_owned();
                update = Some(Update { display_name: Some(display_name.clone()), ..Update::default() });
                (Settings { display_name, ..shared(plain) }, Invalid)
            }
            7 => {
                let text = if is_past { "token >" } else { "token > 1" }.into();
                (
                    Settings { filter: FilterSource { text, ..FilterSource::default() }, ..shared(plain) },
                    BadFilter,
                )
            }
            8 => (keyed(LanePolicy::ByTags(vec!["k".into(); 4 + step])), Invalid),
            9 => (keyed(LanePolicy::ByMetadata(vec!["k".into(); 1 - step])), Invalid),
            10 => (keyed(LanePolicy::ByTags(vec!["k".repeat((16 << 10) - 1 + step)])), Invalid),
            11 => (by_path(&format!("$.{}", "a".repeat(1022 + step))), Invalid),
            12 => (by_path(["$..a", "$..a..b"][step]), Invalid),
            13 => (by_path(["$['a,b']", "$['a','b']"][step]), Invalid),
            14 => (by_path(["$[?@.a]", "$[?@.a][?@.b]"][step]), Invalid),
            15 => (by_path(&format!("$[?{}]", vec!["(@.a)"; 4 + step].join("||"))), Invalid),
            _ if is_past && dice.chance(50) => (keyed(LanePolicy::ByProperty(Vec::new())), Invalid),
            _ => (by_path(["$.a1", "$.1a"][step]), Invalid),
        };
        let (expected, name) = (if is_past { Err(refusal) } else { Ok(()) }, format!("case {number}"));
        let group = GroupRef { log: LogRef::or_create("settings"), name: name.clone() };
        let is_ordered = matches!(settings.kind, Kind::Ordered(_));
        let found = bench.write(CreateGroup { group: group.clone(), settings, start: Start::Tail }).map(drop);
        same(
            &format!("making a group in {name}"),
            (found, bench.lookup(&group).is_ok()),
            (expected, !is_past),
        )?;
        if let Some(update) = update {
            let group = bench.create(
                "updates",
                &name,
                if is_ordered { ordered(usual.clone()) } else { shared(plain) },
            )?;
            same(
                &format!("an update in {name}"),
                bench.write(UpdateGroup { group, update }).map(drop),
                expected,
            )?;
        }
    }
    let [since, until] = [0; 2].map(|_| Timestamp(5).after_ms(dice.roll(..2)));
    let found =
        Selector::compile(&ReadFilter { since: Some(since), until: Some(until), ..ReadFilter::default() });
    same(
        "the refusal of a range of time",
        found.err().map(|it| it.reason),
        (since > until).then_some(Invalid),
    )
}

/// A group must promise what a consumer asks for, and keeps its other settings.
fn check_joining(bench: &mut Bench, dice: &Dice) -> Verdict {
    let policy = || dice.pick(&[LanePolicy::Single, LanePolicy::ByRoutingKey]);
    let draw = || {
        let ordered = Kind::Ordered(Ordered::new(dice.roll(1..3) as u32, policy()));
        let shared = Kind::Shared(Shared { guarantee: dice.pick(&GUARANTEES), ..Shared::default() });
        let other = FilterSource { text: "token > 1".into(), ..FilterSource::default() };
        let filter = dice.pick(&[FilterSource::default(), FilterSource::default(), keys::filter(), other]);
        Settings { filter, ..Settings::new(dice.pick(&[ordered, shared])) }
    };
    let (group, own) = (GroupRef { log: LogRef::or_create("joining"), name: "g".into() }, draw());
    let resolve = |bench: &Bench, create: Option<Settings>, terms| {
        let joining = Joining { group: group.clone(), create: create.map(|it| (it, Start::Head)), terms };
        joining.resolve(bench.view()).map_err(reason).map(|resolved| match resolved {
            Resolved::Join(info) => (info.settings, None),
            Resolved::Create(create) => (create.settings, Some(create.start)),
        })
    };
    same(
        "joining a missing group",
        matches!(resolve(bench, None, Terms::Any), Err(Reason::NotFound(_))),
        true,
    )?;
    same(
        "making a group by joining",
        resolve(bench, Some(own.clone()), Terms::Any),
        Ok((own.clone(), Some(Start::Head))),
    )?;
    bench.create("joining", "g", own.clone())?;
    for _ in 0..12 {
        let ordered = Terms::Ordered(dice.chance(70).then(policy));
        let terms =
            dice.pick(&[Terms::Any, ordered, Terms::Shared(dice.chance(80).then(|| dice.pick(&GUARANTEES)))]);
        let is_met = match (&terms, &own.kind) {
            (Terms::Any, _) => true,
            (Terms::Ordered(asked), Kind::Ordered(it)) => {
                asked.as_ref().is_none_or(|asked| *asked == it.policy)
            }
            (Terms::Shared(Some(Guarantee::AtLeastOnce)), Kind::Shared(it)) => {
                it.guarantee != Guarantee::AtMostOnce
            }
            (Terms::Shared(asked), Kind::Shared(it)) => asked.is_none_or(|asked| asked == it.guarantee),
            _ => false,
        };
        let create = dice.chance(60).then(draw);
        let fits =
            is_met && create.as_ref().is_none_or(|it| it.filter.text.is_empty() || it.filter == own.filter);
        let expected = if fits { Ok((own.clone(), None)) } else { Err(Reason::FailedPrecondition) };
        same(
            &format!("joining {own:?} on {terms:?} with {create:?}"),
            resolve(bench, create, terms),
            expected,
        )?;
    }
    Ok(())
}

fn append(bench: &mut Bench, group: &GroupRef, count: usize) -> Verdict {
    same(
        "an append",
        bench.write(Append::new(group.log.clone(), vec![Event::default(); count])).map(drop),
        Ok(()),
    )
}

/// A delete or a destroy wakes and ends the members. Nothing of the group is left, and its neighbour is whole.
fn check_end(bench: &mut Bench, dice: &Dice) -> Verdict {
    let parks = shared(Shared { max_deliveries: 1, ..Shared::default() });
    let settings =
        dice.pick(&[parks.clone(), Settings::new(Kind::Ordered(Ordered::new(2, LanePolicy::ByPosition)))]);
    let (group, neighbour) = (bench.create("end", "a", settings.clone())?, bench.create("end", "b", parks)?);
    append(bench, &group, 3)?;
    let [(mut cursor, receipt), _] = [&group, &neighbour].map(|group| {
        let mut cursor = bench.cursor(group);
        let given = bench.consume(&mut cursor).unwrap_or_default();
        let receipt = deliveries(&given).last().map(|delivery| delivery.receipt());
        if bench.lookup(group).is_ok_and(|info| info.lanes.is_empty()) {
            cursor.feed(Feedback::Nack { position: Position(0), error: "no".into(), elsewhere: false });
            _ = bench.consume(&mut cursor);
        }
        (cursor, receipt)
    });
    let [old, other] = [&group, &neighbour].map(|group| bench.lookup(group).expect("it has been made"));
    let names = |after, most| {
        groups::list(bench.view(), &old.log, after, most)
            .map(|all| all.into_iter().map(|it| it.name).collect())
    };
    same(
        "pages of groups",
        [names("", 1), names("a", 5)],
        [Ok(vec!["a".to_owned()]), Ok(vec!["b".to_owned()])],
    )?;
    let replay = ReplayParked { group: neighbour.clone(), range: Position(0)..Position(9), most: 0 };
    same("a replay of no events", bench.write(replay), Err(Reason::Invalid))?;

    bench.raised.clear();
    let gone = if dice.chance(70) {
        same("a delete", bench.write(DeleteGroup { group: group.clone() }).map(drop), Ok(()))?;
        let parked = groups::parked(bench.view(), other.key, Position(0), 9).map(|parked| parked.len());
        same(
            "the neighbour of a deleted group",
            (bench.lookup(&neighbour), parked.map_err(reason)),
            (Ok(other), Ok(1)),
        )?;
        Thing::Group
    } else {
        same("a destroy", bench.write(DestroyLog { log: LogRef::existing("end") }).map(drop), Ok(()))?;
        Thing::Log
    };
    same(
        "whether the end of a group wakes its member",
        cursor.signals().iter().any(|it| bench.raised.contains(it)),
        true,
    )?;
    bench.create("end", "a", settings)?;
    same(
        "what the member of a group that is gone is told",
        bench.consume(&mut cursor),
        Err(Reason::NotFound(gone)),
    )?;
    let join =
        JoinGroup { group: old.key, ticket: Ticket(0), client: String::new(), relies_on_default: false };
    same("joining a group that is gone", bench.write(join), Err(Reason::NotFound(Thing::Group)))?;
    let ack = cursor.member().map(|member| Ack { group: old.key, member, receipts: Vec::from_iter(receipt) });
    let carried = bench.write(Append { ack, ..Append::new(group.log.clone(), vec![Event::default()]) });
    same("an ack in a group that is gone", carried, Err(Reason::NotFound(Thing::Lease)))?;
    let new = bench.lookup(&group).map(|new| (new.key == old.key, new.members.len(), new.parked, new.next));
    same("a group that has been made again", new, Ok((false, 0, 0, Position(0))))
}

/// More than 64 members have an even part of what a group may hold. A restart ends them all, and no later one.
fn check_crowd(dice: &Dice) -> Verdict {
    let bench = &mut Bench::new(dice.roll(..), Version::NEWEST);
    let (group, count) = (bench.create("crowd", "g", shared(Shared::default()))?, dice.roll(64..=67));
    let key = bench.lookup(&group).expect("it has been made").key;
    let join = |ticket| JoinGroup {
        group: key,
        ticket: Ticket(ticket),
        client: String::new(),
        relies_on_default: false,
    };
    append(bench, &group, 260)?;
    let mut cursor = bench.cursor(&group);
    let first = cursor.next_command().ok_or("a new cursor does not join")?;
    let joined = bench.write(first.clone()).map_err(|reason| reason.refusal("").into());
    cursor.answered(first, joined).map_err(|failure| failure.to_string())?;
    (1..count).try_for_each(|ticket| same("a join", bench.write(join(100 + ticket)).map(drop), Ok(())))?;
    let given = bench.consume(&mut cursor).map(|notices| deliveries(&notices).count() as u64);
    same(&format!("the events of one of {count} members"), given, Ok((16_384 / count).min(256)))?;
    same("a checkpoint", bench.write(TakeCheckpoint).map(drop), Ok(()))?;
    bench.restart();
    same("a join", bench.write(join(1000)).map(drop), Ok(()))?;
    let left = bench.lookup(&group).map(|info| (info.members.len(), info.lag_events));
    same("the members and the lag after a restart and a join", left, Ok((1, 260)))
}

/// "At most once" gives way to a member that relies on the default, unless someone has chosen it since format 1.
fn check_upgrade(dice: &Dice) -> Verdict {
    let bench = &mut Bench::new(dice.roll(..), Version::FIRST);
    let once = Shared { guarantee: Guarantee::AtMostOnce, ..Shared::default() };
    let names = ["kept", "tuned", "chosen", "replaced", "asked for", "new"];
    names[..5].iter().try_for_each(|name| bench.create("old", name, shared(once)).map(drop))?;
    bench.restart();
    (0..4).for_each(|_| bench.pass(300));
    bench.create("old", "new", shared(once))?;
    for name in names {
        let group = GroupRef { log: LogRef::existing("old"), name: name.into() };
        let change = |guarantee| {
            Update::changing(once, SharedChange { guarantee, backoff_ms: Some(5), ..SharedChange::default() })
        };
        let update = match name {
            "tuned" => change(None),
            "chosen" => change(Some(once.guarantee)),
            "replaced" => Update { shared: Some(once), ..Update::default() },
            _ => Update::default(),
        };
        same("an update", bench.write(UpdateGroup { group: group.clone(), update }).map(drop), Ok(()))?;
        append(bench, &group, 1)?;
        let joined =
            bench.consume(&mut bench.cursor(&group).relying_on_default(name != "asked for")).map(drop);
        let found = joined
            .and(bench.lookup(&group))
            .map(|info| (Terms::from(&info.settings.kind), info.lag_events > 0));
        let gives_way = matches!(name, "kept" | "tuned");
        let guarantee = if gives_way { Guarantee::AtLeastOnce } else { once.guarantee };
        same(
            &format!("the guarantee of the group {name:?}"),
            found,
            Ok((Terms::Shared(Some(guarantee)), gives_way)),
        )?;
    }
    Ok(())
}
