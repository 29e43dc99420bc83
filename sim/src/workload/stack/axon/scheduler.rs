//! Both of Axon's schedulers: each call must leave exactly the timers that it says.

use quorlog_core::model::{Event, Timestamp};
use quorlog_core::read::Budget;
use quorlog_core::timers;
use quorlog_proto::axon::dcb::dcb_event_scheduler_client::DcbEventSchedulerClient;
use quorlog_proto::axon::event::event_scheduler_client::EventSchedulerClient;
use quorlog_proto::axon::{SerializedObject, dcb, event};
use tonic::Code;

use crate::workload::stack::retried::trial::{Answer, Trial, Tried, refused, refused_with, same, served};
use crate::workload::stack::words::axon_event;

/// No clock of a run gets this far.
const FAR_MS: i64 = 1 << 42;

pub async fn script(trial: &Trial) -> Tried {
    let (dice, is_older) = (&trial.dice, trial.dice.chance(50));
    let mut waiting = Vec::<(String, i64, Event)>::new();
    for step in 0..5 {
        let known = waiting.first().map(|(token, ..)| token.clone()).filter(|_| dice.chance(75));
        let old = known.is_some().then(|| waiting.remove(0));
        let token = known.unwrap_or_else(|| dice.pick(&["", "unknown"]).into());
        if step > 0 && dice.chance(25) {
            same("a cancel", cancel(trial, is_older, token).await?, Ok(true))?;
        } else {
            let (id, kind, version, payload) =
                (format!("e{step}"), "Due".into(), "3".into(), vec![step as u8]);
            let (instant, new) = (FAR_MS + step, Event { id, kind, version, payload, ..Event::default() });
            let (replaces, given) =
                ((step > 0).then_some(token), (step == 0 || dice.chance(50)).then_some(new));
            let found = schedule(trial, is_older, replaces, instant, given.as_ref(), "").await?;
            match given.or(old.map(|(.., event)| event)) {
                Some(event) => waiting.push((served(found)?, instant, event)),
                None => same(
                    "a reschedule of nothing",
                    found,
                    refused_with(Code::InvalidArgument, "AXONIQ-2610", ""),
                )?,
            }
        }
        let budget = Budget { events: 10, bytes: usize::MAX };
        let listed = trial.look(|view| timers::list(&view, &trial.log.target(), None, budget)).await?.timers;
        let found = listed.into_iter().map(|timer| {
            let event = Event { timestamp: Timestamp(0), envelope: None, ..timer.event.unwrap_or_default() };
            (timer.token.to_string(), timer.due.0, event)
        });
        same("the waiting timers", &Vec::from_iter(found), &waiting)?;
    }
    let found =
        schedule(trial, true, dice.chance(50).then(String::new), FAR_MS, Some(&Event::default()), "a")
            .await?;
    same("a scheduled event of an aggregate", found, refused(Code::InvalidArgument))
}

async fn schedule(
    trial: &Trial,
    is_older: bool,
    replaces: Option<String>,
    instant: i64,
    given: Option<&Event>,
    aggregate: &str,
) -> Tried<Answer<String>> {
    if !is_older {
        let (mut stub, event) = (DcbEventSchedulerClient::new(trial.link()), given.map(axon_event));
        let found = match replaces {
            Some(token) => {
                trial.one(stub.reschedule_event(dcb::RescheduleEventRequest { token, instant, event })).await
            }
            None => trial.one(stub.schedule_event(dcb::ScheduleEventRequest { instant, event })).await,
        };
        return Ok(found?.map(|found| found.token));
    }
    let event = given.cloned().map(|Event { id, kind, version, payload, .. }| event::Event {
        message_identifier: id,
        aggregate_identifier: aggregate.into(),
        payload: Some(SerializedObject { r#type: kind, revision: version, data: payload.into() }),
        ..<_>::default()
    });
    let mut stub = EventSchedulerClient::new(trial.link());
    let found = match replaces {
        Some(token) => {
            trial.one(stub.reschedule_event(event::RescheduleEventRequest { token, instant, event })).await
        }
        None => trial.one(stub.schedule_event(event::ScheduleEventRequest { instant, event })).await,
    };
    Ok(found?.map(|found| found.token))
}

async fn cancel(trial: &Trial, is_older: bool, token: String) -> Tried<Answer<bool>> {
    let found = if is_older {
        let request = event::CancelScheduledEventRequest { token };
        trial.one(EventSchedulerClient::new(trial.link()).cancel_scheduled_event(request)).await
    } else {
        let request = dcb::CancelScheduledEventRequest { token };
        trial.one(DcbEventSchedulerClient::new(trial.link()).cancel_scheduled_event(request)).await
    };
    Ok(found?.map(|ack| ack.success))
}
