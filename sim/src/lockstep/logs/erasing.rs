//! What an erasure does to the model, and what a restore repeats of it.

use std::collections::BTreeSet;
use std::ops::Range;

use quorlog_core::erasure::{ErasedEvents, Erasure};
use quorlog_core::failure::Reason;
use quorlog_core::logs::LogInfo;
use quorlog_core::model::{Envelope, Event, LogId, Position, StoredEvent, Tag};

use super::draw::{self, PART_KEY, REASON_KEY, REJECTED};
use super::model::{Judged, Model, allow};

/// What is left of an event that has been erased, and has lost these tags.
pub fn remains(event: &Event, lost: &BTreeSet<Tag>) -> Event {
    let envelope = event.envelope.as_ref().filter(|envelope| envelope.door == Envelope::ZERO_TIME);
    Event {
        kind: event.kind.clone(),
        version: event.version.clone(),
        timestamp: event.timestamp,
        tags: event.tags.iter().filter(|tag| !lost.contains(tag)).cloned().collect(),
        metadata: [(Event::ERASED_KEY.to_owned(), "true".to_owned())].into(),
        envelope: envelope.map(|envelope| Envelope { door: envelope.door.clone(), bytes: Vec::new() }),
        ..Event::default()
    }
}

/// Which part of a rejected record an event is, and of how many.
fn part(event: &Event) -> Option<(usize, usize)> {
    let Some(part) = event.metadata.get(PART_KEY) else {
        return event.metadata.contains_key(REASON_KEY).then_some((1, 1));
    };
    part.split_once('/').and_then(|(number, count)| number.parse().ok().zip(count.parse().ok()))
}

impl Model {
    /// Gives the counts of all its steps together.
    pub fn erase(&mut self, erasure: &Erasure) -> Judged<ErasedEvents> {
        let Erasure { log: named, query, untag, below, .. } = erasure;
        let positions = Vec::from_iter(BTreeSet::from_iter(erasure.positions.iter().copied()));
        allow(!query.matches_all() || !positions.is_empty(), Reason::Invalid)?;
        let head = self.existing(named)?.info.head.min(below.unwrap_or(Position(u64::MAX)));
        allow(untag.len() <= self.limits.tags_per_event, Reason::LimitExceeded)
            .and(self.check_query(query))?;
        allow(positions.iter().all(|position| *position < head), Reason::OutOfRange { head })?;
        let work = positions.len() * (1 + query.terms() + untag.len());
        allow(work <= 16 * self.limits.criteria_per_query, Reason::LimitExceeded).and(self.check_format())?;

        let mut counts = ErasedEvents::default();
        for run in positions.chunk_by(|one, other| one.next() == *other) {
            self.erase_range(&named.name, run[0]..run[run.len() - 1].next(), erasure, &mut counts);
        }
        if positions.is_empty() {
            self.erase_range(&named.name, Position(0)..head, erasure, &mut counts);
            let beside = format!("{}{REJECTED}", named.name);
            if let Some(head) = self.logs.get(&beside).map(|log| log.info.head) {
                self.erase_range(&beside, Position(0)..head, erasure, &mut counts);
            }
        }
        Ok(counts)
    }

    fn erase_range(
        &mut self,
        name: &str,
        range: Range<Position>,
        erasure: &Erasure,
        counts: &mut ErasedEvents,
    ) {
        let (Erasure { query, untag, .. }, LogInfo { uid, tail, .. }) = (erasure, &self.logs[name].info);
        let (id, lost) = (uid.log, BTreeSet::from_iter(untag.iter().cloned()));
        self.unreached.push((id, range.start..range.end.min(*tail), query.clone(), untag.clone()));
        let mut parts_left = 0;
        for place in 0..self.logs[name].events.len() {
            let StoredEvent { position, event, .. } = &self.logs[name].events[place].stored;
            let (before, part) =
                (self.erased.get(&(id, *position)), part(event).filter(|_| name.ends_with(REJECTED)));
            if parts_left > 0 && (before.is_some() || part.is_some_and(|(number, _)| number > 1)) {
                parts_left -= 1;
            } else {
                parts_left = 0;
                let parts = part.map(|(number, count)| if number == 1 { count } else { 1 });
                let is_covered = name == erasure.log.name || parts.is_some() || before.is_some();
                if !(is_covered && range.contains(position) && query.matches(event)) {
                    continue;
                }
                let has_tag = event.tags.iter().any(|tag| lost.contains(tag));
                if !has_tag && before.is_some_and(|before| before.is_superset(&lost)) {
                    counts.unchanged += 1;
                    continue;
                }
                (counts.untagged, parts_left) =
                    (counts.untagged + u64::from(has_tag), parts.unwrap_or(1) - 1);
            }
            counts.events += 1;
            self.erase_event(name, place, &lost);
        }
    }

    fn erase_event(&mut self, name: &str, place: usize, lost: &BTreeSet<Tag>) {
        let log = self.logs.get_mut(name).expect("the log has been found");
        let kept = &mut log.events[place];
        kept.stored.event = remains(&kept.stored.event, lost);
        let StoredEvent { position, event, .. } = &kept.stored;
        let removed = kept.first_tags.iter().filter(|tag| !event.tags.contains(tag));
        self.erased.entry((log.info.uid.log, *position)).or_default().extend(removed.chain(lost).cloned());
        let has_secret_tag = event.tags.iter().any(|tag| tag.key == draw::SECRET_KEY);
        self.dead_secrets.extend(draw::secrets(event).take(if has_secret_tag { 1 } else { 2 }));
    }

    /// The tags that an event of an earlier state must lose, if an erasure that this state knows of covers it.
    pub fn covering(&self, log: LogId, stored: &StoredEvent) -> Option<BTreeSet<Tag>> {
        let mut lost = self.erased.get(&(log, stored.position)).cloned();
        for (id, range, query, untag) in &self.unreached {
            if *id == log && range.contains(&stored.position) && query.matches(&stored.event) {
                lost.get_or_insert_default().extend(untag.iter().cloned());
            }
        }
        lost
    }

    /// Repeats the erasures that `later` knows of, and says how many events that has changed.
    pub fn repeat_erasures(&mut self, later: &Self) -> u64 {
        let mut due = Vec::new();
        for (name, log) in &self.logs {
            for (place, stored) in log.events().enumerate() {
                let before = self.erased.get(&(log.info.uid.log, stored.position));
                let lost = later.covering(log.info.uid.log, stored).filter(|lost| Some(lost) != before);
                due.extend(lost.map(|lost| (name.clone(), place, lost)));
            }
        }
        due.iter().for_each(|(name, place, lost)| self.erase_event(name, *place, lost));
        due.len() as u64
    }
}
