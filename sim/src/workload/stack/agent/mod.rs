//! Unified Agent clients. They pipeline batches, half-close before the last acks, and after any failure
//! reconnect to another node and cut what is left anew. A twin opens the same session now and then.

mod rules;

use std::collections::{BTreeSet, VecDeque};

use futures::channel::mpsc::unbounded;
use futures::future::try_join;

use quorlog_proto::agent::Request;
use quorlog_proto::agent::request::{
    DataBatch, Initialize, MessageMetaItem, Request as Said, SessionMetaItem,
};
use quorlog_proto::agent::response::Response as Told;
use quorlog_proto::agent::unified_agent_service_client::UnifiedAgentServiceClient;

use super::retried::trial::attempt;
use super::retried::{Setback, answer, survive};
use crate::machine::ROOT_TOKEN;
use crate::workload::backlog::{self, Backlog, Entry, Sent};
use crate::workload::{Checked, Client, Context, Workload, broken};

pub(super) const WORKLOAD: Workload = Workload {
    name: "agent",
    rare_paths: &["record_repeated", "record_rejected", "ingest_stream_aborted"],
    run: |context| Box::pin(run(context)),
};

async fn run(context: Context) -> Checked {
    let client = context.client();
    let log = client.create_log("agent").await;
    let mut backlogs = Vec::new();
    let expires = context.world.plan.sessions_expire();
    if expires && context.starts_in_old_format() {
        // At version 1 an idle session expires, and would store its records again. So each is used for one stream.
        while client.proceed().await {
            let backlog = Backlog::new(&log, &format!("brief {}", backlogs.len()), 1);
            survive(&client, stream(&client, &backlog).await).await?;
            backlogs.push(backlog);
        }
        context.settled().await;
    } else {
        let backlog = Backlog::new(&log, "steady", context.dice.pick(&[1, 1 << 60]));
        try_join(write(context.client(), &backlog, 100), write(context.client(), &backlog, 10)).await?;
        context.settled().await;
        if expires {
            // A session outlasts any silence while the log keeps its records.
            context.sleep_ms(4 * context.limits().session_idle_ms).await;
            survive(&client, stream(&client, &backlog).await).await?;
        }
        while !backlog.is_acked() {
            survive(&client, stream(&client, &backlog).await).await?;
        }
        backlogs.push(backlog);
    }
    let checked = backlog::check(&context, &log, &backlogs).await?;
    Ok(checked + attempt(&context, "agent", 100, rules::script).await?)
}

/// Opens a stream at `percent` of its chances.
async fn write(client: Client, backlog: &Backlog, percent: u64) -> Checked {
    while client.proceed().await {
        if client.dice.chance(percent) {
            survive(&client, stream(&client, backlog).await).await?;
        }
    }
    Ok(0)
}

async fn stream(client: &Client, backlog: &Backlog) -> Result<(), Setback> {
    let (requests, receiver) = unbounded();
    let send = |said| drop(requests.unbounded_send(Request { request: Some(said) }));
    // The log has the name that a session gets if it gives none.
    let log = SessionMetaItem { name: "log".into(), value: backlog.log.name.clone() };
    let meta = Vec::from_iter(client.dice.chance(50).then_some(log));
    send(Said::Initialize(Initialize {
        session_id: backlog.name.clone(),
        meta,
        shared_secret_key: ROOT_TOKEN.into(),
    }));
    let mut stub = UnifiedAgentServiceClient::new(client.link(client.any_node(), ""));
    let mut responses = answer(client, stub.session(receiver)).await?.into_inner();
    let mut next =
        async || Ok::<_, Setback>(answer(client, responses.message()).await?.and_then(|told| told.response));

    let Some(Told::Initialized(initialized)) = next().await? else {
        return Ok(broken("ingest", "a stream did not begin with Initialized")?);
    };
    backlog.acknowledge(Some(initialized.last_seq_no).filter(|&last| last > 0));
    let (mut cursor, mut in_flight) = (backlog.start(), VecDeque::<Sent>::new());
    loop {
        let goes_on = client.proceed().await;
        if goes_on {
            backlog.produce(client);
        }
        while let Some(entries) = backlog.cut(client, &mut cursor) {
            in_flight.push_back(backlog.invoke(client, None, &entries));
            send(Said::DataBatch(data_batch(&entries)));
        }
        let closes = !goes_on || client.dice.chance(10);
        if closes {
            requests.close_channel();
        }
        let left_in_flight = client.dice.below(4);
        while closes || in_flight.len() > left_in_flight {
            match next().await? {
                Some(Told::Ack(ack)) => {
                    while let Some(sent) = in_flight.pop_front_if(|sent| sent.last <= ack.seq_no) {
                        backlog.complete(client, &sent, ack.seq_no);
                    }
                }
                None if closes && in_flight.is_empty() => return Ok(()),
                other => return Ok(broken("ingest", format!("a stream gave {other:?} in place of an ack"))?),
            }
        }
        // The client dies, with whatever is in flight.
        if client.dice.chance(5) {
            return Ok(());
        }
    }
}

fn data_batch(entries: &[Entry]) -> DataBatch {
    let keys: BTreeSet<_> = entries.iter().flat_map(|entry| entry.metadata.keys()).collect();
    let column = |key: &String| {
        let (mut column, mut filled) =
            (MessageMetaItem { key: key.clone(), ..MessageMetaItem::default() }, 0);
        for (index, entry) in (0..).zip(entries) {
            let Some(value) = entry.metadata.get(key) else { continue };
            if filled < index {
                column.skip_start.push(filled);
                column.skip_length.push(index - filled);
            }
            column.value.push(value.clone());
            filled = index + 1;
        }
        column
    };
    DataBatch {
        seq_no: entries.iter().map(|entry| entry.number).collect(),
        timestamp: vec![0; entries.len()],
        payload: entries.iter().map(|entry| entry.payload.clone().into()).collect(),
        meta: keys.into_iter().map(column).collect(),
    }
}
