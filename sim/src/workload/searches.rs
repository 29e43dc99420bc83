//! Conditions whose search is long, as two common tags seldom meet. Nodes remember such searches, and use them again.

use futures::future::{join, join_all};
use quorlog_core::Outcome;
use quorlog_core::append::Append;
use quorlog_core::failure::Reason;
use quorlog_core::model::{Condition, Criterion, Event, Position, Query, Tag};

use super::{Checked, Client, Context, Log, Workload, broken, names};

pub(super) const WORKLOAD: Workload =
    Workload { name: "searches", rare_paths: &["terms_gathered"], run: |context| Box::pin(run(context)) };

const BATCH: u64 = 60;
const BATCHES: usize = 6;

fn tags() -> Vec<Tag> {
    vec![Tag::new("a", ""), Tag::new("b", "")]
}

async fn run(context: Context) -> Checked {
    crate::lockstep::logs(&context.dice)?;
    let (client, mut matches) = (context.client(), Vec::new());
    let log = client.create_log("searches").await;
    for first in (0..).step_by(BATCH as usize).take(BATCHES) {
        matches.extend(client.dice.chance(30).then(|| first + client.dice.roll(..BATCH)));
        let event = |position: u64| {
            let tags =
                if matches.contains(&position) { tags() } else { vec![tags().remove(position as usize % 2)] };
            Event { tags, ..Event::default() }
        };
        client.fill(&log, first, (first..first + BATCH).map(event).collect()).await;
    }
    let probes = join_all((0..2).map(|_| probe(context.client(), &log, &matches)));
    join(probes, names::claim(context.client())).await.0.into_iter().sum()
}

/// What it appends has no tag, so every condition has one right answer.
async fn probe(client: Client, log: &Log, matches: &[u64]) -> Checked {
    let mut checked = 0;
    while client.proceed().await {
        let near = matches.iter().flat_map(|position| [*position, position + 1]);
        let since =
            client.dice.pick(&Vec::from_iter(near.chain([0, client.dice.roll(..BATCH * BATCHES as u64)])));
        let query = Query { criteria: vec![Criterion { tags: tags(), kinds: Vec::new() }] };
        let condition = Some(Condition { query, since: Some(Position(since)) });
        let append = Append { condition, ..Append::new(log.target(), vec![Event::default()]) };
        let found = match client.write(client.node(), append).await.map_err(|failure| failure.reason()) {
            Ok(Outcome::Appended(_)) => None,
            Err(Some(Reason::ConditionNotMet { position })) => Some(position.0),
            _ => continue,
        };
        if found != matches.iter().copied().find(|position| *position >= since) {
            return broken(
                "conditions",
                format!("a search since {since} found {found:?}, and the matches are {matches:?}"),
            );
        }
        checked += 1;
    }
    Ok(checked)
}
