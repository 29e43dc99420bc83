//! Changes to the tags of stored events, among the appends, conditions and reads that must see them.

use std::cell::Cell;

use futures::future::{join, join_all};
use jepsen::history::{Retag, Retagged};
use quorlog_core::Command;
use quorlog_core::failure::Failure;
use quorlog_core::model::Position;
use quorlog_core::tags::{AddTags, RemoveTags};

use super::{Checked, Client, Context, Log, Route, Workload, events, races};

pub(super) const WORKLOAD: Workload = Workload {
    name: "tags",
    rare_paths: &[],
    run: |context| Box::pin(run(context.relaying(Route::RustClient))),
};

/// Each change whose outcome is unknown can double the checker's search, so changes stop after this many.
pub(super) const MOST_IN_DOUBT: usize = 4;

async fn run(context: Context) -> Checked {
    crate::lockstep::logs(&context.dice)?;
    let (log, in_doubt) = (context.client().create_log("tags").await, Cell::new(0));
    let trim_percent = context.dice.pick(&[0, 0, 3]);
    let workers = join_all((0..3).map(|_| work(context.client(), &log, trim_percent, &in_doubt)));
    let racer = context.clone().routed(Route::Direct).client();
    let raced = join(workers, races::tag_against_condition(racer)).await.1?;
    context.settled().await;
    context.drain(&log).await;
    Ok(raced)
}

async fn work(client: Client, log: &Log, trim_percent: u64, in_doubt: &Cell<usize>) {
    while client.proceed().await {
        if in_doubt.get() >= MOST_IN_DOUBT || client.dice.chance(60) {
            client.append_or_read(log).await;
            continue;
        }
        let result = if client.dice.chance(trim_percent) {
            client.trim(client.node(), log, client.draw_position(log)).await.map(drop)
        } else {
            retag(&client, log).await
        };
        in_doubt.set(in_doubt.get() + usize::from(matches!(result, Err(Failure::Unknown(_)))));
    }
}

pub(super) async fn retag(client: &Client, log: &Log) -> Result<(), Failure> {
    // Conditions look mostly at the newest events.
    let (head, texts) = (log.head.get(), client.draw_tags(70));
    let position = client.dice.roll(client.dice.pick(&[0, head.saturating_sub(3)])..=head);
    let tags = texts.iter().map(|text| events::tag(text)).collect();
    let (command, call) = if client.dice.chance(50) {
        (
            Command::from(AddTags { log: log.target(), position: Position(position), tags }),
            Retag { position, add: texts, remove: Vec::new() },
        )
    } else {
        (
            Command::from(RemoveTags { log: log.target(), position: Position(position), tags }),
            Retag { position, add: Vec::new(), remove: texts },
        )
    };
    let attempt = async { client.write(client.node(), command).await.map(|_| Retagged {}) };
    client.record(log, call, attempt).await.map(drop)
}
