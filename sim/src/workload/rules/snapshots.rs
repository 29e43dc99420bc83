//! Snapshots: their limits, every read of them, and changes that follow each other while a sweep is unfinished.

use std::collections::BTreeMap;

use quorlog_core::Guarded;
use quorlog_core::append::Append;
use quorlog_core::failure::Reason;
use quorlog_core::logs::TrimLog;
use quorlog_core::model::{Event, Position, Query};
use quorlog_core::read::{Budget, View};
use quorlog_core::snapshots::{self, AddSnapshot, DeleteSnapshots, Listing, Snapshot, StoredSnapshot};

use super::trial::{Answer, Step, Trial, answer, same};
use crate::workload::{Log, events};

/// The metadata of a snapshot that is filed under the first position that it does not cover.
const FILED_UNDER_NEXT: (&str, &str) = ("__AxonFramework__:Position-Type", "GIP");

struct Model<'a> {
    trial: &'a Trial,
    log: Log,
    /// Each snapshot by its key and its position, with the head when it was filed.
    filed: BTreeMap<(Vec<u8>, u64), (Snapshot, u64)>,
    tail: u64,
    head: u64,
    /// The commands that have yet to be sent, with their answers.
    planned: Vec<(Guarded, Answer<()>)>,
}

pub(super) async fn run(trial: &Trial) -> Step {
    let (dice, log) = (&trial.dice, trial.create_log().await?);
    let mut model = Model { trial, log, filed: BTreeMap::new(), tail: 0, head: 0, planned: Vec::new() };
    model.append(24);
    let pile_step = dice.below(14);
    while trial.goes_on(14).await {
        let key = vec![0; dice.below(3)];
        if trial.steps() == pile_step {
            // A command erases 16, and the rest wait for a sweep.
            let count = dice.pick(&[16, 17, 20, 22]);
            (0..count).for_each(|position| model.add(&key, position, false));
            model.send().await?;
            model.delete(&key, count - dice.pick(&[0, 0, 1, 2]));
        }
        for _ in 0..dice.roll(1..=4) {
            let latest = model.of(&key).next_back().map_or(0, |(position, _)| position);
            let position = dice.pick(&[
                dice.roll(..model.head),
                dice.roll(15..23),
                latest,
                latest + 1,
                model.head,
                model.head + 1,
            ]);
            match dice.roll(..10) {
                0 => model.append(1),
                1..3 => model.delete(&key, position),
                _ => model.add(&key, if dice.chance(3) { 1 << 63 } else { position }, dice.chance(20)),
            }
        }
        model.send().await?;
        model.compare(&trial.view().await?, &key)?;
        if dice.chance(10) {
            let latest = model.of(&key).next_back().map_or(0, |(position, _)| position);
            model.tail = (latest + dice.roll(..3)).clamp(model.tail, model.head);
            trial.must(TrimLog { log: model.log.target(), below: Position(model.tail) }).await?;
            model.compare(&trial.view().await?, &key)?;
        }
    }
    Ok(())
}

impl Model<'_> {
    fn of(&self, key: &[u8]) -> impl DoubleEndedIterator<Item = (u64, &(Snapshot, u64))> {
        self.filed
            .range((key.to_vec(), 0)..=(key.to_vec(), u64::MAX))
            .map(|((_, position), filed)| (*position, filed))
    }

    fn append(&mut self, count: usize) {
        self.planned.push((Append::new(self.log.target(), vec![Event::default(); count]).into(), Ok(())));
        self.head += count as u64;
    }

    fn delete(&mut self, key: &[u8], below: u64) {
        self.planned.push((
            DeleteSnapshots { log: self.log.target(), key: key.into(), below: Position(below) }.into(),
            Ok(()),
        ));
        self.filed.retain(|(other, position), _| other != key || *position >= below);
    }

    fn add(&mut self, key: &[u8], position: u64, prune: bool) {
        let (dice, limit) = (&self.trial.dice, self.trial.client.context.limits().event_bytes);
        let Event { id: kind, version, timestamp, mut metadata, .. } = events::labels(dice.roll(..));
        metadata.extend(
            dice.chance(30)
                .then(|| (FILED_UNDER_NEXT.0.into(), dice.pick(&[FILED_UNDER_NEXT.1, "other"]).into())),
        );
        let mut snapshot =
            Snapshot { kind, version, timestamp, metadata, payload: dice.roll(..).to_le_bytes().into() };
        if dice.chance(2) {
            snapshot.payload.extend(vec![0; limit - key.len() - snapshot.size_bytes() + dice.below(2)]);
        }
        let answer = match position {
            _ if key.len() + snapshot.size_bytes() > limit => Err(Reason::LimitExceeded),
            0x8000_0000_0000_0000.. => Err(Reason::Invalid),
            _ if position > self.head => Err(Reason::OutOfRange { head: Position(self.head) }),
            _ => Ok(()),
        };
        if answer.is_ok() {
            self.filed.retain(|(other, lower), _| !(prune && other == key && *lower < position));
            self.filed.insert((key.into(), position), (snapshot.clone(), self.head));
        }
        let add = AddSnapshot {
            log: self.log.target(),
            key: key.into(),
            position: Position(position),
            snapshot,
            prune,
        };
        self.planned.push((add.into(), answer));
    }

    async fn send(&mut self) -> Step {
        let (commands, expected): (Vec<_>, Vec<_>) = std::mem::take(&mut self.planned).into_iter().unzip();
        same(
            "the answers",
            self.trial.send_all(commands).await?.into_iter().map(|it| it.map(drop)).collect(),
            expected,
        )
    }

    fn compare(&self, view: &View, key: &[u8]) -> Step {
        let (dice, log) = (&self.trial.dice, self.log.target());
        let stored = |(position, (snapshot, _)): (u64, &(Snapshot, u64))| StoredSnapshot {
            position: Position(position),
            snapshot: snapshot.clone(),
        };
        let highest =
            BTreeMap::from_iter(self.filed.keys().map(|(key, position)| (key.clone(), Position(*position))));
        let (after, most) = (dice.chance(50).then(|| vec![0; dice.below(2)]), dice.pick(&[1, 9]));
        let keys = highest.into_iter().filter(|(key, _)| Some(key) > after.as_ref()).take(most).collect();
        same("the keys", snapshots::keys(view, &log, after, most)?, keys)?;

        let bound = || {
            dice.pick(&Vec::from_iter(self.of(key).map(|(position, _)| position).chain([0]))) + dice.roll(..2)
        };
        for range in [0..u64::MAX, bound()..bound()] {
            let all = Vec::from_iter(
                self.of(key).rev().filter(|(position, _)| range.contains(position)).map(stored),
            );
            let first_two = all.iter().take(2).map(|stored| stored.snapshot.size_bytes()).sum::<usize>();
            let budget = Budget {
                events: dice.pick(&[2, 99]),
                bytes: dice.pick(&[first_two, first_two.saturating_sub(1), usize::MAX]),
            };
            let (mut listing, mut rest) = (
                Listing::new(view.clone(), &log, key, Position(range.start)..Position(range.end))?,
                &all[..],
            );
            while !listing.is_done() {
                let bytes = |count: usize| {
                    rest[..count].iter().map(|stored| stored.snapshot.size_bytes()).sum::<usize>()
                };
                let count = (1..=rest.len().min(budget.events))
                    .take_while(|&count| count == 1 || bytes(count) <= budget.bytes)
                    .count();
                same(("a page", &range), &listing.next_page(budget)?[..], &rest[..count])?;
                rest = &rest[count..];
            }
            same(("what a listing has left out", range), rest, &[])?;
        }

        let latest = self.of(key).next_back();
        same("the latest", snapshots::latest(view, &log, key)?, latest.map(stored))?;
        let mut from = 0;
        if let Some(filed @ (position, (snapshot, head))) = latest {
            let is_next =
                snapshot.metadata.get(FILED_UNDER_NEXT.0).is_some_and(|value| value == FILED_UNDER_NEXT.1);
            from = (position + u64::from(!is_next)).min(*head);
            same(
                "the first uncovered event",
                snapshots::read_from(view, &log, key, &stored(filed))?,
                Position(from),
            )?;
            let in_copy = from.checked_sub((!is_next).into()).map(Position);
            same(
                "the place in a copy",
                snapshots::position_in_copy(view, &log, key, &stored(filed))?,
                in_copy,
            )?;
        }
        let scan = answer(snapshots::scan(
            view.clone(),
            log,
            key,
            Query::all(),
            self.trial.client.context.limits(),
        ))?;
        let first = match scan {
            Ok((snapshot, mut scan)) => Ok((
                snapshot,
                scan.next_page(Budget { events: 1, bytes: usize::MAX })?.pop().map(|it| it.position.0),
            )),
            Err(reason) => Err(reason),
        };
        let expected = (latest.map(stored), (from < self.head).then_some(from));
        same(
            "a read from it",
            first,
            if from < self.tail { Err(Reason::Trimmed { tail: Position(self.tail) }) } else { Ok(expected) },
        )
    }
}
