//! A log under a policy of age, size or both: no event goes early, and none stays for good.

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures::future::{join, join_all};
use jepsen::history::{Append, Retain, Retained};
use quorlog_core::failure::Failure;
use quorlog_core::logs::{REVIEW_PAUSE_MS, Retention, SetRetention};
use quorlog_core::model::{Position, Timestamp};
use quorlog_core::read::{Span, View};

use super::{Checked, Client, Context, Log, Route, Workload, broken};

pub(super) const WORKLOAD: Workload = Workload {
    name: "retention",
    rare_paths: &["retention_trim", "merge_for_space"],
    run: |context| Box::pin(run(context.relaying(Route::RustClient))),
};

/// How far machines' clocks can be from the run's own.
const CLOCK_SLACK_MS: u64 = 50;

/// Clocks that were further ahead have set alarms for after the end of the run.
const LONGEST_LEAD_MS: u64 = 5000;

/// The log in one view.
#[derive(Clone, Copy, Debug)]
struct Sighting {
    span: Span,
    /// What right clocks show.
    wall: Timestamp,
    /// Log time has never been past this.
    latest_time: Timestamp,
}

/// All that has been seen of the log.
#[derive(Default)]
struct Record {
    /// Each event's commit time and size.
    events: BTreeMap<u64, (Timestamp, u64)>,
    sightings: Vec<Sighting>,
}

async fn run(context: Context) -> Checked {
    crate::lockstep::logs(&context.dice)?;
    let (client, dice) = (context.client(), &context.dice);
    let log = client.create_log("retention").await;
    let bounds = dice.roll(..3);
    let policy = Retention {
        max_age_ms: (bounds != 0).then(|| dice.roll(1..=context.beats(8))),
        max_bytes: (bounds != 1).then(|| dice.roll(1..=4000)),
    };
    loop {
        let set = SetRetention { log: log.target(), retention: policy };
        let attempt = async { client.write(client.node(), set).await.map(|_| Retained {}) };
        if client.record(&log, Retain {}, attempt).await.is_ok() {
            break;
        }
        client.back_off().await;
    }

    let record = RefCell::new(Record::default());
    let writers = join_all((0..2).map(|_| write(context.client(), &log)));
    join(writers, watch(client, &log, &record)).await;
    context.settled().await;
    let lead_ms = context.clock_lead_ms();
    let rests = lead_ms <= LONGEST_LEAD_MS;
    // A log that has been at rest, and may be empty, must go on keeping its policy.
    for is_again in [false].into_iter().chain((rests && dice.chance(50)).then_some(true)) {
        if is_again {
            let client = context.client();
            let append = Append { events: client.draw_events(), ..Append::default() };
            drop(client.append(client.node(), &log, append).await);
        }
        if rests {
            let age_ms = policy.max_age_ms.filter(|_| is_again).unwrap_or(0);
            context.sleep_ms(lead_ms + age_ms + 2 * REVIEW_PAUSE_MS + context.beats(8)).await;
        }
        for node in context.members() {
            let sighting =
                context.inspect(node, |view| record.borrow_mut().note(&context, &log, &view)).await;
            let sighting = sighting.expect("looking refuses nothing");
            if rests {
                record.borrow().check_at_rest(policy, sighting, context.beats(8))?;
            }
        }
    }
    context.drain(&log).await;
    record.into_inner().check_trims(policy)
}

async fn write(client: Client, log: &Log) {
    while client.proceed().await {
        if client.dice.chance(2) {
            client.declare(client.node(), log).await;
        }
        client.append_or_read(log).await;
    }
}

async fn watch(client: Client, log: &Log, record: &RefCell<Record>) {
    while client.proceed().await {
        if let Ok(view) = client.read(client.node()).await {
            drop(record.borrow_mut().note(&client.context, log, &view));
        }
    }
}

impl Record {
    fn note(&mut self, context: &Context, log: &Log, view: &View) -> Result<Sighting, Failure> {
        let id = log.uid.log;
        let span = view.span(id).expect("the log is never destroyed");
        let unseen = self.events.last_key_value().map_or(0, |(last, _)| last + 1).max(span.tail.0);
        for position in (unseen..span.head.0).map(Position) {
            let committed = view.event(id, position)?.expect("it is within the span").committed;
            let bytes = view.bytes_from(id, position)? - view.bytes_from(id, position.next())?;
            self.events.insert(position.0, (committed, bytes));
        }
        let latest_time = context.wall().after_ms(context.clock_lead_ms() + CLOCK_SLACK_MS);
        let sighting = Sighting { span, wall: context.wall(), latest_time };
        self.sightings.push(sighting);
        Ok(sighting)
    }

    /// The newest event that has gone was too old, or did not fit.
    fn check_trims(&self, policy: Retention) -> Checked {
        let mut checked = 0;
        for sighting @ Sighting { span, latest_time, .. } in &self.sightings {
            let gone = span.tail.0.checked_sub(1).and_then(|position| self.events.get(&position));
            let Some(&(committed, bytes)) = gone else { continue };
            let too_old = policy.max_age_ms.is_some_and(|age_ms| committed.after_ms(age_ms) <= *latest_time);
            let too_large = policy.max_bytes.is_some_and(|most| span.bytes + bytes > most);
            if !(too_old || too_large && span.tail < span.head) {
                let event = format!("an event of {bytes} bytes, committed at {committed:?}");
                return broken("retention", format!("{event}, is gone under {policy:?} in {sighting:?}"));
            }
            checked += 1;
        }
        Ok(checked)
    }

    /// Some time after the last append, the log is within its policy.
    fn check_at_rest(&self, policy: Retention, sighting: Sighting, slack_ms: u64) -> Checked {
        let Sighting { span, wall, .. } = sighting;
        let Some(&(oldest, _)) = self.events.get(&span.tail.0) else { return Ok(0) };
        let overdue = |age_ms: u64| oldest.after_ms(age_ms + REVIEW_PAUSE_MS + slack_ms) < wall;
        let too_large = |most: u64| span.bytes > most && span.tail.next() < span.head;
        if policy.max_age_ms.is_some_and(overdue) || policy.max_bytes.is_some_and(too_large) {
            return broken("retention", format!("{sighting:?} still exceeds {policy:?}"));
        }
        Ok(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AGE: Retention = Retention { max_age_ms: Some(100), max_bytes: None };
    const SIZE: Retention = Retention { max_age_ms: None, max_bytes: Some(20) };

    /// Three events of ten bytes, committed at time 0, seen at `now` from `tail` on.
    fn seen(tail: u64, now: i64) -> Record {
        let span = Span { tail: Position(tail), head: Position(3), bytes: 10 * (3 - tail) };
        Record {
            events: (0..3).map(|position| (position, (Timestamp(0), 10))).collect(),
            sightings: vec![Sighting { span, wall: Timestamp(now), latest_time: Timestamp(now) }],
        }
    }

    #[test]
    fn an_event_that_goes_early_is_caught() {
        assert!(seen(1, 100).check_trims(AGE).is_ok() && seen(1, 99).check_trims(AGE).is_err());
        assert!(seen(1, 0).check_trims(SIZE).is_ok() && seen(2, 0).check_trims(SIZE).is_err());
        assert!(seen(3, 0).check_trims(Retention { max_bytes: Some(1), ..SIZE }).is_err());
    }

    #[test]
    fn an_event_that_stays_is_caught() {
        let rests = |record: Record, policy| record.check_at_rest(policy, record.sightings[0], 0).is_ok();
        assert!(rests(seen(3, 9000), AGE) && !rests(seen(2, 9000), AGE));
        assert!(rests(seen(1, 0), SIZE) && !rests(seen(0, 0), SIZE));
    }
}
