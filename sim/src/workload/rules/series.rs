//! Series: steps that go on, skip numbers, come again with the same or other events, and come late.

use quorlog_core::append::Append;
use quorlog_core::failure::Reason;
use quorlog_core::logs::LogRef;
use quorlog_core::model::{Condition, Event, Position, Query};
use quorlog_core::sessions::SeriesStep;

use super::trial::{Answer, Step, Trial, UNKNOWN, events_from, same};

struct Model<'a> {
    trial: &'a Trial,
    /// The name and the events of each log.
    logs: [(String, Vec<Event>); 2],
    series: [Series; 2],
}

struct Series {
    step: SeriesStep,
    /// The append of that step, and its first position.
    latest: Option<(Append, Answer<u64>)>,
}

pub(super) async fn run(trial: &Trial) -> Step {
    let since = trial.view().await?.applied().index;
    let series = [(); 2]
        .map(|()| Series { step: SeriesStep { since, id: trial.dice.roll(..), seq_no: 0 }, latest: None });
    let logs = [0, 1].map(|log| (format!("{}{log}", trial.name), Vec::new()));
    let mut model = Model { trial, logs, series };
    while trial.goes_on(8).await {
        for _ in 0..trial.dice.pick(&[1, 3]) {
            let (append, expected) = model.step();
            same("the answer", trial.write(append).await?.map(|appended| appended.first.0), expected)?;
        }
        let view = trial.view().await?;
        for (name, events) in &model.logs {
            same(name, &Vec::from_iter(events_from(&view, name, 0)?.into_iter().map(|it| it.event)), events)?;
        }
    }
    Ok(())
}

impl Model<'_> {
    /// Draws an append, and applies it.
    fn step(&mut self) -> (Append, Answer<u64>) {
        let dice = &self.trial.dice;
        let Series { step, latest } = &mut self.series[dice.roll(..2u64) as usize];
        let (name, events) = &mut self.logs[dice.roll(..2u64) as usize];
        let (event, head) =
            (Event { id: dice.roll(..).to_string(), ..Event::default() }, events.len() as u64);
        let since = head.saturating_sub(dice.pick(&[0, 0, 1]));
        let new = |seq_no| Append {
            series: Some(SeriesStep { seq_no, ..*step }),
            condition: Some(Condition { query: Query::all(), since: Some(Position(since)) }),
            ..Append::new(LogRef::or_create(&*name), vec![event.clone()])
        };
        match (&latest, dice.roll(..6)) {
            (Some(retry), 0 | 1) => retry.clone(),
            (Some(_), 2) => (new(step.seq_no), Err(Reason::FailedPrecondition)),
            (Some(_), 3) => (new(step.seq_no - 1), Err(UNKNOWN)),
            _ => {
                let append = new(step.seq_no + dice.pick(&[1, 1, 5]));
                *step = append.series.expect("it has a step");
                let answer = if since < head {
                    Err(Reason::ConditionNotMet { position: Position(since) })
                } else {
                    Ok(head)
                };
                events.extend(answer.is_ok().then_some(event));
                latest.insert((append, answer)).clone()
            }
        }
    }
}
