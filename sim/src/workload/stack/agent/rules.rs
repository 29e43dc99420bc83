//! One agent's streams, record by record: every field of an event, each ack, and each way to be refused.

use std::collections::BTreeMap;

use quorlog_core::logs::{ArchiveLog, DestroyLog};
use quorlog_core::model::{Envelope, Event, Timestamp};
use quorlog_core::tokens::Right;
use quorlog_proto::agent::request::{
    DataBatch, Initialize, MessageMetaItem, Request as Said, SessionMetaItem,
};
use quorlog_proto::agent::response::{Ack, Initialized, Response as Told};
use quorlog_proto::agent::unified_agent_service_client::UnifiedAgentServiceClient;
use quorlog_proto::agent::{Request, Response};
use tonic::Code;

use crate::Dice;
use crate::machine::ROOT_TOKEN;
use crate::workload::stack::retried::trial::{Answer, Duplex, Trial, Tried, refused, same, served, spoiled};

type Session<'a> = Duplex<'a, Request, Response>;
type Pairs<'a> = &'a [(&'a str, &'a str)];

const META: Pairs = &[("host", "h1"), ("_reusable", "true"), ("level", "info")];
const FAREWELL: u64 = u64::MAX;

fn said(request: Said) -> Request {
    Request { request: Some(request) }
}

fn told(response: Told) -> Answer<Response> {
    Ok(Response { response: Some(response) })
}

fn initialize(log: &str, session: &str, meta: Pairs, secret: &str) -> Request {
    let meta = meta.iter().copied().chain([("log", log)]);
    let meta = meta.map(|(name, value)| SessionMetaItem { name: name.into(), value: value.into() }).collect();
    said(Said::Initialize(Initialize { session_id: session.into(), meta, shared_secret_key: secret.into() }))
}

async fn open(trial: &Trial, first: Request) -> Tried<Session<'_>> {
    trial.open([first], async |said| UnifiedAgentServiceClient::new(trial.link()).session(said).await).await
}

/// What has been sent, and what must be stored.
#[derive(Default)]
struct Agent {
    session: String,
    /// What the ids of the present life end in.
    life: &'static str,
    last: u64,
    time_us: u64,
    events: Vec<Event>,
}

pub async fn script(trial: &Trial) -> Tried {
    let dice = &trial.dice;
    let mut agent = Agent { last: dice.pick(&[0, 40]), ..Agent::default() };
    for round in 0..2 {
        let mut stream = open(trial, initialize(&trial.name, &agent.session, META, ROOT_TOKEN)).await?;
        let first = stream.next().await?;
        if let (0, Some(Told::Initialized(given))) = (round, &first.response) {
            agent.session.clone_from(&given.session_id);
        }
        let expected = Initialized { session_id: agent.session.clone(), last_seq_no: agent.last * round };
        same(
            "Initialize",
            (agent.session.is_empty(), Ok(first)),
            (false, told(Told::Initialized(expected))),
        )?;
        if round == 1 && agent.last >= 3 && dice.chance(40) {
            (agent.last, agent.life, agent.time_us) = (0, "@2", agent.time_us + 1000);
        }
        let (mut sent, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..dice.roll(2..5) {
            let is_repeat = !sent.is_empty() && dice.chance(25);
            let batch = if is_repeat { dice.pick(&sent) } else { agent.draw_batch(dice) };
            stream.send(said(Said::DataBatch(batch.clone())));
            sent.push(batch);
            expected.push(told(Told::Ack(Ack { seq_no: agent.last })));
            if dice.chance(25) {
                let bare = dice.pick(&[Vec::new(), vec![FAREWELL]]);
                stream.send(said(Said::DataBatch(batch_of(bare, 0))));
            }
        }
        if dice.chance(80) {
            let (request, code) = draw_fault(trial, agent.last);
            stream.send(request);
            stream.send(said(Said::DataBatch(batch_of(vec![agent.last + 9], agent.time_us))));
            expected.push(refused(code));
        }
        let found = stream.finish().await?;
        if round == 0
            && found == [refused(Code::Aborted)]
            && trial.client.context.world.plan.sessions_expire()
        {
            return Err(spoiled("the session has expired before its first record"));
        }
        same(sent, found, expected)?;
    }
    let stored = trial.events(&trial.log).await?.into_iter().map(|stored| stored.event);
    same("the log", &Vec::from_iter(stored), &agent.events)?;
    check_handshakes(trial).await?;
    check_ending(trial, &agent).await
}

fn batch_of(seq_no: Vec<u64>, time_us: u64) -> DataBatch {
    DataBatch {
        timestamp: vec![time_us; seq_no.len()],
        payload: vec!["x".into(); seq_no.len()],
        seq_no,
        meta: Vec::new(),
    }
}

impl Agent {
    /// Its skips come in any order, and a key's values may be spread over two columns.
    fn draw_batch(&mut self, dice: &Dice) -> DataBatch {
        let (mut batch, count) = (DataBatch::default(), dice.roll(1..5) as u32);
        let mut columns = ["level", "zone", "zone"]
            .map(|key| (MessageMetaItem { key: key.into(), ..<_>::default() }, Vec::new()));
        let farewell = dice.chance(25).then(|| dice.roll(..=u64::from(count)) as u32);
        for index in 0..count + u32::from(farewell.is_some()) {
            let mut metadata =
                BTreeMap::from([("host".into(), "h1".into()), ("level".into(), "info".into())]);
            let zone = dice.below(3);
            for ((column, skips), has_value) in
                columns.iter_mut().zip([dice.chance(50), zone == 1, zone == 2])
            {
                if has_value {
                    column.value.push(dice.roll(..100).to_string());
                    metadata.extend(column.value.last().map(|value| (column.key.clone(), value.clone())));
                } else if let Some((_, length)) = skips
                    .last_mut()
                    .filter(|(start, length): &&mut (u32, u32)| start + length == index && dice.chance(70))
                {
                    *length += 1;
                } else {
                    skips.push((index, 1));
                }
            }
            self.time_us += dice.pick(&[1, 999, 1500]);
            let payload = vec![index as u8; dice.below(3)];
            batch.timestamp.push(self.time_us);
            batch.payload.push(payload.clone().into());
            if farewell == Some(index) {
                batch.seq_no.push(FAREWELL);
                continue;
            }
            self.last += dice.pick(&[1, 1, 3]);
            batch.seq_no.push(self.last);
            let bytes = format!(r#"{{"timestamp_us":{}}}"#, self.time_us).into();
            self.events.push(Event {
                id: format!("{}:{}{}", self.session, self.last, self.life),
                timestamp: Timestamp((self.time_us / 1000).cast_signed()),
                metadata,
                payload,
                envelope: Some(Envelope { door: "agent".into(), bytes }),
                ..Event::default()
            });
        }
        for (mut column, skips) in columns {
            (column.skip_start, column.skip_length) = dice.shuffled(skips).into_iter().unzip();
            batch.meta.push(column);
        }
        batch
    }
}

/// A request that ends its stream, and how.
fn draw_fault(trial: &Trial, last: u64) -> (Request, Code) {
    let mut batch = batch_of(vec![last + 1, last + 2, last + 3], 1 << 40);
    let column = |values: usize, skip_start: &[u32], skip_length: &[u32]| MessageMetaItem {
        key: "k".into(),
        value: vec!["v".into(); values],
        skip_start: skip_start.into(),
        skip_length: skip_length.into(),
    };
    match trial.dice.roll(..11) {
        0 => return (initialize(&trial.name, "again", &[], ROOT_TOKEN), Code::FailedPrecondition),
        1 => return (Request::default(), Code::InvalidArgument),
        2 => batch.timestamp.truncate(2),
        3 => batch.payload.push("x".into()),
        4 => batch.seq_no[2] = last + 2,
        5 => batch.seq_no = vec![last + 2, FAREWELL, last + 1],
        6 => batch.meta = vec![column(1, &[0], &[])],
        7 => batch.meta = vec![column(1, &[2], &[2])],
        8 => batch.meta = vec![column(1, &[1, 0], &[1, 2])],
        9 => batch.meta = vec![column(3, &[1], &[1])],
        _ => {
            batch.meta = vec![
                column(2, &[], &[]),
                MessageMetaItem { key: "l".into(), ..column(3, &[], &[]) },
                column(1, &[0], &[1]),
            ]
        }
    }
    (said(Said::DataBatch(batch)), Code::InvalidArgument)
}

async fn check_handshakes(trial: &Trial) -> Tried {
    let (dice, limits, new_log) = (&trial.dice, trial.client.context.limits(), format!("{}-new", trial.name));
    let mut stub = UnifiedAgentServiceClient::new(trial.link());
    let response = served(trial.hear(stub.session(futures::stream::empty())).await?)?;
    let size = response
        .metadata()
        .get("ua-max-receive-message-size")
        .and_then(|size| size.to_str().ok()?.parse().ok());
    same("the headers", size, Some(limits.append_bytes))?;

    let bare_bytes =
        Event { metadata: [("k".into(), String::new())].into(), ..Event::default() }.size_bytes();
    let past = dice.below(2);
    let filler = "v".repeat(limits.event_bytes / 2 - bare_bytes + past);
    let accepted = told(Told::Initialized(Initialized { session_id: "s".into(), last_seq_no: 0 }));
    let mut cases = vec![
        (said(Said::DataBatch(DataBatch::default())), refused(Code::FailedPrecondition)),
        (
            initialize(&new_log, "s", &[("k", &filler)], ROOT_TOKEN),
            if past == 0 { accepted } else { refused(Code::ResourceExhausted) },
        ),
    ];
    if let Some(reader) = trial.token(Right::Read).await? {
        cases.push((initialize(&trial.name, "s", &[], &reader), refused(Code::PermissionDenied)));
        cases.push((
            initialize(&trial.name, "s", &[], dice.pick(&["", "a-token-that-nobody-made"])),
            refused(Code::Unauthenticated),
        ));
    }
    for (number, (first, expected)) in cases.into_iter().enumerate() {
        same(("a handshake", number), open(trial, first).await?.finish().await?, vec![expected])?;
    }
    Ok(())
}

/// An idle stream ends when it is taken over or its log is destroyed. In an archived log, its next batch ends it.
async fn check_ending(trial: &Trial, agent: &Agent) -> Tried {
    let (first, log) = (initialize(&trial.name, &agent.session, &[], ROOT_TOKEN), trial.log.target());
    let mut stream = open(trial, first.clone()).await?;
    stream.next().await?;
    let code = match trial.dice.roll(..3) {
        0 => open(trial, first).await?.next().await.map(|_| Code::Aborted)?,
        1 => trial.write(DestroyLog { log }).await.map(|()| Code::NotFound)?,
        _ => {
            trial.write(ArchiveLog { log }).await?;
            stream.send(said(Said::DataBatch(batch_of(vec![agent.last + 1], agent.time_us))));
            Code::FailedPrecondition
        }
    };
    same("an idle stream", stream.answer().await?, refused(code))
}
