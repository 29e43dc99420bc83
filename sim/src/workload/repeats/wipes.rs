//! An edge that is wiped again and again. It replays what it has sent, its clock may return wrong, and batches of
//! its life before arrive late.

use jepsen::model::Life;
use jepsen::repeats;
use quorlog_core::Outcome;
use quorlog_core::edges::{Declaration, RegisterEdge};
use quorlog_core::ingest::{Mark, OpenTopic, Record};
use quorlog_core::model::{Event, Timestamp};

use super::{contents, event, has_risen};
use crate::workload::rules::{self, Rules};
use crate::workload::{Checked, Client, Context, Workload};

pub(in crate::workload) const WIPES: Workload = Workload {
    name: "wipes",
    rare_paths: &["life_begun", "record_of_previous_life"],
    run: |context| Box::pin(run(context)),
};

const TOPIC: &str = "/wipes/records";

/// A life, and the time of each of its messages.
#[derive(Default)]
struct Edge {
    life: Life,
    times: Vec<i64>,
    /// Whether it began after every message of the earlier lives.
    is_latest: bool,
}

async fn run(context: Context) -> Checked {
    let client = context.client();
    let log = client.create_log(TOPIC).await;
    let topics = vec![Declaration { topic: TOPIC.into(), subject: None }];
    let register = RegisterEdge { edge: "wipes".into(), topics };
    while client.write(client.node(), register.clone()).await.is_err() {
        client.back_off().await;
    }
    let (dice, mut earlier, mut edge) =
        (&client.dice, Vec::<Edge>::new(), Edge { is_latest: true, ..Edge::default() });
    let (mut clock, mut latest) = (1_000_000, 0);
    while client.proceed().await {
        if dice.chance(12) && has_risen(&client).await {
            clock = dice.pick(&[latest + 1, latest + 1, latest + 1, clock, clock - 500]);
            earlier.push(std::mem::replace(&mut edge, Edge { is_latest: clock > latest, ..Edge::default() }));
        }
        for _ in 0..dice.roll(1..=4) {
            edge.life.made.push(client.draw_event().id);
            edge.times.push(clock);
            latest = latest.max(clock);
            clock += dice.pick(&[0, 0, 1, 7]);
        }
        send(&client, &mut edge).await;
        // Only times can place a late batch, so both lives must have had a right clock.
        if let Some(before) = earlier.last_mut()
            && [&*before, &edge].iter().all(|edge| edge.is_latest && edge.life.acked > 0)
            && dice.chance(30)
        {
            send(&client, before).await;
        }
    }
    context.settled().await;
    while edge.life.acked < edge.life.made.len() {
        send(&client, &mut edge).await;
    }
    let lives: Vec<_> = earlier.into_iter().chain([edge]).map(|edge| edge.life).collect();
    Ok(repeats::check_lives(&contents(&context, &log).await?, &lives)?
        + rules::check(&context, Rules::Edges).await?)
}

/// Opens a stream, and sends a few messages from the last ack, from a little before it, or from the start.
async fn send(client: &Client, edge: &mut Edge) {
    let (node, Edge { life, times, .. }) = (client.node(), edge);
    let Ok(Outcome::Chain(mut chain)) = client.write(node, OpenTopic { topic: TOPIC.into() }).await else {
        return client.back_off().await;
    };
    let start = life.acked.saturating_sub(client.dice.pick(&[0, 0, 0, 2, usize::MAX]));
    let end = life.made.len().min(start + 1 + client.dice.below(8));
    let records = (start..end).map(|offset| {
        let (id, timestamp) = (format!("{TOPIC}:{offset}"), Timestamp(times[offset]));
        Record::new(Mark::of(offset as u64), Event { id, timestamp, ..event(life.made[offset]) })
    });
    let mut records = Vec::from_iter(records).into_iter().peekable();
    while records.len() > 0 {
        let batch = chain.next_batch(&mut records, client.context.limits());
        if client.write(node, batch).await.is_err() {
            return client.back_off().await;
        }
        life.acked = life.acked.max(end - records.len());
    }
}
