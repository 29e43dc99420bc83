//! An operator who makes every kind of management call, one at a time: each creation, change, reset, deletion and
//! creation again. After each, the catalog must be what a plain `model` says.
//!
//! A call whose outcome is unknown could land at any later time. So the operator then moves on to new names, and in
//! the end the old ones must show that call whole or not at all.

mod model;

use std::collections::{BTreeMap, BTreeSet};

use quorlog_core::Command;
use quorlog_core::append::Append;
use quorlog_core::dedup::{Policy, SetDedupPolicy};
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::filters::LanePolicy;
use quorlog_core::groups::{
    CreateGroup, DeleteGroup, GroupRef, Kind, Ordered, ResetGroup, Settings, Shared, Start, Update,
    UpdateGroup,
};
use quorlog_core::logs::{
    self, ArchiveLog, CreateLog, DeclareTrimmed, DestroyLog, LogRef, Retention, SetRetention, TrimLog,
    TrimmedEvents,
};
use quorlog_core::model::{Event, LogId, Position, Timestamp};
use quorlog_core::read::{self, View};
use quorlog_core::schemas::{AddVersion, DeleteSubject, EnforceSubject, Mode, SchemaType, UnenforceSubject};
use quorlog_core::sessions::{DeleteSession, OpenSession};
use quorlog_core::snapshots::{AddSnapshot, DeleteSnapshots, Snapshot};
use quorlog_core::tags::{AddTags, RemoveTags};
use quorlog_core::timers::{CancelTimer, ScheduleTimer};

#[cfg(not(madsim))]
pub(super) use self::model::Objection;
use self::model::{Catalog, FITS, LogFacts};
use super::{Checked, Client, Context, Workload, broken, events};
use crate::clock::START_MS;

pub(super) const WORKLOAD: Workload = Workload {
    name: "admin",
    rare_paths: &["admin_in_doubt"],
    run: |context| Box::pin(run(context, "admin")),
};

/// The same through the doors, whose answers to reads are checked too.
#[cfg(not(madsim))]
pub(super) const REMOTE: Workload = Workload {
    name: "remote_admin",
    rare_paths: &[],
    run: |context| Box::pin(run(context.routed(super::Route::AnyDoor), "remote")),
};

const PROMISE: &str = "management";

const CALM_CALLS: u64 = 100;

/// Longer than any run, however wrong its clocks are.
const DAY_MS: u64 = 24 * 60 * 60 * 1000;

/// The names that begin with one prefix.
#[derive(Default)]
struct Names {
    prefix: String,
    catalog: Catalog,
    /// When the timer of each token that has been seen is due.
    due: BTreeMap<String, Timestamp>,
    /// What the call in doubt would make of the catalog.
    if_applied: Option<Catalog>,
    /// The id of each log that exists, and of all that have.
    ids: BTreeMap<String, LogId>,
    used_ids: BTreeSet<LogId>,
}

async fn run(context: Context, name: &str) -> Checked {
    context.upgraded().await;
    let (client, mut left, mut calls) = (context.client(), Vec::new(), 0);
    let fresh = |number: usize| Names { prefix: format!("{name}_{number}_"), ..Names::default() };
    let mut names = fresh(0);
    while client.proceed().await {
        for _ in 0..8 {
            calls += 1;
            names.step(&client, calls).await?;
            if names.if_applied.is_some() {
                context.passed("admin_in_doubt");
                left.push(std::mem::replace(&mut names, fresh(left.len() + 1)));
            }
            if !context.has_faults() {
                break;
            }
        }
    }
    context.settled().await;
    // Faults cut most sequences short, so a longer one follows.
    for number in calls + 1..=calls + CALM_CALLS {
        if names.if_applied.is_none() {
            names.step(&client, number).await?;
        }
    }
    for names in left.into_iter().chain([names]) {
        let read = |view| Catalog::read(&view, &names.prefix, &mut BTreeMap::new());
        let found = context
            .inspect(context.members()[0], read)
            .await
            .or_else(|failure| broken(PROMISE, failure.to_string()))?;
        if let Some(difference) =
            names.catalog.difference(&found).filter(|_| names.if_applied.as_ref() != Some(&found))
        {
            return broken(PROMISE, format!("in the end {difference}"));
        }
    }
    Ok(calls as usize)
}

impl Names {
    async fn step(&mut self, client: &Client, number: u64) -> Checked {
        let name = format!("{}{}", self.prefix, client.dice.pick(&["a", "a", "ab"]));
        let command = self.draw(client, &name, number);
        let result = client.write(client.node(), command.clone()).await;
        match (result.as_ref().map_err(Failure::reason), self.catalog.after(&command, &self.due)) {
            (Ok(_), Ok(after)) => self.catalog = after,
            (Err(Some(Reason::Unavailable)), _) => {}
            (Err(Some(reason)), Err(objections)) if objections.contains(&reason.into()) => {}
            (Err(None), after) => {
                self.if_applied = Some(after.unwrap_or(self.catalog.clone()));
                return Ok(0);
            }
            (_, expected) => {
                return broken(
                    PROMISE,
                    format!(
                        "{command:?} was answered {result:?}, where the objections are {:?}",
                        expected.err()
                    ),
                );
            }
        }
        #[cfg(not(madsim))]
        if client.context.route == super::Route::AnyDoor {
            super::stack::mirror::probe_own(client, &name, &self.prefix).await?;
        }
        let Ok(view) = client.read(client.node()).await else {
            self.ids.clear();
            return Ok(0);
        };
        match self.compare(client, &view) {
            Ok(None) | Err(Failure::Fault(_)) => Ok(0),
            Ok(Some(difference)) => {
                broken(PROMISE, format!("after {command:?} was answered {result:?}, {difference}"))
            }
            Err(failure) => {
                broken(PROMISE, format!("after {command:?}, the catalog cannot be read: {failure}"))
            }
        }
    }

    fn compare(&mut self, client: &Client, view: &View) -> Result<Option<String>, Failure> {
        let earlier_ids = std::mem::take(&mut self.ids);
        let found = Catalog::read(view, &self.prefix, &mut self.due)?;
        for info in logs::list(view, &self.prefix, "", usize::MAX)? {
            let id = info.uid.log;
            if !self.used_ids.insert(id)
                && !earlier_ids.is_empty()
                && earlier_ids.get(&info.name) != Some(&id)
            {
                return Ok(Some(format!("the log {:?} has the id of another", info.name)));
            }
            self.ids.insert(info.name.clone(), id);

            let time = Timestamp(START_MS).after_ms(client.dice.roll(..10_000));
            let kept = (info.tail.0..info.head.0).filter_map(|at| view.event(id, Position(at)).transpose());
            let first = kept
                .collect::<Result<Vec<_>, _>>()?
                .into_iter()
                .find(|stored| stored.event.time(stored.committed) >= time);
            let (first, answer) = (
                first.map_or(info.head, |stored| stored.position),
                read::position_at(view, &LogRef::existing(&info.name), time)?,
            );
            if answer != first {
                return Ok(Some(format!(
                    "the first event of {:?} from {time:?} on is {first}, and not {answer}",
                    info.name
                )));
            }
        }
        Ok(self.catalog.difference(&found))
    }

    /// A command on the log `name`, or on a subject. Its `number` makes its values differ from all others.
    fn draw(&self, client: &Client, name: &str, number: u64) -> Command {
        let (dice, log) = (&client.dice, LogRef::existing(name));
        let Some(facts) = self.catalog.logs.get(name) else {
            return match dice.roll(..12) {
                0 => DestroyLog { log }.into(),
                1 => ArchiveLog { log }.into(),
                _ => CreateLog { name: name.into() }.into(),
            };
        };
        let subject = format!("{}{}", self.prefix, dice.pick(&["s", "s", "t"]));
        let text = format!(r#"{{"title": "{number}", "const": 1}}"#);
        let session = format!("session {}", dice.roll(..3));
        let has_sessions = !client.context.world.plan.sessions_expire();
        match dice.roll(..100) {
            _ if facts.archived && dice.chance(15) => DestroyLog { log }.into(),
            0 => CreateLog { name: name.into() }.into(),
            1..3 => DestroyLog { log }.into(),
            3 => ArchiveLog { log }.into(),
            4..7 => {
                DeclareTrimmed { log, trimmed: dice.pick(&[TrimmedEvents::Count, TrimmedEvents::Forget]) }
                    .into()
            }
            7..9 => {
                let bound = || dice.chance(60).then_some(DAY_MS + number);
                SetRetention {
                    log,
                    retention: Retention { max_age_ms: bound(), max_bytes: bound().map(|bytes| 2 * bytes) },
                }
                .into()
            }
            9..11 => {
                let keys = || [format!("key {number}")].into();
                let policies = [
                    Policy::Off,
                    Policy::Whole,
                    Policy::Payload,
                    Policy::Keys(keys()),
                    Policy::PayloadAndKeys(keys()),
                    Policy::Fields(keys()),
                ];
                SetDedupPolicy { log, policy: dice.pick(&policies) }.into()
            }
            11..14 if has_sessions => OpenSession { log, name: session, lasting: false }.into(),
            14..17 if has_sessions => DeleteSession { log, name: session }.into(),
            17..21 => AddVersion::new(subject, SchemaType::JsonSchema, text, Some(Mode::None)).into(),
            21..24 => DeleteSubject { subject }.into(),
            24..27 => EnforceSubject { log, subject }.into(),
            27..29 => UnenforceSubject { log }.into(),
            29..43 => self.draw_for_timer(client, log, number),
            43..67 => draw_for_group(client, log, facts, number),
            _ => draw_for_events(client, log, facts, number),
        }
    }

    fn draw_for_timer(&self, client: &Client, log: LogRef, number: u64) -> Command {
        let (due, event) = (
            Timestamp(START_MS).after_ms(DAY_MS + number),
            Event { payload: FITS.into(), ..events::labels(number) },
        );
        let tokens = self.catalog.logs[&log.name].tokens(&self.due);
        match (client.dice.roll(..3), (!tokens.is_empty()).then(|| client.dice.pick(&tokens))) {
            (0, Some(token)) => CancelTimer { log, token }.into(),
            (1, replaces) => ScheduleTimer { replaces, ..ScheduleTimer::new(log, due, event) }.into(),
            _ => ScheduleTimer::new(log, due, event).into(),
        }
    }
}

/// An ordered group is named `stream`, as the Axon door manages only those.
fn draw_for_group(client: &Client, log: LogRef, facts: &LogFacts, number: u64) -> Command {
    let (dice, is_shared) = (&client.dice, client.dice.chance(40));
    let name = format!("{} {}", if is_shared { "queue" } else { "stream" }, dice.pick(&[0, 0, 0, 1]));
    let (exists, group) = (facts.groups.contains_key(&name), GroupRef { log, name });
    let start = dice.pick(&[Start::Tail, Start::Head, Start::At(Position(dice.roll(..=facts.head)))]);
    let (size, display_name) = (dice.roll(1..=5) as u32, dice.chance(50).then(|| format!("name {number}")));
    let shared = is_shared.then_some(Shared { max_deliveries: size, ..Shared::default() });
    match if exists || dice.chance(25) { dice.roll(3..10) } else { 0 } {
        0..4 => {
            let kind = shared.map_or(Kind::Ordered(Ordered::new(size, LanePolicy::Single)), Kind::Shared);
            CreateGroup {
                group,
                settings: Settings { display_name: display_name.unwrap_or_default(), ..Settings::new(kind) },
                start,
            }
            .into()
        }
        4..6 => UpdateGroup {
            group,
            update: Update { lanes: (!is_shared).then_some(size), shared, display_name, ..Update::default() },
        }
        .into(),
        6..8 => ResetGroup { group, start }.into(),
        _ => DeleteGroup { group }.into(),
    }
}

fn draw_for_events(client: &Client, log: LogRef, facts: &LogFacts, number: u64) -> Command {
    let dice = &client.dice;
    let tags = || client.draw_tags(60).iter().map(|text| events::tag(text)).collect();
    let (position, key) =
        (Position(dice.roll(facts.tail.saturating_sub(1)..=facts.head)), vec![0; dice.below(3)]);
    match dice.roll(..20) {
        0..2 => TrimLog { log, below: Position(dice.roll(..=facts.head + 1)) }.into(),
        2..5 => AddTags { log, position, tags: tags() }.into(),
        5..8 => RemoveTags { log, position, tags: tags() }.into(),
        8..12 if position.0 < facts.head => {
            let snapshot = Snapshot {
                kind: "state".into(),
                payload: number.to_string().into(),
                metadata: events::labels(number).metadata,
                ..Snapshot::default()
            };
            AddSnapshot { log, key, position, snapshot, prune: dice.chance(25) }.into()
        }
        12 => DeleteSnapshots { log, key, below: position }.into(),
        _ => {
            let payload = || dice.pick(&[FITS, FITS, FITS, FITS, b"2"]).into();
            let event = |_| Event { payload: payload(), tags: tags(), ..events::labels(dice.roll(..)) };
            Append::new(log, (0..dice.roll(1..=3)).map(event).collect()).into()
        }
    }
}
