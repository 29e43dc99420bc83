//! Aggregates: numbers with repeats and gaps, loads of any range, snapshots, and trims that take their events.

use std::collections::BTreeMap;

use quorlog_core::aggregates::{self, Numbering};
use quorlog_core::append::Append;
use quorlog_core::failure::Reason;
use quorlog_core::limits::Limits;
use quorlog_core::logs::{DeclareTrimmed, TrimLog, TrimmedEvents};
use quorlog_core::model::{Event, Position, Tag};
use quorlog_core::read::View;
use quorlog_core::snapshots::Snapshot;
use quorlog_core::tags::{AddTags, RemoveTags};

use super::trial::{Answer, Step, Trial, answer, same, unless};
use crate::workload::Log;

const IDS: [&str; 4] = ["a", "a", "a:b", "c"];

struct Model<'a> {
    trial: &'a Trial,
    log: Log,
    /// The aggregate and the number of the event at each position.
    events: Vec<Option<(&'static str, u64)>>,
    /// The position that each snapshot is filed under, by its aggregate and its number.
    snapshots: BTreeMap<(&'static str, u64), u64>,
    tail: u64,
    forgets: bool,
}

pub(super) async fn run(trial: &Trial) -> Step {
    let (dice, log) = (&trial.dice, trial.create_log().await?);
    let mut model =
        Model { trial, log, events: Vec::new(), snapshots: BTreeMap::new(), tail: 0, forgets: false };
    let mut view = trial.view().await?;
    while trial.goes_on(32).await {
        let (log, id, head) = (model.log.target(), dice.pick(&IDS), model.events.len() as u64);
        match dice.roll(..20) {
            0..2 if head > 4 => {
                model.forgets = dice.chance(40);
                let trimmed = if model.forgets { TrimmedEvents::Forget } else { TrimmedEvents::Count };
                trial.must(DeclareTrimmed { log: log.clone(), trimmed }).await?;
                let covered =
                    model.snapshots.values().max().map_or(0, |position| position + dice.roll(1..=2));
                model.tail = dice.pick(&[covered, dice.roll(..=head)]).clamp(model.tail, head);
                trial.must(TrimLog { log, below: Position(model.tail) }).await?;
            }
            2..7 => {
                let number = model.next(id).unwrap_or(1).saturating_sub(dice.pick(&[0, 1, 1, 1, 2, 3]));
                let add = answer(aggregates::add_snapshot(&view, &log, id, number, Snapshot::default()))?;
                let position = model
                    .locate(id, number)
                    .and_then(|at| at.ok_or(Reason::OutOfRange { head: Position(head) }));
                same(
                    "the place of a snapshot",
                    add.as_ref().map(|add| add.position.0),
                    position.as_ref().copied(),
                )?;
                if let Ok(add) = add {
                    model.snapshots.insert((id, number), add.position.0);
                    trial.must(add).await?;
                }
            }
            7 => {
                // One tag alone does not make an event a part of an aggregate.
                let tag = dice
                    .pick(&[Tag::new("_aggregate", id), Tag::new("_aggregate_number", format!("1:{id}"))]);
                let (tags, position) = (vec![tag], Position(head));
                trial
                    .must(Append::new(log.clone(), vec![Event { tags: tags.clone(), ..Event::default() }]))
                    .await?;
                model.events.push(None);
                let retagged = match dice.chance(50) {
                    true => trial.write(AddTags { log, position, tags }).await?,
                    false => trial.write(RemoveTags { log, position, tags }).await?,
                };
                same("a change of an aggregate's tag", retagged, Err(Reason::Invalid))?;
            }
            _ => model.append(&view).await?,
        }
        view = trial.view().await?;
        for _ in 0..3 {
            model.compare(&view, dice.pick(&IDS))?;
        }
    }
    Ok(())
}

/// A wrong number is an unmet condition, whose position says nothing.
fn unplaced(reason: Reason) -> Reason {
    if matches!(reason, Reason::ConditionNotMet { .. }) { WRONG_NUMBER } else { reason }
}

const WRONG_NUMBER: Reason = Reason::ConditionNotMet { position: Position(0) };

impl Model<'_> {
    /// The positions and the numbers of the aggregate's events that are kept.
    fn kept(&self, id: &str) -> Vec<(u64, u64)> {
        let events = (0..).zip(&self.events).skip(self.tail as usize);
        events
            .filter_map(|(at, event)| event.filter(|(owner, _)| *owner == id).map(|(_, number)| (at, number)))
            .collect()
    }

    fn next(&self, id: &'static str) -> Answer<u64> {
        match (self.kept(id).last(), self.snapshots.range((id, 0)..=(id, u64::MAX)).next_back()) {
            (Some((_, last)), _) => Ok(last + 1),
            (_, Some(((_, last), position))) if self.forgets || position + 1 >= self.tail => Ok(last + 1),
            (_, None) if self.forgets || self.tail == 0 => Ok(0),
            _ => Err(Reason::Trimmed { tail: Position(self.tail) }),
        }
    }

    fn locate(&self, id: &'static str, number: u64) -> Answer<Option<u64>> {
        match self.kept(id).into_iter().find(|(_, kept)| *kept == number) {
            None if number < self.next(id)? => Err(Reason::Trimmed { tail: Position(self.tail) }),
            found => Ok(found.map(|(position, _)| position)),
        }
    }

    async fn append(&mut self, view: &View) -> Step {
        let (trial, dice) = (self.trial, &self.trial.dice);
        let most = dice.pick(&[1, 2, 9, 9]);
        let limits = Limits { criteria_per_query: most, ..Limits::default() };
        let (mut numbering, mut events, mut parts) = (Numbering::default(), Vec::new(), Vec::new());
        let (mut next, mut objections) = (BTreeMap::new(), Vec::new());
        for _ in 0..dice.roll(1..=3) {
            let (id, mut event) = (dice.pick(&IDS), Event::default());
            let right = next.get(id).copied().map_or_else(|| self.next(id), Ok);
            let number = right.unwrap_or(0).saturating_add_signed(if dice.chance(12) {
                dice.pick(&[-1, 1])
            } else {
                0
            });
            let objection = (right != Ok(number), right.err().unwrap_or(WRONG_NUMBER));
            let is_later = next.insert(id, number + 1).is_some();
            let added =
                numbering.add(&mut event, id.into(), number, &limits).map_err(|it| unplaced(it.reason));
            if unless(
                added,
                &[(is_later && objection.0, WRONG_NUMBER), (next.len() > most, Reason::LimitExceeded)],
            )?
            .is_none()
            {
                return Ok(());
            }
            same(
                "the event",
                (aggregates::membership(&event), &event.routing_key[..]),
                (Some((id, number)), id.as_bytes()),
            )?;
            objections.push(objection);
            events.push(event);
            parts.push(Some((id, number)));
        }
        let guard = answer(numbering.guard(view, &self.log.target()))?.map_err(unplaced);
        let Some((log, condition)) = unless(guard, &objections)? else { return Ok(()) };
        // A rival stores an event of one of its aggregates after the view.
        let has_rival = dice.chance(20);
        if has_rival {
            let id = dice.pick(&parts).map(|(id, _)| id);
            let at = parts.iter().position(|part| part.map(|(id, _)| id) == id).unwrap_or_default();
            trial.must(Append::new(log.clone(), vec![events[at].clone()])).await?;
            self.events.push(parts[at]);
        }
        let appended = trial.write(Append { condition, ..Append::new(log, events) }).await?.map_err(unplaced);
        self.events.extend(unless(appended, &[(has_rival, WRONG_NUMBER)])?.map_or(Vec::new(), |_| parts));
        Ok(())
    }

    fn compare(&self, view: &View, id: &'static str) -> Step {
        let (dice, log, next) = (&self.trial.dice, self.log.target(), self.next(id));
        same(
            ("the highest number", id),
            answer(aggregates::highest(view, &log, id))?,
            next.map(|next| next.checked_sub(1)),
        )?;
        let first = dice.pick(&[0, dice.roll(..=next.unwrap_or(3))]);
        let (numbers, from_snapshot) =
            (first..=dice.pick(&[u64::MAX, first + dice.roll(..4)]), dice.chance(60));
        let mut covering = self.snapshots.range((id, first)..=(id, *numbers.end())).filter(|_| from_snapshot);
        let covered = covering.next_back().map(|((_, number), _)| *number);
        let first = covered.map_or(first, |covered| covered + 1);
        let from = if numbers.contains(&first) { self.locate(id, first) } else { Ok(None) };
        let after =
            |from| Vec::from_iter(self.kept(id).into_iter().filter(|(position, _)| *position >= from));
        let expected = from.map(|from| (covered, from.map_or(Vec::new(), after)));

        let loaded =
            answer(aggregates::load(view, &log, id, numbers.clone(), from_snapshot, &Limits::default()))?;
        let mut found = loaded
            .as_ref()
            .map(|it| (it.snapshot.as_ref().and_then(aggregates::snapshot_number), Vec::new()))
            .map_err(|it| *it);
        if let (Some(mut scan), Ok((_, events))) = (loaded.ok().and_then(|loaded| loaded.events), &mut found)
        {
            while !scan.is_done() {
                for stored in scan.next_page(self.trial.client.draw_budget())? {
                    events.extend(
                        aggregates::membership(&stored.event).map(|(_, number)| (stored.position.0, number)),
                    );
                }
            }
        }
        same(("a load", id, numbers, from_snapshot), found, expected)
    }
}
