//! An edge's session without its door. Batches race each other to the node, and a twin takes the session over.

use futures::future::{join, join_all};
use jepsen::history::{self, OpenSession, Opened, Refusal};
use quorlog_core::edges::{Declaration, RegisterEdge};
use quorlog_core::failure::Reason;
use quorlog_core::ingest::{Chain, Mark, OpenTopic, Record};
use quorlog_core::model::Event;
use quorlog_core::{Command, Outcome};

use super::backlog::{self, Backlog, Entry, Sent};
use super::rules::{self, Rules};
use super::{Checked, Client, Context, NodeIndex, Workload, events};

pub(super) const WORKLOAD: Workload = Workload {
    name: "ingest",
    rare_paths: &["record_repeated", "record_rejected"],
    run: |context| Box::pin(run(context)),
};

const TOPIC: &str = "/ingest/records";

async fn run(context: Context) -> Checked {
    let client = context.client();
    let log = client.create_log(TOPIC).await;
    let topics = vec![Declaration { topic: TOPIC.into(), subject: None }];
    let register = RegisterEdge { edge: "ingest".into(), topics };
    while client.write(client.node(), register.clone()).await.is_err() {
        client.back_off().await;
    }
    let backlog = Backlog::new(&log, "s", 0);
    join(write(context.client(), &backlog, 100), write(context.client(), &backlog, 10)).await;
    context.settled().await;
    while !backlog.is_acked() {
        stream(&client, &backlog).await;
    }
    Ok(backlog::check(&context, &log, &[backlog]).await? + rules::check(&context, Rules::Ingest).await?)
}

/// Opens a stream at `percent` of its chances.
async fn write(client: Client, backlog: &Backlog, percent: u64) {
    while client.proceed().await {
        if client.dice.chance(percent) {
            stream(&client, backlog).await;
        }
    }
}

async fn open(client: &Client, node: NodeIndex, backlog: &Backlog) -> Option<Chain> {
    let mut opened = None;
    let attempt = async {
        let command = OpenTopic { topic: TOPIC.into() };
        let Outcome::Chain(chain) = client.write(node, command).await? else {
            unreachable!("an open's outcome")
        };
        let last_seq_no = backlog.acknowledge(chain.found().map(|mark| mark.number));
        Ok(Opened { epoch: opened.insert(chain).epoch(), last_seq_no })
    };
    client.record(&backlog.log, OpenSession { name: backlog.name.clone() }, attempt).await.ok()?;
    opened
}

/// Sends several batches at a time, until one fails.
async fn stream(client: &Client, backlog: &Backlog) {
    let node = client.node();
    let Some(mut chain) = open(client, node, backlog).await else { return };
    let mut cursor = backlog.start();
    loop {
        let goes_on = client.proceed().await;
        if goes_on {
            backlog.produce(client);
        }
        let mut window = Vec::new();
        while let Some(entries) = backlog.cut(client, &mut cursor) {
            let mut records = entries.iter().map(|entry| record(backlog, entry)).peekable();
            while records.len() > 0 {
                let start = entries.len() - records.len();
                let batch = chain.next_batch(&mut records, client.context.limits());
                let sent = backlog.invoke(
                    client,
                    Some(chain.epoch()),
                    &entries[start..entries.len() - records.len()],
                );
                window.push(store(client, node, backlog, sent, batch));
            }
        }
        if join_all(window).await.contains(&false) || !goes_on {
            return;
        }
    }
}

fn record(backlog: &Backlog, entry: &Entry) -> Record {
    let Entry { number, payload, metadata, .. } = entry.clone();
    Record::new(
        Mark::of(number),
        Event { id: format!("{}:{number}", backlog.name), payload, metadata, ..Event::default() },
    )
}

/// Says whether the batch was stored.
async fn store(
    client: &Client,
    node: NodeIndex,
    backlog: &Backlog,
    sent: Sent,
    command: impl Into<Command>,
) -> bool {
    let result = client.write(node, command).await;
    match (&result, sent.operation) {
        (Ok(_), _) => backlog.complete(client, &sent, sent.last),
        // A batch's step is not in the history, so there this says only that nothing was stored.
        (Err(failure), Some(operation)) if failure.reason() == Some(Reason::OutOfOrder) => {
            client.complete(operation, history::Outcome::Refused(Refusal::Unavailable));
        }
        (Err(failure), Some(operation)) => client.complete(operation, events::outcome(failure)),
        (Err(_), None) => {}
    }
    result.is_ok()
}
