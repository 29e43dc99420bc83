//! Drills: short exchanges with a door of a settled cluster, in which every answer is known beforehand.
//!
//! A connection can still break then, and a node can meet damage. So a drill that goes wrong is run again with the
//! same choices on a new log, and fails the run only if it keeps going wrong at the same step.

use std::fmt::{Debug, Display};

use quorlog_core::Command;
use quorlog_core::append::Append;
use quorlog_core::failure::Reason;
use quorlog_core::groups::{self, CreateGroup, GroupInfo, GroupRef, Kind, Settings, Start};
use quorlog_core::model::{Event, StoredEvent, Timestamp};
use quorlog_core::read::Budget;

use super::exact::{Verdict, same};
use crate::Dice;
use crate::runtime::within;
use crate::workload::{Checked, Client, Log, broken};

const REPEATS: usize = 4;
const MOST_TRIES: usize = 6;

/// Long enough for a few commits, and less than the 2 s for which an event waits for another member.
const PATIENCE_MS: u64 = 1500;

/// What must not come is awaited for this long.
pub(in crate::workload) const QUIET_MS: u64 = 300;

/// One try at a drill.
pub(in crate::workload) struct Drill {
    pub client: Client,
    pub dice: Dice,
    pub log: Log,
}

/// The first line of a verdict names its step.
pub(in crate::workload) async fn run(
    client: Client,
    name: &str,
    drill: impl AsyncFn(&Drill) -> Verdict,
) -> Checked {
    let (mut last_step, mut repeats) = (String::new(), 0);
    for number in 0..MOST_TRIES {
        let log = client.create_log(&format!("{name}-drill-{number}")).await;
        let dice = Dice::new(client.context.world.plan.seed, &format!("{name} drill"));
        let Err(why) = drill(&Drill { client: client.clone(), dice, log }).await else { return Ok(1) };
        client.context.passed("drill_repeated");
        tracing::debug!(target: "quorlog_drill", name, why);
        let step = why.lines().next().unwrap_or_default().to_owned();
        (repeats, last_step) = (if step == last_step { repeats + 1 } else { 1 }, step);
        if repeats == REPEATS {
            return broken(
                "group",
                format!("the drill {name} went wrong {REPEATS} times in a row, at {why}"),
            );
        }
        client.context.sleep_ms(client.context.beats(2)).await;
    }
    Ok(0)
}

/// What a call returns, whether or not it succeeds.
pub(in crate::workload) async fn end_of<T>(step: &str, call: impl Future<Output = T>) -> Result<T, String> {
    within(PATIENCE_MS, call).await.ok_or_else(|| format!("{step}:\n  nothing came"))
}

/// What a call that must succeed returns.
pub(in crate::workload) async fn must<T, E: Display>(
    step: &str,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, String> {
    end_of(step, call).await?.map_err(|error| format!("{step}:\n  {error}"))
}

/// The timestamp of the event at `position`.
pub(in crate::workload) fn time_at(position: u64) -> Timestamp {
    Timestamp(1000).after_ms(10 * position)
}

impl Drill {
    pub fn group(&self, name: &str) -> GroupRef {
        GroupRef { log: self.log.target(), name: name.into() }
    }

    /// Writes with no door.
    pub async fn write(&self, command: impl Into<Command>) -> Verdict {
        must("a direct write", self.client.write(self.client.node(), command)).await.map(drop)
    }

    pub async fn create(&self, name: &str, kind: Kind, start: Start) -> Verdict {
        self.write(CreateGroup { group: self.group(name), settings: Settings::new(kind), start }).await
    }

    /// Appends `count` events whose types are `even` and `odd`, as their positions are.
    pub async fn append(&self, count: u64) -> Verdict {
        let first = self.log.head.replace(self.log.head.get() + count);
        let event = |position: u64| Event {
            kind: ["even", "odd"][position as usize % 2].into(),
            timestamp: time_at(position),
            payload: position.to_string().into(),
            ..Event::default()
        };
        self.write(Append::new(self.log.target(), (first..first + count).map(event).collect())).await
    }

    pub async fn events(&self) -> Result<Vec<StoredEvent>, String> {
        let scan = |view| self.log.scan(view, &Default::default(), Budget { events: 100, bytes: usize::MAX });
        Ok(must("a direct read", self.client.context.inspect(self.client.node(), scan)).await?.0)
    }

    pub async fn lookup(&self, name: &str) -> Result<Result<GroupInfo, Option<Reason>>, String> {
        let group = self.group(name);
        let found = self.client.context.inspect(self.client.node(), |view| groups::lookup(&view, &group));
        Ok(end_of("a direct read", found).await?.map_err(|failure| failure.reason()))
    }

    pub async fn info(&self, name: &str) -> Result<GroupInfo, String> {
        self.lookup(name).await?.map_err(|reason| format!("the group {name}:\n  it is {reason:?}"))
    }

    /// Waits until the group `name` shows what is `expected`.
    pub async fn until<T: PartialEq + Debug>(
        &self,
        step: &str,
        name: &str,
        look: impl Fn(GroupInfo) -> T,
        expected: T,
    ) -> Verdict {
        for _ in 0..PATIENCE_MS / 50 {
            if look(self.info(name).await?) == expected {
                return Ok(());
            }
            self.client.context.sleep_ms(50).await;
        }
        same(step, look(self.info(name).await?), expected)
    }
}
