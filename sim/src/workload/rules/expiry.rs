//! What is forgotten after the idle time, and what outlasts it. Nothing may go early, and what must go is awaited.

use quorlog_core::append::Append;
use quorlog_core::edges::{Declaration, RegisterEdge};
use quorlog_core::failure::Reason;
use quorlog_core::ingest::{Chain, Mark, OpenAgent, OpenTopic, Record, StoreRecords};
use quorlog_core::logs::{LogRef, TrimLog};
use quorlog_core::model::{Event, Position, Timestamp};
use quorlog_core::read::{self, View};
use quorlog_core::sessions::{self, OpenSession, SeriesStep, SessionStep};
use quorlog_core::timers::{self, CancelTimer, CreateTimer, NewTimer, Offsets, PlannedTimer};
use quorlog_core::{Guarded, Outcome};

use super::trial::{DAY_MS, Halt, Step, Trial, answer, events_from, same};
use crate::clock::START_MS;

pub(super) async fn run(trial: &Trial) -> Step {
    // An alarm that a wrong clock has set may not ring within the run.
    if trial.has_wrong_clocks() || !trial.is_calm {
        return Ok(());
    }
    let (context, topic) = (&trial.client.context, format!("/{}/topic", trial.name));
    let topics = vec![Declaration { topic: topic.clone(), subject: None }];
    trial.must(RegisterEdge { edge: trial.name.clone(), topics }).await?;
    let edge = trial.must(OpenTopic { topic: topic.clone() }).await?;
    let log = &LogRef::existing(&topic);
    let open = |name: &str, lasting| OpenSession { log: log.clone(), name: name.into(), lasting };
    let open_agent = OpenAgent { log: log.clone(), session: Some("agent".into()) };
    let timer = |name: &str, id: Option<&str>| {
        let new = NewTimer::at(Timestamp(START_MS + DAY_MS), Event::default()).named(name);
        let planned = PlannedTimer::new(new, |_| Ok(Offsets::default())).expect("it has no cron expression");
        CreateTimer::new(log.clone(), planned, id.map(String::from))
    };
    trial.burst(vec![timer("taken", None), timer("ended", Some("id"))]).await?;
    let mut agent = trial.must(open_agent.clone()).await?;
    let names = ["trimmed", "kept", "plain", "empty"];
    let opened = trial.burst(names.map(|name| open(name, name != "plain")).into()).await?;
    let append = |number: usize| {
        let epoch = opened[number].map_or(0, |opened| opened.epoch);
        let step = SessionStep { name: names[number].into(), epoch, seq_no: 1, chained: false };
        Append { session: Some(step), ..Append::new(log.clone(), vec![Event::default()]) }
    };
    let keyed = |kind: &str| Append {
        key: Some("key".into()),
        ..Append::new(log.clone(), vec![Event { kind: kind.into(), ..Event::default() }])
    };

    // Their idle time counts from this use, and not from their start. The trim takes all events before those of `kept`.
    context.sleep_ms(context.beats(1)).await;
    let start = trial.view().await?;
    let earliest = read::log_time(&start)?.after_ms(context.limits().session_idle_ms);
    let in_series = Append {
        series: Some(SeriesStep { since: start.applied().index, id: trial.dice.roll(..), seq_no: 1 }),
        ..Append::new(LogRef::or_create(&trial.name), vec![Event::default()])
    };
    drop(start);
    let (mut uses, agent_stays) =
        ([0, 1, 2].map(|number| Guarded::from(append(number))).to_vec(), trial.dice.chance(50));
    uses.insert(if agent_stays { 3 } else { 0 }, record(trial, &mut agent).into());
    let cancel = CancelTimer { log: log.clone(), token: "ended".into() };
    uses.extend([
        in_series.clone().into(),
        keyed("first").into(),
        cancel.into(),
        timer("taken", None).into(),
    ]);
    let used = trial.send_all(uses).await?.into_iter().collect::<Result<Vec<_>, _>>();
    let Some(Outcome::TimerCreated(successor)) = used.ok().and_then(|mut outcomes| outcomes.pop()) else {
        return Err(Halt::Doubt);
    };
    trial.must(TrimLog { log: log.clone(), below: Position(if agent_stays { 1 } else { 2 }) }).await?;
    // Alarms ring in order, so once `last` has gone, all the others have been looked at.
    trial.burst(vec![open("kept", false), open("last", false)]).await?;

    let has =
        |view: &View, name: &str| Ok::<_, Halt>(answer(sessions::lookup(view, log, &name.into()))?.is_ok());
    let is_early = |time| trial.has_steady_time() && time < earliest;
    let mut has_key = true;
    let view = loop {
        if has_key && let Ok(appended) = trial.write(keyed("second")).await? {
            same("whether the key went early", is_early(appended.committed), false)?;
            has_key = false;
        }
        let retried = trial.write(in_series.clone()).await?.map(|appended| appended.first.0);
        if retried != Err(Reason::SessionExpired) {
            same("the answer to a retry in a series", retried, Ok(0))?;
        }
        let view = trial.view().await?;
        let mut left = vec![retried.is_ok(), answer(timers::get(&view, log, "ended"))?.is_ok()];
        for name in ["trimmed", "plain"].into_iter().chain((!agent_stays).then_some("agent")) {
            left.push(has(&view, name)?);
        }
        if is_early(read::log_time(&view)?) {
            same("what is left within the idle time", &left, &vec![true; left.len()])?;
        }
        if !(has_key || left.contains(&true) || has(&view, "empty")? || has(&view, "last")?) {
            break view;
        }
        context.sleep_ms(context.beats(1) / 2).await;
    };
    for name in ["kept", edge.session()].into_iter().chain(agent_stays.then_some("agent")) {
        same(("whether it lasts", name), has(&view, name)?, true)?;
    }
    same("the timer that has taken a name", timers::get(&view, log, "taken")?.token, successor.token)?;
    trial.must(timer("other", Some("id"))).await?;
    same("a session that has expired", trial.must(open("plain", false)).await?.last_seq_no, 0)?;
    same("an append of its old holder", trial.write(append(2)).await?, Err(Reason::SessionExpired))?;

    let (head, mut agent) =
        (events_from(&view, &topic, 0)?.last().map(|it| it.position), trial.must(open_agent).await?);
    same("the agent's mark", agent.found(), agent_stays.then_some(Mark::of(0)))?;
    trial.write(record(trial, &mut agent)).await?.map_err(|_| Halt::Doubt)?;
    let stored = events_from(&trial.view().await?, &topic, head.map_or(0, |last| last.0 + 1))?;
    let ids = Vec::from_iter(stored.iter().map(|stored| stored.event.id.as_str()));
    same("what the agent has stored again", ids, Vec::from_iter((!agent_stays).then_some("agent:0")))
}

fn record(trial: &Trial, chain: &mut Chain) -> StoreRecords {
    let record = Record::new(Mark::of(0), Event { id: "agent:0".into(), ..Event::default() });
    chain.next_batch(&mut [record].into_iter().peekable(), trial.client.context.limits())
}
