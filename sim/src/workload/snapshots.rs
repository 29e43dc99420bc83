//! Snapshots that are added, pruned, deleted and listed by clients that contend for one key at a time.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use futures::future::{join, join_all};
use jepsen::snapshots::{self as checker, Call, Operation};
use quorlog_core::append::Append;
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::model::{Event, Position, Query};
use quorlog_core::read::{Budget, View};
use quorlog_core::snapshots::{self, AddSnapshot, DeleteSnapshots, Listing, Snapshot, StoredSnapshot};
use quorlog_core::{Command, Outcome};

use super::rules::{self, Rules};
use super::{Checked, Client, Context, Log, NodeIndex, Route, Workload};

pub(super) const WORKLOAD: Workload = Workload {
    name: "snapshots",
    rare_paths: &["snapshot_sweep", "snapshot_spared"],
    run: |context| Box::pin(run(context.relaying(Route::AnyDoor))),
};

/// Each change whose outcome is unknown can double the checker's search, so a key is left after this many.
const MOST_IN_DOUBT: usize = 3;

/// Positions are below this.
const POSITIONS: u64 = 32;

/// More snapshots than the command that removes them can erase.
const PILE: u64 = 18;

/// What the clients share.
struct Run {
    log: Log,
    /// The calls on each key. The last is the one in use.
    keys: RefCell<Vec<Vec<Operation>>>,
    /// Orders the calls, and gives each snapshot a value of its own.
    clock: Cell<i64>,
}

/// Each is a prefix of the next.
fn key_bytes(key: usize) -> Vec<u8> {
    vec![0; key]
}

fn seen(found: StoredSnapshot) -> (u64, u64) {
    (found.position.0, found.snapshot.payload.try_into().map_or(0, u64::from_le_bytes))
}

async fn run(context: Context) -> Checked {
    let log = context.client().create_log("snapshots").await;
    // No snapshot can be filed past the head.
    let (client, fill) =
        (context.client(), Append::new(log.target(), vec![Event::default(); POSITIONS as usize]));
    while client.write(client.node(), fill.clone()).await.is_err() {
        client.back_off().await;
    }
    let run = Run { log, keys: vec![Vec::new()].into(), clock: Cell::new(0) };
    let workers = join_all([true, false].map(|piles| work(context.client(), &run, piles)));
    join(workers, resume(context.clone().routed(Route::Direct).client())).await.1?;
    context.settled().await;
    let (keys, budget) = (run.keys.borrow().len(), context.client().draw_budget());
    for node in context.members() {
        for key in 0..keys {
            let invoked = run.tick();
            match context.inspect(node, |view| run.list(view, key, 0..POSITIONS, budget)).await {
                Ok(call) => run.note(key, call, invoked, Some(run.tick())),
                Err(failure) => return super::broken("snapshot", format!("{node} lost the log: {failure}")),
            }
        }
    }
    let checked: Checked = run.keys.into_inner().iter().map(|operations| checker::check(operations)).sum();
    Ok(checked? + rules::check(&context, Rules::Snapshots).await?)
}

async fn work(client: Client, run: &Run, piles: bool) {
    let dice = &client.dice;
    while client.proceed().await {
        let (node, position) = (client.node(), dice.roll(..POSITIONS));
        match dice.roll(..20) {
            0..2 if piles => {
                for position in 0..PILE {
                    run.add(&client, client.node(), position, false).await;
                }
                // Sent at one moment these share an entry, and the second lands under a sweep.
                join(run.add(&client, node, PILE, true), run.add(&client, node, position, false)).await;
            }
            0..9 => run.add(&client, node, position, dice.chance(10)).await,
            9 => {
                let (log, key) = (run.log.target(), run.key());
                let command = DeleteSnapshots { log, key: key_bytes(key), below: Position(position) };
                run.change(&client, node, key, command, Call::Delete(position)).await;
            }
            _ => {
                run.read(&client, node, dice.pick(&[0, 0, position])..dice.pick(&[position, POSITIONS])).await
            }
        }
    }
}

/// Files a snapshot at or just below the head, appends, and reads from it. It must cover the events that it was
/// filed for, and none that came later.
async fn resume(client: Client) -> Checked {
    let (log, mut key) = (client.create_log("snapshots resumed").await, Vec::new());
    client.context.upgraded().await;
    let append =
        async || match client.write(client.node(), Append::new(log.target(), vec![Event::default()])).await {
            Ok(Outcome::Appended(appended)) => Some(appended.head),
            _ => None,
        };
    while client.proceed().await {
        // An append that is in doubt could land before the next snapshot.
        let Some(head) = append().await else { break };
        key.push(0);
        let (position, snapshot) = (Position(head.0 - client.dice.roll(..=1)), Snapshot::default());
        let add = AddSnapshot { log: log.target(), key: key.clone(), position, snapshot, prune: false };
        if key.len() > 6 || client.write(client.node(), add).await.is_err() || append().await.is_none() {
            break;
        }
        let read = client.read(client.node()).await.and_then(|view| {
            let (_, mut scan) =
                snapshots::scan(view, log.target(), &key, Query::all(), client.context.limits())?;
            Ok(scan.next_page(Budget { events: 9, bytes: 1 << 20 })?)
        });
        if let Ok(events) = read.map(|events| Vec::from_iter(events.iter().map(|stored| stored.position)))
            && events != [head]
        {
            return super::broken(
                "snapshot",
                format!("one filed at {position}, with the head at {head}, is followed by {events:?}"),
            );
        }
    }
    Ok(0)
}

impl Run {
    fn tick(&self) -> i64 {
        self.clock.replace(self.clock.get() + 1)
    }

    fn key(&self) -> usize {
        let mut keys = self.keys.borrow_mut();
        let in_doubt = keys.last().into_iter().flatten().filter(|operation| operation.completed.is_none());
        if in_doubt.count() >= MOST_IN_DOUBT {
            keys.push(Vec::new());
        }
        keys.len() - 1
    }

    fn note(&self, key: usize, call: Call, invoked: i64, completed: Option<i64>) {
        self.keys.borrow_mut()[key].push(Operation { call, invoked, completed });
    }

    async fn add(&self, client: &Client, node: NodeIndex, position: u64, prune: bool) {
        let (log, key, value) = (self.log.target(), self.key(), self.tick().cast_unsigned());
        let snapshot = Snapshot { payload: value.to_le_bytes().into(), ..Snapshot::default() };
        let command = AddSnapshot { log, key: key_bytes(key), position: Position(position), snapshot, prune };
        self.change(client, node, key, command, Call::Add { position, value, prune }).await;
    }

    async fn change(
        &self,
        client: &Client,
        node: NodeIndex,
        key: usize,
        command: impl Into<Command>,
        call: Call,
    ) {
        let invoked = self.tick();
        match client.write(node, command).await {
            Ok(_) => self.note(key, call, invoked, Some(self.tick())),
            Err(Failure::Unknown(_)) => self.note(key, call, invoked, None),
            Err(failure) if failure.reason() == Some(Reason::Unavailable) => {}
            Err(failure) => {
                client.context.world.check("snapshot", Err(format!("{call:?} failed: {failure}")))
            }
        }
    }

    async fn read(&self, client: &Client, node: NodeIndex, range: Range<u64>) {
        let (key, invoked) = (self.key(), self.tick());
        let Ok(view) = client.read(node).await else { return };
        let found = if client.dice.chance(30) {
            snapshots::latest(&view, &self.log.target(), &key_bytes(key))
                .map(|found| Call::Latest(found.map(seen)))
        } else {
            self.list(view, key, range, client.draw_budget())
        };
        match found {
            Ok(call) => self.note(key, call, invoked, Some(self.tick())),
            Err(Failure::Fault(_)) => {}
            Err(failure) => client.context.world.check("snapshot", Err(format!("a read failed: {failure}"))),
        }
    }

    fn list(&self, view: View, key: usize, range: Range<u64>, budget: Budget) -> Result<Call, Failure> {
        let positions = Position(range.start)..Position(range.end);
        let (mut listing, mut found) =
            (Listing::new(view, &self.log.target(), &key_bytes(key), positions)?, Vec::new());
        while !listing.is_done() {
            found.extend(listing.next_page(budget)?.into_iter().map(seen));
        }
        Ok(Call::List(range, found))
    }
}
